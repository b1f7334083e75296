"""From probabilities to a class. Training's figures and every answer are decided by this one rule."""

from numbers import Real
from typing import TypeAlias

import numpy as np

from polylogit.errors import Option, PolylogitError
from polylogit.values.table import Array

Costs: TypeAlias = tuple[float, ...]
"""For each class, what it costs to miss a row of it."""
Rule: TypeAlias = float | Costs | None
"""A threshold, costs, or neither."""

MIN_COST = 1e-12  # and its inverse is the greatest, so that no product leaves float32's range


def decide(probabilities: Array, rule: Rule) -> Array:
    """Each row's class, as its place.

    It is the likeliest, or that of the largest probability × cost. By a threshold, it is the second of two
    wherever that one's probability is at or above it.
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
    """What a rule comes to for two classes."""
    if isinstance(rule, tuple):
        return rule[0] / sum(rule)
    return 0.5 if rule is None else rule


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
