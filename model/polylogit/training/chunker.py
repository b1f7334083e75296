"""Turns tables into validated batches and the solver's chunks, with the featurizer that will serve."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polylogit.fit.chunk import Chunk, Key, draw_rows
from polylogit.fit.text_terms import TextTerms
from polylogit.rows import Rows
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.fields import MISSING, UNSEEN, CategoryField
from polylogit.schema.labels import ClassFinder
from polylogit.schema.picture_field import IMAGE
from polylogit.scoring.segmenting import Segmenter, assign_segments
from polylogit.training.by_columns import segment_cells
from polylogit.training.duplicates import RepeatSample, row_hashes
from polylogit.training.roles import Roles
from polylogit.transforms.featurizer import Featurizer
from polylogit.values.table import Array, Sparse, Strings, Table


class LabelledBatch(NamedTuple):
    """Validated rows, with their class indices and any weights."""

    inputs: ValidatedBatch
    y: Array
    weight: Array | None

    @property
    def weights(self) -> Array:
        return np.ones(len(self.y)) if self.weight is None else self.weight


@dataclass(frozen=True)
class Chunker:
    """Makes the solver's chunks from tables. It is sent to a cluster's workers, so it must stay picklable."""

    roles: Roles
    featurizer: Featurizer
    classes: ClassFinder
    has_copies: bool = False  # if so, the copies of a row are a group
    joined: tuple[str, ...] = ()  # if any, rows are copies where these columns alone are equal
    segmenters: Sequence[Segmenter] = ()

    def validate(self, table: Table) -> LabelledBatch:
        """The rows that training sees."""
        return self._validate(self.roles.training_rows(table))

    def chunk(self, table: Table) -> Chunk:
        """Featurize the table's training rows."""
        table = self.roles.training_rows(table)
        rows = self._validate(table)
        chunk = self.encode(rows, self._bare_chunk(table, rows.inputs))
        if not self.segmenters:
            return chunk
        return replace(chunk, segments=assign_segments(self.segmenters, segment_cells(table)))

    def bare_chunk(self, table: Table) -> Chunk:
        """Return the table's chunk without any features, which is enough to tell which fold a row is in."""
        table = self.roles.training_rows(table)
        inputs = None
        if self.has_copies:
            inputs = self._validate(table).inputs
        return self._bare_chunk(table, inputs)

    def _bare_chunk(self, table: Table, inputs: ValidatedBatch | None) -> Chunk:
        roles = self.roles
        groups = roles.groups(table)
        if self.has_copies and inputs is not None:
            groups = row_hashes(self._compared(inputs))
        return Chunk(
            dense=np.empty((len(table), 0)),
            sparse=None,
            y=self.classes.indices(roles.labels(table)),
            weight=roles.weights(table),
            key=table.origin.key,
            group=groups,
            time=roles.times(table),
            copies=self.has_copies,
        )

    def encode(self, rows: LabelledBatch, bare_chunk: Chunk | None = None) -> Chunk:
        """Featurize the rows. A `bare_chunk` of the same rows lends its key, groups and times."""
        dense, entries = self.featurizer.encode(rows.inputs)
        matrix = None if entries is None else as_matrix(entries, self.featurizer.sparse_width)
        if bare_chunk is None:
            return Chunk(_compact(dense), matrix, rows.y, rows.weight)
        return replace(bare_chunk, dense=_compact(dense), sparse=matrix)

    def with_one_unseen_level(self, table: Table) -> Table:
        """Replace each column's unseen levels with one of them, since looking one up is slow."""
        columns = dict(table.columns)
        for field in self.featurizer.schema.used:
            cells = columns[field.name]
            if isinstance(field, CategoryField) and isinstance(cells, Strings):
                is_unseen = np.array([*map(field.read, cells.levels), MISSING]) == UNSEEN
                codes = np.where(is_unseen[cells.codes], is_unseen.argmax(), cells.codes)
                columns[field.name] = Strings(cells.levels, codes.astype(cells.codes.dtype))
        return replace(table, columns=columns)

    def repeats(self, table: Table) -> RepeatSample | None:
        rows = self.validate(table)
        return RepeatSample.of(self._compared(rows.inputs), rows.y)

    def one_of_each(self, rows: LabelledBatch) -> LabelledBatch:
        """Return the rows with only one copy of each."""
        if not self.has_copies:
            return rows
        kept = np.zeros(len(rows.y), bool)
        kept[np.unique(row_hashes(self._compared(rows.inputs)), return_index=True)[1]] = True
        return LabelledBatch(
            rows.inputs[kept], rows.y[kept], None if rows.weight is None else rows.weight[kept]
        )

    def _compared(self, inputs: ValidatedBatch) -> ValidatedBatch:
        if not self.joined:
            return inputs
        indices = [self.featurizer.schema.offsets[name] for name in self.joined]
        return ValidatedBatch(inputs.numbers[:, indices], complete=False)

    def sample(self, tables: Rows[Table], lengths: Mapping[Key, int], size: int, seed: int) -> LabelledBatch:
        """Draw up to `size` rows at random, in order. `lengths` has each table's number of training rows."""
        by_key = tables.reduce(partial(self._pick, draw_rows(lengths, size, seed)))
        parts = [rows for _, [rows] in sorted(by_key.items())]
        inputs = ValidatedBatch.join([part.inputs for part in parts])
        y = np.concatenate([part.y for part in parts])
        if self.roles.weight is None:
            return LabelledBatch(inputs, y, None)
        return LabelledBatch(inputs, y, np.concatenate([part.weights for part in parts]))

    def _pick(self, drawn: Mapping[Key, Array], table: Table) -> dict[Key, list[LabelledBatch]]:
        if not len(drawn[table.origin.key]):
            return {}
        return {table.origin.key: [self._validate(drawn_rows(drawn, self.roles.training_rows(table)))]}

    def _validate(self, table: Table) -> LabelledBatch:
        schema = self.featurizer.schema
        # An ignored column is left out, so that it is all zeros and its weights stay exactly zero.
        columns = {field.name: table.columns[field.name] for field in schema.used}
        if schema.is_picture:  # the table holds it decoded
            inputs = ValidatedBatch(np.asarray(columns[IMAGE]), complete=True)
        else:
            with table.origin.locating():
                inputs = schema.validate(columns, warns=False)
        inputs.embedded = table.embedded
        return LabelledBatch(
            inputs, self.classes.indices(self.roles.labels(table)), self.roles.weights(table)
        )


