"""What ships: the wheel, an install from git, and the demo."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import httpx
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import polylogit
from tests.support.paths import ROOT
from tests.support.servers import Server
from tests.support.tables import numbers


def pip(*args):
    offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", *args, *offline], check=True, timeout=120)


def wheel(folder):
    pip("wheel", ROOT, "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


def repository(_):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, repository])
@pytest.mark.slow
def test_an_installed_copy_trains_and_serves(origin, tmp_path, penguins, monkeypatch):
    site = tmp_path / "site"
    pip("install", origin(tmp_path), "--target", site)
    monkeypatch.setenv("PYTHONPATH", os.fspath(site))
    monkeypatch.chdir(tmp_path)
    where = "import polylogit, polylogit_service as s; print(polylogit.__file__, s.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True).count(str(site)) == 2
    assert len(list(site.glob("*/py.typed"))) == 2
    line = ["train", penguins, "--label", "species", "--out", "penguins.onnx"]
    subprocess.run([site / "bin" / "polylogit", *line], check=True, timeout=120)
    record = pd.read_csv(penguins).drop(columns="species").iloc[0].to_dict() | {"body_mass_g": None}
    with Server(tmp_path / "penguins.onnx") as server:
        assert server.predict([record]).json()["labels"] == ["Adelie"]
        assert server.http.get("/docs").status_code == 200


def test_a_bare_session_agrees_with_the_service_on_a_numeric_table(tmp_path):
    frame = numbers().assign(same=3.0, large=lambda f: 2000 + f.x0**2)
    polylogit.train(frame, "y").save(tmp_path / "m.onnx")
    rows = frame.drop(columns="y").to_numpy(np.float32)
    (bare,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"features": rows})
    with Server(tmp_path / "m.onnx") as server:
        np.testing.assert_allclose(server.predict(rows.tolist()).json()["probabilities"], bare, atol=1e-5)


@pytest.mark.slow
def test_the_demos_curl_line_gets_the_digit_that_it_names():
    line = [sys.executable, "-m", "polylogit_service", "demo", "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = ""
            for text in demo.stdout:
                printed += text
                if text.startswith("curl"):
                    break
            words = shlex.split(text)
            reply = httpx.post(words[1], json=json.loads(words[-1]), trust_env=False).json()
        finally:
            demo.send_signal(signal.SIGTERM)
    assert reply["labels"] == [int(re.search(r"image of a (\d)", printed)[1])]
    assert demo.returncode == 0


def test_every_export_loads():
    assert [getattr(polylogit, name).__name__ for name in polylogit.__all__] == polylogit.__all__
