"""The routing that each model goes on with while its file is bad."""

import pickle
from contextlib import suppress
from pathlib import Path

from polylogit.errors import PolylogitError
from polylogit.files import replacing
from polylogit_service.models.routing import Routing


class LastGood:
    """It is also kept in the workers' `shared_folder`, so that a new worker goes on as the others do."""

    def __init__(self, shared_folder: Path | None) -> None:
        self._file = shared_folder and shared_folder / "routings"
        self.by_name: dict[str, Routing] = {}
        if self._file and self._file.exists():
            self.by_name = pickle.loads(self._file.read_bytes())

    def keep(self, by_name: dict[str, Routing]) -> None:
        if self._file and by_name != self.by_name:
            with suppress(PolylogitError), replacing(self._file) as draft:
                draft.write_bytes(pickle.dumps(by_name))
        self.by_name = by_name
