"""A worker's child process itself, for heavy requests or for shadows. It lasts no longer than the worker.

The worker sends a `ModelId` and some `Work`, and gets back the result with what was counted. If the process
lacks the model, it first sends None, and is sent its content.
"""

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from time import sleep
from typing import IO, Any, NamedTuple, Self, TypeVar

from polylogit.artifact.session import Device, gpu_lost
from polylogit_service.engine.batch import Record
from polylogit_service.logs import configure_logging
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.recorder import Recorder

PROGRAM = f"from {__name__} import main; main()"
MAX_MODELS = 8  # that it keeps
ORPHAN_POLL_SECONDS = 0.5

Done = TypeVar("Done")
Work = Callable[[ServedModel, Record], Done]  # which must be picklable


class ModelId(NamedTuple):
    name: str
    version: str
    digest: str
    device: Device
    threads: int

    @classmethod
    def of(cls, model: ServedModel) -> Self:
        """A second CUDA context would cost more than it saves, unless there is a pretrained encoder."""
        device = model.device if model.predictor.embedder else "cpu"
        return cls(model.name, model.version, model.digest, device, model.threads)


@dataclass(frozen=True)
class Pipe:
    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, message: object) -> None:
        pickle.dump(message, self.outgoing, pickle.HIGHEST_PROTOCOL)
        self.outgoing.flush()

    def receive(self) -> Any:
        return pickle.load(self.incoming)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process, but the worker is draining
    configure_logging("error")
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
    pipe = Pipe(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not get in among the replies
    recorder = Recorder(Counts(), drift_window=float(sys.argv[1]))
    os.nice(int(sys.argv[2]))
    # Collecting only between requests, and not while one makes millions of objects, saves most of the time.
    gc.disable()
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        while not gpu_lost.is_set():
            _do_next(pipe, recorder)
            gc.collect()


def _do_next(pipe: Pipe, recorder: Recorder) -> None:
    wanted, work = pipe.receive()
    pipe.send((work(_model(wanted, pipe), recorder.record), recorder.hand_over()))


def _exit_when_orphaned(worker: int) -> None:
    """The closed pipe would be noticed only after the request in hand."""
    while os.getppid() == worker:
        sleep(ORPHAN_POLL_SECONDS)
    os._exit(0)


@lru_cache(maxsize=MAX_MODELS)
def _model(wanted: ModelId, pipe: Pipe) -> ServedModel:
    """Only one that is not kept yet is asked of the worker."""
    pipe.send(None)
    return ServedModel(wanted.name, wanted.version, pipe.receive(), wanted.device, wanted.threads)
