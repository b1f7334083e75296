"""A large batch is run in blocks, and refused without a look at every cell."""

import numpy as np
import pytest
from scipy.special import softmax

from polylogit.artifact.session import Session
from polylogit.errors import RowError
from polylogit.runtime.predictor import BLOCK_CELLS, FOREIGN_BLOCK_ROWS, Predictor
from polylogit.schema.fields import VectorField
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from tests.support import models


@pytest.fixture
def runs(monkeypatch):
    """The number of rows in each run of a graph."""
    sizes = []
    run = Session.run

    def counted(session, features):
        sizes.append(len(features.dense))
        return run(session, features)

    monkeypatch.setattr(Session, "run", counted)
    return sizes


def test_another_trainers_network_gets_a_few_rows_at_a_time(runs):
    random = np.random.default_rng(0)
    x, hidden, output = (random.standard_normal(shape, np.float32) for shape in [(5000, 4), (4, 32), (32, 3)])
    predictor = Predictor(models.network([hidden, output], "Tanh"))
    found = predictor.probabilities(predictor.schema.validate(x))
    np.testing.assert_allclose(found, softmax(np.tanh(x @ hidden) @ output, axis=1), atol=1e-5)
    assert max(runs) == FOREIGN_BLOCK_ROWS


@pytest.mark.parametrize(("width", "classes"), [(500, 3), (3, 500)])
def test_a_block_is_bounded_by_its_terms_and_by_its_classes(runs, width, classes):
    model = models.numeric(width, classes)
    predictor = Predictor(model.content)
    x = np.random.default_rng(0).normal(size=(2500, width))
    found = predictor.probabilities(predictor.schema.validate(x))
    np.testing.assert_allclose(found, model.probabilities(x), atol=1e-5)
    assert max(runs) == 1 + BLOCK_CELLS // 500


@pytest.fixture
def reads(monkeypatch):
    """The cells that were read one by one."""
    cells = []
    for kind in (NumberField, VectorField):

        def counted(field, cell, read=kind.read):
            cells.append(cell)
            return read(field, cell)

        monkeypatch.setattr(kind, "read", counted)
    return cells


def as_columns(matrix):
    return {str(place): column for place, column in enumerate(matrix.T)}


@pytest.mark.parametrize("shaped", [np.asarray, np.ndarray.tolist, as_columns])
@pytest.mark.parametrize(("wrong", "required"), [(np.inf, False), (-1e39, False), (np.nan, True)])
def test_the_first_wrong_number_is_found_without_reading_the_rest(reads, shaped, wrong, required):
    schema = Schema([NumberField(name=str(place), required=required) for place in range(20)])
    x = np.ones((500, 20))
    x[499, 0] = x[498, 7] = x[498, 9] = wrong
    with pytest.raises(RowError, match="row 498, column '7'"):
        schema.validate(shaped(x))
    assert len(reads) <= 3


@pytest.mark.parametrize("wrong", ["one", 10**400], ids=["text", "huge"])
def test_only_the_column_that_holds_no_float_is_read(reads, wrong):
    rows = np.ones((500, 20)).tolist()
    rows[499][19] = wrong
    with pytest.raises(RowError, match="row 499, column '19'"):
        Schema([NumberField(name=str(place)) for place in range(20)]).validate(rows)
    assert len(reads) <= 2 * 500


def test_a_wrong_item_of_a_vector_is_found_without_reading_the_rest(reads):
    x = np.ones((500, 20))
    x[499, 7] = np.inf
    with pytest.raises(RowError, match="row 499, column 'v': item 7: inf"):
        Schema([VectorField(name="v", size=20)]).validate({"v": x})
    assert len(reads) == 1
