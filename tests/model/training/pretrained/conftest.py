import numpy as np
import pytest

from polylogit import train
from tests.support.text_encoders import queries, write_encoder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoders") / "tiny")


@pytest.fixture(scope="session")
def router(encoder):
    """A model of one column, `text`."""
    return train(queries(600), "topic", encoder=encoder)


@pytest.fixture(scope="session")
def router_file(router, tmp_path_factory):
    router.save(path := tmp_path_factory.mktemp("models") / "router.onnx")
    return path


@pytest.fixture(scope="session")
def tickets():
    """Two texts, of which one is often missing, with a number and a category between them."""
    random = np.random.default_rng(1)
    rows = queries(900, seed=1)
    is_refund = rows["topic"] == "refund"
    rows.insert(1, "amount", (random.normal(size=len(rows)) + 2 * is_refund).round(3))
    rows.insert(2, "channel", random.choice(["web", "app"], len(rows)))
    rows.insert(3, "reply", queries(len(rows), seed=2)["text"].mask(random.random(len(rows)) < 0.3))
    return rows


@pytest.fixture(scope="session")
def mixed(tickets, encoder):
    return train(tickets, "topic", encoder=encoder)
