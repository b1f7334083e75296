"""gRPC as an ASGI app, for an HTTP/2 server that sends trailers. A call takes the steps that `Service` lists.

A message is a byte that says whether it is compressed, its length in four bytes, and then its content. The
status of a call is in its trailers.
"""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache
from math import inf
from time import monotonic
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from polylogit.errors import PolylogitError, quoted
from polylogit_service.codecs.compression import check_coding
from polylogit_service.engine.admission import body_too_large
from polylogit_service.engine.request import Outcome, Reply, Request
from polylogit_service.errors import (
    Abandoned,
    TooSlow,
    Unreadable,
    Unsupported,
    for_client,
    grpc_status,
    http_status,
)
from polylogit_service.grpc import inference
from polylogit_service.grpc.methods import METHODS, Method
from polylogit_service.http.headers import GRPC_ENCODING, GRPC_TIMEOUT, HeaderValidator, Target
from polylogit_service.http.responses import SLICE_BYTES, model_headers, slices
from polylogit_service.http.service import Service
from polylogit_service.models.served import ModelKey

PREFIX_BYTES = 5
MAX_QUESTION_BYTES = 4096  # of a message to any method but ModelInfer. Some of those need no key
MAX_ERROR_BYTES = 2000  # before they are escaped. Clients refuse trailers of over 8 KiB
WATCH_SECONDS = 0.25

_CONTENT_TYPES = ("application/grpc", "application/grpc+proto")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_UNESCAPED = bytes(range(ord(" "), ord("~") + 1)).replace(b"%", b"")
_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"identity,gzip,deflate")]
_OK = [(b"grpc-status", b"0")]
_NO_REPLY = Reply(b"", ())

Fields = list[tuple[bytes, bytes]]


