"""The release gate: a new model against a baseline, row by row on the same labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from polylogit.errors import DataError, Option, PolylogitError, PolylogitWarning, listed, quoted, warn
from polylogit.metrics.quality import majority_log_loss
from polylogit.metrics.scores import LEAST_PROBABILITY
from polylogit.runtime.answers import Answer
from polylogit.runtime.predictor import Predictor
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.decision import Costs, Rule, decide
from polylogit.schema.labels import ClassFinder, Label, class_name
from polylogit.scoring.judging import Judgement, Outcome, judge_lead, judge_loss, judge_share, verdict
from polylogit.scoring.paired import Paired, PairedSums
from polylogit.scoring.segmenting import Segmenter
from polylogit.scoring.segments import LostSegment, PairedBySegment, PairedRows, lost_segments
from polylogit.values.table import Array, Strings, Table

TOLERANCE = 0.01
MOST_LOSERS = 5
RECALL = "recall:"  # and a class
_LOSSES = {"log_loss": "log loss", "cost": "cost"}

# `class` is no name for an attribute.
Loser = TypedDict(
    "Loser", {"class": Label, "rows": int, "net_lost": int, "baseline_recall": float, "new_recall": float}
)


class Comparison(TypedDict):
    passed: bool
    outcome: Outcome
    verdict: str
    warnings: list[str]  # as the commands print them
    warning_codes: list[str]  # of each of those
    metrics: list[str]  # those that were judged
    tolerance: float
    baseline_digest: str
    rows: int
    accuracy: Paired
    log_loss: Paired | None
    cost: Paired | None  # where there are costs, or it was judged
    recall: dict[str, Paired]  # of the classes that were judged
    changed: int
    gained: int
    lost: int
    worst_classes: list[Loser]
    lost_segments: NotRequired[list[LostSegment]]  # with `by`


# How many answers changed, became right and became wrong; four counts for each class; each figure's sums.
Counts = tuple[Array, Array, dict[str, PairedSums]]


@dataclass(frozen=True)
class _Side:
    """One of the two models, answering in the classes of both."""

    rule: Rule
    finder: ClassFinder
    places: Array  # of each of its classes among those of both

    def outcomes(self, probabilities: Array, labels: Strings) -> tuple[Array, Array, Array]:
        """Each row's true class (−1 if this model lacks it), its predicted class, and its loss."""
        y = self.finder.places(labels)
        chosen = self.places[decide(probabilities, self.rule)]
        stated = np.maximum(probabilities[np.arange(len(y)), y], LEAST_PROBABILITY)
        return np.append(self.places, -1)[y], chosen, -np.log(stated, dtype=np.float64)


