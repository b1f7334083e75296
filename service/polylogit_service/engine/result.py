"""A model's predictions for the rows of a batch, and each request's share of them as JSON."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any

import orjson

from polylogit.errors import RowError
from polylogit.values.table import Array
from polylogit_service.models.served_model import ServedModel

# With more, formatting each request's probabilities apart costs less than splitting the text of them all.
MAX_SPLIT_CLASSES = 16

_row_of = attrgetter("row")


def to_json(value: object) -> bytes:
    """Return the value as JSON. It may hold C-contiguous NumPy arrays."""
    return orjson.dumps(value, None, orjson.OPT_SERIALIZE_NUMPY)


class Result:
    """The predictions for a batch of N rows, of which request i has the next `counts[i]`."""

    def __init__(
        self,
        model: ServedModel,
        counts: list[int],
        probabilities: Array,
        chosen: Array,
        warnings: Sequence[RowError],
        extras: dict[str, list[Any]],
    ) -> None:
        self.model = model
        self.counts = counts
        self.starts = list(accumulate(counts, initial=0))
        """Each request's first row, and then N."""
        self.probabilities = probabilities
        """float32 [N, classes], or [N, 0] if nothing needs them"""
        self.chosen = chosen
        """[N], the index of each row's predicted class"""
        self.warnings = warnings
        """In the order of their rows."""
        self.extras = extras
        """What the query options added, by its key in the reply, with an item for each row."""
        self._has_single_rows = counts.count(1) == len(counts)
        self._probabilities_json: list[bytes] = []

    @property
    def labels(self) -> list[Any]:
        labels: list[Any] = self.model.classes[self.chosen].tolist()
        return labels

    def labels_by_request(self) -> list[list[Any]]:
        labels = self.labels
        return [labels[start:end] for start, end in pairwise(self.starts)]

    def part(self, index: int) -> "Result":
        """Return the result of one of the requests, as if it had been alone in its batch."""
        if len(self.counts) == 1:
            return self
        start = self.starts[index]
        end = self.starts[index + 1]
        warnings = self.warnings
        if warnings:
            first = bisect_left(warnings, start, key=_row_of)
            stop = bisect_left(warnings, end, key=_row_of)
            warnings = [each.at(each.row - start) for each in warnings[first:stop]]
        extras = self.extras
        if extras:
            extras = {key: items[start:end] for key, items in extras.items()}
        probabilities = self.probabilities[start:end]
        return Result(self.model, [end - start], probabilities, self.chosen[start:end], warnings, extras)

    def parts(self) -> list["Result"]:
        return list(map(self.part, range(len(self.counts))))

    def probabilities_json(self) -> list[bytes]:
        """Return each request's probabilities as a JSON list of lists.

        They are cached for the prediction log.
        """
        if self._probabilities_json:
            return self._probabilities_json
        probabilities = self.probabilities
        if self._has_single_rows and probabilities.shape[1] <= MAX_SPLIT_CLASSES:
            # Format all rows at once, and cut [[a],[b]] into [[a]] and [[b]].
            texts = to_json(probabilities).replace(b"],", b"]]\n[").split(b"\n")
        else:
            texts = [to_json(probabilities[start:end]) for start, end in pairwise(self.starts)]
        self._probabilities_json = texts
        return texts

    def labels_json(self) -> list[bytes]:
        """Return each request's labels as a JSON list."""
        if self._has_single_rows:
            return list(map(self.model.listed_labels_json.__getitem__, self.chosen.tolist()))
        return list(map(to_json, self.labels_by_request()))

    def additions_json(self, additions: Callable[["Result"], dict[str, Any]]) -> list[bytes]:
        """Return further members of each request's JSON object, each after a comma.

        Only a request that has extras or warnings can have any, so `additions` is called for those alone.
        """
        members = [b""] * len(self.counts)
        indices: Iterable[int] = ()
        if self.extras:
            indices = range(len(members))
        elif self.warnings:
            indices = {bisect_right(self.starts, each.row) - 1 for each in self.warnings}
        for index in indices:
            if added := additions(self.part(index)):
                members[index] = b"," + memoryview(to_json(added))[1:-1]
        return members
