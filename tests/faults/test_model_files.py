"""No fault in finding or reading model files takes a good model away."""

import errno
import json
import shutil
import time
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

import onnx
import psutil
import pytest
from numpy.testing import assert_allclose

import polylogit
from polylogit_service import Settings
from polylogit_service.models.registry import Registry
from polylogit_service.models.store import Store
from tests.faults.watching import ROW, assert_serves, healthy, needs_prlimit
from tests.support import models
from tests.support.servers import Server, wait_until
from tests.support.traffic import Wire

FIRST, SECOND = models.numeric(seed=1), models.numeric(seed=2)
QUICK = {"poll_interval": 0.05, "unload_grace": 0.2}
PAST_THE_GRACE_SECONDS = 1


def put(file, content):
    draft = file.with_name(".draft")
    draft.write_bytes(content)
    draft.replace(file)


def digest(server):
    return server.predict([ROW]).headers.get("x-model-digest")


@contextmanager
def out_of_descriptors(server, workers):
    """Idle connections take every descriptor that the workers may have. `server.http` keeps its own."""
    assert server.http.get("/health/live").status_code == 200
    limits = {}
    for worker in workers:
        highest = max(int(entry.name) for entry in Path(f"/proc/{worker.pid}/fd").iterdir())
        limits[worker] = highest + 8
        worker.rlimit(psutil.RLIMIT_NOFILE, (limits[worker], worker.rlimit(psutil.RLIMIT_NOFILE)[1]))
    with ExitStack() as stack:
        for _ in range(sum(limits.values())):
            stack.enter_context(Wire(server))
        wait_until(lambda: all(worker.num_fds() >= limit for worker, limit in limits.items()))
        yield


@needs_prlimit
@pytest.mark.parametrize("workers", [1, 2])
def test_out_of_descriptors_models_stay_loaded_and_metrics_answer(serve, tmp_path, workers):
    FIRST.save(tmp_path / "m" / "1" / "model.onnx")
    server = serve(tmp_path, workers=workers, **QUICK)
    with healthy(server), out_of_descriptors(server, server.processes()[-workers:]):
        time.sleep(PAST_THE_GRACE_SECONDS)
        assert_serves(server, FIRST)
        # This is the first request for metrics, so nothing that they need has been used before.
        assert server.metric("polylogit_model_info", digest=FIRST.digest) == 1
        assert server.metric("polylogit_predictions_total") == 1
        assert server.http.get("/health/ready").status_code == 200
    assert not server.events("model unloaded")
    SECOND.save(tmp_path / "m" / "2" / "model.onnx")
    wait_until(lambda: digest(server) == SECOND.digest, 5)
    assert_serves(server, SECOND)


@needs_prlimit
def test_a_file_that_changed_while_out_of_descriptors_is_loaded_afterwards(serve, tmp_path):
    file = FIRST.save(tmp_path / "m.onnx")
    server = serve(file, **QUICK)
    with healthy(server):
        with out_of_descriptors(server, server.processes()):
            SECOND.save(file)
            wait_until(lambda: server.events("models cannot be listed") or digest(server) == SECOND.digest)
            time.sleep(PAST_THE_GRACE_SECONDS)
            assert digest(server) in (FIRST.digest, SECOND.digest)
        wait_until(lambda: digest(server) == SECOND.digest, 5)
        assert_serves(server, SECOND)
        assert server.http.get("/models/m").json()["error"] is None


