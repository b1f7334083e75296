"""Real files, as their publishers saved them, with only the label named."""

import gzip

import numpy as np
import pandas as pd
import pytest

from polylogit import SoftmaxRegression, train
from tests.support.warning_filters import allows


def coverage(model, rows, labels):
    sets = model.predict_sets(rows, coverage=0.9)
    return np.mean([label in members for label, members in zip(labels, sets, strict=True)])


def ignored(model):
    return [column.name for column in model.predictor.metadata.columns if column.ignored]


@pytest.mark.parametrize(
    ("name", "label", "accuracy", "left_out"),
    [
        ("penguins/penguins.csv", "species", 0.97, []),
        ("titanic/titanic.csv", "Survived", 0.78, ["PassengerId"]),
        ("wine/winequality-red.csv", "quality", 0.57, []),
        ("anes96/anes96.csv", "PID", 0.42, []),
        ("myopia/myopia.csv", "MYOPIC", 0.87, ["ID"]),
    ],
)
@pytest.mark.slow
@allows("class_never_predicted")  # wine's rarest qualities
def test_tables_validate(public_data, name, label, accuracy, left_out):
    model = train(public_data / name, label)
    assert model.metrics["validation"]["accuracy"] >= accuracy
    assert model.metrics["converged"]
    assert ignored(model) == left_out


@pytest.mark.slow
def test_adult(public_data):
    data, test = public_data / "adult/adult.data", public_data / "adult/adult.test"
    model = train(data, -1, test=test)
    assert model.metrics["test"]["rows"] == 16_281
    assert model.metrics["test"]["accuracy"] >= 0.87


@pytest.mark.slow
def test_dna(public_data):
    model = train(public_data / "dna/dna.scale", test=public_data / "dna/dna.scale.t")
    assert model.metrics["test"]["accuracy"] >= 0.94


@pytest.mark.slow
def test_banking77(public_data):
    model = train(public_data / "banking77/train.csv", "category", test=public_data / "banking77/test.csv")
    assert model.metrics["test"]["accuracy"] >= 0.91
    assert model.predict([{"text": "My new card has still not arrived"}]).tolist() == ["card_arrival"]
    rows = pd.read_csv(public_data / "banking77/test.csv")
    assert 0.88 <= coverage(model, rows, rows["category"]) <= 0.95


def mnist(public_data, part):
    return [public_data / f"mnist/{part}-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1")]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*far outside training")
def test_mnist_from_its_four_files(public_data):
    (images, labels), (test, test_labels) = mnist(public_data, "train"), mnist(public_data, "t10k")
    model = train(images, labels=labels, test=test, test_labels=test_labels)
    assert model.metrics["test"]["accuracy"] >= 0.92
    assert model.metrics["test"]["calibration_error"] < 0.02
    assert model.predictor.featurizer.dense_width == 784
    assert 0.88 <= coverage(model, test, gzip.decompress(test_labels.read_bytes())[8:]) <= 0.95


@pytest.mark.slow
def test_mnist_as_in_the_ufldl_exercise(public_data):
    def load(part):
        images, labels = (gzip.decompress(path.read_bytes()) for path in mnist(public_data, part))
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
        return pixels, np.frombuffer(labels, np.uint8, offset=8)

    estimator = SoftmaxRegression(alpha=1e-4, fit_intercept=False, standardize=False).fit(*load("train"))
    assert estimator.score(*load("t10k")) >= 0.92
