"""A graph under construction. It is plain data, so that loading a model never imports the onnx package."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from polylogit.schema.fields import Field
from polylogit.values.table import Array

Value: TypeAlias = str  # a tensor's name
Operand: TypeAlias = Value | int | float | Sequence[int] | Array  # all but a Value are constants

OUTPUTS = ("probabilities", "label")


class SparseValues(NamedTuple):
    """Sparse terms: each row's indices and values, both [N, L] and padded with zeros."""

    indices: Value
    values: Value


class Node(NamedTuple):
    op: str
    inputs: list[Value]
    outputs: list[Value]
    attributes: dict[str, Any]


class LoopBody(NamedTuple):
    """The body of a Loop over a list of strings."""

    nodes: list[Node]
    inputs: tuple[Value, Value, Value]  # the round's number, whether to go on, and the strings
    outputs: tuple[Value, Value]  # the last two again


class GraphBuilder:
    """Collects nodes and constants. `fields` are the graph's inputs, and numbers and terms are in `dtype`."""

    def __init__(self, fields: Sequence[Field], dtype: type) -> None:
        self.dtype = dtype
        self.nodes: list[Node] = []
        self.constants: dict[Value, Array] = {}
        self.limitations: dict[str, None] = {}  # the model's rules that the graph does not have, in order
        self.field_values: dict[str, Value] = {}  # by field, the tensor that several transforms need
        self.inputs = _input_names([field.name for field in fields])
        self.prefix = "_"
        """Starts the name of every inner tensor, and of no input."""
        while any(name.startswith(self.prefix) for name in self.inputs.values()):
            self.prefix += "_"
        self._small: dict[tuple[Any, ...], Value] = {}

    def op(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        """Add an operator of one output, and return that. Operands that are not `Value`s become constants."""
        return self.multiple(op, 1, *operands, **attributes)[0]

    def multiple(self, op: str, count: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Add an operator of `count` outputs, and return those."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        outputs = [f"{self.prefix}{op}_{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(Node(op, inputs, outputs, attributes))
        return outputs

    def repeat(
        self, step: Callable[[Value], Value], strings: Value, condition: Callable[[Value], Value]
    ) -> Value:
        """Apply `step` to a list of strings for as long as the `condition` holds."""
        starts = condition(strings)
        outer_nodes = self.nodes
        outer_prefix = self.prefix
        self.nodes = []
        self.prefix += f"loop_{len(outer_nodes)}/"
        inputs = self.prefix + "round", self.prefix + "goes_on", self.prefix + "strings"
        after = step(inputs[-1])
        body = LoopBody(self.nodes, inputs, (condition(after), after))
        self.nodes = outer_nodes
        self.prefix = outer_prefix
        return self.op("Loop", "", starts, strings, body=body)

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        if array.dtype.kind == "U":
            array = array.astype(object)
        name = f"{self.prefix}constant_{len(self.constants)}"
        if array.size <= 2:  # equal small constants are stored once
            name = self._small.setdefault((array.dtype, array.shape, *array.flat), name)
        self.constants.setdefault(name, array)
        return name

    def add_limitation(self, limitation: str) -> None:
        """Record a way in which the graph does less than the model, to tell the user."""
        self.limitations[limitation] = None

    def number(self, value: Any) -> Array:
        """Convert a constant to the terms' type."""
        return np.asarray(value, self.dtype)

    def cast(self, value: Value, dtype: type | None = None) -> Value:
        return self.op("Cast", value, to=np.dtype(dtype or self.dtype))

    def not_nan(self, values: Value) -> Value:
        """Return a mask of the values that are numbers. Only NaN differs from itself."""
        return self.op("Equal", values, values)

    def fill_nan(self, values: Value, fill: Operand) -> Value:
        return self.op("Where", self.not_nan(values), values, fill)

    def lookup(self, keys: Value, table: Mapping[Any, int], default: int) -> Value:
        """Map each key to its integer. The keys are all strings, or all integers."""
        if not table:
            return self.op("Expand", default, self.op("Shape", keys))
        kind = "keys_strings" if isinstance(next(iter(table)), str) else "keys_int64s"
        entries = {kind: list(table), "values_int64s": list(table.values())}
        return self.op("LabelEncoder", keys, default_int64=default, **entries)

    def length(self, value: Value, axis: int = 0) -> Value:
        return self.op("Gather", self.op("Shape", value), axis)

    def arange(self, stop: Value) -> Value:
        return self.op("Range", 0, stop, 1)

    def zero_unless(self, is_fault: Value, reason: str) -> Value:
        """Return a float64 zero, [1]. If any of `is_fault` [N] is true, the run fails with the `reason`.

        No operator is meant to fail. But every provider refuses a shape that does not fit, whereas CUDA lets
        an index out of range pass.
        """
        size = self.op("ReduceSum", self.op("Concat", [1], self.cast(is_fault, np.int64), axis=0))
        return self.op("Reshape", np.zeros(1), size, name=reason)

    def column(self, vector: Value) -> Value:
        """Reshape [N] to [N, 1]."""
        return self.op("Unsqueeze", vector, [1])

    def hstack(self, blocks: Sequence[Value]) -> Value:
        return self.op("Concat", *blocks, axis=1) if len(blocks) > 1 else blocks[0]

    def rows_of(self, row: Array) -> Value:
        """Repeat the same numbers for every row of the batch, as [N, len(row)]."""
        count = self.op("Gather", self.op("Shape", next(iter(self.inputs.values()))), [0])
        return self.op("Expand", self.number(row), self.op("Concat", count, [len(row)], axis=0))


def _input_names(columns: Sequence[str]) -> dict[str, Value]:
    """Name each input as its column, with a prefix if that is the name of an output."""
    names = {column: column for column in columns}
    for column in names.keys() & OUTPUTS:
        while names[column] in columns:
            names[column] = "input_" + names[column]
    return names
