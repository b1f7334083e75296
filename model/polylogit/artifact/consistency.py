"""Whether a model file's metadata fits together, and fits its weights.

Parsing gives each part its type. This checks the rest, once, so that no later use of the model can fail on
it. It must pass all that any release wrote, so it asks only for what some use relies on.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, assert_never

import numpy as np

from polylogit.artifact.metadata import Metadata, damaged
from polylogit.artifact.records import Statistics
from polylogit.artifact.sections import Coverage, Drift, PictureEncoder, Quantiles, Signal, TextEncoder
from polylogit.artifact.weights import Shape
from polylogit.errors import listed, quoted
from polylogit.schema.decision import MIN_COST, Rule
from polylogit.schema.labels import ClassFinder
from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.picture_field import MAX_MODEL_SIDE, WHITE
from polylogit.transforms.axes import MAX_KNOT, VALUE_NAMES, Axis, Quantity
from polylogit.transforms.base import Raw
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column, first_terms
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numeric import Date, ImputedColumn, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.picture_columns import EmbeddedPicture, Picture, PictureColumn
from polylogit.transforms.tf_idf import Text
from polylogit.values.dates import ISO, is_date_format
from polylogit.values.numerals import NUMBER

HUGE = 1e150  # the product of two such numbers is still finite
MOST_DAYS = 1e9  # from 1970, which is beyond any timestamp
# What `train` records, and `to_onnx` does not. They are shown together.
_TRAINING_METRICS = ("validated_on", "validation", "test", "alpha_path", "unlabelled_rows")
_FIT_METRICS = ("rows", "alpha", "objective", "converged", "iterations")


def check(metadata: Metadata, shape: Shape | None) -> None:
    """A fault is a ModelFileError that names the part. `shape` is that of the weights, if they are known."""
    _check_classes(metadata)
    _check_columns(metadata.columns)
    _check_embedded(metadata)
    _check_grids(metadata)
    _check_curve_errors(metadata)
    expected = _shape_of(metadata)
    if shape is not None:
        _check_weights(expected, shape)
    _check_moments(metadata, expected.dense_terms)
    _check_records(metadata)
    _check_form("stated.date_format", metadata.stated.get("date_format", ISO))
    _within("image_shape", metadata.image_shape or (), 1, HUGE)
    if metadata.statistics is not None:
        _check_statistics(metadata.statistics, expected)
    if metadata.coverage is not None:
        _check_coverage(metadata.coverage, len(metadata.classes))
    if metadata.certainty is not None:
        _count("certainty", metadata.certainty, 101)
        _within("certainty", metadata.certainty, 0, 1)
    _check_ranges(metadata)
    if metadata.drift is not None:
        _check_drift(metadata.drift, metadata)


def _check_classes(metadata: Metadata) -> None:
    _distinct("classes", metadata.classes)
    floats = [label for label in metadata.classes if isinstance(label, float)]
    _within("classes", floats, -sys.float_info.max, sys.float_info.max)
    if metadata.costs is not None and metadata.threshold is not None:
        raise damaged("costs", "there is a threshold too")
    _check_rule("costs", metadata.costs, len(metadata.classes))
    _check_rule("threshold", metadata.threshold, len(metadata.classes))


def _check_rule(place: str, rule: Rule, classes: int) -> None:
    if isinstance(rule, tuple):
        _count(place, rule, classes)
        _within(place, rule, MIN_COST, 1 / MIN_COST)
    elif rule is not None:
        if classes != 2:
            raise damaged(place, f"it needs two classes, and there are {classes}")
        _within(place, [rule], 0, 1)


def _check_ranges(metadata: Metadata) -> None:
    columns = [each for each in metadata.columns if isinstance(each, ImputedColumn) and not each.ignored]
    ranged = {name: column for column in columns for name in column.value_names}
    for name, own in (metadata.ranges or {}).items():
        _among("ranges", name, ranged)
        reach = MOST_DAYS if isinstance(ranged[name], Date) else FLOAT32_MAX
        _within(f"ranges.{name}", [own.least, own.greatest], -reach, reach)
        _ascending(f"ranges.{name}", [own.least, own.median, own.greatest])


def _check_columns(columns: Sequence[Column]) -> None:
    if all(column.ignored for column in columns):
        raise damaged("columns", "every one is ignored")
    is_indexed = isinstance(columns[0], Indexed)
    if any(isinstance(column, Indexed) or (is_indexed and column.has_terms) for column in columns[1:]):
        raise damaged("columns", "an indexed column must be the first, and the only one with terms")
    if len(columns) > 1 and any(isinstance(column, PictureColumn) for column in columns):
        raise damaged("columns", "a picture must be the only one")
    # A data frame that the estimator is fitted to may repeat a name. Its rows are taken by position.
    if not all(isinstance(column, Numeric) and not column.indicator for column in columns):
        _distinct("columns", [column.name for column in columns])
    for position, column in enumerate(columns):
        _check_column(f"columns.{position}", column)


def _check_column(place: str, column: Column) -> None:
    if column.ignored == "":
        raise damaged(f"{place}.ignored", "expected a reason")
    match column:
        case Numeric():
            if column.fill is None:
                raise damaged(f"{place}.fill", "expected a number")
            _within(f"{place}.fill", [column.fill], -FLOAT32_MAX, FLOAT32_MAX)
            _among(f"{place}.format", column.format, NUMBER)
        case Date():
            _within(f"{place}.fill", [column.fill], -MOST_DAYS, MOST_DAYS)
            _check_form(f"{place}.format", column.format)
            _within(f"{place}.limits", column.limits or [0], -MOST_DAYS, MOST_DAYS)
            _ascending(f"{place}.limits", column.limits or [])
            _within(f"{place}.first_year", [column.first_year or 1], 1, 9900)
            _within(f"{place}.utc_offsets", column.utc_offsets or [0], -1439, 1439)
        case Vector():
            _not_empty(f"{place}.fill", column.fill)
            _within(f"{place}.fill", column.fill, -FLOAT32_MAX, FLOAT32_MAX)
        case Categorical():
            if not column.ignored:
                _not_empty(f"{place}.levels", column.levels)
            _distinct(f"{place}.levels", column.levels + column.rare)
            if column.base is not None:
                _among(f"{place}.base", column.base, column.levels)
        case Text():
            if not column.ignored:
                _not_empty(f"{place}.vocabulary", column.vocabulary)
            _distinct(f"{place}.vocabulary", column.vocabulary)
            _count(f"{place}.idf", column.idf, len(column.vocabulary))
            _within(f"{place}.idf", column.idf, 1 / HUGE, FLOAT32_MAX)
        case Embedded():
            if column.ignored:
                raise damaged(f"{place}.ignored", "an embedded text never is")
        case Picture() | EmbeddedPicture():
            _check_picture(place, column)
        case Indexed():
            _not_empty(f"{place}.indices", column.indices)
            _within(f"{place}.indices", column.indices, -(2**63), 2**63 - 1)
            _ascending(f"{place}.indices", column.indices)
            _distinct(f"{place}.indices", column.indices)
        case Raw():
            raise damaged(f"{place}.kind", "no model file stores a raw column")
        case _:
            assert_never(column)


def _check_picture(place: str, column: Picture | EmbeddedPicture) -> None:
    shape = column.shape
    is_grey = len(shape) == 2 and isinstance(column, Picture)
    if not is_grey and shape[2:] != (3,):
        raise damaged(f"{place}.shape", "expected a height, a width and, in colour, 3")
    _within(f"{place}.shape", shape, 1, MAX_MODEL_SIDE)
    if isinstance(column, Picture):
        _within(f"{place}.brightness", column.brightness or (), 0, WHITE)
        _ascending(f"{place}.brightness", column.brightness or ())
        return
    resizing = column.resizing
    _within(f"{place}.resizing.resample", [resizing.resample], 0, 5)
    if resizing.shortest_edge is not None:
        _within(f"{place}.resizing.shortest_edge", [resizing.shortest_edge], max(shape[:2]), MAX_MODEL_SIDE)
    for side, cropped in zip(resizing.size or (), shape, strict=False):
        _within(f"{place}.resizing.size", [side], cropped, MAX_MODEL_SIDE)


def _check_embedded(metadata: Metadata) -> None:
    """The encoder embeds every text in use, or the picture, or there is none."""
    encoder = metadata.pretrained
    needed: set[tuple[type, int] | None] = set()
    for column in metadata.columns:
        if isinstance(column, Embedded):
            needed.add((TextEncoder, column.size))
        elif isinstance(column, EmbeddedPicture):
            needed.add((PictureEncoder, column.size))
        elif isinstance(column, Text) and not column.ignored:
            needed.add(None)
    if (needed or {None}) != {(type(encoder), encoder.size) if encoder else None}:
        raise damaged("pretrained", "expected an encoder whose size is that of every embedding")


def _check_grids(metadata: Metadata) -> None:
    grids = metadata.grids or []
    if grids or metadata.ranges:  # which find their columns by name
        _distinct("columns", [column.name for column in metadata.columns])
    _distinct("grids", [tuple(axis.quantity for axis in grid.axes) for grid in grids])
    columns = {column.name: column for column in metadata.columns if not column.ignored}
    for position, grid in enumerate(grids):
        _distinct(f"grids.{position}.axes", [axis.quantity for axis in grid.axes])
        if len(grid.columns) > 2:
            raise damaged(f"grids.{position}.axes", "expected at most two columns")
        for side, axis in enumerate(grid.axes):
            place = f"grids.{position}.axes.{side}"
            _among(f"{place}.column", axis.column, columns)
            _check_axis(place, axis, columns[axis.column], grid.is_pair)
            if axis.quantity.is_derived:
                _check_derived(place, axis.quantity, metadata.columns)
            if axis.part in VALUE_NAMES:
                _within(f"{place}.knots", axis.knots, 0, len(VALUE_NAMES[axis.part]) - 1)


def _check_curve_errors(metadata: Metadata) -> None:
    if metadata.curve_errors is None:
        return
    curves = [grid for grid in metadata.grids or () if not grid.is_pair]
    classes = 1 if len(metadata.classes) == 2 else len(metadata.classes)
    _count("curve_errors", metadata.curve_errors, len(curves))
    for position, (errors, grid) in enumerate(zip(metadata.curve_errors, curves, strict=True)):
        _nested(f"curve_errors.{position}", errors, classes, grid.width)
        _within(f"curve_errors.{position}", [np.min(errors), np.max(errors)], 0, HUGE)


def _check_derived(place: str, quantity: Quantity, columns: Sequence[Column]) -> None:
    dates = {column.name for column in columns if isinstance(column, Date) and not column.ignored}
    if not dates.issuperset(quantity.columns) or (quantity.part and quantity.since is not None):
        raise damaged(place, "expected a part of a date, or the days between two")


def _check_axis(place: str, axis: Axis, column: Column, in_pair: bool) -> None:
    if in_pair and isinstance(column, Categorical) and not axis.knots:
        _not_empty(f"{place}.levels", axis.levels)
        _distinct(f"{place}.levels", axis.levels)
    elif isinstance(column, Numeric | Date) and len(axis.knots) > 1 and not (axis.levels or axis.other):
        reach = MOST_DAYS if isinstance(column, Date) else MAX_KNOT
        _within(f"{place}.knots", axis.knots, -reach, reach)
        _ascending(f"{place}.knots", axis.knots)
        _distinct(f"{place}.knots", np.array(axis.knots, np.float32).tolist())
    else:
        raise damaged(place, "expected two or more knots of a number or, in a pair, levels of a category")


def _check_form(place: str, form: str) -> None:
    if not is_date_format(form):
        raise damaged(place, f"{quoted(form)} is no strptime pattern of a date")


def _shape_of(metadata: Metadata) -> Shape:
    columns = [column for column in metadata.columns if column.has_terms]
    return Shape(
        dense_terms=sum(column.width for column in columns if not column.sparse),
        sparse_terms=sum(_sparse_widths(metadata).values()),
        classes=len(metadata.classes),
    )


def _sparse_widths(metadata: Metadata) -> Counter[str]:
    """How many sparse terms each column has. A pair's count with its first."""
    widths = Counter[str]()
    for column in metadata.columns:
        if column.has_terms and column.sparse:
            widths[column.name] += column.width
    for grid in metadata.grids or ():
        widths[grid.columns[0]] += grid.width
    return widths


