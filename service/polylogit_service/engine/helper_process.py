"""The helper process itself. It lasts until its worker ends it or dies.

The worker sends a `Task`, and gets it `Answered`. If the process lacks the task's model, it first sends None,
and is sent the file's bytes. It runs on the CPU, since a second CUDA context would cost more than it saves,
unless the model has a pretrained encoder.
"""

import gc
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from time import sleep
from typing import IO, Any, NamedTuple, Self

from polylogit.artifact.session import Device
from polylogit_service.engine.infer import answer
from polylogit_service.engine.placement import Place, read_here
from polylogit_service.engine.values import Admitted, Call, Outcome
from polylogit_service.errors import for_client
from polylogit_service.logs import configure_logging
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.recorder import Recorder

PROGRAM = f"from {__name__} import main; main()"
MOST_MODELS = 8  # that it keeps
ORPHAN_POLL_SECONDS = 0.5

Answered = tuple[Outcome, Counts]


class ModelId(NamedTuple):
    name: str
    version: str
    digest: str
    device: Device
    threads: int


class Task(NamedTuple):
    """An `Admitted` request, with its model only named."""

    model: ModelId
    call: Call
    body: bytes
    request_id: str | None

    @classmethod
    def of(cls, request: Admitted) -> Self:
        model = request.model
        device = model.device if model.predictor.embedder else "cpu"
        model_id = ModelId(model.name, model.version, model.digest, device, model.threads)
        return cls(model_id, request.call, request.body, request.request_id)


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
    # Collecting only between requests, and not while one makes millions of objects, saves most of the time.
    gc.disable()
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        while True:
            pipe.send((_outcome(pipe.receive(), pipe, recorder), recorder.hand_over()))
            gc.collect()


def _exit_when_orphaned(worker: int) -> None:
    """The closed pipe would be noticed only after the request in hand."""
    while os.getppid() == worker:
        sleep(ORPHAN_POLL_SECONDS)
    os._exit(0)


def _outcome(task: Task, pipe: Pipe, recorder: Recorder) -> Outcome:
    request = Admitted(_model(task.model, pipe), task.call, task.body, task.request_id)
    try:
        job, _ = read_here(request, Place.HELPER, has_room=lambda size: True)
    except Exception as error:
        return for_client(error)
    return answer([job], recorder.record)[0]


@lru_cache(maxsize=MOST_MODELS)
def _model(wanted: ModelId, pipe: Pipe) -> ServedModel:
    """Only one that is not kept yet is asked of the worker."""
    pipe.send(None)
    return ServedModel(wanted.name, wanted.version, pipe.receive(), wanted.device, wanted.threads)
