"""A trained model, for Python programs."""

import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from polylogit.artifact.session import Device
from polylogit.features.batch import Batch
from polylogit.features.columns import Indexed
from polylogit.files import replacing
from polylogit.machine import cpu_count
from polylogit.predictor import Prediction, Predictor
from polylogit.scoring.unseen import count_unseen, warn_of_unseen
from polylogit.table import Array
from polylogit.trust.coverage import cutoff, label_sets


class Model:
    """What `train` returns and `Model.load` opens. It predicts exactly as the service does."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: Device = "cpu") -> Self:
        return cls(Predictor.load(path, device, cpu_count()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the one `.onnx` file. A failure leaves what was at `path` as it was."""
        with replacing(path) as temporary:
            temporary.write_bytes(self.predictor.content)

    @property
    def classes(self) -> list[int] | list[str]:
        """The labels, in the order of `predict_proba`'s columns."""
        return self.predictor.classes

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures from training, as `polylogit train --json` prints them."""
        return self.predictor.metadata.metrics

    def predict_proba(self, rows: Any) -> Array:
        """Probabilities [N, classes] for an array, a data frame, a path, or a list of records or of lists."""
        return np.concatenate([prediction.probabilities for prediction in self._predictions(rows)])

    def predict(self, rows: Any, *, threshold: float | None = None) -> Array:
        """Each row's label. `threshold` overrides a two-class model's stored cut-off."""
        self.predictor.check_threshold(threshold)
        return np.array(self.classes)[self.predictor.decide(self.predict_proba(rows), threshold)]

    def predict_sets(self, rows: Any, *, coverage: float, threshold: float | None = None) -> list[list[Any]]:
        """For each row, labels that hold the true one in a share `coverage` of rows, the likeliest first."""
        self.predictor.check_threshold(threshold)
        least = cutoff(self.predictor.metadata.coverage, coverage)
        probabilities = self.predict_proba(rows)
        return label_sets(self.classes, probabilities, self.predictor.decide(probabilities, threshold), least)

    def explain(
        self, rows: Any, explain: int = 5, *, toward: int | str | None = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Each row's `explain` largest contributions to its label or, for `toward`, in favour of that class.

        `baseline`, the `contributions` and `rest` sum to the log-odds of `label` against `against`.
        """
        predictor = self.predictor
        predictor.check_threshold(threshold)
        return [
            record
            for found in self._predictions(rows)
            for record in predictor.explainer.records(
                found.features, predictor.decide(found.probabilities, threshold), explain, toward
            )
        ]

    def _predictions(self, rows: Any) -> Iterator[Prediction]:
        """The rows in one chunk or more."""
        if isinstance(rows, str | os.PathLike) or hasattr(rows, "columns"):
            from polylogit.scoring import inputs, predictions  # with the readers, which arrays do not need

            yield self.predictor.predict([])
            yield from predictions.in_chunks(self.predictor, inputs.Input(self.predictor.metadata, rows))
        else:
            prediction = self.predictor.predict(self._sparse_batch(rows) if hasattr(rows, "tocsr") else rows)
            warn_of_unseen(count_unseen(prediction.warnings))
            yield prediction

    def _sparse_batch(self, matrix: Any) -> Batch:
        first = self.predictor.metadata.columns[0]
        return {first.name: first.cells_of(matrix)} if isinstance(first, Indexed) else matrix.toarray()
