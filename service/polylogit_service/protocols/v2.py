"""Inference in the Open Inference Protocol (KServe V2, Triton) over REST, with its binary tensors."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import Field, ValidationError

from polylogit.errors import quoted
from polylogit.schema.shapes import RawRows
from polylogit.table import Array
from polylogit_service import fastjson
from polylogit_service.bodies import read_json, validate
from polylogit_service.inference import Result
from polylogit_service.messages import Refusal, Reply, Request, json_reply
from polylogit_service.protocols import v2_signature
from polylogit_service.protocols.instances import additions
from polylogit_service.protocols.v2_tensors import DTYPES, Input, InputParameters, read_tensors, to_bytes
from polylogit_service.routes import Inference, Schema

JSON_LENGTH = "inference-header-content-length"
BINARY = "application/octet-stream"
LONGEST_REMEMBERED = 2048  # bytes of JSON


class OutputParameters(Schema):
    binary_data: bool | None = None
    classification: Literal[0] = Field(0, description="Not supported: ask for `label`, or use `top_k`.")


class RequestedOutput(Schema):
    name: Literal["probabilities", "label"]
    parameters: OutputParameters | None = None


class InferParameters(Schema):
    binary_data_output: bool = False


class InferRequest(Schema):
    id: str | None = None
    inputs: list[Input] = Field(min_length=1)
    outputs: list[RequestedOutput] | None = Field(None, max_length=2, description="By default, both.")
    parameters: InferParameters | None = None


class Output(Schema):
    name: str
    datatype: str
    shape: list[int]
    data: list[float] | list[str]


class InferReply(Schema):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]
    parameters: dict[str, str] | None = Field(None, description="`warnings` and what options add, as JSON.")


_BOTH = (RequestedOutput.model_construct(name="probabilities"), RequestedOutput.model_construct(name="label"))


def decode(request: Request) -> RawRows:
    body, length = request.body, _json_length(request)
    if length is None:
        matrix = _plain_matrix(request)
        if matrix is not None:
            return matrix
        length = len(body)
    elif length == 0:
        return _raw_tensor(request)
    text = body[:length]
    request.context = asked = _plain(text) or validate(InferRequest, read_json(request, text))
    arrays = read_tensors(request, asked.inputs, memoryview(body)[length:])
    return v2_signature.as_batch(request, asked.inputs, arrays)


def _json_length(request: Request) -> int | None:
    given = request.head.headers.get(JSON_LENGTH)
    if given is None:
        return None
    if not (given.isdecimal() and len(given) < 12):
        raise Refusal(400, f"Inference-Header-Content-Length must be a number of bytes, not {quoted(given)}")
    if int(given) > len(request.body):
        raise Refusal(
            400,
            f"the body is truncated: Inference-Header-Content-Length is {given}, "
            f"and it has {len(request.body)} bytes",
        )
    return int(given)


def _plain(text: bytes) -> InferRequest | None:
    """A short, valid request that holds no values. A client sends the same one over and over."""
    return _remembered(text) if len(text) <= LONGEST_REMEMBERED else None


@lru_cache(maxsize=256)
def _remembered(text: bytes) -> InferRequest | None:
    try:
        asked = InferRequest.model_validate_json(text)
    except ValidationError:
        return None
    return None if any(tensor.data for tensor in asked.inputs) else asked


def _plain_matrix(request: Request) -> Array | None:
    """The fast way, for `features` as floats: cut its numbers out, and read them straight into a buffer.

    As in `fastjson`, whatever is not plainly valid gives None, and is then read in the ordinary way.
    """
    body = request.body
    start = body.find(b"[", body.find(b'"data"'))
    if start < 0 or not request.model.schema.all_numbers:
        return None
    request.spend(len(body) * fastjson.COST)
    # The list ends at the last bracket before its object does, or before the next key.
    brace = body.find(b"}", start)
    quote = body.find(b'"', start, brace)
    stop = body.rfind(b"]", start, brace if quote < 0 else quote) + 1
    asked = _plain(b"%b[]%b" % (body[:start], body[stop:])) if stop else None
    if asked is None or len(asked.inputs) != 1:
        return None
    tensor, numbers = asked.inputs[0], body[start:stop]
    shape = tensor.shape
    if (
        tensor.name != v2_signature.FEATURES
        or tensor.datatype not in ("FP32", "FP64")
        or tensor.data is None
        or (tensor.parameters and tensor.parameters.binary_data_size is not None)
        or len(shape) != 2
    ):
        return None
    try:
        rows = fastjson.parse(numbers)
        values = rows.as_buffer(of_type="d")
        # `as_buffer` flattens anything, so it takes these checks to know that the list was flat or a matrix.
        if not fastjson.has_lists(numbers, 1) and not (
            len(rows) == shape[0]
            and fastjson.has_lists(numbers, 1 + shape[0])
            and all(len(row) == shape[1] for row in rows)
        ):
            return None
    except fastjson.NOT_PLAIN:
        return None
    if not 0 < values.size == 8 * shape[0] * shape[1]:
        return None
    request.context = asked
    return np.ndarray(shape, DTYPES["FP64"], values)


def _raw_tensor(request: Request) -> RawRows:
    """A body with no JSON is the model's only input, as its metadata describes it."""
    described, size = v2_signature.inputs(request.model), len(request.body)
    if len(described) > 1 or described[0]["datatype"] == "BYTES":
        raise Refusal(400, "Inference-Header-Content-Length can be 0 only for a model with one numeric input")
    name, datatype, (_, width) = described[0].values()
    row_bytes = width * DTYPES[datatype].itemsize
    if size % row_bytes:
        raise Refusal(400, f"the tensor is truncated: a row takes {row_bytes} bytes, and the body has {size}")
    parameters = InputParameters(binary_data_size=size)
    inputs = [Input(name=name, datatype=datatype, shape=[size // row_bytes, width], parameters=parameters)]
    request.context = InferRequest(inputs=inputs, parameters=InferParameters(binary_data_output=True))
    return v2_signature.as_batch(request, inputs, read_tensors(request, inputs, memoryview(request.body)))


def encode(request: Request, result: Result) -> Reply:
    asked: InferRequest = request.context
    model = request.model
    outputs: list[dict[str, Any]] = []
    binary: list[bytes] = []
    by_default = asked.parameters is not None and asked.parameters.binary_data_output
    for wanted in asked.outputs or _BOTH:
        values: Any
        if wanted.name == "label":
            values, datatype, shape = result.labels, v2_signature.label_datatype(model), (request.rows,)
        else:
            values, datatype, shape = result.probabilities.ravel(), "FP32", result.probabilities.shape
        output: dict[str, Any] = {"name": wanted.name, "datatype": datatype, "shape": shape}
        own = wanted.parameters.binary_data if wanted.parameters else None
        if by_default if own is None else own:
            binary.append(to_bytes(values, datatype))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = values
        outputs.append(output)
    document: dict[str, Any] = {"model_name": model.name, "model_version": model.version, "outputs": outputs}
    if asked.id is not None:
        document["id"] = asked.id
    if result.warnings or result.extras:  # the protocol's parameters hold no lists or objects
        document["parameters"] = {
            key: orjson.dumps(value, None, orjson.OPT_SERIALIZE_NUMPY).decode()
            for key, value in additions(result).items()
        }
    reply = json_reply(document)
    if not binary:
        return reply
    headers = (("content-type", BINARY), (JSON_LENGTH, str(len(reply.body))))
    return Reply(b"".join([reply.body, *binary]), headers)


ROUTES = [
    Inference(
        path=f"/v2/models/{model}/infer",
        summary=f"Open Inference Protocol: infer with {which}",
        decode=decode,
        encode=encode,
        request_schema=InferRequest,
        reply_schema=InferReply,
        consumes=(BINARY,),
        produces=(BINARY,),
        example=v2_signature.example,
    )
    for model, which in (("{name}", "the highest version"), ("{name}/versions/{version}", "one version"))
]
