"""What a user can choose about a fit."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from polylogit.errors import Option, PolylogitError, quoted

SOLVERS = ("auto", "gradient")
TERMS = ("linear", "curves", "auto")
MAX_FOLDS = 100


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """The settings of a fit, validated. Old pickles name this class and its fields."""

    alpha: float | None = None
    """The penalty's strength. None picks it by held-out log loss."""
    l1_ratio: float = 0.0
    intercept: bool = True
    standardize: bool = True
    solver: str = "auto"
    class_weight: str | None = None
    folds: int | None = None
    """None is five folds, or one split of large data. 0 is no validation."""
    seed: int = 0
    threshold: float | None = None
    """With two classes, the second wins at or above this probability."""
    terms: str = "linear"
    """`curves` adds a curve for each number, and `auto` pairs of columns too."""

    def __post_init__(self) -> None:
        self._expect("alpha", self.alpha is None or _within(self.alpha, 0, math.inf), "auto, or 0 or more")
        self._expect("l1_ratio", _within(self.l1_ratio, 0, 1), "from 0 (L2) to 1 (L1)")
        self._expect("intercept", self.intercept in (True, False), "true or false")
        self._expect("standardize", self.standardize in (True, False), "true or false")
        self._expect("solver", self.solver in SOLVERS, " or ".join(SOLVERS))
        self._expect("class_weight", self.class_weight in (None, "balanced"), "balanced, or left out")
        are_folds_valid = self.folds in (None, 0) or _within(self.folds, 2, MAX_FOLDS, Integral)
        self._expect("folds", are_folds_valid, f"from 2 to {MAX_FOLDS}, or 0 for no validation")
        self._expect("seed", _within(self.seed, 0, 2**63, Integral), "a whole number, 0 or more")
        self._expect("threshold", self.threshold is None or _within(self.threshold, 0, 1), "from 0 to 1")
        self._expect("terms", self.terms in TERMS, "linear, curves or auto")
        if self.terms != "linear" and (conflict := self.conflict_with_curves()):
            raise PolylogitError(
                Option("terms", self.terms),
                " cannot combine with ",
                *conflict,
                ". Leave one of them out.",
                code="conflicting_options",
            )
        for name, value in vars(self).items():
            object.__setattr__(self, name, python_scalar(value))

    @property
    def is_classical(self) -> bool:
        """Whether some option asks for plain softmax regression, since it makes sense of nothing else."""
        is_fixed = self.alpha is not None or self.folds == 0 or not self.standardize
        return is_fixed or self.conflict_with_curves() is not None

    def conflict_with_curves(self) -> tuple[Option, str] | None:
        """Return an option that rules out curves and the reason, if there is one."""
        if self.alpha == 0:
            return Option("alpha", 0), ", since a curve needs a penalty"
        if self.l1_ratio:
            return Option("l1_ratio"), ", since a curve's penalty is on its roughness, and is never L1"
        if not self.intercept:
            return Option("intercept", False), ", since curves are centred"
        if self.solver == "gradient":
            return Option("solver", "gradient"), ", which fits only linear terms"
        return None

    def _expect(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise PolylogitError(f"{name} is {quoted(getattr(self, name))}, but must be {expected}")


def python_scalar(value: Any) -> Any:
    """Convert a NumPy scalar, which a grid search passes, to Python's own, which can be saved."""
    return value.item() if isinstance(value, np.generic) else value


def _within(value: Any, low: float, high: float, kind: type = Real) -> bool:
    number: Any = value
    return isinstance(value, kind) and low <= number <= high and math.isfinite(number)
