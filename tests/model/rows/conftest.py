import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest

# The command line, but for its progress, which waits in the fit's first iteration.
_WAITING = """
import contextlib, time
from polylogit.cli import output
from polylogit_service.cli import main

def wait(stage):
    if "iteration" in stage:
        print("waiting", flush=True)
        for _ in range(1000):  # until a signal, which a long sleep misses if another thread gets it
            time.sleep(0.1)

output.progress = lambda: contextlib.nullcontext(wait)
main()
"""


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


@pytest.fixture
def in_mid_fit(files, scratch):
    """A `polylogit train` process with these options, held in its first iteration."""

    @contextmanager
    def start(*options):
        line = [sys.executable, "-c", _WAITING, "train", files, "--label", "y", "--drop", "note"]
        line += ["--out", scratch / "m.onnx", *options]
        with psutil.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline() == "waiting\n"
                yield process
            finally:
                if process.poll() is None:
                    process.terminate()

    return start
