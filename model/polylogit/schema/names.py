"""The names of columns."""

import re
from collections.abc import Sequence

from polylogit.errors import DataError, alternatives, quoted
from polylogit.schema.spelling import Spellings


def numbered(count: int) -> list[str]:
    """The names of columns that have none of their own."""
    return [f"c{position}" for position in range(1, count + 1)]


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """The name that is `wanted`, or else the only one that differs from it in letter case or spaces."""
    return Spellings(zip(names, names, strict=True)).get(wanted)


def find_column(given: str | int, names: Sequence[str], option: str) -> str:
    """The column that an option means: by name or, failing that, by position from 1 (-1 is the last)."""
    text = str(given)
    if (name := find_name(text, names)) is not None:
        return name
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise DataError(f"{option}: there is no column {quoted(text)}. {alternatives(text, names)}")
    if not 0 < abs(position := int(text)) <= len(names):
        raise DataError(f"{option}: there is no column {position}. They count from 1 to {len(names)}.")
    return names[position - (position > 0)]
