import numpy as np
import pandas as pd
import pytest

from tests.model.fit.conftest import problem  # noqa: F401  (a fixture, for the estimator's tests)


@pytest.fixture(scope="session")
def loans():
    """Numbers, strings, dates, categories and missing cells, under an index that is out of order."""
    random = np.random.default_rng(0)
    rows = 300
    frame = pd.DataFrame(
        {
            "rate": random.normal(5, 2, rows),
            "purpose": random.choice(["car", "home", "study"], rows),
            "signed": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 365, rows), "D"),
            "grade": pd.Categorical(random.choice([1, 2, 3], rows)),
            "income": random.normal(50, 10, rows),
        }
    )
    score = frame["rate"] + 2 * (frame["purpose"] == "car") + random.logistic(size=rows)
    frame["status"] = np.where(score > 6, "bad", "good")
    frame["income"] = frame["income"].mask(random.random(rows) < 0.1)
    frame["purpose"] = frame["purpose"].mask(random.random(rows) < 0.1)
    return frame.set_axis(random.permutation(rows) + 1000)


@pytest.fixture
def X(loans):
    return loans.drop(columns="status")


@pytest.fixture
def y(loans):
    return loans["status"]
