"""How many rows of equal weight some weighted rows are worth, by Kish's formula."""

import numpy as np

from polylogit.values.table import Array


def norm(weights: Array) -> float:
    """The root of the sum of squares, even where a square is too small or large for a float.

    The norm of two sets of rows is the `math.hypot` of theirs.
    """
    largest = float(weights.max(initial=0))
    return largest and largest * float(np.linalg.norm(weights.astype(np.float64) / largest))


def norms(weights: Array, groups: Array, count: int) -> Array:
    """The `norm` of each of `count` groups of the rows."""
    largest = float(weights.max(initial=0)) or 1.0
    return largest * np.sqrt(np.bincount(groups, np.square(weights.astype(np.float64) / largest), count))


def effective_rows(total: float, norm: float) -> float:
    """It is rounded, so that rows of equal weight give their number exactly."""
    return round(float(total / norm) ** 2, 6) if norm else 0.0


def mean_and_error(values: Array, shares: Array) -> tuple[float, float]:
    """The mean of the rows' values, by `shares` that sum to 1, and its standard error."""
    mean = shares @ values
    return float(mean), float(np.linalg.norm(shares * (values - mean)))
