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

from polylogit.artifact.model_file import read_weights
from polylogit.report.charts import SIGNED
from polylogit.runtime.coefficients import term_sizes
from polylogit.runtime.effects import is_listed
from polylogit.runtime.predictor import Predictor
from polylogit.schema.labels import Label
from polylogit.transforms.picture_columns import Picture
from polylogit.values.table import Array

MAX_CLASSES = 100
MAX_PICTURE_SIDE = 128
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
    """Return the largest weights of each class against the average or, of two, of the second.

    Of very many classes, it keeps those with the largest weights. It returns nothing for a model from another
    trainer, or for one that is all curves, pairs and embeddings.
    """
    stored = read_weights(predictor.content)
    if stored is None:
        return []
    linear = is_listed(predictor)
    matrix = stored.matrix * linear[:, None]
    classes = predictor.classes
    terms = predictor.featurizer.terms
    if not linear.all() and not matrix.any():
        return []
    if len(classes) == 2:
        matrix = matrix[:, 1:] - matrix[:, :1]
        classes = classes[1:]
    elif not predictor.metadata.settings.get("l1_ratio"):  # whose exact zeros are worth keeping
        matrix = matrix - matrix.mean(axis=1, keepdims=True)
    deviations, rows = term_sizes(predictor)
    largest_effects = np.abs(matrix * deviations[:, None]).max(axis=0)
    count = _weights_per_class(len(classes))
    shape = _picture_shape(predictor)
    columns = np.empty(len(terms), np.intp)
    for position, terms_of_column in enumerate(predictor.featurizer.term_indices.values()):
        columns[terms_of_column] = position
    found = []
    for index in np.sort(np.argsort(-largest_effects, kind="stable")[:MAX_CLASSES]):
        values = matrix[:, index]
        effects = matrix[:, index] * deviations
        largest = _largest(np.abs(effects), columns, count)
        listed = [Weight(terms[term].name, values[term], effects[term], rows[term]) for term in largest]
        found.append(ClassWeights(classes[index], listed, _picture(effects, shape) if shape else None))
    return found


def _weights_per_class(classes: int) -> int:
    if classes == 1:
        return 20
    if classes <= 12:
        return 8
    return 5


def _largest(sizes: Array, columns: Array, count: int) -> Array:
    """Return the indices of large terms, largest first, so that no column hides the others.

    One column's rare words could, so a column's terms beyond its largest few get only the slots left over.
    """
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    by_column = np.argsort(columns[ranked], kind="stable")
    grouped = columns[ranked][by_column]
    is_surplus = np.empty(len(ranked), bool)
    is_surplus[by_column] = np.arange(len(ranked)) - grouped.searchsorted(grouped) >= FEW_TERMS
    return ranked[np.sort(np.argsort(is_surplus, kind="stable")[:count])]


def _picture_shape(predictor: Predictor) -> list[int] | None:
    """Return the shape of an image, if the model's first terms are still all its pixels."""
    metadata = predictor.metadata
    first = metadata.columns[0]
    if isinstance(first, Picture):
        return list(first.shape)
    shape = metadata.image_shape or []
    if len(shape) not in (2, 3) or metadata.grids:
        return None
    schema = predictor.schema
    if schema.all_numbers and len(schema.fields) == math.prod(shape):
        return shape
    return None


def _picture(effects: Array, shape: list[int]) -> str:
    pixels = effects[: math.prod(shape)].reshape(shape)
    if pixels.ndim == 3:  # colour channels are the shortest axis, and their effects add
        pixels = pixels.sum(axis=int(np.argmin(shape)))
    step = math.ceil(max(pixels.shape) / MAX_PICTURE_SIDE)
    # A few extreme pixels would wash out the rest.
    limit = np.quantile(np.abs(pixels), 0.99) or np.abs(pixels).max() or 1
    file = io.BytesIO()
    imsave(file, pixels[::step, ::step], -limit, limit, SIGNED, "png", "upper")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
