"""Oversized, truncated, slow and cancelled calls, and a drain, on the gRPC port of real servers."""

import gzip
import json
import queue
import signal
import time
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.faults.watching import MIB, ROW, healthy, needs_proc
from tests.support import models
from tests.support.grpc_calls import Channel, Frames, framed, matrix, probabilities_of, refusal, traffic
from tests.support.servers import frozen, is_listening, peak_mebibytes, wait_until

MODEL = models.numeric()
ONE = framed(matrix([ROW]).SerializeToString())
SERVING = 1
DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNAVAILABLE = 4, 8, 14
SLOW_CLIENT_SECONDS = 1.5  # well past the GOAWAY that a drain begins with


@pytest.fixture
def file(tmp_path):
    return MODEL.save(tmp_path / "numeric.onnx")


def holds_nothing(server):
    return server.metric("polylogit_queue_bytes") == server.metric("polylogit_queue_requests") == 0


def assert_serves(server):
    with Channel(server.grpc_address) as channel:
        assert channel.health() == SERVING
        assert_allclose(probabilities_of(channel.infer(matrix([ROW]))), MODEL.probabilities([ROW]), atol=1e-6)


@needs_proc
def test_oversized_messages_are_refused_in_bounded_memory(serve, file):
    server = serve(file, grpc_port=0)
    assert_serves(server)
    before = peak_mebibytes(server)
    bomb = framed(gzip.compress(bytes(1 << 30), 1), flag=1)
    with healthy(server), Frames(server.grpc_address) as frames:
        for _ in range(5):
            assert frames.call(framed(bytes(200 * MIB))) == (RESOURCE_EXHAUSTED, "body_too_large")
            assert frames.call(bomb, grpc_encoding="gzip") == (RESOURCE_EXHAUSTED, "body_too_large")
            assert frames.call(ONE + bytes(200 * MIB))[1] == "unreadable_request"
    assert peak_mebibytes(server) - before < 60
    assert_serves(server)


@needs_proc
@pytest.mark.parametrize("field", [b"\x22\x00", b"\x2a\x00", b"\x32\x00", b"\x3a\x00", b"\x78\x00"])
def test_a_message_of_millions_of_empty_fields_is_refused_in_bounded_time_and_memory(serve, file, field):
    server = serve(file, grpc_port=0)
    assert_serves(server)
    before = peak_mebibytes(server)
    with healthy(server), Frames(server.grpc_address) as frames:
        assert frames.call(framed(field * (8 * MIB - 8)))[1] == "body_too_large"
    assert peak_mebibytes(server) - before < 100


@needs_proc
def test_slow_and_truncated_messages_stay_within_the_budget_and_time_out(serve, file):
    server = serve(file, grpc_port=0, read_timeout=6, max_queue="32MiB")
    assert_serves(server)
    before = peak_mebibytes(server)
    with ExitStack() as stack:
        stack.enter_context(healthy(server))
        calls = []
        for _ in range(10):
            frames = stack.enter_context(Frames(server.grpc_address))
            calls += [(frames, frames.open()) for _ in range(50)]  # which send nothing
            for _ in range(4):
                calls.append((frames, frames.open()))
                frames.send(calls[-1][1], framed(bytes(7 * MIB), 8 * MIB), end=False)
        assert server.metric("polylogit_queue_bytes") <= 32 * MIB
        assert_serves(server)
        statuses = {frames.outcome(stream)[0] for frames, stream in calls}
    assert statuses == {DEADLINE_EXCEEDED, UNAVAILABLE}
    assert peak_mebibytes(server) - before < 80
    wait_until(lambda: holds_nothing(server))


def test_calls_that_are_cancelled_or_cut_off_leave_nothing_behind(serve, file):
    server = serve(file, grpc_port=0)
    large = framed(matrix(np.zeros((20_000, 4)), raw=False).SerializeToString())
    for _ in range(10):
        with Frames(server.grpc_address) as frames:
            assert frames.call(ONE) == (0, None)
            for content, end in [(ONE, True), (large, True), (large[:100_000], False)] * 4:
                frames.send(stream := frames.open(), content, end)
                if stream % 4 == 1:
                    frames.cancel(stream)
    wait_until(lambda: holds_nothing(server))
    assert server.metric("polylogit_requests_total", status="499") > 0
    assert_serves(server)
    assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}


def test_a_call_whose_deadline_passes_in_the_queue_is_never_predicted(serve, file, tmp_path):
    log = tmp_path / "log.jsonl"
    server = serve(file, grpc_port=0, prediction_log=log)
    request = matrix(np.zeros((20_000, 4)), raw=False)  # which takes a subprocess
    with Channel(server.grpc_address) as channel, Frames(server.grpc_address) as frames:
        channel.infer(request, metadata=[("x-request-id", "first")])
        with frozen(server.processes()[-1]):
            blocking = channel.infer.future(request, metadata=[("x-request-id", "blocking")])
            wait_until(lambda: server.metric("polylogit_queue_requests") == 1)
            assert refusal(channel.infer, request, timeout=0.3)[0] == "DEADLINE_EXCEEDED"
            # This client does not cancel, so the server must watch the deadline itself.
            late = frames.call(framed(request.SerializeToString()), grpc_timeout="300m")
            assert late == (DEADLINE_EXCEEDED, "deadline_exceeded")
        blocking.result()
        channel.infer(request, metadata=[("x-request-id", "last")])
    wait_until(lambda: log.read_text().count("\n") == 3)
    assert [json.loads(line)["request_id"] for line in log.read_text().splitlines()] == [
        "first",
        "blocking",
        "last",
    ]
    assert server.metric("polylogit_predictions_total") == 60_000


