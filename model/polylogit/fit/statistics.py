"""The statistics of a fit without a penalty: standard errors, marginal effects and tests.

`information` gives the weights' covariance. Standard errors are [1 + D, K, K]: for each row of θ, class k
against class l, and on the diagonal against the mean of the classes. With L and L₀ the log-likelihoods of the
model and of the null model, m the number of parameters and N the rows' total weight:

    likelihood ratio = 2 (L − L₀)      McFadden's R² = 1 − L / L₀      AIC = 2 (m − L)      BIC = m ln N − 2 L
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc, xlogy

from polylogit.artifact.training_info import ModelTests, Statistics
from polylogit.errors import PolylogitWarning, listed, quoted
from polylogit.fit.chunk import Array
from polylogit.fit.information import MIN_COEFFICIENT_SHARE, FisherInformation, OrthonormalBasis
from polylogit.fit.objective import MAX_CENTRED_TERMS, Objective, Point

# Time grows with the cube of the number of weights, and at this many is about a second per Newton step.
MAX_WEIGHTS = MAX_CENTRED_TERMS
MAX_NAMED = 3
SEPARATION_REMEDY = "Train with an alpha above 0, or drop those columns or merge their rare levels."


def weight_count(objective: Objective) -> int:
    """Return how many weights the rows would have to determine."""
    return objective.shape[0] * (objective.classes - 1)


def compute_statistics(
    objective: Objective, point: Point, basis: OrthonormalBasis, names: Sequence[str]
) -> tuple[Statistics, list[PolylogitWarning]]:
    """Return the statistics at the optimum `point`, and warnings about the terms that have none."""
    information = FisherInformation.at(objective, point.theta, basis)
    weights, intercept = objective.coefficients(point.theta)
    errors = _contrast_lengths(_uncentred(basis.matrix, objective.centre), information.root)
    separated = _separated(basis, objective.centre, information.separating)
    notes = np.full(objective.shape[0], None)
    notes[separated.any(axis=(1, 2))] = "separates the classes"
    errors[separated] = np.nan
    constant = objective.spread == 0
    notes[constant] = "constant"
    errors[constant] = np.nan
    notes[basis.collinear] = "collinear"
    errors[basis.collinear] = np.nan
    # Adding NaN blanks the effects of a term that lacks any standard error.
    unknown = np.where(np.isnan(errors[1:]).any(axis=(1, 2)), np.nan, 0)[:, None]
    statistics: Statistics = {
        "estimates": np.vstack([intercept, weights - weights.mean(axis=1, keepdims=True)]).tolist(),
        "std_errors": _with_nulls(errors),
        "notes": notes.tolist(),
        "marginal_effects": _with_nulls(information.effects + unknown),
        "marginal_effect_errors": _with_nulls(information.effect_errors + unknown),
        "model": _model_tests(objective, point, basis.matrix.shape[1]),
    }
    names = ["intercept", *names]
    warnings = []
    if basis.dependencies:
        warnings.append(_collinearity_warning(basis, names))
    if separated.any():
        culprits = np.flatnonzero(separated[1:].any(axis=(1, 2))) + 1
        warnings.append(
            PolylogitWarning(
                f"The classes are separated by {_named(culprits if len(culprits) else [0], names)}: "
                "these rule out a class for some rows, so their weights have no finite best value and no "
                f"standard errors. {SEPARATION_REMEDY}",
                code="separated_classes",
            )
        )
    if objective.settings.class_weight:
        warnings.append(
            PolylogitWarning(
                "The standard errors count the balancing weights as frequencies, so they understate the "
                "uncertainty about rare classes. For tests, train without class weights.",
                code="understated_errors",
            )
        )
    return statistics, warnings


def _uncentred(matrix: Array, centre: Array) -> Array:
    """Return the basis with its first row giving the intercept at x = 0, as the user sees it."""
    return np.vstack([matrix[0] - centre @ matrix[1:], matrix[1:]])


def _contrast_lengths(matrix: Array, directions: Array) -> Array:
    """Return how far `directions` move each contrast of two classes, as [1 + D, K, K]."""
    moves = matrix @ directions
    lengths = np.stack([np.linalg.norm(moves - move, axis=2) for move in moves])
    own = np.arange(len(moves))
    lengths[own, own] = np.linalg.norm(moves - moves.mean(axis=0), axis=2)
    return np.asarray(lengths.transpose(2, 0, 1))


def _separated(basis: OrthonormalBasis, centre: Array, separating: Array) -> Array:
    """Return which contrasts run to infinity, as [1 + D, K, K]."""

    def is_moved(matrix: Array) -> Array:
        rounding = MIN_COEFFICIENT_SHARE * np.linalg.norm(matrix, axis=1)[:, None, None]
        return np.asarray(_contrast_lengths(matrix, separating) > rounding)

    # A term that stays finite is left out of the intercept, where a large mean would drown the others.
    is_infinite = is_moved(basis.matrix)[1:].any(axis=(1, 2))
    return is_moved(_uncentred(basis.matrix, centre * is_infinite))


def _model_tests(objective: Objective, point: Point, rank: int) -> ModelTests:
    """Test against the null model: the classes' frequencies or, without an intercept, equal odds."""
    moments = objective.moments
    intercept = objective.settings.intercept
    frequencies = moments.class_weights / moments.weight if intercept else 1 / objective.classes
    null = float(xlogy(moments.class_weights, frequencies).sum())
    fitted = -point.loss * moments.weight
    vectors = int(np.count_nonzero(moments.class_weights)) - 1
    parameters = rank * vectors
    freedom = (rank - intercept) * vectors
    ratio = max(0.0, 2 * (fitted - null))
    return {
        "observations": moments.weight,
        "parameters": parameters,
        "log_likelihood": fitted,
        "null_log_likelihood": null,
        "lr_statistic": ratio,
        "lr_df": freedom,
        "lr_p_value": float(chdtrc(freedom, ratio)) if freedom else None,
        "mcfadden_r2": 1 - fitted / null,
        "aic": 2 * (parameters - fitted),
        "bic": parameters * math.log(moments.weight) - 2 * fitted,
    }


def _collinearity_warning(basis: OrthonormalBasis, names: Sequence[str]) -> PolylogitWarning:
    found = list(basis.dependencies.items())
    facts = [
        f"{quoted(names[term])} is a combination of {_named(rest, names)}" for term, rest in found[:MAX_NAMED]
    ]
    if len(found) > MAX_NAMED:
        facts.append(f"likewise {_named([term for term, _ in found[MAX_NAMED:]], names)}")
    return PolylogitWarning(
        f"Some terms are collinear, so they have no standard errors: {'; '.join(facts)}. "
        "Drop one column of each set, or train with an alpha above 0.",
        code="collinear_terms",
    )


def _named(terms: Iterable[int], names: Sequence[str]) -> str:
    return listed(names[term] for term in terms)


def _with_nulls(values: Array) -> Any:
    """Convert to nested lists, with None for what is not finite."""
    return np.where(np.isfinite(values), values.astype(object), None).tolist()  # type: ignore[call-overload]
