from contextlib import ExitStack

import pytest

from tests.support import models
from tests.support.servers import SERVER_KINDS, Server


@pytest.fixture(scope="session", params=SERVER_KINDS)
def server_kind(request):
    return request.param


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """Holds `numeric` and `mixed`, of `tests.support.models`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("models")
    models.numeric().save(folder / "numeric.onnx")
    models.mixed().save(folder / "mixed.onnx")
    return folder


@pytest.fixture(scope="session")
def server(model_folder, server_kind):
    """A server of `model_folder` of each kind, shared by all tests. `numeric` is its default model."""
    with Server(model_folder, server_kind, default_model="numeric") as running:
        yield running


@pytest.fixture
def serve():
    """Start servers of this test's own: `serve(path, kind=FAST_PATH, **settings)`."""
    with ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(Server(*args, **settings))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Models with every kind of column, in one folder."""
    from tests.support.trained import train_all

    return train_all(tmp_path_factory.mktemp("trained"))
