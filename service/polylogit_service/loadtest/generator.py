"""One process's share of the load.

Request i is due at start + i / rate, whatever became of the earlier ones, and its latency counts from then.
One that finds every connection busy waits its turn with the clock running. A generator that sent only when
a reply came would instead go quiet during a stall, and count it once.
"""

import asyncio
import base64
import math
import select
import selectors
import ssl
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from time import monotonic
from typing import Any

import httptools
import httpx
import orjson

from polylogit.errors import quoted
from polylogit_service.loadtest.request_stats import RequestStats

TICK_SECONDS = 0.05  # between checks for timeouts and for a message from the parent
REPORT_TICKS = 4
STOPPING_SECONDS = 1.0  # the timeout, once the parent has said to stop
SPIN_SECONDS = 150e-6  # a sleep overshoots by about this much
MAX_AT_ONCE = 1000  # requests that may fall due in one round of the loop, so that replies are still read

MAX_REPLY_BYTES = 1 << 28
_BUFFER = memoryview(bytearray(1 << 18))  # shared, since asyncio would otherwise allocate one for each read


@dataclass(frozen=True)
class Workload:
    """What a generator sends, and over how many connections."""

    url: httpx.URL
    requests: list[bytes]  # sent in turn
    rows: int  # in each request
    connections: int


@dataclass(frozen=True)
class Schedule:
    """When a generator sends its requests."""

    start: float  # on the monotonic clock, which processes share
    rate: float
    count: int
    timeout: float


def check_reply(body: bytes, rows: int) -> str | None:
    """Return why a reply is not one probability vector for each row, or None if it is."""
    try:
        reply = orjson.loads(body)
        vectors = reply["probabilities"]
        width = len(reply["classes"])
        if len(vectors) != rows:
            return f"it has {len(vectors)} rows, and the request {rows}"
        for vector in vectors:
            if len(vector) != width or min(vector) < 0 or abs(sum(vector) - 1) > 1e-3:
                return f"{quoted(vector)} is not the probabilities of {width} classes"
    except (ValueError, LookupError, TypeError):
        return f"expected JSON with `classes` and `probabilities`, got {_message(body)}"
    return None


class Generator:
    """Sends requests on schedule, and counts their replies.

    Requests are numbered, so a backlog of any length is just two counters: those due, and those taken up.
    """

    def __init__(self, workload: Workload, parent: Pipe) -> None:
        self._workload = workload
        self._parent = parent
        self._tls: ssl.SSLContext | None = None
        if workload.url.scheme == "https":
            self._tls = httpx.create_ssl_context()
        self._idle: list[ClientConnection] = []
        self._busy: dict[ClientConnection, float] = {}  # with when each one's request was due
        self._opening: set[asyncio.Task[None]] = set()
        self._stats = RequestStats()
        self._sent = 0  # over all schedules, which chooses the next body
        # The rest describe the current schedule.
        self._start = 0.0
        self._interval = 0.0
        self._timeout = 0.0
        self._count = 0
        self._due = 0
        self._taken = 0

    async def serve(self) -> None:
        """Follow the parent's schedules.

        Send it statistics now and then, and None when ready for a schedule.
        """
        self._loop = asyncio.get_running_loop()
        for _ in range(self._workload.connections):
            self._open(STOPPING_SECONDS)
        await asyncio.wait(self._opening)
        while True:
            self._parent.send(None)
            schedule = None
            while schedule is None:  # a message to stop may come when all is done already
                schedule = self._parent.recv()
            await self._follow(schedule)

    async def _follow(self, schedule: Schedule) -> None:
        self._start = schedule.start
        self._interval = 1 / schedule.rate
        self._count = schedule.count
        self._timeout = schedule.timeout
        self._due = 0
        self._taken = 0
        self._timer = self._loop.call_at(self._start, self._send_due)
        ticks = 0
        while self._taken < self._count or self._busy:
            await asyncio.sleep(TICK_SECONDS)
            if self._parent.poll():  # the parent says to stop
                self._parent.recv()
                self._count = self._due
                self._timeout = min(self._timeout, STOPPING_SECONDS)
            self._expire()
            ticks += 1
            if ticks % REPORT_TICKS == 0:
                self._report()
        self._timer.cancel()
        self._report()

    def _report(self) -> None:
        self._parent.send(self._stats)
        self._stats = RequestStats()

    def _due_at(self, number: int) -> float:
        return self._start + number * self._interval

    def _send_due(self) -> None:
        """Send the requests that have fallen due, and set the timer for the next."""
        now = monotonic()
        stats = self._stats
        first = self._due
        scheduled = math.floor((now - self._start) / self._interval) + 1
        reached = min(scheduled, self._count, first + MAX_AT_ONCE)
        self._due = max(first, reached)
        self._send()
        for number in range(first, self._due):
            stats.lag.add(now - self._due_at(number))
        stats.queued += self._due - max(first, self._taken)
        if self._due < self._count:
            self._timer = self._loop.call_at(self._due_at(self._due), self._send_due)

    def _send(self) -> None:
        """Give due requests to idle connections, and open more if some still wait."""
        requests = self._workload.requests
        idle = self._idle
        while self._taken < self._due and idle:
            connection = idle.pop(0)  # in turn, so that every worker of the server gets its share
            self._busy[connection] = self._due_at(self._taken)
            self._taken += 1
            self._sent += 1
            connection.transport.write(requests[self._sent % len(requests)])
        spare = self._workload.connections - len(self._busy) - len(idle) - len(self._opening)
        needed = self._due - self._taken - len(self._opening)
        for _ in range(min(spare, needed)):
            self._open(self._timeout)

    def _open(self, timeout: float) -> None:
        task = self._loop.create_task(self._connect(timeout))
        self._opening.add(task)

    async def _connect(self, timeout: float) -> None:
        url = self._workload.url
        port = url.port or (443 if self._tls else 80)
        try:
            opening = self._loop.create_connection(
                lambda: ClientConnection(self), url.host, port, ssl=self._tls
            )
            _, connection = await asyncio.wait_for(opening, timeout)
            self._idle.append(connection)
        except TimeoutError:
            pass  # the requests that wait for it time out by themselves
        except OSError as error:
            if self._taken < self._due:
                self._end(self._due_at(self._taken), "connection", f"cannot connect: {error}")
                self._taken += 1
        self._opening.discard(asyncio.current_task())
        self._send()

    def answered(self, connection: "ClientConnection", status: int, body: bytes, reusable: bool) -> None:
        due = self._busy.pop(connection, None)
        if due is None:
            connection.transport.abort()  # nothing was asked
            return
        self._stats.latency.add(monotonic() - due)
        if reusable:
            self._idle.append(connection)
        else:
            connection.transport.close()
        if self._taken < self._due:
            self._send()
        if status != 200:
            self._stats.fail(str(status), _message(body))
        elif problem := check_reply(body, self._workload.rows):
            self._stats.fail("invalid", problem)

    def lost(self, connection: "ClientConnection") -> None:
        due = self._busy.pop(connection, None)
        if due is not None:
            self._end(due, "connection", "the connection ended without a whole reply")
        elif connection in self._idle:
            self._idle.remove(connection)
        self._send()

    def _expire(self) -> None:
        """Count the requests that have timed out as failed, whether or not they were sent."""
        oldest = monotonic() - self._timeout
        message = f"no reply within {self._timeout:g} s"
        while self._taken < self._due and self._due_at(self._taken) < oldest:
            self._end(self._due_at(self._taken), "timeout", message)
            self._taken += 1
        for connection, due in list(self._busy.items()):
            if due < oldest:
                del self._busy[connection]
                self._end(due, "timeout", message)
                connection.transport.abort()
        # Far past its own limit, the generator drops what it has not even reached, so as to end in time.
        if self._due < self._count and self._due_at(self._due) < oldest:
            self._count = self._due

    def _end(self, due: float, kind: str, message: str) -> None:
        self._stats.latency.add(monotonic() - due)
        self._stats.fail(kind, message)


