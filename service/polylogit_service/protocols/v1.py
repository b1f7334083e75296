"""KServe's V1 protocol, TensorFlow Serving's REST API from which it comes, and Vertex AI, which uses it."""

import os
from typing import Any

from pydantic import Field

from polylogit.errors import PolylogitError, quoted
from polylogit.schema.batches import RawRows
from polylogit_service.codecs.json_body import JsonShape, json_reply, read_json, validate
from polylogit_service.codecs.media import JSON, by_accept
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import Reply, Request
from polylogit_service.models.served_model import ModelKey
from polylogit_service.protocols import catalog, instances, native
from polylogit_service.protocols.routes import Codec, Formats, InfoRoute, PredictRoute, Replica, Route


class V1Request(JsonShape):
    """Exactly one of these."""

    instances: list[Any] | None = Field(None, description="The rows, as for /predict.")
    inputs: list[Any] | dict[str, Any] | None = Field(
        None, description="The rows, or a list for each column. The reply then has `outputs`."
    )


def codec(formats: Formats, options: QueryOptions) -> Codec:
    """Return the JSON readers and writer. The body is JSON whatever its Content-Type, as in those servers."""
    by_accept(formats.accept, (JSON,))
    return native.json_readers(read), instances.PREDICTIONS


def read(request: Request) -> RawRows:
    document = read_json(request.body, request.options.limits.depth)
    body = validate(V1Request, document.value)
    key = instances.sole_key(body)
    if key == "inputs":
        request.writer = instances.OUTPUTS
    schema = request.model.schema
    return document.finite(schema, instances.from_inputs(schema, getattr(body, key)))


def predict_route(path: str, summary: str) -> PredictRoute:
    return PredictRoute(
        path=path,
        summary=summary,
        codec=codec,
        request_shape=V1Request,
        reply_shape=instances.PredictionsReply,
        example=native.example,
    )


def list_models(replica: Replica, key: ModelKey) -> Reply:
    return json_reply({"models": [name for name, version in replica.registry.models if name and not version]})


def status(replica: Replica, key: ModelKey) -> Reply:
    """Say whether a model is loaded.

    KServe's clients read `ready`, and TensorFlow Serving's `model_version_status`.
    """
    name = replica.registry.find(key).name
    _, wanted_version = key
    ok = {"error_code": "OK", "error_message": ""}
    versions = []
    for model in reversed(replica.registry.served(name)):
        if wanted_version in (None, model.version):
            versions.append({"version": model.version, "state": "AVAILABLE", "status": ok})
    return json_reply({"name": name, "ready": True, "model_version_status": versions})


ROUTES = [
    predict_route("/v1/models/{name}:predict", "KServe V1: predict with the live version, or its canary"),
    predict_route("/v1/models/{name}/versions/{version}:predict", "KServe V1: predict with one version"),
    InfoRoute(path="/v1/models", summary="KServe V1: list the models", answer=list_models),
    InfoRoute(path="/v1/models/{name}", summary="KServe V1: is a model loaded?", answer=status),
    InfoRoute(
        path="/v1/models/{name}/versions/{version}",
        summary="KServe V1: is one version loaded?",
        answer=status,
    ),
]


def vertex_routes() -> list[Route]:
    """Return the two routes whose paths Vertex AI gives a container in its environment."""
    routes: list[Route] = []
    if path := _vertex_path("AIP_PREDICT_ROUTE"):
        routes.append(predict_route(path, "Vertex AI: predict with the default model"))
    if path := _vertex_path("AIP_HEALTH_ROUTE"):
        routes.append(
            InfoRoute(
                path=path, summary="Vertex AI: can it take requests?", answer=catalog.ready, public=True
            )
        )
    return routes


def _vertex_path(variable: str) -> str:
    path = os.environ.get(variable, "")
    if path and (not path.startswith("/") or "{" in path):
        raise PolylogitError(f"{variable} must be a plain path that starts with /, not {quoted(path)}")
    return path
