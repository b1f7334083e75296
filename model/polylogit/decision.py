"""From probabilities to a class. Training's figures and every answer are decided by this one rule."""

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.table import Array


def decide(probabilities: Array, threshold: float | None) -> Array:
    """Each row's class, as its place: the likeliest or, of two, the second at or above `threshold`."""
    chosen: Array
    if threshold is None:
        chosen = probabilities.argmax(axis=1)
    else:
        chosen = (probabilities[:, 1] >= threshold).astype(np.intp)
    return chosen


def check_threshold(threshold: float | None, classes: int) -> None:
    if threshold is None:
        return
    if classes != 2:
        raise PolylogitError(f"a threshold needs a model of two classes, and this one has {classes}")
    if not 0 <= threshold <= 1:
        raise PolylogitError(f"a threshold is a probability, from 0 to 1, not {threshold}")
