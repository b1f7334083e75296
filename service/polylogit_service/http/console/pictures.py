"""What the console needs of a model of pictures: where its pixels lie, and how a drawing should look."""

from typing import Any

import numpy as np

from polylogit.runtime.predictor import Predictor
from polylogit.schema.picture_field import PictureField
from polylogit.table import Array

MAX_EXPLAINED_TERMS = 16_384
MAX_PAD_SIDE = 64
INKED_SHARE = 0.4  # of the mean picture's strongest ink, from which a row or a column counts as drawn in


def describe(predictor: Predictor) -> dict[str, Any] | None:
    """None for a model that cannot take a picture's file."""
    field = predictor.schema.picture
    if field is None or field.white is None:
        return None
    height, width, channels = field.dimensions
    described: dict[str, Any] = {"height": height, "width": width}
    if predictor.embedder or not predictor.can_explain or field.size > MAX_EXPLAINED_TERMS:
        return described
    if not predictor.metadata.grids:
        described["places"] = _places(predictor, field)
    if channels == 1 and max(height, width) <= MAX_PAD_SIDE:
        means = predictor.metadata.means[: field.size]
        described["pad"] = _pad(np.reshape(means, (height, width)) / field.white)
    return described


def _places(predictor: Predictor, field: PictureField) -> dict[str, int]:
    """By each feature that an explanation names, its pixel, counted row by row."""
    height, width, channels = field.dimensions
    places = {}
    for at, term in enumerate(predictor.encoder.terms[: field.size]):
        if term.features:
            places[term.features[0]] = at % (height * width) if field.has_channels_first else at // channels
    return places


def _pad(mean: Array) -> dict[str, Any] | None:
    """Training's ink: its colour, amount and place. A linear model knows a shape only where it saw it."""
    border = np.concatenate([mean[0], mean[-1], mean[:, 0], mean[:, -1]])
    is_light_on_dark = bool(np.median(border) < 0.5)
    ink = mean if is_light_on_dark else 1 - mean
    ink = ink - ink.min()
    if not ink.any():
        return None
    rows, columns = np.nonzero(ink > INKED_SHARE * ink.max())
    return {
        "isLightOnDark": is_light_on_dark,
        "ink": float(ink.sum()),
        "centre": [_centre(ink.sum(axis=0)), _centre(ink.sum(axis=1))],
        "height": int(np.ptp(rows)) + 1,
        "width": int(np.ptp(columns)) + 2,
    }


def _centre(ink: Array) -> float:
    return float(np.average(np.arange(len(ink)) + 0.5, weights=ink))
