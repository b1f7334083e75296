"""Terms that are exact combinations of others. Without a penalty, the rows cannot tell their weights apart.

Gram–Schmidt on the terms' Gram matrix finds them in order, and gives an orthonormal basis of the rest.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.curvature import gram
from polylogit.fit.linear import Linear
from polylogit.fit.objective import Objective

# A combination of standardised terms, of length 1, with a mean square below this is 0 but for rounding.
LEAST_MEAN_SQUARE = 1e-13
# A term with less than this share of a combination is there by rounding.
LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class Basis:
    """Rows of θ are counted from the intercept, which is 0."""

    matrix: Array
    """T [1 + D, rank]. The columns of [1, X − c] T are orthonormal under the rows' weights."""
    dependencies: dict[int, list[int]]
    """For each row of θ that adds nothing, the rows that it is a combination of."""

    @classmethod
    def of(cls, objective: Objective) -> "Basis":
        model = objective.model(np.zeros(objective.shape))
        spread = objective.spread
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        inner = (
            objective.rows.reduce(partial(_gram, model, objective.moments.weight)) * scale * scale[:, None]
        )
        # Numbers go last. Where one recodes a category, leaving it out is simpler than leaving out a level.
        number = np.zeros(len(spread), bool)
        number[1 : 1 + len(objective.scaled)] = objective.scaled
        vectors = np.zeros_like(inner)
        images = np.zeros_like(inner)
        rank = 0
        dependencies = {}
        for term in sorted(np.flatnonzero(spread).tolist(), key=lambda term: number[term]):
            v = np.zeros(len(spread))
            v[term] = 1
            for _ in range(2):  # the second round removes what rounding left of the first
                v -= (images[:rank] @ v) @ vectors[:rank]
            image = inner @ v
            if (square := v @ image) > LEAST_MEAN_SQUARE * (v @ v):
                vectors[rank] = v / square**0.5
                images[rank] = image / square**0.5
                rank = rank + 1
            else:
                dependencies[term] = [
                    other for other in _members(v, scale, objective.centre) if other != term
                ]
        return cls((vectors[:rank] * scale).T, dependencies)

    @property
    def collinear(self) -> list[int]:
        return sorted(set(self.dependencies).union(*self.dependencies.values()))


def _gram(model: Linear, total_weight: float, chunk: Chunk) -> Array:
    rows = np.flatnonzero(chunk.weights)
    return gram(model, chunk, rows, np.sqrt(chunk.weights[rows] / total_weight)[None])


def _members(v: Array, scale: Array, centre: Array) -> list[int]:
    """The terms in a combination that is 0, and the intercept if their means do not cancel."""
    terms = np.flatnonzero(np.abs(v[1:]) > LEAST_SHARE * np.abs(v).max())
    means = (v[1:] * scale[1:] * centre)[terms]
    constant = abs(means.sum()) > LEAST_SHARE * np.abs(means).sum() + LEAST_SHARE**2 * np.abs(v).max()
    return [0] * int(constant) + [int(term) + 1 for term in terms]
