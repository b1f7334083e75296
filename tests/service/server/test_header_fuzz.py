"""Near-copies of headers that the server has seen before: the fast path reads each as uvicorn's parser does.

The same packets go twice to one server. The first time, an empty line comes before each request.
uvicorn's parser skips it, as HTTP asks, but the fast path takes only a packet that starts with a request.
"""

import gzip
import json
import random
import socket
import string
from typing import NamedTuple

import httptools
import numpy as np
import pytest

from tests.support import models
from tests.support.servers import Server
from tests.support.traffic import HEALTH, Wire, request_headers

CASES = 500  # for each server. Raise it to search for longer.
MAX_HEADERS = 1000
EMPTY_LINE = b"\r\n"
API_KEY = "sesame"
ORIGIN = "https://shop.example"
JSON_LENGTH = "Inference-Header-Content-Length"

# What a proxy changes from one request to the next, and so what a fast path reads by itself.
VARYING = ["X-Request-ID", "traceparent", "X-Forwarded-For", "X-Routing-Key", "Content-Length"]
VALUES = {
    "X-Request-ID": ["a", "a b", "a:b", "a, b", "é", "%s%d", "{0}", "\\1", "Content-Length: 0", "x" * 300],
    "traceparent": ["00", "a: b", "X-Request-ID: hidden", "X-Routing-Key: hidden"],
    "X-Forwarded-For": ["::1", "[::1]:80", "10.0.0.1, 10.0.0.2", "unknown"],
    "X-Routing-Key": ["a", "A", "0", "a b", "a:b", "a, b", "é"],
    "Content-Length": ["0", "00", "-0", "1", "ten", "²", "100000", "9" * 18, "9" * 20, str(2**64 + 30)],
    "Host": ["localhost", "LOCALHOST:80", "[::1]", "other.example", "127.0.0.1, localhost", "127.0.0.1@a"],
    "Authorization": [
        f"bearer {API_KEY}",
        f"Bearer  {API_KEY}",
        f"Basic {API_KEY}",
        "Bearer sesamf",
        API_KEY,
    ],
    "Content-Type": ["application/json; charset=utf-8", "APPLICATION/JSON", "text/csv", "a/b"],
    "Accept": ["application/x-npy", "text/csv", "application/json;q=0", "a/b"],
    "Content-Encoding": ["gzip", "GZIP", "identity", "br", "gzip, gzip"],
    "Connection": ["close", "Close", "keep-alive", "keep-alive, close", "closed", "upgrade", "X-Request-ID"],
    "Proxy-Connection": ["close", "keep-alive"],
    "Transfer-Encoding": ["chunked", "Chunked", "identity", "gzip, chunked"],
    "Expect": ["100-continue", "100-Continue", "200-ok"],
    "Origin": [ORIGIN, "https://other.example", "http://127.0.0.1", "null"],
    "Upgrade": ["h2c", "websocket"],
    JSON_LENGTH: ["0", "1", "-1", "x", "100000"],
}
NUMBER_FORMS = [
    *("+{}", "-{}", "0{}", "0" * 30 + "{}", "{}0", "{}.0", "{}e0", "0x{}", "0_{}"),
    *("{0},{0}", "{0}, {0}", "{0} {0}", "{},", "{}\xa0"),
]
# Beside HTTP's own separators, these are what Python's `strip`, `splitlines` or `isdigit` would take.
ODD_TEXTS = [
    *" \t\r\n\0\x01\x0b\x0c\x1c\x1f\x7f\x80\x85\xa0\xb2\xff:,;",
    *("  ", "\r\n", "\n\r", "\n\n", "\r\n ", "\r\n\t", "\r\n\r\n"),
]
ODD_NAMES = ["", " ", "a b", "a_b", "a.b", "a|b", "(a)", "é", "0", ":path", "X_Request_ID", "Content_Length"]
METHODS = ["GET", "POST", "HEAD", "PUT", "OPTIONS", "CONNECT", "post", "POSTS", " POST", "POST ", ""]
VERSIONS = ["HTTP/1.0", "HTTP/1.2", "HTTP/2.0", "HTTP/0.9", "http/1.1", "HTTP/1.10", "HTTP/1.1 ", "RTSP/1.0"]
TARGETS = [
    *(
        "/%70redict",
        "/predict/",
        "//predict",
        "/./predict",
        "/predict%0A",
        "/predict%",
        "/Predict",
        "predict",
    ),
    *("/models/a%2Fb/predict", "/models/%FF/predict", "/models/numeric/versions/2/predict", "/health/live"),
    *("http://127.0.0.1/predict", "*", ""),
]
TARGET_ENDINGS = [
    "?",
    "??",
    "?top_k=1",
    "?top_k=x",
    "?top_k=1&top_k=2",
    "?top%5Fk=1",
    "#a",
    "?a#b",
    ";a",
    "%3F",
]


