"""Which terms a model gets where none are named."""

import re

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from polylogit import PolylogitError, train
from polylogit.training import job
from polylogit.training.terms import choice
from tests.support.tables import bent
from tests.support.warning_filters import allows


def is_linear(model):
    metadata = model.predictor.metadata
    return not metadata.grids and "terms" not in metadata.settings


def test_a_table_gets_curves_and_pairs_with_a_progress_bar():
    lines = []
    model = train(bent(600), "y", progress=lines.append)
    assert "a × b" in model.predictor.metadata.pair_names
    shares = [
        int(found[1]) for line in lines if (found := re.match(r"choosing terms \[[#.]+\] (\d+)%", line))
    ]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 100)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0},
        {"alpha": 0.1},
        {"l1_ratio": 0.5},
        {"intercept": False},
        {"standardize": False},
        {"solver": "gradient"},
        {"base": {"plan": "max"}},
        {"folds": 0},
    ],
)
@allows("class_never_predicted", "labels_no_better", "model_no_better")
def test_an_option_of_the_classical_fit_keeps_it_linear(options):
    assert is_linear(train(bent(300), "y", **options))


@allows("model_no_better")
def test_a_matrix_of_features_stays_linear(tmp_path):
    rows = bent(600)
    x = rows[["wave", "a", "b"]].to_numpy()
    np.save(tmp_path / "x.npy", x)
    dump_svmlight_file(x, rows["y"] == "yes", str(tmp_path / "x.svm"))
    assert is_linear(train(x, labels=rows["y"]))
    assert is_linear(train(tmp_path / "x.npy", labels=rows["y"]))
    assert is_linear(train(tmp_path / "x.svm"))
    assert not is_linear(train(x, labels=rows["y"], terms="auto"))


@allows("class_never_predicted", "model_no_better")
def test_too_many_classes_are_linear_with_a_note_unless_terms_were_named(monkeypatch):
    monkeypatch.setattr(job, "MAX_CLASSES", 2)
    monkeypatch.setattr(choice, "MAX_CLASSES", 2)
    model = train(bent(300), "plan")
    assert is_linear(model)
    assert "at most 2 classes" in model.metrics["notes"][0]
    with pytest.raises(PolylogitError, match="takes up to 2 classes"):
        train(bent(300), "plan", terms="auto")