def _check_weights(expected: Shape, found: Shape) -> None:
    if expected.classes != found.classes:
        raise damaged("classes", f"it names {expected.classes} classes, and the weights have {found.classes}")
    if expected != found:
        raise damaged(
            "columns",
            f"they make {expected.dense_terms:,} dense and {expected.sparse_terms:,} sparse terms, "
            f"and the weights have {found.dense_terms:,} and {found.sparse_terms:,}",
        )


def _check_moments(metadata: Metadata, dense_terms: int) -> None:
    """A file may have none. It then gives no explanations."""
    if metadata.means:
        _count("means", metadata.means, dense_terms)
        _within("means", metadata.means, -HUGE, HUGE)
    if metadata.deviations:
        _count("deviations", metadata.deviations, dense_terms)
        _within("deviations", metadata.deviations, 0, HUGE)
    widths = _sparse_widths(metadata)
    for name, means in metadata.sparse_means.items():
        _among("sparse_means", name, widths)
        _count(f"sparse_means.{name}", means, widths[name])
        _within(f"sparse_means.{name}", means, -HUGE, HUGE)


def _check_records(metadata: Metadata) -> None:
    settings = metadata.settings
    metrics = metadata.metrics
    reference = settings.get("reference")
    if reference is not None and ClassFinder(metadata.classes).place(str(reference)) < 0:
        raise damaged("settings.reference", f"there is no class {quoted(reference)}")
    if "validated_on" in metrics or "alpha_path" in metrics:
        if absent := [key for key in _TRAINING_METRICS + _FIT_METRICS if key not in metrics]:
            raise damaged("metrics", f"it lacks {listed(absent)}")
        if "alpha" not in settings:
            raise damaged("settings", "it lacks 'alpha'")
    _within("metrics.alpha_path", [tried["alpha"] for tried in metrics.get("alpha_path", ())], 0, HUGE)
    _within("metrics.objective_history", metrics.get("objective_history", ()), -HUGE, HUGE)


