"""95% intervals of one model's figures. Where rows have weights, `rows` is their effective number."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from polylogit.scoring.paired import CONFIDENCE
from polylogit.values.table import Array

Z = float(ndtri((1 + CONFIDENCE) / 2))
_NEAR = 1e-12


def wilson(share: Array | float, rows: Array | float) -> Array:
    """Wilson's interval, which stays honest for a share of 0 or 1 and for a single row."""
    pull = Z**2 / rows
    centre = share + pull / 2
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    ends: Array = np.array([centre - reach, centre + reach]) / (1 + pull)
    return ends.clip(0, 1)


def loss_interval(mean: float, variance: float, rows: float) -> list[float] | None:
    """Student's interval on a logarithmic scale, since a few rows have most of a loss. It needs two rows."""
    if rows < 2 or mean <= 0:
        return None
    error = math.sqrt(max(0.0, variance) / (rows - 1))
    factor = math.exp(min(float(stdtrit(rows - 1, (1 + CONFIDENCE) / 2)) * error / mean, 100))
    return [mean / factor, mean * factor]


def auc_interval(auc: float, first: float, second: float) -> list[float]:
    """Newcombe's score interval, from the rows of each class.

    Unlike DeLong's, it has a width where the AUC is 1 or a class has one row, as in many a small segment.
    """
    from scipy.optimize import brentq  # which loads slowly, and only segments need

    def excess(true: float) -> float:
        shared = ((first + second) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = true * (1 - true) * (1 + shared) / (first * second)
        return (true - auc) ** 2 - Z**2 * variance

    inside = min(max(auc, _NEAR), 1 - _NEAR)
    low = brentq(excess, 0, inside) if auc > _NEAR else 0.0
    high = brentq(excess, inside, 1) if auc < 1 - _NEAR else 1.0
    return [float(low), float(high)]
