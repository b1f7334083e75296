"""No version answers callers who expect another's columns or classes, and all workers serve alike."""

import json
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import Model, train
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit_service import Client, ServiceError, Settings
from polylogit_service.models.registry import Registry
from polylogit_service.models.store import Store
from tests.service.models.rollout.test_routing import CANARY, ROW, registry_of, rescan
from tests.support import models
from tests.support.servers import wait_until
from tests.support.traffic import NPY, Wire, npy, post

NAMES = ["c1", "c2", "c3", "c4"]
RECORD = dict(zip(NAMES, ROW[0], strict=True))


def model_of(names=NAMES, classes=(0, 1, 2), seed=9):
    return models.known([Numeric(name=name, fill=0.5) for name in names], list(classes), seed)


REORDERED = model_of(NAMES[::-1])
DIFFERENT = {
    "columns reordered": REORDERED,
    "a column renamed": model_of(["c1", "c2", "c3", "other"]),
    "classes reordered": model_of(classes=(2, 1, 0)),
    "a class added": model_of(classes=(0, 1, 2, 3)),
}


def live_digest(registry):
    rescan(registry)
    return registry.find(("m", None)).digest


def wait_for_a_later_file_time(folder):
    """A file's times move in steps, of some milliseconds on most file systems."""
    probe = folder.path.with_name("clock")

    def file_time():
        probe.touch()
        return probe.stat().st_mtime_ns

    start = file_time()
    wait_until(lambda: file_time() > start)


@pytest.mark.parametrize("routing", [None, {"shadow": 1}])
@pytest.mark.parametrize("change", DIFFERENT)
def test_a_new_version_that_differs_is_held_back_until_it_is_named(folder, change, routing):
    if routing:
        folder.route(routing)
    registry = registry_of(folder)
    DIFFERENT[change].save(folder.file(5))
    assert rescan(registry)[0] == "3"
    assert "version 5: it is held back until `polylogit route`" in registry.problems_of("m")[0]
    assert registry.find(("m", "5")).digest == DIFFERENT[change].digest
    model_of().save(folder.file(4))
    assert rescan(registry)[0] == "4"
    assert registry.rollout("m").ambiguity is None
    folder.route({"live": 5})
    assert (rescan(registry)[0], registry.problems_of("m")) == ("5", [])


WORDS = ["card", "lost", "late", "refund", "fee", "pin", "bank", "stolen"]
DAYS = pd.date_range("2024-01-01", periods=60)
CELLS = {
    "empty": [""],
    "constant": ["a"],
    "levels": ["card", "fee"],
    "more levels": WORDS,
    "text": [" ".join(np.random.default_rng(row).choice(WORDS, 5)) for row in range(60)],
    "numbers": ["12345", "23456"],
    "padded numbers": ["12345", "23456", "01234"],
    "percentages": ["5%", "50%"],
    "decimal points": ["1.5", "2.25"],
    "decimal commas": ["1,5", "2,25"],
    "ISO dates": DAYS.strftime("%Y-%m-%d"),
    "day first": DAYS.strftime("%d/%m/%Y"),
    "month first": DAYS.strftime("%m/%d/%Y"),
}


@pytest.mark.parametrize(
    ("before", "after", "goes_live"),
    [
        ("empty", "numbers", True),
        ("constant", "levels", True),
        ("levels", "constant", True),
        ("levels", "more levels", True),
        ("levels", "text", True),
        ("text", "levels", True),
        ("numbers", "padded numbers", True),
        ("ISO dates", "day first", True),
        ("numbers", "levels", False),
        ("levels", "numbers", False),
        ("percentages", "numbers", False),
        ("decimal points", "decimal commas", False),
        ("day first", "month first", False),
    ],
)
def test_a_retrain_goes_live_if_requests_mean_the_same(folder, tmp_path, before, after, goes_live):
    def retrain(version, cells):
        x, noise = np.random.default_rng(0).normal(size=(2, 60))
        rows = pd.DataFrame({"x": x, "c": np.resize(cells, 60), "y": x > noise})
        rows.to_csv(tmp_path / "rows.csv", index=False)
        folder.file(version).parent.mkdir()
        train(tmp_path / "rows.csv", label="y", folds=0).save(folder.file(version))

    retrain(4, CELLS[before])
    registry = registry_of(folder)
    retrain(5, CELLS[after])
    assert rescan(registry)[0] == ("5" if goes_live else "4")


def test_deleting_the_old_versions_lets_none_in_that_differs(folder):
    registry = registry_of(folder)
    REORDERED.save(folder.file(4))
    folder.file(3).unlink()
    assert rescan(registry)[0] == "2"
    for version in (1, 2):
        folder.file(version).unlink()
    assert rescan(registry)[0] == "2"
    assert "its file is gone" in registry.versions("m")["2"].error
    shutil.rmtree(folder.path / "m")
    rescan(registry)
    assert not registry.models


