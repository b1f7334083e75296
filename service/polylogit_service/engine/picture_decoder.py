"""Decoding the pictures of requests, on threads. Their batches then go on as matrices do.

Only a picture's header tells what it will cost, and the loop reads none. So each request is tried on the
quick thread. One that proves costly starts again on the slow thread, where it holds up only its like.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

from polylogit.errors import PolylogitError
from polylogit_service.engine import pixels
from polylogit_service.engine.admission import Admission
from polylogit_service.engine.batch import Batch
from polylogit_service.engine.pixels import Decoded
from polylogit_service.engine.request import Request
from polylogit_service.errors import Abandoned, for_client

# The quick thread's limits for one request.
MAX_QUICK_PIXELS = 4_000_000
MAX_QUICK_SECONDS = 0.05
# After this long, the requests that are done go on to the model, and the thread starts again on the rest.
TIME_SLICE_SECONDS = 0.02
# The rounds of the loop between two slices, in which replies go and more requests arrive. The larger batches
# gain a seventh in throughput.
GATHERING_ROUNDS = 3
# Fewer decoded pixels than this are not worth counting in the buffer budget.
UNCOUNTED_BYTES = 16 << 10

# A request with its cells, since the loop empties a request whose client leaves.
PictureRequest = tuple[Request, Any]
DecodeOutcome = Decoded | PolylogitError | None  # None if it is too costly for the quick thread


class _TooCostly(Exception):
    pass


class PictureDecoder:
    """Decodes the pictures of batches, and hands the batches of pixels to `on_decoded`."""

    def __init__(self, admission: Admission, on_decoded: Callable[[Batch], None]) -> None:
        self._admission = admission
        self._on_decoded = on_decoded
        self._quick = _DecoderThread(_decode_quickly, self._take)
        self._slow = _DecoderThread(_decode_whole, self._take)

    def add(self, batch: Batch) -> None:
        """Take a batch whose rows are `Pictures`."""
        size = batch.model.picture_size
        for request in batch.requests:
            pixel_bytes = request.count * size
            if pixel_bytes > UNCOUNTED_BYTES and not self._admission.hold_more(request, pixel_bytes):
                self._admission.refuse(request, self._admission.overloaded())
        self._quick.add(batch)

    def queues(self) -> Iterator[Iterator[Request]]:
        for thread in (self._quick, self._slow):
            yield (request for batch in thread.waiting for request in batch.requests)

    def _take(self, batch: Batch, outcomes: list[DecodeOutcome]) -> None:
        """Pass on the decoded requests, refuse the failed ones, and send the rest to the slow thread."""
        decoded = []
        for request, outcome in zip(batch.requests, outcomes, strict=True):
            if request.respond is None:
                continue
            if type(outcome) is tuple:
                request.rows, request.rows_json = outcome
                decoded.append(request)
            elif isinstance(outcome, PolylogitError):
                self._admission.refuse(request, outcome)
            else:
                self._slow.add(batch.of([request]))
        for each in batch.of_matrices(decoded):
            self._on_decoded(each)


class _DecoderThread:
    """A thread with its queue of batches. `take` is given each batch's outcomes on the loop."""

    def __init__(
        self,
        decode: Callable[[Request, Any], DecodeOutcome],
        take: Callable[[Batch, list[DecodeOutcome]], None],
    ) -> None:
        self.waiting: deque[Batch] = deque()
        self._decode = decode
        self._take = take
        self._thread = ThreadPoolExecutor(1, "decoder")
        self._working: asyncio.Task[None] | None = None

    def add(self, batch: Batch) -> None:
        last = self.waiting[-1] if self.waiting else None
        if last and last.model is batch.model and last.options is batch.options:
            last.requests += batch.requests
        else:
            self.waiting.append(batch)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work_through_queue())

    async def _work_through_queue(self) -> None:
        loop = asyncio.get_running_loop()
        while self.waiting:
            batch = self.waiting.popleft()
            if not batch.drop_settled():
                continue
            requests = [(request, request.rows) for request in batch.requests]
            outcomes: list[DecodeOutcome]
            try:
                outcomes = await loop.run_in_executor(self._thread, self._decode_some, requests)
            except Exception as error:  # such as no thread, or no memory. The requests must still be answered
                outcomes = [for_client(error)] * len(requests)
            if rest := batch.requests[len(outcomes) :]:
                self.waiting.appendleft(batch.of(rest))
            self._take(batch.of(batch.requests[: len(outcomes)]), outcomes)
            for _ in range(GATHERING_ROUNDS):
                await asyncio.sleep(0)

    def _decode_some(self, requests: list[PictureRequest]) -> list[DecodeOutcome]:
        """Return the outcomes of as many requests as fit in a time slice, which is at least one."""
        if decoded := pixels.decode_plain(requests):
            return list(decoded)
        deadline = perf_counter() + TIME_SLICE_SECONDS
        outcomes: list[DecodeOutcome] = []
        for request, cells in requests:
            try:
                outcomes.append(self._decode(request, cells))
            except _TooCostly:
                outcomes.append(None)
            except Exception as error:
                outcomes.append(for_client(error))
            if perf_counter() > deadline:
                break
        return outcomes


def _decode_quickly(request: Request, cells: Any) -> DecodeOutcome:
    """Decode a request's pictures, or raise `_TooCostly` once they pass the quick thread's limits."""
    deadline = perf_counter() + MAX_QUICK_SECONDS
    total = 0

    def check(pixels: int) -> None:
        nonlocal total
        total += pixels
        if total > MAX_QUICK_PIXELS or perf_counter() > deadline:
            raise _TooCostly

    return pixels.decode(request, cells, check)


def _decode_whole(request: Request, cells: Any) -> DecodeOutcome:
    """Decode a request's pictures, unless its client leaves first."""

    def check(pixels: int) -> None:
        if request.respond is None:
            raise Abandoned

    pixels.check_pixels(cells)
    return pixels.decode(request, cells, check)
