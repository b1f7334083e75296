"""The walkthrough of docs/guides/rollout.md, run as it is written, with traffic between its steps."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

from polylogit import Model
from tests.support.paths import DOCS
from tests.support.servers import is_listening, reserved_port, wait_until

pytestmark = pytest.mark.slow

PAGE = DOCS / "guides/rollout.md"
REQUESTS = 200  # after each step


def customers(count):
    """The newest and the oldest leave most, which only a curve can learn."""
    random = np.random.default_rng(0)
    plan = random.choice(["basic", "plus", "family"], count)
    months, calls = random.integers(1, 60, count), random.poisson(2, count)
    risk = ((months - 30) / 15) ** 2 + 0.6 * calls + (plan == "basic") - 3
    churned = np.where(risk + random.logistic(size=count) > 0, "yes", "no")
    ids = [f"C{number:05}" for number in range(count)]
    return pd.DataFrame({"customer": ids, "plan": plan, "months": months, "calls": calls, "churned": churned})


def test_the_walkthrough(tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    everyone = customers(6000)
    for index, name in enumerate(["january", "february", "test"]):
        everyone[1000 * index : 1000 * (index + 1)].to_csv(tmp_path / f"{name}.csv", index=False)
    everyone[3000::2][["customer", "churned"]].to_csv(tmp_path / "outcomes.csv", index=False)
    asking = iter(everyone[3000:].drop(columns="churned").to_dict("records"))

    port = reserved_port()
    section = PAGE.read_text().partition("## Walkthrough")[2].partition("\n## ")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section.replace("localhost:8080", f"127.0.0.1:{port}"), re.S)
    first, serve, gate, shadow, rescan, canary, promote, watch, retrain, roll_back = blocks
    env = os.environ | {"POLYLOGIT_PORT": str(port), "no_proxy": "*"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def run(block):
        line = ["bash", "-e", "-c", block]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        print(block, done.stdout, done.stderr)
        assert done.returncode == 0
        return done.stdout

    def traffic(versions, live, canary=None, shadow=None):
        """The versions that answer, once the server has caught up."""
        routing = {"live": live, "canary": canary, "shadow": shadow}
        expected = {"versions": list(versions), "routing": routing, "error": None}
        wait_until(lambda: expected.items() <= http.get("/models/churn").json().items())
        replies = [http.post("/predict", json={"instances": [next(asking)]}) for _ in range(REQUESTS)]
        return [reply.raise_for_status().json()["version"] for reply in replies]

    run(first)
    with (
        subprocess.Popen(shlex.split(serve), cwd=tmp_path, env=env) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        try:
            wait_until(lambda: is_listening(port), 60)
            run(gate)
            assert set(traffic("12", "1")) == {"1"}
            run(shadow)
            assert set(traffic("12", "1", shadow="2")) == {"1"}
            wait_until(lambda: json.loads(run(rescan))["shadow"]["rows"] == REQUESTS, 60)
            assert 0.5 < json.loads(run(rescan))["shadow"]["agreement"] < 1
            run(canary)
            answered = traffic("12", "1", canary={"version": "2", "share": 0.1})
            assert answered.count("2") / REQUESTS == pytest.approx(0.1, abs=0.02)
            run(promote)
            assert set(traffic("12", "2")) == {"2"}
            documents = run(watch).replace("}{", "},{")  # curl prints them with nothing in between
            taken, quality, drift = json.loads(f"[{documents}]")
            assert taken["versions"] == ["1", "2"]
            assert [each["rows"] for each in quality["versions"]] == [1, 1]
            assert (drift["version"], drift["drifted"]) == ("2", False)
            run(retrain)
            assert set(traffic("123", "2")) == {"2"}
            run(roll_back)
            assert set(traffic("123", "1")) == {"1"}
        finally:
            server.terminate()
    retrained = Model.load(tmp_path / "models/churn/3/model.onnx")
    assert retrained.evaluate(tmp_path / "test.csv")["accuracy"] > 0.6
