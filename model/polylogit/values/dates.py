"""Dates written as text, read the same way from a file and from a request.

A date format is a strptime pattern. It describes either the whole cell, or only the day, and then a time may
stand before or after that.
"""

import functools
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import product

import numpy as np

from polylogit.values.table import Array

ISO = "%Y-%m-%d"
STRPTIME_FIRST_YEAR = 1969
RIVAL_ORDERS = {"dmy": "mdy", "mdy": "dmy"}  # the orders that can be mistaken for each other

_MAX_LENGTH = 100
# A pattern is examined by what it writes of this moment, whose parts all differ.
_PROBE = datetime(2031, 11, 12, 13, 14, 15, tzinfo=UTC)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_TIME_OF_DAY = re.compile(
    r"(?:^|,? +(?:at )?|[T:_])(\d?\d)(:\d\d(?::\d\d(?:[.,]\d+)?)?)(?:\s?([AaPp])\.?[Mm]\.?)?"
    # An offset from UTC, which the zone's name may follow.
    r"(?: ?(?:UTC|GMT)?([-+]\d\d(?::?\d\d)?)(?: [A-Z]{3,5}\b| ?[(\[].*[)\]])?| ?(Z|UTC|GMT))?"
)
_WEEKDAY = r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]? *"
# Weekdays, the "th" of 4th, the "t" of Sept, and a final UTC.
_IGNORED = re.compile(rf"{_WEEKDAY}|(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b| UTC$", re.IGNORECASE)
_PART = re.compile(r"([0-9]+|[A-Za-z]{3,9})")
_SEPARATOR = re.compile(r"[-/.,]? ?|[Mm]|[年月日년월일] ?")
_ORDERS = ("dmy", "mdy", "ymd", "ym", "my")
_PLAUSIBLE_YEARS = range(1900, 2200)  # where there is little else to tell a date by

datetime.strptime("2000", "%Y")  # its first use imports a module, which must not hold up a server


def parse_date(text: str, pattern: str = ISO, first_year: int = STRPTIME_FIRST_YEAR) -> datetime | None:
    """Return the moment that `text` names, with its offset from UTC if it gives one, or None if it is no
    date.

    ISO 8601 fits every pattern. If the pattern itself `resembles_iso`, only ISO 8601 with a T does. A year of
    two digits lies in the 100 years from `first_year`.
    """
    if len(text) > _MAX_LENGTH:
        return None
    try:
        return _parse(text, pattern, first_year)
    except (ValueError, OverflowError):
        return None


