"""How a model does on the latest rows when it is fitted to those before, and whether the classes move.

Rows that are held out at random share their days with training rows, and new rows will not.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polylogit.errors import quoted
from polylogit.metrics.quality import Quality
from polylogit.schema.labels import Classes
from polylogit.table import Array
from polylogit.transforms.columns import Column
from polylogit.transforms.numbers import Date

SHARES_MOVE = "The classes' shares move over time"
_BIRTH = re.compile(r"birth|born|(?<![a-z])dob(?![a-z])", re.IGNORECASE)
# A class's share has moved if it changed by this much of itself, and by this many standard errors.
MIN_CHANGE, MIN_ERRORS = 0.2, 4


@dataclass(frozen=True)
class Latest:
    column: str  # that orders the rows
    quality: Quality  # on the latest fifth
    earlier: Array  # each class's weight in the rows before

    @property
    def description(self) -> str:
        return f"the latest fifth of the rows, by {quoted(self.column)}"


def time_column(columns: Sequence[Column]) -> str | None:
    """The date that best tells when a row arose: one that every row has, and of several the latest."""
    dates = [column for column in columns if isinstance(column, Date) and not column.ignored]
    events = [date for date in dates if not _BIRTH.search(date.name)]
    return max(events, key=lambda date: (not date.indicator, date.fill)).name if events else None


def moved_share(classes: Classes, earlier: Array, later: Quality) -> str | None:
    """In words, the class whose share of the `later` rows is most clearly not that of the `earlier` ones."""
    before = earlier / earlier.sum()
    after = later.actual / later.scores.weight
    mean = (before + after) / 2
    variance = mean * (1 - mean)
    change = np.abs(after - before)
    errors = change / np.sqrt(np.maximum(variance, 1e-12) / later.scores.rows)
    has_moved = (errors >= MIN_ERRORS) & (change >= MIN_CHANGE * np.minimum(before, 1 - before))
    if not has_moved.any():
        return None
    # Of two classes, which move alike, the rarer one is named.
    place = int(before.argmin() if len(classes) == 2 else (errors * has_moved).argmax())
    return f"{quoted(classes[place])} goes from {before[place]:.1%} of the rows to {after[place]:.1%}"
