"""A column of dates: in training's format, in ISO 8601, or in a spelling with one meaning."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polylogit.errors import quoted
from polylogit.schema.fields import Field
from polylogit.schema.numbers import CellError, is_missing
from polylogit.schema.spelling import visible
from polylogit.values.dates import (
    ISO,
    RIVAL_ORDERS,
    STRPTIME_FIRST_YEAR,
    date_formats,
    has_time,
    order_of,
    parse_date,
    resembles_iso,
    year_of,
)

AMBIGUOUS_DATE = "ambiguous_date"
_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)
_DAY = dt.timedelta(days=1)
_NUMERIC_ORDERS = frozenset({"dmy", "mdy", "ymd"})
# ISO 8601 as programs write it. `fromisoformat` takes more than this, some of which `parse` refuses.
# Counted repeats and `?` would make it much slower.
_PLAIN_ISO = re.compile(
    r"[12]\d\d\d-\d\d-\d\d(?:[T ](?!24)\d\d:\d\d:\d\d(?:\.\d{1,9}|)(?:Z|[-+]\d\d:\d\d|)|)", re.ASCII
)


@dataclass(frozen=True, kw_only=True)
class DateField(Field):
    kind = "date"

    # How training's file was written
    format: str = ISO
    first_year: int | None = None  # of the century window for years of two digits, if it had such
    utc_offset: int | None = 0  # in minutes, of a time that gives none. None if training's times had several

    # How the input at hand is written
    stated_format: str | None = None
    order: str | None = None  # such as "dmy", where an option or its other cells say so

    def read(self, cell: Any) -> float:
        """Return days since 1970 in UTC, or NaN for a missing date."""
        elapsed = self._read_plain_iso(cell)
        if elapsed is None:
            moment = self._moment(cell)
            if moment is None:
                return math.nan
            elapsed = self.in_utc(moment) - _EPOCH
        if elapsed.days in self.missing.days:
            return math.nan
        return elapsed / _DAY

    def _read_plain_iso(self, cell: Any) -> dt.timedelta | None:
        """Return the time since 1970, if the cell is plain ISO 8601. This is far faster than `parse`."""
        if type(cell) is not str or not self._takes_plain_iso or not _PLAIN_ISO.fullmatch(cell):
            return None
        if cell in self.missing.among_numbers:
            return None
        try:
            moment = dt.datetime.fromisoformat(cell)
        except ValueError:
            return None
        if moment.tzinfo:
            return moment - _UTC_EPOCH
        if self.utc_offset != 0:
            moment = self.in_utc(moment)
        return moment - _EPOCH

    def _moment(self, cell: Any) -> dt.datetime | None:
        if isinstance(cell, str):
            return self.parse(cell)
        if isinstance(cell, np.datetime64):  # NumPy has no time zones, and holds UTC
            cell = cell.astype("datetime64[us]").item()
            if isinstance(cell, dt.datetime):
                return cell.replace(tzinfo=dt.UTC)
        if is_missing(cell):
            return None
        if isinstance(cell, dt.datetime):
            return cell
        if isinstance(cell, dt.date):
            return dt.datetime.combine(cell, dt.time())
        is_typed_format = type(cell) is int and abs(cell) < 2**63 and self.format != ISO  # as %Y%m%d is
        if is_typed_format or type(cell).__name__ == "Period":
            return self.parse(str(cell))
        raise self._not_a_date(cell)

    def in_utc(self, moment: dt.datetime) -> dt.datetime:
        """Convert a moment to UTC, and drop its time zone."""
        offset = moment.utcoffset()
        if offset is None:
            if self.utc_offset is None and moment.time() != dt.time():
                problem = f"{moment.isoformat()} needs an offset from UTC, since training's times had several"
                raise CellError(problem, "ambiguous_time_zone")
            if not self.utc_offset:
                return moment
            offset = dt.timedelta(minutes=self.utc_offset)
        try:
            return moment.replace(tzinfo=None) - offset
        except OverflowError:
            raise self._not_a_date(moment.isoformat()) from None

    def parse(self, text: str) -> dt.datetime | None:
        """Parse a text cell. The result has an offset from UTC only if the text gives one."""
        text = visible(text)
        if text in self.missing.among_numbers:
            return None
        moment = self._parse(text)
        if self.utc_offset != 0 or moment.tzinfo:
            self.in_utc(moment)  # which refuses it, if it cannot be converted
        return moment

    def _parse(self, text: str) -> dt.datetime:
        for pattern in self.formats:
            if moment := parse_date(text, pattern, self._first_year):
                return moment
        moments = {parse_date(text, pattern, self._first_year) for pattern in self._other_formats(text)}
        if len(moments) > 1:
            problem = f"{quoted(text)} could have its day, month and year in more than one order"
            raise CellError(problem, AMBIGUOUS_DATE)
        moment = next(iter(moments), None)
        if moment is None:
            raise self._not_a_date(text)
        return moment

    def in_context(self, cells: Sequence[str]) -> "DateField":
        """Settle the order, if training did not: 04/23/2024 shows that 04/05/2024 has the month first."""
        if self._order:
            return self
        orders = set(_NUMERIC_ORDERS)
        for text in map(visible, cells):
            if not parse_date(text, self.format):
                possible = _NUMERIC_ORDERS.intersection(map(order_of, date_formats(text)))
                if possible:
                    orders &= possible
        if len(orders) == 1:
            return replace(self, order=orders.pop())
        return self

    @cached_property
    def formats(self) -> list[str]:
        """The formats that are tried first. ISO 8601 fits each of them, unless the format resembles that."""
        if self.stated_format and resembles_iso(self.stated_format):
            return [self.stated_format]
        formats = [self.stated_format] if self.stated_format else []
        if order_of(self.format) == RIVAL_ORDERS.get(self._order or ""):
            formats.append(ISO)  # training's format would swap this input's days and months
        else:
            formats.append(self.format)
        return formats

    @cached_property
    def _takes_plain_iso(self) -> bool:
        """Whether the first format can give ISO 8601 no other meaning."""
        return not has_time(self.formats[0]) and not resembles_iso(self.formats[0])

    @cached_property
    def _order(self) -> str | None:
        """`dmy` or `mdy`, if the input, an option or training says which of those it is."""
        if self.order:
            return self.order
        for pattern in (self.stated_format or ISO, self.format):
            if order_of(pattern) in RIVAL_ORDERS:
                return order_of(pattern)
        return None

    def _other_formats(self, text: str) -> list[str]:
        """Return the formats to try for a cell that fits none of `formats`.

        A date with its day and month swapped is refused, since the input's ambiguous dates would then be
        misread.
        """
        patterns = date_formats(text)
        spans_a_century = self.span is not None and self.span[1] - self.span[0] > 99 * 365
        if self.first_year is None and spans_a_century:
            patterns = [pattern for pattern in patterns if "%y" not in pattern]
        by_order = {order_of(pattern): pattern for pattern in patterns}
        has_dots = any(pattern.startswith(("%d.%m", "%m.%d")) for pattern in patterns)
        order = self._order or ("dmy" if has_dots else "")
        for usual in (order, "dby"):  # 21-Oct-23 has its year last
            if usual in by_order:
                return [by_order[usual]]
        if RIVAL_ORDERS.get(order) in by_order:
            first = "day" if order == "dmy" else "month"
            raise CellError(f"expected a date with the {first} first, got {quoted(text)}", AMBIGUOUS_DATE)
        return list(by_order.values())

    @cached_property
    def _first_year(self) -> int:
        """Where the window for years of two digits starts. By default it is centred on training's dates."""
        if self.first_year is None and self.span:
            return year_of(sum(self.span) / 2) - 49
        return self.first_year or STRPTIME_FIRST_YEAR

    def _not_a_date(self, cell: object) -> CellError:
        return CellError(f"expected a date in the format {self.formats[0]}, got {quoted(cell)}", "not_a_date")
