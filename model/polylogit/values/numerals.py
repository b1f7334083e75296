"""Numbers written as text: their digits, separators and units."""

import re
import unicodedata
from typing import NamedTuple

from polylogit.values.dates import hour_of_day

# The public patterns are read by both Python's `re` and Arrow's RE2.
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
PLAIN_NUMBER = rf"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
SPACES = " \u00a0\u202f"
CURRENCY_SIGNS = "$€£¥₹"
_MONEY = f"[{CURRENCY_SIGNS}]"


def _number_pattern(point: str, thousands: str) -> str:
    """Build the pattern of a number with these separators, and perhaps a currency sign."""
    groups = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[{SPACES}'’][0-9]{{3}})+)"
    if thousands == ",":
        groups += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India's lakhs and crores
    digits = rf"(?:(?:[0-9]+|{groups})(?:[{point}][0-9]*)?|[{point}][0-9]+){_EXPONENT}"
    return rf"(?:[-+−]?{_MONEY}?|{_MONEY}[{SPACES}]?[-+−]?){digits}(?:[{SPACES}]?{_MONEY})?"


def _proof_pattern(point: str, thousands: str) -> str:
    """Build a pattern that proves `point` to be the decimal separator: 2,5 and 0,125 do, but not 1,125."""
    not_three_digits = rf"[0-9][{point}](?:[0-9]{{1,2}}(?:[^0-9{point}]|$)|[0-9]{{4}})"
    no_group_before = rf"(?:[0-9]{{4}}|(?:^|[^0-9])0|^-?)[{point}][0-9]"
    after_groups = (
        rf"[0-9][{thousands}{SPACES}'’][0-9]{{3}}[{point}]|[{thousands}][0-9]{{3}}[{thousands}][0-9]"
    )
    return f"{not_three_digits}|{no_group_before}|{after_groups}"


# Each of these has a pattern for each decimal separator.
NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
DECIMAL_PROOF = {".": _proof_pattern(".", ","), ",": _proof_pattern(",", ".")}
_NUMBER = {separator: re.compile(pattern) for separator, pattern in NUMBER.items()}
_DECORATION = {separator: re.compile(f"[^-+0-9eE{separator}]") for separator in NUMBER}

_ITEMS = rf"\s*{PLAIN_NUMBER}(?:(?:\s*,\s*|\s+){PLAIN_NUMBER})*\s*"
VECTOR = rf"\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}"

# The units that change a number's value.
PERCENT = "%"
CLOCK = "h:mm:ss"
SHORT_CLOCK = "h:mm"

_MAX_LENGTH = 64  # characters, in a number that has more around it than a NUMBER has
_ANY_NUMBER = re.compile("|".join(NUMBER.values()))
_CURRENCY_SIGN = re.compile(_MONEY)
_CURRENCY = re.compile(
    rf"[A-Z]{{1,3}}{_MONEY}|[₠-₿฿￥]|Rs\.?|Rp|RM|kr\.?|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|HKD|SGD|KRW|SEK|"
    "NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED|SAR|ILS|IDR|MYR|PHP|THB|VND|NGN|KES|EGP|PKR"
)
_DIGITS = rf"[-+−]?{_MONEY}?[-+−]?(?:[0-9.,][0-9.,'’{SPACES}]*)?[0-9]{_EXPONENT}"
_UNIT = r"(?:[^\W\d_]|[%‰°\"'₠-₿])(?:(?! [A-Z][a-z])[^\d@_()]){0,11}[23]?"  # and no name, such as Main St
_UNIT_AFTER = re.compile(rf"({_DIGITS})[{SPACES}]?({_UNIT})")
_UNIT_BEFORE = re.compile(
    rf"([-+−]?)(?:({_CURRENCY.pattern})[{SPACES}]?|([^\W\d_]{{1,5}}\.?)[{SPACES}])({_DIGITS})"
)
_TIME = re.compile(
    r"(?:(-?[0-9]{1,6}) days?,? \+?)?"  # as pandas and Python write a duration
    r"([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?:\s?([AaPp])[Mm])?"
)
_AS_EXCEL_TEXT = re.compile(r'="(.*)"')
# Accountants write (12.00) or 12.00- for a loss. One digit and a minus is more often a grade.
_NEGATIVE = re.compile(r"([^-−()0-9]*)\(([^-−()]+)\)([^()0-9]*)|([^-−]+[0-9])-")


class Numeral(NamedTuple):
    """A number as a cell writes it, before its decimal separator is known."""

    digits: str  # a NUMBER, with one decimal separator or the other
    unit: str = ""
    is_named: bool = False  # whether the unit is a word before the number, as a name is in `Room 12`

    def values(self) -> dict[str, float]:
        """Return its value under each decimal separator that it fits."""
        values = {}
        for separator, pattern in _NUMBER.items():
            if pattern.fullmatch(self.digits):
                bare = _DECORATION[separator].sub("", self.digits.replace("−", "-"))
                value = float(bare.replace(separator, "."))
                values[separator] = value / 100 if self.unit == PERCENT else value
        return values


def parse_numeral(text: str) -> Numeral | None:
    """Find a cell's number and unit, as in `12`, `(12.00)`, `="12"`, `$12`, `12 kg`, `12%` or `1:02:03`."""
    if _ANY_NUMBER.fullmatch(text):
        sign = _CURRENCY_SIGN.search(text)
        return Numeral(text, sign[0] if sign else "")
    if len(text) > _MAX_LENGTH:
        return None
    if found := _AS_EXCEL_TEXT.fullmatch(text):
        return parse_numeral(found[1].strip())
    if found := _NEGATIVE.fullmatch(text):
        inner = parse_numeral("".join(filter(None, found.groups())).strip())
        return None if inner is None else _with_sign("-", inner)
    if found := _TIME.fullmatch(text):
        return _duration(*found.groups())
    if found := _UNIT_AFTER.fullmatch(text):
        return _with_sign("", Numeral(found[1], found[2]))
    if found := _UNIT_BEFORE.fullmatch(text):
        minus, currency, word, digits = found.groups()
        return _with_sign(minus, Numeral(digits, currency or word, is_named=not currency))
    return None


def _with_sign(sign: str, found: Numeral) -> Numeral | None:
    """Put a sign, which may be empty, before the digits. Return None if they are then no number."""
    digits = found.digits
    if sign:
        digits = sign + re.sub(rf"(?<={_MONEY})[{SPACES}]", "", digits)
    if not _ANY_NUMBER.fullmatch(digits):
        return None
    return found._replace(digits=digits)


def _duration(
    days: str | None, hours: str, minutes: str, seconds: str | None, am_or_pm: str | None
) -> Numeral:
    """Convert a duration or a time of day to seconds."""
    hour = int(hours)
    if am_or_pm:
        hour = hour_of_day(hour, am_or_pm)
    total = 86_400 * int(days or 0) + 3600 * hour + 60 * int(minutes) + float(seconds or 0)
    microseconds = round(total * 1e6)  # so that there is no decimal separator to mistake
    digits = f"{microseconds}e-6" if microseconds else "0"
    return Numeral(digits, CLOCK if seconds else SHORT_CLOCK)


def is_currency_sign(unit: str) -> bool:
    return len(unit) == 1 and unit in CURRENCY_SIGNS


def is_plain_unit(unit: str) -> bool:
    """Whether only numbers have this unit. Categories may have any other, as `36 months` has."""
    return unit in (PERCENT, CLOCK) or any(unicodedata.category(each) == "Sc" for each in unit)


def is_same_unit(first: str, second: str) -> bool:
    """Whether two units are equal but for a plural: `day` and `days` are, but `m` and `ms` are not."""
    shorter, longer = sorted([first, second], key=len)
    return first == second or (len(shorter) > 1 and longer == shorter + "s")


def parse_vector(text: str) -> list[float] | None:
    """Parse `[1, 2]`, `(1, 2)`, `{1,2}`, or `[1 2]` as NumPy prints it."""
    if not re.fullmatch(VECTOR, text):
        return None
    return list(map(float, text[1:-1].replace(",", " ").split()))


# Only the quantities that no column is named like: 12 kg, 12%, (12) or 12-.
_MEASURE = rf"\([0-9.,]+\)|-?[0-9][0-9.,]*(?:-|[{SPACES}]?[%°].?|[{SPACES}][^0-9{SPACES}]{{1,5}})"
_VALUE = re.compile(rf"{_ANY_NUMBER.pattern}|{_MEASURE}|[0-9]+[-/.][0-9]+[-/.][0-9].*|\[[-0-9 ].*\]")


def looks_like_value(cell: str) -> bool:
    """Whether one cell looks like a number, a date or a vector, as a column's name seldom does."""
    if len(cell) >= 100:
        cell = cell[:50] + cell[-1]  # the ends of a long vector are enough
    return bool(_VALUE.fullmatch(cell))
