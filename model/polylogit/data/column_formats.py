"""Decides how each column is written, once, from the whole input. The result is the field that parses it."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias, TypeVar

from polylogit.data.cell_kinds import CellKind, kind_of_cells, unit_of
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import RawChunk, Source
from polylogit.data.type_counts import TypeCounts, TypeHints, count_types
from polylogit.errors import DataError, MessagePart, Option, quoted
from polylogit.rows import Rows
from polylogit.schema.date_field import AMBIGUOUS_DATE, DateField
from polylogit.schema.fields import Field, StringField, TextField, VectorField
from polylogit.schema.indexed import IndexedField
from polylogit.schema.number_field import AMBIGUOUS_NUMBER, NumberField
from polylogit.schema.picture_field import IMAGE, PictureField
from polylogit.values.dates import ISO, RIVAL_ORDERS, STRPTIME_FIRST_YEAR, order_of
from polylogit.values.missing import Missing
from polylogit.values.numerals import PERCENT, is_currency_sign

K = TypeVar("K")
# How an option has a column read. Only an empty "verbatim" cell is missing. A "time" is a date or a number.
WantedKind: TypeAlias = Literal["number", "date", "vector", "picture", "time", "string", "label", "verbatim"]

_STRINGS = ("string", "label", "verbatim")
# Dates with two-digit years may end this far ahead of today. Beyond the far limit they lie a century earlier.
_NEAR_YEARS = 30
_FAR_YEARS = 50
_SEVERAL_OFFSETS = frozenset({0, 60})  # any two tell a model to refuse a time that has none


@dataclass(frozen=True)
class ColumnFormat:
    kind: CellKind
    field: Field
    counts: TypeCounts


def choose_formats(
    raw: Rows[RawChunk], source: Source, wanted: Mapping[str, WantedKind | None]
) -> dict[str, ColumnFormat]:
    """Return the format of each `wanted` column. A kind of None is inferred from the column's cells."""
    options = source.options
    missing = Missing.of(options.missing)
    inherited = {}
    if source.first.examples == "pictures" and IMAGE in wanted:
        inherited[IMAGE] = ColumnFormat("picture", PictureField(), TypeCounts())
    served_fields = source.served.used if source.served else ()
    for served in served_fields:
        found = _inherited(replace(served, missing=missing), options)
        if found and wanted.get(served.name) == found.kind:
            inherited[served.name] = found
    undecided = {name: kind for name, kind in wanted.items() if name not in inherited}
    formats = inherited | _from_cells(raw, source, undecided, missing)
    return {name: formats[name] for name in wanted}


def _inherited(served: Field, options: ReadOptions) -> ColumnFormat | None:
    """Return the format in which the served model took a logged column, unless an option says otherwise.

    The log's reader gives its values, so the format only says which requests the new model takes.
    """
    if isinstance(served, NumberField):
        decimal = options.decimal or served.decimal or "."
        return ColumnFormat("number", replace(served, stated_decimal=decimal, span=None), TypeCounts())
    if isinstance(served, DateField):
        pattern = options.date_format or _in_order(served.format, options.date_order)
        offsets = _SEVERAL_OFFSETS
        if served.utc_offset is not None:
            offsets = frozenset({served.utc_offset} - {0})
        return ColumnFormat("date", replace(served, format=pattern), TypeCounts(utc_offsets=offsets))
    if isinstance(served, VectorField):
        return ColumnFormat("vector", served, TypeCounts())
    if isinstance(served, PictureField):
        return ColumnFormat("picture", served, TypeCounts())
    return None


def _in_order(pattern: str, order: str | None) -> str:
    """Return the date format, with its day and month exchanged if they stand in the other order."""
    if order is None or order_of(pattern) != RIVAL_ORDERS[order]:
        return pattern
    return "%m".join(part.replace("%m", "%d") for part in pattern.split("%d"))


