"""The release gate, which compares a new model with a baseline row by row on the same labelled rows.

A loss that chance explains is what any retraining gives, so a model fails only on a loss that is both beyond
the tolerance and beyond chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from polylogit.errors import DataError, Option, PolylogitError, PolylogitWarning, listed, quoted, warn
from polylogit.metrics.classification import majority_log_loss
from polylogit.metrics.scores import MIN_PROBABILITY
from polylogit.runtime.prediction import Prediction
from polylogit.runtime.predictor import Predictor
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.decision import Costs, Rule, decide
from polylogit.schema.labels import ClassFinder, Label, class_name
from polylogit.scoring.intervals import Paired, PairedSums
from polylogit.scoring.segment_metrics import LostSegment, PairedBySegment, PairedRows, lost_segments
from polylogit.scoring.segmenting import Segmenter
from polylogit.values.merging import merge
from polylogit.values.table import Array, Strings, Table

DEFAULT_TOLERANCE = 0.01
MAX_WORST_CLASSES = 5
RECALL_PREFIX = "recall:"  # which a class follows
_LOSSES = {"log_loss": "log loss", "cost": "cost"}
Outcome = Literal["passed", "unproven", "failed"]
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "unproven", "passed")


class Judgement(NamedTuple):
    outcome: Outcome
    reason: str


# `class` is a keyword, so the class syntax cannot declare this.
ClassRegression = TypedDict(
    "ClassRegression",
    {"class": Label, "rows": int, "net_lost": int, "baseline_recall": float, "new_recall": float},
)


class Comparison(TypedDict):
    passed: bool
    outcome: Outcome
    verdict: str
    warnings: list[str]  # as the commands print them
    warning_codes: list[str]  # one for each warning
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
    worst_classes: list[ClassRegression]
    lost_segments: NotRequired[list[LostSegment]]  # with `by`


@dataclass(frozen=True)
class GateCounts:
    """How the two models did on some rows."""

    changed: int  # predictions
    gained: int  # rows that became right
    lost: int  # rows that became wrong
    # These four count each class's rows.
    rows: Array
    new_right: Array
    old_right: Array
    known_to_both: Array
    by_metric: dict[str, PairedSums]
    by_segment: PairedBySegment

    def __add__(self, other: "GateCounts") -> "GateCounts":
        return GateCounts(**merge(dict(vars(self)), vars(other)))


@dataclass(frozen=True)
class _ComparedModel:
    """One of the two models, with its classes numbered among those of both."""

    rule: Rule
    finder: ClassFinder
    class_indices: Array  # of each of its classes among those of both

    def outcomes(self, probabilities: Array, labels: Strings) -> tuple[Array, Array, Array]:
        """Return each row's true class (−1 if this model lacks it), predicted class and loss."""
        y = self.finder.indices(labels)
        chosen = self.class_indices[decide(probabilities, self.rule)]
        probability = np.maximum(probabilities[np.arange(len(y)), y], MIN_PROBABILITY)
        return np.append(self.class_indices, -1)[y], chosen, -np.log(probability, dtype=np.float64)


