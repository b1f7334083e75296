"""A model with curves and pairs is explained, inspected, reported, exported and served like any other."""

import json
import locale

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

from polylogit import Model, train
from polylogit.runtime.inspection import Inspection
from polylogit_service import Client
from tests.model.exporting.bare import feed_of
from tests.support.servers import Server, wait_until
from tests.support.tables import bent, bent_and_mixed
from tests.support.warning_filters import allows


@pytest.fixture(scope="module")
def rows():
    """New rows, some of them beyond training's values, missing where it had none, or of an unknown level."""
    frame = bent_and_mixed(60, seed=1).drop(columns="y")
    frame.loc[0, ["a", "b", "wave"]] = 1e9, -1e9, "1900-01-01"
    frame.loc[1, ["b", "c", "wave"]] = np.nan
    return frame


def contributions(model, rows, **options):
    return [
        {each["feature"]: each["value"] for each in explanation["contributions"]}
        for explanation in model.explain(rows, 1000, **options)
    ]


@allows("out_of_range")
def test_explanations_sum_to_the_log_odds_with_one_part_for_each_column_and_pair(mixed, rows):
    expected = [*rows.columns.drop("note"), *mixed.predictor.metadata.pair_names]
    for p, explanation in zip(mixed.predict_proba(rows), mixed.explain(rows, 1000), strict=True):
        label, against = (p[mixed.classes.index(explanation[key])] for key in ("label", "against"))
        parts = explanation["contributions"]
        assert sorted(each["feature"] for each in parts if "note=" not in each["feature"]) == sorted(expected)
        total = explanation["baseline"] + sum(each["value"] for each in parts)
        assert total == pytest.approx(np.log(label / against), abs=1e-4)


@allows("out_of_range")
def test_a_number_far_beyond_training_counts_as_the_furthest_seen(curved):
    rows = bent(2).assign(wave=[bent()["wave"].max(), 1e30], a=0, b=0, c=0, noise=0, plan="max")
    assert_allclose(*curved.predict_proba(rows))


def test_inspect_gives_the_curve_and_the_importance_that_explanations_do(curved):
    document = Inspection(curved.predictor).document()
    [wave] = [each for each in document["curves"] if each["feature"] == "wave"]
    knots = np.array(wave["cells"][0], float)
    assert_allclose(wave["values"][0][3:-3], 1.5 * np.sin(2 * knots[3:-3]), atol=0.45)

    rows = bent()
    signs = np.where(curved.predict(rows) == "yes", 1, -1)
    parts = contributions(curved, rows)
    explained = signs * [each["wave"] for each in parts]
    assert_allclose(explained, np.interp(rows["wave"], knots, wave["values"][0]), atol=1e-4)
    for each in document["importance"]:
        assert np.mean([abs(part[each["feature"]]) for part in parts]) == pytest.approx(
            each["importance"], abs=2e-3
        )


@pytest.mark.slow
def test_the_commands_show_them(command, mixed_file, tmp_path):
    shown = command("inspect", mixed_file).stdout
    for part in ("Column or pair", "Curve of wave", " ±0.", "1990-", "(missing)", "Pair a × b", "note=late"):
        assert part in shown
    bent_and_mixed(300, seed=1).to_csv(tmp_path / "rows.csv", index=False)
    report = tmp_path / "report.html"
    gate = command(
        "evaluate", mixed_file, tmp_path / "rows.csv", "--baseline", mixed_file, "--report", report
    )
    assert gate.returncode == 0
    for part in ('id="importance"', "The curve of wave", "A heat map of c × plan", "Missing, in"):
        assert part in report.read_text()


def test_names_stay_text_in_the_charts(tmp_path):
    rows = bent(600).rename(columns={"a": "<script>$x^$"}).replace("basic", "</svg><b>")
    train(rows, "y", terms="auto", folds=0, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;$x^$ × b" in page
    assert "<script" not in page
    assert "</svg><b>" not in page


@pytest.mark.parametrize("name", ["mixed", "numbers"])
def test_the_exported_graph_gives_the_same_answers(mixed, rows, name, tmp_path, request):
    before = locale.setlocale(locale.LC_ALL)  # which the reference's StringNormalizer changes
    request.addfinalizer(lambda: locale.setlocale(locale.LC_ALL, before))
    model, rows = mixed, rows.assign(plan=["never seen", *rows["plan"][1:]])
    if name == "numbers":
        model, rows = train(bent(600).drop(columns="plan"), "y", terms="auto", folds=0), bent(60, seed=1)
    feed = feed_of(model.export(path := tmp_path / "exported.onnx"), rows)
    inputs = model.predictor.schema.validate(rows[model.predictor.schema.names].to_dict("list"))
    for runtime in (onnxruntime.InferenceSession(path), ReferenceEvaluator(str(path))):
        assert_allclose(runtime.run(None, feed)[0], model.predictor.probabilities(inputs), atol=1e-5)
    assert Model.load(path).predictor.metadata.grids == model.predictor.metadata.grids


@pytest.mark.slow
@allows("out_of_range")
def test_it_is_served_and_watched_for_drift(mixed, mixed_file, rows):
    with Server(mixed_file) as server, Client(server.url) as client:
        assert_allclose(client.predict_proba(rows), mixed.predict_proba(rows), atol=1e-6)
        assert contributions(client, rows[:3])[2] == pytest.approx(
            contributions(mixed, rows[:3])[2], abs=1e-5
        )
        assert "a × b" in server.http.get("/models/mixed").json()["pairs"]
        shifted = bent_and_mixed(1000, seed=2).drop(columns="y").assign(b=lambda frame: frame["b"] + 2)
        server.predict(json.loads(shifted.to_json(orient="records")))
        drifted = wait_until(
            lambda: [
                e["name"] for e in server.http.get("/models/mixed/drift").json()["features"] if e["drifted"]
            ]
        )
        assert drifted == ["b"]
