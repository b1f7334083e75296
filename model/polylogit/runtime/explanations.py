"""Exact explanations. With terms x, their training means m and Δw = W[:, a] − W[:, b], the log-odds are

    ln(pₐ / p_b) = (Δw · m + Δb) + Σⱼ Δwⱼ (xⱼ − mⱼ)

The first part is the baseline, and a feature's contribution is the sum over its own terms. A feature is a
column with its curve, a pair of columns, a LIBSVM index or a word. Words have m = 0, the empty text, and
two in a row share their term equally. An unknown word is credited with its subwords.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.errors import PolylogitError
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import UNSEEN, CategoryField
from polylogit.schema.labels import Classes, ClassFinder, class_column
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from polylogit.transforms.base import MISSING_TERM
from polylogit.transforms.featurizer import Featurizer
from polylogit.transforms.one_hot import RARE_TERM
from polylogit.transforms.splines import TIMES
from polylogit.values.dates import moment_text
from polylogit.values.table import Array, Sparse, Strings, Values, shortest

BLOCK_CELLS = 1 << 20  # rows are explained in blocks of about this many numbers, which bounds the memory
UNSEEN_LEVEL = "(unseen)"


class Contributions(NamedTuple):
    """In row `rows[i]`, the feature `features[i]` contributes `values[i]`."""

    rows: Array
    features: Array
    values: Array


@dataclass(frozen=True)
class Explanations:
    """The explanations of some rows. Classes and features are indices into `classes` and `names`."""

    classes: Classes
    names: list[str]
    max_listed: int  # the most contributions that a row lists
    label: Array
    against: Array
    baseline: Array
    rest: Array
    listed: Contributions  # row by row, the largest first
    cells: list[Any]  # for each of those, what the row has in its column or pair

    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each row."""
        rows, features, values = self.listed
        items = [
            {"feature": self.names[feature], "value": value, "cell": cell}
            for feature, value, cell in zip(features.tolist(), values.tolist(), self.cells, strict=True)
        ]
        spans = pairwise(np.searchsorted(rows, np.arange(len(self.rest) + 1)).tolist())
        parts = [part.tolist() for part in (self.label, self.against, self.baseline, self.rest)]
        return [
            {
                "label": self.classes[label],
                "against": self.classes[against],
                "baseline": baseline,
                "contributions": items[start:stop],
                "rest": rest,
            }
            for (start, stop), label, against, baseline, rest in zip(spans, *parts, strict=True)
        ]

    def columns(self) -> dict[str, Values]:
        """Return the columns `against`, `baseline`, `feature_1`, `value_1`, ..., `rest`, `cell_1`, ..."""
        features = np.full((self.max_listed, len(self.rest)), -1, np.int32)
        values = np.full(features.shape, np.nan)
        indices = _ranks_in_row(self.listed.rows), self.listed.rows
        features[indices] = self.listed.features
        values[indices] = self.listed.values
        table: dict[str, Values] = {"against": class_column(self.classes, self.against)}
        table["baseline"] = self.baseline
        for rank in range(self.max_listed):
            table[f"feature_{rank + 1}"] = Strings(self.names, features[rank]).pruned()
            table[f"value_{rank + 1}"] = values[rank]
        levels: dict[str, int] = {}
        cells = np.full(features.shape, -1, np.int32)
        cells[indices] = [
            -1 if cell is None else levels.setdefault(_cell_text(cell), len(levels)) for cell in self.cells
        ]
        texts = list(levels)
        table["rest"] = self.rest
        for rank, codes in enumerate(cells, 1):
            table[f"cell_{rank}"] = Strings(texts, codes)
        return table


def _cell_text(cell: Any) -> str:
    if type(cell) is not list:
        return str(cell)
    return TIMES.join(MISSING_TERM if each is None else str(each) for each in cell)


class _ExplainedBlock(NamedTuple):
    against: Array
    baseline: Array
    rest: Array
    rows: Array
    features: Array
    values: Array


