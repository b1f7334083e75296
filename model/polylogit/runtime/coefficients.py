"""A saved model's weights as the table that a statistician expects. It needs only NumPy.

Subtracting one class's weights from every class's changes no probability, so the same model can be shown
for all K classes, or for K − 1 against any reference.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polylogit.artifact.records import ModelTests, Statistics

Floats = NDArray[np.float64]
CONFIDENCE = 0.95


@dataclass(frozen=True)
class WaldTests:
    """Each array is [terms, classes], like the estimates, with NaN where a figure does not exist."""

    std_error: Floats
    z: Floats
    p_value: Floats
    ci_low: Floats
    ci_high: Floats
    """The 95% Wald interval of the estimate."""
    odds_ratio: Floats
    marginal_effect: Floats
    """The mean of ∂p/∂x over the training rows. It does not depend on the reference."""
    marginal_effect_std_error: Floats
    note: NDArray[np.object_]
    """None, or why there is no standard error."""
    model: ModelTests
    """The likelihood-ratio test, McFadden's R², AIC and BIC."""


@dataclass(frozen=True)
class CoefficientTable:
    """Its rows are the intercept, if the model has one, and then the terms."""

    classes: list[int]
    """The class of each column, as its place among the model's classes."""
    estimate: Floats
    tests: WaldTests | None


def coefficient_table(
    weights: NDArray[Any],
    intercept: NDArray[Any] | None,
    statistics: Statistics | None,
    reference: int | None = None,
) -> CoefficientTable:
    """The table for weights [D, K] and an intercept [K]: every class, or the others against `reference`."""
    classes = [k for k in range(weights.shape[1]) if k != reference]
    rows = slice(1 if intercept is None else 0, None)
    if statistics is None:
        estimates = weights if intercept is None else np.vstack([intercept, weights])
    else:
        estimates = np.array(statistics["estimates"])[rows]  # the graph holds them only to float32
    estimate = estimates[:, classes].astype(np.float64)
    if reference is not None:
        estimate -= estimates[:, [reference]]
    if statistics is None:
        return CoefficientTable(classes, estimate, None)

    def effects(stored: list[list[float | None]]) -> Floats:
        terms = np.array(stored, np.float64).reshape(weights.shape)
        return np.vstack([np.full(weights.shape[1], np.nan), terms])[rows, classes]

    against = classes if reference is None else reference
    error = np.array(statistics["std_errors"], np.float64)[rows, classes, against]
    reach = error * NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    with np.errstate(all="ignore"):  # what is not finite is shown as a figure that does not exist
        z = estimate / error
        odds = np.exp(estimate)
    tests = WaldTests(
        std_error=error,
        z=z,
        p_value=np.vectorize(math.erfc, [float])(np.abs(z) / math.sqrt(2)),
        ci_low=estimate - reach,
        ci_high=estimate + reach,
        odds_ratio=np.where(np.isfinite(error + odds), odds, np.nan),
        marginal_effect=effects(statistics["marginal_effects"]),
        marginal_effect_std_error=effects(statistics["marginal_effect_errors"]),
        note=np.where(np.isnan(error), np.array(statistics["notes"], object)[rows, None], np.array(None)),
        model=statistics["model"],
    )
    return CoefficientTable(classes, estimate, tests)
