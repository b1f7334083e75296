"""A model's weights as the table that a statistician expects, and the size of each term's effect.

Subtracting one class's weights from every class's changes no probability, so the same model can be shown
for all K classes, or for K − 1 against any reference.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polylogit.artifact.training_info import ModelTests, Statistics
from polylogit.metrics.scores import Z
from polylogit.runtime.explanations import term_means
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.indices import Indexed
from polylogit.transforms.tf_idf import Text
from polylogit.values.table import Array

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class WaldTests:
    """Each array is [terms, classes], like the estimates, with NaN where a value is undefined."""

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
    """The class of each column, as an index among the model's classes."""
    estimate: Floats
    tests: WaldTests | None


def coefficient_table(
    weights: NDArray[Any],
    intercept: NDArray[Any] | None,
    statistics: Statistics | None,
    reference: int | None = None,
) -> CoefficientTable:
    """Tabulate weights [D, K] and an intercept [K]: every class, or the others against `reference`."""
    classes = [k for k in range(weights.shape[1]) if k != reference]
    rows = slice(1 if intercept is None else 0, None)
    if statistics is not None:
        estimates = np.array(statistics["estimates"])[rows]  # the graph holds them only to float32
    elif intercept is None:
        estimates = weights
    else:
        estimates = np.vstack([intercept, weights])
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
    margin = error * Z
    with np.errstate(all="ignore"):  # what is not finite is shown as undefined
        z = estimate / error
        odds = np.exp(estimate)
    notes = np.array(statistics["notes"], object)[rows, None]
    tests = WaldTests(
        std_error=error,
        z=z,
        p_value=np.vectorize(math.erfc, [float])(np.abs(z) / math.sqrt(2)),
        ci_low=estimate - margin,
        ci_high=estimate + margin,
        odds_ratio=np.where(np.isfinite(error + odds), odds, np.nan),
        marginal_effect=effects(statistics["marginal_effects"]),
        marginal_effect_std_error=effects(statistics["marginal_effect_errors"]),
        note=np.where(np.isnan(error), notes, np.array(None)),
        model=statistics["model"],
    )
    return CoefficientTable(classes, estimate, tests)


class TermSizes(NamedTuple):
    """How much each term varied in training, by which weights in different units can be ranked."""

    deviations: Array  # a weight times this is its effect. 1 where the file does not say
    rows: Array  # how many have a level or a word, and NaN for any other term


def term_sizes(predictor: Predictor) -> TermSizes:
    metadata = predictor.metadata
    featurizer = predictor.featurizer
    count = len(featurizer.terms)
    if not (predictor.can_explain and len(metadata.deviations) == featurizer.dense_width):
        return TermSizes(np.ones(count), np.full(count, np.nan))
    rows = metadata.metrics.get("rows", 0)
    shares = term_means(metadata, featurizer)
    shares[: featurizer.dense_width][featurizer.scaled] = np.nan
    values = np.ones(count)  # of each term, in a row that has it
    for column in metadata.columns:
        if isinstance(column, Text) and column.has_terms and rows:
            words = featurizer.term_indices[column.name][: len(column.vocabulary)]
            shares[featurizer.term_indices[column.name]] = np.nan  # which stays for the subwords
            idf = np.array(column.idf).clip(1)
            # This inverts idf = 1 + ln((1 + rows) / (1 + the rows that have the word)).
            shares[words] = np.maximum((1 + rows) * np.exp(1 - idf) - 1, 1) / rows
            values[words] = idf / np.sqrt(shares[words] @ idf**2)  # in a text of the usual length
        elif isinstance(column, Indexed):
            shares[featurizer.dense_width :] = np.nan
    shares = shares.clip(0, 1)
    deviations = np.nan_to_num(np.sqrt(shares * (1 - shares)), nan=1) * values
    deviations[: featurizer.dense_width] = metadata.deviations
    return TermSizes(deviations, (shares * (rows or np.nan)).round())
