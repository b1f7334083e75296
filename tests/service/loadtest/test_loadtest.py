"""`polylogit loadtest`, run as a user runs it, against real servers."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import cycle

import psutil
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from polylogit import Model
from polylogit.errors import PolylogitError
from polylogit_service.cli import app
from polylogit_service.cli.loadtest import _rows
from polylogit_service.client.endpoint import Endpoint
from polylogit_service.loadtest.payloads import bodies
from tests.support.paths import ROOT
from tests.support.proxy import NOT_NOW, proxy
from tests.support.servers import Server, frozen, has_ended, reserved_port, wait_until

pytestmark = pytest.mark.slow

GOOD = b'{"classes": [0, 1], "probabilities": [[0.25, 0.75]]}'
WRK_SCRIPT = ROOT / "deploy/load/wrk.lua"


@pytest.fixture(scope="module")
def target(model_folder):
    with Server(model_folder, default_model="numeric", api_key="k") as server:
        yield server


@contextmanager
def running(url, *options):
    """The command, in a process group of its own, from when its first replies have come."""
    line = [sys.executable, "-m", "polylogit_service", "loadtest", url, "--api-key=k", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen(line, text=True, start_new_session=True, **pipes) as process:
        try:
            progress = process.stderr.readline()
            assert " done, " in progress, progress + process.stderr.read()
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def outcome(process):
    """The exit status, the JSON, and what went to standard error."""
    out, err = process.communicate(timeout=60)
    assert "Traceback" not in err
    return process.returncode, json.loads(out), err


def test_a_freeze_of_one_second_shows_in_the_tail_and_misses_the_target(target):
    """With one connection, a generator that waited for each reply would count one slow request in 800."""
    with running(target.url, "--rate=200", "--duration=5", "--p99=500", "--connections=1", "--json") as test:
        with frozen(*target.processes()):
            time.sleep(1)  # the length of the freeze
        status, result, err = outcome(test)
    assert (status, result["requests"], result["errors"]) == (3, 1000, 0)
    assert result["latency_ms"]["max"] >= result["latency_ms"]["p99"] > 800
    assert not result["generator_limited"]
    assert re.search(r"Missed: p99 is [\d.,]+ ms, over 500 ms", err)


def test_it_says_when_the_generator_was_the_limit(target):
    with running(target.url, "--rate=100", "--duration=2", "--json") as test:
        with frozen(*test.children()):
            time.sleep(0.7)  # the length of the freeze
        _, result, err = outcome(test)
    assert result["generator_limited"]
    assert "the generator itself was the limit" in err


def test_a_rate_beyond_any_generator_still_ends_and_misses(target):
    options = "--rate=1e7", "--duration=1", "--timeout=0.3", "--max-errors=1", "--processes=1", "--json"
    with running(target.url, *options) as test:
        status, result, _ = outcome(test)
    assert status == 3
    assert result["generator_limited"]


def test_it_sends_what_it_says_from_several_processes(target):
    options = "--rate=101", "--duration=1", "--batch=3", "--processes=2"
    seen = []
    with proxy(target, seen.append) as url, running(url, *options) as test:
        out, _ = test.communicate(timeout=60)
    sent = [json.loads(body)["instances"] for body in seen if body]
    assert list(map(len, sent)) == [3] * (1 + 101)  # one is tried first
    assert test.returncode == 0
    assert re.search(r"requests +101 in 1 s\n.*\nlatency +p50 .* p99 .*\nerrors +0\n", out)
    assert sum(map(int, re.findall(r"to [\d.,]+ ms +(\d+)", out))) == 101
    assert out.endswith("Every target was met.\n")


def test_errors_are_counted_by_kind_and_the_report_shows_them_as_text(target, tmp_path):
    hostile = "<script>alert(1)</script>"
    answers = [(200, GOOD), (500, json.dumps({"error": hostile}).encode()), (0, b""), (503, NOT_NOW)]
    answers.append((200, GOOD.replace(b"0.75", b"0.5")))
    in_rotation = cycle(answers)
    report = tmp_path / "report.html"

    def answer(body):
        return next(in_rotation) if body else None

    with (
        proxy(target, answer) as url,
        running(url, "--rate=100", "--duration=0.5", "--json", "--report", report) as test,
    ):
        status, result, _ = outcome(test)
    assert (status, result["requests"], result["errors"]) == (3, 50, 40)
    assert result["errors_by_status"] == {"500": 10, "503": 10, "connection": 10, "invalid": 10}
    assert result["error_messages"]["500"] == hostile
    page = report.read_text()
    assert "40 of 50 requests failed" in page
    assert "&lt;script&gt;alert(1)" in page
    assert hostile not in page


def test_a_server_that_stops_answering_does_not_prolong_the_run(target):
    options = "--rate=100", "--duration=2", "--timeout=0.3", "--json"
    with running(target.url, *options) as test, frozen(*target.processes()):
        status, result, _ = outcome(test)
    assert (status, result["requests"], list(result["errors_by_status"])) == (3, 200, ["timeout"])


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
def test_a_signal_ends_every_process(target, number):
    with running(target.url, "--rate=100", "--duration=100", "--json") as test:
        children = test.children()
        if number == signal.SIGKILL:
            test.kill()
        else:
            os.killpg(test.pid, number)  # as a terminal does
            status, result, _ = outcome(test)
            assert (status, result["interrupted"], result["errors"]) == (130, True, 0)
            assert 0 < result["requests"] < 10_000
    wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.skipif(not shutil.which("wrk"), reason="needs wrk")
def test_its_median_agrees_with_wrks(target):
    """Replies take 200 ms, so that what a busy machine adds is small beside them."""

    def slowly(body):
        if not body:
            return None
        time.sleep(0.2)  # the latency that both should measure
        return 200, GOOD

    with proxy(target, slowly) as url:
        with running(url, "--rate=20", "--duration=1.5", "--json") as test:
            ours = outcome(test)[1]["latency_ms"]["p50"]
        line = ["wrk", "-t1", "-c4", "-d1s", "--latency", f"-s{WRK_SCRIPT}", f"{url}/predict"]
        theirs = float(re.search(r"50% +([\d.]+)ms", subprocess.check_output(line, text=True))[1])
    assert ours == pytest.approx(theirs, rel=0.2)


def first_reply(endpoint, data):
    rows = _rows(endpoint, endpoint.describe(), data, {})
    return endpoint.send("POST", endpoint.predict_url, bodies(rows, 50)[0]).raise_for_status().json()


def test_rows_suit_every_kind_of_model_and_replayed_ones_are_the_files(serve, trained):
    server = serve(trained.folder)
    for name, (records, file) in trained.tables.items():
        with closing(Endpoint(server.url, model=name, api_key=None, timeout=30, retries=0)) as endpoint:
            made_up = first_reply(endpoint, data=None)
            replayed = first_reply(endpoint, data=[str(file)])
        assert "warnings" not in made_up
        assert len({tuple(row) for row in made_up["probabilities"]}) > 10, name
        expected = Model.load(trained.folder / f"{name}.onnx").predict_proba(records)
        assert_allclose(replayed["probabilities"][:5], expected, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("{url}", "API key"),
        ("{url}/models/absent --api-key=k", "absent"),
        ("{url}?threshold=0.5 --api-key=k", "first request was refused with 422"),
        ("{url} --api-key=k --batch=100001", "at most 100,000 rows"),
        ("{url} --api-key=k --data=absent.csv", "absent.csv"),
        ("{url} --rate=nan", "--rate must be above 0"),
        ("{url} --max-errors=5", "from 0 to 1"),
        ("{url} --report=absent/report.html", "does not exist"),
        ("127.0.0.1:{closed}", "no answer from"),
        ("ftp://127.0.0.1", "expected a URL"),
    ],
)
def test_a_mistake_is_one_message_before_any_load(target, arguments, words):
    former = signal.getsignal(signal.SIGTERM)
    result = CliRunner().invoke(
        app, ["loadtest", *arguments.format(url=target.url, closed=reserved_port()).split()]
    )
    signal.signal(signal.SIGTERM, former)
    assert isinstance(result.exception, PolylogitError)
    assert words in str(result.exception)
