"""The file formats. Each module opens its input as a `Content`: names, and parts that yield Arrow columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from polylogit.data.limits import check_width
from polylogit.errors import PolylogitWarning
from polylogit.schema.names import header_name, renamed_repeats
from polylogit.schema.schema import Schema
from polylogit.values.table import Array

LABEL = "label"  # the label's name where the input gives it none
FRAME_INDEX = ("__index_level_", "Unnamed: 0")  # how the name of a saved frame's index starts


@dataclass(frozen=True)
class Expected:
    """What the caller knows of an input before it is opened."""

    names: Sequence[str] = ()  # some columns' names, which tell a header from a first row
    schema: Schema | None = None  # that of the model that the rows are read for
    in_order: bool = False  # whether each row must keep its place, also if all its cells are empty


@dataclass(frozen=True)
class ArrowBlock:
    """Some rows, and for messages the number of each one's line or row in its file."""

    columns: Sequence[pa.Array]
    positions: range | Array
    files: Array | None = None  # the name of each row's file, if they are of several


@dataclass(frozen=True)
class LogColumns:
    """What only a prediction log says of its columns."""

    schema: Schema | None  # that of the newest version whose schema the log holds
    own: Sequence[str]  # the columns that are fields of the log's lines, and were not sent
    in_lists: Collection[str]  # those that have a position in rows that were sent as lists
    extra: Sequence[str]  # those that the served model did not have
    seldom_sent: Sequence[str]  # those that some rows came without
    numeric: Sequence[str]  # without a schema: those of numbers, of which some were sent with a unit


@dataclass(frozen=True)
class Content:
    """An opened file, frame or array: its columns, the parts that read it, and what its format says."""

    origin: str
    names: Sequence[str | None]  # one for each of a block's columns; None drops the column
    parts: Sequence[Callable[[], Iterable[ArrowBlock]]]
    header_rows: int = 1  # 0 if the names are not the input's own, and more with rows of units
    header: Sequence[str] = ()  # the names as written, where some may be there twice
    header_is_guess: bool = False  # whether nothing showed that the first row is no data
    typed: bool = False  # whether a string is one by its type, and not for want of types
    unit: str = "row"  # what a block's positions count
    delimiter: str | None = None
    label: str | None = None
    is_table: bool = True  # false for a matrix of features, such as an array
    image_shape: tuple[int, ...] | None = None
    examples: Literal["pictures", "texts"] | None = None  # set if each row is a file
    categorical: Sequence[str] = ()  # columns of numbers that the input declares to be categories
    strings: Sequence[str] = ()  # declared categories of text, which is then never read as numbers or dates
    index: Sequence[str] = ()  # columns that label the rows of a data frame
    constants: Mapping[str, str | None] = field(default_factory=dict)  # further columns, each of one value
    uncomputed: Mapping[str, str] = field(default_factory=dict)  # by column, a formula with no value
    warnings: Sequence[PolylogitWarning] = ()
    logged: LogColumns | None = None

    @property
    def named(self) -> bool:
        """Whether the columns' names are the input's own."""
        return self.header_rows > 0

    @property
    def kept_names(self) -> list[str]:
        """The names of the columns that are not dropped."""
        return [name for name in self.names if name is not None]


def column_names(header: Sequence[str], origin: str) -> list[str | None]:
    """Turn a header's cells into names, with None for an index column that a data frame left there."""
    check_width(len(header), origin)
    written = [header_name(cell) for cell in header]
    names = renamed_repeats([name or f"c{position}" for position, name in enumerate(written, 1)])
    is_index = [name.startswith(FRAME_INDEX) for name in written]
    if written and not written[0]:
        is_index[0] = True
    return [None if is_dropped else name for name, is_dropped in zip(names, is_index, strict=True)]
