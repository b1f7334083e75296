"""The Dask backend: a connection to a cluster, or one started here.

Every wait is bounded, and Dask's failures become errors that say what to do.
"""

import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from itertools import chain
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm import CommClosedError
from distributed.utils import silence_logging_cmgr

from polylogit.errors import Option, PolylogitError, quoted
from polylogit.rows import Backend, C, PassProgress, ProgressCallback, R, no_progress
from polylogit.rows.cache import scratch_folder
from polylogit.rows.local import PROGRAM_BYTES, THREAD_BYTES, default_memory_limit
from polylogit.rows.partitions import PartitionedRows, make_partitions
from polylogit.system.machine import cpu_count

CONNECT_SECONDS = 5
WORKERLESS_SECONDS = 60  # long enough for a worker to be restarted
_POLL_SECONDS = 1
_BATCHES_PER_THREAD = 8

_LOCAL_SETTINGS = {
    # A worker that nears its limit moves rows to disk. It is never paused or killed for it.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing": False,
}


class DaskBackend(Backend):
    """The workers of a Dask cluster. `threads` is how many they had in all when it connected."""

    remote = True

    def __init__(self, client: Any) -> None:
        self.client = client
        self._address = client.scheduler.address
        with self._translating_errors():
            self.threads = self._await_workers()
            self._check_versions()

    def rows(
        self, parts: Sequence[Callable[[], Iterable[C]]], sizes: Sequence[float] = ()
    ) -> PartitionedRows[C]:
        sizes = sizes or [1] * len(parts)
        return PartitionedRows(self, make_partitions(parts, sizes, self.threads))

    def map(self, fn: Callable[[C], R], items: Sequence[C]) -> list[R]:
        # Very many items go in batches, within which a worker reads ahead from a bucket.
        batch_size = max(1, len(items) // (_BATCHES_PER_THREAD * self.threads))
        batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
        try:
            futures = self.submit("file", partial(_apply_to_all, fn), batches)
            return list(chain.from_iterable(self.gather(futures)))
        except PolylogitError as error:
            if error.code not in ("cannot_read", "missing_extra"):
                raise
            raise type(error)("On a Dask worker: ", *error.parts, code=error.code) from None

    def submit(self, name: str, fn: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Return a future for each call, as Dask's `Client.map` does."""
        with self._translating_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # rows that only this process can read
            return list(self.client.map(fn, *arguments, key=f"polylogit-{name}", pure=False))

    def wait(self, futures: Sequence[Any], progress: ProgressCallback = no_progress) -> None:
        """Wait for the futures. Dask itself redoes what a lost worker held."""
        with self._translating_errors():
            for done, future in enumerate(futures):
                while not future.done():
                    try:
                        future.exception(_POLL_SECONDS)
                    except TimeoutError:
                        progress(PassProgress(done, len(futures)))
                        self._await_workers()
                if future.status in ("error", "cancelled"):
                    future.result()

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        self.wait(futures)
        with self._translating_errors():
            return list(self.client.gather(list(futures)))

    def _await_workers(self) -> int:
        """Wait until there are workers, and return their number of threads."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (threads := sum(self._call_scheduler(self.client.scheduler.ncores).values())):
            if time.monotonic() > deadline:
                raise PolylogitError(
                    f"The Dask scheduler at {self._address} has had no worker for {WORKERLESS_SECONDS} "
                    f"seconds. Start one with: dask worker {self._address}",
                    code="cluster_unavailable",
                )
            time.sleep(0.2)
        return int(threads)

    def _call_scheduler(self, method: Any) -> Any:
        return self.client.sync(method, callback_timeout=WORKERLESS_SECONDS)

    def _check_versions(self) -> None:
        own = version("polylogit")
        found = self.client.run(version, "polylogit", on_error="return")
        for worker, theirs in found.items():
            if isinstance(theirs, ImportError):
                installed = "no polylogit"
            elif isinstance(theirs, str) and theirs != own:
                installed = f"polylogit {theirs}"
            else:
                continue
            raise PolylogitError(
                f"The Dask worker at {worker} has {installed}. Install {own} there, as here.",
                code="cluster_mismatch",
            )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker:
            raise PolylogitError(
                "Several Dask workers died on the same part of the rows, most likely for lack of memory. "
                "Give the workers more memory, or split compressed files into smaller ones.",
                code="workers_died",
            ) from None
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or self.client.status != "running":
                raise PolylogitError(
                    f"The connection to the Dask scheduler at {self._address} was lost. "
                    "Check that it is running, and try again.",
                    code="cluster_unavailable",
                ) from error
            raise


def _apply_to_all(fn: Callable[[C], R], items: Sequence[C]) -> list[R]:
    return list(map(fn, items))


@contextmanager
def connect(scheduler: str, memory_limit: int | None) -> Iterator[DaskBackend]:
    """Connect to the cluster at an address or, for "local", start one worker process for each core."""
    with ExitStack() as stack:
        # Dask logs a traceback for each failure that is named here.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        target = scheduler
        if scheduler == "local":
            target = _start_local_cluster(stack, memory_limit or default_memory_limit())
        try:
            client = Client(target or "?", timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError):
            raise PolylogitError(
                f"Cannot reach a Dask scheduler at {quoted(scheduler)}. Check that it is running and that "
                "the address is like tcp://HOST:8786, or pass ",
                Option("scheduler", "local"),
                " to start one here.",
                code="cluster_unavailable",
            ) from None
        stack.callback(client.close)
        yield DaskBackend(client)


def _start_local_cluster(stack: ExitStack, memory_limit: int) -> Any:
    spare = memory_limit - PROGRAM_BYTES
    workers = max(1, min(cpu_count(), spare // (PROGRAM_BYTES + THREAD_BYTES)))
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="polylogit-", dir=scratch_folder()))
    stack.enter_context(dask.config.set(_LOCAL_SETTINGS | {"temporary-directory": folder}))
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=max(spare // workers, PROGRAM_BYTES + THREAD_BYTES),
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health routes are served regardless
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(cluster)
