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
    """As `Store` names it. /models gives versions as text, so "2" is as good as 2."""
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
    """With no `live`, that is the highest version which is neither the canary nor the shadow."""

    live: Version | None = None
    canary: Canary | None = None
    shadow: Version | None = None

    @property
    def named(self) -> dict[str, str]:
        """The versions that it names, by their roles."""
        versions = {"live": self.live, "canary": self.canary and self.canary.version, "shadow": self.shadow}
        return {role: version for role, version in versions.items() if version}

    @property
    def answering(self) -> list[str]:
        """The versions that it names to answer callers, with the live one first."""
        return [version for role, version in self.named.items() if role != "shadow"]

    def document(self) -> dict[str, object]:
        """As a person would write it."""
        document: dict[str, object] = {role: int(version) for role, version in self.named.items()}
        if self.canary:
            document["canary"] = {"version": int(self.canary.version), "share": self.canary.share}
        return document


# What a file says, or why it cannot be understood.
RoutingOrError = Routing | str


class RoutingFiles:
    """Reads them at every look. As with models, one that is deleted or cannot be seen stands for a while."""

    def __init__(self, grace: float, root: Path, last_read: dict[str, RoutingOrError]) -> None:
        """`last_read` is by the other workers, if this one replaces one of them."""
        self._grace = grace
        self._read = {name: (root / name / ROUTING_FILE, found) for name, found in last_read.items()}
        self._missing_since: dict[str, float] = {}

    def read(self, listing: Listing) -> dict[str, RoutingOrError]:
        """By the name of the model."""
        now = monotonic()
        self._missing_since = {
            name: self._missing_since.get(name, now)
            for name, (path, _) in self._read.items()
            if name not in listing.routings and not listing.failed_to_list(path)
        }
        for name, since in self._missing_since.items():
            if now > since and now - since >= self._grace:
                del self._read[name]
        self._read |= {name: (path, _read(path)) for name, path in listing.routings.items()}
        return {name: found for name, (_, found) in self._read.items()}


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
    fault = error.errors()[-1]  # unknown keys come last, and are why another is missing
    keys = [str(key) for key in fault["loc"]]
    place = ".".join(keys)
    if fault["type"] == "extra_forbidden":
        known = (Canary if len(keys) > 1 else Routing).model_fields
        return f"there is no key {quoted(place)}. {alternatives(keys[-1], known)}".rstrip(".")
    if fault["type"] == "missing":
        return f"{place} is missing"
    if fault["type"] == "model_type":
        example = '{"version": 2, "share": 0.1}' if keys else '{"live": 1}'
        return f"{place or 'it'} must be an object such as {example}"
    return f"{place} cannot be {quoted(fault['input'])}: {fault['msg'].removeprefix('Value error, ')}"
