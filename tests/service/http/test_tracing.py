"""Spans from real servers, at an OTLP receiver. The foresight of sampling is held to the SDK's own."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import sampling
from opentelemetry.trace import get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import polylogit
from polylogit_service.http.tracing import Sampling
from tests.support import collector as collectors
from tests.support.grpc_calls import Channel, matrix, refusal
from tests.support.servers import APP, Server, reserved_port, wait_until

PARENT = "00f067aa0ba902b7"
ROWS = [["Dream", 31337.5], ["Atlantis", 2]]
PREDICT = "/models/mixed/predict"
NO_COLLECTOR = f"http://127.0.0.1:{reserved_port()}"


def new_trace(flags="01"):
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{PARENT}-{flags}"}


@pytest.fixture(scope="module")
def collector():
    with collectors.by_http() as listening:
        yield listening


@pytest.fixture(scope="module")
def server(model_folder, server_kind, collector, tmp_path_factory):
    log = tmp_path_factory.mktemp("logs") / "log.jsonl"
    options = {"prediction_log": log, "access_log": True, "grpc_port": 0}
    with Server(
        model_folder, server_kind, collector.env | {"OTEL_SERVICE_NAME": "risk"}, **options
    ) as running:
        running.logged = lambda: [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        running.log_file = log
        yield running


def span_of(collector, trace_id):
    [span] = wait_until(lambda: [span for span in collector.spans if span.trace_id == trace_id])
    return span


def assert_logged(server, trace_id, request_id):
    for lines in server.logged, lambda: server.events("request"):
        [line] = wait_until(
            lambda lines=lines: [each for each in lines() if each["request_id"] == request_id]
        )
        assert line["trace_id"] == trace_id


@pytest.mark.parametrize("copies", [1, 1, 1, 1, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_span_joins_its_callers_trace_and_holds_no_cell(server, collector, copies):
    """Several times, since the fast path learns a layout of headers. The largest takes a subprocess."""
    trace_id, headers = new_trace()
    before = time.time()
    reply = server.http.post(PREDICT, json={"instances": ROWS * copies}, headers=headers)
    span = span_of(collector, trace_id)
    assert (span.name, span.parent_id, span.is_server) == ("POST /models/{name}/predict", PARENT, True)
    assert before < span.started < span.ended < time.time()
    assert span.attributes == {
        "http.request.method": "POST",
        "http.route": "/models/{name}/predict",
        "http.response.status_code": 200,
        "polylogit.request_id": reply.headers["x-request-id"],
        "polylogit.model": "mixed",
        "polylogit.version": "1",
        "polylogit.rows": 2 * copies,
    }
    assert span.resource["service.name"] == "risk"
    assert_logged(server, trace_id, reply.headers["x-request-id"])


def test_a_refusal_gives_its_code_and_not_its_message(server, collector):
    trace_id, headers = new_trace()
    reply = server.http.post(f"{PREDICT}?strict=true", json={"instances": ROWS}, headers=headers)
    span = span_of(collector, trace_id)
    assert "Atlantis" in reply.text and b"Atlantis" not in collector.content
    assert (span.attributes["error.type"], span.has_failed) == ("unseen_category", False)


@pytest.mark.parametrize("headers", [{}, {"traceparent": f'00-{"0" * 31}"-{PARENT}-01'}])
def test_with_no_valid_parent_a_trace_starts_here(server, collector, headers):
    request_id = server.http.post(PREDICT, json={"instances": ROWS}, headers=headers).headers["x-request-id"]
    [span] = wait_until(
        lambda: [
            span for span in collector.spans if span.attributes.get("polylogit.request_id") == request_id
        ]
    )
    assert span.parent_id == ""
    assert_logged(server, span.trace_id, request_id)


def test_what_is_not_sampled_or_is_no_prediction_has_no_span(server, collector):
    unsampled, headers = new_trace("00")
    reply = server.http.post(PREDICT, json={"instances": ROWS}, headers=headers)
    probed, headers = new_trace()
    server.http.get("/health/ready", headers=headers)
    last, headers = new_trace()
    server.http.post(PREDICT, json={"instances": ROWS}, headers=headers)
    span_of(collector, last)
    assert not {unsampled, probed} & {span.trace_id for span in collector.spans}
    assert_logged(server, unsampled, reply.headers["x-request-id"])


def test_a_log_with_traces_is_still_read(server, model_folder):
    reply = server.http.post(PREDICT, json={"instances": ROWS}, headers=new_trace()[1])
    wait_until(lambda: reply.headers["x-request-id"] in server.log_file.read_text())
    with pytest.warns(polylogit.PolylogitWarning, match="Atlantis"):
        found = polylogit.Model.load(model_folder / "mixed.onnx").predict_proba(server.log_file)
    np.testing.assert_array_equal(found[-len(ROWS) :], np.float32(reply.json()["probabilities"]))


def test_a_grpc_call_has_a_span_too(server, collector, server_kind):
    if server_kind == APP:
        pytest.skip("only `polylogit serve` has a gRPC port")
    with Channel(server.grpc_address) as channel:
        trace_id, headers = new_trace()
        channel.infer(matrix(np.zeros((3, 4))), metadata=[*headers.items(), ("x-request-id", "call")])
        refused, headers = new_trace()
        refusal(channel.infer, matrix([[0]], "other"), metadata=list(headers.items()))
    span = span_of(collector, trace_id)
    assert (span.name, span.parent_id) == ("inference.GRPCInferenceService/ModelInfer", PARENT)
    assert [span.attributes[f"polylogit.{name}"] for name in ("model", "version", "rows")] == [
        "numeric",
        "1",
        3,
    ]
    assert span_of(collector, refused).attributes["rpc.response.status_code"] == "NOT_FOUND"
    assert_logged(server, trace_id, "call")


@pytest.mark.slow
def test_workers_send_a_share_of_their_spans_by_grpc_and_the_last_at_shutdown(serve, model_folder):
    share = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.25"}
    with collectors.by_grpc() as collector:
        server = serve(
            model_folder, env=collector.env | share | {"OTEL_BSP_SCHEDULE_DELAY": "60000"}, workers=2
        )
        for _ in range(400):
            server.http.post(PREDICT, json={"instances": ROWS}, headers={"Connection": "close"})
        server.process.terminate()
        assert server.process.wait(10) == 0
    assert 50 < len({span.trace_id for span in collector.spans}) == len(collector.spans) < 150
    assert collector.spans[0].resource["service.name"] == "polylogit"


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_no_request_and_no_shutdown(serve, model_folder):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = collectors.Collector().listen_on(silent.getsockname()[1], "http/protobuf").env
        env |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "600", "OTEL_BSP_MAX_QUEUE_SIZE": "512"}
        server = serve(model_folder, env=env)
        assert {server.predict(ROWS, PREDICT).status_code for _ in range(1500)} == {200}
        server.process.terminate()
        assert server.process.wait(8) == 0
    assert len(server.log.splitlines()) < 20


def start_service(model_folder, env, before=""):
    program = f"""import sys; {before}
