"""Detects rows that were copied, as by a join or by oversampling.

A held-out copy of a training row makes the metrics too optimistic, so copies must share a fold.

The rows of a table of a few categories repeat by nature, and so will new ones, so those are no copies. A row
that its columns' own frequencies would give λ times among all the rows, and that is there, is expected
λ / (1 − e^−λ) times. Copies repeat far more often than that, and their label repeats with them.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from polylogit.fit.chunk import Chunk, Key
from polylogit.rows import Rows
from polylogit.schema.batches import Ragged, ValidatedBatch
from polylogit.values.table import Array, Sparse

SAMPLE_SIZE = 2_000  # distinct rows
MIN_DISTINCT = 50  # fewer are the levels of one category, however many columns describe it
MIN_SHARE = 0.01  # of the rows. Fewer copies move no metric
MIN_DEVIATIONS = 3
MIN_UNEXPLAINED = 0.4  # of all the repeats. Where most are by nature, so are the rest
MAX_SURE_RATE = 1e-4  # a λ that columns which follow from each other can hardly explain
MAX_SURE_COPIES = 4  # where nature repeats rows so seldom, it leaves some of them single
# A class that was not oversampled has this share of the distinct rows, and this share of its own repeat.
MIN_SPARED_SHARE = 0.25
MAX_SPARED_REPEATS = 0.05
MIN_NAMES = 20  # levels or texts of one column, which may then name what a row is about
ROWS_PER_PASS = 2**20  # whose hashes are held at once
MAX_MIXED = 0.25  # repeated rows with several labels, as a share of those that random labels would give


def row_hashes(rows: ValidatedBatch) -> Array:
    """Return a uint64 hash of each row, which is the same in every process."""
    return _hash_rows(_hash_cells(rows))


def with_copies_grouped(rows: Rows[Chunk]) -> Rows[Chunk]:
    """Make each row's copies a group, if rows were copied. This is for arrays, which come with no schema."""
    repeats = rows.reduce(_repeats_of_terms)
    if repeats is None or not repeats.are_copies():
        return rows
    return rows.map(_grouped_by_terms).persist()


def first_copies(rows: Rows[Chunk], count: int) -> dict[Key, Array]:
    """Mark the first row of each group, as packed bits for each chunk. `count` is the number of rows."""
    firsts: dict[Key, Array] = {}
    passes = math.ceil(count / ROWS_PER_PASS)
    for pass_index in range(passes):
        found = sorted(rows.reduce(partial(_groups_of_pass, passes, pass_index)).items())
        groups = [own for _, (own, _) in found]
        is_first = np.zeros(sum(map(len, groups)), bool)
        is_first[np.unique(np.concatenate(groups), return_index=True)[1]] = True
        by_chunk = np.split(is_first, np.cumsum(list(map(len, groups)))[:-1])
        for (key, (_, packed)), own_firsts in zip(found, by_chunk, strict=True):
            bits = np.unpackbits(packed)
            bits[bits == 1] = own_firsts
            firsts[key] = firsts.get(key, 0) | np.packbits(bits)
    return firsts


def _groups_of_pass(passes: int, pass_index: int, chunk: Chunk) -> dict[Key, tuple[Array, Array]]:
    """Return the groups of the rows that belong to this pass, and those rows as packed bits."""
    assert chunk.group is not None
    in_pass = (chunk.group >> np.uint64(32)) % passes == pass_index
    return {chunk.key: (chunk.group[in_pass], np.packbits(in_pass))}


def _repeats_of_terms(chunk: Chunk) -> "RepeatSample | None":
    return RepeatSample.of(_as_batch(chunk), chunk.labels)


def _grouped_by_terms(chunk: Chunk) -> Chunk:
    return replace(chunk, group=row_hashes(_as_batch(chunk)), copies=True)


def _as_batch(chunk: Chunk) -> ValidatedBatch:
    matrix = chunk.sparse
    ragged = [] if matrix is None else [Sparse(matrix.indptr, matrix.indices, matrix.data)]
    return ValidatedBatch(chunk.dense, complete=False, ragged=ragged)


