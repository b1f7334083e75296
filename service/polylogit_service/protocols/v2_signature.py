"""A model's columns and classes as the named tensors of the Open Inference Protocol."""

from typing import TYPE_CHECKING, Any

from polylogit.errors import DataError, quoted
from polylogit.schema.shapes import RawRows
from polylogit.table import Array
from polylogit_service.inference import OBJECT_COST
from polylogit_service.messages import Request
from polylogit_service.protocols.v2_tensors import Input

if TYPE_CHECKING:
    from polylogit_service.model import Model

FEATURES = "features"


def inputs(model: "Model") -> list[dict[str, Any]]:
    """One matrix for a model of numbers, and otherwise one tensor for each column that it uses."""
    schema = model.schema
    number = "FP64" if model.predictor.needs_float64 else "FP32"
    if schema.takes_matrix:
        return [_tensor(FEATURES, number, schema.row_width)]
    return [_tensor(field.name, number if field.is_numeric else "BYTES", field.size) for field in schema.used]


def outputs(model: "Model") -> list[dict[str, Any]]:
    return [_tensor("probabilities", "FP32", len(model.classes)), _tensor("label", label_datatype(model))]


def label_datatype(model: "Model") -> str:
    return "BYTES" if isinstance(model.classes[0], str) else "INT64"


def example(model: "Model") -> object:
    schema, tensors = model.schema, inputs(model)
    record = schema.example()
    if schema.takes_matrix:
        record = {FEATURES: [field.example or 0 for field in schema.fields_in_order]}
    cells = [record[tensor["name"]] for tensor in tensors]
    return {
        "inputs": [
            tensor | {"shape": [1, tensor["shape"][1]], "data": cell if isinstance(cell, list) else [cell]}
            for tensor, cell in zip(tensors, cells, strict=True)
        ]
    }


def as_batch(request: Request, tensors: list[Input], arrays: list[Array]) -> RawRows:
    schema = request.model.schema
    if len(tensors) > 1 or tensors[0].name != FEATURES:
        return _columns(request, tensors, arrays)
    if schema.sole_field and not schema.takes_matrix:  # text, say: `features` is that one column
        return _columns(request, [tensors[0].model_copy(update={"name": schema.sole_field.name})], arrays)
    return _rows(request, tensors[0], arrays[0])


def _rows(request: Request, tensor: Input, array: Array) -> RawRows:
    schema = request.model.schema
    if tensor.datatype in ("BYTES", "BOOL") and any(field.is_numeric for field in schema.used):
        remedy = "use FP32" if schema.takes_matrix else "send one input for each column"
        raise DataError(
            f"the datatype of {tensor} is {tensor.datatype}, and the model takes numbers: {remedy}"
        )
    if array.ndim == 1 and len(array) and len(schema.fields) > 1:
        raise DataError(f"the shape of {tensor} must be [rows, columns], not {tensor.shape}")
    if array.ndim != 2:  # images are flattened
        array = array.reshape(len(array), array.size // max(len(array), 1))
    if not schema.all_numbers:
        request.spend(array.size * OBJECT_COST)
    return array if array.dtype.kind in "iuf" or not array.size else list(array.tolist())


def _columns(request: Request, tensors: list[Input], arrays: list[Array]) -> RawRows:
    located = request.model.schema.locate({tensor.name for tensor in tensors})
    if len(tensors) == 1 and not located:
        raise DataError(
            f"there is no input {quoted(tensors[0].name)}: send {FEATURES!r}, or one for each column"
        )
    columns: dict[str, Any] = {}
    for tensor, array in zip(tensors, arrays, strict=True):
        if tensor.name in columns:
            raise DataError(f"{tensor} is given twice")
        field = located.get(tensor.name)
        if field and not field.is_numeric:
            request.spend(array.size * OBJECT_COST)
        if field and field.holds_list:
            columns[tensor.name] = array
        elif array.size == len(array):
            columns[tensor.name] = array.ravel()
        elif field and not field.ignored:
            raise DataError(f"the shape of {tensor} must be [rows] or [rows, 1], not {tensor.shape}")
        else:
            columns[tensor.name] = array
    return columns


def _tensor(name: str, datatype: str, *row_shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *row_shape]}
