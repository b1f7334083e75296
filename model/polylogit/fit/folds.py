"""Assigns rows to the folds of cross-validation: stratified by class, by group, or by time.

An assignment depends on the seed and the rows' order, and never on how they are cut into chunks. A fold is a
mask on the rows' weights, so no row is copied. A rare class, with fewer rows than there are folds, always
stays in training.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.fit.chunk import Array, Chunk, Key, sample_rows
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows

DEFAULT_FOLDS = 5
FEW_ROWS_PER_CLASS = 10  # on average
# From this many rows, a fifth of them is enough to choose by, and the other four folds are not run.
SINGLE_SPLIT_ROWS = 10_000
# Up to this many groups are dealt out by size. More are even enough when dealt by hash.
MAX_BALANCED_GROUPS = 2_000
TIME_SAMPLE = 100_000
NEVER_HELD_OUT = -1

Assignment = Callable[[Chunk], Array]


@dataclass(frozen=True)
class Folds:
    """Which rows each fold holds out. With no fold `used`, there is no validation."""

    description: str
    """Which rows are held out, or why none are."""
    used: tuple[int, ...] = ()
    assign: Assignment | None = None
    """Gives each row's fold, or NEVER for a row that always stays in training."""
    few_rows: bool = False
    """Whether the classes have only a few rows each."""

    def held_out(self, fold: int, chunk: Chunk) -> Array:
        """Return a mask of the rows that this fold holds out."""
        assert self.assign is not None
        return np.asarray(self.assign(chunk) == fold)

    def held_out_rows(self, fold: int, chunk: Chunk) -> Chunk:
        return chunk[np.flatnonzero(self.held_out(fold, chunk) & (chunk.weights > 0))]

    def training(self, fold: int, chunk: Chunk) -> Chunk:
        """Return the chunk with a weight of 0 for the rows that this fold holds out."""
        return replace(chunk, weight=chunk.weights * ~self.held_out(fold, chunk))


def plan_folds(
    rows: Rows[Chunk], classes: int, settings: FitSettings, large: int = SINGLE_SPLIT_ROWS
) -> Folds:
    """Plan the folds. From `large` rows on, only one is used, unless the settings give their number."""
    if settings.folds == 0:
        return Folds("validation was turned off")
    by_chunk, has_groups, has_times, groups_are_copies = rows.reduce(partial(_describe_chunk, classes))
    if has_groups and has_times and not groups_are_copies:
        raise PolylogitError(
            "group and time each decide which rows are held out, so give only one of them",
            code="conflicting_options",
        )

    # 1. Choose the number of folds.
    sizes = sum(by_chunk.values(), np.zeros(classes, np.intp))
    requested = settings.folds or DEFAULT_FOLDS
    count = _fold_count(sizes, requested)
    few_rows = count < requested or sizes.sum() < FEW_ROWS_PER_CLASS * classes
    is_rare = sizes < count
    if np.count_nonzero(~is_rare) < 2:
        return Folds(f"too little data to validate: that needs two classes with {count} rows each")

    # 2. Assign the rows.
    assign: Assignment
    has_few_groups = False
    if has_times:
        count = 1
        assign = _plan_time(rows, is_rare)
    elif has_groups:
        assign, has_few_groups = _plan_groups(rows, is_rare, count, settings.seed)
    else:
        assign = _plan_classes(by_chunk, is_rare, count, settings.seed)
    held = rows.reduce(partial(_fold_sizes, assign, count, classes))
    in_one_fold = (held == sizes).any(axis=0) & ~is_rare
    if groups_are_copies and not has_times and in_one_fold.any():
        # Such a class is a few rows that repeat by nature, so its copies are not kept together.
        by_class = _plan_classes(by_chunk, is_rare, count, settings.seed)
        assign = partial(_by_either, in_one_fold, by_class, assign)
        held = rows.reduce(partial(_fold_sizes, assign, count, classes))

    # 3. Use the folds that hold out some rows and leave two classes to train on.
    used = [fold for fold in range(count) if held[fold].any() and np.count_nonzero(sizes - held[fold]) > 1]
    if not used:
        kind = "times" if has_times else "groups"
        return Folds(f"too few distinct {kind} to validate: no split leaves two classes to train on")
    if has_times:
        return Folds("the latest fifth of the rows", (0,), assign)
    grouping = ""
    if has_groups and groups_are_copies:
        grouping = ", with the copies of a row kept together"
    elif has_groups:
        grouping = ", with each group kept whole"
    single_split_rows = SINGLE_SPLIT_ROWS if has_few_groups else large
    if settings.folds is None and sizes.sum() >= single_split_rows:
        return Folds(f"a held-out fifth of the rows{grouping}", (used[0],), assign)
    return Folds(f"{len(used)}-fold cross-validation{grouping}", tuple(used), assign, few_rows)


