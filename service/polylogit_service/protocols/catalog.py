"""polylogit's own API for what is being served, and for whether the server is well."""

from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pydantic import Field

from polylogit.artifact.records import Provenance, Settings
from polylogit.runtime.explanations import has_means
from polylogit.schema.description import Feature, Reading, features_of, reading_of
from polylogit_service.messages import Refusal, Reply, Request, json_reply
from polylogit_service.routes import Lookup, Schema

if TYPE_CHECKING:
    from polylogit_service.model import Model
    from polylogit_service.registry import Entry
    from polylogit_service.service import Service


class Health(Schema):
    status: str


class ModelSummary(Schema):
    name: str
    version: str | None = Field(description="The highest loaded version; null if none could be loaded.")
    versions: list[str] = Field(description="Every loaded version.")
    digest: str | None = Field(description="The SHA-256 of the file.")
    error: str | None = Field(description="Why a file of this model was not loaded, if one was not.")


class ModelList(Schema):
    models: list[ModelSummary]


class Limits(Schema):
    max_body: int
    max_rows: int


class Supports(Schema):
    explain: bool
    coverage: bool
    drift: bool


class ModelDetail(ModelSummary):
    provider: str = Field(description="The onnxruntime execution provider in use.")
    loaded_at: datetime
    classes: list[int] | list[str]
    threshold: float | None
    features: list[Feature] = Field(description="The columns, in order.")
    reading: Reading
    example: dict[str, Any] = Field(description="A valid record.")
    limits: Limits
    supports: Supports = Field(description="What this file, on this server, can give beside predictions.")
    settings: Settings
    provenance: Provenance


def live(service: "Service", request: Request) -> Reply:
    return json_reply({"status": "live"})


def ready(service: "Service", request: Request) -> Reply:
    if not service.ready:
        raise Refusal(503, "the server is shutting down" if service.draining else "waiting for a model")
    return json_reply({"status": "ready"})


def list_models(service: "Service", request: Request) -> Reply:
    by_name = groupby(service.registry.entries.items(), lambda item: item[0][0])
    summaries = [_summary(name, {key[1]: entry for key, entry in items}) for name, items in by_name]
    return json_reply({"models": summaries})


def describe_model(service: "Service", request: Request) -> Reply:
    model = service.registry.find(request.head.model_key)
    predictor, settings = model.predictor, service.settings
    detail = {
        "provider": predictor.provider,
        "loaded_at": model.loaded_at,
        "classes": predictor.classes,
        "threshold": predictor.metadata.threshold,
        "features": features_of(model.schema),
        "reading": reading_of(model.schema),
        "example": model.schema.example(),
        "limits": {"max_body": int(settings.max_body), "max_rows": settings.max_rows},
        "supports": {
            "explain": has_means(predictor.metadata, predictor.encoder),
            "coverage": predictor.metadata.coverage is not None,
            "drift": model.watch.on,
        },
        "settings": predictor.metadata.settings,
        "provenance": predictor.metadata.provenance,
    }
    return json_reply(_summary(model.name, service.registry.versions(model.name), model) | detail)


def _summary(name: str, entries: dict[str, "Entry"], model: "Model | None" = None) -> dict[str, Any]:
    loaded = [entry.model for entry in entries.values() if entry.model]
    model = model or (loaded[-1] if loaded else None)
    errors = [f"version {version}: {entry.error}" for version, entry in entries.items() if entry.error]
    return {
        "name": name,
        "version": model and model.version,
        "versions": [each.version for each in loaded],
        "digest": model and model.predictor.digest,
        "error": "; ".join(errors) or None,
    }


ROUTES = [
    Lookup(path="/models", summary="List the models", answer=list_models, reply_schema=ModelList),
    Lookup(
        path="/models/{name}", summary="Describe a model", answer=describe_model, reply_schema=ModelDetail
    ),
    Lookup(
        path="/models/{name}/versions/{version}",
        summary="Describe one version of a model",
        answer=describe_model,
        reply_schema=ModelDetail,
    ),
    Lookup(
        path="/health/live", summary="Is the process alive?", answer=live, reply_schema=Health, public=True
    ),
    Lookup(
        path="/health/ready", summary="Can it take requests?", answer=ready, reply_schema=Health, public=True
    ),
]
