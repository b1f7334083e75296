"""What a caller may ask of a model beside its probabilities: the same in Python, by flag and in a query."""

from dataclasses import dataclass
from numbers import Integral

from polylogit.errors import PolylogitError
from polylogit.schema.labels import Label

USUAL_CONTRIBUTIONS = 5


@dataclass(frozen=True, kw_only=True)
class Question:
    threshold: float | None = None  # overrides a two-class model's stored threshold or costs
    top_k: int | None = None  # list this many of the likeliest classes
    coverage: float | None = None  # give sets of labels that hold the true one this often
    explain: int | None = None  # list this many of the largest contributions
    toward: Label | None = None  # explain this class, and list only what speaks for it
    abstain: float | None = None  # mark unfamiliar rows, and about this share that are the least certain
    strict: bool = False  # refuse a category that training never saw

    def __post_init__(self) -> None:
        _check_count("explain", "contributions", self.explain)
        _check_count("top_k", "classes", self.top_k)

    @property
    def contributions(self) -> int:
        """How many an explanation lists, or 0 if none is asked for."""
        if self.explain is not None:
            return int(self.explain)
        return 0 if self.toward is None else USUAL_CONTRIBUTIONS


def _check_count(option: str, counted: str, count: object) -> None:
    if count is None:
        return
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise PolylogitError(f"{option} is a number of {counted}, from 1, not {count!r}")
