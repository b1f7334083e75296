"""Loads an encoder's ONNX graph, and wraps it in nodes so that it maps tokens or pixels to one vector.

Those nodes have to run in the encoder's opset, so they use only operators that are the same in all from 11.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from polylogit.artifact.bundled_encoder import PADDING, PIXELS, TOKENS
from polylogit.artifact.serialization import constants_of, take_nodes
from polylogit.errors import PolylogitError, listed, quoted
from polylogit.training.pretrained.image_config import Preprocessor
from polylogit.training.pretrained.text_config import PoolingMode, TextConfig
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value

_POOLED_OUTPUT = "sentence_embedding"
_TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")
_OWN = "model/"  # starts every name in the encoder's own graph
_FAR_BELOW = 1e9  # any number of a token's vector


MAX_BYTES = 1_800_000_000  # an ONNX file holds 2 GiB, and the head needs some
MIN_OPSET = 11


def embedding_graph(path: Path, configuration: TextConfig) -> tuple[bytes, list[str]]:
    """Return the graph that a model file embeds, and its pooling, which is empty if the encoder pools."""
    model = load_graph(path)
    graph = onnx.compose.add_prefix_graph(model.graph, _OWN, inplace=True)
    builder = GraphBuilder([], np.float32)
    mask = builder.op("Greater", TOKENS, PADDING)
    feeds = _feeds(builder, graph, mask, configuration.first_position)
    before = take_nodes(builder, feeds)

    output, is_pooled = _output(graph)
    if configuration.unsupported and not is_pooled:
        raise PolylogitError(
            f"its configuration has {configuration.unsupported}, and its graph does not. "
            f"Export it whole, with the output {_POOLED_OUTPUT}."
        )
    vectors = builder.cast(output)
    pooling = [] if is_pooled else configuration.pooling
    if pooling:
        is_token = builder.op("Reshape", builder.cast(mask), [0, 1, -1])
        vectors = builder.hstack([_pool(builder, vectors, is_token, mode) for mode in pooling])
    if configuration.unit_length:
        vectors = builder.op("LpNormalization", vectors, axis=-1, p=2)
    if configuration.truncate_dim:
        vectors = builder.op("Slice", vectors, [0], [configuration.truncate_dim], [1])
    tokens = helper.make_tensor_value_info(TOKENS, TensorProto.INT64, ["N", "length"])
    _surround(graph, builder, tokens, before, vectors)
    return model.SerializeToString(), list(pooling)


def picture_graph(path: Path, preprocessor: Preprocessor) -> tuple[bytes, list[str]]:
    """Return the same for an image encoder. Its vectors have unit length."""
    model = load_graph(path)
    graph = onnx.compose.add_prefix_graph(model.graph, _OWN, inplace=True)
    builder = GraphBuilder([], np.float32)
    ports = _inputs(graph)
    if len(ports) != 1:
        names = listed(port.name.removeprefix(_OWN) for port in ports)
        raise PolylogitError(f"its graph takes {names}, and an image encoder's takes only the pixels.")
    values = builder.op("Transpose", builder.cast(PIXELS), perm=[0, 3, 1, 2])
    values = builder.op("Mul", values, builder.number(preprocessor.scale[:, None, None]))
    values = builder.op("Add", values, builder.number(preprocessor.offset[:, None, None]))
    if preprocessor.is_bgr:
        values = builder.op("Gather", values, [2, 1, 0], axis=1)
    before = take_nodes(builder, {ports[0].name: builder.cast(values, _dtype_of(ports[0]))})

    vectors, pooling = _pool_picture(builder, graph, preprocessor.has_class_token)
    vectors = builder.op("LpNormalization", vectors, axis=-1, p=2)
    pixels = helper.make_tensor_value_info(PIXELS, TensorProto.UINT8, ["N", *preprocessor.field.shape])
    _surround(graph, builder, pixels, before, vectors)
    return model.SerializeToString(), pooling


def _surround(
    graph: onnx.GraphProto,
    builder: GraphBuilder,
    given: onnx.ValueInfoProto,
    before: list[onnx.NodeProto],
    vectors: Value,
) -> None:
    """Put the nodes `before` ahead of the graph's own, and the builder's after them."""
    nodes = [*before, *graph.node, *take_nodes(builder, {"vectors": vectors})]
    del graph.node[:], graph.input[:], graph.output[:]
    graph.node.extend(nodes)
    graph.initializer.extend(constants_of(builder))
    graph.input.append(given)
    graph.output.append(helper.make_tensor_value_info("vectors", TensorProto.FLOAT, ["N", "size"]))


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the graph's real inputs. Older exporters list the weights among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [port for port in graph.input if port.name not in weights]


def _dtype_of(port: onnx.ValueInfoProto) -> type:
    return helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).type


def _ranks(graph: onnx.GraphProto) -> dict[str, int]:
    """Return the number of axes of each output."""
    return {port.name.removeprefix(_OWN): len(port.type.tensor_type.shape.dim) for port in graph.output}


def _pool_picture(
    builder: GraphBuilder, graph: onnx.GraphProto, has_class_token: bool
) -> tuple[Value, list[str]]:
    """Return the vectors [N, size], and their pooling.

    A ViT's `pooler_output` is often an untrained layer.
    """
    ranks = _ranks(graph)
    preferred = ["image_embeds", "last_hidden_state" if has_class_token else "pooler_output", *ranks]
    name = next((name for name in preferred if name in ranks and name != "logits"), None)
    if name is None:
        raise PolylogitError(
            "its graph gives logits, as a classifier's does. Export it for feature extraction."
        )
    output = builder.cast(_OWN + name)
    if ranks[name] == 2:
        return output, []
    if ranks[name] == 3 and has_class_token:
        return builder.op("Gather", output, 0, axis=1), ["cls"]
    if ranks[name] == 3:
        output = builder.op("Transpose", output, perm=[0, 2, 1])
    elif ranks[name] != 4:
        raise PolylogitError(f"its output {quoted(name)} must declare two, three or four axes.")
    return builder.op("Flatten", builder.op("GlobalAveragePool", output)), ["mean"]


def _feeds(
    builder: GraphBuilder, graph: onnx.GraphProto, mask: Value, first_position: int
) -> dict[str, Value]:
    """Return the value to feed to each input of the encoder's own graph."""
    ones = builder.cast(mask, np.int64)
    makers = {
        "input_ids": lambda: builder.op("Mul", TOKENS, ones),
        "attention_mask": lambda: ones,
        "token_type_ids": lambda: builder.op("Mul", ones, 0),
        "position_ids": lambda: builder.op("Add", builder.op("CumSum", ones, 1, exclusive=1), first_position),
    }
    feeds = {}
    for port in _inputs(graph):
        if (name := port.name.removeprefix(_OWN)) not in makers:
            raise PolylogitError(
                f"its graph takes {quoted(name)}, and an encoder's takes {', '.join(makers)}."
            )
        feeds[port.name] = builder.cast(makers[name](), _dtype_of(port))
    return feeds


