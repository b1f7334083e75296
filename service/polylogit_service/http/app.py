"""The FastAPI app. It is the whole service under any ASGI server; the fast path only adds speed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from polylogit.errors import PolylogitError, quoted
from polylogit_service.codecs.json_body import json_reply
from polylogit_service.errors import for_client
from polylogit_service.http import monitoring, openapi
from polylogit_service.http.console.pages import add_pages
from polylogit_service.http.exchange import (
    ExchangeMiddleware,
    TableEndpoint,
    ValidationMiddleware,
    exchange_of,
)
from polylogit_service.http.responses import as_response, error_reply, status_and_reply
from polylogit_service.http.service import Service
from polylogit_service.logs import configure_logging
from polylogit_service.models.mirror import open_store
from polylogit_service.protocols.routes import OWN
from polylogit_service.settings import Settings
from polylogit_service.telemetry.prometheus import MEDIA_TYPE, PrometheusCollector


def create_app(settings: Settings | None = None) -> FastAPI:
    """Load the models, and return the service as a FastAPI app for any ASGI server.

    The app has the HTTP routes of `polylogit serve`. Workers, the fast path and gRPC come only with that
    command. The server must run the app's lifespan, in which it reloads models and writes the prediction log.

    Args:
        settings: What to serve, and how. By default they are read from the POLYLOGIT_* environment
            variables, by `Settings.load()`.
    """
    settings = settings or Settings.load()
    configure_logging(settings.log_level)
    with ExitStack() as stack:
        service = Service(settings, stack.enter_context(open_store(settings)))
        return build_app(service, stack.pop_all())


def build_app(service: Service, held: ExitStack | None = None) -> FastAPI:
    """Return the app of a service. Whatever is in `held` is closed when the app stops."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with held or ExitStack():
            async with service.running():
                yield

    app = FastAPI(
        title="polylogit",
        summary="Class probabilities from softmax-regression models.",
        version=version("polylogit"),
        root_path=service.settings.root_path,
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((PolylogitError, HTTPException, Exception), _on_error),
    )
    app.state.service = service
    for route in service.routes:
        app.routes.append(Route(route.path, TableEndpoint(), methods=[route.method], include_in_schema=False))
    app.add_api_route(
        "/metrics", _metrics, summary="Prometheus metrics", tags=[OWN], response_class=PlainTextResponse
    )
    for report in monitoring.ROUTES:
        app.add_route(report.path, report.endpoint, include_in_schema=False)
    app.add_route("/openapi.json", _openapi, include_in_schema=False)
    add_pages(app)
    app.add_middleware(ValidationMiddleware, service=service)
    if origins := service.settings.cors_origin:
        exposed = ["X-Model-Version", "X-Model-Digest", "X-Request-ID", "X-Warnings", "Retry-After"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=exposed,
        )
    app.add_middleware(ExchangeMiddleware, service=service)
    return app


async def _metrics(request: Request) -> Response:
    service: Service = request.app.state.service
    service.validator.authorize(exchange_of(request).headers)
    registry = service.registry
    counts = await service.shared_counts.total()
    counts.keep_only(registry.loaded)  # a worker that has died forgets nothing by itself
    metrics = PrometheusCollector(
        counts=counts,
        models=list(set(registry.models.values())),
        rollouts=registry.rollouts,
        unreadable_paths=len(registry.failures),
        drift_window=service.settings.drift_window,
    )
    return Response(await asyncio.to_thread(metrics.render), media_type=MEDIA_TYPE)


def _openapi(request: Request) -> Response:
    """Return the OpenAPI document.

    It is public, so that a browser can show it, but its examples need the API key.
    """
    service: Service = request.app.state.service
    model = None
    if service.validator.is_authorized(exchange_of(request).headers):
        models = service.registry.models
        model = models.get((None, None)) or next(iter(models.values()), None)
    document = openapi.document(request.app.openapi(), service, model)
    document["servers"] = [{"url": request.scope.get("root_path") or "/"}]
    return as_response(200, json_reply(document))


async def _on_error(request: Request, error: Exception) -> Response:
    """Answer any error in the service's own JSON format."""
    if not isinstance(error, HTTPException):
        return as_response(*status_and_reply(for_client(error)))
    message = f"{request.method} {quoted(request.scope['path'])}: {error.detail}; /docs lists the routes"
    code = "method_not_allowed" if error.status_code == 405 else "no_such_route"
    reply = error_reply(error.status_code, PolylogitError(message, code=code))
    response = as_response(error.status_code, reply)
    response.headers.update(error.headers or {})
    return response
