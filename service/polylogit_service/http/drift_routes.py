"""The routes that compare the traffic of all workers with training."""

import asyncio

from fastapi import Request, Response
from pydantic import Field

from polylogit.metrics.drift_report import FeatureDrift, PredictionDrift
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.http.exchange import exchange_of
from polylogit_service.http.responses import as_response
from polylogit_service.http.service import Service
from polylogit_service.protocols.routes import Route
from polylogit_service.telemetry.drift_window import compare


class DriftReply(JsonShape):
    model: str
    version: str
    window_seconds: float
    rows: int = Field(description="The rows predicted within the window, by all workers.")
    enough_rows: bool = Field(description="Nothing is flagged on fewer than 100 rows.")
    drifted: bool = Field(description="Whether any feature has drifted, or the predictions have.")
    features: list[FeatureDrift]
    predictions: PredictionDrift


# They wait for the other workers, which a route of the table cannot. As routes of FastAPI's own, they would
# have their shapes compiled before the server is ready.
ROUTES = [
    Route(path=path, method="GET", summary=summary, reply_shape=DriftReply)
    for path, summary in (
        ("/models/{name}/drift", "Compare recent traffic with training"),
        ("/models/{name}/versions/{version}/drift", "Compare one version's traffic with training"),
    )
]
UNWATCHED = "Drift is off, or the file has no summary of its training."


async def drift(request: Request) -> Response:
    service: Service = request.app.state.service
    service.gate.authorize(exchange_of(request).head)
    name = request.path_params["name"]
    version = request.path_params.get("version")
    model = service.registry.find((name, version))
    window = service.settings.drift_window
    traffic = (await service.shared_counts.total()).traffic[model.key]
    verdict = await asyncio.to_thread(compare, model, traffic.recent, window)
    about = {"model": name, "version": model.version, "window_seconds": window}
    return as_response(200, json_reply({**about, **verdict}))
