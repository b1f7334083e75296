"""Exact explanations. With terms x, their training means m and Δw = W[:, a] − W[:, b], the log-odds are

    ln(pₐ / p_b) = (Δw · m + Δb) + Σⱼ Δwⱼ (xⱼ − mⱼ)

The first part is the baseline, and a feature's contribution is the sum over its own terms. A feature is a
column, a LIBSVM index or a word. Words have m = 0, the empty text, and share a pair's term equally.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.errors import PolylogitError
from polylogit.features.columns import Entries, Indexed, Text
from polylogit.features.encoder import Encoder, Features
from polylogit.features.labels import ClassFinder, class_column
from polylogit.table import Array, Strings, Values

if TYPE_CHECKING:
    from polylogit.artifact.weights import Weights

USUAL_COUNT, USUAL_WORDS = 5, 50
BLOCK_CELLS = 1 << 20  # rows are explained in blocks of about this many numbers, which bounds the memory


@dataclass(frozen=True)
class _Block:
    """Explained rows. `listed` has each row's contributions by feature, the largest first."""

    label: Array
    against: Array
    baseline: Array
    rest: Array
    listed: Entries


class Explainer:
    def __init__(self, metadata: Metadata, encoder: Encoder, weights: "Weights") -> None:
        self._classes, self._finder = metadata.classes, ClassFinder(metadata.classes)
        self._dense_width, self._matrix = encoder.dense_width, weights.matrix
        self._names, self._owners, self.width = _features(encoder)
        """`width` features are in every row, and come first in `_names`. The others are words."""
        self._texts = sum(isinstance(column, Text) and not column.ignored for column in encoder.columns)
        means = _means(metadata, encoder)
        self._intercept = 0 if weights.intercept is None else weights.intercept
        self._baseline = means @ self._matrix + self._intercept
        fixed = (self._owners[0] >= 0) & (self._owners[0] < self.width)
        self._centres = np.zeros((self.width, len(self._classes)))  # each feature's logits at its mean
        np.add.at(self._centres, self._owners[0, fixed], means[fixed, None] * self._matrix[fixed])
        used = np.flatnonzero(fixed[: self._dense_width])
        self._dense = used[np.argsort(self._owners[0, used], kind="stable")]  # grouped by feature
        self._dense_owners, self._dense_starts = np.unique(self._owners[0, self._dense], return_index=True)

    def most_listed(self, count: int | None) -> int:
        """How many contributions a row lists, if its texts are of a usual length."""
        return min(count or USUAL_COUNT, self.width + USUAL_WORDS * self._texts)

    def records(self, features: Features, chosen: Array, count: int | None, toward: object) -> list[Any]:
        """Each row's explanation of its `chosen` class, or of `toward`, as plain data."""
        found: list[dict[str, Any]] = []
        for block in self._blocks(features, chosen, count, toward):
            rows, owners, values = block.listed
            items = [
                {"feature": self._names[owner], "value": value}
                for owner, value in zip(owners.tolist(), values.tolist(), strict=True)
            ]
            spans = pairwise(np.searchsorted(rows, np.arange(len(block.rest) + 1)).tolist())
            parts = (block.label, block.against, block.baseline, block.rest)
            found += [
                {
                    "label": self._classes[label],
                    "against": self._classes[against],
                    "baseline": baseline,
                    "contributions": items[start:stop],
                    "rest": rest,
                }
                for (start, stop), label, against, baseline, rest in zip(
                    spans, *(part.tolist() for part in parts), strict=True
                )
            ]
        return found

    def columns(
        self, features: Features, chosen: Array, count: int | None, toward: object
    ) -> dict[str, Values]:
        """The same as a table: `against`, `baseline`, `feature_1`, `value_1`, ... and `rest`."""
        blocks = self._blocks(features, chosen, count, toward)
        shape = (min(count or USUAL_COUNT, len(self._names)), len(chosen))
        owners, values = np.full(shape, -1, np.int32), np.full(shape, np.nan)
        against, baseline, rest = np.empty(len(chosen), np.intp), np.empty(len(chosen)), np.empty(len(chosen))
        stop = 0
        for block in blocks:
            start, stop = stop, stop + len(block.rest)
            against[start:stop], baseline[start:stop] = block.against, block.baseline
            rest[start:stop] = block.rest
            places = _ranks(block.listed.rows), start + block.listed.rows
            owners[places], values[places] = block.listed.terms, block.listed.values
        table: dict[str, Values] = {"against": class_column(self._classes, against), "baseline": baseline}
        for rank in range(shape[0]):
            used, codes = np.unique(np.append(-1, owners[rank]), return_inverse=True)
            table[f"feature_{rank + 1}"] = Strings([self._names[owner] for owner in used[1:]], codes[1:] - 1)
            table[f"value_{rank + 1}"] = values[rank]
        return table | {"rest": rest}

    def _blocks(self, features: Features, chosen: Array, count: int | None, toward: object) -> list[_Block]:
        count = USUAL_COUNT if count is None else count
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
            raise PolylogitError(f"explain is a number of contributions, from 1, not {count!r}")
        if toward is not None:
            chosen = np.full(len(chosen), self._finder.require(toward, "toward"))
        entries = 0 if features.sparse is None else len(features.sparse.values) // max(len(chosen), 1)
        step = 1 + BLOCK_CELLS // (self._dense_width + self.width + (1 + entries) * len(self._classes))
        return [
            self._block(
                features.rows(slice(start, start + step)),
                chosen[start : start + step],
                min(count, len(self._names)),
                only_for=toward is not None,
            )
            for start in range(0, len(chosen), step)
        ]

    def _block(self, features: Features, label: Array, count: int, only_for: bool) -> _Block:
        dense, given = features.dense.astype(np.float64), features.sparse
        sparse = Entries.of([]) if given is None else Entries(given.rows, given.indices, given.values)
        rows, terms, matrix = np.arange(len(dense)), sparse.terms + self._dense_width, self._matrix
        # The rival is found from float64 logits, since a float32 probability may have rounded to 0.
        logits = dense @ matrix[: self._dense_width] + self._intercept
        np.add.at(logits, sparse.rows, sparse.values[:, None] * matrix[terms])
        own = logits[rows, label]
        logits[rows, label] = -np.inf
        against = logits.argmax(axis=1)

        fixed = self._centres.T[against] - self._centres.T[label]
        if len(self._dense):
            by_class = matrix[self._dense].T
            products = dense[:, self._dense] * (by_class[label] - by_class[against])
            fixed[:, self._dense_owners] += np.add.reduceat(products, self._dense_starts, axis=1)
        pulls = sparse.values * (matrix[terms, label[sparse.rows]] - matrix[terms, against[sparse.rows]])
        owners = self._owners[:, terms]
        is_word = owners[0] >= self.width
        np.add.at(fixed, (sparse.rows[~is_word], owners[0, ~is_word]), pulls[~is_word])
        words = self._by_word(sparse.rows[is_word], owners[:, is_word], pulls[is_word])

        listed = _largest(fixed, words, count, only_for)
        baseline = self._baseline[label] - self._baseline[against]
        rest = own - logits[rows, against] - baseline - np.bincount(listed.rows, listed.values, len(rows))
        return _Block(label, against, baseline, rest.round(12) + 0.0, listed)

    def _by_word(self, rows: Array, owners: Array, pulls: Array) -> Entries:
        """Each term gives half to its first word and half to its last, which for a single word is itself."""
        keys, places = np.unique((rows * len(self._names) + owners).ravel(), return_inverse=True)
        return Entries(*np.divmod(keys, len(self._names)), np.bincount(places, np.tile(pulls / 2, 2)))


