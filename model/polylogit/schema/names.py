"""The names of columns."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from polylogit.errors import DataError, MessagePart, Option, PolylogitError, alternatives, quoted
from polylogit.schema.spelling import Spellings


def numbered(count: int) -> list[str]:
    """Name columns that have no names of their own: c1, c2 and so on."""
    return [f"c{position}" for position in range(1, count + 1)]


def header_name(cell: str) -> str:
    """Strip a header's cell of spaces or single quotes around it, and of NumPy's `#` before it."""
    name = cell.strip().removeprefix("# ")
    if len(name) > 2 and name[0] == name[-1] == "'":
        return name[1:-1]
    return name


def renamed_repeats(header: Sequence[str]) -> list[str]:
    """Number the names that come again, as pandas does: `score`, `score.1`, `score.2`."""
    taken = set(header)
    repeats: dict[str, int] = {}
    names = []
    for written in header:
        name = written
        while written in repeats and name in taken:
            repeats[written] += 1
            name = f"{written}.{repeats[written]}"
        repeats.setdefault(written, 0)
        taken.add(name)
        names.append(name)
    return names


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """Find the name that is `wanted`, or else the only one that differs from it in letter case or spaces."""
    return Spellings(zip(names, names, strict=True)).get(wanted)


def is_collection(given: object) -> bool:
    """Whether an argument holds several values, as a list, an array or a series does, and so is no name."""
    return isinstance(given, Iterable) and not isinstance(given, str)


def as_list(given: Any) -> list[Any]:
    """Return what a repeatable option was given as a list: nothing, one value or several."""
    if given is None:
        return []
    return list(given) if is_collection(given) else [given]


def split_label(label: Any, labels: Any) -> tuple[str | None, Any]:
    """Return the label's column and the labels. `label` may be either, so that `(X, y)` works too."""
    if not is_collection(label):
        column = None if label is None else str(label)
        return column, labels
    if labels is not None:
        raise PolylogitError(
            "The labels are given twice, as ",
            Option("label"),
            " and as ",
            Option("labels"),
            ". Leave one out.",
            code="conflicting_options",
        )
    return None, label


def find_column(given: object, names: Sequence[str], option: MessagePart) -> str:
    """Find the column that an option means: by name, or else by position from 1 (-1 is the last)."""
    if is_collection(given):
        raise PolylogitError(
            option, " names one column. If these are the rows' values, add them to the data as a column."
        )
    text = str(given)
    name = find_name(text, names)
    if name is not None:
        return name
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise DataError(
            option, f": there is no column {quoted(text)}. {alternatives(text, names)}", code="no_such_column"
        )
    position = int(text)
    if not 0 < abs(position) <= len(names):
        raise DataError(
            option,
            f": there is no column {position}. They count from 1 to {len(names)}.",
            code="no_such_column",
        )
    return names[position - 1] if position > 0 else names[position]
