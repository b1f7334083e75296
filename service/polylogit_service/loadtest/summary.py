"""A load test's outcome as plain data, which the terminal, `--json` and the report all show."""

import math
from collections import Counter
from typing import Any

from polylogit_service.loadtest.run import Step, Targets
from polylogit_service.loadtest.tally import Durations

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}


def chosen(steps: list[Step], targets: Targets) -> Step:
    """The highest rate that met the targets, or else the lowest that was tried."""
    whole = [step for step in steps if not step.cut_short] or steps
    held = [step for step in whole if not step.misses(targets)]
    return max(held, key=lambda step: step.asked) if held else min(whole, key=lambda step: step.asked)


def summarise(steps: list[Step], targets: Targets, *, searched: bool) -> dict[str, Any]:
    best = chosen(steps, targets)
    higher = [step for step in steps if step.asked > best.asked and not step.cut_short]
    # In a search, what matters is why the next rate up was missed.
    limit = min(reversed(higher), key=lambda step: step.asked, default=best)
    notes = _notes(limit, targets)
    if searched and not higher and not best.misses(targets):
        notes.append("The search ended before any rate missed, so the limit is higher. Raise --duration.")
    return _figures(best, targets) | {
        "errors_by_status": dict(best.tally.errors.most_common()),
        "error_messages": best.tally.messages,
        "histogram": _histogram(best.tally.latency),
        "generator_limited": limit.generator_limited(targets),
        "notes": notes,
        "steps": [_figures(step, targets) for step in steps] if searched else [],
    }


def _figures(step: Step, targets: Targets) -> dict[str, Any]:
    latency = step.tally.latency
    return {
        "requests": step.tally.requests,
        "errors": step.tally.errors.total(),
        "rate": round(step.rate, 1),
        "target_rate": step.asked,
        "seconds": round(max(0, step.elapsed if step.cut_short else step.planned), 2),
        "latency_ms": {name: round(latency.percentile_ms(each), 3) for name, each in PERCENTILES.items()},
        "missed": step.misses(targets),
    }


def _notes(step: Step, targets: Targets) -> list[str]:
    tally, at = step.tally, f"At {step.asked:,.0f} requests/s"
    if step.generator_limited(targets):
        return [
            f"{at} the generator itself was the limit: it ran {tally.lag.percentile_ms(99):,.1f} ms late "
            "at p99, so the server may do better. Give it more cores, or a machine of its own."
        ]
    if tally.queued > tally.requests / 100 and not tally.errors["connection"]:
        return [
            f"{at}, {tally.queued / tally.requests:.0%} of the requests waited for a free connection. "
            "If the server was not stalled or fully busy, that was the limit: raise --connections."
        ]
    return []


def _histogram(latency: Durations) -> list[dict[str, float]]:
    """Bins that end at 1, 2 and 5 times a power of ten, from the first that has requests to the last."""
    counts: Counter[int] = Counter()
    for milliseconds, count in latency.counts():
        place = 3 * math.floor(math.log10(max(milliseconds, 1e-3)))
        while _edge(place) < milliseconds:
            place += 1
        counts[place] += count
    places = range(min(counts, default=0), max(counts, default=-1) + 1)
    return [{"up_to_ms": _edge(place), "requests": counts[place]} for place in places]


def _edge(place: int) -> float:
    return float(f"{(1, 2, 5)[place % 3]}e{place // 3}")
