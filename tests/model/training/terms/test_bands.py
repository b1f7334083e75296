"""The bands of curves, against statsmodels, SciPy and known curves."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import norm

from polylogit import Model, train
from polylogit.errors import ModelFileError, PolylogitWarning
from polylogit.runtime.inspection import Inspection
from polylogit.training import bands
from tests.support.tables import bent


def curves(model, reference=None):
    return {each["axes"][0]: each for each in Inspection(model.predictor, reference).document()["curves"]}


def errors(curve):
    return (np.array(curve["ci_high"]) - curve["ci_low"]) / (2 * norm.ppf(0.975))


def steps(rows, classes=2):
    """Each of x's five values has its own effect, which so many rows tell without any prior."""
    random = np.random.default_rng(0)
    x = random.choice(5, rows, p=[0.1, 0.3, 0.3, 0.25, 0.05])
    logits = np.array([[0, 0, 0, 0, 0], [1.5, -1, 1, -1.5, 1], [-1, 0.5, 1.5, -1, 0]])[:classes, x].T
    other = x + random.normal(size=rows) / 2
    logits[:, 1] += other / 2 - 1
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame({"x": x, "other": np.where(other > 2, "high", "low"), "y": y})


def design(rows):
    """The terms, and what turns their weights into the centred curve of x."""
    terms = np.column_stack([np.eye(5)[rows.x], rows.other == "high"])
    shares = np.average(terms[:, :5], axis=0, weights=rows.get("w"))
    return terms, np.column_stack([np.eye(5) - shares, np.zeros(5)])


@pytest.mark.parametrize("weighted", [False, True])
def test_two_classes_have_the_errors_of_statsmodels(weighted):
    rows = steps(20_000)
    if weighted:
        rows["w"] = np.where(rows.x == 2, 3.0, 1.0) * np.random.default_rng(1).exponential(size=len(rows))
    model = train(rows, "y", terms="curves", numeric="x", weight="w" if weighted else None)
    terms, centring = design(rows)
    fit = sm.GLM(rows.y, terms, sm.families.Binomial(), var_weights=rows.get("w"))
    covariance = fit.fit(cov_type="HC0" if weighted else "nonrobust").cov_params().to_numpy()
    ratios = errors(curves(model)["x"])[0] / np.sqrt(np.diag(centring @ covariance @ centring.T))
    assert ratios.min() > 0.93
    assert ratios.max() < (1.5 if weighted else 1.03)


def test_three_classes_have_about_the_errors_of_statsmodels():
    rows = steps(20_000, classes=3)
    terms, centring = design(rows)
    covariance = sm.MNLogit(rows.y.to_numpy(), terms).fit(disp=False).cov_params()
    contrasts = np.kron((np.eye(3) - 1 / 3)[:, 1:], centring)
    expected = np.sqrt(np.diag(contrasts @ covariance @ contrasts.T)).reshape(3, 5)
    model = train(rows, "y", terms="curves", numeric="x")
    assert_allclose(errors(curves(model)["x"]), expected, rtol=0.25)
    assert "ci_low" not in curves(model, reference=0)["x"]


def test_copies_and_the_scale_of_weights_do_not_narrow_a_band():
    rows = bent(1500).drop(columns=["b", "c", "plan"])
    once = errors(curves(train(rows, "y", terms="curves"))["wave"])
    heavy = errors(curves(train(rows.assign(w=1000), "y", terms="curves", weight="w"))["wave"])
    copied = errors(curves(train(pd.concat([rows] * 6), "y", terms="curves"))["wave"])
    assert_allclose(heavy, once, rtol=0.02)
    assert np.median(copied) == pytest.approx(np.median(once), rel=0.25)


@pytest.mark.slow
def test_groups_count_in_a_table_far_larger_than_the_sample():
    rows = steps(15_000).assign(person=np.arange(15_000))
    once = errors(curves(train(rows.drop(columns="person"), "y", terms="curves", numeric="x"))["x"])
    grouped = train(pd.concat([rows] * 12), "y", terms="curves", numeric="x", group="person")
    assert_allclose(errors(curves(grouped)["x"]), once, rtol=0.12)