class Request:
    """A valid request, for a mutation to change. A field is [name, separator, value, ending]."""

    def __init__(self, method, target, fields, body):
        self.line = [method, " ", target, " ", "HTTP/1.1", "\r\n"]
        self.fields = [[name, ": ", value, "\r\n"] for name, value in fields]
        self.ending = ["\r\n"]
        self.body = body

    def header_bytes(self):
        return "".join("".join(parts) for parts in [self.line, *self.fields, self.ending]).encode("latin-1")

    def __bytes__(self):
        return self.header_bytes() + self.body

    def named(self, *names):
        return [field for field in self.fields if field[0].lower() in map(str.lower, names)]


class Client:
    """Sends one kind of request through a proxy, so its headers differ only in the values of `VARYING`."""

    def __init__(self, rng):
        self.rng = rng
        self.kind = rng.choice(["plain", "plain", "plain", "query", "gzip", "tensor", "get"])
        self.spell = rng.choice([str, str.lower])
        self.order = rng.sample([*VALUES, "User-Agent"], len(VALUES) + 1)
        self.omitted = rng.sample(["X-Request-ID", "traceparent", "Accept", "Connection"], rng.randrange(3))

    def request(self):
        rng = self.rng
        method, target, own, body = self._content()
        values = {
            "Host": "127.0.0.1",
            "User-Agent": "fuzz/1.0",
            "Accept": "*/*",
            "Connection": "keep-alive",
            "Authorization": f"Bearer {API_KEY}",
            "X-Request-ID": rng.randbytes(16).hex(),
            "traceparent": f"00-{rng.randbytes(16).hex()}-{rng.randbytes(8).hex()}-01",
            "X-Forwarded-For": ".".join(map(str, rng.randbytes(4))),
            "X-Routing-Key": f"user-{rng.randrange(2000)}",
            **own,
        }
        if body:
            values["Content-Length"] = str(len(body))
        names = [name for name in self.order if name in values and name not in self.omitted]
        return Request(method, target, [(self.spell(name), values[name]) for name in names], body)

    def _content(self):
        rows = [[self.rng.randrange(20) for _ in range(4)] for _ in range(self.rng.choice([1, 1, 8]))]
        body = json.dumps({"instances": rows}).encode()
        if self.kind == "get":
            return "GET", "/models/numeric", {}, b""
        if self.kind == "query":
            return "POST", "/models/numeric/predict?top_k=2", {}, body
        if self.kind == "gzip":
            return "POST", "/predict", {"Content-Encoding": "gzip"}, gzip.compress(body, mtime=0)
        if self.kind == "tensor":
            content = np.array(rows, "<f4").tobytes()
            tensor = {"name": "features", "shape": [len(rows), 4], "datatype": "FP32"}
            tensor["parameters"] = {"binary_data_size": len(content)}
            text = json.dumps({"inputs": [tensor]}).encode()
            return "POST", "/v2/models/numeric/infer", {JSON_LENGTH: str(len(text))}, text + content
        return "POST", "/predict", {"Content-Type": "application/json"}, body


def any_field(rng, request):
    """Most often one that varies."""
    return rng.choice(request.named(*VARYING) if rng.random() < 0.7 else request.fields)


def any_header(rng):
    name = rng.choice(list(VALUES))
    return name, rng.choice(VALUES[name])


def spliced(rng, text, piece):
    """With `piece` at one end or anywhere, either added or in place of as many characters."""
    removed = rng.choice([0, len(piece)])
    last = max(len(text) - removed, 0)
    at = rng.choice([0, last, rng.randint(0, last)])
    return text[:at] + piece + text[at + removed :]


def insert_field(rng, request, name, value):
    request.fields.insert(rng.randint(0, len(request.fields)), [name, ": ", value, "\r\n"])


def set_header(rng, request):
    name, value = any_header(rng)
    if found := request.named(name):
        found[0][2] = value
    else:
        insert_field(rng, request, name, value)


def add_header(rng, request):
    insert_field(rng, request, *any_header(rng))


def swap_header(rng, request):
    """As many lines as before, but one is another header."""
    field = any_field(rng, request)
    field[0], field[2] = any_header(rng)


