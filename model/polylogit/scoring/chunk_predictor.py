"""Predicts an input one chunk at a time, and lays the results out as tables.

A table has the kept columns, then `label`, then the probabilities and whatever else was asked for.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import orjson

from polylogit.data.inputs import ModelInput, ParsedChunk
from polylogit.runtime.predict_options import PredictOptions
from polylogit.runtime.prediction import Prediction, predict_rows
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import WarningCounts, count_warnings, offset_rows, warn_of_rows
from polylogit.schema.labels import Classes, class_column, class_name
from polylogit.values.merging import merge
from polylogit.values.table import Strings, Table, Values

R = TypeVar("R")
KeptColumns = dict[str, Strings]


def predict_table(predictor: Predictor, table: Table, options: PredictOptions | None = None) -> Prediction:
    """Predict a table's rows. An error names the faulty row by its position in the file."""
    with table.origin.locating():
        return predict_rows(predictor, table.columns, options or PredictOptions())


class ChunkPredictor:
    """Predicts an input of any size, and counts the warnings about its rows."""

    def __init__(self, predictor: Predictor, options: PredictOptions) -> None:
        self._predictor = predictor
        self._options = options
        # This comes first, so that what the model cannot give is refused before any row is read.
        self._empty_prediction = predict_rows(predictor, [], options)
        self.warnings: WarningCounts = {}
        """The warnings of the chunks so far."""

    def of(
        self, rows: ModelInput, convert: Callable[[Prediction, KeptColumns], R], kept: Sequence[str] = ()
    ) -> Iterator[R]:
        """Yield `convert` of each chunk's prediction and `kept` columns. No rows are one empty chunk."""
        is_empty = True
        start = 0
        work = partial(_predict_chunk, self._predictor, self._options, convert)
        for result, count, warnings in rows.pieces(kept).map(work):
            is_empty = False
            merge(self.warnings, offset_rows(start, warnings))
            start += count
            yield result
        if is_empty:
            yield convert(self._empty_prediction, dict.fromkeys(kept, Strings([], np.empty(0, np.intp))))

    def tables(self, rows: ModelInput, keep: Sequence[str] = ()) -> Iterator[Table]:
        """Yield one output row for each input row, in order. A row that is a file has its name."""
        kept = [rows.column(name, "--keep") for name in keep]
        if rows.source.first.examples:
            kept = list(dict.fromkeys([*rows.source.index, *kept]))
        yield from self.of(rows, partial(_to_table, self._predictor.classes), kept)
        warn_of_rows(self.warnings)


def _predict_chunk(
    predictor: Predictor,
    options: PredictOptions,
    convert: Callable[[Prediction, KeptColumns], R],
    piece: ParsedChunk,
) -> tuple[R, int, WarningCounts]:
    table, kept = piece
    prediction = predict_table(predictor, table, options)
    return (
        convert(prediction, kept),
        len(prediction.chosen),
        count_warnings(prediction.inputs.warnings, table.origin.describe),
    )


def _to_table(classes: Classes, prediction: Prediction, kept: KeptColumns) -> Table:
    columns: dict[str, Values] = {"label": class_column(classes, prediction.chosen)}
    if prediction.top is None:
        for name, probabilities in zip(map(class_name, classes), prediction.probabilities.T, strict=True):
            columns[f"p_{name}"] = probabilities
    else:
        every_row = np.arange(len(prediction.top))
        for rank, indices in enumerate(prediction.top.T, 1):
            columns[f"label_{rank}"] = class_column(classes, indices)
            columns[f"probability_{rank}"] = prediction.probabilities[every_row, indices]
    if prediction.sets is not None:
        columns["set"] = _as_json(prediction.sets)
    if prediction.explanations is not None:
        columns |= prediction.explanations.columns()
    if prediction.abstained is not None:
        columns["abstained"] = prediction.abstained
    # A kept column, such as the true label, gives way where the output has one of its name.
    renamed: dict[str, Values] = {}
    for name, values in kept.items():
        renamed[f"input_{name}" if name in columns else name] = values
    return Table(renamed | columns)


def _as_json(sets: list[list[Any]]) -> Strings:
    """Write each set as JSON, since any separator could also be part of a label."""
    levels: dict[bytes, int] = {}
    codes = [levels.setdefault(orjson.dumps(labels), len(levels)) for labels in sets]
    return Strings([level.decode() for level in levels], np.array(codes, np.intp))
