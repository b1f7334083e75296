"""A worker's child process, for work that would hold the GIL too long: heavy requests and shadows.

`ChildProcess` is the worker's end, and `main` is the process itself. The worker sends a `ModelId` and some
`Work`, and gets back the result with what was counted. If the process lacks the model, it first sends None,
and is sent the model's content.

The process starts when it is first needed. It ends with the worker, or when it has been idle for a while,
which also gives back the memory that large requests leave behind.
"""

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from time import sleep
from typing import IO, Any, NamedTuple, Self, TypeVar

from polylogit.artifact.session import Device, gpu_lost
from polylogit_service.engine.batch import RecordRun
from polylogit_service.logs import configure_logging
from polylogit_service.models.served_model import ServedModel
from polylogit_service.telemetry.counts import Counters, Recorder

PROGRAM = f"from {__name__} import main; main()"
MAX_MODELS = 8  # that a process keeps loaded
ORPHAN_POLL_SECONDS = 0.5

Done = TypeVar("Done")
Work = Callable[[ServedModel, RecordRun], Done]  # which must be picklable

IDLE_SECONDS = 300


class ModelId(NamedTuple):
    """What a child process needs, beside the file's content, to load a model."""

    name: str
    version: str
    digest: str
    device: Device
    threads: int

    @classmethod
    def of(cls, model: ServedModel) -> Self:
        """Describe a served model.

        It runs on the CPU, since a second CUDA context pays only for a pretrained encoder.
        """
        device = model.device if model.predictor.embedder else "cpu"
        return cls(model.name, model.version, model.digest, device, model.threads)


@dataclass(frozen=True)
class Pipe:
    """Carries pickled messages in both directions."""

    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, message: object) -> None:
        pickle.dump(message, self.outgoing, pickle.HIGHEST_PROTOCOL)
        self.outgoing.flush()

    def receive(self) -> Any:
        return pickle.load(self.incoming)


def main() -> None:
    """Do the work that the worker sends, until it closes the pipe.

    This is the child process's entry point.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process, but the worker is draining
    configure_logging("error")
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
    pipe = Pipe(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not get in among the replies
    recorder = Recorder(Counters(), drift_window=float(sys.argv[1]))
    os.nice(int(sys.argv[2]))
    # Collecting only between requests, and not while one makes millions of objects, saves most of the time.
    gc.disable()
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        while not gpu_lost.is_set():
            _do_next(pipe, recorder)
            gc.collect()


def _do_next(pipe: Pipe, recorder: Recorder) -> None:
    model_id, work = pipe.receive()
    done = work(_model(model_id, pipe), recorder.record)
    pipe.send((done, recorder.take_counts()))


def _exit_when_orphaned(worker: int) -> None:
    """Exit as soon as the worker has gone.

    The closed pipe would be noticed only after the current request.
    """
    while os.getppid() == worker:
        sleep(ORPHAN_POLL_SECONDS)
    os._exit(0)


@lru_cache(maxsize=MAX_MODELS)
def _model(model_id: ModelId, pipe: Pipe) -> ServedModel:
    """Load a model, whose content is asked of the worker."""
    pipe.send(None)
    return ServedModel(model_id.name, model_id.version, pipe.receive(), model_id.device, model_id.threads)


class ChildProcess:
    """The worker's end of a child process.

    One thread talks to the process, a piece of work at a time. What the process counts is added to `counts`.
    """

    def __init__(self, counts: Counters, drift_window: float, niceness: int = 0) -> None:
        self._counts = counts
        self._arguments = [str(drift_window), str(niceness)]
        self._thread = ThreadPoolExecutor(1, "child")
        self._process: subprocess.Popen[bytes] | None = None
        self._sent: frozenset[ModelId] = frozenset()  # the models that the running process has
        self._idle_timer: asyncio.TimerHandle | None = None

    async def run(self, model: ServedModel, work: Work[Done]) -> Done:
        """Do the work in the process, and return its result.

        This raises if the process dies, most likely for lack of memory. The next call starts a new one.
        """
        if self._idle_timer:
            self._idle_timer.cancel()
        loop = asyncio.get_running_loop()
        done, counts = await loop.run_in_executor(self._thread, self._exchange, model, work)
        self._counts.merge(counts)
        self._idle_timer = loop.call_later(IDLE_SECONDS, self._thread.submit, self._stop)
        return done

    def has(self, model: ServedModel) -> bool:
        return ModelId.of(model) in self._sent

    def keep_only(self, models: Collection[ServedModel]) -> None:
        """If the process has any other model, end it after its current work, which frees all its memory."""
        if self._sent and not self._sent <= set(map(ModelId.of, models)):
            self._sent = frozenset()
            self._thread.submit(self._stop)

    def interrupt(self) -> None:
        """Kill the process, so that `run` raises."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._stop()

    def _exchange(self, model: ServedModel, work: Work[Done]) -> tuple[Done, Counters]:
        try:
            pipe = self._connect()
            pipe.send((ModelId.of(model), work))
            answered: tuple[Done, Counters] | None = pipe.receive()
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
                [sys.executable, "-P", "-c", PROGRAM, *self._arguments],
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
