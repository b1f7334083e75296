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
    """What a route can see of the server that it is on."""

    settings: Settings
    registry: Registry
    draining: bool = False

    @property
    def ready(self) -> bool:
        return not (self.draining or gpu_lost.is_set() or self.registry.not_ready_reason)

    def routed(self, key: ModelKey, routing_key: bytes | None) -> ModelKey:
        """Return the key of the version that would answer a routing key, in order to describe that one."""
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
    """A method and a path. `{name}` and `{version}` in the path make a `ModelKey`."""

    path: str
    method: str
    summary: str
    protocol: str = OWN  # its group in OpenAPI
    public: bool = False  # answers without an API key
    reply_shape: type[BaseModel] | None = None  # of a JSON reply, for OpenAPI
    produces: tuple[str, ...] = ()  # other media types of the reply, for OpenAPI


@dataclass(frozen=True, kw_only=True, eq=False)
class InfoRoute(Route):
    """A route for health or metadata, which is answered from memory. It is given no body."""

    answer: Callable[[Replica, ModelKey], Reply]
    method: str = "GET"
    is_slow: bool = False  # if it may be, for a large model, it is answered on a thread


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictRoute(Route):
    """A route that predicts with the model in its path, or else with the default one."""

    codec: Callable[[Formats, QueryOptions], Codec]  # raises `PolylogitError` to refuse
    method: str = "POST"
    request_shape: type[BaseModel]  # of a JSON body, for OpenAPI
    consumes: tuple[str, ...] = ()  # other media types of the body, for OpenAPI
    example: Callable[[ServedModel], object]  # a valid JSON body, for OpenAPI


@dataclass(frozen=True, kw_only=True, eq=False)
class FeedbackRoute(PredictRoute):
    """A route whose body is scored by every version of the model in its path. It takes no options."""
