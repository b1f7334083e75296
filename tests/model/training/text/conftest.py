import pytest

from polylogit import train
from tests.support.tickets import tickets


@pytest.fixture(scope="session")
def alone():
    return train(tickets().drop(columns="hour"), "team", terms="auto")


@pytest.fixture(scope="session")
def beside_a_curve():
    model = train(tickets(), "team", terms="auto", folds=2)
    assert model.predictor.metadata.grids
    return model


@pytest.fixture(params=["alone", "beside_a_curve"])
def model(request):
    return request.getfixturevalue(request.param)
