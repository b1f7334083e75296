"""How sure a model was of its held-out rows, so that it can abstain where it is least sure."""

from dataclasses import dataclass

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.values.table import Array

# A row's certainty is its largest probability. That is often near 1, so the bins are even in log-odds.
_EDGES = np.append(0, 1 / (1 + np.exp(-np.arange(-1000, 1600) / 100)))
_SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Certainties:
    """The weight of held-out rows by their certainty."""

    counts: Array

    @classmethod
    def of(cls, probabilities: Array, weights: Array) -> "Certainties":
        bins = np.searchsorted(_EDGES, probabilities.max(axis=1), side="right") - 1
        return cls(np.bincount(bins, weights, len(_EDGES)))

    def __add__(self, other: "Certainties") -> "Certainties":
        return Certainties(self.counts + other.counts)

    def percentiles(self) -> list[float]:
        """From the 0th to the 100th, each rounded down to its bin's edge."""
        used = np.flatnonzero(self.counts)
        below = self.counts[used].cumsum() / self.counts.sum()
        bins = used[below.searchsorted(_SHARES + 1e-9).clip(max=len(used) - 1)]
        percentiles: list[float] = _EDGES[bins].round(8).tolist()
        return percentiles


def least_certainty(percentiles: list[float] | None, share: float) -> float:
    """That which all but this share of the held-out rows had."""
    if not 0 <= share < 1:
        raise PolylogitError(f"abstain is a share from 0 to below 1, such as 0.1, not {share}")
    if percentiles is None:
        raise PolylogitError(
            "abstain needs to know how sure the model was of held-out rows, and this file does not say: "
            "retrain with polylogit train, on enough rows to validate",
            code="unsupported_by_model",
        )
    return float(np.interp(share, _SHARES, percentiles)) if share else 0.0
