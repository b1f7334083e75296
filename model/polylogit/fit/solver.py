"""One quasi-Newton loop that minimises every objective.

Large problems make their passes in float32 and finish in float64 only if that is not enough. Small ones
have the exact Hessian on every step, which makes the loop Newton's method, and run to float64's precision.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from polylogit.fit.chunk import Array, sample_rows
from polylogit.fit.curvature import HessianEstimate, HessianLayout
from polylogit.fit.objective import Objective, Point
from polylogit.fit.quasi_newton import Direction, QuasiNewton
from polylogit.rows.local import LocalRows

TOLERANCE = 1e-6
FULL_PRECISION = 1e-13
MAX_ITERATIONS = 2_000
PATIENCE = 100
CHEAP_TOLERANCE, CHEAP_ITERATIONS = 1e-4, 30
NEWTON_ITERATIONS = 200
# Separated classes have no optimum: J only falls towards 0.
NO_LOSS = 1e-15
# Below this many multiplications a pass, float32 would save nothing that a user could notice.
SMALL_PASS_MULTIPLICATIONS = 2e6
# In float32, a direction with less than this share of its terms' curvature is lost in rounding.
MIN_FLOAT32_PIVOT = 2e-5

# The sample that gives a start: a share of the rows, within these bounds on its rows and its values.
ROUGH_SHARE, ROUGH_ROWS, ROUGH_CELLS = 7, (4_000, 2**15), 2**23
KEPT_PAIRS = 3
# A line search that keeps less of a step than this shows that the Hessian's estimate no longer holds.
POOR_STEP = 0.05

IterationCallback = Callable[[int, float], None]


def ignore_iteration(iteration: int, value: float) -> None:
    """A `IterationCallback` that is not shown."""


@dataclass(frozen=True)
class Solution:
    point: Point
    converged: bool
    history: tuple[float, ...]
    """J at the start, and after each iteration."""


@dataclass(frozen=True)
class _Phase:
    dtype: type[np.floating]
    layout: HessianLayout
    tolerance: float
    iterations: int = MAX_ITERATIONS
    given: HessianEstimate | None = field(default=None, compare=False)
    """An estimate of the Hessian to keep throughout, in place of those taken on the way."""


def minimise(
    objective: Objective,
    start: Array,
    tolerance: float,
    report: IterationCallback,
    iterations: int = MAX_ITERATIONS,
) -> Solution:
    """Descend from `start` until J is within `tolerance` of its least, relatively."""
    layout = HessianLayout.suiting(objective)
    history = list[float]()
    if not start[1:].any():
        start = _rough_start(objective, layout, start)
    small = objective.moments.cells * objective.shape[1] <= SMALL_PASS_MULTIPLICATIONS
    if tolerance <= TOLERANCE and small and layout.is_exact(objective):
        tolerance = FULL_PRECISION
    elif tolerance <= TOLERANCE and (objective.lasso is not None or not layout.covers(objective)):
        tolerance /= 10  # damped steps and diagonals promise less than is left
    # Few descents drag on, and those are worth the whole Hessian.
    richest = HessianLayout.suiting(objective, last_resort=True)
    patience = iterations if richest == layout else min(iterations, PATIENCE)
    stages = [
        _Phase(np.float64, layout, tolerance, patience),
        _Phase(np.float64, richest, tolerance, iterations),
    ]
    if not small and _fits_float32(objective):
        stages.insert(0, replace(stages[0], dtype=np.float32))
    for stage in dict.fromkeys(stages):
        if len(history) <= stage.iterations:
            point, converged = _descend(objective, start, stage, history, report)
            start = point.theta
        if converged:
            break
    return Solution(point, converged, tuple(history))


def descend(
    objective: Objective,
    start: Array,
    curvature: HessianEstimate,
    tolerance: float,
    iterations: int,
    report: IterationCallback,
) -> Solution:
    """In the start's dtype, for a caller that has its own estimate of the Hessian."""
    history: list[float] = []
    stage = _Phase(start.dtype.type, curvature.layout, tolerance, iterations, curvature)
    return Solution(*_descend(objective, start, stage, history, report), tuple(history))


def maximise_likelihood(objective: Objective, start: Array | Solution, report: IterationCallback) -> Solution:
    """Newton's method to float64's precision, from where cheaper steps end or ended."""
    if not isinstance(start, Solution):
        start = minimise(objective, start, CHEAP_TOLERANCE, report, CHEAP_ITERATIONS)
    history = list(start.history)
    stage = _Phase(
        np.float64, HessianLayout.exact(objective), FULL_PRECISION, len(history) + NEWTON_ITERATIONS
    )
    return Solution(*_descend(objective, start.point.theta, stage, history, report), tuple(history))


