"""Finds rows unlike the training rows: numbers far out of range, and texts of unknown words.

The model still answers such rows, often with great confidence.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, count, repeat

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.sections import ValueRange
from polylogit.errors import RowError
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.picture_field import IMAGE
from polylogit.schema.picture_schema import PictureSchema
from polylogit.schema.schema import Schema
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import Date, ImputedColumn
from polylogit.transforms.picture_columns import Picture
from polylogit.transforms.tf_idf import Text
from polylogit.values.dates import moment_text
from polylogit.values.table import Array

FEW_NUMBERS = 4096  # above this many, it is quicker to look at each column's extremes first
FIRST_WORDS = 3
# In days. A date with no trend is read alike in any year, but one so far off is likely a placeholder.
NO_TREND_MARGIN = 20 * 365
MIN_BRIGHTNESS_MARGIN = 16
NO_KNOWN_WORD = "the text has no word that the model knows"


class RangeCheck:
    """Warns of the rows that a model has no basis for answering."""

    def __init__(self, metadata: Metadata, schema: Schema) -> None:
        self._numbers: _FarNumbers | _FarBrightness | None = None
        first = metadata.columns[0]
        if isinstance(first, Picture) and first.brightness:
            self._numbers = _FarBrightness(first.name, *first.brightness)
        elif metadata.ranges:
            self._numbers = _FarNumbers(metadata.columns, metadata.ranges, schema)
        self._pictures = schema if isinstance(schema, PictureSchema) else None
        texts = [column for column in metadata.columns if isinstance(column, Text) and not column.ignored]
        self._texts = [_UnknownWords(column, schema) for column in texts]
        self._embedded = schema.texts if metadata.pretrained else []
        self._text_may_be_missing = len(schema.used) > 1
        self._text_indices = {name: schema.offsets[name] for name in schema.texts}
        self._importance = _importance(metadata, schema)
        self._total_importance = sum(self._importance.values())

    @property
    def can_warn(self) -> bool:
        return bool(self._numbers or self._pictures or self._texts or self._embedded)

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        """Return at most one warning for a row's numbers, and one for each of its texts."""
        far = self._numbers.warnings(rows) if self._numbers else ()
        if self._pictures and (binary := _binary_pictures(self._pictures, rows)):
            by_row = {warning.row: warning for warning in [*far, *binary]}
            far = list(by_row.values())
        unknown: list[RowError] = []
        for check in self._texts:
            unknown += check.warnings(rows)
        return [*far, *self._of_important_texts(unknown, rows)] if unknown else far

    def embedding_warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        """Return the warnings that show only once a pretrained encoder has seen the texts."""
        if rows.embedded is None:
            return ()
        unknown = []
        for row, index in np.argwhere(rows.embedded["is_unknown"]).tolist():
            if rows.texts(index)[row] or not self._text_may_be_missing:
                unknown.append(RowError(row, self._embedded[index], NO_KNOWN_WORD, code="no_known_word"))
        return self._of_important_texts(unknown, rows)

    def _of_important_texts(self, unknown: list[RowError], rows: ValidatedBatch) -> list[RowError]:
        """Keep the warnings of the rows whose unknown texts matter enough.

        That is where one has half of the importance, or two have a third, and so on. Such a text is only a
        loss of evidence, so the other columns may still carry the answer.
        """
        importances_by_row: dict[int, list[float]] = {}
        for warning in unknown:
            importances_by_row.setdefault(warning.row, []).append(self._importance[str(warning.column)])
        texts = [(self._importance[name], rows.texts(index)) for name, index in self._text_indices.items()]
        unfamiliar = set()
        for row, importances in importances_by_row.items():
            empty = sum(importance for importance, cells in texts if not cells[row])
            if sum(importances) >= (self._total_importance - empty) / (len(importances) + 1):
                unfamiliar.add(row)
        return [warning for warning in unknown if warning.row in unfamiliar]


def _importance(metadata: Metadata, schema: Schema) -> dict[str, float]:
    """Return each column's importance, with half of each of its pairs'. If the file has none, all get 1."""
    names = [field.name for field in schema.used]
    if not metadata.importance:
        return dict.fromkeys(names, 1.0)
    importance = dict.fromkeys(names, 0.0)
    for feature in metadata.importance:
        for name in importance.keys() & feature.columns:
            importance[name] += feature.importance / len(feature.columns)
    return importance


