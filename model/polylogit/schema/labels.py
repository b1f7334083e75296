"""Labels as written, and the classes that they name."""

import math
import re
from collections.abc import Collection
from decimal import Decimal

import numpy as np

from polylogit.errors import MessagePart, PolylogitError, listed, quoted
from polylogit.schema.spelling import BOOLEANS, LevelSpellings, Spellings, folded, normalised, visible
from polylogit.values.missing import USUAL
from polylogit.values.table import Array, Strings

Label = bool | int | float | str
Classes = list[bool] | list[int] | list[float] | list[str]

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_MAX_KEY_LENGTH = 200
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_BOOLEANS = {"false": False, "true": True}


def classes_of(labels: Collection[str], label_type: type | None = None) -> Classes:
    """Return the sorted classes that these distinct labels name.

    `label_type` is their type in the input, if they had one. Labels with no type, or that do not fit it, are
    integers if all are plain ones, and otherwise text.
    """
    if label_type is bool and all(label in _BOOLEANS for label in labels):
        return sorted(_BOOLEANS[label] for label in labels)
    if label_type is float and (numbers := _numeric_classes(labels)):
        return numbers
    if label_type is not str and all(map(_INTEGER.fullmatch, labels)):
        return sorted(set(map(int, labels)))
    return sorted(labels)


def _numeric_classes(labels: Collection[str]) -> list[int] | list[float] | None:
    """Return integers if all are whole, or else floats. None unless each has its own finite float."""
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
    """Convert scikit-learn's `classes_` for a model file. It takes no fractions, so a float is whole."""
    if classes.dtype == bool:
        return [bool(label) for label in classes]
    if all(isinstance(label, int | float) for label in classes.tolist()):
        return [int(label) for label in classes]
    return [str(label) for label in classes]


def class_name(label: Label) -> str:
    """Write a class as text, as for a column's name. A boolean is spelled as in JSON and CSV."""
    if isinstance(label, bool):
        return "true" if label else "false"
    return str(label)


def label_key(label: str) -> str:
    """Return the key that `Spam`, `spam` and `spam.` share.

    Letter case still tells short codes apart, such as `a` and `A`, and words for a missing value, such as
    `None`.
    """
    text = visible(label)
    if len(text) > _MAX_KEY_LENGTH or text in USUAL.among_numbers:
        return f" {text}"
    text = normalised("NFKC", text).rstrip(".,;") or text
    is_word = len(text) > 2 or text.casefold() in BOOLEANS
    return folded(text) if is_word else text


class ClassFinder:
    """Finds the class that a label names exactly, or else the only class that it is another spelling of."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._spellings = LevelSpellings((str(label), index) for index, label in enumerate(classes))
        self._by_key = Spellings(self._spellings.exact.items(), [label_key])
        self._floats = {label: index for index, label in enumerate(classes) if isinstance(label, float)}

    def __len__(self) -> int:
        return len(self._classes)

    def index(self, label: str) -> int:
        """Return the label's index among the classes, or -1."""
        if self._floats and _FLOAT.fullmatch(label.strip()):
            return self._floats.get(float(label), -1)
        found = self._spellings.get(label)
        if found is None:
            found = self._by_key.get_loosely(label)
        return -1 if found is None else found

    def indices(self, labels: Strings) -> Array:
        """Return each row's index among the classes, or -1 where its label is unknown or missing."""
        by_code = np.array([*map(self.index, labels.levels), -1], np.int32)  # the last is for the code -1
        return by_code[labels.codes]

    def require(self, label: object, option: MessagePart) -> int:
        """Return the index of the class that an option names, or refuse the option."""
        if (index := self.index(str(label))) < 0:
            problem = f": there is no class {quoted(label)}. The classes are {self}."
            raise PolylogitError(option, problem, code="unknown_class")
        return index

    def __str__(self) -> str:
        return listed(self._classes)


def class_column(classes: Classes, indices: Array) -> Array | Strings:
    """Return the classes at these indices, as a column of their own type."""
    if isinstance(classes[0], str):
        return Strings(list(map(str, classes)), indices)
    values: Array = np.array(classes)[indices]
    return values