class ReleaseGate:
    """Judges a new model against a baseline. The two may differ in their columns and classes.

    Each decides by its own rule, and `threshold` is the new model's alone. Both are charged the same `costs`,
    which are given for the new model's classes.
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
        tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
        if not 0 <= tolerance < 1:
            raise PolylogitError(
                Option("tolerance"),
                f" is a share from 0 to below 1, such as 0.01 for one point, not {tolerance:g}.",
            )
        self.baseline = baseline
        self._tolerance = tolerance
        self._share_encoder = _have_same_encoder(new, baseline)
        finder = ClassFinder(new.classes)
        indices = np.array([finder.index(str(label)) for label in baseline.classes])
        dropped = np.flatnonzero(indices < 0)
        if len(dropped) == len(indices):
            raise DataError(
                f"The two models share no class. The new one has {finder}, and the baseline has "
                f"{listed(baseline.classes)}.",
                code="no_shared_class",
            )
        indices[dropped] = len(new.classes) + np.arange(len(dropped))
        self._classes: list[Label] = [*new.classes, *(baseline.classes[index] for index in dropped)]
        self._new = _ComparedModel(new.metadata.rule_given(threshold), finder, np.arange(len(new.classes)))
        self._old = _ComparedModel(baseline.metadata.rule, ClassFinder(baseline.classes), indices)

        self._uses_default_metric = not metrics
        default_metric = "cost" if costs else "accuracy"
        self._metrics = list(dict.fromkeys(metrics)) or [default_metric]
        self._recalls = {}  # the class of each recall metric
        for name in self._metrics:
            if name != "accuracy" and name not in _LOSSES:
                self._recalls[name] = self._recall_class(name)
        self._shows_cost = bool(costs) or "cost" in metrics
        self._costs = np.ones(len(self._classes) + 1)  # the last is of a label that neither model knows
        self._costs[: len(new.classes)] = costs or 1

    def _recall_class(self, metric: str) -> int:
        if not metric.startswith(RECALL_PREFIX):
            raise PolylogitError(
                Option("metric"), f" is accuracy, log_loss, cost or recall:CLASS, not {quoted(metric)}."
            )
        finder = ClassFinder(list(map(str, self._classes)))
        return finder.require(metric.removeprefix(RECALL_PREFIX), Option("metric"))

    def compare(self, counts: GateCounts) -> Comparison:
        """Give the verdict from the sum of every chunk's `count`. Differences are new − baseline."""
        sums = counts.by_metric
        compared: dict[str, Any] = {
            name: each.as_mean() if name in _LOSSES else each.as_share() for name, each in sums.items()
        }
        judgements = [self._judge(name, compared[name], sums[name].rows) for name in self._metrics]
        warnings = []
        lead = None
        if self._uses_default_metric:
            lead = judge_lead(compared["log_loss"], majority_log_loss(counts.known_to_both))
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
            "accuracy": compared["accuracy"],
            "log_loss": compared["log_loss"],
            "cost": compared["cost"] if self._shows_cost else None,
            "recall": {
                class_name(self._classes[index]): compared[name] for name, index in self._recalls.items()
            },
            "changed": counts.changed,
            "gained": counts.gained,
            "lost": counts.lost,
            "worst_classes": self._worst_classes(counts.rows, counts.new_right, counts.old_right),
        }

    def _judge(self, metric: str, paired: Paired | None, rows: int) -> Judgement:
        if paired is None:  # a gate must never pass for want of rows
            raise PolylogitError(
                f"{quoted(metric)} cannot be judged, since it applies to {rows} of these rows.",
                code="too_few_rows",
            )
        if metric in _LOSSES:
            return judge_loss(_LOSSES[metric], paired, self._tolerance, rows)
        name = metric
        if metric in self._recalls:
            name = f"recall of {self._classes[self._recalls[metric]]}"
        return judge_share(name, paired, self._tolerance, rows)

    def count(
        self, prediction: Prediction, old_table: Table, labels: Strings, segments: Array | None
    ) -> GateCounts:
        """Count one chunk, from the new model's prediction and the baseline's table of the same rows.

        `segments` are those of the chunk's labelled rows.
        """
        labelled = labels.codes >= 0
        labels = labels[labelled]
        old_probabilities = self._predict_baseline(old_table.where(labelled), prediction.inputs[labelled])
        new_y, new, new_loss = self._new.outcomes(prediction.probabilities[labelled], labels)
        old_y, old, old_loss = self._old.outcomes(old_probabilities, labels)
        y = np.where(new_y >= 0, new_y, old_y)
        both = (new_y >= 0) & (old_y >= 0)
        new_right = new == y
        old_right = old == y

        sums = {
            "accuracy": PairedSums.of(new_right, old_right),
            "log_loss": PairedSums.of(new_loss[both], old_loss[both]),
            "cost": PairedSums.of(self._costs[y] * ~new_right, self._costs[y] * ~old_right),
        }
        for name, index in self._recalls.items():
            sums[name] = PairedSums.of(new_right[y == index], old_right[y == index])
        by_segment = {}
        if segments is not None:
            expected = self._expected_square(prediction.probabilities[labelled], old_probabilities)
            by_segment = PairedRows(new_right, old_right, both, new_loss, old_loss, expected).sums(segments)
        classes = len(self._classes)
        return GateCounts(
            changed=int((new != old).sum()),
            gained=int((new_right > old_right).sum()),
            lost=int((new_right < old_right).sum()),
            rows=np.bincount(y[y >= 0], minlength=classes),
            new_right=np.bincount(y[new_right], minlength=classes),
            old_right=np.bincount(y[old_right], minlength=classes),
            known_to_both=np.bincount(y[both], minlength=classes),
            by_metric=sums,
            by_segment=by_segment,
        )

    def _expected_square(self, new: Array, old: Array) -> Array:
        """Return each row's expected squared difference in loss, with labels drawn by both models' mean."""
        is_shared = self._old.class_indices < len(self._new.class_indices)
        new = np.maximum(new[:, self._old.class_indices[is_shared]], MIN_PROBABILITY)
        old = np.maximum(old[:, is_shared], MIN_PROBABILITY)
        squares: Array = ((new + old) / 2 * np.log(new / old) ** 2).sum(axis=1)
        return squares

    def lost_segments(self, segmenters: Sequence[Segmenter], sums: PairedBySegment) -> list[LostSegment]:
        """A model with costs gives up accuracy on purpose, so that counts only where the gate judges it."""
        metrics = ["log_loss", "accuracy"] if "accuracy" in self._metrics else ["log_loss"]
        return lost_segments(segmenters, sums, metrics, self._tolerance)

    def _predict_baseline(self, table: Table, new_inputs: ValidatedBatch) -> Array:
        with table.origin.locating():
            inputs = self.baseline.schema.validate(table.columns)
            if self._share_encoder and self._embed_the_same_inputs(inputs, new_inputs):  # embedding is slow
                inputs.embedded = new_inputs.embedded
            return self.baseline.probabilities(inputs)

    def _embed_the_same_inputs(self, old: ValidatedBatch, new: ValidatedBatch) -> bool:
        if self.baseline.schema.picture:
            return np.array_equal(old.numbers, new.numbers)
        return old.ragged == new.ragged

    def _worst_classes(self, rows: Array, new: Array, old: Array) -> list[ClassRegression]:
        """Return the classes with the largest net loss of right answers."""
        return [
            {
                "class": self._classes[index],
                "rows": int(rows[index]),
                "net_lost": int(old[index] - new[index]),
                "baseline_recall": float(old[index] / rows[index]),
                "new_recall": float(new[index] / rows[index]),
            }
            for index in np.argsort(new - old, kind="stable")[:MAX_WORST_CLASSES]
            if new[index] < old[index]
        ]


