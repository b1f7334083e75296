"""Parquet files. A part is a run of row groups, so that workers can share one large file."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from polylogit.buckets.reading import ObjectReader, object_reader
from polylogit.data.formats import ArrowBlock, Content, arrow
from polylogit.data.input_file import InputFile
from polylogit.data.limits import CHUNK_BYTES, chunk_rows

MAGIC = b"PAR1"
# Every part reads the file's footer again, so the parts of a large file are larger.
_TARGET_PARTS = 16
_MAX_PART_BYTES = 128 << 20
_COLUMN_BUFFER_BYTES = 1 << 16
# In a bucket, what is held of a part, and what all the columns' buffers hold of a larger one.
_MAX_KEPT_BYTES = 160 << 20
_REMOTE_BUFFER_BYTES = 64 << 20


def open_file(file: InputFile) -> Content:
    import pyarrow.parquet as pq  # only when needed, since it is slow to load

    with file.binary() as stream:
        reader = pq.ParquetFile(stream)
        schema = reader.schema_arrow
        metadata = reader.metadata
    min_part_bytes = min(max(file.size // _TARGET_PARTS, CHUNK_BYTES), _MAX_PART_BYTES)
    parts = []
    first_row = 1
    first_group = 0
    rows = 0
    size = 0
    for group in range(metadata.num_row_groups):
        rows += metadata.row_group(group).num_rows
        size += metadata.row_group(group).total_byte_size
        if rows and (size >= min_part_bytes or group + 1 == metadata.num_row_groups):
            step = chunk_rows(max(size / rows, 4 * len(schema)))  # encoded columns grow as they are read
            parts.append(partial(_blocks, file, range(first_group, group + 1), first_row, step))
            first_row += rows
            first_group = group + 1
            rows = 0
            size = 0
    return arrow.typed_content(file.name, schema, parts)


def _blocks(file: InputFile, groups: range, row: int, step: int) -> Iterator[ArrowBlock]:
    import pyarrow.parquet as pq

    with file.binary() as stream:
        buffer_bytes = _COLUMN_BUFFER_BYTES
        metadata = pq.read_metadata(stream)
        if metadata.num_columns and (remote := object_reader(stream)):
            buffer_bytes = _plan_requests(remote, metadata, groups)
        # With a buffer, pages are read as they are needed, however large a row group is.
        # Spark's INT96 timestamps would wrap around in nanoseconds, which end in the year 2262.
        reader = pq.ParquetFile(
            stream,
            metadata=metadata,
            buffer_size=buffer_bytes,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )
        batches = reader.iter_batches(step, row_groups=list(groups), use_threads=False)
        yield from arrow.typed_blocks(
            file.name, reader.schema_arrow, (batch.columns for batch in batches), row
        )


def _plan_requests(reader: ObjectReader, metadata: Any, groups: range) -> int:
    """Fetch a part from a bucket in one request if it is small enough, and return a column's buffer size.

    Arrow takes the columns in turn, and each jump would otherwise be a request.
    """
    first = metadata.row_group(groups[0]).column(0)
    last = metadata.row_group(groups[-1]).column(metadata.num_columns - 1)
    start = first.dictionary_page_offset or first.data_page_offset
    last_start = last.dictionary_page_offset or last.data_page_offset
    stop = last_start + last.total_compressed_size
    if stop - start > _MAX_KEPT_BYTES:
        return max(_COLUMN_BUFFER_BYTES, int(_REMOTE_BUFFER_BYTES // metadata.num_columns))
    reader.keep(range(start, stop))
    return _COLUMN_BUFFER_BYTES
