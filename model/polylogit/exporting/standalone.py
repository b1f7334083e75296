"""Builds the standalone graph: raw columns → terms → the trained graph, unchanged → the label.

A pretrained encoder's nodes join the graph too. The caller then tokenizes the texts or decodes the pictures.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, version_converter

from polylogit.artifact import model_file
from polylogit.artifact.bundled_encoder import NODES, PADDING, TOKENIZER_KEY, WEIGHTS_PREFIX
from polylogit.artifact.embedder import AnyEmbedder, TextEmbedder
from polylogit.artifact.metadata import KEY
from polylogit.artifact.sections import TextEncoder
from polylogit.artifact.serialization import IR_VERSION, ML_DOMAIN, OPSET, constants_of, take_nodes
from polylogit.errors import PolylogitError, first_line, listed, quoted
from polylogit.exporting.label_nodes import add_label
from polylogit.runtime.predictor import Predictor
from polylogit.schema.fields import Field, TextField
from polylogit.schema.number_field import NumberField
from polylogit.schema.picture_field import PictureField
from polylogit.transforms.onnx_conversion.builder import OUTPUTS, GraphBuilder

_STRING_OPSET = 20  # the first with StringSplit
_STRING_IR_VERSION = 9
_ML_OPSET = 2
_MAX_INPUT_WIDTH = 10_000_000
_FILTERS = ("nearest", "Lanczos", "bilinear", "bicubic", "box", "Hamming")  # by Pillow's numbers
_PROBABILITIES, _LABEL = OUTPUTS
_LABEL_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


class TensorSpec(NamedTuple):
    """An input or an output of an exported graph. Its shape is [N], [N, width], or that of N pictures."""

    name: str
    dtype: str  # float32, float64, uint8, int64, bool or string
    width: int | None = None
    column: str = ""  # the column that an input takes
    picture: tuple[int, ...] = ()  # the shape of one picture

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The tensor's shape after the axis of rows. For token ids, a further axis of any length follows."""
        if self.picture:
            return self.picture
        if self.width is None:
            return ()
        return (self.width,)

    @property
    def holds_tokens(self) -> bool:
        """Whether it takes a text as its token ids, [N, length]."""
        return bool(self.column) and self.dtype == "int64"


class StandaloneGraph(NamedTuple):
    content: bytes
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    opset: int
    limitations: list[str]


def build_standalone(predictor: Predictor) -> StandaloneGraph:
    fields = predictor.schema.used
    _check_exportable(predictor, fields)
    builder = GraphBuilder(fields, np.float64 if predictor.needs_float64 else np.float32)
    prefix = f"{builder.prefix}served/"
    inputs = [_input_spec(field, builder, predictor) for field in fields]
    label_type = _LABEL_TYPES[type(predictor.classes[0])]
    outputs = [TensorSpec(_PROBABILITIES, "float32", len(predictor.classes)), TensorSpec(_LABEL, label_type)]

    model = _empty_model(inputs, outputs)
    if predictor.embedder:
        embedded = [spec.column for spec in inputs if spec.holds_tokens or spec.picture]
        _add_encoder(model, predictor.embedder, embedded, builder, prefix)
    dense, sparse = predictor.featurizer.to_onnx(builder)
    terms: dict[str, Any] = {"features": dense}  # by the name of the trained graph's input
    if sparse:
        terms["indices"] = sparse.indices
        terms["values"] = sparse.values
    trained = onnx.load_from_string(model_file.open_model(predictor.content).content).graph
    trained = onnx.compose.add_prefix_graph(trained, prefix, rename_nodes=False)
    graph = model.graph
    connections = {each.name: terms[each.name.removeprefix(prefix)] for each in trained.input}
    graph.node.extend([*take_nodes(builder, connections), *trained.node])
    probabilities = trained.output[0].name
    label = add_label(builder, probabilities, predictor.metadata)
    graph.node.extend(take_nodes(builder, {_PROBABILITIES: probabilities, _LABEL: label}))
    graph.initializer.extend([*constants_of(builder), *trained.initializer])
    graph.value_info.extend([*trained.input, *trained.output])

    # The metadata comes last, so that a file that is cut short lacks it.
    model.metadata_props.add(key=model_file.PREFIX_KEY, value=prefix)
    model.metadata_props.add(key=KEY, value=predictor.metadata.to_json())
    return StandaloneGraph(
        model.SerializeToString(), inputs, outputs, model.opset_import[0].version, list(builder.limitations)
    )


def _check_exportable(predictor: Predictor, fields: Sequence[Field]) -> None:
    if predictor.is_foreign:
        raise PolylogitError("it is from another trainer, and its own file already runs in any runtime")
    for field in fields:
        if field.size > _MAX_INPUT_WIDTH:
            raise PolylogitError(
                f"a row of {quoted(field.name)} written out in full is over {_MAX_INPUT_WIDTH:,} numbers"
            )
    names = [field.name for field in fields]
    if len(set(names)) < len(names) or "" in names:
        name = next(name for name in names if not name or names.count(name) > 1)
        raise PolylogitError(f"each input needs a name of its own, and {quoted(name)} is not one")


def _input_spec(field: Field, builder: GraphBuilder, predictor: Predictor) -> TensorSpec:
    name = builder.inputs[field.name]
    if predictor.embedder and isinstance(field, TextField):
        return TensorSpec(name, "int64", column=field.name)
    if isinstance(field, PictureField):
        builder.add_limitation(_picture_instructions(field))
        return TensorSpec(name, "uint8", field.size, field.name, field.shape)
    if not field.is_numeric:
        return TensorSpec(name, "string", column=field.name)
    width = None if isinstance(field, NumberField) else field.size
    return TensorSpec(name, np.dtype(builder.dtype).name, width, field.name)


