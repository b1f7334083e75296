"""The messages and services, by their protocols' field numbers. Protobuf makes their classes at run time.

Only the fields that are read or written are declared. A message that its protocol nests in another stands
beside it here, which changes nothing on the wire.
"""

from functools import cache
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from pydantic.alias_generators import to_camel

from polylogit.artifact.proto import add_field
from polylogit_service.errors import TooLarge, Unreadable

Message: TypeAlias = Any  # protobuf makes the classes at run time

# The most fields in one message. Protobuf would make hundreds of megabytes of 16 MB of empty fields.
MAX_FIELDS = 10_000
# Protobuf's wire types.
_VARINT = 0
_FIXED64 = 1
_DELIMITED = 2
_FIXED32 = 5
_MAX_VARINT_BYTES = 10

# Each field's number and type. [T] is repeated, {T} is a map from strings, and |T is one of several choices.
Fields = dict[str, tuple[int, str]]
# Each method's request and response. Either may be a `stream`.
Methods = dict[str, tuple[str, str]]

_MODEL: Fields = {"name": (1, "string"), "version": (2, "string")}
_TENSOR: Fields = {"name": (1, "string"), "datatype": (2, "string"), "shape": (3, "[int64]")}
_INFERENCE_START: Fields = {
    "model_name": (1, "string"),
    "model_version": (2, "string"),
    "id": (3, "string"),
    "parameters": (4, "{InferParameter}"),
}

_INFER_REQUEST: Fields = {
    **_INFERENCE_START,
    "inputs": (5, "[InferTensor]"),
    "outputs": (6, "[InferRequestedOutputTensor]"),
    "raw_input_contents": (7, "[bytes]"),
}

_INFERENCE: dict[str, Fields] = {
    "ServerLiveRequest": {},
    "ServerLiveResponse": {"live": (1, "bool")},
    "ServerReadyRequest": {},
    "ServerReadyResponse": {"ready": (1, "bool")},
    "ModelReadyRequest": _MODEL,
    "ModelReadyResponse": {"ready": (1, "bool")},
    "ServerMetadataRequest": {},
    "ServerMetadataResponse": _MODEL | {"extensions": (3, "[string]")},
    "ModelMetadataRequest": _MODEL,
    "ModelMetadataResponse": {
        "name": (1, "string"),
        "versions": (2, "[string]"),
        "platform": (3, "string"),
        "inputs": (4, "[TensorMetadata]"),
        "outputs": (5, "[TensorMetadata]"),
    },
    "TensorMetadata": _TENSOR,
    "ModelInferRequest": _INFER_REQUEST,
    # The same bytes, with the tensors left unparsed. That is quick however many values they hold.
    "ModelInferOutline": _INFER_REQUEST | {"inputs": (5, "[bytes]"), "outputs": (6, "[bytes]")},
    "ModelInferResponse": {
        **_INFERENCE_START,
        "outputs": (5, "[InferTensor]"),
        "raw_output_contents": (6, "[bytes]"),
    },
    "InferTensor": _TENSOR | {"parameters": (4, "{InferParameter}"), "contents": (5, "InferTensorContents")},
    "InferRequestedOutputTensor": {"name": (1, "string"), "parameters": (2, "{InferParameter}")},
    "InferParameter": {
        "bool_param": (1, "|bool"),
        "int64_param": (2, "|int64"),
        "string_param": (3, "|string"),
        "double_param": (4, "|double"),
        "uint64_param": (5, "|uint64"),
    },
    "InferTensorContents": {
        "bool_contents": (1, "[bool]"),
        "int_contents": (2, "[int32]"),
        "int64_contents": (3, "[int64]"),
        "uint_contents": (4, "[uint32]"),
        "uint64_contents": (5, "[uint64]"),
        "fp32_contents": (6, "[float]"),
        "fp64_contents": (7, "[double]"),
        "bytes_contents": (8, "[bytes]"),
    },
    # The rest are Triton's.
    "ModelConfigRequest": _MODEL,
    "ModelConfigResponse": {"config": (1, "ModelConfig")},
    "ModelConfig": {
        "name": (1, "string"),
        "platform": (2, "string"),
        "max_batch_size": (4, "int32"),
        "input": (5, "[ModelInput]"),
        "output": (6, "[ModelOutput]"),
    },
    "ModelInput": {"name": (1, "string"), "data_type": (2, "DataType"), "dims": (4, "[int64]")},
    "ModelOutput": {"name": (1, "string"), "data_type": (2, "DataType"), "dims": (3, "[int64]")},
    "RepositoryIndexRequest": {"repository_name": (1, "string"), "ready": (2, "bool")},
    "RepositoryIndexResponse": {"models": (1, "[ModelIndex]")},
    "ModelIndex": _MODEL | {"state": (3, "string"), "reason": (4, "string")},
}
_DATA_TYPES = {
    "TYPE_INVALID": 0,
    "TYPE_BOOL": 1,
    "TYPE_INT64": 9,
    "TYPE_FP32": 11,
    "TYPE_FP64": 12,
    "TYPE_STRING": 13,
}
# Each method X takes an XRequest and gives an XResponse.
_INFERENCE_METHODS: Methods = {
    name.removesuffix("Request"): (name, name.replace("Request", "Response"))
    for name in _INFERENCE
    if name.endswith("Request")
}

