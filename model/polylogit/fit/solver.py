"""One quasi-Newton loop that minimises every objective.

Large problems make their passes in float32 and finish in float64 only if that is not enough. Small ones
have the exact Hessian on every step, which makes the loop Newton's method, and run to float64's precision.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polylogit.fit.chunk import Array
from polylogit.fit.curvature import Curvature, Layout
from polylogit.fit.direction import Direction, QuasiNewton
from polylogit.fit.objective import Objective, Point

TOLERANCE = 1e-6
FULL_PRECISION = 1e-13
MOST_ITERATIONS = 2_000
ROUGH_TOLERANCE, ROUGH_ITERATIONS = 1e-4, 30
NEWTON_ITERATIONS = 200
# Separated classes have no optimum: J only falls towards 0.
NO_LOSS = 1e-15
# Below this many multiplications a pass, float32 would save nothing that a user could notice.
SMALL = 2e6
# In float32, a direction with less than this share of its terms' curvature is lost in rounding.
LEAST_FLOAT32_PIVOT = 2e-5

KEPT_PAIRS = 3
FIRST_REFRESH = 3
REFRESH_GROWTH = 1.5

Report = Callable[[int, float], None]


@dataclass(frozen=True)
class Solution:
    point: Point
    converged: bool
    history: tuple[float, ...]
    """J at the start, and after each iteration."""


@dataclass(frozen=True)
class _Stage:
    dtype: type[np.floating]
    layout: Layout
    tolerance: float
    iterations: int = MOST_ITERATIONS


def minimise(
    objective: Objective, start: Array, tolerance: float, report: Report, iterations: int = MOST_ITERATIONS
) -> Solution:
    """Descend from `start` until J is within `tolerance` of its least, relatively."""
    layout, history = Layout.suiting(objective), list[float]()
    small = objective.moments.cells * objective.shape[1] <= SMALL
    if tolerance <= TOLERANCE and small and layout.is_exact(objective):
        tolerance = FULL_PRECISION
    for dtype in [np.float32] * (not small and _fits_float32(objective)) + [np.float64]:
        stage = _Stage(dtype, layout, tolerance, iterations)
        point, converged = _descend(objective, start, stage, history, report)
        if converged or len(history) > iterations:
            break
        start = point.theta
    return Solution(point, converged, tuple(history))


def maximise_likelihood(objective: Objective, start: Array | Solution, report: Report) -> Solution:
    """Newton's method to float64's precision, from where cheaper steps end or ended."""
    if not isinstance(start, Solution):
        start = minimise(objective, start, ROUGH_TOLERANCE, report, ROUGH_ITERATIONS)
    history = list(start.history)
    stage = _Stage(np.float64, Layout.exact(objective), FULL_PRECISION, len(history) + NEWTON_ITERATIONS)
    return Solution(*_descend(objective, start.point.theta, stage, history, report), tuple(history))


def _fits_float32(objective: Objective) -> bool:
    spread = objective.spread[objective.spread > 0]
    in_range = bool(((spread > 1e-8) & (spread < 1e8)).all()) and objective.ridge.max() < 1e20
    return in_range and (objective.settings.intercept or not objective.far)


def _descend(
    objective: Objective, start: Array, stage: _Stage, history: list[float], report: Report
) -> tuple[Point, bool]:
    """Where the descent ended, and whether that is the optimum. Appends to `history`."""
    theta, layout, tolerance = start.astype(stage.dtype), stage.layout, stage.tolerance
    point, memory, exact = objective.at(theta), QuasiNewton(objective, theta), layout.is_exact(objective)
    values, due = [point.value], 0
    history[-1:] = values
    while len(history) <= stage.iterations and np.isfinite(point.value):
        iteration = len(values) - 1
        if iteration >= due:
            memory.refresh(
                Curvature.at(objective, point.theta, layout, iteration), 0 if exact else KEPT_PAIRS
            )
            due = iteration + (1 if exact else max(FIRST_REFRESH, int(iteration * REFRESH_GROWTH)))
        direction = memory.direction(point)
        if theta.dtype == np.float32 and memory.preconditioner.least_pivot < LEAST_FLOAT32_PIVOT:
            break
        near = direction.decrease <= tolerance * point.value / 10
        after, length = _line_search(objective, point, direction)
        if after is None:
            return point, near
        memory.learn(point, after, length)
        point = after
        values.append(point.value)
        history.append(point.value)
        report(len(history) - 1, point.value)
        if point.value < NO_LOSS or (near and (exact or _settled(values, tolerance))):
            return point, True
    return point, False


def _settled(values: list[float], tolerance: float) -> bool:
    """Whether the latest eighth of the iterations gained less than the tolerance.

    An estimated Hessian can promise less than is left. But a descent that has come down six decades gains
    most of a decade in each eighth of its length, so what it gained lately is more than what remains.
    """
    return values[-2 - len(values) // 8] - values[-1] <= tolerance * values[-1]


def _line_search(objective: Objective, point: Point, direction: Direction) -> tuple[Point | None, float]:
    """Backtrack until Armijo's condition holds, to within rounding."""
    rounding = 2 * float(np.finfo(point.theta.dtype).eps) * point.value
    length, slope = 1.0, -2 * direction.decrease
    for _ in range(40):
        theta = point.theta + (direction.step if length == 1 else length * direction.step)
        if direction.orthant is not None:
            theta[theta * direction.orthant < 0] = 0
        after = objective.at(theta)
        rise = after.value - point.value
        if rise <= 1e-4 * length * slope + (rounding if length == 1 else 0):
            return after, length
        if not -length * slope > rounding:
            break
        # The least of the parabola through what is known, kept from shrinking too fast or too slowly.
        length *= min(0.5, max(0.1, -length * slope / (2 * (rise - length * slope))))
    return None, 0.0
