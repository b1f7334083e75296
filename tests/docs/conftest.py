import pytest

from tests.docs.terminal import Terminal


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.stop_server()
