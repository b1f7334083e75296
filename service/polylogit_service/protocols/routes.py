"""How a protocol declares its routes. The app and the fast path both serve these declarations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from polylogit.artifact.session import gpu_lost
from polylogit_service.engine.query import QueryOptions
from polylogit_service.engine.request import Reader, Reply, Writer
from polylogit_service.models.registry import Registry
from polylogit_service.models.served_model import ModelKey, ServedModel
from polylogit_service.settings import Settings

OWN = "polylogit"
GRPC = "gRPC"
JSON_LENGTH = "inference-header-content-length"


@dataclass
class Replica:
    """What a route can tell of the server that it is on."""

    settings: Settings
    registry: Registry
    draining: bool = False

    @property
    def ready(self) -> bool:
        return not (self.draining or gpu_lost.is_set() or self.registry.not_ready_reason)

    def routed(self, key: ModelKey, routing_key: bytes | None) -> ModelKey:
        """A model is told of in the version that would answer the routing key."""
        if routing_key and key[0] and (rollout := self.registry.active_rollouts.get(key)):
            return rollout.pick(routing_key).key
        return key


class Formats(NamedTuple):
    """The headers that say how a body and its reply are written."""

    content_type: str
    accept: str
    json_length: str | None  # of the Open Inference Protocol


# The readers of a body, to be tried in order, and the writer of its reply.
Codec = tuple[tuple[Reader, ...], Writer]


@dataclass(frozen=True, kw_only=True, eq=False)
class Route:
    """`{name}` and `{version}` in the path make a `ModelKey`."""

    path: str
    method: str
    summary: str
    protocol: str = OWN  # its group in OpenAPI
    public: bool = False  # answers without an API key
    reply_shape: type[BaseModel] | None = None  # of a JSON reply, for OpenAPI
    produces: tuple[str, ...] = ()  # other media types of the reply, for OpenAPI


@dataclass(frozen=True, kw_only=True, eq=False)
class InfoRoute(Route):
    """Tells of the server or of a model, from memory. It is given no body."""

    answer: Callable[[Replica, ModelKey], Reply]
    method: str = "GET"
    is_slow: bool = False  # for a large model, so it is answered on a thread


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictRoute(Route):
    """Predicts with the model in its path, or else with the default one."""

    codec: Callable[[Formats, QueryOptions], Codec]  # raises `PolylogitError` to refuse
    method: str = "POST"
    request_shape: type[BaseModel]  # of a JSON body, for OpenAPI
    consumes: tuple[str, ...] = ()  # other media types of the body, for OpenAPI
    example: Callable[[ServedModel], object]  # a valid JSON body, for OpenAPI


@dataclass(frozen=True, kw_only=True, eq=False)
class FeedbackRoute(PredictRoute):
    """Its body is put to every version of the model in its path. It takes no options."""