def _have_same_encoder(new: Predictor, old: Predictor) -> bool:
    if new.embedder is None or old.embedder is None:
        return False
    return (new.embedder.pretrained, new.embedder.bundled) == (old.embedder.pretrained, old.embedder.bundled)


def judge_share(name: str, paired: Paired, tolerance: float, rows: int) -> Judgement:
    """Judge a change in accuracy or recall. The tolerance is absolute."""
    fall = -paired["difference"]
    if fall == 0:
        return Judgement("passed", f"{name} is unchanged")
    if fall < 0:
        return Judgement("passed", f"{name} rose by {-100 * fall:.2f} points")
    return _judge_change(
        f"{name} fell by {100 * fall:.2f} points",
        f"{100 * tolerance:.2f}",
        rows,
        is_beyond=fall > tolerance,
        is_sure=paired["interval"][1] < 0,
    )


def judge_loss(name: str, paired: Paired, tolerance: float, rows: int) -> Judgement:
    """Judge a change in log loss or cost. The tolerance is a share of the baseline's."""
    rise = paired["difference"]
    span = f"from {paired['baseline']:.4f} to {paired['new']:.4f}"
    if rise == 0:
        return Judgement("passed", f"{name} is unchanged")
    if rise < 0:
        return Judgement("passed", f"{name} fell {span}")
    return _judge_change(
        f"{name} rose {span}",
        f"{100 * tolerance:g}%",
        rows,
        is_beyond=rise > tolerance * paired["baseline"],
        is_sure=paired["interval"][0] > 0,
    )


def _judge_change(change: str, tolerance: str, rows: int, *, is_beyond: bool, is_sure: bool) -> Judgement:
    if not is_beyond:
        return Judgement("passed", f"{change}, within the tolerance of {tolerance}")
    beyond = f"{change}, more than the tolerance of {tolerance}"
    if is_sure:
        return Judgement("failed", beyond)
    return Judgement("unproven", f"{beyond}, but on {rows:,} rows that could be chance. Compare on more rows")


def judge_lead(log_loss: Paired | None, majority: float) -> Judgement | None:
    """Judge the lead over the majority baseline. Returns None unless the log loss surely rose.

    This is needed because, where one class is rare, accuracy cannot tell a model from junk.
    """
    if log_loss is None or log_loss["interval"][0] <= 0:
        return None
    change = f"log loss rose from {log_loss['baseline']:.4f} to {log_loss['new']:.4f}, beyond chance"
    if 0 < majority - log_loss["baseline"] < 2 * log_loss["difference"]:
        lead = f"over half of the old model's lead over the majority baseline, {majority:.4f}"
        return Judgement("failed", f"{change}, which loses {lead}")
    return Judgement("passed", change)


def verdict(judgements: Sequence[Judgement]) -> tuple[Outcome, str]:
    """Return the worst outcome, and its reasons as a sentence."""
    outcomes = {judgement.outcome for judgement in judgements}
    worst = next(outcome for outcome in _WORST_FIRST if outcome in outcomes)
    reasons = [judgement.reason for judgement in judgements if judgement.outcome == worst]
    return worst, f"{worst.capitalize()}: {'; '.join(reasons)}."
