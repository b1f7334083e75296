"""Each segment's metrics, against scikit-learn's and statsmodels'."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from polylogit import PolylogitError, PolylogitWarning, train
from polylogit.metrics.segment_sums import sum_segments
from polylogit.scoring.intervals import auc_interval
from polylogit.scoring.segment_metrics import describe_segments
from polylogit.scoring.segmenting import FIRST_NAMED, Segmenter, SegmentName
from polylogit.values.merging import merge

LETTERS = Segmenter("letter", list(map(SegmentName, "abcd")))


def described(segments, p, y, weight, pieces=1):
    parts = np.array_split(np.arange(len(y)), pieces)
    sums = (sum_segments(FIRST_NAMED + segments[at, None], p[at], y[at], weight[at], None) for at in parts)
    return describe_segments([LETTERS], reduce(merge, sums))


def assert_as_sklearn(segment, p, y, weight=None):
    classes = range(p.shape[1])
    expected = {
        "rows": len(y),
        "accuracy": accuracy_score(y, p.argmax(axis=1), sample_weight=weight),
        "log_loss": pytest.approx(log_loss(y, p, labels=classes, sample_weight=weight), rel=1e-5),
    }
    if len(classes) == 2:
        expected["auc"] = roc_auc_score(y, p[:, 1], sample_weight=weight) if len(set(y)) == 2 else None
        expected["predicted"] = np.average(p[:, 1].astype(float), weights=weight)
        expected["observed"] = np.average(y, weights=weight)
    assert segment.keys() - expected.keys() == {"column", "value", "kind", "bounds", "intervals"}
    for name, figure in expected.items():
        assert segment[name] == (pytest.approx(figure, abs=1e-12) if isinstance(figure, float) else figure)
    for name, interval in segment["intervals"].items():
        assert interval is None or interval[0] - 1e-9 <= segment[name] <= interval[1] + 1e-9


@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([1e-6, 1, 2]), st.integers(1, 5))
def test_weighted_metrics_are_sklearns_however_the_rows_are_cut_up(seed, classes, spread, pieces):
    random, rows = np.random.default_rng(seed), 150
    odds = np.exp(spread * random.normal(size=(rows, classes)).round(1))  # with ties, and near ones
    p = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
    y, weight = random.integers(classes, size=rows), random.exponential(size=rows)
    letters = random.choice(4, rows, p=[0.5, 0.3, 0.12, 0.08])
    y[letters == 1] = 0
    names = np.where(np.bincount(letters)[letters] < 20, "(pooled)", np.array(list("abcd"))[letters])
    segments = described(letters, p, y, weight, pieces)
    assert sorted(each["value"] for each in segments) == sorted(set(names))
    assert segments == sorted(segments, key=lambda each: -each["log_loss"])
    for segment in segments:
        at = names == segment["value"]
        assert_as_sklearn(segment, p[at], y[at], weight[at])


def test_the_ranking_is_bounded_and_stays_close(monkeypatch):
    monkeypatch.setattr("polylogit.metrics.segment_sums.MAX_STEPS", 2000)
    random = np.random.default_rng(0)
    second, letters = random.random(20_000), random.integers(4, size=20_000)
    p, y = np.column_stack([1 - second, second]), (random.random(20_000) < second).astype(int)
    [sums] = sum_segments(letters[:, None], p, y, np.ones(20_000), None)
    assert len(sums.ranks.steps) <= 2000
    whole, cut = (described(letters, p, y, np.ones(20_000), pieces) for pieces in (1, 7))
    assert [each["auc"] for each in whole] == [each["auc"] for each in cut]
    for segment in whole:
        at = letters == "abcd".index(segment["value"])
        assert segment["auc"] == pytest.approx(roc_auc_score(y[at], second[at]), abs=2e-4)


def test_an_auc_of_one_still_has_an_interval():
    low, high = auc_interval(1.0, 18, 2)
    assert 0.3 < low < 0.7 < high == 1
    assert auc_interval(0.0, 18, 2) == pytest.approx([0, 1 - low])


def test_intervals_hold_their_level():
    random, size, count = np.random.default_rng(0), 100, 500
    second = 1 / (1 + np.exp(2 - random.normal(size=size * count)))
    p, y = np.column_stack([1 - second, second]), (random.random(len(second)) < second).astype(int)
    sums = sum_segments(FIRST_NAMED + np.arange(count).repeat(size)[:, None], p, y, np.ones(len(y)), None)
    segments = describe_segments([Segmenter("n", [SegmentName("n")] * count)], sums)
    truth = {"accuracy": np.mean(p.argmax(axis=1) == y), "observed": y.mean()}
    truth |= {"log_loss": log_loss(y, p), "auc": roc_auc_score(y, second)}
    for name, true in truth.items():
        low, high = np.array([each["intervals"][name] for each in segments]).T
        assert 0.92 <= np.mean((low <= true) & (true <= high)) <= 0.995, name


def test_evaluate_gives_each_kind_of_column_as_pandas_groups_it(model, loans):
    segments = model.evaluate(loans, by=["region", "year", "issued", "income", "outcome"])["segments"]
    p, y = model.predict_proba(loans), (loans["outcome"] == "unpaid").to_numpy(int)
    regions = loans["region"].fillna("(missing)").replace(["isle", "reef"], "(pooled)")
    years = loans["year"].astype(str)
    groups = {"region": regions, "year": years, "issued": years, "outcome": loans["outcome"]}
    for segment in segments:
        if segment["kind"] == "range":
            low, high = segment["bounds"]
            at = loans["income"].between(low or 0, high or np.inf, "right").to_numpy()
        else:
            at = (groups[segment["column"]] == segment["value"]).to_numpy()
        assert_as_sklearn(segment, p[at], y[at])
        wilson = proportion_confint(y[at].sum(), at.sum(), method="wilson")
        assert segment["intervals"]["observed"] == pytest.approx(wilson, abs=1e-9)
    table = pd.DataFrame(segments).groupby("column")
    assert (table["rows"].sum() == len(loans)).all()
    assert table.size().to_dict() == {"region": 5, "year": 6, "issued": 6, "income": 10, "outcome": 2}
    assert table["value"].first()["issued"] == "2021"
    assert "segments" not in model.evaluate(loans)


def test_unlabelled_rows_are_left_out_and_unknown_labels_are_wrong(model, loans):
    rows = loans.copy()
    rows.loc[rows["year"] == 2017, "outcome"] = None
    rows.loc[rows["year"] == 2018, "outcome"] = "sold"
    with pytest.warns(PolylogitWarning, match="never saw"):
        worst, *others = model.evaluate(rows, by="year")["segments"]
    assert (worst["value"], worst["accuracy"]) == ("2018", 0)
    assert [worst[name] for name in ("log_loss", "auc", "predicted", "observed")] == [None] * 4
    assert {each["value"] for each in others} == {"2019", "2020", "2021", "2022"}


def test_a_threshold_decides_the_accuracy(model, loans):
    for segment in model.evaluate(loans, by="year", threshold=0)["segments"]:
        assert segment["accuracy"] == segment["observed"]


def test_a_column_may_be_in_the_labels_alone(model, loans):
    rows = loans.assign(key=[f"k{n}" for n in range(len(loans))])
    labels = rows[["key", "outcome", "region", "issued"]][::-1]
    by = ["region", "issued"]
    joined = model.evaluate(rows[["key", "income", "rate"]], labels=labels, on="key", by=by)
    assert joined["segments"] == model.evaluate(loans, by=by)["segments"]
    trained = train(rows[["key", "income"]], "outcome", labels=labels, on="key", by="region", alpha=0.1)
    assert [field.name for field in trained.predictor.schema.used] == ["income"]
    assert len(trained.metrics["validation"]["segments"]) == 5


def test_what_cannot_be_segmented_is_refused(model, loans):
    cases = [
        (loans, "regoin", "no_such_column", "The nearest is 'region'"),
        (loans.drop(columns="outcome"), "region", "no_labels", "no label column"),
        (loans, loans["region"], "invalid_option", "rows' values"),
        (loans.assign(v=[[1.0, 2.0]] * len(loans)), "v", "invalid_option", "holds vectors"),
        (loans.assign(id=[f"k{n}" for n in range(len(loans))]), "id", "too_few_rows", "none is in 20 rows"),
    ]
    for rows, by, code, words in cases:
        with pytest.raises(PolylogitError, match=words) as caught:
            model.evaluate(rows, by=by)
        assert caught.value.code == code
