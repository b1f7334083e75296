"""The values that the console's templates are filled with."""

import json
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
MAX_LISTED = 10  # columns or classes in a table
CONTRIBUTIONS = 8  # in an explanation

MAX_EXPLAINED_TERMS = 16_384
MAX_PAD_SIDE = 64
# A row or column of the mean picture counts as drawn in from this share of the strongest ink.
INKED_SHARE = 0.4


def console(registry: Registry | None, key: ModelKey, root: str, nonce: str) -> str:
    """Render the whole page. With no registry, render the one that asks for the API key."""
    if registry is None:
        return render(PACKAGE, "locked.html", root=root, nonce=nonce)
    name, version = key
    model = None
    problems = []
    if name is None:
        model = _default_model(registry)
    else:
        try:
            model = registry.find(key)
        except PolylogitError as error:
            problems.append(error.with_flags())
    problems += _loading_problems(registry)

    is_pinned = version is not None
    versions = []
    form = {}
    if model:
        versions = [served.version for served in registry.served(model.name)]
        form = _form(model)
        # A canary must not answer a page that describes another version.
        if registry.rollout(model.name).canary:
            is_pinned = True
    return render(
        PACKAGE,
        "console.html",
        root=root,
        nonce=nonce,
        names=[name for name, rollout in registry.rollouts.items() if rollout.live],
        versions=versions,
        pinned=is_pinned,
        problems=problems,
        model=model,
        **form,
    )


def _default_model(registry: Registry) -> ServedModel | None:
    """Return the server's default model, or else the live version of the first."""
    models = registry.models
    if (None, None) in models:
        return models[None, None]
    for (name, version), model in models.items():
        if name and not version:
            return model
    return None


def _loading_problems(registry: Registry) -> list[str]:
    problems = []
    for name, versions in registry.entries.items():
        for version, entry in versions.items():
            if entry.error:
                problems.append(f"{name}, version {version}, was not loaded: {entry.error}")
        if error := registry.rollout(name).error:
            problems.append(f"{name}/{ROUTING_FILE} is not in force: {error}")
        problems += [f"{name}: {problem}" for problem in registry.problems_of(name)]
    return problems


def _form(model: ServedModel) -> dict[str, Any]:
    """Return the values for the form in which a user tries the model."""
    predictor = model.predictor
    metadata = predictor.metadata
    columns = model.schema.used
    example = typical_row(predictor)
    options: dict[str, float] = {}
    if predictor.can_explain:
        options["explain"] = CONTRIBUTIONS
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
        "max_choices": MAX_CHOICES,
        "options": options,
        "picture": picture,
    }


def live(model: ServedModel, registry: Registry, counts: Counters, settings: Settings) -> str:
    """Render the part of the page that shows a version's traffic, drift and quality."""
    traffic = counts.traffic[model.key]
    drift_window = settings.drift_window
    drift = None
    no_drift = None
    ranked = []
    try:
        drift = compare(model, traffic.recent, drift_window)
        ranked = sorted(drift["features"], key=lambda feature: (not feature["drifted"], -feature["score"]))
    except PolylogitError as error:
        no_drift = error.with_flags()
    return render(
        PACKAGE,
        "live.html",
        requests=sum(traffic.statuses.values()),
        errors=sum(count for status, count in traffic.statuses.items() if status >= 400),
        rows=traffic.classes.total(),
        median=_latency_bound(traffic.latency, 0.5),
        p99=_latency_bound(traffic.latency, 0.99),
        drift=drift,
        no_drift=no_drift,
        features=ranked,
        max_listed=MAX_LISTED,
        minutes=drift_window / 60,
        min_rows=MIN_DRIFT_ROWS,
        min_score=MIN_DRIFT_SCORE,
        hours=settings.quality_window / 3600,
        **_versions(model.name, registry, counts),
    )


def _versions(name: str, registry: Registry, counts: Counters) -> dict[str, Any]:
    rollout = registry.rollout(name)
    versions = []
    for served in registry.served(name):
        roles = [(role, share) for role, model, share in rollout.roles if model is served]
        versions.append({**counts.quality(served), "roles": roles})
    shadow = counts.shadow_quality_of(rollout.shadow) if rollout.shadow else None
    return {"versions": versions, "shadow": shadow, "differences": rollout.differences}


def _latency_bound(latency: Histogram, share: float) -> str | None:
    """Return a quantile of latency as text.

    The histogram knows only the bound of the bucket that it is in.
    """
    below = list(accumulate(latency.counts))
    if not below[-1]:
        return None
    bucket = bisect_left(below, share * below[-1])
    if bucket == len(latency.bounds):
        return f"> {latency.bounds[-1]:g} s"
    return f"≤ {1000 * latency.bounds[bucket]:g} ms"


def _describe_picture(predictor: Predictor) -> dict[str, Any] | None:
    """Return where the pixels lie and how a drawing should look, if the model takes picture files."""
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
    """Return the pixel, counted row by row, of each feature that an explanation can name."""
    height, width, channels = field.dimensions
    indices = {}
    for index, term in enumerate(predictor.featurizer.terms[: field.size]):
        if not term.features:
            continue
        if field.has_channels_first:
            indices[term.features[0]] = index % (height * width)
        else:
            indices[term.features[0]] = index // channels
    return indices


def _pad(mean: Array) -> dict[str, Any] | None:
    """Return the colour, amount and position of the ink in training's mean picture, for the drawing pad.

    A linear model knows a shape only where it saw it, so a drawing is moved and scaled to match.
    """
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
