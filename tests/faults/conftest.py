"""Faults in and around a real server. These tests measure time and memory, so they run one at a time."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

import polylogit
from tests.support.servers import Server


@pytest.fixture
def serve():
    """Start servers of this test's own: `serve(path, **settings)`."""
    with ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(Server(*args, host="127.0.0.1", **settings))


@pytest.fixture(scope="session")
def trained_file(tmp_path_factory):
    """A model of a number, a category and a text, with every optional section. Tests must not change it."""
    random = np.random.default_rng(0)
    label = random.integers(0, 3, 300)
    colours = np.array(["red", "green", "blue"])
    frame = pd.DataFrame(
        {
            "size": label + random.normal(size=len(label)),
            "shade": colours[(label + random.integers(0, 2, len(label))) % 3],
            "note": [" ".join(colours[(each + random.integers(0, 2, 9)) % 3]) for each in label],
            "y": label,
        }
    )
    file = tmp_path_factory.mktemp("trained") / "table.onnx"
    polylogit.train(frame, label="y", alpha=0.01, text=["note"]).save(file)
    return file
