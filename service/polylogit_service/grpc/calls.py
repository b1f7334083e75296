"""gRPC as an ASGI app, for a server that sends trailers. A call takes the steps that `Service` lists."""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache, partial
from math import inf
from time import monotonic

from starlette.types import Receive, Scope, Send

from polylogit.errors import PolylogitError, quoted
from polylogit_service.engine.request import Outcome, Reply, Request
from polylogit_service.errors import (
    Abandoned,
    TooSlow,
    Unavailable,
    Unreadable,
    Unsupported,
    for_client,
    http_status,
)
from polylogit_service.grpc import inference
from polylogit_service.grpc.framing import (
    GRPC_ENCODING,
    SMALL_MESSAGE_BYTES,
    CallMetadata,
    MessageReader,
    MessageWriter,
)
from polylogit_service.grpc.methods import METHODS, Method
from polylogit_service.http.headers import READ_FIELDS, HeaderValidator, Target
from polylogit_service.http.responses import model_headers
from polylogit_service.http.service import Service
from polylogit_service.models.served_model import ModelKey

GRPC_TIMEOUT = "grpc-timeout"
WATCH_SECONDS = 0.1
LARGE_CALL_BYTES = 200 << 10  # gRPC's clients keep up to 256 KiB of a call, to send it again
SPARE_SECONDS = 1  # during a drain, a large call waits only if its deadline is at least this far off

_CONTENT_TYPES = ("application/grpc", "application/grpc+proto")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_NO_REPLY = Reply(b"", ())


class GrpcApp:
    """Serves each HTTP/2 stream as a `Call`."""

    def __init__(self, service: Service) -> None:
        self.service = service
        routes = [inference.ROUTE, *METHODS]
        self.validator = HeaderValidator(
            service.settings,
            routes,
            is_traced=service.tracer is not None,
            read_fields=READ_FIELDS | {GRPC_ENCODING, GRPC_TIMEOUT},
        )
        # This is cleared for a moment during a drain: see `GrpcServer.close`.
        self.may_end_large_calls = asyncio.Event()
        self.may_end_large_calls.set()
        self.waiting: set[Call] = set()
        """The calls that have no outcome yet."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await Call(self, scope, receive, send).serve()

    def sweep(self) -> None:
        """Cut off the calls that are overdue. This costs less than a timer for each."""
        now = monotonic()
        for call in self.waiting:
            call.cut_off_if_overdue(now)

    def end_streams(self) -> None:
        """Cut off the streaming calls, which would never end by themselves."""
        for call in self.waiting:
            if call.is_stream:
                call.cut_off(Unavailable("the server is shutting down", code="shutting_down"))


class Call:
    """One gRPC call, from its headers to its trailers."""

    def __init__(self, app: GrpcApp, scope: Scope, receive: Receive, send: Send) -> None:
        self._app = app
        self._service = app.service
        self._admission = app.service.admission
        self._client = scope.get("client")
        self._started = monotonic()
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task(self._loop)
        self._deadline = inf  # the client's
        self._cut_off_by: PolylogitError | None = None
        self._headers = app.validator.read_scope(scope)
        self._target = self._headers.target
        self._trace = app.service.join_trace(self._headers)
        self._request: Request | None = None
        self._incoming = MessageReader(
            app.service, receive, self._headers.fields.get(GRPC_ENCODING, "identity")
        )
        self._outgoing = MessageWriter(send)

    async def serve(self) -> None:
        """Answer the call. The server cancels this when the client cancels the call or disconnects."""
        outcome: Outcome | None = None
        try:
            outcome = await self._outcome()
            self._release()
            with suppress(OSError):  # the client has gone
                await self._end(outcome)
        finally:
            self._release()
            self._finish(outcome or Abandoned())

    async def _outcome(self) -> Outcome:
        """Return the call's reply or error, which may be the reason why it was cut off."""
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
        elif now > self._incoming.due:
            self.cut_off(self._service.too_slow())

    def cut_off(self, error: PolylogitError) -> None:
        """End the call with this error, by cancelling its task."""
        if self._cut_off_by is None and self._task is not None:
            self._cut_off_by = error
            self._task.cancel()

    def _release(self) -> None:
        """Give back the call's share of the buffer budget, and drop any work that waits for it."""
        self._incoming.close()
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
        if self._request and self._request.id:
            return self._request.id
        return self._headers.request_id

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
        if isinstance(route, Method):
            return await self._answer_info(route)
        return await self._infer()

    async def _infer(self) -> Outcome:
        service = self._service
        body = await self._incoming.only(int(service.settings.max_body))
        size = len(body)
        self._target, echo = self._open(body)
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
        """Return the target that a message names, and the bytes that echo its ID in the reply."""
        outline = inference.read_outline(body)
        name = outline.model_name
        version = outline.model_version
        query = inference.query_of(outline)
        echo = inference.echo(outline.id) if outline.id else b""
        if len(name) + len(version) + len(query) + len(echo) > self._service.settings.max_headers:
            raise self._app.validator.too_large("the model's name, the id and the parameters")
        return _target(self._target, (name or None, version or None), query), echo

    async def _answer_info(self, method: Method) -> Reply:
        """Answer any method but ModelInfer.

        Its messages must be small, since some methods need no API key.
        """
        respond = partial(method.respond, self._service.replica, self._headers.routing_key)
        if method.takes_stream:
            while (message := await self._incoming.next(SMALL_MESSAGE_BYTES)) is not None:
                await self._outgoing.message(respond(message))
            return _NO_REPLY
        message = await self._incoming.only(SMALL_MESSAGE_BYTES)
        if not method.gives_stream:
            return Reply(respond(message), ())
        last_sent = None
        while True:
            response = respond(message)
            if response != last_sent:
                await self._outgoing.message(response)
                last_sent = response
            await asyncio.sleep(WATCH_SECONDS)

    async def _end(self, outcome: Outcome) -> None:
        """Send the reply or the error, and the trailers."""
        request = self._request
        outgoing = self._outgoing
        if request:
            outgoing.metadata += _model_fields(request.model.version, request.model.digest)
        request_id = self._request_id
        if request_id is not None:
            outgoing.metadata.append((b"x-request-id", request_id))
        if isinstance(outcome, PolylogitError):
            await outgoing.end(outcome)
        elif outcome is _NO_REPLY:
            await outgoing.end(None)
        else:
            if request and not request.reply_bytes:
                # HTTP need not count a small reply, since a connection has only one at a time.
                self._admission.count_as(self._incoming, len(outcome.body))
            await outgoing.message(outcome.body, is_last=True)


@lru_cache(maxsize=256)
def _target(method: Target, key: ModelKey, query: str) -> Target:
    return Target(method.method, method.path, query, method.route, key, method.formats, coding="")


@lru_cache(maxsize=256)
def _model_fields(version: str, digest: str) -> CallMetadata:
    return [(name.encode(), value.encode()) for name, value in model_headers(version, digest)]


def _parse_timeout(text: str | None) -> float:
    """Return the seconds of a grpc-timeout header."""
    if text is None:
        return inf
    match = _TIMEOUT.fullmatch(text)
    if not match:
        raise Unreadable(f"grpc-timeout must be a number and a unit, such as 100m, not {quoted(text)}")
    return int(match[1]) * _SECONDS[match[2]]


def _past_deadline() -> TooSlow:
    return TooSlow("the call's deadline has passed", code="deadline_exceeded")
