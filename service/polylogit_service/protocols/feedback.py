"""Feedback: rows with their true labels. Each version predicts the rows, and is scored on them."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, WithJsonSchema

from polylogit.errors import DataError, RowError, listed, quoted
from polylogit.metrics.scores import Scores
from polylogit.schema.batches import RawRows
from polylogit.schema.labels import Label
from polylogit_service.codecs.json_body import JsonShape, read_json, validate
from polylogit_service.codecs.media import JSON, by_content_type
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer
from polylogit_service.engine.result import Result
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols.native import PredictRequest
from polylogit_service.protocols.routes import Codec, FeedbackRoute, Formats
from polylogit_service.reply_size import BINARY_PROBABILITY

# `_text` checks each one, so that an error names its row.
GivenLabel = Annotated[Any, WithJsonSchema({"type": ["string", "number", "boolean"]})]


class FeedbackRequest(PredictRequest):
    labels: list[GivenLabel] = Field(description="The true class of each row.")


class FeedbackReply(JsonShape):
    model: str
    rows: int
    versions: list[str] = Field(description="Those that scored the rows.")
    refused: dict[str, str] = Field(description="Why any other version could not take them.")


class ScoredReply(Reply, kw_only=True):
    """One version's scores, which are counted and never sent."""

    scores: Scores
    unknown: dict[str, int]  # the first row of each label that is none of its classes


def codec(formats: Formats, options: QueryOptions) -> Codec:
    """Return the reader and a placeholder writer, which the reader replaces once it has the labels."""
    readers = by_content_type(formats.content_type, {JSON: (Reader(read, ParserSpeed.VALUES),)})
    return readers, _writer([])


def read(request: Request) -> RawRows:
    document = read_json(request.body, request.options.limits.depth)
    body = validate(FeedbackRequest, document.value)
    rows = document.finite(request.model.schema, body.instances)
    if len(body.labels) != len(rows):
        raise DataError(
            f"there are {len(rows):,} instances and {len(body.labels):,} labels: give one each",
            code="invalid_body",
        )
    request.writer = _writer(body.labels)
    return rows


def _writer(labels: list[Any]) -> Writer:
    """Return a writer that scores against these labels.

    No two requests share one, so it sees one at a time.
    """
    return Writer(partial(_score, labels), BINARY_PROBABILITY, names_classes=True)


def _score(labels: list[Any], result: Result) -> list[Reply]:
    model = result.model
    indices = {}
    unknown = {}
    texts = [_text(row, label) for row, label in enumerate(labels)]
    for row, text in enumerate(texts):
        if text not in indices:
            indices[text] = model.class_finder.index(text)
            if indices[text] < 0:
                unknown[text] = row
    true_classes = np.array([indices[text] for text in texts], int)
    scores = Scores.of(result.probabilities, true_classes, rule=model.predictor.metadata.rule)
    return [ScoredReply(b"", (), scores=scores, unknown=unknown)]


def _text(row: int, label: object) -> str:
    if not isinstance(label, Label):
        raise RowError(row, None, f"its label must be a class, not {quoted(label)}", code="unknown_label")
    return str(label).encode(errors="backslashreplace").decode()  # JSON can hold half of a surrogate pair


def check_labels(scored: dict[ServedModel, ScoredReply], live: ServedModel) -> None:
    """Refuse a label that no version has. One that only some versions lack counts as their wrong answer."""
    for label, row in scored[live].unknown.items():
        if all(label in each.unknown for each in scored.values()):
            classes = listed(live.predictor.classes)
            raise RowError(
                row,
                None,
                f"the label {quoted(label)} is not a class. The classes are {classes}",
                code="unknown_label",
            )


def example(model: ServedModel) -> object:
    return {"instances": [model.schema.example()], "labels": model.predictor.classes[:1]}


ROUTES = [
    FeedbackRoute(
        path="/models/{name}/feedback",
        summary="Score every version on rows whose labels are known",
        codec=codec,
        request_shape=FeedbackRequest,
        reply_shape=FeedbackReply,
        example=example,
    )
]
