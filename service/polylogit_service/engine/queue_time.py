"""How long work waits to start. It is sampled on a timer, so a request pays nothing for it.

Work waits in two places. In an executor's queue, the wait is the age of the first request. Cheap requests
never get that far: they wait unread in their sockets while the event loop is busy. So the timer measures
that wait on itself, as how late it is woken and how long the loop then takes to go round.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from time import monotonic

from polylogit_service.engine.admission import MAX_WAIT_SECONDS
from polylogit_service.engine.batcher import Batcher
from polylogit_service.engine.request import Request
from polylogit_service.telemetry.counts import Counts

SAMPLE_SECONDS = 0.07  # out of step with the 0.1 s by which a container's CPU limit pauses it
WINDOW_SECONDS = 15  # so that scrapes at that interval miss nothing
TIMER_SECONDS = 0.001  # that an idle loop's timer may be late
YIELDS_PER_ROUND = 2  # uvloop runs callbacks both before and after it reads its sockets


async def measure_queue_seconds(batcher: Batcher, counts: Counts) -> None:
    """Keep `counts.queue_seconds` at the mean wait over the window, until cancelled."""
    samples: deque[tuple[float, float]] = deque()  # when each ended, and its wait times its duration
    while True:
        start = monotonic()
        await asyncio.sleep(SAMPLE_SECONDS)
        for _ in range(YIELDS_PER_ROUND):
            await asyncio.sleep(0)
        now = monotonic()
        duration = now - start
        in_sockets = duration - SAMPLE_SECONDS - TIMER_SECONDS
        wait = max(0, in_sockets, *(_age_of_first(queue, now) for queue in batcher.queues()))
        samples.append((now, wait * min(duration, WINDOW_SECONDS)))
        while samples[0][0] < now - WINDOW_SECONDS:
            samples.popleft()
        counts.queue_seconds = sum(area for _, area in samples) / WINDOW_SECONDS


def _age_of_first(queue: Iterable[Request], now: float) -> float:
    for request in queue:
        if request.respond is not None:
            arrival = request.deadline - MAX_WAIT_SECONDS
            return now - arrival
    return 0
