"""Checks that the fields of a model's metadata agree with each other and with the weights.

Pydantic has already checked each field's own type and range. The checks here run once, on loading, so that no
later use of the model can fail. They must accept every file that any release wrote, so they require only what
some use of the model relies on.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, assert_never

import numpy as np

from polylogit.artifact.metadata import Metadata, damaged
from polylogit.artifact.model_file import WeightShape
from polylogit.artifact.sections import Coverage, Drift, PictureEncoder, Quantiles, Signal, TextEncoder
from polylogit.artifact.training_info import Statistics
from polylogit.errors import listed, quoted
from polylogit.schema.decision import Rule
from polylogit.schema.labels import ClassFinder
from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.picture_field import MAX_MODEL_SIDE
from polylogit.transforms.axes import MAX_KNOT, VALUE_NAMES, Axis, Quantity
from polylogit.transforms.base import Raw
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column, first_terms
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numeric import MAX_DAYS, Date, ImputedColumn, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.picture_columns import EmbeddedPicture, Picture, PictureColumn
from polylogit.transforms.tf_idf import Text
from polylogit.values.dates import ISO, is_date_format

# What `train` records, and `to_onnx` does not. They are shown together.
_TRAINING_METRICS = ("validated_on", "validation", "test", "alpha_path", "unlabelled_rows")
_FIT_METRICS = ("rows", "alpha", "objective", "converged", "iterations")


def check(metadata: Metadata, shape: WeightShape | None) -> None:
    """Raise `ModelFileError`, naming the key at fault. `shape` is that of the weights, if it is known."""
    _check_classes(metadata)
    _check_columns(metadata.columns)
    _check_embedded(metadata)
    _check_splines(metadata)
    _check_curve_errors(metadata)
    expected = _shape_of(metadata)
    if shape is not None:
        _check_weights(expected, shape)
    _check_moments(metadata, expected.dense_terms)
    _check_training_info(metadata)
    _check_date_format("stated.date_format", metadata.stated.get("date_format", ISO))

    if metadata.statistics is not None:
        _check_statistics(metadata.statistics, expected)
    if metadata.coverage is not None:
        _check_coverage(metadata.coverage, len(metadata.classes))
    _check_value_ranges(metadata)
    if metadata.drift is not None:
        _check_drift(metadata.drift, metadata)


def _check_classes(metadata: Metadata) -> None:
    _check_distinct("classes", metadata.classes)
    if metadata.costs is not None and metadata.threshold is not None:
        raise damaged("costs", "there is a threshold too")
    _check_rule("costs", metadata.costs, len(metadata.classes))
    _check_rule("threshold", metadata.threshold, len(metadata.classes))


def _check_rule(key: str, rule: Rule, classes: int) -> None:
    if isinstance(rule, tuple):
        _check_length(key, rule, classes)
    elif rule is not None and classes != 2:
        raise damaged(key, f"it needs two classes, and there are {classes}")


def _check_value_ranges(metadata: Metadata) -> None:
    ranged: dict[str, ImputedColumn] = {}
    for column in metadata.columns:
        if isinstance(column, ImputedColumn) and not column.ignored:
            ranged |= dict.fromkeys(column.value_names, column)
    for name, value_range in (metadata.ranges or {}).items():
        _check_member("ranges", name, ranged)
        limit = MAX_DAYS if isinstance(ranged[name], Date) else FLOAT32_MAX
        _check_range(f"ranges.{name}", [value_range.least, value_range.greatest], -limit, limit)
        _check_ascending(f"ranges.{name}", [value_range.least, value_range.median, value_range.greatest])


def _check_columns(columns: Sequence[Column]) -> None:
    if all(column.ignored for column in columns):
        raise damaged("columns", "every one is ignored")
    is_indexed = isinstance(columns[0], Indexed)
    for column in columns[1:]:
        if isinstance(column, Indexed) or (is_indexed and column.has_terms):
            raise damaged("columns", "an indexed column must be the first, and the only one with terms")
    if len(columns) > 1 and any(isinstance(column, PictureColumn) for column in columns):
        raise damaged("columns", "a picture must be the only one")
    # A data frame that the estimator is fitted to may repeat a name. Its rows are taken by position.
    if not all(isinstance(column, Numeric) and not column.indicator for column in columns):
        _check_distinct("columns", [column.name for column in columns])
    for position, column in enumerate(columns):
        _check_column(f"columns.{position}", column)


def _check_column(key: str, column: Column) -> None:
    match column:
        case Numeric():
            if column.fill is None:
                raise damaged(f"{key}.fill", "expected a number")
        case Date():
            _check_date_format(f"{key}.format", column.format)
            _check_ascending(f"{key}.limits", column.limits or [])
        case Vector():
            _check_not_empty(f"{key}.fill", column.fill)
        case Categorical():
            if not column.ignored:
                _check_not_empty(f"{key}.levels", column.levels)
            _check_distinct(f"{key}.levels", column.levels + column.rare)
            if column.base is not None:
                _check_member(f"{key}.base", column.base, column.levels)
        case Text():
            if not column.ignored:
                _check_not_empty(f"{key}.vocabulary", column.vocabulary)
            _check_distinct(f"{key}.vocabulary", column.vocabulary)
            _check_length(f"{key}.idf", column.idf, len(column.vocabulary))
        case Embedded():
            if column.ignored:
                raise damaged(f"{key}.ignored", "an embedded text never is")
        case Picture() | EmbeddedPicture():
            _check_picture(key, column)
        case Indexed():
            _check_not_empty(f"{key}.indices", column.indices)
            _check_ascending(f"{key}.indices", column.indices)
            _check_distinct(f"{key}.indices", column.indices)
        case Raw():
            raise damaged(f"{key}.kind", "no model file stores a raw column")
        case _:
            assert_never(column)


def _check_picture(key: str, column: Picture | EmbeddedPicture) -> None:
    shape = column.shape
    is_grey = len(shape) == 2 and isinstance(column, Picture)
    if not is_grey and shape[2:] != (3,):
        raise damaged(f"{key}.shape", "expected a height, a width and, in colour, 3")
    if isinstance(column, Picture):
        _check_ascending(f"{key}.brightness", column.brightness or ())
        return
    resizing = column.resizing
    _check_range(f"{key}.resizing.resample", [resizing.resample], 0, 5)  # Pillow's filters
    if resizing.shortest_edge is not None:
        _check_range(
            f"{key}.resizing.shortest_edge", [resizing.shortest_edge], max(shape[:2]), MAX_MODEL_SIDE
        )
    for side, cropped in zip(resizing.size or (), shape, strict=False):
        _check_range(f"{key}.resizing.size", [side], cropped, MAX_MODEL_SIDE)


def _check_embedded(metadata: Metadata) -> None:
    """Either there is no encoder, or it embeds the picture or every text in use."""
    # Each entry is an encoder's type and size, or None for no encoder.
    needed: set[tuple[type, int] | None] = set()
    for column in metadata.columns:
        if isinstance(column, Embedded):
            needed.add((TextEncoder, column.size))
        elif isinstance(column, EmbeddedPicture):
            needed.add((PictureEncoder, column.size))
        elif isinstance(column, Text) and not column.ignored:
            needed.add(None)
    if not needed:
        needed.add(None)
    encoder = metadata.pretrained
    stored = (type(encoder), encoder.size) if encoder else None
    if needed != {stored}:
        raise damaged("pretrained", "expected an encoder whose size is that of every embedding")


def _check_splines(metadata: Metadata) -> None:
    splines = metadata.grids or []
    if splines or metadata.ranges:  # which find their columns by name
        _check_distinct("columns", [column.name for column in metadata.columns])
    _check_distinct("grids", [tuple(axis.quantity for axis in spline.axes) for spline in splines])
    columns = {column.name: column for column in metadata.columns if not column.ignored}
    for position, spline in enumerate(splines):
        _check_distinct(f"grids.{position}.axes", [axis.quantity for axis in spline.axes])
        if len(spline.columns) > 2:
            raise damaged(f"grids.{position}.axes", "expected at most two columns")
        for side, axis in enumerate(spline.axes):
            key = f"grids.{position}.axes.{side}"
            _check_member(f"{key}.column", axis.column, columns)
            _check_axis(key, axis, columns[axis.column], spline.is_pair)
            if axis.quantity.is_derived:
                _check_derived(key, axis.quantity, metadata.columns)
            if axis.part in VALUE_NAMES:
                _check_range(f"{key}.knots", axis.knots, 0, len(VALUE_NAMES[axis.part]) - 1)


def _check_curve_errors(metadata: Metadata) -> None:
    if metadata.curve_errors is None:
        return
    curves = [spline for spline in metadata.grids or () if not spline.is_pair]
    classes = 1 if len(metadata.classes) == 2 else len(metadata.classes)
    _check_length("curve_errors", metadata.curve_errors, len(curves))
    for position, (errors, spline) in enumerate(zip(metadata.curve_errors, curves, strict=True)):
        _check_shape(f"curve_errors.{position}", errors, classes, spline.width)


def _check_derived(key: str, quantity: Quantity, columns: Sequence[Column]) -> None:
    dates = {column.name for column in columns if isinstance(column, Date) and not column.ignored}
    if not dates.issuperset(quantity.columns) or (quantity.part and quantity.since is not None):
        raise damaged(key, "expected a part of a date, or the days between two")


def _check_axis(key: str, axis: Axis, column: Column, in_pair: bool) -> None:
    if in_pair and isinstance(column, Categorical) and not axis.knots:
        _check_not_empty(f"{key}.levels", axis.levels)
        _check_distinct(f"{key}.levels", axis.levels)
    elif isinstance(column, Numeric | Date) and len(axis.knots) > 1 and not (axis.levels or axis.other):
        limit = MAX_DAYS if isinstance(column, Date) else MAX_KNOT
        _check_range(f"{key}.knots", axis.knots, -limit, limit)
        _check_ascending(f"{key}.knots", axis.knots)
        _check_distinct(f"{key}.knots", np.array(axis.knots, np.float32).tolist())
    else:
        raise damaged(key, "expected two or more knots of a number or, in a pair, levels of a category")


def _check_date_format(key: str, pattern: str) -> None:
    if not is_date_format(pattern):
        raise damaged(key, f"{quoted(pattern)} is no strptime pattern of a date")


def _shape_of(metadata: Metadata) -> WeightShape:
    columns = [column for column in metadata.columns if column.has_terms]
    return WeightShape(
        dense_terms=sum(column.width for column in columns if not column.sparse),
        sparse_terms=sum(_sparse_widths(metadata).values()),
        classes=len(metadata.classes),
    )


def _sparse_widths(metadata: Metadata) -> Counter[str]:
    """Count each column's sparse terms. An interaction's terms count with its first column."""
    widths = Counter[str]()
    for column in metadata.columns:
        if column.has_terms and column.sparse:
            widths[column.name] += column.width
    for spline in metadata.grids or ():
        widths[spline.columns[0]] += spline.width
    return widths


def _check_weights(expected: WeightShape, found: WeightShape) -> None:
    if expected.classes != found.classes:
        raise damaged("classes", f"it names {expected.classes} classes, and the weights have {found.classes}")
    if expected != found:
        raise damaged(
            "columns",
            f"they make {expected.dense_terms:,} dense and {expected.sparse_terms:,} sparse terms, "
            f"and the weights have {found.dense_terms:,} and {found.sparse_terms:,}",
        )


def _check_moments(metadata: Metadata, dense_terms: int) -> None:
    """A file may have no means and deviations. It then gives no explanations."""
    if metadata.means:
        _check_length("means", metadata.means, dense_terms)
    if metadata.deviations:
        _check_length("deviations", metadata.deviations, dense_terms)
    widths = _sparse_widths(metadata)
    for name, means in metadata.sparse_means.items():
        _check_member("sparse_means", name, widths)
        _check_length(f"sparse_means.{name}", means, widths[name])


def _check_training_info(metadata: Metadata) -> None:
    settings = metadata.settings
    metrics = metadata.metrics
    reference = settings.get("reference")
    if reference is not None and ClassFinder(metadata.classes).index(str(reference)) < 0:
        raise damaged("settings.reference", f"there is no class {quoted(reference)}")
    if "validated_on" in metrics or "alpha_path" in metrics:
        absent = [key for key in _TRAINING_METRICS + _FIT_METRICS if key not in metrics]
        if absent:
            raise damaged("metrics", f"it lacks {listed(absent)}")
        if "alpha" not in settings:
            raise damaged("settings", "it lacks 'alpha'")


def _check_statistics(statistics: Statistics, shape: WeightShape) -> None:
    terms = shape.dense_terms + shape.sparse_terms
    classes = shape.classes
    _check_shape("statistics.estimates", statistics["estimates"], 1 + terms, classes)
    _check_shape("statistics.std_errors", statistics["std_errors"], 1 + terms, classes, classes)
    _check_shape("statistics.notes", statistics["notes"], 1 + terms)
    _check_shape("statistics.marginal_effects", statistics["marginal_effects"], terms, classes)
    _check_shape("statistics.marginal_effect_errors", statistics["marginal_effect_errors"], terms, classes)


def _check_coverage(coverage: Coverage, classes: int) -> None:
    _check_quantiles("coverage", coverage)
    for position, group in enumerate(coverage.groups or ()):
        _check_quantiles(f"coverage.groups.{position}", group)
        _check_range(f"coverage.groups.{position}.classes", group.classes, 0, classes - 1)


def _check_quantiles(key: str, quantiles: Quantiles) -> None:
    _check_range(f"{key}.ranks", quantiles.ranks, 1, quantiles.rows)
    _check_ascending(f"{key}.ranks", quantiles.ranks)
    _check_ascending(f"{key}.cutoffs", quantiles.cutoffs)


def _check_drift(drift: Drift, metadata: Metadata) -> None:
    _check_length("drift.predicted", drift.predicted, len(metadata.classes))
    _check_rule("drift.rule", drift.rule, len(metadata.classes))
    # Signals are found by their columns' names.
    _check_distinct("columns", [column.name for column in metadata.columns])
    firsts = first_terms(metadata.columns)
    for position, signal in enumerate(drift.signals):
        key = f"drift.signals.{position}"
        _check_range(f"{key}.column", [signal.column], 0, len(metadata.columns) - 1)
        column = metadata.columns[signal.column]
        if column.ignored:
            raise damaged(f"{key}.column", f"{quoted(column.name)} is ignored")
        _check_signal(key, signal, column, firsts[column.name])
        if signal.part or signal.since is not None:
            _check_derived(key, Quantity(column.name, signal.part, signal.since), metadata.columns)
    _check_distinct("drift.signals", [(signal.first, signal.part, signal.since) for signal in drift.signals])


def _check_signal(key: str, signal: Signal, column: Column, first_term: int) -> None:
    if isinstance(column, ImputedColumn):
        watchable = len(column.fills)
    elif isinstance(column, Categorical):
        watchable = min(1, column.width)
    else:
        watchable = column.width
    _check_range(f"{key}.first", [signal.first], first_term, first_term + watchable - 1)
    if isinstance(column, Date):
        _check_range(f"{key}.edges", signal.edges, -MAX_DAYS, MAX_DAYS)
    _check_ascending(f"{key}.edges", signal.edges)
    if len(signal.edges) > 1 and signal.edges[0] == signal.edges[-1]:
        raise damaged(f"{key}.edges", "they are all the same")


def _check_range(key: str, values: Iterable[float], minimum: float, maximum: float) -> None:
    """Check a range that depends on another field. A fixed range belongs on the field itself."""
    for value in values:
        if not minimum <= value <= maximum:  # NaN fails both comparisons
            raise damaged(key, f"expected a number from {minimum:.7g} to {maximum:.7g}, got {value}")


def _check_member(key: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise damaged(key, f"{quoted(value)} is not among {listed(choices) or 'none'}")


def _check_not_empty(key: str, items: Sequence[object]) -> None:
    if not items:
        raise damaged(key, "it is empty")


def _check_length(key: str, items: Sequence[object], count: int) -> None:
    if len(items) != count:
        raise damaged(key, f"expected a list of {count:,}, got one of {len(items):,}")


def _check_shape(key: str, items: Sequence[Any], count: int, *inner_counts: int) -> None:
    """Check that nested lists have these lengths, from the outermost in."""
    _check_length(key, items, count)
    if inner_counts:
        for position, inner in enumerate(items):
            _check_shape(f"{key}.{position}", inner, *inner_counts)


def _check_distinct(key: str, items: Iterable[object]) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise damaged(key, f"it has {quoted(item)} twice")
        seen.add(item)


def _check_ascending(key: str, values: Iterable[float]) -> None:
    for value, following in pairwise(values):
        if value > following:
            raise damaged(key, f"expected ascending order, and {value} comes before {following}")
