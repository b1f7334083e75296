"""The models being served, kept in step with the files on disk."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Literal

from polylogit.artifact.session import check_device
from polylogit.errors import ModelFileError, PolylogitError, quoted
from polylogit.machine import cpu_count
from polylogit_service.errors import NotFound, Unavailable
from polylogit_service.logs import log
from polylogit_service.models.served import ModelKey, ServedModel
from polylogit_service.models.store import Listing, ModelFile, Store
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


class Registry:
    """`refresh` runs on a thread and replaces `entries` and `models` whole, so readers need no lock.

    `on_change` is told the model's name whenever a file is loaded, fails to load or is unloaded.
    """

    def __init__(self, settings: Settings, on_change: Callable[[str, Change], None]) -> None:
        check_device(settings.device)
        self._settings = settings
        self._on_change = on_change
        self._store = Store(settings.path)
        self._threads = max(1, cpu_count() // (settings.workers or cpu_count()))
        self._failures: dict[Path, str] = {}  # of the last listing
        # By name and version, in ascending order of both.
        self.entries: dict[tuple[str, str], Entry] = {}
        # The loaded ones, by every key that a request can give.
        self.models: dict[ModelKey, ServedModel] = {}
        self.refresh()
        if not settings.allow_empty:
            self._require_models()

    def find(self, key: ModelKey) -> ServedModel:
        """The model that a request asks for, or the reason why there is none."""
        if model := self.models.get(key):
            return model
        name = key[0] or self._settings.default_model
        version = key[1]
        if key[0] is None and (name or not self.models):
            raise Unavailable("the default model is not loaded; GET /models shows what is")
        if name is None:
            raise NotFound("there are several models: use /models/NAME/predict, or set --default-model")
        asked = f"model {quoted(name)}" + ("" if version is None else f" version {quoted(version)}")
        for found, entry in self.versions(name).items():
            if version in (None, found):
                raise NotFound(f"{asked} could not be loaded: {entry.error}")
        raise NotFound(f"there is no {asked}; GET /models lists them")

    def versions(self, name: str) -> dict[str, Entry]:
        """Every version of a model that has a file, loaded or not, in ascending order."""
        return {version: entry for (other, version), entry in self.entries.items() if other == name}

    def refresh(self) -> None:
        """Load what is new or changed, and unload what has been gone for the grace period."""
        listing = self._store.look()
        self._report_failures(listing)
        entries = {}
        for key in sorted(listing.files.keys() | self.entries.keys(), key=lambda key: (key[0], int(key[1]))):
            if key in listing.files:
                entries[key] = self._present(key, listing.files[key])
            elif listing.could_not_see(self.entries[key].file.path):
                entries[key] = self.entries[key]
            elif entry := self._absent(key):
                entries[key] = entry
        if entries != self.entries:
            self.models = self._index(entries)
            self.entries = entries

    def _report_failures(self, listing: Listing) -> None:
        for path, reason in listing.failures.items() - self._failures.items():
            log("models cannot be listed", logging.ERROR, path=path, reason=reason)
        for path in self._failures.keys() - listing.failures.keys():
            log("models listed again", path=path)
        self._failures = listing.failures

    def _present(self, key: tuple[str, str], file: ModelFile) -> Entry:
        old = self.entries.get(key)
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
        old = self.entries.get(key)
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if not (old and old.file == file and old.error == reason):
            self._on_change(name, "failed")
            log("model not loaded", logging.ERROR, model=name, version=version, file=file.path, reason=reason)
        older_model = old.model if old else None
        return Entry(file, older_model, reason, try_again=isinstance(error, OSError | MemoryError))

    def _absent(self, key: tuple[str, str]) -> Entry | None:
        entry = self.entries[key]
        if entry.missing_since is None:
            return replace(entry, missing_since=monotonic())
        if monotonic() - entry.missing_since < self._settings.unload_grace:
            return entry
        if entry.model:
            self._on_change(key[0], "unloaded")
            log("model unloaded", model=key[0], version=key[1])
        return None

    def _index(self, entries: dict[tuple[str, str], Entry]) -> dict[ModelKey, ServedModel]:
        loaded = [entry.model for entry in entries.values() if entry.model]
        latest = {model.name: model for model in loaded}
        models: dict[ModelKey, ServedModel] = {model.key: model for model in loaded}
        models |= {(name, None): model for name, model in latest.items()}
        default = self._settings.default_model or (loaded[0].name if len(latest) == 1 else None)
        if default in latest:
            models[None, None] = latest[default]
        return models

    def _require_models(self) -> None:
        path = self._settings.path
        default = self._settings.default_model
        if not self.entries:
            problem = "holds no NAME.onnx or NAME/VERSION/model.onnx" if os.access(path, os.R_OK) else None
            raise ModelFileError(
                f"{path} {problem or 'does not exist or cannot be read'}. "
                "Give a model file or a folder of them, or pass --allow-empty to wait for one."
            )
        if not self.models:
            faults = [f"{entry.file.path}: {entry.error}" for entry in self.entries.values()]
            raise ModelFileError("no model could be loaded. " + "; ".join(faults[:3]))
        if default and (None, None) not in self.models:
            names = sorted({model.name for model in self.models.values()})
            raise PolylogitError(
                f"--default-model {quoted(default)} is not among those loaded: {quoted(names)}"
            )
