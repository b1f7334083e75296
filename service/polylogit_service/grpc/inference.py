"""`ModelInfer` as a codec. A request is put in the shape that it has over REST, and read as there."""

import math
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import urlencode

from polylogit.errors import DataError, quoted
from polylogit.schema.batches import RawRows
from polylogit_service.codecs.json_body import validate
from polylogit_service.codecs.tensors import to_bytes, with_lengths
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer
from polylogit_service.engine.result import Result
from polylogit_service.grpc.messages import INFERENCE, Message, check_field_count, message_class, parse
from polylogit_service.protocols import v2, v2_tensors
from polylogit_service.protocols.routes import GRPC, Codec, Formats, PredictRoute
from polylogit_service.protocols.v2 import MAX_CACHED_BYTES, InferRequest
from polylogit_service.reply_size import BINARY_PROBABILITY

MAX_PARAMETERS = 100
# Where a list may have only a few items, this many are enough to show that it has too many.
_FIRST_ITEMS = 9

_Outline = message_class("inference.ModelInferOutline")
_Tensor = message_class("inference.InferTensor")
_RequestedOutput = message_class("inference.InferRequestedOutputTensor")
_Response = message_class("inference.ModelInferResponse")

# Where typed contents hold each datatype. FP16 can only be raw.
_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


def read_outline(body: bytes) -> Message:
    """Parse a message but for its tensors. This runs on the loop, before the message has a model.

    It also checks the number of fields, so the readers need not.
    """
    check_field_count(body)
    return parse(_Outline, body)


def query_of(outline: Message) -> str:
    """Return a request's parameters as the query that they would be over HTTP.

    Only options keep their values.
    """
    parameters = outline.parameters
    if not parameters:
        return ""
    if len(parameters) > MAX_PARAMETERS:
        raise DataError(f"the parameters are over the limit of {MAX_PARAMETERS}", code="invalid_body")
    query = dict.fromkeys(sorted(parameters), "")
    for name in query.keys() & QueryOptions.model_fields:
        query[name] = _value(parameters, name)
    return urlencode(query)


def echo(request_id: str) -> bytes:
    """Return the bytes that give a response its request's `id`.

    Protobuf merges messages that follow each other.
    """
    content: bytes = _Response(id=request_id).SerializeToString()
    return content


def _value(parameters: Message, name: str) -> Any:
    if name not in parameters:
        return None
    choice = parameters[name].WhichOneof("choice")
    if choice is None:
        return None
    return getattr(parameters[name], choice)


def _given(parameters: Message, name: str) -> dict[str, Any]:
    """Return one parameter as a dict, which is empty if it was not given."""
    value = _value(parameters, name)
    return {} if value is None else {name: value}


class _Description(NamedTuple):
    """A request without its values. It is a cache key, since a client sends the same one over and over."""

    inputs: tuple[bytes, ...]
    outputs: tuple[bytes, ...]
    sizes: tuple[int, ...]  # of each input's values, as raw contents
    content_type: Any
    is_raw: bool

    @property
    def is_short(self) -> bool:
        return sum(map(len, self.inputs + self.outputs)) <= MAX_CACHED_BYTES


def _read_numbers(request: Request) -> RawRows | None:
    """Read a few raw tensors with no text among them the fast way, or return None."""
    outline = parse(_Outline, request.body)
    if not outline.raw_input_contents:
        return None
    description, contents = _split(outline)
    if not description.is_short:
        return None
    infer_request, writer = _cached_description(description)
    if not infer_request.is_cheap(request.model):
        return None
    request.writer = writer
    return v2.rows_of(request, infer_request, contents)


def _read(request: Request) -> RawRows:
    description, contents = _split(parse(_Outline, request.body))
    if description.is_short:
        infer_request, request.writer = _cached_description(description)
    else:
        infer_request, request.writer = _parse_description(description)
    return v2.rows_of(request, infer_request, contents)


def _split(outline: Message) -> tuple[_Description, memoryview]:
    """Return a request's description, and all its values in one buffer, as REST has them after its JSON."""
    inputs = outline.inputs[:]
    contents = outline.raw_input_contents[:]
    is_raw = bool(contents)
    if not is_raw:
        for index, content in enumerate(inputs):
            tensor = parse(_Tensor, content)
            contents.append(_take_typed_contents(tensor))
            inputs[index] = tensor.SerializeToString()
    elif len(contents) != len(inputs):
        raise DataError(
            f"there are {len(inputs)} inputs and {len(contents)} raw_input_contents: "
            "give one for each, or none",
            code="invalid_body",
        )
    outputs = tuple(outline.outputs[:_FIRST_ITEMS])
    content_type = _value(outline.parameters, "content_type")
    description = _Description(tuple(inputs), outputs, tuple(map(len, contents)), content_type, is_raw)
    return description, memoryview(b"".join(contents))


