"""Labels that are joined to the rows by a key. They are held in memory, and the rows are not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells
from polylogit.data.chunk import RawChunk
from polylogit.errors import DataError, Excerpt, Option, PolylogitWarning, listed, quoted
from polylogit.schema.accents import normalised

REQUEST_ID = "request_id"


def keys_of(chunk: RawChunk, name: str) -> list[str | None]:
    """Keys are compared as text, so that JSON's 7 is a CSV file's 7, and is not 007."""
    column = chunk.columns[name]
    if pa.types.is_floating(column.type):
        for row in np.flatnonzero(np.abs(np.asarray(column)) >= cells.EXACT_BELOW)[:1].tolist():
            raise DataError(
                f"{chunk.origin.place(row, name)}: this key is too long for a floating-point number, and has "
                "lost digits. Write such keys as strings."
            )
    return [text and normalised("NFC", text) for text in _texts(column)]


def _texts(column: pa.Array) -> list[str | None]:
    return [text or None for text in cells.as_text(column).to_pylist()]


def read_labels(
    chunks: Iterable[RawChunk], key: str, label: str
) -> tuple[dict[str, str], list[PolylogitWarning]]:
    """Each key's label, and warnings. A key may be listed again, but not with another label."""
    labels: dict[str, str] = {}
    classes: dict[str, str] = {}  # so that each is held once
    keyless = 0
    for chunk in chunks:
        pairs = zip(keys_of(chunk, key), _texts(chunk.columns[label]), strict=True)
        for row, (name, given) in enumerate(pairs):
            if given is None:
                continue
            if name is None:
                keyless += 1
            elif labels.setdefault(name, classes.setdefault(given, given)) != given:
                raise DataError(
                    f"{chunk.origin.place(row)}: the key {quoted(name)} has the label {quoted(given)}, and "
                    f"{quoted(labels[name])} further up. Keep one label for each key."
                )
    if not keyless:
        return labels, []
    return labels, [PolylogitWarning(f"Labels with no key are left out: {keyless:,}.", code="unused_labels")]


@dataclass
class Join:
    """`survey` sees every chunk once. After that, `labelled` gives any of them its labels."""

    labels: Mapping[str, str]
    key: str
    label: str  # the column to fill. Where the rows have it already, theirs stands in for an absent label.
    compared: Sequence[str]  # the columns in which a retry equals its first try; none where none is sought
    by_request: bool  # whether the key is a log's request ID

    rows_of: Counter[str] = field(default_factory=Counter)  # by each key that has a label
    _retries: dict[tuple[int, int], list[int]] = field(default_factory=dict)  # by each chunk's key
    _some_keys: list[str] = field(default_factory=list)

    def survey(self, chunks: Iterable[RawChunk]) -> list[PolylogitWarning]:
        """Check the join, and give warnings about what it leaves out."""
        seen: set[tuple[str, int]] = set()
        last_place = ""
        for chunk in chunks:
            keys = keys_of(chunk, self.key)
            self._some_keys = self._some_keys or list(dict.fromkeys(filter(None, keys)))[:3]
            matched = {row: key for row, key in enumerate(keys) if key in self.labels and key}
            for (row, key), content in zip(
                matched.items(), self._contents(chunk, list(matched)), strict=True
            ):
                if self.by_request:
                    place = chunk.origin.place(row)
                    if place == last_place or (key in self.rows_of and (key, content) not in seen):
                        raise _several_rows(place, key)
                    last_place = place
                if (key, content) in seen:
                    self._retries.setdefault(chunk.origin.key, []).append(row)
                    continue
                self.rows_of[key] += 1
                if self.compared:
                    seen.add((key, content))
        return list(self._warnings())

    def _contents(self, chunk: RawChunk, rows: list[int]) -> list[int]:
        """A hash of the cells of each of these rows."""
        if not (rows and self.compared):
            return [0] * len(rows)
        places = pa.array(rows)
        texts = [cells.as_text(chunk.columns[name].take(places)).fill_null("") for name in self.compared]
        return list(map(hash, pc.binary_join_element_wise(*texts, "\0").to_pylist()))

    def _warnings(self) -> Iterator[PolylogitWarning]:
        if not self.rows_of:
            raise DataError(
                f"No label's key is in the column {quoted(self.key)} of the rows. The labels have "
                f"{listed(self.labels, 3) or 'none'}, and the rows have {listed(self._some_keys) or 'none'}. "
                "Write them alike."
            )
        if unused := [key for key in self.labels if key not in self.rows_of]:
            yield PolylogitWarning(
                f"Labels whose {quoted(self.key)} is in no row are left out: {len(unused):,} of "
                f"{len(self.labels):,}, such as ",
                Excerpt(listed(unused[:3])),
                ".",
                code="unused_labels",
            )
        if retries := sum(map(len, self._retries.values())):
            yield PolylogitWarning(
                f"Retries of labelled rows, with the same key and cells, are left out: {retries:,}.",
                code="retried_rows",
            )
        if shared := [key for key, rows in self.rows_of.items() if rows > 1]:
            yield PolylogitWarning(
                f"Keys that are in several rows give their label to each: {len(shared):,}, such as ",
                Excerpt(listed(shared[:3])),
                ". In training, ",
                Option("group", self.key),
                " keeps those rows in one fold.",
                code="shared_keys",
            )

    def labelled(self, chunk: RawChunk) -> RawChunk:
        found = pa.array([self.labels.get(key or "") for key in keys_of(chunk, self.key)], pa.string())
        if self.label in chunk.columns:
            found = pc.coalesce(found, cells.as_text(chunk.columns[self.label]))
        chunk = replace(chunk, columns={**chunk.columns, self.label: found})
        retries = self._retries.get(chunk.origin.key)
        return chunk.without(retries) if retries else chunk


def _several_rows(place: str, key: str) -> DataError:
    return DataError(
        f"{place}: the request {quoted(key)} has a label and several rows, so it is unknown which row the "
        "label is of. Send a key in each record, and name that with ",
        Option("on"),
        ".",
    )
