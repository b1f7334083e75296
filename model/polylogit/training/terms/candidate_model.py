"""A model while its terms are being chosen: blocks for the linear terms, and for each curve and pair."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from polylogit.fit.block_objective import Block, BlockObjective, as_basis, whiten
from polylogit.fit.chunk import Chunk
from polylogit.fit.moments import design_effect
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
    """The blocks of weights of a model that the search may try."""

    linear: Sequence[Block]  # the intercept's is the first
    linear_terms: int
    design_effect: float  # how many rows in groups are as informative as one independent row
    splines: Mapping[Spline, Sequence[Block]] = field(
        default_factory=dict
    )  # indexed by the spline's own cells

    @property
    def blocks(self) -> list[Block]:
        blocks = list(self.linear)
        for spline_blocks in self.splines.values():
            blocks += spline_blocks
        return blocks

    def starts(self) -> dict[Spline, int]:
        """Return the index of each spline's first term."""
        starts = accumulate((spline.width for spline in self.splines), initial=self.linear_terms)
        return dict(zip(self.splines, starts, strict=False))

    def with_blocks(self, blocks: Iterable[Block]) -> "CandidateModel":
        """Return a copy with the θ and penalties of these blocks, which are in the order of its own."""
        new = iter(blocks)

        def update(old: Sequence[Block]) -> list[Block]:
            return [replace(next(new), places=block.places) for block in old]

        linear = update(self.linear)
        return replace(
            self, linear=linear, splines={spline: update(old) for spline, old in self.splines.items()}
        )

    def plus(self, candidates: Iterable[CandidateBlock]) -> "CandidateModel":
        splines = dict(self.splines)
        for spline, block, _ in candidates:
            splines[spline] = [*splines.get(spline, ()), block]
        return replace(self, splines=splines)

    def scaled(self, families: Collection[str], factor: float) -> "CandidateModel":
        """Return a copy with the penalties of those families multiplied by the factor."""
        return self.with_blocks(
            replace(block, penalty=block.penalty * factor) if block.family in families else block
            for block in self.blocks
        )

    def build_objective(self, objective: BlockObjective) -> BlockObjective:
        """Give an objective these blocks. Its rows' sparse terms must end with the cells of these splines."""
        blocks = list(self.linear)
        size = objective.size / self.design_effect
        objective = replace(objective, size=size)
        if (alpha := objective.settings.alpha) is not None:
            penalty = alpha / objective.as_alpha(1)
            blocks[1:] = [replace(block, penalty=penalty, fixed=True) for block in blocks[1:]]
        for spline, start in self.starts().items():
            blocks += [replace(block, places=block.places + 1 + start) for block in self.splines[spline]]
        cells = sum(spline.width for spline in self.splines)
        return replace(objective, blocks=blocks, linear_terms=self.linear_terms, cells=cells)


def term_scales(featurizer: Featurizer, rows: Rows[Chunk], classes: int, settings: FitSettings) -> Array:
    """Return the factor that standardises each linear term. A sample of the rows might miss a rare value.

    Rounding to three digits makes it the same however the rows are chunked.
    """
    units = build_objective(rows, classes, featurizer.scaled, settings).units[1:]
    return np.array([1 / float(f"{unit:.3g}") for unit in units.tolist()])


def linear_candidate(
    featurizer: Featurizer, scales: Array, rows: Chunk, classes: int, settings: FitSettings
) -> CandidateModel:
    """Return the model of the linear terms, all at 0.

    Numbers share a block, and other columns have one each.
    """
    linear = build_objective(LocalRows.of([rows]), classes, featurizer.scaled, settings)
    start = linear.start()
    blocks = [Block("intercept", np.zeros(1, np.intp), as_basis(np.ones((1, 1))), 0, start[:1], fixed=True)]
    texts = {featurizer.dense_width + text.start: text for text in text_terms(featurizer)}
    for family, indices in _groups(featurizer):
        signs = np.array([featurizer.terms[index].sign for index in indices], np.int8)
        basis = _basis(indices, scales[indices], signs != 0, linear, rows)
        theta = start[1 + indices]
        text = texts.get(indices[0])
        blocks.append(
            Block(family, 1 + indices, basis, FIRST_PENALTY, theta, fixed=bool(text), text=text, signs=signs)
        )
    return CandidateModel(blocks, len(featurizer.terms), _exact_design_effect(rows, classes))


def _exact_design_effect(rows: Chunk, classes: int) -> float:
    """Give each group its own bucket. Shared ones add a percent of noise, which can change the terms."""
    if rows.group is None:
        return 1.0
    groups, indices = np.unique(rows.group, return_inverse=True)
    numbered = LocalRows.of([replace(rows, group=indices)])
    class_weights = rows.class_weights(classes)
    return design_effect(numbered, class_weights / class_weights.sum(), buckets=len(groups))


def _groups(featurizer: Featurizer) -> list[tuple[str, Array]]:
    """Return each block's family and terms."""
    numbers: list[int] = []
    groups = [("number", numbers)]
    for column in featurizer.schema.used:
        indices = featurizer.term_indices[column.name]
        if indices and featurizer.terms[indices[0]].scaled:
            numbers += indices
        elif indices:
            family = "words" if featurizer.terms[indices[0]].is_word else "category"
            groups.append((family, indices))
    return [(family, np.array(indices)) for family, indices in groups if indices]


def _basis(indices: Array, scales: Array, is_bounded: Array, linear: Objective, rows: Chunk) -> Any:
    """Return a basis that decorrelates dense terms, unless that would take longer than it saves.

    A bounded term keeps a direction of its own, at its own index.
    """
    if len(indices) > MAX_CENTRED_TERMS or indices[0] >= rows.dense.shape[1] or is_bounded.all():
        return sparse.diags_array(scales, format="csr")
    x = (rows.dense[:, indices] - linear.moments.means[indices]) * scales
    covariance = x.T @ (x * (rows.weights / linear.moments.weight)[:, None])
    t = np.diag(scales)
    free = np.ix_(~is_bounded, ~is_bounded)
    t[free] = whiten(t[free], covariance[free])
    return as_basis(t)
