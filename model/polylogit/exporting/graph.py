"""The standalone graph: raw columns → the encoder → the served graph, unchanged → the label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from polylogit.artifact import served
from polylogit.artifact.graph import IR_VERSION, OPSET
from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.nodes import ML_DOMAIN, constants_of, take_nodes
from polylogit.errors import PolylogitError, quoted
from polylogit.exporting.encoders import add_encoder
from polylogit.runtime.predictor import Predictor
from polylogit.schema.fields import Field, TextField
from polylogit.schema.number_field import NumberField
from polylogit.schema.picture_field import PictureField
from polylogit.transforms.onnx_conversion.builder import OUTPUTS, GraphBuilder, Value

_STRING_OPSET, _STRING_IR_VERSION = 20, 9  # the first with StringSplit
_ML_OPSET = 2
_MOST_WIDTH = 10_000_000
_FILTERS = ("nearest", "Lanczos", "bilinear", "bicubic", "box", "Hamming")  # by Pillow's numbers
_PROBABILITIES, _LABEL = OUTPUTS
_LABEL_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


class Port(NamedTuple):
    """An input or an output. Its shape is [N], [N, width], or that of N pictures."""

    name: str
    dtype: str  # float32, float64, uint8, int64, bool or string
    width: int | None = None
    column: str = ""  # the one that an input takes
    picture: tuple[int, ...] = ()  # the shape of one

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.picture or (() if self.width is None else (self.width,))

    @property
    def holds_tokens(self) -> bool:
        """Whether it takes a text as its token ids, [N, length]."""
        return bool(self.column) and self.dtype == "int64"


class Graph(NamedTuple):
    content: bytes
    inputs: list[Port]
    outputs: list[Port]
    opset: int
    limitations: list[str]


def build(predictor: Predictor) -> Graph:
    fields = predictor.schema.used
    _refuse_unfit(predictor, fields)
    builder = GraphBuilder(fields, np.float64 if predictor.needs_float64 else np.float32)
    prefix = f"{builder.prefix}served/"
    inputs = [_input(field, builder, predictor) for field in fields]
    label_type = _LABEL_TYPES[type(predictor.classes[0])]
    outputs = [Port(_PROBABILITIES, "float32", len(predictor.classes)), Port(_LABEL, label_type)]

    model = _empty_model(inputs, outputs)
    if predictor.embedder:
        embedded = [port.column for port in inputs if port.holds_tokens or port.picture]
        add_encoder(model, predictor.embedder, embedded, builder, prefix)
    dense, sparse = predictor.encoder.to_onnx(builder)
    terms: dict[str, Any] = {"features": dense} | (sparse._asdict() if sparse else {})
    core = onnx.load_from_string(served.open_model(predictor.content).content).graph
    core = onnx.compose.add_prefix_graph(core, prefix, rename_nodes=False)
    graph = model.graph
    joints = {each.name: terms[each.name.removeprefix(prefix)] for each in core.input}
    graph.node.extend([*take_nodes(builder, joints), *core.node])
    probabilities = core.output[0].name
    label = _label(builder, probabilities, predictor.metadata)
    graph.node.extend(take_nodes(builder, {_PROBABILITIES: probabilities, _LABEL: label}))
    graph.initializer.extend([*constants_of(builder), *core.initializer])
    graph.value_info.extend([*core.input, *core.output])

    # The metadata comes last, so that a file that is cut short lacks it.
    model.metadata_props.add(key=served.PREFIX_KEY, value=prefix)
    model.metadata_props.add(key=KEY, value=predictor.metadata.to_json())
    return Graph(
        model.SerializeToString(), inputs, outputs, model.opset_import[0].version, list(builder.limitations)
    )


def _refuse_unfit(predictor: Predictor, fields: Sequence[Field]) -> None:
    if predictor.is_foreign:
        raise PolylogitError("it is from another trainer, and its own file already runs in any runtime")
    if wide := [field for field in fields if field.size > _MOST_WIDTH]:
        raise PolylogitError(
            f"a row of {quoted(wide[0].name)} written out in full is over {_MOST_WIDTH:,} numbers"
        )
    names = [field.name for field in fields]
    if len(set(names)) < len(names) or "" in names:
        name = next(name for name in names if not name or names.count(name) > 1)
        raise PolylogitError(f"each input needs a name of its own, and {quoted(name)} is not one")


def _label(builder: GraphBuilder, probabilities: Value, metadata: Metadata) -> Value:
    """As `decision.decide` chooses it."""
    if metadata.costs:
        probabilities = builder.op("Mul", probabilities, np.array(metadata.costs, np.float32))
    if metadata.threshold is None:
        chosen = builder.op("ArgMax", probabilities, axis=1, keepdims=0)
    else:
        second = builder.op("Gather", probabilities, 1, axis=1)
        chosen = builder.cast(
            builder.op("GreaterOrEqual", second, np.array(metadata.threshold, np.float32)), np.int64
        )
    return builder.op("Gather", np.array(metadata.classes), chosen)


def _input(field: Field, builder: GraphBuilder, predictor: Predictor) -> Port:
    name = builder.inputs[field.name]
    if predictor.embedder and isinstance(field, TextField):
        return Port(name, "int64", column=field.name)
    if isinstance(field, PictureField):
        builder.add_limitation(_preparing(field))
        return Port(name, "uint8", field.size, field.name, field.shape)
    if not field.is_numeric:
        return Port(name, "string", column=field.name)
    width = None if isinstance(field, NumberField) else field.size
    return Port(name, np.dtype(builder.dtype).name, width, field.name)


def _preparing(field: PictureField) -> str:
    height, width, channels = field.dimensions
    resizing = field.resizing
    if resizing.shortest_edge:
        target = f"so that its shorter side is {resizing.shortest_edge} pixels"
    else:
        target = "to {1} × {0} pixels".format(*resizing.size or (height, width))
    steps = [
        "turn it upright",
        "lay it on white",
        f"convert it to {'grey' if channels == 1 else 'RGB'}",
        f"resize it {target} with Pillow's {_FILTERS[resizing.resample]} filter",
    ]
    if resizing.shortest_edge or resizing.size not in (None, (height, width)):
        steps.append(f"crop its middle {width} × {height}")
    return f"The host decodes each picture: {', '.join(steps[:-1])}, and {steps[-1]}."


def _declared(ports: Sequence[Port]) -> list[onnx.ValueInfoProto]:
    declared: list[onnx.ValueInfoProto] = []
    for port in ports:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(object if port.dtype == "string" else port.dtype))
        shape: list[str | int] = ["N", *port.row_shape]
        if port.holds_tokens:
            shape.append(f"length_{len(declared)}")
        declared.append(helper.make_tensor_value_info(port.name, element, shape))
    return declared


def _empty_model(inputs: Sequence[Port], outputs: Sequence[Port]) -> onnx.ModelProto:
    has_strings = any(port.dtype == "string" for port in inputs)
    opsets = {"": _STRING_OPSET, ML_DOMAIN: _ML_OPSET} if has_strings else {"": OPSET}
    return helper.make_model(
        helper.make_graph([], "softmax_regression", _declared(inputs), _declared(outputs)),
        producer_name="polylogit",
        ir_version=_STRING_IR_VERSION if has_strings else IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in opsets.items()],
    )
