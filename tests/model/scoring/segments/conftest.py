import numpy as np
import pandas as pd
import pytest

from polylogit import train


@pytest.fixture(scope="session")
def loans():
    """The label follows `income` and `rate`. The loans of 2021 go bad far more often."""
    random, rows = np.random.default_rng(0), 3000
    frame = pd.DataFrame({"income": random.lognormal(10, 1, rows).round(), "rate": random.normal(size=rows)})
    frame["region"] = random.choice(
        ["north", "south", "west", "isle", "reef"], rows, p=[0.5, 0.3, 0.192, 0.004, 0.004]
    )
    frame["region"] = frame["region"].mask(random.random(rows) < 0.05)
    frame["issued"] = pd.Timestamp("2017-01-01") + pd.to_timedelta(random.integers(6 * 365, size=rows), "D")
    frame["year"] = frame["issued"].dt.year
    odds = 9 - np.log(frame["income"]) + frame["rate"] + 2 * (frame["year"] == 2021)
    return frame.assign(outcome=np.where(odds + random.logistic(size=rows) > 0, "unpaid", "paid"))


@pytest.fixture(scope="session")
def model(loans):
    return train(loans[["income", "rate", "outcome"]], "outcome", alpha=0.01)
