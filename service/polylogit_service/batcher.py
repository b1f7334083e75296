"""Zero-wait batching.

A request joins a queue, and the queue is run once the event loop has read every socket that is ready. So
a lone request waits for nothing, and batches grow with the load. The work is done on the loop itself,
since a hop to a thread costs more than a small model does, but only a few milliseconds of it at a turn.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from polylogit.artifact.session import Device
from polylogit_service.helper import Helper
from polylogit_service.inference import answer, decode
from polylogit_service.messages import Reply, Request, TooHeavy, error_reply
from polylogit_service.stats import Stats

TURN_NANOSECONDS = 5e6
# A new connection takes this many rounds of the loop to be accepted, read and answered.
ROUNDS_BETWEEN_FULL_TURNS = 4


class Batcher:
    def __init__(self, stats: Stats, helper: Helper, device: Device) -> None:
        self._stats, self._helper, self._may_use_gpu = stats, helper, device != "cpu"
        self._waiting: deque[Request] = deque()
        self._running = False
        self._gpu_thread = ThreadPoolExecutor(1, "gpu")

    def submit(self, request: Request, respond: Callable[[Request, Reply], None]) -> None:
        """Answer a request whose body has been received. `respond` is called exactly once, later."""
        request.respond = respond
        self._waiting.append(request)
        if not self._running:
            self._running = True
            asyncio.get_running_loop().call_soon(self._turn)

    def _turn(self) -> None:
        requests = self._take()
        if self._may_use_gpu and any(request.model.on_gpu for request in requests):
            self._answer_on_gpu(requests)
        else:
            answer(requests, self._stats)
            self._deliver(requests)

    def _answer_on_gpu(self, requests: list[Request]) -> None:
        """The loop goes on reading meanwhile, which is what makes the next batch."""
        counted = Stats()  # the thread's own, since the loop reads the worker's at any time

        def finish(_: object) -> None:
            self._stats.merge(counted)
            self._deliver(requests)

        asyncio.wrap_future(self._gpu_thread.submit(answer, requests, counted)).add_done_callback(finish)

    def _take(self) -> list[Request]:
        """Decode a turn's worth of requests."""
        requests, spent, waiting = [], 0.0, self._waiting
        while waiting and spent < TURN_NANOSECONDS:
            request = waiting.popleft()
            try:
                decode(request)
            except TooHeavy:
                self._helper.submit(request)
            except Exception as error:
                request.respond(request, error_reply(error))
            else:
                requests.append(request)
            spent += request.cost
        return requests

    def _deliver(self, requests: list[Request]) -> None:
        try:
            for request in requests:
                request.respond(request, request.reply)
        finally:
            self._running = bool(self._waiting)
            if self._running:
                self._turn_after(ROUNDS_BETWEEN_FULL_TURNS)

    def _turn_after(self, rounds: int) -> None:
        if rounds:
            asyncio.get_running_loop().call_soon(self._turn_after, rounds - 1)
        else:
            self._turn()
