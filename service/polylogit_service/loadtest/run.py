"""Holding one rate, and searching for the highest that meets the targets."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from polylogit_service.loadtest.pool import GeneratorPool
from polylogit_service.loadtest.request_stats import Durations, RequestStats

FIRST_RATE, MIN_RATE, GROWTH = 100.0, 1.0, 4
SEARCH_STEPS = 12  # in the time that a search has
PRECISION = 1.05
TIMELINE_POINTS = 100
NOTABLE_MS = 20.0  # a shorter tail is a busy machine's jitter, unless the target is lower still


@dataclass(frozen=True)
class Targets:
    p99_ms: float | None
    error_share: float


@dataclass
class Step:
    """Some seconds at one rate."""

    target_rate: float  # requests a second
    planned: float  # seconds
    elapsed: float = 0.0  # until the last request had ended
    stats: RequestStats = field(default_factory=RequestStats)
    # By when the requests ended.
    timeline: defaultdict[float, RequestStats] = field(default_factory=lambda: defaultdict(RequestStats))
    cut_short: bool = False

    @property
    def rate(self) -> float:
        """Good replies a second. The last report comes a moment after the last reply, hence the allowance."""
        seconds = self.elapsed if self.cut_short else max(self.planned, self.elapsed - 0.1)
        return (self.stats.requests - self.stats.errors.total()) / seconds if seconds > 0 else 0.0

    @property
    def unsent(self) -> bool:
        """Whether the generator dropped requests that it did not reach within their timeout."""
        return not self.cut_short and self.stats.requests < round(self.target_rate * self.planned)

    def misses(self, targets: Targets) -> list[str]:
        stats, found = self.stats, []
        p99, errors = stats.latency.percentile_ms(99), stats.errors.total()
        if targets.p99_ms is not None and p99 > targets.p99_ms:
            found.append(f"p99 is {p99:,.2f} ms, over {targets.p99_ms:g} ms")
        if errors > targets.error_share * stats.requests:
            found.append(f"{errors:,} of {stats.requests:,} requests failed")
        elif self.elapsed > self.planned + max(1, self.planned / 10) or self.unsent:
            found.append(
                f"the replies fell behind, at {self.rate:,.0f} of {self.target_rate:,.0f} requests/s"
            )
        return found

    def generator_limited(self, targets: Targets) -> bool:
        """Whether it dropped requests or its lateness is most of a tail that matters, on a well server."""
        stats = self.stats
        tail = max(stats.latency.percentile_ms(99), min(NOTABLE_MS, targets.p99_ms or math.inf))
        late = self.unsent or stats.lag.percentile_ms(99) > tail / 2
        return late and stats.errors.total() == stats.errors["timeout"]


def run_step(
    pool: GeneratorPool, rate: float, seconds: float, timeout: float, show: Callable[[str], None]
) -> Step:
    step, slot = Step(rate, seconds), max(0.25, seconds / TIMELINE_POINTS)
    total = step.stats
    for elapsed, part in pool.send_at(rate, seconds, timeout):
        step.elapsed = elapsed
        total.merge(part)
        step.timeline[math.ceil(step.elapsed / slot) * slot].merge(part)
        if total.requests:
            p50, p99 = map(total.latency.percentile_ms, (50, 99))
            show(
                f"{rate:,.0f} requests/s, {min(step.elapsed, seconds):.0f} of {seconds:g} s: "
                f"{total.requests:,} done, {total.errors.total():,} errors, "
                f"p50 {p50:,.2f} ms, p99 {p99:,.2f} ms"
            )
    step.cut_short = pool.interrupted
    return step


def search(
    pool: GeneratorPool, targets: Targets, seconds: float, timeout: float, show: Callable[[str], None]
) -> list[Step]:
    """Raise the rate fourfold until it misses, then halve the ratio between the two."""
    limit_ms = targets.p99_ms or math.inf
    deadline, length = monotonic() + seconds, float(f"{max(0.5, seconds / SEARCH_STEPS):.2g}")
    timeout = min(timeout, max(0.5, 4 * limit_ms / 1000))  # what is so late has missed in any case
    steps: list[Step] = []
    rate, held, missed = FIRST_RATE, 0.0, math.inf
    while not steps or (monotonic() + length <= deadline and not pool.interrupted):
        steps.append(step := run_step(pool, rate, length, timeout, show))
        if not step.misses(targets):
            held = rate
        elif (
            step.stats.latency.percentile_ms(75) < limit_ms
            and [s.target_rate for s in steps].count(rate) == 1
        ):
            continue  # one hiccup can spoil a short step, so a near miss gets a second try
        else:
            missed = rate
        if missed <= max(MIN_RATE, held * PRECISION):
            break
        between = math.sqrt(held * missed) if held else max(MIN_RATE, missed / GROWTH)
        rate = float(f"{held * GROWTH if missed == math.inf else between:.3g}")
    return steps


# A load test's outcome as plain data, which the terminal, `--json` and the report all show.

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}


def best_step(steps: list[Step], targets: Targets) -> Step:
    """The highest rate that met the targets, or else the lowest that was tried."""
    whole = [step for step in steps if not step.cut_short] or steps
    held = [step for step in whole if not step.misses(targets)]
    return (
        max(held, key=lambda step: step.target_rate)
        if held
        else min(whole, key=lambda step: step.target_rate)
    )


def summarise(steps: list[Step], targets: Targets, *, searched: bool) -> dict[str, Any]:
    best = best_step(steps, targets)
    higher = [step for step in steps if step.target_rate > best.target_rate and not step.cut_short]
    # In a search, what matters is why the next rate up was missed.
    limit = min(reversed(higher), key=lambda step: step.target_rate, default=best)
    notes = _notes(limit, targets)
    if searched and not higher and not best.misses(targets):
        notes.append("The search ended before any rate missed, so the limit is higher. Raise --duration.")
    return _step_metrics(best, targets) | {
        "errors_by_status": dict(best.stats.errors.most_common()),
        "error_messages": best.stats.messages,
        "histogram": _histogram(best.stats.latency),
        "generator_limited": limit.generator_limited(targets),
        "notes": notes,
        "steps": [_step_metrics(step, targets) for step in steps] if searched else [],
    }


def _step_metrics(step: Step, targets: Targets) -> dict[str, Any]:
    latency = step.stats.latency
    return {
        "requests": step.stats.requests,
        "errors": step.stats.errors.total(),
        "rate": round(step.rate, 1),
        "target_rate": step.target_rate,
        "seconds": round(max(0, step.elapsed if step.cut_short else step.planned), 2),
        "latency_ms": {name: round(latency.percentile_ms(each), 3) for name, each in PERCENTILES.items()},
        "missed": step.misses(targets),
    }


def _notes(step: Step, targets: Targets) -> list[str]:
    stats, at = step.stats, f"At {step.target_rate:,.0f} requests/s"
    if step.generator_limited(targets):
        return [
            f"{at} the generator itself was the limit: it ran {stats.lag.percentile_ms(99):,.1f} ms late "
            "at p99, so the server may do better. Give it more cores, or a machine of its own."
        ]
    if stats.queued > stats.requests / 100 and not stats.errors["connection"]:
        return [
            f"{at}, {stats.queued / stats.requests:.0%} of the requests waited for a free connection. "
            "If the server was not stalled or fully busy, that was the limit: raise --connections."
        ]
    return []


def _histogram(latency: Durations) -> list[dict[str, float]]:
    """Bins that end at 1, 2 and 5 times a power of ten, from the first that has requests to the last."""
    counts: Counter[int] = Counter()
    for milliseconds, count in latency.counts():
        index = 3 * math.floor(math.log10(max(milliseconds, 1e-3)))
        while _edge(index) < milliseconds:
            index += 1
        counts[index] += count
    indices = range(min(counts, default=0), max(counts, default=-1) + 1)
    return [{"up_to_ms": _edge(index), "requests": counts[index]} for index in indices]


def _edge(index: int) -> float:
    return float(f"{(1, 2, 5)[index % 3]}e{index // 3}")
