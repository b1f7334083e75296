"""A level that one training row has is in no file and no reply. A pooled one is in no reply."""

import json

import numpy as np
import pandas as pd
import pytest

from polylogit import Model, PolylogitError, PolylogitWarning, train
from polylogit.schema.fields import CategoryField
from polylogit.training.column_choice import ONE_ROW_LEVELS, ONLY_BASE
from polylogit_service import Client
from tests.support.paths import SAVED
from tests.support.servers import Server
from tests.support.tables import bent, numbers
from tests.support.warning_filters import allows

SECRET = "secret"  # is in every level that one row has
QUICK = {"terms": "linear", "alpha": 0.01, "folds": 0}


def singles(count):
    return [f"{SECRET}{at}@example.org" for at in range(count)]


@pytest.fixture(scope="module")
def frame():
    emails = ["desk@example.org", "shop@example.org"] * 180 + ["pooled1", "pooled2"] * 2 + singles(36)
    return bent(400).assign(email=emails, n=3)


def column_of(model, name):
    return next(column for column in model.predictor.metadata.columns if column.name == name)


@pytest.mark.parametrize(
    "options",
    [
        {"terms": "linear", "weight": "n"},
        {"terms": "linear", "alpha": 0, "base": {"email": "pooled1"}},
        {"terms": "auto", "folds": 2},
    ],
)
@allows("separated_classes", "unseen_category")
def test_it_is_in_no_file_and_is_answered_as_unseen(frame, options, tmp_path, monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 362)  # which parts the rows of a pooled level
    model = train(frame, "y", **options)
    model.save(tmp_path / "model.onnx")
    model.export(tmp_path / "exported.onnx")
    for path in tmp_path.iterdir():
        assert SECRET.encode() not in path.read_bytes()
        assert b"pooled2" in path.read_bytes()
    with pytest.warns(PolylogitWarning, match="not seen in training"):
        answers = model.predict_proba(frame[-36:])
    np.testing.assert_array_equal(answers, model.predict_proba(frame[-36:].assign(email="new")))


@allows("unseen_category")
def test_it_is_trained_as_unseen_and_its_share_is_no_drift(frame):
    by_hand = frame.drop(columns="email").assign(
        desk=frame["email"].str.startswith("desk").astype(int),
        shop=frame["email"].str.startswith("shop").astype(int),
        rare=frame["email"].str.startswith("pooled").astype(int),
    )
    model = train(frame, "y", standardize=False, **QUICK)
    expected = train(by_hand, "y", standardize=False, **QUICK).predict_proba(by_hand)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-3)
    drift = model.evaluate(frame.replace(SECRET, "other", regex=True))["drift"]
    assert drift["features"][-1]["unseen"] == {"training": 0.09, "observed": 0.09}
    assert not drift["drifted"]


def test_spellings_of_one_level_count_together():
    model = train(numbers(6).assign(paid=["yes", "TRUE", "no", "no", "no", SECRET]), "y", **QUICK)
    assert column_of(model, "paid").levels == ["no", "TRUE"]


def test_a_column_with_no_other_level_is_ignored():
    rows = numbers(12).assign(email=singles(12))
    assert column_of(train(rows, "y", **QUICK), "email").ignored == ONE_ROW_LEVELS
    with pytest.raises(PolylogitError, match=f"'email' is {ONE_ROW_LEVELS}"):
        train(rows[["email", "y"]], "y", **QUICK)
    with pytest.raises(PolylogitError, match="only one row of 'email' has 'secret3@"):
        train(rows, "y", base={"email": singles(4)[3]}, **QUICK)


@allows("model_no_better")
def test_one_level_beside_them_has_a_term_unless_it_is_the_base():
    rows = bent(300).assign(email=["none"] * 280 + singles(20))
    assert column_of(train(rows, "y", terms="auto", folds=2), "email").term_levels == ["none"]
    classical = train(rows, "y", terms="linear", alpha=0, base={"email": "none"})
    assert column_of(classical, "email").ignored == ONLY_BASE
    assert classical.predict(rows).shape == (300,)


def test_a_warning_quotes_it_only_to_whoever_trains(tmp_path):
    rows = numbers().assign(
        key=singles(120),
        mark=[SECRET, *["-"] * 9, *map(str, np.arange(110) % 12)],
        pressure=[f"{100 + at % 50}/{60 + at % 7}" for at in range(120)],
    )
    labels = pd.concat([rows[["key", "y"]], pd.DataFrame({"key": [SECRET], "y": [0]})])
    with pytest.warns(PolylogitWarning) as caught:
        model = train(rows.drop(columns="y"), labels=labels, on="key", report=tmp_path / "r.html", **QUICK)
    shown = " ".join(str(each.message) for each in caught)
    assert shown.count(SECRET) == 2
    assert "'100/60'" in shown
    assert {"unused_labels", "words_among_numbers", "unread_column"} <= set(model.metrics["warning_codes"])
    for content in (model.predictor.content, (tmp_path / "r.html").read_bytes()):
        assert SECRET.encode() not in content
        assert b"100/60" not in content


@allows("label_leak", "unusual_first_row")
def test_a_first_row_that_looks_like_a_header_is_not_stored(write):
    path = write(f"a,b,y\n{SECRET}1,{SECRET}2,w\n" + "p,q,u\nr,s,v\n" * 30)
    model = train(path, "y", **QUICK)
    assert "unusual_first_row" in model.metrics["warning_codes"]
    assert SECRET.encode() not in model.predictor.content


@pytest.mark.slow
@allows("unlabelled_rows", "unseen_category")
def test_the_service_shows_no_pooled_level_and_still_answers_it(frame, command, tmp_path):
    models = tmp_path / "models"
    models.mkdir()
    model = train(frame, "y", terms="linear")
    model.save(models / "new.onnx")
    older = Model.load(SAVED / "format-1-every-kind.onnx")
    older.save(models / "older.onnx")
    pooled = [level for column in older.predictor.metadata.columns for level in getattr(column, "rare", ())]
    assert pooled
    log = tmp_path / "log.jsonl"
    with Server(models, default_model="new", prediction_log=log) as server:
        with Client(server.url, model="new") as client:
            np.testing.assert_allclose(client.predict_proba(frame), model.predict_proba(frame), atol=1e-6)
        paths = ["/openapi.json", "/metrics", "/?model={}", "/console/live?model={}", "/v2/models/{}"]
        paths += ["/models/{}", "/models/{}/typical", "/models/{}/drift"]
        shown = "".join(
            server.http.get(path.format(name)).text for path in paths for name in ("new", "older")
        )
        assert "desk@example.org" in shown
        for level in [SECRET, "pooled1", *map(json.dumps, pooled)]:
            assert level not in shown
        records = frame.drop(columns="y").assign(key=frame.index).to_dict("records")
        assert server.http.post("/predict", json={"instances": records}).is_success
    retrained = train(log, labels=frame[["y"]].assign(key=frame.index), on="key", **QUICK)
    assert column_of(retrained, "email").rare == ["pooled1", "pooled2"]
    assert SECRET.encode() not in retrained.predictor.content


def test_the_search_does_not_read_each_of_them_on_every_pass(frame, monkeypatch):
    cells = []
    read = CategoryField.read
    monkeypatch.setattr(CategoryField, "read", lambda field, cell: cells.append(cell) or read(field, cell))
    train(frame, "y", folds=2)
    assert 0 < cells.count(singles(36)[-1]) <= 5