@needs_proc
def test_replies_that_nobody_reads_stay_within_the_budget_and_are_cut_off(serve, tmp_path):
    file = models.numeric(classes=500).save(tmp_path / "numeric.onnx")
    server = serve(file, grpc_port=0, max_queue="32MiB", keep_alive=8, read_timeout=8)
    request = matrix(np.zeros((4000, 4)))  # whose reply takes 8 MB
    with Channel(server.grpc_address) as channel:
        assert probabilities_of(channel.infer(request)).shape == (4000, 500)
        before = peak_mebibytes(server)
        with ExitStack() as stack:
            for _ in range(30):
                frames = stack.enter_context(Frames(server.grpc_address))
                frames.send(frames.open(), framed(request.SerializeToString()))
            wait_until(lambda: server.metric("polylogit_queue_bytes") > 16 * MIB)
            assert channel.infer(matrix([ROW])).model_name == "numeric"
            wait_until(lambda: holds_nothing(server), 60)
    assert peak_mebibytes(server) - before < 100


def test_streams_that_need_no_key_hold_none_of_the_budget(serve, file):
    server = serve(file, grpc_port=0)
    question = framed(gzip.compress(b"\n\xfd\x1f" + b"x" * 4093), flag=1)
    with Frames(server.grpc_address) as frames:
        for _ in range(50):
            frames.send(frames.open("/grpc.health.v1.Health/Watch", grpc_encoding="gzip"), question)
        assert frames.call(ONE) == (0, None)
        wait_until(lambda: holds_nothing(server))


@needs_proc
@pytest.mark.parametrize(
    ("content", "end"),
    [
        (framed(bytes(15_000), 1_000_000), False),
        (framed(matrix(np.zeros((30, 4))).SerializeToString()), True),
    ],
    ids=["first frames", "small replies"],
)
def test_many_calls_that_each_stall_on_a_little_stay_within_the_budget(serve, tmp_path, content, end):
    server = serve(models.numeric(classes=500).save(tmp_path / "numeric.onnx"), grpc_port=0, max_queue="8MiB")
    before = peak_mebibytes(server)
    with ExitStack() as stack:
        for _ in range(50):
            frames = stack.enter_context(Frames(server.grpc_address))
            for _ in range(90):
                frames.send(frames.open(), content, end)
            assert server.metric("polylogit_queue_bytes") < 16 * MIB
        assert server.metric("polylogit_queue_bytes") > 4 * MIB
    assert peak_mebibytes(server) - before < 80
    wait_until(lambda: holds_nothing(server))


def test_a_draining_port_refuses_connections_and_an_idle_stream_does_not_hold_it(serve, file):
    server = serve(file, grpc_port=0)
    questions = queue.SimpleQueue()
    with Frames(server.grpc_address) as frames, Channel(server.grpc_address) as channel:
        reflect = channel.channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        answers = reflect(iter(questions.get, None))
        questions.put(b"\x3a\x00")  # list the services
        assert b"Health" in next(answers)
        frames.send(unfinished := frames.open(), ONE[:9], end=False)
        assert frames.call(ONE) == (0, None)
        server.process.terminate()
        wait_until(lambda: not is_listening(int(server.grpc_address.rpartition(":")[2])), 5)
        assert server.process.poll() is None
        frames.send(unfinished, ONE[9:])
        assert server.process.wait(5) == 0
        questions.put(None)
    assert not server.events("gRPC calls cut at the drain timeout")


@pytest.mark.parametrize(("workers", "rows"), [(1, 1), (2, 1), (1, 20_000), (2, 20_000)])
def test_replicas_that_drain_under_load_lose_no_call(serve, file, workers, rows):
    """The client has no policy of retries. The larger calls are too large for it to send again by itself."""
    replicas = [serve(file, grpc_port=0, workers=workers) for _ in range(4)]
    address = "ipv4:" + ",".join(replica.grpc_address for replica in replicas)
    options = [("grpc.lb_policy_name", "round_robin"), ("grpc.default_authority", "localhost")]
    with (
        Channel(address, options=options) as channel,
        traffic(channel, MODEL, np.tile(ROW, (rows, 1))) as outcomes,
    ):
        for replica in replicas[1:]:
            wait_until(lambda replica=replica: replica.metric("polylogit_requests_total") > 200)
            replica.process.terminate()
            assert replica.process.wait(10) == 0
        wanted = len(outcomes) + 200
        wait_until(lambda: len(outcomes) > wanted)
    assert [outcome for outcome in outcomes if outcome is not True] == []


def test_a_drain_finishes_a_call_that_is_still_arriving_and_logs_it(serve, file, tmp_path):
    log = tmp_path / "log.jsonl"
    server = serve(file, grpc_port=0, prediction_log=log)
    request = matrix([ROW])

    def slowly():
        server.process.terminate()
        wait_until(lambda: server.events("draining"))
        time.sleep(SLOW_CLIENT_SECONDS)
        yield request.SerializeToString()

    with Channel(server.grpc_address) as channel:
        assert channel.health() == SERVING
        reply = channel.channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")(
            slowly(), timeout=20
        )
    assert b"probabilities" in reply
    assert server.process.wait(10) == 0
    assert log.read_text().count("\n") == 1


@pytest.mark.parametrize(("timeout", "signals"), [(1, 1), (20, 2)])
def test_a_stalled_call_does_not_outlast_the_drain_timeout_or_a_second_interrupt(
    serve, file, timeout, signals
):
    server = serve(file, grpc_port=0, drain_timeout=timeout)
    with Frames(server.grpc_address) as frames:
        frames.send(frames.open(), ONE[:9], end=False)
        assert frames.call(ONE) == (0, None)
        for _ in range(signals):
            server.process.send_signal(signal.SIGINT)
            wait_until(lambda: server.events("draining"))
        assert server.process.wait(6) == 0
