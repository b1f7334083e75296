"""Which rows each fold holds out. That depends on the seed and the rows' order, never on the chunks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.fit.chunk import Array, Chunk, Key, sample_rows
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows

DEFAULT_FOLDS = 5
FEW_ROWS_PER_CLASS = 10  # of the average class
# From this many rows, a fifth of them is enough to choose by, and the other four folds are not run.
SINGLE_SPLIT_ROWS = 10_000
# Up to this many groups are dealt out by size. More are even enough when dealt by hash.
MAX_BALANCED_GROUPS = 2_000
TIME_SAMPLE = 100_000
NEVER_HELD_OUT = -1

Assignment = Callable[[Chunk], Array]


@dataclass(frozen=True)
class Folds:
    description: str
    """Which rows are held out, or why none are."""
    used: tuple[int, ...] = ()
    assign: Assignment | None = None
    """Gives each row's fold, or NEVER for a row that always stays in training."""
    few_rows: bool = False
    """Whether the classes have only a few rows each."""

    def held_out(self, fold: int, chunk: Chunk) -> Array:
        assert self.assign is not None
        return np.asarray(self.assign(chunk) == fold)

    def held_out_rows(self, fold: int, chunk: Chunk) -> Chunk:
        return chunk[np.flatnonzero(self.held_out(fold, chunk) & (chunk.weights > 0))]

    def training(self, fold: int, chunk: Chunk) -> Chunk:
        return replace(chunk, weight=chunk.weights * ~self.held_out(fold, chunk))


def plan_folds(
    rows: Rows[Chunk], classes: int, settings: FitSettings, large: int = SINGLE_SPLIT_ROWS
) -> Folds:
    if settings.folds == 0:
        return Folds("validation was turned off")
    by_chunk, grouped, timed, copies = rows.reduce(partial(_survey, classes))
    if grouped and timed and not copies:
        raise PolylogitError(
            "group and time each decide which rows are held out, so give only one of them",
            code="conflicting_options",
        )
    sizes = sum(by_chunk.values(), np.zeros(classes, np.intp))
    count = _fold_count(sizes, settings.folds or DEFAULT_FOLDS)
    few_rows = count < (settings.folds or DEFAULT_FOLDS) or sizes.sum() < FEW_ROWS_PER_CLASS * classes
    rare = sizes < count
    if np.count_nonzero(~rare) < 2:
        return Folds(f"too little data to validate: that needs two classes with {count} rows each")
    assign: Assignment
    has_few_groups = False
    if timed:
        count = 1
        assign = _plan_time(rows, rare)
    elif grouped:
        assign, has_few_groups = _plan_groups(rows, rare, count, settings.seed)
    else:
        assign = _plan_classes(by_chunk, rare, count, settings.seed)
    held = rows.reduce(partial(_fold_sizes, assign, count, classes))
    in_one_fold = (held == sizes).any(axis=0) & ~rare
    if copies and not timed and in_one_fold.any():  # such a class is a few rows that repeat by nature
        by_class = _plan_classes(by_chunk, rare, count, settings.seed)
        assign = partial(_by_either, in_one_fold, by_class, assign)
        held = rows.reduce(partial(_fold_sizes, assign, count, classes))
    used = [fold for fold in range(count) if held[fold].any() and np.count_nonzero(sizes - held[fold]) > 1]
    if not used:
        kind = "times" if timed else "groups"
        return Folds(f"too few distinct {kind} to validate: no split leaves two classes to train on")
    if timed:
        return Folds("the latest fifth of the rows", (0,), assign)
    whole = ""
    if grouped:
        whole = ", with the copies of a row kept together" if copies else ", with each group kept whole"
    if settings.folds is None and sizes.sum() >= (SINGLE_SPLIT_ROWS if has_few_groups else large):
        return Folds(f"a held-out fifth of the rows{whole}", (used[0],), assign)
    return Folds(f"{len(used)}-fold cross-validation{whole}", tuple(used), assign, few_rows)


def _fold_count(sizes: Array, most: int) -> int:
    """A class needs a row for each fold. There are fewer where that would leave out most of the rows."""
    possible = [count for count in range(most, 1, -1) if np.count_nonzero(sizes >= count) > 1] or [2]
    return next((count for count in possible if 2 * sizes[sizes >= count].sum() >= sizes.sum()), possible[0])


def _survey(classes: int, chunk: Chunk) -> tuple[dict[Key, Array], bool, bool, bool]:
    sizes = np.bincount(chunk.labels[chunk.weights > 0], minlength=classes)
    return {chunk.key: sizes}, chunk.group is not None, chunk.time is not None, chunk.copies


