"""Exact explanations. With terms x, their training means m and Δw = W[:, a] − W[:, b], the log-odds are

    ln(pₐ / p_b) = (Δw · m + Δb) + Σⱼ Δwⱼ (xⱼ − mⱼ)

The first part is the baseline, and a feature's contribution is the sum over its own terms. A feature is a
column with its curve, a pair of columns, a LIBSVM index or a word. Words have m = 0, the empty text, and
two in a row share their term equally. An unknown word is credited with its grams.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.weights import Weights
from polylogit.errors import PolylogitError
from polylogit.runtime.cells import cells_of
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.labels import Classes, ClassFinder, class_column
from polylogit.transforms.base import MISSING_TERM
from polylogit.transforms.featurizer import Featurizer
from polylogit.transforms.splines import TIMES
from polylogit.values.table import Array, Sparse, Strings, Values

BLOCK_CELLS = 1 << 20  # rows are explained in blocks of about this many numbers, which bounds the memory


class Contributions(NamedTuple):
    """In row `rows[i]`, the feature `features[i]` contributes `values[i]`."""

    rows: Array
    features: Array
    values: Array


@dataclass(frozen=True)
class Explanations:
    """Of some rows. A class or a feature is given as its place among `classes` or `names`."""

    classes: Classes
    names: list[str]
    most: int  # contributions that a row lists
    label: Array
    against: Array
    baseline: Array
    rest: Array
    listed: Contributions  # row by row, the largest first
    cells: list[Any]  # for each of those, what the row has in its column or pair

    def records(self) -> list[dict[str, Any]]:
        """As plain data."""
        rows, features, values = self.listed
        items = [
            {"feature": self.names[feature], "value": value, "cell": cell}
            for feature, value, cell in zip(features.tolist(), values.tolist(), self.cells, strict=True)
        ]
        spans = pairwise(np.searchsorted(rows, np.arange(len(self.rest) + 1)).tolist())
        parts = (self.label, self.against, self.baseline, self.rest)
        return [
            {
                "label": self.classes[label],
                "against": self.classes[against],
                "baseline": baseline,
                "contributions": items[start:stop],
                "rest": rest,
            }
            for (start, stop), label, against, baseline, rest in zip(
                spans, *(part.tolist() for part in parts), strict=True
            )
        ]

    def columns(self) -> dict[str, Values]:
        """As a table: `against`, `baseline`, `feature_1`, `value_1`, ..., `rest`, then `cell_1`, ..."""
        features = np.full((self.most, len(self.rest)), -1, np.int32)
        values = np.full(features.shape, np.nan)
        places = _ranks(self.listed.rows), self.listed.rows
        features[places] = self.listed.features
        values[places] = self.listed.values
        table: dict[str, Values] = {"against": class_column(self.classes, self.against)}
        table["baseline"] = self.baseline
        for rank in range(self.most):
            table[f"feature_{rank + 1}"] = Strings(self.names, features[rank]).pruned()
            table[f"value_{rank + 1}"] = values[rank]
        levels: dict[str, int] = {}
        cells = np.full(features.shape, -1, np.int32)
        cells[places] = [
            -1 if cell is None else levels.setdefault(_text(cell), len(levels)) for cell in self.cells
        ]
        texts = list(levels)
        return (
            table
            | {"rest": self.rest}
            | {f"cell_{rank}": Strings(texts, own) for rank, own in enumerate(cells, 1)}
        )


def _text(cell: Any) -> str:
    if type(cell) is not list:
        return str(cell)
    return TIMES.join(MISSING_TERM if each is None else str(each) for each in cell)


class _Explained(NamedTuple):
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
    def __init__(self, metadata: Metadata, encoder: Featurizer, weights: Weights) -> None:
        self._classes = metadata.classes
        self._finder = ClassFinder(metadata.classes)
        self._encoder = encoder
        self._dense_width = encoder.dense_width
        self._matrix = weights.matrix
        self._names, self._owners, self.width = _features(encoder)
        """`width` features are in every row, and come first in `_names`. The others are words."""
        self._by_grams = [(start, text) for start, text in encoder.texts if text.column.subwords]
        self._word_places = {name: place for place, name in enumerate(self._names) if place >= self.width}
        # A row may have unknown words too.
        self._max_listed = len(self._names) + sum(len(text.column.ngrams) for _, text in self._by_grams)
        means = term_means(metadata, encoder)
        self._intercept = 0 if weights.intercept is None else weights.intercept
        self._baseline = means @ self._matrix + self._intercept
        fixed = (self._owners[0] >= 0) & (self._owners[0] < self.width)
        self._is_fixed = fixed
        self._centres = np.zeros((self.width, len(self._classes)))  # each feature's logits at its mean
        np.add.at(self._centres, self._owners[0, fixed], means[fixed, None] * self._matrix[fixed])
        self._inputs = {int(self._owners[0, at]): encoder.terms[at].inputs for at in np.flatnonzero(fixed)}
        used = np.flatnonzero(fixed[: self._dense_width])
        self._dense = used[np.argsort(self._owners[0, used], kind="stable")]  # grouped by feature
        self._dense_owners, self._dense_starts = np.unique(self._owners[0, self._dense], return_index=True)

    def explain(self, rows: ValidatedBatch, chosen: Array, count: int, toward: object) -> Explanations:
        """Each row's `count` largest contributions to its `chosen` class, or those in favour of `toward`."""
        if toward is not None:
            chosen = np.full(len(chosen), self._finder.require(toward, "toward"))
        count = min(count, self._max_listed)
        dense, sparse = self._encoder.encode(rows)
        if sparse is None:
            sparse = Sparse(np.zeros(len(rows) + 1, np.intp), np.empty(0, np.intp), np.empty(0))
        entries = len(sparse.values) // max(len(rows), 1)
        step = 1 + BLOCK_CELLS // (self._dense_width + self.width + (1 + entries) * len(self._classes))
        blocks = []
        new_words: dict[str, int] = {}
        for start in range(0, max(len(rows), 1), step):
            part = slice(start, start + step)
            words = self._word_entries(rows[part], sparse[part], new_words)
            block = self._block(dense[part], sparse[part], words, chosen[part], count, toward is not None)
            blocks.append(block._replace(rows=block.rows + start))
        against, baseline, rest, *listed = map(np.concatenate, zip(*blocks, strict=True))
        found = Contributions(*listed)
        cells = self._cells(rows, found)
        names = [*self._names, *new_words] if new_words else self._names
        return Explanations(self._classes, names, count, chosen, against, baseline, rest, found, cells)

    def _word_entries(self, rows: ValidatedBatch, sparse: Sparse, new_words: dict[str, int]) -> _WordEntries:
        """Unknown words are added to `new_words`, each with its place among the features."""
        terms = sparse.indices + self._dense_width
        is_word = self._owners[0, terms] >= self.width
        terms = terms[is_word]
        halves = sparse.values[is_word] / 2
        # Each term gives half to its first word and half to its last, which for a single word is itself.
        parts = [(sparse.rows[is_word], owners[terms], terms, halves) for owners in self._owners]
        for start, text in self._by_grams:
            unknown, ngrams = text.unknown_words(rows)
            names = [text.feature(word.decode()) for word in unknown]
            features = np.array([self._place(name, new_words) for name in names], np.intp)[ngrams.words]
            parts.append((ngrams.rows, features, self._dense_width + start + ngrams.terms, ngrams.values))
        return _WordEntries(*map(np.concatenate, zip(*parts, strict=True)))

    def _place(self, word: str, new_words: dict[str, int]) -> int:
        if word in self._word_places:  # as half of a pair, where the vocabulary was cut short
            return self._word_places[word]
        return new_words.setdefault(word, len(self._names) + len(new_words))

    def _cells(self, rows: ValidatedBatch, listed: Contributions) -> list[Any]:
        cells: list[Any] = [None] * len(listed.rows)
        entries: dict[int, list[int]] = {}
        for entry, feature in enumerate(listed.features.tolist()):
            if feature < self.width:
                entries.setdefault(feature, []).append(entry)
        for feature, own in entries.items():
            found = cells_of(self._encoder.schema, rows, self._inputs[feature], listed.rows[own])
            for entry, cell in zip(own, found, strict=True):
                cells[entry] = cell
        return cells

    def _block(
        self, dense: Array, sparse: Sparse, words: _WordEntries, label: Array, count: int, only_for: bool
    ) -> _Explained:
        dense = dense.astype(np.float64)
        matrix = self._matrix
        rows = np.arange(len(dense))
        entry_rows = sparse.rows
        terms = sparse.indices + self._dense_width
        # The rival is found from float64 logits, since a float32 probability may have rounded to 0.
        logits = dense @ matrix[: self._dense_width] + self._intercept
        np.add.at(logits, entry_rows, sparse.values[:, None] * matrix[terms])
        own = logits[rows, label]
        logits[rows, label] = -np.inf
        against = logits.argmax(axis=1)

        fixed = self._centres.T[against] - self._centres.T[label]
        if len(self._dense):
            by_class = matrix[self._dense].T
            products = dense[:, self._dense] * (by_class[label] - by_class[against])
            fixed[:, self._dense_owners] += np.add.reduceat(products, self._dense_starts, axis=1)
        pulls = sparse.values * (matrix[terms, label[entry_rows]] - matrix[terms, against[entry_rows]])
        is_fixed = self._is_fixed[terms]
        np.add.at(fixed, (entry_rows[is_fixed], self._owners[0, terms[is_fixed]]), pulls[is_fixed])

        listed = _largest(fixed, self._by_word(words, label, against), count, only_for)
        baseline = self._baseline[label] - self._baseline[against]
        rest = own - logits[rows, against] - baseline - np.bincount(listed.rows, listed.values, len(rows))
        return _Explained(against, baseline, rest.round(12) + 0.0, *listed)

    def _by_word(self, words: _WordEntries, label: Array, against: Array) -> Contributions:
        rows, features, terms, values = words
        pulls = values * (self._matrix[terms, label[rows]] - self._matrix[terms, against[rows]])
        size = features.max(initial=0) + 1
        keys, places = np.unique(rows * size + features, return_inverse=True)
        return Contributions(*np.divmod(keys, size), np.bincount(places, pulls))


