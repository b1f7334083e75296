"""A request's headers: finding its route, and deciding whether it may be served at all."""

import hmac
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.routing import compile_path
from starlette.types import Scope

from polylogit.errors import quoted
from polylogit_service.codecs.media import MULTIPART
from polylogit_service.errors import Forbidden, HeadersTooLarge, Unauthorized, Unreadable
from polylogit_service.models.served_model import ModelKey
from polylogit_service.protocols.routes import JSON_LENGTH, Formats, Route
from polylogit_service.settings import Settings

CONTENT_LENGTH = "content-length"
REQUEST_ID = "x-request-id"
ROUTING_KEY = "x-routing-key"
TRACEPARENT = "traceparent"
# The service reads no other headers' values, which is why the fast path can pass over them.
READ_FIELDS = frozenset(
    {CONTENT_LENGTH, REQUEST_ID, ROUTING_KEY, TRACEPARENT, JSON_LENGTH}
    | {"accept", "content-encoding", "content-type"}
    | {"authorization", "host", "origin", "sec-fetch-site"}
    | {"connection", "transfer-encoding"}
)

_MAX_DIGITS = 18  # a longer Content-Length is past any limit

ANY = "*"


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """What a request asks for, and in which formats. Similar requests may share one."""

    method: str
    path: str
    query: str
    route: Route | None  # None if it is not in the route table
    model_key: ModelKey
    formats: Formats
    coding: str  # the Content-Encoding, in lower case; empty if there is none


@dataclass(frozen=True, slots=True)
class RequestHeaders:
    """What the service reads of one request's headers."""

    target: Target
    http_version: str
    fields: dict[str, str]  # those that the validator reads
    size: int  # of the URL and all the fields
    length: int  # of the body; 0 if it is not declared
    request_id: bytes | None
    routing_key: bytes | None
    traceparent: bytes | None


class HeaderValidator:
    """Reads headers, and refuses what they alone show to be wrong. The outcome is the same every time."""

    def __init__(
        self,
        settings: Settings,
        routes: Sequence[Route],
        *,
        is_traced: bool,
        read_fields: frozenset[str] = READ_FIELDS,
    ) -> None:
        self._max_headers = settings.max_headers
        self._keys = [sha256(key.encode()).digest() for key in settings.api_key]
        self._read_fields = read_fields
        if not self._keys:  # a gateway may then pass on each user's own token
            self._read_fields -= {"authorization"}
        if not is_traced:
            self._read_fields -= {TRACEPARENT}
        self._browsers = BrowserGuard(settings)
        self._patterns = [(route, compile_path(route.path)[0]) for route in routes]
        self._match = lru_cache(maxsize=256)(self._find_route)
        self._target = lru_cache(maxsize=256)(Target)

    def read(
        self,
        method: str,
        path: str,
        query: str,
        lines: Iterable[tuple[str, str]],
        *,
        version: str,
        root: str,
    ) -> RequestHeaders:
        """Parse a request's headers, whose names must be in lower case.

        `path` is percent-decoded, and may start with the prefix `root`.
        """
        if path.startswith(f"{root}/"):
            path = path.removeprefix(root)
        size = len(path) + len(query)
        fields: dict[str, str] = {}
        for name, value in lines:
            size += len(name) + len(value) + len(": \r\n")
            if name in self._read_fields:
                fields[name] = f"{fields[name]}, {value}" if name in fields else value

        route, model_key = self._match("GET" if method == "HEAD" else method, path)
        content_type = fields.get("content-type", "")
        if content_type.startswith(f"{MULTIPART};"):  # without its boundary, which no two requests share
            content_type = MULTIPART
        formats = Formats(content_type, fields.get("accept", ""), fields.get(JSON_LENGTH))
        coding = fields.get("content-encoding", "").lower()
        if coding == "identity":
            coding = ""
        digits = fields.get(CONTENT_LENGTH, "").lstrip("0")[:_MAX_DIGITS]
        return RequestHeaders(
            target=self._target(method, path, query, route, model_key, formats, coding),
            http_version=version,
            fields=fields,
            size=size,
            length=int(digits) if digits.isdecimal() else 0,
            request_id=_as_sent(fields.get(REQUEST_ID)),
            routing_key=_as_sent(fields.get(ROUTING_KEY)),
            traceparent=_as_sent(fields.get(TRACEPARENT)),
        )

    def read_scope(self, scope: Scope) -> RequestHeaders:
        """Parse the headers of a request under ASGI."""
        return self.read(
            scope["method"],
            scope["path"],
            scope["query_string"].decode("latin-1"),
            [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]],
            version=scope.get("http_version", "1.1"),
            root=scope.get("root_path", ""),
        )

    def _find_route(self, method: str, path: str) -> tuple[Route | None, ModelKey]:
        for route, pattern in self._patterns:
            if route.method == method and (match := pattern.match(path)):
                named = match.groupdict()
                return route, (named.get("name"), named.get("version"))
        return None, (None, None)

    def check(self, headers: RequestHeaders, *, on_loopback: bool) -> None:
        """Refuse a request for its size, Host, Origin or API key.

        Routes outside the table check the key themselves.
        """
        fields = headers.fields
        target = headers.target
        if headers.size > self._max_headers:
            raise self.too_large()
        has_several_hosts = ", " in fields.get("host", "")
        if has_several_hosts or ("host" not in fields and headers.http_version == "1.1"):
            raise Unreadable("an HTTP/1.1 request must have exactly one Host header")
        if not self._keys:
            if on_loopback and "host" in fields:
                self._browsers.check_host(fields["host"])
            if target.method == "POST":
                self._browsers.check_origin(fields)
        if target.route and not target.route.public:
            self.authorize(headers)

    def too_large(self, what: str = "the URL and headers") -> HeadersTooLarge:
        return HeadersTooLarge(f"{what} are over the limit of {self._max_headers} bytes")

    def is_authorized(self, headers: RequestHeaders) -> bool:
        if not self._keys:
            return True
        scheme, _, token = headers.fields.get("authorization", "").partition(" ")
        # Digests have one length, and every key is compared, so the time taken tells nothing of any key.
        digest = sha256(token.strip().encode("latin-1")).digest()
        matches = sum(hmac.compare_digest(digest, key) for key in self._keys)
        return matches > 0 and scheme.lower() == "bearer"

    def authorize(self, headers: RequestHeaders) -> None:
        if not self.is_authorized(headers):
            raise Unauthorized("the API key is missing or wrong; send it as `Authorization: Bearer KEY`")


