"""One module a format. Each turns its input into a `Content`: names, and parts that yield Arrow columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from polylogit.data.limits import check_width
from polylogit.errors import DataError, quoted
from polylogit.table import Array

LABEL = "label"  # the label's name where the input gives it none


@dataclass(frozen=True)
class Block:
    """Some rows, and for messages the number of each one's line or row in its file."""

    columns: Sequence[pa.Array]
    places: range | Array


@dataclass(frozen=True)
class Logged:
    """What only a prediction log says of its columns."""

    own: Sequence[str]  # those that are fields of its lines, and were not sent
    in_lists: Collection[str]  # those that have a place in rows that were sent as lists
    extra: Sequence[str]  # those that no served model can have used
    seldom_sent: Sequence[str]  # those that some rows came without


@dataclass(frozen=True)
class Content:
    origin: str
    names: Sequence[str | None]  # one for each of a block's columns; None drops the column
    parts: Sequence[Callable[[], Iterable[Block]]]
    named: bool = True
    unit: str = "row"  # what a block's places count
    delimiter: str | None = None
    label: str | None = None
    image_shape: tuple[int, ...] | None = None
    categorical: Sequence[str] = ()  # columns of numbers that the input declares to be categories
    strings: Sequence[str] = ()  # the same for text, which is then never read as numbers or dates
    index: Sequence[str] = ()  # columns that label the rows of a data frame
    constants: Mapping[str, str | None] = field(default_factory=dict)  # further columns, each of one value
    warnings: Sequence[str] = ()
    logged: Logged | None = None


def column_names(header: Sequence[str], origin: str) -> list[str | None]:
    """A header's cells as names, with None for an index column that a data frame left there."""
    check_width(len(header), origin)
    names: list[str | None] = []
    seen: dict[str, int] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip()
        if len(name) > 2 and name[0] == name[-1] == "'":
            name = name[1:-1]
        if name.startswith(("__index_level_", "Unnamed: 0")) or (position == 1 and not name):
            names.append(None)
            continue
        name = name or f"c{position}"
        if seen.setdefault(name, position) != position:
            raise DataError(
                f"Columns {seen[name]} and {position} of {origin} are both named {quoted(name)}. "
                "Rename one, or pass --no-header if the first row is data."
            )
        names.append(name)
    return names
