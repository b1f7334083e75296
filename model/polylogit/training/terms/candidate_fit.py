"""Fits a candidate model to all the rows or to a fold's, through sums over their chunks."""

from functools import partial

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.fit.block_objective import BlockObjective
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit, convergence_warning
from polylogit.fit.linear import LinearModel
from polylogit.fit.moments import Moments
from polylogit.fit.settings import FitSettings
from polylogit.fit.solver import MAX_ITERATIONS, IterationCallback, Solution, ignore_iteration
from polylogit.fit.text_terms import HeldOutTexts
from polylogit.rows import Rows
from polylogit.rows.local import one_blas_thread
from polylogit.schema.decision import Rule
from polylogit.training.held_out import HeldOutStats
from polylogit.training.terms.candidate_model import CandidateModel
from polylogit.training.terms.main_effects import move_main_effects
from polylogit.transforms.numeric import ImputedColumn
from polylogit.values.table import Array

# What is left then lies in directions that the rows hardly decide, and changes no held-out metric.
TOLERANCE = 1e-3


def score_candidate(
    training: Rows[Chunk],
    held_out: Rows[Chunk],
    candidate: CandidateModel,
    settings: FitSettings,
    metadata: Metadata,
) -> HeldOutStats:
    """Fit the candidate to the `training` rows, and score it on the `held_out` ones."""
    objective, solution = _fit(training, len(metadata.classes), candidate, settings, None, ignore_iteration)
    model = objective.model(solution.point.theta.astype(np.float64))
    as_new = HeldOutTexts.of([block.text for block in candidate.linear if block.text], training)
    held_out = held_out.map(as_new)
    scores = held_out.reduce(partial(_score, model, objective.moments.class_weights > 0, metadata.rule))
    assert scores is not None
    return scores


def _score(model: LinearModel, seen: Array, rule: Rule, chunk: Chunk) -> HeldOutStats | None:
    if not len(chunk):
        return None
    labels = np.where(seen[chunk.y], chunk.y, -1)
    return HeldOutStats.of(rule, model.probabilities(chunk).T, labels, chunk.weights, chunk.segments)


def fit_candidate(
    chunks: Rows[Chunk],
    metadata: Metadata,
    candidate: CandidateModel,
    settings: FitSettings,
    report: IterationCallback,
) -> Fit[HeldOutStats]:
    """Fit the final model. It works in float64, so that the steps do not depend on the chunks."""
    objective, solution = _fit(chunks, len(metadata.classes), candidate, settings, np.float64, report)
    moments = Moments.of(objective.rows, objective.classes)
    weights, intercept = objective.coefficients(solution.point.theta)
    _move_slopes_into_curves(weights, intercept, metadata, candidate)
    move_main_effects(weights, metadata, candidate, moments.means)
    return Fit(
        weights=weights,
        intercept=intercept,
        means=moments.means,
        deviations=moments.deviations,
        rows=moments.rows,
        alpha=float(f"{objective.as_alpha(objective.blocks[1].penalty):.3g}"),
        objective=solution.point.value,
        log_likelihood=-solution.point.loss * moments.weight,
        converged=bool(solution.converged),
        iterations=len(solution.history) - 1,
        history=solution.history,
        warnings=() if solution.converged else (convergence_warning(objective, solution),),
    )


def _fit(
    chunks: Rows[Chunk],
    classes: int,
    candidate: CandidateModel,
    settings: FitSettings,
    dtype: type | None,
    report: IterationCallback,
) -> tuple[BlockObjective, Solution]:
    with one_blas_thread():
        objective = candidate.build_objective(BlockObjective.of(chunks, classes, settings))
        start: Array = np.asarray(objective.start(), dtype)
        curvatures = objective.curvatures(start)
        return objective, objective.minimise(start, curvatures, TOLERANCE, MAX_ITERATIONS, report)


def _move_slopes_into_curves(
    weights: Array, intercept: Array, metadata: Metadata, candidate: CandidateModel
) -> None:
    """Make each curve its column's whole effect, which then stays level past the values that training saw.

    No training row's logits change, since a straight line is exact between any knots. It works in place.
    """
    featurizer = metadata.model_copy(update={"grids": None}).featurizer()  # which names far fewer terms
    fills = {column.name: column.fills for column in metadata.columns if isinstance(column, ImputedColumn)}
    for spline, start in candidate.starts().items():
        if not spline.replaces_slope:
            continue
        [axis] = spline.axes
        [fill] = np.array(fills[axis.column])
        value, *indicator = featurizer.term_indices[axis.column]
        cells = weights[start : start + spline.width]
        cells[: len(axis.knots)] += np.outer(np.array(axis.knots, np.float32) - fill, weights[value])
        cells[len(axis.knots) :] += weights[indicator]
        intercept += fill * weights[value]
        weights[[value, *indicator]] = 0