def repeat_header(rng, request):
    name, _, value, _ = any_field(rng, request)
    insert_field(rng, request, rng.choice([name, name.upper()]), rng.choice([value, value + "0", ""]))


def drop_header(rng, request):
    request.fields.remove(any_field(rng, request))


def move_header(rng, request):
    one, other = any_field(rng, request), rng.choice(request.fields)
    parts = rng.choice([slice(0, 1), slice(0, 4)])  # the names alone, or the lines
    one[parts], other[parts] = other[parts], one[parts]


def change_case(rng, request):
    field = any_field(rng, request)
    part = rng.choice([0, 2])
    field[part] = rng.choice([str.upper, str.title, str.swapcase])(field[part])


def change_character(rng, request):
    field = rng.choice(request.fields)
    part = rng.choice([0, 2])
    field[part] = spliced(rng, field[part], rng.choice(string.ascii_letters + string.punctuation + "0123"))


def blank_value(rng, request):
    field = any_field(rng, request)
    before, after = rng.choices(["", " ", "\t", " \t "], k=2)
    field[1:3] = [":" + before, rng.choice([field[2], field[2], ""]) + after]


def odd_value(rng, request):
    field = any_field(rng, request)
    field[2] = spliced(rng, field[2], rng.choice(ODD_TEXTS))


def hide_header(rng, request):
    field = any_field(rng, request)
    line = rng.choice(["\r\n", "\r\n", "\n", "\r", "\r\n ", "\x85", " "]) + ": ".join(any_header(rng))
    field[2] = spliced(rng, field[2], line)


def odd_length(rng, request):
    for field in request.named("Content-Length", JSON_LENGTH)[-1:]:
        number = int(field[2])
        field[2] = rng.choice(
            [*(form.format(number) for form in NUMBER_FORMS), str(number - 1), str(number + 1)]
        )


def odd_name(rng, request):
    field = any_field(rng, request)
    field[0] = rng.choice([rng.choice(ODD_NAMES), spliced(rng, field[0], rng.choice(ODD_TEXTS))])


def odd_syntax(rng, request):
    """Any part of any line, so also a separator or a line's ending."""
    parts = rng.choice([request.line, any_field(rng, request), request.ending])
    at = rng.randrange(len(parts))
    parts[at] = rng.choice([spliced(rng, parts[at], rng.choice(ODD_TEXTS)), parts[at][1:], parts[at][:-1]])


def lengthen(rng, request):
    """Mostly to within a few bytes of the limit, which leaves out 18 of a POST's headers."""
    size = rng.choice([*range(MAX_HEADERS + 15, MAX_HEADERS + 22), 3 * MAX_HEADERS, 9 * MAX_HEADERS])
    field = any_field(rng, request)
    field[2] = rng.choice("00 ") * (size - len(request.header_bytes())) + field[2]


def change_line(rng, request):
    target = request.line[2]
    changes = [(0, METHODS), (2, TARGETS), (2, [target + each for each in TARGET_ENDINGS]), (4, VERSIONS)]
    at, choices = rng.choice(changes)
    request.line[at] = rng.choice(choices)


def change_framing(rng, request):
    """Changes that mean something only as a pair."""
    if rng.random() < 0.5:
        insert_field(rng, request, "Connection", "Upgrade")
        insert_field(rng, request, "Upgrade", "h2c")
        return
    for field in request.named("Content-Length"):
        field[0], field[2] = "Transfer-Encoding", "chunked"
        request.body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(request.body), request.body)


MUTATIONS = [
    *(set_header, add_header, blank_value, odd_value, odd_value, hide_header, change_line) * 2,
    *(swap_header, repeat_header, drop_header, move_header, change_case, change_character),
    *(odd_length, odd_name, odd_syntax, lengthen, change_framing),
]


def draw_case(rng):
    """Valid requests for the server to learn from, and then packets with a mutant among them."""
    client = Client(rng)
    first, second, third, after = (bytes(client.request()) for _ in range(4))
    request = client.request()
    usual = [first, rng.choice([first, second]), rng.choice([third, bytes(request)])]
    rng.choice(MUTATIONS)(rng, request)
    mutant = bytes(request)
    sequences = [
        *([mutant, after],) * 3,
        [mutant, mutant, after],
        [request.header_bytes(), request.body, after],
        [mutant + after],
        [third + mutant, after],
    ]
    return usual, rng.choice(sequences)


class Sent(NamedTuple):
    is_head: bool = False
    has_routing_key: bool = True


