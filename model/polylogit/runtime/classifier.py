"""What Python programs call, whether the model is in this process or behind a server."""

from abc import ABC, abstractmethod
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np

from polylogit.runtime.question import USUAL_CONTRIBUTIONS, Question
from polylogit.runtime.row_warnings import ByTopic, warn_of_rows
from polylogit.schema.labels import Classes, Label
from polylogit.values.table import Array

Part: TypeAlias = Literal["probabilities", "labels", "top", "sets", "explanations", "abstained"]


class Classifier(ABC):
    """`rows` is an array, a data frame, a path, a dict of columns, or a list of records or of lists.
    Pictures are a folder, or a list of paths, of bytes or of Pillow's images.

    `threshold` overrides a two-class model's stored threshold or costs. With `strict`, a category that
    training never saw is an error, and not a warning.
    """

    @property
    @abstractmethod
    def classes(self) -> Classes:
        """The labels, in the order of `predict_proba`'s columns."""

    def predict_proba(self, rows: Any, *, strict: bool = False) -> Array:
        """Probabilities [N, classes]."""
        return np.concatenate(self._ask(rows, Question(strict=strict), "probabilities"))

    def predict(self, rows: Any, *, threshold: float | None = None, strict: bool = False) -> Array:
        """Each row's label."""
        return np.concatenate(self._ask(rows, Question(threshold=threshold, strict=strict), "labels"))

    def predict_top(self, rows: Any, top_k: int, *, strict: bool = False) -> list[list[dict[str, Any]]]:
        """For each row, the `label` and `probability` of its `top_k` likeliest classes."""
        pieces = self._ask(rows, Question(top_k=top_k, strict=strict), "top")
        return [
            [{"label": each["label"], "probability": float(each["probability"])} for each in row]
            for row in chain.from_iterable(pieces)
        ]

    def predict_sets(
        self, rows: Any, *, coverage: float, threshold: float | None = None, strict: bool = False
    ) -> list[list[Any]]:
        """For each row, labels that hold the true one in a share `coverage` of rows, the likeliest first."""
        question = Question(coverage=coverage, threshold=threshold, strict=strict)
        return list(chain.from_iterable(self._ask(rows, question, "sets")))

    def explain(
        self,
        rows: Any,
        explain: int = USUAL_CONTRIBUTIONS,
        *,
        toward: Label | None = None,
        threshold: float | None = None,
        strict: bool = False,
    ) -> list[dict[str, Any]]:
        """Each row's `explain` largest contributions to its label or, for `toward`, in favour of that class.

        `baseline`, the `contributions` and `rest` sum to the log-odds of `label` against `against`.
        """
        count = USUAL_CONTRIBUTIONS if explain is None else explain
        question = Question(explain=count, toward=toward, threshold=threshold, strict=strict)
        return list(chain.from_iterable(self._ask(rows, question, "explanations")))

    def abstains(self, rows: Any, share: float = 0.1, *, strict: bool = False) -> Array:
        """Which rows to hand to a person: the unfamiliar ones, and those that the model is least sure of.

        Of rows like the training ones, that is about this `share`.
        """
        pieces = self._ask(rows, Question(abstain=share, strict=strict), "abstained")
        return np.fromiter(chain.from_iterable(pieces), bool)

    def _ask(self, rows: Any, question: Question, part: Part) -> list[Any]:
        pieces, warned = self._pieces(rows, question, part)
        warn_of_rows(warned, stacklevel=4)
        return pieces

    @abstractmethod
    def _pieces(self, rows: Any, question: Question, part: Part) -> tuple[list[Any], ByTopic]:
        """That part of the answer, for the rows in one piece or more, and the warnings of rows."""
