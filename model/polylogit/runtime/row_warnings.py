"""Unseen categories and unfamiliar cells, told once for each column and not once for each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from polylogit.errors import RowError
from polylogit.keywords import warn
from polylogit.schema.blocks import NOT_SEEN


@dataclass(frozen=True)
class Warned:
    rows: int
    first: str

    def __add__(self, other: "Warned") -> "Warned":
        return Warned(self.rows + other.rows, self.first)


ByColumn = dict[str | None, Warned]


def by_column(found: Iterable[RowError]) -> dict[str | None, list[RowError]]:
    columns: dict[str | None, list[RowError]] = {}
    for warning in found:
        columns.setdefault(warning.column, []).append(warning)
    return columns


def count_warnings(found: Iterable[RowError], describe: Callable[[RowError], str] = str) -> ByColumn:
    return {column: Warned(len(each), describe(each[0])) for column, each in by_column(found).items()}


def warn_of_rows(columns: ByColumn, stacklevel: int = 3) -> None:
    for each in columns.values():
        is_unseen = each.first.endswith(NOT_SEEN)
        upshot = "it counts as none of the known ones" if is_unseen else "the answer may be nonsense"
        more = f" The column has {each.rows:,} such rows." if each.rows > 1 else ""
        warn(f"{each.first}, so {upshot}.{more}", stacklevel)
