"""From float64 weights to the plainest graph that gives the same probabilities in onnxruntime."""

from typing import Any

import numpy as np

from polylogit.artifact.graph import build
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.session import Session
from polylogit.artifact.weights import Weights
from polylogit.errors import ModelFileError
from polylogit.table import Array, Sparse
from polylogit.transforms.encoder import Features

# The promise is 1e-5 per probability. The check sees only a sample of the rows, so it asks for better.
TOLERANCE = 5e-6
# Folded scaling cancels badly for a column far from zero, and float32 cannot hold a timestamp at all.
FORMS = ((False, np.float32), (True, np.float32), (True, np.float64))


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
    for centred, dtype in FORMS:
        with np.errstate(over="ignore"):  # a weight beyond float32 fails the check like any other error
            content = build(metadata, weights, width, centred=centred, dtype=dtype)
            error = np.abs(Session(content).run(sample) - expected).max()
        if error <= TOLERANCE:
            return content
    raise ModelFileError(
        f"onnxruntime's probabilities differ from the fitted model's by {error:.1g}, so nothing was saved. "
        "The sums are too large to be exact. If a column is trillions of times its own spread, subtract a "
        "constant from it; otherwise train with a larger --alpha."
    )
