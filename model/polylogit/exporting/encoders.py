"""A pretrained encoder as nodes of the standalone graph. The host splits texts and decodes pictures."""

from collections.abc import Sequence

import onnx
from onnx import helper, version_converter

from polylogit.artifact.carrying import NODES, PADDING, TOKENIZER_KEY, WEIGHTS_PREFIX
from polylogit.artifact.embedder import AnyEmbedder, TextEmbedder
from polylogit.artifact.sections import TextEncoder
from polylogit.errors import PolylogitError, first_line, listed
from polylogit.transforms.onnx_conversion.builder import GraphBuilder


def add_encoder(
    model: onnx.ModelProto, embedder: AnyEmbedder, names: Sequence[str], builder: GraphBuilder, prefix: str
) -> None:
    """Its nodes, once for each named column. They share the served graph's weights, under `prefix`."""
    encoder = onnx.load_from_string(embedder.carried.graph)
    carried = dict.fromkeys(tensor.name for tensor in encoder.graph.initializer)
    encoder = _in_opset(encoder, _opset(model))
    _share_opsets(model, encoder)
    added = [tensor for tensor in encoder.graph.initializer if tensor.name not in carried]
    # What the nodes are given from outside is declared as inputs, so that it is renamed with them.
    inputs = [onnx.ValueInfoProto(name=name) for name in [encoder.graph.input[0].name, *carried]]
    own = helper.make_graph(encoder.graph.node, "encoder", inputs, encoder.graph.output, added)
    weights = [prefix + WEIGHTS_PREFIX.decode() + name for name in carried]
    for place, name in enumerate(names):
        copy = onnx.compose.add_prefix_graph(own, f"{builder.prefix}encoder_{place}/")
        for source, port in zip([builder.inputs[name], *weights], copy.input, strict=True):
            model.graph.node.append(helper.make_node("Identity", [source], [port.name]))
        model.graph.node.extend(copy.node)
        model.graph.initializer.extend(copy.initializer)
        builder.field_values[name] = copy.output[0].name
    # Only polylogit reads this tensor. Unless a node uses it, onnxruntime advises removing it.
    model.graph.node.append(helper.make_node("Size", [prefix + NODES.decode()], [builder.prefix + "carried"]))
    if isinstance(embedder, TextEmbedder):
        model.metadata_props.add(key=TOKENIZER_KEY, value=embedder.carried.tokenizer.decode())
        builder.add_limitation(_tokenizing(embedder.pretrained, names))
    if not embedder.pretrained.batched:
        builder.add_limitation(
            "The encoder's answers depend on the rest of a batch, so score one row at a time."
        )


def _opset(model: onnx.ModelProto) -> int:
    return next(int(each.version) for each in model.opset_import if not each.domain)


def _share_opsets(model: onnx.ModelProto, encoder: onnx.ModelProto) -> None:
    """The model takes the later version of each."""
    versions: dict[str, int] = {}
    for each in [*model.opset_import, *encoder.opset_import]:
        versions[each.domain] = max(each.version, versions.get(each.domain, 0))
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, versions, versions.values()))
    model.ir_version = max(model.ir_version, encoder.ir_version)
    model.functions.extend(encoder.functions)


def _in_opset(model: onnx.ModelProto, least: int) -> onnx.ModelProto:
    if _opset(model) >= least:
        return model
    try:
        return version_converter.convert_version(model, least)
    except Exception as error:  # onnx's errors share no base class
        raise PolylogitError(f"its encoder cannot be raised to opset {least} ({first_line(error)})") from None


def _tokenizing(encoder: TextEncoder, names: Sequence[str]) -> str:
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
