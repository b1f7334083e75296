"""The generator processes, which share each rate between them."""

import math
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import wait
from time import monotonic
from typing import Any

from polylogit.errors import PolylogitError
from polylogit_service.loadtest.generator import Job, Schedule, work
from polylogit_service.loadtest.tally import Tally

LEAD_SECONDS = 0.02  # for a schedule to reach every process


class Crew:
    def __init__(self) -> None:
        self.pipes: list[Any] = []
        self.interrupted = False

    def send_at(self, rate: float, seconds: float, timeout: float) -> Iterator[tuple[float, Tally]]:
        """Hold `rate`. Now and then, give the seconds so far and the requests that have since ended."""
        start, count, size = monotonic() + LEAD_SECONDS, max(1, round(rate * seconds)), len(self.pipes)
        for place, pipe in enumerate(self.pipes):
            pipe.send(Schedule(start + place / rate, rate / size, math.ceil((count - place) / size), timeout))
        for tally in self.until_ready():
            yield monotonic() - start, tally

    def until_ready(self) -> Iterator[Tally]:
        working, told = list(self.pipes), False
        while working:
            if self.interrupted and not told:
                told = True
                for pipe in working:
                    pipe.send(None)
            ready: list[Any] = wait(working, 0.1)
            for pipe in ready:
                if (tally := pipe.recv()) is None:
                    working.remove(pipe)
                else:
                    yield tally


@contextmanager
def started(job: Job, size: int) -> Iterator[Crew]:
    """Processes with their connections open. Meanwhile Ctrl-C and SIGTERM only mark the crew interrupted."""
    crew, processes, context = Crew(), [], multiprocessing.get_context("spawn")
    former: dict[int, Callable[..., Any] | int | None] = {}
    try:
        # A terminal signals the children too, and they inherit this.
        former = {each: signal.signal(each, signal.SIG_IGN) for each in (signal.SIGINT, signal.SIGTERM)}
        for _ in range(size):
            ours, theirs = context.Pipe()
            processes.append(process := context.Process(target=work, args=[theirs]))
            process.start()
            theirs.close()
            crew.pipes.append(ours)
        for each in former:
            signal.signal(each, lambda *_: setattr(crew, "interrupted", True))
        for place, pipe in enumerate(crew.pipes):
            first = place * len(job.requests) // size
            requests = job.requests[first:] + job.requests[:first]
            pipe.send(
                replace(job, requests=requests, connections=math.ceil((job.connections - place) / size))
            )
        list(crew.until_ready())
        yield crew
    except (EOFError, ConnectionError):
        raise PolylogitError("a generator process ended unexpectedly") from None
    finally:
        for process in filter(context.Process.is_alive, processes):
            process.kill()
            process.join()
        for each, handler in former.items():
            signal.signal(each, handler)
