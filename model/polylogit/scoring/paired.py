"""One figure of two models on the same rows: its mean for each, and the interval of their difference.

Pairing cancels the rows on which they agree, so far smaller differences can be told from noise.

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

from polylogit.values.table import Array

CONFIDENCE = 0.95


class Paired(TypedDict):
    baseline: float
    new: float
    difference: float  # new − baseline
    interval: list[float]


@dataclass(frozen=True)
class PairedSums:
    rows: int
    new: float
    old: float
    squares: float  # of the rows' differences

    @classmethod
    def of(cls, new: Array, old: Array) -> "PairedSums":
        """From each row's figure by the two models."""
        gaps = new.astype(np.float64) - old
        return cls(len(gaps), float(new.sum()), float(old.sum()), float(gaps @ gaps))

    def __add__(self, other: "PairedSums") -> "PairedSums":
        return PairedSums(*map(add, astuple(self), astuple(other)))

    def as_share(self, confidence: float = CONFIDENCE) -> Paired | None:
        """Where each row's figure is 0 or 1."""
        if not self.rows:
            return None
        size = self.rows + 2
        centre = (self.new - self.old) / size
        reach = float(ndtri((1 + confidence) / 2)) * math.sqrt(((self.squares + 1) / size - centre**2) / size)
        return self._paired(max(-1.0, centre - reach), min(1.0, centre + reach))

    def as_mean(self, confidence: float = CONFIDENCE) -> Paired | None:
        """An interval needs two rows."""
        if self.rows < 2:
            return None
        mean = (self.new - self.old) / self.rows
        variance = max(0.0, self.squares - self.rows * mean**2) / (self.rows - 1)
        reach = float(stdtrit(self.rows - 1, (1 + confidence) / 2)) * math.sqrt(variance / self.rows)
        return self._paired(mean - reach, mean + reach)

    def _paired(self, *interval: float) -> Paired:
        new = self.new / self.rows
        old = self.old / self.rows
        difference = (self.new - self.old) / self.rows
        return Paired(baseline=old, new=new, difference=difference, interval=list(interval))
