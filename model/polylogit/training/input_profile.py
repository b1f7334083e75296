"""What a model file records of the training rows' inputs.

Histograms are the baseline that drift is judged against, and ranges let a model tell a row that is far
outside.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.sections import MAX_EDGES, Drift, Signal, ValueRange
from polylogit.metrics.histograms import FIRST_BIN, Binning, Histograms, SignalReader, choose_signals
from polylogit.rows import Rows
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.training.chunker import Chunker
from polylogit.training.column_stats import NumberStats, TableStats
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import ImputedColumn
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.picture_columns import EmbeddedPicture
from polylogit.transforms.tf_idf import Text
from polylogit.values.table import Array, Table, shortest

FLOAT32_STEP = 2.0**-22
EMBEDDING_BLUR = 1e-5  # well above what a text's vector moves by from one batch to another


@dataclass(frozen=True)
class DriftBaseline:
    rows: float
    signals: list[Signal]

    def section(self, predicted: Histograms) -> Drift:
        shares = predicted.shares[0].round(6).tolist()
        size = round(predicted.size, 3)
        return Drift(rows=self.rows, signals=self.signals, predicted_rows=size, predicted=shares)


def drift_baseline(
    metadata: Metadata, chunker: Chunker, tables: Rows[Table], sample: ValidatedBatch
) -> DriftBaseline | None:
    """Count every row into bins that divide the sample about equally."""
    featurizer = chunker.featurizer
    columns = metadata.columns
    watched = choose_signals(columns, metadata.grids or (), featurizer.schema, sample)
    if not watched:
        return None
    gauges = SignalReader(watched, featurizer.schema)
    edges = [_edges_of(each.column, own) for each, own in zip(watched, gauges.read(sample).T, strict=True)]
    counts = tables.reduce(partial(_count, chunker, Binning(gauges, edges)))
    positions = {column.name: position for position, column in enumerate(columns)}
    all_shares = counts.shares.round(6).tolist()
    signals = [
        Signal(
            column=positions[column.name],
            first=featurizer.term_indices[column.name][part],
            part=derived.part if derived else None,
            since=derived.since if derived else None,
            terms=column.width if isinstance(column, Categorical) else 1,
            edges=cuts,
            shares=shares[: FIRST_BIN + len(cuts) + 1],
        )
        for (column, part, derived), cuts, shares in zip(watched, edges, all_shares, strict=True)
    ]
    return DriftBaseline(round(counts.size, 3), signals)


def _count(chunker: Chunker, binning: Binning, table: Table) -> Histograms:
    rows = chunker.validate(table)
    return binning.count(rows.inputs, rows.weights)


def _edges_of(column: Column, readings: Array) -> list[float]:
    if isinstance(column, Text):  # a word is there or not
        return [0]
    blur = EMBEDDING_BLUR if isinstance(column, Embedded | EmbeddedPicture) else 0
    return _edges(readings[np.isfinite(readings)], blur)


def _edges(readings: Array, blur: float = 0) -> list[float]:
    """Return bin edges between values, never on one, so that rounding to float32 moves no row's bin.

    Each bin takes an equal part of the rows that are left, so a value that most rows share costs one bin.
    The outer two cuts set apart what lies far beyond the sample.
    """
    if not len(readings):
        return []
    ordered = np.sort(readings)
    values: Any = ordered.data  # a memoryview gives Python's numbers, which are quicker one by one
    minimum = values[0]
    maximum = values[-1]
    if maximum > minimum:
        span = max(maximum - minimum, 1e-9 * abs(minimum))
    else:
        span = max(abs(minimum), 1) / 1000
    span += blur
    # Values that only rounding sets apart, as 0.3 and 0.1 + 0.2, are one. Timestamps still differ.
    is_last = np.ones(len(ordered), bool)
    rounding = np.minimum(FLOAT32_STEP * np.abs(ordered[1:]), span / 10_000)
    is_last[:-1] = ordered[1:] - ordered[:-1] > rounding + blur
    ends = (is_last.nonzero()[0] + 1).data  # of each run of one value
    cuts = []
    start = 0
    for bins in range(MAX_EDGES - 1, 1, -1):
        done = ends[start - 1] if start else 0
        last = start
        if len(ends) - start > bins:
            last = bisect_left(ends, done + (len(values) - done) / bins)
        if last > start and ends[last] - ends[last - 1] > ends[last - 1] - done:
            last -= 1  # a common value begins a bin, and does not swallow the rarer ones below it
        start = last + 1
        if start == len(ends):
            break
        cuts.append(_between(values[ends[last] - 1], values[ends[last]]))
    return [_between(minimum - span, minimum), *cuts, _between(maximum, maximum + span)]


def _between(low: float, high: float) -> float:
    """Return a number near the middle, with few digits."""
    return round((low + high) / 2, 1 - math.floor(math.log10(high - low)))


def ranges_of(
    columns: Sequence[Column], stats: TableStats, schema: Schema, sample: ValidatedBatch
) -> dict[str, ValueRange]:
    """Return the range of each number and vector element. A constant has no width to judge by, so none."""
    ordered = np.sort(sample.numbers, axis=0)  # with the missing ones last
    present = np.count_nonzero(ordered == ordered, axis=0)
    medians = shortest(ordered[present // 2, np.arange(len(present))])
    ranges = {}
    for column in columns:
        summary = stats.columns[column.name]
        if not (isinstance(column, ImputedColumn) and isinstance(summary, NumberStats)) or column.ignored:
            continue
        parts = zip(column.value_names, summary.minimum.tolist(), summary.maximum.tolist(), strict=True)
        for index, (name, minimum, maximum) in enumerate(parts, schema.offsets[column.name]):
            if minimum < maximum:
                median = medians[index] if minimum <= medians[index] <= maximum else minimum
                ranges[name] = ValueRange(least=minimum, median=median, greatest=maximum)
    return ranges
