import numpy as np
import pytest

from polylogit.data.column_formats import choose_formats
from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.parsing import read_table
from polylogit.data.read_options import ReadOptions
from polylogit.rows.local import LocalRows
from polylogit.values.table import Sparse, Strings


def plain(values):
    """A column as Python values, with None for a missing one."""
    if isinstance(values, Strings):
        return values.tolist()
    if isinstance(values, Sparse):
        spans = map(slice, values.indptr[:-1], values.indptr[1:])
        return [dict(zip(values.indices[s].tolist(), values.values[s].tolist(), strict=True)) for s in spans]
    missing = np.isnan(values).reshape(len(values), -1).all(axis=1)
    return [None if absent else value for value, absent in zip(values.tolist(), missing, strict=True)]


def read_tables(source, wanted):
    """As training reads them."""
    raw = LocalRows(source.parts)
    fields = {name: each.field for name, each in choose_formats(raw, source, wanted).items()}
    inferred = {name for name, kind in wanted.items() if kind is None}
    return [read_table(fields, inferred, chunk) for chunk in raw]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Read an input to lists by column. Bytes, and text of several lines, are a file's content."""
    path = tmp_path_factory.mktemp("read") / "input"

    def run(data, types=None, *, labels=None, hint=(), **options):
        if isinstance(data, bytes) or (isinstance(data, str) and "\n" in data):
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            data = path
        source = open_labelled(data, ReadOptions(**options), labels, Expected(hint))
        wanted = dict.fromkeys(source.names) | (types or {})
        columns = {name: [] for name in wanted}
        for table in read_tables(source, wanted):
            for name, values in table.columns.items():
                columns[name] += plain(values)
        return columns

    return run


@pytest.fixture(scope="session")
def column(read):
    """Read these cells as the column `x` of a file."""

    def run(cells, kind=None, delimiter=";", **options):
        escaped = (cell.replace('"', '""') for cell in cells)
        text = f"x{delimiter}y\n" + "".join(f'"{cell}"{delimiter}a\n' for cell in escaped)
        return read(text, {"x": kind}, header=True, **options)["x"]

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a file of a few kilobytes span many chunks."""
    monkeypatch.setattr("polylogit.data.limits.CHUNK_BYTES", 256)
    monkeypatch.setattr("polylogit.data.limits.MIN_CHUNK_ROWS", 2)
