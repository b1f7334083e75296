"""The rows on which terms are chosen: all of them or, of many, an equal share of each class.

Taking more of one class than of another changes only a softmax regression's intercept. So a rare class keeps
all its rows, and what is learnt from the sample holds for the whole.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from polylogit.fit.chunk import Chunk, Key, draw_rows
from polylogit.fit.folds import NEVER_HELD_OUT, Folds
from polylogit.rows import Rows
from polylogit.schema.bound import Bound
from polylogit.table import Array, Table
from polylogit.training.encoding import Encoding
from polylogit.training.terms.cells import Cells

MAX_ROWS, MIN_ROWS, MAX_CELLS = 50_000, 5_000, 2**23  # fewer rows as they get wider


@dataclass(frozen=True)
class Sample:
    cells: Cells
    linear: Chunk  # their linear terms
    folds: Array  # the fold that holds each row out

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, mask: Array) -> "Sample":
        return Sample(self.cells[mask], self.linear[mask], self.folds[mask])


class Drawn(NamedTuple):
    inputs: Bound
    linear: Chunk
    folds: Array


def draw_sample(tables: Rows[Table], encoding: Encoding, folds: Folds, classes: int, seed: int) -> Drawn:
    counts = tables.reduce(partial(_class_counts, encoding, classes))
    size = min(max(MAX_CELLS // (encoding.encoder.dense_width + classes), MIN_ROWS), MAX_ROWS)
    quota = _quota(sum(counts.values(), np.zeros(classes, np.intp)), size)
    drawn = [
        draw_rows({key: own[label] for key, own in counts.items()}, quota, seed + label)
        for label in range(classes)
    ]
    by_key = tables.reduce(partial(_pick, encoding, folds, drawn))
    parts = [part for _, [part] in sorted(by_key.items())]
    return Drawn(
        Bound.join([part.inputs for part in parts]),
        Chunk.join([part.linear for part in parts]),
        np.concatenate([part.folds for part in parts]),
    )


def _class_counts(encoding: Encoding, classes: int, table: Table) -> dict[Key, Array]:
    return {table.origin.key: np.bincount(encoding.outline(table).y, minlength=classes)}


def _quota(counts: Array, size: int) -> int:
    """The most rows of one class, such that all the classes together give about `size`."""
    counts = np.sort(counts)
    even_shares = (size - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    return int(even_shares.max())


def _pick(
    encoding: Encoding, folds: Folds, drawn: Sequence[Mapping[Key, Array]], table: Table
) -> dict[Key, list[Drawn]]:
    table = encoding.roles.counted(table)
    outline = encoding.outline(table)
    key = table.origin.key
    mask = np.zeros(len(table), bool)
    for label, rows in enumerate(drawn):
        if len(rows[key]):
            mask[np.flatnonzero(outline.y == label)[rows[key]]] = True
    if not mask.any():
        return {}
    held_out = folds.assign(outline) if folds.assign else np.full(len(table), NEVER_HELD_OUT)
    picked = encoding.bind(table.where(mask))
    linear = encoding.encode(picked, outline[mask])
    return {key: [Drawn(picked.inputs, linear, held_out[mask])]}
