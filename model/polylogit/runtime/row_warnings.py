"""Groups the warnings about rows by column and code, so that each is given once and not for every row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter

from polylogit.errors import PolylogitWarning, RowError, warn

# What follows from a warning, by its code.
_CONSEQUENCES = {"unseen_category": "it counts as none of the known ones", "text_cut": "its end is left out"}
_DEFAULT_CONSEQUENCE = "the answer may be nonsense"


@dataclass(frozen=True)
class WarningCount:
    """How many rows have a warning of one column and code, and which is the first."""

    rows: int
    first_row: int
    first_message: str

    def __add__(self, later: "WarningCount") -> "WarningCount":
        return replace(self, rows=self.rows + later.rows)


WarningKey = tuple[str | None, str]  # a column and a code
WarningCounts = dict[WarningKey, WarningCount]


def warning_key(warning: RowError) -> WarningKey:
    return warning.column, warning.code


def group_warnings(found: Iterable[RowError]) -> dict[WarningKey, list[RowError]]:
    groups: dict[WarningKey, list[RowError]] = {}
    for warning in found:
        groups.setdefault(warning_key(warning), []).append(warning)
    return groups


def count_warnings(found: Iterable[RowError], describe: Callable[[RowError], str] = str) -> WarningCounts:
    counted = {}
    for key, warnings in group_warnings(found).items():
        first = warnings[0]
        counted[key] = WarningCount(len(warnings), first.row, describe(first))
    return counted


def offset_rows(start: int, groups: WarningCounts) -> WarningCounts:
    """Renumber the warnings of a chunk that has `start` rows before it."""
    return {key: replace(count, first_row=start + count.first_row) for key, count in groups.items()}


def warn_of_rows(groups: WarningCounts, stacklevel: int = 3) -> None:
    """Give one `PolylogitWarning` for each column and code."""
    for (column, code), count in groups.items():
        message = f"{count.first_message}, so {_CONSEQUENCES.get(code, _DEFAULT_CONSEQUENCE)}."
        if count.rows > 1:
            message += f" The column has {count.rows:,} such rows."
        warn(PolylogitWarning(message, code=code, row=count.first_row, column=column), stacklevel)


def warning_record(warning: RowError) -> dict[str, object]:
    """Return a warning in the form that the service's replies have."""
    return {"code": warning.code, "row": warning.row, "column": warning.column, "message": warning.problem}


def in_row_order(*lists: Iterable[RowError]) -> list[RowError]:
    return sorted(chain(*lists), key=attrgetter("row"))
