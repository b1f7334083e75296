"""Starting the server: one worker in this process, or several that are replaced when they die."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType
from typing import Any

from polylogit.errors import PolylogitError
from polylogit.system.machine import reuse_freed_memory
from polylogit_service.logs import configure_logging, flush_log, log
from polylogit_service.models.last_good import COPIES
from polylogit_service.models.loader import worker_count
from polylogit_service.models.mirror import open_store
from polylogit_service.models.store import Store
from polylogit_service.scratch import scratch_folder
from polylogit_service.server.grpc_server import require_grpc
from polylogit_service.server.listener import Sockets, bind
from polylogit_service.server.worker import EXIT_SECONDS, Worker
from polylogit_service.settings import Settings

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Faulting a large body's memory in again takes several times as long as predicting does.
_KEPT_FREE_BYTES = 16 << 20


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` is given the URL once every worker answers."""
    configure_logging(settings.log_level)
    _allow_many_connections()
    reuse_freed_memory(_KEPT_FREE_BYTES)
    workers = worker_count(settings)
    if settings.grpc_port is not None:
        require_grpc()
    with ExitStack() as stack:
        stack.callback(flush_log)
        sockets = stack.enter_context(closing(bind(settings)))
        store = stack.enter_context(open_store(settings))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        scheme = "https" if settings.tls_cert else "http"
        url = f"{scheme}://{host}:{sockets.http.getsockname()[1]}"
        addresses: dict[str, Any] = {"url": url}
        if sockets.grpc:
            addresses["grpc"] = f"{host}:{sockets.grpc.getsockname()[1]}"

        def announce() -> None:
            log("ready", **addresses, workers=workers)
            if on_ready:
                on_ready(url)

        if workers == 1:
            Worker(settings, store, sockets, announce).run()
        else:
            gc.freeze()  # or a collection would write to the pages that forked workers share
            gc.enable()
            Supervisor(settings, store, sockets, _shared_folder(stack)).run(workers, announce)


def _shared_folder(stack: ExitStack) -> Path:
    """Make the folder that the workers share.

    It is in memory, since a read-only container has no /tmp. Copies of models go to disk if there is one.
    """
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    folder = stack.enter_context(scratch_folder(memory))
    with suppress(OSError):
        (folder / COPIES).symlink_to(stack.enter_context(scratch_folder()))
    return folder


def _process_context(settings: Settings) -> Any:
    """Choose between forking and spawning the workers.

    Forked workers share the imported modules, so they start at once and cost less memory. This process never
    opens a model, which is what makes forking safe, with CUDA too. But once it has read a bucket, obstore
    hangs in a forked worker, which lacks the threads that it has started.
    """
    both_use_obstore = isinstance(settings.path, str) and isinstance(settings.prediction_log, str)
    can_fork = sys.platform == "linux" and not both_use_obstore
    return multiprocessing.get_context("fork" if can_fork else "spawn")


def _allow_many_connections() -> None:
    """Raise the soft limit on open files, which is usually 1,024, to the hard one."""
    with suppress(OSError, ValueError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Supervisor:
    """Runs several workers, replaces those that die, and stops them all on a signal."""

    def __init__(self, settings: Settings, store: Store, sockets: Sockets, shared_folder: Path) -> None:
        self._settings = settings
        self._store = store
        self._sockets = sockets
        self._shared_folder = shared_folder
        self._context = _process_context(settings)
        self._workers: list[BaseProcess] = []
        self._stopping = False

    def run(self, count: int, on_ready: Callable[[], None]) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        try:
            reports = [self._start() for _ in range(count)]
            for report in reports:
                problem = _startup_error(report)
                if problem and not self._stopping:
                    raise PolylogitError(problem)
            if not self._stopping:
                on_ready()
            while self._workers and not self._stopping:
                self._replace_dead_workers()
        finally:
            self._stop()
            drain = self._settings.drain_delay + self._settings.drain_timeout
            deadline = time.monotonic() + drain + EXIT_SECONDS + 1
            for worker in self._workers:
                worker.join(max(0, deadline - time.monotonic()))
                worker.kill()

    def _start(self) -> Connection:
        """Start a worker. It reports on the pipe when it is ready, or why it cannot be."""
        report, reporter = self._context.Pipe(duplex=False)
        with reporter:
            worker = self._context.Process(
                target=_work, args=(self._settings, self._store, self._sockets, self._shared_folder, reporter)
            )
            worker.start()
        self._workers.append(worker)
        return report  # type: ignore[no-any-return]

    def _replace_dead_workers(self) -> None:
        wait([worker.sentinel for worker in self._workers], timeout=1)
        dead = [worker for worker in self._workers if not worker.is_alive() and not self._stopping]
        for worker in dead:
            log(
                "worker died and is being replaced",
                logging.ERROR,
                worker=worker.pid,
                exit_code=worker.exitcode,
            )
            self._workers.remove(worker)
            if problem := _startup_error(self._start()):
                log("worker could not start", logging.ERROR, reason=problem)
                time.sleep(1)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self._stopping:  # a second Ctrl-C
            for worker in self._workers:
                worker.kill()
        self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self._sockets.close()  # a port refuses connections only once every copy is closed
        for worker in self._workers:
            worker.terminate()


def _startup_error(report: Connection) -> str:
    """Wait for a worker's report. Return why it did not start, or "" if it did."""
    with report:
        try:
            return str(report.recv())
        except EOFError:
            return "a worker died while starting; the log above may say why"


def _work(
    settings: Settings, store: Store, sockets: Sockets, shared_folder: Path, reporter: Connection
) -> None:
    """Run one of several workers. This is its process's entry point."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    configure_logging(settings.log_level)
    reuse_freed_memory(_KEPT_FREE_BYTES)  # which a spawned worker does not inherit
    threading.Thread(target=_drain_when_orphaned, daemon=True).start()
    try:
        Worker(settings, store, sockets, lambda: reporter.send(""), shared_folder).run()
    except PolylogitError as error:
        flush_log()  # before the supervisor ends this process
        reporter.send(error.with_flags())
    finally:
        flush_log()


def _drain_when_orphaned() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
