"""A connection's transport, with the two things that it takes for every reply to reach its client."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

_FIRST_BYTE = b"H"  # of every response


class Outlet:
    """Stands in for the transport, for uvicorn too.

    Closing a socket that has unread input resets the connection, and the client loses what it has not read
    yet. So `close` only stops the writing. The connection then lingers, and drops its input, until the client
    closes too or `close_now` is called.
    """

    def __init__(self, transport: asyncio.Transport, is_receiving: Callable[[], bool]) -> None:
        self._transport = transport
        self._is_receiving = is_receiving
        self.lingers = False
        self.input_ended = False
        self._sent_first_byte = False
        self.abort = transport.abort
        self.close_now = transport.close
        self.get_extra_info = transport.get_extra_info
        self.get_write_buffer_size = transport.get_write_buffer_size

    @property
    def is_encrypted(self) -> bool:
        """TLS cannot close one direction alone."""
        return not self._transport.can_write_eof()

    def is_closing(self) -> bool:
        return self.lingers or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if self.lingers or self._transport.is_closing():
            return
        if self._sent_first_byte:
            self._sent_first_byte = False
            data = data[len(_FIRST_BYTE) :]
        self._transport.write(data)

    def close(self) -> None:
        if self.is_closing():
            return
        if self.input_ended or (self.is_encrypted and not self._is_receiving()):
            self._transport.close()
            return
        self.lingers = True
        self._transport.resume_reading()
        if not self.is_encrypted:
            with suppress(OSError):
                self._transport.write_eof()

    def forget_connection(self) -> None:
        """Once it is lost. The two refer to each other, and a busy worker seldom collects such circles."""
        self._is_receiving = lambda: False

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing() and not self.input_ended:
            self._transport.resume_reading()

    def client_has_gone(self) -> bool:
        """For a client that has ended its input, and is owed a response that has not begun.

        Only a write tells one that waits from one that has closed, which answers it with a reset. So the
        response's first byte is sent ahead, and the reset is seen by a later call.
        """
        if not self._sent_first_byte:
            self.write(_FIRST_BYTE)
            self._sent_first_byte = True
        return bool(self.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
