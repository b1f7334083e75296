"""Rows unlike any that the model was trained on. It still answers them, often with great confidence."""

from collections.abc import Iterator, Sequence
from itertools import compress, count, repeat

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.sections import Range
from polylogit.errors import RowError
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.numbers import FLOAT32_MAX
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


class Familiarity:
    def __init__(self, metadata: Metadata, schema: Schema) -> None:
        self._numbers: _FarNumbers | _FarBrightness | None = None
        first = metadata.columns[0]
        if isinstance(first, Picture) and first.brightness:
            self._numbers = _FarBrightness(first.name, *first.brightness)
        elif metadata.ranges:
            self._numbers = _FarNumbers(metadata.columns, metadata.ranges, schema)
        texts = [column for column in metadata.columns if isinstance(column, Text) and not column.ignored]
        self._texts = [_UnknownWords(column, schema) for column in texts]
        self._embedded = schema.texts if metadata.pretrained else []
        self._text_may_be_missing = len(schema.used) > 1
        self._text_places = {name: schema.places[name] for name in schema.texts}
        self._importance = _importance(metadata, schema)
        self._total_importance = sum(self._importance.values())

    @property
    def can_warn(self) -> bool:
        return bool(self._numbers or self._texts or self._embedded)

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        """A row has at most one for its numbers, and one for each text."""
        far = self._numbers.warnings(rows) if self._numbers else ()
        unknown: list[RowError] = []
        for check in self._texts:
            unknown += check.warnings(rows)
        return [*far, *self._major(unknown, rows)] if unknown else far

    def embedding_warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        """Those that show only once a pretrained encoder has seen the texts."""
        if rows.embedded is None:
            return ()
        unknown = [
            RowError(row, self._embedded[place], NO_KNOWN_WORD, code="no_known_word")
            for row, place in np.argwhere(rows.embedded["is_unknown"]).tolist()
            if rows.texts(place)[row] or not self._text_may_be_missing
        ]
        return self._major(unknown, rows)

    def _major(self, unknown: list[RowError], rows: ValidatedBatch) -> list[RowError]:
        """Those of the rows where one unknown text is half of the importance, or two are a third, and so on.

        Such a text is only a loss of evidence, so the other columns may still carry the answer.
        """
        lost: dict[int, list[float]] = {}
        for warning in unknown:
            lost.setdefault(warning.row, []).append(self._importance[str(warning.column)])
        texts = [(self._importance[name], rows.texts(place)) for name, place in self._text_places.items()]
        unfamiliar = set()
        for row, importances in lost.items():
            empty = sum(each for each, cells in texts if not cells[row])
            if sum(importances) >= (self._total_importance - empty) / (len(importances) + 1):
                unfamiliar.add(row)
        return [warning for warning in unknown if warning.row in unfamiliar]


def _importance(metadata: Metadata, schema: Schema) -> dict[str, float]:
    """By column, with half of each of its pairs'. In a file that does not say, the columns are equal."""
    importance = {field.name: 0.0 if metadata.importance else 1.0 for field in schema.used}
    for each in metadata.importance or ():
        for name in importance.keys() & each.columns:
            importance[name] += each.importance / len(each.columns)
    return importance


