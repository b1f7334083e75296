"""polylogit's own routes that describe the models being served, and the server's health."""

from datetime import datetime
from typing import Any

from pydantic import Field

from polylogit.artifact.session import gpu_lost
from polylogit.artifact.training_info import Provenance, TrainingSettings
from polylogit.runtime.example_rows import typical_values
from polylogit.runtime.predictor import Predictor
from polylogit.schema.descriptions import Feature, InputFormat, features_of, input_format_of
from polylogit.schema.labels import Classes
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.engine.request import Reply
from polylogit_service.errors import Unavailable
from polylogit_service.models.registry import Registry
from polylogit_service.models.served_model import ModelKey, ServedModel
from polylogit_service.models.store import ROUTING_FILE
from polylogit_service.protocols.routes import InfoRoute, Replica
from polylogit_service.telemetry.windows import monitors_drift


class Health(JsonShape):
    status: str


class CanaryInForce(JsonShape):
    version: str
    share: float


class RoutingInForce(JsonShape):
    live: str
    canary: CanaryInForce | None
    shadow: str | None


class ModelSummary(JsonShape):
    name: str
    version: str | None = Field(description="The live version; null if the model is not served.")
    versions: list[str] = Field(description="Every loaded version.")
    digest: str | None = Field(description="The SHA-256 of the file.")
    error: str | None = Field(description="Why the model is not served as its files say, if it is not.")
    routing: RoutingInForce | None = Field(description="Null if the model has no routing.json.")
    differences: dict[str, str] = Field(
        description="By version: how its columns or classes differ from the live one's, if they do."
    )


class ModelList(JsonShape):
    models: list[ModelSummary]


class Limits(JsonShape):
    max_body: int
    max_rows: int
    max_reply: int


class Supports(JsonShape):
    explain: bool
    coverage: bool
    abstain: bool
    drift: bool


class ModelDetail(ModelSummary):
    provider: str = Field(description="The onnxruntime execution provider in use.")
    loaded_at: datetime
    classes: Classes
    threshold: float | None
    costs: dict[str, float] | None = Field(description="By class: the cost of missing a row of it.")
    features: list[Feature] = Field(description="The columns, in order.")
    pairs: list[str] = Field(
        description="The pairs of columns that it has terms for, as explanations name them."
    )
    encoder: str | None = Field(
        description="The name of the pretrained encoder that reads its texts or pictures."
    )
    reading: InputFormat
    example: dict[str, Any] = Field(description="A valid record.")
    limits: Limits
    supports: Supports = Field(description="What this file, on this server, can give beside predictions.")
    settings: TrainingSettings
    provenance: Provenance


def live(replica: Replica, key: ModelKey) -> Reply:
    if gpu_lost.is_set():
        raise Unavailable(
            "the GPU has failed, and this process cannot use it again", code="device_unavailable"
        )
    return json_reply({"status": "live"})


def ready(replica: Replica, key: ModelKey) -> Reply:
    live(replica, key)
    if replica.draining:
        raise Unavailable("the server is shutting down", code="shutting_down")
    if reason := replica.registry.not_ready_reason:
        raise Unavailable(reason, code="not_ready")
    return json_reply({"status": "ready"})


def list_models(replica: Replica, key: ModelKey) -> Reply:
    return json_reply({"models": [_summary(replica.registry, name) for name in replica.registry.rollouts]})


def describe_model(replica: Replica, key: ModelKey) -> Reply:
    model = replica.registry.find(key)
    predictor = model.predictor
    settings = replica.settings
    pretrained = predictor.metadata.pretrained
    detail = {
        "provider": predictor.provider,
        "loaded_at": model.loaded_at,
        "classes": predictor.classes,
        "threshold": predictor.metadata.threshold,
        "costs": predictor.metadata.costs_by_class,
        "features": features_of(model.schema),
        "pairs": predictor.metadata.pair_names,
        "encoder": pretrained.name if pretrained else None,
        "reading": input_format_of(model.schema),
        "example": model.schema.example(),
        "limits": {
            "max_body": int(settings.max_body),
            "max_rows": settings.max_rows,
            "max_reply": int(settings.max_reply),
        },
        "supports": {
            "explain": predictor.can_explain,
            "coverage": predictor.metadata.coverage is not None,
            "abstain": predictor.metadata.certainty is not None,
            "drift": monitors_drift(model, settings.drift_window),
        },
        "settings": predictor.metadata.settings,
        "provenance": predictor.metadata.provenance,
    }
    return json_reply(_summary(replica.registry, model.name, model) | detail)


def _summary(registry: Registry, name: str, model: ServedModel | None = None) -> dict[str, Any]:
    """Return the `ModelSummary` of the live version, or of the one that is given."""
    rollout = registry.rollout(name)
    model = model or rollout.live
    entries = registry.versions(name)
    errors = [f"version {version}: {entry.error}" for version, entry in entries.items() if entry.error]
    if rollout.error:
        errors.append(f"{ROUTING_FILE}: {rollout.error}")
    errors += registry.problems_of(name)
    return {
        "name": name,
        "version": model.version if model else None,
        "versions": [version for version, entry in entries.items() if entry.model],
        "digest": model.digest if model else None,
        "error": "; ".join(errors) or None,
        "routing": rollout.described() if rollout.routing else None,
        "differences": rollout.differences,
    }


class Typical(JsonShape):
    values: dict[str, list[Any]] = Field(
        description="By column: quantiles of a number or a date; the commonest categories, or words of a "
        "text; the mean of a vector; or indices of a LIBSVM row."
    )


def typical(replica: Replica, key: ModelKey) -> Reply:
    """Return typical values of a model's columns, from which a load generator makes rows.

    None is a training row.
    """
    reply: Reply = replica.registry.find(key).derived[_typical_reply]
    return reply


def _typical_reply(predictor: Predictor) -> Reply:
    return json_reply({"values": typical_values(predictor)})


ROUTES = [
    InfoRoute(path="/models", summary="List the models", answer=list_models, reply_shape=ModelList),
    InfoRoute(
        path="/models/{name}", summary="Describe a model", answer=describe_model, reply_shape=ModelDetail
    ),
    InfoRoute(
        path="/models/{name}/versions/{version}",
        summary="Describe one version of a model",
        answer=describe_model,
        reply_shape=ModelDetail,
    ),
    InfoRoute(
        path="/health/live", summary="Is the process alive?", answer=live, reply_shape=Health, public=True
    ),
    InfoRoute(
        path="/health/ready", summary="Can it take requests?", answer=ready, reply_shape=Health, public=True
    ),
    InfoRoute(
        path="/models/{name}/typical",
        summary="Typical inputs of a model",
        answer=typical,
        reply_shape=Typical,
        is_slow=True,
    ),
    InfoRoute(
        path="/models/{name}/versions/{version}/typical",
        summary="Typical inputs of one version",
        answer=typical,
        reply_shape=Typical,
        is_slow=True,
    ),
]
