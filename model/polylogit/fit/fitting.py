"""One whole fit: validate, choose alpha, fit every row, and describe the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from polylogit.errors import DataError, PolylogitError, quoted
from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.folds import plan_folds
from polylogit.fit.objective import Objective
from polylogit.fit.problem import pose
from polylogit.fit.scores import Scores
from polylogit.fit.settings import FitSettings
from polylogit.fit.solver import TOLERANCE, minimise
from polylogit.fit.validation import Validation
from polylogit.rows import Rows

Progress = Callable[[str, int, float], None]
"""Told the stage in words, the iteration within it, and the objective."""


@dataclass(frozen=True, kw_only=True)
class Fit:
    weights: Array
    """[D, K], in the user's units."""
    intercept: Array
    """[K], all 0 without an intercept."""
    means: Array
    """[D], the terms' weighted means."""
    rows: int
    """Those with a weight above 0."""
    alpha: float
    objective: float
    log_likelihood: float
    converged: bool
    iterations: int
    history: tuple[float, ...]
    """The objective at the start of the final fit, and after each iteration."""
    path: tuple[tuple[float, float], ...]
    """Each alpha tried, from the strongest, with its held-out log loss."""
    validation: Scores | None
    validated_on: str
    """Which rows `validation` comes from, or why there is none."""
    warnings: tuple[str, ...]
    statistics: dict[str, Any] | None
    """With alpha 0, plain JSON data for `coefficients.coefficient_table`."""


def fit_rows(
    rows: Rows[Chunk],
    classes: int,
    scaled: Array,
    settings: FitSettings,
    progress: Progress | None = None,
    names: Sequence[str] | None = None,
) -> Fit:
    """Fit `classes` classes. `scaled` marks the dense terms to standardise, and `names` names every term."""
    # Threads are spent on chunks. BLAS's own would spin on the same cores after every small product.
    with threadpool_limits(1, user_api="blas"):
        return _fit(rows, classes, scaled, settings, progress or (lambda *_: None), names)


def _fit(
    rows: Rows[Chunk],
    classes: int,
    scaled: Array,
    settings: FitSettings,
    report: Progress,
    names: Sequence[str] | None,
) -> Fit:
    objective = pose(rows, classes, np.asarray(scaled, dtype=bool), settings)
    _check(objective, names)
    start, scores, path = objective.start(), None, {}
    folds = plan_folds(rows, classes, settings)
    if folds.used:
        validation = Validation(rows, objective, folds, report)
        best = validation.search() if settings.alpha is None else validation.trial(objective.alpha)
        objective, scores, path = replace(objective, alpha=best.alpha), best.scores, validation.path
        if best.alpha > 0:  # without a penalty, a fold can be separated where the whole is not
            start = best.thetas[0] * (objective.spread > 0)[:, None]
    solution = minimise(objective, start, TOLERANCE, partial(report, "fitting"))
    weights, intercept = objective.coefficients(solution.point.theta)
    iterations = len(solution.history) - 1
    warnings = []
    if not solution.converged:
        warnings.append(
            f"The fit did not converge in {iterations} iterations. A larger alpha is easier to fit."
        )
    return Fit(
        weights=weights,
        intercept=intercept,
        means=objective.moments.means,
        rows=objective.moments.rows,
        alpha=objective.alpha,
        objective=solution.point.value,
        log_likelihood=-solution.point.loss * objective.moments.weight,
        converged=bool(solution.converged),
        iterations=iterations,
        history=solution.history,
        path=tuple(sorted(path.items(), reverse=True)),
        validation=scores,
        validated_on=folds.description,
        warnings=tuple(warnings),
        statistics=None,
    )


def _check(objective: Objective, names: Sequence[str] | None) -> None:
    moments = objective.moments
    if np.count_nonzero(moments.class_weights) < 2:
        raise DataError("the rows hold only one class, and a classifier needs at least two")
    if objective.settings.threshold is not None and objective.classes != 2:
        raise PolylogitError(
            f"a threshold needs two classes, and there are {objective.classes}: leave it out"
        )
    for term in np.flatnonzero(~(np.abs(moments.means) + moments.deviations < 1e100)).tolist():
        name = quoted(names[term]) if names else f"column {term}"
        raise DataError(f"{name} holds NaN, infinity or a number beyond 1e100: correct or rescale it")
