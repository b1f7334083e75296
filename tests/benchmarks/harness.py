"""A server on one core, and wrk on another."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tests.integration.servers import free_port

# The requests are built before the clock starts, so that wrk spends nothing on them.
SCRIPT = """
wrk.method = "POST"
local requests = {}
function init()
  local bodies = io.open("%s", "rb")
  for length in bodies:lines() do
    wrk.body = bodies:read(tonumber(length))
    table.insert(requests, wrk.format())
  end
end
function done(summary, latency)
  local e = summary.errors
  print(string.format('{"requests": %%d, "seconds": %%f, "median_ms": %%f, "errors": %%d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""
# Without a `request` function, wrk sends its one body and never calls the script.
CYCLE = """
local place = 0
function request()
  place = place % #requests + 1
  return requests[place]
end
"""
PAUSE = "function delay() return %d end"  # between a reply and the next request


@dataclass(frozen=True)
class Call:
    """One request, sent over and over. With `other_bodies`, the bodies take turns."""

    body: bytes | None
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})
    path: str = "/predict"
    other_bodies: tuple = ()

    def in_turn(self):
        """One call for each body."""
        return [replace(self, body=body, other_bodies=()) for body in (self.body, *self.other_bodies)]


def pinned(place):
    """What makes a child process run on the first (0) or the last (-1) usable core."""
    core = sorted(os.sched_getaffinity(0))[place]
    return lambda: os.sched_setaffinity(0, {core})


def resident_mebibytes(process):
    """The resident memory of a process and all its descendants."""
    family = [process, *process.children(recursive=True)]
    return sum(member.memory_info().rss for member in family) / 2**20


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
        return resident_mebibytes(self.process)

    @contextmanager
    def suspended(self):
        family = [self.process, *self.process.children(recursive=True)]
        for member in family:
            member.suspend()
        yield
        for member in family:
            member.resume()

    def load(self, connections, seconds, call=None, pause_ms=0):
        """wrk's `requests`, `seconds` and `median_ms`. A single failed request ends the benchmark."""
        call = call or self.call
        with tempfile.TemporaryDirectory() as folder:
            bodies = Path(folder, "bodies")
            bodies.write_bytes(b"".join(b"%d\n%b" % (len(each.body), each.body) for each in call.in_turn()))
            source = SCRIPT % bodies
            if call.other_bodies:
                source += CYCLE
            if pause_ms:
                source += PAUSE % pause_ms
            script = Path(folder, "post.lua")
            script.write_text(source)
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
