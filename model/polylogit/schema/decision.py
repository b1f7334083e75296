"""From probabilities to a class. Training's metrics and every answer are decided by this one rule."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from polylogit.errors import Option, PolylogitError, listed, quoted
from polylogit.schema.labels import Classes, ClassFinder
from polylogit.values.table import Array

Costs: TypeAlias = tuple[float, ...]
"""For each class, what it costs to miss a row of it."""
Rule: TypeAlias = float | Costs | None
"""A threshold, costs, or neither."""

# These keep every product within float32's range.
MIN_COST = 1e-12
MAX_COST = 1 / MIN_COST

_COST = Option("cost")


def decide(probabilities: Array, rule: Rule) -> Array:
    """Return the index of each row's class.

    With no rule it is the likeliest class, and with costs the one of the largest probability × cost. With a
    threshold, it is the second of two classes wherever that one's probability is at or above it.
    """
    chosen: Array
    if rule is None:
        chosen = probabilities.argmax(axis=1)
    elif isinstance(rule, tuple):
        chosen = (probabilities * np.array(rule, np.float32)).argmax(axis=1)
    else:
        chosen = (probabilities[:, 1] >= rule).astype(np.intp)
    return chosen


def as_threshold(rule: Rule) -> float:
    """Return the threshold that a rule amounts to, for two classes."""
    if isinstance(rule, tuple):
        return rule[0] / sum(rule)
    return 0.5 if rule is None else rule


def costs_of(classes: Classes, named: Mapping[Any, float] | None) -> Costs | None:
    """Return every class's cost, given those of some classes by name. The others cost 1."""
    if not isinstance(named, Mapping | None):
        raise PolylogitError(_COST, f" is a dict from a class to a number, not {quoted(named)}.")
    if not named:
        return None
    finder = ClassFinder(classes)
    costs = [1.0] * len(classes)
    for label, cost in named.items():
        if not (isinstance(cost, Real) and MIN_COST <= float(cost) <= MAX_COST):
            raise PolylogitError(
                f"The cost of {quoted(label)} must be from {MIN_COST:g} to {MAX_COST:g}, not {quoted(cost)}."
            )
        costs[finder.require(label, _COST)] = float(cost)
    if len({finder.index(str(label)) for label in named}) < len(named):
        raise PolylogitError(_COST, f" names one class twice, in {listed(named)}. Give it one number.")
    return tuple(costs)


def check_rule(threshold: float | None, costs: Costs | None, classes: int) -> None:
    if threshold is not None and costs:
        raise PolylogitError(
            Option("threshold"),
            " and ",
            Option("cost"),
            " each decide the label, so give only one of them.",
            code="conflicting_options",
        )
    check_threshold(threshold, classes)


def check_threshold(threshold: float | None, classes: int) -> None:
    if threshold is None:
        return
    if classes != 2:
        raise PolylogitError(
            f"a threshold needs a model of two classes, and this one has {classes}",
            code="unsupported_by_model",
        )
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise PolylogitError(f"a threshold is a probability, from 0 to 1, not {threshold!r}")
