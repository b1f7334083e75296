"""The routes that report on what all workers have seen: drift and quality."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from pydantic import Field

from polylogit.metrics.drift import FeatureDrift, PredictionDrift
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.http.exchange import exchange_of
from polylogit_service.http.responses import as_response
from polylogit_service.http.service import Service
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols.routes import Route
from polylogit_service.telemetry.counts import Counters
from polylogit_service.telemetry.windows import ShadowQuality, VersionQuality, compare


class DriftReply(JsonShape):
    model: str
    version: str
    window_seconds: float
    rows: int = Field(description="The rows predicted within the window, by all workers.")
    enough_rows: bool = Field(description="Nothing is flagged on fewer than 100 rows.")
    drifted: bool = Field(description="Whether any feature has drifted, or the predictions have.")
    features: list[FeatureDrift]
    predictions: PredictionDrift


class QualityReply(JsonShape):
    model: str
    window_seconds: float
    versions: list[VersionQuality] = Field(description="Every loaded version, on the window's feedback.")
    shadow: ShadowQuality | None


@dataclass(frozen=True, kw_only=True, eq=False)
class MonitoringRoute(Route):
    """A route that waits for the other workers' counts, which a route of the route table cannot.

    It is not one of FastAPI's own either, since those have their shapes compiled before the server is ready.
    """

    report: Callable[[Service, ServedModel, Counters], dict[str, Any]]  # runs on a thread
    method: str = "GET"
    unavailable_reason: str | None = None  # the meaning of a 422, for OpenAPI

    async def endpoint(self, request: Request) -> Response:
        service: Service = request.app.state.service
        service.validator.authorize(exchange_of(request).headers)
        model = service.registry.find((request.path_params["name"], request.path_params.get("version")))
        counts = await service.shared_counts.total()
        document = await asyncio.to_thread(self.report, service, model, counts)
        return as_response(200, json_reply(document))


def drift(service: Service, model: ServedModel, counts: Counters) -> dict[str, Any]:
    window = service.settings.drift_window
    verdict = compare(model, counts.traffic[model.key].recent, window)
    return {"model": model.name, "version": model.version, "window_seconds": window, **verdict}


def quality(service: Service, model: ServedModel, counts: Counters) -> dict[str, Any]:
    shadow = service.registry.rollout(model.name).shadow
    return {
        "model": model.name,
        "window_seconds": service.settings.quality_window,
        "versions": [counts.quality(each) for each in service.registry.served(model.name)],
        "shadow": counts.shadow_quality_of(shadow) if shadow else None,
    }


def _drift_route(path: str, summary: str) -> MonitoringRoute:
    return MonitoringRoute(
        path=path,
        summary=summary,
        report=drift,
        reply_shape=DriftReply,
        unavailable_reason="Drift is off, or the file has no summary of its training.",
    )


ROUTES = [
    _drift_route("/models/{name}/drift", "Compare recent traffic with training"),
    _drift_route("/models/{name}/versions/{version}/drift", "Compare one version's traffic with training"),
    MonitoringRoute(
        path="/models/{name}/quality",
        summary="Each version's accuracy on feedback, and the shadow's agreement",
        report=quality,
        reply_shape=QualityReply,
    ),
]
