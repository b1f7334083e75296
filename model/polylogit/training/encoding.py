"""Tables as the solver's chunks, through the encoder that will serve the model."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from polylogit.features.encoder import Encoder
from polylogit.features.labels import ClassFinder
from polylogit.fit.chunk import Chunk
from polylogit.table import Array, Table
from polylogit.training.roles import Roles


@dataclass(frozen=True)
class Encoding:
    roles: Roles
    encoder: Encoder
    classes: ClassFinder

    def __call__(self, table: Table) -> Chunk:
        table = self.roles.counted(table)
        # An ignored column is left out, so that it is all zeros and its weights stay exactly zero.
        batch = {
            name: table.columns[name] for name in self.encoder.names if name not in self.encoder.optional
        }
        with table.origin.locating():
            (dense, entries), _ = self.encoder.encode(batch)
        matrix = None
        if entries is not None:
            shape = (len(table), self.encoder.sparse_width)
            matrix = sparse.csr_array((entries.values, entries.indices, entries.indptr), shape)
        return Chunk(
            _compact(dense),
            matrix,
            self.classes.places(self.roles.labels(table)),
            self.roles.weights(table),
            table.origin.key,
            self.roles.groups(table),
            self.roles.times(table),
        )


def for_cores(cores: int, rows: int, classes: int, chunk: Chunk) -> list[Chunk]:
    """A chunk that holds a large share of the `rows`, in equal pieces, so that a pass uses every core."""
    return chunk.split(classes, min(cores, max(1, math.ceil(2 * cores * len(chunk) / rows))))


def _compact(dense: Array) -> Array:
    """The same numbers in the smallest type that holds them exactly."""
    with np.errstate(invalid="ignore"):
        for dtype in (np.uint8, np.int16, np.float32):
            if np.dtype(dtype).itemsize >= dense.itemsize:
                break
            if (dense[:16].astype(dtype) == dense[:16]).all() and (
                (small := dense.astype(dtype)) == dense
            ).all():
                return small
    return dense
