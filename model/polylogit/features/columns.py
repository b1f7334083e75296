"""A model's columns. Each kind is plain data, kept in the model file, that turns cells into terms."""

import datetime as dt
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from polylogit.dates import ISO, parse_date
from polylogit.errors import RowError, quoted
from polylogit.features import words
from polylogit.features.batch import Cells, is_list
from polylogit.features.names import Lookup, folded, listed
from polylogit.features.numbers import in_range, is_missing, is_numeric, number, number_matrix
from polylogit.table import NO_NUMBER, NO_STRING, Array, Sparse, Strings

MISSING_TERM, RARE_TERM = "(missing)", "(rare)"
CONSTANT = "constant"  # one of the reasons to ignore a column
MOST_DENSE_LEVELS = 128  # past this a categorical column is gathered, so that a row costs one weight
_TRUTH = {"yes": "true", "no": "false"}
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Entries(NamedTuple):
    """The non-zero terms of a column: term `terms[i]` of row `rows[i]` is `values[i]`."""

    rows: Array
    terms: Array
    values: Array

    @classmethod
    def of(cls, triples: Iterable[tuple[int, int, float]]) -> "Entries":
        found = np.fromiter(triples, [("row", np.intp), ("term", np.intp), ("value", np.float64)])
        return cls(found["row"], found["term"], found["value"])


