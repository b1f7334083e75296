"""The numbers that are watched in bound rows: a number itself, a category's rank, whether a word is there.

Each reading is of one `part` of a column: a place in a vector, a word or an index, by its place among the
column's own. It is NaN where the cell is missing, and UNSEEN_READING for a level that training never saw.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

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

UNSEEN_READING = -np.inf
# Only the commonest words are watched: training chose the vocabulary, so it overstates the rare ones.
MOST_WORDS, MOST_INDICES = 50, 1_000
MOST_EMBEDDED = 128  # a change of topic moves nearly every number of an embedding


class Watched(NamedTuple):
    column: Column
    part: int
    derived: Quantity | None = None  # what is read of a date, in place of its value


class Gauge(Protocol):
    """Reads all that is watched in the columns of one kind."""

    def __init__(self, watched: Sequence[tuple[Any, int]], schema: Schema) -> None: ...

    @staticmethod
    def parts(column: Any, schema: Schema, sample: ValidatedBatch) -> Sequence[int]:
        """Which parts of a column are worth watching."""
        ...

    def read(self, rows: ValidatedBatch) -> Array: ...


class _Numbers:
    def __init__(self, watched: Sequence[tuple[ImputedColumn, int]], schema: Schema) -> None:
        self._places = np.array([schema.places[column.name] + part for column, part in watched])

    @staticmethod
    def parts(column: ImputedColumn, schema: Schema, sample: ValidatedBatch) -> Sequence[int]:
        return range(len(column.fills))

    def read(self, rows: ValidatedBatch) -> Array:
        return rows.numbers[:, self._places]


class _Pixels(_Numbers):
    @staticmethod
    def parts(column: Any, schema: Schema, sample: ValidatedBatch) -> list[int]:
        """Some that vary in the sample, from all over the picture."""
        pixels = sample.numbers
        varying = np.flatnonzero(pixels.min(axis=0) < pixels.max(axis=0))
        return sorted(np.random.default_rng(0).permutation(varying)[:MOST_EMBEDDED].tolist())


class _Derived:
    def __init__(self, watched: Sequence[Watched], schema: Schema) -> None:
        self._measures = [Measure(derived, column, schema) for column, _, derived in watched if derived]

    def read(self, rows: ValidatedBatch) -> Array:
        return np.column_stack([measure(rows) for measure in self._measures])


class _Ranks:
    def __init__(self, watched: Sequence[tuple[Categorical, int]], schema: Schema) -> None:
        places = [schema.places[column.name] for column, _ in watched]
        ranks = [[term + 1 for term in column.terms_by_code()[2:]] for column, _ in watched]
        self._ranks_of = ByCode(places, [[UNSEEN_READING, np.nan, *each] for each in ranks])

    @staticmethod
    def parts(column: Categorical, schema: Schema, sample: ValidatedBatch) -> range:
        return range(min(1, column.width))

    def read(self, rows: ValidatedBatch) -> Array:
        return self._ranks_of(rows)


class _Words:
    """1 or 0. A text with no known word counts as missing."""

    def __init__(self, watched: Sequence[tuple[Text, int]], schema: Schema) -> None:
        self._count = len(watched)
        by_name: dict[str, tuple[Text, dict[int, int]]] = {}
        for reading, (column, part) in enumerate(watched):
            by_name.setdefault(column.name, (column, {}))[1][part] = reading
        self._texts = [
            (schema.places[name], column.counter, _lookup(readings, column.width), list(readings.values()))
            for name, (column, readings) in by_name.items()
        ]

    @staticmethod
    def parts(column: Text, schema: Schema, sample: ValidatedBatch) -> range:
        return range(min(MOST_WORDS, len(column.vocabulary)))

    def read(self, rows: ValidatedBatch) -> Array:
        readings = np.zeros((len(rows), self._count))
        for place, counter, reading_of_term, own in self._texts:
            counts = counter.count(rows.texts(place))
            _spread(Sparse(counts.indptr, counts.indices, np.sign(counts.values)), reading_of_term, readings)
            readings[np.ix_(np.diff(counts.indptr) == 0, own)] = np.nan
        return readings


class _Embeddings:
    """Some numbers of a text's or a picture's vector. An empty text counts as missing."""

    def __init__(self, watched: Sequence[tuple[Embedded, int]], schema: Schema) -> None:
        self._places = np.array([schema.places[column.name] for column, _ in watched])
        self._parts = np.array([part for _, part in watched])

    @staticmethod
    def parts(column: Embedded, schema: Schema, sample: ValidatedBatch) -> range:
        return range(min(MOST_EMBEDDED, column.width))

    def read(self, rows: ValidatedBatch) -> Array:
        assert rows.embedded is not None
        readings: Array = rows.embedded["vector"][:, self._places, self._parts]
        if not rows.ragged:
            return readings
        is_empty = np.array([[not text for text in rows.texts(place)] for place in range(len(rows.ragged))])
        return np.where(is_empty.T[:, self._places], np.nan, readings)


class _Indices:
    def __init__(self, watched: Sequence[tuple[Indexed, int]], schema: Schema) -> None:
        column = watched[0][0]
        self._known = Indices(column.name, column.indices, schema)
        self._count = len(watched)
        self._reading_of_term = _lookup({part: at for at, (_, part) in enumerate(watched)}, column.width)

    @staticmethod
    def parts(column: Indexed, schema: Schema, sample: ValidatedBatch) -> list[int]:
        present = Indices(column.name, column.indices, schema).apply(sample).indices
        counts = np.bincount(present, minlength=column.width)
        return sorted(np.argsort(-counts, kind="stable")[:MOST_INDICES].tolist())

    def read(self, rows: ValidatedBatch) -> Array:
        readings = np.zeros((len(rows), self._count))
        _spread(self._known.apply(rows), self._reading_of_term, readings)
        return readings


def _lookup(readings: dict[int, int], parts: int) -> Array:
    """Each part's place among the readings, or -1."""
    places = np.full(parts, -1)
    places[list(readings)] = list(readings.values())
    return places


