"""The gRPC port of a real server, beside its HTTP port."""

import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from polylogit_service.grpc.messages import HEALTH, INFERENCE
from tests.support import models
from tests.support.grpc_calls import Channel, Frames, InferRequest, framed, matrix, probabilities_of, refusal
from tests.support.servers import Server, reserved_port, wait_until

ROWS = np.float32(np.random.default_rng(0).integers(-16, 16, (5, 4)) / 8)
ONE = matrix(ROWS[:1]).SerializeToString()
SERVING, NOT_SERVING = 1, 2


@pytest.fixture(scope="module")
def server(model_folder):
    with Server(model_folder, grpc_port=0, default_model="numeric", max_body="1MiB", max_rows=50_000) as one:
        yield one


@pytest.fixture(scope="module")
def channel(server):
    with Channel(server.grpc_address) as connected:
        yield connected


def columns(islands, masses, raw, **fields):
    request = InferRequest(model_name="mixed", **fields)
    mass = request.inputs.add(name="mass", datatype="FP64", shape=[len(masses)])
    island = request.inputs.add(name="island", datatype="BYTES", shape=[len(islands), 1])
    texts = [each.encode() for each in islands]
    if raw:
        request.raw_input_contents.append(np.array(masses, "<f8").tobytes())
        request.raw_input_contents.append(b"".join(len(each).to_bytes(4, "little") + each for each in texts))
    else:
        mass.contents.fp64_contents.extend(masses)
        island.contents.bytes_contents.extend(texts)
    return request


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip, grpc.Compression.Deflate])
@pytest.mark.parametrize("copies", [0, 1, 5000])
def test_a_matrix_gets_the_answer_of_predict(server, channel, raw, compression, copies):
    rows = np.tile(ROWS, (copies, 1))
    response, call = channel.infer.with_call(matrix(rows, raw=raw, id="ü7"), compression=compression)
    native = server.predict(rows.tolist())
    assert_array_equal(probabilities_of(response), np.float32(native.json()["probabilities"]).reshape(-1, 3))
    labels = response.outputs[1].contents.int64_contents
    if raw:
        labels = np.frombuffer(response.raw_output_contents[1], "<i8")
    assert list(labels) == native.json()["labels"]
    assert (response.model_name, response.model_version, response.id) == ("numeric", "1", "ü7")
    assert dict(call.initial_metadata())["x-model-digest"] == native.headers["x-model-digest"]


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
def test_columns_get_the_answer_and_the_warnings_of_predict(server, channel, raw):
    response = channel.infer(columns(["Dream", "Île", "", "Biscoe"], [1.5, 2, 4, np.nan], raw))
    rows = [["Dream", 1.5], ["Île", 2], [None, 4], ["Biscoe", None]]
    native = server.predict(rows, "/models/mixed/predict").json()
    assert_array_equal(probabilities_of(response), np.float32(native["probabilities"]))
    assert json.loads(response.parameters["warnings"].string_param) == native["warnings"]
    if not raw:
        assert [each.decode() for each in response.outputs[1].contents.bytes_contents] == native["labels"]


def test_parameters_are_the_query_options(server, channel):
    parameters = {
        "top_k": {"int64_param": 1},
        "threshold": {"double_param": 0},
        "priority": {"bool_param": 1},
    }
    request = columns(["Dream"], [-9], raw=False, parameters=parameters, outputs=[{"name": "label"}])
    response = channel.infer(request)
    native = server.predict([["Dream", -9]], "/models/mixed/predict", top_k=1, threshold=0).json()
    assert [(each.name, *each.contents.bytes_contents) for each in response.outputs] == [("label", b"Gentoo")]
    assert json.loads(response.parameters["top"].string_param) == native["top"]


def test_calls_that_share_batches_each_get_their_own_answer(channel):
    rows = np.random.default_rng(1).normal(size=(400, 1, 4)).astype(np.float32)
    calls = [
        channel.infer.future(matrix(row, "", raw=index % 3, id=str(index))) for index, row in enumerate(rows)
    ]
    found = np.concatenate([probabilities_of(call.result()) for call in calls])
    assert_allclose(found, models.numeric().probabilities(rows[:, 0]), atol=1e-6)
    assert [call.result().id for call in calls] == list(map(str, range(400)))


