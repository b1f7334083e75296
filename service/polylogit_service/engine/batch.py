"""The batch, which is the unit of work: read its bodies, run the model once, and write the replies.

Nothing here knows where it runs, which may be on the event loop, on a thread or in a subprocess.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from time import perf_counter
from typing import Any

import numpy as np
import orjson

from polylogit.errors import PolylogitError, RowError
from polylogit.runtime import prediction
from polylogit.runtime.prediction import Prediction
from polylogit.runtime.row_warnings import in_row_order
from polylogit.schema.batches import RawRows, ValidatedBatch, column_length, concatenated
from polylogit.schema.fields import is_list
from polylogit.schema.picture_schema import Pictures
from polylogit.values.table import Array
from polylogit_service.engine import pixels
from polylogit_service.engine.costs import CostEstimate, cost_estimate
from polylogit_service.engine.log_format import log_lines
from polylogit_service.engine.request import Outcome, Reader, Reply, Request, RequestOptions
from polylogit_service.engine.result import Result, to_json
from polylogit_service.errors import for_client
from polylogit_service.models.served_model import ServedModel

# Is called after each run of the model, with whether the run counts in the metrics. It may raise to stop the
# work.
RecordRun = Callable[[ServedModel, Prediction, bool], object]

# Is called with a request and the error that refuses it, or with None if no reader took its body.
OnUnread = Callable[[Request, PolylogitError | None], object]

# With these, `map` costs a small batch much less than a comprehension does.
_writer_of = attrgetter("writer")
_respond_of = attrgetter("respond")
_rows_of = attrgetter("rows")
_count_of = attrgetter("count")
_body_of = attrgetter("body")
_probability_bytes_of = attrgetter("writer.probability_bytes")


@dataclass(slots=True, eq=False)
class Batch:
    """Requests for one model, with the same options."""

    model: ServedModel
    options: RequestOptions
    estimate: CostEstimate
    requests: list[Request]
    # Set once the bodies have been read. Rows with equal keys can be joined into one input.
    join_key: Hashable = None
    # The rows, if they had to be validated already to learn what that costs.
    validated: ValidatedBatch | None = None
    spare_bytes: int = 0  # how much more it takes, while it is open on the loop
    seconds: float = 0  # its estimated time, while it waits for a thread

    @property
    def is_matrix(self) -> bool:
        return type(self.requests[0].rows) is np.ndarray

    def count_rows(self) -> int:
        return sum(map(_count_of, self.requests))

    def count_bytes(self) -> int:
        return sum(map(len, map(_body_of, self.requests)))

    def drop_settled(self) -> bool:
        """Leave out the requests that were abandoned or refused as they waited. Return whether any remain."""
        self.requests = list(filter(_respond_of, self.requests))
        return bool(self.requests)

    def of(self, requests: list[Request]) -> "Batch":
        """Return a batch like this one, with other requests."""
        return Batch(self.model, self.options, self.estimate, requests, self.join_key, self.validated)

    def halves(self) -> tuple["Batch", "Batch"]:
        half = len(self.requests) // 2
        return self.of(self.requests[:half]), self.of(self.requests[half:])

    def read(self, readers: Sequence[Reader], on_unread: OnUnread) -> Iterable["Batch"]:
        """Give each request its `rows`, from the first of the readers that takes its body.

        Return the requests in batches, in each of which the rows can be joined.
        """
        options = self.options
        max_rows = options.limits.rows
        picture_schema = self.model.pictures
        by_key: dict[Hashable, Batch] = {}
        for request in self.requests:
            try:
                for reader in readers:
                    rows = reader.read(request)
                    if rows is not None:
                        break
                else:
                    on_unread(request, None)
                    continue
                if picture_schema and (cells := picture_schema.pictures_in(rows)) is not None:
                    rows = cells
                    pixels.check_count(request, len(cells))
                join_key, count = (list, len(rows)) if type(rows) is list else _join_key_and_count(rows)
                if count > max_rows:
                    raise options.limits.too_many_rows()
                if options.ambiguity and count:
                    _check_order(request, rows)
            except Exception as error:
                on_unread(request, for_client(error))
                continue
            request.rows = rows
            request.count = count
            if batch := by_key.get(join_key):
                batch.requests.append(request)
            else:
                by_key[join_key] = Batch(self.model, options, self.estimate, [request], join_key)
        return by_key.values()

    def of_matrices(self, requests: list[Request]) -> Iterable["Batch"]:
        """Group requests whose pictures have been decoded into batches whose rows can be joined."""
        batches: dict[Hashable, Batch] = {}
        for request in requests:
            join_key, _ = _join_key_and_count(request.rows)
            if batch := batches.get(join_key):
                batch.requests.append(request)
            else:
                batches[join_key] = Batch(self.model, self.options, self.estimate, [request], join_key)
        return batches.values()

    def check_reply_size(self, rows: int) -> int:
        """Return the estimated bytes of all the replies, and raise if that is over the limit for one."""
        probability_bytes = max(map(_probability_bytes_of, self.requests))
        size = self.estimate.reply_bytes(rows, probability_bytes)
        if size > self.options.limits.reply_bytes:
            raise self.options.reply_too_large()
        return size

    def validate_within(self, seconds: float, step: int) -> bool:
        """Validate the rows of the batch's one request, `step` at a time.

        Return whether there was time for all.
        """
        deadline = perf_counter() + seconds
        [request] = self.requests
        rows: Any = request.rows
        count = column_length(rows) if type(rows) is dict else request.count
        parts = []
        warnings = []
        for start in range(0, count, step):
            if perf_counter() > deadline:
                return False
            span = slice(start, start + step)
            some = {name: cells[span] for name, cells in rows.items()} if type(rows) is dict else rows[span]
            try:
                part = prediction.validate_rows(
                    self.model.predictor, some, self.options.query.predict_options
                )
            except RowError as error:
                raise error.at(start + error.row) from None
            parts.append(part)
            warnings += [warning.at(start + warning.row) for warning in part.warnings]
        self.validated = ValidatedBatch.join(parts)
        self.validated.warnings = warnings
        self.join_key = object()  # so that no other rows join them
        return True

    def validate(self) -> ValidatedBatch:
        """Join the requests' rows, and validate them against the model's schema."""
        if self.validated is not None:
            return self.validated
        parts: list[Any] = list(map(_rows_of, self.requests))
        rows: RawRows
        if len(parts) == 1:
            rows = parts[0]
        elif self.join_key is list:
            rows = concatenated(parts)
        else:
            rows = np.concatenate(parts)
        return prediction.validate_rows(self.model.predictor, rows, self.options.query.predict_options)

    def run(self, record: RecordRun) -> Sequence[Outcome]:
        """Return the outcome of each request of a batch that has been read.

        Raise if any request is invalid.
        """
        return self._write(self.requests, self._infer(record))

    def answer(self, record: RecordRun) -> Sequence[Outcome]:
        """Return each request's outcome, which may be an error. Unlike `run`, this never raises.

        It is for a thread or a subprocess, which need not pause between tries as the event loop must.
        """
        try:
            self.check_reply_size(self.count_rows())
            return self.run(record)
        except Exception as error:
            if len(self.requests) == 1:
                return [for_client(error)]
        # Halving finds the requests at fault in a few runs. Each error then counts rows from its own start.
        first, second = self.halves()
        return [*first.answer(record), *second.answer(record)]

    def _infer(self, record: RecordRun) -> Result:
        """Run the model, on a block of rows at a time if there are many."""
        model = self.model
        counts = list(map(_count_of, self.requests))
        inputs = self.validate()
        step = self.estimate.block_rows(model, inputs)
        if len(inputs) <= step:
            answer = self._run(inputs, record)
            extras = answer.extras(model.classes)
            return Result(model, counts, answer.probabilities, answer.chosen, answer.inputs.warnings, extras)

        blocks = _Blocks(self, inputs)
        for start in range(0, len(inputs), step):
            try:
                blocks.add(start, self._run(inputs[start : start + step], record))
            except RowError as error:
                raise error.at(start + error.row) from None
        return blocks.result(counts)

    def _run(self, inputs: ValidatedBatch, record: RecordRun) -> Prediction:
        answer = prediction.predict_validated(
            self.model.predictor, inputs, self.options.query.predict_options
        )
        record(self.model, answer, self.options.is_counted)
        return answer

    def _write(self, requests: list[Request], result: Result) -> Sequence[Outcome]:
        """Write the replies together if they share a writer.

        Otherwise, or if that fails, write them one by one.
        """
        writers = list(map(_writer_of, requests))
        if writers.count(writers[0]) == len(writers):
            try:
                return self._write_together(requests, result)
            except Exception as error:
                if len(requests) == 1:
                    return [for_client(error)]
        alone = zip(requests, result.parts(), strict=True)
        return concatenated(self._write([request], part) for request, part in alone)

    def _write_together(self, requests: list[Request], result: Result) -> list[Reply]:
        options = self.options
        replies = requests[0].writer.write(result)
        if max(map(len, map(_body_of, replies))) > options.limits.reply_bytes:
            raise options.reply_too_large()  # it was larger than the estimate
        if options.is_logged:
            for reply, line in zip(replies, log_lines(requests, result), strict=True):
                reply.log_line = line
        if options.is_shadowed:
            for reply, labels in zip(replies, result.labels_by_request(), strict=True):
                reply.labels = labels
        return replies


def answer_bodies(
    options: RequestOptions,
    bodies: Sequence[tuple[bytes] | tuple[bytes, bytes | None, bytes | None]],
    model: ServedModel,
    record: RecordRun,
) -> list[Outcome]:
    """Read and answer bodies, whatever they cost. This is for a subprocess.

    A body that is to be logged comes with the IDs of its request and its trace.
    """
    requests = [Request(model, options, options.writer, *each) for each in bodies]
    estimate = cost_estimate(model, options)
    outcomes: dict[Request, Any] = {}
    for read in Batch(model, options, estimate, requests).read(estimate.readers, outcomes.__setitem__):
        for batch in _decoded(read, outcomes.__setitem__) if read.join_key is Pictures else [read]:
            outcomes.update(zip(batch.requests, batch.answer(record), strict=True))
    for request, outcome in outcomes.items():
        if isinstance(outcome, Reply):
            outcome.rows = request.count
    return [outcomes[request] for request in requests]


def _decoded(batch: Batch, on_unread: OnUnread) -> Iterator[Batch]:
    """Decode the pictures of one request at a time, so that only its pixels are in memory."""
    for request in batch.requests:
        cells: Any = request.rows
        try:
            pixels.check_pixels(cells)
            request.rows, request.rows_json = pixels.decode(request, cells)
        except Exception as error:
            on_unread(request, for_client(error))
            continue
        yield from batch.of_matrices([request])
        request.rows = None


def _join_key_and_count(rows: Any) -> tuple[Hashable, int]:
    """Return the join key and the number of rows.

    Arrays join those of their width and type, and named columns join nothing.
    """
    if type(rows) is np.ndarray:
        return (rows.shape[1], rows.dtype), len(rows)
    if type(rows) is Pictures:
        return Pictures, len(rows)
    return object(), max(map(len, rows.values()), default=0)


def _check_order(request: Request, rows: RawRows) -> None:
    """Refuse a request that relies on the order of the columns or classes, where that is ambiguous."""
    ambiguity = request.options.ambiguity
    assert ambiguity is not None
    if type(rows) is not dict and any(map(is_list, rows)):
        ambiguity.check_columns()
    if request.writer.probability_bytes and not request.writer.names_classes:
        ambiguity.check_classes()


class _Blocks:
    """Gathers the predictions for blocks of rows.

    Extras are kept as JSON, in a tenth of the memory of objects.
    """

    def __init__(self, batch: Batch, inputs: ValidatedBatch) -> None:
        self._batch = batch
        self._needs_probabilities = batch.options.is_logged or any(
            request.writer.probability_bytes for request in batch.requests
        )
        self._probabilities: list[Array] = []
        self._chosen: list[Array] = []
        self._warnings = list(inputs.warnings)  # from validation. A block may add its own
        self._extras: dict[str, list[Any]] = {}
        self._extra_bytes = 0

    def add(self, start: int, block: Prediction) -> None:
        if self._needs_probabilities:
            self._probabilities.append(block.probabilities)
        else:
            self._probabilities.append(np.empty((len(block.chosen), 0), np.float32))
        self._chosen.append(block.chosen)
        self._warnings += [each.at(start + each.row) for each in block.inputs.warnings]
        for key, items in block.extras(self._batch.model.classes).items():
            texts = list(map(to_json, items))
            self._extra_bytes += sum(map(len, texts))
            # Copied, since orjson leaves each text in a buffer of at least a kilobyte.
            self._extras.setdefault(key, []).extend(
                orjson.Fragment(memoryview(text).tobytes()) for text in texts
            )
        options = self._batch.options
        if self._extra_bytes > options.limits.reply_bytes:
            raise options.reply_too_large()

    def result(self, counts: list[int]) -> Result:
        probabilities = np.concatenate(self._probabilities)
        chosen = np.concatenate(self._chosen)
        warnings = in_row_order(self._warnings)
        return Result(self._batch.model, counts, probabilities, chosen, warnings, self._extras)
