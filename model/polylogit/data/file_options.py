"""The options for reading files, each declared once with its type, default and help.

Every command and function that reads a file derives its flags or keywords from these records, and
`ReadOptions` checks them. No other library is imported, so that `--help` stays quick.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

FILES = "Reading files (worked out from the file unless given)"  # a heading of `--help`


class Help(NamedTuple):
    """How an option is presented. `text` names other options as flags, which docstrings show as keywords."""

    section: str
    metavar: str
    text: str
    repeatable: bool = False  # whether the flag may be given several times
    python: str = ""  # more text for docstrings alone
    is_flag: bool = True  # whether the command has it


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
