"""Plain gradient ascent on the penalised log-likelihood −J: the readable reference for `solver`.

    θ ← θ − rate · ∇J(θ)

Steps are measured in standardised terms, so that a column's units do not matter. An L1 term has no
gradient at 0, so it is applied after each step, by shrinking every weight towards 0. A weight that has
passed its bound is then put back on it.
"""

import numpy as np

from polylogit.fit.chunk import Array
from polylogit.fit.objective import Objective
from polylogit.fit.solver import NO_LOSS, IterationCallback, Solution

MAX_STEPS = 20_000
# The squared gradient is below J's gap by the condition number, which this allows to be large.
MARGIN = 1e-7


def ascend(objective: Objective, start: Array, tolerance: float, report: IterationCallback) -> Solution:
    squares = (objective.spread**2 + objective.ridge)[:, None]
    scaling = np.divide(1, squares, out=np.zeros_like(squares), where=objective.spread[:, None] > 0)
    lasso = 0 if objective.lasso is None else objective.lasso[:, None]
    point = objective.at(start.astype(np.float64))
    rate = 1.0
    history = [point.value]
    for _ in range(MAX_STEPS):
        theta = point.theta - rate * scaling * point.gradient
        shrinkage = rate * scaling * lasso
        theta -= np.clip(theta, -shrinkage, shrinkage)
        if objective.bounds is not None:
            theta[theta * objective.bounds[:, None] < 0] = 0
        after = objective.at(theta)
        step = theta - point.theta
        squared_length = np.vdot(step * squares, step)
        # A rate of at most 1 / curvature is sure to lower J, which is convex.
        if not np.vdot(after.gradient - point.gradient, step) <= squared_length / rate:
            rate /= 2
            continue
        point = after
        history.append(point.value)
        report(len(history) - 1, point.value)
        if point.value < NO_LOSS or squared_length / rate**2 <= MARGIN * tolerance * point.value:
            return Solution(point, True, tuple(history))
        rate *= 1.1
    has_settled = history[len(history) // 2] - point.value <= tolerance * point.value
    return Solution(point, has_settled, tuple(history))
