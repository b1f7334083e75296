"""Minimises the objective."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from polylogit.fit.chunk import Array
from polylogit.fit.objective import Objective, Point

TOLERANCE = 1e-6


@dataclass(frozen=True)
class Solution:
    point: Point
    converged: bool
    history: tuple[float, ...]
    """J at the start, and after each iteration."""


def minimise(
    objective: Objective, start: Array, tolerance: float, report: Callable[[int, float], None]
) -> Solution:
    spread = np.where(objective.spread > 0, objective.spread, 1.0)[:, None]
    history = []

    def evaluate(flat: Array) -> tuple[float, Array]:
        point = objective.at(flat.reshape(start.shape) / spread)
        history.append(point.value)
        report(len(history), point.value)
        return point.value, (point.gradient / spread).ravel()

    options = {"ftol": tolerance * 1e-4, "gtol": 1e-10}
    result = minimize(evaluate, (start * spread).ravel(), jac=True, method="L-BFGS-B", options=options)
    return Solution(objective.at(result.x.reshape(start.shape) / spread), result.success, tuple(history))
