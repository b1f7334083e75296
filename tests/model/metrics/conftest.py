import numpy as np
import pandas as pd
import pytest

from polylogit import train

TOPICS = [["card", "lost", "stolen"], ["refund", "money", "back"], ["app", "crash", "login"]]
FILLER = ["please", "my", "the", "help", "today", "with", "about", "again"]


def draw(rows, seed):
    """A table with a column of every kind, missing cells, and a label `y` of three noisy classes."""
    random = np.random.default_rng(seed)
    y = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    noisy = lambda: np.where(random.random(rows) < 0.6, random.integers(3, size=rows), y)  # noqa: E731
    return pd.DataFrame(
        {
            "size": (y + random.normal(size=rows)).round(1),
            "colour": np.array(["red", "green", "blue"])[noisy()],
            "patchy": np.where(random.random(rows) < 0.1 + 0.1 * y, np.nan, random.normal(size=rows)),
            "shape": pd.Series(np.array(["round", "flat", "long"])[noisy()]).mask(random.random(rows) < 0.1),
            "stamp": 1.7e9 + 50 * (y + 2 * random.normal(size=rows)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=rows), "D"),
            "shop": [f"s{3 * n + k}" for n, k in zip(random.integers(50, size=rows), noisy(), strict=True)],
            "one": 1.0,
            "note": [" ".join(random.choice(TOPICS[topic] + FILLER, 5)) for topic in noisy()],
            "place": random.normal(size=(rows, 3)).tolist(),
            "y": np.array(["a", "b", "c"])[y],
        }
    )


@pytest.fixture(scope="session")
def table():
    return draw


@pytest.fixture(scope="session")
def everything():
    return train(draw(3000, 0), "y", alpha=1e-3)


@pytest.fixture(scope="session")
def everything_file(everything, tmp_path_factory):
    everything.save(path := tmp_path_factory.mktemp("trust") / "everything.onnx")
    return path


@pytest.fixture(scope="session")
def adult(public_data):
    return train(public_data / "adult/adult.data", -1, alpha=1e-4)
