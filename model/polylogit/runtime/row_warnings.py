"""Unseen categories, unfamiliar cells and long texts, told once for a column and not once for each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

from polylogit.errors import RowError
from polylogit.keywords import warn
from polylogit.schema.blocks import NOT_SEEN

CUT_SHORT = "tokens that the encoder reads"
_UPSHOTS = {NOT_SEEN: "it counts as none of the known ones", CUT_SHORT: "its end is left out"}


@dataclass(frozen=True)
class Warned:
    rows: int
    first: str

    def __add__(self, other: "Warned") -> "Warned":
        return Warned(self.rows + other.rows, self.first)


Topic = tuple[str | None, str]  # a column, and what comes of a warning of it
ByTopic = dict[Topic, Warned]


def topic_of(warning: RowError) -> Topic:
    for ending, upshot in _UPSHOTS.items():
        if warning.problem.endswith(ending):
            return warning.column, upshot
    return warning.column, "the answer may be nonsense"


def by_topic(found: Iterable[RowError]) -> dict[Topic, list[RowError]]:
    topics: dict[Topic, list[RowError]] = {}
    for warning in found:
        topics.setdefault(topic_of(warning), []).append(warning)
    return topics


def count_warnings(found: Iterable[RowError], describe: Callable[[RowError], str] = str) -> ByTopic:
    return {topic: Warned(len(each), describe(each[0])) for topic, each in by_topic(found).items()}


def warn_of_rows(topics: ByTopic, stacklevel: int = 3) -> None:
    for (_, upshot), each in topics.items():
        more = f" The column has {each.rows:,} such rows." if each.rows > 1 else ""
        warn(f"{each.first}, so {upshot}.{more}", stacklevel)


def in_row_order(*lists: Iterable[RowError]) -> list[RowError]:
    return sorted(chain(*lists), key=attrgetter("row"))
