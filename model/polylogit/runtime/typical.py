"""Typical inputs of a model, for the console's form and for made-up load. None is a training row."""

import math
from typing import Any

import numpy as np

from polylogit.artifact.sections import Signal
from polylogit.metrics.histograms import FIRST_BIN
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import Date, Numeric
from polylogit.values.dates import day_text

MOST_VALUES = 200
_QUANTILES = np.linspace(0.05, 0.95, 10)


def typical_values(predictor: Predictor) -> dict[str, list[Any]]:
    """By column: quantiles of a number or a date, or else its common values."""
    metadata = predictor.metadata
    watched = metadata.drift.signals if metadata.drift else []
    signals = {each.column: each for each in watched if not each.part and each.since is None}
    return {column.name: _values(column, signals.get(at)) for at, column in enumerate(metadata.columns)}


def _values(column: Column, signal: Signal | None) -> list[Any]:
    if column.ignored and not isinstance(column, Numeric):
        return [None]
    if not isinstance(column, Numeric | Date) or signal is None or len(signal.edges) < 3 or not signal.shares:
        return column.common_values(MOST_VALUES)
    # The outer two edges lie far beyond the values.
    below = np.cumsum(signal.shares[FIRST_BIN:])
    quantiles = np.interp(_QUANTILES * below[-1], below[1:-2], signal.edges[1:-1]).tolist()
    if isinstance(column, Date):
        return list(map(day_text, quantiles))
    digits = 3 - int(np.log10(signal.edges[-1] - signal.edges[0]))
    return [round(value, digits) for value in quantiles]


def typical_row(predictor: Predictor) -> dict[str, Any]:
    """The example, with a value that training had in place of each mean: 0 for a flag, and not 0.2.

    A file with no medians has each mean rounded within its deviation: the year 2008, and not 2008.02907.
    """
    example = predictor.schema.example()
    metadata = predictor.metadata
    for column in metadata.columns:
        if not isinstance(column, Numeric):
            continue
        if own := (metadata.ranges or {}).get(column.name):
            example[column.name] = own.median
        elif metadata.deviations and (
            deviation := metadata.deviations[predictor.encoder.places[column.name][0]]
        ):
            digits = 0 if column.flag else -math.floor(math.log10(2 * deviation))
            example[column.name] = round(column.fill or 0, digits) + 0.0
    return example
