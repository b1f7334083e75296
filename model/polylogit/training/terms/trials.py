"""Fits candidate models to one part of the sample, and validates them on another."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from polylogit.fit.block_objective import BlockObjective, update_penalties
from polylogit.fit.chunk import Chunk
from polylogit.fit.linear import LinearModel
from polylogit.fit.objective import balance_classes
from polylogit.fit.settings import FitSettings
from polylogit.metrics.scores import MIN_PROBABILITY
from polylogit.rows.local import LocalRows
from polylogit.training.terms.candidate_blocks import Residuals
from polylogit.training.terms.candidate_model import CandidateModel
from polylogit.training.terms.search_sample import SearchSample
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

# A trial only has to rank candidates, and the next one goes on from where it stops.
TOLERANCE = 3e-3
MAX_ITERATIONS = 40
# The rows are shared among threads in the same pieces on any machine, so that sums are rounded alike.
MAX_PIECES = 4
MIN_MOVE = 0.05  # of the objective. After a smaller one, the curvatures are about what they were
UNSEEN_ERRORS = 0.5  # taken to be among the rows that a trial is checked on


@dataclass(frozen=True)
class Trial:
    """A fitted candidate, with the rows that it was fitted to and those that it is validated on."""

    candidate: CandidateModel
    objective: BlockObjective
    curvatures: Array
    training: Chunk
    validation: Chunk

    @cached_property
    def model(self) -> LinearModel:
        return self.objective.model(self.objective.start())

    @cached_property
    def losses(self) -> Array:
        """Each validation row's log loss, plus a little of the loss that its likeliest other label has.

        Otherwise a few rows that all happen to be right would ask for ever more confidence.
        """
        rows = self.validation
        losses = -np.log(np.maximum(self.model.probabilities(rows), MIN_PROBABILITY), dtype=np.float64)
        own_label = rows.y, np.arange(len(rows))
        own = losses[own_label]
        losses[own_label] = np.inf
        return np.asarray(own + losses.min(axis=0) * (UNSEEN_ERRORS / len(rows)))

    @property
    def loss(self) -> float:
        return float(self.shares @ self.losses)

    @property
    def shares(self) -> Array:
        """Each validation row's share of their total weight."""
        return np.asarray(self.validation.weights / self.validation.weights.sum())

    @cached_property
    def residuals(self) -> Residuals:
        """The residuals on the training rows."""
        rows = self.training
        return Residuals.of(self.model.probabilities(rows).T, rows.y, rows.weights, self.objective.size)


class TrialRunner:
    def __init__(
        self, training: SearchSample, validation: SearchSample, classes: int, settings: FitSettings
    ) -> None:
        self.training = _balanced(training, classes, settings)
        self._validation = _balanced(validation, classes, settings)
        rows = LocalRows.of([self.training.linear])
        self._blank = BlockObjective.of(rows, classes, settings)

    def fit(self, candidate: CandidateModel, updates: int, like: Trial | None = None) -> Trial:
        """Fit a candidate with this many `updates` of the penalties. A trial `like` it lends its features."""
        if like is None:
            training = self._encode(self.training, list(candidate.splines))
            validation = self._encode(self._validation, list(candidate.splines))
            rows = LocalRows.of(training.split(self._blank.classes, MAX_PIECES))
            objective = candidate.build_objective(replace(self._blank, rows=rows))
            curvatures = objective.curvatures(objective.start())
        else:
            training = like.training
            validation = like.validation
            curvatures = like.curvatures
            objective = candidate.build_objective(replace(self._blank, rows=like.objective.rows))
        theta = objective.start()
        has_moved = False
        for step in range(updates + 1):
            if has_moved:
                curvatures = objective.curvatures(theta)
            if step:
                objective = objective.changed(update_penalties(objective.blocks, objective.split(curvatures)))
            solution = objective.minimise(theta, curvatures, TOLERANCE, MAX_ITERATIONS)
            theta = solution.point.theta
            has_moved = solution.history[-1] < (1 - MIN_MOVE) * solution.history[0]
            objective = objective.changed(objective.blocks_at(theta))
        return Trial(candidate.with_blocks(objective.blocks), objective, curvatures, training, validation)

    def _encode(self, sample: SearchSample, splines: list[Spline]) -> Chunk:
        parts = [] if sample.linear.sparse is None else [sample.linear.sparse.astype(np.float32)]
        if splines:
            parts.append(sample.cells.matrix(splines))
        matrix = None
        if len(parts) > 1:
            matrix = sparse.hstack(parts, format="csr")
        elif parts:
            matrix = parts[0]
        return replace(sample.linear, sparse=matrix)


def _balanced(sample: SearchSample, classes: int, settings: FitSettings) -> SearchSample:
    [linear] = balance_classes(LocalRows.of([sample.linear]), classes, settings)
    return replace(sample, linear=linear)
