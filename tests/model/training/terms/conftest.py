import pytest

from polylogit import train
from tests.support.tables import bent, bent_and_mixed


@pytest.fixture(scope="session")
def curved():
    return train(bent(), "y", terms="auto", test=bent(5000, seed=1))


@pytest.fixture(scope="session")
def mixed():
    return train(bent_and_mixed(), "y", terms="auto", text="note")


@pytest.fixture(scope="session")
def mixed_file(mixed, tmp_path_factory):
    mixed.save(path := tmp_path_factory.mktemp("terms") / "mixed.onnx")
    return path
