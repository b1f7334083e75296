"""Image encoders to test with: DINOv2, and a tiny one of random weights whose vectors NumPy can work out."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

DINOV2 = "facebook/dinov2-small"
SIZE, PATCH = 12, 4
KERNEL = np.random.default_rng(0).normal(0, 0.2, (SIZE, 3, PATCH, PATCH)).astype(np.float32)
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PREPROCESSOR = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 20},
    "crop_size": {"height": 16, "width": 16},
    "resample": 3,
    "image_mean": MEAN,
    "image_std": DEVIATION,
}


class Graph:
    def __init__(self):
        self.nodes = []
        self.weights = []

    def __call__(self, operator, *operands, **attributes):
        inputs = []
        for operand in operands:
            if not isinstance(operand, str):
                name = f"weight_{len(self.weights)}"
                self.weights.append(numpy_helper.from_array(np.asarray(operand), name))
                operand = name
            inputs.append(operand)
        self.nodes.append(helper.make_node(operator, inputs, [f"value_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def save(self, folder, result, shape, output="last_hidden_state", batch="N"):
        self.nodes.append(helper.make_node("Identity", [result], [output]))
        pixels = helper.make_tensor_value_info(
            "pixel_values", TensorProto.FLOAT, [batch, 3, "height", "width"]
        )
        given = helper.make_tensor_value_info(output, TensorProto.FLOAT, [batch, *shape])
        graph = helper.make_graph(self.nodes, "encoder", [pixels], [given], self.weights)
        folder.mkdir(parents=True, exist_ok=True)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        onnx.save(model, folder / "model.onnx")


def write_encoder(folder, tokens=False, output="last_hidden_state", batch="N", config=None, **preprocessor):
    """It gives a map of features as a convolutional net does or, with `tokens`, as a transformer does."""
    op = Graph()
    features = op("Tanh", op("Conv", "pixel_values", KERNEL, strides=[PATCH, PATCH]))
    if tokens:
        features = op(
            "Transpose", op("Reshape", features, [0 if batch == "N" else batch, SIZE, -1]), perm=[0, 2, 1]
        )
    op.save(folder, features, ["tokens", SIZE] if tokens else [SIZE, "rows", "columns"], output, batch)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR | preprocessor))
    (folder / "config.json").write_text(json.dumps(config or {}))
    return folder


def token_vectors(values):
    """[patches, SIZE], from a prepared picture's normalised values [height, width, 3]."""
    height, width, _ = values.shape
    patches = values.reshape(height // PATCH, PATCH, width // PATCH, PATCH, 3)
    return np.tanh(np.einsum("ypxqc,scpq->yxs", patches, KERNEL)).reshape(-1, SIZE)


def write_dinov2(folder):
    """From its published weights, with onnx alone, so that no test needs torch. It skips without them."""
    from huggingface_hub import snapshot_download

    try:
        source = Path(snapshot_download(DINOV2, allow_patterns=["*.json", "model.safetensors"]))
    except Exception as error:
        pytest.skip(f"needs {DINOV2}: {error}")
    weights = _read_safetensors(source / "model.safetensors")
    op = Graph()

    def linear(x, name):
        return op("Add", op("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def normalised(x, name):
        return op("LayerNormalization", x, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon=1e-6)

    def heads(x, name, order):
        return op("Transpose", op("Reshape", linear(x, name), [0, 0, 6, 64]), perm=order)

    def tokens(grid):
        return op("Transpose", op("Reshape", grid, [0, 384, -1]), perm=[0, 2, 1])

    places = weights["embeddings.position_embeddings"]
    grid = places[:, 1:].reshape(1, 37, 37, 384).transpose(0, 3, 1, 2)
    grid = op("Resize", grid, "", "", [1, 384, 16, 16], mode="cubic")
    patch = "embeddings.patch_embeddings.projection"
    x = op("Conv", "pixel_values", weights[f"{patch}.weight"], weights[f"{patch}.bias"], strides=[14, 14])
    x = tokens(op("Add", x, grid))
    batch = op("Concat", op("Shape", x, end=1), [1, 1], axis=0)
    x = op("Concat", op("Expand", weights["embeddings.cls_token"] + places[:, :1], batch), x, axis=1)
    for layer in (f"encoder.layer.{number}" for number in range(12)):
        y = normalised(x, f"{layer}.norm1")
        queries = heads(y, f"{layer}.attention.attention.query", [0, 2, 1, 3])
        keys = heads(y, f"{layer}.attention.attention.key", [0, 2, 3, 1])
        values = heads(y, f"{layer}.attention.attention.value", [0, 2, 1, 3])
        attention = op("Softmax", op("Div", op("MatMul", queries, keys), np.float32(8)))
        y = op("Reshape", op("Transpose", op("MatMul", attention, values), perm=[0, 2, 1, 3]), [0, 0, 384])
        y = linear(y, f"{layer}.attention.output.dense")
        x = op("Add", x, op("Mul", y, weights[f"{layer}.layer_scale1.lambda1"]))
        y = linear(normalised(x, f"{layer}.norm2"), f"{layer}.mlp.fc1")
        gate = op("Add", op("Erf", op("Div", y, np.float32(2**0.5))), np.float32(1))
        y = linear(op("Mul", op("Mul", y, gate), np.float32(0.5)), f"{layer}.mlp.fc2")
        x = op("Add", x, op("Mul", y, weights[f"{layer}.layer_scale2.lambda1"]))
    op.save(folder, normalised(x, "layernorm"), ["tokens", 384])
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copy(source / name, folder)
    return folder


def _read_safetensors(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    weights = {}
    for name, tensor in header.items():
        first, last = tensor["data_offsets"]
        weights[name] = np.frombuffer(content, "<f4", (last - first) // 4, start + first).reshape(
            tensor["shape"]
        )
    return weights
