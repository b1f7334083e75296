"""The FastAPI app. It is the whole service under any ASGI server; the express lane only adds speed."""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from io import BytesIO

import fastapi
from fastapi import Depends, FastAPI, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polylogit.errors import PolylogitError, quoted
from polylogit_service import drift_api, openapi
from polylogit_service.console.routes import add_pages
from polylogit_service.logs import configure_logging
from polylogit_service.messages import REQUEST, Refusal, Reply, Request, error_reply, json_reply
from polylogit_service.routes import Lookup
from polylogit_service.service import Service
from polylogit_service.settings import Settings


def create_app(settings: Settings | None = None) -> FastAPI:
    """Load the models and make the app. With no settings, they come from the POLYLOGIT_* variables."""
    settings = settings or Settings.load()
    configure_logging(settings.log_level)
    return build_app(Service(settings))


def build_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="polylogit",
        summary="Class probabilities from softmax-regression models.",
        version=version("polylogit"),
        root_path=service.settings.root_path,
        lifespan=lambda _: service.running(),
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((PolylogitError, HTTPException, Exception), _on_error),
    )
    app.state.service = service
    for route in service.routes:
        app.add_route(route.path, _serve_route, [route.method], include_in_schema=False)
    app.add_api_route(
        "/metrics",
        _metrics,
        summary="Prometheus metrics",
        dependencies=[Depends(require_key)],
        response_class=fastapi.responses.PlainTextResponse,
    )
    app.include_router(drift_api.router, dependencies=[Depends(require_key)])
    app.add_route("/openapi.json", _openapi, include_in_schema=False)
    add_pages(app)
    if origins := service.settings.cors_origin:
        exposed = ["X-Model-Version", "X-Model-Digest", "X-Request-ID", "Retry-After"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=exposed,
        )
    app.add_middleware(Tracking, service=service)
    return app


class Tracking:
    """Middleware that makes the service's `Request`, echoes its ID, and counts and logs the reply."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        if scope["path"] == scope.get("root_path"):  # the console's address, typed without its slash
            scope["path"] += "/"
        fields = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        query = scope["query_string"].decode("latin-1")
        head = self.service.read_head(
            scope["method"], scope["path"], query, fields, scope.get("root_path", "")
        )
        scope[REQUEST] = request = Request(head)

        async def send_tracked(message: Message) -> None:
            if message["type"] == "http.response.start":
                if "x-request-id" in head.headers:
                    echo = (b"x-request-id", head.headers["x-request-id"].encode("latin-1"))
                    message["headers"] = [*message["headers"], echo]
                self.service.finish(request, message["status"], scope.get("client"))
            await send(message)

        with suppress(ClientDisconnect):
            await self.app(scope, receive, send_tracked)


async def require_key(incoming: fastapi.Request) -> None:
    """A dependency for the routes that are not in the table."""
    incoming.app.state.service.authorize(incoming.scope[REQUEST].head)


async def _serve_route(incoming: fastapi.Request) -> Response:
    """The endpoint of every route in the table."""
    service: Service = incoming.app.state.service
    request: Request = incoming.scope[REQUEST]
    try:
        service.check(request.head)
        if isinstance(request.head.route, Lookup):
            reply = service.look_up(request, request.head.route)
        else:
            reply = await _predict(service, request, incoming)
    except PolylogitError as error:
        reply = error_reply(error)
    finally:
        service.release(request)
    return Response(reply.body, reply.status, dict(request.reply_headers(reply)))


async def _predict(service: Service, request: Request, incoming: fastapi.Request) -> Reply:
    service.admit(request)
    expected = int(request.head.headers.get("content-length", 0))
    service.hold(request, 0, expected)
    body = BytesIO()
    try:
        async with asyncio.timeout(service.settings.read_timeout):
            async for chunk in incoming.stream():
                service.hold(request, len(chunk), expected)
                body.write(chunk)
    except TimeoutError:
        raise service.too_slow() from None
    request.received = body.getvalue()
    answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
    service.submit(request, lambda _, reply: None if answered.done() else answered.set_result(reply))
    return await answered


async def _metrics(incoming: fastapi.Request) -> Response:
    from polylogit_service.metrics import MEDIA_TYPE, Metrics  # late, so that the server is ready sooner

    service: Service = incoming.app.state.service
    metrics = Metrics(await service.board.total(), list(set(service.registry.models.values())))
    return Response(await asyncio.to_thread(metrics.render), media_type=MEDIA_TYPE)


async def _openapi(incoming: fastapi.Request) -> Response:
    """Open to all, so that a browser can show it. The examples tell of a model, so they need the key."""
    service: Service = incoming.app.state.service
    models = service.registry.models if service.is_authorized(incoming.scope[REQUEST].head) else {}
    model = models.get((None, None)) or next(iter(models.values()), None)
    document = openapi.document(incoming.app.openapi(), service, model)
    document["servers"] = [{"url": incoming.scope.get("root_path") or "/"}]
    return _response(json_reply(document))


async def _on_error(incoming: fastapi.Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return _response(error_reply(error))
    asked = f"{incoming.method} {quoted(incoming.scope['path'])}"
    response = _response(
        error_reply(Refusal(error.status_code, f"{asked}: {error.detail}; /docs lists the routes"))
    )
    response.headers.update(error.headers or {})
    return response


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, dict(reply.headers))
