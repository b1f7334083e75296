"""Stores a pretrained encoder and its tokenizer inside a model file, and takes them out again.

The encoder keeps its own opset, so its nodes cannot join the model's graph. They are stored as the bytes of
one tensor. Its weights are tensors of their own, so that an exported graph can use them where they lie.
"""

from dataclasses import dataclass
from hashlib import sha256
from weakref import WeakValueDictionary

from polylogit.artifact.metadata import KEY
from polylogit.artifact.model_file import open_model
from polylogit.artifact.proto import UINT8, Message, keep_only, parse, stored_property
from polylogit.errors import ModelFileError

WEIGHTS_PREFIX = b"encoder/"
TOKENIZER_KEY = "polylogit.tokenizer"  # among the `metadata_props`, which every runtime can read
NODES = b"encoder"


@dataclass(frozen=True)
class BundledEncoder:
    """A pretrained encoder, as it is stored in a model file."""

    graph: bytes
    """An ONNX model that gives float32 [N, size].

    It takes TOKENS, int64 [N, length] with PADDING on the right, or PIXELS, uint8 [N, height, width, 3].
    """
    tokenizer: bytes = b""
    """A tokenizer.json, for texts."""


TOKENS, PADDING = "tokens", -1
PIXELS = "pixels"

# The encoders in use, by a hash of their parts. Versions of a model mostly share one.
_SHARED_ENCODERS: WeakValueDictionary[bytes, BundledEncoder] = WeakValueDictionary()


def with_encoder(content: bytes, encoder: BundledEncoder) -> bytes:
    """Return the model file with the encoder stored in it."""
    model = parse(content)
    inner = parse(encoder.graph)
    for tensor in inner.graph.initializer:
        tensor.name = WEIGHTS_PREFIX + tensor.name
    model.graph.initializer.extend(inner.graph.initializer)
    del inner.graph.initializer[:]
    nodes = inner.SerializeToString()
    model.graph.initializer.add(name=NODES, data_type=UINT8, dims=[len(nodes)], raw_data=nodes)
    if encoder.tokenizer:
        model.metadata_props.add(key=TOKENIZER_KEY.encode(), value=encoder.tokenizer)
    whole: bytes = model.SerializeToString()
    return whole


def take_encoder(model: Message) -> BundledEncoder:
    """Remove the encoder from a parsed model, and return it."""
    tensors = model.graph.initializer
    nodes = next((tensor.raw_data for tensor in tensors if tensor.name == NODES), None)
    tokenizer = stored_property(model, TOKENIZER_KEY) or b""
    if nodes is None:
        raise ModelFileError("it lacks its encoder. An optimiser may have removed it.")
    weights = [tensor for tensor in tensors if tensor.name.startswith(WEIGHTS_PREFIX)]
    digest = sha256(sha256(nodes).digest() + sha256(tokenizer).digest())
    for tensor in weights:
        digest.update(_digest_of(tensor))
    bundled = _SHARED_ENCODERS.get(digest.digest())
    if bundled is None:
        bundled = BundledEncoder(_rebuild_graph(nodes, weights), tokenizer)
        _SHARED_ENCODERS[digest.digest()] = bundled
    keep_only(tensors, lambda tensor: not tensor.name.startswith(NODES))
    keep_only(model.metadata_props, lambda entry: entry.key != TOKENIZER_KEY.encode())
    return bundled


def split_encoder(content: bytes) -> tuple[bytes, BundledEncoder | None]:
    """Return the model file without its encoder, and that encoder if it has one."""
    model = open_model(content).model
    has_encoder = any(tensor.name == NODES for tensor in model.graph.initializer)
    if not has_encoder or not stored_property(model, KEY):
        return content, None
    bundled = take_encoder(model)
    return model.SerializeToString(), bundled


def _digest_of(tensor: Message) -> bytes:
    """Hash a tensor. Serialising a large one would take several times its size in memory."""
    if not tensor.HasField("raw_data"):
        return sha256(tensor.SerializeToString()).digest()
    digest = sha256(repr((tensor.name, tensor.data_type, list(tensor.dims))).encode())
    digest.update(tensor.raw_data)
    return digest.digest()


def _rebuild_graph(nodes: bytes, weights: list[Message]) -> bytes:
    inner = parse(nodes)
    inner.graph.initializer.extend(weights)
    for tensor in inner.graph.initializer:
        tensor.name = tensor.name.removeprefix(WEIGHTS_PREFIX)
    graph: bytes = inner.SerializeToString()
    return graph
