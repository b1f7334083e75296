"""Acts on rows that were copied, whole or in part.

When training decides what a column holds and which levels and words to keep, a copied row counts once.
Otherwise its ID would pass for a measurement, and its name would be stored and would mark the class that was
oversampled.

After a join, rows repeat some numbers together, as a customer's are on each of their orders. Such rows are
not copies, since their other columns differ. But if they share their label too, curves and pairs can memorise
it from those numbers, so they must fall in one fold as copies do.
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

MAX_SAMPLE_ROWS = 5_000
SAMPLE_CELLS = 2**21
MAX_ANCHORS = 8  # the columns of the most values, whose ties are looked at
MIN_TIES = 30
MIN_AGREEMENT = 0.8  # the share of the anchors' ties that are ties in the other column too
MAX_CHANCE = 0.5  # that any two rows tie in a column, for it to tell them apart
MIN_COLUMNS = 3  # two are often one measurement in two forms
MIN_COPIES = 1.5  # on average, for each copy of a whole row


@dataclass(frozen=True)
class DistinctRows:
    """The training rows and their statistics, with each copied row counted once."""

    roles: Roles
    stats: TableStats
    tables: Rows[Table]  # with every copy
    firsts: Mapping[Key, Array] | None = None  # from `first_copies`, if rows were copied

    @classmethod
    def without_copies(cls, tables: Rows[Table], chunker: Chunker, stats: TableStats) -> "DistinctRows":
        firsts = first_copies(tables.map(chunker.bare_chunk).persist(keep_sources=True), stats.rows)
        roles = chunker.roles
        distinct = tables.map(partial(_first_copies, roles, firsts))
        return cls(roles, distinct.reduce(partial(table_stats, roles)), tables, firsts)

    def count_terms(
        self, subwords: bool, split: Callable[[str], list[str]], names: list[str]
    ) -> Mapping[str, TextCounts]:
        """Count the terms of these text columns, in another pass over the rows. `split` splits a text."""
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
    """Return the columns that a join repeated, if they were copied more often than whole rows were."""
    schema = chunker.featurizer.schema
    names = []
    for field in schema.used:
        summary = stats.columns[field.name]
        if isinstance(summary, NumberStats) and summary.kind != "vector":
            names.append(field.name)
    if len(names) < MIN_COLUMNS:
        return ()
    size = min(MAX_SAMPLE_ROWS, max(SAMPLE_CELLS // chunker.featurizer.row_terms, MIN_DISTINCT))
    sample = chunker.sample(tables, stats.lengths, size, 0).inputs
    indices = _tied_together(sample.numbers[:, [schema.offsets[name] for name in names]])
    if len(indices) < MIN_COLUMNS:
        return ()
    joined = tuple(names[index] for index in indices)
    repeats = tables.reduce(replace(chunker, joined=joined).repeats)
    if repeats and repeats.counts.mean() >= MIN_COPIES * whole.counts.mean() and repeats.are_copies():
        return joined
    return ()


def _tied_together(numbers: Array) -> list[int]:
    """Return the largest set of columns in which two rows tie whenever they tie in one or two anchors."""
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in numbers.T])
    counts = list(map(np.bincount, codes))
    tells_apart = np.array([np.square(own / len(numbers)).sum() < MAX_CHANCE for own in counts])
    by_values = sorted(range(len(counts)), key=lambda index: -len(counts[index]))
    anchors = [index for index in by_values if MIN_DISTINCT <= len(counts[index]) <= len(numbers) - MIN_TIES]
    best: list[int] = []
    for first, second in combinations_with_replacement(anchors[:MAX_ANCHORS], 2):
        keys = codes[first] * len(numbers) + codes[second]
        order = keys.argsort()
        ties = np.flatnonzero(np.diff(keys[order]) == 0)
        if len(ties) >= MIN_TIES:
            agreement = (codes[:, order[ties]] == codes[:, order[ties + 1]]).mean(axis=1)
            tied = np.flatnonzero(tells_apart & (agreement >= MIN_AGREEMENT)).tolist()
            if len(tied) > len(best):
                best = tied
    return best
