"""From the survey to the model's columns: each column's kind, and what its encoder needs."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from polylogit.errors import DataError, PolylogitError, alternatives, listed, quoted
from polylogit.schema.fields import CONSTANT
from polylogit.schema.spelling import LevelSpellings, level_key
from polylogit.training.roles import Roles
from polylogit.training.survey import FEW_ROWS, MOST_LEVELS, Indices, Levels, Numbers, Survey, Terms
from polylogit.transforms import words
from polylogit.transforms.columns import Column
from polylogit.transforms.embedding import Embedded
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numbers import Date, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.tf_idf import Text

MOST_WEIGHTS = 50_000_000  # terms × classes
MOST_VOCABULARY = 100_000
KEPT_WORDS = 200  # of an embedded text, for examples
COUNTED_CHARACTERS = 200  # at the start of each text, to find those words
RARE_ROWS, RARE_SHARE = 5, 0.01  # a level below both is pooled
PROSE_WORDS, PROSE_LEVELS = 3, 50
SINGLES_ROWS = 1_000  # from this many rows, a term seen only once is left out of the vocabulary

IDENTIFIER = "an identifier: nearly every row has its own value"
KEY = "the key that the labels were joined by"
ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|index|key|no|nr|row|rownames|rownumber|rowid)\W*$|^id[\W_])|I[dD]$"
)


@dataclass(frozen=True)
class Chooser:
    roles: Roles
    survey: Survey
    classes: int
    intercept: bool
    penalised: bool
    bases: Mapping[str, str]  # by column, the level that has no term
    # A further pass over the rows, given how to split a text and which columns to count.
    count_terms: Callable[[Callable[[str], list[str]], list[str]], Mapping[str, Terms]]
    embedding_size: int | None = None  # of a pretrained encoder, which takes the place of TF-IDF

    def columns(self) -> list[Column]:
        columns = [self._column(name, spot_identifiers=True) for name in self.roles.features]
        if all(column.ignored for column in columns):  # an identifier may yet be a measurement or a text
            columns = [self._column(name, spot_identifiers=False) for name in self.roles.features]
        for name in self.bases.keys() - {c.name for c in columns if isinstance(c, Categorical) and c.base}:
            raise PolylogitError(
                f"--base needs a categorical column, and {quoted(name)} is not one. Add --categorical."
            )
        if texts := [column.name for column in columns if isinstance(column, Text)]:
            terms = self.count_terms(_first_words if self.embedding_size else words.terms, texts)
            most = min(MOST_VOCABULARY, MOST_WEIGHTS // (2 * self.classes * len(texts)))
            columns = [self._text(c.name, terms[c.name], most) if c.name in terms else c for c in columns]
        elif self.embedding_size:
            raise DataError(
                f"--encoder needs a column of text, and none of {listed(self.roles.features, 5)} is read as "
                "one. Name it with --text."
            )
        self._check(columns)
        return columns

    def _column(self, name: str, spot_identifiers: bool) -> Column:
        summary = self.survey.columns[name]
        if isinstance(summary, Indices):
            return Indexed(
                name=name, indices=summary.used.tolist(), ignored=None if len(summary.used) else "zero"
            )
        if self.roles.chosen.get(name) == "on" and isinstance(summary, Levels):
            return Categorical(name=name, ignored=KEY)
        if self.roles.chosen.get(name) == "on":
            return Numeric(name=name, fill=0, ignored=KEY)
        if not summary.present:
            return Numeric(name=name, fill=0, ignored="empty")
        unsure = name not in self.roles.chosen and summary.present > FEW_ROWS
        if isinstance(summary, Numbers):
            return self._numbers(name, summary, unsure and spot_identifiers)
        if self.roles.chosen.get(name, _kind_of(summary)) == "text":
            return Text(name=name)
        if unsure and summary.distinct >= 0.95 * summary.present:
            if not spot_identifiers and summary.words > summary.present:
                return Text(name=name)
            return Categorical(name=name, ignored=IDENTIFIER)
        return self._categorical(name, summary)

    def _numbers(self, name: str, summary: Numbers, spot_identifiers: bool) -> Column:
        indicator = summary.present < self.survey.rows
        mean = (summary.total / summary.weight).clip(summary.least, summary.greatest).tolist()
        reading = summary.reading
        ignored = None
        # Without an intercept, a column of ones is how one is asked for.
        if not indicator and (summary.least == summary.greatest).all() and (self.intercept or not any(mean)):
            ignored = CONSTANT
        if summary.kind == "vector":
            return Vector(name=name, fill=mean, indicator=indicator, ignored=ignored)
        if summary.kind == "date":
            return Date(name=name, fill=mean[0], indicator=indicator, format=reading.form, ignored=ignored)
        if spot_identifiers and summary.serial and not indicator:
            span = summary.greatest[0] - summary.least[0] + 1
            numbered = summary.least[0] in (0, 1) and span <= 1.1 * (summary.present + self.survey.unlabelled)
            if span >= summary.present and (numbered or ID_NAME.search(name)):
                ignored = IDENTIFIER
        unit = reading.unit or None
        if ignored:
            return Numeric(name=name, fill=0, format=reading.decimal, unit=unit, ignored=ignored)
        flag = True if summary.binary and summary.least[0] < summary.greatest[0] else None
        return Numeric(
            name=name, fill=mean[0], indicator=indicator, format=reading.decimal, flag=flag, unit=unit
        )

    def _categorical(self, name: str, summary: Levels) -> Column:
        if summary.counts is None:
            raise DataError(
                f"Column {quoted(name)} has more levels than the limit of {MOST_LEVELS:,}. "
                "Leave it out with --drop, or read it as words with --text."
            )
        counts = _merge_truths(summary.counts)
        indicator = summary.present < self.survey.rows
        if len(counts) == 1 and not indicator:
            return Categorical(name=name, ignored=CONSTANT)
        levels = _commonest_first(counts)
        base = levels[0] if self.intercept and not self.penalised else None
        if name in self.bases:
            base = LevelSpellings(zip(levels, levels, strict=True)).get(self.bases[name])
            if base is None:
                wanted = self.bases[name]
                raise DataError(
                    f"--base: {quoted(name)} has no level {quoted(wanted)}. {alternatives(wanted, levels)}"
                )
        least = min(RARE_ROWS, RARE_SHARE * self.survey.size)
        rare = [level for level in levels[1:] if counts[level] < least and level != base]
        pooled = set(rare if len(rare) > 1 else ())
        levels = [level for level in levels if level not in pooled]
        return Categorical(name=name, levels=levels, rare=sorted(pooled), indicator=indicator, base=base)

    def _text(self, name: str, terms: Terms, most: int) -> Column:
        counts = terms.counts
        if self.embedding_size:
            return Embedded(name=name, size=self.embedding_size, words=_commonest_first(counts)[:KEPT_WORDS])
        least = 2 if self.survey.size >= SINGLES_ROWS else 1
        kept = _commonest_first({term: count for term, count in counts.items() if count >= least})[:most]
        idf = [round(1 + math.log((1 + self.survey.size) / (1 + counts[term])), 4) for term in kept]
        return Text(
            name=name, vocabulary=kept, idf=idf, ignored=None if kept else "text with no repeated word"
        )

    def _check(self, columns: list[Column]) -> None:
        terms = sum(column.width for column in columns)
        if all(column.ignored for column in columns):
            reasons = "; ".join(f"{quoted(column.name)} is {column.ignored}" for column in columns[:5])
            raise DataError(f"No column has anything to learn from: {reasons}.")
        for column in columns:
            if isinstance(column, Indexed) and any(other.has_terms for other in columns[1:]):
                raise DataError(
                    f"Column {quoted(column.name)} is a map from indices to numbers, which cannot stand "
                    "beside other columns. Leave it or the others out with --drop, or save it as lists."
                )
        if terms * self.classes > MOST_WEIGHTS:
            raise DataError(
                f"{terms:,} terms for {self.classes:,} classes are more weights than the limit of "
                f"{MOST_WEIGHTS:,}. Leave out the widest columns with --drop, or merge classes."
            )


def _commonest_first(counts: Mapping[str, float]) -> list[str]:
    return sorted(counts, key=lambda name: (-counts[name], name))


def _first_words(text: str) -> list[str]:
    return words.words(text[:COUNTED_CHARACTERS])


def _kind_of(summary: Levels) -> str:
    varied = summary.distinct > min(PROSE_LEVELS, summary.present / 2)
    return "text" if varied and summary.words >= PROSE_WORDS * summary.present else "categorical"


def _merge_truths(counts: Mapping[str, float]) -> dict[str, float]:
    """The counts, with every spelling of true, and of false, under its commonest one."""
    merged: dict[str, float] = {}
    spelling: dict[str, str] = {}
    for level in _commonest_first(counts):
        key = level_key(level)
        name = spelling.setdefault(key, level) if key in ("true", "false") else level
        merged[name] = merged.get(name, 0) + counts[level]
    return merged
