"""What the console's templates are filled with."""

import json
import math
from bisect import bisect_left
from itertools import accumulate
from typing import Any

from polylogit.errors import PolylogitError
from polylogit.metrics.coverage import USUAL_COVERAGE, has_usual_sets
from polylogit.metrics.drift import LEAST_ROWS, LEAST_SCORE
from polylogit.report.page import render
from polylogit.runtime.typical import typical_row
from polylogit_service.http.console import pictures
from polylogit_service.models.registry import Registry
from polylogit_service.models.served import ModelKey, ServedModel
from polylogit_service.models.store import ROUTING_FILE
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counts, Histogram
from polylogit_service.telemetry.drift_window import compare

PACKAGE = "polylogit_service.http.console"
MOST_FIELDS = 40  # a wider row is edited as one JSON record
MOST_CHOICES = 300  # a column with more categories is typed in
MOST_LISTED = 10  # of columns and of classes
EXPLAINED = 8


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
        problems += [f"{name}: {obstacle}" for obstacle in registry.obstacles(name)]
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
    options: dict[str, float] = {"explain": EXPLAINED} if predictor.can_explain else {}
    if has_usual_sets(metadata.coverage):
        options["coverage"] = USUAL_COVERAGE
    picture = pictures.describe(predictor)
    if picture:
        options.pop("explain", None)  # the page adds it, for every pixel
    as_record = len(columns) > MOST_FIELDS or not model.schema.record_keys
    return {
        "columns": columns,
        "example": example,
        "record": json.dumps(example, ensure_ascii=False) if as_record else None,
        "most_choices": MOST_CHOICES,
        "options": options,
        "picture": picture,
    }


def live(model: ServedModel, registry: Registry, counts: Counts, settings: Settings) -> str:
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
        most=MOST_LISTED,
        minutes=drift_window / 60,
        least_rows=LEAST_ROWS,
        least_score=LEAST_SCORE,
        hours=settings.quality_window / 3600,
        **_versions(model.name, registry, counts),
    )


def _versions(name: str, registry: Registry, counts: Counts) -> dict[str, Any]:
    rollout = registry.rollout(name)
    versions = [
        {
            **counts.quality(each),
            "roles": [(role, share) for role, model, share in rollout.roles if model is each],
        }
        for each in registry.served(name)
    ]
    shadow = rollout.shadow and counts.shadowing(rollout.shadow)
    return {"versions": versions, "shadow": shadow, "differences": rollout.differences}


def _bound(latency: Histogram, share: float) -> str | None:
    """The histogram's least bound on that share of the requests, which is all that it knows."""
    below = list(accumulate(latency.counts))
    if not below[-1]:
        return None
    bound = (*latency.bounds, math.inf)[bisect_left(below, share * below[-1])]
    return f"> {latency.bounds[-1]:g} s" if bound == math.inf else f"≤ {1000 * bound:g} ms"
