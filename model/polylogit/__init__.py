"""Softmax regression, from a labelled file to one ONNX model.

`train` fits a `Model` to a file, a folder or a data frame. `TableClassifier` is the same trainer as a
scikit-learn estimator, and `SoftmaxRegression` is the linear model alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from polylogit import old_pickles

if TYPE_CHECKING:
    from polylogit.api.estimator import SoftmaxRegression
    from polylogit.api.model import Model
    from polylogit.api.table_classifier import TableClassifier
    from polylogit.api.trainer import train
    from polylogit.errors import PolylogitError, PolylogitWarning
    from polylogit.fit.functions import (
        cross_entropy,
        cross_entropy_gradient,
        sigmoid,
        softmax,
        softmax_jacobian,
    )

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
_MODULES = {
    "Model": "polylogit.api.model",
    "PolylogitError": "polylogit.errors",
    "PolylogitWarning": "polylogit.errors",
    "SoftmaxRegression": "polylogit.api.estimator",
    "TableClassifier": "polylogit.api.table_classifier",
    "cross_entropy": "polylogit.fit.functions",
    "cross_entropy_gradient": "polylogit.fit.functions",
    "sigmoid": "polylogit.fit.functions",
    "softmax": "polylogit.fit.functions",
    "softmax_jacobian": "polylogit.fit.functions",
    "train": "polylogit.api.trainer",
}

old_pickles.install_finder()


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
