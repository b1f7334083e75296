"""Long serial numbers are identifiers, and long measurements are not."""

import numpy as np
import pandas as pd
import pytest

from polylogit import train
from polylogit.training.column_choice import IDENTIFIER

ROWS = 600


def serials(random, rows):
    def counting(start, gap):
        return start + random.integers(1, gap, rows).cumsum()

    def shuffled(start, gap):
        return random.permutation(counting(start, gap))

    return {
        "loan": shuffled(68_400_000, 900),
        "ticket": counting(100_000, 5000),
        "vertrag": shuffled(1_000_000_000, 50),
        "policy": shuffled(0, 20) + random.choice([2021, 2022, 2023], rows) * 10**8,
        "order": np.where(random.random(rows) < 0.1, np.nan, counting(5_000_000, 30)),
        "claim": shuffled(730_000_000, 99)[np.arange(rows) % (rows * 9 // 10)],
        "card": counting(4_000_000_000_000_000, 1000),
        "Account Number": random.lognormal(16, 1, rows).round(),
        "memberId": np.where(random.random(rows) < 0.1, np.nan, shuffled(20_000, 9)),
    }


def measurements(random, rows):
    moments = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(3e7, size=rows), "s")
    return {
        "income_cents": random.integers(3_000_000, 5_000_000, rows),
        "price": np.sort(random.integers(100_000, 900_000, rows)),
        "number_of_views": random.lognormal(14, 0.8, rows).round(),
        "einwohner": np.sort(50_000 * (1 + random.pareto(1, rows))).round(),
        "wage": random.lognormal(15.5, 0.4, rows).round(),
        "hertz": random.normal(10_000_000, 5000, rows).round(),
        "created": np.sort(random.integers(1_600_000_000, 1_700_000_000, rows)),
        "seen": random.integers(1_700_000_000_000, 1_700_003_600_000, rows),
        "opened": random.integers(900_000_000, 1_300_000_000, rows),
        "when": moments.strftime("%Y%m%d%H%M").astype(int),
        "shop": random.choice(random.integers(10**7, 2 * 10**7, 60), rows),
    }


def identifiers(columns, label):
    frame = pd.DataFrame(columns).assign(other=np.arange(len(label)) % 3, y=label)
    model = train(frame, "y", terms="linear", alpha=0.01, folds=0)
    return {column.name for column in model.predictor.metadata.columns if column.ignored == IDENTIFIER}


@pytest.mark.parametrize("seed", range(3))
def test_serial_numbers_are_told_from_measurements(seed):
    random = np.random.default_rng(seed)
    named = serials(random, ROWS)
    drifting = random.random(ROWS) < np.linspace(0.1, 0.9, ROWS)
    assert identifiers(named | measurements(random, ROWS), drifting) == named.keys()


def test_numbers_that_are_spread_evenly_and_widely_stay_if_they_tell_the_label():
    random = np.random.default_rng(0)
    a, b = random.integers(10**7, 10**8, (2, ROWS))
    assert identifiers({"a": a, "b": b}, random.random(ROWS) < a / 10**8) == {"b"}


def test_the_chunks_do_not_matter(monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 70)
    monkeypatch.setattr("polylogit.training.column_stats._LONG_SAMPLE_ROWS", 300)
    random = np.random.default_rng(0)
    named = serials(random, ROWS)
    assert identifiers(named | measurements(random, ROWS), random.random(ROWS) < 0.5) == named.keys()


def test_a_serial_number_is_no_reason_code_unless_it_is_named_a_number():
    random = np.random.default_rng(0)
    rate = random.normal(size=ROWS)
    frame = pd.DataFrame({"loan": serials(random, ROWS)["order"], "rate": rate})
    frame["y"] = rate > random.logistic(size=ROWS)

    def reasons(**options):
        explanations = train(frame, "y", terms="linear", **options).explain(frame, toward=True)
        return {each["feature"] for row in explanations for each in row["contributions"]}

    assert reasons() == {"rate"}
    assert reasons(numeric="loan") == {"rate", "loan"}
