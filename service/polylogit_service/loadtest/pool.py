"""The pool of generator processes, which share each rate between them."""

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

LEAD_SECONDS = 0.02  # the time for a schedule to reach every process


class GeneratorPool:
    """The parent's end of the pipes to the generator processes."""

    def __init__(self) -> None:
        self.pipes: list[Any] = []
        self.interrupted = False

    def send_at(self, rate: float, seconds: float, timeout: float) -> Iterator[tuple[float, RequestStats]]:
        """Send requests at that rate.

        Now and then, yield the seconds so far and the requests that have since ended.
        """
        start = monotonic() + LEAD_SECONDS
        count = max(1, round(rate * seconds))
        size = len(self.pipes)
        for index, pipe in enumerate(self.pipes):
            pipe.send(Schedule(start + index / rate, rate / size, _share(count, index, size), timeout))
        for stats in self.until_ready():
            yield monotonic() - start, stats

    def until_ready(self) -> Iterator[RequestStats]:
        """Yield what the processes report, until all of them wait for a schedule."""
        working = list(self.pipes)
        has_sent_stop = False
        while working:
            if self.interrupted and not has_sent_stop:
                has_sent_stop = True
                for pipe in working:
                    pipe.send(None)
            ready: list[Any] = wait(working, 0.1)
            for pipe in ready:
                stats = pipe.recv()
                if stats is None:
                    working.remove(pipe)
                else:
                    yield stats

    def interrupt(self, *_: object) -> None:
        """Stop the current schedule early. This is a signal handler."""
        self.interrupted = True


@contextmanager
def start_pool(workload: Workload, size: int) -> Iterator[GeneratorPool]:
    """Start `size` processes and open their connections.

    Meanwhile Ctrl-C and SIGTERM only interrupt the pool.
    """
    pool = GeneratorPool()
    context = multiprocessing.get_context("spawn")
    processes = []
    previous_handlers: dict[int, Callable[..., Any] | int | None] = {}
    try:
        # A terminal signals the children too, so they must inherit a handler that ignores it.
        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[number] = signal.signal(number, signal.SIG_IGN)
        for _ in range(size):
            ours, theirs = context.Pipe()
            process = context.Process(target=run_generator, args=[theirs])
            processes.append(process)
            process.start()
            theirs.close()
            pool.pipes.append(ours)
        for signalled in previous_handlers:
            signal.signal(signalled, pool.interrupt)

        for index, pipe in enumerate(pool.pipes):
            # Each process starts at another request.
            first = index * len(workload.requests) // size
            requests = workload.requests[first:] + workload.requests[:first]
            connections = _share(workload.connections, index, size)
            pipe.send(replace(workload, requests=requests, connections=connections))
        list(pool.until_ready())
        yield pool
    except (EOFError, ConnectionError):
        raise PolylogitError("a generator process ended unexpectedly") from None
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()
        for signalled, handler in previous_handlers.items():
            signal.signal(signalled, handler)


def _share(total: int, index: int, size: int) -> int:
    """Return how many of `total` things go to one of `size` processes, when they are dealt out in turn."""
    return math.ceil((total - index) / size)
