"""ONNX nodes that parse dates to days since 1970, and find their months.

A part that cannot be read is NaN, which makes the whole date NaN.
"""

import calendar
import re

import numpy as np

from polylogit.errors import quoted
from polylogit.schema.date_field import DateField
from polylogit.transforms.onnx_conversion import strings
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value
from polylogit.values.dates import ISO, STRPTIME_FIRST_YEAR

_PARTS_APART = re.compile(r"(?:%[YymdbB][^%]+)+%[YymdbB][^%]*")
_PATTERNS = {"Y": "[0-9]{4}", "y": "[0-9]{2}", "m": "0?[1-9]|1[0-2]", "d": "0?[1-9]|[12][0-9]|3[01]"}
_MONTH_NAMES = {"b": calendar.month_abbr, "B": calendar.month_name}
_DAYS_FROM_YEAR_0 = 719_468  # from its first of March to 1970
_ERA_DAYS = 146_097.0  # of 400 years, after which the calendar repeats


def days_of(graph: GraphBuilder, field: DateField) -> Value:
    """Parse a field to [N] float64 days, with NaN for a missing date. Any other wrong cell fails the run."""
    cells = _stripped(graph, graph.inputs[field.name])
    without_zone = cells
    for zone in ("UTC", "GMT"):
        without_zone = graph.op("StringConcat", *strings.cut(graph, without_zone, zone))
    without_t = _spaced(graph, *strings.cut(graph, without_zone, "T"))
    days = _moments(graph, without_t, ISO, STRPTIME_FIRST_YEAR)
    formats = "YYYY-MM-DD"
    if pattern := own_format(field):
        own = _moments(graph, without_zone, pattern, field.first_year or STRPTIME_FIRST_YEAR)
        days = graph.fill_nan(own, days)
        formats += f" or {pattern}"
    days = _in_utc(graph, cells, days, field.utc_offset)
    graph.add_limitation(
        f"A date in {quoted(field.name)} is written {formats}, and may go on with a 24-hour time and an "
        "offset. Any other cell that is not missing fails the whole batch."
    )
    is_missing = graph.lookup(cells, dict.fromkeys(sorted(field.missing.among_numbers), 1), 0)
    is_read = graph.op("Or", graph.not_nan(days), graph.cast(is_missing, bool))
    zero = graph.zero_unless(graph.op("Not", is_read), f"a cell of {field.name} is no date")
    for day in field.missing.days:
        days = graph.op("Where", graph.op("Equal", graph.op("Floor", days), float(day)), np.nan, days)
    return graph.op("Where", graph.cast(is_missing, bool), np.nan, graph.op("Add", days, zero))


def _in_utc(graph: GraphBuilder, cells: Value, days: Value, utc_offset: int | None) -> Value:
    """Give training's offset to a time that has none. If training had several, only midnight may lack one."""
    if utc_offset == 0:
        return days
    has_offset = strings.matches(graph, cells, ".*:[0-9]{2}.*(?:Z|UTC|GMT|[-+][0-9:]+)")
    if utc_offset is None:
        local = graph.op("Where", graph.op("Equal", graph.op("Floor", days), days), days, np.nan)
    else:
        local = graph.op("Sub", days, utc_offset / 1440)
    return graph.op("Where", has_offset, days, local)


def own_format(field: DateField) -> str | None:
    """Return training's format, if it is not ISO 8601 and has a separator between all its parts."""
    if field.format != ISO and _PARTS_APART.fullmatch(field.format):
        return field.format
    return None


def _stripped(graph: GraphBuilder, cells: Value) -> Value:
    ended = strings.trimmed(graph, strings.with_spare(graph, cells, ""))
    return strings.cut(graph, strings.without_spare(graph, ended), strings.END)[0]


def _spaced(graph: GraphBuilder, first: Value, second: Value) -> Value:
    return graph.op("StringConcat", strings.append(graph, first, " "), second)


def _moments(graph: GraphBuilder, cells: Value, pattern: str, first_year: int) -> Value:
    """Parse cells in one format, which a time may follow, to days since 1970."""
    parts: dict[str, Value] = {"d": graph.constant(1.0)}
    for directive, between in re.findall("%(.)([^%]*)", pattern):
        if between:
            text, cells = strings.cut(graph, cells, between)
        else:
            text, cells = _cut_off_clock(graph, cells)
        key = "m" if directive in _MONTH_NAMES else directive.lower()
        parts[key] = _part(graph, text, directive, first_year)
    start = _first_day(graph, parts["y"], parts.get("m", graph.constant(1.0)))
    following = _first_day(graph, parts["y"], graph.op("Add", parts.get("m", 1.0), 1.0))
    day = graph.op("Add", start, graph.op("Sub", parts["d"], 1.0))
    day = graph.op("Where", graph.op("Less", day, following), day, np.nan)
    return graph.op("Add", day, graph.op("Div", _seconds(graph, _stripped(graph, cells)), 86_400.0))


def _cut_off_clock(graph: GraphBuilder, cells: Value) -> tuple[Value, Value]:
    """Return a day's last part, and the time that follows it after a space, a comma or a colon."""
    part, clock = strings.cut(graph, cells, " ")
    for delimiter in ",:":
        part, earlier = strings.cut(graph, part, delimiter)
        clock = _spaced(graph, earlier, clock)
    return part, clock


