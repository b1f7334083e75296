"""KServe's V1 protocol, and TensorFlow Serving's REST API from which it comes."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from polylogit.schema.shapes import RawRows
from polylogit_service.bodies import read_json, validate
from polylogit_service.fastjson import read_instances
from polylogit_service.inference import Result
from polylogit_service.messages import Reply, Request, json_reply
from polylogit_service.protocols import instances, native
from polylogit_service.routes import Inference, Lookup, Schema

if TYPE_CHECKING:
    from polylogit_service.service import Service


class V1Request(Schema):
    """Exactly one of these."""

    instances: list[Any] | None = Field(None, description="The rows, as for /predict.")
    inputs: list[Any] | dict[str, Any] | None = Field(
        None, description="The rows, or a list for each column. The reply then has `outputs`."
    )


def decode(request: Request) -> RawRows:
    request.context = "predictions"
    rows = read_instances(request)
    if rows is not None:
        return rows
    body = validate(V1Request, read_json(request, request.body))
    key = instances.sole_key(body)
    if key == "inputs":
        request.context = "outputs"
    return instances.from_inputs(request, getattr(body, key))


def encode(request: Request, result: Result) -> Reply:
    return instances.encode(request, result, request.context)


def predict_route(path: str, summary: str) -> Inference:
    return Inference(
        path=path,
        summary=summary,
        decode=decode,
        encode=encode,
        request_schema=V1Request,
        reply_schema=instances.PredictionsReply,
        example=native.example,
    )


def list_models(service: "Service", request: Request) -> Reply:
    return json_reply({"models": [name for name, version in service.registry.models if name and not version]})


def status(service: "Service", request: Request) -> Reply:
    """KServe's clients read `ready`, and TensorFlow Serving's `model_version_status`."""
    name, asked = service.registry.find(request.head.model_key).name, request.head.model_key[1]
    versions = [
        {"version": version, "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        for version, entry in reversed(service.registry.versions(name).items())
        if entry.model and asked in (None, version)
    ]
    return json_reply({"name": name, "ready": True, "model_version_status": versions})


ROUTES = [
    predict_route("/v1/models/{name}:predict", "KServe V1: predict with the highest version"),
    predict_route("/v1/models/{name}/versions/{version}:predict", "KServe V1: predict with one version"),
    Lookup(path="/v1/models", summary="KServe V1: list the models", answer=list_models),
    Lookup(path="/v1/models/{name}", summary="KServe V1: is a model loaded?", answer=status),
    Lookup(
        path="/v1/models/{name}/versions/{version}",
        summary="KServe V1: is one version loaded?",
        answer=status,
    ),
]