@pytest.mark.parametrize("routing", [None, {"live": 3}])
@pytest.mark.parametrize("change", DIFFERENT)
def test_a_file_replaced_in_place_waits_for_a_restart_or_a_routing(folder, change, routing):
    draft = DIFFERENT[change].save(folder.path / "m/.trained")  # so its mtime is before the routing's
    wait_for_a_later_file_time(folder)
    if routing:
        folder.route(routing)
    registry = registry_of(folder)
    draft.replace(folder.file(3))
    assert live_digest(registry) == folder.known["3"].digest
    assert "held back" in registry.versions("m")["3"].error
    assert live_digest(registry_of(folder)) == DIFFERENT[change].digest
    wait_for_a_later_file_time(folder)
    folder.route({"live": 3})
    assert live_digest(registry) == DIFFERENT[change].digest
    assert registry.versions("m")["3"].error is None


def test_a_canary_replaced_in_place_is_held_back_too(folder):
    folder.route(CANARY)
    registry = registry_of(folder)
    REORDERED.save(folder.file(2))
    rescan(registry)
    assert registry.rollout("m").canary.digest == folder.known["2"].digest


def test_a_rollback_is_obeyed_and_logged_although_the_canary_is_gone(folder, caplog):
    canary = {"version": 3, "share": 0.5}
    folder.route({"live": 2, "canary": canary})
    registry = registry_of(folder)
    folder.file(3).unlink()
    rescan(registry)
    folder.route({"live": 1, "canary": canary})
    with caplog.at_level("INFO", "polylogit"):
        assert rescan(registry) == ("1", None, None, "its canary version, 3, is not loaded")
    assert (caplog.records[-1].message, caplog.records[-1].fields["live"]) == ("routing changed", "1")


@pytest.mark.parametrize("routing", [None, {"live": 3}])
@pytest.mark.parametrize(
    "mishap",
    [
        lambda folder: folder.file(3).write_bytes(b"half"),
        lambda folder: folder.file(3).unlink(),
        lambda folder: REORDERED.save(folder.file(3)),
        lambda folder: REORDERED.save(folder.file(4)),
    ],
    ids=["damaged", "deleted", "held in place", "held beside"],
)
def test_a_new_worker_serves_what_the_others_do(folder, tmp_path, mishap, routing):
    def worker():
        return Registry(Settings(path=folder.path), Store(folder.path), lambda *_: None, tmp_path)

    if routing:
        folder.route(routing)
    first = worker()
    mishap(folder)
    assert live_digest(first) == folder.known["3"].digest
    second = worker()
    assert live_digest(second) == folder.known["3"].digest
    assert second.rollout("m").ambiguity is None


@pytest.mark.parametrize(("gone", "grace"), [("", 0), ("m/routing.json", 60)], ids=["the folder", "routing"])
def test_a_new_worker_keeps_the_routing_that_the_others_no_longer_see(folder, tmp_path, gone, grace):
    def worker():
        settings = Settings(path=folder.path, unload_grace=grace)
        return Registry(settings, Store(folder.path), lambda *_: None, tmp_path)

    folder.route({"live": 1})
    first = worker()
    (folder.path / gone).rename(tmp_path / "elsewhere")
    assert live_digest(first) == live_digest(worker()) == folder.known["1"].digest


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: model_of().save(folder.file(4)),
        lambda folder: model_of().save(folder.file(3)),
        lambda folder: folder.route({"live": 2}),
    ],
    ids=["a new version", "a new file", "a new routing"],
)
def test_where_no_worker_looks_again_a_new_one_does_not_either(folder, tmp_path, change):
    def worker():
        settings = Settings(path=folder.path, poll_interval=0)
        return Registry(settings, Store(folder.path), lambda *_: None, tmp_path)

    folder.file(1).write_bytes(b"half")
    folder.route({"shadow": 2})
    first = worker()
    change(folder)
    second = worker()
    assert second.find(("m", None)).digest == folder.known["3"].digest
    assert second.rollout("m").described() == first.rollout("m").described()
    assert second.versions("m")["1"].error == first.versions("m")["1"].error


def test_only_loaded_files_are_kept_for_later_workers(folder, tmp_path):
    registry = Registry(Settings(path=folder.path), Store(folder.path), lambda *_: None, tmp_path)
    model_of().save(folder.file(3))
    rescan(registry)
    kept = {file.name for file in (tmp_path / "copies").iterdir()}
    assert kept == {folder.known["1"].digest, folder.known["2"].digest, model_of().digest}