def _part(graph: GraphBuilder, text: Value, directive: str, first_year: int) -> Value:
    if directive in _MONTH_NAMES:
        table = {}
        for month in range(1, 13):
            name = _MONTH_NAMES[directive][month]
            table.update(dict.fromkeys([name, name.lower(), name.upper()], month))
        return graph.op("Gather", np.array([np.nan, *range(1, 13)]), graph.lookup(text, table, 0))
    value = _number(graph, text, _PATTERNS[directive])
    if directive != "y":
        return value
    century = float(first_year - first_year % 100)
    is_next_century = graph.op("Less", value, float(first_year % 100))
    return graph.op("Add", value, graph.op("Where", is_next_century, century + 100, century))


def _number(graph: GraphBuilder, text: Value, pattern: str) -> Value:
    """Parse digits that fit the pattern, and give NaN for others. An empty text that fits is 0."""
    fits = strings.matches(graph, text, pattern)
    digits = graph.op("StringConcat", graph.constant("0"), graph.op("Where", fits, text, graph.constant("")))
    return graph.op("Where", fits, graph.cast(digits, np.float64), np.nan)


def _first_day(graph: GraphBuilder, year: Value, month: Value) -> Value:
    """Return the first day of a month from 1 to 13. Years start in March, so that a leap day comes last."""
    is_early = graph.cast(graph.op("Less", month, 3.0), np.float64)
    year = graph.op("Sub", year, is_early)
    month = graph.op("Add", graph.op("Sub", month, 3.0), graph.op("Mul", is_early, 12.0))
    leap_days = graph.op(
        "Sub",
        graph.op("Add", quotient(graph, year, 4.0), quotient(graph, year, 400.0)),
        quotient(graph, year, 100.0),
    )
    within_year = quotient(graph, graph.op("Add", graph.op("Mul", month, 153.0), 2.0), 5.0)
    days = graph.op("Add", graph.op("Add", graph.op("Mul", year, 365.0), leap_days), within_year)
    return graph.op("Sub", days, float(_DAYS_FROM_YEAR_0))


def month_of(graph: GraphBuilder, days: Value) -> Value:
    """Return the month, counted from 0, by Hinnant's civil_from_days."""
    day = remainder(graph, graph.op("Add", days, float(_DAYS_FROM_YEAR_0)), _ERA_DAYS)
    leap_days = graph.op("Sub", quotient(graph, day, 1_460.0), quotient(graph, day, 36_524.0))
    leap_days = graph.op("Add", leap_days, quotient(graph, day, _ERA_DAYS - 1))
    year = quotient(graph, graph.op("Sub", day, leap_days), 365.0)
    first_day = graph.op("Sub", quotient(graph, year, 4.0), quotient(graph, year, 100.0))
    first_day = graph.op("Add", first_day, graph.op("Mul", year, 365.0))
    day_of_year = graph.op("Sub", day, first_day)
    from_march = quotient(graph, graph.op("Add", graph.op("Mul", day_of_year, 5.0), 2.0), 153.0)
    return remainder(graph, graph.op("Add", from_march, 2.0), 12.0)


def quotient(graph: GraphBuilder, value: Value, divisor: float) -> Value:
    return graph.op("Floor", graph.op("Div", value, divisor))


def remainder(graph: GraphBuilder, value: Value, divisor: float) -> Value:
    return graph.op("Sub", value, graph.op("Mul", quotient(graph, value, divisor), divisor))


def _seconds(graph: GraphBuilder, clock: Value) -> Value:
    """Parse a time to seconds since midnight in UTC. An empty clock is midnight."""
    hours = "[01]?[0-9]|2[0-3]"
    offset = f"Z|[-+](?:{hours})(?::?[0-5][0-9])?"
    fits = strings.matches(
        graph, clock, rf"(?:(?:{hours}):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)? *(?:{offset})?)?"
    )
    clock, ahead = strings.cut(graph, clock, "+")
    clock, behind = strings.cut(graph, clock, "-")
    for delimiter in " Z":
        clock, _ = strings.cut(graph, clock, delimiter)
    total = graph.op("Sub", _offset(graph, behind), _offset(graph, ahead))
    for seconds in (3600.0, 60.0, 1.0):
        part, clock = strings.cut(graph, clock, ":")
        total = graph.op("Add", total, graph.op("Mul", _number(graph, part, r"[0-9]*(?:\.[0-9]+)?"), seconds))
    return graph.op("Where", fits, total, np.nan)


def _offset(graph: GraphBuilder, text: Value) -> Value:
    """Parse an offset from UTC, without its sign, to seconds."""
    table = {"": 0}
    for hours in range(15):
        table[f"{hours:02}"] = 3600 * hours
        for minutes in range(0, 60, 15):
            table[f"{hours:02}:{minutes:02}"] = 3600 * hours + 60 * minutes
            table[f"{hours:02}{minutes:02}"] = 3600 * hours + 60 * minutes
    seconds = graph.cast(graph.lookup(text, table, -1), np.float64)
    return graph.op("Where", graph.op("Less", seconds, 0.0), np.nan, seconds)