def test_a_file_that_could_not_be_read_is_tried_again(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    file = FIRST.save(tmp_path / "m.onnx")
    registry = Registry(Settings(path=file), Store(file), lambda *_: None)
    SECOND.save(file)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", fail)
        registry.refresh()
    assert registry.versions("m")["1"].error == "Input/output error"
    assert registry.find(("m", None)).digest == FIRST.digest
    registry.refresh()
    assert registry.versions("m")["1"].error is None
    assert registry.find(("m", None)).digest == SECOND.digest


def point(link, target):
    draft = link.with_name(".link")
    draft.symlink_to(target)
    draft.replace(link)


def test_a_folder_that_cannot_be_listed_is_not_an_empty_one(serve, tmp_path):
    """A link to itself fails for root too, as a stale network mount does, where permissions would not."""
    file = FIRST.save(tmp_path / "release" / "m.onnx")
    link = tmp_path / "current"
    point(link, "release")
    server = serve(link, **QUICK)
    with healthy(server):
        point(link, "current")
        time.sleep(PAST_THE_GRACE_SECONDS)
        assert_serves(server, FIRST)
        assert server.metric("polylogit_model_info", digest=FIRST.digest) == 1

        point(link, "release")
        file.unlink()
        wait_until(lambda: server.predict([ROW]).status_code == 503, 5)


def without_metadata(content):
    """The metadata comes last, so a file cut just before it is a whole graph."""
    model = onnx.load_model_from_string(content)
    del model.metadata_props[:]
    start = model.SerializeToString()
    assert content.startswith(start)
    return start


def imported_modules(server):
    return {line.split("|")[-1].strip() for line in server.log.splitlines() if line.startswith("import")}


def test_a_truncated_file_imports_no_onnx_and_stalls_nothing(serve, tmp_path):
    file = FIRST.save(tmp_path / "m.onnx")
    server = serve(tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}, **QUICK)
    assert "onnxruntime" in imported_modules(server)
    whole = SECOND.content
    cuts = {
        "half": whole[: len(whole) // 2],
        "the first bytes": whole[:50],
        "all but a byte": whole[:-1],
        "nothing": b"",
        "the graph alone": without_metadata(whole),
    }
    with healthy(server):
        for failures, (name, content) in enumerate(cuts.items(), 1):
            put(file, content)
            wait_until(lambda failures=failures: len(server.events("model not loaded")) >= failures)
            assert "onnx" not in imported_modules(server), f"a file with {name} imported it"
            assert_serves(server, FIRST)
        assert "cut short" in server.http.get("/models/m").json()["error"]
        put(file, whole)
        wait_until(lambda: digest(server) == SECOND.digest)


RECORD = {"size": 1, "shade": "red", "note": "red green"}


def edited(file, place, value):
    """The file's content with `value` at a dotted `place` in its metadata."""
    model = onnx.load(file)
    [entry] = [entry for entry in model.metadata_props if entry.key == "polylogit"]
    document = parent = json.loads(entry.value)
    *path, last = [int(step) if step.isdecimal() else step for step in place.split(".")]
    for step in path:
        parent = parent[step]
    parent[last] = value
    entry.value = json.dumps(document)
    return model.SerializeToString()


@pytest.fixture(scope="module")
def watching_server(trained_file, tmp_path_factory):
    file = Path(shutil.copy(trained_file, tmp_path_factory.mktemp("edited")))
    with Server(file, **QUICK) as server:
        # What these import on first use is not at issue here.
        for path in "/", "/console/live", "/metrics":
            server.http.get(path).raise_for_status()
        server.predict([RECORD], explain=1).raise_for_status()
        yield server, file


def replace_and_wait(server, file, content):
    """The model's description, once the server has loaded or refused the new content."""

    def attempts():
        return len(server.events("model loaded")) + len(server.events("model not loaded"))

    def description():
        return server.http.get("/models/table").json()

    def is_swapped_in():
        now = description()
        return now["digest"] == sha256(content).hexdigest() and now["error"] is None

    attempts_before = attempts()
    refusals_before = len(server.events("model not loaded"))
    put(file, content)
    wait_until(lambda: attempts() > attempts_before)
    # The line is logged before the description changes.
    if len(server.events("model not loaded")) > refusals_before:
        wait_until(lambda: description()["error"])
    else:
        wait_until(is_swapped_in)
    return description()


def assert_every_route_answers(server, trained_file):
    response = server.predict([RECORD] * 200)
    assert response.status_code == 200, response.text
    expected = polylogit.Model.load(trained_file).predict_proba([RECORD] * 200)
    assert_allclose(response.json()["probabilities"], expected, atol=1e-6)
    for option in {"explain": 3}, {"coverage": 0.9}:
        assert server.predict([RECORD], **option).status_code in (200, 422), option
    assert server.http.get("/models/table/drift").status_code in (200, 422)
    for path in "/metrics", "/models/table/typical", "/", "/console/live":
        assert server.http.get(path).status_code == 200, path


def test_a_file_with_no_drift_signals_does_not_replace_the_good_model(watching_server, trained_file):
    server, file = watching_server
    good = replace_and_wait(server, file, trained_file.read_bytes())
    with healthy(server):
        now = replace_and_wait(server, file, edited(trained_file, "drift.signals", []))
        assert now["digest"] == good["digest"]
        assert "drift" in now["error"]
        assert_every_route_answers(server, trained_file)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("drift.predicted", []),
        ("drift.predicted", [0.5, 0.5]),
        ("drift.rows", 0),
        ("drift.predicted_rows", 0),
        ("drift.signals.0.edges", []),
        ("drift.signals.0.column", 99),
        ("drift.signals.1.first", 0),
        ("coverage.rows", 0),
        ("means", [0.0]),
        ("deviations", [1.0]),
        ("threshold", 0.5),
        ("image_shape", [3, 3]),
    ],
    ids=str,
)
def test_metadata_that_does_not_fit_is_refused_or_harmless(watching_server, trained_file, place, value):
    server, file = watching_server
    good = replace_and_wait(server, file, trained_file.read_bytes())
    with healthy(server):
        now = replace_and_wait(server, file, edited(trained_file, place, value))
        is_refused = now["error"] is not None
        assert (now["digest"] == good["digest"]) == is_refused
        assert_every_route_answers(server, trained_file)
