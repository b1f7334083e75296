"""Labels as written, and the classes that they name."""

import re
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from polylogit.decision import LEAST_COST, Costs
from polylogit.errors import PolylogitError, listed, quoted
from polylogit.schema.spelling import LevelSpellings
from polylogit.table import Array, Strings

Label = bool | int | float | str
Classes = list[bool] | list[int] | list[float] | list[str]

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")


def classes_of(labels: Collection[str]) -> Classes:
    """Integers in numeric order if every label is a plain integer, and otherwise the text, sorted."""
    if all(map(_INTEGER.fullmatch, labels)):
        return sorted(set(map(int, labels)))
    return sorted(labels)


class ClassFinder:
    """Finds a label's class as written, or else the only one that it is another spelling of."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._spellings = LevelSpellings((str(label), place) for place, label in enumerate(classes))

    def __len__(self) -> int:
        return len(self._classes)

    def place(self, label: str) -> int:
        """The label's place among the classes, or -1."""
        found = self._spellings.get(label)
        return -1 if found is None else found

    def places(self, labels: Strings) -> Array:
        """Each row's place among the classes: -1 where its label is unknown or missing."""
        return np.array([*map(self.place, labels.levels), -1], np.int32)[labels.codes]

    def require(self, label: object, option: str) -> int:
        """The place of the class that an option names."""
        if (place := self.place(str(label))) < 0:
            raise PolylogitError(f"{option}: there is no class {quoted(label)}. The classes are {self}.")
        return place

    def __str__(self) -> str:
        return listed(self._classes)


def costs_of(classes: Classes, named: Mapping[Any, float] | None) -> Costs | None:
    """From the costs of some classes, by name. Any other's is 1."""
    if not isinstance(named, Mapping | None):
        raise PolylogitError(f"--cost is a dict from a class to a number, not {quoted(named)}.")
    if not named:
        return None
    finder = ClassFinder(classes)
    costs = [1.0] * len(classes)
    for label, cost in named.items():
        if not (isinstance(cost, Real) and LEAST_COST <= float(cost) <= 1 / LEAST_COST):
            raise PolylogitError(
                f"The cost of {quoted(label)} must be from {LEAST_COST:g} to {1 / LEAST_COST:g}, "
                f"not {quoted(cost)}."
            )
        costs[finder.require(label, "--cost")] = float(cost)
    if len({finder.place(str(label)) for label in named}) < len(named):
        raise PolylogitError(f"--cost names one class twice, in {listed(named)}. Give it one number.")
    return tuple(costs)


def class_column(classes: Classes, places: Array) -> Array | Strings:
    """The classes at these places, as a column of integers or of text."""
    return (
        np.array(classes)[places] if isinstance(classes[0], int) else Strings(list(map(str, classes)), places)
    )
