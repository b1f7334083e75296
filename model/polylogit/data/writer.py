"""Writes tables as CSV, Parquet or JSON Lines, a chunk at a time."""

import gzip
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.arrow_cells import as_text, text_bytes
from polylogit.errors import PolylogitError
from polylogit.system.files import PathOrUrl, locate, replacing
from polylogit.values.numerals import PLAIN_NUMBER
from polylogit.values.table import Strings, Table, Values

_FORMULA = re.compile(rf"(?!{PLAIN_NUMBER}\Z)[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile('[",;\t\r\n]')  # whichever separator a spreadsheet expects


def write_tables(tables: Iterable[Table], path: PathOrUrl | None) -> None:
    """Write CSV to standard output, or to `path` the format of its extension, whole or not at all."""
    if path is None:
        sys.stdout.flush()
        _write_delimited(",", tables, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    name = locate(path).name.lower()
    extension = Path(name.removesuffix(".gz")).suffix or ".csv"
    if extension not in _WRITERS:
        raise PolylogitError(
            f"Cannot write a {extension} file. End the name with one of {', '.join(_WRITERS)}."
        )
    compress: Callable[..., Any] = nullcontext
    if name.endswith(".gz"):
        compress = partial(gzip.open, mode="wb", compresslevel=6)
    with replacing(path) as temporary, temporary.open("wb") as file, compress(file) as stream:
        _WRITERS[extension](tables, stream)


def _to_arrow(values: Values, escape: Callable[[str], str] = str) -> pa.Array:
    if isinstance(values, Strings):
        levels = pa.array(map(escape, values.levels), pa.string())
        return levels.take(pa.array(values.codes, mask=values.codes < 0))
    return pa.array(values, from_pandas=True)


def _to_arrow_table(table: Table) -> pa.Table:
    return pa.table({name: _to_arrow(values) for name, values in table.columns.items()})


def _csv_cell(text: str) -> str:
    """Escape text as a CSV cell. A leading apostrophe keeps a spreadsheet from running it as a formula."""
    if _FORMULA.match(text):
        text = "'" + text
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _write_delimited(delimiter: str, tables: Iterable[Table], stream: Any) -> None:
    for index, table in enumerate(tables):
        if index == 0:
            stream.write(f"{delimiter.join(map(_csv_cell, table.columns))}\n".encode())
        columns = [as_text(_to_arrow(values, _csv_cell)) for values in table.columns.values()]
        columns[-1] = pc.binary_join_element_wise(columns[-1], "", "\n", null_handling="replace")
        lines = pc.binary_join_element_wise(*columns, delimiter, null_handling="replace")
        stream.write(text_bytes(lines).data)


def _write_parquet(tables: Iterable[Table], stream: Any) -> None:
    import pyarrow.parquet as pq  # only when needed, since it is slow to load

    batches = map(_to_arrow_table, tables)
    first = next(batches, pa.table({}))
    with pq.ParquetWriter(stream, first.schema) as writer:
        writer.write(first)
        for batch in batches:
            writer.write(batch)


def _write_json_lines(tables: Iterable[Table], stream: Any) -> None:
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    for table in tables:
        columns: list[list[Any]] = []
        for values in table.columns.values():
            if isinstance(values, Strings):
                columns.append(values.tolist())
            else:  # NumPy's own scalars keep a float32 as short as it is in a CSV file
                columns.append(list(np.asarray(values)))
        for row in zip(*columns, strict=True):
            stream.write(orjson.dumps(dict(zip(table.columns, row, strict=True)), option=options))


_WRITERS: dict[str, Callable[[Iterable[Table], Any], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".txt": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
