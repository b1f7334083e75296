"""The addresses that users' pickles name, where the code has since moved.

A pickle stores each class as a module and a name, and loading it imports that module. So a module that held
a pickled class must stay importable for good. The finder here answers for those that are gone. A class is
imported only when a pickle asks for it, so this costs a server nothing.

Release 0.1.0 also pickled `FitSettings`, `Fit` and `Chunk` inside a `SoftmaxRegression`, and every release
pickles `Predictor` inside a `Model`. If you move the module of any such class, add its old address below.
Python finds a real module first, so a class that leaves a module must take the module's name with it.
`tests/model/api/test_old_pickles.py` loads the pickles of each release.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

# For each module that is gone, the present address of each class that it held.
MOVED_CLASSES = {
    "polylogit.estimator": {
        "SoftmaxRegression": "polylogit.SoftmaxRegression",
        "_Saved": "polylogit.old_pickles.SavedFit",
    },
    "polylogit.fit.estimator": {
        "SoftmaxRegression": "polylogit.SoftmaxRegression",
        "_Saved": "polylogit.old_pickles.SavedFit",
    },
    "polylogit.fit.scores": {"Scores": "polylogit.metrics.scores.Scores"},
    "polylogit.model": {"Model": "polylogit.Model"},
    "polylogit.predictor": {"Predictor": "polylogit.runtime.predictor.Predictor"},
    "polylogit.table_classifier": {"TableClassifier": "polylogit.TableClassifier"},
}


class SavedFit(NamedTuple):
    """What an old pickle of a `SoftmaxRegression` holds of its fit. Loading turns it into plain data."""

    settings: Any
    fit: Any
    sample: Any


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        address = MOVED_CLASSES[self.__name__].get(name)
        if address is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, present_name = address.rpartition(".")
        return getattr(import_module(module), present_name)


class _OldModuleFinder:
    """An import hook that both finds and loads the modules of `MOVED_CLASSES`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED_CLASSES:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # `importlib.abc.Loader` is slow to import

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An old module has no code to run."""


def install_finder() -> None:
    """Make the old addresses importable. Any pickle imports `polylogit` first, which calls this."""
    sys.meta_path.append(_OldModuleFinder())
