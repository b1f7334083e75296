"""A worker's gRPC port. h2corn speaks HTTP/2 on its own thread, and calls the app on the worker's loop."""

import asyncio
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from polylogit.errors import PolylogitError
from polylogit_service.http.service import Service
from polylogit_service.server.listener import listen, max_connections

# What a connection may send before the app has read it, and so before the buffer budget has counted it.
WINDOW_BYTES = 1 << 20
MAX_CALLS_PER_CONNECTION = 100  # at once. The client keeps further ones back
# At a drain, the time for calls that are on their way to arrive, and then for the GOAWAY to be written.
ARRIVAL_SECONDS = 0.25
GOAWAY_SECONDS = 0.05


def require_grpc() -> None:
    """Refuse to start without the grpc extra. This is checked before any model is loaded."""
    try:
        import h2corn  # noqa: F401
    except ImportError:
        raise PolylogitError(
            "--grpc-port needs the grpc extra. Install it with: pip install 'polylogit[grpc]'",
            code="missing_extra",
        ) from None


class GrpcServer:
    def __init__(self, service: Service, sock: socket.socket) -> None:
        import h2corn._lib

        from polylogit_service.grpc.calls import GrpcApp

        # No setting turns off its banner, whose lines are not in the log's format.
        h2corn._lib.emit_banner = lambda config, tls: None
        settings = service.settings
        self._socket = sock
        self._app = GrpcApp(service)
        config = h2corn.Config(
            bind=(f"fd://{sock.fileno()}",),
            certfile=settings.tls_cert,
            keyfile=settings.tls_key or settings.tls_cert,
            grpc=True,
            http1=False,
            lifespan="off",
            access_log=False,
            log_format="json",
            date_header=False,
            runtime_threads=1,
            limit_connections=max_connections(settings),
            max_concurrent_streams=MAX_CALLS_PER_CONNECTION,
            # The app refuses headers that are over the limit, and says so.
            limit_request_fields=0,
            h2_max_header_list_size=2 * int(settings.max_headers),
            h2_max_header_block_size=2 * int(settings.max_headers),
            h2_initial_stream_window_size=WINDOW_BYTES,
            h2_initial_connection_window_size=WINDOW_BYTES,
            timeout_handshake=settings.read_timeout,
            timeout_request_header=settings.read_timeout,
            timeout_keep_alive=0,  # closing an idle connection would race with its next call
            h2_timeout_response_stall=service.write_timeout,
            h2_timeout_write=service.write_timeout,
            timeout_graceful_shutdown=settings.drain_timeout + 1,  # the worker ends first, and says so
        )
        self._server = h2corn.Server(self._app, config)

    async def start(self) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # finds vanished clients
        listen(self._socket)
        with _batch_scheduling():
            self._serving = asyncio.create_task(self._server.serve())
            await self._server.wait_started()

    def sweep(self) -> None:
        self._app.sweep()

    @property
    def is_serving(self) -> bool:
        """True until the last call after `close` has ended."""
        return not self._serving.done()

    async def close(self) -> None:
        """Accept no more, and tell the clients to go.

        h2corn's GOAWAY refuses the calls that cross it, and a client sends only the small ones again. So
        the replies to large calls wait until it has gone, and their clients begin no other meanwhile.
        """
        _close_port(self._socket)
        self._app.may_end_large_calls.clear()
        await asyncio.sleep(ARRIVAL_SECONDS)
        self._server.shutdown()
        await asyncio.sleep(GOAWAY_SECONDS)
        self._app.may_end_large_calls.set()
        self._app.end_streams()


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Give the threads that start in this block Linux's batch policy, so that they preempt no others.

    Where h2corn's thread shares the loop's core, it would otherwise interrupt the loop for every reply. That
    costs a fifth of the rate.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _close_port(sock: socket.socket) -> None:
    """Close the port, by replacing each of h2corn's copies of the socket with one that no client knows of.

    h2corn would keep them open until its last call has ended. A client that has been told to go would then
    connect again, wait unaccepted, and be cut off.
    """
    port = os.fstat(sock.fileno())
    with sock, socket.create_server((sock.getsockname()[0], 0), family=sock.family) as unknown:
        unknown.setblocking(False)
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):  # it has just been closed
                if port.st_ino and os.path.samestat(port, os.fstat(descriptor)):
                    os.dup2(unknown.fileno(), descriptor, inheritable=False)
