"""A model's inputs and outputs as the named tensors of the Open Inference Protocol.

This describes them, turns input tensors into rows, and writes a result as output tensors, in JSON or as
bytes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pydantic import Field

from polylogit.errors import DataError
from polylogit.schema.batches import RawRows
from polylogit.schema.picture_field import IMAGE
from polylogit.schema.picture_files import B64
from polylogit.schema.picture_schema import Pictures
from polylogit.schema.schema import Schema
from polylogit.values.table import Array
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.codecs.media import BINARY, content_type_header
from polylogit_service.codecs.tensors import Input, to_bytes
from polylogit_service.engine.request import Reply, Writer, one_by_one
from polylogit_service.engine.result import Result, to_json
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols.instances import FEATURES
from polylogit_service.protocols.native import additions
from polylogit_service.protocols.routes import JSON_LENGTH
from polylogit_service.reply_size import BINARY_PROBABILITY, TEXT_PROBABILITY

_LABEL_DATATYPES = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}

OUTPUT_NAMES = ("probabilities", "label")


def describe_inputs(model: ServedModel) -> list[dict[str, Any]]:
    """Describe one matrix for a model of numbers, and otherwise one tensor for each column that it uses."""
    schema = model.schema
    number = "FP64" if model.predictor.needs_float64 else "FP32"
    if schema.is_picture:
        return [_describe_tensor(IMAGE, "BYTES", 1)]
    if schema.takes_matrix:
        return [_describe_tensor(FEATURES, number, schema.row_width)]
    tensors = []
    for field in schema.used:
        datatype = number if field.is_numeric else "BYTES"
        tensors.append(_describe_tensor(field.name, datatype, field.size))
    return tensors


def describe_outputs(model: ServedModel) -> list[dict[str, Any]]:
    return [
        _describe_tensor("probabilities", "FP32", len(model.classes)),
        _describe_tensor("label", label_datatype(model)),
    ]


def label_datatype(model: ServedModel) -> str:
    return _LABEL_DATATYPES[type(model.classes[0])]


def example(model: ServedModel) -> object:
    """Return a valid request with one row, for OpenAPI."""
    schema = model.schema
    tensors = describe_inputs(model)
    record = schema.example()
    if schema.takes_matrix:
        record = {FEATURES: [field.example or 0 for field in schema.fields_in_order]}
    if schema.is_picture:
        picture = tensors[0]
        picture["shape"] = [1, 1]
        picture["parameters"] = {"content_type": "base64"}
        picture["data"] = [record[IMAGE][B64]]
        return {"inputs": [picture]}
    for tensor in tensors:
        cell = record[tensor["name"]]
        tensor["shape"][0] = 1
        tensor["data"] = cell if isinstance(cell, list) else [cell]
    return {"inputs": tensors}


def is_matrix_name(schema: Schema, name: str) -> bool:
    """Return whether a sole input of this name holds whole rows.

    Clients call it `input-0`, or whatever they like.
    """
    return name == FEATURES or not schema.locate({name})


def as_rows(schema: Schema, tensors: list[Input], arrays: list[Array]) -> RawRows:
    """Return a request's tensors as rows. `arrays` has each tensor's values."""
    if schema.picture and len(tensors) == 1 and tensors[0].datatype != "BOOL":
        return _pictures(schema, tensors[0], arrays[0])
    if len(tensors) > 1 or not is_matrix_name(schema, tensors[0].name):
        return _columns(schema, tensors, arrays)
    if schema.sole_field and not schema.takes_matrix:  # text, say: the input is that one column
        renamed = tensors[0].model_copy(update={"name": schema.sole_field.name})
        return _columns(schema, [renamed], arrays)
    return _rows(schema, tensors[0], arrays[0])


def _pictures(schema: Schema, tensor: Input, array: Array) -> RawRows:
    """Read a sole input, by whatever name, as the pictures' files or their pixels."""
    if tensor.datatype != "BYTES":
        return _rows(schema, tensor, array)
    if array.size != len(array):
        raise DataError(f"the shape of {tensor} must be [pictures] or [pictures, 1], not {tensor.shape}")
    return Pictures(array.ravel().tolist())


