"""What the console's templates are filled with."""

import json
import math
from bisect import bisect_left
from itertools import accumulate
from typing import Any

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.metrics.drift import MIN_DRIFT_ROWS, MIN_DRIFT_SCORE
from polylogit.metrics.uncertainty import DEFAULT_COVERAGE, supports_default_coverage
from polylogit.report.page import render
from polylogit.runtime.example_rows import typical_row
from polylogit.runtime.predictor import Predictor
from polylogit.schema.picture_field import PictureField
from polylogit.values.table import Array
from polylogit_service.models.registry import Registry
from polylogit_service.models.served_model import ModelKey, ServedModel
from polylogit_service.models.store import ROUTING_FILE
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counters, Histogram
from polylogit_service.telemetry.windows import compare

PACKAGE = "polylogit_service.http.console"
MAX_FIELDS = 40  # a wider row is edited as one JSON record
MAX_CHOICES = 300  # a column with more categories is typed in
MAX_LISTED = 10  # of columns and of classes
CONTRIBUTIONS = 8


def console(registry: Registry | None, asked: ModelKey, root: str, nonce: str) -> str:
    """The whole page or, with no registry, the one that asks for the API key."""
    if registry is None:
        return render(PACKAGE, "locked.html", root=root, nonce=nonce)
    models = registry.models
    first = next((each for (name, version), each in models.items() if name and not version), None)
    model, problems = models.get((None, None), first), []
    if asked[0] is not None:
        try:
            model = registry.find(asked)
        except PolylogitError as error:
            model, problems = None, [error.with_flags()]
    for name, versions in registry.entries.items():
        errors = {version: entry.error for version, entry in versions.items() if entry.error}
        problems += [f"{name}, version {version}, was not loaded: {errors[version]}" for version in errors]
        if fault := registry.rollout(name).error:
            problems.append(f"{name}/{ROUTING_FILE} is not in force: {fault}")
        problems += [f"{name}: {obstacle}" for obstacle in registry.problems_of(name)]
    return render(
        PACKAGE,
        "console.html",
        root=root,
        nonce=nonce,
        names=[name for name, rollout in registry.rollouts.items() if rollout.live],
        versions=[each.version for each in registry.served(model.name)] if model else [],
        # A canary must not answer a page that describes another version.
        pinned=asked[1] is not None or bool(model and registry.rollout(model.name).canary),
        problems=problems,
        model=model,
        **(_form(model) if model else {}),
    )


def _form(model: ServedModel) -> dict[str, Any]:
    predictor, metadata = model.predictor, model.predictor.metadata
    columns = model.schema.used
    example = typical_row(predictor)
    options: dict[str, float] = {"explain": CONTRIBUTIONS} if predictor.can_explain else {}
    if supports_default_coverage(metadata.coverage):
        options["coverage"] = DEFAULT_COVERAGE
    picture = _describe_picture(predictor)
    if picture:
        options.pop("explain", None)  # the page adds it, for every pixel
    as_record = len(columns) > MAX_FIELDS or not model.schema.record_keys
    return {
        "columns": columns,
        "example": example,
        "record": json.dumps(example, ensure_ascii=False) if as_record else None,
        "most_choices": MAX_CHOICES,
        "options": options,
        "picture": picture,
    }


def live(model: ServedModel, registry: Registry, counts: Counters, settings: Settings) -> str:
    traffic = counts.traffic[model.key]
    drift_window = settings.drift_window
    try:
        drift, no_drift = compare(model, traffic.recent, drift_window), None
    except PolylogitError as error:
        drift, no_drift = None, error.with_flags()
    ranked = sorted(
        drift["features"] if drift else [], key=lambda each: (not each["drifted"], -each["score"])
    )
    return render(
        PACKAGE,
        "live.html",
        requests=sum(traffic.statuses.values()),
        errors=sum(count for status, count in traffic.statuses.items() if status >= 400),
        rows=traffic.classes.total(),
        median=_bound(traffic.latency, 0.5),
        p99=_bound(traffic.latency, 0.99),
        drift=drift,
        no_drift=no_drift,
        features=ranked,
        most=MAX_LISTED,
        minutes=drift_window / 60,
        least_rows=MIN_DRIFT_ROWS,
        least_score=MIN_DRIFT_SCORE,
        hours=settings.quality_window / 3600,
        **_versions(model.name, registry, counts),
    )


def _versions(name: str, registry: Registry, counts: Counters) -> dict[str, Any]:
    rollout = registry.rollout(name)
    versions = [
        {
            **counts.quality(each),
            "roles": [(role, share) for role, model, share in rollout.roles if model is each],
        }
        for each in registry.served(name)
    ]
    shadow = rollout.shadow and counts.shadow_quality_of(rollout.shadow)
    return {"versions": versions, "shadow": shadow, "differences": rollout.differences}


def _bound(latency: Histogram, share: float) -> str | None:
    """The histogram's least bound on that share of the requests, which is all that it knows."""
    below = list(accumulate(latency.counts))
    if not below[-1]:
        return None
    bound = (*latency.bounds, math.inf)[bisect_left(below, share * below[-1])]
    return f"> {latency.bounds[-1]:g} s" if bound == math.inf else f"≤ {1000 * bound:g} ms"


# What the console needs of a model of pictures: where its pixels lie, and how a drawing should look.

MAX_EXPLAINED_TERMS = 16_384
MAX_PAD_SIDE = 64
INKED_SHARE = 0.4  # of the mean picture's strongest ink, from which a row or a column counts as drawn in


def _describe_picture(predictor: Predictor) -> dict[str, Any] | None:
    """None for a model that cannot take a picture's file."""
    field = predictor.schema.picture
    if field is None or field.white is None:
        return None
    height, width, channels = field.dimensions
    described: dict[str, Any] = {"height": height, "width": width}
    if predictor.embedder or not predictor.can_explain or field.size > MAX_EXPLAINED_TERMS:
        return described
    if not predictor.metadata.grids:
        described["places"] = _pixel_indices(predictor, field)
    if channels == 1 and max(height, width) <= MAX_PAD_SIDE:
        means = predictor.metadata.means[: field.size]
        described["pad"] = _pad(np.reshape(means, (height, width)) / field.white)
    return described


def _pixel_indices(predictor: Predictor, field: PictureField) -> dict[str, int]:
    """By each feature that an explanation names, its pixel, counted row by row."""
    height, width, channels = field.dimensions
    indices = {}
    for at, term in enumerate(predictor.encoder.terms[: field.size]):
        if term.features:
            indices[term.features[0]] = at % (height * width) if field.has_channels_first else at // channels
    return indices


def _pad(mean: Array) -> dict[str, Any] | None:
    """Training's ink: its colour, amount and place. A linear model knows a shape only where it saw it."""
    border = np.concatenate([mean[0], mean[-1], mean[:, 0], mean[:, -1]])
    is_light_on_dark = bool(np.median(border) < 0.5)
    ink = mean if is_light_on_dark else 1 - mean
    ink = ink - ink.min()
    if not ink.any():
        return None
    rows, columns = np.nonzero(ink > INKED_SHARE * ink.max())
    return {
        "isLightOnDark": is_light_on_dark,
        "ink": float(ink.sum()),
        "centre": [_centre(ink.sum(axis=0)), _centre(ink.sum(axis=1))],
        "height": int(np.ptp(rows)) + 1,
        "width": int(np.ptp(columns)) + 2,
    }


def _centre(ink: Array) -> float:
    return float(np.average(np.arange(len(ink)) + 0.5, weights=ink))
