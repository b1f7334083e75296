"""Reads drift signals from validated rows, and counts them into histograms that merge.

A signal is one number in each row: a number itself, a category's rank, or whether a word is there. It comes
from one `part` of a column, which is the index of a vector's element, a word or a LIBSVM feature. Its value
is NaN where the cell is missing, and `UNSEEN_VALUE` for a level that training never saw. Training, live
traffic and a file are all counted by the same code.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from polylogit.artifact.sections import MAX_EDGES
from polylogit.metrics.scores import effective_rows, norm
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.transforms.axes import Measure, Quantity
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column
from polylogit.transforms.indices import Indexed, Indices
from polylogit.transforms.numeric import ImputedColumn
from polylogit.transforms.one_hot import ByCode, Categorical
from polylogit.transforms.splines import Spline
from polylogit.transforms.tf_idf import Text
from polylogit.values.table import Array, Sparse

MISSING, UNSEEN, FIRST_BIN = range(3)  # the bins of a histogram
BINS = FIRST_BIN + MAX_EDGES + 1
BLOCK_CELLS = 1 << 16  # counted at a time, which keeps the comparisons in the cache
UNSEEN_VALUE = -np.inf
# Only the commonest words are watched: training chose the vocabulary, so it overstates the rare ones.
MAX_WORDS = 50
MAX_INDICES = 1_000
MAX_ELEMENTS = 128  # a change of topic moves nearly every number of an embedding


class SignalSource(NamedTuple):
    """Where a signal's value comes from."""

    column: Column
    part: int
    derived: Quantity | None = None  # what is read of a date, in place of its value


def choose_signals(
    columns: Sequence[Column], splines: Sequence[Spline], schema: Schema, sample: ValidatedBatch
) -> list[SignalSource]:
    """Choose the signals to watch. An hour brings its weekday, which tells if rows span whole days."""
    used = {column.name: column for column in columns if not column.ignored}
    sources = []
    for column in used.values():
        for part in _READERS[column.kind].parts(column, schema, sample):
            sources.append(SignalSource(column, part))
    axes = chain.from_iterable(spline.axes for spline in splines)
    for quantity in dict.fromkeys(axis.quantity for axis in axes):
        if quantity.since is not None or quantity.part == "hour":
            sources.append(SignalSource(used[quantity.column], 0, quantity))
        if quantity.part == "hour":
            sources.append(SignalSource(used[quantity.column], 0, Quantity(quantity.column, "weekday")))
    return sources


class SignalReader:
    """Reads the values of some signals from rows."""

    def __init__(self, sources: Sequence[SignalSource], schema: Schema) -> None:
        self.count = len(sources)
        by_kind: dict[type[_KindReader], list[int]] = defaultdict(list)
        derived = []
        for signal, source in enumerate(sources):
            if source.derived:
                derived.append(signal)
            else:
                by_kind[_READERS[source.column.kind]].append(signal)
        self._readers: list[tuple[_KindReader | _Derived, Array]] = []
        for reader_class, signals in by_kind.items():
            parts = [(sources[signal].column, sources[signal].part) for signal in signals]
            self._readers.append((reader_class(parts, schema), np.array(signals)))
        if derived:
            reader = _Derived([sources[signal] for signal in derived], schema)
            self._readers.append((reader, np.array(derived)))

    def read(self, rows: ValidatedBatch) -> Array:
        """Return the values [N, signals]."""
        order: Any = "F" if len(rows) > self.count else "C"  # the long side runs fastest
        values = np.empty((len(rows), self.count), order=order)
        for reader, positions in self._readers:
            values[:, positions] = reader.read(rows)
        return values


@dataclass(frozen=True)
class Histograms:
    """Weighted counts [histograms, bins]. Every row counts once in each histogram."""

    counts: Array
    norm: float  # of the rows' weights

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.counts + other.counts, math.hypot(self.norm, other.norm))

    @property
    def size(self) -> float:
        """Kish's effective number of rows."""
        return effective_rows(self.counts[0].sum(), self.norm)

    @property
    def shares(self) -> Array:
        return self.counts / float(self.counts[0].sum() or 1)


