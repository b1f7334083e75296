"""Curves and pairs that obey the columns' constraints.

Such a block is a sum of ramps, each of which rises the right way, with weights that are bounded below by 0.
Every block obeys on its own, so their sum does for any row. A missing value's cell is free.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from polylogit.fit.block_objective import NO_CURVATURE, without_margins
from polylogit.transforms.axes import Axis, Quantity
from polylogit.transforms.featurizer import Column
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

# Into how many ramps an axis is cut, at each scale. A detail has a ramp from each knot to the next.
SCALES = {"curve": (1, 2, 4, 8, 16, 32), "pair": (1, 2, 4, 8)}
# A ramp over the whole axis is as high as the free prior expects. Shorter ones are lower, for smoothness.
HEIGHT = 1.4
DECAY = 0.75
MAX_BUMPS = 7  # on the other axis of a pair


class MonotoneBasis(NamedTuple):
    t: Array  # [cells, directions]
    signs: Array  # 1 for a direction whose θ must not be negative, and 0 for a free one


def can_obey(quantity: Quantity, columns: Mapping[str, Column]) -> bool:
    """Whether a term of this quantity can obey the constraints.

    A part of the calendar falls again as its date rises. Two dates may pull the days between them opposite
    ways.
    """
    sign = columns[quantity.column].sign
    if quantity.part:
        return not sign
    return quantity.since is None or sign * columns[quantity.since].sign <= 0


def sign_of(quantity: Quantity, columns: Mapping[str, Column]) -> int:
    """Return the sign that the quantity's effect must have, or 0. The days since a date fall as it rises."""
    sign = columns[quantity.column].sign
    if sign or quantity.since is None:
        return sign
    return -columns[quantity.since].sign


def monotone_directions(family: str, spline: Spline, signs: list[int], gram: Array) -> MonotoneBasis:
    """Return the basis of a spline whose axes have these `signs`, not all 0.

    `gram` is its cells' curvature.
    """
    sides = [_AxisFunctions.of(axis, sign, family) for axis, sign in zip(spline.axes, signs, strict=True)]
    first = sides[0]
    second = sides[1] if spline.is_pair else _NO_AXIS
    bounded = [np.kron(first.ramps, second.bumps), np.kron(first.bumps, second.ramps)]
    # Of two constrained columns, each may strengthen the other's effect or weaken it.
    bounded += [np.kron(first.ramps, second.ramps), np.kron(-first.falls, second.falls)]
    free = np.kron(first.bumps, second.bumps)
    t = np.hstack([*bounded, free])
    is_bounded = np.arange(t.shape[1]) < t.shape[1] - free.shape[1]

    t = without_margins(t, np.kron(first.margins, second.margins), gram, slack=1e-9)
    curvatures = ((gram @ t) * t).sum(axis=0)
    varies = curvatures > NO_CURVATURE
    return MonotoneBasis(t[:, varies], is_bounded[varies].astype(np.int8))


class _AxisFunctions(NamedTuple):
    """Functions on one axis, each [cells, functions]."""

    ramps: Array  # never negative, and they rise or fall as the constraint says
    falls: Array  # each ramp, taken from its own height
    bumps: Array  # never negative, and on the cells that no constraint orders
    margins: Array  # what may be taken out without touching a constraint

    @classmethod
    def of(cls, axis: Axis, sign: int, family: str) -> "_AxisFunctions":
        knots = len(axis.knots)
        cells = np.eye(axis.width)
        on_knots, unordered = np.hsplit(cells, [knots])
        if not sign:
            bumps = np.hstack([on_knots @ _bumps(knots), unordered])
            return cls(ramps=cells[:, :0], falls=cells[:, :0], bumps=bumps, margins=cells)
        ramps = _ramps(knots, family)
        if sign < 0:
            ramps = ramps[::-1]
        falls = ramps.max(axis=0) - ramps
        return cls(on_knots @ ramps, on_knots @ falls, unordered, np.ones((axis.width, 1)))


_NO_AXIS = _AxisFunctions(
    np.ones((1, 0)), np.ones((1, 0)), np.ones((1, 1)), np.ones((1, 1))
)  # a curve's second


def _ramps(knots: int, family: str) -> Array:
    """Return [knots, ramps], each of which is straight in the knots' ranks."""
    spans = knots - 1
    counts = sorted({min(count, spans) for count in SCALES.get(family, [spans])})
    ranks = np.arange(knots)[:, None]
    by_scale = []
    for count in counts:
        ramps = (ranks * count / spans - np.arange(count)).clip(0, 1)
        by_scale.append(ramps * (HEIGHT / count**DECAY))
    return np.hstack(by_scale)


def _bumps(knots: int) -> Array:
    """Return [knots, bumps]: triangles that sum to 1."""
    count = min(knots, MAX_BUMPS)
    positions = np.linspace(0, count - 1, knots)[:, None]
    return np.asarray((1 - np.abs(positions - np.arange(count))).clip(0))