class _Column(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    ignored: str | None = None  # why the trainer left it out

    @property
    def sparse(self) -> bool:
        return False


class _Imputed(_Column):
    """Numbers, where a missing one is replaced by the training mean."""

    indicator: bool = False  # whether a further term marks the missing ones

    def _with_indicator(self, terms: list[str]) -> list[str]:
        return terms + [f"{self.name}={MISSING_TERM}"] * self.indicator

    def _imputed(self, matrix: Array, fill: float | list[float]) -> Array:
        missing = np.isnan(matrix)
        filled = np.where(missing, fill, matrix)
        return np.column_stack([filled, missing.all(axis=1)]) if self.indicator else filled


class Numeric(_Imputed):
    """The encoder handles all of a model's numeric columns at once, as one matrix."""

    kind: Literal["numeric"] = "numeric"
    fill: float | None = None  # None in a model from another trainer, which cannot impute
    format: str = "."  # the training file's decimal mark, for files that leave theirs open

    @property
    def terms(self) -> list[str]:
        return self._with_indicator([self.name])

    def example(self) -> float:
        return float(f"{self.fill or 0:.10g}" if abs(self.fill or 0) > 1e3 else f"{self.fill or 0:.4g}")


class Date(_Imputed):
    """A date or time, as days since 1970 in UTC."""

    kind: Literal["date"] = "date"
    fill: float = 0.0
    format: str = ISO  # how the training file wrote the day; ISO 8601 is always understood

    @property
    def terms(self) -> list[str]:
        return self._with_indicator([self.name])

    def example(self) -> str:
        return str(np.datetime64(round(self.fill), "D"))

    def encode(self, cells: Any, warnings: list[RowError]) -> Array:
        if not (isinstance(cells, np.ndarray) and cells.dtype.kind == "M"):
            cells = np.array(
                [self._moment(v, row) for row, v in enumerate(_objects(cells))], "datetime64[us]"
            )
        return self._imputed(days(cells)[:, None], self.fill)

    def _moment(self, value: object, row: int) -> dt.date | None:
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if is_missing(value) or (isinstance(value, str) and value.strip() in NO_NUMBER):
            return None
        if isinstance(value, str):
            value = parse_date(value.strip(), self.format) or value
        if isinstance(value, dt.datetime) and value.tzinfo:
            with suppress(OverflowError):
                return value.astimezone(dt.UTC).replace(tzinfo=None)
        elif isinstance(value, dt.date):
            return value
        raise RowError(row, self.name, f"expected a date such as {self.example()!r}, got {quoted(value)}")


class Vector(_Imputed):
    """A list of numbers of one length, such as an embedding."""

    kind: Literal["vector"] = "vector"
    fill: list[float] = []

    @property
    def terms(self) -> list[str]:
        return self._with_indicator([f"{self.name}[{place}]" for place in range(len(self.fill))])

    def example(self) -> list[float]:
        return [float(f"{value:.4g}") for value in self.fill]

    def encode(self, cells: Any, warnings: list[RowError]) -> Array:
        size = len(self.fill)
        if not (is_numeric(cells) and cells.shape[1:] == (size,) and in_range(cells)):
            vectors = [self._vector(value, row) for row, value in enumerate(_objects(cells))]
            cells = np.array(vectors, np.float64).reshape(-1, size)
        return self._imputed(cells, self.fill)

    def _vector(self, value: Any, row: int) -> Array:
        if is_missing(value):
            return np.full(len(self.fill), np.nan)
        if not is_list(value) or len(value) != len(self.fill):
            found = f"a list of {len(value)}" if is_list(value) else quoted(value)
            raise RowError(row, self.name, f"expected a list of {len(self.fill)} numbers, got {found}")
        try:
            return number_matrix([value], [self.name])[:, 0]
        except RowError as error:
            raise RowError(row, self.name, f"item {error.row}: {error.problem}") from None


class Categorical(_Column):
    """One term per level, of which each row has at most one."""

    kind: Literal["categorical"] = "categorical"
    levels: list[str] = []  # the commonest first, which also stands in for a missing value
    rare: list[str] = []  # levels that share one term
    indicator: bool = False  # whether missing values have a term of their own
    base: str | None = None  # the level with no term, in a model without a penalty

    @cached_property
    def terms(self) -> list[str]:
        levels = [level for level in self.levels if level != self.base]
        levels += [RARE_TERM] * bool(self.rare) + [MISSING_TERM] * self.indicator
        return [f"{self.name}={level}" for level in levels]

    @property
    def sparse(self) -> bool:
        return len(self.levels) > MOST_DENSE_LEVELS

    def example(self) -> str:
        return (self.levels or self.rare)[0]

    def encode(self, cells: Cells, warnings: list[RowError]) -> Entries:
        strings = _strings(cells, self.name, self._spellable)
        missing = len(self.terms) - 1 if self.indicator else self._lookup.get(self.example())
        found = [missing if _is_blank(text) else self._lookup.get(text) for text in strings.levels]
        terms = np.array([_UNSEEN if term is None else term for term in [*found, missing]])[strings.codes]
        for row in np.flatnonzero(terms == _UNSEEN).tolist():
            value = quoted(strings.levels[strings.codes[row]])
            warnings.append(RowError(row, self.name, f"the category {value} was not seen in training"))
        rows = np.flatnonzero(terms >= 0)
        return Entries(rows, terms[rows], np.ones(len(rows)))

    @cached_property
    def _lookup(self) -> Lookup[int]:
        own = [level for level in self.levels if level != self.base]
        entries = [(level, term) for term, level in enumerate(own)] + [
            (level, len(own)) for level in self.rare
        ]
        return Lookup(entries + ([] if self.base is None else [(self.base, _BASE)]), level_key)

    @cached_property
    def _spellable(self) -> tuple[type, ...]:
        """What may stand for a string: a number or a boolean, but only where some level looks like one."""
        keys = {level_key(level) for level in self.levels + self.rare}
        return (int, float) * any(map(_NUMBER.fullmatch, keys)) + (bool,) * bool(keys & {"true", "false"})


_BASE, _UNSEEN = -1, -2


class Text(_Column):
    """TF-IDF of words and word pairs: (1 + ln count) · idf, scaled to unit length."""

    kind: Literal["text"] = "text"
    vocabulary: list[str] = []  # the commonest first
    idf: list[float] = []

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={term}" for term in self.vocabulary]

    @property
    def sparse(self) -> bool:
        return True

    def example(self) -> str:
        return " ".join([term for term in self.vocabulary[:100] if " " not in term][:6])

    def encode(self, cells: Cells, warnings: list[RowError]) -> Entries:
        texts = _strings(cells, self.name, ()).tolist()
        return Entries.of(
            (row, term, value)
            for row, text in enumerate(texts)
            for term, value in self._weighted(text).items()
        )

    def _weighted(self, text: str | None) -> dict[int, float]:
        counts = Counter(map(self._places.get, () if text is None or _is_blank(text) else words.terms(text)))
        raw = {
            term: (1 + math.log(count)) * self.idf[term] for term, count in counts.items() if term is not None
        }
        length = math.hypot(*raw.values())
        return {term: value / length for term, value in raw.items()}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.vocabulary)}