class _WordEntries(NamedTuple):
    """In row `rows[i]`, the word `features[i]` is credited with `values[i]` of the term `terms[i]`."""

    rows: Array
    features: Array
    terms: Array
    values: Array


class Explainer:
    """Splits a model's log-odds into the contributions of its features."""

    def __init__(self, metadata: Metadata, featurizer: Featurizer, weights: Weights) -> None:
        self._classes = metadata.classes
        self._finder = ClassFinder(metadata.classes)
        self._featurizer = featurizer
        self._dense_width = featurizer.dense_width
        self._matrix = weights.matrix
        self._intercept = 0 if weights.intercept is None else weights.intercept
        means = term_means(metadata, featurizer)
        self._baseline = means @ self._matrix + self._intercept

        # The first `width` features are fixed: every row has them. The others are words.
        self._names, self._term_features, self.width = _index_features(featurizer)
        self._word_features = {
            name: index for index, name in enumerate(self._names[self.width :], self.width)
        }
        self._subword_texts = [(start, text) for start, text in featurizer.texts if text.column.subwords]
        # A row may have unknown words too.
        self._max_listed = len(self._names) + sum(len(text.column.ngrams) for _, text in self._subword_texts)

        feature_of_term = self._term_features[0]
        is_fixed = (feature_of_term >= 0) & (feature_of_term < self.width)
        self._is_fixed = is_fixed
        self._centres = np.zeros((self.width, len(self._classes)))  # each feature's logits at its mean
        np.add.at(self._centres, feature_of_term[is_fixed], means[is_fixed, None] * self._matrix[is_fixed])
        self._inputs = {}  # the columns of each fixed feature
        for term in np.flatnonzero(is_fixed):
            self._inputs[int(feature_of_term[term])] = featurizer.terms[term].inputs

        # The dense terms are grouped by feature, so that `reduceat` can sum each feature's.
        used = np.flatnonzero(is_fixed[: self._dense_width])
        self._dense = used[np.argsort(feature_of_term[used], kind="stable")]
        self._dense_features, self._dense_starts = np.unique(feature_of_term[self._dense], return_index=True)

    def explain(self, rows: ValidatedBatch, chosen: Array, count: int, toward: object) -> Explanations:
        """List each row's `count` largest contributions to its `chosen` class, or in favour of `toward`."""
        if toward is not None:
            chosen = np.full(len(chosen), self._finder.require(toward, "toward"))
        count = min(count, self._max_listed)
        dense, sparse = self._featurizer.encode(rows)
        if sparse is None:
            sparse = Sparse(np.zeros(len(rows) + 1, np.intp), np.empty(0, np.intp), np.empty(0))
        entries = len(sparse.values) // max(len(rows), 1)
        step = 1 + BLOCK_CELLS // (self._dense_width + self.width + (1 + entries) * len(self._classes))
        blocks = []
        new_words: dict[str, int] = {}
        for start in range(0, max(len(rows), 1), step):
            part = slice(start, start + step)
            words = self._word_entries(rows[part], sparse[part], new_words)
            block = self._explain_block(
                dense[part], sparse[part], words, chosen[part], count, toward is not None
            )
            blocks.append(block._replace(rows=block.rows + start))
        against, baseline, rest, *listed = map(np.concatenate, zip(*blocks, strict=True))
        found = Contributions(*listed)
        cells = self._cells(rows, found)
        names = [*self._names, *new_words] if new_words else self._names
        return Explanations(self._classes, names, count, chosen, against, baseline, rest, found, cells)

    def _word_entries(self, rows: ValidatedBatch, sparse: Sparse, new_words: dict[str, int]) -> _WordEntries:
        """Credit sparse terms to words. Unknown words are added to `new_words`, with their indices."""
        terms = sparse.indices + self._dense_width
        is_word = self._term_features[0, terms] >= self.width
        terms = terms[is_word]
        halves = sparse.values[is_word] / 2
        # Each term gives half to its first word and half to its last, which for a single word is itself.
        parts = [(sparse.rows[is_word], features[terms], terms, halves) for features in self._term_features]
        for start, text in self._subword_texts:
            unknown, ngrams = text.unknown_words(rows)
            names = [text.feature(word.decode()) for word in unknown]
            features = np.array([self._feature_of_word(name, new_words) for name in names], np.intp)[
                ngrams.words
            ]
            parts.append((ngrams.rows, features, self._dense_width + start + ngrams.terms, ngrams.values))
        return _WordEntries(*map(np.concatenate, zip(*parts, strict=True)))

    def _feature_of_word(self, word: str, new_words: dict[str, int]) -> int:
        if word in self._word_features:  # as half of a pair, where the vocabulary was cut short
            return self._word_features[word]
        return new_words.setdefault(word, len(self._names) + len(new_words))

    def _cells(self, rows: ValidatedBatch, listed: Contributions) -> list[Any]:
        """Return the row's cell for each listed contribution, or None for a word."""
        cells: list[Any] = [None] * len(listed.rows)
        entries: dict[int, list[int]] = {}
        for entry, feature in enumerate(listed.features.tolist()):
            if feature < self.width:
                entries.setdefault(feature, []).append(entry)
        for feature, indices in entries.items():
            found = _plain_cells(self._featurizer.schema, rows, self._inputs[feature], listed.rows[indices])
            for entry, cell in zip(indices, found, strict=True):
                cells[entry] = cell
        return cells

    def _explain_block(
        self, dense: Array, sparse: Sparse, words: _WordEntries, label: Array, count: int, only_positive: bool
    ) -> _ExplainedBlock:
        dense = dense.astype(np.float64)
        matrix = self._matrix
        rows = np.arange(len(dense))
        entry_rows = sparse.rows
        terms = sparse.indices + self._dense_width
        # The rival is found from float64 logits, since a float32 probability may have rounded to 0.
        logits = dense @ matrix[: self._dense_width] + self._intercept
        np.add.at(logits, entry_rows, sparse.values[:, None] * matrix[terms])
        label_logits = logits[rows, label]
        logits[rows, label] = -np.inf
        against = logits.argmax(axis=1)

        fixed = self._centres.T[against] - self._centres.T[label]
        if len(self._dense):
            by_class = matrix[self._dense].T
            products = dense[:, self._dense] * (by_class[label] - by_class[against])
            fixed[:, self._dense_features] += np.add.reduceat(products, self._dense_starts, axis=1)
        contributions = sparse.values * (
            matrix[terms, label[entry_rows]] - matrix[terms, against[entry_rows]]
        )
        is_fixed = self._is_fixed[terms]
        np.add.at(
            fixed, (entry_rows[is_fixed], self._term_features[0, terms[is_fixed]]), contributions[is_fixed]
        )

        listed = _largest(fixed, self._by_word(words, label, against), count, only_positive)
        baseline = self._baseline[label] - self._baseline[against]
        log_odds = label_logits - logits[rows, against]
        rest = log_odds - baseline - np.bincount(listed.rows, listed.values, len(rows))
        # Rounding removes the noise of float64, and adding 0 turns −0 into 0.
        return _ExplainedBlock(against, baseline, rest.round(12) + 0.0, *listed)

    def _by_word(self, words: _WordEntries, label: Array, against: Array) -> Contributions:
        rows, features, terms, values = words
        contributions = values * (self._matrix[terms, label[rows]] - self._matrix[terms, against[rows]])
        size = features.max(initial=0) + 1
        keys, indices = np.unique(rows * size + features, return_inverse=True)
        return Contributions(*np.divmod(keys, size), np.bincount(indices, contributions))


