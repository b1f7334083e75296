"""Inference in the Open Inference Protocol (KServe V2, Triton) over REST, with its binary tensors."""

import math
from functools import cached_property, lru_cache, partial
from typing import Literal

from pydantic import Field, ValidationError

from polylogit.errors import quoted
from polylogit.schema.batches import RawRows
from polylogit_service.codecs import json_matrix
from polylogit_service.codecs.json_body import JsonShape, read_json, validate
from polylogit_service.codecs.media import BINARY
from polylogit_service.codecs.tensors import DTYPES, Input, InputParameters, PlainContentType, read_tensors
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import ParserSpeed, Reader, Request, Writer
from polylogit_service.errors import Unreadable
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols import v2_tensors
from polylogit_service.protocols.routes import Codec, Formats, PredictRoute
from polylogit_service.protocols.v2_tensors import OutputChoice

MAX_CACHED_BYTES = 2048  # a request without its values is cached up to this size
MAX_QUICK_PICTURES = 256


class OutputParameters(JsonShape):
    binary_data: bool | None = None
    classification: Literal[0] = Field(0, description="Not supported: ask for `label`, or use `top_k`.")


class RequestedOutput(JsonShape):
    name: Literal["probabilities", "label"]
    parameters: OutputParameters | None = None

    def wanted(self, in_binary_by_default: bool) -> OutputChoice:
        """Return this output with whether it goes in binary, which it may say for itself."""
        in_binary = self.parameters.binary_data if self.parameters else None
        if in_binary is None:
            in_binary = in_binary_by_default
        return OutputChoice(self.name, in_binary)


class InferParameters(JsonShape):
    binary_data_output: bool = False
    content_type: PlainContentType | None = Field(None, description="`base64` belongs on each input.")


class InferRequest(JsonShape):
    id: str | None = None
    inputs: list[Input] = Field(min_length=1)
    outputs: list[RequestedOutput] | None = Field(None, max_length=2, description="By default, both.")
    parameters: InferParameters | None = None

    @cached_property
    def has_text(self) -> bool:
        return any(tensor.datatype == "BYTES" for tensor in self.inputs)

    def is_cheap(self, model: ServedModel) -> bool:
        """Return whether its binary tensors take next to no work in Python: numbers, or a few pictures."""
        if not self.has_text:
            return True
        tensor, *others = self.inputs
        is_short = not others and not tensor.is_base64 and math.prod(tensor.shape) <= MAX_QUICK_PICTURES
        return is_short and model.pictures is not None

    @cached_property
    def writer(self) -> Writer:
        by_default = self.parameters is not None and self.parameters.binary_data_output
        if self.outputs:
            choices = [output.wanted(by_default) for output in self.outputs]
        else:
            choices = [OutputChoice(name, by_default) for name in v2_tensors.OUTPUT_NAMES]
        return v2_tensors.writer(self.id, choices)


def codec(formats: Formats, options: QueryOptions) -> Codec:
    """Return the readers.

    The body says which outputs are wanted and how, so each reader sets the request's writer.
    """
    given = formats.json_length
    if given is None:
        matrix = Reader(_read_json_matrix, ParserSpeed.BUFFER, needs_all_numbers=True)
        readers = (matrix, Reader(partial(_read, None), ParserSpeed.VALUES))
        return readers, v2_tensors.IN_JSON
    if not (given.isdecimal() and len(given) < 12):
        raise Unreadable(f"Inference-Header-Content-Length must be a number of bytes, not {quoted(given)}")
    length = int(given)
    if length == 0:
        return (Reader(_read_raw_tensor, ParserSpeed.BINARY),), v2_tensors.IN_JSON
    readers = (
        Reader(partial(_read_numbers, length), ParserSpeed.BINARY),
        Reader(partial(_read, length), ParserSpeed.VALUES),
    )
    return readers, v2_tensors.IN_JSON


def _read(json_length: int | None, request: Request) -> RawRows:
    """Read any valid body. Whatever follows the JSON is binary tensors."""
    body = request.body
    if json_length is not None and json_length > len(body):
        raise Unreadable(
            f"the body is truncated: Inference-Header-Content-Length is {json_length}, "
            f"and it has {len(body)} bytes"
        )
    text = body[:json_length]
    document = read_json(text, request.options.limits.depth)
    infer_request = validate(InferRequest, document.value)
    return document.finite(request.model.schema, _rows(request, infer_request, memoryview(body)[len(text) :]))