class GrpcApp:
    def __init__(self, service: Service) -> None:
        self._service = service
        routes = [inference.ROUTE, *METHODS]
        self._validator = HeaderValidator(service.settings, routes, is_traced=service.tracer is not None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await Call(self._service, self._validator, scope, receive, send).serve()


class Call:
    """Only a message names its model. Until that is whole, the call holds it in the buffer budget."""

    is_waiting = True  # or its task would have been cancelled

    def __init__(
        self, service: Service, validator: HeaderValidator, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._service = service
        self._validator = validator
        self._receive = receive
        self._send = send
        self._client = scope.get("client")
        self._started = monotonic()
        self._loop = asyncio.get_running_loop()
        self._timer = asyncio.Timeout(None)
        self._deadline = inf
        self._headers = validator.read_scope(scope)
        self._target = self._headers.target
        self._trace = service.join_trace(self._headers)
        self._request: Request | None = None
        self._unread = bytearray()
        self._more_body = True
        self._has_begun = False  # its response
        self.body = b""
        self.body_bytes = 0

    async def serve(self) -> None:
        """The server cancels this when the client cancels the call, or goes."""
        outcome: Outcome | None = None
        try:
            try:
                outcome = await self._answer()
            except Exception as error:
                outcome = for_client(error)
            self._let_go()
            with suppress(OSError):  # the client has gone
                await self._end(outcome)
        finally:
            self._let_go()
            self._finish(outcome or Abandoned())

    def _let_go(self) -> None:
        self._unread.clear()
        self._service.admission.let_go(self)
        if self._request and self._request.is_waiting:
            self._service.admission.abandon(self._request)

    def _finish(self, outcome: Outcome) -> None:
        request = self._request
        status = 200
        code = None
        if isinstance(outcome, PolylogitError):
            status = http_status(outcome)
            code = outcome.code
        seconds = monotonic() - self._started
        self._service.finish(
            self._target, request, self._request_id, self._trace, self._client, code, status, seconds
        )
        if request:
            self._service.admission.release(request)

    @property
    def _request_id(self) -> bytes | None:
        return (self._request and self._request.id) or self._headers.request_id

    async def _answer(self) -> Outcome:
        headers = self._headers
        route = self._target.route
        self._validator.check(headers, on_loopback=bool(self._service.on_loopback))
        content_type = self._target.formats.content_type
        if content_type not in _CONTENT_TYPES:
            raise Unsupported(f"the content-type must be application/grpc, not {quoted(content_type)}")
        if route is None:
            raise Unsupported(f"there is no method {quoted(self._target.path)}", code="no_such_route")
        self._deadline = self._loop.time() + _parse_timeout(headers.fields.get(GRPC_TIMEOUT))
        try:
            async with self._timer:
                return await (self._tell(route) if isinstance(route, Method) else self._infer())
        except TimeoutError:
            if self._timer.when() != self._deadline:
                raise self._service.too_slow() from None
            raise TooSlow("the call's deadline has passed", code="deadline_exceeded") from None

    def _allow(self, seconds: float) -> None:
        """For what comes next, within the call's deadline. One timer serves both, since each costs some."""
        when = min(self._loop.time() + seconds, self._deadline)
        if when != self._timer.when():
            self._timer.reschedule(None if when == inf else when)

    async def _infer(self) -> Outcome:
        service = self._service
        body = await self._only_message(int(service.settings.max_body))
        target, echo = self._open(body)
        self._target = target
        service.admission.let_go(self)
        self._request = request = service.admit(target, len(body), self._headers.routing_key)
        service.admission.hold(request, len(body))
        answered: asyncio.Future[Outcome] = self._loop.create_future()

        def respond(outcome: Outcome) -> None:
            if not answered.cancelled():
                answered.set_result(outcome)

        service.submit(request, target, body, self._headers.request_id, self._trace, respond)
        del body  # which the budget no longer counts once the request is settled
        outcome = await answered
        if echo and isinstance(outcome, Reply):
            return Reply(outcome.body + echo, ())
        return outcome

    def _open(self, body: bytes) -> tuple[Target, bytes]:
        """What a URL would say, and what the reply must echo."""
        outline = inference.read_outline(body)
        name = outline.model_name
        version = outline.model_version
        query = inference.query_of(outline)
        if len(name) + len(version) + len(query) > self._service.settings.max_headers:
            raise self._validator.too_large("the model's name and the parameters")
        echo = inference.echo(outline.id) if outline.id else b""
        return _target(self._target, (name or None, version or None), query), echo

    async def _tell(self, method: Method) -> Reply:
        replica = self._service.replica
        routing_key = self._headers.routing_key
        if method.takes_stream:
            while (message := await self._next_message(MAX_QUESTION_BYTES)) is not None:
                await self._send_message(method.respond(replica, message, routing_key))
            return _NO_REPLY
        message = await self._only_message(MAX_QUESTION_BYTES)
        if not method.gives_stream:
            return Reply(method.respond(replica, message, routing_key), ())
        told = None
        while True:
            if (response := method.respond(replica, message, routing_key)) != told:
                await self._send_message(response)
                told = response
            if replica.draining:  # which must not wait for this call
                return _NO_REPLY
            await asyncio.sleep(WATCH_SECONDS)

    async def _only_message(self, max_bytes: int) -> bytes:
        message = await self._next_message(max_bytes, is_last=True)
        if message is None:
            raise Unreadable("the call has no message")
        return message

    async def _next_message(self, max_bytes: int, is_last: bool = False) -> bytes | None:
        """None, if the client has sent its last."""
        unread = self._unread
        self._allow(self._service.settings.read_timeout)
        await self._read_up_to(PREFIX_BYTES)
        if not unread:
            return None
        length = int.from_bytes(unread[1:PREFIX_BYTES])
        if length > max_bytes:
            raise body_too_large(max_bytes)
        end = PREFIX_BYTES + length
        await self._read_up_to(end + is_last, length)
        self._allow(inf)
        if len(unread) < end:
            raise Unreadable(f"the message is truncated: only {len(unread)} bytes came")
        if is_last and len(unread) > end:
            raise Unreadable("this method takes one message, and more came")
        is_compressed = unread[0]
        self.body = bytes(memoryview(unread)[PREFIX_BYTES:end])
        del unread[:end]
        if is_compressed:
            await self._inflate(max_bytes)
        return self.body

    async def _read_up_to(self, size: int, expected: int = 0) -> None:
        """Until so many bytes are unread, or the client has sent its last."""
        unread = self._unread
        while len(unread) < size and self._more_body:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise Abandoned
            self._more_body = event.get("more_body", False)
            unread += event.get("body", b"")
            if expected > MAX_QUESTION_BYTES:
                self._service.admission.hold(self, min(len(unread), expected), expected)

    async def _inflate(self, max_bytes: int) -> None:
        coding = self._headers.fields.get(GRPC_ENCODING, "identity")
        if coding == "identity":
            raise Unreadable("the message is marked as compressed, and grpc-encoding does not say how")
        check_coding(coding, GRPC_ENCODING)
        await self._service.inflater.inflate(self, coding, max_bytes)

    async def _begin(self) -> None:
        headers = _HEADERS.copy()
        if self._request:
            headers += _model_fields(self._request.model.version, self._request.model.digest)
        if self._request_id is not None:
            headers.append((b"x-request-id", self._request_id))
        self._has_begun = True
        await self._send({"type": "http.response.start", "status": 200, "headers": headers, "trailers": True})

    async def _send_message(self, message: bytes, more: bool = True) -> None:
        """A large one goes a slice at a time, as the client reads."""
        if not self._has_begun:
            await self._begin()
        last = len(message).to_bytes(PREFIX_BYTES)
        if len(message) <= SLICE_BYTES:
            last += message
        else:
            for piece in slices(message):
                await self._send({"type": "http.response.body", "body": last, "more_body": True})
                last = piece
        await self._send({"type": "http.response.body", "body": last, "more_body": more})

    async def _end(self, outcome: Outcome) -> None:
        trailers = _error_fields(outcome) if isinstance(outcome, PolylogitError) else _OK
        if isinstance(outcome, PolylogitError) and not self._has_begun:
            # With no headers before it, a client may retry the call.
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS + trailers})
            await self._send({"type": "http.response.body"})
            return
        if isinstance(outcome, Reply) and outcome is not _NO_REPLY:
            await self._send_message(outcome.body, more=False)
        else:
            if not self._has_begun:
                await self._begin()
            await self._send({"type": "http.response.body"})
        await self._send({"type": "http.response.trailers", "headers": trailers})


@lru_cache(maxsize=256)
def _target(method: Target, key: ModelKey, query: str) -> Target:
    return Target(method.method, method.path, query, method.route, key, method.formats, coding="")


@lru_cache(maxsize=256)
def _model_fields(version: str, digest: str) -> Fields:
    return [(name.encode(), value.encode()) for name, value in model_headers(version, digest)]


def _parse_timeout(text: str | None) -> float:
    if text is None:
        return inf
    match = _TIMEOUT.fullmatch(text)
    if not match:
        raise Unreadable(f"grpc-timeout must be a number and a unit, such as 100m, not {quoted(text)}")
    return int(match[1]) * _SECONDS[match[2]]


def _error_fields(error: PolylogitError) -> Fields:
    message = error.with_flags().encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")
    return [
        (b"grpc-status", b"%d" % grpc_status(http_status(error))),
        (b"grpc-message", quote(message, _UNESCAPED).strip().encode()),
        (b"x-error-code", error.code.encode()),
    ]
