"""Which requests the express lane takes, as their heads alone show."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from polylogit.errors import PolylogitError
from polylogit_service.http.head import Head
from polylogit_service.http.service import Service
from polylogit_service.protocols.routes import FeedbackRoute, InfoRoute
from polylogit_service.server.connection import render

LONGEST_HEAD = 4096
# Narrower than HTTP allows, so that no head is taken which another parser would read differently.
_HEAD = re.compile(r"(GET|POST) (/[!\"$-~]*) HTTP/1\.1\r\n((?:[\w-]+:[\t -~]*\r\n)*)\r\n", re.ASCII)
_FOR_THE_APP = frozenset({"expect", "origin", "proxy-connection", "transfer-encoding", "upgrade"})


@dataclass(frozen=True, slots=True)
class Plan:
    head: Head
    echo: bytes  # headers for its response
    closes: bool


def planner(service: Service) -> Callable[[bytes], Plan | None]:
    """Plans are remembered, since a client sends much the same head over and over."""

    @lru_cache(maxsize=1024)
    def plan(text: bytes) -> Plan | None:
        match = _HEAD.fullmatch(text.decode("latin-1"))
        if not match:
            return None
        path, _, query = match[2].partition("?")
        lines = [line.partition(":") for line in match[3].splitlines()]
        fields = [(name.lower(), value.strip()) for name, _, value in lines]
        root = service.settings.root_path
        head = service.gate.read(match[1], unquote(path), query, fields, version="1.1", root=root)
        connection = head.headers.get("connection", "keep-alive").lower()
        if not _is_plain(head) or connection not in ("keep-alive", "close"):
            return None
        try:
            service.gate.check(head, on_loopback=bool(service.on_loopback))
        except PolylogitError:
            return None
        echo = b"" if head.request_id is None else render((("x-request-id", head.request_id),))
        if service.settings.cors_origin:
            echo += b"vary: Origin\r\n"  # as the app's CORS middleware adds to every reply
        return Plan(head, echo, closes=connection == "close")

    return plan


def _is_plain(head: Head) -> bool:
    if head.route is None or not _FOR_THE_APP.isdisjoint(head.headers):
        return False
    if isinstance(head.route, FeedbackRoute):
        return False
    if isinstance(head.route, InfoRoute) and (head.route.is_slow or head.length):
        return False
    return head.headers.get("content-length", "0") == str(head.length)
