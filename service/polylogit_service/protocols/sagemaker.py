"""SageMaker's routes. /invocations takes and gives CSV, JSON, JSON Lines or npy."""

from functools import partial
from io import BytesIO

from polylogit.schema.shapes import RawRows
from polylogit_service.codecs import csv_body, npy, pictures
from polylogit_service.codecs.json_body import Document, JsonShape, json_reply, nan_error, read_json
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
    typed,
)
from polylogit_service.codecs.warning_header import warning_header
from polylogit_service.engine.options import Options
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer, one_by_one
from polylogit_service.engine.result import Result, to_json
from polylogit_service.errors import Unreadable
from polylogit_service.models.loader import worker_count
from polylogit_service.models.served import ModelKey
from polylogit_service.protocols import catalog, instances, mlflow, native
from polylogit_service.protocols.routes import Codec, Formats, InfoRoute, PredictRoute, Replica
from polylogit_service.reply_size import TEXT_PROBABILITY
from polylogit_service.settings import SAGEMAKER_LARGEST_PAYLOAD, SHORTEST_ROW_BYTES


class ExecutionParameters(JsonShape):
    MaxConcurrentTransforms: int
    BatchStrategy: str
    MaxPayloadInMB: int


def codec(formats: Formats, options: Options) -> Codec:
    readers = by_content_type(formats.content_type, _READERS)
    return readers, _WRITERS[by_accept(formats.accept, list(_WRITERS))]


def read(request: Request) -> RawRows:
    document = read_json(request.body, request.options.limits.depth)
    rows = document.value
    schema = request.model.schema
    if not isinstance(rows, list):
        return mlflow.read_body(schema, document)
    # SageMaker's JSONSerializer sends an array as it is: the rows, or the values of one row.
    is_wide = len(schema.used) > 1 or (schema.is_picture and rows and not isinstance(rows[0], str))
    if is_wide and rows and not isinstance(rows[0], list | dict):
        rows = [rows]
    return document.finite(schema, instances.from_rows(schema, rows))


def read_lines(request: Request) -> RawRows:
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
    """A row's probabilities on each line: as a JSON list or, without the brackets, as CSV."""
    rows = to_json(result.probabilities)[1:-1]
    lines = rows and rows.replace(b"],", b"]\n") + b"\n"
    if media_type == CSV:
        lines = lines.translate(None, b"[]")
    return Reply(lines, typed(media_type) + warning_header(result))


_READERS = {
    JSON: native.json_readers(read),
    JSON_LINES: (Reader(read_lines, ParserSpeed.CELLS),),
    CSV: (csv_body.READER,),
    NPY: (npy.READER,),
    **pictures.READERS,
}
_WRITERS = {
    JSON: instances.PREDICTIONS,
    **{
        name: Writer(partial(one_by_one, partial(write_lines, name)), TEXT_PROBABILITY)
        for name in (CSV, *JSON_LINES_NAMES)
    },
    NPY: npy.WRITER,
}


def execution_parameters(replica: Replica, key: ModelKey) -> Reply:
    """How a batch transform should split a file, unless its job says otherwise."""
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
        request_shape=mlflow.InvocationsRequest,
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
