"""A server on one core, and wrk on another."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tests.integration.servers import free_port

SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("%s", "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  print(string.format('{"requests": %%d, "seconds": %%f, "median_ms": %%f, "errors": %%d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""
PAUSE = "function delay() return %d end"  # between a reply and the next request


@dataclass(frozen=True)
class Call:
    """One request, sent over and over."""

    body: bytes | None
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})
    path: str = "/predict"


def pinned(place):
    """What makes a child process run on the first (0) or the last (-1) usable core."""
    core = sorted(os.sched_getaffinity(0))[place]
    return lambda: os.sched_setaffinity(0, {core})


class Target:
    """A server that has answered `call`, `ready_seconds` after it was started."""

    def __init__(self, process, port, call):
        self.process, self.port, self.call = process, port, call
        started = time.monotonic()
        while self.answer() is None:
            if process.poll() is not None or time.monotonic() - started > 60:
                sys.exit(f"this server did not start: {' '.join(process.args)}")
            time.sleep(0.01)
        self.ready_seconds = time.monotonic() - started

    def answer(self, call=None):
        """The body of a 200, on a new connection."""
        call = call or self.call
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("POST" if call.body else "GET", call.path, call.body, call.headers)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        except OSError:
            return None
        finally:
            connection.close()

    def mebibytes(self):
        """The resident memory of all its processes."""
        family = [self.process, *self.process.children(recursive=True)]
        return sum(process.memory_info().rss for process in family) / 2**20

    def load(self, connections, seconds, call=None, pause_ms=0):
        """wrk's `requests`, `seconds` and `median_ms`. A single failed request ends the benchmark."""
        call = call or self.call
        with tempfile.TemporaryDirectory() as folder:
            body, script = Path(folder, "body"), Path(folder, "post.lua")
            body.write_bytes(call.body)
            script.write_text(SCRIPT % body + (PAUSE % pause_ms if pause_ms else ""))
            line = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", f"-s{script}"]
            line += [f"-H{name}: {value}" for name, value in call.headers.items()]
            line.append(f"http://127.0.0.1:{self.port}{call.path}")
            output = subprocess.check_output(line, text=True, preexec_fn=pinned(-1))
        result = json.loads(output.splitlines()[-1])
        if result.pop("errors") or not result["requests"]:
            sys.exit(f"requests to {' '.join(self.process.args)} failed:\n{output}")
        while self.answer() is None:  # queues behind what wrk left unanswered, so the next run has the core
            time.sleep(0.01)
        return result


@contextmanager
def started(arguments, call):
    """Run `python ARGUMENTS`, where `{port}` stands for a free one."""
    port = free_port()
    line = [sys.executable, *(str(argument).replace("{port}", str(port)) for argument in arguments)]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=pinned(0))
    try:
        yield Target(process, port, call)
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                member.kill()
        process.wait()