@pytest.mark.filterwarnings("ignore:Memory peaked")
def test_rows_on_disk_give_the_same_bands(tmp_path):
    rows = bent(12_000)
    for part in range(3):
        rows[4000 * part : 4000 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    held = curves(train(rows, "y", terms="curves"))
    streamed = curves(train(tmp_path, "y", terms="curves", memory_limit="1MB"))
    assert_allclose(errors(streamed["wave"]), errors(held["wave"]), rtol=0.02)


@pytest.mark.parametrize("factor", [-1, np.nan])
def test_bands_that_fail_do_not_cost_the_model(monkeypatch, factor):
    precision = bands._precision
    monkeypatch.setattr(bands, "_precision", lambda *arguments: factor * precision(*arguments))
    with pytest.warns(PolylogitWarning, match="The curves have no bands"):
        model = train(steps(3000), "y", terms="curves", numeric="x")
    assert "ci_low" not in curves(model)["x"]


def test_many_curves_do_not_widen_each_others_bands(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 12))
    rows = pd.DataFrame(x).assign(y=np.sin(4 * x).sum(axis=1) / 2 > random.logistic(size=len(x)))

    def typical_error():
        return np.median([errors(each) for each in curves(train(rows, "y", terms="curves")).values()])

    from_all_rows = typical_error()
    # In the proportions of a table with 128 curves.
    monkeypatch.setattr(bands, "MAX_DIRECTIONS", bands.MAX_DIRECTIONS // 12)
    monkeypatch.setattr(bands, "MAX_BAND_ROWS", bands.MAX_BAND_ROWS // 12)
    assert typical_error() == pytest.approx(from_all_rows, rel=0.1)


def with_errors(model, path, value):
    graph = onnx.load_from_string(model.predictor.content)
    document = json.loads(graph.metadata_props[0].value) | {"curve_errors": value}
    graph.metadata_props[0].value = json.dumps(document)
    onnx.save(graph, path)
    return Model.load(path)


def test_a_file_without_errors_has_no_band_and_wrong_ones_are_refused(curved, tmp_path):
    bare = with_errors(curved, tmp_path / "m.onnx", None)
    assert curves(bare)["wave"].keys() == curves(curved)["wave"].keys() - {"ci_low", "ci_high"}
    stored = curved.predictor.metadata.curve_errors
    for wrong in (stored[1:], [[own[1:]] for [own] in stored], [[[-1, *own[1:]]] for [own] in stored]):
        with pytest.raises(ModelFileError, match="damaged at curve_errors"):
            with_errors(curved, tmp_path / "m.onnx", wrong)


TRUE_CURVES = {"wave": lambda x: np.sin(2 * x), "income": np.log, "twin": lambda x: 0.5 * x}


def coverage(seed, case, size=2000):
    """The share of the knots at which the band holds the true curve, less its mean over the rows."""
    random = np.random.default_rng(seed)
    wave = random.normal(size=size)
    twin = 0.8 * wave + 0.6 * random.normal(size=size)
    rows = pd.DataFrame({"wave": wave, "twin": twin, "income": random.lognormal(0, 0.7, size)})
    scales = np.array([0, 1, -0.7, 0.3][: 4 if case == "classes" else 2])
    logits = np.outer(sum(curve(rows[name]) for name, curve in TRUE_CURVES.items()), scales)
    logits[:, 1] -= 3 * (case == "balanced")
    options = {"class_weight": "balanced"} if case == "balanced" else {}
    if case == "weights":
        rows["w"] = random.lognormal(0, 0.7, size) * np.where(wave > 0, 3, 1)
        options["weight"] = "w"
    if case == "groups":
        rows["person"] = np.arange(size)
        options["group"] = "person"
    rows["y"] = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    if case in ("copies", "groups"):
        rows = rows.loc[rows.index.repeat(random.integers(1, 8, size))]
    scales = scales - scales.mean() if case == "classes" else scales[1:]
    held = []
    for name, curve in curves(train(rows, "y", **options)).items():
        true = TRUE_CURVES[name](np.array(curve["cells"][0], float))
        true = np.outer(scales, true - true @ curve["shares"])
        held += ((curve["ci_low"] <= true) & (true <= curve["ci_high"])).ravel().tolist()
    return held


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "classes", "weights", "balanced", "copies", "groups"])
def test_bands_hold_a_known_curve_about_as_often_as_they_say(case):
    held = [each for seed in range(12) for each in coverage(seed, case)]
    assert 0.88 < np.mean(held) < 0.995
