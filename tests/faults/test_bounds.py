"""What a server holds stays bounded: in memory, in metrics and in seconds of waiting."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import psutil
import pytest

from polylogit import Model, train
from polylogit_service.engine.admission import MAX_WAIT_SECONDS
from polylogit_service.models.served_model import ServedModel
from tests.faults.watching import ROW, needs_proc
from tests.support import models
from tests.support.servers import wait_until
from tests.support.text_encoders import downloaded_minilm, queries
from tests.support.traffic import Wire, post

pytestmark = needs_proc

QUICK = {"poll_interval": 0.05, "unload_grace": 0.1}
TEXT = [["my card is blocked"]]


@pytest.fixture(scope="module")
def router_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("router") / "router.onnx"
    train(queries(60), "topic", encoder=downloaded_minilm(), text="text", terms="linear").save(path)
    return path


def mebibytes(server):
    """Resident in all its processes. What they share counts for each."""
    total = 0
    for process in server.processes():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total >> 20


@contextmanager
def watching_memory(server):
    samples = []
    stop = threading.Event()

    def watch():
        while not stop.wait(0.01):
            samples.append(mebibytes(server))

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield samples
        finally:
            stop.set()
        watching.result()


def test_five_versions_of_one_encoder_and_a_shadow_fit_in_a_gibibyte(serve, router_file, tmp_path):
    model = Model.load(router_file)

    def add(version):
        (tmp_path / f"m/{version}").mkdir(parents=True)
        model.decide(cost={"card": 1 + version}).save(tmp_path / f"m/{version}/model.onnx")
        wait_until(lambda: server.predict(TEXT, f"/models/m/versions/{version}/predict").is_success, 60)

    def shadow(version):
        (tmp_path / "m/routing.json").write_text(f'{{"live": 1, "shadow": {version}}}')
        wait_until(
            lambda: server.predict(TEXT) and server.metric("polylogit_shadow_rows", version=str(version)), 90
        )

    server = serve(tmp_path, allow_empty=True, **QUICK)
    with watching_memory(server) as samples:
        add(1)
        one = mebibytes(server)
        for version in (2, 3, 4, 5):
            add(version)
            shadow(version)
    five = mebibytes(server)
    print(f"one version: {one} MiB; five and a shadow: {five} MiB; at the peak: {max(samples)} MiB")
    assert len(server.processes()) == 2
    assert max(samples) < 1024
    (tmp_path / "m/routing.json").write_text('{"live": 1}')
    wait_until(lambda: len(server.processes()) == 1)


def test_a_retired_version_leaves_the_subprocess_and_the_metrics(serve, tmp_path):
    first = models.mixed().save(tmp_path / "m/1/model.onnx")
    server = serve(tmp_path, workers=2, **QUICK)
    server.predict([["Dream", 3]] * 100_000).raise_for_status()
    assert len(server.processes()) == 4
    assert 'version="1"' in server.http.get("/metrics").text
    models.mixed().save(tmp_path / "m/2/model.onnx")
    first.unlink()
    wait_until(lambda: len(server.processes()) == 3)
    wait_until(lambda: 'version="1"' not in server.http.get("/metrics").text)


def texts(count):
    return [[f"please tell me where my new card is, as I ordered it on day {row}"] for row in range(count)]


def test_a_slow_model_starves_no_other_and_no_request_waits_past_the_limit(serve, router_file, tmp_path):
    os.link(router_file, tmp_path / "slow.onnx")
    os.link(router_file, tmp_path / "second.onnx")
    models.mixed().save(tmp_path / "table.onnx")
    models.numeric().save(tmp_path / "numbers.onnx")
    server = serve(tmp_path)
    minutes_of_work = post(texts(75_000), "/models/slow/predict")
    with ExitStack() as stack:
        stack.enter_context(Wire(server)).send(minutes_of_work)
        wait_until(lambda: len(server.processes()) == 2)
        started = time.monotonic()
        behind = stack.enter_context(Wire(server, timeout=MAX_WAIT_SECONDS + 10))
        behind.send(minutes_of_work)
        for _ in range(20):
            stack.enter_context(Wire(server)).send(post(texts(600), "/models/slow/predict"))

        assert server.predict([["Dream", 3]] * 100_000, "/models/table/predict").status_code == 200
        assert server.predict(texts(200), "/models/second/predict").status_code == 200
        assert server.predict([ROW], "/models/numbers/predict").status_code == 200
        assert time.monotonic() - started < MAX_WAIT_SECONDS / 2

        refusal = behind.read()
        assert (refusal.status, refusal.json()["code"]) == (503, "overloaded")
        assert time.monotonic() - started > MAX_WAIT_SECONDS - 1


@pytest.mark.parametrize(
    ("pieces", "length"),
    [(["my ", "card ", "is ", "blocked "], 12), (list("a.b,c;7!"), 200), (list("的一是不了人我在"), 500)],
    ids=["prose", "punctuation", "long Chinese"],
)
def test_an_encoders_time_is_foreseen_however_dense_the_tokens(router_file, pieces, length):
    model = ServedModel("m", "1", router_file.read_bytes(), "cpu", threads=1)
    random = np.random.default_rng(0)
    rows = model.schema.validate([["".join(random.choice(pieces, length))] for _ in range(4000 // length)])
    started = time.thread_time()
    model.predictor.embedded(rows)
    ratio = (time.thread_time() - started) / model.embedding_seconds(rows)
    print(f"it took {ratio:.2f} of the time foreseen")
    assert 0.5 < ratio < 1.6
