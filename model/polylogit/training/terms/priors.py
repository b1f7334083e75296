"""What a curve or a pair is expected to look like before any row is seen: smooth, in the order of its knots.

Each prior is given as a square root S of its covariance, with a row for each cell.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from polylogit.transforms.axes import Axis
from polylogit.values.table import Array

Kernel = Callable[[Array], Array]
"""How alike two knots' weights are, from their distance as a share of all the knots."""

SPIKE_VARIANCE = 0.25
MIN_VARIANCE = 1e-4  # of a direction that is kept, as a share of the largest


def _matern(distance: Array, reach: float) -> Array:
    scaled = np.sqrt(3) * distance / reach
    return np.asarray((1 + scaled) * np.exp(-scaled))


def curve(distance: Array) -> Array:
    return _matern(distance, reach=0.5)


def detail(distance: Array) -> Array:
    """Let single values stand out, as a capital gain of exactly 7,688 dollars does in a census."""
    return np.asarray(np.exp(-32 * distance))


def pair(distance: Array) -> Array:
    return _matern(distance, reach=0.2)


def root(axis: Axis, spikes: tuple[float, ...], kernel: Kernel) -> Array:
    """Return S for one axis. A knot at one of the `spikes` may differ more from its neighbours."""
    indices = tuple(index for index, knot in enumerate(axis.knots) if knot in spikes)
    return _root(axis.width, len(axis.knots), indices, kernel)


@lru_cache(maxsize=256)
def _root(cells: int, knots: int, spikes: tuple[int, ...], kernel: Kernel) -> Array:
    """A level, and the cell for a missing value, are independent of every other cell."""
    covariance = np.eye(cells)
    positions = np.linspace(0, 1, knots)
    covariance[:knots, :knots] = kernel(np.abs(positions[:, None] - positions))
    covariance[spikes, spikes] += SPIKE_VARIANCE
    centring = np.eye(cells) - 1 / cells
    variances, directions = np.linalg.eigh(centring @ covariance @ centring)
    kept = variances > MIN_VARIANCE * variances[-1]
    return np.asarray(directions[:, kept] * np.sqrt(variances[kept]))