def _rows(request: Request, infer_request: InferRequest, binary: memoryview) -> RawRows:
    request.writer = infer_request.writer
    return rows_of(request, infer_request, binary)


def rows_of(request: Request, infer_request: InferRequest, binary: memoryview) -> RawRows:
    schema = request.model.schema
    arrays = read_tensors(infer_request.inputs, binary, holds_files=schema.picture is not None)
    return v2_tensors.as_rows(schema, infer_request.inputs, arrays)


def _read_numbers(json_length: int, request: Request) -> RawRows | None:
    """Read binary tensors with no text among them the fast way, or return None."""
    body = request.body
    if json_length > len(body):
        return None
    infer_request = _request_without_values(body[:json_length])
    if infer_request is None or not infer_request.is_cheap(request.model):
        return None
    return _rows(request, infer_request, memoryview(body)[json_length:])


def _request_without_values(text: bytes) -> InferRequest | None:
    """Parse a short, valid request that holds no values, or return None.

    A client sends the same one over and over.
    """
    return _cached_request(text) if len(text) <= MAX_CACHED_BYTES else None


@lru_cache(maxsize=256)
def _cached_request(text: bytes) -> InferRequest | None:
    try:
        infer_request = InferRequest.model_validate_json(text)
    except ValidationError:
        return None
    return None if any(tensor.data for tensor in infer_request.inputs) else infer_request


def _read_json_matrix(request: Request) -> RawRows | None:
    """Read one matrix of floats the fast way, or return None.

    Its numbers are cut out, and parsed into a buffer.
    """
    body = request.body
    schema = request.model.schema
    start = body.find(b"[", body.find(b'"data"'))
    if start < 0:
        return None
    # The list ends at the last bracket before its object does, or before the next key.
    brace = body.find(b"}", start)
    quote = body.find(b'"', start, brace)
    stop = body.rfind(b"]", start, brace if quote < 0 else quote) + 1
    if not stop:
        return None
    infer_request = _request_without_values(b"%b[]%b" % (body[:start], body[stop:]))
    if infer_request is None or len(infer_request.inputs) != 1:
        return None
    tensor = infer_request.inputs[0]
    if (
        tensor.datatype not in ("FP32", "FP64")
        or tensor.data is None
        or tensor.is_base64
        or (tensor.parameters and tensor.parameters.binary_data_size is not None)
        or len(tensor.shape) != 2
        or not v2_tensors.is_matrix_name(schema, tensor.name)
    ):
        return None
    request.writer = infer_request.writer
    return json_matrix.read_numbers(body[start:stop], tensor.shape)


def _read_raw_tensor(request: Request) -> RawRows:
    """Read a body with no JSON as the model's only input, in the type and shape of its metadata."""
    described = v2_tensors.describe_inputs(request.model)
    if len(described) > 1 or described[0]["datatype"] == "BYTES":
        raise Unreadable("Inference-Header-Content-Length can be 0 only for a model with one numeric input")
    name = described[0]["name"]
    datatype = described[0]["datatype"]
    _, width = described[0]["shape"]
    size = len(request.body)
    row_bytes = width * DTYPES[datatype].itemsize
    if size % row_bytes:
        raise Unreadable(f"the tensor is truncated: a row takes {row_bytes} bytes, and the body has {size}")
    parameters = InputParameters(binary_data_size=size)
    tensor = Input(name=name, datatype=datatype, shape=[size // row_bytes, width], parameters=parameters)
    infer_request = InferRequest(inputs=[tensor], parameters=InferParameters(binary_data_output=True))
    return _rows(request, infer_request, memoryview(request.body))


def _route(path: str, summary: str) -> PredictRoute:
    return PredictRoute(
        path=path,
        summary=f"Open Inference Protocol: {summary}",
        codec=codec,
        request_shape=InferRequest,
        reply_shape=v2_tensors.InferReply,
        consumes=(BINARY,),
        produces=(BINARY,),
        example=v2_tensors.example,
    )


ROUTES = [
    _route("/v2/models/{name}/infer", "infer with the live version, or its canary"),
    _route("/v2/models/{name}/versions/{version}/infer", "infer with one version"),
]
