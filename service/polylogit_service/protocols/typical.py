"""Typical values of a model's columns, from which a load generator makes rows. None is a training row."""

from typing import Any
from weakref import WeakKeyDictionary

from pydantic import Field

from polylogit.runtime.typical import typical_values
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.engine.values import Reply
from polylogit_service.models.served import ModelKey, ServedModel
from polylogit_service.protocols.routes import InfoRoute, Replica

_replies: WeakKeyDictionary[ServedModel, Reply] = WeakKeyDictionary()


class Typical(JsonShape):
    values: dict[str, list[Any]] = Field(
        description="By column: quantiles of a number or a date; the commonest categories, or words of a "
        "text; the mean of a vector; or indices of a LIBSVM row."
    )
    layout: list[str] = Field(description="Every column of the training file, to read one with no header.")
    label: str | None = Field(description="The labels' column among them.")


def typical(replica: Replica, key: ModelKey) -> Reply:
    model = replica.registry.find(key)
    if model not in _replies:
        values = typical_values(model.predictor)
        schema = model.schema
        _replies[model] = json_reply({"values": values, "layout": schema.layout, "label": schema.label})
    return _replies[model]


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
