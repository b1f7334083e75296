"""A quick score for every pair of columns, from two matrix products for each class.

Each column is summed up by a few smooth functions of it that are uncorrelated. The products of two columns'
functions are then nearly uncorrelated too, so that each product can be judged alone.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from polylogit.fit.block_objective import gains
from polylogit.table import Array
from polylogit.training.terms.candidates import Errors, Proposer
from polylogit.training.terms.cells import Cells
from polylogit.training.terms.knots import can_pair
from polylogit.transforms.axes import Axis
from polylogit.transforms.grids import Grid

FUNCTIONS = 4  # of a number. A category has one for each level


class Screen:
    def __init__(self, proposer: Proposer, axes: Sequence[Axis], rows: Cells, errors: Errors) -> None:
        self._proposer = proposer
        spread = errors.variances.mean(axis=1)
        functions = {}
        for axis in axes:
            grid = Grid(axes=(axis,))
            cells = rows.matrix([grid]).toarray()
            t = proposer.directions("pair", grid, _products(cells, spread))
            if t.size:
                functions[axis] = cells @ t[:, : FUNCTIONS if axis.knots else None].astype(np.float32)
        self._axes = list(functions)
        self._starts = np.cumsum([0, *(each.shape[1] for each in functions.values())])[:-1]
        self._functions = np.hstack([np.empty((len(spread), 0), np.float32), *functions.values()])

    def ranked(self, errors: Errors) -> Iterator[Grid]:
        """Every pair, the most promising first."""
        if len(self._axes) < 2:
            return
        squares = np.square(self._functions)
        by_product = sum(
            gains(_products(self._functions, residuals)[..., None], _products(squares, variances)[..., None])
            for residuals, variances in zip(errors.residuals.T, errors.variances.T, strict=True)
        )
        by_pair = np.add.reduceat(np.add.reduceat(by_product, self._starts, 1), self._starts, 2).max(axis=0)
        firsts, seconds = np.triu_indices(len(by_pair), 1)
        order = np.argsort(-by_pair[firsts, seconds], kind="stable")
        for at in order:
            first = self._axes[firsts[at]]
            second = self._axes[seconds[at]]
            if can_pair(first.quantity, second.quantity, self._proposer.columns):
                yield Grid(axes=(first, second))


def _products(functions: Array, weights: Array) -> Array:
    return np.asarray(functions.T @ (functions * weights.astype(functions.dtype)[:, None]))
