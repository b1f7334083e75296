"""A column of numbers: in training's format, as programs write them, or in a spelling with one meaning."""

import datetime as dt
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polylogit.errors import quoted
from polylogit.schema.fields import CONSTANT, Field
from polylogit.schema.numbers import FLOAT32_MAX, CellError, number, too_large_error
from polylogit.schema.spelling import BOOLEANS, folded, visible
from polylogit.values.numerals import (
    CLOCK,
    PERCENT,
    SHORT_CLOCK,
    Numeral,
    is_currency_sign,
    is_same_unit,
    parse_numeral,
)

AMBIGUOUS_NUMBER = "ambiguous_number"
_CLOCKS = {CLOCK, SHORT_CLOCK}
_DAYS = "days"
_SECONDS_A_DAY = 86_400
_MAX_FRACTION = 2  # a column that passes this may hold percentage points, so 17.5% could be 17.5 there


@dataclass(frozen=True, kw_only=True)
class NumberField(Field):
    kind = "numeric"
    is_numeric = True

    # How training's file was written
    decimal: str = ""  # its decimal separator, if it is known to have had one
    grouped: bool | None = None  # with a decimal comma: whether it wrote 1.234 for a thousand, if known
    unit: str = ""  # what its numbers had before or after them
    flag: bool = False  # it had only 0 and 1, so false and true stand for those

    # How the input at hand is written
    stated_decimal: str = ""  # the only decimal separator, where that has been decided
    separators: frozenset[str] = frozenset(".,")  # the decimal separators that its other cells leave possible

    needs_unit: bool = False  # whether a number without the unit is refused, unless it is zero
    required: bool = False  # whether a missing value is refused

    @property
    def is_read(self) -> bool:
        return self.ignored in (None, CONSTANT)

    def read(self, cell: Any) -> float:
        """Return the number, or NaN for a missing one."""
        if isinstance(cell, str):
            value = self._read_string(cell)
        elif self.flag and isinstance(cell, bool | np.bool_):
            value = float(cell)
        elif isinstance(cell, dt.timedelta) and self.seconds_in_unit:
            value = cell.total_seconds() / self.seconds_in_unit
        elif isinstance(cell, dt.time):
            value = self._read_string(str(cell))
        else:
            value = self._check_percent_sign(number(cell))
        if self.required and math.isnan(value):
            problem = "the value is missing, and a model from another trainer cannot impute it"
            raise CellError(problem, "missing_value")
        return value

    def _read_string(self, cell: str) -> float:
        """Read a string among typed values. It must have a unit, or be named as a missing value."""
        text = visible(cell)
        if text in (self.missing.spellings or ()):
            return math.nan
        found = parse_numeral(text)
        if not (self.unit and found and found.unit):
            raise self._not_a_number(cell)
        return self._value_of(found, text)

    def parse(self, text: str) -> float | str | None:
        """Parse a text cell. A percentage that would be refused as a bare number stays text, for `read`."""
        if self.takes_plain_numbers and "_" not in text:
            try:
                value = float(text)
                if abs(value) <= FLOAT32_MAX:
                    return self._check_percent_sign(value) if self.unit else value
            except ValueError:
                pass
        text = visible(text)
        if text in self.missing.among_numbers:
            return None
        if self.flag and folded(text) in BOOLEANS:
            return BOOLEANS[folded(text)]
        found = parse_numeral(text)
        if found is None:
            raise self._not_a_number(text)
        value = self._value_of(found, text)
        if found.unit == PERCENT and self.lacks_percent_sign(value):
            return f"{100 * value:.15e}%"
        return self._check_percent_sign(value)

    # Decimal separators

    @cached_property
    def takes_plain_numbers(self) -> bool:
        return not self.needs_unit and self.decimal_beside(".") == "."

    def decimal_beside(self, written: str) -> str | None:
        """Return the decimal separator of an ambiguous number such as 1,234, or None if that is unknown.

        `written` is the one separator that the number has. The input's other cells can settle what training
        left open, but they never change what training's format means.
        """
        if self.stated_decimal:
            return self.stated_decimal
        if len(self.separators) == 1:
            [shown] = self.separators
            contradicts_training = written == self.decimal and shown != self.decimal
            return None if contradicts_training else shown
        if not self.separators:
            return None
        if written == self.decimal:
            return written
        if self.decimal == ",":
            if self.grouped is None:
                return None
            return "," if self.grouped else "."
        reaches_thousands = self.span is None or max(map(abs, self.span)) >= 1000
        return "." if written == "." or reaches_thousands else None

    def among_semicolons(self) -> "NumberField":
        """Return the field for a file with semicolons between its cells.

        Such files often write 1.234 for a thousand, so that is not a plain number unless training had it.
        """
        if not self.decimal:
            return replace(self, separators=frozenset())
        return replace(self, grouped=self.grouped or None)

    def _value_of(self, found: Numeral, text: str) -> float:
        values = found.values()
        if self.stated_decimal:
            value = values.get(self.stated_decimal)
        elif len(set(values.values())) == 1:
            value = next(iter(values.values()))
        elif separator := self.decimal_beside("," if "," in found.digits else "."):
            value = values[separator]
        else:
            problem = f"{quoted(text)} could have a decimal separator or a thousands separator"
            raise CellError(problem, AMBIGUOUS_NUMBER)
        if value is not None and self.unit == CLOCK and is_same_unit(found.unit, _DAYS):
            return value * _SECONDS_A_DAY  # as pandas writes durations that are all whole days
        if value is None or not self._takes_unit(found.unit, value):
            raise self._not_a_number(text)
        if found.unit != self.unit and found.unit in _CLOCKS:
            self._refuse_minutes(found.unit, value, text)
        if abs(value) > FLOAT32_MAX:
            raise too_large_error(quoted(text))
        return value

    # Units

    @property
    def seconds_in_unit(self) -> int | None:
        """What a typed duration is divided by. None if training's unit is of something else."""
        if is_same_unit(self.unit, _DAYS):
            return _SECONDS_A_DAY
        return 1 if self.unit in ("", *_CLOCKS) else None

    def _takes_unit(self, unit: str, value: float) -> bool:
        if not unit:
            return not self.needs_unit or value == 0
        if self.unit:
            is_clock = {unit, self.unit} <= _CLOCKS and not self.needs_unit
            return is_same_unit(unit, self.unit) or is_clock
        if unit == PERCENT:
            return self.span is not None and max(map(abs, self.span)) <= _MAX_FRACTION
        return is_currency_sign(unit)

    def _refuse_minutes(self, unit: str, seconds: float, text: str) -> None:
        """Refuse a time such as 25:30 if it fits training only as minutes and seconds."""
        alternative = seconds / 60 if unit == SHORT_CLOCK else seconds * 60
        if self._fits_only_as(alternative, seconds):
            problem = f"{quoted(text)} may be in minutes and seconds. Write it as training did: {self.unit}"
            raise CellError(problem, "ambiguous_unit")

    def lacks_percent_sign(self, values: Any) -> Any:
        """Tell which numbers are far outside training's range, but would fit it as percentages."""
        if self.unit != PERCENT:
            return False
        return self._fits_only_as(values / 100, values)

    def _fits_only_as(self, alternative: Any, value: Any) -> Any:
        """Whether the value, but not the alternative, is outside training's range by over its width."""
        if self.span is None:
            return False
        middle = sum(self.span) / 2
        reach = 1.5 * (self.span[1] - self.span[0])
        return (abs(value - middle) > reach) & (abs(alternative - middle) <= reach)

    def _check_percent_sign(self, value: float) -> float:
        """Return the value, unless it seems to be a percentage without its sign."""
        if self.lacks_percent_sign(value) and value not in self.missing.numbers:
            problem = (
                f"a bare {value:g} is {100 * value:,g}%, far outside training's range. "
                f"Write {value:g}% or {value / 100:g}"
            )
            raise CellError(problem, "ambiguous_unit")
        return value

    def _not_a_number(self, text: str) -> CellError:
        expected = f"a number in {quoted(self.unit)}" if self.unit else "a number"
        if self.stated_decimal == ",":
            expected += " with a decimal comma"
        return CellError(f"expected {expected}, got {quoted(text)}", "not_a_number")


def with_separators(fields: Mapping[str, NumberField], proven: Mapping[str, set[str]]) -> dict[str, Field]:
    """Return the fields for columns whose cells have `proven` these decimal separators.

    A column with no proof of its own follows the others, unless they disagree or did so in training.
    """
    everywhere: Collection[str] = set().union(*proven.values())
    training_had_both = {field.decimal for field in fields.values()} >= {".", ","}
    if len(everywhere) > 1 or training_had_both:
        everywhere = ()
    settled: dict[str, Field] = {}
    for key, field in fields.items():
        separators = proven.get(key) or everywhere
        if not separators:
            settled[key] = field
        elif len(separators) == 1:
            settled[key] = replace(field, separators=frozenset(separators))
        else:  # the column has both, so neither can be assumed
            settled[key] = replace(field, separators=frozenset())
    return settled
