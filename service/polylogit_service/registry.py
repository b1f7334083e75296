"""The models being served, kept in step with the files on disk."""

import logging
import os
from dataclasses import dataclass, replace
from time import monotonic

from polylogit.artifact.session import check_device
from polylogit.errors import ModelFileError, PolylogitError, quoted
from polylogit.machine import cpu_count
from polylogit_service.logs import log
from polylogit_service.messages import Refusal
from polylogit_service.model import Model, ModelKey
from polylogit_service.repository import ModelFile, scan
from polylogit_service.settings import Settings
from polylogit_service.stats import Stats


@dataclass(frozen=True)
class Entry:
    """One version. After a bad replacement it has both the older `model` and the newer file's `error`."""

    file: ModelFile
    model: Model | None
    error: str | None = None
    missing_since: float | None = None


class Registry:
    """`refresh` runs on a thread and replaces `entries` and `models` whole, so readers need no lock."""

    def __init__(self, settings: Settings, stats: Stats) -> None:
        check_device(settings.device)
        self._settings, self._stats = settings, stats
        self._threads = max(1, cpu_count() // (settings.workers or cpu_count()))
        # By name and version, in ascending order of both.
        self.entries: dict[tuple[str, str], Entry] = {}
        # The loaded ones, by every key that a request can give.
        self.models: dict[ModelKey, Model] = {}
        self.refresh()
        if not settings.allow_empty:
            self._require_models()

    def find(self, key: ModelKey) -> Model:
        """The model that a request asks for, or the reason why there is none."""
        if model := self.models.get(key):
            return model
        name, version = key[0] or self._settings.default_model, key[1]
        if key[0] is None and (name or not self.models):
            raise Refusal(503, "the default model is not loaded; GET /models shows what is")
        if name is None:
            raise Refusal(404, "there are several models: use /models/NAME/predict, or set --default-model")
        asked = f"model {quoted(name)}" + ("" if version is None else f" version {quoted(version)}")
        for found, entry in self.versions(name).items():
            if version in (None, found):
                raise Refusal(404, f"{asked} could not be loaded: {entry.error}")
        raise Refusal(404, f"there is no {asked}; GET /models lists them")

    def versions(self, name: str) -> dict[str, Entry]:
        """Every version of a model that has a file, loaded or not, in ascending order."""
        return {version: entry for (other, version), entry in self.entries.items() if other == name}

    def refresh(self) -> None:
        """Load what is new or changed, and unload what has been gone for the grace period."""
        files = scan(self._settings.path)
        entries = {}
        for key in sorted(files.keys() | self.entries.keys(), key=lambda key: (key[0], int(key[1]))):
            entry = self._present(key, files[key]) if key in files else self._absent(key)
            if entry:
                entries[key] = entry
        if entries != self.entries:
            self.entries, self.models = entries, self._index(entries)

    def _present(self, key: tuple[str, str], file: ModelFile) -> Entry:
        old = self.entries.get(key)
        if old and old.file == file:
            return old if old.missing_since is None else replace(old, missing_since=None)
        name, version = key
        try:
            content, settings = file.path.read_bytes(), self._settings
            model = Model(name, version, content, settings.device, self._threads, settings.drift_window)
        except Exception as error:  # whatever is wrong with one file, the others are served
            problem = error.strerror if isinstance(error, OSError) else str(error)
            self._stats.reloads[name, "failed"] += 1
            log(
                "model not loaded", logging.ERROR, model=name, version=version, file=file.path, reason=problem
            )
            return Entry(file, old.model if old else None, problem)
        self._stats.reloads[name, "loaded"] += 1
        predictor = model.predictor
        log("model loaded", model=name, version=version, digest=predictor.digest, provider=predictor.provider)
        return Entry(file, model)

    def _absent(self, key: tuple[str, str]) -> Entry | None:
        entry = self.entries[key]
        if entry.missing_since is None:
            return replace(entry, missing_since=monotonic())
        if monotonic() - entry.missing_since < self._settings.unload_grace:
            return entry
        if entry.model:
            self._stats.reloads[key[0], "unloaded"] += 1
            log("model unloaded", model=key[0], version=key[1])
        return None

    def _index(self, entries: dict[tuple[str, str], Entry]) -> dict[ModelKey, Model]:
        loaded = [entry.model for entry in entries.values() if entry.model]
        latest = {model.name: model for model in loaded}
        models: dict[ModelKey, Model] = {model.key: model for model in loaded}
        models |= {(name, None): model for name, model in latest.items()}
        default = self._settings.default_model or (loaded[0].name if len(latest) == 1 else None)
        if default in latest:
            models[None, None] = latest[default]
        return models

    def _require_models(self) -> None:
        path, default = self._settings.path, self._settings.default_model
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
