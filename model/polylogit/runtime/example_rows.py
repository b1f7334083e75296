"""Typical inputs of a model, for the console's form and for load tests. None is a training row."""

import math
from typing import Any

import numpy as np

from polylogit.artifact.sections import Signal
from polylogit.metrics.histograms import FIRST_BIN
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import Date, Numeric
from polylogit.values.dates import day_text

MAX_VALUES = 200
_QUANTILES = np.linspace(0.05, 0.95, 10)


def typical_values(predictor: Predictor) -> dict[str, list[Any]]:
    """Return some values for each column: quantiles of a number or a date, or else its common values."""
    metadata = predictor.metadata
    signals = {}
    if metadata.drift:
        for signal in metadata.drift.signals:
            if not signal.part and signal.since is None:
                signals[signal.column] = signal
    return {column.name: _values(column, signals.get(index)) for index, column in enumerate(metadata.columns)}


def _values(column: Column, signal: Signal | None) -> list[Any]:
    if column.ignored and not isinstance(column, Numeric):
        return [None]
    if not isinstance(column, Numeric | Date) or signal is None or len(signal.edges) < 3 or not signal.shares:
        return column.common_values(MAX_VALUES)
    # The outer two edges lie far beyond the values.
    below = np.cumsum(signal.shares[FIRST_BIN:])
    quantiles = np.interp(_QUANTILES * below[-1], below[1:-2], signal.edges[1:-1]).tolist()
    if isinstance(column, Date):
        return list(map(day_text, quantiles))
    digits = 3 - int(np.log10(signal.edges[-1] - signal.edges[0]))
    return [round(value, digits) for value in quantiles]


def typical_row(predictor: Predictor) -> dict[str, Any]:
    """Return the schema's example, with a value that training had in place of each mean.

    So a flag is 0, and not 0.2. A file with no medians has each mean rounded within its deviation: the year
    2008, and not 2008.02907.
    """
    example = predictor.schema.example()
    metadata = predictor.metadata
    for column in metadata.columns:
        if not isinstance(column, Numeric):
            continue
        if metadata.ranges and column.name in metadata.ranges:
            example[column.name] = metadata.ranges[column.name].median
        elif metadata.deviations:
            deviation = metadata.deviations[predictor.featurizer.term_indices[column.name][0]]
            if deviation:
                digits = 0 if column.flag else -math.floor(math.log10(2 * deviation))
                example[column.name] = round(column.fill or 0, digits) + 0.0  # adding 0 turns −0 into 0
    return example