def length_by_key(table: Table) -> dict[Key, int]:
    return {table.origin.key: len(table)}


def drawn_rows(drawn: Mapping[Key, Array], table: Table) -> Table:
    """Return the table's rows that `draw_rows` has drawn."""
    mask = np.zeros(len(table), bool)
    mask[drawn[table.origin.key]] = True
    return table.where(mask)


def as_matrix(entries: Sparse, width: int) -> Any:
    """Return a SciPy CSR matrix, without the zeros that a row on a knot has for the next knot."""
    has_zeros = not entries.values.all()
    starts = entries.indptr.astype(entries.indices.dtype)
    matrix = sparse.csr_array(
        (entries.values, entries.indices, starts), (len(entries), width), copy=has_zeros
    )
    if has_zeros:
        matrix.eliminate_zeros()
    return matrix


def text_terms(featurizer: Featurizer) -> list[TextTerms]:
    """Describe the featurizer's text columns as the solver takes them."""
    return [
        TextTerms(start, as_matrix(text.word_ngrams(), len(text.column.ngrams)))
        for start, text in featurizer.texts
    ]


def split_for_cores(cores: int, rows: int, classes: int, chunk: Chunk) -> list[Chunk]:
    """Split a chunk that holds a large share of all the `rows`, so that a pass uses every core."""
    return chunk.split(classes, min(cores, max(1, math.ceil(2 * cores * len(chunk) / rows))))


def _compact(dense: Array) -> Array:
    """Return the same numbers in the smallest type that holds them exactly."""
    with np.errstate(invalid="ignore"):
        for dtype in (np.uint8, np.int16, np.float32):
            if np.dtype(dtype).itemsize >= dense.itemsize:
                break
            if not (dense[:16].astype(dtype) == dense[:16]).all():  # a quick look first
                continue
            small = dense.astype(dtype)
            if (small == dense).all():
                return small
    return dense
