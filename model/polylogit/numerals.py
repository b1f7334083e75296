"""Numbers written as text, read the same way from a file and from a request."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

from polylogit.errors import DataError, quoted

K = TypeVar("K")

# The patterns are read by both Python's `re` and Arrow's RE2.
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
PLAIN_NUMBER = rf"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
_GAP = " \u00a0\u202f"
_MONEY = "[$€£¥₹]"


def _number_pattern(point: str, thousands: str) -> str:
    groups = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[{_GAP}'’][0-9]{{3}})+)"
    digits = rf"(?:(?:[0-9]+|{groups})(?:[{point}][0-9]*)?|[{point}][0-9]+){_EXPONENT}"
    return rf"(?:[-+−]?{_MONEY}?|{_MONEY}[{_GAP}]?[-+−]?){digits}(?:[{_GAP}]?{_MONEY})?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
# What is left out of a NUMBER before it is converted, by decimal mark.
ORNAMENT = {mark: f"[^-+0-9eE{mark}]" for mark in NUMBER}
# A quantity that is not read as it stands: 12 kg, 12%, (12) or 12-.
MEASURE = rf"\([0-9.,]+\)|-?[0-9][0-9.,]*(?:-|[{_GAP}]?[%°].?|[{_GAP}][^0-9{_GAP}]{{1,5}})"
VECTOR = rf"\[\s*{PLAIN_NUMBER}(?:(?:\s*,\s*|\s+){PLAIN_NUMBER})*\s*\]"


def fitting_marks(text: str) -> list[str]:
    """The decimal marks with which the text is a number."""
    return [mark for mark, pattern in NUMBER.items() if re.fullmatch(pattern, text)]


def parse_number(text: str, mark: str) -> float | None:
    """The number that the text is with this decimal mark, if it is one."""
    if not re.fullmatch(NUMBER[mark], text):
        return None
    digits = re.sub(ORNAMENT[mark], "", text.replace("−", "-"))
    return float(digits.replace(mark, "."))


def parse_vector(text: str) -> list[float] | None:
    """The numbers of `[1, 2]`, or of `[1 2]` as NumPy prints it."""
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
) -> str:
    """The decimal mark of the column `name`.

    `marks` counts its numbers that fit only one mark. `unclear` has, by the sign in it, a number that fits
    both, such as 1,125. `elsewhere` has the marks of the input's other columns, and `trained` is the model's.
    """
    if own := commonest(marks):
        return own[0]
    if not unclear:
        return "."
    if len(elsewhere) == 1 and ("," in unclear or delimiter != "," or trained == ","):
        return next(iter(elsewhere))
    if trained == "," and "." not in unclear:
        return ","
    # Programs write decimal points, and semicolons are the only sign of a country that does not.
    if trained == "." and (delimiter == "," or ("," not in unclear and delimiter != ";")):
        return "."
    example = quoted(next(iter(unclear.values())))
    raise DataError(
        f"In column {quoted(name)}, {example} could have a decimal mark or a thousands separator. "
        "Name the decimal mark with --decimal . or --decimal ,"
    )
