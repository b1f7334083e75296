"""A model's curves and pairs as tables of what they add to the log-odds, for `inspect` and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.artifact.weights import read_weights
from polylogit.runtime.explanations import term_means
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.numeric import Date
from polylogit.transforms.picture_columns import EmbeddedPicture
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

MOST_CURVES, MOST_PAIRS = 24, 12  # that are shown
BAND_ERRORS = 1.959964  # standard errors on either side of a curve, for 95%


@dataclass(frozen=True)
class Effect:
    """Its values are contributions, as an explanation has them: 0 for the average training row."""

    grid: Spline
    is_date: list[bool]  # for each axis
    classes: list[Any]
    values: Array  # [classes, *the grid's shape]
    shares: Array  # of the training rows, in the grid's shape
    errors: Array | None = None  # the values' standard errors, of a curve whose file has them

    @property
    def margins(self) -> Array | None:
        """How far the 95% band reaches on either side of the values."""
        return None if self.errors is None else BAND_ERRORS * self.errors

    @property
    def cell_names(self) -> list[list[str]]:
        """For each axis."""
        return [axis.cell_names(each) for axis, each in zip(self.grid.axes, self.is_date, strict=True)]

    def strongest(self, most: int) -> list[int]:
        """The places of the `most` classes that it moves most, in their own order."""
        sizes = (np.abs(self.values) * self.shares).reshape(len(self.classes), -1).sum(axis=1)
        return sorted(np.argsort(-sizes, kind="stable")[:most].tolist())

    def document(self) -> dict[str, Any]:
        document = {
            "feature": self.grid.name,
            "columns": list(self.grid.columns),
            "axes": [axis.quantity.name for axis in self.grid.axes],
            "cells": self.cell_names,
            "shares": self.shares.tolist(),
            "classes": self.classes,
            "values": self.values.tolist(),
        }
        if (margins := self.margins) is not None:
            document["ci_low"] = (self.values - margins).tolist()
            document["ci_high"] = (self.values + margins).tolist()
        return document


def read_effects(predictor: Predictor, reference: int | None = None) -> list[Effect]:
    """The most important first. Each class is set against the one at `reference`.

    That defaults to the first of two classes, and to the average of more. Curves have errors where the file
    has them, but not against one class of more than two.
    """
    metadata = predictor.metadata
    encoder = predictor.encoder
    weights = read_weights(predictor.content) if metadata.grids and predictor.can_explain else None
    if weights is None:
        return []
    if reference is None and len(metadata.classes) == 2:
        reference = 0
    shown = [place for place in range(len(metadata.classes)) if place != reference]
    matrix = weights.matrix.T
    matrix = matrix[shown] - (matrix.mean(axis=0) if reference is None else matrix[reference])
    means = term_means(metadata, encoder)
    columns = {column.name: column for column in metadata.columns}
    errors = {}
    if metadata.curve_errors and (reference is None or len(shown) == 1):
        curves = [grid for grid in encoder.spline_terms if not grid.is_pair]
        errors = dict(zip(curves, map(np.array, metadata.curve_errors), strict=True))
    effects = []
    for grid, cells in encoder.spline_terms.items():
        values = matrix[:, cells] - (matrix[:, cells] @ means[cells])[:, None]
        is_date = [axis.holds_dates(columns) for axis in grid.axes]
        classes = [metadata.classes[place] for place in shown]
        shares = means[cells].reshape(grid.shape)
        effects.append(
            Effect(grid, is_date, classes, values.reshape(-1, *grid.shape), shares, errors.get(grid))
        )
    ranks = {tuple(each.columns): rank for rank, each in enumerate(metadata.importance or ())}
    return sorted(effects, key=lambda effect: ranks.get(effect.grid.columns, len(ranks)))


def most_important(effects: Sequence[Effect]) -> tuple[list[Effect], list[Effect]]:
    """The curves and the pairs that are shown."""
    curves = [each for each in effects if not each.grid.is_pair]
    pairs = [each for each in effects if each.grid.is_pair]
    return curves[:MOST_CURVES], pairs[:MOST_PAIRS]


def short_label(name: object, most: int) -> str:
    text = str(name)
    return text if len(text) <= most else text[: most - 1] + "…"


def is_listed(predictor: Predictor) -> Array:
    """Which terms' weights tell a reader something: not those of a curve, a pair, an embedding or a gram."""
    encoder = predictor.encoder
    listed = np.ones(len(encoder.terms), bool)
    for column in predictor.metadata.columns:
        if isinstance(column, Embedded | EmbeddedPicture):
            listed[encoder.places[column.name]] = False
        if isinstance(column, Date) and column.has_terms and not column.has_trend:
            listed[encoder.places[column.name][0]] = False
    for _, text in encoder.texts:
        listed[encoder.places[text.column.name][len(text.column.vocabulary) :]] = False
    for grid, cells in encoder.spline_terms.items():
        listed[cells] = False
        if grid.replaces_slope:
            listed[[at for at in encoder.places[grid.name] if at < encoder.dense_width]] = False
    return listed
