"""Rows unlike any that the model was trained on. It still answers them, often with great confidence."""

from collections.abc import Iterator, Sequence

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.sections import Range
from polylogit.dates import day_text
from polylogit.errors import RowError
from polylogit.schema.bound import Bound
from polylogit.schema.fields import DateField, Field, NumberField, VectorField
from polylogit.schema.numbers import LARGEST
from polylogit.schema.schema import Schema
from polylogit.table import Array
from polylogit.transforms.tf_idf import Text

FEW_NUMBERS = 4096  # above this many, it is quicker to look at each column's extremes first
FIRST_WORDS = 3
_NUMBERS = NumberField | DateField | VectorField


class Familiarity:
    def __init__(self, metadata: Metadata, schema: Schema) -> None:
        self._checks: list[_FarNumbers | _UnknownWords] = []
        if metadata.ranges:
            self._checks.append(_FarNumbers(metadata.ranges, schema))
        texts = [column for column in metadata.columns if isinstance(column, Text) and not column.ignored]
        self._checks += [_UnknownWords(column, schema) for column in texts]

    @property
    def can_warn(self) -> bool:
        return bool(self._checks)

    def warnings(self, rows: Bound) -> Sequence[RowError]:
        """A row has at most one for its numbers, and one for each text."""
        found: list[RowError] = []
        for check in self._checks:
            found += check.warnings(rows)
        return found


class _FarNumbers:
    """A number is far if it lies outside training's range by more than that range's width."""

    def __init__(self, ranges: dict[str, Range], schema: Schema) -> None:
        fields = [
            field for field in schema.fields if isinstance(field, _NUMBERS) and field.name in schema.places
        ]
        width = sum(field.size for field in fields)
        bounds = np.array([[-np.inf], [np.inf]]).repeat(width, axis=1)
        self._owners: dict[int, tuple[Field, str]] = {}
        for field in fields:
            if own := ranges.get(field.name):
                start, span = schema.places[field.name], own.greatest - own.least
                bounds[:, start : start + field.size] = [[own.least - span], [own.greatest + span]]
                described = f"{_shown(field, own.least)} to {_shown(field, own.greatest)}"
                self._owners |= dict.fromkeys(range(start, start + field.size), (field, described))
        # Rows are compared in their own type, which is several times as fast.
        self._bounds = {8: tuple(bounds), 4: tuple(bounds.clip(-LARGEST, LARGEST).astype(np.float32))}

    def warnings(self, rows: Bound) -> Sequence[RowError]:
        numbers = rows.numbers
        low, high = self._bounds[8 if numbers.itemsize == 8 else 4]
        least = greatest = numbers
        if numbers.size > FEW_NUMBERS:
            least, greatest = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        if not (np.count_nonzero(least < low) or np.count_nonzero(greatest > high)):
            return ()
        return list(self._described(numbers, (numbers < low) | (numbers > high)))

    def _described(self, numbers: Array, is_far: Array) -> Iterator[RowError]:
        rows = np.flatnonzero(is_far.any(axis=1))
        places = is_far.argmax(axis=1)[rows]
        for row, place, value in zip(
            rows.tolist(), places.tolist(), numbers[rows, places].tolist(), strict=True
        ):
            field, described = self._owners[place]
            problem = f"{_shown(field, value)} is far outside training's range, {described}"
            yield RowError(row, field.name, problem)


def _shown(field: Field, value: float) -> str:
    if isinstance(field, DateField):
        return day_text(value)
    return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.12g}"


class _UnknownWords:
    def __init__(self, column: Text, schema: Schema) -> None:
        self._column = column
        self._place = schema.places[column.name]
        self._lacks = frozenset(term for term in column.vocabulary if " " not in term).isdisjoint
        self._may_be_missing = len(schema.used) > 1

    def warnings(self, rows: Bound) -> Sequence[RowError]:
        texts, lacks = rows.texts(self._place), self._lacks
        # Nearly every text has a known word, just as it is written, among its first few.
        doubtful = [row for row, text in enumerate(texts) if lacks(text.split(" ", FIRST_WORDS))]
        if self._may_be_missing:
            doubtful = [row for row in doubtful if texts[row]]
        if not doubtful:
            return ()
        known = self._column.counter.count([texts[row] for row in doubtful]).lengths.tolist()
        problem = "the text has no word that the model knows"
        return [
            RowError(row, self._column.name, problem)
            for row, count in zip(doubtful, known, strict=True)
            if not count
        ]