class Gate:
    """The two models may differ in their columns and classes. `threshold` is the new model's alone.

    Each decides by its own rule, and both are charged the same `costs`, which are of the new one's classes.
    """

    def __init__(
        self,
        new: Predictor,
        baseline: Predictor,
        tolerance: float | None,
        threshold: float | None,
        metrics: Sequence[str] = (),
        costs: Costs | None = None,
    ) -> None:
        tolerance = TOLERANCE if tolerance is None else tolerance
        if not 0 <= tolerance < 1:
            raise PolylogitError(
                Option("tolerance"),
                f" is a share from 0 to below 1, such as 0.01 for one point, not {tolerance:g}.",
            )
        self.baseline = baseline
        self._tolerance = tolerance
        self._share_encoder = _have_one_encoder(new, baseline)
        finder = ClassFinder(new.classes)
        places = np.array([finder.place(str(label)) for label in baseline.classes])
        dropped = np.flatnonzero(places < 0)
        if len(dropped) == len(places):
            raise DataError(
                f"The two models share no class. The new one has {finder}, and the baseline has "
                f"{listed(baseline.classes)}.",
                code="no_shared_class",
            )
        places[dropped] = len(new.classes) + np.arange(len(dropped))
        self._classes: list[Label] = [*new.classes, *(baseline.classes[place] for place in dropped)]
        self._new = _Side(new.metadata.rule_given(threshold), finder, np.arange(len(new.classes)))
        self._old = _Side(baseline.metadata.rule, ClassFinder(baseline.classes), places)

        self._is_default = not metrics
        self._metrics = list(dict.fromkeys(metrics)) or ["cost" if costs else "accuracy"]
        self._recalls = {
            name: self._recalled(name) for name in self._metrics if name not in ("accuracy", *_LOSSES)
        }
        self._shows_cost = bool(costs) or "cost" in metrics
        self._costs = np.ones(len(self._classes) + 1)  # the last is of a label that neither model knows
        self._costs[: len(new.classes)] = costs or 1

    def _recalled(self, metric: str) -> int:
        if not metric.startswith(RECALL):
            raise PolylogitError(
                Option("metric"), f" is accuracy, log_loss, cost or recall:CLASS, not {quoted(metric)}."
            )
        return ClassFinder(list(map(str, self._classes))).require(
            metric.removeprefix(RECALL), Option("metric")
        )

    def compare(self, counted: Counts) -> Comparison:
        """From the sum of every chunk's `count`. Differences are new − baseline."""
        counts, by_class, sums = counted
        changed, gained, lost = counts.tolist()
        figures: dict[str, Any] = {
            name: each.as_mean() if name in _LOSSES else each.as_share() for name, each in sums.items()
        }
        judgements = [self._judge(name, figures[name], sums[name].rows) for name in self._metrics]
        warnings = []
        lead = judge_lead(figures["log_loss"], majority_log_loss(by_class[3])) if self._is_default else None
        if lead and lead.outcome == "failed":
            judgements.append(lead)
        elif lead:
            worse = PolylogitWarning(
                f"The probabilities are worse: {lead.reason}. To judge that, give ",
                Option("metric", "log_loss"),
                ".",
                code="probabilities_worse",
            )
            warn(worse, stacklevel=5)
            warnings.append(worse)
        outcome, sentence = verdict(judgements)
        return {
            "passed": outcome == "passed",
            "outcome": outcome,
            "verdict": sentence,
            "warnings": [warning.with_flags() for warning in warnings],
            "warning_codes": [warning.code for warning in warnings],
            "metrics": self._metrics,
            "tolerance": self._tolerance,
            "baseline_digest": self.baseline.digest,
            "rows": sums["accuracy"].rows,
            "accuracy": figures["accuracy"],
            "log_loss": figures["log_loss"],
            "cost": figures["cost"] if self._shows_cost else None,
            "recall": {
                class_name(self._classes[place]): figures[name] for name, place in self._recalls.items()
            },
            "changed": changed,
            "gained": gained,
            "lost": lost,
            "worst_classes": self._losers(*by_class[:3]),
        }

    def _judge(self, metric: str, figure: Paired | None, rows: int) -> Judgement:
        if figure is None:  # a gate must never pass for want of rows
            raise PolylogitError(
                f"{quoted(metric)} cannot be judged, since it applies to {rows} of these rows.",
                code="too_few_rows",
            )
        if metric in _LOSSES:
            return judge_loss(_LOSSES[metric], figure, self._tolerance, rows)
        name = f"recall of {self._classes[self._recalls[metric]]}" if metric in self._recalls else metric
        return judge_share(name, figure, self._tolerance, rows)

    def count(
        self, answered: Answer, old_table: Table, labels: Strings, segments: Array | None
    ) -> tuple[Counts, PairedBySegment]:
        """One chunk, from the new model's answers and the same rows as the baseline's columns.

        `segments` are those of its labelled rows, and their sums come second.
        """
        labelled = labels.codes >= 0
        labels = labels[labelled]
        old_probabilities = self._ask_baseline(old_table.where(labelled), answered.inputs[labelled])
        new_y, new, new_loss = self._new.outcomes(answered.probabilities[labelled], labels)
        old_y, old, old_loss = self._old.outcomes(old_probabilities, labels)
        y = np.where(new_y >= 0, new_y, old_y)
        both = (new_y >= 0) & (old_y >= 0)
        new_right = new == y
        old_right = old == y
        counts = [(new != old).sum(), (new_right > old_right).sum(), (new_right < old_right).sum()]
        by_class = [
            np.bincount(y[rows], None, len(self._classes)) for rows in (y >= 0, new_right, old_right, both)
        ]
        sums = {
            "accuracy": PairedSums.of(new_right, old_right),
            "log_loss": PairedSums.of(new_loss[both], old_loss[both]),
            "cost": PairedSums.of(self._costs[y] * ~new_right, self._costs[y] * ~old_right),
        }
        for name, place in self._recalls.items():
            sums[name] = PairedSums.of(new_right[y == place], old_right[y == place])
        counted = np.array(counts), np.array(by_class), sums
        if segments is None:
            return counted, {}
        expected = self._expected_square(answered.probabilities[labelled], old_probabilities)
        rows = PairedRows(new_right, old_right, both, new_loss, old_loss, expected)
        return counted, rows.sums(segments)

    def _expected_square(self, new: Array, old: Array) -> Array:
        """Of each row's difference in loss, were its label drawn by the mean of the two models."""
        is_shared = self._old.places < len(self._new.places)
        new = np.maximum(new[:, self._old.places[is_shared]], LEAST_PROBABILITY)
        old = np.maximum(old[:, is_shared], LEAST_PROBABILITY)
        squares: Array = ((new + old) / 2 * np.log(new / old) ** 2).sum(axis=1)
        return squares

    def lost_segments(self, segmenters: Sequence[Segmenter], sums: PairedBySegment) -> list[LostSegment]:
        """A model with costs gives up accuracy on purpose, so that counts only where the gate judges it."""
        metrics = ["log_loss", "accuracy"] if "accuracy" in self._metrics else ["log_loss"]
        return lost_segments(segmenters, sums, metrics, self._tolerance)

    def _ask_baseline(self, table: Table, new_inputs: ValidatedBatch) -> Array:
        with table.origin.locating():
            inputs = self.baseline.schema.validate(table.columns)
            if self._share_encoder and self._embed_alike(inputs, new_inputs):  # embedding is slow
                inputs.embedded = new_inputs.embedded
            return self.baseline.probabilities(inputs)

    def _embed_alike(self, old: ValidatedBatch, new: ValidatedBatch) -> bool:
        if self.baseline.schema.picture:
            return np.array_equal(old.numbers, new.numbers)
        return old.ragged == new.ragged

    def _losers(self, rows: Array, new: Array, old: Array) -> list[Loser]:
        """The classes with the largest net loss of right answers."""
        return [
            {
                "class": self._classes[place],
                "rows": int(rows[place]),
                "net_lost": int(old[place] - new[place]),
                "baseline_recall": float(old[place] / rows[place]),
                "new_recall": float(new[place] / rows[place]),
            }
            for place in np.argsort(new - old, kind="stable")[:MOST_LOSERS]
            if new[place] < old[place]
        ]


def _have_one_encoder(new: Predictor, old: Predictor) -> bool:
    if new.embedder is None or old.embedder is None:
        return False
    return (new.embedder.pretrained, new.embedder.carried) == (old.embedder.pretrained, old.embedder.carried)
