"""From rows and settings to the objective that they define."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.moments import Moments
from polylogit.fit.objective import Objective
from polylogit.fit.settings import FitSettings
from polylogit.fit.texts import TextTerms
from polylogit.rows import Rows


def pose(
    rows: Rows[Chunk],
    classes: int,
    scaled: Array,
    settings: FitSettings,
    texts: Sequence[TextTerms] = (),
    signs: Array | None = None,
) -> Objective:
    """The objective at the settings' alpha or, where that is left to choose, at 1 / Σs."""
    rows = balanced(rows, classes, settings)
    moments = Moments.of(rows, classes)
    alpha = 1 / moments.weight if settings.alpha is None else float(settings.alpha)
    return Objective(rows, moments, scaled, settings, alpha, texts=texts, signs=signs)


def balanced(rows: Rows[Chunk], classes: int, settings: FitSettings) -> Rows[Chunk]:
    """The rows with the weights that the fit gives them."""
    class_weights = balancing_factors(rows, classes, settings)
    return rows if class_weights is None else rows.map(partial(reweigh, class_weights))


def balancing_factors(rows: Rows[Chunk], classes: int, settings: FitSettings) -> Array | None:
    """A factor for each class that gives them all the same weight, and keeps the total."""
    if settings.class_weight is None:
        return None
    totals = rows.reduce(partial(Chunk.class_weights, classes=classes))
    present = totals > 0
    return np.asarray(np.divide(totals.sum(), totals * present.sum(), out=np.zeros(classes), where=present))


def reweigh(class_weights: Array, chunk: Chunk) -> Chunk:
    factors = class_weights[chunk.y] if chunk.y.ndim == 1 else chunk.y @ class_weights
    return replace(chunk, weight=chunk.weights * factors)
