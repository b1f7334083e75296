"""The `--by` columns in training. They are kept beside the model's own, and change nothing that is fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from polylogit.artifact.training_info import Segment, TrainingMetrics
from polylogit.data.column_formats import ColumnFormat
from polylogit.data.declared_options import Cols
from polylogit.data.source import RawChunk, Source
from polylogit.errors import Option, PolylogitError, PolylogitWarning, warn
from polylogit.fit.fitting import Fit
from polylogit.metrics.classification import ScoredRows
from polylogit.rows import Rows
from polylogit.schema.names import find_name
from polylogit.scoring.segment_columns import SegmentReader, locate_columns, named_columns
from polylogit.scoring.segment_metrics import describe_segments
from polylogit.scoring.segmenting import Segmenter, SegmentValues
from polylogit.training.held_out import HeldOutStats
from polylogit.values.table import Table

Parser = Callable[[RawChunk], Table]

_SEGMENT_PREFIX = "\0"  # starts the key of such a column in a table, which may also have it as a feature


@dataclass(frozen=True)
class SegmentColumns:
    """The `--by` columns of the training and the test rows. A column need only be in one of the two."""

    validated: dict[str, str]  # as `locate_columns` gives them. There are none without validation
    tested: list[str]
    optional: list[str]  # those of `tested` that the test rows may lack


def locate_segments(
    by: Cols, source: Source, labels: Any, folds: int | None, has_test: bool
) -> tuple[Source, SegmentColumns]:
    names = named_columns(by)
    if folds == 0 and names and not has_test:
        raise PolylogitError(
            Option("by"),
            " scores rows that the model was not fitted to, and ",
            Option("folds", 0),
            " holds none out. Leave that out, or give ",
            Option("test"),
            ".",
            code="conflicting_options",
        )
    if folds == 0:
        return source, SegmentColumns({}, names, [])
    positions = [name for name in names if name.removeprefix("-").isdigit()]
    optional = [name for name in names if has_test and name not in positions]
    source, columns = locate_columns(names, source, source.names, labels, optional)
    absent = [name for name in optional if find_name(name, list(columns)) is None]
    return source, SegmentColumns(columns, [*columns, *absent], list(columns))


def with_segment_reader(
    read: Parser, by: SegmentColumns, source: Source, raw: Rows[RawChunk], formats: Mapping[str, ColumnFormat]
) -> Parser:
    """Extend `read` so that it also reads the `--by` columns. `formats` are those of the model's columns."""
    if not by.validated:
        return read
    known = {name: each.field for name, each in formats.items()}
    return partial(_read_with_segments, read, SegmentReader.of(by.validated, source, raw, known))


def _read_with_segments(read: Parser, reader: SegmentReader, chunk: RawChunk) -> Table:
    table = read(chunk)
    beside = {_SEGMENT_PREFIX + name: cells for name, cells in reader(chunk).items()}
    return replace(table, columns={**table.columns, **beside})


def segment_cells(table: Table) -> SegmentValues:
    return {key[1:]: cells for key, cells in table.columns.items() if key.startswith(_SEGMENT_PREFIX)}


def validation_segments(segmenters: Sequence[Segmenter], fit: Fit[HeldOutStats]) -> list[Segment]:
    if fit.held_out:
        return describe_segments(segmenters, fit.held_out.segments)
    if segmenters:
        problem = f" has no validation rows to score: {fit.validated_on}."
        warn(PolylogitWarning(Option("by"), problem, code="no_segments"), stacklevel=4)
    return []


def with_segments(
    metrics: TrainingMetrics, validation: Sequence[Segment], test: ScoredRows | None
) -> TrainingMetrics:
    """Return a copy of the metrics with the segments. The model file keeps none: they may name people."""
    metrics = metrics.copy()
    if validation and metrics["validation"]:
        metrics["validation"] = {**metrics["validation"], "segments": list(validation)}
    if test and test.segments and metrics["test"]:
        metrics["test"] = {**metrics["test"], "segments": list(test.segments)}
    return metrics