def days(moments: Array) -> Array:
    """Convert datetime64 values to days since 1970, with NaN for NaT."""
    result: Array = (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return result


def year_of(days_since_1970: float) -> int:
    return int(np.datetime64(round(days_since_1970), "D").astype("datetime64[Y]").astype(int)) + 1970


def day_text(days_since_1970: float) -> str:
    """Write the nearest day in ISO 8601."""
    return str(np.datetime64(round(days_since_1970), "D"))


def moment_text(days_since_1970: float) -> str:
    """Write a moment in ISO 8601, to the second. Midnight is written as the day alone."""
    return str(np.datetime64(round(days_since_1970 * 86_400), "s")).removesuffix("T00:00:00")


def hour_of_day(hour: int, am_or_pm: str) -> int:
    """Convert an hour of the 12-hour clock. `am_or_pm` is the letter A or P, in either case."""
    if am_or_pm in "Pp":
        return hour % 12 + 12
    return hour % 12


def is_date_format(pattern: str) -> bool:
    """Whether the pattern has a year, and strptime can read back all that it writes."""
    try:
        written = _PROBE.strftime(pattern)
        moment = datetime.strptime(written, pattern).replace(tzinfo=UTC)
        return moment.year == _PROBE.year and moment.strftime(pattern) == written
    except (ValueError, re.error):
        return False


@functools.lru_cache(maxsize=256)
def resembles_iso(pattern: str) -> bool:
    """Whether the pattern gives another meaning to what looks like ISO 8601, as `%Y-%d-%m` does."""
    written = _PROBE.strftime(pattern)
    return bool(_ISO_DAY.match(written)) and not written.startswith(_PROBE.strftime(ISO))


@functools.lru_cache(maxsize=256)
def has_time(pattern: str) -> bool:
    return _PROBE.strftime(pattern) != _PROBE.replace(hour=2).strftime(pattern)


@functools.lru_cache(maxsize=256)
def order_of(pattern: str) -> str:
    """Return the order of a pattern's parts, such as `dmy`, with `b` for a month's name."""
    return "".join(re.findall("%([dmyb])", pattern.lower()))


def date_formats(text: str) -> list[str]:
    """Return the patterns that a cell fits, judged by its parts and the separators between them."""
    if len(text) > _MAX_LENGTH:
        return []
    return [pattern for pattern in _day_formats(_split_off_time(text)[0]) if parse_date(text, pattern)]


@functools.lru_cache(maxsize=1 << 12)
def _day_formats(day: str) -> list[str]:
    pieces = _PART.split(_IGNORED.sub("", day).strip())
    parts = pieces[1::2]
    between = pieces[2::2]
    if pieces[0] or not all(map(_SEPARATOR.fullmatch, between)) or not _may_be_date(parts, between):
        return []
    patterns = [""]
    for part, following in zip(parts, between, strict=True):
        choices = product(patterns, _directives(part))
        patterns = [start + directive + following for start, directive in choices]
    patterns = [pattern for pattern in patterns if order_of(pattern).replace("b", "m") in _ORDERS]
    return [pattern for pattern in patterns if parse_date(day, pattern)]


def _may_be_date(parts: list[str], between: list[str]) -> bool:
    if len(parts) == 2:
        if "".join(parts).isdigit() and int(parts[1]) == (int(parts[0]) + 1) % 100:
            return False  # more likely a season, such as 2003/04
        has_year = any(part.isdigit() and int(part) in _PLAUSIBLE_YEARS for part in parts)
        return has_year and between[0] not in (".", ",")
    if len(parts) != 3:
        return False
    if all(map(str.isdigit, parts)) and between[0].isascii():
        return between[0] == between[1] and between[0].strip() in ("-", "/", ".")
    return True


def _directives(part: str) -> tuple[str, ...]:
    """Return the strptime directives that could read one part of a date."""
    if part.isalpha():
        return ("%b", "%B")
    return {1: ("%d", "%m"), 2: ("%d", "%m", "%y"), 4: ("%Y",)}.get(len(part), ())


def _parse(text: str, pattern: str, first_year: int) -> datetime:
    day, clock = _split_off_time(text)
    if clock and clock[0].startswith("T") and _ISO_DAY.fullmatch(day):
        pattern = ISO
    elif has_time(pattern):
        with suppress(ValueError):
            return _parse_exactly(text, pattern, first_year)
    time_of_day = _parse_time(*clock.groups()) if clock else time()
    return datetime.combine(_parse_day(day, pattern, first_year), time_of_day)


def _split_off_time(text: str) -> tuple[str, re.Match[str] | None]:
    """Return the text without its time of day, and the match of that time."""
    clock = _TIME_OF_DAY.search(text) if ":" in text else None
    if clock is None:
        return text, None
    return (text[: clock.start()] + text[clock.end() :]).strip(", "), clock


@functools.lru_cache(maxsize=1 << 15)  # strptime is slow, and a column holds few distinct days
def _parse_day(text: str, pattern: str, first_year: int) -> date:
    if _ISO_DAY.fullmatch(text) and not resembles_iso(pattern):
        return date.fromisoformat(text)
    with suppress(ValueError):
        return _parse_exactly(text, pattern, first_year).date()
    shorter = _IGNORED.sub("", text).strip()
    if shorter == text:
        raise ValueError(text)
    return _parse_day(shorter, pattern, first_year)


def _parse_exactly(text: str, pattern: str, first_year: int) -> datetime:
    moment = _strptime(text, pattern)
    if "%y" not in pattern:
        return moment
    return moment.replace(year=first_year + (moment.year - first_year) % 100)


def _strptime(text: str, pattern: str) -> datetime:
    """With nothing between its parts, a date needs every digit: 2023111 could be in January or November."""
    if not text.isdigit():
        return datetime.strptime(text, pattern)
    lost_zeros = len(_PROBE.strftime(pattern)) - len(text)  # one, if it was once typed as a number
    moment = datetime.strptime("0" * lost_zeros + text, pattern)
    if lost_zeros not in (0, 1) or moment.year not in _PLAUSIBLE_YEARS:
        raise ValueError(text)
    return moment


def _parse_time(hours: str, rest: str, am_or_pm: str | None, offset: str | None, utc: str | None) -> time:
    hour = int(hours)
    if am_or_pm:
        if not 1 <= hour <= 12:
            raise ValueError(hours)
        hour = hour_of_day(hour, am_or_pm)
    zone = "Z" if utc else (offset or "")
    return time.fromisoformat(f"{hour:02}{rest}{zone}")