def _fold_count(sizes: Array, requested: int) -> int:
    """Return the number of folds for classes of these sizes.

    A class needs a row for each fold, so there are fewer folds where most rows would be in rare classes.
    """
    possible = [count for count in range(requested, 1, -1) if np.count_nonzero(sizes >= count) > 1]
    for count in possible:
        if 2 * sizes[sizes >= count].sum() >= sizes.sum():
            return count
    return possible[0] if possible else 2


def _describe_chunk(classes: int, chunk: Chunk) -> tuple[dict[Key, Array], bool, bool, bool]:
    """Return the chunk's class sizes by its key, and whether it has groups, times and groups of copies."""
    sizes = np.bincount(chunk.labels[chunk.weights > 0], minlength=classes)
    return {chunk.key: sizes}, chunk.group is not None, chunk.time is not None, chunk.copies


def _fold_sizes(assign: Assignment, count: int, classes: int, chunk: Chunk) -> Array:
    """Count the rows of each class that each fold holds out, as [folds, K]."""
    folds = assign(chunk).astype(np.intp)
    cells = (folds * classes + chunk.labels)[(folds != NEVER_HELD_OUT) & (chunk.weights > 0)]
    return np.bincount(cells, minlength=count * classes).reshape(count, classes)


def _plan_classes(by_chunk: dict[Key, Array], is_rare: Array, count: int, seed: int) -> Assignment:
    """Plan stratified folds. A class's rows take their folds, in turn, from a run of shuffled decks."""
    random = np.random.default_rng(seed)
    decks = 2**14 // count
    deck = random.permuted(np.tile(np.arange(count, dtype=np.int8), (decks, 1)), axis=1).ravel()
    position = random.integers(decks, size=len(is_rare)) * count
    positions = {}
    for key in sorted(by_chunk):
        positions[key] = position
        position = position + by_chunk[key]
    return partial(_by_class, deck, positions, is_rare)


def _by_class(deck: Array, positions: dict[Key, Array], is_rare: Array, chunk: Chunk) -> Array:
    labels = chunk.labels
    folds = np.full(len(chunk), NEVER_HELD_OUT, np.int8)
    dealt = np.flatnonzero((chunk.weights > 0) & ~is_rare[labels])
    labels = labels[dealt].astype(np.min_scalar_type(len(is_rare)))  # small integers sort in linear time
    sizes = np.bincount(labels, minlength=len(is_rare))
    # Once sorted by class, each class's rows take consecutive cards from its position in the deck.
    class_starts = sizes.cumsum() - sizes
    turns = np.arange(len(dealt)) + np.repeat(positions[chunk.key] - class_starts, sizes)
    folds[dealt[labels.argsort(kind="stable")]] = deck[turns % len(deck)]
    return folds


def _by_either(classes: Array, theirs: Assignment, others: Assignment, chunk: Chunk) -> Array:
    """Assign the rows of the classes in a mask by `theirs`, and all others by `others`."""
    return np.where(classes[chunk.labels], theirs(chunk), others(chunk))


