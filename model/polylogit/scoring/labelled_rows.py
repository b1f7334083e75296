"""Checks a labelled input against a model, and measures the model on it in one pass over its chunks."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polylogit.artifact.training_info import EvaluationMetrics, Segment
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
from polylogit.metrics.classification import Quality
from polylogit.metrics.drift import DriftMonitor, DriftReport, DriftSummary, monitor_of
from polylogit.metrics.segment_sums import SegmentSums, sum_segments
from polylogit.metrics.uncertainty import DEFAULT_COVERAGE, supports_default_coverage
from polylogit.rows import Backend
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import WarningCounts, count_warnings, offset_rows, warn_of_rows
from polylogit.schema.decision import Costs, Rule
from polylogit.schema.fields import Field, TextField
from polylogit.schema.labels import Classes, ClassFinder
from polylogit.schema.names import find_name
from polylogit.schema.schema import Schema
from polylogit.scoring.chunk_predictor import predict_table
from polylogit.scoring.comparison import Comparison, GateCounts, ReleaseGate
from polylogit.scoring.segment_columns import SegmentReader, locate_columns
from polylogit.scoring.segment_metrics import describe_segments
from polylogit.scoring.segmenting import Segmenter, SegmentValues, assign_segments, plan_segments
from polylogit.values.merging import merge
from polylogit.values.missing import Missing
from polylogit.values.table import Strings

MAX_NAMED_LABELS = 100  # unknown labels that are counted by name


@dataclass(frozen=True)
class _LabelCounts:
    """How many of an input's labels the model knows, how many are missing, and which are unknown."""

    known: int
    unlabelled: int
    unknown: Counter[str]

    def __add__(self, other: "_LabelCounts") -> "_LabelCounts":
        unknown = _commonest(self.unknown + other.unknown)
        return _LabelCounts(self.known + other.known, self.unlabelled + other.unlabelled, unknown)


@dataclass(frozen=True)
class _RowWarnings:
    """How many rows some chunks have, and the warnings of those rows."""

    count: int
    warnings: WarningCounts

    def __add__(self, later: "_RowWarnings") -> "_RowWarnings":
        return _RowWarnings(
            self.count + later.count, merge(self.warnings, offset_rows(self.count, later.warnings))
        )


