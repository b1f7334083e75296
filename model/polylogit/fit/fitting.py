"""One whole fit: choose alpha on held-out rows, fit every row, and describe the result.

The result is W [D, K] and b [K], for D terms and K classes. `objective` says what they minimise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from polylogit.artifact.training_info import Statistics
from polylogit.errors import DataError, PolylogitError, PolylogitWarning, listed, quoted
from polylogit.fit.ascent import ascend
from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.folds import plan_folds
from polylogit.fit.information import OrthonormalBasis
from polylogit.fit.linear import LinearModel
from polylogit.fit.objective import Objective, build_objective
from polylogit.fit.settings import FitSettings
from polylogit.fit.solver import TOLERANCE, IterationCallback, Solution, maximise_likelihood, minimise
from polylogit.fit.statistics import MAX_WEIGHTS, compute_statistics, weight_count
from polylogit.fit.text_terms import TextTerms
from polylogit.fit.validation import CrossValidation, FitProgress, Scorer
from polylogit.metrics.scores import Scores
from polylogit.rows import Rows
from polylogit.rows.local import one_blas_thread

H = TypeVar("H")

# Losses that sum to less than ln 2 leave no row misclassified. The margin below that allows for weights.
PERFECT_LOSS = 1e-3


@dataclass(frozen=True, kw_only=True)
class Fit(Generic[H]):
    """The result of a fit. Old pickles name this class and its fields."""

    weights: Array
    """[D, K], in the user's units."""
    intercept: Array
    """[K], all 0 without an intercept."""
    means: Array
    """[D], the terms' weighted means."""
    deviations: Array
    """[D], their standard deviations."""
    rows: int
    """How many rows have a weight above 0."""
    alpha: float
    objective: float
    log_likelihood: float
    converged: bool
    iterations: int
    history: tuple[float, ...]
    """The objective at the start of the final fit, and after each iteration."""
    path: tuple[tuple[float, float], ...] = ()
    """Each alpha tried, from the strongest, with its held-out log loss."""
    validation: Scores | None = None
    validated_on: str = ""
    """Which rows `validation` comes from, or why there is none."""
    held_out: H | None = None
    """The merged results of the caller's scorer on those rows, or None."""
    warnings: tuple[PolylogitWarning, ...]
    statistics: Statistics | None = None
    """Standard errors and tests, which only a fit with alpha 0 has."""

    def probabilities(self, chunk: Chunk) -> Array:
        """Return each row's probabilities, as [n, K]."""
        model = LinearModel(np.vstack([self.intercept, self.weights]), np.zeros(0), subtract=False)
        return model.probabilities(chunk).T


@dataclass(frozen=True)
class _Outcome:
    solution: Solution
    warnings: Sequence[PolylogitWarning] = ()
    statistics: Statistics | None = None


def fit_rows(
    rows: Rows[Chunk],
    classes: int,
    scaled: Array,
    settings: FitSettings,
    progress: FitProgress | None = None,
    names: Sequence[str] | None = None,
    scorer: Scorer[H] | None = None,
    texts: Sequence[TextTerms] = (),
    signs: Array | None = None,
) -> Fit[H]:
    """Fit `classes` classes. `scaled` marks the dense terms to standardise, and `names` names every term.

    `signs` bounds the dense terms' weights, as in `Objective`.
    """
    report = progress or (lambda *_: None)
    with one_blas_thread():
        objective = build_objective(rows, classes, np.asarray(scaled, dtype=bool), settings, texts, signs)
        names = names or [f"c{term}" for term in range(1, objective.shape[0])]
        _check_fittable(objective, names)
        start = objective.start()
        scores = None
        held_out = None
        path = {}
        folds = plan_folds(rows, classes, settings)
        if folds.used:
            validation = CrossValidation(rows, objective, folds, report)
            if settings.alpha is None:
                best = validation.search()
                objective = replace(objective, alpha=validation.for_all_rows(best.alpha))
                path = {validation.for_all_rows(alpha): loss for alpha, loss in validation.path.items()}
            else:
                best = validation.trial(objective.alpha)
                path = validation.path
            scores = best.scores
            if scorer:
                held_out = validation.score(best, scorer)
            if best.alpha > 0:  # without a penalty, a fold can be separated where the whole is not
                start = best.thetas[0] * objective.free[:, None]
        on_iteration = partial(report, "fitting")
        if objective.alpha:
            outcome = _fit_penalised(objective, start, on_iteration)
        else:
            outcome = _fit_unpenalised(objective, start, on_iteration, names)
    solution = outcome.solution
    weights, intercept = objective.coefficients(solution.point.theta)
    return Fit(
        weights=weights,
        intercept=intercept,
        means=objective.moments.means,
        deviations=objective.moments.deviations,
        rows=objective.moments.rows,
        alpha=objective.alpha,
        objective=solution.point.value,
        log_likelihood=-solution.point.loss * objective.moments.weight,
        converged=bool(solution.converged),
        iterations=len(solution.history) - 1,
        history=solution.history,
        path=tuple(sorted(path.items(), reverse=True)),
        validation=scores,
        validated_on=folds.description,
        held_out=held_out,
        warnings=tuple(outcome.warnings),
        statistics=outcome.statistics,
    )


