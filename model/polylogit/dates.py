"""Dates written as text, read the same way from a file and from a request.

A form is a strptime pattern: of the day, around which a time may stand, or of the whole cell.
"""

import functools
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

import numpy as np

from polylogit.table import Array

ISO = "%Y-%m-%d"

_LONGEST = 100
_SAMPLE = datetime(2031, 11, 12, 13, 14, 15, tzinfo=UTC)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_CLOCK = re.compile(
    r"(?:^|,? +(?:at )?|[T:_])(\d?\d)(:\d\d(?::\d\d(?:[.,]\d+)?)?)(?:\s?([AaPp])\.?[Mm]\.?)?"
    # An offset from UTC, which the zone's name may follow.
    r"(?: ?(?:UTC|GMT)?([-+]\d\d(?::?\d\d)?)(?: [A-Z]{3,5}\b| ?[(\[].*[)\]])?| ?(?:Z|UTC|GMT))?"
)
_WEEKDAY = r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]? *"
_NEEDLESS = re.compile(rf"{_WEEKDAY}|(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b| UTC$", re.IGNORECASE)
_PART = re.compile(r"([0-9]+|[A-Za-z]{3,9})")
_BETWEEN = re.compile(r"[-/.,]? ?|[Mm]|[年月日년월일] ?")
_YEARS = range(1900, 2200)  # where there is little else to tell a date by

datetime.strptime("2000", "%Y")  # its first use imports a module, which must not hold up a server


def parse_date(text: str, form: str = ISO) -> datetime | None:
    """The moment that `text` names, in UTC if it gives an offset, or None if it is no date.

    ISO 8601 fits every form. If the form itself `resembles_iso`, only ISO 8601 with a T does.
    """
    if len(text) > _LONGEST:
        return None
    try:
        moment = _parse(text, form)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def days(moments: Array) -> Array:
    """datetime64 values as days since 1970, with NaN for NaT."""
    result: Array = (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return result


def day_text(days_since_1970: float) -> str:
    """The nearest day, in ISO 8601."""
    return str(np.datetime64(round(days_since_1970), "D"))


def moment_text(days_since_1970: float) -> str:
    """In ISO 8601, to the second. Midnight is the day alone."""
    return str(np.datetime64(round(days_since_1970 * 86_400), "s")).removesuffix("T00:00:00")


def is_form(form: str) -> bool:
    """Whether strptime reads all that this pattern writes, and a year."""
    try:
        written = _SAMPLE.strftime(form)
        moment = datetime.strptime(written, form).replace(tzinfo=UTC)
        return moment.year == _SAMPLE.year and moment.strftime(form) == written
    except (ValueError, re.error):
        return False


@functools.lru_cache(maxsize=256)
def resembles_iso(form: str) -> bool:
    """Whether the form gives another meaning to what looks like ISO 8601, as `%Y-%d-%m` does."""
    written = _SAMPLE.strftime(form)
    return bool(_ISO_DAY.match(written)) and not written.startswith(_SAMPLE.strftime(ISO))


@functools.lru_cache(maxsize=256)
def has_time(form: str) -> bool:
    return _SAMPLE.strftime(form) != _SAMPLE.replace(hour=2).strftime(form)


def order_of(form: str) -> str:
    """The order of its parts, such as `dmy`, with `b` for a month's name."""
    return "".join(re.findall("%([dmyb])", form.lower()))


def forms_of(text: str) -> list[str]:
    """The forms that a cell fits, found from its own parts and what stands between them."""
    if len(text) > _LONGEST:
        return []
    pieces = _PART.split(_NEEDLESS.sub("", _split(text)[0]).strip())
    parts = pieces[1::2]
    between = pieces[2::2]
    if pieces[0] or not all(map(_BETWEEN.fullmatch, between)) or not _may_be_date(parts, between):
        return []
    forms = [""]
    for part, following in zip(parts, between, strict=True):
        forms = [form + code + following for form in forms for code in _codes(part)]
    orders = ("dmy", "mdy", "ymd", "ym", "my")
    forms = [form for form in forms if order_of(form).replace("b", "m") in orders]
    return [form for form in forms if parse_date(text, form)]


def _may_be_date(parts: list[str], between: list[str]) -> bool:
    if len(parts) == 2:
        if "".join(parts).isdigit() and int(parts[1]) == (int(parts[0]) + 1) % 100:
            return False  # more likely a season, such as 2003/04
        return any(part.isdigit() and int(part) in _YEARS for part in parts) and between[0] not in (".", ",")
    if len(parts) != 3:
        return False
    if all(map(str.isdigit, parts)) and between[0].isascii():
        return between[0] == between[1] and between[0].strip() in ("-", "/", ".")
    return True


def _codes(part: str) -> tuple[str, ...]:
    """What one part of a date could be."""
    if part.isalpha():
        return ("%b", "%B")
    return {1: ("%d", "%m"), 2: ("%d", "%m", "%y"), 4: ("%Y",)}.get(len(part), ())


def _parse(text: str, form: str) -> datetime:
    day, clock = _split(text)
    if clock and clock[0].startswith("T") and _ISO_DAY.fullmatch(day):
        form = ISO
    elif has_time(form):
        with suppress(ValueError):
            return _strictly(text, form)
    return datetime.combine(_day(day, form), _time(*clock.groups()) if clock else time())


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    """The text without its time of day, and that time."""
    clock = _CLOCK.search(text) if ":" in text else None
    if clock is None:
        return text, None
    return (text[: clock.start()] + text[clock.end() :]).strip(", "), clock


@functools.lru_cache(maxsize=1 << 15)  # strptime is slow, and a column holds few distinct days
def _day(text: str, form: str) -> date:
    if _ISO_DAY.fullmatch(text) and not resembles_iso(form):
        return date.fromisoformat(text)
    with suppress(ValueError):
        return _strictly(text, form).date()
    shorter = _NEEDLESS.sub("", text).strip()
    if shorter == text:
        raise ValueError(text)
    return _day(shorter, form)


def _strictly(text: str, form: str) -> datetime:
    """With nothing between its parts, a date needs every digit: 2023111 could be in January or November."""
    if not text.isdigit():
        return datetime.strptime(text, form)
    lost_zeros = len(_SAMPLE.strftime(form)) - len(text)  # one, if it was once typed as a number
    moment = datetime.strptime("0" * lost_zeros + text, form)
    if lost_zeros not in (0, 1) or moment.year not in _YEARS:
        raise ValueError(text)
    return moment


def _time(hours: str, rest: str, half: str | None, offset: str | None) -> time:
    hour = int(hours)
    if half:
        if not 1 <= hour <= 12:
            raise ValueError(hours)
        hour = hour % 12 + 12 * (half in "Pp")
    return time.fromisoformat(f"{hour:02}{rest}{offset or ''}")