class Framing:
    """Follows what a client sends, to know which answers it can wait for."""

    def __init__(self):
        self.requests = []
        self.answers_due = 0
        self.is_between_requests = True
        self._is_lost = False
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def feed(self, packet):
        if self._is_lost:
            return
        try:
            self._parser.feed_data(packet)
        except httptools.HttpParserError:
            self.answers_due += 1
            self._lose_track()
        except httptools.HttpParserUpgrade:  # it skipped the body, for which the server may still wait
            self.answers_due -= 1
            self._lose_track()

    def _lose_track(self):
        self._is_lost = True
        self.is_between_requests = False

    def on_message_begin(self):
        self.is_between_requests = False
        self._has_routing_key = False

    def on_header(self, name, value):
        if name.lower() == b"x-routing-key" and value.strip(b" \t"):
            self._has_routing_key = True

    def on_headers_complete(self):
        self.requests.append(Sent(self._parser.get_method() == b"HEAD", self._has_routing_key))

    def on_message_complete(self):
        self.is_between_requests = True
        self.answers_due += 1

    def request(self, number):
        return self.requests[number] if number < len(self.requests) else Sent()


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes
    was_continued: bool


def read_answer(incoming, sent, was_continued=False):
    """None if the server has closed the connection."""
    if not (status_line := incoming.readline()):
        return None
    headers = {}
    while line := incoming.readline().removesuffix(b"\r\n"):
        name, _, value = line.decode("latin-1").partition(":")
        headers.setdefault(name.lower(), []).append(value.strip(" \t"))
    status = int(status_line.split()[1])
    if status == 100:
        return read_answer(incoming, sent, was_continued=True)
    headers.pop("date", None)
    body = incoming.read(0 if sent.is_head else int(headers["content-length"][0]))
    if not sent.has_routing_key:  # so either version may answer
        headers.pop("x-model-version", None)
        body = body.replace(b'version":"2"', b'version":"1"')
    return Answer(status, headers, body, was_continued)


def catch_up(server):
    """Let the server act on what it was sent. Else a broken body could overtake the answer to its headers."""
    with Wire(server) as wire:
        wire.ask(HEALTH)
        wire.ask(HEALTH)


def converse(server, packets, prefix=b""):
    """All answers, up to the close. A packet waits until the whole requests before it have theirs."""
    framing = Framing()
    answers = []
    with socket.create_connection(server.address, timeout=10) as wire, wire.makefile("rb") as incoming:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def read_until(count):
            while len(answers) < count and (answer := read_answer(incoming, framing.request(len(answers)))):
                answers.append(answer)

        for packet in packets:
            wire.sendall(prefix + packet if framing.is_between_requests else packet)
            framing.feed(packet)
            read_until(framing.answers_due)
            if not framing.is_between_requests:
                catch_up(server)
        wire.shutdown(socket.SHUT_WR)
        read_until(float("inf"))
    return answers


@pytest.fixture(scope="module")
def canary_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for version in "12":
        models.numeric().save(folder / "numeric" / version / "model.onnx")
    routing = {"live": 1, "canary": {"version": 2, "share": 0.5}}
    (folder / "numeric/routing.json").write_text(json.dumps(routing))
    return folder


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [({}, 403), ({"api_key": API_KEY, "cors_origin": ORIGIN}, 401)],
    ids=["open", "with a key"],
)
def test_the_fast_path_and_the_app_read_any_headers_alike(canary_folder, settings, refusal):
    statuses = set()
    versions = set()
    with Server(canary_folder, max_headers=MAX_HEADERS, max_body=10_000, **settings) as server:
        for case in range(CASES):
            rng = random.Random(f"{refusal} {case}")
            usual, packets = draw_case(rng)
            expected = converse(server, packets, EMPTY_LINE)
            if rng.random() < 0.7:
                answers = converse(server, usual + packets)
            else:
                answers = converse(server, usual) + converse(server, packets)
            learnt, found = answers[: len(usual)], answers[len(usual) :]
            assert {answer.status for answer in learnt} == {200}, (case, usual)
            assert found == expected, (case, usual, packets)
            statuses.update(answer.status for answer in found)
            versions.update(*(answer.headers.get("x-model-version", []) for answer in found))
    assert {200, 400, refusal, 404, 415, 431} <= statuses
    assert max(statuses) < 500
    assert versions == {"1", "2"}


def test_the_fast_path_and_the_app_refuse_a_body_that_is_cut_short_alike(canary_folder):
    packets = [request_headers(10, fields=["X-Request-ID: a", "X-Routing-Key: a"]) + b"{"]
    with Server(canary_folder) as server:
        assert converse(server, packets) == converse(server, packets, EMPTY_LINE)
