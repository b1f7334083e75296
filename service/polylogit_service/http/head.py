"""What comes before a request's body: its route, and whether it may be served at all."""

import hmac
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256

from starlette.routing import compile_path

from polylogit_service.errors import HeadTooLarge, Unauthorized, Unreadable
from polylogit_service.http.browsers import BrowserGuard
from polylogit_service.models.served import ModelKey
from polylogit_service.protocols.routes import JSON_LENGTH, Formats, Route
from polylogit_service.settings import Settings

_MOST_DIGITS = 18  # a longer Content-Length is past any limit


@dataclass(frozen=True, slots=True)
class Head:
    """Requests with the same head may share one."""

    method: str
    path: str
    query: str
    http_version: str
    headers: dict[str, str]  # names in lower case
    route: Route | None  # in the table
    model_key: ModelKey
    formats: Formats
    length: int  # of the body; 0 if it is not declared
    coding: str  # the Content-Encoding, in lower case; empty if there is none
    request_id: str | None
    routing_key: str | None


class Gate:
    """Reads heads, and refuses what a head alone shows to be wrong. The outcome is the same every time."""

    def __init__(self, settings: Settings, routes: Sequence[Route]) -> None:
        self._max_headers = settings.max_headers
        self._keys = [sha256(key.encode()).digest() for key in settings.api_key]
        self._browsers = BrowserGuard(settings)
        self._patterns = [(route, compile_path(route.path)[0]) for route in routes]
        self._match = lru_cache(maxsize=256)(self._find_route)

    def read(
        self,
        method: str,
        path: str,
        query: str,
        fields: Iterable[tuple[str, str]],
        *,
        version: str,
        root: str,
    ) -> Head:
        """`path` is percent-decoded, and may start with the prefix `root`. Field names are in lower case."""
        if path.startswith(f"{root}/"):
            path = path.removeprefix(root)
        headers: dict[str, str] = {}
        for name, value in fields:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        route, model_key = self._match("GET" if method == "HEAD" else method, path)
        digits = headers.get("content-length", "").lstrip("0")[:_MOST_DIGITS]
        coding = headers.get("content-encoding", "").lower()
        return Head(
            method=method,
            path=path,
            query=query,
            http_version=version,
            headers=headers,
            route=route,
            model_key=model_key,
            formats=Formats(
                headers.get("content-type", ""), headers.get("accept", ""), headers.get(JSON_LENGTH)
            ),
            length=int(digits) if digits.isdecimal() else 0,
            coding="" if coding == "identity" else coding,
            request_id=headers.get("x-request-id"),
            routing_key=headers.get("x-routing-key"),
        )

    def _find_route(self, method: str, path: str) -> tuple[Route | None, ModelKey]:
        for route, pattern in self._patterns:
            if route.method == method and (match := pattern.match(path)):
                named = match.groupdict()
                return route, (named.get("name"), named.get("version"))
        return None, (None, None)

    def check(self, head: Head, *, on_loopback: bool) -> None:
        """The routes that are not in the table ask for the API key themselves."""
        headers = head.headers
        size = len(head.path + head.query + "".join(headers) + "".join(headers.values()))
        if size + len(": \r\n") * len(headers) > self._max_headers:
            raise self.too_large()
        if ", " in headers.get("host", "") or ("host" not in headers and head.http_version == "1.1"):
            raise Unreadable("an HTTP/1.1 request must have exactly one Host header")
        if not self._keys:
            if on_loopback and "host" in headers:
                self._browsers.check_host(headers["host"])
            if head.method == "POST":
                self._browsers.check_origin(headers)
        if head.route and not head.route.public:
            self.authorize(head)

    def too_large(self) -> HeadTooLarge:
        return HeadTooLarge(f"the URL and headers are over the limit of {self._max_headers} bytes")

    def is_authorized(self, head: Head) -> bool:
        if not self._keys:
            return True
        scheme, _, token = head.headers.get("authorization", "").partition(" ")
        # Digests have one length, and every key is compared, so the time taken tells nothing of any key.
        digest = sha256(token.strip().encode("latin-1")).digest()
        return sum(hmac.compare_digest(digest, key) for key in self._keys) > 0 and scheme.lower() == "bearer"

    def authorize(self, head: Head) -> None:
        if not self.is_authorized(head):
            raise Unauthorized("the API key is missing or wrong; send it as `Authorization: Bearer KEY`")
