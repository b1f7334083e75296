"""Which date orders the rows, and which dates have a trend.

New rows come after the training rows, where a trend can only stay level. So a date has one only if that would
have helped: at each tenth of the rows by that date, the classes' shares in the fifth before must foretell the
later rows better than their shares in all the earlier rows do. A date that spans decades, as one of birth
does, always has a trend, since new rows fall within its range.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polylogit.dates import days
from polylogit.fit.chunk import Chunk, sample_rows
from polylogit.rows import Rows
from polylogit.table import Array, Table
from polylogit.training.encoding import Encoding
from polylogit.training.survey import Numbers, Survey
from polylogit.transforms.columns import Column
from polylogit.transforms.numbers import NO_TREND, Date

DECADES_DAYS = 20 * 365
SAMPLE_ROWS = 100_000
PERIODS, RECENT_PERIODS = 10, 2
MAX_ERROR_RATIO = 0.75  # of the recent shares' squared error to that of all the earlier ones
_BIRTH = re.compile(r"birth|born|(?<![a-z])dob(?![a-z])", re.IGNORECASE)


def time_column(columns: Sequence[Column]) -> str | None:
    """The date that best tells when a row arose: one that every row has, and of several the latest."""
    dates = [column for column in columns if isinstance(column, Date) and not column.ignored]
    events = [date for date in dates if not _BIRTH.search(date.name)]
    return max(events, key=lambda date: (not date.indicator, date.fill)).name if events else None


def limit_dates(
    columns: Sequence[Column], survey: Survey, encoding: Encoding, tables: Rows[Table]
) -> list[Column]:
    """The columns, with each date's term level past training's range, or else with no trend at all."""
    dates = [column for column in columns if isinstance(column, Date) and not column.ignored]
    if not dates:
        return list(columns)
    sample = sample_rows(tables.map(partial(_dates, encoding, [date.name for date in dates])), SAMPLE_ROWS)
    limited = {}
    for date, times in zip(dates, sample.dense.T, strict=True):
        summary = survey.columns[date.name]
        assert isinstance(summary, Numbers)
        limits = float(summary.least[0]), float(summary.greatest[0])
        has_trend = limits[1] - limits[0] >= DECADES_DAYS or _lasts(times, sample, len(encoding.classes))
        if date.name == encoding.roles.time or not has_trend:
            limits = NO_TREND
        limited[date.name] = date.model_copy(update={"limits": limits})
    return [limited.get(column.name, column) for column in columns]


def _dates(encoding: Encoding, names: Sequence[str], table: Table) -> Chunk:
    table = encoding.roles.counted(table)
    times = np.column_stack([days(np.asarray(table.columns[name])) for name in names])
    return replace(encoding.outline(table), dense=times)


def _lasts(times: Array, rows: Chunk, classes: int) -> bool:
    """Whether the recent shares of the classes foretell the later ones."""
    totals = _class_weights_by_period(times, rows, classes)
    recent_error = overall_error = 0.0
    for now in range(2, len(totals)):
        later = _shares(totals[now:])
        recent = min(RECENT_PERIODS, now - 1)
        recent_error += np.square(_shares(totals[now - recent : now]) - later).sum()
        overall_error += np.square(_shares(totals[:now]) - later).sum()
    return bool(recent_error < MAX_ERROR_RATIO * overall_error)


def _class_weights_by_period(times: Array, rows: Chunk, classes: int) -> Array:
    """[periods, classes]. The rows of one time stay together, so there may be fewer periods."""
    present = ~np.isnan(times)
    ranks = np.sort(times[present]).searchsorted(times[present])
    periods, places = np.unique(ranks * PERIODS // max(len(ranks), 1), return_inverse=True)
    totals = np.zeros((len(periods), classes))
    np.add.at(totals, (places, rows.y[present]), rows.weights[present])
    return totals


def _shares(totals: Array) -> Array:
    return np.asarray(totals.sum(axis=0) / totals.sum())
