"""Which requests the fast path takes, as their headers alone show, and the quick way to read those.

Behind a proxy no two requests have the same headers, but most have the same layout: the same fields in the
same order, with the same values for those that the service reads. Once a layout has been validated twice, it
is compiled to a regular expression, which then reads only the length, the ID, the routing key and the trace.
"""

import re
from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from polylogit.errors import PolylogitError
from polylogit_service.http.headers import (
    CONTENT_LENGTH,
    REQUEST_ID,
    ROUTING_KEY,
    TRACEPARENT,
    RequestHeaders,
    Target,
)
from polylogit_service.http.service import Service
from polylogit_service.protocols.routes import FeedbackRoute, InfoRoute, PredictRoute

MAX_HEADER_BYTES = 4096
MAX_LAYOUTS = 1024
MAX_LAYOUTS_PER_URL = 16  # which are tried in turn

# Narrower than HTTP allows, so that nothing is taken which another parser would read differently.
_HEADERS = re.compile(r"(GET|POST) (/[!\"$-~]*) HTTP/1\.1\r\n((?:[\w-]+:[\t -~]*\r\n)*)\r\n", re.ASCII)
_FOR_THE_APP = frozenset({"expect", "origin", "proxy-connection", "transfer-encoding", "upgrade"})

# Each of these takes no value that `_HEADERS` would not, and gives it as `_parse` does.
_UNREAD_VALUE = r"[\t -~]*+"
_OWN_VALUES = {
    CONTENT_LENGTH: r" ?(?P<length>[1-9][0-9]{0,17}+)",
    REQUEST_ID: r" ?(?P<id>[!-~]++)",
    ROUTING_KEY: r" ?(?P<key>[!-~]++)",
    TRACEPARENT: r" ?(?P<trace>[!-~]++)",
}
# Groups that never match, for the fields that a layout lacks, so that every pattern has the same groups.
_ABSENT = {REQUEST_ID: r"(?P<id>(?!))?", ROUTING_KEY: r"(?P<key>(?!))?", TRACEPARENT: r"(?P<trace>(?!))?"}

# A request's target and whether it closes its connection; then where its body starts, the body's length, its
# ID, routing key and traceparent. Making anything but a plain tuple shows in the rate of small requests.
Parsed = tuple[Target, bool, int, int, bytes | None, bytes | None, bytes | None]
# The request line, and each field's name as it was written, with its value if requests must share that.
LayoutKey = tuple[str, tuple[tuple[str, str | None], ...]]


@dataclass(frozen=True, slots=True)
class HeaderLayout:
    """A compiled layout of headers, with what all its requests share."""

    pattern: re.Pattern[bytes]
    max_bytes: int
    target: Target
    closes: bool


class HeaderParser:
    """Reads headers for the fast path.

    All of a worker's connections share one, as a proxy may use any of them.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._layouts: dict[bytes, deque[HeaderLayout]] = {}  # by request line, the last learnt first
        self._last: HeaderLayout | None = None  # that matched
        self._seen_once: set[LayoutKey] = set()
        self._compiled = lru_cache(maxsize=MAX_LAYOUTS)(_compile)

    def read(self, data: bytes) -> Parsed | None:
        """Parse the headers at the start of the data.

        Return None unless they are whole, plain and accepted.
        """
        layout = self._last
        match = layout and layout.pattern.match(data, 0, layout.max_bytes)
        if not (layout and match):
            for layout in self._layouts.get(data[: data.find(b"\r", 0, MAX_HEADER_BYTES)], ()):
                if match := layout.pattern.match(data, 0, layout.max_bytes):
                    self._last = layout
                    break
            else:
                return self._parse(data[: data.find(b"\r\n\r\n", 0, MAX_HEADER_BYTES) + 4])
        length, request_id, routing_key, traceparent = match.group("length", "id", "key", "trace")
        return layout.target, layout.closes, match.end(), int(length), request_id, routing_key, traceparent

    def _parse(self, text: bytes) -> Parsed | None:
        """Parse and validate headers that match no compiled layout."""
        service = self._service
        match = _HEADERS.fullmatch(text.decode("latin-1"))
        if not match:
            return None
        method, url, field_lines = match.groups()
        path, _, query = url.partition("?")
        lines = [line.partition(":") for line in field_lines.splitlines()]
        fields = [(name.lower(), value.strip()) for name, _, value in lines]
        if not _FOR_THE_APP.isdisjoint(name for name, _ in fields):
            return None
        root = service.settings.root_path
        headers = service.validator.read(method, unquote(path), query, fields, version="1.1", root=root)
        connection = headers.fields.get("connection", "keep-alive").lower()
        if not _is_plain(headers) or connection not in ("keep-alive", "close"):
            return None
        try:
            service.validator.check(headers, on_loopback=bool(service.on_loopback))
        except PolylogitError:
            return None
        closes = connection == "close"
        if type(headers.target.route) is PredictRoute and headers.length:
            self._learn(text.partition(b"\r")[0], lines, headers, closes)
        own = headers.request_id, headers.routing_key, headers.traceparent
        return headers.target, closes, len(text), headers.length, *own

    def _learn(
        self, request_line: bytes, lines: list[tuple[str, str, str]], headers: RequestHeaders, closes: bool
    ) -> None:
        """Compile a layout the second time that it comes. Compiling takes as long as twenty requests do."""
        shared = headers.fields.keys() - _OWN_VALUES.keys()
        fields = tuple((name, value if name.lower() in shared else None) for name, _, value in lines)
        key = request_line.decode(), fields
        if key not in self._seen_once:
            if len(self._seen_once) == MAX_LAYOUTS:
                self._seen_once.clear()
            self._seen_once.add(key)
            return
        pattern = self._compiled(key)
        if pattern is None:
            return
        if len(self._layouts) == MAX_LAYOUTS:
            self._layouts.clear()
        known = self._layouts.setdefault(request_line, deque(maxlen=MAX_LAYOUTS_PER_URL))
        if not any(layout.pattern is pattern for layout in known):
            # The limit counts a space after each colon, even where none was sent.
            max_bytes = min(MAX_HEADER_BYTES, self._service.settings.max_headers - len(fields))
            known.appendleft(HeaderLayout(pattern, max_bytes, headers.target, closes))


def _is_plain(headers: RequestHeaders) -> bool:
    """Return whether the fast path can serve the route, and the Content-Length is written plainly."""
    route = headers.target.route
    if route is None or isinstance(route, FeedbackRoute):
        return False
    if isinstance(route, InfoRoute) and (route.is_slow or headers.length):
        return False
    return headers.fields.get(CONTENT_LENGTH, "0") == str(headers.length)


def _compile(key: LayoutKey) -> re.Pattern[bytes] | None:
    """Return a layout's pattern, or None if a per-request field comes twice and must be joined."""
    request_line, fields = key
    names = [name.lower() for name, _ in fields]
    if any(names.count(name) > 1 for name in _OWN_VALUES):
        return None
    lines = [re.escape(request_line)]
    for name, shared in fields:
        own = _OWN_VALUES.get(name.lower(), _UNREAD_VALUE)
        pattern = own if shared is None else re.escape(shared)
        lines.append(f"{re.escape(name)}:{pattern}")
    absent = "".join(group for name, group in _ABSENT.items() if name not in names)
    return re.compile(("\r\n".join(lines) + "\r\n\r\n" + absent).encode())
