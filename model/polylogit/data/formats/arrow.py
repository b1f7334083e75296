"""Inputs that come with Arrow's types: what they all share, and Feather files and data frames.

Feather includes the stream that Hugging Face's datasets are saved as. A data frame is pandas', or anything
that speaks the Arrow stream protocol, such as Polars. Parquet has a module of its own.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.arrow_cells import contiguous, from_python, is_text, is_vector
from polylogit.data.formats import ArrowBlock, Content, column_names
from polylogit.data.input_file import InputFile
from polylogit.data.limits import check_width, chunk_rows
from polylogit.errors import DataError, quoted

_SPARK_VECTOR = ["type", "size", "indices", "values"]


_STREAM_MAGIC = b"\xff\xff\xff\xff"
FEATHER_MAGIC = (b"ARROW1\0\0", _STREAM_MAGIC)
_FRAME_ORIGIN = "the data frame"
_POLARS_OWN_TYPES = ("Int128", "UInt128", "Object")  # which Arrow has not
_EPOCH = datetime(1970, 1, 1)
_WEEKDAYS = ["FRI", "SAT", "SUN", "MON", "TUE", "WED", "THU"]
_WITHIN_A_DAY = {"h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}  # in seconds
_Formatter = Callable[[Any], str]


def typed_content(
    origin: str, schema: pa.Schema, parts: Sequence[Callable[[], Iterable[ArrowBlock]]]
) -> Content:
    """Describe an input by its Arrow schema.

    A file that pandas wrote also records which columns were the frame's index, and which were categories.
    """
    names = column_names(schema.names, origin)
    pandas: dict[str, Any] = {}
    with suppress(ValueError):  # the columns can be read without it
        pandas = schema.pandas_metadata or {}
    described = pandas.get("columns", ())
    categories = [each.get("field_name") for each in described if each.get("pandas_type") == "categorical"]
    categorical = []
    strings = []
    for name, field in zip(names, schema, strict=True):
        is_category = pa.types.is_dictionary(field.type) or field.name in categories
        if not name or not is_category:
            continue
        if _holds_text(field.type):
            strings.append(name)
        else:
            categorical.append(name)
    return Content(
        origin,
        names,
        parts,
        header=schema.names,
        typed=True,
        categorical=categorical,
        strings=strings,
        index=[name for name in pandas.get("index_columns", ()) if name in names],
    )


def _holds_text(kind: pa.DataType) -> bool:
    values = kind.value_type if pa.types.is_dictionary(kind) else kind
    return is_text(values)


def typed_blocks(
    origin: str, schema: pa.Schema, batches: Iterable[Sequence[pa.Array]], row: int = 1
) -> Iterator[ArrowBlock]:
    """Yield the batches' columns as blocks, whose rows are counted from `row`."""
    fields = list(schema)
    for batch in batches:
        columns = list(map(_pandas_extension_as_text, fields, batch))
        count = len(columns[0]) if columns else 0
        vectors = [index for index, column in enumerate(columns) if _is_spark_vector(column.type)]
        # A sparse vector is written out in full, so fewer of them fit in a block.
        width = sum(pc.max(columns[index].field("size")).as_py() or 0 for index in vectors)
        check_width(width, f"A vector of {origin}")
        step = chunk_rows(8 * width) if vectors else max(count, 1)
        for start in range(0, count, step):
            some = [column.slice(start, step) for column in columns] if step < count else list(columns)
            for index in vectors:
                some[index] = _spark_lists(origin, some[index])
            yield ArrowBlock(some, range(row + start, row + start + len(some[0])))
        row += count


def _is_spark_vector(kind: pa.DataType) -> bool:
    if not (pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR):
        return False
    return is_vector(kind.field("values").type)


def _spark_lists(origin: str, column: pa.Array) -> pa.Array:
    """Convert Spark ML's vectors to lists. A dense one has only `values`, and a sparse one the rest too."""
    _, sizes, indices, values = column.flatten()
    if sizes.null_count == len(sizes):
        return values
    lengths = np.asarray(
        pc.coalesce(sizes.cast(pa.int32()), pc.list_value_length(values), 0).cast(pa.int32())
    )
    offsets = np.append(0, lengths.cumsum())
    rows = np.asarray(pc.list_parent_indices(values))
    positions = np.arange(len(rows)) - rows.searchsorted(rows)
    is_sparse = np.asarray(sizes.is_valid())[rows]
    sparse_indices = np.asarray(indices.flatten())
    limits = lengths[rows[is_sparse]]
    if len(sparse_indices) != len(limits) or ((sparse_indices < 0) | (sparse_indices >= limits)).any():
        raise DataError(f"{origin} has a sparse vector whose indices do not fit its size or its values.")
    positions[is_sparse] = sparse_indices
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + positions] = np.asarray(values.flatten())
    return pa.ListArray.from_arrays(offsets.astype(np.int32), dense, mask=values.is_null())


