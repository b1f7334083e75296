"""SageMaker's and MLflow's routes. Both predict at /invocations, in CSV, JSON, JSON Lines or npy."""

from collections import Counter
from functools import partial
from io import BytesIO
from typing import Any

from pydantic import Field, StrictInt

from polylogit.errors import DataError, RowError, quoted
from polylogit.schema.batches import RawRows
from polylogit.schema.schema import Schema
from polylogit_service.codecs import picture_body, tabular
from polylogit_service.codecs.json_body import Document, JsonShape, json_reply, nan_error, read_json, validate
from polylogit_service.codecs.media import (
    CSV,
    IMAGE,
    JSON,
    JSON_LINES,
    JSON_LINES_NAMES,
    MULTIPART,
    NPY,
    by_accept,
    by_content_type,
    content_type_header,
)
from polylogit_service.codecs.tabular import warning_header
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer, one_by_one
from polylogit_service.engine.result import Result, to_json
from polylogit_service.errors import Unreadable
from polylogit_service.models.loader import worker_count
from polylogit_service.models.served_model import ModelKey
from polylogit_service.protocols import catalog, instances, native
from polylogit_service.protocols.routes import Codec, Formats, InfoRoute, PredictRoute, Replica
from polylogit_service.reply_size import TEXT_PROBABILITY
from polylogit_service.settings import SAGEMAKER_LARGEST_PAYLOAD, SHORTEST_ROW_BYTES


class SplitFrame(JsonShape):
    columns: list[str | StrictInt] | None = Field(None, description="Without them, the model's order.")
    data: list[list[Any]]


class InvocationsRequest(JsonShape):
    """Exactly one of these."""

    dataframe_split: SplitFrame | None = None
    dataframe_records: list[dict[str, Any]] | None = None
    instances: list[Any] | None = Field(None, description="The rows, as for /predict.")
    inputs: list[Any] | dict[str, Any] | None = Field(
        None, description="The rows, or a list for each column."
    )


def _read_mlflow_body(schema: Schema, document: Document) -> RawRows:
    """Return the rows of a JSON object in one of the forms of MLflow's scoring server."""
    body = validate(InvocationsRequest, document.value)
    key = instances.sole_key(body)
    if not key.startswith("dataframe"):
        return document.finite(schema, instances.from_inputs(schema, getattr(body, key)))
    # NaN is let through: `json.dumps(frame.to_dict(...))` makes these bodies, and writes a missing value so.
    if body.dataframe_split:
        return _from_split(body.dataframe_split, schema.names)
    return body.dataframe_records or []


def _from_split(frame: SplitFrame, known: list[str]) -> RawRows:
    """Return the rows of a data frame in pandas' `split` orientation."""
    given = frame.columns
    # A frame that was made from an array has its columns numbered from 0.
    if given is None or (given == list(range(len(given))) and "0" not in known):
        return frame.data
    names = list(map(str, given))
    if len(set(names)) < len(names):
        twice = min(name for name, count in Counter(names).items() if count > 1)
        raise DataError(f"`columns` has {quoted(twice)} twice", code="invalid_body", column=twice)
    for index, row in enumerate(frame.data):
        if len(row) != len(names):
            raise RowError(index, None, f"expected {len(names)} values, as in `columns`, got {len(row)}")
    return [dict(zip(names, row, strict=True)) for row in frame.data]


class ExecutionParameters(JsonShape):
    MaxConcurrentTransforms: int
    BatchStrategy: str
    MaxPayloadInMB: int


def codec(formats: Formats, options: QueryOptions) -> Codec:
    readers = by_content_type(formats.content_type, _READERS)
    return readers, _WRITERS[by_accept(formats.accept, list(_WRITERS))]


def read(request: Request) -> RawRows:
    document = read_json(request.body, request.options.limits.depth)
    rows = document.value
    schema = request.model.schema
    if not isinstance(rows, list):
        return _read_mlflow_body(schema, document)
    # SageMaker's JSONSerializer sends an array as it is: the rows, or the values of one row.
    if rows and not isinstance(rows[0], list | dict):
        is_pixels = schema.is_picture and not isinstance(rows[0], str)
        if is_pixels or len(schema.used) > 1:
            rows = [rows]
    return document.finite(schema, instances.from_rows(schema, rows))


def read_lines(request: Request) -> RawRows:
    """Return the rows of a JSON Lines body."""
    limits = request.options.limits
    documents: list[Document] = []
    for line in filter(bytes.strip, BytesIO(request.body)):
        if len(documents) == limits.rows:
            raise limits.too_many_rows()
        try:
            documents.append(read_json(line, limits.depth))
        except Unreadable as error:
            row = len(documents)
            raise Unreadable(f"row {row}: ", *error.parts, code=error.code, row=row) from None
    schema = request.model.schema
    rows = instances.from_rows(schema, [each.value for each in documents])
    if any(each.has_nan for each in documents):
        raise nan_error(schema, rows)
    return rows


def write_lines(media_type: str, result: Result) -> Reply:
    """Write a row's probabilities on each line: as a JSON list or, without the brackets, as CSV."""
    lines = to_json(result.probabilities)[1:-1].replace(b"],", b"]\n")
    if lines:
        lines += b"\n"
    if media_type == CSV:
        lines = lines.translate(None, b"[]")
    return Reply(lines, content_type_header(media_type) + warning_header(result))


_READERS = {
    JSON: native.json_readers(read),
    JSON_LINES: (Reader(read_lines, ParserSpeed.CELLS),),
    CSV: (tabular.CSV_READER,),
    NPY: (tabular.NPY_READER,),
    **picture_body.READERS,
}


def _lines_writer(media_type: str) -> Writer:
    return Writer(partial(one_by_one, partial(write_lines, media_type)), TEXT_PROBABILITY)


_WRITERS = {
    JSON: instances.PREDICTIONS,
    CSV: _lines_writer(CSV),
    **{name: _lines_writer(name) for name in JSON_LINES_NAMES},
    NPY: tabular.NPY_WRITER,
}


def execution_parameters(replica: Replica, key: ModelKey) -> Reply:
    """Say how a batch transform should split a file, unless its job says otherwise."""
    settings = replica.settings
    fitting = min(settings.max_body, settings.max_rows * SHORTEST_ROW_BYTES) >> 20
    megabytes = min(max(1, fitting), SAGEMAKER_LARGEST_PAYLOAD)
    # SageMaker's limit is on all the requests that are under way, together.
    concurrent = min(worker_count(settings), SAGEMAKER_LARGEST_PAYLOAD // megabytes)
    return json_reply(
        {"MaxConcurrentTransforms": concurrent, "BatchStrategy": "MULTI_RECORD", "MaxPayloadInMB": megabytes}
    )


ROUTES = [
    PredictRoute(
        path="/invocations",
        summary="SageMaker and MLflow: predict with the default model",
        codec=codec,
        request_shape=InvocationsRequest,
        reply_shape=instances.PredictionsReply,
        consumes=(CSV, NPY, JSON_LINES, IMAGE, MULTIPART),
        produces=(CSV, NPY, JSON_LINES),
        example=native.example,
    ),
    InfoRoute(
        path="/execution-parameters",
        summary="SageMaker: how should a batch transform split its files?",
        answer=execution_parameters,
        reply_shape=ExecutionParameters,
        public=True,
    ),
    InfoRoute(path="/ping", summary="SageMaker: can it take requests?", answer=catalog.ready, public=True),
    InfoRoute(path="/health", summary="MLflow: can it take requests?", answer=catalog.ready, public=True),
]
