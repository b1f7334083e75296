"""Detects drift, by comparing histograms of new rows with those of the training rows.

With shares p in training and q now, the score is the population stability index Σ (q − p) ln(q / p). A
histogram has drifted when that is both large and more than chance. Chance is judged by the two-sample
G statistic, which without drift is χ² with d degrees of freedom, and by Laurent and Massart's bound
P(χ² ≥ d + 2√(dx) + 2x) ≤ e⁻ˣ. Taking e⁻ˣ = FALSE_ALARM_RATE / histograms allows for their number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.artifact.metadata import Metadata
from polylogit.errors import PolylogitError
from polylogit.metrics.histograms import (
    BINS,
    FIRST_BIN,
    MISSING,
    UNSEEN,
    Binning,
    Histograms,
    SignalReader,
    SignalSource,
    count_classes,
)
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.decision import decide
from polylogit.schema.labels import Label
from polylogit.transforms.axes import Quantity
from polylogit.transforms.featurizer import Featurizer
from polylogit.transforms.numeric import Date
from polylogit.transforms.picture_columns import Picture
from polylogit.values.table import Array

MIN_DRIFT_SCORE = 0.1  # the customary line between no shift and a moderate one
MIN_DRIFT_ROWS = 100
FALSE_ALARM_RATE = 1e-3
MIN_SHARE = 1e-4
MIN_WEEKDAYS = 3  # rows on fewer may all be of the last few hours
NO_SUMMARY = (
    "drift needs a summary of the training rows, and this model file has none: retrain with polylogit train"
)
Score = Annotated[float, Field(description="The population stability index; 0 is no change.")]
Drifted = Annotated[bool, Field(description="Whether the score is 0.1 or more, and beyond chance.")]


class Shares(TypedDict):
    training: float
    observed: float


class ClassShares(Shares):
    label: Label


class FeatureDrift(TypedDict):
    name: str
    score: Score
    drifted: Drifted
    missing: Shares
    unseen: Shares


class PredictionDrift(TypedDict):
    score: Score
    drifted: Drifted
    classes: list[ClassShares]


# What `evaluate --json` and the service report.
class DriftReport(TypedDict):
    rows: int
    enough_rows: bool
    drifted: bool  # whether any feature has drifted, or the predictions have
    features: list[FeatureDrift]
    predictions: PredictionDrift


@dataclass(frozen=True)
class DriftSummary:
    """Histograms of rows that a model has predicted. Their size does not depend on the rows."""

    signals: Histograms
    predicted: Histograms

    def __add__(self, other: "DriftSummary") -> "DriftSummary":
        return DriftSummary(self.signals + other.signals, self.predicted + other.predicted)


class DriftMonitor:
    """Summarises rows, and compares a summary with the model's training."""

    def __init__(self, metadata: Metadata, featurizer: Featurizer) -> None:
        if (section := metadata.drift) is None:
            raise PolylogitError(NO_SUMMARY, code="unsupported_by_model")
        self._section = section
        self._classes: Sequence[Label] = metadata.classes
        self._rule = metadata.rule if section.rule is None else section.rule
        self.signals = len(section.signals)
        self._shares = np.zeros((self.signals, BINS))
        self._features: dict[str, list[int]] = {}  # a text or a vector has many signals
        self._calendar_signals: list[int] = []  # those that move with time, like a date with no trend
        self._hours: list[tuple[int, int]] = []  # each hour's signal, and that of its weekday
        indices = {(signal.column, signal.part): index for index, signal in enumerate(section.signals)}
        sources = []
        for index, signal in enumerate(section.signals):
            column = metadata.columns[signal.column]
            quantity = Quantity(column.name, signal.part, signal.since)
            derived = quantity if quantity.is_derived else None
            offset = signal.first - featurizer.term_indices[column.name][0]
            sources.append(SignalSource(column, offset, derived))
            is_trendless_date = isinstance(column, Date) and not column.has_trend and not derived
            if signal.part == "hour":
                self._hours.append((index, indices.get((signal.column, "weekday"), index)))
            elif signal.part or is_trendless_date:
                self._calendar_signals.append(index)
            self._shares[index, : len(signal.shares)] = signal.shares
            term = featurizer.terms[signal.first]
            is_judged_whole = term.is_word or isinstance(column, Picture)
            feature = column.name if is_judged_whole else term.features[0]
            self._features.setdefault(feature, []).append(index)
        self._binning = Binning(
            SignalReader(sources, featurizer.schema), [signal.edges for signal in section.signals]
        )

    def summarise(self, rows: ValidatedBatch, probabilities: Array, weight: float = 1) -> DriftSummary:
        """Count the rows into histograms. Each row stands for `weight` rows."""
        weights = np.full(len(rows), float(weight))
        chosen = decide(probabilities, self._rule)  # as in training
        return DriftSummary(
            self._binning.count(rows, weights), count_classes(chosen, len(self._classes), weights)
        )

    def compare(self, summary: DriftSummary | None, rows: int) -> DriftReport:
        """Report on `rows` rows, of which `summary` has all or a sample."""
        if summary is None:
            nothing = Histograms(np.zeros((1, len(self._classes))), 0)
            summary = DriftSummary(Histograms(np.zeros_like(self._shares), 0), nothing)
        features = self._compare_features(summary.signals)
        predictions = self._compare_predictions(summary.predicted)
        return DriftReport(
            rows=rows,
            enough_rows=round(summary.signals.size) >= MIN_DRIFT_ROWS,
            drifted=predictions["drifted"] or any(feature["drifted"] for feature in features),
            features=features,
            predictions=predictions,
        )

    def _compare_features(self, observed: Histograms) -> list[FeatureDrift]:
        presence_only = list(self._calendar_signals)
        for hour, weekday in self._hours:
            if np.count_nonzero(observed.shares[weekday, FIRST_BIN:]) < MIN_WEEKDAYS:
                presence_only.append(hour)
        expected = _only_presence(self._shares, presence_only)
        found = replace(observed, counts=_only_presence(observed.counts, presence_only))
        scores, drifted = _test_histograms(expected, self._section.rows, found, self.signals + 1)
        before = self._shares.round(6).tolist()
        now = observed.shares.round(6).tolist()
        features = []
        for name, signals in self._features.items():
            first = signals[0]
            feature = FeatureDrift(
                name=name,
                score=max(scores[signal] for signal in signals),
                drifted=any(drifted[signal] for signal in signals),
                missing=Shares(training=before[first][MISSING], observed=now[first][MISSING]),
                unseen=Shares(training=before[first][UNSEEN], observed=now[first][UNSEEN]),
            )
            features.append(feature)
        return features

    def _compare_predictions(self, observed: Histograms) -> PredictionDrift:
        section = self._section
        [score], [drifted] = _test_histograms(
            np.array([section.predicted]), section.predicted_rows, observed, self.signals + 1
        )
        shares = zip(self._classes, section.predicted, observed.shares[0].round(6).tolist(), strict=True)
        classes = [ClassShares(label=label, training=before, observed=now) for label, before, now in shares]
        return PredictionDrift(score=score, drifted=drifted, classes=classes)


