"""SageMaker's /ping and /invocations: CSV, JSON, JSON Lines or npy, in and out."""

import orjson

from polylogit.errors import quoted
from polylogit.schema.shapes import RawRows
from polylogit_service.bodies import CSV, NPY, is_json, read_json, read_npy, write_npy
from polylogit_service.csvbody import read_csv
from polylogit_service.fastjson import read_instances
from polylogit_service.inference import OBJECT_COST, Result
from polylogit_service.messages import Refusal, Reply, Request
from polylogit_service.protocols import catalog, instances, mlflow, native
from polylogit_service.routes import Inference, Lookup

JSON_LINES = ("application/jsonlines", "application/jsonl", "application/x-ndjson")
_REPLY_TYPES = frozenset({"application/json", CSV, NPY, *JSON_LINES})


def decode(request: Request) -> RawRows:
    media_type = request.head.media_type
    if is_json(media_type):
        return _from_json(request)
    if media_type in JSON_LINES:
        return _from_lines(request)
    if media_type == CSV:
        return read_csv(request)
    if media_type == NPY:
        return read_npy(request)
    known = f"application/json, {JSON_LINES[0]}, {CSV} or {NPY}"
    raise Refusal(415, f"the Content-Type must be {known}, not {quoted(media_type)}")


def _from_json(request: Request) -> RawRows:
    rows = read_instances(request)
    if rows is not None:
        return rows
    document = read_json(request, request.body)
    if not isinstance(document, list):
        return mlflow.read_body(request, document)
    # SageMaker's JSONSerializer sends an array as it is: the rows, or the values of one row.
    several_columns = len(request.model.schema.used) > 1
    is_one_row = several_columns and document and not isinstance(document[0], list | dict)
    return instances.from_rows(request, [document] if is_one_row else document)


def _from_lines(request: Request) -> RawRows:
    request.spend(request.body.count(b"\n") * 3 * OBJECT_COST)
    rows = []
    for line in filter(bytes.strip, request.body.split(b"\n")):
        try:
            rows.append(read_json(request, line))
        except Refusal as refusal:
            raise Refusal(refusal.status, f"row {len(rows)}: {refusal}") from None
        if len(rows) > request.head.settings.max_rows:
            raise Refusal(413, f"there are over {len(rows) - 1} rows, which is the limit: split the request")
    return instances.from_rows(request, rows)


def encode(request: Request, result: Result) -> Reply:
    accepted = (item.partition(";")[0].strip() for item in request.head.headers.get("accept", "").split(","))
    media_type = next(filter(_REPLY_TYPES.__contains__, map(str.lower, accepted)), "application/json")
    if media_type == "application/json":
        return instances.encode(request, result)
    if media_type == NPY:
        return Reply(write_npy(result.probabilities), (("content-type", NPY),))
    rows = orjson.dumps(result.probabilities, None, orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    lines = rows and rows.replace(b"],", b"]\n") + b"\n"
    return Reply(
        lines.translate(None, b"[]") if media_type == CSV else lines, (("content-type", media_type),)
    )


ROUTES = [
    Inference(
        path="/invocations",
        summary="SageMaker and MLflow: predict with the default model",
        decode=decode,
        encode=encode,
        request_schema=mlflow.InvocationsRequest,
        reply_schema=instances.PredictionsReply,
        consumes=(CSV, NPY, JSON_LINES[0]),
        produces=(CSV, NPY, JSON_LINES[0]),
        example=native.example,
    ),
    Lookup(path="/ping", summary="SageMaker: can it take requests?", answer=catalog.ready, public=True),
    Lookup(path="/health", summary="MLflow: can it take requests?", answer=catalog.ready, public=True),
]