def _largest(fixed: Array, words: Entries, count: int, only_for: bool) -> Entries:
    """Each row's `count` contributions of greatest magnitude or, if `only_for`, greatest above 0."""
    size = np.positive if only_for else np.abs
    if count < fixed.shape[1]:
        kept = np.argpartition(-size(fixed), count - 1, axis=1)[:, :count]
    else:
        kept = np.indices(fixed.shape)[1]
    rows = np.append(np.repeat(np.arange(len(fixed)), kept.shape[1]), words.rows)
    owners = np.append(kept, words.terms)
    values = np.append(np.take_along_axis(fixed, kept, 1), words.values).round(12) + 0.0
    order = np.lexsort((owners, -size(values), rows))
    order = order[(_ranks(rows[order]) < count) & ((values[order] > 0) | (not only_for))]
    return Entries(rows[order], owners[order], values[order])


def _ranks(rows: Array) -> Array:
    """Each entry's place within its row, where `rows` ascends."""
    ranks: Array = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return ranks


def _features(encoder: Encoder) -> tuple[list[str], Array, int]:
    """The features' names, each term's two owners among them (−1 if ignored), and how many are not words."""
    names: list[str] = []
    owners = np.full((2, len(encoder.terms)), -1)
    used = [(c, terms) for c, terms in zip(encoder.columns, encoder.places, strict=True) if not c.ignored]
    for column, terms in used:
        if isinstance(column, Indexed):
            owners[:, terms] = len(names) + np.arange(len(terms))
            names += column.terms
        elif not isinstance(column, Text):
            owners[:, terms] = len(names)
            names.append(column.name)
    width = len(names)
    for column, terms in used:
        if isinstance(column, Text):
            words: dict[str, int] = {}
            split = [term.split(" ") for term in column.vocabulary]
            for side in (0, -1):
                owners[side, terms] = [
                    len(names) + words.setdefault(term[side], len(words)) for term in split
                ]
            names += [f"{column.name}={word}" for word in words]
    return names, owners, width


def has_means(metadata: Metadata, encoder: Encoder) -> bool:
    """Whether the file holds what contributions are measured from."""
    needed = (c.name for c in encoder.columns if c.sparse and not (c.ignored or isinstance(c, Text)))
    return len(metadata.means) == encoder.dense_width and all(
        name in metadata.sparse_means for name in needed
    )


def _means(metadata: Metadata, encoder: Encoder) -> Array:
    """The value of each term from which its contribution is measured."""
    if not has_means(metadata, encoder):
        raise PolylogitError(
            "explanations need the training means, and this model file has none: retrain with polylogit train"
        )
    means = np.append(metadata.means, np.zeros(encoder.sparse_width))
    for column, terms in zip(encoder.columns, encoder.places, strict=True):
        if column.name in metadata.sparse_means:
            means[terms] = metadata.sparse_means[column.name]
    return means