def _check_statistics(statistics: Statistics, shape: Shape) -> None:
    terms = shape.dense_terms + shape.sparse_terms
    classes = shape.classes
    _nested("statistics.estimates", statistics["estimates"], 1 + terms, classes)
    _nested("statistics.std_errors", statistics["std_errors"], 1 + terms, classes, classes)
    _nested("statistics.notes", statistics["notes"], 1 + terms)
    _nested("statistics.marginal_effects", statistics["marginal_effects"], terms, classes)
    _nested("statistics.marginal_effect_errors", statistics["marginal_effect_errors"], terms, classes)


def _check_coverage(coverage: Coverage, classes: int) -> None:
    _check_quantiles("coverage", coverage)
    for position, group in enumerate(coverage.groups or ()):
        _check_quantiles(f"coverage.groups.{position}", group)
        _within(f"coverage.groups.{position}.classes", group.classes, 0, classes - 1)


def _check_quantiles(place: str, quantiles: Quantiles) -> None:
    _within(f"{place}.rows", [quantiles.rows], 1, HUGE)
    _within(f"{place}.ranks", quantiles.ranks, 1, quantiles.rows)
    _ascending(f"{place}.ranks", quantiles.ranks)
    _within(f"{place}.cutoffs", quantiles.cutoffs, 0, 1)
    _ascending(f"{place}.cutoffs", quantiles.cutoffs)


