"""What a model file records of its training."""

import json

import numpy as np
import onnx
import pytest

from polylogit import Model, SoftmaxRegression, train
from tests.support.tables import numbers


def stored(path):
    return json.loads(onnx.load(path).metadata_props[0].value)


@pytest.mark.parametrize(
    "options",
    [
        {"seed": np.int64(1)},
        {"folds": np.int32(3), "alpha": np.float32(0.5), "l1_ratio": np.float16(0.25)},
        {"intercept": np.True_, "standardize": np.False_, "threshold": np.float32(0.25)},
        {"reference": np.int64(1), "solver": np.str_("auto"), "drop": np.int64(1)},
        {"skip_rows": np.int64(0), "header": np.True_},
    ],
)
def test_numpys_scalars_are_saved_as_pythons_are(options, tmp_path):
    numbers(classes=2).to_csv(tmp_path / "rows.csv", index=False)
    train(tmp_path / "rows.csv", "y", **options).save(tmp_path / "numpy.onnx")
    plain = {name: value.item() for name, value in options.items()}
    train(tmp_path / "rows.csv", "y", **plain).save(tmp_path / "python.onnx")
    assert stored(tmp_path / "numpy.onnx") == stored(tmp_path / "python.onnx")


def test_a_metric_that_does_not_exist_is_stored_as_null(tmp_path):
    """Earlier releases look these keys up."""
    train(numbers(), "y", folds=0).save(tmp_path / "m.onnx")
    document = stored(tmp_path / "m.onnx")
    assert (document["metrics"]["validation"], document["metrics"]["test"]) == (None, None)
    assert (document["settings"]["alpha"], document["settings"]["reference"]) == ("auto", None)


def test_the_estimator_records_the_same_fit_as_train_does(tmp_path):
    frame = numbers()
    trained = train(frame, "y", alpha=0.01, folds=0).predictor.metadata
    SoftmaxRegression(np.float64(0.01)).fit(frame.drop(columns="y"), frame.y).to_onnx(tmp_path / "m.onnx")
    exported = Model.load(tmp_path / "m.onnx").predictor.metadata
    assert exported.settings.items() <= trained.settings.items()
    for name in ("warnings", "warning_codes"):
        assert exported.metrics.pop(name) == trained.metrics[name]
    assert exported.metrics == pytest.approx({name: trained.metrics[name] for name in exported.metrics})
    assert exported.deviations == pytest.approx(trained.deviations)
