"""The kinds of value that a model takes. Each field says what one of its cells may be, and what it means."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import orjson

from polylogit.dates import ISO, parse_date
from polylogit.errors import quoted
from polylogit.missing import USUAL, Missing
from polylogit.numerals import parse_number, parse_vector, quantity
from polylogit.schema.numbers import CellError, is_missing, number
from polylogit.schema.spelling import TRUTHS, LevelSpellings, folded
from polylogit.table import CellType

CONSTANT = "constant"  # one of the reasons to ignore a column
MISSING, UNSEEN = -1, -2  # in place of a level's code

_EPOCH = dt.datetime(1970, 1, 1)
_DAY = dt.timedelta(days=1)
_SHORT_WHOLE = re.compile("0|[1-9][0-9]{0,14}")  # which a float holds with every digit


@dataclass(frozen=True, kw_only=True)
class Field:
    kind: ClassVar[str]
    cell_type: ClassVar[CellType | None] = None  # how a file's column is read for it
    is_numeric: ClassVar[bool] = False  # whether a tensor holds it as numbers, and not as text
    holds_list: ClassVar[bool] = False  # whether a cell is a list of `size` values

    name: str
    ignored: str | None = None  # why the model does not use it
    example: Any = None  # a typical value
    format: str | None = None  # how training wrote it, for an input that leaves that open
    unit: str = ""  # of a number: what training's had before or after them
    missing: Missing = USUAL
    flag: bool = False  # of a number: training had only 0 and 1, so false and true stand for those
    size: int = 1  # how many values a cell holds

    @property
    def is_read(self) -> bool:
        """Whether its cells are looked at. Those of an identifier, say, may hold anything."""
        return self.ignored is None

    def read(self, cell: Any) -> Any:
        """What a Python value means here. A wrong one is a CellError."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """The Python value that a CSV cell stands for. Text that is wrong is left for `read` to refuse."""
        return text


@dataclass(frozen=True, kw_only=True)
class NumberField(Field):
    kind = "numeric"
    cell_type = "number"
    is_numeric = True

    required: bool = False  # whether a missing value is refused

    @property
    def is_read(self) -> bool:
        return self.ignored in (None, CONSTANT)

    def read(self, cell: Any) -> float:
        """NaN is missing."""
        if self.flag and isinstance(cell, bool | np.bool_):
            return float(cell)
        value = number(self._from_text(cell) if isinstance(cell, str) else cell)
        if self.required and math.isnan(value):
            raise CellError("the value is missing, and a model from another trainer cannot impute it")
        return value

    def _from_text(self, cell: str) -> float | str | None:
        """A string is taken only as training's file had it: with its unit, or for a missing value."""
        text = cell.strip()
        if text in (self.missing.stated or ()):
            return None
        if self.unit and (found := quantity(text)) and found.unit:
            value = parse_number(text, self.format or ".", self.unit)
            return cell if value is None else value
        return cell

    def parse(self, text: str) -> float | str | None:
        """Only as programs write numbers. What 1,125 means depends on the cells around it."""
        if not self.is_read and not _SHORT_WHOLE.fullmatch(text):
            return text  # an ID such as 007 is logged as it was sent
        try:
            return text if "_" in text else float(text)
        except ValueError:
            pass
        if text.strip() in self.missing.among_numbers:
            return None
        return TRUTHS.get(folded(text), text) if self.flag else text


@dataclass(frozen=True, kw_only=True)
class DateField(Field):
    kind = "date"
    cell_type = "date"

    def read(self, cell: Any) -> float:
        """Days since 1970 in UTC, or NaN."""
        value = cell.astype("datetime64[us]").item() if isinstance(cell, np.datetime64) else cell
        if type(value) is int and abs(value) < 2**63 and self.format != ISO:  # as %Y%m%d is typed
            value = str(value)
        if isinstance(value, str):
            if value.strip() in self.missing.among_numbers:
                return math.nan
            value = parse_date(value.strip(), self.format or ISO) or value
        elif is_missing(value):
            return math.nan
        if isinstance(value, dt.datetime):
            with suppress(OverflowError):
                moment = value.astimezone(dt.UTC).replace(tzinfo=None) if value.tzinfo else value
                return (moment - _EPOCH) / _DAY
        elif isinstance(value, dt.date):
            return (value - _EPOCH.date()) / _DAY
        raise CellError(f"expected a date such as {self.example!r}, got {quoted(value)}")


