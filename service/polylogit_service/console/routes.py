"""The pages' routes. Nothing that they load comes from another host."""

import asyncio
import secrets
from importlib.resources import files
from typing import TYPE_CHECKING

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from starlette.exceptions import HTTPException

from polylogit_service.messages import REQUEST

if TYPE_CHECKING:
    from polylogit_service.service import Service

SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")


def add_pages(app: FastAPI) -> None:
    pages = {"/": console, "/console/live": live, "/docs": docs, "/docs/{name}": swagger_file}
    for path, page in pages.items():
        app.add_route(path, page, include_in_schema=False)


async def console(incoming: Request) -> Response:
    """Open to all, as a browser sends no key by itself. Without one it only asks for the key."""
    service: Service = incoming.app.state.service
    allowed, nonce = service.is_authorized(incoming.scope[REQUEST].head), secrets.token_urlsafe()

    def page() -> str:
        from polylogit_service.console import views  # with Jinja, late, so that the server is ready sooner

        return views.console(service.registry if allowed else None, _asked(incoming), _root(incoming), nonce)

    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return _html(await asyncio.to_thread(page), {"content-security-policy": policy})


async def live(incoming: Request) -> Response:
    """The part of the console that it fetches anew every few seconds."""
    service: Service = incoming.app.state.service
    service.authorize(incoming.scope[REQUEST].head)
    model = service.registry.find(_asked(incoming))
    traffic = (await service.board.total()).traffic[model.key]

    def part() -> str:
        from polylogit_service.console import views

        return views.live(model, traffic)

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


async def swagger_file(incoming: Request) -> Response:
    if (name := incoming.path_params["name"]) not in SWAGGER_FILES:
        raise HTTPException(404)
    return FileResponse(str(files("fastapi_offline") / "static" / name))


def _asked(incoming: Request) -> tuple[str | None, str | None]:
    return incoming.query_params.get("model") or None, incoming.query_params.get("version") or None


def _root(incoming: Request) -> str:
    return str(incoming.scope.get("root_path", ""))


def _html(text: str, headers: dict[str, str]) -> Response:
    return HTMLResponse(text.encode(errors="replace"), headers={"cache-control": "no-store", **headers})
