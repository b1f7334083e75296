"""Clients that httpx cannot be: raw sockets, and steady load."""

import io
import json
import socket
import threading
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

NPY = "application/x-npy"


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)

    def array(self):
        return np.load(io.BytesIO(self.body))


def npy(rows):
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(rows, np.float32))
    return buffer.getvalue()


def request_headers(length, path="/predict", method="POST", fields=()):
    """A request up to its body. A `length` of None leaves out Content-Length."""
    lines = [f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", *fields]
    lines += [] if length is None else [f"Content-Length: {length}"]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def post(instances, path="/predict", fields=()):
    body = json.dumps({"instances": instances}).encode()
    return request_headers(len(body), path, fields=fields) + body


def post_npy(rows, path="/predict"):
    """A request with npy both ways."""
    body = npy(rows)
    return request_headers(len(body), path, fields=[f"Content-Type: {NPY}", f"Accept: {NPY}"]) + body


HEALTH = request_headers(None, "/health/live", "GET")


class Wire:
    """One connection."""

    def __init__(self, server, timeout=30):
        self.socket = socket.create_connection(server.address, timeout=timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self._incoming = self.socket.makefile("rb")

    def read(self):
        """The next answer, or None if the server has closed the connection."""
        if not (line := self._incoming.readline()):
            return None
        headers = {}
        while field := self._incoming.readline().strip():
            name, _, value = field.decode("latin-1").partition(":")
            assert name.lower() not in headers
            headers[name.lower()] = value.strip()
        return Answer(
            int(line.split()[1]), headers, self._incoming.read(int(headers.get("content-length", 0)))
        )

    def ask(self, request):
        self.send(request)
        return self.read()

    def close(self):
        self._incoming.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@contextmanager
def clients(count, client):
    """Run `client(number, stop)` on `count` threads during the block. Their failures fail the test."""
    stop, failures = threading.Event(), []

    def run(number):
        try:
            client(number, stop)
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=run, args=(number,)) for number in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
