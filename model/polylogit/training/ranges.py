"""What each column's numbers ran from and to, so that a model can tell a row that is far outside."""

from collections.abc import Sequence

import numpy as np

from polylogit.artifact.sections import Range
from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.training.survey import Numbers, Survey
from polylogit.transforms.columns import Column
from polylogit.transforms.numbers import ImputedColumn


def ranges_of(columns: Sequence[Column], survey: Survey, schema: Schema, sample: Bound) -> dict[str, Range]:
    """A vector has one for all its places. A column of one value has none, since no distance is far by it."""
    ordered = np.sort(sample.numbers, axis=0)  # with the missing ones last
    present = np.count_nonzero(ordered == ordered, axis=0)
    medians = ordered[present // 2, np.arange(len(present))].astype(str).astype(np.float64).tolist()
    ranges = {}
    for column in columns:
        summary = survey.columns[column.name]
        if isinstance(column, ImputedColumn) and isinstance(summary, Numbers) and not column.ignored:
            least, greatest = float(summary.least.min()), float(summary.greatest.max())
            median = medians[schema.places[column.name]]
            if least < greatest:
                median = median if least <= median <= greatest else least
                ranges[column.name] = Range(least=least, median=median, greatest=greatest)
    return ranges
