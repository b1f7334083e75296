"""Softmax regression, from a labelled file to one ONNX model."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polylogit.errors import PolylogitError, PolylogitWarning
    from polylogit.estimator import SoftmaxRegression
    from polylogit.fit.functions import (
        cross_entropy,
        cross_entropy_gradient,
        sigmoid,
        softmax,
        softmax_jacobian,
    )
    from polylogit.model import Model
    from polylogit.pipeline import train
    from polylogit.table_classifier import TableClassifier

    __version__: str

__all__ = [
    "Model",
    "PolylogitError",
    "PolylogitWarning",
    "SoftmaxRegression",
    "TableClassifier",
    "cross_entropy",
    "cross_entropy_gradient",
    "sigmoid",
    "softmax",
    "softmax_jacobian",
    "train",
]

# Exports load on first use, so that serving a model never loads the trainer.
_HOMES = {
    "Model": "model",
    "PolylogitError": "errors",
    "PolylogitWarning": "errors",
    "SoftmaxRegression": "estimator",
    "TableClassifier": "table_classifier",
    "train": "pipeline",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'fit.functions')}"), name)