from polylogit_service import Settings, create_app
service = create_app(Settings(path=sys.argv[1])).state.service
from polylogit_service.logs import flush_log; flush_log()
print(service.tracer, "opentelemetry.sdk" in sys.modules or "h2corn" in sys.modules)
"""
    line = [sys.executable, "-c", program, model_folder]
    return subprocess.run(line, env=os.environ | env, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    "env", [{}, {"OTEL_EXPORTER_OTLP_ENDPOINT": NO_COLLECTOR, "OTEL_TRACES_EXPORTER": "none"}]
)
def test_with_no_endpoint_nothing_is_loaded(model_folder, env):
    assert start_service(model_folder, env).stdout == "None False\n"


@pytest.mark.slow
def test_without_the_extra_it_says_so_and_serves(model_folder):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": NO_COLLECTOR}
    done = start_service(model_folder, env, "sys.modules['opentelemetry.sdk'] = None")
    assert done.stdout.startswith("None") and "polylogit[tracing]" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "is_on", "said"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "GRPC", "EXPORTER_OTLP_COMPRESSION": "none"}, True, ""),
        (
            {"EXPORTER_OTLP_HEADERS": "Authorization: Bearer SECRET", "TRACES_EXPORTER": "OTLP"},
            True,
            "NAME=VALUE",
        ),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc", "EXPORTER_OTLP_COMPRESSION": "zip"}, False, "tracing is off"),
        ({"TRACES_EXPORTER": "zipkin"}, False, "otlp or none"),
    ],
)
def test_no_variable_stops_the_server_or_puts_a_key_in_its_log(model_folder, variables, is_on, said):
    variables = variables | {"EXPORTER_OTLP_ENDPOINT": NO_COLLECTOR}
    done = start_service(model_folder, {f"OTEL_{name}": value for name, value in variables.items()})
    assert done.stdout.startswith("None") != is_on
    assert said in done.stderr and "SECRET" not in done.stderr


def hexadecimal(digits):
    return st.text("0123456789abcdef", min_size=digits, max_size=digits)


SAMPLERS = st.one_of(
    st.sampled_from([sampling.ALWAYS_ON, sampling.ALWAYS_OFF, sampling.DEFAULT_ON, sampling.DEFAULT_OFF]),
    st.floats(0, 1).map(sampling.TraceIdRatioBased),
    st.floats(0, 1).map(sampling.ParentBasedTraceIdRatio),
)
TRACEPARENTS = st.tuples(
    st.sampled_from(["00", "00", "01", "ff"]),
    hexadecimal(32) | st.integers(0, 2**128 - 1).map("{:032x}".format),
    hexadecimal(16),
    hexadecimal(2),
).map("-".join)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(SAMPLERS, TRACEPARENTS, st.sampled_from(["", "", "-more", "x"]))
def test_parents_and_decisions_are_those_of_the_sdk(sampler, traceparent, ending):
    header = (traceparent + ending).encode()
    trace = Sampling(sampler.get_description(), is_logged=True).join(header)
    context = TraceContextTextMapPropagator().extract({"traceparent": traceparent + ending})
    parent = get_current_span(context).get_span_context()
    assert parent.is_valid == bool(trace and trace.parent_id)
    if parent.is_valid:
        assert (int(trace.id, 16), int(trace.parent_id, 16)) == (parent.trace_id, parent.span_id)
        unlogged = Sampling(sampler.get_description(), is_logged=False).join(header)
        assert unlogged == trace or (unlogged is None and not trace.may_be_sampled)
    if trace:
        assert (
            sampler.should_sample(context, int(trace.id, 16), "").decision.is_sampled()
            == trace.may_be_sampled
        )