def _spread(entries: Sparse, reading_of_term: Array, readings: Array) -> None:
    places = reading_of_term[entries.indices]
    kept = places >= 0
    readings[entries.rows[kept], places[kept]] = entries.values[kept]


_GAUGES: dict[str, type[Gauge]] = {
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


def worth_watching(
    columns: Sequence[Column], grids: Sequence[Spline], schema: Schema, sample: ValidatedBatch
) -> list[Watched]:
    """With an hour comes its weekday, which tells whether the rows span whole days."""
    used = {column.name: column for column in columns if not column.ignored}
    watched = [
        Watched(column, part)
        for column in used.values()
        for part in _GAUGES[column.kind].parts(column, schema, sample)
    ]
    for quantity in dict.fromkeys(axis.quantity for grid in grids for axis in grid.axes):
        if quantity.since is not None or quantity.part == "hour":
            watched.append(Watched(used[quantity.column], 0, quantity))
        if quantity.part == "hour":
            watched.append(Watched(used[quantity.column], 0, Quantity(quantity.column, "weekday")))
    return watched


class Gauges:
    def __init__(self, watched: Sequence[Watched], schema: Schema) -> None:
        self.count = len(watched)
        by_kind: dict[type[Gauge], list[int]] = defaultdict(list)
        derived: list[int] = []
        for place, each in enumerate(watched):
            (derived if each.derived else by_kind[_GAUGES[each.column.kind]]).append(place)
        self._gauges: list[tuple[Gauge | _Derived, Array]] = [
            (gauge([watched[place][:2] for place in places], schema), np.array(places))
            for gauge, places in by_kind.items()
        ]
        if derived:
            self._gauges.append((_Derived([watched[place] for place in derived], schema), np.array(derived)))

    def read(self, rows: ValidatedBatch) -> Array:
        """[N, watched]"""
        order: Any = "F" if len(rows) > self.count else "C"  # the long side runs fastest
        readings = np.empty((len(rows), self.count), order=order)
        for gauge, places in self._gauges:
            readings[:, places] = gauge.read(rows)
        return readings