def _fold_sizes(assign: Assignment, count: int, classes: int, chunk: Chunk) -> Array:
    folds = assign(chunk).astype(np.intp)
    cells = (folds * classes + chunk.labels)[(folds != NEVER_HELD_OUT) & (chunk.weights > 0)]
    return np.bincount(cells, minlength=count * classes).reshape(count, classes)


def _plan_classes(by_chunk: dict[Key, Array], rare: Array, count: int, seed: int) -> Assignment:
    """Stratified folds: a class's rows take their folds, in turn, from a run of shuffled decks."""
    random = np.random.default_rng(seed)
    decks = 2**14 // count
    deck = random.permuted(np.tile(np.arange(count, dtype=np.int8), (decks, 1)), axis=1).ravel()
    place = random.integers(decks, size=len(rare)) * count
    places = {}
    for key in sorted(by_chunk):
        places[key] = place
        place = place + by_chunk[key]
    return partial(_by_class, deck, places, rare)


def _by_class(deck: Array, places: dict[Key, Array], rare: Array, chunk: Chunk) -> Array:
    labels = chunk.labels
    folds = np.full(len(chunk), NEVER_HELD_OUT, np.int8)
    dealt = np.flatnonzero((chunk.weights > 0) & ~rare[labels])
    labels = labels[dealt].astype(np.min_scalar_type(len(rare)))  # small integers sort in linear time
    sizes = np.bincount(labels, minlength=len(rare))
    turns = np.arange(len(dealt)) + np.repeat(places[chunk.key] - (sizes.cumsum() - sizes), sizes)
    folds[dealt[labels.argsort(kind="stable")]] = deck[turns % len(deck)]
    return folds


def _by_either(classes: Array, theirs: Assignment, others: Assignment, chunk: Chunk) -> Array:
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


def _group_sizes(rare: Array, chunk: Chunk) -> tuple[_GroupSizes, list[int]]:
    assert chunk.group is not None
    counted = chunk.weights > 0
    groups, sizes = np.unique(chunk.group[counted], return_counts=True)
    few = (
        dict(zip(groups.tolist(), sizes.tolist(), strict=True))
        if len(groups) <= MAX_BALANCED_GROUPS
        else None
    )
    return _GroupSizes(few), chunk.group[counted & rare[chunk.labels]].tolist()


def _plan_groups(rows: Rows[Chunk], rare: Array, count: int, seed: int) -> tuple[Assignment, bool]:
    """Each group goes to one fold, or stays in training if it has a rare class. Also whether they are few."""
    groups, kept = rows.reduce(partial(_group_sizes, rare))
    random = np.random.default_rng(seed)
    dealt = dict.fromkeys(kept, NEVER_HELD_OUT)
    loads = np.zeros(count)
    sizes = groups.sizes or {}
    shuffled = random.permutation(np.array(sorted(sizes.keys() - dealt.keys()), np.uint64)).tolist()
    for group in sorted(shuffled, key=lambda group: -sizes[group]):
        dealt[group] = int(loads.argmin())
        loads[dealt[group]] += sizes[group]
    known = np.array(sorted(dealt), np.uint64)
    folds = np.array([dealt[group] for group in known.tolist()], np.intp)
    multiplier = random.integers(2**64, dtype=np.uint64) | np.uint64(1)
    return partial(_by_group, known, folds, multiplier, count), groups.sizes is not None


def _by_group(known: Array, known_folds: Array, multiplier: np.uint64, count: int, chunk: Chunk) -> Array:
    assert chunk.group is not None
    folds = ((chunk.group * multiplier) >> np.uint64(32)).astype(np.intp) % count
    if not len(known):
        return folds
    places = known.searchsorted(chunk.group).clip(max=len(known) - 1)
    return np.where(known[places] == chunk.group, known_folds[places], folds)


def _plan_time(rows: Rows[Chunk], rare: Array) -> Assignment:
    """Fold 0 is the latest fifth. Rows of one time stay together, and rows with no time stay in training."""
    times = np.sort(sample_rows(rows.map(_times), TIME_SAMPLE).y)
    later = np.unique(times)[1:]
    if not len(later):
        return partial(_by_time, np.inf, rare)
    cut = later[np.abs(np.searchsorted(times, later) - 0.8 * len(times)).argmin()]
    return partial(_by_time, cut, rare)


def _times(chunk: Chunk) -> Chunk:
    assert chunk.time is not None
    times = chunk.time[(chunk.weights > 0) & np.isfinite(chunk.time)]
    return Chunk(np.empty((len(times), 0)), None, times, key=chunk.key)


def _by_time(cut: float, rare: Array, chunk: Chunk) -> Array:
    assert chunk.time is not None
    return np.where((chunk.time >= cut) & ~rare[chunk.labels], 0, NEVER_HELD_OUT)
