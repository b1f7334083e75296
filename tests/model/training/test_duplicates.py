"""Rows that were copied fall in one fold, and rows that repeat by nature are dealt as any others."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from polylogit import SoftmaxRegression, train
from polylogit.fit.chunk import Chunk
from polylogit.fit.folds import plan_folds
from polylogit.fit.settings import FitSettings
from polylogit.rows.local import LocalRows
from polylogit.schema.batches import ValidatedBatch
from polylogit.training.duplicates import RepeatSample, first_copies, row_hashes
from tests.support.tables import numbers
from tests.support.warning_filters import allows

TOGETHER = "with the copies of a row kept together"


def noise(rows=100, columns=60, seed=0):
    """A label that cannot be predicted, and enough columns to learn it by heart."""
    frame = numbers(rows, columns, seed=seed)
    return frame.assign(y=np.random.default_rng([seed, 1]).integers(2, size=rows))


def categories(rows, levels, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({f"c{at}": random.integers(count, size=rows) for at, count in enumerate(levels)})
    log_odds = sum(random.normal(size=count)[frame[f"c{at}"]] for at, count in enumerate(levels))
    return frame.map("level {}".format).assign(y=log_odds > random.logistic(size=rows))


def oversampled(rows):
    return pd.concat([rows, rows[rows["y"] == 1].sample(100, replace=True, random_state=0)])


def joined(rows):
    """Each copy has a number of its own."""
    return rows.loc[rows.index.repeat(3)].assign(line=range(3 * len(rows)))


@pytest.mark.parametrize("copied", [lambda rows: pd.concat([rows] * 5), oversampled, joined])
@allows("class_never_predicted", "model_no_better")
def test_copies_do_not_flatter(copied):
    metrics = train(copied(noise()), "y", terms="linear").metrics
    assert TOGETHER in metrics["validated_on"]
    assert metrics["validation"]["log_loss"] > 0.9 * metrics["validation"]["majority_log_loss"]


@allows("model_no_better")
def test_copies_do_not_mislead_the_search():
    model = train(pd.concat([noise(150, 6)] * 4), "y", test=noise(2000, 6, seed=1))
    assert model.metrics["validation"]["log_loss"] > 0.66
    assert model.metrics["test"]["log_loss"] < 0.72


def orders(seed, follows_customer=True):
    """Each of 200 customers' numbers, on five orders in no order."""
    random = np.random.default_rng(seed)
    rows = pd.concat([noise(200, 5, seed)] * 5).sample(frac=1, random_state=seed)
    rows = rows.assign(amount=random.exponential(size=1000), items=random.integers(3, size=1000))
    return (
        rows if follows_customer else rows.assign(y=rows["amount"] + rows["x0"] > random.logistic(size=1000))
    )


@allows("model_no_better")
def test_a_customers_label_is_not_learnt_by_heart_from_their_orders():
    metrics = train(orders(0), "y", test=orders(1)).metrics
    assert metrics["validation"]["log_loss"] > 0.66
    assert metrics["test"]["log_loss"] < 0.72
    assert "as after a join" in metrics["notes"][0]


def test_orders_with_labels_of_their_own_are_not_grouped():
    assert TOGETHER not in train(orders(0, follows_customer=False), "y").metrics["validated_on"]


@allows("class_never_predicted", "labels_no_better", "model_no_better")
def test_copied_texts_do_not_flatter():
    random = np.random.default_rng(0)
    texts = [" ".join(f"word{word}" for word in random.integers(300, size=6)) for _ in range(150)]
    rows = pd.DataFrame({"text": texts, "y": random.integers(2, size=150)})
    assert train(pd.concat([rows] * 2), "y", terms="linear").metrics["validation"]["accuracy"] < 0.65
    assert TOGETHER in train(oversampled(rows), "y", terms="linear").metrics["validated_on"]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_estimator_is_no_surer_for_copies(form):
    rows = pd.concat([noise()] * 4)
    model = SoftmaxRegression(alpha="auto").fit(form(rows.drop(columns="y").to_numpy()), rows["y"])
    new = noise(500, seed=1)
    probabilities = model.predict_proba(form(new.drop(columns="y").to_numpy()))
    assert -np.log(probabilities[np.arange(500), new["y"]]).mean() < 0.75