def _largest(fixed: Array, words: Contributions, count: int, only_positive: bool) -> Contributions:
    """Keep each row's `count` contributions of greatest magnitude, or its greatest positive ones."""
    size = np.positive if only_positive else np.abs
    if count < fixed.shape[1]:
        kept = np.argpartition(-size(fixed), count - 1, axis=1)[:, :count]
    else:
        kept = np.indices(fixed.shape)[1]
    rows = np.append(np.repeat(np.arange(len(fixed)), kept.shape[1]), words.rows)
    features = np.append(kept, words.features)
    values = np.append(np.take_along_axis(fixed, kept, 1), words.values).round(12) + 0.0
    order = np.lexsort((features, -size(values), rows))
    is_kept = _ranks_in_row(rows[order]) < count
    if only_positive:
        is_kept &= values[order] > 0
    order = order[is_kept]
    return Contributions(rows[order], features[order], values[order])


def _ranks_in_row(rows: Array) -> Array:
    """Return each entry's rank within its row, where `rows` ascends."""
    ranks: Array = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return ranks


def _index_features(featurizer: Featurizer) -> tuple[list[str], Array, int]:
    """Return the features' names, each term's features, and how many features are not words.

    A term has two features, as indices [2, terms] or −1 for none. They differ only for a pair of words.
    """
    terms = featurizer.terms
    features = np.full((2, len(terms)), -1)
    names: list[str] = []

    def name_features(indices: list[int]) -> None:
        known: dict[str, int] = {}
        for side in (0, -1):
            found = [known.setdefault(terms[index].features[side], len(known)) for index in indices]
            features[side, indices] = np.array(found, np.intp) + len(names)
        names.extend(known)

    for indices in featurizer.term_indices.values():
        name_features([index for index in indices if terms[index].features and not terms[index].is_word])
    width = len(names)
    for indices in featurizer.term_indices.values():
        name_features([index for index in indices if terms[index].features and terms[index].is_word])
    return names, features, width