def count_classes(chosen: Array, classes: int, weights: Array) -> Histograms:
    return Histograms(np.bincount(chosen, weights, classes)[None], norm(weights))


class Binning:
    """Counts the values of signals into bins, each signal by its own `edges`."""

    def __init__(self, reader: SignalReader, edges: Sequence[Sequence[float]]) -> None:
        self._reader = reader
        self._edges = np.full((MAX_EDGES, 1, reader.count), np.inf)
        for signal, signal_edges in enumerate(edges):
            self._edges[: len(signal_edges), 0, signal] = signal_edges

    def count(self, rows: ValidatedBatch, weights: Array) -> Histograms:
        signals = self._reader.count
        counts = np.zeros(signals * BINS)
        offsets = np.arange(signals) * BINS
        step = 1 + BLOCK_CELLS // signals
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            bins = self._bins(self._reader.read(rows[block]))
            counts += np.bincount((bins + offsets).ravel(), weights[block].repeat(signals), len(counts))
        return Histograms(counts.reshape(signals, BINS), norm(weights))

    def _bins(self, values: Array) -> Array:
        bins: Array = (values > self._edges).view(np.uint8).sum(axis=0, dtype=np.uint8) + FIRST_BIN
        if not values.min() > UNSEEN_VALUE:  # NaN fails the comparison too
            bins[np.isnan(values)] = MISSING
            bins[values == UNSEEN_VALUE] = UNSEEN
        return bins


class _KindReader(Protocol):
    """Reads all the signals of the columns of one kind."""

    def __init__(self, sources: Sequence[tuple[Any, int]], schema: Schema) -> None: ...

    @staticmethod
    def parts(column: Any, schema: Schema, sample: ValidatedBatch) -> Sequence[int]:
        """Return the parts of a column that are worth watching."""
        ...

    def read(self, rows: ValidatedBatch) -> Array: ...


class _Numbers:
    def __init__(self, sources: Sequence[tuple[ImputedColumn, int]], schema: Schema) -> None:
        self._positions = np.array([schema.offsets[column.name] + part for column, part in sources])

    @staticmethod
    def parts(column: ImputedColumn, schema: Schema, sample: ValidatedBatch) -> Sequence[int]:
        return range(len(column.fills))

    def read(self, rows: ValidatedBatch) -> Array:
        return rows.numbers[:, self._positions]


class _Pixels(_Numbers):
    @staticmethod
    def parts(column: Any, schema: Schema, sample: ValidatedBatch) -> list[int]:
        """Return some pixels that vary in the sample, from all over the picture."""
        pixels = sample.numbers
        varying = np.flatnonzero(pixels.min(axis=0) < pixels.max(axis=0))
        return sorted(np.random.default_rng(0).permutation(varying)[:MAX_ELEMENTS].tolist())


class _Derived:
    def __init__(self, sources: Sequence[SignalSource], schema: Schema) -> None:
        self._measures = [Measure(derived, column, schema) for column, _, derived in sources if derived]

    def read(self, rows: ValidatedBatch) -> Array:
        return np.column_stack([measure(rows) for measure in self._measures])


class _Ranks:
    def __init__(self, sources: Sequence[tuple[Categorical, int]], schema: Schema) -> None:
        positions = [schema.offsets[column.name] for column, _ in sources]
        tables = []
        for column, _ in sources:
            ranks = [term + 1 for term in column.terms_by_code()[2:]]
            tables.append([UNSEEN_VALUE, np.nan, *ranks])
        self._ranks_of = ByCode(positions, tables)

    @staticmethod
    def parts(column: Categorical, schema: Schema, sample: ValidatedBatch) -> range:
        return range(min(1, column.width))

    def read(self, rows: ValidatedBatch) -> Array:
        return self._ranks_of(rows)


