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

# These stand in place of a level's code.
MISSING = -1
UNSEEN = -2

_SHOWN_AS_TEXT = {"Interval", "Period"}  # pandas' types, by name, since it need not be installed


@dataclass(frozen=True, kw_only=True)
class Field:
    """One input of a model, as callers see it: its name, and what a cell of it may be."""

    kind: ClassVar[str]
    is_numeric: ClassVar[bool] = False  # whether a tensor holds it as numbers, and not as text
    holds_list: ClassVar[bool] = False  # whether a cell is a list of `size` values

    name: str
    ignored: str | None = None  # why the model does not use it
    example: Any = None  # a typical value
    missing: Missing = USUAL
    size: int = 1  # how many values a cell holds
    span: tuple[float, float] | None = None  # of a number or a date: training's minimum and maximum
    monotone: str | None = None  # of a number or a date: "increasing" or "decreasing", if it is constrained

    @property
    def is_read(self) -> bool:
        """Whether its cells are looked at. Those of an identifier, say, may hold anything."""
        return self.ignored is None

    def read(self, cell: Any) -> Any:
        """Convert a Python value to what the model takes. A wrong one is a CellError."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """Convert a text cell to a Python value. A wrong or ambiguous one is a CellError."""
        return text

    def in_context(self, cells: Sequence[str]) -> "Field":
        """Return the field for a column with these cells, which may show how an ambiguous one is meant."""
        return self


@dataclass(frozen=True, kw_only=True)
class VectorField(Field):
    """A list of numbers of one length, such as an embedding."""

    kind = "vector"
    holds_list = True
    is_numeric = True

    def read(self, cell: Any) -> list[float]:
        is_named_missing = isinstance(cell, str) and cell in (self.missing.spellings or ())
        if is_named_missing or is_missing(cell):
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
        if len(cell) == self.size and all_plain(cell):
            return cell
        return self.read(cell)


@dataclass(frozen=True, kw_only=True)
class CategoryField(Field):
    """A level's code is its index in `levels`. The `rare` ones share the code after those."""

    kind = "categorical"

    levels: Sequence[str] = ()
    rare: Sequence[str] = ()

    def read(self, cell: Any) -> int:
        """Return the level's code, MISSING or UNSEEN."""
        text = self.spell(cell)
        if is_missing_text(text, self.missing):
            return MISSING
        spellings = self._spellings if isinstance(cell, str) else self._numeric_spellings
        code = spellings.get(text)
        return UNSEEN if code is None else code

    def read_loosely(self, text: str) -> int:
        """Return the code of a cell that is not a level itself, but this text in another letter case."""
        code = self._spellings.get_loosely(text)
        return UNSEEN if code is None else code

    def spell(self, cell: Any) -> str:
        """Write the cell as a CSV file would have it.

        A number or a boolean is accepted only where some level looks like one. Anywhere else it is more
        likely to be in the wrong column than to be a new level.
        """
        value = cell.item() if isinstance(cell, np.generic) else cell
        if isinstance(value, str):
            return value
        if type(value).__name__ in _SHOWN_AS_TEXT:
            return str(value)
        if is_missing(value) or (type(value) in (int, float) and value in self.missing.numbers):
            return ""
        if isinstance(value, bool):
            is_accepted = self._spellings.takes_booleans
        else:
            is_number = isinstance(value, int | float | Decimal) and value not in (math.inf, -math.inf)
            is_accepted = self._spellings.takes_numbers and is_number
        if is_accepted:
            return str(value).removesuffix(".0")
        raise CellError(f"expected a string, got {quoted(value)}", "not_a_string")

    @cached_property
    def codes(self) -> dict[object, int]:
        """What `read` gives for the cells that are usually sent. None of them is UNSEEN."""
        codes: dict[object, int] = {}
        levels = [*self.levels, *self.rare]
        integers = [int(level) for level in levels if level.isdecimal() and len(level) < 20]
        integers = [integer for integer in integers if integer > 1]  # 0 and 1 are booleans too: see below
        # The commonest cells go first, since those are then found with no collision.
        for cell in [*levels, *integers, None, *self.missing.among_strings]:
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
    def _numeric_spellings(self) -> LevelSpellings[int]:
        """The levels by value. A typed number has lost how it was written, so 2.5 is the level `2.50`."""
        return LevelSpellings(self._spellings.exact.items())


@dataclass(frozen=True, kw_only=True)
class TextField(Field):
    kind = "text"

    def read(self, cell: Any) -> str:
        """Return the text. A missing one is empty, and a list of words is joined."""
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
            found = self._spellings.get(cell)
            if found is None:
                found = self._spellings.get(cell.strip())
            if found is not None:
                return found
        return super().read(cell)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The known strings, also without outer spaces, which a file's or a frame's cells have lost."""
        return {text.strip(): text for text in self.known} | {text: text for text in self.known}


def is_missing_text(text: str, missing: Missing) -> bool:
    text = visible(text) if len(text) < 20 else text.strip()  # folding accents is slow
    return text in missing.among_strings or missing.has_number(text)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
