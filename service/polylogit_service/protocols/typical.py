"""Typical values of a model's columns, from which a load generator makes rows. None is a training row."""

from typing import Any

from pydantic import Field

from polylogit.runtime.predictor import Predictor
from polylogit.runtime.typical import typical_values
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.engine.request import Reply
from polylogit_service.models.served import ModelKey
from polylogit_service.protocols.routes import InfoRoute, Replica


class Typical(JsonShape):
    values: dict[str, list[Any]] = Field(
        description="By column: quantiles of a number or a date; the commonest categories, or words of a "
        "text; the mean of a vector; or indices of a LIBSVM row."
    )


def typical(replica: Replica, key: ModelKey) -> Reply:
    reply: Reply = replica.registry.find(key).derived[_reply]
    return reply


def _reply(predictor: Predictor) -> Reply:
    return json_reply({"values": typical_values(predictor)})


ROUTES = [
    InfoRoute(
        path=f"{model}/typical",
        summary=f"Typical inputs of {which}",
        answer=typical,
        reply_shape=Typical,
        is_slow=True,
    )
    for model, which in (("/models/{name}", "a model"), ("/models/{name}/versions/{version}", "one version"))
]
