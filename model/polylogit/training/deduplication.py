"""The rows that say what each column is, and which of its levels and words a model keeps.

A row that was copied is one row for that. Otherwise its ID would pass for a measurement, and its name would
be stored, and would mark the class that was oversampled.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from polylogit.fit.chunk import Key
from polylogit.rows import Rows
from polylogit.training.chunker import Chunker
from polylogit.training.column_stats import NumberStats, TableStats, table_stats
from polylogit.training.duplicates import MIN_DISTINCT, RepeatSample, first_copies
from polylogit.training.roles import Roles
from polylogit.training.word_counts import TextCounts, count_terms
from polylogit.values.table import Array, Table

# Numbers that rows repeat together, as a customer's are on each of their orders after a join.
#
# can learn it by heart from those numbers, so they must fall in one fold as copies do.

MAX_SAMPLE_ROWS, SAMPLE_CELLS = 5_000, 2**21
MAX_ANCHORS = 8  # the columns of the most values, whose ties are looked at
MIN_TIES = 30
MIN_AGREEMENT = 0.8  # the share of the anchors' ties that are ties in the other column too
MAX_CHANCE = 0.5  # that any two rows tie in a column, for it to tell them apart
MIN_COLUMNS = 3  # two are often one measurement in two forms
MIN_COPIES = 1.5  # on average, for each copy of a whole row


@dataclass(frozen=True)
class DistinctRows:
    roles: Roles
    stats: TableStats
    tables: Rows[Table]  # with every copy
    firsts: Mapping[Key, Array] | None = None  # from `first_copies`, if rows were copied

    @classmethod
    def without_copies(cls, tables: Rows[Table], chunker: Chunker, found: TableStats) -> "DistinctRows":
        firsts = first_copies(tables.map(chunker.bare_chunk).persist(keep_sources=True), found.rows)
        roles = chunker.roles
        distinct = tables.map(partial(_first_copies, roles, firsts))
        return cls(roles, distinct.reduce(partial(table_stats, roles)), tables, firsts)

    def count_terms(
        self, subwords: bool, split: Callable[[str], list[str]], names: list[str]
    ) -> Mapping[str, TextCounts]:
        """A further pass over the rows, given how to split a text and which columns to count."""
        count = partial(count_terms, self.roles, subwords, split, names)
        terms = self.tables.reduce(count)
        if self.firsts is None:
            return terms
        distinct = self.tables.map(partial(_first_copies, self.roles, self.firsts)).reduce(count)
        return {name: terms[name].with_rows_of(distinct[name]) for name in names}


def _first_copies(roles: Roles, firsts: Mapping[Key, Array], table: Table) -> Table:
    table = roles.training_rows(table)
    return table.where(np.unpackbits(firsts[table.origin.key], count=len(table)).astype(bool))


def joined_columns(
    chunker: Chunker, tables: Rows[Table], stats: TableStats, whole: RepeatSample
) -> tuple[str, ...]:
    """Empty unless those columns were copied, and more often than whole rows were."""
    schema = chunker.encoder.schema
    summaries = {field.name: stats.columns[field.name] for field in schema.used}
    names = [
        name for name, each in summaries.items() if isinstance(each, NumberStats) and each.kind != "vector"
    ]
    if len(names) < MIN_COLUMNS:
        return ()
    size = min(MAX_SAMPLE_ROWS, max(SAMPLE_CELLS // chunker.encoder.row_terms, MIN_DISTINCT))
    sample = chunker.sample(tables, stats.lengths, size, 0).inputs
    places = _tied_together(sample.numbers[:, [schema.places[name] for name in names]])
    if len(places) < MIN_COLUMNS:
        return ()
    joined = tuple(names[place] for place in places)
    repeats = tables.reduce(replace(chunker, joined=joined).repeats)
    if repeats and repeats.counts.mean() >= MIN_COPIES * whole.counts.mean() and repeats.are_copies():
        return joined
    return ()


def _tied_together(numbers: Array) -> list[int]:
    """The most columns in which two rows tie whenever they do in one or two columns of many values."""
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in numbers.T])
    counts = list(map(np.bincount, codes))
    tells_apart = np.array([np.square(own / len(numbers)).sum() < MAX_CHANCE for own in counts])
    by_values = sorted(range(len(counts)), key=lambda place: -len(counts[place]))
    anchors = [place for place in by_values if MIN_DISTINCT <= len(counts[place]) <= len(numbers) - MIN_TIES]
    best: list[int] = []
    for first, second in combinations_with_replacement(anchors[:MAX_ANCHORS], 2):
        keys = codes[first] * len(numbers) + codes[second]
        order = keys.argsort()
        ties = np.flatnonzero(np.diff(keys[order]) == 0)
        if len(ties) >= MIN_TIES:
            agreement = (codes[:, order[ties]] == codes[:, order[ties + 1]]).mean(axis=1)
            best = max(best, np.flatnonzero(tells_apart & (agreement >= MIN_AGREEMENT)).tolist(), key=len)
    return best
