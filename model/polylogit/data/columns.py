"""Raw chunks as typed tables: one pass to settle how each column is read, then a pure map."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from polylogit.data import cells
from polylogit.data.evidence import CellType, Evidence, Reading, decide, gather
from polylogit.data.source import Chunk, Source
from polylogit.errors import DataError, quoted
from polylogit.rows import Rows
from polylogit.table import NO_NUMBER, NO_STRING, Array, Sparse, Strings, Table, Values

__all__ = ["CellType", "read_tables", "table_reader"]


def read_tables(
    raw: Rows[Chunk],
    source: Source,
    wanted: Mapping[str, CellType | None],
    formats: Mapping[str, str] | None = None,
) -> Rows[Table]:
    """The `wanted` columns, each as the type given or, for None, as the whole input suggests.

    A cell that does not fit its column's type is a DataError when its chunk is read. `formats`
    are a model's date forms and decimal marks, and settle what the input leaves open. An input with no
    rows gives no tables.
    """
    return raw.map(table_reader(raw, source, wanted, formats))


def table_reader(
    raw: Rows[Chunk],
    source: Source,
    wanted: Mapping[str, CellType | None],
    formats: Mapping[str, str] | None = None,
) -> Callable[[Chunk], Table]:
    """The function that `read_tables` applies to each chunk."""
    unsettled = [name for name, kind in wanted.items() if kind not in ("string", "verbatim")]
    evidence = dict.fromkeys(wanted, Evidence())
    if unsettled:
        evidence.update(raw.reduce(partial(_gather, unsettled)) or {})
    readings = decide(evidence, wanted, source.options, source.delimiter, formats or {})
    return partial(_table, readings, {name for name, kind in wanted.items() if kind is None})


def _gather(names: list[str], chunk: Chunk) -> dict[str, Evidence]:
    return {name: gather(chunk.columns[name]) for name in names}


def _table(readings: Mapping[str, Reading], guessed: Collection[str], chunk: Chunk) -> Table:
    columns = {name: _values(chunk, name, reading, name in guessed) for name, reading in readings.items()}
    formats = {name: how.form if how.kind == "date" else how.decimal for name, how in readings.items()}
    return Table(columns, chunk.origin, formats)


def _values(chunk: Chunk, name: str, reading: Reading, guessed: bool) -> Values:
    column = chunk.columns[name]
    if guessed and cells.is_sparse(column.type):
        indptr = np.asarray(column.offsets)
        entries = slice(indptr[0], indptr[-1])
        return Sparse(indptr - indptr[0], np.asarray(column.keys[entries]), np.asarray(column.items[entries]))
    if reading.kind in ("string", "verbatim"):
        missing = NO_STRING if reading.kind == "string" else frozenset({""})
        encoded = cells.without(cells.as_text(column), missing).dictionary_encode()
        return Strings(encoded.dictionary.to_pylist(), np.asarray(encoded.indices.fill_null(-1)))
    values, stray = _parse(column, reading)
    if stray.any():
        row = int(stray.argmax())
        value = cells.as_text(column[row : row + 1])[0].as_py()
        raise DataError(f"{chunk.origin.place(row, name)}: {_problem(value, reading, guessed)}")
    return values


def _parse(column: pa.Array, reading: Reading) -> tuple[Array, Array]:
    """The column's values, and which of its cells are neither a value nor missing."""
    if reading.kind == "number" and cells.is_number(column.type):
        values = np.asarray(column)
        return values, np.isinf(values)
    if reading.kind == "date" and cells.is_date(column.type):
        return cells.typed_dates(column), np.zeros(0, bool)
    if not (reading.kind == "vector" and cells.is_vector(column.type)):
        column = cells.without(cells.as_text(column), NO_NUMBER)
    if reading.kind == "number":
        values = cells.numbers(column, reading.decimal)
    elif reading.kind == "date":
        values = cells.dates(column, reading.form)
    else:
        values = cells.vectors(column, reading.size)
    finite = np.isfinite(values).reshape(len(values), -1)
    return values, np.asarray(column.is_valid()) & ~(finite.all(axis=1) & finite.any(axis=1))


def _problem(value: str, reading: Reading, guessed: bool) -> str:
    expected = {
        "number": "a finite number" + (" with a decimal comma" if reading.decimal == "," else ""),
        "date": f"a date of the form {reading.form}",
        "vector": f"a list of {reading.size or 'some'} finite numbers",
    }[reading.kind]
    other = ", or name the column with --categorical, --text or --drop" if guessed else ""
    return f"{quoted(value)} is not {expected}. Correct the cell or leave it empty{other}."
