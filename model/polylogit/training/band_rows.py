"""The rows from which the `bands` are worked out: a sample that does not depend on the chunks."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from polylogit.fit.block_objective import BlockObjective
from polylogit.fit.chunk import Chunk, Key
from polylogit.fit.fitting import Fit
from polylogit.rows import Rows
from polylogit.table import Array

MAX_ROWS = 6_000
GROUP_BUCKETS = 2**13


class BandRows(NamedTuple):
    """Rows that stand for them all. The more a row tells, the likelier it is to be among them."""

    rows: Chunk
    probabilities: Array  # [K, n]
    weights: Array  # s, times the number of rows that each stands for
    squared_weights: Array | None  # δ s², likewise. None where the sandwich is not needed

    @classmethod
    def of(cls, objective: BlockObjective, fitted: Fit[Any], cells: list[slice]) -> "BandRows":
        moments = objective.moments
        shares = moments.class_weights / moments.weight
        rows = objective.rows.map(partial(_scaled, objective.size / moments.weight))
        rarity = np.zeros(len(fitted.means))
        for own in cells:
            rarity[own] = np.maximum(fitted.means[own], 1 / fitted.rows) ** -2
        sizes = partial(_sizes, replace(fitted, held_out=None), shares, rarity[moments.dense_terms :])
        totals = rows.reduce(partial(_total, sizes))
        keys = sorted(totals)
        *starts, total = accumulate((totals[key] for key in keys), initial=0.0)
        picked = rows.reduce(partial(_pick, sizes, dict(zip(keys, starts, strict=True)), total / MAX_ROWS))
        chunks, counts = zip(*sorted(picked, key=lambda each: each[0].key), strict=True)
        sample = Chunk.join(chunks)
        weights = sample.weights * np.concatenate(counts)
        design_effect = 1.0 if sample.group is None else _design_effect(rows, shares)
        overcounts = design_effect * sample.weights
        squared = None if np.allclose(overcounts, 1) else weights * overcounts
        return cls(sample, fitted.probabilities(sample).T, weights, squared)


def _scaled(factor: float, chunk: Chunk) -> Chunk:
    return replace(chunk, weight=chunk.weights.astype(np.float64) * factor)


def residuals_of(chunk: Chunk, probabilities: Array) -> Array:
    """[K, n]"""
    return np.asarray((chunk.y == np.arange(len(probabilities))[:, None]) - probabilities)


def _sizes(fitted: Fit[Any], shares: Array, rarity: Array, chunk: Chunk) -> Array:
    """What each row tells, counting for more in a rare class or near a rare knot.

    The root keeps some rows that tell little, since they are all that there is at the far end of a curve.
    """
    p = fitted.probabilities(chunk).T
    weights = chunk.weights
    told = weights * p * (1 - p) + np.square(weights * residuals_of(chunk, p))
    by_class = np.divide(1, shares, out=np.zeros(len(shares)), where=shares > 0) @ told
    return np.asarray(np.sqrt(by_class * (chunk.sparse @ rarity)))


def _total(sizes: partial[Array], chunk: Chunk) -> dict[Key, float]:
    return {chunk.key: float(sizes(chunk).sum())}


def _pick(
    sizes: partial[Array], starts: Mapping[Key, float], step: float, chunk: Chunk
) -> list[tuple[Chunk, Array]]:
    """Systematic sampling: the row at each `step` along the running sum of the sizes, whatever the chunks."""
    own = sizes(chunk)
    steps = np.floor((starts[chunk.key] + np.append(0, own.cumsum())) / step + 0.5)
    places = np.flatnonzero(np.diff(steps))
    return [(chunk[places], np.maximum(step / own[places], 1))]


def _design_effect(rows: Rows[Chunk], shares: Array) -> float:
    """Kish's, over all the rows: the search's is from a sample, which thins the groups of a large table.

    Groups that share a bucket are independent, so the square of their sum is about the sum of their squares.
    """
    totals, squares = rows.reduce(partial(_group_sums, shares))
    return max(1.0, float(np.square(totals).sum() / squares))


def _group_sums(shares: Array, chunk: Chunk) -> tuple[Array, float]:
    assert chunk.group is not None
    residuals = residuals_of(chunk, shares[:, None]) * chunk.weights
    buckets = (chunk.group % GROUP_BUCKETS).astype(np.intp)
    totals = np.array([np.bincount(buckets, own, GROUP_BUCKETS) for own in residuals])
    return totals, float(np.square(residuals).sum())
