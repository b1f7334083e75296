"""Typical values of a model's columns, from which a load generator makes rows. None is a training row."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field

from polylogit.artifact.sections import Signal
from polylogit.features.columns import Categorical, Column, Date, Indexed, Numeric, Text
from polylogit_service.messages import Reply, Request, json_reply
from polylogit_service.routes import Lookup, Schema

if TYPE_CHECKING:
    from polylogit_service.model import Model
    from polylogit_service.service import Service

MOST_VALUES = 200
_QUANTILES = np.linspace(0.05, 0.95, 10)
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
        metadata = model.predictor.metadata
        # A column's own value is its first signal.
        signals = {each.column: each for each in reversed(metadata.drift.signals if metadata.drift else [])}
        values = {c.name: _values(c, signals.get(place)) for place, c in enumerate(metadata.columns)}
        _replies[model] = json_reply({"values": values, "layout": metadata.layout, "label": metadata.label})
    return _replies[model]


def _values(column: Column, signal: Signal | None) -> list[Any]:
    if column.ignored and not isinstance(column, Numeric):
        return [None]
    if isinstance(column, Categorical):
        return (column.levels + column.rare)[:MOST_VALUES]
    if isinstance(column, Text):
        return [term for term in column.vocabulary[: 5 * MOST_VALUES] if " " not in term][:MOST_VALUES]
    if isinstance(column, Indexed):
        return column.indices[:: 1 + len(column.indices) // (5 * MOST_VALUES)]
    if not isinstance(column, Numeric | Date) or signal is None or len(signal.edges) < 3 or not signal.shares:
        return [column.example()]
    # The outer two edges lie far beyond the values, and the first two shares are of missing and unseen ones.
    below = np.cumsum(signal.shares[2:])
    quantiles = np.interp(_QUANTILES * below[-1], below[1:-2], signal.edges[1:-1]).tolist()
    if isinstance(column, Date):
        return [str(np.datetime64(round(days), "D")) for days in quantiles]
    digits = 3 - int(np.log10(signal.edges[-1] - signal.edges[0]))
    return [round(value, digits) for value in quantiles]


ROUTES = [
    Lookup(
        path=f"{model}/typical", summary=f"Typical inputs of {which}", answer=typical, reply_schema=Typical
    )
    for model, which in (("/models/{name}", "a model"), ("/models/{name}/versions/{version}", "one version"))
]
