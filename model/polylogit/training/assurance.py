"""What training keeps in the model file for explanations, prediction sets and drift."""

from typing import Any

from polylogit.features.columns import Text
from polylogit.features.encoder import Encoder
from polylogit.fit.fitting import Fit
from polylogit.table import Array
from polylogit.trust.coverage import TrueClassCounts


def score_held_out(probabilities: Array, labels: Array, weights: Array) -> dict[str, Any]:
    return {"coverage": TrueClassCounts.of(probabilities, labels, weights)}


def sections(encoder: Encoder, fit: Fit) -> dict[str, Any]:
    """Fields of the metadata."""
    return {
        "means": fit.means[: encoder.dense_width].tolist(),
        "sparse_means": {
            column.name: fit.means[terms].tolist()
            for column, terms in zip(encoder.columns, encoder.places, strict=True)
            if column.sparse and not isinstance(column, Text)
        },
        "coverage": fit.held_out["coverage"].section() if fit.held_out else None,
    }
