import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def frame():
    """Three classes that depend on numbers, a category and some text."""
    random, rows = np.random.default_rng(0), 12_000
    x = random.normal(size=(rows, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 0]
    shop, mood = random.integers(3, size=(2, rows))
    logits = x[:, :1] * [1, 0, -1] + np.eye(3)[shop] + np.eye(3)[mood] + random.gumbel(size=(rows, 3))
    words = random.choice(["late", "box", "price", "again", "please", "why", "today", "refund"], (rows, 5))
    table = pd.DataFrame(x.round(4), columns=list("abcd"))
    table["d"] = table["d"].mask(random.random(rows) < 0.05)
    table["shop"] = np.array(["north", "south", "web"])[shop]
    table["note"] = [
        f"{['glad', 'cross', 'calm'][m]},\n{' '.join(w)}" for m, w in zip(mood, words, strict=True)
    ]
    table["y"] = np.array(["keep", "lose", "win"])[logits.argmax(axis=1)]
    return table


@pytest.fixture(scope="session")
def files(frame, tmp_path_factory):
    """The frame as a folder of six Parquet files."""
    folder = tmp_path_factory.mktemp("parts")
    for index in range(6):
        frame[2000 * index : 2000 * (index + 1)].to_parquet(folder / f"{index}.parquet", index=False)
    return folder


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty TMPDIR, for this process and those that it starts."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder
