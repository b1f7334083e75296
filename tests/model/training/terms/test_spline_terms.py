"""The terms of curves and pairs against SciPy's interpolation, and their fit against SciPy's optimiser."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp

from polylogit.fit.block_objective import Block, BlockObjective, as_basis
from polylogit.fit.chunk import Chunk
from polylogit.fit.settings import FitSettings
from polylogit.rows.local import LocalRows
from polylogit.training.chunker import as_matrix
from polylogit.transforms.axes import Axis
from polylogit.transforms.featurizer import featurizer_of
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.splines import Spline

KNOTS = st.lists(st.integers(-400, 400), min_size=2, max_size=9, unique=True).map(
    lambda whole: tuple(sorted(each / 8 for each in whole))
)


def cells(columns, splines, rows):
    featurizer = featurizer_of(columns, splines=splines)
    features = featurizer.encode(featurizer.schema.validate(rows))
    return as_matrix(features.sparse, featurizer.sparse_width).toarray()


@given(KNOTS, KNOTS, st.integers(0, 2**32))
def test_a_curve_and_a_pair_interpolate_and_stay_level_past_their_ends(first, second, seed):
    random = np.random.default_rng(seed)
    axes = Axis(column="a", knots=first), Axis(column="b", knots=second)
    rows = np.vstack([random.uniform(-60, 60, (40, 2)), [first[1], second[0]], [-3e38, 3e38]]).astype("f4")
    columns = [Numeric(name=name, fill=0) for name in "ab"]
    found = cells(columns, [Spline(axes=axes[1:]), Spline(axes=axes)], rows)

    curve, table = random.normal(size=len(second)), random.normal(size=(len(first), len(second)))
    within = rows.clip([first[0], second[0]], [first[-1], second[-1]])
    expected = np.interp(rows[:, 1], second, curve) + RegularGridInterpolator((first, second), table)(within)
    assert_allclose(found @ np.append(curve, table), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "has_cells", "expected"),
    [
        ([1, "y"], True, {(0, 1): 0.75, (1, 1): 0.25}),
        ([4, "z"], True, {(1, 2): 1}),
        ([4, "rare"], True, {(1, 2): 1}),
        ([None, None], True, {(2, 3): 1}),
        ([None, None], False, {(0, 0): 0.5, (1, 0): 0.5}),
        ([1, "never seen"], True, {}),
    ],
)
def test_missing_values_and_other_levels_have_their_own_cells(row, has_cells, expected):
    columns = [
        Numeric(name="n", fill=2, indicator=has_cells),
        Categorical(name="k", levels=["x", "y", "z"], rare=["rare"], indicator=has_cells),
    ]
    number = Axis(column="n", knots=(0, 4), missing=has_cells)
    spline = Spline(axes=(number, Axis(column="k", levels=("x", "y"), other=True, missing=has_cells)))
    table = cells(columns, [spline], [row]).reshape(spline.shape)
    assert {place: table[place] for place in zip(*table.nonzero(), strict=True)} == expected


@pytest.mark.parametrize("classes", [2, 4])
def test_blocks_are_fitted_to_the_optimum_of_their_penalised_loss(classes):
    random, columns = np.random.default_rng(0), 1 if classes == 2 else classes
    dense, terms = random.normal(size=(200, 2)), sparse.random_array((200, 6), density=0.3, rng=random)
    chunk = Chunk(dense, terms.tocsr(), random.integers(classes, size=200), random.exponential(size=200))
    shapes = [([0], np.ones((1, 1)), 0), ([1, 2], random.normal(size=(2, 2)), 3)]
    shapes += [(range(3, 9), random.normal(size=(6, 3)), penalty) for penalty in (0.5, 20)]
    blocks = [
        Block("any", np.array(places), as_basis(t), penalty, np.zeros((t.shape[1], columns)))
        for places, t, penalty in shapes
    ]
    rows = LocalRows.of([chunk[:70], chunk[70:]])
    objective = replace(
        BlockObjective.of(rows, classes, FitSettings()), blocks=blocks, linear_terms=2, cells=6
    )
    start = objective.start().astype(np.float64)
    solution = objective.minimise(start, objective.curvatures(start), 1e-10, 500)

    x = np.column_stack([np.ones(200), dense, terms.toarray()])
    design = np.hstack([x[:, list(places)] @ t for places, t, _ in shapes])
    penalties = np.concatenate([[penalty] * t.shape[1] for _, t, penalty in shapes])
    size = chunk.weight.sum() ** 2 / (chunk.weight**2).sum()

    def value(flat):
        theta = flat.reshape(-1, columns)
        logits = np.pad(design @ theta, [(0, 0), (classes - columns, 0)])
        loss = np.average(logsumexp(logits, axis=1) - logits[np.arange(200), chunk.y], weights=chunk.weight)
        return loss + penalties @ (theta**2).sum(axis=1) / (2 * size)

    assert solution.converged
    assert solution.point.value == pytest.approx(optimize.minimize(value, start.ravel()).fun, rel=1e-6)
