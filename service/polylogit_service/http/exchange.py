"""One request and its response under ASGI: what every route shares, and the routes of the table."""

import asyncio
from contextlib import suppress
from io import BytesIO
from itertools import chain
from time import monotonic

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polylogit.errors import PolylogitError
from polylogit_service.engine.admission import Ticket
from polylogit_service.engine.values import Headers, Outcome
from polylogit_service.errors import Abandoned, TooSlow, for_client
from polylogit_service.http.browsers import is_local
from polylogit_service.http.feedback import take_feedback
from polylogit_service.http.responses import model_headers, slices, status_and_reply
from polylogit_service.http.service import Service
from polylogit_service.models.served import ServedModel
from polylogit_service.protocols.routes import FeedbackRoute, InfoRoute

_SCOPE_KEY = "polylogit.exchange"
# A client that stops sending a refused body for this long has seen the reply.
SILENCE_SECONDS = 1


class Exchange:
    """Stands between the server and the app. It echoes the request's ID, and counts and logs the response."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self._service = service
        self._receive = receive
        self._send = send
        self._client = scope.get("client")
        self._started = monotonic()
        self.head = service.gate.read(
            scope["method"],
            scope["path"],
            scope["query_string"].decode("latin-1"),
            [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]],
            version=scope.get("http_version", "1.1"),
            root=scope.get("root_path", ""),
        )
        self._request_id = self.head.request_id
        self._ticket: Ticket | None = None
        self._more_body = self.head.length > 0 or "transfer-encoding" in self.head.headers

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if self._request_id is not None:
                echo = (b"x-request-id", self._request_id.encode("latin-1"))
                message["headers"] = [*message["headers"], echo]
            seconds = monotonic() - self._started
            self._service.count(self.head, self._ticket, message["status"], seconds, self._client)
        elif self._more_body and not message.get("more_body") and self._will_close():
            await self._send({**message, "more_body": True})
            await self._skip_body()
            message = {"type": "http.response.body"}
        await self._send(message)

    def _will_close(self) -> bool:
        return self.head.http_version == "1.0" or "close" in self.head.headers.get("connection", "").lower()

    async def _skip_body(self) -> None:
        """Closing a connection with some of the body unread resets it, and the client loses the reply."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._service.settings.read_timeout):
                while self._more_body:
                    async with asyncio.timeout(SILENCE_SECONDS):
                        self._more_body = (await self._receive()).get("more_body", False)

    async def serve(self, send: Send) -> None:
        """Answer a request for a route of the table."""
        try:
            await self.respond(await self._answer(), send)
        finally:
            if self._ticket:
                self._service.admission.release(self._ticket)

    async def _answer(self) -> Outcome:
        route = self.head.route
        if isinstance(route, InfoRoute):
            if route.is_slow:
                return await asyncio.to_thread(self._service.tell, route, self.head)
            return self._service.tell(route, self.head)
        try:
            return await (self._take_feedback() if isinstance(route, FeedbackRoute) else self._predict())
        except PolylogitError as error:
            return for_client(error)

    async def _predict(self) -> Outcome:
        self._ticket = ticket = self._service.admit(self.head)
        return await self._outcome(ticket, await self._read_body(ticket))

    async def _take_feedback(self) -> Outcome:
        """The request's own ticket takes the body in. Each version then gets one in turn, which holds it."""
        service = self._service
        live = service.registry.find(self.head.model_key)
        self._ticket = service.admit_feedback(self.head, live)
        body = await self._read_body(self._ticket)
        service.admission.hold(self._ticket, 0)

        async def ask(model: ServedModel) -> Outcome:
            ticket = service.admit_feedback(self.head, model)
            try:
                service.admission.hold(ticket, len(body))
                return await self._outcome(ticket, body)
            finally:
                service.admission.release(ticket)

        return await take_feedback(service, live, ask)

    async def _outcome(self, ticket: Ticket, body: bytes) -> Outcome:
        service = self._service
        answered: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        new_id = service.submit(ticket, self.head, body, answered.set_result)
        self._request_id = new_id or self._request_id
        # All that can come now is the news that the client has gone.
        gone = asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait((answered, gone), return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            service.admission.abandon(ticket)
        return answered.result()

    async def _read_body(self, ticket: Ticket) -> bytes:
        service = self._service
        service.admission.hold(ticket, 0, self.head.length)
        body = BytesIO()
        try:
            async with asyncio.timeout(service.settings.read_timeout):
                while True:
                    message = await self._receive()
                    self._more_body = message.get("more_body", False)
                    if message["type"] == "http.disconnect":
                        raise Abandoned
                    chunk = message.get("body", b"")
                    service.admission.hold(ticket, body.tell() + len(chunk), self.head.length)
                    body.write(chunk)
                    if not self._more_body:
                        return body.getvalue()
        except TimeoutError:
            self._more_body = False
            raise service.too_slow() from None

    async def respond(self, outcome: Outcome, send: Send) -> None:
        """This returns once the reply has been handed over, or the client has stopped reading it."""
        status, reply = status_and_reply(outcome)
        headers: Headers = (*reply.headers, ("content-length", str(len(reply.body))))
        if self._ticket:
            headers += model_headers(self._ticket.model.version, self._ticket.model.digest)
        if status == TooSlow.status:
            headers += (("connection", "close"),)
        fields = [(name.encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": fields})
        if not (self._ticket and self._ticket.reply_bytes):
            await send({"type": "http.response.body", "body": reply.body})
            return
        with suppress(TimeoutError):
            for piece in chain(slices(reply.body), [b""]):  # each is taken once the one before has been read
                async with asyncio.timeout(self._service.write_timeout):
                    await send({"type": "http.response.body", "body": piece, "more_body": bool(piece)})
                await asyncio.sleep(0)


def exchange_of(request: Request) -> Exchange:
    exchange: Exchange = request.scope[_SCOPE_KEY]
    return exchange


class Opening:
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


class Checking:
    """Middleware that refuses a bad head. It comes after CORS, so that a page can read the refusal."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if exchange := scope.get(_SCOPE_KEY):
            try:
                self._service.gate.check(exchange.head, on_loopback=self._is_on_loopback(scope))
            except PolylogitError as error:
                await exchange.respond(error, send)
                return
        await self._app(scope, receive, send)

    def _is_on_loopback(self, scope: Scope) -> bool:
        if self._service.on_loopback is not None:
            return self._service.on_loopback
        address = scope.get("server")
        return bool(address and is_local(address[0]) and is_local(self._service.settings.host))


class TableEndpoint:
    """The endpoint of every route in the table."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await scope[_SCOPE_KEY].serve(send)
