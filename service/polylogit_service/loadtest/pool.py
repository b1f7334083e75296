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
from polylogit_service.loadtest.generator import Schedule, Workload, run_generator
from polylogit_service.loadtest.request_stats import RequestStats

LEAD_SECONDS = 0.02  # for a schedule to reach every process


class GeneratorPool:
    def __init__(self) -> None:
        self.pipes: list[Any] = []
        self.interrupted = False

    def send_at(self, rate: float, seconds: float, timeout: float) -> Iterator[tuple[float, RequestStats]]:
        """Hold `rate`. Now and then, give the seconds so far and the requests that have since ended."""
        start, count, size = monotonic() + LEAD_SECONDS, max(1, round(rate * seconds)), len(self.pipes)
        for index, pipe in enumerate(self.pipes):
            pipe.send(Schedule(start + index / rate, rate / size, math.ceil((count - index) / size), timeout))
        for stats in self.until_ready():
            yield monotonic() - start, stats

    def until_ready(self) -> Iterator[RequestStats]:
        working, told = list(self.pipes), False
        while working:
            if self.interrupted and not told:
                told = True
                for pipe in working:
                    pipe.send(None)
            ready: list[Any] = wait(working, 0.1)
            for pipe in ready:
                if (stats := pipe.recv()) is None:
                    working.remove(pipe)
                else:
                    yield stats


@contextmanager
def start_pool(workload: Workload, size: int) -> Iterator[GeneratorPool]:
    """Processes with their connections open. Meanwhile Ctrl-C and SIGTERM only mark the crew interrupted."""
    pool, processes, context = GeneratorPool(), [], multiprocessing.get_context("spawn")
    former: dict[int, Callable[..., Any] | int | None] = {}
    try:
        # A terminal signals the children too, and they inherit this.
        former = {each: signal.signal(each, signal.SIG_IGN) for each in (signal.SIGINT, signal.SIGTERM)}
        for _ in range(size):
            ours, theirs = context.Pipe()
            processes.append(process := context.Process(target=run_generator, args=[theirs]))
            process.start()
            theirs.close()
            pool.pipes.append(ours)
        for each in former:
            signal.signal(each, lambda *_: setattr(pool, "interrupted", True))
        for index, pipe in enumerate(pool.pipes):
            first = index * len(workload.requests) // size
            requests = workload.requests[first:] + workload.requests[:first]
            pipe.send(
                replace(
                    workload, requests=requests, connections=math.ceil((workload.connections - index) / size)
                )
            )
        list(pool.until_ready())
        yield pool
    except (EOFError, ConnectionError):
        raise PolylogitError("a generator process ended unexpectedly") from None
    finally:
        for process in filter(context.Process.is_alive, processes):
            process.kill()
            process.join()
        for each, handler in former.items():
            signal.signal(each, handler)
