"""`increasing` and `decreasing`, from the options to the exported graph. No comparison has a tolerance."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from polylogit import Model, PolylogitError, TableClassifier, train
from polylogit.fit.block_objective import BlockObjective
from tests.model.exporting.bare import bare_probabilities
from tests.support.tables import customers
from tests.support.warning_filters import allows

SIGNS = {"up": 1, "down": -1}
OPTIONS = {"increasing": "up", "decreasing": "down"}


def tangled(rows=2600, seed=0):
    """The label follows `up` and `down` in places and defies them in others, alone and with other columns."""
    random = np.random.default_rng(seed)
    up, down, other = random.normal(size=(3, rows))
    kind = random.integers(3, size=rows)
    phase, slope = random.uniform(0, 3, 2)
    log_odds = np.sin(2 * up + phase) + up * (2 * kind - 1) + slope * up * down - down * (1 + 2 * other)
    log_odds += 3 * (up > 0) * (down < 0) - 1
    return pd.DataFrame(
        {
            "up": np.where(random.random(rows) < 0.05, np.nan, np.exp(up)),
            "down": 1000 + 10 * down,
            "other": np.where(random.random(rows) < 0.05, np.nan, other),
            "kind": np.array(["a", "b", "c"])[kind],
            "y": np.where(log_odds > random.logistic(size=rows), "yes", "no"),
        }
    )


def rising_values(model, rows, name):
    """Training's values, each knot and its nearest neighbours, and values far past both ends."""
    axes = [axis for grid in model.predictor.metadata.grids or () for axis in grid.axes]
    knots = np.array([knot for axis in axes if axis.column == name for knot in axis.knots], np.float32)
    values = np.concatenate([knots, rows[name].dropna()[:100].astype(np.float32)])
    near = [np.nextafter(values, np.float32(end)) for end in (-np.inf, np.inf)]
    return np.unique(np.concatenate([values, *near, [-1e30, -1e6, 0, 1e6, 1e30]]))


def steps(predict, rows, name, values):
    """[rows, values − 1]: how the second class's probability changes from each value to the next."""
    swept = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
    return np.diff(predict(swept)[:, 1].reshape(len(rows), -1))


def assert_obeys(model, rows, signs=SIGNS, predict=None, count=40):
    for name, sign in signs.items():
        values = rising_values(model, rows, name)
        changes = sign * steps(predict or model.predict_proba, rows[:count], name, values)
        assert changes.min() >= 0


@pytest.fixture(scope="module")
def model():
    return train(tangled(), "y", **OPTIONS)


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 9))]
)
@allows("out_of_range", "unseen_category")
def test_no_row_defies_a_constraint(seed):
    rows = tangled(seed=seed)
    model = train(rows, "y", **OPTIONS)
    assert {"up × down", "up × kind", "down × other"} <= set(model.predictor.metadata.pair_names)
    assert_obeys(model, rows.assign(kind=rows["kind"].mask(rows.index % 7 == 0, "unseen")))


@allows("out_of_range")
def test_the_free_model_does_defy_them():
    rows = tangled()
    model = train(rows, "y")
    for name, sign in SIGNS.items():
        assert (
            sign * steps(model.predict_proba, rows[:40], name, rising_values(model, rows, name))
        ).min() < -0.01


def test_a_true_constraint_costs_no_accuracy():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(15_000, 3)), columns=["up", "down", "other"])
    up, down, other = rows.to_numpy().T
    log_odds = 2 * np.maximum(up, 0) * np.exp(-(other**2)) + 2 * (up > 0) * (down < 0) - np.tanh(3 * down) - 1
    rows["y"] = log_odds > random.logistic(size=len(rows))
    bound, free = (train(rows[:4000], "y", test=rows[4000:], **options) for options in (OPTIONS, {}))
    assert bound.metrics["test"]["log_loss"] < 1.01 * free.metrics["test"]["log_loss"]


@pytest.mark.parametrize(
    "options",
    [
        {"terms": "curves"},
        {"terms": "linear"},
        {"alpha": 0},
        {"l1_ratio": 0.5},
        {"intercept": False, "standardize": False},
        {"terms": "auto", "alpha": 0.01, "class_weight": "balanced"},
    ],
    ids=str,
)
@allows("class_never_predicted", "model_no_better", "no_standard_errors", "out_of_range")
def test_other_fits_obey_too(options):
    rows = tangled(600)
    model = train(rows, "y", increasing="down", decreasing="up", **options)
    assert_obeys(model, rows, {"down": 1, "up": -1})


