"""What HTTP adds to an outcome: a status and headers. Both lanes send these."""

from collections.abc import Iterator

import orjson
from starlette.responses import Response

from polylogit.errors import PolylogitError
from polylogit_service.codecs.json_body import JSON_HEADERS
from polylogit_service.engine.values import Headers, Outcome, Reply
from polylogit_service.errors import Refusal

# A large reply is written a slice at a time, as the client reads. TLS would take long over the whole of it.
SLICE_BYTES = 1 << 20

_ERROR_HEADERS: dict[int, Headers] = {
    401: (("www-authenticate", "Bearer"),),
    503: (("retry-after", "1"),),
}


def status_and_reply(outcome: Outcome) -> tuple[int, Reply]:
    if not isinstance(outcome, PolylogitError):
        return 200, outcome
    status = outcome.status if isinstance(outcome, Refusal) else 422
    return status, error_reply(status, str(outcome))


def error_reply(status: int, message: str) -> Reply:
    """The reply to any failure, in every protocol."""
    body = orjson.dumps({"error": message.encode(errors="replace").decode()})
    return Reply(body, JSON_HEADERS + _ERROR_HEADERS.get(status, ()))


def as_response(status: int, reply: Reply) -> Response:
    """For the routes that are FastAPI's own."""
    return Response(reply.body, status, dict(reply.headers))


def model_headers(version: str, digest: str) -> Headers:
    return ("x-model-version", version), ("x-model-digest", digest)


def slices(body: bytes) -> Iterator[bytes]:
    return (body[start : start + SLICE_BYTES] for start in range(0, len(body), SLICE_BYTES))
