"""The one step from rows to labels and all else that can be asked, for Python, commands and HTTP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.artifact.embedder import TextEmbedder
from polylogit.errors import RowError
from polylogit.metrics.certainty import least_certainty
from polylogit.metrics.coverage import label_sets
from polylogit.runtime.explanations import Explanations
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.question import Question
from polylogit.runtime.row_warnings import in_row_order
from polylogit.schema.batches import RawRows, ValidatedBatch
from polylogit.schema.decision import decide
from polylogit.schema.schema import Schema
from polylogit.values.table import Array


@dataclass(slots=True)
class Answer:
    """To N rows. A class is given as its place among the model's. What was not asked for is None."""

    inputs: ValidatedBatch
    probabilities: Array  # float32 [N, classes]
    chosen: Array  # [N]
    top: Array | None = None  # [N, top_k], the likeliest first
    sets: list[list[Any]] | None = None  # of labels
    explanations: Explanations | None = None
    abstained: Array | None = None  # bool [N]

    def extras(self, labels: Array) -> dict[str, list[Any]]:
        """What was asked beside the labels, as plain data with an item for each row. `labels` are objects."""
        extras: dict[str, list[Any]] = {}
        if self.top is not None:
            rows = zip(labels[self.top], np.take_along_axis(self.probabilities, self.top, 1), strict=True)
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


def answer(predictor: Predictor, rows: RawRows, question: Question) -> Answer:
    return answer_bound(predictor, validate(predictor, rows, question), question)


def validate(predictor: Predictor, rows: RawRows, question: Question) -> ValidatedBatch:
    inputs = predictor.schema.validate(rows)
    if question.strict and inputs.warnings:
        raise inputs.warnings[0]
    if unfamiliar := predictor.familiarity.warnings(inputs):
        inputs.warnings = in_row_order(inputs.warnings, unfamiliar)
    return inputs


def answer_bound(predictor: Predictor, inputs: ValidatedBatch, question: Question) -> Answer:
    metadata = predictor.metadata
    rule = metadata.rule_given(question.threshold)

    unknown_texts: Sequence[RowError] = ()
    if predictor.embedder:
        inputs = predictor.embedded(inputs)
    if isinstance(predictor.embedder, TextEmbedder):
        unknown_texts = predictor.familiarity.embedding_warnings(inputs)
        cut = _cut_texts(inputs, predictor.schema, predictor.embedder.pretrained.most_tokens)
        inputs.warnings = in_row_order(inputs.warnings, unknown_texts, cut)
    probabilities = predictor.probabilities(inputs)

    found = Answer(inputs, probabilities, decide(probabilities, rule))
    if question.top_k is not None:
        found.top = np.argsort(-probabilities, axis=1, kind="stable")[:, : question.top_k]
    if question.coverage is not None:
        cutoffs = predictor.set_cutoffs(float(question.coverage))
        found.sets = label_sets(metadata.classes, probabilities, found.chosen, cutoffs)
    if question.explain is not None or question.toward is not None:
        explainer = predictor.explainer
        found.explanations = explainer.explain(inputs, found.chosen, question.contributions, question.toward)
    if question.abstain is not None:
        found.abstained = probabilities.max(axis=1) < least_certainty(metadata.certainty, question.abstain)
        unfamiliar = [*predictor.familiarity.warnings(inputs), *unknown_texts]
        found.abstained[[each.row for each in unfamiliar]] = True
    return found


def _cut_texts(inputs: ValidatedBatch, schema: Schema, most_tokens: int) -> list[RowError]:
    assert inputs.embedded is not None
    problem = f"the text is longer than the {most_tokens:,} tokens that the encoder reads"
    places = np.argwhere(inputs.embedded["is_cut"]).tolist()
    return [RowError(row, schema.texts[place], problem, code="text_cut") for row, place in places]
