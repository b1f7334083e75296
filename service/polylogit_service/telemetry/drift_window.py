"""A model's recent traffic, summarised for drift at a bounded cost in memory and in time."""

import random
from time import monotonic, thread_time, time

import numpy as np
from msgspec import Struct

from polylogit.errors import PolylogitError
from polylogit.merging import merge
from polylogit.metrics.drift import NO_SUMMARY, Monitor, Summary
from polylogit.metrics.drift_report import DriftReport
from polylogit.schema.bound import Bound
from polylogit.table import Array
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.window import Window

# Every row is summarised until that has taken BURST_SECONDS more than a SHARE of the time. Past that, a
# batch's chance halves with every HALVING_SECONDS, and one that is drawn stands for those that were not.
SHARE, BURST_SECONDS, HALVING_SECONDS = 0.01, 0.1, 0.01
# A worker that gets only part of a core pays by the clock, but a stall counts only up to this factor.
MOST_SLOWDOWN = 5
MOST_CELLS = 1 << 19  # of one batch; a larger one is sampled


class Seen(Struct, frozen=True, gc=False):
    """Some rows, and a summary that stands for them unless all were passed over."""

    rows: int = 0
    summary: Summary | None = None

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(self.rows + other.rows, merge(self.summary, other.summary))


class Sampler:
    """Adds one model's batches to a `window` of seconds, and summarises as many as there is time for."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._debt = 0.0  # seconds of summarising beyond the share
        self._then = time()

    def observe(self, model: ServedModel, inputs: Bound, probabilities: Array, recent: Window[Seen]) -> None:
        if model.drift_monitor is None:
            return
        now = time()
        self._debt = max(0, self._debt - SHARE * abs(now - self._then))
        self._then = now
        chance = 1.0
        if self._debt > BURST_SECONDS:
            chance = 0.5 ** ((self._debt - BURST_SECONDS) / HALVING_SECONDS)
        summary = None
        if random.random() < chance:
            summary = self._summarise(model.drift_monitor, inputs, probabilities, 1 / chance)
        recent.add(model.digest, Seen(len(probabilities), summary), self._window)

    def _summarise(self, monitor: Monitor, inputs: Bound, probabilities: Array, weight: float) -> Summary:
        started = monotonic()
        worked = thread_time()
        rows = len(inputs)
        most = 1 + MOST_CELLS // monitor.signals
        if rows > most:
            kept = np.zeros(rows, bool)
            kept[random.sample(range(rows), most)] = True
            inputs = inputs[kept]
            probabilities = probabilities[kept]
            weight *= rows / most
        summary = monitor.summarise(inputs, probabilities, weight)
        self._debt += min(monotonic() - started, MOST_SLOWDOWN * (thread_time() - worked))
        return summary


def is_watched(model: ServedModel, window: float) -> bool:
    return window > 0 and model.drift_monitor is not None


def compare(model: ServedModel, recent: Window[Seen], window: float) -> DriftReport:
    """The traffic within the window, against training."""
    if not window:
        raise PolylogitError("drift is turned off: serve with a --drift-window above 0", code="drift_off")
    if model.drift_monitor is None:
        raise PolylogitError(NO_SUMMARY, code="unsupported_by_model")
    total = recent.total(model.digest)
    return model.drift_monitor.compare(total.summary, total.rows)