def _message(body: bytes) -> str:
    """Return the error message in a reply, or else the start of its body."""
    with suppress(ValueError, LookupError, TypeError):
        return str(orjson.loads(body)["error"])[:300]
    return quoted(body[:200].decode(errors="replace"))


class _PunctualSelector(selectors.DefaultSelector):
    """A selector with precise timeouts.

    epoll and uvloop wait in whole milliseconds, which is longer than a prediction takes.
    """

    def select(self, timeout: float | None = None) -> Any:
        if timeout is None:
            select.select([self], [], [])
        elif timeout > SPIN_SECONDS:
            select.select([self], [], [], timeout - SPIN_SECONDS)
        return super().select(0)


def run_generator(parent: Pipe) -> None:
    """Run a generator process until the parent closes the pipe or dies."""
    with suppress(EOFError, OSError):
        loop = asyncio.SelectorEventLoop(_PunctualSelector())
        loop.run_until_complete(Generator(parent.recv(), parent).serve())


def prepare_request(url: httpx.URL, headers: dict[str, str], body: bytes) -> bytes:
    """Return a whole POST, as it goes on the wire."""
    fields = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
    }
    if url.username:
        credentials = base64.b64encode(f"{url.username}:{url.password}".encode())
        fields["Authorization"] = f"Basic {credentials.decode()}"
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | fields).items())
    return b"POST %b HTTP/1.1\r\n%b\r\n%b" % (url.raw_path, lines.encode(), body)


class ClientConnection(asyncio.BufferedProtocol):
    """Just enough of an HTTP/1.1 client to send prepared requests, at a fraction of a general one's cost.

    It carries one request at a time. The `on_` methods are the parser's callbacks.
    """

    transport: asyncio.Transport

    def __init__(self, generator: "Generator") -> None:
        self._generator = generator
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._parser.feed_data(_BUFFER[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()

    def on_body(self, piece: bytes) -> None:
        self._body += piece
        if len(self._body) > MAX_REPLY_BYTES:
            self.transport.abort()

    def on_message_complete(self) -> None:
        body = bytes(self._body)
        self._body.clear()
        parser = self._parser
        status = parser.get_status_code()
        if status >= 200:
            self._generator.answered(self, status, body, parser.should_keep_alive())

    def connection_lost(self, error: Exception | None) -> None:
        if self._body and error is None and not self._parser.should_keep_alive():
            self.on_message_complete()  # a reply with no length ends with its connection
        self._generator.lost(self)
