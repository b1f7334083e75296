"""The kinds of value that a model takes. Each field says what one of its cells may be, and what it means.

`parse` is the one parser of text cells, for files, frames and CSV bodies. `read` takes Python's values.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import orjson

from polylogit.errors import quoted
from polylogit.schema.numbers import CellError, all_plain, is_missing, number
from polylogit.schema.spelling import LevelSpellings, visible
from polylogit.values.missing import USUAL, Missing
from polylogit.values.numerals import parse_vector

CONSTANT = "constant"  # one of the reasons to ignore a column
MISSING, UNSEEN = -1, -2  # in place of a level's code

_SHOWN_AS_TEXT = {"Interval", "Period"}  # pandas' types, by name, since it need not be installed


@dataclass(frozen=True, kw_only=True)
class Field:
    kind: ClassVar[str]
    is_numeric: ClassVar[bool] = False  # whether a tensor holds it as numbers, and not as text
    holds_list: ClassVar[bool] = False  # whether a cell is a list of `size` values

    name: str
    ignored: str | None = None  # why the model does not use it
    example: Any = None  # a typical value
    missing: Missing = USUAL
    size: int = 1  # how many values a cell holds
    span: tuple[float, float] | None = None  # of a number or a date: training's least and greatest
    monotone: str | None = None  # of a number or a date: "increasing" or "decreasing", if it is constrained

    @property
    def is_read(self) -> bool:
        """Whether its cells are looked at. Those of an identifier, say, may hold anything."""
        return self.ignored is None

    def read(self, cell: Any) -> Any:
        """What a Python value means here. A wrong one is a CellError."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """The Python value that a text cell stands for. A wrong or ambiguous one is a CellError."""
        return text

    def beside(self, cells: Sequence[str]) -> "Field":
        """The field for a column that holds these cells, which may show how an ambiguous one is meant."""
        return self


@dataclass(frozen=True, kw_only=True)
class VectorField(Field):
    """A list of numbers of one length, such as an embedding."""

    kind = "vector"
    holds_list = True
    is_numeric = True

    def read(self, cell: Any) -> list[float]:
        if is_missing(cell) or (isinstance(cell, str) and cell in (self.missing.stated or ())):
            return [math.nan] * self.size
        if not is_list(cell) or len(cell) != self.size:
            found = f"a list of {len(cell)}" if is_list(cell) else quoted(cell)
            raise CellError(f"expected a list of {self.size} numbers, got {found}", "not_a_vector")
        values: list[float] = []
        try:
            values.extend(map(number, cell))
        except CellError as error:
            raise CellError(f"item {len(values)}: {error}", error.code) from None
        return values

    def parse(self, text: str) -> list[float] | None:
        text = text.strip()
        if text in self.missing.among_numbers:
            return None
        try:
            cell = orjson.loads(text)
        except orjson.JSONDecodeError:
            cell = parse_vector(text)
        if not isinstance(cell, list):
            return self.read(text)
        return cell if len(cell) == self.size and all_plain(cell) else self.read(cell)


@dataclass(frozen=True, kw_only=True)
class CategoryField(Field):
    """A level's code is its place in `levels`. The `rare` ones share the code after those."""

    kind = "categorical"

    levels: Sequence[str] = ()
    rare: Sequence[str] = ()

    def read(self, cell: Any) -> int:
        """The level's code, MISSING or UNSEEN."""
        text = self.spell(cell)
        if is_missing_text(text, self.missing):
            return MISSING
        code = (self._spellings if isinstance(cell, str) else self._numbers).get(text)
        return UNSEEN if code is None else code

    def read_loosely(self, text: str) -> int:
        """The code of a cell that differs from this text in letter case, and is no level as it stands."""
        code = self._spellings.get_loosely(text)
        return UNSEEN if code is None else code

    def spell(self, cell: Any) -> str:
        """The cell as a CSV file would have it.

        A number or a boolean is taken only where some level looks like one. Anywhere else it is more likely
        to be in the wrong column than to be a new level.
        """
        value = cell.item() if isinstance(cell, np.generic) else cell
        if isinstance(value, str):
            return value
        if type(value).__name__ in _SHOWN_AS_TEXT:
            return str(value)
        if is_missing(value) or (type(value) in (int, float) and value in self.missing.numbers):
            return ""
        if isinstance(value, bool):
            is_taken = self._spellings.takes_booleans
        else:
            is_number = isinstance(value, int | float | Decimal) and value not in (math.inf, -math.inf)
            is_taken = self._spellings.takes_numbers and is_number
        if is_taken:
            return str(value).removesuffix(".0")
        raise CellError(f"expected a string, got {quoted(value)}", "not_a_string")

    @cached_property
    def codes(self) -> dict[object, int]:
        """What `read` gives for the cells that are usually sent. None of them is UNSEEN."""
        codes: dict[object, int] = {}
        levels = [*self.levels, *self.rare]
        integers = [int(level) for level in levels if level.isdecimal() and len(level) < 20]
        # The commonest cells go first, since those are then found with no collision.
        for cell in [
            *levels,
            *(integer for integer in integers if integer > 1),
            None,
            *self.missing.among_strings,
        ]:
            with suppress(CellError):
                codes[cell] = self.read(cell)
        for boolean in (False, True):  # to a dictionary, these are the keys 0 and 1
            with suppress(CellError):
                if self.read(boolean) == self.read(int(boolean)):
                    codes[boolean] = self.read(boolean)
        return {cell: code for cell, code in codes.items() if code != UNSEEN}

    @cached_property
    def _spellings(self) -> LevelSpellings[int]:
        entries = [(level, code) for code, level in enumerate(self.levels)]
        entries += [(level, len(self.levels)) for level in self.rare]
        return LevelSpellings(entries, by_value=False)

    @cached_property
    def _numbers(self) -> LevelSpellings[int]:
        """A typed number has lost how it was written, so 2.5 is the level `2.50`."""
        return LevelSpellings(self._spellings.exact.items())


@dataclass(frozen=True, kw_only=True)
class TextField(Field):
    kind = "text"

    def read(self, cell: Any) -> str:
        """A missing text is empty, and a list of words is those words."""
        if isinstance(cell, str):
            return "" if cell.strip() in self.missing.among_strings else cell
        if is_missing(cell):
            return ""
        if is_list(cell) and all(isinstance(word, str) for word in cell):
            return " ".join(cell)
        raise CellError(f"expected a string, got {quoted(cell)}", "not_a_string")


@dataclass(frozen=True, kw_only=True)
class StringField(TextField):
    """A string that another trainer's graph takes as it is."""

    kind = "string"

    known: Sequence[str] = ()  # the graph's categories. NA may be one, and so may " a".

    def read(self, cell: Any) -> str:
        if isinstance(cell, str):
            found = self._spellings.get(cell, self._spellings.get(cell.strip()))
            if found is not None:
                return found
        return super().read(cell)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The cells of a file or a frame come without the spaces around them."""
        return {text.strip(): text for text in self.known} | {text: text for text in self.known}


def is_missing_text(text: str, missing: Missing) -> bool:
    text = visible(text) if len(text) < 20 else text.strip()  # folding accents is slow
    return text in missing.among_strings or missing.has_number(text)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
