"""One quasi-Newton loop that minimises every objective.

    θ ← θ + length · step        step = −H⁻¹ ∇J(θ)

`quasi_newton` gives the step, and backtracking from 1 to Armijo's condition gives its length. The descent
has converged when both the gain that the next step promises and the gain of the latest steps are within the
tolerance, relative to J.

Large problems make their passes in float32, and finish in float64 only if that is not enough. Small ones have
the exact Hessian on every step, which makes the loop Newton's method, and run to float64's precision.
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
# After this many iterations, a descent goes on with the most detailed Hessian that it can have.
PATIENCE = 100
# Newton's method starts from the end of a descent with these limits.
CHEAP_TOLERANCE = 1e-4
CHEAP_ITERATIONS = 30
NEWTON_ITERATIONS = 200
# Separated classes have no optimum: J only falls towards 0.
NO_LOSS = 1e-15
# Below this many multiplications a pass, float32 would save nothing that a user could notice.
SMALL_PASS_MULTIPLICATIONS = 2e6
# In float32, a direction with less than this share of its terms' curvature is lost in rounding.
MIN_FLOAT32_PIVOT = 2e-5

# The sample that gives a start: a seventh of the rows, within these bounds on its rows and its values.
ROUGH_ROWS_DIVISOR = 7
MIN_ROUGH_ROWS = 4_000
MAX_ROUGH_ROWS = 2**15
MAX_ROUGH_CELLS = 2**23
# The correction pairs that outlast a new estimate of the Hessian.
KEPT_PAIRS = 3
# A line search that keeps less of a step than this shows that the Hessian's estimate no longer holds.
POOR_STEP = 0.05

IterationCallback = Callable[[int, float], None]


def ignore_iteration(iteration: int, value: float) -> None:
    """Ignore an iteration's number and its J."""


@dataclass(frozen=True)
class Solution:
    point: Point
    converged: bool
    history: tuple[float, ...]
    """J at the start, and after each iteration."""


@dataclass(frozen=True)
class _Phase:
    """The settings of one descent. `minimise` tries several in turn, from the cheapest."""

    dtype: type[np.floating]
    layout: HessianLayout
    tolerance: float
    iterations: int = MAX_ITERATIONS
    fixed_hessian: HessianEstimate | None = field(default=None, compare=False)
    """An estimate of the Hessian to keep throughout, in place of those taken on the way."""


def minimise(
    objective: Objective,
    start: Array,
    tolerance: float,
    report: IterationCallback,
    iterations: int = MAX_ITERATIONS,
) -> Solution:
    """Descend from `start` until J is within `tolerance` of its minimum, relatively."""
    layout = HessianLayout.choose(objective)
    history: list[float] = []
    if not start[1:].any():
        start = _rough_start(objective, layout, start)
    small = objective.moments.cells * objective.shape[1] <= SMALL_PASS_MULTIPLICATIONS
    if tolerance <= TOLERANCE and small and layout.is_exact(objective):
        tolerance = FULL_PRECISION
    elif tolerance <= TOLERANCE and (objective.lasso is not None or not layout.covers(objective)):
        tolerance /= 10  # damped steps and diagonals promise less than is left
    # Few descents drag on, and those are worth the whole Hessian.
    most_detailed = HessianLayout.choose(objective, last_resort=True)
    patience = iterations if most_detailed == layout else min(iterations, PATIENCE)
    phases = [
        _Phase(np.float64, layout, tolerance, patience),
        _Phase(np.float64, most_detailed, tolerance, iterations),
    ]
    if not small and _fits_float32(objective):
        phases.insert(0, replace(phases[0], dtype=np.float32))
    for phase in dict.fromkeys(phases):  # each distinct one
        if len(history) <= phase.iterations:
            point, converged = _descend(objective, start, phase, history, report)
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
    """Descend in the dtype of `start`, for a caller that has its own estimate of the Hessian."""
    history: list[float] = []
    phase = _Phase(start.dtype.type, curvature.layout, tolerance, iterations, curvature)
    point, converged = _descend(objective, start, phase, history, report)
    return Solution(point, converged, tuple(history))


def maximise_likelihood(objective: Objective, start: Array | Solution, report: IterationCallback) -> Solution:
    """Run Newton's method to float64's precision, after cheaper steps unless `start` is their result."""
    if not isinstance(start, Solution):
        start = minimise(objective, start, CHEAP_TOLERANCE, report, CHEAP_ITERATIONS)
    history = list(start.history)
    phase = _Phase(
        np.float64, HessianLayout.exact(objective), FULL_PRECISION, len(history) + NEWTON_ITERATIONS
    )
    point, converged = _descend(objective, start.point.theta, phase, history, report)
    return Solution(point, converged, tuple(history))


