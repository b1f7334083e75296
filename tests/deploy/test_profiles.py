"""The Compose profiles, on a stack that serves the user's own folder behind an API key."""

import json
import os
import re
import shutil

import numpy as np
import pytest

from tests.deploy.engine import PATIENCE, client, docker, inspect
from tests.support.paths import ROOT
from tests.support.servers import free_port, wait_until

KEY = "first-key"
TRAIN = ["train", "/data/rows.csv", "--label", "label", "--folds", 0, "--json"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "models").mkdir()
    folder.chmod(0o755)
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 3))
    table = np.column_stack([x, (x + random.gumbel(size=x.shape)).argmax(axis=1)])
    np.savetxt(folder / "rows.csv", table, "%g", ",", header="a,b,c,label", comments="")
    return folder


@pytest.fixture(scope="module")
def stack(new_stack, data):
    variables = {"MODELS": data / "models", "DATA": data, "TRAINER_USER": f"{os.getuid()}:{os.getgid()}"}
    variables |= {"POLYLOGIT_API_KEY": f"{KEY},second-key", "PROMETHEUS_PORT": free_port()}
    with new_stack(**variables, REPLICAS=3, RATE=50, DURATION=2) as stack:
        stack.compose("run", "--rm", "-T", "trainer", *TRAIN, "--out", "/models/own.onnx")
        stack.up()
        stack.http.headers["authorization"] = f"Bearer {KEY}"
        yield stack


@pytest.fixture(scope="module")
def prometheus(stack):
    stack.compose("--profile", "monitoring", "up", "--detach", "prometheus")
    [container] = stack.containers("prometheus")
    ready = "curl --silent http://127.0.0.1:9090/-/ready || true"
    wait_until(lambda: "is Ready" in docker("exec", container, "sh", "-c", ready), PATIENCE)
    with client(stack.env["PROMETHEUS_PORT"]) as http:
        yield (
            lambda path, **query: http.get(f"/api/v1/{path}", params=query).raise_for_status().json()["data"]
        )


def await_values(stack, prometheus, query):
    """The query's values, once traffic has given it some."""

    def values():
        stack.http.post("/predict", json={"instances": [[0, 1, 2]] * 20}).raise_for_status()
        return [
            float(x["value"][1]) for x in prometheus("query", query=query)["result"] if x["value"][1] != "NaN"
        ]

    return wait_until(values, PATIENCE)


def test_one_variable_serves_the_users_folder_and_writes_nothing_to_it(stack, data):
    assert [model["name"] for model in stack.http.get("/models").json()["models"]] == ["own"]
    assert [file.name for file in (data / "models").iterdir()] == ["own.onnx"]
    assert stack.http.get("/models", headers={"authorization": "Bearer wrong"}).status_code == 401


def test_an_image_of_the_users_naming_is_run_by_all_and_is_built_with_the_trainer(stack, image):
    assert {inspect(replica)["Config"]["Image"] for replica in stack.containers("replica")} == {image}
    stack.compose("build", "replica")
    docker("run", "--rm", "--entrypoint", "python", image, "-c", "import sklearn")


def try_out_a_shadow(stack, data):
    """And send some feedback."""
    folder = data / "models/own"
    (folder / "2").mkdir(parents=True)
    (folder / "routing.json").write_text('{"live": 1, "shadow": 2}')
    shutil.copy(data / "models/own.onnx", folder / "2/model.onnx")
    feedback = {"instances": [[0, 1, 2]], "labels": [2]}
    stack.http.post("/models/own/feedback", json=feedback).raise_for_status()


def test_every_dashboard_query_has_data(stack, prometheus, data):
    await_values(stack, prometheus, 'sum(up{job="polylogit"}) == 3')
    try_out_a_shadow(stack, data)
    dashboard = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
    [variable] = dashboard["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert prometheus(f"label/{label}/values", **{"match[]": metric}) == ["own"]
    for query in [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]:
        print(query)
        query = query.replace("$model", variable["allValue"]).replace("$__rate_interval", "1m")
        assert min(await_values(stack, prometheus, query)) >= 0


def test_every_alert_rule_evaluates_on_metrics_that_exist(stack, prometheus):
    def rules():
        return prometheus("rules")["groups"][0]["rules"]

    wait_until(lambda: {rule["health"] for rule in rules()} == {"ok"}, PATIENCE)
    for metric in {name for rule in rules() for name in re.findall(r"polylogit_\w+", rule["query"])}:
        print(metric)
        assert await_values(stack, prometheus, metric)


def test_each_alert_fires_when_it_should(base_image):
    cases = "tests/deploy/alerts_test.yml"
    mounts = [f"--volume={ROOT / path}:/source/{path}:ro" for path in (cases, "deploy/monitoring")]
    docker("run", "--rm", *mounts, base_image, "promtool", "test", "rules", f"/source/{cases}")
    for alert in re.findall(r"alert: (\w+)", (ROOT / "deploy/monitoring/alerts.yml").read_text()):
        assert f'alertname="{alert}"' in (ROOT / cases).read_text()


def test_the_loadtest_profile_drives_the_stack(stack):
    printed = stack.compose("run", "--rm", "-T", "loadtest")
    print(printed)
    assert re.search(r"^requests +100 in 2 s$", printed, re.M)
    assert re.search(r"^errors +0$", printed, re.M)


def test_the_dask_profile_reaches_the_same_optimum(stack):
    def objective(*options):
        line = ["run", "--rm", "-T", "trainer", *TRAIN, "--out", "/tmp/model.onnx", *options]
        return json.loads(stack.compose(*line))["objective"]

    stack.compose("--profile", "dask", "up", "--detach", "dask-worker")
    assert len(stack.containers("dask-worker")) == 2
    assert objective("--scheduler", "dask-scheduler:8786") == pytest.approx(objective(), rel=1e-6)
