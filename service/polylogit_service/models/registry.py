"""The models being served, by every name that a request can give them."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from polylogit.errors import ModelFileError, PolylogitError, quoted
from polylogit_service.errors import NotFound, Unavailable
from polylogit_service.logs import log
from polylogit_service.models.last_good import KeptVersion, LastGood, ServingState
from polylogit_service.models.loader import Change, Entries, Loader, VersionEntry, VersionKey, loaded_of
from polylogit_service.models.rollout import PreviousRollout, Rollout, roll_out
from polylogit_service.models.routing import Routing, RoutingFiles, RoutingOrError
from polylogit_service.models.served_model import ModelKey, ServedModel
from polylogit_service.models.store import ROUTING_FILE, UNLISTED, Listing, Store
from polylogit_service.settings import Settings


class Registry:
    """The loaded models and their rollouts.

    `refresh` runs on a thread and replaces each public table whole, so readers need no lock.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        on_change: Callable[[str, Change], None],
        shared_folder: Path | None = None,
    ) -> None:
        self._settings = settings
        self._on_change = on_change
        self._store = store
        self._last_good = LastGood(shared_folder)
        inherited = self._last_good.state
        store.was_folder = inherited.was_folder
        self._routing_files = RoutingFiles(settings.unload_grace, store.root, inherited.routing_files)
        self._routings: dict[str, RoutingOrError] = {}
        self._loader = Loader(settings, store, self._last_good, on_change)
        self.failures: dict[Path, str] = {}  # of the last listing
        self.entries: Entries = {}
        self.loaded: list[ServedModel] = []
        # By name, for every model that has an entry.
        self.rollouts: dict[str, Rollout] = {}
        # The served models, by every key that a request can give. A key with no version gives the live one.
        self.models: dict[ModelKey, ServedModel] = {}
        # Those rollouts that have a canary, a shadow or an ambiguity, by every key that names no version.
        self.active_rollouts: dict[ModelKey, Rollout] = {}
        self.not_ready_reason: str | None = "waiting for a model"
        taken_over = self._loader.take_over()
        if taken_over and not settings.poll_interval:  # the other workers never scan again
            self._publish(taken_over, inherited.routing_files)
        else:
            self.refresh()
        if not settings.allow_empty:
            self._require_models()

    def find(self, key: ModelKey) -> ServedModel:
        """Return the model that a request asks for, or raise the reason why there is none."""
        if model := self.models.get(key):
            return model
        given_name, version = key
        name = given_name or self._settings.default_model
        if given_name is None and (name or not self.models):
            raise Unavailable("the default model is not loaded; GET /models shows what is", code="not_ready")
        if name is None:
            raise NotFound(
                "there are several models: name one, as in /models/NAME/predict, or set --default-model",
                code="no_default_model",
            )
        wanted = f"model {quoted(name)}"
        if version is not None:
            wanted += f" version {quoted(version)}"
        rollout = self.rollout(name)
        if rollout.error and not rollout.live:
            raise NotFound(
                f"{wanted} is not served until its {ROUTING_FILE} is good: {rollout.error}",
                code="model_not_loaded",
            )
        for known_version, entry in self.versions(name).items():
            if version in (None, known_version):
                raise NotFound(f"{wanted} could not be loaded: {entry.error}", code="model_not_loaded")
        raise NotFound(f"there is no {wanted}; GET /models lists them")

    def rollout(self, name: str) -> Rollout:
        """Return a model's rollout, or an empty one if the model has just gone."""
        return self.rollouts.get(name) or Rollout(None)

    def served(self, name: str) -> list[ServedModel]:
        """Return every version of a model that a request can name, in ascending order."""
        return [model for version in self.versions(name) if (model := self.models.get((name, version)))]

    def versions(self, name: str) -> dict[str, VersionEntry]:
        """Return every version of a model that has a file, loaded or not, in ascending order."""
        return self.entries.get(name, {})

    def problems_of(self, name: str) -> list[str]:
        """Return what keeps a model from following its files, apart from an error in one of them."""
        rollout = self.rollout(name)
        problems = [f"version {version}: {reason}" for version, reason in rollout.held.items()]
        if rollout.ambiguity:
            problems.append(rollout.ambiguity.describe())
        for path, reason in self.failures.items():
            parts = path.relative_to(self._store.root).parts
            if not parts or parts[0] in (name, f"{name}.onnx", UNLISTED):
                problems.append(f"{self._store.address(path)}: {reason}")
        return problems

    def refresh(self) -> None:
        """Catch up with the model files and the routing files."""
        listing = self._store.scan()
        self._report_failures(listing)
        routings = self._routing_files.read(listing)
        entries = self._loader.follow(listing, self._guarded(listing, routings), self.rollouts)
        if entries != self.entries or routings != self._routings:
            self._publish(entries, routings)

    def _guarded(self, listing: Listing, routings: dict[str, RoutingOrError]) -> dict[VersionKey, VersionKey]:
        """Map each version that answers callers to the live version, which its new file must match.

        A version is left out if a routing has named it since its file was written.
        """
        guarded = {}
        for name, in_force in self._last_good.state.routings.items():
            routing = routings.get(name)
            named = routing.answering if isinstance(routing, Routing) else []
            live_version = in_force.answering[0]
            routed_ns = listing.routed_ns.get(name, 0)
            for version in in_force.answering:
                file = listing.files.get((name, version))
                is_accepted = file is not None and version in named and routed_ns > file.written_ns
                if not is_accepted:
                    guarded[name, version] = (name, live_version)
        return guarded

    def _report_failures(self, listing: Listing) -> None:
        for path, reason in listing.failures.items() - self.failures.items():
            log("models cannot be listed", logging.ERROR, path=self._store.address(path), reason=reason)
        for path in self.failures.keys() - listing.failures.keys():
            log("models listed again", path=self._store.address(path))
        self.failures = listing.failures

    def _roll_out(
        self, name: str, versions: dict[str, VersionEntry], routing_file: RoutingOrError | None
    ) -> Rollout:
        loaded = loaded_of(versions)
        state = self._last_good.state
        previous = PreviousRollout()
        if routing := state.routings.get(name):
            live = loaded.get(routing.answering[0]) or self.rollout(name).live
            previous = PreviousRollout(routing, live, is_settled=name not in state.ambiguous)
        rollout = roll_out(routing_file, loaded, previous)
        self._report_rollout(name, self.rollout(name), rollout)
        return rollout

    def _report_rollout(self, name: str, before: Rollout, now: Rollout) -> None:
        """Log what has changed in a model's rollout."""
        if now.error and now.error != before.error:
            self._on_change(name, "failed")
            log("routing not loaded", logging.ERROR, model=name, reason=now.error)
        if now.error:
            has_changed = now.described() != before.described()
        else:
            has_changed = bool(before.error) or now.routing != before.routing
        if has_changed:
            log("routing changed", model=name, **now.described())
        for version, difference in now.differences.items() - before.differences.items():
            message = "version differs from the live one"
            log(message, logging.WARNING, model=name, version=version, difference=difference)
        for version, reason in now.held.items() - before.held.items():
            self._on_change(name, "failed")
            log("version held back", logging.ERROR, model=name, version=version, reason=reason)
        if now.ambiguity and now.ambiguity != before.ambiguity:
            log("order is ambiguous", logging.ERROR, model=name, reason=now.ambiguity.describe())

    def _publish(self, entries: Entries, routings: dict[str, RoutingOrError]) -> None:
        """Replace the public tables, and save the state for later workers."""
        rollouts = {name: self._roll_out(name, entries[name], routings.get(name)) for name in entries}
        loaded: list[ServedModel] = []
        for versions in entries.values():
            loaded += loaded_of(versions).values()

        models: dict[ModelKey, ServedModel] = {}
        for model in loaded:
            if rollouts[model.name].live:
                models[model.key] = model
        unversioned: dict[ModelKey, Rollout] = {(name, None): rollout for name, rollout in rollouts.items()}
        default = self._default_name(loaded)
        if default in rollouts:
            unversioned[None, None] = rollouts[default]
            alias = self._settings.alias
            if alias and alias not in rollouts:
                unversioned[alias, None] = rollouts[default]
                models |= {(alias, each.version): each for each in models.values() if each.name == default}

        active_rollouts = {}
        for key, rollout in unversioned.items():
            if rollout.live:
                models[key] = rollout.live
            if rollout.canary or rollout.shadow or rollout.ambiguity:
                active_rollouts[key] = rollout

        self.loaded = loaded
        self.models = models
        self.active_rollouts = active_rollouts
        self.rollouts = rollouts
        self.entries = entries
        self._routings = routings
        self.not_ready_reason = self._why_not_ready()
        self._last_good.keep(self._serving_state())

    def _default_name(self, loaded: list[ServedModel]) -> str | None:
        """Return the name of the default model: the one in the settings, or else the only one."""
        if self._settings.default_model:
            return self._settings.default_model
        names = {model.name for model in loaded}
        return names.pop() if len(names) == 1 else None

    def _why_not_ready(self) -> str | None:
        """Return why the replica should get no traffic yet, or None.

        Once it has been ready, a bad routing leaves it so. Otherwise one would take all replicas out at once.
        """
        if not self.models or (self._settings.default_model and (None, None) not in self.models):
            return "waiting for a model"
        if not self._last_good.state.has_been_ready:
            for name, rollout in self.rollouts.items():
                if rollout.live is None and loaded_of(self.entries[name]):
                    return f"a model is not served until its {ROUTING_FILE} is good; GET /models says which"
        return None

    def _serving_state(self) -> ServingState:
        kept = {}
        for name, versions in self.entries.items():
            for version, entry in versions.items():
                digest = entry.model.digest if entry.model else None
                kept[name, version] = KeptVersion(entry.file, digest, entry.error)
        return ServingState(
            routings={name: each.pinned() for name, each in self.rollouts.items() if each.live},
            ambiguous=frozenset(name for name, each in self.rollouts.items() if each.ambiguity),
            routing_files=self._routings,
            versions=kept,
            has_been_ready=self._last_good.state.has_been_ready or self.not_ready_reason is None,
            was_folder=self._store.was_folder,
        )

    def _require_models(self) -> None:
        """Refuse to start if there is nothing to serve, or if the default model is missing."""
        if not self.entries:
            if os.access(self._store.root, os.R_OK):
                problem = "holds no NAME.onnx or NAME/VERSION/model.onnx"
            else:
                problem = "does not exist or cannot be read"
            raise ModelFileError(
                f"{self._settings.path} {problem}. "
                "Give a model file or a folder of them, or pass --allow-empty to wait for one."
            )
        if not self.models:
            raise ModelFileError("no model could be loaded. " + "; ".join(self._errors()[:3]))
        default = self._settings.default_model
        if default and (None, None) not in self.models:
            names = sorted({model.name for model in self.models.values()})
            raise PolylogitError(
                f"--default-model {quoted(default)} is not among those loaded: {quoted(names)}"
            )

    def _errors(self) -> list[str]:
        """Return why each model file or routing file could not be loaded."""
        errors = []
        for versions in self.entries.values():
            for entry in versions.values():
                if entry.error:
                    errors.append(f"{self._store.address(entry.file.path)}: {entry.error}")
        for name, rollout in self.rollouts.items():
            if rollout.error:
                errors.append(f"{name}/{ROUTING_FILE}: {rollout.error}")
        return errors