def has_means(metadata: Metadata, featurizer: Featurizer) -> bool:
    """Whether the file holds what contributions are measured from."""
    has_sparse_means = featurizer.centred_sparse.keys() <= metadata.sparse_means.keys()
    return len(metadata.means) == featurizer.dense_width and has_sparse_means


def term_means(metadata: Metadata, featurizer: Featurizer) -> Array:
    """Return the value of each term from which its contribution is measured."""
    if not has_means(metadata, featurizer):
        raise PolylogitError(
            "explanations need the training means, and this model file has none: "
            "retrain with polylogit train",
            code="unsupported_by_model",
        )
    means = np.append(metadata.means, np.zeros(featurizer.sparse_width))
    for name, indices in featurizer.centred_sparse.items():
        means[indices] = metadata.sparse_means[name]
    return means


def _plain_cells(schema: Schema, inputs: ValidatedBatch, names: tuple[str, ...], rows: Array) -> list[Any]:
    """Return these rows' cells of one column as plain values or, for two columns, as lists of two."""
    columns = [_column_cells(schema, inputs, name, rows) for name in names]
    if len(columns) == 1:
        return columns[0]
    return list(map(list, zip(*columns, strict=True)))


def _column_cells(schema: Schema, inputs: ValidatedBatch, name: str, rows: Array) -> list[Any]:
    """A missing cell is None, and so is one that is no single value, such as a text or a vector."""
    field = schema.field(name)
    index = schema.offsets[name]
    if isinstance(field, CategoryField) and inputs.codes is not None:
        return [_level(field, code) for code in inputs.codes[rows, index].tolist()]
    if not isinstance(field, NumberField | DateField):
        return [None] * len(rows)
    values = shortest(inputs.numbers[rows, index])
    shown = moment_text if isinstance(field, DateField) else _number
    return [None if math.isnan(value) else shown(value) for value in values]


def _level(field: CategoryField, code: int) -> str | None:
    if code < 0:
        return UNSEEN_LEVEL if code == UNSEEN else None
    return field.levels[code] if code < len(field.levels) else RARE_TERM


def _number(value: float) -> float:
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value
