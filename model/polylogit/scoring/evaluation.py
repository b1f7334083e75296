"""How well a model does on labelled rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polylogit.artifact.records import Figures, Segment
from polylogit.data.inputs import ChunkParser, ModelInput, ParsedChunk
from polylogit.data.parsing import read_table
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import RawChunk
from polylogit.errors import (
    DataError,
    MessagePart,
    Option,
    PolylogitWarning,
    alternatives,
    listed,
    quoted,
    warn,
)
from polylogit.metrics.coverage import USUAL_COVERAGE, has_usual_sets
from polylogit.metrics.drift import Monitor, Summary, monitor_of
from polylogit.metrics.drift_report import DriftReport
from polylogit.metrics.quality import Quality
from polylogit.metrics.segments import SegmentSums, sum_segments
from polylogit.rows import Backend
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import ByTopic, count_warnings, counted_from, warn_of_rows
from polylogit.schema.decision import Costs, Rule
from polylogit.schema.fields import Field, TextField
from polylogit.schema.labels import Classes, ClassFinder
from polylogit.schema.names import find_name
from polylogit.schema.schema import Schema
from polylogit.scoring.comparison import Comparison, Counts, Gate
from polylogit.scoring.predictions import answer_table
from polylogit.scoring.segment_columns import SegmentReader, locate_columns
from polylogit.scoring.segmenting import Cells, Segmenter, assign_segments, plan_segments
from polylogit.scoring.segments import PairedBySegment, describe_segments
from polylogit.values.merging import merge
from polylogit.values.missing import Missing
from polylogit.values.table import Strings

MOST_NAMED = 100  # unknown labels that are counted by name


@dataclass(frozen=True)
class _Labels:
    """How an input's labels stand to the model's classes."""

    known: int
    unlabelled: int
    unknown: Counter[str]

    def __add__(self, other: "_Labels") -> "_Labels":
        unknown = Counter(dict((self.unknown + other.unknown).most_common(MOST_NAMED)))
        return _Labels(self.known + other.known, self.unlabelled + other.unlabelled, unknown)


@dataclass(frozen=True)
class _Rows:
    """How many rows some chunks have, and the warnings of those rows."""

    count: int
    warnings: ByTopic

    def __add__(self, later: "_Rows") -> "_Rows":
        return _Rows(self.count + later.count, merge(self.warnings, counted_from(self.count, later.warnings)))


class NoLabels(DataError):
    """An input has no labels. It can still be read for what needs none."""

    code = "no_labels"

    def __init__(self, rows: ModelInput, *parts: MessagePart) -> None:
        super().__init__(*parts)
        self.input = rows


class Findings(NamedTuple):
    quality: Quality
    drift: DriftReport | None
    comparison: Comparison | None
    segments: list[Segment]


class LabelledRows:
    """An input whose cells and labels have been checked against a model, fitted or not yet.

    `by` has the columns to give segments of. The input may lack those that are `optional`.
    """

    def __init__(
        self,
        schema: Schema,
        classes: Classes,
        data: Any,
        options: ReadOptions,
        label: str | None = None,
        labels: Any = None,
        backend: Backend | None = None,
        by: Sequence[str] = (),
        optional: Sequence[str] = (),
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self.input = rows = ModelInput(
            schema, data, options, labels, backend, label, in_order=False, progress=progress
        )
        self._label = _label_column(schema, rows) if label is None else rows.column(label, Option("label"))
        self._class_labels = classes
        self._classes = ClassFinder(classes)
        missing = Missing.of(rows.source.options.missing)
        if missing.stated is None:  # NA is no label, unless it is a class
            missing = replace(missing, among_strings=missing.among_strings.difference(map(str, classes)))
        self._label_field = TextField(name=self._label, missing=missing)
        read = rows.reader(schema, [self._label_field])
        self._labels = rows.chunks().map(read).reduce(partial(_check, schema, self._classes, self._label))
        if self._labels is None or not (self._labels.known or self._labels.unknown):
            raise NoLabels(rows, f"There is no row with a label in column {quoted(self._label)} to evaluate.")
        if not self._labels.known:
            raise DataError(
                f"No label matches a class of the model. The input has {listed(self._labels.unknown)}, and "
                f"the model has {self._classes}. Spell them alike.",
                code="invalid_label",
                column=self._label,
            )
        rows.source, columns = locate_columns(by, rows.source, rows.names, labels, optional)
        self._segmenters: list[Segmenter] = []
        self._read_by = None
        if columns:
            label_name = rows.source.names[rows.names.index(self._label)]
            labelling = {label_name: self._label_field}
            self._read_by = SegmentReader.of(columns, rows.source, rows.chunks(), rows.fields() | labelling)
            self._segmenters = plan_segments(
                rows.chunks().map(partial(_of_labelled, labelling, self._read_by))
            )

    @property
    def origin(self) -> str:
        """Which rows these are, in words that follow their number."""
        names = [Path(file.name).name for file in self.input.source.files] or ["a table in memory"]
        if len(names) > 2:
            names[1:] = [f"{len(names) - 1:,} more files"]
        return "rows of " + " and ".join(names)

    def assess(
        self, predictor: Predictor, threshold: float | None = None, gate: Gate | None = None
    ) -> Findings:
        """In one pass, since predicting may take long. Drift is that of every row, labelled or not."""
        rule = predictor.metadata.rule_given(threshold)
        monitor = monitor_of(predictor.metadata, predictor.encoder)
        with _blaming_baseline():
            read_old = self.input.reader(gate.baseline.schema) if gate else None
        read = self.input.reader(predictor.schema, [self._label_field])
        scorer = _Scorer(
            read,
            predictor,
            monitor,
            self._classes,
            self._label,
            rule,
            gate,
            read_old,
            self._read_by,
            self._segmenters,
        )
        quality, seen, summary, by_segment, compared = self.input.chunks().reduce(scorer)
        warn_of_rows(seen.warnings)
        if unknown := self._labels.unknown:
            rows = quality.scores.rows
            message = (
                f"Labels that training never saw count as wrong, and are left out of the log loss: "
                f"{listed(unknown)}, in {rows - self._labels.known:,} of {rows:,} rows."
            )
            warn(PolylogitWarning(message, code="unseen_label", column=self._label), stacklevel=2)
        drift = monitor.compare(summary, seen.count) if monitor else None
        comparison = None
        if gate and compared:
            counted, paired = compared
            comparison = gate.compare(counted)
            if self._segmenters:
                comparison["lost_segments"] = gate.lost_segments(self._segmenters, paired)
        return Findings(quality, drift, comparison, describe_segments(self._segmenters, by_segment))

    def figures(self, quality: Quality, costs: Costs | None) -> Figures:
        figures = quality.figures(costs)
        figures["sets"] = quality.set_figures(self._class_labels)
        figures["unlabelled_rows"] = self._labels.unlabelled
        figures["unknown_labels"] = dict(self._labels.unknown)
        return figures


@contextmanager
def _blaming_baseline() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(
            "The baseline cannot score these rows. ",
            *error.parts,
            code=error.code,
            row=error.row,
            column=error.column,
        ) from None


def _label_column(schema: Schema, rows: ModelInput) -> str:
    wanted = schema.label or "label"
    name = rows.source.label or find_name(wanted, rows.names)
    if name is None:
        raise NoLabels(
            rows,
            f"The input has no label column {quoted(wanted)}. {alternatives(wanted, rows.names)} "
            "Name it with ",
            Option("label"),
            ", or a file of labels with ",
            Option("labels"),
            ".",
        )
    return name


def _check(schema: Schema, classes: ClassFinder, label: str, piece: ParsedChunk) -> _Labels:
    table = piece[0]
    labels = piece[1][label]
    with table.origin.locating():
        schema.validate(table.columns)
    counts = {name: int(count) for name, count in labels.value_counts().items()}
    unknown = Counter({name: count for name, count in counts.items() if classes.place(name) < 0})
    labelled = sum(counts.values())
    return _Labels(
        labelled - unknown.total(), len(labels) - labelled, Counter(dict(unknown.most_common(MOST_NAMED)))
    )


def _of_labelled(labelling: Mapping[str, Field], read: SegmentReader, chunk: RawChunk) -> Cells:
    [labels] = read_table(labelling, (), chunk).columns.values()
    assert isinstance(labels, Strings)
    return {column: cells[labels.codes >= 0] for column, cells in read(chunk).items()}


@dataclass(frozen=True)
class _Scorer:
    """All that is counted of one chunk."""

    read: ChunkParser
    predictor: Predictor
    monitor: Monitor | None
    classes: ClassFinder
    label: str
    rule: Rule
    gate: Gate | None
    read_old: ChunkParser | None  # for the gate's baseline
    read_by: SegmentReader | None
    segmenters: Sequence[Segmenter]

    def __call__(
        self, chunk: RawChunk
    ) -> tuple[
        Quality, _Rows, Summary | None, tuple[SegmentSums, ...], tuple[Counts, PairedBySegment] | None
    ]:
        table, extra = self.read(chunk)
        labels = extra[self.label]
        labelled = labels.codes >= 0
        found = answer_table(self.predictor, table)
        y = self.classes.places(labels[labelled])
        has_sets = has_usual_sets(self.predictor.metadata.coverage)
        cutoffs = self.predictor.set_cutoffs(USUAL_COVERAGE) if has_sets else None
        quality = Quality.of(found.probabilities[labelled], y, None, self.rule, cutoffs)
        warnings = (each for each in found.inputs.warnings if labelled[each.row])
        summary = self.monitor.summarise(found.inputs, found.probabilities) if self.monitor else None
        segments = None
        by_segment: tuple[SegmentSums, ...] = ()
        if self.read_by:
            segments = assign_segments(self.segmenters, self.read_by(chunk))[labelled]
            by_segment = sum_segments(segments, found.probabilities[labelled], y, np.ones(len(y)), self.rule)
        counted = None
        if self.gate and self.read_old:
            with _blaming_baseline():
                old_table, _ = self.read_old(chunk)
                counted = self.gate.count(found, old_table, labels, segments)
        seen = _Rows(len(table), count_warnings(warnings, table.origin.describe))
        return quality, seen, summary, by_segment, counted
