"""Numbers written as text: their digits, separators and units."""

import re
import unicodedata
from typing import NamedTuple

# The patterns in capitals with no underscore before them are read by both Python's `re` and Arrow's RE2.
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
PLAIN_NUMBER = rf"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
SPACES = " \u00a0\u202f"
CURRENCY_SIGNS = "$€£¥₹"
_MONEY = f"[{CURRENCY_SIGNS}]"


def _number_pattern(point: str, thousands: str) -> str:
    groups = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[{SPACES}'’][0-9]{{3}})+)"
    if thousands == ",":
        groups += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India's lakhs and crores
    digits = rf"(?:(?:[0-9]+|{groups})(?:[{point}][0-9]*)?|[{point}][0-9]+){_EXPONENT}"
    return rf"(?:[-+−]?{_MONEY}?|{_MONEY}[{SPACES}]?[-+−]?){digits}(?:[{SPACES}]?{_MONEY})?"


def _proof_pattern(point: str, thousands: str) -> str:
    not_three_digits = rf"[0-9][{point}](?:[0-9]{{1,2}}(?:[^0-9{point}]|$)|[0-9]{{4}})"
    no_group_before = rf"(?:[0-9]{{4}}|(?:^|[^0-9])0|^-?)[{point}][0-9]"
    after_groups = (
        rf"[0-9][{thousands}{SPACES}'’][0-9]{{3}}[{point}]|[{thousands}][0-9]{{3}}[{thousands}][0-9]"
    )
    return f"{not_three_digits}|{no_group_before}|{after_groups}"


# Each of these is by decimal separator.
NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
DECIMAL_PROOF = {
    ".": _proof_pattern(".", ","),
    ",": _proof_pattern(",", "."),
}  # is in 2,5 and 0,125, not in 1,125
_NUMBER = {separator: re.compile(pattern) for separator, pattern in NUMBER.items()}
_ORNAMENT = {separator: re.compile(f"[^-+0-9eE{separator}]") for separator in NUMBER}

_ITEMS = rf"\s*{PLAIN_NUMBER}(?:(?:\s*,\s*|\s+){PLAIN_NUMBER})*\s*"
VECTOR = rf"\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}"

PERCENT, CLOCK, SHORT_CLOCK = "%", "h:mm:ss", "h:mm"  # the units that change a number's value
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
    digits: str  # a NUMBER, with one decimal separator or the other
    unit: str = ""
    is_named: bool = False  # whether the unit is a word before the number, as a name is in `Room 12`

    def values(self) -> dict[str, float]:
        """What it comes to, by each decimal separator that it fits."""
        values = {}
        for separator, pattern in _NUMBER.items():
            if pattern.fullmatch(self.digits):
                bare = _ORNAMENT[separator].sub("", self.digits.replace("−", "-"))
                value = float(bare.replace(separator, "."))
                values[separator] = value / 100 if self.unit == PERCENT else value
        return values


def parse_numeral(text: str) -> Numeral | None:
    """The number in a cell, and its unit: `12`, `(12.00)`, `="12"`, `$12`, `12 kg`, `12%` or `1:02:03`."""
    if _ANY_NUMBER.fullmatch(text):
        sign = _CURRENCY_SIGN.search(text)
        return Numeral(text, sign[0] if sign else "")
    if len(text) > _MAX_LENGTH:
        return None
    if found := _AS_EXCEL_TEXT.fullmatch(text):
        return parse_numeral(found[1].strip())
    if found := _NEGATIVE.fullmatch(text):
        inner = parse_numeral("".join(filter(None, found.groups())).strip())
        return inner and _signed("-", inner)
    if found := _TIME.fullmatch(text):
        return _seconds(*found.groups())
    if found := _UNIT_AFTER.fullmatch(text):
        return _signed("", Numeral(found[1], found[2]))
    if found := _UNIT_BEFORE.fullmatch(text):
        minus, currency, word, digits = found.groups()
        return _signed(minus, Numeral(digits, currency or word, is_named=not currency))
    return None


def _signed(sign: str, found: Numeral) -> Numeral | None:
    digits = sign + re.sub(rf"(?<={_MONEY})[{SPACES}]", "", found.digits) if sign else found.digits
    return found._replace(digits=digits) if _ANY_NUMBER.fullmatch(digits) else None


def _seconds(days: str | None, hours: str, minutes: str, seconds: str | None, half: str | None) -> Numeral:
    hour = int(hours)
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    total = 86_400 * int(days or 0) + 3600 * hour + 60 * int(minutes) + float(seconds or 0)
    microseconds = round(total * 1e6)  # so that there is no decimal separator to mistake
    return Numeral(f"{microseconds}e-6" if microseconds else "0", CLOCK if seconds else SHORT_CLOCK)


def is_currency_sign(unit: str) -> bool:
    return len(unit) == 1 and unit in CURRENCY_SIGNS


def is_plain_unit(unit: str) -> bool:
    """Whether only numbers have it. Categories may have any other, as `36 months` has."""
    return unit in (PERCENT, CLOCK) or any(unicodedata.category(each) == "Sc" for each in unit)


def is_same_unit(first: str, second: str) -> bool:
    """A day and days are. An m and an ms are not."""
    shorter, longer = sorted([first, second], key=len)
    return first == second or (len(shorter) > 1 and longer == shorter + "s")


def parse_vector(text: str) -> list[float] | None:
    """The numbers of `[1, 2]`, `(1, 2)` or `{1,2}`, or of `[1 2]` as NumPy prints it."""
    if not re.fullmatch(VECTOR, text):
        return None
    return list(map(float, text[1:-1].replace(",", " ").split()))


# Only the quantities that no column is named like: 12 kg, 12%, (12) or 12-.
_MEASURE = rf"\([0-9.,]+\)|-?[0-9][0-9.,]*(?:-|[{SPACES}]?[%°].?|[{SPACES}][^0-9{SPACES}]{{1,5}})"
_FIGURE = re.compile(rf"{_ANY_NUMBER.pattern}|{_MEASURE}|[0-9]+[-/.][0-9]+[-/.][0-9].*|\[[-0-9 ].*\]")


def looks_like_value(cell: str) -> bool:
    """Whether one cell looks like a number, a date or a vector, as a column's name seldom does."""
    return bool(_FIGURE.fullmatch(cell if len(cell) < 100 else cell[:50] + cell[-1]))
