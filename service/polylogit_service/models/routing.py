"""A model's routing.json, which says what its versions are for."""

import json
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from polylogit.errors import alternatives, quoted
from polylogit_service.models.store import ROUTING_FILE, Listing

MAX_BYTES = 4096


def _version(value: object) -> str:
    """Return a version as `Store` names it. /models gives versions as text, so "2" is as good as 2."""
    if not str(value).isdecimal():
        raise ValueError("a version is a whole number")
    return str(int(str(value)))


Version = Annotated[str, BeforeValidator(_version)]


class _RoutingModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Canary(_RoutingModel):
    version: Version
    share: float = Field(ge=0, le=1, strict=True)


class Routing(_RoutingModel):
    """The content of a routing file. With no `live`, the highest version that has no other role is live."""

    live: Version | None = None
    canary: Canary | None = None
    shadow: Version | None = None

    @property
    def named(self) -> dict[str, str]:
        """The versions that it names, by their roles."""
        versions = {}
        if self.live:
            versions["live"] = self.live
        if self.canary:
            versions["canary"] = self.canary.version
        if self.shadow:
            versions["shadow"] = self.shadow
        return versions

    @property
    def answering(self) -> list[str]:
        """The versions that it names to answer callers, with the live one first."""
        return [version for role, version in self.named.items() if role != "shadow"]

    def document(self) -> dict[str, object]:
        """Return the routing as a person would write it, with versions as numbers."""
        document: dict[str, object] = {role: int(version) for role, version in self.named.items()}
        if self.canary:
            document["canary"] = {"version": int(self.canary.version), "share": self.canary.share}
        return document


# What a file says, or why it cannot be understood.
RoutingOrError = Routing | str


class RoutingFiles:
    """Reads the routing files at every scan.

    As with models, one that is deleted or cannot be seen stands for a while.
    """

    def __init__(self, grace: float, root: Path, last_read: dict[str, RoutingOrError]) -> None:
        """Start from `last_read`, which is what the other workers have read, if there are any."""
        self._grace = grace
        self._paths = {name: root / name / ROUTING_FILE for name in last_read}
        self._routings = dict(last_read)
        self._missing_since: dict[str, float] = {}

    def read(self, listing: Listing) -> dict[str, RoutingOrError]:
        """Return each model's routing, by the model's name."""
        now = monotonic()
        missing_since = {}
        for name, path in self._paths.items():
            if name not in listing.routings and not listing.failed_to_list(path):
                missing_since[name] = self._missing_since.get(name, now)
        self._missing_since = missing_since
        for name, since in missing_since.items():
            if now > since and now - since >= self._grace:
                del self._paths[name]
                del self._routings[name]
        for name, path in listing.routings.items():
            self._paths[name] = path
            self._routings[name] = _read(path)
        return dict(self._routings)


def _read(path: Path) -> RoutingOrError:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return f"it must be a file of at most {MAX_BYTES} bytes"
        return parse_routing(path.read_bytes())
    except OSError as error:
        return str(error.strerror)


def parse_routing(content: bytes) -> RoutingOrError:
    try:
        document = json.loads(content, object_pairs_hook=_with_unique_keys)
    except (ValueError, RecursionError) as error:
        return f"it is not valid JSON: {error}"
    return routing_of(document)


def routing_of(document: object) -> RoutingOrError:
    try:
        return Routing.model_validate(document)
    except ValidationError as error:
        return _explain(error)


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {quoted(max(keys, key=keys.count))} is there twice")
    return dict(pairs)


def _explain(error: ValidationError) -> str:
    """Say what is wrong with a routing, in the terms of its file."""
    detail = error.errors()[-1]  # unknown keys come last, and are why another is missing
    keys = [str(key) for key in detail["loc"]]
    location = ".".join(keys)
    if detail["type"] == "extra_forbidden":
        known = (Canary if len(keys) > 1 else Routing).model_fields
        return f"there is no key {quoted(location)}. {alternatives(keys[-1], known)}".rstrip(".")
    if detail["type"] == "missing":
        return f"{location} is missing"
    if detail["type"] == "model_type":
        example = '{"version": 2, "share": 0.1}' if keys else '{"live": 1}'
        return f"{location or 'it'} must be an object such as {example}"
    return f"{location} cannot be {quoted(detail['input'])}: {detail['msg'].removeprefix('Value error, ')}"
