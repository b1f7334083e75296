"""The options for reading files, each declared once with its type, default and help.

Every command and function that reads a file derives its flags or keywords from these records, and
`ReadOptions` checks them.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from polylogit.data.declared_options import FILES, GENERAL, Col, Cols, Help


@dataclass(kw_only=True, eq=False, repr=False)
class CellOptions:
    """How cells of text are read, in a file or in a data frame."""

    missing: Annotated[
        Sequence[str] | None,
        Help(
            FILES,
            "TEXT",
            "A spelling of a missing cell. Once any is given, only those and an empty cell are missing.",
            repeatable=True,
        ),
    ] = None
    decimal: Annotated[str | None, Help(FILES, ".|,", "The decimal separator: a point or a comma.")] = None
    date_order: Annotated[
        str | None, Help(FILES, "dmy|mdy", "Whether 03/04/2025 has the day first (dmy) or the month (mdy).")
    ] = None
    date_format: Annotated[
        str | None, Help(FILES, "FMT", "The format of dates, as a strptime pattern such as %Y%m%d.")
    ] = None


@dataclass(kw_only=True, eq=False, repr=False)
class FileOptions(CellOptions):
    """How a file is read. Every command that reads files has these flags."""

    encoding: Annotated[
        str | None, Help(FILES, "NAME", "The text encoding, such as cp1252, if it is not UTF-8.")
    ] = None
    sheet: Annotated[
        str | None, Help(FILES, "NAME", "The sheet of a workbook, by its name or its position from 1.")
    ] = None
    delimiter: Annotated[
        str | None,
        Help(FILES, "CHAR", "What separates the columns: one character, or the word tab or space."),
    ] = None
    header: Annotated[bool | None, Help(FILES, "", "Whether the first row holds the columns' names.")] = None
    skip_rows: Annotated[int | None, Help(FILES, "N", "How many lines to skip above the table.")] = None
    quotes: Annotated[bool | None, Help(FILES, "", "Whether quotation marks enclose cells.")] = None


@dataclass(eq=False, repr=False)
class LabelledDataOptions(FileOptions):
    """The rows, where their labels are, and their segments. `train` and `evaluate` share these."""

    data: Annotated[
        Any,
        Help(
            GENERAL,
            "",
            "The rows: a path, a folder, a glob, a URL, a list of those, a data frame, or an array.",
            is_flag=False,
        ),
    ]
    _: KW_ONLY
    labels: Annotated[
        Any,
        Help(
            GENERAL,
            "FILE",
            "The labels, if they are in a second file. They match the rows by order, unless --on is given.",
            python="A series, an array or a list will do too.",
        ),
    ] = None
    on: Annotated[
        Col | None, Help(GENERAL, "COL", "The key column by which --labels are joined to the rows.")
    ] = None
    model: Annotated[
        str | None, Help(GENERAL, "NAME", "The model whose rows to read, from a prediction log of several.")
    ] = None
    by: Annotated[
        Cols,
        Help(GENERAL, "COL", "Also give the metrics for each value of this column.", repeatable=True),
    ] = None