def _picture_instructions(field: PictureField) -> str:
    height, width, channels = field.dimensions
    resizing = field.resizing
    if resizing.shortest_edge:
        target = f"so that its shorter side is {resizing.shortest_edge} pixels"
    else:
        resized_height, resized_width = resizing.size or (height, width)
        target = f"to {resized_width} × {resized_height} pixels"
    steps = [
        "turn it upright",
        "lay it on white",
        f"convert it to {'grey' if channels == 1 else 'RGB'}",
        f"resize it {target} with Pillow's {_FILTERS[resizing.resample]} filter",
    ]
    if resizing.shortest_edge or resizing.size not in (None, (height, width)):
        steps.append(f"crop its middle {width} × {height}")
    return f"The host decodes each picture: {', '.join(steps[:-1])}, and {steps[-1]}."


def _value_infos(specs: Sequence[TensorSpec]) -> list[onnx.ValueInfoProto]:
    declared: list[onnx.ValueInfoProto] = []
    for spec in specs:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(object if spec.dtype == "string" else spec.dtype))
        shape: list[str | int] = ["N", *spec.row_shape]
        if spec.holds_tokens:
            shape.append(f"length_{len(declared)}")
        declared.append(helper.make_tensor_value_info(spec.name, element, shape))
    return declared


def _empty_model(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> onnx.ModelProto:
    has_strings = any(spec.dtype == "string" for spec in inputs)
    if has_strings:
        opsets = {"": _STRING_OPSET, ML_DOMAIN: _ML_OPSET}
        ir_version = _STRING_IR_VERSION
    else:
        opsets = {"": OPSET}
        ir_version = IR_VERSION
    return helper.make_model(
        helper.make_graph([], "softmax_regression", _value_infos(inputs), _value_infos(outputs)),
        producer_name="polylogit",
        ir_version=ir_version,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in opsets.items()],
    )


def _add_encoder(
    model: onnx.ModelProto, embedder: AnyEmbedder, names: Sequence[str], builder: GraphBuilder, prefix: str
) -> None:
    """Add the encoder's nodes once for each named column. They share the weights under `prefix`."""
    encoder = onnx.load_from_string(embedder.bundled.graph)
    weight_names = dict.fromkeys(tensor.name for tensor in encoder.graph.initializer)
    encoder = _in_opset(encoder, _opset(model))
    _share_opsets(model, encoder)
    added = [tensor for tensor in encoder.graph.initializer if tensor.name not in weight_names]
    # What the nodes are given from outside is declared as inputs, so that it is renamed with them.
    inputs = [onnx.ValueInfoProto(name=name) for name in [encoder.graph.input[0].name, *weight_names]]
    template = helper.make_graph(encoder.graph.node, "encoder", inputs, encoder.graph.output, added)
    weights = [prefix + WEIGHTS_PREFIX.decode() + name for name in weight_names]
    for index, name in enumerate(names):
        copy = onnx.compose.add_prefix_graph(template, f"{builder.prefix}encoder_{index}/")
        for source, spec in zip([builder.inputs[name], *weights], copy.input, strict=True):
            model.graph.node.append(helper.make_node("Identity", [source], [spec.name]))
        model.graph.node.extend(copy.node)
        model.graph.initializer.extend(copy.initializer)
        builder.field_values[name] = copy.output[0].name
    # Only polylogit reads this tensor. Unless a node uses it, onnxruntime advises removing it.
    model.graph.node.append(helper.make_node("Size", [prefix + NODES.decode()], [builder.prefix + "bundled"]))
    if isinstance(embedder, TextEmbedder):
        model.metadata_props.add(key=TOKENIZER_KEY, value=embedder.bundled.tokenizer.decode())
        builder.add_limitation(_tokenizer_instructions(embedder.pretrained, names))
    if not embedder.pretrained.batched:
        builder.add_limitation(
            "The encoder's answers depend on the rest of a batch, so score one row at a time."
        )


def _opset(model: onnx.ModelProto) -> int:
    return next(int(each.version) for each in model.opset_import if not each.domain)


def _share_opsets(model: onnx.ModelProto, encoder: onnx.ModelProto) -> None:
    """Give the model the later version of each opset that either uses."""
    versions: dict[str, int] = {}
    for each in [*model.opset_import, *encoder.opset_import]:
        versions[each.domain] = max(each.version, versions.get(each.domain, 0))
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, versions, versions.values()))
    model.ir_version = max(model.ir_version, encoder.ir_version)
    model.functions.extend(encoder.functions)


def _in_opset(model: onnx.ModelProto, min_opset: int) -> onnx.ModelProto:
    """Return the model converted to `min_opset`, unless its own is as recent."""
    if _opset(model) >= min_opset:
        return model
    try:
        return version_converter.convert_version(model, min_opset)
    except Exception as error:  # onnx's errors share no base class
        raise PolylogitError(
            f"its encoder cannot be raised to opset {min_opset} ({first_line(error)})"
        ) from None


def _tokenizer_instructions(encoder: TextEncoder, names: Sequence[str]) -> str:
    steps = ["strip its spaces"]
    if encoder.prompt:
        steps.append(f"put {encoder.prompt!r} before it")
    if encoder.lower_case:
        steps.append("put it in lower case")
    return (
        f"The host needs the tokenizer for {listed(names)}. Its tokenizer.json is in the file's metadata, "
        f"under {TOKENIZER_KEY}. For each text, {', '.join(steps)}, and tokenize it with no padding and at "
        f"most {encoder.most_tokens:,} tokens. Then pad the rows on the right with {PADDING}."
    )