class _Words:
    """Reads whether each word is in a text, as 1 or 0. A text with no known word counts as missing."""

    def __init__(self, sources: Sequence[tuple[Text, int]], schema: Schema) -> None:
        self._count = len(sources)
        columns = {}
        signals: dict[str, dict[int, int]] = defaultdict(dict)  # by column and part
        for signal, (column, part) in enumerate(sources):
            columns[column.name] = column
            signals[column.name][part] = signal
        self._texts = []
        for name, column in columns.items():
            lookup = _signal_lookup(signals[name], column.width)
            self._texts.append((schema.offsets[name], column.counter, lookup, list(signals[name].values())))

    @staticmethod
    def parts(column: Text, schema: Schema, sample: ValidatedBatch) -> range:
        return range(min(MAX_WORDS, len(column.vocabulary)))

    def read(self, rows: ValidatedBatch) -> Array:
        values = np.zeros((len(rows), self._count))
        for position, counter, signal_of_term, own_signals in self._texts:
            counts = counter.count(rows.texts(position))
            _scatter(Sparse(counts.indptr, counts.indices, np.sign(counts.values)), signal_of_term, values)
            values[np.ix_(np.diff(counts.indptr) == 0, own_signals)] = np.nan
        return values


class _Embeddings:
    """Reads some elements of a text's or a picture's embedding. An empty text counts as missing."""

    def __init__(self, sources: Sequence[tuple[Embedded, int]], schema: Schema) -> None:
        self._positions = np.array([schema.offsets[column.name] for column, _ in sources])
        self._parts = np.array([part for _, part in sources])

    @staticmethod
    def parts(column: Embedded, schema: Schema, sample: ValidatedBatch) -> range:
        return range(min(MAX_ELEMENTS, column.width))

    def read(self, rows: ValidatedBatch) -> Array:
        assert rows.embedded is not None
        values: Array = rows.embedded["vector"][:, self._positions, self._parts]
        if not rows.ragged:
            return values
        is_empty = []
        for position in range(len(rows.ragged)):
            is_empty.append([not text for text in rows.texts(position)])
        return np.where(np.array(is_empty).T[:, self._positions], np.nan, values)


class _Indices:
    def __init__(self, sources: Sequence[tuple[Indexed, int]], schema: Schema) -> None:
        column = sources[0][0]
        self._known = Indices(column.name, column.indices, schema)
        self._count = len(sources)
        self._signal_of_term = _signal_lookup(
            {part: signal for signal, (_, part) in enumerate(sources)}, column.width
        )

    @staticmethod
    def parts(column: Indexed, schema: Schema, sample: ValidatedBatch) -> list[int]:
        present = Indices(column.name, column.indices, schema).apply(sample).indices
        counts = np.bincount(present, minlength=column.width)
        return sorted(np.argsort(-counts, kind="stable")[:MAX_INDICES].tolist())

    def read(self, rows: ValidatedBatch) -> Array:
        values = np.zeros((len(rows), self._count))
        _scatter(self._known.apply(rows), self._signal_of_term, values)
        return values


def _signal_lookup(signal_of_part: dict[int, int], parts: int) -> Array:
    """Return each part's signal, or -1 if it is not watched."""
    lookup = np.full(parts, -1)
    lookup[list(signal_of_part)] = list(signal_of_part.values())
    return lookup


def _scatter(entries: Sparse, signal_of_term: Array, values: Array) -> None:
    """Write the watched entries of a sparse matrix into `values`."""
    positions = signal_of_term[entries.indices]
    kept = positions >= 0
    values[entries.rows[kept], positions[kept]] = entries.values[kept]


_READERS: dict[str, type[_KindReader]] = {
    "numeric": _Numbers,
    "date": _Numbers,
    "vector": _Numbers,
    "categorical": _Ranks,
    "text": _Words,
    "embedding": _Embeddings,
    "picture": _Pixels,
    "picture_embedding": _Embeddings,
    "indexed": _Indices,
}