def open_feather(file: InputFile) -> Content:
    with file.binary() as stream:
        schema, _ = _open_ipc(stream)
    return typed_content(file.name, schema, [partial(_feather_blocks, file)])


def _open_ipc(stream: IO[bytes]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    is_stream = stream.read(len(_STREAM_MAGIC)) == _STREAM_MAGIC
    stream.seek(0)
    if is_stream:
        reader = pa.ipc.open_stream(stream)
        return reader.schema, iter(reader)
    reader = pa.ipc.open_file(stream)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))


def _feather_blocks(file: InputFile) -> Iterator[ArrowBlock]:
    with file.binary() as stream:
        schema, batches = _open_ipc(stream)
        yield from typed_blocks(file.name, schema, _feather_columns(batches))


def _feather_columns(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.Array]]:
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would end the process
        step = chunk_rows(batch.nbytes / max(len(batch), 1))
        for start in range(0, len(batch), step):
            yield batch.slice(start, step).columns


def open_frame(frame: Any) -> Content:
    table = arrow_table(frame)
    return typed_content(_FRAME_ORIGIN, table.schema, [partial(_frame_blocks, table)])


def arrow_table(frame: Any) -> pa.Table:
    try:
        return _table(frame)
    except pa.ArrowException as error:
        raise DataError(
            f"Cannot read {_FRAME_ORIGIN}: {error}. Cast that column to numbers or text."
        ) from None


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


def _frame_blocks(table: pa.Table) -> Iterator[ArrowBlock]:
    step = chunk_rows(table.nbytes / max(len(table), 1))
    slices = (table.slice(start, step) for start in range(0, len(table), step))
    batches = (list(map(contiguous, rows.columns)) for rows in slices)
    return typed_blocks(_FRAME_ORIGIN, table.schema, batches)


def _pandas_extension_as_text(field: pa.Field, column: pa.Array) -> pa.Array:
    """Return pandas' periods or intervals as the text that it shows. Any other column is unchanged.

    This reads how pandas stores them, so pandas need not be installed.
    """
    if pa.types.is_dictionary(column.type) and isinstance(column.type.value_type, pa.BaseExtensionType):
        return _pandas_extension_as_text(field.with_type(column.type.value_type), column.dictionary).take(
            column.indices
        )
    if isinstance(column.type, pa.ExtensionType):  # which it is only where pandas has been imported
        name = column.type.extension_name.encode()
        details = column.type.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"")
        details = metadata.get(b"ARROW:extension:metadata", b"")
    if name == b"pandas.period":
        formatter = _period_formatter(field.name, json.loads(details)["freq"])
    elif name == b"pandas.interval":
        formatter = _interval_formatter(json.loads(details)["closed"])
    else:
        return column
    stored = getattr(column, "storage", column).to_pylist()
    return pa.array([None if cell is None else formatter(cell) for cell in stored], pa.string())


def _period_formatter(column: str, frequency: str) -> _Formatter:
    """Return the function that writes a period, which is stored as the count of such periods since 1970."""
    unit, _, anchor = frequency.partition("-")
    if unit in ("Y", "A"):
        return lambda count: str(1970 + count)
    if unit == "Q":
        return lambda count: f"{1970 + count // 4}Q{count % 4 + 1}"
    if unit == "M":
        return lambda count: f"{1970 + count // 12}-{count % 12 + 1:02}"
    if unit == "W":
        first_end = date(1969, 12, 26) + timedelta(_WEEKDAYS.index(anchor))
        return lambda count: _week(first_end + timedelta(weeks=count))
    if unit == "D":
        return lambda count: str(_EPOCH.date() + timedelta(count))
    if seconds := _WITHIN_A_DAY.get(unit):
        precision = "seconds" if seconds == 1 else "minutes"
        return lambda count: (_EPOCH + timedelta(seconds=count * seconds)).isoformat(" ", precision)
    raise DataError(
        f"Column {quoted(column)} holds periods of {quoted(frequency)}. Convert it with .astype(str).",
        column=column,
    )


def _week(last_day: date) -> str:
    return f"{last_day - timedelta(6)}/{last_day}"


def _interval_formatter(closed: str) -> _Formatter:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    return lambda ends: "" if ends["left"] is None else f"{opening}{ends['left']}, {ends['right']}{closing}"
