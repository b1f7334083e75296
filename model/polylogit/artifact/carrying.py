"""How a model file carries a pretrained encoder and its tokenizer, beside the graph that it runs.

The encoder keeps its own opset, so its nodes cannot join that graph. They are stored as the bytes of one
tensor. Its weights are tensors of their own, so that an exported graph can use them where they lie.
"""

from typing import NamedTuple

from polylogit.artifact.proto import UINT8, Message, keep, parse, stored_property
from polylogit.errors import ModelFileError

WEIGHTS_PREFIX = b"encoder/"
TOKENIZER_KEY = "polylogit.tokenizer"  # among the `metadata_props`, which every runtime can read
NODES = b"encoder"


class Carried(NamedTuple):
    graph: bytes
    """An ONNX model from TOKENS, int64 [N, length] with PADDING on the right, to float32 [N, size]."""
    tokenizer: bytes
    """A tokenizer.json."""


TOKENS, PADDING = "tokens", -1


def with_encoder(content: bytes, encoder: Carried) -> bytes:
    model = parse(content)
    inner = parse(encoder.graph)
    for tensor in inner.graph.initializer:
        tensor.name = WEIGHTS_PREFIX + tensor.name
    model.graph.initializer.extend(inner.graph.initializer)
    del inner.graph.initializer[:]
    nodes = inner.SerializeToString()
    model.graph.initializer.add(name=NODES, data_type=UINT8, dims=[len(nodes)], raw_data=nodes)
    model.metadata_props.add(key=TOKENIZER_KEY.encode(), value=encoder.tokenizer)
    whole: bytes = model.SerializeToString()
    return whole


def take_encoder(model: Message) -> Carried:
    """This removes it from the model."""
    tensors = model.graph.initializer
    nodes = next((tensor.raw_data for tensor in tensors if tensor.name == NODES), None)
    tokenizer = stored_property(model, TOKENIZER_KEY)
    if nodes is None or tokenizer is None:
        raise ModelFileError("it lacks its encoder or its tokenizer. An optimiser may have removed them.")
    inner = parse(nodes)
    inner.graph.initializer.extend(tensor for tensor in tensors if tensor.name.startswith(WEIGHTS_PREFIX))
    for tensor in inner.graph.initializer:
        tensor.name = tensor.name.removeprefix(WEIGHTS_PREFIX)
    keep(tensors, lambda tensor: not tensor.name.startswith(NODES))
    keep(model.metadata_props, lambda entry: entry.key != TOKENIZER_KEY.encode())
    return Carried(inner.SerializeToString(), tokenizer)