class _FarNumbers:
    """A number is far if it lies outside training's range by more than that range's width."""

    def __init__(self, columns: Sequence[Column], ranges: dict[str, ValueRange], schema: Schema) -> None:
        width = 0
        self._ranges: dict[int, tuple[ImputedColumn, ValueRange]] = {}  # by index among a row's numbers
        for column in columns:
            if isinstance(column, ImputedColumn) and column.name in schema.offsets:
                width += len(column.value_names)
                for index, name in enumerate(column.value_names, schema.offsets[column.name]):
                    if name in ranges:
                        self._ranges[index] = column, ranges[name]
        bounds = np.array([[-np.inf], [np.inf]]).repeat(width, axis=1)
        for index, (ranged, value_range) in self._ranges.items():
            margin = value_range.greatest - value_range.least
            if isinstance(ranged, Date) and not ranged.has_trend:
                margin = max(margin, NO_TREND_MARGIN)
            bounds[:, index] = value_range.least - margin, value_range.greatest + margin
        # Where the columns are alike, two numbers do for them all, which is nearly twice as fast.
        low = bounds[0].max()
        high = bounds[1].min()
        are_alike = all(
            low <= value_range.least and value_range.greatest <= high for value_range in ranges.values()
        )
        self._common_bounds = (low, high) if are_alike else None
        bounds = bounds[:, None]  # the shape of a lone row, which then needs no broadcasting
        # Rows are compared in their own type, which is several times as fast. The key is its size in bytes.
        self._bounds = {8: tuple(bounds), 4: tuple(bounds.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32))}

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        numbers = rows.numbers
        low, high = self._bounds[8 if numbers.itemsize == 8 else 4]
        suspects = numbers
        suspect_low = low
        suspect_high = high
        if numbers.size > FEW_NUMBERS:
            if rows.complete and self._within_common_bounds(numbers):
                return ()
            # A NaN hides its column's extremes. Even `fmin` and `fmax` forget all before a signalling one.
            is_clear = (numbers.min(axis=0) >= low[0]) & (numbers.max(axis=0) <= high[0])
            suspects = numbers[:, ~is_clear]
            suspect_low = low[:, ~is_clear]
            suspect_high = high[:, ~is_clear]
        if not (np.count_nonzero(suspects < suspect_low) or np.count_nonzero(suspects > suspect_high)):
            return ()
        return list(self._describe(numbers, (numbers < low) | (numbers > high)))

    def _within_common_bounds(self, numbers: Array) -> bool:
        if self._common_bounds is None:
            return False
        return bool(self._common_bounds[0] <= numbers.min() and numbers.max() <= self._common_bounds[1])

    def _describe(self, numbers: Array, is_far: Array) -> Iterator[RowError]:
        rows = np.flatnonzero(is_far.any(axis=1))
        indices = is_far.argmax(axis=1)[rows]
        values = numbers[rows, indices]
        for row, index, value in zip(rows.tolist(), indices.tolist(), values.tolist(), strict=True):
            column, value_range = self._ranges[index]
            shown = moment_text if isinstance(column, Date) else _number_text
            span = f"{shown(value_range.least)} to {shown(value_range.greatest)}"
            problem = f"{shown(value)} is far outside training's range, {span}"
            yield RowError(row, column.name, problem, code="out_of_range")


class _FarBrightness:
    """Checks a picture's mean pixel, which tells a dark digit on white from a white one on black."""

    def __init__(self, name: str, darkest: float, brightest: float) -> None:
        self._name = name
        self._span = f"{darkest:.0f} to {brightest:.0f}"
        margin = max(brightest - darkest, MIN_BRIGHTNESS_MARGIN)
        self._low = darkest - margin
        self._high = brightest + margin

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        means = rows.numbers.sum(axis=1, dtype=np.float32) / rows.numbers.shape[1]
        found = []
        for row in np.flatnonzero((means < self._low) | (means > self._high)).tolist():
            problem = f"its mean brightness, {means[row]:.0f}, is far outside training's range, {self._span}"
            found.append(RowError(row, self._name, problem, code="out_of_range"))
        return found


def _binary_pictures(schema: PictureSchema, rows: ValidatedBatch) -> list[RowError]:
    """Warn of a mask or a thresholded picture. Validation has already refused fractions from 0 to 1."""
    found = []
    for row in schema.unit_scale_rows(rows.numbers):
        problem = f"no pixel is above 1, but the model takes them from 0 to {schema.picture.white}"
        found.append(RowError(row, IMAGE, problem, code="out_of_range"))
    return found


def _number_text(value: float) -> str:
    return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.12g}"


class _UnknownWords:
    """Finds the texts of one column that have no word of its vocabulary."""

    def __init__(self, column: Text, schema: Schema) -> None:
        self._name = column.name
        self._place = schema.offsets[column.name]
        self._words = column.words
        single_words = frozenset(term for term in column.vocabulary if " " not in term)
        self._has_no_known_word = single_words.isdisjoint
        self._may_be_missing = len(schema.used) > 1

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        texts = rows.texts(self._place)
        # Nearly every text has a known word, just as it is written, among its first few.
        first_words = map(str.split, texts, repeat(" "), repeat(FIRST_WORDS))
        return [
            RowError(row, self._name, NO_KNOWN_WORD, code="no_known_word")
            for row in compress(count(), map(self._has_no_known_word, first_words))
            if (texts[row] or not self._may_be_missing) and self._has_no_known_word(self._words(texts[row]))
        ]
