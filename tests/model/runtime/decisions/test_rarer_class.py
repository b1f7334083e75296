"""What is shown of two classes is about the rarer one, and sets cover it."""

import numpy as np
import pytest
from sklearn import metrics

from polylogit import train
from polylogit.cli.summary import further_scores, model_lines
from polylogit.metrics.classification import Quality
from polylogit.report import tables
from polylogit.report.quality_charts import decisions


@pytest.fixture(scope="module")
def tested(loans, new_loans, tmp_path_factory):
    """A model whose rarer class comes first, and its report."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    model = train(loans, "status", terms="linear", cost={"bad": 10}, test=new_loans, report=path)
    return model, " ".join(path.read_text().split())


def rates(truth, labels, label):
    precision = metrics.precision_score(truth, labels, pos_label=label)
    recall = metrics.recall_score(truth, labels, pos_label=label)
    return f"of {label}: precision {precision:.1%}, recall {recall:.1%}"


def test_the_summary_is_of_the_rarer_class_and_the_keys_of_the_second(tested, new_loans):
    model, _ = tested
    truth, labels = new_loans["status"], model.predict(new_loans)
    summary = "\n".join(model_lines(model.predictor.metadata))
    assert rates(truth, labels, "bad") in summary
    assert "of good" not in summary
    assert model.classes == ["bad", "good"]
    expected = metrics.recall_score(truth, labels, pos_label="good")
    assert model.metrics["test"]["recall"] == pytest.approx(expected)


def test_the_class_is_the_same_for_rows_that_are_mostly_of_it(tested, new_loans):
    model, _ = tested
    rows = new_loans.sort_values("status")[:200]
    lines = further_scores(model.evaluate(rows), model.predictor.metadata, has_costs=False)
    assert rates(rows["status"], model.predict(rows), "bad") in lines[1]


@pytest.mark.filterwarnings("ignore:.*(The labels are no better|The model never predicts)")
def test_positive_names_the_class(loans):
    model = train(loans[:600], "status", terms="linear", positive="good")
    assert "of good: precision" in "\n".join(model_lines(model.predictor.metadata))


def test_another_rule_leaves_no_metric_of_the_old_one(tested):
    summary = "\n".join(model_lines(tested[0].decide().predictor.metadata))
    assert summary.count("of bad: precision -, recall -") == 2
    assert "sets" not in summary


def test_the_report_flags_the_rarer_class(tested, new_loans):
    model, html = tested
    p, is_bad = model.predict_proba(new_loans), (new_loans["status"] == "bad").to_numpy()
    assert "flagged as <b>bad</b> when the probability of <b>good</b> is below" in html
    assert f"average precision of {metrics.average_precision_score(is_bad, p[:, 0]):.3f}" in html
    quality = Quality.of(p, 1 - is_bad)
    cut = tables.thresholds(quality.with_positive(0))[-2]
    assert cut.threshold == 0.9
    assert cut.rates.precision == pytest.approx(metrics.precision_score(is_bad, p[:, 1] < 0.9))
    assert cut.rates.recall == pytest.approx(metrics.recall_score(is_bad, p[:, 1] < 0.9))
    first_tenth = is_bad[np.argsort(p[:, 1])[: len(p) // 10]]
    assert decisions(quality, 0.5, None, 0).deciles[0].rate == pytest.approx(first_tenth.mean(), abs=0.003)


def test_sets_cover_the_rarer_class_as_the_metrics_and_the_report_say(tested, new_loans):
    model, html = tested
    sets = model.predict_sets(new_loans, coverage=0.9)
    is_covered = np.array([label in each for label, each in zip(new_loans["status"], sets, strict=True)])
    by_class = {label: is_covered[new_loans["status"] == label].mean() for label in model.classes}
    assert min(by_class.values()) >= 0.85
    assert model.evaluate(new_loans)["sets"] == {
        "coverage": 0.9,
        "covered": pytest.approx(is_covered.mean()),
        "mean_size": pytest.approx(np.mean(list(map(len, sets)))),
        "covered_by_class": pytest.approx(by_class),
    }
    assert f"<td>{by_class['bad']:.1%}</td>" in html