@pytest.mark.slow
@pytest.mark.parametrize("content", [b"half", None], ids=["damaged", "deleted"])
def test_real_workers_that_are_replaced_go_on_with_the_live_file(folder, serve, content):
    folder.route({"live": 2})
    server = serve(folder.path, workers=2, poll_interval=0.05, unload_grace=0.1)
    if content:
        folder.file(2).write_bytes(content)
    else:
        folder.file(2).unlink()
    wait_until(lambda: server.http.get("/models/m").json()["error"])
    for worker in server.processes()[1:]:
        worker.kill()
    wait_until(lambda: len(server.events("worker died and is being replaced")) == 2)
    for _ in range(30):
        with Wire(server) as wire:
            assert wire.ask(post(ROW)).headers["x-model-digest"] == folder.known["2"].digest
        time.sleep(0.02)  # so that the requests span several scans of the folder


def requests_of(server):
    """Each with what it relies on the order of."""
    csv = {"Content-Type": "text/csv"}
    tensors = [{"name": name, "datatype": "FP32", "shape": [1], "data": [RECORD[name]]} for name in NAMES]
    matrix = {"name": "features", "datatype": "FP32", "shape": [1, 4], "data": ROW[0]}
    label = {"outputs": [{"name": "label"}]}
    ask = server.http.post
    return [
        (set(), ask("/predict", json={"instances": [RECORD]})),
        (set(), ask("/predict", content="c1,c2,c3,c4\n1,2,3,4\n", headers=csv)),
        (set(), ask("/v2/models/m/infer", json={"inputs": tensors} | label)),
        (set(), ask("/models/m/versions/4/predict", content=npy(ROW), headers={"Content-Type": NPY})),
        (set(), ask("/models/m/feedback", json={"instances": [RECORD], "labels": [0]})),
        ({"columns"}, ask("/predict", json={"instances": ROW})),
        ({"columns"}, ask("/predict", json={"instances": [RECORD, *ROW]})),
        ({"columns"}, ask("/predict", content="1,2,3,4\n", headers=csv)),
        ({"columns"}, ask("/predict", content=npy(ROW), headers={"Content-Type": NPY})),
        ({"columns"}, ask("/v2/models/m/infer", json={"inputs": [matrix]} | label)),
        ({"columns"}, ask("/models/m/feedback", json={"instances": ROW, "labels": [0]})),
        ({"classes"}, ask("/predict", json={"instances": [RECORD]}, headers={"Accept": NPY})),
        ({"classes"}, ask("/v1/models/m:predict", json={"instances": [RECORD]})),
        ({"classes"}, ask("/v2/models/m/infer", json={"inputs": tensors})),
        ({"columns", "classes"}, ask("/invocations", json={"dataframe_split": {"data": ROW}})),
    ]


@pytest.mark.parametrize("what", ["columns", "classes"])
def test_a_server_that_starts_on_two_orders_refuses_only_what_relies_on_one(folder, serve, command, what):
    highest = DIFFERENT[f"{what} reordered"]
    highest.save(folder.file(4))
    server = serve(folder.path, poll_interval=0.05)
    assert server.http.get("/health/ready").status_code == 200
    assert "`polylogit route`" in server.http.get("/models/m").json()["error"]
    for relied_on, reply in requests_of(server):
        assert reply.status_code == (409 if what in relied_on else 200), reply.request.content
        if reply.status_code == 409:
            assert reply.json()["code"] == "ambiguous_order"
            assert "`polylogit route`" in reply.json()["error"]
    with Client(server.url) as client:
        expected = highest.probabilities(np.fliplr(ROW) if what == "columns" else ROW)
        assert_allclose(client.predict_proba(pd.DataFrame([RECORD])), expected, atol=1e-6)

    assert command("route", folder.path / "m", "--live", 4).returncode == 0
    wait_until(lambda: server.http.get("/models/m").json()["error"] is None)
    assert {reply.status_code for _, reply in requests_of(server)} == {200}


def test_a_client_names_no_columns_that_its_file_did_not(tmp_path, serve, write):
    numbers = [Numeric(name=name, fill=0.5) for name in ("a", "b")]
    island = Categorical(name="island", levels=["Biscoe", "Dream"])
    for name, others in (("numbers", []), ("mixed", [island])):
        models.known(numbers + others, [0, 1]).save(tmp_path / f"models/{name}/1/model.onnx")
        models.known(numbers[::-1] + others, [0, 1]).save(tmp_path / f"models/{name}/2/model.onnx")
    server = serve(tmp_path / "models")
    for name, line in (("numbers", "65,35\n"), ("mixed", "65,35,Dream\n")):
        with Client(f"{server.url}/models/{name}") as client, pytest.raises(ServiceError) as raised:
            client.predict(write(line))
        assert raised.value.code == "ambiguous_order"
        with Client(f"{server.url}/models/{name}/versions/1") as client:
            expected = Model.load(tmp_path / f"models/{name}/1/model.onnx").predict_proba(write(line))
            assert_allclose(client.predict_proba(write(line)), expected, atol=1e-6)