@dataclass(frozen=True)
class RepeatSample:
    """The distinct rows of the lowest hashes: a random sample that does not depend on the chunks."""

    hashes: Array
    cells: Array  # [distinct rows, columns], hashed
    counts: Array
    min_labels: Array
    max_labels: Array
    rows: int  # in all
    numbers: int  # how many of the first columns are numbers. Categories follow them
    ragged: int  # how many of the last columns are texts or sparse rows

    @classmethod
    def of(cls, rows: ValidatedBatch, labels: Array) -> "RepeatSample | None":
        if not len(rows):
            return None
        cells = _hash_cells(rows)
        once = np.ones(len(rows), np.int64)
        return cls(
            hashes=_hash_rows(cells),
            cells=cells,
            counts=once,
            min_labels=labels,
            max_labels=labels,
            rows=len(rows),
            numbers=rows.numbers.shape[1],
            ragged=len(rows.ragged),
        )._sampled()

    def __add__(self, other: "RepeatSample") -> "RepeatSample":
        return RepeatSample(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.cells, other.cells]),
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.min_labels, other.min_labels]),
            np.concatenate([self.max_labels, other.max_labels]),
            self.rows + other.rows,
            self.numbers,
            self.ragged,
        )._sampled()

    def _sampled(self) -> "RepeatSample":
        """Merge equal rows, and keep those of the lowest hashes."""
        order = self.hashes.argsort()
        ordered = self.hashes[order]
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        if len(starts) > SAMPLE_SIZE:
            order = order[: starts[SAMPLE_SIZE]]
            starts = starts[:SAMPLE_SIZE]
        return RepeatSample(
            ordered[starts],
            self.cells[order[starts]],
            np.add.reduceat(self.counts[order], starts),
            np.minimum.reduceat(self.min_labels[order], starts),
            np.maximum.reduceat(self.max_labels[order], starts),
            self.rows,
            self.numbers,
            self.ragged,
        )

    def are_copies(self) -> bool:
        """Whether rows repeat, with their labels, far more often than their columns' frequencies explain."""
        repeats = (self.counts - 1).sum()
        min_excess = max(MIN_SHARE * self.counts.sum(), MIN_UNEXPLAINED * repeats)
        if len(self.counts) < MIN_DISTINCT or repeats < min_excess:
            return False
        rates = self._rates()
        is_rare = rates < 1
        expected = rates[is_rare] / -np.expm1(-rates[is_rare])
        excess = (self.counts[is_rare] - expected).sum()
        chance = np.sqrt(np.abs(expected - 1).sum())
        if excess < min_excess + MIN_DEVIATIONS * chance:
            return False
        if not self._share_labels(is_rare & (self.counts > 1)):
            return False
        # A payee's rows repeat with its town and its label, and holding them out together would unlearn it.
        has_names = any(len(np.unique(column)) >= MIN_NAMES for column in self.cells.T[self.numbers :])
        return not has_names or self.are_surely_copies()

    def are_surely_copies(self) -> bool:
        """A stricter test, since columns such as a shop and its town may repeat together by nature."""
        if np.gcd.reduce(self.counts) > 1 or self._spares_a_class():
            return True
        if self.counts.min() > 1 and np.median(self.counts) <= MAX_SURE_COPIES:
            return True
        return bool(np.median(self._rates()[self.counts > 1]) < MAX_SURE_RATE)

    def _spares_a_class(self) -> bool:
        """Whether one large class has few repeats and the others many, as oversampling leaves them."""
        sizes = np.bincount(self.min_labels)
        repeated = np.bincount(self.min_labels, self.counts > 1)
        is_spared = (sizes >= MIN_SPARED_SHARE * sizes.sum()) & (repeated < MAX_SPARED_REPEATS * sizes)
        return bool(is_spared.any() and repeated.sum() >= MIN_NAMES)

    def _rates(self) -> Array:
        """Return λ for each distinct row. A unique text or sparse row is many values, and counts as two."""
        shares: Array = np.empty(self.cells.shape)
        for index, column in enumerate(self.cells.T):
            _, values, holders = np.unique(column, return_inverse=True, return_counts=True)
            shares[:, index] = np.bincount(values, self.counts)[values] / self.counts.sum()
            if index >= shares.shape[1] - self.ragged:
                shares[holders[values] == 1, index] **= 2
        return np.asarray(self.rows * np.maximum(shares.prod(axis=1), 1e-300))

    def _share_labels(self, chosen: Array) -> bool:
        """Whether the chosen rows repeat with one label. A city and its state would repeat with any."""
        classes = np.bincount(self.min_labels, self.counts) / self.counts.sum()
        mixed_by_chance = 1 - (classes[:, None] ** self.counts[chosen]).sum(axis=0)
        mixed = self.min_labels[chosen] != self.max_labels[chosen]
        return bool(mixed.sum() < MAX_MIXED * mixed_by_chance.sum())


def _hash_cells(rows: ValidatedBatch) -> Array:
    """Return a uint32 hash of each cell, [N, columns]."""
    blocks = [_bits(rows.numbers)]
    if rows.codes is not None:
        blocks.append(rows.codes.astype(np.uint32))
    blocks += [_hash_ragged(column)[:, None] for column in rows.ragged]
    return np.hstack(blocks) if len(blocks) > 1 else blocks[0]


def _hash_ragged(column: Ragged) -> Array:
    if not isinstance(column, Sparse):
        return np.array([zlib.crc32(text.encode()) for text in column], np.uint32)
    entries = _hash_rows(np.column_stack([column.indices.astype(np.uint32), _bits(column.values)]))
    entries *= entries >> np.uint64(32)  # so that a sum tells which value has which index
    totals = np.append(np.uint64(0), entries.cumsum())
    return (np.diff(totals[column.indptr]) >> np.uint64(32)).astype(np.uint32)


@np.errstate(over="ignore")
def _bits(numbers: Array) -> Array:
    return numbers.astype(np.float32).view(np.uint32)


def _hash_rows(cells: Array) -> Array:
    return np.asarray(np.einsum("rc,c->r", cells, _multipliers(cells.shape[1])))


@cache
def _multipliers(count: int) -> Array:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)
