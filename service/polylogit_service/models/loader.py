"""Loading the files that are new or changed, and unloading those that have gone."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from time import monotonic
from typing import Literal

from polylogit.artifact.session import check_device, may_use_cuda
from polylogit.errors import DeviceError, ModelFileError, PolylogitError
from polylogit.system.machine import cpu_count
from polylogit_service.logs import log
from polylogit_service.models.differences import differences
from polylogit_service.models.last_good import LastGood
from polylogit_service.models.rollout import Loaded, Rollout
from polylogit_service.models.served_model import ServedModel
from polylogit_service.models.store import ROUTING_FILE, Listing, ModelFile, Store
from polylogit_service.settings import Settings

Change = Literal["loaded", "failed", "unloaded"]
VersionKey = tuple[str, str]  # a model's name and a version


@dataclass(frozen=True)
class VersionEntry:
    """One version. After a bad replacement it has both the older `model` and the newer file's `error`."""

    file: ModelFile
    model: ServedModel | None
    error: str | None = None
    try_again: bool = False  # the error was the machine's and not the file's, so it may pass
    is_held: bool = False  # the error is only that the file differs from the live one
    missing_since: float | None = None


Entries = dict[str, dict[str, VersionEntry]]  # by name and then by version, in ascending order of both


def worker_count(settings: Settings) -> int:
    """Return the number of workers. A GPU gets one, since each would have its own CUDA context and models."""
    if settings.workers:
        return settings.workers
    return 1 if may_use_cuda(settings.device) else cpu_count()


def loaded_of(versions: Mapping[str, VersionEntry]) -> Loaded:
    return {version: entry.model for version, entry in versions.items() if entry.model}


class Loader:
    """Keeps the loaded versions in step with the files.

    `on_change` is given the model's name whenever a file is loaded, fails to load or is unloaded.
    """

    def __init__(
        self, settings: Settings, store: Store, last_good: LastGood, on_change: Callable[[str, Change], None]
    ) -> None:
        check_device(settings.device)
        self._settings = settings
        self._store = store
        self._last_good = last_good
        self._on_change = on_change
        self._threads = max(1, cpu_count() // worker_count(settings))
        self._entries: dict[VersionKey, VersionEntry] = {}

    def take_over(self) -> Entries | None:
        """Load what the other workers serve. The first scan then changes that as it would for them.

        Return None if there was nothing to take over, or if a copy has gone.
        """
        kept = self._last_good.state.versions
        for key, (file, digest, kept_error) in kept.items():
            try:
                model = self._load(key, self._last_good.read_copy(digest)) if digest else None
            except FileNotFoundError:
                continue
            except Exception as error:
                raise ModelFileError(f"{self._store.address(file.path)}: {_reason(error)}") from None
            self._entries[key] = VersionEntry(file, model, kept_error, try_again=True)
        if kept and kept.keys() == self._entries.keys():
            return _by_name(self._entries)
        return None

    def follow(
        self, listing: Listing, guarded: Mapping[VersionKey, VersionKey], rollouts: Mapping[str, Rollout]
    ) -> Entries:
        """Load and unload versions to match the listing.

        A `guarded` version takes no new file that differs from the version which it is mapped to.
        """
        entries = {
            key: self._present(key, file, guarded.get(key)) for key, file in sorted(listing.files.items())
        }
        present = _by_name(entries)
        for key in sorted(self._entries.keys() - listing.files.keys()):
            name = key[0]
            if listing.failed_to_list(self._entries[key].file.path):
                entries[key] = self._entries[key]
            elif entry := self._absent(key, rollouts.get(name), loaded_of(present.get(name, {}))):
                entries[key] = entry
        self._entries = entries
        return _by_name(entries)

    def _present(self, key: VersionKey, file: ModelFile, live_key: VersionKey | None) -> VersionEntry:
        """Return the entry of a version whose file is listed, which is loaded if it is new or changed."""
        old = self._entries.get(key)
        if old and old.file == file:
            is_released = old.is_held and live_key is None
            if not (old.try_again or is_released):
                return old if old.missing_since is None else replace(old, missing_since=None)
        try:
            content = file.path.read_bytes()
            model = self._load(key, content)
        except Exception as error:  # whatever is wrong with one file, the others are served
            failed = self._failed(key, file, _reason(error))
            return replace(failed, try_again=isinstance(error, OSError | MemoryError | DeviceError))
        is_replacement = old is not None and old.model is not None and old.model is not model
        if is_replacement and (difference := self._difference(model, live_key)):
            reason = (
                f"its new file is held back, since {difference}. A restart accepts it, "
                "and so does `polylogit route` where a folder is served"
            )
            return replace(self._failed(key, file, reason), is_held=True)
        self._last_good.keep_copy(model.digest, content)
        name, version = key
        self._on_change(name, "loaded")
        log(
            "model loaded",
            model=name,
            version=version,
            digest=model.digest,
            provider=model.predictor.provider,
        )
        return VersionEntry(file, model)

    def _difference(self, model: ServedModel, live_key: VersionKey | None) -> str:
        """Describe how a model differs from the live version, if that is given and loaded."""
        live = self._entries.get(live_key) if live_key else None
        if live is None or live.model is None:
            return ""
        return differences(model, live.model)

    def _load(self, key: VersionKey, content: bytes) -> ServedModel:
        """Load a file's content, unless that version has the same content loaded already."""
        old = self._entries.get(key)
        if old and old.model and old.model.digest == sha256(content).hexdigest():
            return old.model
        return ServedModel(*key, content, self._settings.device, self._threads)

    def _failed(self, key: VersionKey, file: ModelFile, reason: str) -> VersionEntry:
        """Return the entry of a file that was not loaded, which keeps any older model.

        A new failure is logged.
        """
        name, version = key
        old = self._entries.get(key)
        if not (old and old.file == file and old.error == reason):
            self._on_change(name, "failed")
            address = self._store.address(file.path)
            log("model not loaded", logging.ERROR, model=name, version=version, file=address, reason=reason)
        return VersionEntry(file, old.model if old else None, reason)

    def _absent(self, key: VersionKey, rollout: Rollout | None, remaining: Loaded) -> VersionEntry | None:
        """Return the entry of a version whose file has gone, or None once it is to be unloaded."""
        name, version = key
        entry = self._entries[key]
        if entry.missing_since is None:
            return replace(entry, missing_since=monotonic())
        if monotonic() - entry.missing_since < self._settings.unload_grace:
            return entry
        if rollout and rollout.outlives_file(version, remaining):
            if rollout.routing and rollout.routing.live:
                error = f"its file is gone, but {ROUTING_FILE} keeps it live"
            else:
                error = (
                    "its file is gone, but the others differ, so it is live until `polylogit route` names one"
                )
            return replace(entry, error=error, try_again=True)
        if entry.model:
            self._on_change(name, "unloaded")
            log("model unloaded", model=name, version=version)
        return None


def _by_name(entries: Mapping[VersionKey, VersionEntry]) -> Entries:
    by_name: Entries = {}
    for name, version in sorted(entries, key=lambda key: (key[0], int(key[1]))):
        by_name.setdefault(name, {})[version] = entries[name, version]
    return by_name


def _reason(error: Exception) -> str:
    if isinstance(error, PolylogitError):
        return error.with_flags()
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