def _as_sent(value: str | None) -> bytes | None:
    return None if value is None else value.encode("latin-1")


class BrowserGuard:
    """Keeps other sites' pages away from a server that has no API key.

    Any page may send a POST to any address. A page whose own name is then pointed at 127.0.0.1 can also read
    the replies, which is known as DNS rebinding. Its requests show that name as their Host.
    """

    def __init__(self, settings: Settings) -> None:
        self._origins = set(settings.cors_origin)
        self._hosts = {_name_of(host) for host in (settings.host, *settings.allow_host)}
        self._takes_any_host = ANY in self._hosts

    def check_host(self, host: str) -> None:
        """Refuse another site's name as the Host. This is for a server that listens on loopback."""
        name = _name_of(host)
        if not (self._takes_any_host or name in self._hosts or is_local(name)):
            raise Forbidden(
                f"a server on loopback with no API key does not answer to the Host {quoted(host)}. "
                "Start it with --allow-host and that name, or with --api-key"
            )

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Refuse a POST from another site's page.

        Only browsers send Origin, and no page can set it or Sec-Fetch-Site.
        """
        origin = headers.get("origin")
        if origin is None or origin in self._origins or ANY in self._origins:
            return
        # A proxy may have changed the Host, but the browser still tells that the page is the server's own.
        is_same_origin = headers.get("sec-fetch-site") == "same-origin"
        origin_host = origin.partition("://")[2].lower()
        if not is_same_origin and origin_host != headers.get("host", "?").lower():
            raise Forbidden(
                f"a server with no API key takes no POST from a page of {quoted(origin)}. "
                "Start it with --cors-origin and that origin, or with --api-key",
                code="origin_not_allowed",
            )


def is_local(name: str) -> bool:
    """Return whether a name or an address leads to this machine whatever DNS says."""
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def _name_of(host: str) -> str:
    """Return a host's name in lower case, without its port."""
    try:
        return (urlsplit(f"//{host}").hostname or host).removesuffix(".")
    except ValueError:
        return host
