"""A constrained column's whole effect, gathered in its curve.

A monotone pair cannot be fitted without its constrained column's main effect, and often takes most of it. So
afterwards the pair's average over its other axis moves into the curve, as in a functional ANOVA. The pair's
knots are among the curve's, so their sum stays as it was, and obeys as it did.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.training.terms.candidate_model import CandidateModel
from polylogit.training.terms.knots import QuantityAxes
from polylogit.transforms.axes import Axis, Quantity
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

# A row of an unseen level gains what moves. Where training has more of those, it has fitted their effect.
MAX_UNSEEN_SHARE = 0.01


class MainEffect(NamedTuple):
    """The main effect of one constrained axis of a pair. Each matrix multiplies the pair's weights."""

    pair: Spline
    curve: Spline
    on_pair: Array  # [the pair's cells, the pair's cells]
    on_curve: Array  # [the curve's cells, the pair's cells]


def with_constrained_curves(
    candidate: CandidateModel, metadata: Metadata, quantity_axes: Mapping[Quantity, QuantityAxes]
) -> CandidateModel:
    """Give each constrained column of a pair a curve, if need be one with no weights of its own to fit."""
    splines = dict(candidate.splines)
    for pair, side in _constrained_sides(metadata, list(candidate.splines)):
        axis = pair.axes[side]
        splines.setdefault(Spline(axes=(quantity_axes[axis.quantity].curve or axis,)), [])
    return replace(candidate, splines=splines)


def main_effects(metadata: Metadata, candidate: CandidateModel, means: Array) -> Iterator[MainEffect]:
    """Yield the effects that can move from pairs into curves. `means` are those of all the terms."""
    starts = candidate.starts()
    curves = {spline.axes[0].quantity: spline for spline in starts if not spline.is_pair}
    for pair, side in _constrained_sides(metadata, list(starts)):
        shares = means[starts[pair] :][: pair.width].reshape(pair.shape).sum(axis=side)
        if shares.sum() < 1 - MAX_UNSEEN_SHARE:
            continue
        axis = pair.axes[side]
        curve = curves[axis.quantity]
        cells = np.eye(pair.width).reshape(*pair.shape, -1)
        average = np.average(cells, axis=1 - side, weights=shares)
        on_pair = np.broadcast_to(np.expand_dims(average, 1 - side), cells.shape).reshape(pair.width, -1)
        yield MainEffect(pair, curve, on_pair, _interpolation(axis, curve.axes[0]) @ average)


def move_main_effects(weights: Array, metadata: Metadata, candidate: CandidateModel, means: Array) -> None:
    """Move each main effect from its pair into its curve, by changing `weights` in place."""
    starts = candidate.starts()
    fitted = weights.copy()
    for pair, curve, on_pair, on_curve in main_effects(metadata, candidate, means):
        cells = slice(starts[pair], starts[pair] + pair.width)
        weights[cells] -= on_pair @ fitted[cells]
        weights[starts[curve] : starts[curve] + curve.width] += on_curve @ fitted[cells]


def _constrained_sides(metadata: Metadata, splines: list[Spline]) -> Iterator[tuple[Spline, int]]:
    constrained = {Quantity(column.name) for column in metadata.columns if column.sign}
    for spline in splines:
        for side, axis in enumerate(spline.axes):
            if spline.is_pair and axis.quantity in constrained:
                yield spline, side


def _interpolation(coarse: Axis, fine: Axis) -> Array:
    """Return the matrix [fine cells, coarse cells]. Both axes have a missing-value cell, or neither has."""
    known = np.array(coarse.knots, np.float32)
    wanted = np.array(fine.knots, np.float32)
    matrix = np.zeros((fine.width, coarse.width))
    for index, heights in enumerate(np.eye(len(known))):
        matrix[: len(wanted), index] = np.interp(wanted, known, heights)
    matrix[len(wanted) :, len(known) :] = 1
    return matrix
