"""Confidence intervals of one model's metrics, and of the difference between two models on the same rows.

Where rows have weights, `rows` is their effective number. Pairing cancels the rows on which two models agree,
so far smaller differences can be told from noise. A difference has one of two intervals:

    a share, such as accuracy   the Wald interval after adding ½ to each cell of the 2 × 2 table (Agresti and
                                Min, 2005), which holds its level where few answers change, or none
    any other mean              Student's interval of the rows' differences
"""

import math
from dataclasses import astuple, dataclass
from operator import add
from typing import TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

from polylogit.metrics.scores import CONFIDENCE, Z
from polylogit.values.table import Array

_EPSILON = 1e-12


def wilson(share: Array | float, rows: Array | float) -> Array:
    """Return Wilson's interval, which stays honest for a share of 0 or 1 and for a single row."""
    shrinkage = Z**2 / rows
    centre = share + shrinkage / 2
    margin = np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4)
    ends: Array = np.array([centre - margin, centre + margin]) / (1 + shrinkage)
    return ends.clip(0, 1)


def loss_interval(mean: float, variance: float, rows: float) -> list[float] | None:
    """Return Student's interval on a logarithmic scale, since a few rows have most of a loss.

    It needs two rows.
    """
    if rows < 2 or mean <= 0:
        return None
    error = math.sqrt(max(0.0, variance) / (rows - 1))
    factor = math.exp(min(float(stdtrit(rows - 1, (1 + CONFIDENCE) / 2)) * error / mean, 100))
    return [mean / factor, mean * factor]


def auc_interval(auc: float, first: float, second: float) -> list[float]:
    """Return Newcombe's score interval, given the rows of the `first` and the `second` class.

    Unlike DeLong's, it has a width where the AUC is 1 or a class has one row, as in many a small segment.
    """
    from scipy.optimize import brentq  # which loads slowly, and only segments need

    def excess(true: float) -> float:
        shared = ((first + second) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = true * (1 - true) * (1 + shared) / (first * second)
        return (true - auc) ** 2 - Z**2 * variance

    inside = min(max(auc, _EPSILON), 1 - _EPSILON)
    low = brentq(excess, 0, inside) if auc > _EPSILON else 0.0
    high = brentq(excess, inside, 1) if auc < 1 - _EPSILON else 1.0
    return [float(low), float(high)]


class Paired(TypedDict):
    baseline: float
    new: float
    difference: float  # new − baseline
    interval: list[float]


@dataclass(frozen=True)
class PairedSums:
    """Sums of one metric of two models over the same rows."""

    rows: int
    new: float
    old: float
    squares: float  # of the rows' differences

    @classmethod
    def of(cls, new: Array, old: Array) -> "PairedSums":
        """Sum each row's value of the metric, by the new model and by the old one."""
        differences = new.astype(np.float64) - old
        return cls(len(differences), float(new.sum()), float(old.sum()), float(differences @ differences))

    def __add__(self, other: "PairedSums") -> "PairedSums":
        return PairedSums(*map(add, astuple(self), astuple(other)))

    def as_share(self, confidence: float = CONFIDENCE) -> Paired | None:
        """Compare a metric that is 0 or 1 for each row."""
        if not self.rows:
            return None
        size = self.rows + 2
        centre = (self.new - self.old) / size
        variance = ((self.squares + 1) / size - centre**2) / size
        margin = float(ndtri((1 + confidence) / 2)) * math.sqrt(variance)
        return self._paired(max(-1.0, centre - margin), min(1.0, centre + margin))

    def as_mean(self, confidence: float = CONFIDENCE) -> Paired | None:
        """Compare any other mean. It needs two rows."""
        if self.rows < 2:
            return None
        mean = (self.new - self.old) / self.rows
        variance = max(0.0, self.squares - self.rows * mean**2) / (self.rows - 1)
        margin = float(stdtrit(self.rows - 1, (1 + confidence) / 2)) * math.sqrt(variance / self.rows)
        return self._paired(mean - margin, mean + margin)

    def _paired(self, *interval: float) -> Paired:
        new = self.new / self.rows
        old = self.old / self.rows
        difference = (self.new - self.old) / self.rows
        return Paired(baseline=old, new=new, difference=difference, interval=list(interval))
