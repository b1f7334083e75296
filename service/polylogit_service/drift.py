"""A model's recent traffic, summarised for drift at a bounded cost in memory and in time."""

import random
from dataclasses import dataclass
from time import monotonic, thread_time, time
from typing import Self

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.metrics.drift import NO_SUMMARY, Monitor, Summary
from polylogit.metrics.drift_report import DriftReport
from polylogit.runtime.answers import Answer
from polylogit.runtime.predictor import Predictor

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


class Watch:
    """One process's watch on one model file, over the last `window` seconds."""

    def __init__(self, predictor: Predictor, window: float) -> None:
        self._predictor, self.window = predictor, window
        self.on = window > 0 and predictor.metadata.drift is not None
        self._debt, self._then = 0.0, time()
        if self.on:  # now, so that a damaged section stops the file from loading and fails no request
            self._monitor = Monitor(predictor.metadata, predictor.encoder)

    def observe(self, answer: Answer, recent: Recent) -> None:
        now, step, rows = time(), self.window / SLOTS, len(answer.chosen)
        self._debt, self._then = max(0, self._debt - SHARE * abs(now - self._then)), now
        chance = 1 if self._debt < BURST_SECONDS else 0.5 ** ((self._debt - BURST_SECONDS) / HALVING_SECONDS)
        summary = self._summarise(answer, 1 / chance) if random.random() < chance else None
        recent.slot(self._predictor.digest, (now // step + 1 + SLOTS) * step).add(rows, summary)

    def _summarise(self, answer: Answer, weight: float) -> Summary:
        started, worked = monotonic(), thread_time()
        inputs, probabilities = answer.inputs, answer.probabilities
        rows = len(inputs)
        if rows > (most := 1 + MOST_CELLS // self._monitor.signals):
            kept = np.zeros(rows, bool)
            kept[random.sample(range(rows), most)] = True
            inputs, probabilities = inputs[kept], probabilities[kept]
            weight *= rows / most
        summary = self._monitor.summarise(inputs, probabilities, weight)
        self._debt += min(monotonic() - started, MOST_SLOWDOWN * (thread_time() - worked))
        return summary

    def compare(self, recent: Recent) -> DriftReport:
        if not self.window:
            raise PolylogitError("drift is turned off: serve with a --drift-window above 0")
        if not self.on:
            raise PolylogitError(NO_SUMMARY)
        total = recent.total(self._predictor.digest)
        return self._monitor.compare(total.summary, total.rows)