@dataclass(frozen=True)
class _GroupSizes:
    """The rows in each group, until there are too many groups to keep."""

    sizes: dict[int, int] | None

    def __add__(self, other: "_GroupSizes") -> "_GroupSizes":
        if self.sizes is None or other.sizes is None:
            return _GroupSizes(None)
        sizes = self.sizes | {group: n + self.sizes.get(group, 0) for group, n in other.sizes.items()}
        return _GroupSizes(sizes if len(sizes) <= MAX_BALANCED_GROUPS else None)


def _group_sizes(is_rare: Array, chunk: Chunk) -> tuple[_GroupSizes, list[int]]:
    """Return the sizes of the chunk's groups, and the groups that have a row of a rare class."""
    assert chunk.group is not None
    counted = chunk.weights > 0
    groups, sizes = np.unique(chunk.group[counted], return_counts=True)
    few = None
    if len(groups) <= MAX_BALANCED_GROUPS:
        few = dict(zip(groups.tolist(), sizes.tolist(), strict=True))
    return _GroupSizes(few), chunk.group[counted & is_rare[chunk.labels]].tolist()


def _plan_groups(rows: Rows[Chunk], is_rare: Array, count: int, seed: int) -> tuple[Assignment, bool]:
    """Plan folds of whole groups. Also return whether the groups are few enough to be dealt by size.

    A group with a row of a rare class stays in training.
    """
    groups, kept = rows.reduce(partial(_group_sizes, is_rare))
    random = np.random.default_rng(seed)
    dealt = dict.fromkeys(kept, NEVER_HELD_OUT)
    loads = np.zeros(count)
    sizes = groups.sizes or {}
    undealt = np.array(sorted(sizes.keys() - dealt.keys()), np.uint64)
    shuffled = random.permutation(undealt).tolist()
    for group in sorted(shuffled, key=lambda group: -sizes[group]):
        dealt[group] = int(loads.argmin())
        loads[dealt[group]] += sizes[group]
    known = np.array(sorted(dealt), np.uint64)
    folds = np.array([dealt[group] for group in known.tolist()], np.intp)
    multiplier = random.integers(2**64, dtype=np.uint64) | np.uint64(1)
    return partial(_by_group, known, folds, multiplier, count), groups.sizes is not None


def _by_group(known: Array, known_folds: Array, multiplier: np.uint64, count: int, chunk: Chunk) -> Array:
    """Give the `known` groups their folds, and any other a fold by a multiplicative hash."""
    assert chunk.group is not None
    folds = ((chunk.group * multiplier) >> np.uint64(32)).astype(np.intp) % count
    if not len(known):
        return folds
    positions = known.searchsorted(chunk.group).clip(max=len(known) - 1)
    return np.where(known[positions] == chunk.group, known_folds[positions], folds)


def _plan_time(rows: Rows[Chunk], is_rare: Array) -> Assignment:
    """Fold 0 is the latest fifth. Rows of one time stay together, and rows with no time stay in training."""
    times = np.sort(sample_rows(rows.map(_times), TIME_SAMPLE).y)
    later = np.unique(times)[1:]
    if not len(later):
        return partial(_by_time, np.inf, is_rare)
    cut = later[np.abs(np.searchsorted(times, later) - 0.8 * len(times)).argmin()]
    return partial(_by_time, cut, is_rare)


def _times(chunk: Chunk) -> Chunk:
    assert chunk.time is not None
    times = chunk.time[(chunk.weights > 0) & np.isfinite(chunk.time)]
    return Chunk(np.empty((len(times), 0)), None, times, key=chunk.key)


def _by_time(cut: float, is_rare: Array, chunk: Chunk) -> Array:
    assert chunk.time is not None
    return np.where((chunk.time >= cut) & ~is_rare[chunk.labels], 0, NEVER_HELD_OUT)
