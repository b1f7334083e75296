"""Decompressing a body before it is queued, so that it takes the room that it really needs."""

import asyncio
from collections.abc import Callable

from polylogit_service.codecs.compression import inflate, inflate_if_plain
from polylogit_service.engine.admission import Admission, Ticket
from polylogit_service.errors import TooLarge, for_client

MOST_BYTES_ON_THE_LOOP = 64 << 10


class Inflater:
    """Large bodies are inflated on a thread, one at a time, and never past the room that there is."""

    def __init__(self, admission: Admission, max_body: int, submit: Callable[[Ticket], None]) -> None:
        self._admission = admission
        self._max_body = max_body
        self._submit = submit
        self._thread_is_free = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, ticket: Ticket, coding: str) -> None:
        """Take a ticket that is filled with a compressed body. It is submitted or settled later."""
        task = asyncio.create_task(self._inflate_and_submit(ticket, coding))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _inflate_and_submit(self, ticket: Ticket, coding: str) -> None:
        try:
            if not self._inflate_if_small(ticket):
                async with self._thread_is_free:
                    await self._inflate_on_thread(ticket, coding)
        except Exception as error:
            self._admission.settle(ticket, for_client(error))
        else:
            self._submit(ticket)

    def _inflate_if_small(self, ticket: Ticket) -> bool:
        if ticket.request is None or len(ticket.request.body) > MOST_BYTES_ON_THE_LOOP:
            return False
        body = inflate_if_plain(ticket.request.body, min(self._max_body, MOST_BYTES_ON_THE_LOOP))
        if body is None:
            return False
        self._admission.replace_body(ticket, body)
        return True

    async def _inflate_on_thread(self, ticket: Ticket, coding: str) -> None:
        if ticket.request is None:
            return
        most = max(0, min(self._max_body, self._admission.room_for(ticket)))
        body = await asyncio.to_thread(inflate, ticket.request.body, coding, most)
        if body is not None:
            self._admission.replace_body(ticket, body)
        elif most < self._max_body:
            raise self._admission.overloaded()
        else:
            raise TooLarge("decompressed, ", *self._admission.body_too_large().parts)
