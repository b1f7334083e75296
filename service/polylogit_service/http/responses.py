"""What HTTP adds to an outcome: a status and headers. The app and the fast path both send these."""

from collections.abc import Iterator

import orjson
from starlette.responses import Response

from polylogit.errors import PolylogitError
from polylogit_service.codecs.json_body import JSON_HEADERS
from polylogit_service.engine.request import Headers, Outcome, Reply
from polylogit_service.errors import http_status

# A large reply is written a slice at a time, as the client reads. TLS would take long over the whole of it.
SLICE_BYTES = 1 << 20
# An error's column may be a key of the request, which can be as long as its body.
MAX_COLUMN_CHARACTERS = 1000

_ERROR_HEADERS: dict[int, Headers] = {
    401: (("www-authenticate", "Bearer"),),
    503: (("retry-after", "1"),),
}


def status_and_reply(outcome: Outcome) -> tuple[int, Reply]:
    if not isinstance(outcome, PolylogitError):
        return 200, outcome
    status = http_status(outcome)
    return status, error_reply(status, outcome)


def error_reply(status: int, error: PolylogitError) -> Reply:
    """Return the reply to a failure, which is the same in every protocol."""
    body: dict[str, str | int] = {"error": _encodable(error.with_flags()), "code": error.code}
    if error.row is not None:
        body["row"] = int(error.row)
    if error.column is not None:
        body["column"] = _encodable(error.column[:MAX_COLUMN_CHARACTERS])
    return Reply(orjson.dumps(body), JSON_HEADERS + _ERROR_HEADERS.get(status, ()))


def _encodable(text: str) -> str:
    """Replace any half of a surrogate pair, which a request's JSON can hold and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def as_response(status: int, reply: Reply) -> Response:
    """Convert a reply for the routes that are FastAPI's own."""
    return Response(reply.body, status, dict(reply.headers))


def model_headers(version: str, digest: str) -> Headers:
    return ("x-model-version", version), ("x-model-digest", digest)


def slices(body: bytes) -> Iterator[bytes]:
    return (body[start : start + SLICE_BYTES] for start in range(0, len(body), SLICE_BYTES))
