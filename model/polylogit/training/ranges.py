"""What each column's numbers ran from and to, so that a model can tell a row that is far outside."""

from collections.abc import Sequence

import numpy as np

from polylogit.artifact.sections import Range
from polylogit.schema.bound import Bound
from polylogit.schema.schema import Schema
from polylogit.table import shortest
from polylogit.training.survey import Numbers, Survey
from polylogit.transforms.columns import Column
from polylogit.transforms.numbers import ImputedColumn


def ranges_of(columns: Sequence[Column], survey: Survey, schema: Schema, sample: Bound) -> dict[str, Range]:
    """A vector has one for each place. A constant has none, since it has no width to judge a distance by."""
    ordered = np.sort(sample.numbers, axis=0)  # with the missing ones last
    present = np.count_nonzero(ordered == ordered, axis=0)
    medians = shortest(ordered[present // 2, np.arange(len(present))])
    ranges = {}
    for column in columns:
        summary = survey.columns[column.name]
        if not (isinstance(column, ImputedColumn) and isinstance(summary, Numbers)) or column.ignored:
            continue
        parts = zip(column.value_names, summary.least.tolist(), summary.greatest.tolist(), strict=True)
        for place, (name, least, greatest) in enumerate(parts, schema.places[column.name]):
            if least < greatest:
                median = medians[place] if least <= medians[place] <= greatest else least
                ranges[name] = Range(least=least, median=median, greatest=greatest)
    return ranges
