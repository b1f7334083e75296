"""The pages' routes. Nothing that they load comes from another host."""

import asyncio
import secrets
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from starlette.exceptions import HTTPException

from polylogit_service.codecs.json_body import json_reply
from polylogit_service.codecs.media import HTML, JSON, by_accept
from polylogit_service.http.exchange import exchange_of
from polylogit_service.http.responses import as_response
from polylogit_service.http.service import Service

SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")


def add_pages(app: FastAPI) -> None:
    pages = {"/": console, "/console/live": live, "/docs": docs, "/docs/{name}": swagger_file}
    for path, page in pages.items():
        app.add_route(path, page, include_in_schema=False)


async def console(request: Request) -> Response:
    """Return the console.

    It is public, since a browser sends no API key by itself. Without one, it only asks for the key.
    """
    service: Service = request.app.state.service
    headers = exchange_of(request).headers
    # KServe V1 asks here whether the server is alive.
    if by_accept(headers.target.formats.accept, (HTML, JSON)) == JSON:
        response = as_response(200, json_reply({"status": "alive"}))
        response.headers["vary"] = "Accept"
        return response
    registry = service.registry if service.validator.is_authorized(headers) else None
    nonce = secrets.token_urlsafe()

    def page() -> str:
        # This imports Jinja, which would slow the server's start.
        from polylogit_service.http.console import views

        return views.console(registry, _model_key(request), _root(request), nonce)

    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return _html(await asyncio.to_thread(page), {"content-security-policy": policy})


async def live(request: Request) -> Response:
    """Return the part of the console that the page fetches again every few seconds."""
    service: Service = request.app.state.service
    service.validator.authorize(exchange_of(request).headers)
    model = service.registry.find(_model_key(request))
    counts = await service.shared_counts.total()

    def part() -> str:
        from polylogit_service.http.console import views

        return views.live(model, service.registry, counts, service.settings)

    return _html(await asyncio.to_thread(part), {"content-security-policy": "sandbox"})


async def docs(_: Request) -> Response:
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="API · polylogit",
        swagger_js_url=f"docs/{SWAGGER_FILES[0]}",
        swagger_css_url=f"docs/{SWAGGER_FILES[1]}",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )


async def swagger_file(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in SWAGGER_FILES:
        raise HTTPException(404)
    return FileResponse(str(files("fastapi_offline") / "static" / name))


def _model_key(request: Request) -> tuple[str | None, str | None]:
    name = request.query_params.get("model") or None
    version = request.query_params.get("version") or None
    return name, version


def _root(request: Request) -> str:
    return str(request.scope.get("root_path", ""))


def _html(text: str, headers: dict[str, str]) -> Response:
    return HTMLResponse(text.encode(errors="replace"), headers={"cache-control": "no-store", **headers})
