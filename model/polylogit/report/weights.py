"""A model's largest weights, and its weights as pictures where its rows are images.

A number's weight depends on its units, and a level's says nothing of how many rows have it. So each is
multiplied by its term's standard deviation, which gives its effect over the training rows.
"""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
from matplotlib.image import imsave

from polylogit.artifact.weights import read_weights
from polylogit.report.charts import SIGNED
from polylogit.runtime.effects import is_listed
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.term_sizes import term_sizes
from polylogit.schema.labels import Label
from polylogit.transforms.picture_columns import Picture
from polylogit.values.table import Array

MOST_CLASSES = 100
MOST_PICTURE_SIDE = 128
FEW_TERMS = 3


@dataclass(frozen=True)
class Weight:
    term: str
    value: float  # in the column's own units
    effect: float
    rows: float  # that have it, if it is a level or a word


@dataclass(frozen=True)
class ClassWeights:
    label: Label
    largest: list[Weight]
    picture: str | None  # a data: URL


def class_weights(predictor: Predictor) -> list[ClassWeights]:
    """For each class against the average one or, of two, for the second against the first.

    Of very many classes, those with the largest weights. Nothing for a model from another trainer,
    or for one that is all curves, pairs and embeddings.
    """
    if (stored := read_weights(predictor.content)) is None:
        return []
    linear = is_listed(predictor)
    matrix = stored.matrix * linear[:, None]
    classes = predictor.classes
    terms = predictor.encoder.terms
    if not linear.all() and not matrix.any():
        return []
    if len(classes) == 2:
        matrix = matrix[:, 1:] - matrix[:, :1]
        classes = classes[1:]
    elif not predictor.metadata.settings.get("l1_ratio"):  # whose exact zeros are worth keeping
        matrix = matrix - matrix.mean(axis=1, keepdims=True)
    units, rows = term_sizes(predictor)
    reach = np.abs(matrix * units[:, None]).max(axis=0)
    count = 20 if len(classes) == 1 else 8 if len(classes) <= 12 else 5
    shape = _picture_shape(predictor)
    columns = np.empty(len(terms), np.intp)
    for position, places in enumerate(predictor.encoder.places.values()):
        columns[places] = position
    found = []
    for place in np.sort(np.argsort(-reach, kind="stable")[:MOST_CLASSES]):
        values = matrix[:, place]
        effects = matrix[:, place] * units
        largest = _largest(np.abs(effects), columns, count)
        listed = [Weight(terms[at].name, values[at], effects[at], rows[at]) for at in largest]
        found.append(ClassWeights(classes[place], listed, _picture(effects, shape) if shape else None))
    return found


def _largest(sizes: Array, columns: Array, count: int) -> Array:
    """The places of large terms, largest first. One column's rare words must not hide the other columns.

    So a column's terms beyond its largest few get only the places that are left over.
    """
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    by_column = np.argsort(columns[ranked], kind="stable")
    grouped = columns[ranked][by_column]
    beyond = np.empty(len(ranked), bool)
    beyond[by_column] = np.arange(len(ranked)) - grouped.searchsorted(grouped) >= FEW_TERMS
    return ranked[np.sort(np.argsort(beyond, kind="stable")[:count])]


def _picture_shape(predictor: Predictor) -> list[int] | None:
    """The shape of an image, if the model's first terms are still all its pixels."""
    if isinstance(first := predictor.metadata.columns[0], Picture):
        return list(first.shape)
    shape = predictor.metadata.image_shape or []
    schema = predictor.schema
    whole = schema.all_numbers and len(schema.fields) == math.prod(shape) and not predictor.metadata.grids
    return shape if whole and len(shape) in (2, 3) else None


def _picture(effects: Array, shape: list[int]) -> str:
    pixels = effects[: math.prod(shape)].reshape(shape)
    if pixels.ndim == 3:  # colour channels are the shortest axis, and their effects add
        pixels = pixels.sum(axis=int(np.argmin(shape)))
    step = math.ceil(max(pixels.shape) / MOST_PICTURE_SIDE)
    # A few extreme pixels would wash out the rest.
    limit = np.quantile(np.abs(pixels), 0.99) or np.abs(pixels).max() or 1
    file = io.BytesIO()
    imsave(file, pixels[::step, ::step], -limit, limit, SIGNED, "png", "upper")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
