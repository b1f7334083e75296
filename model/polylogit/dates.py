"""Dates written as text, read the same way from a file and from a request."""

import functools
import re
from datetime import UTC, date, datetime, time

import numpy as np

from polylogit.table import Array

ISO = "%Y-%m-%d"

# Each day-first form beside the month-first form that a day up to the 12th also fits.
MONTH_FIRST = {"%d/%m/%Y": "%m/%d/%Y", "%d/%m/%y": "%m/%d/%y", "%d-%m-%Y": "%m-%d-%Y"}
FORMS = (
    ISO,
    *MONTH_FIRST,
    *MONTH_FIRST.values(),
    *("%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)

_LONGEST = 64
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_CLOCK = re.compile(r"(?:,? +|T)(\d?\d:\d\d.*)")


def parse_date(text: str, form: str = ISO) -> datetime | None:
    """The moment that `text` names, in UTC if it gives an offset, or None if it is no date.

    `form` is the strptime format of the day, which a time may follow. ISO 8601 fits every form.
    """
    if len(text) > _LONGEST:
        return None
    try:
        moment = _parse(text.removesuffix(" UTC"), form)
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


def _parse(text: str, form: str) -> datetime:
    day, *clock = _CLOCK.split(text)
    return datetime.combine(_day(day, form), _time(clock[0]) if clock else time())


@functools.lru_cache(maxsize=1 << 15)  # strptime is slow, and a column holds few distinct days
def _day(text: str, form: str) -> date:
    return datetime.strptime(text, ISO if _ISO_DAY.fullmatch(text) else form).date()


def _time(text: str) -> time:
    if text[-1] in "Mm":
        form = "%I:%M:%S%p" if text.count(":") == 2 else "%I:%M%p"
        return datetime.strptime(text.replace(" ", ""), form).time()
    return time.fromisoformat(f"0{text}" if text[1] == ":" else text)
