"""Which date orders the rows, and which dates have a trend.

New rows come after the training rows, where a trend can only stay level. So a date has one only if that would
have helped: at each tenth of the rows by that date, the classes' shares in the fifth before must foretell the
later rows better than their shares in all the earlier rows do. The same may hold of what the other columns
leave unexplained, as where a price rises with the date. A date of birth, and any that spans decades, always
has a trend, since new rows fall within its range. So has a date that is constrained to be monotone.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.fit.fitting import Fit, fit_rows
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows
from polylogit.rows.local import LocalRows
from polylogit.training.chunker import Chunker, LabelledBatch
from polylogit.training.column_stats import NumberStats, TableStats
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import NO_TREND, Date
from polylogit.values.table import Array, Table

DECADES_DAYS = 20 * 365
MIN_SAMPLE_ROWS = 1_000
MAX_SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 2**22
PERIODS = 10
RECENT_PERIODS = 2
MAX_ERROR_RATIO = 0.75  # of the recent shares' squared error to that of all the earlier ones
_BIRTH = re.compile(r"birth|born|(?<![a-z])dob(?![a-z])", re.IGNORECASE)


def time_column(columns: Sequence[Column]) -> str | None:
    """Return the date that best tells when a row arose: one that every row has, and of those the latest."""
    dates = [column for column in columns if isinstance(column, Date) and not column.ignored]
    events = [date for date in dates if not _BIRTH.search(date.name)]
    if not events:
        return None
    return max(events, key=lambda date: (not date.indicator, date.fill)).name


def limit_dates(metadata: Metadata, stats: TableStats, chunker: Chunker, tables: Rows[Table]) -> list[Column]:
    """Return the columns, with each date's term held level past the training range, or given no trend."""
    dates = [column for column in metadata.columns if isinstance(column, Date) and not column.ignored]
    if not dates:
        return metadata.columns
    size = SAMPLE_CELLS // (chunker.featurizer.row_terms + len(metadata.classes))
    size = min(max(size, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    sample = _TrendSample(metadata, chunker, chunker.sample(tables, stats.lengths, size, 0))
    limited = {}
    for date in dates:
        summary = stats.columns[date.name]
        assert isinstance(summary, NumberStats)
        limits = float(summary.minimum[0]), float(summary.maximum[0])
        times = sample.rows.inputs.numbers[:, chunker.featurizer.schema.offsets[date.name]]
        is_like_birth = limits[1] - limits[0] >= DECADES_DAYS or _BIRTH.search(date.name)
        has_trend = date.name != chunker.roles.time and (
            is_like_birth or date.monotone or sample.has_trend(times)
        )
        if not has_trend:
            limits = NO_TREND
        limited[date.name] = date.model_copy(update={"limits": limits})
    return [limited.get(column.name, column) for column in metadata.columns]


@dataclass(frozen=True)
class _TrendSample:
    metadata: Metadata
    chunker: Chunker
    rows: LabelledBatch

    def has_trend(self, times: Array) -> bool:
        if len(np.unique(self.rows.y)) < 2:  # the others are too rare to be drawn
            return False
        weights = self.rows.weights
        return _trend_persists(times, self._classes, weights) or _trend_persists(
            times, self._residuals, weights
        )

    @cached_property
    def _classes(self) -> Array:
        """The labels, one-hot, as [rows, classes]."""
        return np.asarray(self.rows.y[:, None] == np.arange(len(self.metadata.classes)))

    @cached_property
    def _residuals(self) -> Array:
        """The residuals of a linear model in which no date has a trend."""
        columns = [
            column.model_copy(update={"limits": NO_TREND}) if isinstance(column, Date) else column
            for column in self.metadata.columns
        ]
        featurizer = self.metadata.model_copy(update={"columns": columns}).featurizer()
        chunk = replace(self.chunker, featurizer=featurizer).encode(self.rows)
        settings = FitSettings(folds=0)
        fit: Fit[None] = fit_rows(
            LocalRows.of([chunk]), len(self.metadata.classes), featurizer.scaled, settings
        )
        return self._classes - fit.probabilities(chunk)


def _trend_persists(times: Array, values: Array, weights: Array) -> bool:
    """Whether the recent means of the values, which are by row and class, foretell the later ones."""
    present = ~np.isnan(times)
    ranks = np.sort(times[present]).searchsorted(times[present])
    # The rows of one time stay together, so there may be fewer periods.
    periods, indices = np.unique(ranks * PERIODS // max(len(ranks), 1), return_inverse=True)
    by_period = (indices == np.arange(len(periods))[:, None]) * weights[present]
    totals = by_period @ values[present]
    sizes = by_period.sum(axis=1)

    def mean(start: int, stop: int) -> Array:
        return np.asarray(totals[start:stop].sum(axis=0) / sizes[start:stop].sum())

    recent_error = 0.0
    overall_error = 0.0
    for now in range(2, len(periods)):
        later = mean(now, len(periods))
        recent = min(RECENT_PERIODS, now - 1)
        recent_error += np.square(mean(now - recent, now) - later).sum()
        overall_error += np.square(mean(0, now) - later).sum()
    return bool(recent_error < MAX_ERROR_RATIO * overall_error)
