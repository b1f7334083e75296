"""Holding one rate, searching for the highest that meets the targets, and summarising the steps."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from polylogit_service.loadtest.pool import GeneratorPool
from polylogit_service.loadtest.request_stats import Durations, RequestStats

FIRST_RATE = 100.0
MIN_RATE = 1.0
GROWTH = 4
SEARCH_STEPS = 12  # a search's time is divided into this many
PRECISION = 1.05  # a search ends once a rate that missed is within this ratio of one that held
TIMELINE_POINTS = 100
NOTABLE_MS = 20.0  # a shorter tail is a busy machine's jitter, unless the target is lower still

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}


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
        """The successful replies per second."""
        seconds = self.elapsed
        if not self.cut_short:
            # The last report comes a moment after the last reply, hence the allowance.
            seconds = max(self.planned, self.elapsed - 0.1)
        if seconds <= 0:
            return 0.0
        return (self.stats.requests - self.stats.errors.total()) / seconds

    @property
    def unsent(self) -> bool:
        """Whether the generator dropped requests that it did not reach within their timeout."""
        return not self.cut_short and self.stats.requests < round(self.target_rate * self.planned)

    def misses(self, targets: Targets) -> list[str]:
        """Return a sentence for each target that the step missed."""
        stats = self.stats
        p99 = stats.latency.percentile_ms(99)
        errors = stats.errors.total()
        missed = []
        if targets.p99_ms is not None and p99 > targets.p99_ms:
            missed.append(f"p99 is {p99:,.2f} ms, over {targets.p99_ms:g} ms")
        if errors > targets.error_share * stats.requests:
            missed.append(f"{errors:,} of {stats.requests:,} requests failed")
        elif self.elapsed > self.planned + max(1, self.planned / 10) or self.unsent:
            missed.append(
                f"the replies fell behind, at {self.rate:,.0f} of {self.target_rate:,.0f} requests/s"
            )
        return missed

    def generator_limited(self, targets: Targets) -> bool:
        """Return whether the generator was the bottleneck.

        It was if it dropped requests, or if its lateness is most of a tail that matters, while the server
        gave no errors but timeouts.
        """
        stats = self.stats
        notable_ms = min(NOTABLE_MS, targets.p99_ms or math.inf)
        tail = max(stats.latency.percentile_ms(99), notable_ms)
        late = self.unsent or stats.lag.percentile_ms(99) > tail / 2
        return late and stats.errors.total() == stats.errors["timeout"]


def run_step(
    pool: GeneratorPool, rate: float, seconds: float, timeout: float, show: Callable[[str], None]
) -> Step:
    """Send requests at one rate for some seconds. `show` is given a line of progress now and then."""
    step = Step(rate, seconds)
    slot = max(0.25, seconds / TIMELINE_POINTS)
    total = step.stats
    for elapsed, part in pool.send_at(rate, seconds, timeout):
        step.elapsed = elapsed
        total.merge(part)
        step.timeline[math.ceil(step.elapsed / slot) * slot].merge(part)
        if total.requests:
            p50 = total.latency.percentile_ms(50)
            p99 = total.latency.percentile_ms(99)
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
    """Raise the rate fourfold until it misses a target, and then bisect between the last two rates."""
    limit_ms = targets.p99_ms or math.inf
    deadline = monotonic() + seconds
    step_seconds = _rounded(max(0.5, seconds / SEARCH_STEPS), digits=2)
    timeout = min(timeout, max(0.5, 4 * limit_ms / 1000))  # what is so late has missed in any case
    steps: list[Step] = []
    rate = FIRST_RATE
    highest_held = 0.0
    lowest_missed = math.inf
    while not steps or (monotonic() + step_seconds <= deadline and not pool.interrupted):
        is_first_try = all(step.target_rate != rate for step in steps)
        step = run_step(pool, rate, step_seconds, timeout, show)
        steps.append(step)
        if not step.misses(targets):
            highest_held = rate
        elif is_first_try and step.stats.latency.percentile_ms(75) < limit_ms:
            continue  # one hiccup can spoil a short step, so a near miss gets a second try
        else:
            lowest_missed = rate
        if lowest_missed <= max(MIN_RATE, highest_held * PRECISION):
            break
        rate = _rounded(_next_rate(highest_held, lowest_missed), digits=3)
    return steps


def _next_rate(highest_held: float, lowest_missed: float) -> float:
    if lowest_missed == math.inf:
        return highest_held * GROWTH
    if highest_held == 0:
        return max(MIN_RATE, lowest_missed / GROWTH)
    return math.sqrt(highest_held * lowest_missed)


def _rounded(value: float, digits: int) -> float:
    """Round to that many significant digits."""
    return float(f"{value:.{digits}g}")


def best_step(steps: list[Step], targets: Targets) -> Step:
    """Return the step with the highest rate that met the targets, or else with the lowest that was tried."""
    complete = [step for step in steps if not step.cut_short] or steps
    held = [step for step in complete if not step.misses(targets)]
    if held:
        return max(held, key=lambda step: step.target_rate)
    return min(complete, key=lambda step: step.target_rate)


def summarise(steps: list[Step], targets: Targets, *, searched: bool) -> dict[str, Any]:
    """Return the result as plain data, which the terminal, `--json` and the report all show."""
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
    seconds = step.elapsed if step.cut_short else step.planned
    return {
        "requests": step.stats.requests,
        "errors": step.stats.errors.total(),
        "rate": round(step.rate, 1),
        "target_rate": step.target_rate,
        "seconds": round(max(0, seconds), 2),
        "latency_ms": {name: round(latency.percentile_ms(each), 3) for name, each in PERCENTILES.items()},
        "missed": step.misses(targets),
    }


def _notes(step: Step, targets: Targets) -> list[str]:
    """Return advice, if something other than the server may have limited a step."""
    stats = step.stats
    at = f"At {step.target_rate:,.0f} requests/s"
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
    """Return bins that end at 1, 2 and 5 times a power of ten, without empty ones at either end."""
    counts: Counter[int] = Counter()
    for milliseconds, count in latency.counts():
        index = 3 * math.floor(math.log10(max(milliseconds, 1e-3)))
        while _edge(index) < milliseconds:
            index += 1
        counts[index] += count
    indices = range(min(counts, default=0), max(counts, default=-1) + 1)
    return [{"up_to_ms": _edge(index), "requests": counts[index]} for index in indices]


def _edge(index: int) -> float:
    """Return the end of a bin in milliseconds. Bin 0 ends at 1, and every third at the next power of ten."""
    exponent, step = divmod(index, 3)
    mantissa = (1, 2, 5)[step]
    return float(f"{mantissa}e{exponent}")
