"""Accepting connections.

uvloop accepts one connection in each round of the loop, and under load a round is long: a health check
behind a few hundred new connections would wait for seconds. It also drops the waiting ones when it closes.
"""

import asyncio
import errno
import logging
import math
import resource
import socket
import ssl
import sys
from collections.abc import Callable, Sized
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from polylogit.errors import PolylogitError
from polylogit_service.logs import log
from polylogit_service.settings import Settings

BACKLOG = 4096
# File descriptors that connections leave free, for model files, subprocesses and the other workers.
SPARE_DESCRIPTORS = 64
PAUSE_SECONDS = 0.1
LOG_INTERVAL_SECONDS = 10  # between log lines, while it cannot accept


class Sockets(NamedTuple):
    """The server's bound sockets. They refuse connections until the first worker is ready and listens."""

    http: socket.socket
    grpc: socket.socket | None

    def close(self) -> None:
        for sock in filter(None, self):
            sock.close()


def bind(settings: Settings) -> Sockets:
    http = _bind(settings.host, settings.port)
    if settings.grpc_port is None:
        return Sockets(http, None)
    return Sockets(http, _bind(settings.host, settings.grpc_port))


def _bind(host: str, port: int) -> socket.socket:
    wanted_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, wanted_family, socket.SOCK_STREAM)[0]
        sock = socket.socket(family, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(address)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(host, port, error) from None
    return sock


def listen(sock: socket.socket) -> None:
    try:
        sock.listen(BACKLOG)
    except OSError as error:
        host, port = sock.getsockname()[:2]
        raise _cannot_listen(host, port, error) from None


def max_connections(settings: Settings) -> int:
    """Return how many connections each of a worker's ports may have, by the limit on open files."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptors == resource.RLIM_INFINITY:
        descriptors = sys.maxsize
    ports = 1 if settings.grpc_port is None else 2
    return max(descriptors - SPARE_DESCRIPTORS, descriptors // 2) // ports


def _cannot_listen(host: str, port: int, error: Exception) -> PolylogitError:
    reason = getattr(error, "strerror", error)
    return PolylogitError(
        f"cannot listen on {host}:{port}: {reason}. Choose another --host or port.",
        code="cannot_listen",
    )


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise PolylogitError(
            f"cannot use the certificate {settings.tls_cert}: {error.strerror}. "
            "--tls-cert and --tls-key must be PEM files that belong together, with no password.",
            code="cannot_read",
        ) from None
    return context


class Listener:
    """Accepts a worker's HTTP connections, several in each round of the loop."""

    def __init__(
        self,
        sock: socket.socket,
        settings: Settings,
        connect: Callable[[], asyncio.Protocol],
        connections: Sized,
    ) -> None:
        self._socket = sock
        self._connect = connect
        self._connections = connections
        self._max_connections = max_connections(settings)
        self._last_logged = -math.inf
        self._tls = tls_context(settings)
        self._handshake_seconds = settings.read_timeout if self._tls else None
        self._loop = asyncio.get_running_loop()
        self.opening: set[asyncio.Task[None]] = set()
        listen(sock)
        sock.setblocking(False)
        self._resume()

    def close(self) -> None:
        """Take in the connections that the kernel has already completed, and refuse later ones."""
        self._loop.remove_reader(self._socket.fileno())
        self._accept(BACKLOG)
        self._socket.close()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        # A worker with few connections takes one at a time, which shares a burst among the workers.
        self._accept(1 + len(self._connections) // 4)

    def _accept(self, limit: int) -> None:
        for _ in range(limit):
            if len(self._connections) + len(self.opening) >= self._max_connections:
                self._pause("the limit on open files has been reached")
                return
            try:
                client = self._socket.accept()[0]
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                    self._pause(error.strerror)
                return
            task = self._loop.create_task(self._open(client))
            self.opening.add(task)
            task.add_done_callback(self.opening.discard)

    def _pause(self, reason: str | None) -> None:
        """Stop accepting for a moment. New connections wait in the kernel's backlog meanwhile."""
        if monotonic() - self._last_logged > LOG_INTERVAL_SECONDS:
            self._last_logged = monotonic()
            log("cannot accept connections for now", logging.ERROR, reason=reason)
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(PAUSE_SECONDS, self._resume)

    async def _open(self, client: socket.socket) -> None:
        with suppress(OSError):  # the client has gone, or failed the handshake
            await self._loop.connect_accepted_socket(
                self._connect, client, ssl=self._tls, ssl_handshake_timeout=self._handshake_seconds
            )
