"""Typical values of a model's columns, from which a load generator makes rows. None is a training row."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from pydantic import Field

from polylogit.runtime.typical import typical_values
from polylogit_service.messages import Reply, Request, json_reply
from polylogit_service.routes import Lookup, Schema

if TYPE_CHECKING:
    from polylogit_service.model import Model
    from polylogit_service.service import Service

_replies: "WeakKeyDictionary[Model, Reply]" = WeakKeyDictionary()


class Typical(Schema):
    values: dict[str, list[Any]] = Field(
        description="By column: quantiles of a number or a date; the commonest categories, or words of a "
        "text; the mean of a vector; or indices of a LIBSVM row."
    )
    layout: list[str] = Field(description="Every column of the training file, to read one with no header.")
    label: str | None = Field(description="The labels' column among them.")


def typical(service: "Service", request: Request) -> Reply:
    model = service.registry.find(request.head.model_key)
    if model not in _replies:
        values, schema = typical_values(model.predictor), model.schema
        _replies[model] = json_reply({"values": values, "layout": schema.layout, "label": schema.label})
    return _replies[model]


ROUTES = [
    Lookup(
        path=f"{model}/typical", summary=f"Typical inputs of {which}", answer=typical, reply_schema=Typical
    )
    for model, which in (("/models/{name}", "a model"), ("/models/{name}/versions/{version}", "one version"))
]