class Indexed(_Column):
    """A LIBSVM row: numbers by index, where an absent index is zero. It is its model's only column."""

    kind: Literal["indexed"] = "indexed"
    indices: list[int] = []  # those seen in training, ascending

    @property
    def terms(self) -> list[str]:
        return list(map(str, self.indices))

    @property
    def sparse(self) -> bool:
        return True

    @property
    def width(self) -> int:
        """The length of a row that is written out in full."""
        return self.indices[-1] + 1 - min(self.indices[0], 1)

    def example(self) -> dict[str, float]:
        return dict.fromkeys(self.terms[:3], 1.0)

    def cells_of(self, matrix: Any) -> Sparse:
        """The rows of a SciPy sparse matrix whose columns are those of a row written out in full."""
        if matrix.shape[1:] != (self.width,):
            raise RowError(0, None, f"expected a matrix of {self.width} columns, got shape {matrix.shape}")
        rows = matrix.tocsr()
        indices = rows.indices.astype(np.int64) + min(self.indices[0], 1)
        return Sparse(rows.indptr, indices, rows.data.astype(np.float64))

    def encode(self, cells: Any, warnings: list[RowError]) -> Entries:
        if isinstance(cells, Sparse):
            found = Entries(cells.rows, cells.indices, cells.values)
        else:
            found = Entries.of(entry for row, cell in enumerate(cells) for entry in self._entries(cell, row))
        places = np.searchsorted(self._sorted, found.terms).clip(max=len(self.indices) - 1)
        known = (self._sorted[places] == found.terms) & ~np.isnan(found.values)
        return Entries(found.rows[known], places[known], found.values[known])

    def _entries(self, cell: Any, row: int) -> Iterable[tuple[int, int, float]]:
        width = self.width
        if is_list(cell) and len(cell) == width:
            cell = dict(enumerate(cell, min(self.indices[0], 1)))
        if not isinstance(cell, Mapping):
            wanted = f'a record such as {{"{self.indices[0]}": 1.0}} or a list of {width} numbers'
            raise RowError(row, None, f"expected {wanted}, got {quoted(cell)}")
        keys = ((str(key).strip(), value) for key, value in cell.items())
        entries = [
            (row, int(key), number(value, row, key))
            for key, value in keys
            if key.isdecimal() and len(key) < 19
        ]
        if cell and not entries:  # it would pass for a row of zeros
            raise RowError(row, None, f'expected an index such as "{self.indices[0]}" among {listed(cell)}')
        return entries

    @cached_property
    def _sorted(self) -> Array:
        return np.array(self.indices, np.int64)


Column: TypeAlias = Annotated[
    Numeric | Date | Vector | Categorical | Text | Indexed, Field(discriminator="kind")
]


def days(moments: Array) -> Array:
    """datetime64 values as days since 1970, with NaN for NaT."""
    result: Array = (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return result


def level_key(text: str) -> str:
    """What two spellings of one category have in common."""
    key = folded(text)
    return _TRUTH.get(key, key)


def _is_blank(text: str) -> bool:
    return text.strip() in NO_STRING


def _objects(cells: Any) -> Sequence[Any]:
    objects: Sequence[Any] = cells.tolist() if hasattr(cells, "tolist") else cells
    return objects


def _strings(cells: Cells, column: str, spellable: tuple[type, ...]) -> Strings:
    """The cells as text. Values of the `spellable` types are spelled as a CSV file would have them."""
    if isinstance(cells, Strings):
        return cells
    levels: dict[str, int] = {}
    codes = []
    for row, cell in enumerate(_objects(cells)):
        value = cell.item() if isinstance(cell, np.generic) else cell
        if is_missing(value):
            codes.append(-1)
            continue
        if type(value) in spellable:
            value = str(value).removesuffix(".0")
        if not isinstance(value, str):
            raise RowError(row, column, f"expected a string, got {quoted(value)}")
        codes.append(levels.setdefault(value, len(levels)))
    return Strings(list(levels), np.array(codes, np.intp))
