"""The one step from rows to labels, top classes, sets, explanations and abstentions.

Python, the commands and the service all take it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.artifact.embedder import TextEmbedder
from polylogit.errors import RowError
from polylogit.metrics.uncertainty import label_sets, min_confidence
from polylogit.runtime.explanations import Explanations
from polylogit.runtime.predict_options import PredictOptions, check_predict_option
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import in_row_order
from polylogit.schema.batches import RawRows, ValidatedBatch
from polylogit.schema.decision import decide
from polylogit.schema.schema import Schema
from polylogit.values.table import Array


@dataclass(slots=True)
class Prediction:
    """The results for N rows. Classes are given as indices, and what was not asked for is None."""

    inputs: ValidatedBatch
    probabilities: Array  # float32 [N, classes]
    chosen: Array  # [N]
    top: Array | None = None  # [N, top_k], the likeliest first
    sets: list[list[Any]] | None = None  # each row's labels
    explanations: Explanations | None = None
    abstained: Array | None = None  # bool [N]

    def extras(self, labels: Array) -> dict[str, list[Any]]:
        """Return the optional results as lists with an item for each row.

        `labels` holds the model's classes, as an array of objects.
        """
        extras: dict[str, list[Any]] = {}
        if self.top is not None:
            top_probabilities = np.take_along_axis(self.probabilities, self.top, 1)
            rows = zip(labels[self.top], top_probabilities, strict=True)
            extras["top"] = [
                [{"label": label, "probability": value} for label, value in zip(*row, strict=True)]
                for row in rows
            ]
        if self.sets is not None:
            extras["sets"] = self.sets
        if self.explanations is not None:
            extras["explanations"] = self.explanations.records()
        if self.abstained is not None:
            extras["abstained"] = self.abstained.tolist()
        return extras


def predict_rows(predictor: Predictor, rows: RawRows, options: PredictOptions) -> Prediction:
    """Validate the rows, and predict them."""
    return predict_validated(predictor, validate_rows(predictor, rows, options), options)


def validate_rows(predictor: Predictor, rows: RawRows, options: PredictOptions) -> ValidatedBatch:
    """Match rows to the model's columns, check their cells, and warn of values out of range."""
    inputs = predictor.schema.validate(rows)
    if options.strict and inputs.warnings:
        raise inputs.warnings[0]
    if unfamiliar := predictor.range_check.warnings(inputs):
        inputs.warnings = in_row_order(inputs.warnings, unfamiliar)
    return inputs


def predict_validated(predictor: Predictor, inputs: ValidatedBatch, options: PredictOptions) -> Prediction:
    """Predict rows that `validate_rows` has returned."""
    metadata = predictor.metadata
    rule = metadata.rule_given(options.threshold)

    unknown_texts: Sequence[RowError] = ()
    if predictor.embedder:
        inputs = predictor.embedded(inputs)
    if isinstance(predictor.embedder, TextEmbedder):
        unknown_texts = predictor.range_check.embedding_warnings(inputs)
        truncations = _truncation_warnings(
            inputs, predictor.schema, predictor.embedder.pretrained.most_tokens
        )
        inputs.warnings = in_row_order(inputs.warnings, unknown_texts, truncations)
    probabilities = predictor.probabilities(inputs)

    prediction = Prediction(inputs, probabilities, decide(probabilities, rule))
    if options.top_k is not None:
        prediction.top = np.argsort(-probabilities, axis=1, kind="stable")[:, : options.top_k]
    if options.coverage is not None:
        check_predict_option("coverage", options.coverage)
        cutoffs = predictor.set_cutoffs(float(options.coverage))
        prediction.sets = label_sets(metadata.classes, probabilities, prediction.chosen, cutoffs)
    if options.explain is not None or options.toward is not None:
        explainer = predictor.explainer
        prediction.explanations = explainer.explain(
            inputs, prediction.chosen, options.contributions, options.toward
        )
    if options.abstain is not None:
        check_predict_option("abstain", options.abstain)
        prediction.abstained = probabilities.max(axis=1) < min_confidence(metadata.certainty, options.abstain)
        unfamiliar = [*predictor.range_check.warnings(inputs), *unknown_texts]
        prediction.abstained[[warning.row for warning in unfamiliar]] = True
    return prediction


def _truncation_warnings(inputs: ValidatedBatch, schema: Schema, max_tokens: int) -> list[RowError]:
    assert inputs.embedded is not None
    problem = f"the text is longer than the {max_tokens:,} tokens that the encoder reads"
    truncated = np.argwhere(inputs.embedded["is_cut"]).tolist()
    return [RowError(row, schema.texts[text], problem, code="text_cut") for row, text in truncated]
