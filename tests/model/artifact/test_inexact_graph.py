"""A model that no graph computes exactly is refused, with the column that is the cause."""

import numpy as np
import pandas as pd
import pytest

from polylogit import SoftmaxRegression, train
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.artifact.serialization import serialize_model
from polylogit.errors import ModelFileError
from polylogit.transforms.numeric import Numeric

RANDOM = np.random.default_rng(0)
BRANCH = RANDOM.integers(4, size=200)
FRAME = pd.DataFrame(
    {
        "city": RANDOM.choice(["Cork", "Oslo"], 200),
        "opened": 1.7e9 + 1e6 * RANDOM.normal(size=200),
        "card number": 8_000_000_000_000_000 + BRANCH,
        "y": np.where(BRANCH + RANDOM.normal(size=200) > 1.5, "late", "paid"),
    }
)


def test_long_codes_are_named_with_the_options_that_settle_it():
    with pytest.raises(ModelFileError, match=r"Column 'card number'.*categorical='card number'") as caught:
        train(FRAME, "y", numeric=["card number"])
    assert (caught.value.code, caught.value.column) == ("inexact_graph", "card number")
    assert "--categorical 'card number'" in caught.value.with_flags()
    assert "--drop 'card number'" in caught.value.with_flags()
    assert train(FRAME, "y", categorical="card number").metrics["validation"]["accuracy"] > 0.7


def test_the_estimator_names_the_column_too(tmp_path):
    estimator = SoftmaxRegression().fit(FRAME[["opened", "card number"]], FRAME["y"])
    with pytest.raises(ModelFileError, match="subtract a constant") as caught:
        estimator.to_onnx(tmp_path / "model.onnx")
    assert caught.value.column == "card number"
    assert not list(tmp_path.iterdir())


def test_huge_weights_are_told_to_take_a_larger_alpha():
    columns = [Numeric(name=name, fill=0) for name in ("age", "gross", "net")]
    metadata = Metadata(classes=[0, 1], columns=columns, means=[0.0, 0.3, 0.15])
    age, net = np.random.default_rng(1).normal(size=(2, 100))
    weights = Weights(np.array([[0, 1], [0, 1e14], [0, -3e14]]), None)
    with pytest.raises(ModelFileError, match="a larger alpha=") as caught:
        serialize_model(metadata, weights, np.c_[age, 3 * net, net])
    assert caught.value.column in ("gross", "net")
