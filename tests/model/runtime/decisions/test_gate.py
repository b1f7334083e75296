"""What the gate judges."""

import numpy as np
import pytest
from scipy import stats

from polylogit import PolylogitError, PolylogitWarning, train
from tests.support.tables import numbers


def compare(new, old, rows, **options):
    return new.evaluate(rows, baseline=old, **options)["comparison"]


def test_junk_of_the_same_accuracy_fails_by_default(plain, loans, new_loans):
    with pytest.warns(PolylogitWarning, match="The model is no better|The model never predicts"):
        junk = train(loans.assign(status=loans["status"].to_numpy()[::-1]), "status")
    found = compare(junk, plain, new_loans)
    assert (found["outcome"], found["accuracy"]["difference"]) == ("failed", pytest.approx(0, abs=0.001))
    assert "over half of the old model's lead" in found["verdict"]
    assert compare(junk, plain, new_loans, metric="accuracy")["outcome"] == "passed"


def test_a_smaller_sure_loss_is_a_warning_unless_log_loss_is_judged():
    rows = numbers(3000, classes=2)
    best, timid = train(rows[:1000], "y"), train(rows[:1000], "y", alpha=0.1)
    with pytest.warns(PolylogitWarning, match="The probabilities are worse"):
        assert compare(timid, best, rows[1000:])["outcome"] == "passed"
    assert compare(timid, best, rows[1000:], metric="log_loss")["outcome"] == "failed"
    assert compare(timid, best, rows[1000:], metric="log_loss", tolerance=0.5)["outcome"] == "passed"


def test_cost_takes_the_place_of_accuracy(plain, costly, new_loans):
    found, y = compare(costly, plain, new_loans), new_loans["status"].to_numpy()
    new, old = ((model.predict(new_loans) != y) * np.where(y == "bad", 10, 1) for model in (costly, plain))
    assert found["cost"]["interval"] == pytest.approx(stats.ttest_rel(new, old).confidence_interval())
    assert (found["outcome"], found["metrics"]) == ("passed", ["cost"])
    assert compare(costly, plain, new_loans, metric=["cost", "accuracy"])["outcome"] == "failed"

    lower = costly.decide(threshold=0.09)
    assert compare(lower, plain, new_loans)["outcome"] == "failed"
    assert compare(lower, plain, new_loans, cost={"bad": 10})["outcome"] == "passed"


def test_recall_is_judged_on_its_class_alone(plain, costly, new_loans):
    found = compare(plain, costly, new_loans, metric="recall:bad")
    bad = new_loans[new_loans["status"] == "bad"]
    assert found["recall"]["bad"]["baseline"] == np.mean(costly.predict(bad) == "bad")
    assert found["verdict"].startswith("Failed: recall of bad fell")
    with pytest.raises(PolylogitError, match="'recall:bad' cannot be judged"):
        compare(plain, costly, new_loans[new_loans["status"] == "good"], metric="recall:bad")


@pytest.mark.parametrize(
    ("metric", "message"), [("auc", "or recall:CLASS, not 'auc'"), ("recall:x", "no class 'x'")]
)
def test_an_unknown_metric_is_refused(plain, new_loans, metric, message):
    with pytest.raises(PolylogitError, match=message):
        compare(plain, plain, new_loans, metric=metric)
