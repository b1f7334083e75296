"""What Parquet, Feather and data frames share: columns that come with Arrow's types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data.cells import is_text, is_vector
from polylogit.data.formats import Block, Content, column_names, pandas_types
from polylogit.data.limits import check_width, chunk_rows
from polylogit.errors import DataError

_SPARK_VECTOR = ["type", "size", "indices", "values"]


def content(origin: str, schema: pa.Schema, parts: Sequence[Callable[[], Iterable[Block]]]) -> Content:
    """A file that pandas wrote records which columns were the frame's index, and which were categories."""
    names = column_names(schema.names, origin)
    pandas: dict[str, Any] = {}
    with suppress(ValueError):  # the columns can be read without it
        pandas = schema.pandas_metadata or {}
    described = pandas.get("columns", ())
    categories = [each.get("field_name") for each in described if each.get("pandas_type") == "categorical"]
    categorical = {
        name: _holds_text(field.type)
        for name, field in zip(names, schema, strict=True)
        if name and (pa.types.is_dictionary(field.type) or field.name in categories)
    }
    return Content(
        origin,
        names,
        parts,
        header=schema.names,
        typed=True,
        categorical=[name for name, holds_text in categorical.items() if not holds_text],
        strings=[name for name, holds_text in categorical.items() if holds_text],
        index=[name for name in pandas.get("index_columns", ()) if name in names],
    )


def _holds_text(kind: pa.DataType) -> bool:
    values = kind.value_type if pa.types.is_dictionary(kind) else kind
    return is_text(values)


def blocks(
    origin: str, schema: pa.Schema, batches: Iterable[Sequence[pa.Array]], row: int = 1
) -> Iterator[Block]:
    """The batches' columns as blocks, whose rows are counted from `row`."""
    fields = list(schema)
    for batch in batches:
        columns = list(map(pandas_types.shown, fields, batch))
        count = len(columns[0]) if columns else 0
        vectors = [place for place, column in enumerate(columns) if _is_spark_vector(column.type)]
        # A sparse vector is written out in full, so fewer of them fit in a block.
        width = sum(pc.max(columns[place].field("size")).as_py() or 0 for place in vectors)
        check_width(width, f"A vector of {origin}")
        step = chunk_rows(8 * width) if vectors else max(count, 1)
        for start in range(0, count, step):
            some = [column.slice(start, step) for column in columns] if step < count else list(columns)
            for place in vectors:
                some[place] = _spark_lists(origin, some[place])
            yield Block(some, range(row + start, row + start + len(some[0])))
        row += count


def _is_spark_vector(kind: pa.DataType) -> bool:
    if not (pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR):
        return False
    return is_vector(kind.field("values").type)


def _spark_lists(origin: str, column: pa.Array) -> pa.Array:
    """Spark ML's vectors as lists. A dense one has only `values`, a sparse one `size` and `indices` too."""
    _, sizes, indices, values = column.flatten()
    if sizes.null_count == len(sizes):
        return values
    lengths = np.asarray(
        pc.coalesce(sizes.cast(pa.int32()), pc.list_value_length(values), 0).cast(pa.int32())
    )
    offsets = np.append(0, lengths.cumsum())
    rows = np.asarray(pc.list_parent_indices(values))
    places = np.arange(len(rows)) - rows.searchsorted(rows)
    is_sparse = np.asarray(sizes.is_valid())[rows]
    stated = np.asarray(indices.flatten())
    if len(stated) != is_sparse.sum() or ((stated < 0) | (stated >= lengths[rows[is_sparse]])).any():
        raise DataError(f"{origin} has a sparse vector whose indices do not fit its size or its values.")
    places[is_sparse] = stated
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + places] = np.asarray(values.flatten())
    return pa.ListArray.from_arrays(offsets.astype(np.int32), dense, mask=values.is_null())