def _rough_start(objective: Objective, layout: HessianLayout, start: Array) -> Array:
    """The first steps are long and need little accuracy, so with many rows they are taken on a sample."""
    moments = objective.moments
    size = min(
        moments.rows // ROUGH_SHARE, ROUGH_CELLS * moments.rows // max(1, moments.cells), ROUGH_ROWS[1]
    )
    if size < ROUGH_ROWS[0] or not layout.covers(objective) or not _fits_float32(objective):
        return start
    sample = sample_rows(objective.rows, size)
    if not sample.weights.any():
        return start
    sample = replace(sample, weight=sample.weights * (moments.weight / sample.weights.sum()))
    rough = replace(
        objective,
        rows=LocalRows.of(sample.split(objective.classes)),
        moments=replace(moments, rows=size),
        alpha=objective.alpha * ROUGH_SHARE**2,  # a stronger penalty keeps it from fitting the sample's noise
    )
    kind = "shared" if layout.kind == "by class" and objective.lasso is None else layout.kind
    layout = replace(layout, kind=kind, sample=layout.sample / 8 if kind == "whole" else layout.sample)
    point, _ = _descend(rough, start, _Phase(np.float32, layout, 0.02, 25), [], ignore_iteration)
    return point.theta if np.isfinite(point.value) else start


def _fits_float32(objective: Objective) -> bool:
    spread = objective.spread[objective.spread > 0]
    in_range = bool(((spread > 1e-8) & (spread < 1e8)).all()) and objective.ridge.max() < 1e20
    return in_range and (objective.settings.intercept or not objective.far)


def _descend(
    objective: Objective, start: Array, stage: _Phase, history: list[float], report: IterationCallback
) -> tuple[Point, bool]:
    """Where the descent ended, and whether that is the optimum. Appends to `history`."""
    theta = start.astype(stage.dtype)
    layout = stage.layout
    tolerance = stage.tolerance
    point = objective.at(theta)
    memory = QuasiNewton(objective, theta)
    exact = tolerance <= FULL_PRECISION and layout.is_exact(objective)
    values = [point.value]
    refreshed = 0
    length = 1.0
    history[-1:] = values
    while len(history) <= stage.iterations and np.isfinite(point.value):
        iteration = len(values) - 1
        # With a full estimate of the Hessian, a short step means that the estimate is out of date.
        # A diagonal one gives short steps anyway, so there only a rejected step counts.
        failed = length < POOR_STEP if layout.covers(objective) else length == 0
        stale = not stage.given and _stale(values, refreshed, objective.lasso is not None)
        if exact or failed or not iteration or stale:
            curvature = stage.given or HessianEstimate.at(objective, point, layout, iteration)
            refreshed = iteration
            memory.refresh(curvature, 0 if exact or failed else KEPT_PAIRS)
        direction = memory.direction(point)
        if theta.dtype == np.float32 and memory.preconditioner.min_pivot < MIN_FLOAT32_PIVOT:
            break
        near = direction.decrease <= tolerance * point.value / 10
        # Pairs from a region of very different curvature can shrink the step to nothing.
        misled = near and memory.plain_decrease(direction) > 10 * tolerance * point.value
        after, length = (None, 0.0) if misled else _line_search(objective, point, direction)
        if after is None:
            if (converged := near and not misled) or failed:
                return point, converged
            continue
        memory.learn(point, after, length)
        point = after
        values.append(point.value)
        history.append(point.value)
        report(len(history) - 1, point.value)
        if point.value < NO_LOSS or (near and (exact or _settled(values, tolerance))):
            return point, True
    return point, False


def _stale(values: list[float], refreshed: int, lasso: bool) -> bool:
    """Whether a new Hessian is worth the passes that it costs: J has moved far, or the descent drags.

    With an L1 term the free entries keep changing, so the pairs correct less of an old one.
    """
    age = len(values) - 1 - refreshed
    moved = age >= 5 and values[refreshed] > 1.1 * values[-1]
    return moved or age >= (8 if lasso else 10 + 6 * refreshed)


def _settled(values: list[float], tolerance: float) -> bool:
    """Whether the latest eighth of the iterations gained less than the tolerance.

    An estimated Hessian can promise less than is left. But a descent that has come down six decades gains
    most of a decade in each eighth of its length, so what it gained lately is more than what remains.
    """
    return values[-2 - len(values) // 8] - values[-1] <= tolerance * values[-1]


def _line_search(objective: Objective, point: Point, direction: Direction) -> tuple[Point | None, float]:
    """Backtrack until Armijo's condition holds, to within rounding."""
    rounding = 2 * float(np.finfo(point.theta.dtype).eps) * point.value
    length = 1.0
    slope = -2 * direction.decrease
    for _ in range(40):
        theta = point.theta + (direction.step if length == 1 else length * direction.step)
        if direction.orthant is not None:
            theta[theta * direction.orthant < 0] = 0
        after = objective.at(objective.best_shift(theta))
        rise = after.value - point.value
        if rise <= 1e-4 * length * slope + (rounding if length == 1 else 0):
            return after, length
        if not -length * slope > rounding:
            break
        # The least of the parabola through what is known, kept from shrinking too fast or too slowly.
        length *= min(0.5, max(0.1, -length * slope / (2 * (rise - length * slope))))
    return None, 0.0
