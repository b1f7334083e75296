import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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


def test_the_recipe_in_the_docs_logs_an_exported_model_and_predicts_from_a_frame(
    served, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # a database needs more than MLflow's light package
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    served.run("export", served.folder / "table.onnx", "--out", "standalone.onnx")
    served.table.to_csv("rows.csv", index=False)
    manual = (Path(__file__).parents[2] / "docs" / "guides/exporting.md").read_text(encoding="utf-8")
    (recipe,) = re.findall(r"```python\n(import mlflow.*?)```", manual, re.DOTALL)
    exec(recipe, names := {})
    probabilities, labels = served.native("table")
    assert_allclose(names["answer"]["probabilities"], probabilities, atol=1e-5)
    assert names["answer"]["label"].tolist() == labels
