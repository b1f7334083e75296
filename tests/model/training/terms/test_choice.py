"""`--terms` on made-up tables whose true log-odds are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import PolylogitError, train
from polylogit.training.terms import search, search_sample
from tests.support.tables import bent, bent_log_odds, numbers
from tests.support.warning_filters import allows


def least_log_loss(rows, shift=0):
    log_odds = bent_log_odds(rows) + shift
    return np.logaddexp(0, np.where(rows["y"] == "yes", -log_odds, log_odds)).mean()


def names(model):
    return [grid.name for grid in model.predictor.metadata.grids or ()]


def test_it_finds_the_true_pairs_and_comes_near_the_true_log_loss(curved):
    ranked = [each.feature for each in curved.predictor.metadata.importance]
    assert set(ranked[:3]) == {"wave", "a × b", "c × plan"}
    assert curved.metrics["test"]["log_loss"] < 1.06 * least_log_loss(bent(5000, seed=1))


def test_validation_and_sets_hold_on_new_rows(curved):
    assert curved.metrics["validation"]["log_loss"] == pytest.approx(
        curved.metrics["test"]["log_loss"], abs=0.04
    )
    rows = bent(5000, seed=1)
    sets = curved.predict_sets(rows, coverage=0.9)
    assert np.mean([y in each for y, each in zip(rows["y"], sets, strict=True)]) == pytest.approx(
        0.9, abs=0.025
    )


def test_curves_alone_make_no_pair():
    assert sorted(names(train(bent(), "y", terms="curves"))) == ["a", "b", "c", "noise", "wave"]


def test_a_linear_fit_says_when_curves_would_help_and_only_then():
    model = train(bent(), "y", terms="linear")
    assert model.metrics["notes"] == ["Curves would likely help, above all for 'wave'. Try --terms auto."]
    assert names(model) == []
    assert "notes" not in train(numbers(3000, columns=10), "y", terms="linear").metrics


@allows("model_no_better")
def test_held_out_rows_take_no_part_in_choosing_what_they_judge():
    # The latest fifth is held out. Were it looked at, its pair would be found, and would score well on it.
    rows = bent().assign(when=range(3000))
    random = np.random.default_rng(0)
    rows["y"] = np.where(
        rows["when"] < 2400, rows["wave"] ** 2 > random.exponential(size=3000), rows["a"] * rows["b"] > 0
    )
    model = train(rows, "y", terms="auto", time="when")
    assert model.metrics["validated_on"] == "the latest fifth of the rows, by 'when'"
    assert model.metrics["validation"]["log_loss"] > np.log(2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
@allows("model_no_better")
def test_shuffled_labels_validate_no_better_than_the_majority(seed):
    rows = numbers(3000, columns=20, classes=2, seed=seed)
    rows["y"] = np.random.default_rng(seed).permutation(rows["y"])
    share = rows["y"].mean()
    majority = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert train(rows, "y", terms="auto").metrics["validation"]["log_loss"] > majority - 0.002


@pytest.mark.slow
def test_rows_that_repeat_within_groups_are_neither_learnt_by_heart_nor_flatter():
    rows = bent(200).assign(person=range(200))
    model = train(rows.loc[rows.index.repeat(15)], "y", terms="auto", group="person", test=bent(seed=1))
    assert model.metrics["test"]["log_loss"] < 0.62  # a linear model has 0.69
    assert model.metrics["validation"]["log_loss"] > 0.45  # which is the best possible


def test_weights_decide_the_fit_and_their_scale_does_not(curved):
    rows, test = bent(), bent(500, seed=1)
    scaled = train(rows.assign(w=1e6), "y", terms="auto", weight="w")
    assert_allclose(scaled.predict_proba(test), curved.predict_proba(test), atol=1e-3)
    opposite = bent(seed=2).assign(y=lambda frame: frame["y"].map({"yes": "no", "no": "yes"}), w=1e-4)
    model = train(pd.concat([rows.assign(w=1.0), opposite]), "y", terms="auto", weight="w", test=test)
    assert model.metrics["test"]["log_loss"] < 1.1 * least_log_loss(test)


def test_a_rare_class_keeps_its_rows_in_the_sample_and_its_share_in_the_model(monkeypatch):
    monkeypatch.setattr(search_sample, "MAX_ROWS", 2000)
    rows = bent(80_000)
    rows = rows[(rows["y"] == "no") | (np.random.default_rng(1).random(len(rows)) < 0.03)]
    model = train(rows[::2], "y", terms="auto", test=rows[1::2])
    assert model.metrics["test"]["log_loss"] < 1.08 * least_log_loss(rows[1::2], np.log(0.03))
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx((rows["y"] == "yes").mean(), rel=0.1)


@pytest.mark.filterwarnings("ignore:Memory peaked")
def test_rows_in_several_files_on_disk_give_the_same_model(curved, tmp_path):
    for part in range(3):
        bent()[1000 * part : 1000 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    model, test = train(tmp_path, "y", terms="auto", memory_limit="300MB"), bent(500, seed=1)
    assert model.predictor.metadata.grids == curved.predictor.metadata.grids
    assert_allclose(model.predict_proba(test), curved.predict_proba(test), atol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1e-42, 0), (1e20, 0), (1e6, 1.7e9)])
@pytest.mark.slow
def test_a_column_may_have_any_units(scale, shift):
    rows = bent().assign(wave=lambda frame: frame["wave"] * scale + shift)
    assert train(rows, "y", terms="auto").metrics["validation"]["log_loss"] < 0.48


def test_a_wide_table_is_capped_at_its_best_columns_and_says_so(monkeypatch):
    monkeypatch.setattr(search, "MAX_CURVES", 4)
    monkeypatch.setattr(search, "MAX_SCREENED", 3)
    rows = numbers(3000, columns=10)
    log_odds = rows["x7"] ** 2 + rows["x8"] + rows["x9"] + 2 * rows["x8"] * rows["x9"]
    model = train(rows.assign(y=log_odds > np.random.default_rng(0).logistic(size=3000)), "y", terms="auto")
    assert {"x7", "x8 × x9"} <= set(names(model))
    assert model.metrics["notes"] == [
        "Curves were capped at the 4 most promising of 10 columns.",
        "Screening for pairs was capped at the 3 most important of 10 columns.",
    ]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (bent(300)[["plan", "y"]], "no column can have a curve"),
        (bent(5).drop(columns="plan"), "too few rows"),
        (numbers(40, columns=130), "more columns than rows"),
        (numbers(300), "no further term did better"),
    ],
)
@allows("class_never_predicted", "model_no_better")
def test_where_nothing_helps_it_is_the_linear_model_and_says_why(rows, reason):
    model = train(rows, "y", terms="auto")
    assert reason in model.metrics["notes"][0]
    assert names(model) == []
    assert_allclose(model.predict_proba(rows), train(rows, "y", terms="linear").predict_proba(rows))


def test_a_column_too_narrow_for_float32_is_named():
    rows = bent().assign(wave=lambda frame: 1.7e9 + 1e3 * frame["wave"])
    assert "apart: 'wave'" in train(rows, "y", terms="auto").metrics["notes"][0]


@pytest.mark.parametrize("option", ["group", "time"])
def test_two_groups_or_times_are_enough(option):
    model = train(bent().assign(year=[2020, 2021] * 1500), "y", terms="auto", **{option: "year"})
    assert model.metrics["validation"]["log_loss"] < 0.5


def test_folds_and_alpha_are_honoured():
    assert train(bent(1000), "y", terms="auto", folds=2).metrics["validated_on"] == "2-fold cross-validation"
    model = train(bent(1000), "y", terms="auto", folds=0, alpha=0.02)
    assert (model.metrics["validation"], model.metrics["alpha"]) == (None, 0.02)
    assert "a × b" in names(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "cannot combine with alpha=0"),
        ({"l1_ratio": 0.5}, "cannot combine with l1_ratio="),
        ({"intercept": False}, "cannot combine with intercept=False"),
        ({"solver": "gradient"}, "cannot combine with solver='gradient'"),
        ({"terms": "trees"}, "must be linear, curves or auto"),
    ],
)
def test_an_option_that_cannot_combine_says_so(options, message):
    with pytest.raises(PolylogitError, match=message):
        train(bent(100), "y", **{"terms": "auto"} | options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*was not seen in training")
@pytest.mark.parametrize(
    ("name", "label", "accuracy", "log_loss"),
    [("adult", "y", 0.87, 0.2723), ("churn", "churn", 0.945, 0.16), ("letter", "letter", 0.95, 0.135)],
)
def test_public_tables(public_data, name, label, accuracy, log_loss):
    training, test = (public_data / f"tables/{name}-{part}.csv.gz" for part in ("train", "test"))
    figures = train(training, label, terms="auto", test=test).metrics["test"]
    assert figures["accuracy"] >= accuracy
    assert figures["log_loss"] <= log_loss
