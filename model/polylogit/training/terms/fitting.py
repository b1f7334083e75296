"""A chosen draft, fitted to all the rows or to a fold's, through sums over their chunks."""

from functools import partial

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.decision import Rule
from polylogit.fit.block_objective import BlockObjective
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit, unconverged
from polylogit.fit.folds import Folds
from polylogit.fit.linear import Linear
from polylogit.fit.moments import Moments
from polylogit.fit.settings import FitSettings
from polylogit.fit.solver import MOST_ITERATIONS, Report, Solution, unreported
from polylogit.fit.texts import NewTexts
from polylogit.machine import cpu_count
from polylogit.rows import Rows
from polylogit.rows.local import one_blas_thread
from polylogit.table import Array, Table
from polylogit.training.encoding import Encoding, for_cores, text_terms
from polylogit.training.held_out import HeldOut
from polylogit.training.terms.drafts import Draft
from polylogit.transforms.numbers import ImputedColumn

# What is left then lies in directions that the rows hardly decide, and changes no held-out figure.
TOLERANCE = 1e-3


def score_fold(
    tables: Rows[Table],
    encoding: Encoding,
    folds: Folds,
    fold: int,
    draft: Draft,
    settings: FitSettings,
    rule: Rule,
) -> HeldOut | None:
    """Fit the fold's training rows, and score those that it holds out."""
    classes = len(encoding.classes)
    rows = tables.reduce(len)
    training = tables.map(partial(_part, encoding, folds, fold, False))
    chunks = training.persist(cut=partial(for_cores, cpu_count(), rows, classes), keep_sources=True)
    objective, solution = _fit(chunks, classes, draft, settings, None, unreported)
    model = objective.model(solution.point.theta.astype(np.float64))
    score = partial(_score, model, objective.moments.class_weights > 0, rule)
    as_new = NewTexts.of(text_terms(encoding.encoder), chunks)
    return tables.map(partial(_part, encoding, folds, fold, True)).map(as_new).reduce(score)


def _part(encoding: Encoding, folds: Folds, fold: int, held_out: bool, table: Table) -> Chunk:
    table = encoding.roles.counted(table)
    return encoding.chunk(table.where(folds.held_out(fold, encoding.outline(table)) == held_out))


def _score(model: Linear, seen: Array, rule: Rule, chunk: Chunk) -> HeldOut | None:
    if not len(chunk):
        return None
    labels = np.where(seen[chunk.y], chunk.y, -1)
    return HeldOut.of(rule, model.probabilities(chunk).T, labels, chunk.weights)


def fit_draft(
    chunks: Rows[Chunk], metadata: Metadata, draft: Draft, settings: FitSettings, report: Report
) -> Fit[HeldOut]:
    """With no validation. It is in float64, so that the steps are the same however the rows are cut up."""
    objective, solution = _fit(chunks, len(metadata.classes), draft, settings, np.float64, report)
    moments = Moments.of(objective.rows, objective.classes)
    weights, intercept = objective.coefficients(solution.point.theta)
    _move_slopes_into_curves(weights, intercept, metadata, draft)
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
        warnings=() if solution.converged else (unconverged(objective, solution),),
    )


def _fit(
    chunks: Rows[Chunk],
    classes: int,
    draft: Draft,
    settings: FitSettings,
    dtype: type | None,
    report: Report,
) -> tuple[BlockObjective, Solution]:
    with one_blas_thread():
        objective = draft.pose(BlockObjective.of(chunks, classes, settings))
        start: Array = np.asarray(objective.start(), dtype)
        curvatures = objective.curvatures(start)
        return objective, objective.minimise(start, curvatures, TOLERANCE, MOST_ITERATIONS, report)


def _move_slopes_into_curves(weights: Array, intercept: Array, metadata: Metadata, draft: Draft) -> None:
    """A curve becomes its column's whole effect, which then stays level past the values that training saw.

    No training row's logits change, since a straight line is exact between any knots. It works in place.
    """
    encoder = metadata.encoder()
    fills = {column.name: column.fills for column in metadata.columns if isinstance(column, ImputedColumn)}
    for grid, start in draft.starts().items():
        if grid.is_pair:
            continue
        [axis] = grid.axes
        [fill] = np.array(fills[axis.column])
        value, *indicator = (at for at in encoder.places[axis.column] if at < encoder.dense_width)
        cells = weights[start : start + grid.width]
        cells[: len(axis.knots)] += np.outer(np.array(axis.knots, np.float32) - fill, weights[value])
        cells[len(axis.knots) :] += weights[indicator]
        intercept += fill * weights[value]
        weights[[value, *indicator]] = 0
