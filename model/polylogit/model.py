"""A trained model, for Python programs."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from polylogit.artifact.records import Metrics
from polylogit.artifact.session import Device
from polylogit.files import replacing
from polylogit.machine import cpu_count
from polylogit.runtime.answers import Answer, answer
from polylogit.runtime.classifier import Classifier, Part
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.question import Question
from polylogit.runtime.unseen import ByColumn, count_unseen
from polylogit.schema.shapes import needs_reader

if TYPE_CHECKING:
    from polylogit.exporting import Exported


class Model(Classifier):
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

    def export(self, path: str | os.PathLike[str]) -> "Exported":
        """Write a graph that any ONNX runtime scores from the raw columns, and describe it.

        It is checked against this model first. A model that no graph can match is refused.
        """
        from polylogit.exporting import export  # with the onnx package, which loads slowly

        content, exported = export(self.predictor)
        with replacing(path) as temporary:
            temporary.write_bytes(content)
        return exported

    @property
    def classes(self) -> list[int] | list[str]:
        """The labels, in the order of `predict_proba`'s columns."""
        return self.predictor.classes

    @property
    def metrics(self) -> Metrics:
        """The figures from training, as `polylogit train --json` prints them."""
        return self.predictor.metadata.metrics

    def _pieces(self, rows: Any, question: Question, part: Part) -> tuple[list[Any], ByColumn]:
        pick = partial(self._pick, part)
        if not needs_reader(rows):
            found = answer(self.predictor, rows, question)
            return [pick(found)], count_unseen(found.inputs.unseen)
        # Imported late, since arrays and records need no reader.
        from polylogit.data.inputs import Input
        from polylogit.scoring.predictions import Answers

        answers = Answers(self.predictor, question)
        pieces = list(answers.of(Input(self.predictor.schema, rows), lambda found, _: pick(found)))
        return pieces, answers.unseen

    def _pick(self, part: Part, found: Answer) -> Any:
        if part == "probabilities":
            return found.probabilities
        if part == "labels":
            return np.array(self.classes)[found.chosen]
        return found.extras(self.predictor.labels)[part]
