"""Data frames: pandas, and anything that speaks the Arrow stream protocol, such as Polars."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from polylogit.data.formats import Block, Content, arrow
from polylogit.data.limits import chunk_rows
from polylogit.data.objects import from_python
from polylogit.errors import DataError

_ORIGIN = "the data frame"
_POLARS_OWN_TYPES = ("Int128", "UInt128", "Object")  # which Arrow has not


def open_frame(frame: Any) -> Content:
    table = arrow_table(frame)
    return arrow.content(_ORIGIN, table.schema, [partial(_blocks, table)])


def arrow_table(frame: Any) -> pa.Table:
    try:
        return _table(frame)
    except pa.ArrowException as error:
        raise DataError(f"Cannot read {_ORIGIN}: {error}. Cast that column to numbers or text.") from None


def _table(frame: Any) -> pa.Table:
    if hasattr(frame, "iloc"):
        columns = [_from_pandas(series) for _, series in frame.items()]
        return pa.table(columns, names=list(map(str, frame.columns)))
    if hasattr(frame, "get_columns"):
        return pa.table(list(map(_from_polars, frame.get_columns())), names=frame.columns)
    return pa.table(frame)


def _from_pandas(series: Any) -> pa.Array:
    if series.dtype == object or series.dtype.kind == "c":
        return from_python(series.astype(object).where(series.notna(), None).tolist())  # of any mix of types
    return pa.array(series.sparse.to_dense() if hasattr(series, "sparse") else series)


def _from_polars(series: Any) -> pa.Array:
    if str(series.dtype) in _POLARS_OWN_TYPES:
        return from_python(series.to_list())
    return pa.chunked_array(series)


def _blocks(table: pa.Table) -> Iterator[Block]:
    step = chunk_rows(table.nbytes / max(len(table), 1))
    slices = (table.slice(start, step) for start in range(0, len(table), step))
    return arrow.blocks(_ORIGIN, table.schema, (list(map(_in_one_piece, rows.columns)) for rows in slices))


def _in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
