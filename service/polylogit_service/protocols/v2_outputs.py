"""A result as the output tensors of the Open Inference Protocol, in JSON or as bytes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pydantic import Field

from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.codecs.media import BINARY, typed
from polylogit_service.codecs.tensors import to_bytes
from polylogit_service.engine.request import Reply, Writer, one_by_one
from polylogit_service.engine.result import Result, to_json
from polylogit_service.protocols.native import additions
from polylogit_service.protocols.routes import JSON_LENGTH
from polylogit_service.protocols.v2_signature import label_datatype
from polylogit_service.reply_size import BINARY_PROBABILITY, TEXT_PROBABILITY

NAMES = ("probabilities", "label")


class Output(JsonShape):
    name: str
    datatype: str
    shape: list[int]
    data: list[float] | list[bool] | list[str]


class InferReply(JsonShape):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]
    parameters: dict[str, str] | None = Field(None, description="`warnings` and what options add, as JSON.")


class Wanted(NamedTuple):
    name: str
    in_binary: bool


def writer(echoed_id: str | None, wanted: Sequence[Wanted]) -> Writer:
    sizes = [
        BINARY_PROBABILITY if each.in_binary else TEXT_PROBABILITY for each in wanted if each.name != "label"
    ]
    return Writer(partial(one_by_one, partial(_write, echoed_id, wanted)), sum(sizes))


def tensor(name: str, result: Result) -> tuple[str, tuple[int, ...], Any]:
    """An output's datatype, its shape, and its values in a row."""
    if name == "label":
        return label_datatype(result.model), result.chosen.shape, result.labels
    return "FP32", result.probabilities.shape, result.probabilities.ravel()


def parameters(result: Result) -> dict[str, str]:
    """Each is JSON, since the protocol's parameters hold no lists or objects."""
    return {key: to_json(value).decode() for key, value in additions(result).items()}


def _write(echoed_id: str | None, wanted: Sequence[Wanted], result: Result) -> Reply:
    model = result.model
    outputs = []
    binary = []
    for name, in_binary in wanted:
        datatype, shape, values = tensor(name, result)
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if in_binary:
            binary.append(to_bytes(values, datatype))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = values
        outputs.append(output)

    document: dict[str, Any] = {"model_name": model.name, "model_version": model.version, "outputs": outputs}
    if echoed_id is not None:
        document["id"] = echoed_id
    if result.warnings or result.extras:
        document["parameters"] = parameters(result)
    reply = json_reply(document)
    if not binary:
        return reply
    return Reply(b"".join([reply.body, *binary]), (*typed(BINARY), (JSON_LENGTH, str(len(reply.body)))))


IN_JSON = writer(None, [Wanted(name, in_binary=False) for name in NAMES])
