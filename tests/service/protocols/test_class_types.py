"""Booleans and floats as classes, in replies, feedback, metrics, tables and reports."""

import json

import pytest
from pydantic import TypeAdapter

from polylogit.artifact.training_info import TrainingMetrics, TrainingSettings
from polylogit.transforms.numeric import Numeric
from polylogit_service import Client
from tests.support import models
from tests.support.servers import Server

CLASSES = {"booleans": [False, True], "integers": [0, 1], "floats": [1.0, 2.5], "strings": ["0", "true"]}
NAMES = {
    "booleans": ["false", "true"],
    "integers": ["0", "1"],
    "floats": ["1.0", "2.5"],
    "strings": ["0", "true"],
}
ROWS = [[-50.0], [50.0]]


def known(name):
    return models.known([Numeric(name="x", fill=0)], CLASSES[name])


def labels_of(name):
    return [CLASSES[name][index] for index in known(name).probabilities(ROWS).argmax(axis=1)]


def assert_same(found, expected):
    """True, 1 and 1.0 are equal, so their text is compared."""
    assert repr(found) == repr(expected)


@pytest.fixture(scope="module")
def typed(tmp_path_factory, server_kind):
    folder = tmp_path_factory.mktemp("models")
    for name in CLASSES:
        known(name).save(folder / f"{name}.onnx")
    known("booleans").save(folder / "changed/1/model.onnx")
    known("integers").save(folder / "changed/2/model.onnx")
    with Server(folder, server_kind) as server:
        yield server


@pytest.mark.parametrize("classes", CLASSES.values(), ids=CLASSES)
def test_a_files_records_keep_the_type(classes):
    records = [
        (TrainingMetrics, {"classes": classes}),
        (TrainingSettings, {"positive": classes[1], "reference": classes[0]}),
    ]
    for shape, record in records:
        adapter = TypeAdapter(shape)
        stored = adapter.dump_json(adapter.validate_python(record))
        assert_same(adapter.validate_python(json.loads(stored)), record)


@pytest.mark.parametrize("name", CLASSES)
def test_replies_feedback_and_metrics(typed, name):
    labels = labels_of(name)
    reply = typed.predict(ROWS, f"/models/{name}/predict").json()
    assert_same((reply["classes"], reply["labels"]), (CLASSES[name], labels))
    for text in NAMES[name]:
        assert typed.metric("polylogit_predictions_total", model=name, **{"class": text}) == 1
    typed.http.post(f"/models/{name}/feedback", json={"instances": ROWS, "labels": labels}).raise_for_status()
    [version] = typed.http.get(f"/models/{name}/quality").json()["versions"]
    assert version["accuracy"] == 1
    assert typed.http.get("/", params={"model": name}, headers={"Accept": "text/html"}).status_code == 200
    with Client(typed.url, model=name) as client:
        assert_same((client.classes, client.predict(ROWS).tolist()), (CLASSES[name], labels))
        for label in CLASSES[name]:
            assert_same([each["label"] for each in client.explain(ROWS, toward=label)], [label, label])


def test_versions_differ_where_one_says_true_and_the_other_1(typed):
    differences = typed.http.get("/models/changed").json()["differences"]
    assert differences == {"1": "it adds the classes False, True; it lacks the classes 0, 1"}


@pytest.mark.parametrize("name", ["booleans", "floats"])
def test_tables_and_reports(command, tmp_path, name):
    model = known(name).save(tmp_path / "m.onnx")
    lines = [f"{x},{label}\n" for [x], label in zip(ROWS, labels_of(name), strict=True)]
    (tmp_path / "rows.csv").write_text("x,label\n" + "".join(lines))
    header = command("predict", model, tmp_path / "rows.csv").stdout.splitlines()[0]
    assert header.replace('"', "").split(",") == ["label", *(f"p_{text}" for text in NAMES[name])]
    done = command("evaluate", model, tmp_path / "rows.csv", "--json", "--report", tmp_path / "r.html")
    assert json.loads(done.stdout)["accuracy"] == 1
    assert f"<b>{CLASSES[name][1]}</b>" in (tmp_path / "r.html").read_text()
