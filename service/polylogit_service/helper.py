"""The helper process, which answers the requests that are too heavy for a worker's event loop.

A thread would not do: parsing a 16 MiB body holds the interpreter's lock for hundreds of milliseconds, in
which no health check is answered. The process starts when it is first needed and ends when it has been
idle for a while, which also gives back the memory that large requests leave behind.
"""

import asyncio
import gc
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from polylogit_service.inference import answer, decode
from polylogit_service.logs import configure_logging, log
from polylogit_service.messages import Refusal, Reply, Request, error_reply
from polylogit_service.stats import Stats

IDLE_SECONDS = 300


class Helper:
    """The worker's end. One thread talks to the process, a request at a time."""

    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._thread = ThreadPoolExecutor(1, "helper")
        self._process: Any = None
        self._retirement: asyncio.TimerHandle | None = None

    def submit(self, request: Request) -> None:
        """Call `request.respond` exactly once, later."""
        loop = asyncio.get_running_loop()

        def deliver(work: asyncio.Future[tuple[Reply, Stats]]) -> None:
            if self._retirement:
                self._retirement.cancel()
            self._retirement = loop.call_later(IDLE_SECONDS, self._thread.submit, self._stop)
            if not work.cancelled():
                reply, stats = work.result()
                self._stats.merge(stats)
                request.respond(request, reply)

        request.body = request.batch = b""  # type: ignore[assignment]  # only `received` is counted as queued
        loop.run_in_executor(self._thread, self._exchange, request).add_done_callback(deliver)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._stop()

    def _exchange(self, request: Request) -> tuple[Reply, Stats]:
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            job = (request.head, request.model, request.options, request.received)
            pickle.dump(job, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            outcome: tuple[Reply, Stats] = pickle.load(self._process.stdout)
        except Exception as error:  # most likely it was killed for want of memory
            log("helper process failed", logging.ERROR, error=error)
            self._stop()
            return error_reply(Refusal(503, "the request could not be finished; retry, or split it")), Stats()
        return outcome

    def _start(self) -> None:
        self._stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pipesize=1 << 20,
            start_new_session=True,
        )

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _serve() -> None:
    """The process's end. It lasts until the worker closes the pipe, even by dying."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process, but the worker is draining
    configure_logging("error")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get in among the replies
    # Collecting only between requests, and not while one makes millions of objects, saves most of the time.
    gc.disable()
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_work(pickle.load(sys.stdin.buffer)), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
            gc.collect()


def _work(job: tuple[Any, ...]) -> tuple[Reply, Stats]:
    request, stats = Request(job[0]), Stats()
    _, request.model, request.options, request.received = job
    request.allowance = math.inf
    try:
        decode(request)
    except Exception as error:
        return error_reply(error), stats
    answer([request], stats)
    return request.reply, stats


if __name__ == "__main__":
    _serve()