_HEALTH: dict[str, Fields] = {
    "HealthCheckRequest": {"service": (1, "string")},
    "HealthCheckResponse": {"status": (1, "ServingStatus")},
}
_SERVING_STATUSES = {"UNKNOWN": 0, "SERVING": 1, "NOT_SERVING": 2, "SERVICE_UNKNOWN": 3}
_HEALTH_METHODS: Methods = {
    "Check": ("HealthCheckRequest", "HealthCheckResponse"),
    "Watch": ("HealthCheckRequest", "stream HealthCheckResponse"),
}

_REFLECTION: dict[str, Fields] = {
    "ServerReflectionRequest": {
        "host": (1, "string"),
        "file_by_filename": (3, "|string"),
        "file_containing_symbol": (4, "|string"),
        "all_extension_numbers_of_type": (6, "|string"),
        "list_services": (7, "|string"),
    },
    "ServerReflectionResponse": {
        "valid_host": (1, "string"),
        "original_request": (2, "ServerReflectionRequest"),
        "file_descriptor_response": (4, "|FileDescriptorResponse"),
        "list_services_response": (6, "|ListServiceResponse"),
        "error_response": (7, "|ErrorResponse"),
    },
    "FileDescriptorResponse": {"file_descriptor_proto": (1, "[bytes]")},
    "ListServiceResponse": {"service": (1, "[ServiceResponse]")},
    "ServiceResponse": {"name": (1, "string")},
    "ErrorResponse": {"error_code": (1, "int32"), "error_message": (2, "string")},
}
_REFLECTION_METHODS: Methods = {
    "ServerReflectionInfo": ("stream ServerReflectionRequest", "stream ServerReflectionResponse")
}

POOL = descriptor_pool.DescriptorPool()  # apart from the one that a client in this process may fill


def _declare(
    service: str, methods: Methods, messages: dict[str, Fields], enums: dict[str, dict[str, int]]
) -> str:
    """Add a service with its messages and enums to the pool, and return its full name."""
    package, _, short_name = service.rpartition(".")
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    for name, values in enums.items():
        members = [{"name": member, "number": number} for member, number in values.items()]
        file.enum_type.add(name=name, value=members)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, written) in fields.items():
            _add_field(message, field_name, number, written)
            message.field[-1].json_name = to_camel(field_name)  # as protoc would, for clients that reflect
    declared = file.service.add(name=short_name)
    for name, (request, response) in methods.items():
        declared.method.add(
            name=name,
            input_type=f".{package}.{request.removeprefix('stream ')}",
            output_type=f".{package}.{response.removeprefix('stream ')}",
            client_streaming=request.startswith("stream "),
            server_streaming=response.startswith("stream "),
        )
    POOL.Add(file)
    return service


def _add_field(message: Message, name: str, number: int, written: str) -> None:
    """Declare a field of any kind, from its type as `Fields` writes it."""
    if written.startswith("{"):
        entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        add_field(entry, "key", 1, "string")
        add_field(entry, "value", 2, written.strip("{}"))
        add_field(message, name, number, f"[{entry.name}]")
    elif written.startswith("|"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="choice")
        add_field(message, name, number, written.removeprefix("|")).oneof_index = 0
    else:
        add_field(message, name, number, written)


INFERENCE = _declare(
    "inference.GRPCInferenceService", _INFERENCE_METHODS, _INFERENCE, {"DataType": _DATA_TYPES}
)
HEALTH = _declare("grpc.health.v1.Health", _HEALTH_METHODS, _HEALTH, {"ServingStatus": _SERVING_STATUSES})
# Many clients still know only the older name.
REFLECTIONS = [
    _declare(f"grpc.reflection.{version}.ServerReflection", _REFLECTION_METHODS, _REFLECTION, {})
    for version in ("v1", "v1alpha")
]


@cache
def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


def parse(kind: Any, content: bytes) -> Message:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise _damaged() from None


def check_field_count(content: bytes) -> None:
    """Refuse a message with too many fields, by stepping over them without reading them."""
    if len(content) <= 2 * MAX_FIELDS:  # each field takes at least two bytes
        return
    offset = 0
    for _ in range(MAX_FIELDS):
        tag, offset = _varint(content, offset)
        wire_type = tag & 7
        if wire_type == _VARINT:
            _, offset = _varint(content, offset)
        elif wire_type == _DELIMITED:
            length, offset = _varint(content, offset)
            offset += length
        elif wire_type == _FIXED32:
            offset += 4
        elif wire_type == _FIXED64:
            offset += 8
        else:
            raise _damaged()
        if offset >= len(content):
            return
    raise TooLarge(
        f"the message's inputs, raw contents and other fields are over the limit of {MAX_FIELDS}: "
        "send the columns as one matrix"
    )


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """Return the value of the varint at `start`, and the offset after it."""
    value = 0
    for count, byte in enumerate(content[start : start + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, start + count + 1
    raise _damaged()


def _damaged() -> Unreadable:
    return Unreadable("the message is not valid protobuf for this method, or it is cut short")