def _fit_penalised(objective: Objective, start: Array, report: IterationCallback) -> _Outcome:
    solve = ascend if objective.settings.solver == "gradient" else minimise
    solution = solve(objective, start, TOLERANCE, report)
    if solution.converged:
        return _Outcome(solution)
    return _Outcome(solution, [convergence_warning(objective, solution)])


def _fit_unpenalised(
    objective: Objective, start: Array, report: IterationCallback, names: Sequence[str]
) -> _Outcome:
    if weight_count(objective) > MAX_WEIGHTS:
        too_wide = (
            f"the model has {weight_count(objective):,} weights, and the limit for those is {MAX_WEIGHTS:,}"
        )
        return _without_statistics(objective, start, report, too_wide)
    basis = OrthonormalBasis.of(objective)
    reduced = replace(objective, left_out=tuple(basis.dependencies))
    rough = None
    if objective.settings.solver == "gradient":
        outcome = _fit_penalised(reduced, start, report)
        rough = outcome.solution
        if not rough.converged:
            return outcome
    solution = maximise_likelihood(reduced, rough or start, report)
    if not solution.converged:
        return _Outcome(solution, [convergence_warning(objective, solution)])
    if held := _terms_at_bounds(reduced, solution.point.theta, names):
        # A term that was left out as collinear may do what a bound forbids, so all of them are fitted.
        at_bounds = f"they do not hold at a bound, and a constraint keeps the weight of {listed(held)} at 0"
        return _without_statistics(objective, solution.point.theta, report, at_bounds)
    statistics, warnings = compute_statistics(objective, solution.point, basis, names)
    solution = replace(solution, converged=not _is_separated(objective, solution))
    return _Outcome(solution, warnings, statistics)


def _terms_at_bounds(objective: Objective, theta: Array, names: Sequence[str]) -> list[str]:
    if objective.bounds is None:
        return []
    is_held = (objective.bounds != 0) & objective.free & (theta[:, 0] == 0)
    return [names[term] for term in np.flatnonzero(is_held[1:]).tolist()]


def _without_statistics(
    objective: Objective, start: Array, report: IterationCallback, reason: str
) -> _Outcome:
    """Fit with the usual solver, and warn that for this `reason` there are no standard errors."""
    outcome = _fit_penalised(objective, start, report)
    no_errors = PolylogitWarning(
        f"There are no standard errors, and no check for collinear terms or partial separation: {reason}.",
        code="no_standard_errors",
    )
    if not _is_separated(objective, outcome.solution):
        return _Outcome(outcome.solution, [*outcome.warnings, no_errors])
    separated = PolylogitWarning(
        "The classes are completely separated, so no weights are best. Train with an alpha above 0.",
        code="separated_classes",
    )
    return _Outcome(replace(outcome.solution, converged=False), [separated, no_errors])


def _is_separated(objective: Objective, solution: Solution) -> bool:
    """Return whether the classes are completely separated. J then has no minimum to converge to."""
    return solution.point.loss * objective.moments.rows < PERFECT_LOSS


def convergence_warning(objective: Objective, solution: Solution) -> PolylogitWarning:
    if objective.settings.solver == "gradient":
        remedy = "Use the solver auto."
    else:
        remedy = "A larger alpha is easier to fit."
    consequence = "" if objective.alpha else ", so there are no standard errors. The classes may be separated"
    return PolylogitWarning(
        f"The fit did not converge in {len(solution.history) - 1:,} iterations{consequence}. {remedy}",
        code="not_converged",
    )


def _check_fittable(objective: Objective, names: Sequence[str]) -> None:
    moments = objective.moments
    if np.count_nonzero(moments.class_weights) < 2:
        raise DataError("the rows hold only one class, and a classifier needs at least two", code="one_class")
    if objective.settings.threshold is not None and objective.classes != 2:
        raise PolylogitError(
            f"a threshold needs two classes, and there are {objective.classes}: leave it out",
            code="unsupported_by_model",
        )
    is_finite = np.abs(moments.means) + moments.deviations < 1e100
    if not is_finite.all():
        term = int(is_finite.argmin())
        raise DataError(
            f"{quoted(names[term])} holds NaN, infinity or a number beyond 1e100: correct or rescale it",
            code="not_finite",
        )