def _largest(fixed: Array, words: Contributions, count: int, only_for: bool) -> Contributions:
    """Each row's `count` contributions of greatest magnitude or, if `only_for`, greatest above 0."""
    size = np.positive if only_for else np.abs
    if count < fixed.shape[1]:
        kept = np.argpartition(-size(fixed), count - 1, axis=1)[:, :count]
    else:
        kept = np.indices(fixed.shape)[1]
    rows = np.append(np.repeat(np.arange(len(fixed)), kept.shape[1]), words.rows)
    owners = np.append(kept, words.features)
    values = np.append(np.take_along_axis(fixed, kept, 1), words.values).round(12) + 0.0
    order = np.lexsort((owners, -size(values), rows))
    order = order[(_ranks(rows[order]) < count) & ((values[order] > 0) | (not only_for))]
    return Contributions(rows[order], owners[order], values[order])


def _ranks(rows: Array) -> Array:
    """Each entry's place within its row, where `rows` ascends."""
    ranks: Array = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return ranks


def _features(encoder: Featurizer) -> tuple[list[str], Array, int]:
    """The features' names, each term's two owners among them (−1 for none), and how many are not words."""
    terms = encoder.terms
    owners = np.full((2, len(terms)), -1)
    names: list[str] = []

    def name_features(places: list[int]) -> None:
        known: dict[str, int] = {}
        for side in (0, -1):
            found = [known.setdefault(terms[place].features[side], len(known)) for place in places]
            owners[side, places] = np.array(found, np.intp) + len(names)
        names.extend(known)

    for places in encoder.places.values():
        name_features([place for place in places if terms[place].features and not terms[place].is_word])
    width = len(names)
    for places in encoder.places.values():
        name_features([place for place in places if terms[place].features and terms[place].is_word])
    return names, owners, width


def has_means(metadata: Metadata, encoder: Featurizer) -> bool:
    """Whether the file holds what contributions are measured from."""
    has_sparse_means = encoder.centred_sparse.keys() <= metadata.sparse_means.keys()
    return len(metadata.means) == encoder.dense_width and has_sparse_means


def term_means(metadata: Metadata, encoder: Featurizer) -> Array:
    """The value of each term from which its contribution is measured."""
    if not has_means(metadata, encoder):
        raise PolylogitError(
            "explanations need the training means, and this model file has none: "
            "retrain with polylogit train",
            code="unsupported_by_model",
        )
    means = np.append(metadata.means, np.zeros(encoder.sparse_width))
    for name, places in encoder.centred_sparse.items():
        means[places] = metadata.sparse_means[name]
    return means
