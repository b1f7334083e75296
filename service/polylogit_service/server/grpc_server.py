"""A worker's gRPC port. h2corn speaks HTTP/2 on its own thread, and calls the app on the worker's loop."""

import asyncio
import socket

from polylogit.errors import PolylogitError
from polylogit_service.http.service import Service
from polylogit_service.server.listener import listen, max_connections

# What a connection may send before the app has read it, and so before the buffer budget has counted it.
WINDOW_BYTES = 1 << 20


def require_grpc() -> None:
    """Before any model is loaded."""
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

        from polylogit_service.grpc.app import GrpcApp

        # No setting turns off its banner, whose lines are not in the log's format.
        h2corn._lib.emit_banner = lambda config, tls: None
        settings = service.settings
        self._socket = sock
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
            # The app refuses headers that are over the limit, and says so.
            h2_max_header_list_size=2 * int(settings.max_headers),
            h2_max_header_block_size=2 * int(settings.max_headers),
            h2_initial_stream_window_size=WINDOW_BYTES,
            h2_initial_connection_window_size=WINDOW_BYTES,
            timeout_handshake=settings.read_timeout,
            timeout_request_header=settings.read_timeout,
            timeout_keep_alive=settings.keep_alive,
            h2_timeout_response_stall=service.write_timeout,
            h2_timeout_write=service.write_timeout,
            timeout_graceful_shutdown=settings.drain_timeout,
        )
        self._server = h2corn.Server(GrpcApp(service), config)

    async def start(self) -> None:
        with self._socket:  # of which h2corn makes its own copy
            listen(self._socket)
            self.serving = asyncio.create_task(self._server.serve())
            await self._server.wait_started()

    def close(self) -> None:
        """Accept no more, and tell the clients to go. `serving` ends once their calls have."""
        self._server.shutdown()
