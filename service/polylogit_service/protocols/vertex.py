"""Vertex AI, which names a container's two routes in its environment. The bodies are those of `v1`."""

import os

from polylogit.errors import PolylogitError, quoted
from polylogit_service.protocols import catalog, v1
from polylogit_service.protocols.routes import InfoRoute, Route


def routes() -> list[Route]:
    found: list[Route] = []
    if path := _path("AIP_PREDICT_ROUTE"):
        found.append(v1.predict_route(path, "Vertex AI: predict with the default model"))
    if path := _path("AIP_HEALTH_ROUTE"):
        found.append(
            InfoRoute(
                path=path, summary="Vertex AI: can it take requests?", answer=catalog.ready, public=True
            )
        )
    return found


def _path(variable: str) -> str:
    path = os.environ.get(variable, "")
    if path and (not path.startswith("/") or "{" in path):
        raise PolylogitError(f"{variable} must be a plain path that starts with /, not {quoted(path)}")
    return path