def people():
    own = [f"secret{at}" for at in range(100)]
    return noise(100, 3).assign(
        number=range(100),
        email=[f"{name}@example.org" for name in own[:60]] + ["desk", "shop"] * 20,
        note=[f"call {name} {day}" for name, day in zip(own, ["today", "later"] * 50, strict=True)],
    )


@pytest.mark.parametrize("copied", [lambda rows: pd.concat([rows] * 2), oversampled, joined])
@allows("labels_no_better")
def test_a_copied_row_keeps_its_values_to_itself(copied, monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 70)
    rows = people()
    model = train(copied(rows), "y", terms="linear", categorical="email")
    assert b"secret" not in model.predictor.content
    assert [field.name for field in model.predictor.schema.used] == [*rows.columns[:3], "email", "note"]


@pytest.mark.filterwarnings("ignore:The label follows from one column")
def test_a_shop_that_is_always_in_its_town_keeps_its_level():
    shop = np.random.default_rng(0).integers(100, size=1000)
    rows = pd.DataFrame({"shop": shop, "town": shop % 31, "kind": shop % 17}).map("n{}".format)
    rows["y"] = shop % 2
    assert (train(rows, "y", terms="linear", alpha=1e-3).predict(rows) == rows["y"]).mean() > 0.98


@pytest.mark.parametrize("rows_a_pass", [7, 1000])
def test_each_first_copy_is_found_in_any_number_of_passes(rows_a_pass, monkeypatch):
    monkeypatch.setattr("polylogit.training.duplicates.ROWS_PER_PASS", rows_a_pass)
    random = np.random.default_rng(0)
    groups = random.choice(random.integers(2**64, size=30, dtype=np.uint64), 100)
    parts = np.split(groups, [13, 13, 60])
    chunks = [Chunk(np.empty((len(own), 0)), None, own, key=(at,), group=own) for at, own in enumerate(parts)]
    firsts = first_copies(LocalRows.of(chunks), 100)
    found = np.concatenate([np.unpackbits(firsts[chunk.key], count=len(chunk)) for chunk in chunks])
    assert found.tolist() == (~pd.Series(groups).duplicated()).tolist()


def with_states(rows):
    """Columns that follow from the first, so that rows repeat far more than their frequencies explain."""
    city = rows["c0"].str.removeprefix("level ").astype(int)
    return rows.assign(state=(city % 40).map("s{}".format), people=city * 1000, height=city * 7 % 101)


@pytest.mark.parametrize(
    "rows",
    [
        categories(2000, [3, 2, 4]),
        categories(1000, [6, 5, 4, 4, 3]),
        with_states(categories(1000, [100])),
        with_states(categories(300, [30])).assign(y=lambda rows: rows["height"] > 50),
    ],
)
@pytest.mark.filterwarnings("ignore:The label follows from one column")
def test_rows_that_repeat_by_nature_are_not_grouped(rows):
    assert train(rows, "y", terms="linear").metrics["validated_on"] == "5-fold cross-validation"


def test_a_series_of_like_rows_among_others_is_not_grouped():
    random = np.random.default_rng(0)
    titles = [" ".join(f"word{word}" for word in random.integers(300, size=4)) for _ in range(200)]
    others = pd.DataFrame({"title": titles, "year": random.integers(4, size=200), "y": [0, 1] * 100})
    series = pd.DataFrame({"title": "with no title", "year": np.arange(4).repeat(50)})
    rows = pd.concat([others, others[:10], series.assign(y=series["year"] % 2)])
    assert train(rows, "y", terms="linear").metrics["validated_on"] == "5-fold cross-validation"


