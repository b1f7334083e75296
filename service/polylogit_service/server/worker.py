"""One worker: uvicorn's server with the app, our connections, and a drain that loses no request."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from types import FrameType
from typing import cast

import uvicorn

from polylogit.artifact.session import gpu_lost
from polylogit_service.http.app import build_app
from polylogit_service.http.headers import is_local
from polylogit_service.http.service import Service
from polylogit_service.logs import log
from polylogit_service.models.store import Store
from polylogit_service.server.connection import Connection
from polylogit_service.server.fast_path import FastConnection
from polylogit_service.server.grpc_server import GrpcServer
from polylogit_service.server.header_patterns import HeaderParser
from polylogit_service.server.listener import Listener, Sockets
from polylogit_service.settings import Settings

# Closing a connection that is in use would race with its next request. While draining, each gets this
# long to send one more, whose reply says `Connection: close`.
DRAIN_KEEP_ALIVE_SECONDS = 0.5
# The time for the prediction log after the drain. The supervisor allows a second more, and then kills the
# worker.
EXIT_SECONDS = 2
# At Python's own threshold, the rows of every large batch would set off a collection that finds nothing.
GC_THRESHOLD = 5000


class Worker(uvicorn.Server):
    """A process's server. Making one loads the models, and `run` serves until a signal.

    A worker that is one of several has a `shared_folder`.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        sockets: Sockets,
        on_ready: Callable[[], None],
        shared_folder: Path | None = None,
    ) -> None:
        self._settings = settings
        self._socket = sockets.http
        self._on_ready = on_ready
        self._has_failed = False
        self._is_supervised = shared_folder is not None
        self._service = Service(settings, store, shared_folder)
        self._service.on_loopback = is_local(sockets.http.getsockname()[0])
        self._grpc = GrpcServer(self._service, sockets.grpc) if sockets.grpc else None
        super().__init__(
            uvicorn.Config(
                build_app(self._service),
                http=Connection,
                ws="none",
                lifespan="on",
                log_config=None,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=1,
            )
        )

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run()
        if gpu_lost.is_set() or self._has_failed:
            sys.exit(1)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        await super().on_tick(0)  # sets the Date header
        connect = partial(
            FastConnection,
            self._service,
            HeaderParser(self._service),
            config=self.config,
            server_state=self.server_state,
            app_state=self.lifespan.state,
        )
        try:
            self._listener = Listener(self._socket, self._settings, connect, self.server_state.connections)
            if self._grpc:
                await self._grpc.start()
        except BaseException:
            await self.lifespan.shutdown()
            raise
        gc.freeze()  # or a full collection walks every module's objects, in the middle of a request
        gc.set_threshold(GC_THRESHOLD)
        gc.enable()
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start to drain.

        Unlike uvicorn, do not raise the signal again afterwards: a drained server exits with 0.
        """
        if sig == signal.SIGINT and self.should_exit and not self._is_supervised:  # a supervisor counts them
            self.force_exit = True
        self.should_exit = True
        self._service.replica.draining = True

    async def on_tick(self, counter: int) -> bool:
        if gpu_lost.is_set():
            log("the GPU has failed, so this worker ends", logging.ERROR)
            self.should_exit = True
        if self._grpc and not self._grpc.is_serving:
            log("the gRPC port has failed, so this worker ends", logging.ERROR)
            self.should_exit = True
            self._has_failed = True
        if self._grpc:
            self._grpc.sweep()
        if counter % 5 == 0:
            self._sweep(self._settings.keep_alive)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain: go on serving for the delay, stop accepting, and then wait for the open connections."""
        settings = self._settings
        state = self.server_state
        delay = 0 if gpu_lost.is_set() else settings.drain_delay  # there is nothing to go on serving with
        log("draining", delay_seconds=delay)
        self._service.stop_within(delay + settings.drain_timeout + EXIT_SECONDS)
        if delay:
            self._retire_connections()
            await self._serve_on(delay, settings.keep_alive, lambda: True)
        self._listener.close()
        self._retire_connections()
        if self._grpc:
            await self._grpc.close()
        await self._serve_on(settings.drain_timeout, DRAIN_KEEP_ALIVE_SECONDS, self._has_clients)
        if state.connections:
            log("connections cut at the drain timeout", logging.WARNING, connections=len(state.connections))
        if self._has_calls():
            log("gRPC calls cut at the drain timeout", logging.WARNING)
        for connection in self._connections():
            connection.transport.abort()
        self.force_exit = False  # or uvicorn would skip closing the subprocesses and the prediction log
        await super().shutdown()
        log("stopped")

    def _has_clients(self) -> bool:
        return bool(self.server_state.connections or self._listener.opening or self._has_calls())

    def _has_calls(self) -> bool:
        return self._grpc is not None and self._grpc.is_serving

    def _connections(self) -> list[Connection]:
        return cast(list[Connection], list(self.server_state.connections))

    def _retire_connections(self) -> None:
        """Make every further reply close its connection, which moves clients to another replica."""
        self.server_state.lame_duck = True
        for connection in self._connections():
            connection.retire(0)
            connection.restart_idle_time()

    async def _serve_on(self, seconds: float, keep_alive: float, needed: Callable[[], bool]) -> None:
        """Go on serving for at most `seconds`, while that is `needed`."""
        deadline = monotonic() + seconds
        while needed() and monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(0.05)
            await super().on_tick(0)
            self._sweep(keep_alive)
            if self._grpc:
                self._grpc.sweep()

    def _sweep(self, keep_alive: float) -> None:
        now = monotonic()
        for connection in self._connections():
            connection.sweep(now, keep_alive)
