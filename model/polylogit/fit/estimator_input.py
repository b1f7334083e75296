"""The estimator's X, y and weights as rows, whether they are in memory or are Dask arrays."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y, column_or_1d, validate_data

from polylogit.errors import DataError
from polylogit.fit.chunk import Array, Chunk
from polylogit.rows import Rows
from polylogit.rows.backends import require_dask
from polylogit.rows.local import LocalRows

# The trainer's first pass finds values that are not finite.
_CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False, "multi_output": True}


def array_rows(estimator: Any, X: Any, y: Any, weights: Any) -> tuple[Rows[Chunk], Array, int]:
    """Return the rows, their classes and their number of dense terms.

    As scikit-learn requires, this also records X's columns on the estimator.
    """
    if not hasattr(X, "__dask_graph__"):
        X, y = validate_data(estimator, X, y, **_CHECKS)
        block = _ArrayPart.of(X, y, weights)
        chunks = block.chunk.split(len(block.classes))
        return LocalRows.of(chunks), block.classes, block.chunk.dense.shape[1]
    require_dask("Fitting Dask arrays")
    from polylogit.rows.dask_arrays import dask_rows

    # An empty array or frame of X's kind, which has its columns' names.
    validate_data(estimator, X._meta, y, skip_check_array=True)
    blocks = dask_rows(_dask_block, X, y=y, sample_weight=weights)
    summaries = blocks.reduce(_ArrayPart.summary)
    classes = np.unique(np.concatenate([summary.classes for summary in summaries]))
    estimator.n_features_in_ = summaries[0].columns
    split = partial(Chunk.split, classes=len(classes), cores=1)
    rows = blocks.map(partial(_ArrayPart.relabelled, classes=classes)).persist(cut=split)
    return rows, classes, summaries[0].dense_terms


class _PartSummary(NamedTuple):
    classes: Array
    columns: int
    dense_terms: int


@dataclass(frozen=True)
class _ArrayPart:
    """Some rows, whose targets are indices into only the `classes` that they themselves hold."""

    classes: Array
    chunk: Chunk

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, index: int = 0) -> "_ArrayPart":
        classes, targets = _targets(y)
        chunk = _as_chunk(X, targets, row_weights(weights, X))
        return cls(classes, replace(chunk, key=(index,)))

    def summary(self) -> list[_PartSummary]:
        """Describe the part. The result is a list, so that merging joins those of all parts."""
        chunk = self.chunk
        x = chunk.dense if chunk.sparse is None else chunk.sparse
        return [_PartSummary(self.classes, columns=x.shape[1], dense_terms=chunk.dense.shape[1])]

    def relabelled(self, classes: Array) -> Chunk:
        """Return the chunk with its targets as indices into all the data's `classes`."""
        if self.chunk.y.ndim == 2:
            return self.chunk
        return replace(self.chunk, y=np.searchsorted(classes, self.classes)[self.chunk.y])


def _dask_block(index: int, X: Any, y: Any, weights: Any) -> _ArrayPart:
    X, y = check_X_y(X, y, **_CHECKS)
    return _ArrayPart.of(X, y, weights, index)


def _targets(y: Any) -> tuple[Array, Array]:
    """Return the classes, and y as indices into them or as distributions."""
    if y.ndim == 2 and y.shape[1] > 1:
        y = check_array(y, dtype=np.float64, input_name="y")
        totals = y.sum(axis=1, keepdims=True)
        if (y < 0).any() or (np.abs(totals - 1) > 1e-4).any():
            raise DataError("each row of a two-dimensional y must be a distribution: 0 or more, summing to 1")
        return np.arange(y.shape[1]), y / totals
    return class_indices(y)


def class_indices(y: Any) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's index among them."""
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y)


def row_weights(sample_weight: Any, X: Any) -> Array | None:
    """Validate `sample_weight`, and return it as an array."""
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != X.shape[:1]:
        raise DataError(f"sample_weight has shape {weights.shape}, but must be {X.shape[:1]}: one per row")
    return np.asarray(weights)


def _as_chunk(X: Any, y: Array, weights: Array | None) -> Chunk:
    if not sparse.issparse(X):
        return Chunk(X, None, y, weights)
    X = sparse.csr_array(X, copy=True)
    X.sum_duplicates()
    return Chunk(np.empty((len(y), 0)), X, y, weights)
