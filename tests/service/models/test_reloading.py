import os

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

from tests.support import models
from tests.support.servers import APP, FAST_PATH, wait_until
from tests.support.traffic import Wire, clients, post

pytestmark = pytest.mark.slow

ROW = [1, 2, 3, 4]
FIRST, SECOND = models.numeric(seed=1), models.numeric(seed=2)
QUICK = {"poll_interval": 0.02, "unload_grace": 0.5}


def digest(server, path="/predict"):
    return server.predict([ROW], path).headers.get("x-model-digest")


@pytest.mark.parametrize(("server_kind", "workers"), [(FAST_PATH, 2), (APP, 1)])
def test_50_swaps_under_load_fail_no_request_and_mix_no_versions(serve, tmp_path, server_kind, workers):
    versions = [models.numeric(seed=seed) for seed in range(51)]
    by_digest = {model.digest: model for model in versions}
    named = {versions[0].digest: "1"}
    seen = set()
    file = versions[0].save(tmp_path / "m" / "1" / "model.onnx")
    server = serve(tmp_path, server_kind, workers=workers, **QUICK)

    def client(number, stop):
        random = np.random.default_rng(number)
        with Wire(server) as wire:
            while not stop.wait(0.001):
                rows = random.normal(size=(2, 4))
                answer = wire.ask(post(rows.tolist()))
                assert answer.status == 200, answer.body
                model = by_digest[answer.headers["x-model-digest"]]
                reply = answer.json()
                assert reply["version"] == answer.headers["x-model-version"] == named[model.digest]
                assert reply["classes"] == list(range(len(model.weights.intercept)))
                assert_allclose(reply["probabilities"], model.probabilities(rows), atol=1e-6)
                seen.add(model.digest)

    with clients(4, client):
        for number, model in enumerate(versions[1:], 1):
            if number % 3 == 0:
                file = tmp_path / "m" / str(number) / "model.onnx"
                file.parent.mkdir()
            if number % 4 == 0:
                file.write_bytes(model.content[: number * 7] if number % 8 else b"not a model")
                wait_until(lambda: server.http.get("/models/m").json()["error"])
            named[model.digest] = file.parent.name
            if number % 2:
                model.save(file)
            else:
                file.write_bytes(model.content)  # in place, as `cp` does
            wait_until(lambda model=model: model.digest in seen)
    assert server.metric("polylogit_reloads_total", outcome="failed") >= 12
    assert len(server.events("model not loaded")) >= 12


def test_the_highest_version_is_the_default_and_deleting_it_rolls_back(serve, tmp_path):
    FIRST.save(tmp_path / "m" / "9" / "model.onnx")
    newest = SECOND.save(tmp_path / "m" / "10" / "model.onnx")
    server = serve(tmp_path, poll_interval=0.02, unload_grace=4)
    assert server.http.get("/models/m").json()["versions"] == ["9", "10"]
    assert (digest(server), digest(server, "/models/m/versions/9/predict")) == (SECOND.digest, FIRST.digest)
    newest.unlink()
    FIRST.save(tmp_path / "m" / "8" / "model.onnx")
    wait_until(lambda: "8" in server.http.get("/models/m").json()["versions"])
    assert digest(server) == SECOND.digest, "it has seen the deletion, and must wait out the grace"
    wait_until(lambda: digest(server) == FIRST.digest)
    assert server.predict([ROW], "/models/m/versions/10/predict").status_code == 404


def test_kubernetes_symlink_swap(serve, tmp_path):
    for name, model in [("..first", FIRST), ("..second", SECOND)]:
        os.utime(model.save(tmp_path / name / "m.onnx"), (0, 0))  # the same size and time
    (tmp_path / "..data").symlink_to("..first")
    (tmp_path / "m.onnx").symlink_to("..data/m.onnx")
    server = serve(tmp_path, **QUICK)
    assert digest(server) == FIRST.digest
    (tmp_path / "..data_tmp").symlink_to("..second")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")
    wait_until(lambda: digest(server) == SECOND.digest)


def test_allow_empty_waits_for_a_model(serve, tmp_path):
    server = serve(tmp_path / "later", allow_empty=True, **QUICK)
    assert server.http.get("/health/live").status_code == 200
    assert server.http.get("/health/ready").status_code == server.predict([ROW]).status_code == 503
    FIRST.save(tmp_path / "later" / "m.onnx")
    wait_until(lambda: server.http.get("/health/ready").status_code == 200)
    assert digest(server) == FIRST.digest


def test_200_models_share_their_threads_and_a_bad_file_blocks_none(serve, tmp_path):
    for number in range(200):
        FIRST.save(tmp_path / f"m{number}.onnx")
    (tmp_path / "broken.onnx").write_text("<html>Access denied</html>")
    server = serve(tmp_path)
    assert server.http.get("/health/ready").status_code == 200
    assert psutil.Process(server.process.pid).num_threads() < 10
    listed = server.http.get("/models").json()["models"]
    assert [model["name"] for model in listed if model["error"]] == ["broken"]
    assert sum(model["digest"] == FIRST.digest for model in listed) == 200
    assert digest(server, "/models/m199/predict") == FIRST.digest
    assert "not an ONNX model" in server.predict([ROW], "/models/broken/predict").json()["error"]
    assert "--default-model" in server.predict([ROW]).json()["error"]
