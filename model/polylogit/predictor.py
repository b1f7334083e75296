"""The encoder and an onnxruntime session: the one way anything predicts."""

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.session import Device, Session
from polylogit.errors import ModelFileError, PolylogitError, RowError
from polylogit.features.batch import Batch
from polylogit.features.encoder import Encoder, Features
from polylogit.features.numbers import in_range
from polylogit.table import Array

if TYPE_CHECKING:
    from polylogit.trust.explanations import Explainer


class Prediction(NamedTuple):
    probabilities: Array  # float32 [N, classes]
    warnings: list[RowError]  # categories that training never saw, by row
    features: Features  # the rows as the graph saw them


class Predictor:
    """A loaded model file. It is checked when made, and safe to share between threads."""

    def __init__(self, content: bytes, device: Device = "cpu", threads: int = 1) -> None:
        self.content = content
        self.digest = hashlib.sha256(content).hexdigest()
        self._session, self.metadata = _open(content, device, threads)
        self.provider = self._session.provider
        self.needs_float64 = self._session.dtype is np.float64
        self.classes = self.metadata.classes
        self.encoder = Encoder(self.metadata.columns)
        self._arguments = content, device, threads
        self._check()

    def __reduce__(self) -> tuple[type[Self], tuple[bytes, Device, int]]:
        """Another process opens its own session."""
        return type(self), self._arguments

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: Device = "cpu", threads: int = 1) -> Self:
        try:
            return cls(Path(path).read_bytes(), device, threads)
        except OSError as error:
            raise ModelFileError(f"cannot read the model {path}: {error.strerror}") from None
        except ModelFileError as error:
            raise ModelFileError(f"cannot load the model {path}: {error}") from None

    def example(self) -> dict[str, object]:
        """A valid record, of typical values."""
        return self.encoder.example()

    def predict(self, batch: Batch, strict: bool = False) -> Prediction:
        """The batch's probabilities. With `strict`, an unseen category is an error and not a warning."""
        features, warnings = self.encoder.encode(batch)
        if strict and warnings:
            raise warnings[0]
        if not len(features.dense):
            return Prediction(np.empty((0, len(self.classes)), np.float32), warnings, features)
        probabilities = self._session.run(features)
        if not in_range(probabilities):
            raise self._overflow(features, int(np.isfinite(probabilities).all(axis=1).argmin()))
        return Prediction(probabilities, warnings, features)

    def decide(self, probabilities: Array, threshold: float | None = None) -> Array:
        """Each row's class, as its place in `classes`. `threshold` overrides the stored one."""
        return decide(probabilities, self.metadata.threshold if threshold is None else threshold)

    @cached_property
    def explainer(self) -> "Explainer":
        """Made on first use, since it holds a second copy of the weights."""
        from polylogit.artifact.weights import read_weights
        from polylogit.trust.explanations import Explainer

        if (weights := read_weights(self.content)) is None:
            raise PolylogitError(
                "explanations need the weights, and this model is from another trainer: "
                "retrain with polylogit train"
            )
        return Explainer(self.metadata, self.encoder, weights)

    def check_threshold(self, threshold: float | None) -> None:
        check_threshold(threshold, len(self.classes))

    def _overflow(self, features: Features, row: int) -> RowError:
        sizes = np.abs(features.dense[row])
        column = self.encoder.names[self.encoder.terms[sizes.argmax()].column] if sizes.size else None
        return RowError(row, column, "the values are so large that the model's sums overflow float32")

    def _check(self) -> None:
        """Predict once: it proves that the graph and the metadata agree, and warms the session."""
        try:
            shape = self.predict([self.example()]).probabilities.shape
        except Exception as error:  # a damaged file can fail anywhere in the encoder or in onnxruntime
            raise ModelFileError(f"it cannot predict: {error}") from None
        if shape != (1, len(self.classes)):
            raise ModelFileError(f"it names {len(self.classes)} classes, and its output has shape {shape}")


def decide(probabilities: Array, threshold: float | None) -> Array:
    chosen: Array = probabilities.argmax(axis=1) if threshold is None else probabilities[:, 1] >= threshold
    return chosen.astype(np.intp, copy=False)


def check_threshold(threshold: float | None, classes: int) -> None:
    if threshold is not None and classes != 2:
        raise PolylogitError(f"a threshold needs a model of two classes, and this one has {classes}")
    if threshold is not None and not 0 <= threshold <= 1:
        raise PolylogitError(f"a threshold is a probability, from 0 to 1, not {threshold}")


def _open(content: bytes, device: Device, threads: int) -> tuple[Session, Metadata]:
    try:
        session = Session(content, device, threads)
        description = session.properties.get(KEY)
    except ModelFileError:
        description = None
    if description is not None:
        return session, Metadata.parse(description)
    # Imported late, as only other trainers' files and broken ones need the onnx package.
    from polylogit.artifact import foreign

    return foreign.adopt(content, device, threads)
