"""Puts the training rows' texts through a pretrained encoder once. Their tables then hold the vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Self

import numpy as np

from polylogit.artifact.embedder import TextEmbedder
from polylogit.errors import PolylogitWarning, quoted
from polylogit.rows import PassProgress, Rows, progress_bar
from polylogit.values.table import Array, Strings, Table

# Some numbers of an encoder are always about 1e-30. As zeros they get no weight, and float32 will do.
NEGLIGIBLE = 1e-7


def embed_tables(
    tables: Rows[Table], names: Sequence[str], embedder: TextEmbedder, row_progress: "RowProgress"
) -> Rows[Table]:
    """Return tables with the vectors of the text columns in `names`. This consumes the old tables."""
    return tables.map(partial(_embed, embedder, names, row_progress)).persist(row_progress.show_parts)


class RowProgress:
    """Shows how many of the `rows` are done. Any thread may advance it."""

    def __init__(
        self, rows: int = 1, progress: Callable[[str], None] = lambda _: None, title: str = ""
    ) -> None:
        self._title = title or f"embedding {rows:,} rows"
        self._rows = rows
        self._progress = progress
        self._done = 0.0
        self._lock = Lock()
        self._show(0)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A cluster's workers get a copy that shows nothing. Their finished parts are counted instead."""
        return type(self), ()

    def advance(self, rows: float) -> None:
        with self._lock:
            self._done += rows
            self._show(self._done / self._rows)

    def show_parts(self, done: PassProgress) -> None:
        if done.parts:
            self._show(done.so_far / done.parts)

    def _show(self, share: float) -> None:
        self._progress(f"{self._title} {progress_bar(share)}")


def truncation_warnings(
    tables: Rows[Table], names: Sequence[str], max_tokens: int, rows: int
) -> list[PolylogitWarning]:
    """Warn of each column that has texts longer than the encoder reads."""
    counts = tables.reduce(_count_truncated).tolist()
    return [
        PolylogitWarning(
            f"Column {quoted(name)} is longer than the encoder's limit of {max_tokens:,} tokens "
            f"in {count:,} of {rows:,} rows. Only the start of those texts is read.",
            code="text_cut",
            column=name,
        )
        for name, count in zip(names, counts, strict=True)
        if count
    ]


def _embed(embedder: TextEmbedder, names: Sequence[str], row_progress: RowProgress, table: Table) -> Table:
    texts = [_texts(table, name) for name in names]
    embedded = embedder.embed(texts, lambda share: row_progress.advance(share * len(table)))
    return with_vectors(table, embedded)


def with_vectors(table: Table, embedded: Array) -> Table:
    vectors = embedded["vector"]
    vectors[np.abs(vectors) < NEGLIGIBLE] = 0
    return replace(table, embedded=embedded)


def _texts(table: Table, name: str) -> list[str]:
    cells = table.columns[name]
    assert isinstance(cells, Strings)
    return [text or "" for text in cells.tolist()]


def _count_truncated(table: Table) -> Array:
    assert table.embedded is not None
    counts: Array = table.embedded["is_cut"].sum(axis=0)
    return counts
