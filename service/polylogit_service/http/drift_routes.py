"""The routes that compare the traffic of all workers with training."""

import asyncio

from fastapi import APIRouter, Request, Response
from pydantic import Field

from polylogit.metrics.drift_report import FeatureDrift, PredictionDrift
from polylogit_service.codecs.json_body import JsonShape, json_reply
from polylogit_service.http.openapi import Error
from polylogit_service.http.responses import as_response
from polylogit_service.http.service import Service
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


router = APIRouter(
    responses={
        200: {"model": DriftReply, "description": "OK"},
        401: {"model": Error, "description": "The API key is missing or wrong."},
        404: {"model": Error, "description": "There is no such model or version."},
        422: {"model": Error, "description": "Drift is off, or the file has no summary of its training."},
    }
)


@router.get("/models/{name}/drift", summary="Compare recent traffic with training")
async def drift(name: str, request: Request) -> Response:
    return await _answer(request.app.state.service, name, None)


@router.get("/models/{name}/versions/{version}/drift", summary="Compare one version's traffic with training")
async def drift_of_version(name: str, version: str, request: Request) -> Response:
    return await _answer(request.app.state.service, name, version)


async def _answer(service: Service, name: str, version: str | None) -> Response:
    model = service.registry.find((name, version))
    window = service.settings.drift_window
    traffic = (await service.shared_counts.total()).traffic[model.key]
    verdict = await asyncio.to_thread(compare, model, traffic.recent, window)
    about = {"model": name, "version": model.version, "window_seconds": window}
    return as_response(200, json_reply({**about, **verdict}))