def _check_drift(drift: Drift, metadata: Metadata) -> None:
    _within("drift.rows", [drift.rows], 0, HUGE)
    _within("drift.predicted_rows", [drift.predicted_rows], 0, HUGE)
    _count("drift.predicted", drift.predicted, len(metadata.classes))
    _within("drift.predicted", drift.predicted, 0, 1)
    _check_rule("drift.rule", drift.rule, len(metadata.classes))
    _not_empty("drift.signals", drift.signals)
    # Signals are found by their columns' names.
    _distinct("columns", [column.name for column in metadata.columns])
    firsts = first_terms(metadata.columns)
    for position, signal in enumerate(drift.signals):
        place = f"drift.signals.{position}"
        _within(f"{place}.column", [signal.column], 0, len(metadata.columns) - 1)
        column = metadata.columns[signal.column]
        if column.ignored:
            raise damaged(f"{place}.column", f"{quoted(column.name)} is ignored")
        _check_signal(place, signal, column, firsts[column.name])
        if signal.part or signal.since is not None:
            _check_derived(place, Quantity(column.name, signal.part, signal.since), metadata.columns)
    _distinct("drift.signals", [(signal.first, signal.part, signal.since) for signal in drift.signals])


def _check_signal(place: str, signal: Signal, column: Column, first_term: int) -> None:
    if isinstance(column, ImputedColumn):
        watchable = len(column.fills)
    elif isinstance(column, Categorical):
        watchable = min(1, column.width)
    else:
        watchable = column.width
    _within(f"{place}.first", [signal.first], first_term, first_term + watchable - 1)
    _within(f"{place}.shares", signal.shares, 0, 1)
    reach = MOST_DAYS if isinstance(column, Date) else HUGE
    _within(f"{place}.edges", signal.edges, -reach, reach)
    _ascending(f"{place}.edges", signal.edges)
    if len(signal.edges) > 1 and signal.edges[0] == signal.edges[-1]:
        raise damaged(f"{place}.edges", "they are all the same")


def _within(place: str, values: Iterable[float], least: float, most: float) -> None:
    for value in values:
        if not least <= value <= most:  # NaN fails both comparisons
            raise damaged(place, f"expected a number from {least:.7g} to {most:.7g}, got {value}")


def _among(place: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise damaged(place, f"{quoted(value)} is not among {listed(choices) or 'none'}")


def _not_empty(place: str, items: Sequence[object]) -> None:
    if not items:
        raise damaged(place, "it is empty")


def _count(place: str, items: Sequence[object], count: int) -> None:
    if len(items) != count:
        raise damaged(place, f"expected a list of {count:,}, got one of {len(items):,}")


def _nested(place: str, items: Sequence[Any], count: int, *inner_counts: int) -> None:
    _count(place, items, count)
    if inner_counts:
        for position, inner in enumerate(items):
            _nested(f"{place}.{position}", inner, *inner_counts)


def _distinct(place: str, items: Iterable[object]) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise damaged(place, f"it has {quoted(item)} twice")
        seen.add(item)


def _ascending(place: str, values: Iterable[float]) -> None:
    for value, following in pairwise(values):
        if value > following:
            raise damaged(place, f"expected ascending order, and {value} comes before {following}")
