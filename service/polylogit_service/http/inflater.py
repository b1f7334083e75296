"""Decompressing a body before it is queued, so that it takes what it really needs of the buffer budget."""

import asyncio
from collections.abc import Callable

from polylogit_service.codecs.compression import inflate, inflate_if_plain
from polylogit_service.engine.admission import Admission
from polylogit_service.engine.request import Request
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
            if not self._inflate_if_small(request):
                async with self._thread_is_free:
                    await self._inflate_on_thread(request, coding)
        except Exception as error:
            self._admission.refuse(request, for_client(error))
        else:
            self._submit(request)

    def _inflate_if_small(self, request: Request) -> bool:
        if request.respond is None or len(request.body) > MAX_BYTES_ON_THE_LOOP:
            return False
        body = inflate_if_plain(request.body, min(self._max_body, MAX_BYTES_ON_THE_LOOP))
        if body is None:
            return False
        self._replace_body(request, body)
        return True

    async def _inflate_on_thread(self, request: Request, coding: str) -> None:
        if request.respond is None:
            return
        most = max(0, min(self._max_body, self._admission.space_for(request)))
        body = await asyncio.to_thread(inflate, request.body, coding, most)
        if body is not None:
            self._replace_body(request, body)
        elif most < self._max_body:
            raise self._admission.overloaded()
        else:
            raise TooLarge("decompressed, ", *self._admission.body_too_large().parts)

    def _replace_body(self, request: Request, body: bytes) -> None:
        if request.respond is not None:
            self._admission.hold(request, len(body))
            request.body = body
