"""Statistics of each column of the training rows. Those of two chunks merge with `+`."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

import numpy as np

from polylogit.errors import RowError
from polylogit.schema.numbers import FLOAT32_MAX, CellError, in_range, number
from polylogit.schema.spelling import visible
from polylogit.training.roles import Roles
from polylogit.transforms import tokenization
from polylogit.values.dates import days
from polylogit.values.merging import merge
from polylogit.values.table import Array, Sparse, Strings, Table, Values

MAX_LEVELS = 100_000  # distinct values that are counted one by one
FEW_ROWS = 20  # up to here, values that all differ say nothing about a column
MIN_LONG_NUMBER = 10_000
_LONG_SAMPLE_ROWS = 5_000
_PROBE = 256
_SAMPLE_CHARACTERS = 100


@dataclass(frozen=True)
class LongIntegerSample:
    """A sample of a column of long whole numbers, by which to tell whether they are serial numbers.

    It is the rows whose values have the least hashes, so it has a value's repeats too, whatever the chunks.
    """

    values: Array
    labels: Array  # a hash of each value's label
    falls: int  # how many of all the rows have less than the row before them in their chunk

    @classmethod
    def of(cls, values: Array, labels: Array, falls: int) -> "LongIntegerSample":
        hashes = values.view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        size = min(len(values), _LONG_SAMPLE_ROWS)
        minimum = np.flatnonzero(hashes <= np.partition(hashes, size - 1)[size - 1])
        kept = minimum[np.lexsort((labels[minimum], hashes[minimum]))[:size]]
        return cls(values[kept], labels[kept], falls)

    def __add__(self, other: "LongIntegerSample") -> "LongIntegerSample":
        values = np.append(self.values, other.values)
        return LongIntegerSample.of(values, np.append(self.labels, other.labels), self.falls + other.falls)


@dataclass(frozen=True)
class NumberStats:
    """A column of numbers, dates or vectors. Each array has an entry for each element of a vector."""

    kind: str
    present: int
    weight: float  # of the rows that are present
    total: Array
    minimum: Array
    maximum: Array
    serial: bool  # whether they are whole numbers, none repeated within a chunk
    binary: bool  # whether they are all 0 or 1
    whole: bool
    days: Array  # of dates: the distinct ones
    sample: LongIntegerSample | None = None  # of the chunks whose numbers are all long and whole

    def __add__(self, other: "NumberStats") -> "NumberStats":
        return NumberStats(
            self.kind,
            self.present + other.present,
            self.weight + other.weight,
            self.total + other.total,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.serial and other.serial,
            self.binary and other.binary,
            self.whole and other.whole,
            np.union1d(self.days, other.days),
            merge(self.sample, other.sample),
        )

    @property
    def long(self) -> LongIntegerSample | None:
        """The sample, if every number is long and whole."""
        return self.sample if self.whole and self.minimum[0] >= MIN_LONG_NUMBER else None


@dataclass(frozen=True)
class StringStats:
    """A column of strings."""

    present: int
    counts: dict[str, float] | None  # by frequency. None past MAX_LEVELS
    rows: dict[str, float] | None  # the same, where a row of any weight is one
    chunk_distinct: int  # values that are not repeats within their chunk
    words: float  # summed over the rows
    sample: list[str]  # the starts of the first distinct values

    def __add__(self, other: "StringStats") -> "StringStats":
        return StringStats(
            self.present + other.present,
            _merged_within_limit(self.counts, other.counts),
            _merged_within_limit(self.rows, other.rows),
            self.chunk_distinct + other.chunk_distinct,
            self.words + other.words,
            list(dict.fromkeys(self.sample + other.sample))[:_PROBE],
        )

    @property
    def distinct(self) -> int:
        """How many values there are. Past MAX_LEVELS it is an upper bound."""
        return self.chunk_distinct if self.counts is None else len(self.counts)


def commonest_first(counts: Mapping[str, float]) -> list[str]:
    return sorted(counts, key=lambda name: (-counts[name], name))


def merged_levels(counts: Mapping[str, float], key: Callable[[str], str]) -> dict[str, float]:
    """Add up the counts of levels that share a key, under their commonest spelling with no hidden marks."""
    spellings: dict[str, str] = {}
    merged: dict[str, float] = {}
    for level in sorted(commonest_first(counts), key=lambda level: visible(level) != level):
        name = spellings.setdefault(key(level), level)
        merged[name] = merged.get(name, 0) + counts[level]
    return merged


def _within_limit(counts: dict[str, float]) -> dict[str, float] | None:
    return counts if len(counts) <= MAX_LEVELS else None


def _merged_within_limit(
    left: dict[str, float] | None, right: dict[str, float] | None
) -> dict[str, float] | None:
    if left is None or right is None:
        return None
    return _within_limit(merge(left, right))


@dataclass(frozen=True)
class IndexStats:
    """A LIBSVM input: the indices that are ever other than zero."""

    used: Array

    def __add__(self, other: "IndexStats") -> "IndexStats":
        return IndexStats(np.union1d(self.used, other.used))


ColumnStats: TypeAlias = NumberStats | StringStats | IndexStats


@dataclass(frozen=True)
class TableStats:
    rows: int  # those that training sees
    size: float  # the same, with each row counted by its frequency
    unlabelled: int
    columns: dict[str, ColumnStats]  # the label's among them
    lengths: dict[tuple[int, ...], int]  # each chunk's share of the rows, by its key

    def __add__(self, other: "TableStats") -> "TableStats":
        return TableStats(
            self.rows + other.rows,
            self.size + other.size,
            self.unlabelled + other.unlabelled,
            merge(self.columns, other.columns),
            merge(self.lengths, other.lengths),
        )


def table_stats(roles: Roles, table: Table) -> TableStats:
    """Summarise the features and the label of one table's training rows."""
    unlabelled = int((roles.labels(table).codes < 0).sum())
    table = roles.training_rows(table)
    weights = roles.weights(table)
    labels = _hashes(roles.labels(table))
    with table.origin.locating():
        columns = {
            name: _summary(name, table.columns[name], weights, labels)
            for name in [*roles.features, roles.label]
        }
    size = float(row_frequencies(weights, len(table)).sum())
    return TableStats(len(table), size, unlabelled, columns, {table.origin.key: len(table)})