def _rough_start(objective: Objective, layout: HessianLayout, start: Array) -> Array:
    """With many rows, take the first steps on a sample, since they are long and need little accuracy."""
    moments = objective.moments
    affordable_rows = MAX_ROUGH_CELLS * moments.rows // max(1, moments.cells)
    size = min(moments.rows // ROUGH_ROWS_DIVISOR, affordable_rows, MAX_ROUGH_ROWS)
    if size < MIN_ROUGH_ROWS or not layout.covers(objective) or not _fits_float32(objective):
        return start
    sample = sample_rows(objective.rows, size)
    if not sample.weights.any():
        return start
    sample = replace(sample, weight=sample.weights * (moments.weight / sample.weights.sum()))
    rough = replace(
        objective,
        rows=LocalRows.of(sample.split(objective.classes)),
        moments=replace(moments, rows=size),
        # A stronger penalty keeps it from fitting the sample's noise.
        alpha=objective.alpha * ROUGH_ROWS_DIVISOR**2,
    )
    if layout.kind == "by class" and objective.lasso is None:
        layout = replace(layout, kind="shared")
    elif layout.kind == "whole":
        layout = replace(layout, sample=layout.sample / 8)
    phase = _Phase(np.float32, layout, tolerance=0.02, iterations=25)
    point, _ = _descend(rough, start, phase, [], ignore_iteration)
    return point.theta if np.isfinite(point.value) else start


def has_float32_scales(scales: Array) -> bool:
    """Return whether terms of these scales can be fitted in float32. A constant term, of scale 0, can."""
    scales = scales[scales > 0]
    return bool(((scales > 1e-8) & (scales < 1e8)).all())


def _fits_float32(objective: Objective) -> bool:
    in_range = has_float32_scales(objective.spread) and objective.ridge.max() < 1e20
    return in_range and (objective.settings.intercept or not objective.has_far_means)


def _descend(
    objective: Objective, start: Array, phase: _Phase, history: list[float], report: IterationCallback
) -> tuple[Point, bool]:
    """Return where the descent ended, and whether that is the optimum. This appends to `history`."""
    theta = start.astype(phase.dtype)
    layout = phase.layout
    tolerance = phase.tolerance
    point = objective.at(theta)
    memory = QuasiNewton(objective, theta)
    exact = tolerance <= FULL_PRECISION and layout.is_exact(objective)
    values = [point.value]
    refreshed_at = 0
    length = 1.0
    history[-1:] = values  # an earlier phase ended here, perhaps in another precision
    while len(history) <= phase.iterations and np.isfinite(point.value):
        iteration = len(values) - 1

        # 1. Estimate the Hessian, if there is no good estimate.
        # With a full estimate of the Hessian, a short step means that the estimate is out of date.
        # A diagonal one gives short steps anyway, so there only a rejected step counts.
        failed = length < POOR_STEP if layout.covers(objective) else length == 0
        stale = not phase.fixed_hessian and _is_stale(values, refreshed_at, objective.lasso is not None)
        if exact or failed or iteration == 0 or stale:
            curvature = phase.fixed_hessian or HessianEstimate.at(objective, point, layout, iteration)
            refreshed_at = iteration
            memory.refresh(curvature, 0 if exact or failed else KEPT_PAIRS)

        # 2. Find the direction.
        direction = memory.direction(point)
        if theta.dtype == np.float32 and memory.preconditioner.min_pivot < MIN_FLOAT32_PIVOT:
            break
        near = direction.decrease <= tolerance * point.value / 10
        # Pairs from a region of very different curvature can shrink the step to nothing.
        misled = near and memory.plain_decrease(direction) > 10 * tolerance * point.value

        # 3. Step along it.
        after = None
        length = 0.0
        if not misled:
            after, length = _line_search(objective, point, direction)
        if after is None:
            converged = near and not misled
            if converged or failed:
                return point, converged
            continue
        memory.learn(point, after, length)
        point = after
        values.append(point.value)
        history.append(point.value)
        report(len(history) - 1, point.value)

        # 4. Stop if little is left to gain.
        if point.value < NO_LOSS or (near and (exact or _has_settled(values, tolerance))):
            return point, True
    return point, False


def _is_stale(values: list[float], refreshed_at: int, has_l1: bool) -> bool:
    """Return whether a new Hessian is worth the passes that it costs: J has moved far, or the descent drags.

    With an L1 term the free entries keep changing, so the pairs correct less of an old one.
    """
    age = len(values) - 1 - refreshed_at
    has_moved = age >= 5 and values[refreshed_at] > 1.1 * values[-1]
    max_age = 8 if has_l1 else 10 + 6 * refreshed_at
    return has_moved or age >= max_age


def _has_settled(values: list[float], tolerance: float) -> bool:
    """Return whether the latest eighth of the iterations gained less than the tolerance.

    An estimated Hessian can promise less than is left. But a descent that has come down six decades gains
    most of a decade in each eighth of its length, so what it gained lately is more than what remains.
    """
    return values[-2 - len(values) // 8] - values[-1] <= tolerance * values[-1]


def _line_search(objective: Objective, point: Point, direction: Direction) -> tuple[Point | None, float]:
    """Backtrack until Armijo's condition holds, to within rounding. Return the point and the length."""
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
        # The minimum of the parabola through what is known, kept from shrinking too fast or too slowly.
        shrinkage = -length * slope / (2 * (rise - length * slope))
        length *= min(0.5, max(0.1, shrinkage))
    return None, 0.0
