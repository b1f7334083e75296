"""Raw chunks as typed tables: one pass to settle how each column is read, then a pure map."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial, reduce
from itertools import compress

import numpy as np
import pyarrow as pa

from polylogit.data import cells
from polylogit.data.evidence import Evidence, Reading, decide, gather, leaves_mark_open
from polylogit.data.provisional import ProvisionalReader
from polylogit.data.source import Chunk, Source
from polylogit.data.stack import stacks
from polylogit.errors import DataError, quoted
from polylogit.merging import merge
from polylogit.rows import Rows
from polylogit.rows.local import LocalRows
from polylogit.schema.fields import Field
from polylogit.table import NO_NUMBER, NO_STRING, Array, CellType, Sparse, Table, Values


def read_tables(
    raw: Rows[Chunk],
    source: Source,
    wanted: Mapping[str, CellType | None],
    fields: Mapping[str, Field] | None = None,
) -> Rows[Table]:
    """The `wanted` columns, each as the type given or, for None, as the whole input suggests.

    A cell that does not fit its column's type is a DataError when its chunk is read. A model's `fields`
    have its vectors' sizes, and date forms and decimal marks that settle what the input leaves open. With
    them, the first pass is put off until a cell needs it, and the tables' own `formats` may be provisional.
    An input with no rows gives no tables.
    """
    return raw.map(table_reader(raw, source, wanted, fields))


def table_reader(
    raw: Rows[Chunk],
    source: Source,
    wanted: Mapping[str, CellType | None],
    fields: Mapping[str, Field] | None = None,
) -> Callable[[Chunk], Table]:
    """The function that `read_tables` applies to each chunk."""
    read = partial(_table, {name for name, kind in wanted.items() if kind is None})
    unsettled = [name for name, kind in wanted.items() if kind not in ("string", "verbatim")]
    gather_chunk = partial(_gather, unsettled)

    def decided(found: Mapping[str, Evidence] | None) -> dict[str, Reading]:
        evidence = dict.fromkeys(wanted, Evidence()) | dict(found or {})
        return decide(evidence, wanted, source.options, source.delimiter, fields or {})

    if not unsettled:
        return partial(read, decided(None))
    # A model knows its columns' kinds, so the evidence can only be needed for decimal marks and date forms.
    for_model = fields is not None and all(wanted[name] in ("number", "date") for name in unsettled)
    if not (for_model and isinstance(raw, LocalRows)):  # a worker cannot start a pass of its own
        return partial(read, decided(raw.reduce(gather_chunk)))
    unmarked = [name for name in unsettled if wanted[name] == "number" and not source.options.decimal]
    return ProvisionalReader(
        raw,
        read,
        assumed=decided(None),
        is_open=lambda chunk: leaves_mark_open(_selected(unmarked, chunk)),
        settle=lambda: decided(reduce(merge, map(gather_chunk, raw.serially()), None)),
    )


def _selected(names: Iterable[str], chunk: Chunk) -> dict[str, pa.Array]:
    return {name: chunk.columns[name] for name in names}


def _gather(names: list[str], chunk: Chunk) -> dict[str, Evidence]:
    return gather(_selected(names, chunk))


def _table(guessed: Collection[str], readings: Mapping[str, Reading], chunk: Chunk) -> Table:
    numbers = dict(_written_numbers(readings, chunk))
    columns = {
        name: numbers[name] if name in numbers else _values(chunk, name, reading, name in guessed)
        for name, reading in readings.items()
    }
    formats = {name: how.form if how.kind == "date" else how.decimal for name, how in readings.items()}
    return Table(columns, chunk.origin, formats)


def _written_numbers(readings: Mapping[str, Reading], chunk: Chunk) -> Iterator[tuple[str, Array]]:
    """The columns of numbers as text, many at a time. One with a stray cell is left out, to be refused."""
    for mark in ".,":
        names = [name for name, how in readings.items() if how.kind == "number" and how.decimal == mark]
        for stack in stacks(_selected(names, chunk)):
            values, stray = _parse(stack.cells, Reading("number", mark))
            shape = (len(stack.names), len(chunk))
            faultless = np.asarray(~stray.reshape(shape).any(axis=1))
            yield from compress(zip(stack.names, values.reshape(shape), strict=True), faultless)


def _values(chunk: Chunk, name: str, reading: Reading, guessed: bool) -> Values:
    column = chunk.columns[name]
    if guessed and cells.is_sparse(column.type):
        indptr = np.asarray(column.offsets)
        entries = slice(indptr[0], indptr[-1])
        return Sparse(indptr - indptr[0], np.asarray(column.keys[entries]), np.asarray(column.items[entries]))
    if reading.kind in ("string", "verbatim"):
        missing = NO_STRING if reading.kind == "string" else frozenset({""})
        return cells.strings(cells.as_text(column), missing)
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
    if reading.kind == "number" and reading.decimal == "." and pa.types.is_string(column.type):
        plain = cells.plain_numbers(column)
        if plain is not None and np.isfinite(plain).all():  # so no cell can be a word for a missing one
            return plain, np.zeros(len(plain), bool)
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