@dataclass(frozen=True, kw_only=True)
class VectorField(Field):
    """A list of numbers of one length, such as an embedding."""

    kind = "vector"
    cell_type = "vector"
    holds_list = True
    is_numeric = True

    def read(self, cell: Any) -> list[float]:
        if is_missing(cell) or (isinstance(cell, str) and cell in (self.missing.stated or ())):
            return [math.nan] * self.size
        if not is_list(cell) or len(cell) != self.size:
            found = f"a list of {len(cell)}" if is_list(cell) else quoted(cell)
            raise CellError(f"expected a list of {self.size} numbers, got {found}")
        values: list[float] = []
        try:
            values.extend(map(number, cell))
        except CellError as error:
            raise CellError(f"item {len(values)}: {error}") from None
        return values

    def parse(self, text: str) -> Any:
        text = text.strip()
        if text in self.missing.among_numbers:
            return None
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            return parse_vector(text) or text


@dataclass(frozen=True, kw_only=True)
class CategoryField(Field):
    """A level's code is its place in `levels`. The `rare` ones share the code after those."""

    kind = "categorical"
    cell_type = "string"

    levels: Sequence[str] = ()
    rare: Sequence[str] = ()

    def read(self, cell: Any) -> int:
        """The level's code, MISSING or UNSEEN."""
        text = self.spell(cell)
        if text.strip() in self.missing.among_strings or self.missing.has_number(text.strip()):
            return MISSING
        code = self._spellings.get(text)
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
        if is_missing(value) or (type(value) in (int, float) and value in self.missing.numbers):
            return ""
        if isinstance(value, bool):
            is_taken = self._spellings.takes_booleans
        else:
            is_number = isinstance(value, int | float | Decimal) and value not in (math.inf, -math.inf)
            is_taken = self._spellings.takes_numbers and is_number
        if is_taken:
            return str(value).removesuffix(".0")
        raise CellError(f"expected a string, got {quoted(value)}")

    @cached_property
    def codes(self) -> dict[object, int]:
        """What `read` gives for the cells that are usually sent. None of them is UNSEEN."""
        codes: dict[object, int] = {}
        levels = [*self.levels, *self.rare]
        integers = [int(level) for level in levels if level.isdecimal() and len(level) < 20]
        for cell in [
            None,
            *self.missing.among_strings,
            *levels,
            *(integer for integer in integers if integer > 1),
        ]:
            with suppress(CellError):
                codes[cell] = self.read(cell)
        for truth in (False, True):  # to a dictionary, these are the keys 0 and 1
            with suppress(CellError):
                if self.read(truth) == self.read(int(truth)):
                    codes[truth] = self.read(truth)
        return {cell: code for cell, code in codes.items() if code != UNSEEN}

    @cached_property
    def _spellings(self) -> LevelSpellings[int]:
        entries = [(level, code) for code, level in enumerate(self.levels)]
        return LevelSpellings(entries + [(level, len(self.levels)) for level in self.rare])


@dataclass(frozen=True, kw_only=True)
class TextField(Field):
    kind = "text"
    cell_type: ClassVar[CellType] = "string"

    def read(self, cell: Any) -> str:
        """A missing text is empty."""
        if isinstance(cell, str):
            return "" if cell.strip() in self.missing.among_strings else cell
        if is_missing(cell):
            return ""
        raise CellError(f"expected a string, got {quoted(cell)}")


@dataclass(frozen=True, kw_only=True)
class StringField(TextField):
    """A string that another trainer's graph takes as it is."""

    kind = "string"
    cell_type = "verbatim"  # which leaves it to `read` what is missing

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


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
