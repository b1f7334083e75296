"""Categories that training never saw, told once for each column and not once for each row."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from polylogit.errors import PolylogitWarning, RowError


@dataclass(frozen=True)
class Unseen:
    rows: int
    first: str

    def __add__(self, other: "Unseen") -> "Unseen":
        return Unseen(self.rows + other.rows, self.first)


ByColumn = dict[str | None, Unseen]


def count_unseen(found: Iterable[RowError], describe: Callable[[RowError], str] = str) -> ByColumn:
    columns: dict[str | None, list[RowError]] = {}
    for warning in found:
        columns.setdefault(warning.column, []).append(warning)
    return {column: Unseen(len(each), describe(each[0])) for column, each in columns.items()}


def warn_of_unseen(columns: ByColumn, stacklevel: int = 3) -> None:
    for unseen in columns.values():
        more = f" The column has {unseen.rows:,} such rows." if unseen.rows > 1 else ""
        message = f"{unseen.first}, so it counts as none of the known ones.{more}"
        warnings.warn(message, PolylogitWarning, stacklevel=stacklevel)
