"""Unseen categories, unfamiliar cells and long texts, told once for a column and not once for each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter

from polylogit.errors import PolylogitWarning, RowError, warn

# By code: what comes of such a cell.
_UPSHOTS = {"unseen_category": "it counts as none of the known ones", "text_cut": "its end is left out"}
_UNFAMILIAR = "the answer may be nonsense"


@dataclass(frozen=True)
class Warned:
    """How many rows have one topic's warning, and the first of them."""

    rows: int
    first_row: int
    first_message: str

    def __add__(self, later: "Warned") -> "Warned":
        return replace(self, rows=self.rows + later.rows)


Topic = tuple[str | None, str]  # a column and a code
ByTopic = dict[Topic, Warned]


def topic_of(warning: RowError) -> Topic:
    return warning.column, warning.code


def by_topic(found: Iterable[RowError]) -> dict[Topic, list[RowError]]:
    topics: dict[Topic, list[RowError]] = {}
    for warning in found:
        topics.setdefault(topic_of(warning), []).append(warning)
    return topics


def count_warnings(found: Iterable[RowError], describe: Callable[[RowError], str] = str) -> ByTopic:
    counted = {}
    for topic, warnings in by_topic(found).items():
        first = warnings[0]
        counted[topic] = Warned(len(warnings), first.row, describe(first))
    return counted


def counted_from(start: int, topics: ByTopic) -> ByTopic:
    """The warnings of a chunk that has `start` rows before it."""
    return {topic: replace(each, first_row=start + each.first_row) for topic, each in topics.items()}


def warn_of_rows(topics: ByTopic, stacklevel: int = 3) -> None:
    for (column, code), each in topics.items():
        message = f"{each.first_message}, so {_UPSHOTS.get(code, _UNFAMILIAR)}."
        if each.rows > 1:
            message += f" The column has {each.rows:,} such rows."
        warn(PolylogitWarning(message, code=code, row=each.first_row, column=column), stacklevel)


def warning_record(warning: RowError) -> dict[str, object]:
    """As the service's replies have it."""
    return {"code": warning.code, "row": warning.row, "column": warning.column, "message": warning.problem}


def in_row_order(*lists: Iterable[RowError]) -> list[RowError]:
    return sorted(chain(*lists), key=attrgetter("row"))
