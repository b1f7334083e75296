"""This process's clients and the threads that wait for them. Failures are `OSError`s, as a disk's are."""

import errno
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from polylogit.buckets import cause, connect, connect_patiently, refuse_forked

if TYPE_CHECKING:
    from obstore.store import ObjectStore

R = TypeVar("R")

CONCURRENT_REQUESTS = 16

_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_")
_STATUS = re.compile(r"status code: (\d{3} .*)")  # a failed listing has no class of error to tell it by


class _DaemonPool(Executor):
    """A pool that lets a failed or interrupted process exit at once.

    `ThreadPoolExecutor` would finish its queue first.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        for _ in range(CONCURRENT_REQUESTS):
            threading.Thread(target=self._work, name="polylogit-bucket", daemon=True).start()

    def submit(self, fn: Callable[..., R], /, *arguments: Any, **keywords: Any) -> Future[R]:
        refuse_forked()
        future: Future[R] = Future()
        self._calls.put((future, partial(fn, *arguments, **keywords)))
        return future

    def _work(self) -> None:
        while True:
            _run(*self._calls.get())


def _run(future: Future[R], call: Callable[[], R]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


@cache
def request_pool() -> Executor:
    return _DaemonPool()


class _Client:
    """A bucket's client.

    It fails fast until the store first answers. After that there is work to lose, so it waits out an outage.
    """

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket
        self.store = connect(bucket)
        self._has_answered = False

    def answered(self) -> None:
        if not self._has_answered:
            self._has_answered = True
            self.store = connect_patiently(self.bucket)


@lru_cache(maxsize=32)
def _client(bucket: str, variables: tuple[tuple[str, str], ...]) -> _Client:
    """Keep a client for its connections and its token, until the `variables` give the process other keys."""
    return _Client(bucket)


@contextmanager
def store_of(bucket: str) -> Iterator["ObjectStore"]:
    """Yield the client of a bucket, such as s3://NAME, and raise its failures as `OSError`s."""
    refuse_forked()
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_VARIABLES))
    client = _client(bucket, variables)
    with as_os_errors():
        yield client.store
    client.answered()


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # obstore's errors share no base class with Python's
        raise _os_error(cause(error)) from None


def _os_error(message: str) -> OSError:
    status = _STATUS.search(message)
    if status is None:
        if "error sending request" in message:
            message = f"the store does not answer. Check its endpoint and the network ({message})"
        return OSError(errno.EIO, message)
    answer = status[1].rstrip(":. ")
    if answer.startswith(("401", "403")):
        return PermissionError(errno.EACCES, f"{answer}. Check the keys, and what they may do")
    if "NoSuchBucket" in answer or "ContainerNotFound" in answer:
        return OSError(errno.ENXIO, "there is no such bucket")
    if answer.startswith(("404", "412")):  # the second says that the version which was asked for is gone
        return FileNotFoundError(errno.ENOENT, "there is no such object")
    return OSError(errno.EIO, answer)
