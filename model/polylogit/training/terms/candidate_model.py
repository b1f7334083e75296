"""A model while its terms are being chosen: blocks for the linear terms, and for each curve and pair."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.block_objective import Block, BlockObjective, as_basis, whiten
from polylogit.fit.chunk import Chunk
from polylogit.fit.objective import MAX_CENTRED_TERMS, Objective, build_objective
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows
from polylogit.rows.local import LocalRows
from polylogit.training.chunker import text_terms
from polylogit.training.terms.candidate_blocks import CandidateBlock
from polylogit.transforms.featurizer import Featurizer
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

FIRST_PENALTY = 2.0


@dataclass(frozen=True)
class CandidateModel:
    linear: Sequence[Block]
    """The intercept's is the first."""
    linear_terms: int
    design_effect: float
    """How many rows it takes to tell as much as one would that was in no group."""
    grids: Mapping[Spline, Sequence[Block]] = field(default_factory=dict)
    """Their blocks' places are among the grid's own cells."""

    @property
    def blocks(self) -> list[Block]:
        return [*self.linear, *(block for blocks in self.grids.values() for block in blocks)]

    def starts(self) -> dict[Spline, int]:
        """The place of each grid's first term."""
        starts = accumulate((grid.width for grid in self.grids), initial=self.linear_terms)
        return dict(zip(self.grids, starts, strict=False))

    def with_blocks(self, blocks: Iterable[Block]) -> "CandidateModel":
        """With the θ and penalties of these, which are in the order of its own `blocks`."""
        new = iter(blocks)

        def update(old: Sequence[Block]) -> list[Block]:
            return [replace(next(new), places=block.places) for block in old]

        linear = update(self.linear)
        return replace(self, linear=linear, grids={grid: update(old) for grid, old in self.grids.items()})

    def plus(self, candidates: Iterable[CandidateBlock]) -> "CandidateModel":
        grids = dict(self.grids)
        for grid, block, _ in candidates:
            grids[grid] = [*grids.get(grid, ()), block]
        return replace(self, grids=grids)

    def scaled(self, families: Collection[str], factor: float) -> "CandidateModel":
        """With those families' penalties multiplied."""
        return self.with_blocks(
            replace(block, penalty=block.penalty * factor) if block.family in families else block
            for block in self.blocks
        )

    def pose(self, objective: BlockObjective) -> BlockObjective:
        """For rows whose sparse terms end with the cells of these grids."""
        blocks = list(self.linear)
        size = objective.size / self.design_effect
        objective = replace(objective, size=size)
        if (alpha := objective.settings.alpha) is not None:
            penalty = alpha / objective.as_alpha(1)
            blocks[1:] = [replace(block, penalty=penalty, fixed=True) for block in blocks[1:]]
        for grid, start in self.starts().items():
            blocks += [replace(block, places=block.places + 1 + start) for block in self.grids[grid]]
        cells = sum(grid.width for grid in self.grids)
        return replace(objective, blocks=blocks, linear_terms=self.linear_terms, cells=cells)


def term_scales(encoder: Featurizer, rows: Rows[Chunk], classes: int, settings: FitSettings) -> Array:
    """What standardises each linear term. It takes all the rows, since a sample may miss a rare value.

    Three digits are the same however the rows were cut up.
    """
    units = build_objective(rows, classes, encoder.scaled, settings).units[1:]
    return np.array([1 / float(f"{unit:.3g}") for unit in units.tolist()])


def linear_candidate(
    encoder: Featurizer, scales: Array, rows: Chunk, classes: int, settings: FitSettings
) -> CandidateModel:
    """The linear terms, all at 0. The numbers share a block, and any other column has its own."""
    linear = build_objective(LocalRows.of([rows]), classes, encoder.scaled, settings)
    start = linear.start()
    blocks = [Block("intercept", np.zeros(1, np.intp), as_basis(np.ones((1, 1))), 0, start[:1], fixed=True)]
    texts = {encoder.dense_width + text.start: text for text in text_terms(encoder)}
    for family, places in _groups(encoder):
        signs = np.array([encoder.terms[place].sign for place in places], np.int8)
        basis = _basis(places, scales[places], signs != 0, linear, rows)
        theta = start[1 + places]
        text = texts.get(places[0])
        blocks.append(
            Block(family, 1 + places, basis, FIRST_PENALTY, theta, fixed=bool(text), text=text, signs=signs)
        )
    return CandidateModel(blocks, len(encoder.terms), _design_effect(rows, classes))


def _design_effect(rows: Chunk, classes: int) -> float:
    """Kish's design effect: how much more the classes' totals vary by group than they would by chance."""
    if rows.group is None:
        return 1
    shares = rows.weights / rows.weights.sum()
    is_class = rows.y[:, None] == np.arange(classes)
    residuals = (is_class - np.bincount(rows.y, shares, classes)) * shares[:, None]
    groups, places = np.unique(rows.group, return_inverse=True)
    totals = np.zeros((len(groups), classes))
    np.add.at(totals, places, residuals)
    return max(1, float(np.square(totals).sum() / np.square(residuals).sum()))


def _groups(encoder: Featurizer) -> list[tuple[str, Array]]:
    """Each block's family and terms."""
    numbers: list[int] = []
    groups = [("number", numbers)]
    for column in encoder.schema.used:
        places = encoder.places[column.name]
        if places and encoder.terms[places[0]].scaled:
            numbers += places
        elif places:
            groups.append(("words" if encoder.terms[places[0]].is_word else "category", places))
    return [(family, np.array(places)) for family, places in groups if places]


def _basis(places: Array, scales: Array, is_bounded: Array, linear: Objective, rows: Chunk) -> Any:
    """Dense terms are turned so that they are uncorrelated, unless that would take longer than it saves.

    A bounded term keeps a direction of its own, in its own place.
    """
    if len(places) > MAX_CENTRED_TERMS or places[0] >= rows.dense.shape[1] or is_bounded.all():
        return sparse.diags_array(scales, format="csr")
    x = (rows.dense[:, places] - linear.moments.means[places]) * scales
    covariance = x.T @ (x * (rows.weights / linear.moments.weight)[:, None])
    t = np.diag(scales)
    free = np.ix_(~is_bounded, ~is_bounded)
    t[free] = whiten(t[free], covariance[free])
    return as_basis(t)
