"""A worker's end of a child process, which does work that would take the interpreter from the loop.

The process starts when it is first needed and ends when it has been idle for a while, which also gives back
the memory that large requests leave behind.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from polylogit_service.engine import child_process
from polylogit_service.engine.child_process import ModelId, Pipe, Work
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts

IDLE_SECONDS = 300

Done = TypeVar("Done")


class Child:
    """One thread talks to the process, a piece of work at a time. What that counts is added to `counts`."""

    def __init__(self, counts: Counts, drift_window: float, niceness: int = 0) -> None:
        self._counts = counts
        self._arguments = [str(drift_window), str(niceness)]
        self._thread = ThreadPoolExecutor(1, "child")
        self._process: subprocess.Popen[bytes] | None = None
        self._sent: frozenset[ModelId] = frozenset()  # to the process that is running
        self._retirement: asyncio.TimerHandle | None = None

    async def run(self, model: ServedModel, work: Work[Done]) -> Done:
        """This raises if the process dies, most likely for want of memory. The next work gets a new one."""
        if self._retirement:
            self._retirement.cancel()
        loop = asyncio.get_running_loop()
        done, counts = await loop.run_in_executor(self._thread, self._exchange, model, work)
        self._counts.merge(counts)
        self._retirement = loop.call_later(IDLE_SECONDS, self._thread.submit, self._stop)
        return done

    def has(self, model: ServedModel) -> bool:
        return ModelId.of(model) in self._sent

    def keep_only(self, models: Collection[ServedModel]) -> None:
        """If the process has any other, end it after the work in hand, which gives all its memory back."""
        if self._sent and not self._sent <= set(map(ModelId.of, models)):
            self._sent = frozenset()
            self._thread.submit(self._stop)

    def interrupt(self) -> None:
        """End the work in hand, so that `run` raises."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if self._retirement:
            self._retirement.cancel()
        self._stop()

    def _exchange(self, model: ServedModel, work: Work[Done]) -> tuple[Done, Counts]:
        try:
            pipe = self._connect()
            pipe.send((ModelId.of(model), work))
            answered: tuple[Done, Counts] | None = pipe.receive()
            if answered is None:  # it does not have the model yet
                pipe.send(model.content)
                self._sent |= {ModelId.of(model)}
                answered = pipe.receive()
        except Exception:
            self._stop()
            raise
        return answered

    def _connect(self) -> Pipe:
        process = self._process
        if process is None or process.poll() is not None:
            self._stop()
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", child_process.PROGRAM, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pipesize=1 << 20,
                start_new_session=True,
            )
        assert process.stdout and process.stdin
        return Pipe(process.stdout, process.stdin)

    def _stop(self) -> None:
        process = self._process
        self._process = None
        self._sent = frozenset()
        if process:
            with suppress(OSError), process:
                process.kill()
