"""Arrow's own files: Feather, and the stream that Hugging Face's datasets are saved as."""

from collections.abc import Iterator
from functools import partial
from typing import IO

import pyarrow as pa

from polylogit.data.file import File
from polylogit.data.formats import Block, Content, arrow
from polylogit.data.limits import chunk_rows

_STREAM = b"\xff\xff\xff\xff"
MAGIC = (b"ARROW1\0\0", _STREAM)


def open_file(file: File) -> Content:
    with file.binary() as stream:
        schema, _ = _open(stream)
    return arrow.content(file.name, schema, [partial(_blocks, file)])


def _open(stream: IO[bytes]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    is_stream = stream.read(len(_STREAM)) == _STREAM
    stream.seek(0)
    if is_stream:
        reader = pa.ipc.open_stream(stream)
        return reader.schema, iter(reader)
    reader = pa.ipc.open_file(stream)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))


def _blocks(file: File) -> Iterator[Block]:
    with file.binary() as stream:
        schema, batches = _open(stream)
        yield from arrow.blocks(file.name, schema, _columns(batches))


def _columns(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.Array]]:
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would end the process
        step = chunk_rows(batch.nbytes / max(len(batch), 1))
        for start in range(0, len(batch), step):
            yield batch.slice(start, step).columns
