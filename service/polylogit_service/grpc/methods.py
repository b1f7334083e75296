"""The methods for health, metadata and reflection. They say what the REST routes say."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from polylogit.artifact.session import gpu_lost
from polylogit.errors import quoted
from polylogit_service.engine.request import Reply
from polylogit_service.errors import GrpcStatus, NotFound
from polylogit_service.grpc.messages import (
    HEALTH,
    INFERENCE,
    POOL,
    REFLECTIONS,
    Message,
    message_class,
    parse,
)
from polylogit_service.models.served_model import ModelKey
from polylogit_service.protocols import v2_catalog
from polylogit_service.protocols.routes import GRPC, Replica, Route

LIVENESS = "liveness"  # the name that Kubernetes' documentation gives a liveness probe's service

# Returns a response's fields, for a request and the model that it names.
Handler = Callable[[Replica, Message, ModelKey], dict[str, Any]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Method(Route):
    """A method other than ModelInfer.

    One that `takes_stream` answers each message. One that only `gives_stream` sends each change of its
    answer.
    """

    answer: Handler
    request_class: Any
    response_class: Any
    takes_stream: bool
    gives_stream: bool

    def respond(self, replica: Replica, routing_key: bytes | None, content: bytes) -> bytes:
        request = parse(self.request_class, content)
        name = getattr(request, "name", "") or None
        version = getattr(request, "version", "") or None
        key = name, version
        fields = self.answer(replica, request, replica.routed(key, routing_key))
        response: bytes = self.response_class(**fields).SerializeToString()
        return response


def _server_live(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    return {"live": not gpu_lost.is_set()}


def _server_ready(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    return {"ready": replica.ready}


def _model_ready(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    return {"ready": key in replica.registry.models}


def _as_over_rest(
    answer: Callable[[Replica, ModelKey], Reply], replica: Replica, request: Message, key: ModelKey
) -> Any:
    """Return the JSON that a REST route answers with."""
    return orjson.loads(answer(replica, key).body)


def _model_config(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    return {"config": _as_over_rest(v2_catalog.config, replica, request, key)}


def _repository_index(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    models = _as_over_rest(v2_catalog.index, replica, request, key)
    if request.ready:
        models = [model for model in models if model["state"] == "READY"]
    return {"models": models}


def _watch(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    services = {"": replica.ready, INFERENCE: replica.ready, LIVENESS: not gpu_lost.is_set()}
    if request.service not in services:
        return {"status": "SERVICE_UNKNOWN"}
    return {"status": "SERVING" if services[request.service] else "NOT_SERVING"}


def _check(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    fields = _watch(replica, request, key)
    if fields["status"] == "SERVICE_UNKNOWN":
        raise NotFound(
            f"there is no service {quoted(request.service)}: name none, {INFERENCE} or {LIVENESS}",
            code="no_such_route",
        )
    return fields


def _reflect(replica: Replica, request: Message, key: ModelKey) -> dict[str, Any]:
    fields = {"valid_host": request.host, "original_request": request}
    if request.HasField("list_services"):
        services = [{"name": name} for name in (INFERENCE, HEALTH, *REFLECTIONS)]
        return fields | {"list_services_response": {"service": services}}
    try:
        if request.HasField("file_by_filename"):
            file = POOL.FindFileByName(request.file_by_filename)
        else:
            file = _file_of(request.file_containing_symbol)
    except KeyError:
        return fields | {"error_response": {"error_code": GrpcStatus.NOT_FOUND, "error_message": "not found"}}
    return fields | {"file_descriptor_response": {"file_descriptor_proto": [file.serialized_pb]}}


def _file_of(symbol: str) -> Any:
    """Return the descriptor of the file that declares a symbol, which may be a method."""
    try:
        return POOL.FindFileContainingSymbol(symbol)
    except KeyError:
        return POOL.FindMethodByName(symbol).containing_service.file


def _method(service: str, name: str, answer: Handler, public: bool = False) -> Method:
    declared = POOL.FindServiceByName(service).methods_by_name[name]
    return Method(
        path=f"/{service}/{name}",
        method="POST",
        summary=name,
        protocol=GRPC,
        public=public,
        answer=answer,
        request_class=message_class(declared.input_type.full_name),
        response_class=message_class(declared.output_type.full_name),
        takes_stream=declared.client_streaming,
        gives_stream=declared.server_streaming,
    )


METHODS = [
    _method(INFERENCE, "ServerLive", _server_live, public=True),
    _method(INFERENCE, "ServerReady", _server_ready, public=True),
    _method(INFERENCE, "ServerMetadata", partial(_as_over_rest, v2_catalog.server)),
    _method(INFERENCE, "ModelReady", _model_ready),
    _method(INFERENCE, "ModelMetadata", partial(_as_over_rest, v2_catalog.metadata)),
    _method(INFERENCE, "ModelConfig", _model_config),
    _method(INFERENCE, "RepositoryIndex", _repository_index),
    _method(HEALTH, "Check", _check, public=True),
    _method(HEALTH, "Watch", _watch, public=True),
    # Reflection is public, since it describes only the protocols and not the models.
    *(_method(service, "ServerReflectionInfo", _reflect, public=True) for service in REFLECTIONS),
]
