"""An input's answers, a chunk at a time, and as tables: the kept columns, `label`, then what was asked."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import orjson

from polylogit.data.inputs import ModelInput, ParsedChunk
from polylogit.runtime.answers import Answer, answer
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.question import Question
from polylogit.runtime.row_warnings import ByTopic, count_warnings, counted_from, warn_of_rows
from polylogit.schema.labels import Classes, class_column, class_name
from polylogit.values.merging import merge
from polylogit.values.table import Strings, Table, Values

R = TypeVar("R")
Kept = dict[str, Strings]


def answer_table(predictor: Predictor, table: Table, question: Question = Question()) -> Answer:  # noqa: B008
    """A faulty row is named by its place in the file."""
    with table.origin.locating():
        return answer(predictor, table.columns, question)


class Answers:
    def __init__(self, predictor: Predictor, question: Question) -> None:
        self._predictor = predictor
        self._question = question
        # Asked first, so that what the model cannot give is refused before any row is read.
        self._to_no_rows = answer(predictor, [], question)
        self.warnings: ByTopic = {}
        """Of the chunks so far."""

    def of(
        self, rows: ModelInput, shape: Callable[[Answer, Kept], R], kept: Sequence[str] = ()
    ) -> Iterator[R]:
        """Each chunk's answer and `kept` columns, as `shape` makes them. No rows are one empty chunk."""
        is_empty = True
        start = 0
        work = partial(_work, self._predictor, self._question, shape)
        for result, count, warned in rows.pieces(kept).map(work):
            is_empty = False
            merge(self.warnings, counted_from(start, warned))
            start += count
            yield result
        if is_empty:
            yield shape(self._to_no_rows, dict.fromkeys(kept, Strings([], np.empty(0, np.intp))))

    def tables(self, rows: ModelInput, keep: Sequence[str] = ()) -> Iterator[Table]:
        """One output row for each input row, in order. A row that is a file has the file's name."""
        kept = [rows.column(name, "--keep") for name in keep]
        if rows.source.first.examples:
            kept = list(dict.fromkeys([*rows.source.index, *kept]))
        yield from self.of(rows, partial(_table, self._predictor.classes), kept)
        warn_of_rows(self.warnings)


def _work(
    predictor: Predictor, question: Question, shape: Callable[[Answer, Kept], R], piece: ParsedChunk
) -> tuple[R, int, ByTopic]:
    table, kept = piece
    found = answer_table(predictor, table, question)
    return shape(found, kept), len(found.chosen), count_warnings(found.inputs.warnings, table.origin.describe)


def _table(classes: Classes, found: Answer, kept: Kept) -> Table:
    columns: dict[str, Values] = {"label": class_column(classes, found.chosen)}
    if found.top is None:
        for name, probabilities in zip(map(class_name, classes), found.probabilities.T, strict=True):
            columns[f"p_{name}"] = probabilities
    else:
        every_row = np.arange(len(found.top))
        for rank, places in enumerate(found.top.T, 1):
            columns[f"label_{rank}"] = class_column(classes, places)
            columns[f"probability_{rank}"] = found.probabilities[every_row, places]
    if found.sets is not None:
        columns["set"] = _as_json(found.sets)
    if found.explanations is not None:
        columns |= found.explanations.columns()
    if found.abstained is not None:
        columns["abstained"] = found.abstained
    # A kept column, such as the true label, gives way where the output has one of its name.
    return Table({f"input_{name}" if name in columns else name: kept[name] for name in kept} | columns)


def _as_json(sets: list[list[Any]]) -> Strings:
    """JSON, since any separator could also be part of a label."""
    levels: dict[bytes, int] = {}
    codes = [levels.setdefault(orjson.dumps(labels), len(levels)) for labels in sets]
    return Strings([level.decode() for level in levels], np.array(codes, np.intp))
