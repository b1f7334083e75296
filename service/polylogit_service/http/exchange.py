"""One request and its response under ASGI: every route's middleware, and the route table's endpoint."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain
from time import monotonic

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polylogit.errors import PolylogitError
from polylogit_service.codecs.json_body import json_reply
from polylogit_service.engine.request import Headers, Outcome, Reply, Request
from polylogit_service.errors import Abandoned, Refusal, TooSlow, for_client
from polylogit_service.http.headers import is_local
from polylogit_service.http.responses import model_headers, slices, status_and_reply
from polylogit_service.http.service import Service
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols.feedback import ScoredReply, check_labels
from polylogit_service.protocols.routes import FeedbackRoute, InfoRoute
from polylogit_service.telemetry.windows import FeedbackScores

_SCOPE_KEY = "polylogit.exchange"
# A client that sends no more of a refused body for this long has seen the reply.
SILENCE_SECONDS = 1


class Exchange:
    """Stands between the server and the app. It echoes the request's ID, and counts and logs the response."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self._service = service
        self._receive = receive
        self._send = send
        self._client = scope.get("client")
        self._started = monotonic()
        self.headers = service.validator.read_scope(scope)
        self._target = self.headers.target
        self._request_id = self.headers.request_id
        self._trace = service.join_trace(self.headers)
        self._request: Request | None = None
        self._error_code: str | None = None
        self._more_body = self.headers.length > 0 or "transfer-encoding" in self.headers.fields

    async def send(self, message: Message) -> None:
        """Pass on a message of the response. The connection is not closed until the body has been read."""
        if message["type"] == "http.response.start":
            if self._request_id is not None:
                echo = (b"x-request-id", self._request_id)
                message["headers"] = [*message["headers"], echo]
            seconds = monotonic() - self._started
            self._service.finish(
                self._target,
                self._request,
                self._request_id,
                self._trace,
                self._client,
                self._error_code,
                message["status"],
                seconds,
            )
        elif self._more_body and not message.get("more_body") and self._will_close():
            await self._send({**message, "more_body": True})
            await self._skip_body()
            message = {"type": "http.response.body"}
        await self._send(message)

    def _will_close(self) -> bool:
        if self.headers.http_version == "1.0":
            return True
        return "close" in self.headers.fields.get("connection", "").lower()

    async def _skip_body(self) -> None:
        """Read and drop the rest of the body.

        Closing with some of it unread would reset the connection, and lose the reply.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(self._service.settings.read_timeout):
                while self._more_body:
                    async with asyncio.timeout(SILENCE_SECONDS):
                        message = await self._receive()
                        self._more_body = message.get("more_body", False)

    async def serve(self, send: Send) -> None:
        """Answer a request for a route of the route table."""
        try:
            await self.respond(await self._answer(), send)
        finally:
            if self._request:
                self._service.admission.release(self._request)

    async def _answer(self) -> Outcome:
        route = self._target.route
        if isinstance(route, InfoRoute):
            key = self._target.model_key
            answer = partial(self._service.answer_info, route, key, self.headers.routing_key)
            if route.is_slow:
                return await asyncio.to_thread(answer)
            return answer()
        try:
            if isinstance(route, FeedbackRoute):
                return await self._take_feedback()
            return await self._predict()
        except PolylogitError as error:
            return for_client(error)

    async def _predict(self) -> Outcome:
        request = self._service.admit(self._target, self.headers.length, self.headers.routing_key)
        self._request = request
        body = await self._read_body(request)
        return await self._outcome(request, body)

    async def _take_feedback(self) -> Outcome:
        """Read the body under one request.

        Each version then scores it in turn, under a request of its own.
        """
        service = self._service
        live = service.registry.find(self._target.model_key)
        self._request = service.admit_feedback(self._target, self.headers.length, live)
        body = await self._read_body(self._request)
        service.admission.release_body(self._request)

        async def ask(model: ServedModel) -> Outcome:
            request = service.admit_feedback(self._target, self.headers.length, model)
            try:
                service.admission.hold(request, len(body))
                return await self._outcome(request, body)
            finally:
                service.admission.release(request)

        return await _score_versions(service, live, ask)

    async def _outcome(self, request: Request, body: bytes) -> Outcome:
        """Submit a request and wait for its outcome. It is abandoned if the client goes first."""
        service = self._service
        answered: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        service.submit(request, self._target, body, self._request_id, self._trace, answered.set_result)
        self._request_id = request.id
        # All that can come now is the news that the client has gone.
        gone = asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait((answered, gone), return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            service.admission.abandon(request)
        return answered.result()

    async def _read_body(self, request: Request) -> bytes:
        service = self._service
        service.admission.hold(request, 0, self.headers.length)
        body = BytesIO()
        try:
            async with asyncio.timeout(service.settings.read_timeout):
                while True:
                    message = await self._receive()
                    self._more_body = message.get("more_body", False)
                    if message["type"] == "http.disconnect":
                        raise Abandoned
                    chunk = message.get("body", b"")
                    service.admission.hold(request, body.tell() + len(chunk), self.headers.length)
                    body.write(chunk)
                    if not self._more_body:
                        return body.getvalue()
        except TimeoutError:
            self._more_body = False
            raise service.too_slow() from None

    async def respond(self, outcome: Outcome, send: Send) -> None:
        """Send an outcome.

        Return once the reply has been handed over, or the client has stopped reading it.
        """
        status, reply = status_and_reply(outcome)
        if isinstance(outcome, PolylogitError):
            self._error_code = outcome.code
        headers: Headers = (*reply.headers, ("content-length", str(len(reply.body))))
        if self._request:
            headers += model_headers(self._request.model.version, self._request.model.digest)
        if status == TooSlow.status:
            headers += (("connection", "close"),)
        fields = [(name.encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": fields})
        if not (self._request and self._request.reply_bytes):
            await send({"type": "http.response.body", "body": reply.body})
            return
        with suppress(TimeoutError):
            for piece in chain(slices(reply.body), [b""]):  # each is taken once the one before has been read
                async with asyncio.timeout(self._service.write_timeout):
                    await send({"type": "http.response.body", "body": piece, "more_body": bool(piece)})
                await asyncio.sleep(0)


def exchange_of(request: HTTPConnection) -> Exchange:
    exchange: Exchange = request.scope[_SCOPE_KEY]
    return exchange


class ExchangeMiddleware:
    """The outermost middleware, which gives each request its `Exchange`."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if scope["path"] == scope.get("root_path"):  # the console's address, typed without its slash
                scope["path"] += "/"
            scope[_SCOPE_KEY] = exchange = Exchange(self._service, scope, receive, send)
            send = exchange.send
        await self._app(scope, receive, send)


