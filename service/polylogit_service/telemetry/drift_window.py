"""A model's recent traffic, summarised for drift at a bounded cost in memory and in time."""

import random
from dataclasses import dataclass
from time import monotonic, thread_time, time
from typing import Self

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.metrics.drift import NO_SUMMARY, Monitor, Summary
from polylogit.metrics.drift_report import DriftReport
from polylogit.schema.bound import Bound
from polylogit.table import Array
from polylogit_service.models.served import ServedModel

SLOTS = 6  # the window moves on in this many steps

# Every row is summarised until that has taken BURST_SECONDS more than a SHARE of the time. Past that, a
# batch's chance halves with every HALVING_SECONDS, and one that is drawn stands for those that were not.
SHARE, BURST_SECONDS, HALVING_SECONDS = 0.01, 0.1, 0.01
# A worker that gets only part of a core pays by the clock, but a stall counts only up to this factor.
MOST_SLOWDOWN = 5
MOST_CELLS = 1 << 19  # of one batch; a larger one is sampled


@dataclass(slots=True)
class Slot:
    rows: int = 0
    summary: Summary | None = None

    def add(self, rows: int, summary: Summary | None) -> None:
        self.rows += rows
        if summary:
            self.summary = self.summary + summary if self.summary else summary


class Recent:
    """Slots of traffic, by the model file's digest and by when they leave the window.

    Those times are on the wall clock, so that every process cuts the same slots.
    """

    def __init__(self) -> None:
        self._slots: dict[tuple[str, float], Slot] = {}

    def slot(self, digest: str, expiry: float) -> Slot:
        if (digest, expiry) not in self._slots:
            now = time()
            self._slots = {key: slot for key, slot in self._slots.items() if key[1] > now}
            self._slots[digest, expiry] = Slot()
        return self._slots[digest, expiry]

    def merge(self, other: Self) -> None:
        for key, slot in other._slots.items():
            self.slot(*key).add(slot.rows, slot.summary)

    def total(self, digest: str) -> Slot:
        total, now = Slot(), time()
        for key, slot in self._slots.items():
            if key[0] == digest and key[1] > now:
                total.add(slot.rows, slot.summary)
        return total


class Sampler:
    """Adds one model's batches to a `window` of seconds, and summarises as many as there is time for."""

    def __init__(self, window: float) -> None:
        self._step = window / SLOTS
        self._debt = 0.0  # seconds of summarising beyond the share
        self._then = time()

    def observe(self, model: ServedModel, inputs: Bound, probabilities: Array, recent: Recent) -> None:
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
        expiry = (now // self._step + 1 + SLOTS) * self._step
        recent.slot(model.digest, expiry).add(len(probabilities), summary)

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


def compare(model: ServedModel, recent: Recent, window: float) -> DriftReport:
    """The traffic within the window, against training."""
    if not window:
        raise PolylogitError("drift is turned off: serve with a --drift-window above 0")
    if model.drift_monitor is None:
        raise PolylogitError(NO_SUMMARY)
    total = recent.total(model.digest)
    return model.drift_monitor.compare(total.summary, total.rows)
