"""Data frames: pandas, and anything that speaks the Arrow stream protocol, such as Polars."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from polylogit.data.cells import from_python, is_number
from polylogit.data.formats import Block, Content, column_names
from polylogit.data.limits import chunk_rows

_ORIGIN = "the data frame"


def open_frame(frame: Any) -> Content:
    if hasattr(frame, "iloc"):
        columns = [_from_pandas(series) for _, series in frame.items()]
        table = pa.table(columns, names=list(map(str, frame.columns)))
    else:
        table = pa.table(frame)
    names = column_names(table.column_names, _ORIGIN)
    coded = [
        name
        for name, kind in zip(names, table.schema.types, strict=True)
        if name and pa.types.is_dictionary(kind) and is_number(kind.value_type)
    ]
    return Content(_ORIGIN, names, [partial(_blocks, table)], categorical=coded)


def _from_pandas(series: Any) -> pa.Array:
    if series.dtype == object or series.dtype.kind == "c":
        return from_python(series.astype(object).where(series.notna(), None).tolist())  # of any mix of types
    return pa.array(series.sparse.to_dense() if hasattr(series, "sparse") else series)


def _blocks(table: pa.Table) -> Iterator[Block]:
    step = chunk_rows(table.nbytes / max(len(table), 1))
    for start in range(0, len(table), step):
        rows = table.slice(start, step)
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in rows.columns]
        yield Block(columns, range(start + 1, start + len(rows) + 1))
