"""A trained model, for Python programs."""

import os
from typing import Any, Self

import numpy as np

from polylogit.artifact.session import Device
from polylogit.files import replacing
from polylogit.machine import cpu_count
from polylogit.predictor import Predictor
from polylogit.scoring.unseen import count_unseen, warn_of_unseen
from polylogit.table import Array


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
        if isinstance(rows, str | os.PathLike) or hasattr(rows, "columns"):
            from polylogit.scoring import inputs, predictions  # with the readers, which arrays do not need

            return predictions.probabilities(self.predictor, inputs.Input(self.predictor.metadata, rows))
        prediction = self.predictor.predict(rows.toarray() if hasattr(rows, "toarray") else rows)
        warn_of_unseen(count_unseen(prediction.warnings))
        return prediction.probabilities

    def predict(self, rows: Any, *, threshold: float | None = None) -> Array:
        """Each row's label. `threshold` overrides a two-class model's stored cut-off."""
        self.predictor.check_threshold(threshold)
        return np.array(self.classes)[self.predictor.decide(self.predict_proba(rows), threshold)]
