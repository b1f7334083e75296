"""A server on one core, and wrk on another, which sends what a proxy would."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from tests.support.servers import free_port

# In these, each request has its own random hexadecimal digit for a #, and decimal digit for a ~.
ADDRESSES = ("10.~.1~~.~", "10.1~.1~~.1~", "10.1~~.1~~.1~~", "10.1~~.~.1~~, 10.0.0.1~")
PROXY_HEADERS = {
    "X-Forwarded-Proto": "https",
    "X-Request-ID": "########-####-4###-a###-############",
    "traceparent": f"00-{'#' * 32}-{'#' * 16}-01",
}
CLIENT_HEADERS = {"User-Agent": "python-httpx/0.28.1", "Accept": "*/*"}
ODD_ROW_SHARE = 0.01  # of rows that have a null or an unseen level

# The digits are written into the strings in place. Making a string for each request would copy its body twice
# more, and wrk would then be slower than the servers.
SCRIPT = """
local ffi = require("ffi")
local DIGITS = ffi.new("char[17]", "0123456789abcdef")
local requests = {}
local turn = 0

local function offsets(head, mark)
  local found = {}
  for at in head:gmatch("()" .. mark) do table.insert(found, at - 1) end
  return found
end

local function fill(text, blanks, base)
  local bytes = ffi.cast("char *", text)
  for i = 1, #blanks do bytes[blanks[i]] = DIGITS[math.floor(math.random() * base)] end
end

function init()
  math.randomseed(%d)
  local file = io.open("%s", "rb")
  for length in file:lines() do
    local text = file:read(tonumber(length))
    local head = text:sub(1, (text:find("\\r\\n\\r\\n", 1, true)))
    table.insert(requests, {text = text, hexadecimal = offsets(head, "#"), decimal = offsets(head, "~")})
  end
end

function request()
  turn = turn %% #requests + 1
  local chosen = requests[turn]
  fill(chosen.text, chosen.hexadecimal, 16)
  fill(chosen.text, chosen.decimal, 10)
  return chosen.text
end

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
    """One request, sent over and over. With `other_bodies`, the bodies take turns."""

    body: bytes | None
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})
    path: str = "/predict"
    other_bodies: tuple = ()

    @classmethod
    def of(cls, bodies, *arguments):
        first, *others = bodies
        return cls(first, *arguments, other_bodies=tuple(others))

    def in_turn(self):
        """One call for each body."""
        return [replace(self, body=body, other_bodies=()) for body in (self.body, *self.other_bodies)]

    def proxied_headers(self, turn):
        """With their digits still to be filled in."""
        address = ADDRESSES[turn % len(ADDRESSES)]
        return CLIENT_HEADERS | self.headers | {"X-Forwarded-For": address} | PROXY_HEADERS | self.headers

    def templates(self, port):
        """Whole requests for the script, which are enough to have every body and every length of address."""
        bodies = (self.body, *self.other_bodies)
        for turn in range(max(len(bodies), len(ADDRESSES))):
            body = bodies[turn % len(bodies)]
            headers = {"Host": f"127.0.0.1:{port}", "Content-Length": len(body)} | self.proxied_headers(turn)
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            yield f"POST {self.path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def with_digits(value):
    return re.sub("[#~]", lambda _: random.choice("0123456789"), value)


def odd_rows(count):
    """Which of `count` rows get a null or an unseen level."""
    return np.random.default_rng(0).choice(count, round(ODD_ROW_SHARE * count), replace=False)


def pinned(place):
    """What makes a child process run on the first (0) or the last (-1) usable core."""
    core = sorted(os.sched_getaffinity(0))[place]
    return lambda: os.sched_setaffinity(0, {core})


def family(process):
    return [process, *process.children(recursive=True)]


def resident_mebibytes(process):
    return sum(member.memory_info().rss for member in family(process)) / 2**20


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
        headers = {name: with_digits(value) for name, value in call.proxied_headers(0).items()}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("POST" if call.body else "GET", call.path, call.body, headers)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        except OSError:
            return None
        finally:
            connection.close()

    def mebibytes(self):
        return resident_mebibytes(self.process)

    def cpu_seconds(self):
        """User and system time so far."""
        return np.sum([member.cpu_times()[:2] for member in family(self.process)], axis=0)

    @contextmanager
    def suspended(self):
        members = family(self.process)
        for member in members:
            member.suspend()
        yield
        for member in members:
            member.resume()

    def load(self, connections, seconds, call=None, pause_ms=0):
        """wrk's `requests`, `seconds` and `median_ms`, and the server's `user_us` and `system_us` a request.

        A single failed request ends the benchmark.
        """
        call = call or self.call
        with tempfile.TemporaryDirectory() as folder:
            requests = Path(folder, "requests")
            requests.write_bytes(
                b"".join(b"%d\n%b" % (len(each), each) for each in call.templates(self.port))
            )
            source = SCRIPT % (random.getrandbits(52), requests)  # a new seed, so that no run repeats an ID
            if pause_ms:
                source += PAUSE % pause_ms
            script = Path(folder, "post.lua")
            script.write_text(source)
            line = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", f"-s{script}"]
            line.append(f"http://127.0.0.1:{self.port}")
            before = self.cpu_seconds()
            output = subprocess.check_output(line, text=True, preexec_fn=pinned(-1))
            spent = self.cpu_seconds() - before
        result = json.loads(output.splitlines()[-1])
        if result.pop("errors") or not result["requests"]:
            sys.exit(f"requests to {' '.join(self.process.args)} failed:\n{output}")
        result["user_us"], result["system_us"] = 1e6 * spent / result["requests"]
        while self.answer() is None:  # queues behind what wrk left unanswered, so the next run has the core
            time.sleep(0.01)
        return result


@contextmanager
def started(arguments, call, python=sys.executable, env=()):
    """Run `python ARGUMENTS`, where `{port}` stands for a free one."""
    port = free_port()
    line = [python, *(str(argument).replace("{port}", str(port)) for argument in arguments)]
    quiet = subprocess.DEVNULL
    process = psutil.Popen(line, env=os.environ | dict(env), stdout=quiet, stderr=quiet, preexec_fn=pinned(0))
    try:
        yield Target(process, port, call)
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in family(process):
                member.kill()
        process.wait()
