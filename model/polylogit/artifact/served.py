"""The graph that polylogit itself runs, in a model file of either kind.

An exported file holds it whole, between the encoder's nodes and the label's. Running only that part gives an
exported model all that the original has: every rule for cells, errors by row, explanations and drift.
"""

from typing import NamedTuple

from polylogit.artifact.proto import Message, keep, parse, stored_property
from polylogit.errors import ModelFileError

PREFIX_KEY = "polylogit.served"  # holds what starts every name in that part
_INPUTS = (b"features", b"indices", b"values")
_OUTPUTS = (b"probabilities",)


class Served(NamedTuple):
    model: Message
    content: bytes


def is_exported(content: bytes) -> bool:
    return stored_property(parse(content), PREFIX_KEY) is not None


def open_model(content: bytes) -> Served:
    model = parse(content)
    prefix = stored_property(model, PREFIX_KEY)
    if prefix is None:
        return Served(model, content)
    graph = model.graph
    keep(graph.node, lambda node: all(name.startswith(prefix) for name in [*node.input, *node.output]))
    keep(graph.initializer, lambda tensor: tensor.name.startswith(prefix))
    declared = {value.name: value for value in graph.value_info}
    del graph.input[:], graph.output[:]
    graph.input.extend(declared[prefix + name] for name in _INPUTS if prefix + name in declared)
    graph.output.extend(declared[prefix + name] for name in _OUTPUTS if prefix + name in declared)
    del graph.value_info[:]
    if not (graph.node and graph.input and graph.output):
        raise ModelFileError("it was exported by polylogit, and its graph has been changed since")
    keep(model.metadata_props, lambda entry: entry.key != PREFIX_KEY.encode())
    for named in [*graph.initializer, *graph.input, *graph.output]:
        named.name = named.name.removeprefix(prefix)
    for node in graph.node:
        node.input[:] = [name.removeprefix(prefix) for name in node.input]
        node.output[:] = [name.removeprefix(prefix) for name in node.output]
    return Served(model, model.SerializeToString())
