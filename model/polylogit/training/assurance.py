"""What training keeps in the model file for the report, explanations, prediction sets and drift."""

from functools import partial
from typing import Any

import numpy as np

from polylogit.artifact.sections import Drift
from polylogit.features.columns import Text
from polylogit.features.encoder import Encoder, Features
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit
from polylogit.fit.functions import softmax
from polylogit.predictor import decide
from polylogit.rows import Rows
from polylogit.scoring.quality import Quality
from polylogit.table import Array, Sparse
from polylogit.training.signals import choose_signals
from polylogit.trust.coverage import TrueClassCounts
from polylogit.trust.histograms import FIRST_BIN, Binning, Histograms, count_classes


def score_held_out(
    threshold: float | None, probabilities: Array, labels: Array, weights: Array
) -> dict[str, Any]:
    return {
        "coverage": TrueClassCounts.of(probabilities, labels, weights),
        "predicted": _predicted(threshold, probabilities, weights),
        "quality": Quality.of(probabilities, labels, weights, threshold),
    }


def sections(
    encoder: Encoder, fit: Fit, chunks: Rows[Chunk], sample: Chunk, threshold: float | None
) -> dict[str, Any]:
    """Fields of the metadata."""
    if fit.held_out:  # a model answers its own training rows more as they are labelled than it does new ones
        predicted = fit.held_out["predicted"]
    else:
        logits = sample.dense @ fit.weights[: encoder.dense_width] + fit.intercept
        if sample.sparse is not None:
            logits += sample.sparse @ fit.weights[encoder.dense_width :]
        predicted = _predicted(threshold, softmax(logits), sample.weights)
    return {
        "means": fit.means[: encoder.dense_width].tolist(),
        "deviations": fit.deviations[: encoder.dense_width].tolist(),
        "sparse_means": {
            column.name: fit.means[terms].tolist()
            for column, terms in zip(encoder.columns, encoder.places, strict=True)
            if column.sparse and not isinstance(column, Text)
        },
        "coverage": fit.held_out["coverage"].section() if fit.held_out else None,
        "drift": _drift(encoder, chunks, sample, predicted),
    }


def _predicted(threshold: float | None, probabilities: Array, weights: Array) -> Histograms:
    return count_classes(decide(probabilities, threshold), probabilities.shape[1], weights.astype(np.float64))


def _drift(encoder: Encoder, chunks: Rows[Chunk], sample: Chunk, predicted: Histograms) -> Drift | None:
    if not (signals := choose_signals(encoder, _features(sample))):
        return None
    found = chunks.reduce(partial(_count, Binning(encoder, signals)))
    return Drift(
        rows=round(found.size, 3),
        signals=[
            signal.model_copy(update={"shares": shares[: FIRST_BIN + len(signal.edges) + 1]})
            for signal, shares in zip(signals, found.shares.round(6).tolist(), strict=True)
        ],
        predicted_rows=round(predicted.size, 3),
        predicted=predicted.shares[0].round(6).tolist(),
    )


def _count(binning: Binning, chunk: Chunk) -> Histograms:
    return binning.count(_features(chunk), chunk.weights.astype(np.float64))


def _features(chunk: Chunk) -> Features:
    matrix = chunk.sparse
    return Features(
        chunk.dense, None if matrix is None else Sparse(matrix.indptr, matrix.indices, matrix.data)
    )
