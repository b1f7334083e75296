"""The release gate: a new model against a baseline, row by row on the same labelled rows.

Pairing cancels the rows that both get right or wrong, so far smaller differences can be told from noise.
With n rows, of which g are gained (only the new model is right) and l are lost:

    accuracy    (g − l) / n, with the Wald interval after adding ½ to each cell of the 2 × 2 table
                (Agresti and Min, 2005), which holds its level where g and l are small or 0
    log loss    the mean of the rows' differences, with Student's interval
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

from polylogit.data.inputs import Piece
from polylogit.errors import DataError, PolylogitError, listed
from polylogit.metrics.scores import LEAST_PROBABILITY
from polylogit.rows import Rows
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.question import Question
from polylogit.schema.labels import ClassFinder
from polylogit.scoring.predictions import answer_table
from polylogit.table import Array, Strings, Table

CONFIDENCE = 0.95
TOLERANCE = 0.01
MOST_LOSERS = 5

Outcome = Literal["passed", "unproven", "failed"]
# `class` is no name for an attribute.
Loser = TypedDict(
    "Loser", {"class": int | str, "rows": int, "net_lost": int, "baseline_recall": float, "new_recall": float}
)


class Paired(TypedDict):
    baseline: float
    new: float
    difference: float  # new − baseline
    interval: list[float]


class Comparison(TypedDict):
    passed: bool
    outcome: Outcome
    verdict: str
    tolerance: float
    baseline_digest: str
    rows: int
    accuracy: Paired
    log_loss: Paired | None
    changed: int
    gained: int
    lost: int
    worst_classes: list[Loser]


@dataclass(frozen=True)
class _Side:
    """One of the two models, answering in the classes of both."""

    predictor: Predictor
    threshold: float | None
    finder: ClassFinder
    places: Array  # of each of its classes among those of both

    def answer(self, table: Table, labels: Strings) -> tuple[Array, Array, Array]:
        """Each row's true class (−1 if this model lacks it), its predicted class, and its loss."""
        found = answer_table(self.predictor, table, Question(threshold=self.threshold))
        y = self.finder.places(labels)
        stated = np.maximum(found.probabilities[np.arange(len(y)), y], LEAST_PROBABILITY)
        return np.append(self.places, -1)[y], self.places[found.chosen], -np.log(stated, dtype=np.float64)


class Gate:
    """The two models may differ in their columns and classes. `threshold` is the new model's alone."""

    def __init__(
        self, new: Predictor, baseline: Predictor, tolerance: float | None, threshold: float | None
    ) -> None:
        tolerance = TOLERANCE if tolerance is None else tolerance
        if not 0 <= tolerance < 1:
            raise PolylogitError(
                f"--tolerance is a share from 0 to below 1, such as 0.01 for one point, not {tolerance:g}."
            )
        self.baseline, self._tolerance, finder = baseline, tolerance, ClassFinder(new.classes)
        places = np.array([finder.place(str(label)) for label in baseline.classes])
        dropped = np.flatnonzero(places < 0)
        if len(dropped) == len(places):
            raise DataError(
                f"The two models share no class. The new one has {finder}, and the baseline has "
                f"{listed(baseline.classes)}."
            )
        places[dropped] = len(new.classes) + np.arange(len(dropped))
        self._classes: list[int | str] = [*new.classes, *(baseline.classes[place] for place in dropped)]
        self._new = _Side(new, threshold, finder, np.arange(len(new.classes)))
        self._old = _Side(baseline, None, ClassFinder(baseline.classes), places)

    def compare(self, rows: Rows[tuple[Piece, Table]], label: str) -> Comparison:
        """`rows` holds the new model's piece and the baseline's columns. Differences are new − baseline."""
        counts, by_class, losses = rows.reduce(partial(self._count, label))
        total, changed, gained, lost = counts.tolist()
        difference, interval = (gained - lost) / total, _accuracy_interval(total, gained, lost)
        new, old = (by_class[1:].sum(axis=1) / total).tolist()
        outcome, verdict = _judge(-difference, interval[1] < 0, self._tolerance, total)
        return {
            "passed": outcome != "failed",
            "outcome": outcome,
            "verdict": verdict,
            "tolerance": self._tolerance,
            "baseline_digest": self.baseline.digest,
            "rows": total,
            "accuracy": {"baseline": old, "new": new, "difference": difference, "interval": interval},
            "log_loss": _log_loss(*losses.tolist()),
            "changed": changed,
            "gained": gained,
            "lost": lost,
            "worst_classes": self._losers(*by_class),
        }

    def _count(self, label: str, pair: tuple[Piece, Table]) -> tuple[Array, Array, Array]:
        (new_table, extra), old_table = pair
        labelled = extra[label].codes >= 0
        labels = extra[label][labelled]
        new_y, new, new_loss = self._new.answer(new_table.where(labelled), labels)
        old_y, old, old_loss = self._old.answer(old_table.where(labelled), labels)
        y, both = np.where(new_y >= 0, new_y, old_y), (new_y >= 0) & (old_y >= 0)
        new_right, old_right, gaps = new == y, old == y, (new_loss - old_loss)[both]
        counts = [len(y), (new != old).sum(), (new_right > old_right).sum(), (new_right < old_right).sum()]
        by_class = [np.bincount(y[rows], None, len(self._classes)) for rows in (y >= 0, new_right, old_right)]
        losses = [len(gaps), new_loss[both].sum(), old_loss[both].sum(), gaps @ gaps]
        return np.array(counts), np.array(by_class), np.array(losses)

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


def _judge(fall: float, real: bool, tolerance: float, rows: int) -> tuple[Outcome, str]:
    """The outcome and its reason. A fall that chance explains is what retraining gives, and does not fail."""
    if fall <= 0:
        change = f"rose by {-100 * fall:.2f} points" if fall else "is unchanged"
        return "passed", f"Passed: accuracy {change}."
    fell, limit = f"accuracy fell by {100 * fall:.2f} points", f"the tolerance of {100 * tolerance:.2f}"
    if fall <= tolerance:
        return "passed", f"Passed: {fell}, within {limit}."
    if real:
        return "failed", f"Failed: {fell}, more than {limit}."
    doubt = f"on {rows:,} rows that could be chance. Compare on more rows"
    return "unproven", f"Passed, unproven: {fell}, more than {limit}, but {doubt}."


def _accuracy_interval(rows: int, gained: int, lost: int) -> list[float]:
    size = rows + 2
    centre = (gained - lost) / size
    reach = float(ndtri((1 + CONFIDENCE) / 2)) * math.sqrt(((gained + lost + 1) / size - centre**2) / size)
    return [max(-1.0, centre - reach), min(1.0, centre + reach)]


def _log_loss(rows: float, new: float, old: float, squares: float) -> Paired | None:
    """On the rows whose label both models know. An interval needs two of them."""
    if rows < 2:
        return None
    mean = (new - old) / rows
    variance = max(0.0, squares - rows * mean**2) / (rows - 1)
    reach = float(stdtrit(rows - 1, (1 + CONFIDENCE) / 2)) * math.sqrt(variance / rows)
    return {
        "baseline": old / rows,
        "new": new / rows,
        "difference": mean,
        "interval": [mean - reach, mean + reach],
    }
