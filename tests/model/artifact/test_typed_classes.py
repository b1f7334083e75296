"""Classes keep their type, from the labels to the model file and out by every route."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from skl2onnx import to_onnx

from polylogit import Model, PolylogitError, SoftmaxRegression
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import costs_of
from polylogit.schema.labels import ClassFinder, classes_of
from polylogit.transforms.numeric import Numeric
from tests.support import models

TYPED = {"bool": [False, True], "float": [0.5, 2.0], "int": [0, 1], "str": ["10", "9"]}
FRAME = pd.DataFrame({"x": [-50.0, 50.0]})


def typed(values):
    """`True == 1 == 1.0`, so equal lists are not enough."""
    return [(type(value), value) for value in values]


def known(classes):
    return models.known([Numeric(name="x", fill=0)], classes)


def expected_labels(classes):
    return typed(classes[index] for index in known(classes).probabilities(FRAME).argmax(axis=1))


@pytest.mark.parametrize(
    ("labels", "label_type", "classes"),
    [
        (["true", "false"], bool, [False, True]),
        (["true"], bool, [True]),
        (["true", "maybe"], bool, ["maybe", "true"]),
        (["true", "false"], None, ["false", "true"]),
        (["9", "10"], str, ["10", "9"]),
        (["10", "9"], int, [9, 10]),
        (["10", "9"], None, [9, 10]),
        (["10", "9.0", "-1e+3"], float, [-1000, 9, 10]),
        (["10", "9.5", "1e-7"], float, [1e-7, 9.5, 10.0]),
        (["1e+30", "1"], float, [1.0, 1e30]),
        (["10", "9.5"], None, ["10", "9.5"]),
        (["0.5", "inf"], float, ["0.5", "inf"]),
        (["0.5", "1e999"], float, ["0.5", "1e999"]),
        (["0.1", "0.100000000000000000001"], float, ["0.1", "0.100000000000000000001"]),
    ],
)
def test_labels_become_classes_of_their_type(labels, label_type, classes):
    found = classes_of(labels, label_type)
    assert typed(found) == typed(classes)
    assert sorted(map(ClassFinder(found).index, labels)) == list(range(len(classes)))


@pytest.mark.parametrize(
    ("classes", "spellings", "strangers"),
    [
        ([False, True], ["true", "True", "TRUE", "yes", "1", "1.0"], ["2", "maybe"]),
        ([0.5, 1.0], ["1", "1.0", " 1.00", "1e0"], ["2", "1.5", "nan"]),
        ([0.5, 1e-7], ["1e-7", "1e-07", "0.0000001"], ["0"]),
    ],
)
def test_a_class_is_found_in_any_spelling(classes, spellings, strangers):
    finder = ClassFinder(classes)
    assert set(map(finder.index, spellings)) == {1}
    assert set(map(finder.index, strangers)) == {-1}


def test_costs_name_typed_classes():
    assert costs_of([False, True], {"true": 5}) == costs_of([0.5, 1.0], {1: 5}) == (1, 5)
    with pytest.raises(PolylogitError, match=r"^cost: there is no class 2") as caught:
        costs_of([False, True], {2: 5})
    assert caught.value.with_flags().startswith("--cost: ")


@pytest.mark.parametrize("classes", TYPED.values(), ids=TYPED)
def test_a_model_and_its_exported_graph_answer_in_the_type(tmp_path, classes):
    model = Model(Predictor(known(classes).content))
    assert typed(model.classes) == typed(classes)
    assert model.predict(FRAME).dtype == np.array(classes).dtype
    assert typed(model.predict(FRAME).tolist()) == expected_labels(classes)
    assert typed(row[0]["label"] for row in model.predict_top(FRAME, 1)) == expected_labels(classes)
    assert model.evaluate(FRAME.assign(y=model.predict(FRAME)), "y")["accuracy"] == 1

    model.export(tmp_path / "standalone.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "standalone.onnx")
    (labels,) = session.run(["label"], {"x": FRAME["x"].to_numpy(np.float32)})
    assert typed(labels.tolist()) == expected_labels(classes)
    assert typed(Model.load(tmp_path / "standalone.onnx").classes) == typed(classes)


READERS = {
    "parquet": lambda path: pd.read_parquet(path)["label"].tolist(),
    "jsonl": lambda path: [json.loads(line)["label"] for line in path.read_text().splitlines()],
    "csv": lambda path: pd.read_csv(path)["label"].tolist(),
}


@pytest.mark.parametrize(
    ("name", "extension"),
    [(name, extension) for name in ("bool", "float") for extension in READERS] + [("str", "parquet")],
)
def test_the_predict_command_writes_the_type(command, tmp_path, name, extension):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    out = tmp_path / f"answers.{extension}"
    file = known(TYPED[name]).save(tmp_path / "model.onnx")
    done = command("predict", file, tmp_path / "rows.csv", "--out", out)
    assert done.returncode == 0, done.stderr
    assert typed(READERS[extension](out)) == expected_labels(TYPED[name])


@pytest.mark.parametrize("name", ["bool", "int", "str"])
def test_the_estimators_graphs_answer_as_it_does(tmp_path, name):
    x = FRAME.to_numpy(np.float32)
    estimator = SoftmaxRegression(0.1).fit(x, TYPED[name])
    estimator.to_onnx(tmp_path / "model.onnx")
    converted = to_onnx(estimator, x).SerializeToString()
    answers = [
        Model.load(tmp_path / "model.onnx").predict(x),
        onnxruntime.InferenceSession(converted).run(["label"], {"X": x})[0],
        Model(Predictor(converted)).predict(x),
    ]
    for labels in answers:
        assert typed(labels.tolist()) == typed(TYPED[name])


def test_a_class_that_is_no_finite_number_is_damage():
    content = known([0.5, 1234.5]).content.replace(b"1234.5", b"1e9999")
    with pytest.raises(PolylogitError, match="damaged at classes"):
        Predictor(content)
