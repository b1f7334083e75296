"""Numbers written as text, read the same way from a file and from a request."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar

from polylogit.errors import DataError, quoted

K = TypeVar("K")

# The patterns in capitals with no underscore before them are read by both Python's `re` and Arrow's RE2.
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
PLAIN_NUMBER = rf"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
GAP = " \u00a0\u202f"
_MONEY = "[$€£¥₹]"


def _number_pattern(point: str, thousands: str) -> str:
    groups = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[{GAP}'’][0-9]{{3}})+)"
    if thousands == ",":
        groups += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # India's lakhs and crores
    digits = rf"(?:(?:[0-9]+|{groups})(?:[{point}][0-9]*)?|[{point}][0-9]+){_EXPONENT}"
    return rf"(?:[-+−]?{_MONEY}?|{_MONEY}[{GAP}]?[-+−]?){digits}(?:[{GAP}]?{_MONEY})?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
# What is left out of a NUMBER before it is converted, by decimal mark.
ORNAMENT = {mark: f"[^-+0-9eE{mark}]" for mark in NUMBER}
_ITEMS = rf"\s*{PLAIN_NUMBER}(?:(?:\s*,\s*|\s+){PLAIN_NUMBER})*\s*"
VECTOR = rf"\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}"

PERCENT, CLOCK, SHORT_CLOCK = "%", "h:mm:ss", "h:mm"  # the units that change a number's value
_LONGEST = 64  # characters, in a number that has more around it than a NUMBER has
_NUMBER = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_ORNAMENT = {mark: re.compile(pattern) for mark, pattern in ORNAMENT.items()}
_ANY_NUMBER = re.compile("|".join(NUMBER.values()))
_CURRENCY = re.compile(
    rf"[A-Z]{{1,3}}{_MONEY}|[₠-₿฿￥]|Rs\.?|Rp|RM|kr\.?|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|HKD|SGD|KRW|SEK|"
    "NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED|SAR|ILS|IDR|MYR|PHP|THB|VND|NGN|KES|EGP|PKR"
)
_DIGITS = rf"[-+−]?{_MONEY}?[-+−]?(?:[0-9.,][0-9.,'’{GAP}]*)?[0-9]{_EXPONENT}"
_UNIT = r"(?:[^\W\d_]|[%‰°\"'₠-₿])(?:(?! [A-Z][a-z])[^\d@_()]){0,11}[23]?"  # and no name, such as Main St
_UNIT_AFTER = re.compile(rf"({_DIGITS})[{GAP}]?({_UNIT})")
_UNIT_BEFORE = re.compile(
    rf"([-+−]?)(?:({_CURRENCY.pattern})[{GAP}]?|([^\W\d_]{{1,5}}\.?)[{GAP}])({_DIGITS})"
)
_TIME = re.compile(r"([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?:\s?([AaPp])[Mm])?")
_AS_EXCEL_TEXT = re.compile(r'="(.*)"')
# Accountants write (12.00) or 12.00- for a loss. One digit and a minus is more often a grade.
_NEGATIVE = re.compile(r"([^-−()0-9]*)\(([^-−()]+)\)([^()0-9]*)|([^-−]+[0-9])-")


class Quantity(NamedTuple):
    digits: str  # a NUMBER, with one decimal mark or the other
    unit: str = ""
    is_named: bool = False  # whether the unit is a word before the number, as a name is in `Room 12`


def quantity(text: str) -> Quantity | None:
    """The number in a cell, and its unit: `12`, `(12.00)`, `="12"`, `12 kg`, `USD 12`, `12%` or `1:02:03`."""
    if _ANY_NUMBER.fullmatch(text):
        return Quantity(text)
    if len(text) > _LONGEST:
        return None
    if found := _AS_EXCEL_TEXT.fullmatch(text):
        return quantity(found[1].strip())
    if found := _NEGATIVE.fullmatch(text):
        inner = quantity("".join(filter(None, found.groups())).strip())
        return inner and _signed("-", inner)
    if found := _TIME.fullmatch(text):
        return _seconds(*found.groups())
    if found := _UNIT_AFTER.fullmatch(text):
        return _signed("", Quantity(found[1], found[2]))
    if found := _UNIT_BEFORE.fullmatch(text):
        sign, currency, word, digits = found.groups()
        return _signed(sign, Quantity(digits, currency or word, is_named=not currency))
    return None


def _signed(sign: str, found: Quantity) -> Quantity | None:
    digits = sign + re.sub(rf"(?<={_MONEY})[{GAP}]", "", found.digits) if sign else found.digits
    return found._replace(digits=digits) if _ANY_NUMBER.fullmatch(digits) else None


def _seconds(hours: str, minutes: str, seconds: str | None, half: str | None) -> Quantity:
    hour = int(hours)
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    total = 3600 * hour + 60 * int(minutes) + float(seconds or 0)
    # In millionths, so that there is no decimal mark to mistake.
    return Quantity(f"{round(total * 1e6)}e-6", CLOCK if seconds else SHORT_CLOCK)


def is_plain_unit(unit: str) -> bool:
    """Whether only numbers have it. Categories may have any other, as `36 months` has."""
    return unit in (PERCENT, CLOCK) or any(unicodedata.category(each) == "Sc" for each in unit)


def is_same_unit(first: str, second: str) -> bool:
    """A day and days are. An m and an ms are not."""
    shorter, longer = sorted([first, second], key=len)
    return first == second or (len(shorter) > 1 and longer == shorter + "s")


def fitting_marks(text: str, unit: str = "") -> list[str]:
    """The decimal marks with which the text is a number, in this unit or with none."""
    found = quantity(text)
    if found is None or (found.unit and not is_same_unit(found.unit, unit)):
        return []
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(found.digits)]


def parse_number(text: str, mark: str, unit: str = "") -> float | None:
    """The number that the text is with this decimal mark, in this unit or with none, if it is one."""
    found = quantity(text)
    if found is None or (found.unit and not is_same_unit(found.unit, unit)):
        return None
    if not _NUMBER[mark].fullmatch(found.digits):
        return None
    digits = _ORNAMENT[mark].sub("", found.digits.replace("−", "-"))
    value = float(digits.replace(mark, "."))
    return value / 100 if found.unit == PERCENT else value


def parse_vector(text: str) -> list[float] | None:
    """The numbers of `[1, 2]`, `(1, 2)` or `{1,2}`, or of `[1 2]` as NumPy prints it."""
    if not re.fullmatch(VECTOR, text):
        return None
    return list(map(float, text[1:-1].replace(",", " ").split()))


def commonest(counts: Counter[K]) -> list[K]:
    """What was counted most often: several in a tie, and none if nothing was."""
    most = max(counts.values(), default=0)
    return [key for key, count in counts.items() if count == most > 0]


def decimal_mark(
    name: str,
    marks: Counter[str],
    unclear: Mapping[str, str],
    *,
    elsewhere: Collection[str],
    delimiter: str | None,
    trained: str,
    seems_grouped: bool = False,
) -> str:
    """The decimal mark of the column `name`.

    `marks` counts its numbers that fit only one mark. `unclear` has, by the sign in it, a number that fits
    both, such as 1,125. `elsewhere` has the marks of the input's other columns, and `trained` is the model's.
    A column `seems_grouped` if those stand beside whole numbers that are all under 1,000.
    """
    if own := commonest(marks):
        return own[0]
    if not unclear:
        return "."
    if len(elsewhere) == 1 and ("," in unclear or delimiter != "," or trained == ","):
        return next(iter(elsewhere))
    if trained == "," and "." not in unclear:
        return ","
    # Programs write decimal points, unless something hints at a country that does not.
    hints_at_comma = "," in unclear or delimiter == ";" or seems_grouped
    if trained == "." and (delimiter == "," or not hints_at_comma):
        return "."
    example = quoted(next(iter(unclear.values())))
    raise DataError(
        f"In column {quoted(name)}, {example} could have a decimal mark or a thousands separator. "
        "Name the decimal mark with --decimal . or --decimal ,"
    )
