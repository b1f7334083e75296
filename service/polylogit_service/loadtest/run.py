"""Holding one rate, and searching for the highest that meets the targets."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from polylogit_service.loadtest.crew import Crew
from polylogit_service.loadtest.tally import Tally

FIRST_RATE, LEAST_RATE, GROWTH = 100.0, 1.0, 4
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

    asked: float  # requests a second
    planned: float  # seconds
    elapsed: float = 0.0  # until the last request had ended
    tally: Tally = field(default_factory=Tally)
    # By when the requests ended.
    timeline: defaultdict[float, Tally] = field(default_factory=lambda: defaultdict(Tally))
    cut_short: bool = False

    @property
    def rate(self) -> float:
        """Good replies a second. The last report comes a moment after the last reply, hence the allowance."""
        seconds = self.elapsed if self.cut_short else max(self.planned, self.elapsed - 0.1)
        return (self.tally.requests - self.tally.errors.total()) / seconds if seconds > 0 else 0.0

    @property
    def unsent(self) -> bool:
        """Whether the generator dropped requests that it did not reach within their timeout."""
        return not self.cut_short and self.tally.requests < round(self.asked * self.planned)

    def misses(self, targets: Targets) -> list[str]:
        tally, found = self.tally, []
        p99, errors = tally.latency.percentile_ms(99), tally.errors.total()
        if targets.p99_ms is not None and p99 > targets.p99_ms:
            found.append(f"p99 is {p99:,.2f} ms, over {targets.p99_ms:g} ms")
        if errors > targets.error_share * tally.requests:
            found.append(f"{errors:,} of {tally.requests:,} requests failed")
        elif self.elapsed > self.planned + max(1, self.planned / 10) or self.unsent:
            found.append(f"the replies fell behind, at {self.rate:,.0f} of {self.asked:,.0f} requests/s")
        return found

    def generator_limited(self, targets: Targets) -> bool:
        """Whether it dropped requests or its lateness is most of a tail that matters, on a well server."""
        tally = self.tally
        tail = max(tally.latency.percentile_ms(99), min(NOTABLE_MS, targets.p99_ms or math.inf))
        late = self.unsent or tally.lag.percentile_ms(99) > tail / 2
        return late and tally.errors.total() == tally.errors["timeout"]


def hold(crew: Crew, rate: float, seconds: float, timeout: float, show: Callable[[str], None]) -> Step:
    step, slot = Step(rate, seconds), max(0.25, seconds / TIMELINE_POINTS)
    total = step.tally
    for elapsed, part in crew.send_at(rate, seconds, timeout):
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
    step.cut_short = crew.interrupted
    return step


def search(
    crew: Crew, targets: Targets, seconds: float, timeout: float, show: Callable[[str], None]
) -> list[Step]:
    """Raise the rate fourfold until it misses, then halve the ratio between the two."""
    limit_ms = targets.p99_ms or math.inf
    deadline, length = monotonic() + seconds, float(f"{max(0.5, seconds / SEARCH_STEPS):.2g}")
    timeout = min(timeout, max(0.5, 4 * limit_ms / 1000))  # what is so late has missed in any case
    steps: list[Step] = []
    rate, held, missed = FIRST_RATE, 0.0, math.inf
    while not steps or (monotonic() + length <= deadline and not crew.interrupted):
        steps.append(step := hold(crew, rate, length, timeout, show))
        if not step.misses(targets):
            held = rate
        elif step.tally.latency.percentile_ms(75) < limit_ms and [s.asked for s in steps].count(rate) == 1:
            continue  # one hiccup can spoil a short step, so a near miss gets a second try
        else:
            missed = rate
        if missed <= max(LEAST_RATE, held * PRECISION):
            break
        between = math.sqrt(held * missed) if held else max(LEAST_RATE, missed / GROWTH)
        rate = float(f"{held * GROWTH if missed == math.inf else between:.3g}")
    return steps
