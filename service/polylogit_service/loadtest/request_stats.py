"""Statistics of replies that can be merged, in a size that does not depend on their number."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

BINS_PER_E = 100  # so a percentile is within 0.5%


@dataclass
class Durations:
    """A histogram with bins of equal ratio."""

    bins: Counter[int] = field(default_factory=Counter)
    longest: float = 0.0

    def add(self, seconds: float) -> None:
        clamped = seconds if seconds > 1e-6 else 1e-6
        self.bins[round(BINS_PER_E * math.log(clamped))] += 1
        if seconds > self.longest:
            self.longest = seconds

    def merge(self, other: Self) -> None:
        self.bins.update(other.bins)
        self.longest = max(self.longest, other.longest)

    def counts(self) -> list[tuple[float, int]]:
        """Return each bin's milliseconds and count, in ascending order."""
        counts = []
        for index, count in sorted(self.bins.items()):
            seconds = min(math.exp(index / BINS_PER_E), self.longest)
            counts.append((1000 * seconds, count))
        return counts

    def percentile_ms(self, percent: float) -> float:
        """Return the shortest duration that this percentage of them did not exceed."""
        left = math.ceil(self.bins.total() * percent / 100 - 1e-9)
        for milliseconds, count in self.counts()[:-1]:
            left -= count
            if left <= 0:
                return milliseconds
        return 1000 * self.longest


@dataclass
class RequestStats:
    """Requests that have ended, well or badly. Every duration counts from when the request was due."""

    latency: Durations = field(default_factory=Durations)
    lag: Durations = field(default_factory=Durations)  # until the generator got round to it
    queued: int = 0  # how many then found every connection busy
    errors: Counter[str] = field(default_factory=Counter)  # by status, or by what went wrong instead
    messages: dict[str, str] = field(default_factory=dict)  # the first message of each kind of error

    @property
    def requests(self) -> int:
        return self.latency.bins.total()

    def fail(self, kind: str, message: str) -> None:
        self.errors[kind] += 1
        self.messages.setdefault(kind, message)

    def merge(self, other: Self) -> None:
        self.latency.merge(other.latency)
        self.lag.merge(other.lag)
        self.queued += other.queued
        self.errors.update(other.errors)
        self.messages = other.messages | self.messages
