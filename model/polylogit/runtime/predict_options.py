"""The options of a prediction, declared once for Python, the `predict` command and the service's query.

Only the standard library is used, so that the command line can build its flags without loading NumPy.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Annotated, Any, get_type_hints

from polylogit.errors import PolylogitError

DEFAULT_CONTRIBUTIONS = 5


@dataclass(frozen=True)
class PredictOptionSpec:
    """How one option is parsed, checked and documented."""

    type: type  # what a flag or a query parameter is parsed as
    metavar: str
    description: str
    bounds: Mapping[str, Any] = field(default_factory=dict)  # by pydantic's keywords: ge, gt, le and lt
    expected: str = ""  # the bounds in words, for an error message

    def accepts(self, value: object) -> bool:
        if self.type is int and (isinstance(value, bool) or not isinstance(value, Integral)):
            return False
        if self.type is float and not hasattr(value, "__float__"):
            return False
        return all(getattr(operator, name)(value, bound) for name, bound in self.bounds.items())


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """What a caller asks of a model besides its probabilities."""

    top_k: Annotated[
        int | None,
        PredictOptionSpec(
            int,
            "N",
            "Give only this many of the likeliest classes, in place of every probability.",
            bounds={"ge": 1},
            expected="a number of classes, from 1",
        ),
    ] = None
    threshold: Annotated[
        float | None,
        PredictOptionSpec(
            float,
            "P",
            "For two classes: the second wins at or above this probability.",
            bounds={"ge": 0, "le": 1},
            expected="a probability, from 0 to 1",
        ),
    ] = None
    explain: Annotated[
        int | None,
        PredictOptionSpec(
            int,
            "N",
            "Add explanations, each with this many of the largest contributions.",
            bounds={"ge": 1},
            expected="a number of contributions, from 1",
        ),
    ] = None
    toward: Annotated[
        bool | int | float | str | None,
        PredictOptionSpec(str, "CLASS", "Explain this class, and list only what speaks for it."),
    ] = None
    coverage: Annotated[
        float | None,
        PredictOptionSpec(
            float,
            "SHARE",
            "Add sets of labels that hold the true one this often, such as 0.9.",
            bounds={"gt": 0, "lt": 1},
            expected="a share between 0 and 1, such as 0.9",
        ),
    ] = None
    abstain: Annotated[
        float | None,
        PredictOptionSpec(
            float,
            "SHARE",
            "Mark the rows to hand to a person: unfamiliar ones, and this share of the least confident.",
            bounds={"ge": 0, "lt": 1},
            expected="a share from 0 to below 1, such as 0.1",
        ),
    ] = None
    strict: Annotated[
        bool, PredictOptionSpec(bool, "", "Refuse a category that training never saw, instead of warning.")
    ] = False

    def __post_init__(self) -> None:
        # A client needs the counts to size its requests. The rest are checked where the model runs.
        if self.explain is not None:
            check_predict_option("explain", self.explain)
        if self.top_k is not None:
            check_predict_option("top_k", self.top_k)

    @property
    def contributions(self) -> int:
        """How many contributions an explanation lists, or 0 if no explanation is asked for."""
        if self.explain is not None:
            return int(self.explain)
        if self.toward is not None:
            return DEFAULT_CONTRIBUTIONS
        return 0


PREDICT_OPTION_SPECS: dict[str, PredictOptionSpec] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(PredictOptions, include_extras=True).items()
}


def check_predict_option(name: str, value: object) -> None:
    """Raise `PolylogitError` if the value is outside the option's declared range."""
    spec = PREDICT_OPTION_SPECS[name]
    if not spec.accepts(value):
        shown = repr(value) if isinstance(value, str) else value
        raise PolylogitError(f"{name} is {spec.expected}, not {shown}")
