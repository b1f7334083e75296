"""`--positive`, `--cost` and `decide`, and the metrics and warnings that go with them."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from polylogit import Model, PolylogitError, PolylogitWarning, train
from polylogit.artifact.metadata import FORMAT_VERSION
from polylogit.metrics.classification import Quality
from polylogit.report.quality_charts import decisions
from tests.model.exporting.bare import feed_of
from tests.support.tables import numbers


def test_costs_change_the_labels_and_not_the_probabilities(plain, costly, new_loans):
    assert (plain.classes, costly.classes) == (["bad", "good"], ["good", "bad"])
    p = costly.predict_proba(new_loans)
    assert_allclose(p, plain.predict_proba(new_loans)[:, ::-1], atol=1e-5)
    assert ((costly.predict(new_loans) == "bad") == (10 * p[:, 1] > p[:, 0])).all()
    assert ((costly.predict(new_loans, threshold=0.3) == "bad") == (p[:, 1] >= 0.3)).all()


def test_costs_hold_for_any_number_of_classes_and_in_the_exported_graph(tmp_path):
    rows = numbers(300, classes=4)
    with pytest.warns(PolylogitWarning, match="never predicts"):
        model = train(rows, "y", cost={0: 5, "3": 0.2})
    expected = (model.predict_proba(rows) * [5, 1, 1, 0.2]).argmax(axis=1)
    assert (expected != model.predict_proba(rows).argmax(axis=1)).any()
    assert model.predict(rows).tolist() == expected.tolist()
    feed = feed_of(model.export(tmp_path / "m.onnx"), rows)
    assert (
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["label"], feed)[0].tolist()
        == expected.tolist()
    )

    Model.load(tmp_path / "m.onnx").decide().save(tmp_path / "again.onnx")
    [labels] = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(["label"], feed)
    assert labels.tolist() == model.predict_proba(rows).argmax(axis=1).tolist()


def test_the_metrics_are_scikit_learns(costly, new_loans):
    figures, y = costly.evaluate(new_loans), new_loans["status"] == "bad"
    flagged = costly.predict(new_loans) == "bad"
    assert figures["precision"] == pytest.approx(metrics.precision_score(y, flagged))
    assert figures["recall"] == pytest.approx(metrics.recall_score(y, flagged))
    assert figures["cost"] == pytest.approx(np.mean(10 * (y & ~flagged) + (flagged & ~y)))
    assert figures["majority_accuracy"] == pytest.approx(1 - y.mean())
    assert figures["majority_log_loss"] == pytest.approx(metrics.log_loss(y, np.full(len(y), y.mean())))
    charged = costly.evaluate(new_loans, cost={"good": 2})
    assert charged["cost"] == pytest.approx(np.mean((y & ~flagged) + 2 * (flagged & ~y)))


def test_the_reports_aids_agree_with_sorting_the_rows(costly, new_loans):
    p, y = costly.predict_proba(new_loans), (new_loans["status"] == "bad").to_numpy(int)
    aids = decisions(Quality.of(p, y), 0.5, (1, 10))
    assert f"{metrics.average_precision_score(y, p[:, 1]):.3f}" in aids.precision_recall
    tenths = y[np.argsort(-p[:, 1])].reshape(10, -1).mean(axis=1)
    assert_allclose([each.lift for each in aids.deciles], tenths / y.mean(), atol=0.05)

    def cost(threshold):
        return np.where(p[:, 1] >= threshold, 1 - y, 10 * y).mean()

    assert cost(aids.cheapest) == pytest.approx(min(map(cost, p[:, 1])), abs=1e-3)


def test_decide_stores_one_rule_and_raises_no_false_drift(plain, costly, new_loans):
    by_cost = plain.decide(cost={"bad": 10})
    assert (by_cost.predict(new_loans) == costly.predict(new_loans)).all()
    assert (by_cost.predict_proba(new_loans) == plain.predict_proba(new_loans)).all()
    by_threshold = costly.decide(threshold=0.03)
    stored = [
        (m.costs, m.threshold, m.format_version)
        for m in (by_cost.predictor.metadata, by_threshold.predictor.metadata)
    ]
    assert stored == [((10, 1), None, FORMAT_VERSION), (None, 0.03, FORMAT_VERSION)]
    for model in (by_cost, by_threshold, by_threshold.decide()):
        assert not model.evaluate(new_loans)["drift"]["drifted"]
        assert model.metrics["validation"]["accuracy"] is None  # it was that of another rule
    assert plain.metrics["warnings"]
    assert by_cost.metrics["warnings"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": {"worse": 2}}, "no class 'worse'"),
        ({"cost": {"bad": 0}}, "'bad' must be from"),
        ({"cost": {"bad": float("nan")}}, "'bad' must be from"),
        ({"cost": {"bad": 2, "Bad": 3}}, "one class twice"),
        ({"cost": pd.Series({"bad": 2, "good": 1})}, "a dict from a class to a number"),
        ({"cost": 10}, "a dict from a class to a number"),
        ({"cost": {"bad": 2}, "threshold": 0.2}, "give only one"),
        ({"positive": "worse"}, "no class 'worse'"),
        ({"label": "grade", "positive": "A"}, "needs two classes, and there are 3"),
    ],
)
def test_a_wrong_rule_is_refused(loans, options, message):
    with pytest.raises(PolylogitError, match=message):
        train(loans[:300], **{"label": "status"} | options)


def test_training_warns_of_a_model_that_only_looks_good(loans, costly):
    with pytest.warns(PolylogitWarning) as caught:
        train(loans, "status")
    no_better, never = (str(each.message) for each in caught)
    assert "no better than the majority baseline" in no_better
    assert "with cost= what it costs" in no_better
    assert "never predicts 'bad'" in never
    assert costly.metrics["warnings"] == []
    with pytest.warns(PolylogitWarning, match="The model is no better|The model never predicts"):
        shuffled = train(loans.assign(status=loans["status"].to_numpy()[::-1]), "status")
    assert "Check the label" in shuffled.metrics["warnings"][0]


@pytest.mark.slow
def test_from_training_to_the_gate_by_command(command, loans, new_loans, tmp_path):
    loans.to_csv(data := tmp_path / "loans.csv", index=False)
    new_loans.to_csv(test := tmp_path / "test.csv", index=False)
    old, new, report = tmp_path / "old.onnx", tmp_path / "new.onnx", tmp_path / "report.html"
    done = command("train", data, "--label", "status", "--positive", "bad", "--out", old)
    assert "majority baseline: accuracy 9" in done.stdout
    assert "of bad: precision" in done.stdout
    assert "say with --cost" in done.stderr
    assert "10 to miss bad" in command("decide", old, "--cost", "bad=10", "--out", new).stdout
    done = command("evaluate", new, test, "--baseline", old, "--json", "--report", report)
    found = json.loads(done.stdout)
    assert (done.returncode, found["comparison"]["metrics"]) == (0, ["cost"])
    assert found == Model.load(new).evaluate(test, baseline=old)
    for part in ("Precision-recall curve", "Lift by decile", "Cost against threshold", "flagged as <b>bad"):
        assert part in report.read_text()
    assert "CLASS=NUMBER" in command("decide", old, "--cost", "10", "--out", new).stderr
