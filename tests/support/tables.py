"""Seeded tables for the tests."""

import numpy as np
import pandas as pd

WORDS = {"gold": "premium lounge fast", "silver": "normal seat window", "bronze": "cheap late tickets"}


def customers(rows=200, seed=0):
    """A column of every kind, some with missing cells, and a `tier` that depends on most of them."""
    random = np.random.default_rng(seed)
    place = random.integers(3, size=rows)
    tier = np.array(list(WORDS))[place]
    noisy = np.where(random.random(rows) < 0.5, tier, random.choice(list(WORDS), rows))
    return pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "age": np.where(
                random.random(rows) < 0.1, np.nan, (random.normal(40, 9, rows) + 4 * place).round(1)
            ),
            "city": random.choice(np.array(["Paris", "Zürich", "São Paulo", None]), rows),
            "member": random.random(rows) < 0.3 + 0.2 * place,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D"),
            "note": [f"{WORDS[name]} trip number {random.integers(60)}" for name in noisy],
            "taste": (random.normal(size=(rows, 3)) + 0.5 * place[:, None]).round(3).tolist(),
            "country": "CH",
            "tier": tier,
        }
    )


def numbers(rows=120, columns=3, classes=3, seed=0):
    """Complete numeric columns x0, x1, ... and a label `y`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    y = (x @ random.normal(size=(columns, classes)) + random.gumbel(size=(rows, classes))).argmax(axis=1)
    return pd.DataFrame(x, columns=[f"x{place}" for place in range(columns)]).assign(y=y)


def bent_log_odds(rows):
    """Of `yes`: a wave in `wave`, a saddle in `a` and `b`, and a slope in `c` that turns with the `plan`."""
    turned = np.where(rows["plan"] == "basic", 1.5, -1.5) * rows["c"]
    return (1.5 * np.sin(2 * rows["wave"]) + 1.5 * rows["a"] * rows["b"] + turned).to_numpy()


def bent(rows=3000, seed=0):
    """A label `y` that no linear model can predict, and a column of `noise`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 5)).round(3), columns=["wave", "a", "b", "c", "noise"])
    frame["plan"] = random.choice(["basic", "plus", "max"], rows, p=[0.5, 0.3, 0.2])
    return frame.assign(y=np.where(bent_log_odds(frame) > random.logistic(size=rows), "yes", "no"))


def bent_and_mixed(rows=3000, seed=0):
    """`bent`, where the wave is a date of birth and some cells are missing, with a text and a third class."""
    frame, random = bent(rows, seed), np.random.default_rng([seed, 1])
    is_third = random.random(rows) < np.where(frame["noise"].abs() > 1.3, 0.8, 0.03)
    days = pd.Timestamp("1990-01-01") + pd.to_timedelta((2000 * frame["wave"]).round(), "D")
    return frame.rename(columns={"noise": "far"}).assign(
        wave=days.dt.strftime("%Y-%m-%d"),
        a=frame["a"].mask(random.random(rows) < 0.05),
        plan=frame["plan"].mask(random.random(rows) < 0.05),
        note=[
            f"{'late' if third else 'good'} trip number {random.integers(20)} today"
            for third in is_third ^ (random.random(rows) < 0.3)
        ],
        y=np.where(is_third, "maybe", frame["y"]),
    )
