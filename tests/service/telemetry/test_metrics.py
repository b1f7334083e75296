"""The counters of feedback, and the time that work waits."""

import asyncio
import pickle
import time
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import psutil
import pytest
from sklearn.metrics import accuracy_score, log_loss

from polylogit.metrics.scores import Scores
from polylogit_service.engine.batcher import WINDOW_SECONDS
from polylogit_service.telemetry.counts import Counters
from polylogit_service.telemetry.shared_counts import ANSWER_TIMEOUT_SECONDS, SharedCounts
from tests.service.models.rollout.test_feedback import LABELS, ROWS, send
from tests.support import models
from tests.support.servers import frozen, wait_until
from tests.support.traffic import Wire, post, post_npy


def counters(server, version):
    names = ("rows", "correct", "log_loss", "unknown_labels")
    return [server.metric(f"polylogit_feedback_{name}_total", model="m", version=version) for name in names]


def expected(known, rows, labels):
    probabilities = known.probabilities(rows)
    correct = accuracy_score(labels, probabilities.argmax(axis=1), normalize=False)
    return np.array([len(rows), correct, log_loss(labels, probabilities, normalize=False), 0])


def test_counters_start_at_zero_and_outlive_workers_and_files(folder, serve):
    server = serve(folder.path, workers=2, poll_interval=0.05)
    assert 'polylogit_feedback_rows_total{model="m",version="1"} 0.0' in server.http.get("/metrics").text
    for start in range(0, 60, 6):
        send(server, ROWS[start : start + 6], LABELS[start : start + 6]).raise_for_status()
    for version, known in folder.known.items():
        assert counters(server, version) == pytest.approx(expected(known, ROWS, LABELS), rel=1e-5)

    before = counters(server, "1")
    other = models.numeric(seed=9)
    other.save(folder.file(1))
    server.http.headers["Connection"] = "close"
    wait_until(lambda: server.metric("polylogit_model_info", digest=other.digest))
    for worker in psutil.Process(server.process.pid).children():
        worker.kill()
    wait_until(lambda: len(server.events("worker died and is being replaced")) == 2)
    assert counters(server, "1") == before
    send(server).raise_for_status()
    assert counters(server, "1") == pytest.approx(before + expected(other, ROWS, LABELS), rel=1e-5)


def test_an_impossible_or_unknown_label_leaves_the_log_loss_finite(folder, serve):
    models.numeric(classes=4).save(folder.file(4))
    server = serve(folder.path)
    row = [1e6, 0, 0, 0]
    impossible = int(folder.known["1"].probabilities([row]).argmin())
    send(server, [row, row], [impossible, 3]).raise_for_status()
    assert counters(server, "1") == pytest.approx([2, 0, -np.log(np.finfo(np.float32).tiny), 1])


def test_every_worker_gives_the_same_sum_to_the_last_digit(tmp_path):
    async def totals():
        workers = []
        for loss in np.random.default_rng(0).exponential(1000, size=8).tolist():
            counts = Counters()
            counts.traffic["m", "1"].feedback = Scores(loss=loss)
            workers.append(SharedCounts(counts, tmp_path))
            await workers[-1].open()
            await workers[-1].total()
        found = {(await worker.total()).traffic["m", "1"].feedback.loss for worker in workers}
        for worker in workers:
            worker.close()
        return found

    assert len(asyncio.run(totals())) == 1


def test_a_dead_worker_s_wait_is_not_counted(tmp_path):
    dead = Counters()
    dead.queue_seconds = 9
    (tmp_path / "dead.counts").write_bytes(pickle.dumps(dead))
    (tmp_path / "dead.socket").touch()
    assert asyncio.run(SharedCounts(Counters(), tmp_path).total()).queue_seconds == 0


@pytest.mark.slow
def test_a_worker_too_busy_to_report_counts_as_waiting(folder, serve):
    server = serve(folder.path, workers=2)
    stalled = psutil.Process(server.process.pid).children()[0]
    with frozen(stalled):
        assert server.metric("polylogit_queue_seconds") >= ANSWER_TIMEOUT_SECONDS


def network():
    """So slow that a few thousand rows go to a thread."""
    shapes = pairwise([4, 1024, 1024, 3])
    return models.network([np.full(shape, 0.001, np.float32) for shape in shapes], "Relu")


RECORD = {"c1": 1, "c2": 2, "c3": 3, "c4": 4}
OVERLOADS = {
    "loop": lambda: (models.numeric().content, post([[1, 2, 3, 4]] * 20), 900),
    "thread": lambda: (network(), post_npy(np.ones((3000, 4))), 12),
    "subprocess": lambda: (models.numeric().content, post([RECORD | {"log": [{"a": []}] * 250_000}]), 12),
}


@pytest.mark.slow
@pytest.mark.parametrize("executor", OVERLOADS)
def test_queue_seconds_follows_the_wait_that_clients_see(serve, tmp_path, executor):
    content, request, connections = OVERLOADS[executor]()
    (tmp_path / "m.onnx").write_bytes(content)
    server = serve(tmp_path / "m.onnx")
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(connections)]
        assert wires[0].ask(request).status == 200
        for wire in wires:
            wire.send(request)
        rounds = 0
        start = time.monotonic()
        while time.monotonic() < start + WINDOW_SECONDS:
            for wire in wires:
                assert wire.read().status == 200
                wire.send(request)
            rounds += 1
        latency = (time.monotonic() - start) / rounds
        loaded = server.metric("polylogit_queue_seconds")
    print(f"latency {latency:.4f} s, queue {loaded:.4f} s")
    assert latency / 10 < loaded < latency * 4
    wait_until(lambda: server.metric("polylogit_queue_seconds") < loaded / 5, 3 * WINDOW_SECONDS)
