"""Calendar terms, trends, and the figures for the latest rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit import Model, PolylogitWarning, train
from polylogit.artifact.metadata import Metadata
from polylogit.cli.summary import model_lines
from polylogit.transforms.axes import Axis
from polylogit.transforms.numeric import Date
from polylogit.transforms.splines import Spline
from tests.model.exporting.bare import bare_probabilities
from tests.support.warning_filters import allows

START = pd.Timestamp("2022-01-01")


def events(log_odds, days=(0, 300), rows=3000, seed=0):
    """Rows at random minutes, whose label follows from `log_odds(times, days since the start)`."""
    random = np.random.default_rng(seed)
    elapsed = random.uniform(*days, rows)
    times = pd.Series(START + pd.to_timedelta(elapsed, "D")).dt.floor("min")
    x = random.normal(size=rows)
    truth = x + np.asarray(log_odds(times, elapsed), float)
    frame = pd.DataFrame({"at": times, "x": x, "y": truth > random.logistic(size=rows)})
    return frame, np.logaddexp(0, np.where(frame["y"], -truth, truth)).mean()


def evenings_and_sundays(times, _):
    return 2 * (times.dt.hour >= 18) + 2 * (times.dt.day_of_week == 6) - 1


def titles(model):
    return [grid.title for grid in model.predictor.metadata.grids or ()]


def log_loss(model, rows):
    return model.evaluate(rows)["log_loss"]


@pytest.fixture(scope="module")
def weekly():
    return train(events(evenings_and_sundays)[0], "y")


def test_the_hour_and_the_weekday_hold_years_later_with_no_warning(weekly):
    rows, least = events(evenings_and_sundays, (2000, 2100), seed=1)
    assert {"hour of at", "weekday of at"} <= set(titles(weekly))
    assert "at" not in titles(weekly)
    assert log_loss(weekly, rows) < 1.04 * least
    assert weekly.abstains(rows, share=0.1).mean() < 0.15
    with pytest.warns(PolylogitWarning, match="far outside"):
        weekly.predict([{"at": "1970-01-01", "x": 0}])


def test_calendar_terms_are_explained_exactly_as_their_column(weekly):
    rows = events(evenings_and_sundays, (400, 500), 20, seed=1)[0]
    for each, p in zip(weekly.explain(rows, 10), weekly.predict_proba(rows), strict=True):
        features = [part["feature"] for part in each["contributions"]]
        assert "at" in features
        assert set(features) <= {"at", "x", "at × x"}
        assert len(set(features)) == len(features)
        total = each["baseline"] + sum(part["value"] for part in each["contributions"])
        assert total == pytest.approx(np.log(p.max() / p.min()), abs=1e-4)


def test_later_rows_are_no_drift_but_other_hours_are(weekly):
    def has_drifted(rows):
        return {each["name"]: each["drifted"] for each in weekly.evaluate(rows)["drift"]["features"]}["at"]

    later = events(evenings_and_sundays, (400, 410), seed=1)[0]
    assert not has_drifted(later)
    assert not has_drifted(events(evenings_and_sundays, (400.5, 400.54), seed=1)[0])  # the last hour's
    assert has_drifted(later.assign(at=later["at"].dt.floor("D")))
    assert has_drifted(later.assign(at=later["at"].mask(later["x"] > 0)))


def test_stormy_days_are_not_learnt_by_heart():
    storms = 1.5 * np.random.default_rng(5).normal(size=400)
    storms[48:50] = 4  # the last days of training

    def weather(_, days):
        return storms[days.astype(int)]

    model = train(events(weather, (0, 50))[0], "y")
    later = events(weather, (50, 400), seed=1)[0]
    assert "at" not in titles(model)
    assert log_loss(model, later) < 1.03 * log_loss(train(later.drop(columns="at"), "y", folds=0), later)


def test_a_lasting_trend_stays_level_past_its_range():
    rows = events(lambda _, days: days / 75 - 2)[0]
    model = train(rows, "y")
    last = rows["at"].max()
    times = [last - pd.Timedelta(days=294), last, last + pd.Timedelta(days=280)]
    first, end, later = model.predict_proba({"at": times, "x": [0] * 3})[:, 1]
    assert first < 0.25 < 0.75 < end
    assert later == pytest.approx(end, abs=1e-6)


def test_a_date_of_birth_keeps_its_trend_and_orders_no_rows():
    def youth(_, days):
        return 3 * (days > -8000) - 1

    rows = events(youth, (-25_000, -6000))[0].assign(at=lambda rows: rows["at"].dt.floor("D"))
    model = train(rows.rename(columns={"at": "dob"}), "y")
    old, young = model.predict_proba({"dob": ["1970-06-01", "2006-06-01"], "x": [0, 0]})[:, 1]
    assert old < 0.4 < 0.75 < young
    assert "latest" not in model.metrics


def test_a_date_of_birth_within_a_few_years_keeps_its_trend():
    rows = events(lambda _, days: 3 * (days % 1000 > 500) - 1.5, (0, 3000))[0].rename(columns={"at": "born"})
    assert "born" in titles(train(rows, "y"))


def test_a_trend_that_another_column_hides_is_kept():
    rows = events(lambda *_: 0)[0]
    rows["x"] += (rows["at"] - START).dt.days / 50
    model = train(rows[:2000], "y")
    assert log_loss(model, rows[2000:]) < 1.02 * log_loss(
        train(rows[:2000], "y", terms="linear"), rows[2000:]
    )


def deliveries(days, seed):
    rows = events(lambda *_: 0, days, seed=seed)[0]
    random = np.random.default_rng([seed, 1])
    wait = random.integers(1, 15, len(rows))
    late = wait - 7 > random.logistic(size=len(rows))
    return rows.assign(due=(rows["at"] + pd.to_timedelta(wait, "D")).mask(rows["x"] > 2), y=late)


def test_the_days_between_two_dates_hold_on_later_rows():
    model = train(deliveries((0, 300), 0), "y")
    later = deliveries((900, 1000), 1)
    assert "days from at to due" in titles(model)
    assert model.evaluate(later)["accuracy"] > 0.85
    assert not any(each["drifted"] for each in model.evaluate(later)["drift"]["features"])
    delayed = model.evaluate(later.assign(due=later["due"] + pd.Timedelta(days=7)))
    assert [each["name"] for each in delayed["drift"]["features"] if each["drifted"]] == ["due"]
    assert model.explain(later[:1], 1)[0]["contributions"][0]["feature"] == "at × due"


def test_a_column_may_be_named_like_a_calendar_term():
    rows = events(evenings_and_sundays)[0].rename(columns={"x": "hour of at"})
    assert titles(train(rows, "y")).count("hour of at") == 2


def test_a_month_needs_over_a_year_of_rows(weekly):
    def december(times, _):
        return 3 * (times.dt.month == 12) - 1

    rows, least = events(december, (1100, 1460), seed=1)
    assert log_loss(train(events(december, (0, 730))[0], "y"), rows) < 1.04 * least
    assert "month of at" not in titles(weekly)


@given(
    st.lists(
        st.datetimes(pd.Timestamp("1700").to_pydatetime(), pd.Timestamp("2200").to_pydatetime()), min_size=1
    ),
    st.sampled_from([0, 60, 330, -480]),
)
def test_the_calendar_is_that_of_trainings_time_zone(moments, offset):
    local = pd.Series(moments).dt.floor("min")
    local = pd.concat([local, local.dt.floor("D")])
    for part, size, expected in [
        ("hour", 25, local.dt.hour + local.dt.minute / 60),
        ("weekday", 7, local.dt.day_of_week),
        ("month", 12, local.dt.month - 1),
    ]:
        axis = Axis(column="at", part=part, knots=tuple(range(size)), missing=True)
        columns = [Date(name="at", utc_offsets=[offset])]
        encoder = Metadata(classes=[0, 1], columns=columns, grids=[Spline(axes=(axis,))]).featurizer()
        cells = encoder.encode(encoder.schema.validate({"at": list(local.astype(str))})).sparse
        assert_allclose(np.bincount(cells.rows, cells.indices * cells.values), expected, atol=1e-5)


@allows("out_of_range")
def test_an_exported_graph_reads_the_calendar_alike(tmp_path):
    def everything(times, days):
        return evenings_and_sundays(times, days) + 2 * (times.dt.month % 2) + days / 200 - 3

    rows = events(everything, (0, 800))[0]
    wait = np.random.default_rng(1).integers(9, size=len(rows))
    rows = rows.assign(due=rows["at"] + pd.to_timedelta(wait, "D"), y=rows["y"] & (wait > 1))
    model = train(rows.assign(at=rows["at"].dt.strftime("%Y-%m-%dT%H:%M+05:30")), "y")
    assert {"at", "hour of at", "weekday of at", "month of at", "days from at to due"} <= set(titles(model))
    model.export(tmp_path / "bare.onnx")
    edges = ["1900-02-28", "1900-03-01", "1969-12-31T23:59", "2000-02-29T18:30Z", "2100-03-01", ""]
    at = [*edges, *pd.date_range("2023-12-01", "2025-01-31", freq="7h").astype(str)]
    columns = {"at": at, "x": [0.0] * len(at), "due": at[5:] + at[:5]}
    expected = model.predict_proba(columns)
    assert_allclose(Model.load(tmp_path / "bare.onnx").predict_proba(columns), expected, atol=1e-5)
    assert_allclose(bare_probabilities(tmp_path / "bare.onnx", columns), expected, atol=1e-5)


@pytest.mark.parametrize("terms", ["linear", "auto"])
def test_the_latest_rows_have_metrics_of_their_own(terms):
    rows = events(lambda *_: 0, rows=1000)[0].sort_values("at")
    rows.loc[rows.index[800:], "x"] *= -1
    model = train(rows, "y", terms=terms)
    assert model.metrics["latest"]["rows"] == 200
    assert model.metrics["latest"]["auc"] < 0.4 < 0.55 < model.metrics["validation"]["auc"]
    assert any("the latest fifth by at" in line for line in model_lines(model.predictor.metadata))


def test_the_time_column_keeps_its_calendar_terms_and_says_so():
    rows = events(evenings_and_sundays)[0]
    model = train(rows, "y", time="at")
    assert model.metrics["validated_on"] == "the latest fifth of the rows, by 'at'"
    assert "hour of at" in titles(model)
    assert "'at' is in the model by its calendar terms alone" in model.metrics["notes"][0]
    linear = train(rows, "y", time="at", terms="linear")
    assert linear.predictor.schema.names == ["x"]
    assert "'at' only orders the rows" in linear.metrics["notes"][0]


def test_shares_that_move_are_named_and_the_label_is_not_blamed(weekly):
    rows = events(lambda _, days: np.where(days > 240, -3, 0))[0]
    with pytest.warns(PolylogitWarning, match="no better") as caught:
        model = train(rows, "y", time="at")
    assert "shares move over time" in str(caught[0].message)
    assert "Check the label" not in str(caught[0].message)
    assert "shares move over time" in model.metrics["notes"][-1]
    assert "notes" not in weekly.metrics


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*was not seen in training")
@allows("labels_no_better")
def test_flights_of_later_months(public_data):
    metrics = train(
        public_data / "flights/train.csv.gz", "arrival", test=public_data / "flights/test.csv.gz"
    ).metrics
    assert metrics["test"]["auc"] >= 0.615
    assert metrics["test"]["log_loss"] <= 0.555
    for figures in (metrics["validation"], metrics["latest"]):
        assert figures["auc"] == pytest.approx(metrics["test"]["auc"], abs=0.06)