def _hashes(labels: Strings) -> Array:
    """Return a hash of each row's label, which is the same in every chunk and process."""
    return np.array([zlib.crc32(ascii(level).encode()) for level in labels.levels], np.uint32)[labels.codes]


def row_frequencies(weights: Array | None, rows: int) -> Array:
    """Return how many rows each counts as. A row of a weight below 1 is still one sighting of its values."""
    return np.ones(rows) if weights is None else np.maximum(weights, 1)


def _summary(name: str, values: Values, weights: Array | None, labels: Array) -> ColumnStats:
    if isinstance(values, Sparse):
        return IndexStats(np.unique(values.indices[values.values != 0]))
    if isinstance(values, Strings):
        return _string_stats(values, weights)
    if values.dtype.kind == "M":
        return _number_stats(name, "date", days(values)[:, None], weights, labels)
    if values.ndim == 2:
        return _number_stats(name, "vector", values, weights, labels)
    return _number_stats(name, "numeric", values[:, None], weights, labels)


def _string_stats(values: Strings, weights: Array | None) -> StringStats:
    rows = values.value_counts()
    if weights is None:
        counts = dict(rows)
    else:
        counts = values.value_counts(row_frequencies(weights, len(values)))
    return StringStats(
        present=int(sum(rows.values())),
        counts=_within_limit(counts),
        rows=_within_limit(rows),
        chunk_distinct=len(counts),
        words=sum(count * tokenization.length_in_words(level) for level, count in rows.items()),
        sample=[level[:_SAMPLE_CHARACTERS] for level in islice(rows, _PROBE)],
    )


def _number_stats(name: str, kind: str, matrix: Array, weights: Array | None, labels: Array) -> NumberStats:
    if not in_range(matrix):
        _refuse_too_large(name, matrix)
    absent = np.isnan(matrix).all(axis=1) if matrix.dtype.kind == "f" else np.zeros(0, bool)
    if absent.any():
        matrix = matrix[~absent]
        labels = labels[~absent]
        if weights is not None:
            weights = weights[~absent]
    if kind == "vector" and np.isnan(matrix).any():
        row = int(np.flatnonzero(~absent)[np.isnan(matrix).any(axis=1).argmax()])
        raise RowError(row, name, "to train on, a list must have all its numbers or none", "not_a_vector")
    if not len(matrix):
        return _no_numbers(kind, matrix.shape[1])

    minimum = matrix.min(axis=0).astype(np.float64)
    maximum = matrix.max(axis=0).astype(np.float64)
    # A look at the first few values usually settles these tests, and is far quicker.
    is_whole = kind == "numeric" and _is_whole(matrix[:_PROBE]) and _is_whole(matrix)
    is_serial = is_whole and _are_distinct(matrix[:_PROBE, 0]) and _are_distinct(matrix[:, 0])
    is_long = is_whole and minimum[0] >= MIN_LONG_NUMBER
    return NumberStats(
        kind=kind,
        present=len(matrix),
        weight=len(matrix) if weights is None else float(weights.sum()),
        total=matrix.sum(axis=0, dtype=np.float64) if weights is None else weights @ matrix,
        minimum=minimum,
        maximum=maximum,
        serial=is_serial,
        binary=is_whole and {minimum[0], maximum[0]} <= {0, 1},
        whole=is_whole,
        days=np.unique(np.floor(matrix)) if kind == "date" else np.zeros(0),
        sample=_long_numbers(matrix[:, 0], labels) if is_long else None,
    )


def _no_numbers(kind: str, width: int) -> NumberStats:
    """Return the statistics of no rows, which change nothing when they are merged."""
    return NumberStats(
        kind=kind,
        present=0,
        weight=0.0,
        total=np.zeros(width),
        minimum=np.full(width, np.inf),
        maximum=np.full(width, -np.inf),
        serial=True,
        binary=True,
        whole=True,
        days=np.zeros(0),
    )


def _long_numbers(values: Array, labels: Array) -> LongIntegerSample:
    falls = int(np.count_nonzero(values[1:] < values[:-1]))
    return LongIntegerSample.of(values.astype(np.float64), labels, falls)


def _refuse_too_large(name: str, matrix: Array) -> None:
    too_large = np.argwhere(np.abs(matrix) > np.float64(FLOAT32_MAX))
    if not len(too_large):
        return
    row, element = too_large[0].tolist()
    try:
        number(matrix[row, element])  # which raises the usual error for such a cell
    except CellError as error:
        raise error.at(row, name) from None


def _is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((values == np.trunc(values)).all())


def _are_distinct(values: Array) -> bool:
    return len(np.unique(values)) == len(values)
