"""polylogit's own prediction API: JSON, CSV, npy or pictures in, and JSON or npy out."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

import orjson
from pydantic import Field, WithJsonSchema

from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import warning_record
from polylogit.schema.batches import RawRows
from polylogit.schema.labels import Label
from polylogit_service.codecs import json_matrix, json_records, picture_body, tabular
from polylogit_service.codecs.json_body import JSON_HEADERS, JsonShape, read_json, validate
from polylogit_service.codecs.media import CSV, IMAGE, JSON, MULTIPART, NPY, by_accept, by_content_type
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer
from polylogit_service.engine.result import Result
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols.routes import Codec, Formats, PredictRoute
from polylogit_service.reply_size import json_probability_bytes

# What a row must hold depends on the model, so the predictor checks that.
RequestRow = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "array", "items": {}}, {"type": "object"}]})]


class PredictRequest(JsonShape):
    instances: list[RequestRow] = Field(
        description="The rows: each a list of values in column order, or a record. null is a missing value."
    )


class Candidate(JsonShape):
    label: Label
    probability: float


class RowWarning(JsonShape):
    code: str = Field(description="The kind of warning, such as `unseen_category`. It is stable.")
    row: int
    column: str | None
    message: str


class Contribution(JsonShape):
    feature: str = Field(description="A column, a pair, a pixel, a LIBSVM index, or `column=word`.")
    value: float
    cell: Any = Field(
        description="The row's number, date or level there, or a list of two for a pair; else null."
    )


class Explanation(JsonShape):
    """`baseline`, the contributions and `rest` sum to the log-odds of `label` against `against`."""

    label: Label
    against: Label = Field(description="The best other class.")
    baseline: float = Field(description="The log-odds at the training mean, with any text empty.")
    contributions: list[Contribution] = Field(description="The largest first.")
    rest: float = Field(description="The sum of the contributions that are not listed.")


class PredictReply(JsonShape):
    model: str
    version: str
    classes: list[Label] | None = Field(None, description="The order of the probabilities. Not with `top_k`.")
    labels: list[Label] = Field(description="The predicted class of each row.")
    probabilities: list[list[float]] | None = Field(None, description="One list a row. Not with `top_k`.")
    top: list[list[Candidate]] | None = Field(None, description="With `top_k`: each row's likeliest classes.")
    sets: list[list[Label]] | None = Field(None, description="With `coverage`: each row's plausible labels.")
    explanations: list[Explanation] | None = Field(None, description="With `explain` or `toward`.")
    abstained: list[bool] | None = Field(None, description="With `abstain`: which rows to hand to a person.")
    warnings: list[RowWarning] | None = Field(
        None, description="Unseen categories and unfamiliar cells, if any."
    )


def codec(formats: Formats, options: QueryOptions) -> Codec:
    readers = by_content_type(formats.content_type, _READERS)
    if by_accept(formats.accept, (JSON, NPY), favourite=NPY) == NPY:
        return readers, tabular.NPY_WRITER
    return readers, Writer(write, json_probability_bytes(options.predict_options), names_classes=True)


def json_readers(general: Callable[[Request], RawRows]) -> tuple[Reader, ...]:
    """Return the fast readers of `{"instances": ROWS}`, and then a protocol's own for whatever they leave."""
    return (
        json_matrix.READER,
        picture_body.JSON_READER,
        json_records.READER,
        Reader(general, ParserSpeed.VALUES),
    )


def read(request: Request) -> RawRows:
    document = read_json(request.body, request.options.limits.depth)
    return document.finite(request.model.schema, validate(PredictRequest, document.value).instances)


_READERS = {
    JSON: json_readers(read),
    CSV: (tabular.CSV_READER,),
    NPY: (tabular.NPY_READER,),
    **picture_body.READERS,
}


def write(result: Result) -> list[Reply]:
    """Join each reply from JSON that the whole batch has formatted at once."""
    model = result.model
    added = result.additions_json(additions)
    if "top" in result.extras:
        opening = _opening(model.name, model.version, b"")
        parts = zip(result.labels_json(), added, strict=True)
        return [Reply(b"".join((opening, labels, more, b"}")), JSON_HEADERS) for labels, more in parts]
    opening = _opening(model.name, model.version, model.derived[_classes_member])
    return [
        Reply(b"".join((opening, labels, b',"probabilities":', probabilities, more, b"}")), JSON_HEADERS)
        for labels, probabilities, more in zip(
            result.labels_json(), result.probabilities_json(), added, strict=True
        )
    ]


@lru_cache(maxsize=1024)
def _opening(name: str, version: str, classes: bytes) -> bytes:
    """Return the start of a reply, up to its labels."""
    return b'{"model":%b,"version":%b,%b"labels":' % (orjson.dumps(name), orjson.dumps(version), classes)


def _classes_member(predictor: Predictor) -> bytes:
    return b'"classes":%b,' % orjson.dumps(predictor.classes)


def additions(result: Result) -> dict[str, Any]:
    """Return what one request's reply has beside the probabilities and labels."""
    if result.warnings:
        return {**result.extras, "warnings": list(map(warning_record, result.warnings))}
    return result.extras


def example(model: ServedModel) -> object:
    return {"instances": [model.schema.example()]}


def _route(path: str, summary: str) -> PredictRoute:
    return PredictRoute(
        path=path,
        summary=summary,
        codec=codec,
        request_shape=PredictRequest,
        reply_shape=PredictReply,
        consumes=(CSV, NPY, IMAGE, MULTIPART),
        produces=(NPY,),
        example=example,
    )


ROUTES = [
    _route("/predict", "Predict with the default model"),
    _route("/models/{name}/predict", "Predict with a model's live version, or its canary"),
    _route("/models/{name}/versions/{version}/predict", "Predict with one version of a model"),
]