def _from_cells(
    raw: Rows[RawChunk], source: Source, wanted: Mapping[str, WantedKind | None], missing: Missing
) -> dict[str, ColumnFormat]:
    options = source.options
    counted = [name for name, kind in wanted.items() if kind not in _STRINGS]
    numeric = {name for name, kind in wanted.items() if kind == "number"}
    hints = TypeHints(missing, numeric, options.date_format)
    counts = dict.fromkeys(wanted, TypeCounts())
    if counted:
        counts |= raw.reduce(partial(_count, counted, hints)) or {}
    kinds = {name: _kind(kind, counts[name], options.date_format) for name, kind in wanted.items()}
    chooser = _FieldChooser(source, missing, counts, kinds)
    return {
        name: ColumnFormat(kind, chooser.field(name, wanted[name]), counts[name])
        for name, kind in kinds.items()
    }


def _count(names: list[str], hints: TypeHints, chunk: RawChunk) -> dict[str, TypeCounts]:
    return count_types({name: chunk.columns[name] for name in names}, hints)


def _kind(wanted: WantedKind | None, column: TypeCounts, date_format: str | None) -> CellKind:
    match wanted:
        case None:
            return kind_of_cells(column, date_format)
        case "time":
            kind = kind_of_cells(column, date_format)
            return "number" if kind == "code" else kind
        case "number" | "date" | "vector":
            return wanted
    return "string"


def _commonest(counts: Counter[K]) -> list[K]:
    """Return what was counted most often: several in a tie, and none if nothing was."""
    highest = max(counts.values(), default=0)
    if highest <= 0:
        return []
    return [key for key, count in counts.items() if count == highest]


class _FieldChooser:
    """Chooses each column's field. What one column leaves open, the input's other columns may settle."""

    def __init__(
        self,
        source: Source,
        missing: Missing,
        counts: Mapping[str, TypeCounts],
        kinds: Mapping[str, CellKind],
    ) -> None:
        self._options = source.options
        self._delimiter = source.delimiter
        self._missing = missing
        self._counts = counts
        self._kinds = kinds
        self._separators: set[str] = set()
        self._orders: set[str] = set()
        for name, kind in kinds.items():
            if kind == "number":
                self._separators.update(_commonest(counts[name].separators))
            elif kind == "date" and len(fitting := _commonest(counts[name].formats)) == 1:
                self._orders.add(order_of(fitting[0]))

    def field(self, name: str, wanted: WantedKind | None) -> Field:
        column = self._counts[name]
        match self._kinds[name]:
            case "number":
                return self._number_field(name, column, is_declared=wanted == "number")
            case "date":
                return self._date_field(name, column)
            case "vector":
                return VectorField(
                    name=name, missing=self._missing, size=max(_commonest(column.sizes), default=0)
                )
            case "indexed":
                return IndexedField(name=name)
        if wanted == "verbatim":
            return StringField(name=name)
        if wanted == "label":
            return TextField(name=name, missing=self._missing.of_labels())
        return TextField(name=name, missing=self._missing)

    def _number_field(self, name: str, column: TypeCounts, is_declared: bool) -> NumberField:
        # 950 beside 1.2k is not in the same unit, unless the user declares the column numeric.
        if is_declared:
            unit = unit_of(column.units - Counter({"": column.numbers}))
            needs_unit = unit == PERCENT
        else:
            unit = unit_of(column.units)
            needs_unit = bool(unit) and not is_currency_sign(unit)
        decimal = self._options.decimal or self._decimal(name, column)
        return NumberField(
            name=name,
            missing=self._missing,
            stated_decimal=decimal,
            grouped="." in column.unclear if decimal == "," else None,
            unit=unit,
            needs_unit=needs_unit,
        )

    def _decimal(self, name: str, column: TypeCounts) -> str:
        """Return the column's decimal separator, or refuse the column if that is ambiguous."""
        if own := _commonest(column.separators):
            return own[0]
        if not column.unclear:
            return "."
        has_commas = "," in column.unclear
        if len(self._separators) == 1 and (has_commas or self._delimiter != ","):
            return next(iter(self._separators))
        # Programs write decimal points, unless something hints at a country that does not.
        seems_grouped = column.whole > 0 and not column.long  # 2.480 beside whole numbers, all under 1,000
        has_hint = has_commas or self._delimiter == ";" or seems_grouped
        if self._delimiter == "," or not has_hint:
            return "."
        example = quoted(next(iter(column.unclear.values())))
        raise DataError(
            f"In column {quoted(name)}, {example} could have a decimal separator or a thousands separator. "
            "Name the decimal separator with ",
            Option("decimal", "."),
            " or ",
            Option("decimal", ","),
            code=AMBIGUOUS_NUMBER,
            column=name,
        )

    def _date_field(self, name: str, column: TypeCounts) -> DateField:
        given = self._options.date_format
        if given and (column.formats[given] or not column.formats):
            pattern = given
        else:
            pattern = _date_format(name, column, [{self._options.date_order or ""}, self._orders])
        years = sorted(year for each, year in column.years if each == pattern)
        first_year = _first_year(years) if years else None
        if years and first_year is None and pattern != given:
            raise DataError(
                f"In column {quoted(name)}, dates such as {quoted(column.date)} could lie in more than one "
                "century. Write their years with four digits, or read them as 1969 to 2068 with ",
                Option("date_format", pattern),
                ".",
                code=AMBIGUOUS_DATE,
                column=name,
            )
        if "%y" not in pattern:
            first_year = None
        elif not first_year:
            first_year = STRPTIME_FIRST_YEAR
        offset, *other_offsets = column.utc_offsets or [0]
        return DateField(
            name=name,
            missing=self._missing,
            format=pattern,
            first_year=first_year,
            utc_offset=None if other_offsets else offset,
        )


