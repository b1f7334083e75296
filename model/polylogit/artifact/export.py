"""From float64 weights to the plainest graph that gives the same probabilities in onnxruntime."""

from typing import Any

import numpy as np

from polylogit.artifact.graph import build
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.session import Session
from polylogit.artifact.weights import Weights
from polylogit.errors import MessagePart, ModelFileError, Option, quoted
from polylogit.transforms.featurizer import Features
from polylogit.transforms.numeric import Numeric
from polylogit.values.table import Array, Sparse

# The promise is 1e-5 per probability. The check sees only a sample of the rows, so it asks for better.
TOLERANCE = 5e-6
# Folded scaling cancels badly for a column far from zero, and float32 cannot hold a timestamp at all.
FORMS = ((False, np.float32), (True, np.float32), (True, np.float64))
# A column that is this many times its own spread has lost half of float64's digits to its offset.
FAR_FROM_ZERO = 1e8
# Deviations of a logit: one at which nearly every row is certain, and one at which many are in doubt.
SATURATING_SPREAD, MODERATE_SPREAD = 30.0, 3.0


def export(metadata: Metadata, weights: Weights, dense: Array, sparse: Any = None) -> bytes:
    """A model file's content, checked on sample rows: their `dense` terms and `sparse` ones (SciPy CSR)."""
    width = dense.shape[1]
    logits = dense.astype(np.float64) @ weights.matrix[:width]
    if sparse is not None:
        logits += sparse @ weights.matrix[width:]
    if weights.intercept is not None:
        logits += weights.intercept
    expected = np.exp(logits - logits.max(axis=1, keepdims=True))
    expected /= expected.sum(axis=1, keepdims=True)
    sample = Features(dense, None if sparse is None else Sparse(sparse.indptr, sparse.indices, sparse.data))
    # In float32, the sums and the softmax can fall by a last digit where the true probability does not.
    is_monotone = any(column.sign for column in metadata.columns)
    for centred, dtype in FORMS[-1:] if is_monotone else FORMS:
        with np.errstate(over="ignore"):  # a weight beyond float32 fails the check like any other error
            content = build(metadata, weights, width, centred=centred, dtype=dtype)
            error = np.abs(Session(content).run(sample) - expected).max()
        if error <= TOLERANCE:
            return content
    raise _inexact(metadata, weights, dense, sparse, error)


def made_up_rows(count: int, means: Array, deviations: Array, density: float, weights: Weights) -> Array:
    """Rows to check a graph on, from the terms' means and deviations and the share of non-zero cells."""
    random = np.random.default_rng(0)
    shape = (count, len(means))
    # A term's mean and deviation set a floor to the share of rows that hold it. For a 0/1 term it is exact.
    squares = means**2 + deviations**2
    shares = np.divide(means**2, squares, out=np.ones(len(means)), where=squares > 0)
    shares = shares.clip(max(density, 1 / (count * len(means))), 1)
    shares[shares > 0.5] = 1  # or a term far from zero would owe all its spread to a few zeros
    # The cells that are not 0 have the mean and variance that give the whole column its own.
    centres = means / shares
    variances = (deviations**2 - means * centres * (1 - shares)) / shares
    rows: Array = random.normal(centres, np.sqrt(variances.clip(0)), shape)
    rows[random.random(shape) >= shares] = 0

    # Correlated terms may have large weights that cancel in real rows. Drawn apart, they make every row
    # certain, which hides any error. So half of the rows are drawn in along those directions.
    logit_weights = weights.matrix - weights.matrix.mean(axis=1, keepdims=True)
    directions, spreads, _ = np.linalg.svd(deviations[:, None] * logit_weights, full_matrices=False)
    is_steep = spreads > SATURATING_SPREAD
    steep = directions[:, is_steep]
    standardised = (rows[::2] - means) / np.where(deviations > 0, deviations, 1)
    excess = (standardised @ steep) * (1 - MODERATE_SPREAD / spreads[is_steep])
    rows[::2] -= (excess @ steep.T) * deviations
    return rows


def _inexact(metadata: Metadata, weights: Weights, dense: Array, sparse: Any, error: float) -> ModelFileError:
    """Rounding grows with what is summed, so the cause is the term that adds most to a logit."""
    dense = dense.astype(np.float64)
    sizes = np.abs(dense).max(axis=0)
    if sparse is not None:
        sizes = np.append(sizes, abs(sparse).max(axis=0).toarray())
    term = int((sizes * np.abs(weights.matrix).max(axis=1)).argmax())
    name = metadata.encoder().terms[term].inputs[0]

    cause: list[MessagePart]
    if term < dense.shape[1] and sizes[term] > FAR_FROM_ZERO * dense[:, term].std():
        cause = [f"has values near {sizes[term]:.3g} that differ only in their last digits. "]
        if any(isinstance(column, Numeric) and column.name == name for column in metadata.columns):
            cause += ["If they are codes, train with ", Option("categorical", name), ". "]
        cause.append("If they are amounts, subtract a constant from them. ")
    else:
        cause = ["has weights too large to sum exactly. Train with a larger ", Option("alpha"), ". "]
    return ModelFileError(
        f"onnxruntime's probabilities differ from the fitted model's by {error:.1g}, so nothing was saved. ",
        f"Column {quoted(name)} ",
        *cause,
        "Or leave it out with ",
        Option("drop", name),
        ".",
        code="inexact_graph",
        column=name,
    )
