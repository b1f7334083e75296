"""Labels as written, and the classes that they name."""

import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from polylogit.errors import MessagePart, Option, PolylogitError, listed, quoted
from polylogit.schema.decision import MIN_COST, Costs
from polylogit.schema.spelling import BOOLEANS, LevelSpellings, Spellings, folded, normalised, visible
from polylogit.values.missing import USUAL
from polylogit.values.table import Array, Strings

Label = bool | int | float | str
Classes = list[bool] | list[int] | list[float] | list[str]

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_MAX_KEY_LENGTH = 200
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_BOOLEANS = {"false": False, "true": True}
_COST = Option("cost")


def classes_of(labels: Collection[str], label_type: type | None = None) -> Classes:
    """The classes that these distinct labels name, sorted. `label_type` is their type in the input, if any.

    Labels with no type, or that do not fit it, are integers if all are plain ones, and otherwise text.
    """
    if label_type is bool and all(label in _BOOLEANS for label in labels):
        return sorted(_BOOLEANS[label] for label in labels)
    if label_type is float and (numbers := _numeric_classes(labels)):
        return numbers
    if label_type is not str and all(map(_INTEGER.fullmatch, labels)):
        return sorted(set(map(int, labels)))
    return sorted(labels)


def _numeric_classes(labels: Collection[str]) -> list[int] | list[float] | None:
    """Integers if all are whole, and otherwise floats. None unless each has a finite float of its own."""
    if not all(map(_FLOAT.fullmatch, labels)):
        return None
    values = set(map(Decimal, labels))
    if all(abs(value) < 2**63 and value == int(value) for value in values):
        return sorted(map(int, values))
    floats = set(map(float, values))
    if len(floats) < len(values) or not all(map(math.isfinite, floats)):
        return None
    return sorted(floats)


def plain_classes(classes: Array) -> Classes:
    """scikit-learn's `classes_`, as a model file holds them. It takes no fractions, so a float is whole."""
    if classes.dtype == bool:
        return [bool(label) for label in classes]
    if all(isinstance(label, int | float) for label in classes.tolist()):
        return [int(label) for label in classes]
    return [str(label) for label in classes]


def class_name(label: Label) -> str:
    """A class where only text will do, as in a column's name. A boolean is spelled as in JSON and CSV."""
    if isinstance(label, bool):
        return "true" if label else "false"
    return str(label)


def label_key(label: str) -> str:
    """What `Spam`, `spam` and `spam.` share. Case tells short codes apart, as `a` and `A`, and `None` too."""
    text = visible(label)
    if len(text) > _MAX_KEY_LENGTH or text in USUAL.among_numbers:
        return f" {text}"
    text = normalised("NFKC", text).rstrip(".,;") or text
    is_word = len(text) > 2 or text.casefold() in BOOLEANS
    return folded(text) if is_word else text


class ClassFinder:
    """Finds a label's class as written, or else the only one that it is another spelling of."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._spellings = LevelSpellings((str(label), place) for place, label in enumerate(classes))
        self._by_key = Spellings(self._spellings.exact.items(), [label_key])
        self._floats = {label: place for place, label in enumerate(classes) if isinstance(label, float)}

    def __len__(self) -> int:
        return len(self._classes)

    def place(self, label: str) -> int:
        """The label's place among the classes, or -1."""
        if self._floats and _FLOAT.fullmatch(label.strip()):
            return self._floats.get(float(label), -1)
        found = self._spellings.get(label)
        if found is None:
            found = self._by_key.get_loosely(label)
        return -1 if found is None else found

    def places(self, labels: Strings) -> Array:
        """Each row's place among the classes: -1 where its label is unknown or missing."""
        return np.array([*map(self.place, labels.levels), -1], np.int32)[labels.codes]

    index = place
    indices = places

    def require(self, label: object, option: MessagePart) -> int:
        """The place of the class that an option names."""
        if (place := self.place(str(label))) < 0:
            problem = f": there is no class {quoted(label)}. The classes are {self}."
            raise PolylogitError(option, problem, code="unknown_class")
        return place

    def __str__(self) -> str:
        return listed(self._classes)


def costs_of(classes: Classes, named: Mapping[Any, float] | None) -> Costs | None:
    """From the costs of some classes, by name. Any other's is 1."""
    if not isinstance(named, Mapping | None):
        raise PolylogitError(_COST, f" is a dict from a class to a number, not {quoted(named)}.")
    if not named:
        return None
    finder = ClassFinder(classes)
    costs = [1.0] * len(classes)
    for label, cost in named.items():
        if not (isinstance(cost, Real) and MIN_COST <= float(cost) <= 1 / MIN_COST):
            raise PolylogitError(
                f"The cost of {quoted(label)} must be from {MIN_COST:g} to {1 / MIN_COST:g}, "
                f"not {quoted(cost)}."
            )
        costs[finder.require(label, _COST)] = float(cost)
    if len({finder.place(str(label)) for label in named}) < len(named):
        raise PolylogitError(_COST, f" names one class twice, in {listed(named)}. Give it one number.")
    return tuple(costs)


def class_column(classes: Classes, places: Array) -> Array | Strings:
    """The classes at these places, as a column of their own type."""
    if isinstance(classes[0], str):
        return Strings(list(map(str, classes)), places)
    values: Array = np.array(classes)[places]
    return values