def _first_year(years: list[int]) -> int | None:
    """Return the first of the 100 years that keep these two-digit years closest, or None if unclear."""
    following = [*years[1:], years[0] + 100]
    gaps = sorted((later - year, later % 100) for year, later in zip(years, following, strict=True))
    widest, earliest = gaps[-1]
    if len(gaps) > 1 and widest < 1.5 * gaps[-2][0]:
        return None
    length = 100 - widest
    today = dt.date.today().year
    end = today + 1 + (earliest + length - today - 1) % 100  # the dates' last year, if still ahead
    if end > today + _FAR_YEARS:
        end -= 100
    elif end > today + _NEAR_YEARS:
        return None
    return end - length - (widest - 1) // 2


def _date_format(name: str, column: TypeCounts, orders: list[set[str]]) -> str:
    """Return the format that fits most cells. In a tie, the first of `orders` that leaves one decides."""
    # By order, since May is both a month's whole name and its short one.
    fitting = {order_of(pattern): pattern for pattern in sorted(_commonest(column.formats))}
    for preferred in orders:
        chosen = [order for order in fitting if order in preferred]
        if len(chosen) == 1:
            return fitting[chosen[0]]
    likely = [pattern for pattern in fitting.values() if _is_likely(pattern, fitting.values(), column)]
    if len(likely) <= 1:
        return likely[0] if likely else ISO
    parts: list[MessagePart] = [
        f"In column {quoted(name)}, dates such as {quoted(column.date)} could have the "
    ]
    if set(map(order_of, likely)) == {"dmy", "mdy"}:
        parts += ["day or the month first. Say which with ", Option("date_order", "dmy")]
        parts += [" or ", Option("date_order", "mdy")]
    else:
        parts += ["year first or last. Say which with ", Option("date_format", likely[0])]
        for pattern in likely[1:]:
            parts += [" or ", Option("date_format", pattern)]
    raise DataError(*parts, ".", code=AMBIGUOUS_DATE, column=name)


def _is_likely(pattern: str, rivals: Collection[str], column: TypeCounts) -> bool:
    """Return false for a format that is seldom meant where one of these rivals fits as well."""
    if pattern.startswith("%m.") and any(rival.startswith("%d.") for rival in rivals):
        return False
    if not pattern.startswith("%y") or len(rivals) == 1:
        return True
    # The first part is taken for the year only if the last looks like days, and it does not itself.
    first = {year for each, year in column.years if each == pattern}
    last = {year for each, year in column.years if each in rivals and each != pattern}
    return _look_like_days(last) and not _look_like_days(first)


def _look_like_days(numbers: set[int]) -> bool:
    return numbers == {1} or max(numbers, default=0) >= 28
