"""The search for spans against NumPy's, and the sparse terms of a batch against a plain definition."""

from bisect import bisect_right
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from polylogit.transforms.axes import MAX_KNOT, Axis
from polylogit.transforms.featurizer import featurizer_of
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.span_search import SpanSearch
from polylogit.transforms.splines import Spline

SPREADS = {
    "even": lambda random, count: np.arange(count),
    "normal": lambda random, count: random.normal(size=count),
    "long tails": lambda random, count: random.standard_cauchy(count) ** 3,
    "left tail": lambda random, count: -random.lognormal(0, 9, count),
    "every magnitude": lambda random, count: (
        random.choice([-1, 1], count) * 10 ** random.uniform(-45, 30, count)
    ),
    "neighbouring floats": lambda random, count: -(2.0**24) + np.arange(count),
    "denormal": lambda random, count: np.arange(count) * 1.4e-45,
    "one far off": lambda random, count: np.append(-MAX_KNOT, random.normal(size=count)),
}


def knots_of(random, spread):
    drawn = SPREADS[spread](random, random.choice([2, 3, 12, 128, 700]))
    return np.unique(drawn.clip(-MAX_KNOT, MAX_KNOT).astype(np.float32))


def values_near(random, knots, count):
    """On the knots, a float to either side, and anywhere between two."""
    between = knots[:-1] + np.diff(knots) * random.random(len(knots) - 1, np.float32)
    beside = [np.nextafter(knots, np.float32(side)) for side in (-np.inf, np.inf)]
    return random.choice(np.concatenate([knots, between, *beside, np.float32([0.0, -0.0])]), count)


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("seed", range(5))
def test_a_span_is_the_one_that_searchsorted_finds(spread, seed):
    random = np.random.default_rng(seed)
    axes = [knots_of(random, each) for each in (spread, "normal", spread)]
    values = np.array([values_near(random, knots, 3000).clip(knots[0], knots[-1]) for knots in axes])
    search = SpanSearch([knots[:-1] for knots in axes], np.array([knots[-1] for knots in axes]))

    first = 0
    for knots, own, found in zip(axes, values, search(values), strict=True):
        assert_array_equal(found, first + knots[:-1].searchsorted(own, "right") - 1)
        first += len(knots) - 1


def corners(axis, column, cell):
    """The cells of an axis that have a weight."""
    if cell is None and axis.missing:
        return [(axis.width - 1, 1)]
    if not axis.knots:
        level = column.levels[0] if cell is None else cell
        if level not in column.levels:
            return []
        return [(axis.levels.index(level) if level in axis.levels else len(axis.levels), 1)]
    knots = np.float32(axis.knots)
    value = np.float32(column.fill if cell is None else cell).clip(knots[0], knots[-1])
    lower = min(bisect_right(knots, value), len(knots) - 1) - 1
    share = (value - knots[lower]) / (knots[lower + 1] - knots[lower])
    return [(lower, 1 - share), (lower + 1, share)]


def sparse_terms(columns, splines, row):
    levels = columns["many"].levels
    terms = [(levels.index(row["many"]), 1)] if row["many"] in levels else []
    start = len(levels)
    for spline in splines:
        for sides in product(
            *(corners(axis, columns[axis.column], row[axis.column]) for axis in spline.axes)
        ):
            cells, weights = zip(*sides, strict=True)
            terms.append((start + np.ravel_multi_index(cells, spline.shape), np.prod(np.float32(weights))))
        start += spline.width
    return [(term, value) for term, value in terms if value]


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(("count", "order"), [(0, "C"), (1, "C"), (32, "C"), (33, "F")])
def test_a_batch_has_exactly_the_terms_of_its_rows(spread, count, order):
    random = np.random.default_rng(count)
    columns = [
        *(Numeric(name=name, fill=0.5) for name in "abc"),
        Categorical(name="few", levels=["x", "y", "z"]),
        Categorical(name="many", levels=[f"l{place}" for place in range(200)]),
    ]
    knots = [knots_of(random, spread) for _ in range(3)]
    fine = Axis(column="c", knots=knots[0].tolist(), missing=True)
    filled = Axis(column="a", knots=knots[1].tolist())
    coarse = Axis(column="c", knots=knots[2].tolist(), missing=True)
    few = Axis(column="few", levels=("x", "y"), other=True)
    many = Axis(column="many", levels=("l0",), other=True, missing=True)
    splines = [
        Spline(axes=axes) for axes in [[fine], [many, few], [filled, coarse], [few, fine], [coarse, many]]
    ]
    choices = {
        "a": [None, -3e38, 3e38, *values_near(random, knots[1], 9).tolist()],
        "b": [0],
        "c": [None, -3e38, 3e38, *values_near(random, np.union1d(knots[0], knots[2]), 9).tolist()],
        "few": [None, "x", "y", "z", "new"],
        "many": ["l0", "l199", "new"],
    }
    rows = [{name: own[random.integers(len(own))] for name, own in choices.items()} for _ in range(1 + count)]

    featurizer = featurizer_of(columns, splines=splines)
    validated = featurizer.schema.validate(rows)[1:]
    validated = replace(validated, numbers=validated.numbers.copy(order), codes=validated.codes.copy(order))
    entries = featurizer.encode(validated).sparse
    assert len(entries) == count
    by_name = {column.name: column for column in columns}
    for place, row in enumerate(rows[1:]):
        own = entries[place : place + 1]
        found = [(term, value) for term, value in zip(own.indices, own.values, strict=True) if value]
        assert found == sparse_terms(by_name, splines, row)
