import json

import pytest

from tests.support import models


class Folder:
    """The model `m`, in versions 1 to 3 whose weights are known."""

    def __init__(self, path):
        self.path = path
        self.known = {str(version): models.numeric(seed=version) for version in (1, 2, 3)}
        for version, known in self.known.items():
            known.save(self.file(version))

    def file(self, version):
        return self.path / f"m/{version}/model.onnx"

    def route(self, routing):
        """Write routing.json in one step, from bytes or from an object."""
        draft = self.path / "m/.draft"
        draft.write_bytes(routing if isinstance(routing, bytes) else json.dumps(routing).encode())
        draft.replace(self.path / "m/routing.json")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "models")
