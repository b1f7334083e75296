"""The last good state of a server, which a new worker takes over whatever has since become of the files."""

import logging
import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from polylogit.errors import PolylogitError
from polylogit.system.files import replacing
from polylogit_service.logs import log
from polylogit_service.models.routing import Routing, RoutingOrError
from polylogit_service.models.store import ModelFile

COPIES = "copies"  # within the shared folder: each loaded file, by its digest


class KeptVersion(NamedTuple):
    file: ModelFile
    digest: str | None  # of what is loaded, if anything is
    error: str | None


@dataclass(frozen=True)
class ServingState:
    """The versions and routings that a worker is serving."""

    routings: dict[str, Routing] = field(default_factory=dict)  # by model name. Each names its live version
    ambiguous: frozenset[str] = frozenset()  # the models that have an `Ambiguity`
    routing_files: dict[str, RoutingOrError] = field(default_factory=dict)  # as they were last read
    versions: dict[tuple[str, str], KeptVersion] = field(default_factory=dict)
    has_been_ready: bool = False
    was_folder: bool = False  # as `Store` has it

    @property
    def digests(self) -> set[str]:
        return {kept.digest for kept in self.versions.values() if kept.digest}


class LastGood:
    """Keeps that state in the workers' `shared_folder`.

    A lone worker has no folder, and is never replaced.
    """

    def __init__(self, shared_folder: Path | None) -> None:
        self._folder = shared_folder
        self.state = ServingState()
        if shared_folder:
            (shared_folder / COPIES).mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                self.state = pickle.loads((shared_folder / "state").read_bytes())

    def keep(self, state: ServingState) -> None:
        """Save the state, and delete the copies of the files that it no longer has."""
        if self._folder and state != self.state:
            with suppress(PolylogitError), replacing(self._folder / "state") as temporary:
                temporary.write_bytes(pickle.dumps(state))
            for digest in self.state.digests - state.digests:
                (self._folder / COPIES / digest).unlink(missing_ok=True)
        self.state = state

    def keep_copy(self, digest: str, content: bytes) -> None:
        """Save a copy of a loaded file."""
        if self._folder is None or (self._folder / COPIES / digest).exists():
            return
        try:
            with replacing(self._folder / COPIES / digest) as temporary:
                temporary.write_bytes(content)
        except PolylogitError as error:
            log("model not copied for later workers", logging.WARNING, digest=digest, reason=str(error))

    def read_copy(self, digest: str) -> bytes:
        assert self._folder
        return (self._folder / COPIES / digest).read_bytes()