class _FarNumbers:
    """A number is far if it lies outside training's range by more than that range's width."""

    def __init__(self, columns: Sequence[Column], ranges: dict[str, Range], schema: Schema) -> None:
        values = {
            place: (column, name)
            for column in columns
            if isinstance(column, ImputedColumn) and column.name in schema.places
            for place, name in enumerate(column.value_names, schema.places[column.name])
        }
        bounds = np.array([[-np.inf], [np.inf]]).repeat(len(values), axis=1)
        self._owners = {
            place: (column, ranges[name]) for place, (column, name) in values.items() if name in ranges
        }
        for place, (column, own) in self._owners.items():
            margin = own.greatest - own.least
            if isinstance(column, Date) and not column.has_trend:
                margin = max(margin, NO_TREND_MARGIN)
            bounds[:, place] = own.least - margin, own.greatest + margin
        # Where the columns are alike, two numbers do for them all, which is nearly twice as fast.
        low = bounds[0].max()
        high = bounds[1].min()
        are_alike = all(low <= own.least and own.greatest <= high for own in ranges.values())
        self._for_all = (low, high) if are_alike else None
        bounds = bounds[:, None]  # the shape of a lone row, which then needs no broadcasting
        # Rows are compared in their own type, which is several times as fast.
        self._bounds = {8: tuple(bounds), 4: tuple(bounds.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32))}

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        numbers = rows.numbers
        low, high = self._bounds[8 if numbers.itemsize == 8 else 4]
        suspects = numbers
        least = low
        greatest = high
        if numbers.size > FEW_NUMBERS:
            if rows.complete and self._lie_within_all(numbers):
                return ()
            # A NaN hides its column's extremes. Even `fmin` and `fmax` forget all before a signalling one.
            is_clear = (numbers.min(axis=0) >= low[0]) & (numbers.max(axis=0) <= high[0])
            suspects = numbers[:, ~is_clear]
            least = low[:, ~is_clear]
            greatest = high[:, ~is_clear]
        if not (np.count_nonzero(suspects < least) or np.count_nonzero(suspects > greatest)):
            return ()
        return list(self._described(numbers, (numbers < low) | (numbers > high)))

    def _lie_within_all(self, numbers: Array) -> bool:
        if self._for_all is None:
            return False
        return bool(self._for_all[0] <= numbers.min() and numbers.max() <= self._for_all[1])

    def _described(self, numbers: Array, is_far: Array) -> Iterator[RowError]:
        rows = np.flatnonzero(is_far.any(axis=1))
        places = is_far.argmax(axis=1)[rows]
        for row, place, value in zip(
            rows.tolist(), places.tolist(), numbers[rows, places].tolist(), strict=True
        ):
            column, own = self._owners[place]
            shown = moment_text if isinstance(column, Date) else _number_text
            span = f"{shown(own.least)} to {shown(own.greatest)}"
            yield RowError(
                row,
                column.name,
                f"{shown(value)} is far outside training's range, {span}",
                code="out_of_range",
            )


class _FarBrightness:
    """The same of a picture's mean pixel, which tells a dark digit on white from a white one on black."""

    def __init__(self, name: str, least: float, greatest: float) -> None:
        self._name = name
        self._span = f"{least:.0f} to {greatest:.0f}"
        margin = max(greatest - least, MIN_BRIGHTNESS_MARGIN)
        self._low = least - margin
        self._high = greatest + margin

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        means = rows.numbers.sum(axis=1, dtype=np.float32) / rows.numbers.shape[1]
        found = []
        for row in np.flatnonzero((means < self._low) | (means > self._high)).tolist():
            problem = f"its mean brightness, {means[row]:.0f}, is far outside training's range, {self._span}"
            found.append(RowError(row, self._name, problem, code="out_of_range"))
        return found


def _number_text(value: float) -> str:
    return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.12g}"


class _UnknownWords:
    def __init__(self, column: Text, schema: Schema) -> None:
        self._name = column.name
        self._place = schema.places[column.name]
        self._words = column.words
        self._lacks = frozenset(term for term in column.vocabulary if " " not in term).isdisjoint
        self._may_be_missing = len(schema.used) > 1

    def warnings(self, rows: ValidatedBatch) -> Sequence[RowError]:
        texts = rows.texts(self._place)
        # Nearly every text has a known word, just as it is written, among its first few.
        first_words = map(str.split, texts, repeat(" "), repeat(FIRST_WORDS))
        return [
            RowError(row, self._name, NO_KNOWN_WORD, code="no_known_word")
            for row in compress(count(), map(self._lacks, first_words))
            if (texts[row] or not self._may_be_missing) and self._lacks(self._words(texts[row]))
        ]
