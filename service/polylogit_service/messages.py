"""A request and its reply, as the protocols see them: with nothing of the transport that carries them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

import orjson

from polylogit.errors import PolylogitError
from polylogit_service.logs import log

if TYPE_CHECKING:
    from polylogit.schema.shapes import RawRows
    from polylogit_service.model import Model, ModelKey
    from polylogit_service.options import Options
    from polylogit_service.routes import Route
    from polylogit_service.settings import Settings

Headers = tuple[tuple[str, str], ...]
JSON: Headers = (("content-type", "application/json"),)

# Where the ASGI scope holds the service's own view of the request.
REQUEST = "polylogit.request"

# The longest, in estimated nanoseconds, that one request may keep the event loop from everything else.
LOOP_ALLOWANCE = 20e6

_ERROR_HEADERS: dict[int, Headers] = {
    401: (("www-authenticate", "Bearer"),),
    408: (("connection", "close"),),
    503: (("retry-after", "1"),),
}


class Refusal(PolylogitError):
    """An error with its HTTP status. Any other `PolylogitError` is a 422."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class TooHeavy(Exception):
    """This request is too much work for the event loop. The batcher starts it again in the helper process."""


@dataclass(slots=True)
class Reply:
    """Header names are in lower case. The transport adds the length, the model's and the request ID."""

    body: bytes
    headers: Headers = JSON
    status: int = 200
    log_line: bytes = b""  # for the prediction log, if it is on


def json_reply(document: object, status: int = 200) -> Reply:
    """`document` may hold C-contiguous NumPy arrays."""
    return Reply(orjson.dumps(document, None, orjson.OPT_SERIALIZE_NUMPY), JSON, status)


def error_reply(error: Exception) -> Reply:
    """The reply to any failure, in every protocol."""
    if not isinstance(error, PolylogitError):
        log("request failed", logging.ERROR, error=error)
        error = Refusal(500, "the server failed on this request; its log has the cause")
    status = error.status if isinstance(error, Refusal) else 422
    message = str(error).encode(errors="replace").decode()
    return Reply(orjson.dumps({"error": message}), JSON + _ERROR_HEADERS.get(status, ()), status)


@dataclass(slots=True)
class Head:
    """What comes before the body. Requests with the same head share one object, so never change it."""

    settings: "Settings"
    method: str
    path: str
    query: str
    headers: dict[str, str]  # names in lower case
    route: "Route | None"
    params: dict[str, str]  # from the path
    model_key: "ModelKey"
    media_type: str  # the Content-Type in lower case, without parameters; "" if there is none


class Request:
    """One request on its way through the service."""

    __slots__ = (
        *("admitted", "allowance", "batch", "body", "context", "cost", "has_nan_literal", "head", "held"),
        *("model", "options", "received", "reply", "respond", "rows", "started"),
    )

    # Set on admission.
    model: "Model"
    options: "Options"
    # Set by the transport: the body as it was sent, and where the reply goes.
    received: bytes
    respond: Callable[["Request", Reply], None]
    # Set on the way to the model. `context` is a protocol's own, from its `decode` to its `encode`.
    body: bytes
    batch: "RawRows"
    rows: int
    context: Any
    reply: Reply

    def __init__(self, head: Head) -> None:
        self.head = head
        self.started = monotonic()
        self.admitted = False
        self.held = 0
        self.cost = 0.0
        self.allowance = LOOP_ALLOWANCE
        self.has_nan_literal = False

    def reply_headers(self, reply: Reply) -> Headers:
        """The reply's own headers, and the model's once there is one."""
        return reply.headers + self.model.headers if self.admitted else reply.headers

    def spend(self, nanoseconds: float) -> None:
        """Announce work, by a rough estimate, before doing it. The readers in `bodies` do so themselves."""
        self.cost += nanoseconds
        if self.cost > self.allowance:
            raise TooHeavy
