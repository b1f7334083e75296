"""Chooses the model's columns from their statistics: which are useful, and how each becomes features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from polylogit.data.column_formats import ColumnFormat
from polylogit.errors import DataError, MessagePart, Option, PolylogitError, alternatives, listed, quoted
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CONSTANT, CategoryField, Field, TextField, VectorField
from polylogit.schema.indexed import IndexedField
from polylogit.schema.number_field import NumberField
from polylogit.schema.picture_field import PictureField
from polylogit.schema.spelling import LevelSpellings, level_key, visible
from polylogit.training.column_kinds import is_serial, kind_of_strings
from polylogit.training.column_stats import (
    FEW_ROWS,
    MAX_LEVELS,
    ColumnStats,
    IndexStats,
    NumberStats,
    StringStats,
    TableStats,
    commonest_first,
    merged_levels,
)
from polylogit.training.constraints import Constraints, constrain
from polylogit.training.deduplication import DistinctRows
from polylogit.training.picture_decoding import picture_column
from polylogit.training.roles import Roles
from polylogit.training.suspect_cells import placeholder_date, refuse_unclear_codes, refuse_unread
from polylogit.training.word_counts import text_column
from polylogit.transforms import tokenization
from polylogit.transforms.featurizer import Column
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numeric import Date, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.picture_columns import EmbeddedPicture
from polylogit.transforms.tf_idf import Text
from polylogit.values.dates import ISO
from polylogit.values.table import Array

MAX_WEIGHTS = 50_000_000  # terms × classes
MAX_VOCABULARY = 100_000
COUNTED_CHARACTERS = 200  # at the start of each text, to find the example words of an embedded text
# A level that is below both of these is pooled with the other rare ones.
RARE_ROWS = 5
RARE_SHARE = 0.01

_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")

ONE_ROW_LEVELS = "made of levels that are each in one row"
ONLY_BASE = "constant, but for levels that are each in one row"
IDENTIFIER = "an identifier: nearly every row has its own value"
KEY = "the key that the labels were joined by"
WAS_CONSTANT = "constant when the served model was trained"


@dataclass(frozen=True)
class ColumnChooser:
    """Makes the description that the model file stores of each feature column."""

    roles: Roles
    formats: Mapping[str, ColumnFormat]
    date_format: str | None  # as the user gave it
    stats: TableStats
    distinct: DistinctRows
    classes: int
    intercept: bool
    penalised: bool
    bases: Mapping[str, str]  # by column, the level that has no term
    subwords: bool
    constraints: Constraints
    embedding_size: int | None = None  # of a pretrained encoder, which takes the place of TF-IDF

    def columns(self) -> list[Column]:
        columns = [self._column(name, spot_identifiers=True) for name in self.roles.features]
        if all(column.ignored for column in columns):  # an identifier may yet be a measurement or a text
            columns = [self._column(name, spot_identifiers=False) for name in self.roles.features]
        columns = [constrain(column, self.constraints) for column in columns]
        self._check_bases(columns)
        texts = [column.name for column in columns if isinstance(column, Text)]
        if texts:
            made = self._text_columns(texts)
            columns = [made.get(column.name, column) for column in columns]
        elif self.embedding_size and not isinstance(columns[0], EmbeddedPicture):
            raise DataError(
                Option("encoder"),
                " needs a folder of pictures or a column of text, and none of "
                f"{listed(self.roles.features, 5)} is read as one. Name it with ",
                Option("text"),
                ".",
            )
        self._check(columns)
        return columns

    def _check_bases(self, columns: list[Column]) -> None:
        with_base = {column.name for column in columns if isinstance(column, Categorical) and column.base}
        for name in self.bases:
            if name not in with_base:
                raise PolylogitError(
                    Option("base"),
                    f" needs a categorical column, and {quoted(name)} is not one. Add ",
                    Option("categorical"),
                    ".",
                    column=name,
                )

    def _text_columns(self, names: list[str]) -> dict[str, Column]:
        """Choose each text's vocabulary, which takes another pass over the rows."""
        split = _first_words if self.embedding_size else tokenization.terms
        counts = self.distinct.count_terms(self.subwords, split, names)
        max_terms = min(MAX_VOCABULARY, MAX_WEIGHTS // (2 * self.classes * len(names)))
        return {
            name: text_column(name, counts[name], self.stats.size, max_terms, self.embedding_size)
            for name in names
        }

    def _column(self, name: str, spot_identifiers: bool) -> Column:
        summary = self.stats.columns[name]
        served = self.roles.inherited.get(name)
        if served and self.roles.is_placeholder(name):
            # A constant number is still checked, by a unit and a flag that the log does not hold.
            if served.ignored == CONSTANT:
                return _ignored(served, WAS_CONSTANT)
            return _ignored(served, served.ignored or KEY)
        if isinstance(field := self.formats[name].field, PictureField):
            return picture_column(field, self.embedding_size)
        if isinstance(summary, IndexStats):
            return _indexed(name, summary, served)
        if served and not summary.present:
            return _ignored(served, "empty")
        if self.roles.chosen.get(name) == "on" and isinstance(summary, StringStats):
            return Categorical(name=name, ignored=KEY)
        if self.roles.chosen.get(name) == "on":
            return Numeric(name=name, fill=0, ignored=KEY)
        if not summary.present:
            return Numeric(name=name, fill=0, ignored="empty")
        if isinstance(summary, NumberStats):
            return self._numbers(name, summary, spot_identifiers and self._is_serial(name))
        return self._strings(name, summary, spot_identifiers)

    def _strings(self, name: str, summary: StringStats, spot_identifiers: bool) -> Column:
        distinct = self.distinct.stats.columns[name]
        assert isinstance(distinct, StringStats)
        kind = self.roles.chosen.get(name)
        if kind is None and self.formats[name].kind == "words":
            kind = "text"
        if kind == "string":  # another trainer's graph does not say whether it is a category or a text
            kind = "text" if kind_of_strings(name, distinct) == "text" else "categorical"
        if kind is None:
            kind = kind_of_strings(name, distinct)
            if self.formats[name].kind == "code":
                refuse_unclear_codes(name, summary)
            else:
                refuse_unread(name, summary)
        if kind == "identifier" and not spot_identifiers and summary.words > summary.present:
            kind = "text"
        if kind == "text":
            return Text(name=name)
        if kind == "identifier":
            return Categorical(name=name, ignored=IDENTIFIER)
        return self._categorical(name, summary, distinct)

    def _is_serial(self, name: str) -> bool:
        """Whether the column numbers the rows. A row's copies may share its number, or have one each."""
        if name in self.roles.chosen or name in self.constraints:
            return False
        for found in (self.stats, self.distinct.stats):
            summary = found.columns[name]
            assert isinstance(summary, NumberStats)
            if summary.kind != "numeric" or summary.present <= FEW_ROWS:
                return False
            if is_serial(name, summary, found.rows, self.stats.unlabelled):
                return True
        return False

    def _numbers(self, name: str, summary: NumberStats, is_identifier: bool) -> Column:
        indicator = summary.present < self.stats.rows
        mean = (summary.total / summary.weight).clip(summary.minimum, summary.maximum).tolist()
        field = self.formats[name].field
        ignored = None
        # Without an intercept, a column of ones is how one is asked for.
        is_constant = not indicator and (summary.minimum == summary.maximum).all()
        if is_constant and (self.intercept or not any(mean)):
            ignored = CONSTANT
        if isinstance(field, DateField):
            if name not in self.roles.inherited:
                _refuse_placeholder_dates(name, summary.days, is_confirmed=self.date_format == ISO)
            return Date(
                name=name,
                fill=mean[0],
                indicator=indicator,
                ignored=ignored,
                format=field.format,
                first_year=field.first_year,
                utc_offsets=sorted(self.formats[name].counts.utc_offsets) or None,
            )
        if not isinstance(field, NumberField):
            return Vector(name=name, fill=mean, indicator=indicator, ignored=ignored)
        if is_identifier and not (ignored or field.unit):
            ignored = IDENTIFIER
            indicator = False
        is_flag = summary.binary and summary.minimum[0] < summary.maximum[0] and not ignored
        return Numeric(
            name=name,
            fill=0 if ignored else mean[0],
            indicator=indicator,
            ignored=ignored,
            format=field.stated_decimal,
            fractions=True if field.decimal or not summary.whole else None,
            grouped=field.grouped,
            flag=True if is_flag or field.flag else None,
            unit=field.unit or None,
        )

    def _categorical(self, name: str, summary: StringStats, distinct: StringStats) -> Column:
        if summary.counts is None or distinct.rows is None:
            raise DataError(
                f"Column {quoted(name)} has more levels than the limit of {MAX_LEVELS:,}. Leave it out with ",
                Option("drop"),
                ", or read it as words with ",
                Option("text"),
                ".",
                code="too_large",
                column=name,
            )
        counts = merged_levels(summary.counts, _level_key)
        indicator = summary.present < self.stats.rows
        if len(counts) == 1 and not indicator:
            return Categorical(name=name, ignored=CONSTANT)
        singles = _one_row_levels(counts, distinct.rows)
        levels = [level for level in commonest_first(counts) if level not in singles]
        base = self._base(name, levels, singles)
        if not levels:
            return Categorical(name=name, ignored=ONE_ROW_LEVELS)
        if levels == [base] and not indicator:  # an unseen level has no term either
            return Categorical(name=name, ignored=ONLY_BASE, levels=levels, base=base)
        min_count = min(RARE_ROWS, RARE_SHARE * self.stats.size)
        rare = {level for level, count in counts.items() if count < min_count} - {levels[0], base}
        pooled = rare - singles if len(rare) > 1 else set()
        return Categorical(
            name=name,
            levels=[level for level in levels if level not in pooled],
            rare=sorted(pooled),
            left_out=len(singles) or None,
            indicator=indicator,
            base=base,
        )

    def _base(self, name: str, levels: list[str], singles: set[str]) -> str | None:
        """Return the level that gets no term, if any. `levels` has the commonest first."""
        if name not in self.bases:
            needs_base = self.intercept and not self.penalised  # or the levels would be collinear
            return levels[0] if levels and needs_base else None
        wanted = self.bases[name]
        base = LevelSpellings((level, level) for level in [*levels, *singles]).get(wanted)
        if base is None:
            problem = f"{quoted(name)} has no level {quoted(wanted)}. {alternatives(wanted, levels)}"
        elif base in singles:
            problem = (
                f"only one row of {quoted(name)} has {quoted(base)}, and a model keeps no such level. "
                "Name a commoner one."
            )
        else:
            return base
        raise DataError(Option("base"), f": {problem}")

    def _check(self, columns: list[Column]) -> None:
        if self.date_format and not any(isinstance(each.field, DateField) for each in self.formats.values()):
            raise DataError(
                "No column has dates that fit ",
                Option("date_format", self.date_format),
                ".",
                code="not_a_date",
            )
        terms = sum(column.width for column in columns)
        if all(column.ignored for column in columns):
            reasons = "; ".join(f"{quoted(column.name)} is {column.ignored}" for column in columns[:5])
            message = f"No column has anything to learn from: {reasons}."
            if any(map(_names_pictures, self.stats.columns.values())):
                message += " To train on pictures, give a folder that has a subfolder for each class."
            raise DataError(message, code="no_features")
        for column in columns:
            if isinstance(column, Indexed) and any(other.has_terms for other in columns[1:]):
                raise DataError(
                    f"Column {quoted(column.name)} is a map from indices to numbers, which cannot stand "
                    "beside other columns. Leave it or the others out with ",
                    Option("drop"),
                    ", or save it as lists.",
                    column=column.name,
                )
        if terms * self.classes > MAX_WEIGHTS:
            raise DataError(
                f"{terms:,} terms for {self.classes:,} classes are more weights than the limit of "
                f"{MAX_WEIGHTS:,}. Leave out the widest columns with ",
                Option("drop"),
                ", or merge classes.",
                code="too_large",
            )


def _names_pictures(summary: ColumnStats) -> bool:
    if not isinstance(summary, StringStats) or not summary.sample:
        return False
    return all(cell.lower().endswith(_PICTURE_SUFFIXES) for cell in summary.sample)


def _ignored(served: Field, reason: str) -> Column:
    """Return an ignored column of the served model's kind, which keeps its position in a row."""
    name = served.name
    if isinstance(served, CategoryField):
        return Categorical(name=name, ignored=reason)
    if isinstance(served, TextField):
        return Text(name=name, ignored=reason)
    if isinstance(served, DateField):
        return Date(name=name, ignored=reason)
    if isinstance(served, VectorField):
        return Vector(name=name, fill=[0.0] * served.size, ignored=reason)
    return Numeric(name=name, fill=0, ignored=reason)


def _indexed(name: str, summary: IndexStats, served: Field | None) -> Indexed:
    indices = set(summary.used.tolist())
    if not indices:
        return Indexed(name=name, ignored="zero")
    if isinstance(served, IndexedField):  # so that a row that is written out in full keeps its length
        indices.add(served.first + served.size - 1)
        if served.first < 1:
            indices.add(served.first)
    return Indexed(name=name, indices=sorted(indices))


def _first_words(text: str) -> list[str]:
    return tokenization.words(text[:COUNTED_CHARACTERS], folds_i=False)


def _one_row_levels(levels: Iterable[str], rows: Mapping[str, float]) -> set[str]:
    """Return the levels of a single row.

    One may be a person's name, so none is stored: it counts as unseen.
    """
    shared = {_level_key(level) for level, count in merged_levels(rows, _level_key).items() if count > 1}
    return {level for level in levels if _level_key(level) not in shared}


def _level_key(level: str) -> str:
    """Every spelling of true is one level, and so is every spelling of false."""
    key = level_key(level)
    return key if key in ("true", "false") else visible(level)


def _refuse_placeholder_dates(name: str, days: Array, is_confirmed: bool) -> None:
    day = placeholder_date(days, is_confirmed)
    if day is None:
        return
    ending: list[MessagePart] = ["."]
    if placeholder_date(days, is_confirmed=True) is None:
        ending = [". If it is real, confirm it with ", Option("date_format", ISO), "."]
    raise DataError(
        f"In column {quoted(name)}, {day} lies far from all the other dates. If it stands for no date, pass ",
        Option("missing", day),
        *ending,
        code="placeholder_date",
        column=name,
    )