def _output(graph: onnx.GraphProto) -> tuple[Value, bool]:
    """Return the output to use, and whether it has a vector for each text rather than for each token."""
    ranks = _ranks(graph)
    by_token = [name for name, rank in ranks.items() if rank == 3 or name in _TOKEN_OUTPUTS]
    if _POOLED_OUTPUT in ranks:
        name = _POOLED_OUTPUT
    elif by_token:
        name = by_token[0]
    else:
        name = next(iter(ranks), "")
    if name == "logits":
        raise PolylogitError("its graph gives logits, as a classifier's does. Choose a sentence encoder.")
    return _OWN + name, name == _POOLED_OUTPUT or ranks.get(name) == 2


def _pool(builder: GraphBuilder, vectors: Value, is_token: Value, mode: PoolingMode) -> Value:
    """Pool the tokens' `vectors` [N, length, size] to [N, size]. `is_token` is 1 or 0, [N, 1, length]."""
    if mode == "max":
        penalty = builder.op(
            "Mul", builder.op("Sub", is_token, builder.number(1)), builder.number(_FAR_BELOW)
        )
        by_element = builder.op("Add", builder.op("Transpose", vectors, perm=[0, 2, 1]), penalty)
        has_tokens = builder.op("GlobalMaxPool", is_token)
        return builder.op("Flatten", builder.op("Mul", builder.op("GlobalMaxPool", by_element), has_tokens))
    weights = is_token
    if mode in ("cls", "lasttoken", "weightedmean"):
        indices = builder.op("CumSum", is_token, 2, reverse=int(mode == "lasttoken"))
        if mode != "weightedmean":
            indices = builder.cast(builder.op("Equal", indices, builder.number(1)))
        weights = builder.op("Mul", is_token, indices)
    weights = builder.op("LpNormalization", weights, axis=-1, p=2 if mode == "mean_sqrt_len_tokens" else 1)
    return builder.op("Flatten", builder.op("MatMul", weights, vectors))


def load_graph(path: Path) -> onnx.ModelProto:
    """Load an ONNX file, with any weights that lie beside it, as one model in memory."""
    _check_size([path])
    with _reading(path):
        model = onnx.load(path, load_external_data=False)
    if not model.graph.node:
        raise PolylogitError(f"{quoted(path.name)} is no whole ONNX model: it is empty")
    if any(not each.domain and each.version < MIN_OPSET for each in model.opset_import):
        raise PolylogitError(f"its graph is older than opset {MIN_OPSET}. Export it again.")
    files = _weight_files(model, path)
    _check_size([path, *files])
    with _reading(path), tempfile.TemporaryDirectory(prefix="polylogit-") as folder:
        for file in files:  # onnx reads no weights through a link, and a download is all links
            shutil.copy(file, folder)
        onnx.load_external_data_for_model(model, folder)
    return model


def _weight_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    names = set()
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                names.add(entry.value)
    hstack = {file.name: file for file in path.parent.iterdir() if file.is_file()}
    if missing := names - hstack.keys():
        raise PolylogitError(f"its weights are in {listed(sorted(missing))}, and not beside {path.name}.")
    return [hstack[name] for name in names]


def _check_size(files: list[Path]) -> None:
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise PolylogitError(
            f"it takes {size / 1e9:.1f} GB, and a model file has room for {MAX_BYTES / 1e9:g}. "
            "Choose a smaller encoder."
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # of protobuf, of onnx or of the disk
        raise PolylogitError(f"{quoted(path.name)} is no whole ONNX model: {error}") from None