def test_health_and_metadata_say_what_rest_says(server, channel):
    assert channel.ask("ServerLive").live and channel.ask("ServerReady").ready
    assert [channel.health(name) for name in ("", INFERENCE, "liveness")] == [SERVING] * 3
    assert refusal(channel.health, "other")[0] == "NOT_FOUND"
    assert channel.ask("ModelReady", name="mixed", version="1").ready
    assert not channel.ask("ModelReady", name="mixed", version="2").ready
    assert channel.ask("ServerMetadata").version == server.http.get("/v2").json()["version"]
    inputs = channel.ask("ModelMetadata", name="mixed").inputs
    described = [{"name": each.name, "datatype": each.datatype, "shape": each.shape} for each in inputs]
    assert described == server.http.get("/v2/models/mixed").json()["inputs"]
    assert channel.ask("ModelConfig", name="numeric").config.max_batch_size == 50_000
    assert [model.name for model in channel.ask("RepositoryIndex").models] == ["mixed", "numeric"]
    assert refusal(channel.ask, "ModelMetadata", name="other")[:2] == ("NOT_FOUND", "no_such_model")


def changed(change, raw=True):
    request = matrix(ROWS, raw=raw)
    change(request)
    return request


@pytest.mark.parametrize(
    ("request_", "status", "said"),
    [
        (matrix(ROWS, "öther 100%"), "NOT_FOUND", "no model 'öther 100%'"),
        (matrix(ROWS, model_version="9"), "NOT_FOUND", "version '9'"),
        (matrix(ROWS, "m" * 40_000), "RESOURCE_EXHAUSTED", "the model's name"),
        (matrix(ROWS, id="7" * 40_000), "RESOURCE_EXHAUSTED", "the id"),
        (matrix(ROWS[:, :3]), "INVALID_ARGUMENT", "expected 4 values"),
        (matrix([[1, 2, 3, np.inf]], raw=False), "INVALID_ARGUMENT", "c4"),
        (matrix(np.zeros((50_001, 4))), "RESOURCE_EXHAUSTED", "rows are over the limit"),
        (matrix(np.zeros((70_000, 4))), "RESOURCE_EXHAUSTED", "over the limit of 1048576 bytes"),
        (matrix(ROWS, parameters={"topk": {"int64_param": 1}}), "INVALID_ARGUMENT", "Did you mean top_k"),
        (matrix(ROWS, parameters={"top_k": {"int64_param": 0}}), "INVALID_ARGUMENT", "top_k cannot be"),
        (matrix(ROWS, parameters={str(n): {} for n in range(101)}), "INVALID_ARGUMENT", "limit of 100"),
        (matrix(ROWS, outputs=[{"name": "logits"}]), "INVALID_ARGUMENT", "'probabilities' or 'label'"),
        (InferRequest(), "INVALID_ARGUMENT", "inputs"),
        (InferRequest(inputs=[{}] * 10_001), "RESOURCE_EXHAUSTED", "limit of 10000"),
        (changed(lambda r: r.inputs[0].shape.append(2), raw=False), "INVALID_ARGUMENT", "have 20 values"),
        (
            InferRequest(inputs=[{"datatype": "INT8", "shape": [1, 1], "contents": {"int_contents": [300]}}]),
            "INVALID_ARGUMENT",
            "does not fit the datatype INT8",
        ),
        (changed(lambda r: r.raw_input_contents.append(b"")), "INVALID_ARGUMENT", "one for each"),
        (changed(lambda r: r.inputs[0].shape.append(2)), "INVALID_ARGUMENT", "take 160 bytes, and it has 80"),
        (changed(lambda r: r.inputs[0].contents.fp32_contents.append(1)), "INVALID_ARGUMENT", "only one"),
        (
            changed(lambda r: r.inputs[0].contents.fp64_contents.append(1), raw=False),
            "INVALID_ARGUMENT",
            "fp64_contents, which cannot hold the datatype 'FP32'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_has_the_status_that_clients_expect_and_names_the_cause(channel, request_, status, said):
    found, code, message = refusal(channel.infer, request_, timeout=30)
    assert found == status, message
    assert code
    assert said in message


@pytest.mark.parametrize(
    ("content", "headers", "outcome"),
    [
        (framed(ONE), {}, (0, None)),
        (framed(gzip.compress(ONE), flag=1), {"grpc_encoding": "gzip"}, (0, None)),
        (framed(ONE), {"grpc_encoding": "snappy"}, (0, None)),
        (framed(ONE), {"content_type": "application/grpc;charset=utf-8"}, (0, None)),
        (framed(ONE), {f"x-{number}": "1" for number in range(150)}, (0, None)),
        (b"", {}, (3, "unreadable_request")),
        (b"\0\0", {}, (3, "unreadable_request")),
        (framed(ONE)[:-1], {}, (3, "unreadable_request")),
        (framed(ONE[:-1]), {}, (3, "unreadable_request")),
        (framed(ONE) * 2, {}, (3, "unreadable_request")),
        (framed(ONE, flag=1), {}, (3, "unreadable_request")),
        (framed(ONE, flag=1), {"grpc_encoding": "gzip"}, (3, "unreadable_request")),
        (framed(ONE, flag=1), {"grpc_encoding": "snappy"}, (12, "unsupported_media_type")),
        (framed(gzip.compress(bytes(2 << 20)), flag=1), {"grpc_encoding": "gzip"}, (8, "body_too_large")),
        (framed(b"", 2**32 - 1), {}, (8, "body_too_large")),
        (framed(bytes(5000)), {"path": f"/{HEALTH}/Check"}, (8, "body_too_large")),
        (framed(ONE), {"path": f"/{INFERENCE}/ModelStatistics"}, (12, "no_such_route")),
        (framed(ONE), {"content_type": "application/json"}, (12, "unsupported_media_type")),
        (framed(ONE), {"grpc_timeout": "soon"}, (3, "unreadable_request")),
        (framed(ONE), {"grpc_timeout": "0n"}, (4, "deadline_exceeded")),
        (framed(ONE), {":authority": "site.example"}, (7, "host_not_allowed")),
        (framed(ONE), {"padding": "x" * 33_000}, (8, "headers_too_large")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_call_is_refused_and_its_connection_goes_on(server, content, headers, outcome):
    with Frames(server.grpc_address) as frames:
        assert frames.call(content, **headers) == outcome
        assert frames.call(framed(ONE)) == (0, None)


def test_a_call_that_is_late_on_arrival_is_not_predicted_and_its_id_is_echoed(server, channel):
    before = server.metric("polylogit_predictions_total")
    with Frames(server.grpc_address) as frames:
        assert {frames.call(framed(ONE), grpc_timeout="1n")[0] for _ in range(50)} == {4}
    assert server.metric("polylogit_predictions_total") == before
    with pytest.raises(grpc.RpcError) as caught:
        channel.infer(matrix([[0]]), metadata=[("x-request-id", "7")])
    trailers = dict(caught.value.trailing_metadata())
    assert {"x-request-id": "7", "x-model-version": "1"}.items() < trailers.items()


def test_no_damaged_message_is_the_servers_fault_or_stays_in_its_budget(server):
    messages = [ONE, *(columns(["Dream"], [1], raw).SerializeToString() for raw in (True, False))]

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(messages), st.integers(0, 60), st.integers(0, 2), st.binary(max_size=3))
    def check(message, index, dropped, added):
        assert frames.call(framed(message[:index] + added + message[index + dropped :]))[0] in (0, 3, 5, 8)

    with Frames(server.grpc_address) as frames:
        check()
    wait_until(
        lambda: server.metric("polylogit_queue_requests") == server.metric("polylogit_queue_bytes") == 0
    )


def test_keys_routing_metrics_and_both_logs_apply(serve, tmp_path):
    for version in (1, 2):
        models.numeric(seed=version).save(tmp_path / f"models/numeric/{version}/model.onnx")
    routing = {"live": 1, "canary": {"version": 2, "share": 0.5}}
    (tmp_path / "models/numeric/routing.json").write_text(json.dumps(routing))
    log = tmp_path / "log.jsonl"
    server = serve(tmp_path / "models", grpc_port=0, api_key="key", prediction_log=log, access_log=True)
    server.http.headers["Authorization"] = "Bearer key"
    with Channel(server.grpc_address) as channel:
        assert refusal(channel.infer, matrix(ROWS))[:2] == ("UNAUTHENTICATED", "unauthorized")
        assert refusal(channel.ask, "RepositoryIndex")[0] == "UNAUTHENTICATED"
        assert channel.health() == SERVING and channel.ask("ServerReady").ready
        versions = []
        for user in map(str, range(12)):
            metadata = [("authorization", "Bearer key"), ("x-routing-key", user), ("x-request-id", user)]
            versions.append(channel.infer(matrix(ROWS), metadata=metadata).model_version)
            told = server.http.get("/models/numeric", headers={"X-Routing-Key": user}).json()
            assert versions[-1] == told["version"]
    assert set(versions) == {"1", "2"}
    assert server.metric("polylogit_requests_total", status="200", version="2") == versions.count("2")
    assert server.metric("polylogit_requests_total", status="401") == 1
    wait_until(lambda: log.read_text().count("\n") == 12)
    lines = list(map(json.loads, log.read_text().splitlines()))
    assert [(line["request_id"], line["version"]) for line in lines] == [
        (str(n), v) for n, v in enumerate(versions)
    ]
    assert_array_equal(np.float32(lines[0]["inputs"]), ROWS)

    def ids_in_the_access_log():
        return [line["request_id"] for line in server.events("request") if "ModelInfer" in line["path"]]

    wait_until(lambda: "11" in ids_in_the_access_log())
    assert all("message" in json.loads(line) for line in server.log.splitlines())


@pytest.mark.slow
def test_tls_and_several_workers(serve, model_folder, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    line = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    line += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    try:
        subprocess.run(line, check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("needs openssl")
    both = tmp_path / "both.pem"
    both.write_bytes(key.read_bytes() + certificate.read_bytes())
    for files in ({"tls_cert": certificate, "tls_key": key}, {"tls_cert": both}):
        server = serve(model_folder, grpc_port=0, workers=2, verify=False, **files)

        def infer(_, address=server.grpc_address):
            with Channel(address, grpc.ssl_channel_credentials(certificate.read_bytes())) as channel:
                return probabilities_of(channel.infer(matrix(ROWS), timeout=30))

        with ThreadPoolExecutor(4) as threads:
            for found in threads.map(infer, range(12)):
                assert_allclose(found, models.numeric().probabilities(ROWS), atol=1e-6)
        assert server.metric("polylogit_requests_total", status="200") == 12
        with Channel(server.grpc_address) as plain:
            assert refusal(plain.health)[0] == "UNAVAILABLE"


@pytest.mark.slow
def test_while_it_drains_it_answers_and_is_not_ready(serve, model_folder):
    server = serve(model_folder, grpc_port=0, drain_delay=3)
    with Channel(server.grpc_address) as channel:
        watch, request = channel.method("Watch", HEALTH)
        statuses = watch(request(), timeout=30)
        assert next(statuses).status == SERVING
        server.process.terminate()
        assert next(statuses).status == NOT_SERVING
        assert (channel.health(), channel.health("liveness")) == (NOT_SERVING, SERVING)
        assert channel.infer(matrix(ROWS)).model_name == "numeric"
        assert refusal(next, statuses)[:2] == ("UNAVAILABLE", "shutting_down")
        assert server.process.wait(15) == 0


@pytest.mark.slow
def test_a_port_that_cannot_be_had_is_named(command, server, model_folder):
    taken = server.grpc_address.rpartition(":")[2]
    done = command("serve", model_folder, "--port", 0, "--grpc-port", taken)
    assert done.returncode == 1 and f"cannot listen on 127.0.0.1:{taken}" in done.stderr
    port = reserved_port()
    done = command("serve", model_folder, "--port", port, "--grpc-port", port)
    assert done.returncode == 1 and "give each its own" in done.stderr


def test_without_the_extra_the_error_names_it(model_folder):
    program = "import sys; sys.modules['h2corn'] = None; from polylogit_service.cli import main; main()"
    line = [sys.executable, "-c", program, "serve", model_folder, "--port=0", "--grpc-port=0"]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ, timeout=60)
    assert done.returncode == 1 and "polylogit[grpc]" in done.stderr