@dataclass(frozen=True)
class _ChunkTotals:
    """All that is counted of one or more chunks."""

    quality: Quality
    rows: _RowWarnings
    drift: DriftSummary | None
    segments: tuple[SegmentSums, ...]
    gate: GateCounts | None

    def __add__(self, later: "_ChunkTotals") -> "_ChunkTotals":
        return _ChunkTotals(**merge(dict(vars(self)), vars(later)))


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
        rows = ModelInput(schema, data, options, labels, backend, label, in_order=False, progress=progress)
        self.input = rows
        if label is None:
            self._label = _label_column(schema, rows)
        else:
            self._label = rows.column(label, Option("label"))
        self._class_labels = classes
        self._classes = ClassFinder(classes)
        missing = Missing.of(rows.source.options.missing)
        if missing.spellings is None:  # NA is no label, unless it is a class
            missing = replace(missing, among_strings=missing.among_strings.difference(map(str, classes)))
        self._label_field = TextField(name=self._label, missing=missing)
        read = rows.reader(schema, [self._label_field])
        self._labels = (
            rows.chunks().map(read).reduce(partial(_count_labels, schema, self._classes, self._label))
        )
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
                rows.chunks().map(partial(_labelled_segment_values, labelling, self._read_by))
            )

    @property
    def origin(self) -> str:
        """Which rows these are, in words that follow their number."""
        names = [Path(file.name).name for file in self.input.source.files] or ["a table in memory"]
        if len(names) > 2:
            names[1:] = [f"{len(names) - 1:,} more files"]
        return "rows of " + " and ".join(names)

    def assess(
        self, predictor: Predictor, threshold: float | None = None, gate: ReleaseGate | None = None
    ) -> Findings:
        """Measure the model in one pass, since predicting may take long. Drift counts every row."""
        rule = predictor.metadata.rule_given(threshold)
        monitor = monitor_of(predictor.metadata, predictor.featurizer)
        with _blaming_baseline():
            read_old = self.input.reader(gate.baseline.schema) if gate else None
        read = self.input.reader(predictor.schema, [self._label_field])
        scorer = _ChunkScorer(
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
        totals = self.input.chunks().reduce(scorer)
        warn_of_rows(totals.rows.warnings)
        unknown = self._labels.unknown
        if unknown:
            rows = totals.quality.scores.rows
            message = (
                f"Labels that training never saw count as wrong, and are left out of the log loss: "
                f"{listed(unknown)}, in {rows - self._labels.known:,} of {rows:,} rows."
            )
            warn(PolylogitWarning(message, code="unseen_label", column=self._label), stacklevel=2)
        drift = monitor.compare(totals.drift, totals.rows.count) if monitor else None
        comparison = None
        if gate and totals.gate:
            comparison = gate.compare(totals.gate)
            if self._segmenters:
                comparison["lost_segments"] = gate.lost_segments(self._segmenters, totals.gate.by_segment)
        segments = describe_segments(self._segmenters, totals.segments)
        return Findings(totals.quality, drift, comparison, segments)

    def to_metrics(self, quality: Quality, costs: Costs | None) -> EvaluationMetrics:
        """Return what `--json` prints, with the counts of missing and unknown labels."""
        metrics = quality.to_metrics(costs)
        metrics["sets"] = quality.set_metrics(self._class_labels)
        metrics["unlabelled_rows"] = self._labels.unlabelled
        metrics["unknown_labels"] = dict(self._labels.unknown)
        return metrics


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


def _count_labels(schema: Schema, classes: ClassFinder, label: str, chunk: ParsedChunk) -> _LabelCounts:
    """Count a chunk's labels, and raise if one of its cells is invalid."""
    table, extra = chunk
    labels = extra[label]
    with table.origin.locating():
        schema.validate(table.columns)
    counts = {name: int(count) for name, count in labels.value_counts().items()}
    unknown = Counter({name: count for name, count in counts.items() if classes.index(name) < 0})
    labelled = sum(counts.values())
    return _LabelCounts(labelled - unknown.total(), len(labels) - labelled, _commonest(unknown))


def _commonest(labels: Counter[str]) -> Counter[str]:
    return Counter(dict(labels.most_common(MAX_NAMED_LABELS)))


def _labelled_segment_values(
    labelling: Mapping[str, Field], read: SegmentReader, chunk: RawChunk
) -> SegmentValues:
    [labels] = read_table(labelling, (), chunk).columns.values()
    assert isinstance(labels, Strings)
    return {column: cells[labels.codes >= 0] for column, cells in read(chunk).items()}


@dataclass(frozen=True)
class _ChunkScorer:
    """Predicts one chunk, and counts all that is wanted of it. It may run on another machine."""

    read: ChunkParser
    predictor: Predictor
    monitor: DriftMonitor | None
    classes: ClassFinder
    label: str
    rule: Rule
    gate: ReleaseGate | None
    read_old: ChunkParser | None  # for the gate's baseline
    read_by: SegmentReader | None
    segmenters: Sequence[Segmenter]

    def __call__(self, chunk: RawChunk) -> _ChunkTotals:
        table, extra = self.read(chunk)
        labels = extra[self.label]
        labelled = labels.codes >= 0
        prediction = predict_table(self.predictor, table)
        y = self.classes.indices(labels[labelled])
        has_sets = supports_default_coverage(self.predictor.metadata.coverage)
        cutoffs = self.predictor.set_cutoffs(DEFAULT_COVERAGE) if has_sets else None
        quality = Quality.of(prediction.probabilities[labelled], y, None, self.rule, cutoffs)
        warnings = (each for each in prediction.inputs.warnings if labelled[each.row])
        summary = None
        if self.monitor:
            summary = self.monitor.summarise(prediction.inputs, prediction.probabilities)
        segments = None
        by_segment: tuple[SegmentSums, ...] = ()
        if self.read_by:
            segments = assign_segments(self.segmenters, self.read_by(chunk))[labelled]
            by_segment = sum_segments(
                segments, prediction.probabilities[labelled], y, np.ones(len(y)), self.rule
            )
        counted = None
        if self.gate and self.read_old:
            with _blaming_baseline():
                old_table, _ = self.read_old(chunk)
                counted = self.gate.count(prediction, old_table, labels, segments)
        seen = _RowWarnings(len(table), count_warnings(warnings, table.origin.describe))
        return _ChunkTotals(quality, seen, summary, by_segment, counted)
