"""The prediction methods that `Model` and `Client` share."""

from abc import ABC, abstractmethod
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np

from polylogit.runtime.predict_options import DEFAULT_CONTRIBUTIONS, PredictOptions
from polylogit.runtime.row_warnings import WarningCounts, warn_of_rows
from polylogit.schema.labels import Classes, Label
from polylogit.values.table import Array

OutputName: TypeAlias = Literal["probabilities", "labels", "top", "sets", "explanations", "abstained"]


class Classifier(ABC):
    """Predicts classes, with a model in this process or behind a server.

    In every method, `rows` is a NumPy array, a data frame, the path of a data file, a dict of columns, or a
    list of records (dicts) or of lists. Named columns are matched by name, and others by position. Pictures
    are a folder, or a list of paths, of bytes or of Pillow images. Results are in the order of the rows.

    A cell that cannot be read raises `PolylogitError`, which names its row and column. A category that
    training never saw gives a `PolylogitWarning`, or an error with `strict=True`.
    """

    @property
    @abstractmethod
    def classes(self) -> Classes:
        """The labels, in the order of `predict_proba`'s columns."""

    def predict_proba(self, rows: Any, *, strict: bool = False) -> Array:
        """Return the probability of each class, as a float32 array [rows, classes].

        The columns are in the order of `classes`. With `strict`, an unseen category is an error.
        """
        return np.concatenate(self._predict(rows, PredictOptions(strict=strict), "probabilities"))

    def predict(self, rows: Any, *, threshold: float | None = None, strict: bool = False) -> Array:
        """Return an array of each row's label.

        The label is the likeliest class, unless the model stores a threshold or costs. For two classes,
        `threshold` overrides those: the second class wins where its probability is at or above it. With
        `strict`, an unseen category is an error.
        """
        return np.concatenate(
            self._predict(rows, PredictOptions(threshold=threshold, strict=strict), "labels")
        )

    def predict_top(self, rows: Any, top_k: int, *, strict: bool = False) -> list[list[dict[str, Any]]]:
        """Return each row's `top_k` likeliest classes, the likeliest first.

        Each class is a dict with its `label` and its `probability`. With `strict`, an unseen category is an
        error.
        """
        chunks = self._predict(rows, PredictOptions(top_k=top_k, strict=strict), "top")
        return [
            [{"label": item["label"], "probability": float(item["probability"])} for item in row]
            for row in chain.from_iterable(chunks)
        ]

    def predict_sets(
        self, rows: Any, *, coverage: float, threshold: float | None = None, strict: bool = False
    ) -> list[list[Any]]:
        """Return a list of labels for each row, which holds the true label with probability `coverage`.

        `coverage` lies between 0 and 1, such as 0.9. The guarantee is that of conformal prediction: it holds
        on average, for rows like those held out in training, so the model must have been trained with
        validation. A list has the likeliest label first, and always holds the predicted one. `threshold` and
        `strict` are as for `predict`.
        """
        options = PredictOptions(coverage=coverage, threshold=threshold, strict=strict)
        return list(chain.from_iterable(self._predict(rows, options, "sets")))

    def explain(
        self,
        rows: Any,
        explain: int = DEFAULT_CONTRIBUTIONS,
        *,
        toward: Label | None = None,
        threshold: float | None = None,
        strict: bool = False,
    ) -> list[dict[str, Any]]:
        """Return a dict for each row, with the `explain` largest contributions to its label.

        The dict has the `label` that is explained, the class `against` which it is weighed (the likeliest of
        the others), a `baseline`, the `contributions` and the `rest`. The last three sum to the log-odds of
        `label` against `against`. Each contribution has a `feature`, its `value` in log-odds and the row's
        `cell`.

        With `toward`, that class is explained instead, and only what speaks for it is listed. `threshold` and
        `strict` are as for `predict`.
        """
        count = DEFAULT_CONTRIBUTIONS if explain is None else explain
        options = PredictOptions(explain=count, toward=toward, threshold=threshold, strict=strict)
        return list(chain.from_iterable(self._predict(rows, options, "explanations")))

    def abstains(self, rows: Any, share: float = 0.1, *, strict: bool = False) -> Array:
        """Return a boolean array that is true for the rows to hand to a person.

        Those are the rows unlike any in training, and the ones that the model is least confident of. Of rows
        like the training ones, about `share` are marked. It lies from 0 to below 1, and at 0 only unfamiliar
        rows are marked. The model must have been trained with validation. With `strict`, an unseen category
        is an error.
        """
        chunks = self._predict(rows, PredictOptions(abstain=share, strict=strict), "abstained")
        return np.fromiter(chain.from_iterable(chunks), bool)

    def _predict(self, rows: Any, options: PredictOptions, output: OutputName) -> list[Any]:
        chunks, warnings = self._predict_chunks(rows, options, output)
        warn_of_rows(warnings, stacklevel=4)
        return chunks

    @abstractmethod
    def _predict_chunks(
        self, rows: Any, options: PredictOptions, output: OutputName
    ) -> tuple[list[Any], WarningCounts]:
        """Return one output of the prediction, in one or more chunks of rows, and the warnings."""
