"""Drift: rows against training, histogram by histogram.

With shares p in training and q now, the score is the population stability index Σ (q − p) ln(q / p). A
histogram has drifted when that is both large and more than chance. Chance is judged by the two-sample
G statistic, which without drift is χ² with d degrees of freedom, and by Laurent and Massart's bound
P(χ² ≥ d + 2√(dx) + 2x) ≤ e⁻ˣ. Taking e⁻ˣ = FALSE_ALARMS / histograms allows for their number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.errors import PolylogitError
from polylogit.metrics.drift_report import ClassShares, DriftReport, FeatureDrift, PredictionDrift, Shares
from polylogit.metrics.gauges import Gauges, Watched
from polylogit.metrics.histograms import BINS, FIRST_BIN, MISSING, UNSEEN, Binning, Histograms, count_classes
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.decision import decide
from polylogit.schema.labels import Label
from polylogit.transforms.axes import Quantity
from polylogit.transforms.featurizer import Featurizer
from polylogit.transforms.numeric import Date
from polylogit.transforms.picture_columns import Picture
from polylogit.values.table import Array

LEAST_SCORE = 0.1  # the customary line between no shift and a moderate one
LEAST_ROWS = 100
FALSE_ALARMS = 1e-3
LEAST_SHARE = 1e-4
MIN_WEEKDAYS = 3  # rows on fewer may all be of the last few hours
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

    def __init__(self, metadata: Metadata, encoder: Featurizer) -> None:
        if (section := metadata.drift) is None:
            raise PolylogitError(NO_SUMMARY, code="unsupported_by_model")
        self._section = section
        self._classes: Sequence[Label] = metadata.classes
        self._rule = metadata.rule if section.rule is None else section.rule
        self.signals = len(section.signals)
        self._shares = np.zeros((self.signals, BINS))
        self._features: dict[str, list[int]] = {}  # a text or a vector has many signals
        self._passing: list[int] = []  # the signals that move on with time, such as a date with no trend
        self._hours: list[tuple[int, int]] = []  # the signal of each, and that of its weekday
        places = {(signal.column, signal.part): place for place, signal in enumerate(section.signals)}
        watched = []
        for place, signal in enumerate(section.signals):
            column = metadata.columns[signal.column]
            quantity = Quantity(column.name, signal.part, signal.since)
            derived = quantity if quantity.is_derived else None
            watched.append(Watched(column, signal.first - encoder.places[column.name][0], derived))
            if signal.part == "hour":
                self._hours.append((place, places.get((signal.column, "weekday"), place)))
            elif signal.part or (isinstance(column, Date) and not column.has_trend and not derived):
                self._passing.append(place)
            self._shares[place, : len(signal.shares)] = signal.shares
            term = encoder.terms[signal.first]
            is_judged_whole = term.is_word or isinstance(column, Picture)
            self._features.setdefault(column.name if is_judged_whole else term.features[0], []).append(place)
        self._binning = Binning(Gauges(watched, encoder.schema), [signal.edges for signal in section.signals])

    def summarise(self, rows: ValidatedBatch, probabilities: Array, weight: float = 1) -> Summary:
        """Each row stands for `weight` rows."""
        weights = np.full(len(rows), float(weight))
        chosen = decide(probabilities, self._rule)  # as in training
        return Summary(self._binning.count(rows, weights), count_classes(chosen, len(self._classes), weights))

    def compare(self, summary: Summary | None, rows: int) -> DriftReport:
        """The verdict on `rows` rows, of which `summary` has all or a sample."""
        if summary is None:
            nothing = Histograms(np.zeros((1, len(self._classes))), 0)
            summary = Summary(Histograms(np.zeros_like(self._shares), 0), nothing)
        features = self._compare_features(summary.signals)
        predictions = self._compare_predictions(summary.predicted)
        return DriftReport(
            rows=rows,
            enough_rows=round(summary.signals.size) >= LEAST_ROWS,
            drifted=predictions["drifted"] or any(feature["drifted"] for feature in features),
            features=features,
            predictions=predictions,
        )

    def _compare_features(self, observed: Histograms) -> list[FeatureDrift]:
        unjudged = list(self._passing)
        for hour, weekday in self._hours:
            if np.count_nonzero(observed.shares[weekday, FIRST_BIN:]) < MIN_WEEKDAYS:
                unjudged.append(hour)
        expected = _only_presence(self._shares, unjudged)
        found = replace(observed, counts=_only_presence(observed.counts, unjudged))
        scores, drifted = _judge(expected, self._section.rows, found, self.signals + 1)
        before = self._shares.round(6).tolist()
        now = observed.shares.round(6).tolist()
        return [
            FeatureDrift(
                name=name,
                score=max(scores[place] for place in places),
                drifted=any(drifted[place] for place in places),
                missing=Shares(training=before[places[0]][MISSING], observed=now[places[0]][MISSING]),
                unseen=Shares(training=before[places[0]][UNSEEN], observed=now[places[0]][UNSEEN]),
            )
            for name, places in self._features.items()
        ]

    def _compare_predictions(self, observed: Histograms) -> PredictionDrift:
        section = self._section
        [score], [drifted] = _judge(
            np.array([section.predicted]), section.predicted_rows, observed, self.signals + 1
        )
        shares = zip(self._classes, section.predicted, observed.shares[0].round(6).tolist(), strict=True)
        classes = [ClassShares(label=label, training=before, observed=now) for label, before, now in shares]
        return PredictionDrift(score=score, drifted=drifted, classes=classes)


def monitor_of(metadata: Metadata, encoder: Featurizer) -> Monitor | None:
    """None for a model file with no summary of its training."""
    return None if metadata.drift is None else Monitor(metadata, encoder)


def _only_presence(histograms: Array, places: list[int]) -> Array:
    """With all the values of these histograms in one bin, so that only their missing cells count."""
    merged = histograms.copy()
    merged[places, FIRST_BIN] = histograms[places, FIRST_BIN:].sum(axis=1)
    merged[places, FIRST_BIN + 1 :] = 0
    return merged


def _judge(p: Array, m: float, observed: Histograms, tests: int) -> tuple[list[float], list[bool]]:
    """Each histogram's score and verdict, from its shares p of m training rows."""
    q = observed.shares
    n = observed.size
    if not n or m < 1:  # there is nothing to compare
        return [0.0] * len(p), [False] * len(p)
    # An empty bin counts as half a row of the smaller sample, which is all that it can resolve.
    least = max(LEAST_SHARE, 0.5 / min(m, n))
    before = np.maximum(p, least)
    now = np.maximum(q, least)
    scores = ((now - before) * np.log(now / before)).sum(axis=1)

    pooled = (m * p + n * q) / (m + n)
    statistic = 2 * (m * _divergence(p, pooled) + n * _divergence(q, pooled))
    freedom = np.count_nonzero(pooled, axis=1) - 1
    x = math.log(tests / FALSE_ALARMS)
    significant = statistic >= freedom + 2 * np.sqrt(freedom * x) + 2 * x
    drifted = significant & (scores >= LEAST_SCORE) & (round(n) >= LEAST_ROWS)
    return scores.round(6).tolist(), drifted.tolist()


def _divergence(shares: Array, pooled: Array) -> Array:
    ratios = np.divide(shares, pooled, out=np.ones(shares.shape), where=shares > 0)
    divergence: Array = (shares * np.log(ratios)).sum(axis=1)
    return divergence
