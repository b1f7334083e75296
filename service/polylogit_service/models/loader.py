"""Loading the files that are new or changed, and unloading those that have gone."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from time import monotonic
from typing import Literal

from polylogit.artifact.session import check_device
from polylogit.errors import PolylogitError
from polylogit.machine import cpu_count
from polylogit_service.logs import log
from polylogit_service.models.served import ServedModel
from polylogit_service.models.store import ROUTING_FILE, Listing, ModelFile, Store
from polylogit_service.settings import Settings

Change = Literal["loaded", "failed", "unloaded"]


@dataclass(frozen=True)
class Entry:
    """One version. After a bad replacement it has both the older `model` and the newer file's `error`."""

    file: ModelFile
    model: ServedModel | None
    error: str | None = None
    try_again: bool = False  # the error was the machine's and not the file's, so it may pass
    missing_since: float | None = None


Entries = dict[str, dict[str, Entry]]  # by name and then by version, in ascending order of both


class Loader:
    """`on_change` is told the model's name whenever a file is loaded, fails to load or is unloaded."""

    def __init__(self, settings: Settings, store: Store, on_change: Callable[[str, Change], None]) -> None:
        check_device(settings.device)
        self._settings = settings
        self._store = store
        self._on_change = on_change
        self._threads = max(1, cpu_count() // (settings.workers or cpu_count()))
        self._entries: dict[tuple[str, str], Entry] = {}

    def follow(self, listing: Listing, pinned: Collection[tuple[str, str]]) -> Entries:
        """A `pinned` version stays when its file goes, since no other may take its place."""
        entries = {}
        for key in sorted(listing.files.keys() | self._entries.keys(), key=lambda key: (key[0], int(key[1]))):
            if key in listing.files:
                entries[key] = self._present(key, listing.files[key])
            elif listing.could_not_see(self._entries[key].file.path):
                entries[key] = self._entries[key]
            elif entry := self._absent(key, is_pinned=key in pinned):
                entries[key] = entry
        self._entries = entries
        by_name: Entries = {}
        for (name, version), entry in entries.items():
            by_name.setdefault(name, {})[version] = entry
        return by_name

    def _present(self, key: tuple[str, str], file: ModelFile) -> Entry:
        old = self._entries.get(key)
        if old and old.file == file and not old.try_again:
            return old if old.missing_since is None else replace(old, missing_since=None)
        name, version = key
        try:
            model = ServedModel(name, version, file.path.read_bytes(), self._settings.device, self._threads)
        except Exception as error:  # whatever is wrong with one file, the others are served
            return self._failed(key, file, error)
        self._on_change(name, "loaded")
        log(
            "model loaded",
            model=name,
            version=version,
            digest=model.digest,
            provider=model.predictor.provider,
        )
        return Entry(file, model)

    def _failed(self, key: tuple[str, str], file: ModelFile, error: Exception) -> Entry:
        name, version = key
        old = self._entries.get(key)
        reason = _reason(error)
        if not (old and old.file == file and old.error == reason):
            self._on_change(name, "failed")
            address = self._store.address(file.path)
            log("model not loaded", logging.ERROR, model=name, version=version, file=address, reason=reason)
        older_model = old.model if old else None
        return Entry(file, older_model, reason, try_again=isinstance(error, OSError | MemoryError))

    def _absent(self, key: tuple[str, str], is_pinned: bool) -> Entry | None:
        entry = self._entries[key]
        if entry.missing_since is None:
            return replace(entry, missing_since=monotonic())
        if monotonic() - entry.missing_since < self._settings.unload_grace:
            return entry
        if is_pinned:
            return replace(entry, error=f"its file is gone, but {ROUTING_FILE} keeps it live", try_again=True)
        if entry.model:
            self._on_change(key[0], "unloaded")
            log("model unloaded", model=key[0], version=key[1])
        return None


def _reason(error: Exception) -> str:
    if isinstance(error, PolylogitError):
        return error.with_flags()
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
