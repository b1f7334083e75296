"""A model's columns and classes as the named tensors of the Open Inference Protocol."""

from typing import TYPE_CHECKING, Any

from polylogit.errors import DataError, quoted
from polylogit.features.batch import Batch
from polylogit.features.columns import Column, Indexed, Numeric, Vector
from polylogit.features.names import folded
from polylogit.table import Array
from polylogit_service.inference import OBJECT_COST
from polylogit_service.messages import Request
from polylogit_service.protocols.v2_tensors import Input

if TYPE_CHECKING:
    from polylogit_service.model import Model

FEATURES = "features"


def inputs(model: "Model") -> list[dict[str, Any]]:
    """One matrix for a model of numbers, and otherwise one tensor for each column that it uses."""
    predictor = model.predictor
    columns = predictor.metadata.columns
    number = "FP64" if predictor.needs_float64 else "FP32"
    if model.all_numbers:
        return [_tensor(FEATURES, number, len(columns))]
    if isinstance(columns[0], Indexed):
        return [_tensor(FEATURES, number, columns[0].width)]
    return [
        _tensor(
            column.name,
            number if isinstance(column, Numeric | Vector) else "BYTES",
            len(column.fill) if isinstance(column, Vector) else 1,
        )
        for column in _used(model)
    ]


def outputs(model: "Model") -> list[dict[str, Any]]:
    return [_tensor("probabilities", "FP32", len(model.classes)), _tensor("label", label_datatype(model))]


def label_datatype(model: "Model") -> str:
    return "BYTES" if isinstance(model.classes[0], str) else "INT64"


def example(model: "Model") -> object:
    record, tensors = model.predictor.example(), inputs(model)
    first = model.predictor.metadata.columns[0]
    if model.all_numbers:
        record = {FEATURES: list(record.values())}
    elif isinstance(first, Indexed):
        record = {FEATURES: [0] * first.width}
    cells = [record[tensor["name"]] for tensor in tensors]
    return {
        "inputs": [
            tensor | {"shape": [1, tensor["shape"][1]], "data": cell if isinstance(cell, list) else [cell]}
            for tensor, cell in zip(tensors, cells, strict=True)
        ]
    }


def as_batch(request: Request, tensors: list[Input], arrays: list[Array]) -> Batch:
    model = request.model
    if len(tensors) > 1 or tensors[0].name != FEATURES:
        return _columns(request, tensors, arrays)
    used = [] if model.all_numbers else _used(model)
    if len(used) == 1 and not isinstance(used[0], Indexed):  # text, say: `features` is that one column
        return _columns(request, [tensors[0].model_copy(update={"name": used[0].name})], arrays)
    return _rows(request, tensors[0], arrays[0])


def _rows(request: Request, tensor: Input, array: Array) -> Batch:
    model = request.model
    if tensor.datatype in ("BYTES", "BOOL") and any(isinstance(c, Numeric | Indexed) for c in _used(model)):
        remedy = "use FP32" if model.all_numbers else "send one input for each column"
        raise DataError(
            f"the datatype of {tensor} is {tensor.datatype}, and the model takes numbers: {remedy}"
        )
    if array.ndim == 1 and len(array) and len(model.predictor.metadata.columns) > 1:
        raise DataError(f"the shape of {tensor} must be [rows, columns], not {tensor.shape}")
    if array.ndim != 2:  # images are flattened
        array = array.reshape(len(array), array.size // max(len(array), 1))
    if not model.all_numbers:
        request.spend(array.size * OBJECT_COST)
    return array if array.dtype.kind in "iuf" or not array.size else list(array.tolist())


def _columns(request: Request, tensors: list[Input], arrays: list[Array]) -> Batch:
    model = request.model
    used = {folded(column.name): column for column in _used(model)}
    if len(tensors) == 1 and folded(tensors[0].name) not in used:
        raise DataError(
            f"there is no input {quoted(tensors[0].name)}: send {FEATURES!r}, or one for each column"
        )
    columns: dict[str, Any] = {}
    for tensor, array in zip(tensors, arrays, strict=True):
        if tensor.name in columns:
            raise DataError(f"{tensor} is given twice")
        column = used.get(folded(tensor.name))
        if not isinstance(column, Numeric | None):
            request.spend(array.size * OBJECT_COST)
        if array.size == len(array) and not isinstance(column, Vector):
            array = array.ravel()
        elif column and not isinstance(column, Vector):
            raise DataError(f"the shape of {tensor} must be [rows] or [rows, 1], not {tensor.shape}")
        columns[tensor.name] = array
    return columns


def _used(model: "Model") -> list[Column]:
    return [column for column in model.predictor.metadata.columns if not column.ignored]


def _tensor(name: str, datatype: str, *row_shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *row_shape]}
