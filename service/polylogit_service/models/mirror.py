"""A prefix of an object store, copied to a temporary folder and kept in step with it.

One thread does so for all workers, which serve that folder as any other. So an outage of the store changes
nothing for them, not even for one that starts during it.
"""

import logging
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from polylogit.errors import PolylogitError, first_line
from polylogit_service.logs import log
from polylogit_service.models.store import ROUTING_FILE, Store
from polylogit_service.settings import Settings

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# The keys that `Store` would look at, each with its model's name. No other is copied.
_WANTED = re.compile(rf"([^./][^/]*)(?:\.onnx|/[0-9]+/model\.onnx|/{re.escape(ROUTING_FILE)})")

Signatures = dict[str, object]  # by key. One changes whenever its object does


@contextmanager
def open_store(settings: Settings) -> Iterator[Store]:
    """The files to serve: where they are if they are on disk, and otherwise in a mirror."""
    if isinstance(settings.path, Path):
        yield Store(settings.path)
        return
    with tempfile.TemporaryDirectory(prefix="polylogit-models-", ignore_cleanup_errors=True) as folder:
        mirror = Mirror(settings.path, Path(folder))
        mirror.update()
        if mirror.failures and not (settings.allow_empty or mirror.has_files):
            address, reason = next(iter(mirror.failures.items()))
            raise PolylogitError(f"cannot read {address}: {reason}")
        stop = threading.Event()
        if settings.poll_interval:
            threading.Thread(target=mirror.follow, args=(settings.poll_interval, stop), daemon=True).start()
        try:
            yield Store(Path(folder), copy_of=mirror.prefix)
        finally:
            stop.set()


class Mirror:
    """`url` is that of a prefix, or of one model file."""

    def __init__(self, url: str, folder: Path) -> None:
        self.prefix = url.rstrip("/")
        self._only_key = None
        if url.endswith(".onnx"):
            self.prefix, _, self._only_key = url.rpartition("/")
        self._objects = _connect(self.prefix)
        self._folder = folder
        self._copied: dict[str, Signatures] = {}  # by model
        self.failures: dict[str, str] = {}  # of the last update, by address

    @property
    def has_files(self) -> bool:
        return bool(self._copied)

    def follow(self, interval: float, stop: threading.Event) -> None:
        while not stop.wait(interval):
            self.update()

    def update(self) -> None:
        """This never raises. What cannot be listed or copied stays as it was, until the next update."""
        failures = {}
        try:
            listed = self._list()
        except Exception as error:  # obstore raises some of Python's own classes too
            listed = self._copied
            failures[self.prefix] = first_line(error)
        for name in listed.keys() | self._copied.keys():
            try:
                self._update_model(name, listed.get(name, {}))
            except Exception as error:
                failures[f"{self.prefix}/{name}"] = first_line(error)
        for address in failures.keys() - self.failures.keys():
            log("models cannot be listed", logging.ERROR, path=address, reason=failures[address])
        for address in self.failures.keys() - failures.keys():
            log("models listed again", path=address)
        self.failures = failures

    def _list(self) -> dict[str, Signatures]:
        batches = [[self._objects.head(self._only_key)]] if self._only_key else self._objects.list()
        listed: dict[str, Signatures] = {}
        for batch in batches:
            for found in batch:
                key = found["path"]
                if wanted := _WANTED.fullmatch(key):
                    signature = (found["e_tag"], found["size"], found["last_modified"])
                    listed.setdefault(wanted[1], {})[key] = signature
        return listed

    def _update_model(self, name: str, listed: Signatures) -> None:
        """All its new files appear together, the routing first, so that no version is seen without it."""
        copied = self._copied.get(name, {})
        changed = [key for key in listed if listed[key] != copied.get(key)]
        changed.sort(key=lambda key: not key.endswith(ROUTING_FILE))
        with ExitStack() as stack:
            drafts = [stack.enter_context(self._downloaded(key)) for key in changed]
            for key, draft in zip(changed, drafts, strict=True):
                (self._folder / key).parent.mkdir(parents=True, exist_ok=True)
                draft.replace(self._folder / key)
        for key in copied.keys() - listed.keys():
            (self._folder / key).unlink(missing_ok=True)
        if listed:
            self._copied[name] = listed
        else:
            del self._copied[name]

    @contextmanager
    def _downloaded(self, key: str) -> Iterator[Path]:
        """The object as a hidden file, which is removed unless it has been moved."""
        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as hidden:
            draft = Path(hidden, "draft")
            with draft.open("wb") as file:
                file.writelines(self._objects.get(key).stream())
            yield draft


def _connect(url: str) -> "ObjectStore":
    """The endpoint, the region and the keys come from each provider's usual variables."""
    try:
        from obstore.store import from_url
    except ImportError:
        raise PolylogitError(
            f"{url} needs the storage extra. Install it with: pip install 'polylogit[storage]'"
        ) from None
    try:
        return from_url(
            url,
            # A large file may take long, so it is silence that is limited.
            client_options={"allow_http": True, "timeout": "1h", "read_timeout": "10s"},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )
    except Exception as error:
        raise PolylogitError(f"cannot read {url}: {first_line(error)}") from None
