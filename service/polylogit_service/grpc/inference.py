"""`ModelInfer` as a codec. A request is put in the shape that it has over REST, and read as there."""

from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

from polylogit.artifact.proto import Message
from polylogit.errors import DataError, quoted
from polylogit.schema.shapes import RawRows
from polylogit_service.codecs.json_body import validate
from polylogit_service.codecs.tensors import to_bytes
from polylogit_service.engine.options import Options
from polylogit_service.engine.request import ParserSpeed, Reader, Reply, Request, Writer, one_by_one
from polylogit_service.engine.result import Result
from polylogit_service.errors import Unreadable
from polylogit_service.grpc.messages import INFERENCE, check_field_count, message_class, parse
from polylogit_service.protocols import v2, v2_outputs, v2_signature
from polylogit_service.protocols.routes import GRPC, Codec, Formats, PredictRoute
from polylogit_service.protocols.v2 import MAX_REMEMBERED_BYTES, InferRequest
from polylogit_service.reply_size import BINARY_PROBABILITY

MAX_PARAMETERS = 100
# Of a list that may have only a few items, enough to show that it has too many.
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
    """For the loop, before the message has a model. The readers can then take its size on trust."""
    check_field_count(body)
    return parse(_Outline, body)


def query_of(outline: Message) -> str:
    """A request's parameters as the query that they would be over HTTP. Only options keep their values."""
    parameters = outline.parameters
    if not parameters:
        return ""
    if len(parameters) > MAX_PARAMETERS:
        raise DataError(f"the parameters are over the limit of {MAX_PARAMETERS}", code="invalid_body")
    query = dict.fromkeys(sorted(parameters), "")
    for name in query.keys() & Options.model_fields:
        query[name] = _value(parameters, name)
    return urlencode(query)


def echo(request_id: str) -> bytes:
    """What gives a response its request's `id`, since protobuf merges messages that follow each other."""
    content: bytes = _Response(id=request_id).SerializeToString()
    return content


def _value(parameters: Message, name: str) -> Any:
    if name not in parameters:
        return None
    choice = parameters[name].WhichOneof("choice")
    return choice and getattr(parameters[name], choice)


def _given(parameters: Message, name: str) -> dict[str, Any]:
    value = _value(parameters, name)
    return {} if value is None else {name: value}


class _Description(NamedTuple):
    """A request but for its raw contents. A client that sends those sends the same one over and over."""

    inputs: tuple[bytes, ...]
    outputs: tuple[bytes, ...]
    raw_sizes: tuple[int, ...]
    content_type: Any


def _read_numbers(request: Request) -> RawRows | None:
    """The fast way, for a few raw tensors with no text among them."""
    description, contents = _split(request)
    if not contents or sum(map(len, description.inputs + description.outputs)) > MAX_REMEMBERED_BYTES:
        return None
    asked, writer = _remembered(description)
    if any(tensor.datatype == "BYTES" for tensor in asked.inputs):
        return None
    request.writer = writer
    return v2.rows_of(request, asked, memoryview(b"".join(contents)))


def _read(request: Request) -> RawRows:
    description, contents = _split(request)
    asked, request.writer = _ask(description)
    return v2.rows_of(request, asked, memoryview(b"".join(contents)))


def _split(request: Request) -> tuple[_Description, list[bytes]]:
    outline = parse(_Outline, request.body)
    count = len(outline.inputs)
    raw_count = len(outline.raw_input_contents)
    if raw_count not in (0, count):
        raise DataError(
            f"there are {count} inputs and {raw_count} raw_input_contents: give one for each, or none",
            code="invalid_body",
        )
    contents = outline.raw_input_contents[:]
    description = _Description(
        tuple(outline.inputs),
        tuple(outline.outputs[:_FIRST_ITEMS]),
        tuple(map(len, contents)),
        _value(outline.parameters, "content_type"),
    )
    return description, contents


def _ask(description: _Description) -> tuple[InferRequest, Writer]:
    """The reply's contents are raw if the request's are."""
    sizes = description.raw_sizes or [None] * len(description.inputs)
    document = {
        "inputs": list(map(_input, description.inputs, sizes)),
        "outputs": list(map(_requested_output, description.outputs)),
        "parameters": {"content_type": description.content_type},
    }
    asked = validate(InferRequest, document)
    names = tuple(each.name for each in asked.outputs or ()) or v2_outputs.NAMES
    return asked, _writer(names, bool(description.raw_sizes))


_remembered = lru_cache(maxsize=256)(_ask)


def _input(content: bytes, raw_size: int | None) -> dict[str, Any]:
    tensor = parse(_Tensor, content)
    parameters = _given(tensor.parameters, "content_type")
    described = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape[:_FIRST_ITEMS]}
    if raw_size is None:
        return described | {"parameters": parameters, "data": _typed_values(tensor)}
    if tensor.contents.ListFields():
        raise DataError(
            f"the input {quoted(tensor.name)} has contents, and so do raw_input_contents: use only one",
            code="invalid_body",
        )
    return described | {"parameters": parameters | {"binary_data_size": raw_size}}


def _typed_values(tensor: Message) -> list[Any]:
    values = []
    for field, found in tensor.contents.ListFields():
        if field.name != _CONTENTS.get(tensor.datatype):
            raise DataError(
                f"the input {quoted(tensor.name)} has {field.name}, which cannot hold the datatype "
                f"{quoted(tensor.datatype)}",
                code="invalid_body",
            )
        values = found[:]
    if tensor.datatype != "BYTES":
        return values
    try:
        return list(map(bytes.decode, values))
    except UnicodeDecodeError:
        raise Unreadable(f"an element of the input {quoted(tensor.name)} is not UTF-8") from None


def _requested_output(content: bytes) -> dict[str, Any]:
    output = parse(_RequestedOutput, content)
    return {"name": output.name, "parameters": _given(output.parameters, "classification")}


@lru_cache
def _writer(names: tuple[str, ...], is_raw: bool) -> Writer:
    write = partial(_write, names, is_raw)
    return Writer(partial(one_by_one, write), BINARY_PROBABILITY * names.count("probabilities"))


def _write(names: tuple[str, ...], is_raw: bool, result: Result) -> Reply:
    response = _Response(model_name=result.model.name, model_version=result.model.version)
    for name in names:
        datatype, shape, values = v2_outputs.tensor(name, result)
        output = response.outputs.add(name=name, datatype=datatype, shape=shape)
        if is_raw:
            response.raw_output_contents.append(to_bytes(values, datatype))
        elif datatype == "BYTES":
            output.contents.bytes_contents.extend(map(str.encode, values))
        else:
            getattr(output.contents, _CONTENTS[datatype]).extend(values)
    for key, text in v2_outputs.parameters(result).items():
        response.parameters[key].string_param = text
    return Reply(response.SerializeToString(), ())


_READERS = (Reader(_read_numbers, ParserSpeed.BINARY), Reader(_read, ParserSpeed.VALUES))


def _codec(formats: Formats, options: Options) -> Codec:
    """The message says which outputs are wanted, so each reader sets the request's writer."""
    return _READERS, _writer(v2_outputs.NAMES, True)


ROUTE = PredictRoute(
    path=f"/{INFERENCE}/ModelInfer",
    summary="Infer with the model that the message names",
    protocol=GRPC,
    codec=_codec,
    request_shape=InferRequest,
    example=v2_signature.example,
)