def _rows(schema: Schema, tensor: Input, array: Array) -> RawRows:
    if tensor.datatype in ("BYTES", "BOOL") and any(field.is_numeric for field in schema.used):
        remedy = "use FP32" if schema.takes_matrix else "send one input for each column"
        raise DataError(
            f"the datatype of {tensor} is {tensor.datatype}, and the model takes numbers: {remedy}"
        )
    if array.ndim == 1 and len(array) and (len(schema.fields) > 1 or schema.is_picture):
        raise DataError(f"the shape of {tensor} must be [rows, columns], not {tensor.shape}")
    if array.ndim != 2:
        array = schema.flattened(array)
    if array.dtype.kind in "iuf" or not array.size:
        return array
    return list(array.tolist())


def _columns(schema: Schema, tensors: list[Input], arrays: list[Array]) -> RawRows:
    located = schema.locate({tensor.name for tensor in tensors})
    columns: dict[str, Any] = {}
    for tensor, array in zip(tensors, arrays, strict=True):
        if tensor.name in columns:
            raise DataError(f"{tensor} is given twice")
        field = located.get(tensor.name)
        if field and field.holds_list:
            columns[tensor.name] = array
        elif array.size == len(array):
            columns[tensor.name] = array.ravel()
        elif field and not field.ignored:
            raise DataError(f"the shape of {tensor} must be [rows] or [rows, 1], not {tensor.shape}")
        else:
            columns[tensor.name] = array
    return columns


def _describe_tensor(name: str, datatype: str, *row_shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *row_shape]}


class Output(JsonShape):
    name: str
    datatype: str
    shape: list[int]
    data: list[float] | list[bool] | list[str]


class InferReply(JsonShape):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]
    parameters: dict[str, str] | None = Field(None, description="`warnings` and what options add, as JSON.")


class OutputChoice(NamedTuple):
    name: str
    in_binary: bool


def writer(echoed_id: str | None, wanted: Sequence[OutputChoice]) -> Writer:
    probability_bytes = 0
    for output in wanted:
        if output.name != "label":
            probability_bytes += BINARY_PROBABILITY if output.in_binary else TEXT_PROBABILITY
    return Writer(partial(one_by_one, partial(_write, echoed_id, wanted)), probability_bytes)


def output_tensor(name: str, result: Result) -> tuple[str, tuple[int, ...], Any]:
    """Return an output's datatype, its shape and its flat values."""
    if name == "label":
        return label_datatype(result.model), result.chosen.shape, result.labels
    return "FP32", result.probabilities.shape, result.probabilities.ravel()


def output_parameters(result: Result) -> dict[str, str]:
    """Return the warnings and extras as JSON texts, since parameters hold no lists or objects."""
    return {key: to_json(value).decode() for key, value in additions(result).items()}


def _write(echoed_id: str | None, wanted: Sequence[OutputChoice], result: Result) -> Reply:
    model = result.model
    outputs = []
    binary = []
    for name, in_binary in wanted:
        datatype, shape, values = output_tensor(name, result)
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if in_binary:
            binary.append(to_bytes(values, datatype))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = values
        outputs.append(output)

    document: dict[str, Any] = {"model_name": model.name, "model_version": model.version, "outputs": outputs}
    if echoed_id is not None:
        document["id"] = echoed_id
    if result.warnings or result.extras:
        document["parameters"] = output_parameters(result)
    reply = json_reply(document)
    if not binary:
        return reply
    headers = (*content_type_header(BINARY), (JSON_LENGTH, str(len(reply.body))))
    return Reply(b"".join([reply.body, *binary]), headers)


IN_JSON = writer(None, [OutputChoice(name, in_binary=False) for name in OUTPUT_NAMES])
