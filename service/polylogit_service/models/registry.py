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
from polylogit_service.models.rollout import Rollout, roll_out
from polylogit_service.models.routing import Reading, RoutingFiles
from polylogit_service.models.served import ModelKey, ServedModel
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


Entries = dict[tuple[str, str], Entry]  # by name and version, in ascending order of both


class Registry:
    """`refresh` runs on a thread and replaces each public table whole, so readers need no lock.

    `on_change` is told the model's name whenever a file is loaded, fails to load or is unloaded.
    """

    def __init__(self, settings: Settings, store: Store, on_change: Callable[[str, Change], None]) -> None:
        check_device(settings.device)
        self._settings = settings
        self._on_change = on_change
        self._store = store
        self._routing_files = RoutingFiles(settings.unload_grace)
        self._readings: dict[str, Reading] = {}
        self._threads = max(1, cpu_count() // (settings.workers or cpu_count()))
        self._failures: dict[Path, str] = {}  # of the last listing
        self.entries: Entries = {}
        self._by_name: dict[str, dict[str, Entry]] = {}  # the same
        # By name, for every model that has an entry.
        self.rollouts: dict[str, Rollout] = {}
        # The served ones, by every key that a request can give. A key with no version gives the live one.
        self.models: dict[ModelKey, ServedModel] = {}
        # Those rollouts that have a canary or a shadow, by every key that names no version.
        self.trials: dict[ModelKey, Rollout] = {}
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
        rollout = self.rollout(name)
        if rollout.error and not rollout.live:
            raise NotFound(f"{asked} is not served until its {ROUTING_FILE} is good: {rollout.error}")
        for found, entry in self.versions(name).items():
            if version in (None, found):
                raise NotFound(f"{asked} could not be loaded: {entry.error}")
        raise NotFound(f"there is no {asked}; GET /models lists them")

    def rollout(self, name: str) -> Rollout:
        """An empty one, if the model has just gone."""
        return self.rollouts.get(name) or Rollout(None)

    def served(self, name: str) -> list[ServedModel]:
        """Every version of a model that a request can name, in ascending order."""
        return [model for version in self.versions(name) if (model := self.models.get((name, version)))]

    def versions(self, name: str) -> dict[str, Entry]:
        """Every version of a model that has a file, loaded or not, in ascending order."""
        return self._by_name.get(name, {})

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
        readings = self._routing_files.read(listing)
        if entries != self.entries or readings != self._readings:
            self._publish(entries, readings)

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
            address = self._store.address(file.path)
            log("model not loaded", logging.ERROR, model=name, version=version, file=address, reason=reason)
        older_model = old.model if old else None
        return Entry(file, older_model, reason, try_again=isinstance(error, OSError | MemoryError))

    def _absent(self, key: tuple[str, str]) -> Entry | None:
        entry = self.entries[key]
        if entry.missing_since is None:
            return replace(entry, missing_since=monotonic())
        if monotonic() - entry.missing_since < self._settings.unload_grace:
            return entry
        routing = self.rollouts[key[0]].routing
        if routing and routing.live == key[1]:  # no other version may take its place
            return replace(entry, error=f"its file is gone, but {ROUTING_FILE} keeps it live", try_again=True)
        if entry.model:
            self._on_change(key[0], "unloaded")
            log("model unloaded", model=key[0], version=key[1])
        return None

    def _roll_out(self, name: str, versions: dict[str, Entry], reading: Reading | None) -> Rollout:
        loaded = {version: entry.model for version, entry in versions.items() if entry.model}
        before = self.rollout(name)
        now = roll_out(reading, loaded, before)
        if now.error and now.error != before.error:
            self._on_change(name, "failed")
            log("routing not loaded", logging.ERROR, model=name, reason=now.error)
        elif not now.error and (before.error or now.routing != before.routing):
            log("routing changed", model=name, **now.described())
        for version, difference in now.differences.items() - before.differences.items():
            message = "version differs from the live one"
            log(message, logging.WARNING, model=name, version=version, difference=difference)
        return now

    def _publish(self, entries: Entries, readings: dict[str, Reading]) -> None:
        by_name: dict[str, dict[str, Entry]] = {}
        for (name, version), entry in entries.items():
            by_name.setdefault(name, {})[version] = entry
        rollouts = {name: self._roll_out(name, by_name[name], readings.get(name)) for name in by_name}
        loaded = [entry.model for entry in entries.values() if entry.model]
        models: dict[ModelKey, ServedModel] = {each.key: each for each in loaded if rollouts[each.name].live}
        unversioned: dict[ModelKey, Rollout] = {(name, None): each for name, each in rollouts.items()}
        names = {model.name for model in loaded}
        default = self._settings.default_model or (names.pop() if len(names) == 1 else None)
        if default in rollouts:
            unversioned[None, None] = rollouts[default]
        self.models = models | {key: each.live for key, each in unversioned.items() if each.live}
        self.trials = {key: each for key, each in unversioned.items() if each.canary or each.shadow}
        self.rollouts = rollouts
        self.entries = entries
        self._by_name = by_name
        self._readings = readings

    def _require_models(self) -> None:
        default = self._settings.default_model
        if not self.entries:
            is_readable = os.access(self._store.root, os.R_OK)
            problem = "holds no NAME.onnx or NAME/VERSION/model.onnx" if is_readable else None
            raise ModelFileError(
                f"{self._settings.path} {problem or 'does not exist or cannot be read'}. "
                "Give a model file or a folder of them, or pass --allow-empty to wait for one."
            )
        faults = [f"{self._store.address(e.file.path)}: {e.error}" for e in self.entries.values() if e.error]
        faults += [
            f"{name}/{ROUTING_FILE}: {each.error}" for name, each in self.rollouts.items() if each.error
        ]
        if not self.models:
            raise ModelFileError("no model could be loaded. " + "; ".join(faults[:3]))
        if default and (None, None) not in self.models:
            names = sorted({model.name for model in self.models.values()})
            raise PolylogitError(
                f"--default-model {quoted(default)} is not among those loaded: {quoted(names)}"
            )
