"""Drift: rows against training, histogram by histogram.

With shares p in training and q now, the score is the population stability index Σ (q − p) ln(q / p). A
histogram has drifted when that is both large and more than chance. Chance is judged by the two-sample
G statistic, which without drift is χ² with d degrees of freedom, and by Laurent and Massart's bound
P(χ² ≥ d + 2√(dx) + 2x) ≤ e⁻ˣ. Taking e⁻ˣ = FALSE_ALARMS / histograms allows for their number.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from polylogit.errors import PolylogitError
from polylogit.features.batch import Batch
from polylogit.features.columns import Indexed
from polylogit.predictor import Prediction, Predictor
from polylogit.table import Array
from polylogit.trust.histograms import BINS, MISSING, UNSEEN, Binning, Histograms, count_classes, mark_cells

LEAST_SCORE = 0.1  # the customary line between no shift and a moderate one
LEAST_ROWS = 100
FALSE_ALARMS = 1e-3
LEAST_SHARE = 1e-4
NO_SUMMARY = (
    "drift needs a summary of the training rows, and this model file has none: retrain with polylogit train"
)


@dataclass(frozen=True)
class Summary:
    """Rows that a model has predicted, in a size that does not depend on their number."""

    signals: Histograms
    predicted: Histograms

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(self.signals + other.signals, self.predicted + other.predicted)


class Monitor:
    """Summarises rows, and compares a summary with the model's training."""

    def __init__(self, predictor: Predictor) -> None:
        if (section := predictor.metadata.drift) is None:
            raise PolylogitError(NO_SUMMARY)
        self._predictor, self._section = predictor, section
        encoder = predictor.encoder
        self._binning = Binning(encoder, section.signals)
        self._shares = np.zeros((len(section.signals), BINS))
        self.signals = len(section.signals)
        self._features: dict[str, list[int]] = {}  # a text or a vector has many signals
        for place, signal in enumerate(section.signals):
            self._shares[place, : len(signal.shares)] = signal.shares
            column = encoder.columns[signal.column]
            name = encoder.terms[signal.first].name if isinstance(column, Indexed) else column.name
            self._features.setdefault(name, []).append(place)

    def summarise(
        self, batch: Batch, prediction: Prediction, weight: float = 1, kept: Array | None = None
    ) -> Summary:
        """The batch, or its rows in the mask `kept`, with each standing for `weight` rows."""
        predictor, features = self._predictor, prediction.features
        chosen = predictor.decide(prediction.probabilities)  # by the stored threshold, as in training
        marks = (
            mark_cells(predictor.encoder, batch, len(chosen), prediction.warnings) if len(chosen) else None
        )
        if kept is not None:
            features, chosen, marks = (
                features.rows(kept),
                chosen[kept],
                None if marks is None else marks[kept],
            )
        weights = np.full(len(chosen), float(weight))
        return Summary(
            self._binning.count(features, weights, marks),
            count_classes(chosen, len(predictor.classes), weights),
        )

    def compare(self, summary: Summary | None, rows: int) -> dict[str, Any]:
        """The verdict on `rows` rows, of which `summary` has all or a sample, as plain data."""
        section, tests = self._section, self.signals + 1
        summary = summary or self.summarise([], self._predictor.predict([]))
        scores, drifted = _judge(self._shares, section.rows, summary.signals, tests)
        rates = (
            np.stack([self._shares, summary.signals.shares], axis=2)[:, [MISSING, UNSEEN]].round(6).tolist()
        )
        features = [
            {
                "name": name,
                "score": max(scores[place] for place in places),
                "drifted": any(drifted[place] for place in places),
                "missing": _beside(*rates[places[0]][0]),
                "unseen": _beside(*rates[places[0]][1]),
            }
            for name, places in self._features.items()
        ]
        [score], [moved] = _judge(
            np.array([section.predicted]), section.predicted_rows, summary.predicted, tests
        )
        shares = zip(
            self._predictor.classes,
            section.predicted,
            summary.predicted.shares[0].round(6).tolist(),
            strict=True,
        )
        return {
            "rows": rows,
            "enough_rows": round(summary.signals.size) >= LEAST_ROWS,
            "drifted": moved or any(drifted),
            "features": features,
            "predictions": {
                "score": score,
                "drifted": moved,
                "classes": [{"label": label} | _beside(before, now) for label, before, now in shares],
            },
        }


def _beside(training: float, observed: float) -> dict[str, Any]:
    return {"training": round(training, 6), "observed": observed}


def _judge(p: Array, m: float, observed: Histograms, tests: int) -> tuple[list[float], list[bool]]:
    """Each histogram's score and verdict, from its shares p of m training rows."""
    q, n = observed.shares, observed.size
    if not n:
        return [0.0] * len(p), [False] * len(p)
    # An empty bin counts as half a row of the smaller sample, which is all that it can resolve.
    least = max(LEAST_SHARE, 0.5 / min(m, n))
    before, now = np.maximum(p, least), np.maximum(q, least)
    scores = ((now - before) * np.log(now / before)).sum(axis=1)

    pooled = (m * p + n * q) / (m + n)
    statistic = 2 * (m * _divergence(p, pooled) + n * _divergence(q, pooled))
    freedom, x = np.count_nonzero(pooled, axis=1) - 1, math.log(tests / FALSE_ALARMS)
    significant = statistic >= freedom + 2 * np.sqrt(freedom * x) + 2 * x
    return scores.round(6).tolist(), (
        significant & (scores >= LEAST_SCORE) & (round(n) >= LEAST_ROWS)
    ).tolist()


def _divergence(shares: Array, pooled: Array) -> Array:
    ratios = np.divide(shares, pooled, out=np.ones(shares.shape), where=shares > 0)
    divergence: Array = (shares * np.log(ratios)).sum(axis=1)
    return divergence