def test_an_ambiguity_outlasts_a_bad_routing_and_a_worker(folder, tmp_path):
    def worker():
        return Registry(Settings(path=folder.path), Store(folder.path), lambda *_: None, tmp_path)

    REORDERED.save(folder.file(4))
    first = worker()
    folder.route(b"{")
    rescan(first)
    assert first.rollout("m").ambiguity == worker().rollout("m").ambiguity == ("4", "3", None)


def test_other_differences_at_the_start_refuse_nothing(folder):
    DIFFERENT["a class added"].save(folder.file(4))
    registry = registry_of(folder)
    assert (rescan(registry)[0], registry.problems_of("m")) == ("4", [])


def test_a_new_replica_is_unready_while_a_routing_leaves_a_model_unserved(folder, serve):
    models.mixed().save(folder.path / "other.onnx")
    (folder.path / "broken.onnx").write_bytes(b"half")
    folder.route({"lve": 1})
    server = serve(folder.path, poll_interval=0.05)
    for path in ("/health/ready", "/v2/health/ready", "/ping"):
        assert server.http.get(path).status_code == 503
    assert [server.metric("polylogit_routing_in_force", model=name) for name in ("m", "other")] == [0, 1]
    folder.route({"live": 1})
    wait_until(lambda: server.http.get("/health/ready").status_code == 200)
    assert server.metric("polylogit_routing_in_force", model="m") == 1

    # Every running replica sees a new model's typo at once, so none may leave for it.
    (folder.path / "new").mkdir()
    (folder.path / "new/routing.json").write_text("{")
    models.mixed().save(folder.path / "new/1/model.onnx")
    wait_until(lambda: "routing.json" in server.http.get("/models/new").text)
    assert server.http.get("/health/ready").status_code == 200


@pytest.fixture
def route(folder):
    """`polylogit route` in this process: what it printed, or else its error."""
    from typer.testing import CliRunner

    from polylogit_service.cli import app

    def run(*args, model=folder.path / "m"):
        done = CliRunner().invoke(app, ["route", str(model), *map(str, args)])
        return str(done.exception) if done.exception else done.output

    handler = signal.getsignal(signal.SIGTERM)  # which a command replaces
    yield run
    signal.signal(signal.SIGTERM, handler)


def test_route_states_the_whole_routing_and_prints_it(folder, route):
    file = folder.path / "m/routing.json"
    assert route() == "{}\n"
    route("--live", "01", "--canary", "2=0.1", "--shadow", 3)
    assert json.loads(file.read_text()) == json.loads(route()) == CANARY | {"shadow": 3}
    assert route("--live", 2) == route() == '{"live": 2}\n'
    assert "highest other version is live: now 2" in route("--shadow", 3)
    REORDERED.save(folder.file(4))
    assert "its columns are in another order" in route("--live", 1, "--canary", "4=1")


def test_route_takes_a_model_of_one_file(folder, route):
    models.mixed().save(folder.path / "other.onnx")
    assert route("--live", 1, model=folder.path / "other.onnx") == '{"live": 1}\n'
    assert registry_of(folder).rollout("other").routing.live == "1"


def test_route_writes_nothing_that_a_server_could_not_follow(folder, route):
    folder.route(CANARY)
    folder.file(3).write_bytes(b"half")
    for args, cause in [
        (["--live", 9], "has no version 9. It has 1, 2, 3."),
        (["--live", 3], "cannot load version 3"),
        (["--live", 1, "--shadow", 3], "cannot load version 3"),
        (["--live", "latest"], "--live cannot be 'latest'"),
        (["--live", 1, "--canary", 2], "--canary is V=SHARE"),
        (["--live", 1, "--canary", "2=10"], "less than or equal to 1"),
        (["--live", 1, "--canary", "2=nan"], "cannot be nan"),
        (["--live", 1, "--shadow", 1], "both live and a canary or shadow"),
    ]:
        assert cause in route(*args)
    assert json.loads(route()) == CANARY
    assert "Give one model's folder" in route("--live", 1, model=folder.path)
    assert "is one version's file" in route("--live", 1, model=folder.file(1))
    assert "is not a model's URL" in route(model="s3://models")
    folder.route({"lve": 1})
    assert "no key 'lve'" in route()
