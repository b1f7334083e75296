"""gRPC as an ASGI app, for an HTTP/2 server that sends trailers. A call takes the steps that `Service` lists.

A message is a byte that says whether it is compressed, its length in four bytes, and then its content. The
status of a call is in its trailers.
"""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache, partial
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
    TooLarge,
    TooSlow,
    Unavailable,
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
WATCH_SECONDS = 0.1
LARGE_CALL_BYTES = 200 << 10  # gRPC's clients keep up to 256 KiB of a call, to send it again
SPARE_SECONDS = 1  # before its deadline, for a large call to wait at a drain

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
        self.service = service
        routes = [inference.ROUTE, *METHODS]
        self.validator = HeaderValidator(service.settings, routes, is_traced=service.tracer is not None)
        self.may_end_large_calls = asyncio.Event()
        self.may_end_large_calls.set()
        self.waiting: set[Call] = set()
        """The calls that have no outcome yet."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await Call(self, scope, receive, send).serve()

    def sweep(self) -> None:
        """Cut off the calls that are overdue. A timer for each would cost a twentieth of the rate."""
        now = monotonic()
        for call in self.waiting:
            call.cut_off_if_overdue(now)

    def end_streams(self) -> None:
        """They would never end by themselves."""
        for call in self.waiting:
            if call.is_stream:
                call.cut_off(Unavailable("the server is shutting down", code="shutting_down"))


class Call:
    """Only a message names its model. Until that is whole, the call holds it in the buffer budget."""

    is_waiting = True  # or its task would have been cancelled

    def __init__(self, app: GrpcApp, scope: Scope, receive: Receive, send: Send) -> None:
        self._app = app
        self._service = app.service
        self._admission = app.service.admission
        self._receive = receive
        self._send = send
        self._client = scope.get("client")
        self._started = monotonic()
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task(self._loop)
        self._deadline = inf  # the client's
        self._message_due = inf  # while one is being read
        self._cut_off_by: PolylogitError | None = None
        self._headers = app.validator.read_scope(scope)
        self._target = self._headers.target
        self._trace = app.service.join_trace(self._headers)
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
            outcome = await self._outcome()
            self._let_go()
            with suppress(OSError):  # the client has gone
                await self._end(outcome)
        finally:
            self._let_go()
            self._finish(outcome or Abandoned())

    async def _outcome(self) -> Outcome:
        self._app.waiting.add(self)
        try:
            return await self._answer()
        except Exception as error:
            return for_client(error)
        except asyncio.CancelledError:
            if self._cut_off_by is None or self._task is None or self._task.uncancel():
                raise
            return self._cut_off_by
        finally:
            self._app.waiting.remove(self)

    @property
    def is_stream(self) -> bool:
        route = self._target.route
        return isinstance(route, Method) and route.gives_stream

    def cut_off_if_overdue(self, now: float) -> None:
        if now > self._deadline:
            self.cut_off(_past_deadline())
        elif now > self._message_due:
            self.cut_off(self._service.too_slow())

    def cut_off(self, error: PolylogitError) -> None:
        if self._cut_off_by is None and self._task is not None:
            self._cut_off_by = error
            self._task.cancel()

    def _let_go(self) -> None:
        self._unread.clear()
        self._admission.let_go(self)
        if self._request and self._request.is_waiting:
            self._admission.abandon(self._request)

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
            self._admission.release(request)

    @property
    def _request_id(self) -> bytes | None:
        return (self._request and self._request.id) or self._headers.request_id

    async def _answer(self) -> Outcome:
        headers = self._headers
        route = self._target.route
        self._app.validator.check(headers, on_loopback=bool(self._service.on_loopback))
        content_type = self._target.formats.content_type
        if content_type.partition(";")[0] not in _CONTENT_TYPES:
            raise Unsupported(f"the content-type must be application/grpc, not {quoted(content_type)}")
        if route is None:
            raise Unsupported(f"there is no method {quoted(self._target.path)}", code="no_such_route")
        self._deadline = self._started + _parse_timeout(headers.fields.get(GRPC_TIMEOUT))
        return await (self._tell(route) if isinstance(route, Method) else self._infer())

    async def _infer(self) -> Outcome:
        service = self._service
        body = await self._only_message(int(service.settings.max_body))
        size = len(body)
        self._target, echo = self._open(body)
        self._admission.let_go(self)
        self._request = request = service.admit(self._target, size, self._headers.routing_key)
        self._admission.hold(request, size)
        if monotonic() >= self._deadline:
            return _past_deadline()
        answered: asyncio.Future[Outcome] = self._loop.create_future()

        def respond(outcome: Outcome) -> None:
            if not answered.cancelled():
                answered.set_result(outcome)

        service.submit(request, self._target, body, self._headers.request_id, self._trace, respond)
        del body  # which the budget no longer counts once the request is settled
        outcome = await answered
        if size > LARGE_CALL_BYTES and monotonic() + SPARE_SECONDS < self._deadline:
            await self._app.may_end_large_calls.wait()
        if echo and isinstance(outcome, Reply):
            return Reply(outcome.body + echo, ())
        return outcome

    def _open(self, body: bytes) -> tuple[Target, bytes]:
        """What a URL would say, and what the reply must echo."""
        outline = inference.read_outline(body)
        name = outline.model_name
        version = outline.model_version
        query = inference.query_of(outline)
        echo = inference.echo(outline.id) if outline.id else b""
        if len(name) + len(version) + len(query) + len(echo) > self._service.settings.max_headers:
            raise self._app.validator.too_large("the model's name, the id and the parameters")
        return _target(self._target, (name or None, version or None), query), echo

    async def _tell(self, method: Method) -> Reply:
        respond = partial(method.respond, self._service.replica, self._headers.routing_key)
        if method.takes_stream:
            while (message := await self._next_message(MAX_QUESTION_BYTES)) is not None:
                self._admission.let_go(self)
                await self._send_message(respond(message))
            return _NO_REPLY
        message = await self._only_message(MAX_QUESTION_BYTES)
        self._admission.let_go(self)
        if not method.gives_stream:
            return Reply(respond(message), ())
        told = None
        while True:
            if (response := respond(message)) != told:
                await self._send_message(response)
                told = response
            await asyncio.sleep(WATCH_SECONDS)

    async def _only_message(self, max_bytes: int) -> bytes:
        message = await self._next_message(max_bytes, is_last=True)
        if message is None:
            raise Unreadable("the call has no message")
        return message

    async def _next_message(self, max_bytes: int, is_last: bool = False) -> bytes | None:
        """None, if the client has sent its last."""
        unread = self._unread
        self._message_due = monotonic() + self._service.settings.read_timeout
        await self._read_up_to(PREFIX_BYTES)
        if not unread:
            return None
        length = int.from_bytes(unread[1:PREFIX_BYTES])
        if length > max_bytes:
            raise body_too_large(max_bytes)
        end = PREFIX_BYTES + length
        self._hold_unread(length)
        await self._read_up_to(end + is_last, length)
        self._message_due = inf
        if len(unread) < end:
            raise Unreadable(f"the message is truncated: only {len(unread)} bytes came")
        if is_last and len(unread) > end:
            raise Unreadable("this method takes one message, and more came")
        if len(unread) > end + MAX_QUESTION_BYTES:
            raise TooLarge("too many messages wait: read the answer to each before you send more")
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
            self._hold_unread(expected)

    def _hold_unread(self, expected: int) -> None:
        """A small message is left out, so that health checks are answered when the budget is full."""
        if expected > MAX_QUESTION_BYTES:
            self._admission.hold(self, min(len(self._unread), expected), expected)

    async def _inflate(self, max_bytes: int) -> None:
        coding = self._headers.fields.get(GRPC_ENCODING, "identity")
        if coding == "identity":
            raise Unreadable("the message is marked as compressed, and grpc-encoding does not say how")
        check_coding(coding, GRPC_ENCODING)
        await self._service.inflater.inflate(self, coding, max_bytes)

    def _response_fields(self) -> Fields:
        headers = _HEADERS.copy()
        if self._request:
            headers += _model_fields(self._request.model.version, self._request.model.digest)
        if self._request_id is not None:
            headers.append((b"x-request-id", self._request_id))
        return headers

    async def _begin(self) -> None:
        self._has_begun = True
        headers = self._response_fields()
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
            headers = self._response_fields() + trailers
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send({"type": "http.response.body"})
            return
        if isinstance(outcome, Reply) and outcome is not _NO_REPLY:
            if self._request and not self._request.reply_bytes:
                # HTTP need not count a small reply, since a connection has only one at a time.
                self._admission.count_as(self, len(outcome.body))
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


def _past_deadline() -> TooSlow:
    return TooSlow("the call's deadline has passed", code="deadline_exceeded")


def _error_fields(error: PolylogitError) -> Fields:
    message = error.with_flags().encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")
    return [
        (b"grpc-status", b"%d" % grpc_status(http_status(error))),
        (b"grpc-message", quote(message, _UNESCAPED).strip().encode()),
        (b"x-error-code", error.code.encode()),
    ]
