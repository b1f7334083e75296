"""Which columns of short strings, such as job titles or payees, are better read as text than as categories,
and whether texts that add little to the other columns are better without subwords.

Linear models with and without the change are validated on a sample of the rows. The metrics that training
reports later must not be flattered by the choice. So where one fold is held out, its rows are not in the
sample. Where every fold is, the change must win without each one's rows in turn.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.errors import quoted
from polylogit.fit.chunk import Chunk, Key, draw_rows
from polylogit.fit.folds import SINGLE_SPLIT_ROWS, Folds, plan_folds
from polylogit.fit.objective import build_objective
from polylogit.fit.settings import FitSettings
from polylogit.fit.validation import CrossValidation
from polylogit.metrics.scores import MIN_PROBABILITY, mean_and_error
from polylogit.rows import Rows
from polylogit.rows.local import LocalRows, one_blas_thread
from polylogit.training.chunker import Chunker, drawn_rows, length_by_key, text_terms
from polylogit.training.column_choice import IDENTIFIER, MAX_VOCABULARY, MAX_WEIGHTS
from polylogit.training.column_kinds import ID_NAME
from polylogit.training.column_stats import StringStats, TableStats
from polylogit.training.deduplication import DistinctRows
from polylogit.training.word_counts import text_column
from polylogit.transforms import tokenization
from polylogit.transforms.featurizer import Column
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.tf_idf import Text
from polylogit.values.table import Array, Table

MIN_LEVELS = 20
# Words help only with levels that have too few rows of their own, so those must hold a share of the rows.
FEW_ROWS = 20
MIN_FEW_SHARE = 0.05
MIN_SHARING = 0.25  # the share of the values that have a word in common with another
MIN_IDENTIFIER_WORDS = 1.5  # a value. A file's name or a URL has one, and may well spell out the label
MAX_COLUMNS = 8  # each costs a validation
MAX_SAMPLE_CELLS = 2**22
MIN_GAIN = 0.002  # as a share of the log loss
MIN_MAJOR_GAIN = 0.05  # of texts' words. Such texts keep their subwords, which also read misspelt words

_LETTERS = re.compile(r"[a-z]{3,}|[^\W\d_a-z][^\W\d_]*")


class _Losses(NamedTuple):
    """The log loss and the weight of each row that one fold holds out."""

    values: Array
    weights: Array


@dataclass(frozen=True)
class TextChooser:
    tables: Rows[Table]
    metadata: Metadata
    chunker: Chunker
    stats: TableStats
    distinct: DistinctRows
    settings: FitSettings
    progress: Callable[[str], None]

    @property
    def classes(self) -> int:
        return len(self.metadata.classes)

    def choose(self) -> list[Column]:
        """Return the model's columns, with a text in place of each that does better as one."""
        columns = self.metadata.columns
        names = self._candidates()
        used = [column for column in columns if not column.ignored]
        is_mixed = any(map(_has_subwords, used)) and not all(isinstance(column, Text) for column in used)
        if not names and not is_mixed:
            return columns
        sample = self._sample()
        if not sample:
            return columns
        bare_chunk = Chunk.join([self.chunker.bare_chunk(table) for table in sample])
        bare_chunk = replace(bare_chunk, time=None)  # the latest rows alone would often be too few to tell
        folds = plan_folds(LocalRows.of([bare_chunk]), self.classes, self.settings)
        if not folds.used:
            return columns
        validate = partial(self._validate, sample, bare_chunk, folds)
        losses = None
        if is_mixed:
            self.progress("trying subwords")
            columns, losses = _choose_subwords(columns, validate)
        for text in self._as_texts(names):
            self.progress(f"trying {quoted(text.name)} as text")
            if not losses:
                losses = validate(columns)
            changed = [text if column.name == text.name else column for column in columns]
            changed_losses = validate(changed)
            if _is_better(changed_losses, losses):
                columns = changed
                losses = changed_losses
        return columns

    def _candidates(self) -> list[str]:
        """Return the categorical columns that may be text, those of the most levels first."""
        levels = {}
        for column in self.metadata.columns:
            summary = self.distinct.stats.columns[column.name]
            if column.name in self.chunker.roles.chosen or not isinstance(summary, StringStats):
                continue
            if isinstance(column, Categorical) and _may_be_text(column, summary):
                levels[column.name] = summary.distinct
        return sorted(levels, key=lambda name: -levels[name])[:MAX_COLUMNS]

    def _as_texts(self, names: list[str]) -> list[Column]:
        if not names:
            return []
        found = self.distinct.count_terms(True, tokenization.terms, names)
        spare = MAX_WEIGHTS // self.classes - sum(column.width for column in self.metadata.columns)
        max_terms = min(MAX_VOCABULARY, spare // (2 * len(names)))
        texts = [text_column(name, found[name], self.stats.size, max_terms, None) for name in names]
        return [text for text in texts if text.width]

    def _sample(self) -> list[Table]:
        """Draw the rows to validate on. There are none if the model has no validation."""
        folds = plan_folds(self.tables.map(self.chunker.bare_chunk), self.classes, self.settings)
        if not folds.used:
            return []
        tables = self.tables.map(partial(_rows_not_held_out, self.chunker, folds))
        size = min(SINGLE_SPLIT_ROWS, MAX_SAMPLE_CELLS // (1 + self.chunker.featurizer.row_terms))
        drawn = draw_rows(tables.reduce(length_by_key), size, self.settings.seed)
        return sorted(tables.reduce(partial(_sampled, drawn)), key=lambda table: table.origin.key)

    def _validate(
        self, sample: Sequence[Table], bare_chunk: Chunk, folds: Folds, columns: Sequence[Column]
    ) -> list[_Losses]:
        featurizer = self.metadata.model_copy(update={"columns": columns}).featurizer()
        encoded = Chunk.join([replace(self.chunker, featurizer=featurizer).chunk(table) for table in sample])
        rows = LocalRows.of([replace(bare_chunk, dense=encoded.dense, sparse=encoded.sparse)])
        with one_blas_thread():
            objective = build_objective(
                rows, self.classes, featurizer.scaled, self.settings, text_terms(featurizer), featurizer.signs
            )
            validation = CrossValidation(rows, objective, folds, lambda *_: None)
            if self.settings.alpha is None:
                best = validation.search()
            else:
                best = validation.trial(objective.alpha)
            return validation.score(best, _losses)


def _has_subwords(column: Column) -> bool:
    return isinstance(column, Text) and column.subwords is not None


def _choose_subwords(
    columns: list[Column], validate: Callable[[Sequence[Column]], list[_Losses]]
) -> tuple[list[Column], list[_Losses] | None]:
    """Return the columns with or without subwords, and their losses if those were measured.

    Subwords that tell nothing call for a stronger penalty, which the other columns then share.
    """
    plain = [each.model_copy(update={"subwords": None}) if _has_subwords(each) else each for each in columns]
    plain_losses = validate(plain)
    without_texts = validate([column for column in columns if not isinstance(column, Text)])
    if _mean(plain_losses) < (1 - MIN_MAJOR_GAIN) * _mean(without_texts):
        return columns, None
    losses = validate(columns)
    if _mean(losses) < _mean(plain_losses):
        return columns, losses
    return plain, plain_losses


def _may_be_text(column: Categorical, summary: StringStats) -> bool:
    if column.base is not None or summary.distinct < MIN_LEVELS:
        return False
    if column.ignored == IDENTIFIER:
        has_words = summary.words >= MIN_IDENTIFIER_WORDS * summary.present
        return has_words and not ID_NAME.search(column.name) and _enough_share_letters(summary.sample)
    if column.ignored or summary.counts is None:
        return False
    counts = summary.counts.values()
    in_few = sum(count for count in counts if count < FEW_ROWS)
    return in_few >= MIN_FEW_SHARE * sum(counts) and _enough_share_letters(summary.sample)


def _enough_share_letters(values: Sequence[str]) -> bool:
    """Whether enough values share a run of letters. A hash's runs do not count, nor one that all have."""
    rows = []
    for value in values:
        runs = _LETTERS.findall(" ".join(tokenization.words(value)))
        rows.append(set(runs) if 3 * sum(map(len, runs)) > len(value) else set())
    counts = Counter(word for row in rows for word in row)
    shared = {word for word, count in counts.items() if 1 < count < len(rows)}
    return sum(not shared.isdisjoint(row) for row in rows) >= MIN_SHARING * len(rows)


def _rows_not_held_out(chunker: Chunker, folds: Folds, table: Table) -> Table:
    """Return the rows that may take part in the choice. If one fold is held out, its rows may not."""
    table = chunker.roles.training_rows(table)
    if len(folds.used) > 1:
        return table
    return table.where(~folds.held_out(folds.used[0], chunker.bare_chunk(table)))


def _sampled(drawn: Mapping[Key, Array], table: Table) -> list[Table]:
    rows = drawn_rows(drawn, table)
    return [rows.piece(0, len(rows))] if len(rows) else []


def _losses(probabilities: Array, labels: Array, weights: Array) -> list[_Losses]:
    own = np.where(labels < 0, 0, probabilities[np.arange(len(labels)), labels])
    return [_Losses(-np.log(np.maximum(own, MIN_PROBABILITY)), weights)]


def _mean(folds: Sequence[_Losses]) -> float:
    losses, weights = map(np.concatenate, zip(*folds, strict=True))
    return float(np.average(losses, weights=weights))


def _is_better(new: Sequence[_Losses], old: Sequence[_Losses]) -> bool:
    """Whether the new losses are lower by over a standard error, whichever fold's rows are left out."""
    folds = np.repeat(np.arange(len(old)), [len(fold.values) for fold in old])
    losses, weights = map(np.concatenate, zip(*old, strict=True))
    gains = losses - np.concatenate([fold.values for fold in new])
    for left_out in range(len(old)):
        shares = weights * (folds != left_out) if len(old) > 1 else weights
        shares = shares / shares.sum()
        gain, error = mean_and_error(gains, shares)
        if gain - error <= MIN_GAIN * (shares @ losses):
            return False
    return True
