"""Decompressing a body before it is queued, so that it takes what it really needs of the buffer budget."""

import asyncio
from collections.abc import Callable

from polylogit_service.codecs.compression import inflate, inflate_if_plain
from polylogit_service.engine.admission import Admission, body_too_large
from polylogit_service.engine.request import Holder, Request
from polylogit_service.errors import TooLarge, for_client

MAX_BYTES_ON_THE_LOOP = 64 << 10


class Inflater:
    """Large bodies are inflated on a thread, one at a time, and never past the space that there is."""

    def __init__(self, admission: Admission, max_body: int, submit: Callable[[Request], None]) -> None:
        self._admission = admission
        self._max_body = max_body
        self._submit = submit
        self._thread_is_free = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, request: Request, coding: str) -> None:
        """Take a request with a whole, compressed body. It is submitted or settled later."""
        task = asyncio.create_task(self._inflate_and_submit(request, coding))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _inflate_and_submit(self, request: Request, coding: str) -> None:
        try:
            await self.inflate(request, coding, self._max_body)
        except Exception as error:
            self._admission.refuse(request, for_client(error))
        else:
            self._submit(request)

    async def inflate(self, holder: Holder, coding: str, max_bytes: int) -> None:
        """Replace its body with what that was before compression."""
        body = None
        if len(holder.body) <= MAX_BYTES_ON_THE_LOOP:
            body = inflate_if_plain(holder.body, min(max_bytes, MAX_BYTES_ON_THE_LOOP))
        if body is None:
            async with self._thread_is_free:
                body = await self._inflate_on_thread(holder, coding, max_bytes)
        if holder.is_waiting:
            self._admission.hold(holder, len(body))
            holder.body = body

    async def _inflate_on_thread(self, holder: Holder, coding: str, max_bytes: int) -> bytes:
        if not holder.is_waiting:
            return b""
        space = max(0, min(max_bytes, self._admission.space_for(holder)))
        body = await asyncio.to_thread(inflate, holder.body, coding, space)
        if body is not None:
            return body
        if space < max_bytes:
            raise self._admission.overloaded()
        raise TooLarge("decompressed, ", *body_too_large(max_bytes).parts)