def test_curves_and_pairs_reach_scipys_optimum(monkeypatch):
    fits = []
    minimise = BlockObjective.minimise

    def record(objective, *arguments):
        fits.append((objective, minimise(objective, *arguments)))
        return fits[-1][1]

    monkeypatch.setattr(BlockObjective, "minimise", record)
    train(tangled(), "y", **OPTIONS)
    objective, final = fits[-1]

    def value_and_gradient(theta):
        point = objective.at(theta[:, None])
        return point.value, point.gradient[:, 0]

    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in objective.bounds]
    start = np.zeros(len(bounds))
    least = minimize(value_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-13}).fun
    assert final.point.value == pytest.approx(least, rel=1e-3)

    theta = final.point.theta
    tight = minimise(objective, theta, objective.curvatures(theta), 1e-10, 2000)
    assert tight.converged
    assert tight.point.value <= least * (1 + 1e-8)
    signs = objective.bounds[:, None]
    is_held = (signs != 0) & (tight.point.theta == 0)
    assert (tight.point.theta * signs >= 0).all()
    assert (tight.point.gradient * signs)[is_held].min() > -1e-5
    assert np.abs(tight.point.gradient[~is_held]).max() < 1e-5


def test_an_exported_graph_obeys(model, tmp_path):
    model.export(path := tmp_path / "bare.onnx")
    assert_obeys(model, tangled(), predict=lambda rows: bare_probabilities(path, rows))


def test_a_level_stretch_is_level_to_the_last_digit():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(-2, 2, (3000, 2)), columns=["up", "other"])
    log_odds = rows["up"] ** 2 - 2 + np.maximum(rows["up"], 0) * rows["other"] ** 2
    rows["y"] = log_odds > random.logistic(size=len(rows))
    model = train(rows, "y", increasing="up")
    changes = steps(model.predict_proba, rows[:100], "up", np.linspace(-2, 2, 1000))
    assert (changes[:, :200] == 0).mean() > 0.5
    assert changes.min() >= 0


@allows("model_no_better", "out_of_range")
def test_the_positive_class_is_the_one_that_rises():
    rows = tangled(600)
    model = train(rows, "y", positive="no", **OPTIONS)
    assert list(model.classes) == ["yes", "no"]
    assert_obeys(model, rows)


@allows("out_of_range")
def test_the_table_classifier_takes_them():
    rows = tangled(600)
    labels = rows.pop("y")
    fitted = TableClassifier(terms="linear", increasing="down").fit(rows, labels)
    assert (steps(fitted.predict_proba, rows[:40], "down", [900, 1000, 1100]) == 0).all()


@allows("label_leak")
def test_a_missing_value_has_no_order():
    random = np.random.default_rng(0)
    x = random.uniform(size=3000)
    rows = pd.DataFrame({"up": np.where(x > 0.9, np.nan, x), "y": np.where(x > 0.9, 0, x > 0.5)})
    low, high, missing = train(rows, "y", increasing="up").predict_proba({"up": [0.2, 0.8, np.nan]})[:, 1]
    assert max(low, missing) < 0.1 < 0.9 < high


@pytest.mark.parametrize("terms", [pytest.param("auto", marks=pytest.mark.slow), "linear"])
@allows("out_of_range")
def test_it_holds_beside_a_text_with_subwords(terms):
    rows = tangled(600)
    random = np.random.default_rng(0)
    words = {"yes": ["refunded", "refunding", "late"], "no": ["thanked", "thanking", "late"]}
    rows["note"] = [f"{random.choice(words[y])} order {random.integers(50)}" for y in rows["y"]]
    model = train(rows, "y", text="note", terms=terms, increasing="down", decreasing="up")
    assert model.metrics["converged"]
    assert_obeys(model, rows, {"down": 1, "up": -1}, count=10)


@pytest.mark.parametrize(
    "signs", [{"start": 1}, {"end": 1}, {"start": 1, "end": 1}, {"start": -1, "end": 1}], ids=str
)
@allows("class_never_predicted", "model_no_better")
def test_a_date_obeys_in_its_calendar_and_in_the_days_between(signs):
    random = np.random.default_rng(0)
    start = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(500 * 24, size=2600), "h")
    days = random.integers(90, size=len(start))
    rows = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(days, "D")})
    log_odds = np.abs(days - 45) / 10 - 3 + 2 * (start.day_of_week == 0) + (rows["end"].dt.hour < 8)
    rows["y"] = log_odds > random.logistic(size=len(rows))
    increasing = [name for name, sign in signs.items() if sign > 0]
    model = train(rows, "y", increasing=increasing, decreasing=list(signs.keys() - increasing))
    moments = pd.date_range("2021-12-01", "2023-10-01", freq="17h").to_numpy()
    for name, sign in signs.items():
        assert (sign * steps(model.predict_proba, rows[:20], name, moments)).min() >= 0
    titles = [grid.title for grid in model.predictor.metadata.grids or ()]
    assert ("days from start to end" in titles) == (signs != {"start": 1, "end": 1})


