import numpy as np
import pandas as pd
import pytest

from polylogit import PolylogitWarning, train


def draw(rows, seed):
    """Loans, of which about one in twenty is `bad`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "rate": random.normal(12, 4, rows).round(2),
            "income": random.integers(20, 960, rows),
            "owner": (random.random(rows) < 0.2).astype(int),
            "grade": random.choice(["A", "B", "C"], rows),
        }
    )
    log_odds = -3.3 + 0.2 * (frame["rate"] - 12) - frame["income"] / 2000 + 0.5 * (frame["grade"] == "C")
    return frame.assign(status=np.where(log_odds > random.logistic(size=rows), "bad", "good"))


@pytest.fixture(scope="session")
def loans():
    return draw(6000, 0)


@pytest.fixture(scope="session")
def new_loans():
    return draw(4000, 1)


@pytest.fixture(scope="session")
def plain(loans):
    """With no costs, it answers `good` for every loan."""
    with pytest.warns(PolylogitWarning, match="The labels are no better|The model never predicts"):
        return train(loans, "status")


@pytest.fixture(scope="session")
def costly(loans):
    return train(loans, "status", positive="bad", cost={"bad": 10})