def monitor_of(metadata: Metadata, featurizer: Featurizer) -> DriftMonitor | None:
    """Return a monitor, or None for a model file with no summary of its training rows."""
    return None if metadata.drift is None else DriftMonitor(metadata, featurizer)


def _only_presence(histograms: Array, indices: list[int]) -> Array:
    """Return a copy in which these histograms tell only missing values from present ones."""
    merged = histograms.copy()
    merged[indices, FIRST_BIN] = histograms[indices, FIRST_BIN:].sum(axis=1)
    merged[indices, FIRST_BIN + 1 :] = 0
    return merged


def _test_histograms(p: Array, m: float, observed: Histograms, tests: int) -> tuple[list[float], list[bool]]:
    """Return each histogram's score and whether it drifted, against shares p of m training rows."""
    q = observed.shares
    n = observed.size
    if not n or m < 1:  # there is nothing to compare
        return [0.0] * len(p), [False] * len(p)
    # An empty bin counts as half a row of the smaller sample, which is all that it can resolve.
    floor = max(MIN_SHARE, 0.5 / min(m, n))
    before = np.maximum(p, floor)
    now = np.maximum(q, floor)
    scores = ((now - before) * np.log(now / before)).sum(axis=1)

    pooled = (m * p + n * q) / (m + n)
    statistic = 2 * (m * _divergence(p, pooled) + n * _divergence(q, pooled))
    degrees = np.count_nonzero(pooled, axis=1) - 1
    x = math.log(tests / FALSE_ALARM_RATE)
    significant = statistic >= degrees + 2 * np.sqrt(degrees * x) + 2 * x
    drifted = significant & (scores >= MIN_DRIFT_SCORE) & (round(n) >= MIN_DRIFT_ROWS)
    return scores.round(6).tolist(), drifted.tolist()


def _divergence(shares: Array, pooled: Array) -> Array:
    ratios = np.divide(shares, pooled, out=np.ones(shares.shape), where=shares > 0)
    divergence: Array = (shares * np.log(ratios)).sum(axis=1)
    return divergence
