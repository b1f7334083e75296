import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

scoring = pytest.importorskip("mlflow.pyfunc.scoring_server.client", reason="run by `make test-clients`")


def test_every_input_of_the_scoring_client_gets_the_answer_of_predict(served):
    client = scoring.ScoringServerClient(*served.address.split(":"))
    client.ping()
    by_column = {name: cells.to_numpy() for name, cells in served.numbers.items()}
    shuffled, numbered = served.numbers[list("dbac")], pd.DataFrame(served.matrix)
    for data in shuffled, numbered, served.matrix, served.matrix.tolist(), by_column:
        found = client.invoke(data).get_predictions("ndarray")
        assert_array_equal(np.float32(found), served.native("numbers")[0])


def test_a_frame_may_have_missing_values(served):
    client = scoring.ScoringServerClient(*served.address.split(":"))
    found = client.invoke(served.numbers.assign(b=np.nan)).get_predictions("ndarray")
    assert found.shape == (7, 3)
    assert np.allclose(found.sum(axis=1), 1)
