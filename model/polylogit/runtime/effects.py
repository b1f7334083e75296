"""A model's curves and pairs as tables of what they add to the log-odds, for `inspect` and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.artifact.model_file import read_weights
from polylogit.metrics.scores import Z
from polylogit.runtime.explanations import term_means
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.numeric import Date
from polylogit.transforms.picture_columns import EmbeddedPicture
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

# How many are shown.
MAX_CURVES = 24
MAX_PAIRS = 12


@dataclass(frozen=True)
class Effect:
    """One curve or pair. Its values are contributions, which are 0 for the average training row."""

    spline: Spline
    is_date: list[bool]  # for each axis
    classes: list[Any]
    values: Array  # [classes, *the spline's shape]
    shares: Array  # of the training rows, in the spline's shape
    errors: Array | None = None  # the values' standard errors, of a curve whose file has them

    @property
    def margins(self) -> Array | None:
        """How far the 95% band reaches on either side of the values."""
        return None if self.errors is None else Z * self.errors

    @property
    def cell_names(self) -> list[list[str]]:
        """The names of the cells along each axis."""
        return [
            axis.cell_names(is_date) for axis, is_date in zip(self.spline.axes, self.is_date, strict=True)
        ]

    def strongest(self, limit: int) -> list[int]:
        """Return the indices of the `limit` classes that it moves most, in ascending order."""
        sizes = (np.abs(self.values) * self.shares).reshape(len(self.classes), -1).sum(axis=1)
        return sorted(np.argsort(-sizes, kind="stable")[:limit].tolist())

    def document(self) -> dict[str, Any]:
        """Return the JSON that `inspect --json` prints for it."""
        document = {
            "feature": self.spline.name,
            "columns": list(self.spline.columns),
            "axes": [axis.quantity.name for axis in self.spline.axes],
            "cells": self.cell_names,
            "shares": self.shares.tolist(),
            "classes": self.classes,
            "values": self.values.tolist(),
        }
        margins = self.margins
        if margins is not None:
            document["ci_low"] = (self.values - margins).tolist()
            document["ci_high"] = (self.values + margins).tolist()
        return document


def read_effects(predictor: Predictor, reference: int | None = None) -> list[Effect]:
    """Return the curves and pairs, the most important first.

    Each class is set against the one at index `reference`. That defaults to the first of two classes, and to
    the average of more. Curves have errors where the file has them, except against one of many classes.
    """
    metadata = predictor.metadata
    featurizer = predictor.featurizer
    if not metadata.grids or not predictor.can_explain:
        return []
    weights = read_weights(predictor.content)
    if weights is None:
        return []
    if reference is None and len(metadata.classes) == 2:
        reference = 0
    shown = [index for index in range(len(metadata.classes)) if index != reference]
    matrix = weights.matrix.T
    reference_weights = matrix.mean(axis=0) if reference is None else matrix[reference]
    matrix = matrix[shown] - reference_weights
    means = term_means(metadata, featurizer)
    columns = {column.name: column for column in metadata.columns}
    errors = {}
    if metadata.curve_errors and (reference is None or len(shown) == 1):
        curves = [spline for spline in featurizer.spline_terms if not spline.is_pair]
        errors = dict(zip(curves, map(np.array, metadata.curve_errors), strict=True))
    effects = []
    for spline, cells in featurizer.spline_terms.items():
        values = matrix[:, cells] - (matrix[:, cells] @ means[cells])[:, None]
        is_date = [axis.holds_dates(columns) for axis in spline.axes]
        classes = [metadata.classes[index] for index in shown]
        shares = means[cells].reshape(spline.shape)
        effects.append(
            Effect(spline, is_date, classes, values.reshape(-1, *spline.shape), shares, errors.get(spline))
        )
    ranks = {tuple(feature.columns): rank for rank, feature in enumerate(metadata.importance or ())}
    return sorted(effects, key=lambda effect: ranks.get(effect.spline.columns, len(ranks)))


def most_important(effects: Sequence[Effect]) -> tuple[list[Effect], list[Effect]]:
    """Return the curves and the pairs that are shown."""
    curves = [effect for effect in effects if not effect.spline.is_pair]
    pairs = [effect for effect in effects if effect.spline.is_pair]
    return curves[:MAX_CURVES], pairs[:MAX_PAIRS]


def short_label(name: object, limit: int) -> str:
    text = str(name)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def is_listed(predictor: Predictor) -> Array:
    """Return a mask of the terms whose weights tell a reader something.

    Those of a curve, a pair, an embedding or a subword do not.
    """
    featurizer = predictor.featurizer
    listed = np.ones(len(featurizer.terms), bool)
    for column in predictor.metadata.columns:
        if isinstance(column, Embedded | EmbeddedPicture):
            listed[featurizer.term_indices[column.name]] = False
        if isinstance(column, Date) and column.has_terms and not column.has_trend:
            listed[featurizer.term_indices[column.name][0]] = False
    for _, text in featurizer.texts:
        listed[featurizer.term_indices[text.column.name][len(text.column.vocabulary) :]] = False
    for spline, cells in featurizer.spline_terms.items():
        listed[cells] = False
        if spline.replaces_slope:
            slope_terms = [
                term for term in featurizer.term_indices[spline.name] if term < featurizer.dense_width
            ]
            listed[slope_terms] = False
    return listed