@pytest.mark.parametrize("name", ["p{}", "shop number{} limited"])
@pytest.mark.filterwarnings("ignore:The label follows from one column")
def test_payees_that_repeat_with_their_town_are_still_learnt(name):
    random = np.random.default_rng(0)
    payees = random.integers(150, size=1500)
    rows = pd.DataFrame({"payee": map(name.format, payees), "town": [f"t{each % 41}" for each in payees]})
    metrics = train(rows.assign(y=random.integers(4, size=150)[payees]), "y", terms="linear").metrics
    assert metrics["validation"]["accuracy"] > 0.95


def test_a_class_of_one_repeated_row_stays_in_every_training_fold():
    groups = np.append(np.arange(100).repeat(3), [100] * 30).astype(np.uint64)
    labels = np.append(groups[:300] % 2, [2] * 30).astype(int)
    chunk = Chunk(np.empty((330, 0)), None, labels, group=groups, copies=True)
    folds = plan_folds(LocalRows.of([chunk]), 3, FitSettings()).assign(chunk)
    assert (folds[:300].reshape(100, 3) == folds[:300:3, None]).all()
    assert np.bincount(folds[300:]).tolist() == [6] * 5


def test_copies_still_count_in_the_fit():
    rows = numbers(150, classes=2)
    copied = train(pd.concat([rows, rows[:75]]), "y", alpha=0)
    weighted = train(rows.assign(w=[2] * 75 + [1] * 75), "y", alpha=0, weight="w")
    assert TOGETHER in copied.metrics["validated_on"]
    for key in ("estimate", "std_error"):
        assert_allclose(*([each[key] for each in model.coefficients()] for model in (copied, weighted)), 1e-6)


@pytest.mark.filterwarnings("ignore:Memory peaked")
def test_copies_in_other_files_are_found_from_disk(tmp_path):
    rows = noise(100, 10).round(3)
    for part in range(3):
        rows.to_csv(tmp_path / f"{part}.csv", index=False)
    from_disk = train(tmp_path, "y", terms="linear", memory_limit="300MB").metrics
    assert TOGETHER in from_disk["validated_on"]
    from_memory = train(pd.concat([rows] * 3), "y", terms="linear").metrics
    assert from_disk["validation"] == pytest.approx(from_memory["validation"], rel=1e-4)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.text("ab", max_size=2)), min_size=2))
def test_rows_share_a_hash_only_if_they_are_equal_however_they_are_cut(cells):
    values, codes, texts = zip(*cells, strict=True)
    rows = ValidatedBatch(np.array(values, float)[:, None], True, np.array(codes)[:, None], [list(texts)])
    hashes = row_hashes(rows).tolist()
    assert len(set(hashes)) == len(set(cells)) == len(set(zip(hashes, cells, strict=True)))
    labels = np.zeros(len(rows), int)
    halves = RepeatSample.of(rows[:1], labels[:1]) + RepeatSample.of(rows[1:], labels[1:])
    assert halves.counts.tolist() == [hashes.count(each) for each in sorted(set(hashes))]


@pytest.mark.slow
def test_attrition_four_times_over(public_data):
    rows = pd.read_csv(public_data / "tables/attrition-train.csv.gz")
    test = public_data / "tables/attrition-test.csv.gz"
    plain = train(rows, "Attrition", test=test).metrics
    copied = train(pd.concat([rows] * 4), "Attrition", test=test).metrics
    assert copied["test"]["log_loss"] <= 1.05 * plain["test"]["log_loss"]
    assert copied["validation"]["log_loss"] >= 0.9 * copied["test"]["log_loss"]


@pytest.mark.slow
def test_tates_series_of_prints_validate_as_they_test(public_data):
    rows = pd.read_csv(public_data / "tate/tate.csv").sample(frac=1, random_state=0)
    metrics = train(rows[:800], "artist", test=rows[800:]).metrics
    assert metrics["test"]["log_loss"] < 0.25
    assert metrics["validation"]["accuracy"] == pytest.approx(metrics["test"]["accuracy"], abs=0.05)
