"""Raw chunks as typed tables: one pass to settle how each column is read, then a pure map."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial, reduce
from itertools import compress

import numpy as np
import pyarrow as pa

from polylogit.data import cells
from polylogit.data.chunk import RawChunk
from polylogit.data.evidence import Evidence, Known, gather, leaves_mark_open
from polylogit.data.objects import MIXED
from polylogit.data.options import ReadOptions
from polylogit.data.provisional import ProvisionalReader
from polylogit.data.readings import decide
from polylogit.data.source import Source
from polylogit.data.stack import stacks
from polylogit.dates import ISO
from polylogit.errors import DataError, quoted
from polylogit.merging import merge
from polylogit.missing import Missing
from polylogit.rows import Rows
from polylogit.rows.local import LocalRows
from polylogit.schema.fields import Field
from polylogit.table import Array, CellType, Reading, Sparse, Table, Values

_STRINGS = ("string", "label", "verbatim")


def read_tables(
    raw: Rows[RawChunk],
    source: Source,
    wanted: Mapping[str, CellType | None],
    fields: Mapping[str, Field] | None = None,
) -> Rows[Table]:
    """The `wanted` columns, each as the type given or, for None, as the whole input suggests.

    A cell that does not fit its column's type is a DataError when its chunk is read. A model's `fields`
    have its vectors' sizes, and date forms and decimal marks that settle what the input leaves open. With
    them, the first pass is put off until a cell needs it, and the tables' own `readings` may be provisional.
    An input with no rows gives no tables.
    """
    return raw.map(table_reader(raw, source, wanted, fields))


def table_reader(
    raw: Rows[RawChunk],
    source: Source,
    wanted: Mapping[str, CellType | None],
    fields: Mapping[str, Field] | None = None,
) -> Callable[[RawChunk], Table]:
    """The function that `read_tables` applies to each chunk."""
    known = _known(wanted, source.options, fields or {})
    read = partial(_table, {name for name, kind in wanted.items() if kind is None}, known.missing)
    unsettled = [name for name, kind in wanted.items() if kind not in _STRINGS]
    gather_chunk = partial(_gather, unsettled, known)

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
        is_open=lambda chunk: leaves_mark_open(_selected(unmarked, chunk), known.missing),
        settle=lambda: decided(reduce(merge, map(gather_chunk, raw.serially()), None)),
    )


def _selected(names: Iterable[str], chunk: RawChunk) -> dict[str, pa.Array]:
    return {name: chunk.columns[name] for name in names}


def _known(wanted: Mapping[str, CellType | None], options: ReadOptions, fields: Mapping[str, Field]) -> Known:
    forms: dict[str, set[str]] = {}
    for name, kind in wanted.items():
        trained = fields[name].format if name in fields else None
        if kind in (None, "date"):
            forms[name] = {form for form in (options.date_format, trained) if form and form != ISO}
    numbers = {name for name, kind in wanted.items() if kind == "number"}
    return Known(Missing.of(options.missing), numbers, forms)


def _gather(names: list[str], known: Known, chunk: RawChunk) -> dict[str, Evidence]:
    return gather(_selected(names, chunk), known)


def _table(
    guessed: Collection[str], missing: Missing, readings: Mapping[str, Reading], chunk: RawChunk
) -> Table:
    numbers = dict(_written_numbers(readings, missing, chunk))
    columns = {
        name: numbers[name] if name in numbers else _values(chunk, name, reading, missing, name in guessed)
        for name, reading in readings.items()
    }
    return Table(columns, chunk.origin, readings)


def _written_numbers(
    readings: Mapping[str, Reading], missing: Missing, chunk: RawChunk
) -> Iterator[tuple[str, Array]]:
    """The columns of numbers as text, many at a time. One with a stray cell is left out, to be refused."""
    bare = {name: how for name, how in readings.items() if how.kind == "number" and not how.unit}
    for mark in ".,":
        names = [name for name, how in bare.items() if how.decimal == mark]
        for stack in stacks(_selected(names, chunk)):
            values, stray = _numbers(stack.cells, Reading("number", mark), missing)
            shape = (len(stack.names), len(chunk))
            faultless = np.asarray(~stray.reshape(shape).any(axis=1))
            yield from compress(zip(stack.names, values.reshape(shape), strict=True), faultless)


def _values(chunk: RawChunk, name: str, reading: Reading, missing: Missing, guessed: bool) -> Values:
    column = chunk.columns[name]
    if guessed and cells.is_sparse(column.type):
        indptr = np.asarray(column.offsets)
        entries = slice(indptr[0], indptr[-1])
        return Sparse(indptr - indptr[0], np.asarray(column.keys[entries]), np.asarray(column.items[entries]))
    if reading.kind == "verbatim":
        return cells.strings(cells.as_text(column), frozenset({""}))
    if reading.kind in _STRINGS:
        words = missing.among_labels if reading.kind == "label" else missing.among_strings
        return cells.strings(cells.as_text(column), words, missing)
    parse = {"number": _numbers, "date": _dates, "vector": _vectors}[reading.kind]
    values, stray = parse(column, reading, missing)
    if stray.any():
        row = int(stray.argmax())
        value = cells.as_text(column[row : row + 1])[0].as_py()
        raise DataError(f"{chunk.origin.place(row, name)}: {_problem(value, reading, guessed)}")
    return values


# Each of these gives the column's values, and which of its cells are neither a value nor missing.


def _numbers(column: pa.Array, reading: Reading, missing: Missing) -> tuple[Array, Array]:
    if cells.is_number(column.type):
        values = np.asarray(column)
        return missing.blanked(values), np.isinf(values)
    if column.type == MIXED:
        typed, is_infinite = _numbers(column.field(0), reading, missing)
        values, stray = _numbers(cells.written(column), reading, missing)
        return np.where(np.isnan(typed), values, typed), stray | is_infinite
    if reading.decimal == "." and not reading.needs_unit and pa.types.is_string(column.type):
        plain = cells.plain_numbers(column)
        if plain is not None and np.isfinite(plain).all():  # so no cell can be a word for a missing one
            return missing.blanked(plain), np.zeros(len(plain), bool)
    text = _present(column, missing)
    values = cells.numbers(text, reading)
    return missing.blanked(values), _strays(text, values)


def _dates(column: pa.Array, reading: Reading, missing: Missing) -> tuple[Array, Array]:
    if cells.is_date(column.type) and not missing.stated:
        return cells.typed_dates(column), np.zeros(0, bool)
    text = _present(column, missing)
    values = cells.dates(text, ISO if cells.is_date(column.type) else reading.form)
    return values, _strays(text, values)


def _vectors(column: pa.Array, reading: Reading, missing: Missing) -> tuple[Array, Array]:
    lists = column if cells.is_vector(column.type) else _present(column, missing)
    values = cells.vectors(lists, reading.size)
    return values, _strays(lists, values)


def _present(column: pa.Array, missing: Missing) -> pa.Array:
    return cells.without(cells.as_text(column), missing.among_numbers)


def _strays(column: pa.Array, values: Array) -> Array:
    finite = np.isfinite(values).reshape(len(values), -1)
    stray: Array = np.asarray(column.is_valid()) & ~(finite.all(axis=1) & finite.any(axis=1))
    return stray


def _problem(value: str, reading: Reading, guessed: bool) -> str:
    unit = f" in {quoted(reading.unit)}" if reading.unit else ""
    expected = {
        "number": f"a finite number{unit}" + (" with a decimal comma" if reading.decimal == "," else ""),
        "date": f"a date of the form {reading.form}",
        "vector": f"a list of {reading.size or 'some'} finite numbers",
    }[reading.kind]
    remedies = ["Correct the cell or leave it empty"]
    if not any(map(str.isdigit, value)):
        remedies.append("give it as --missing")
    elif reading.kind == "date":
        remedies.append("give its --date-format")
    if guessed:
        remedies.append("name the column with --categorical, --text or --drop")
    return f"{quoted(value)} is not {expected}. {', or '.join(remedies)}."