class ValidationMiddleware:
    """Middleware that refuses bad headers. It comes after CORS, so that a page can read the refusal."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if exchange := scope.get(_SCOPE_KEY):
            try:
                self._service.validator.check(exchange.headers, on_loopback=self._is_on_loopback(scope))
            except PolylogitError as error:
                await exchange.respond(error, send)
                return
        await self._app(scope, receive, send)

    def _is_on_loopback(self, scope: Scope) -> bool:
        """Return whether the server listens only on loopback.

        Under another ASGI server, the scope must tell.
        """
        if self._service.on_loopback is not None:
            return self._service.on_loopback
        address = scope.get("server")
        return bool(address and is_local(address[0]) and is_local(self._service.settings.host))


class TableEndpoint:
    """The endpoint of every route in the route table."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await scope[_SCOPE_KEY].serve(send)


async def _score_versions(
    service: Service, live: ServedModel, ask: Callable[[ServedModel], Awaitable[Outcome]]
) -> Reply:
    """Have every version score the feedback, and then count all their scores at once.

    `ask` puts the request to one version. If this raises, nothing has been counted.
    """
    others = [model for model in service.registry.served(live.name) if model.version != live.version]
    scored = {}
    refused = {}
    for model in (live, *others):
        outcome = await ask(model)
        if isinstance(outcome, Reply):
            assert isinstance(outcome, ScoredReply)
            scored[model] = outcome
        elif model is live or isinstance(outcome, Refusal):
            raise outcome
        else:  # it has other columns
            refused[model.version] = outcome.with_flags()
    check_labels(scored, live)
    scores = {model: reply.scores for model, reply in scored.items()}
    for model in scores:
        service.count_feedback(model, FeedbackScores(scores[model], scores[live]))
    versions = sorted((model.version for model in scores), key=int)
    return json_reply(
        {"model": live.name, "rows": scores[live].rows, "versions": versions, "refused": refused}
    )