def test_an_arrays_columns_are_named_by_position():
    x = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    y = (x.sum(axis=1) > 0).astype(int)
    model = train(x, labels=y, decreasing=[1], increasing=2)
    before = model.predict_proba(x)[:, 1]
    assert (model.predict_proba(x + np.float32([1, 0, 0]))[:, 1] == before).all()
    assert (model.predict_proba(x + np.float32([0, 1, 0]))[:, 1] >= before).all()


def test_a_column_that_looks_like_an_identifier_is_used():
    rows = tangled(600).assign(id=np.arange(600))
    assert train(rows, "y", terms="linear").predictor.metadata.columns[-1].ignored
    assert not train(rows, "y", terms="linear", increasing="id").predictor.metadata.columns[-1].ignored


@allows("over_memory_limit", "out_of_range")
def test_disk_gives_the_same_model(model, tmp_path):
    rows = tangled()
    for part in range(2):
        rows[1300 * part : 1300 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet")
    streamed = train(tmp_path, "y", memory_limit="300MB", **OPTIONS)
    np.testing.assert_allclose(streamed.predict_proba(rows), model.predict_proba(rows), atol=1e-4)
    assert_obeys(streamed, rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "tier", "increasing": "age"}, "needs two classes, and there are 3"),
        ({"increasing": "age", "decreasing": "age"}, "Choose one"),
        ({"increasing": "city"}, "'city' is read as categorical. If its cells are numbers"),
        ({"increasing": "age", "categorical": "age"}, "'age' is read as categorical"),
        ({"decreasing": "note"}, "'note' is read as text"),
        ({"increasing": "taste"}, "'taste' is read as vector"),
        ({"increasing": "age", "drop": "age"}, "that the model learns from"),
        ({"increasing": "age", "features": "city"}, "that the model learns from"),
        ({"increasing": "member"}, "that the model learns from"),
        ({"increasing": "joined", "time": "joined"}, "that the model learns from"),
        ({"increasing": "agee"}, "'agee'"),
    ],
)
def test_what_cannot_be_constrained_is_refused(options, message):
    with pytest.raises(PolylogitError, match=message):
        train(customers(), **{"label": "member"} | options)


@pytest.mark.parametrize("values", [[False, True], ["no", "yes"]])
def test_booleans_are_refused_with_a_remedy_that_works(values):
    rows = tangled(600)
    flags = (rows["down"] < 1000).astype(int)
    with pytest.raises(PolylogitError, match="Write its two values as 0 and 1"):
        train(rows.assign(flag=np.array(values)[flags]), "y", increasing="flag")
    model = train(rows.assign(flag=flags), "y", increasing="flag", terms="linear")
    assert steps(model.predict_proba, rows[:40], "flag", [False, True]).min() >= 0


@pytest.mark.slow
@allows("out_of_range")
def test_the_summary_inspect_and_the_report_name_the_constraints(command, tmp_path):
    tangled(600).to_csv(data := tmp_path / "rows.csv", index=False)
    out = tmp_path / "model.onnx"
    report = tmp_path / "report.html"
    flags = ["--increasing", "up", "--increasing", "other", "--decreasing", "down"]
    trained = command("train", data, "--label", "y", "--out", out, "--report", report, *flags)
    for text in (trained.stdout, command("inspect", out).stdout, report.read_text()):
        assert "the probability of yes never falls as up or other rises" in text
        assert "the probability of yes never rises as down rises" in text
    named = json.loads(command("inspect", out, "--json").stdout)["settings"]["columns"]
    assert (named["increasing"], named["decreasing"]) == (["up", "other"], ["down"])
    assert_obeys(Model.load(out), tangled(600))


@pytest.mark.slow
@allows("out_of_range")
def test_on_hmda_no_risk_falls_and_auc_is_kept(public_data):
    rows = pd.read_csv(public_data / "hmda" / "hmda.csv")
    ratios = ["pirat", "hirat", "lvrat"]
    model = train(rows, "deny", increasing=ratios)
    assert model.metrics["validation"]["auc"] >= train(rows, "deny").metrics["validation"]["auc"] - 0.005
    assert_obeys(model, rows, dict.fromkeys(ratios, 1), count=len(rows))
