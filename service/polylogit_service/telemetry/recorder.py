"""Counting the batches that a model has answered."""

from collections import defaultdict

import numpy as np

from polylogit.runtime.answers import Answer
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.drift_window import Sampler


class Recorder:
    """For one thread. Any but the event loop's has `counts` of its own, and hands them over to be merged."""

    def __init__(self, counts: Counts, drift_window: float) -> None:
        self._counts = counts
        self._watches_drift = drift_window > 0
        self._samplers: defaultdict[tuple[str, str], Sampler] = defaultdict(lambda: Sampler(drift_window))

    def record(self, model: ServedModel, found: Answer, is_counted: bool) -> None:
        if not is_counted:
            return
        traffic = self._counts.traffic[model.key]
        traffic.batches.observe(len(found.chosen))
        rows_by_class = np.bincount(found.chosen)
        for place in rows_by_class.nonzero()[0].tolist():
            traffic.classes[model.class_names[place]] += rows_by_class.item(place)
        if self._watches_drift:
            self._samplers[model.key].observe(model, found.inputs, found.probabilities, traffic.recent)

    def hand_over(self) -> Counts:
        """What has been counted since the last time."""
        counts = self._counts
        self._counts = Counts()
        return counts
