"""The training rows' texts, put through a pretrained encoder once. Their tables then carry the vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polylogit.artifact.embedder import Embedder
from polylogit.errors import quoted
from polylogit.fit.chunk import Key
from polylogit.rows import Done, Rows
from polylogit.table import Array, Strings, Table
from polylogit.training.roles import Roles

# A piece is a few seconds' work for a core. So every core has some, and progress shows.
PIECE_CHARACTERS = 50_000
_TEXT_CHARACTERS = 10  # what a text costs however short it is
_BAR = 20


def embed_tables(
    tables: Rows[Table],
    roles: Roles,
    names: Sequence[str],
    embedder: Embedder,
    rows: int,
    progress: Callable[[str], None],
) -> Rows[Table]:
    """The `rows` rows that training sees, in new tables. `names` are the texts. This uses the tables up."""
    pieces = tables.map(roles.counted).persist(cut=partial(_pieces, names))
    progress(_bar(rows, Done(0)))
    return pieces.map(partial(_embed, embedder, names)).persist(lambda done: progress(_bar(rows, done)))


def table_lengths(tables: Rows[Table]) -> dict[Key, int]:
    return tables.reduce(_length)


def cut_warnings(tables: Rows[Table], names: Sequence[str], most_tokens: int, rows: int) -> list[str]:
    counts = tables.reduce(_count_cut).tolist()
    return [
        f"Column {quoted(name)} is longer than the encoder's limit of {most_tokens:,} tokens in {count:,} of "
        f"{rows:,} rows. Only the start of those texts is read."
        for name, count in zip(names, counts, strict=True)
        if count
    ]


def _pieces(names: Sequence[str], table: Table) -> list[Table]:
    sizes = sum(np.fromiter(map(len, _texts(table, name)), np.intp) + _TEXT_CHARACTERS for name in names)
    starts = np.unique(np.cumsum(sizes) // PIECE_CHARACTERS, return_index=True)[1].tolist()
    return list(map(table.run, starts, [*starts[1:], len(table)]))


def _embed(embedder: Embedder, names: Sequence[str], table: Table) -> Table:
    return replace(table, embedded=embedder.embed([_texts(table, name) for name in names]))


def _texts(table: Table, name: str) -> list[str]:
    cells = table.columns[name]
    assert isinstance(cells, Strings)
    return [text or "" for text in cells.tolist()]


def _length(table: Table) -> dict[Key, int]:
    return {table.origin.key: len(table)}


def _count_cut(table: Table) -> Array:
    assert table.embedded is not None
    counts: Array = table.embedded["is_cut"].sum(axis=0)
    return counts


def _bar(rows: int, done: Done) -> str:
    share = done.so_far / (done.parts or rows)
    return f"embedding [{'#' * int(share * _BAR):.<{_BAR}}] {share:.0%}: {done}"