def _take_typed_contents(tensor: Message) -> bytes:
    """Remove a tensor's typed contents, and return them as raw contents."""
    datatype = tensor.datatype
    values = []
    for field, contents in tensor.contents.ListFields():
        if field.name != _CONTENTS.get(datatype):
            raise _input_error(tensor, f"has {field.name}, which cannot hold the datatype {quoted(datatype)}")
        values = contents[:]
    shape = tensor.shape[:_FIRST_ITEMS]
    if len(values) != math.prod(shape):
        raise _input_error(tensor, f"has the shape {shape}, and its contents have {len(values)} values")
    tensor.ClearField("contents")
    if datatype == "BYTES" or not values:
        return with_lengths(values)
    try:
        return to_bytes(values, datatype)
    except OverflowError:
        raise _input_error(tensor, f"has a value that does not fit the datatype {datatype}") from None


def _input_error(tensor: Message, problem: str) -> DataError:
    return DataError(f"the input {quoted(tensor.name)} {problem}", code="invalid_body")


def _parse_description(description: _Description) -> tuple[InferRequest, Writer]:
    """Return the request as REST would have it, and its writer.

    The reply's contents are raw if the request's are.
    """
    document = {
        "inputs": list(map(_input, description.inputs, description.sizes)),
        "outputs": list(map(_requested_output, description.outputs)),
        "parameters": {"content_type": description.content_type},
    }
    infer_request = validate(InferRequest, document)
    names: tuple[str, ...] = v2_tensors.OUTPUT_NAMES
    if infer_request.outputs:
        names = tuple(output.name for output in infer_request.outputs)
    return infer_request, _writer(names, description.is_raw)


_cached_description = lru_cache(maxsize=256)(_parse_description)


def _input(content: bytes, size: int) -> dict[str, Any]:
    tensor = parse(_Tensor, content)
    if tensor.contents.ListFields():
        raise _input_error(tensor, "has contents, and so do raw_input_contents: use only one")
    return {
        "name": tensor.name,
        "datatype": tensor.datatype,
        "shape": tensor.shape[:_FIRST_ITEMS],
        "parameters": _given(tensor.parameters, "content_type") | {"binary_data_size": size},
    }


def _requested_output(content: bytes) -> dict[str, Any]:
    output = parse(_RequestedOutput, content)
    return {"name": output.name, "parameters": _given(output.parameters, "classification")}


@lru_cache
def _writer(names: tuple[str, ...], is_raw: bool) -> Writer:
    return Writer(partial(_write, names, is_raw), BINARY_PROBABILITY * names.count("probabilities"))


def _write(names: tuple[str, ...], is_raw: bool, result: Result) -> list[Reply]:
    model = result.model
    outputs = [v2_tensors.output_tensor(name, result) for name in names]
    datatypes, shapes, all_values = zip(*outputs, strict=True)
    row_shapes = tuple(shape[1:] for shape in shapes)
    tensors = list(zip(datatypes, map(math.prod, row_shapes), all_values, strict=True))
    empty_response = partial(_empty_response, model.name, model.version, names, datatypes, row_shapes)
    replies = []
    for index, (start, end) in enumerate(pairwise(result.starts)):
        response = _Response.FromString(empty_response(end - start))
        for position, (datatype, width, values) in enumerate(tensors):
            request_values = values[start * width : end * width]
            if is_raw:
                response.raw_output_contents.append(to_bytes(request_values, datatype))
            else:
                contents = getattr(response.outputs[position].contents, _CONTENTS[datatype])
                contents.extend(map(str.encode, request_values) if datatype == "BYTES" else request_values)
        if result.warnings or result.extras:
            for key, text in v2_tensors.output_parameters(result.part(index)).items():
                response.parameters[key].string_param = text
        replies.append(Reply(response.SerializeToString(), ()))
    return replies


@lru_cache(maxsize=1024)
def _empty_response(
    model: str,
    version: str,
    names: tuple[str, ...],
    datatypes: tuple[str, ...],
    row_shapes: tuple[tuple[int, ...], ...],
    rows: int,
) -> bytes:
    """Return a response with no values. Parsing these bytes is several times quicker than building it."""
    response = _Response(model_name=model, model_version=version)
    for name, datatype, row_shape in zip(names, datatypes, row_shapes, strict=True):
        response.outputs.add(name=name, datatype=datatype, shape=(rows, *row_shape))
    content: bytes = response.SerializeToString()
    return content


_READERS = (Reader(_read_numbers, ParserSpeed.BINARY), Reader(_read, ParserSpeed.VALUES))


def _codec(formats: Formats, options: QueryOptions) -> Codec:
    """Return the readers.

    The message says which outputs are wanted, so each reader sets the request's writer.
    """
    return _READERS, _writer(v2_tensors.OUTPUT_NAMES, True)


ROUTE = PredictRoute(
    path=f"/{INFERENCE}/ModelInfer",
    summary="Infer with the model that the message names",
    protocol=GRPC,
    codec=_codec,
    request_shape=InferRequest,
    example=v2_tensors.example,
)
