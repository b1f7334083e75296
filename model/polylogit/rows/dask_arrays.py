"""Dask arrays as rows: on the cluster of the current Dask client or, without one, on this machine."""

import threading
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import get_client

from polylogit.errors import DataError
from polylogit.rows import C, Rows
from polylogit.rows.cache import CachedChunk, CachedStage
from polylogit.rows.cluster import DaskBackend
from polylogit.rows.local import LocalBackend, LocalRows
from polylogit.rows.partitions import Partition, PartitionedRows


def dask_rows(make_chunk: Callable[..., C], X: Any, **others: Any) -> Rows[C]:
    """Compute `make_chunk(index, X's block, *the same rows of the others)` once for each block of rows."""
    X = _with_known_lengths(X)
    if X.ndim != 2:
        raise DataError(f"X must have rows and columns, and it has shape {X.shape}")
    lengths = X.chunks[0]
    blocks_by_array = [_delayed_blocks(name, array, lengths) for name, array in {"X": X, **others}.items()]
    blocks = []
    for index, arrays in enumerate(zip(*blocks_by_array, strict=True)):
        if lengths[index]:
            blocks.append((index, *arrays))
    if not blocks:
        raise DataError("there is nothing to train on: X has no rows", code="no_rows")
    client = _current_client()
    if client is None:
        return _compute_locally(make_chunk, blocks)
    partitions = client.compute([dask.delayed(_make_partition)(make_chunk, *block) for block in blocks])
    return PartitionedRows(DaskBackend(client), partitions, is_persisted=True)


def _current_client() -> Any:
    try:
        return get_client()
    except ValueError:
        return None


def _with_known_lengths(array: Any) -> Any:
    """Convert an array or a frame to a Dask array whose blocks have known lengths."""
    if hasattr(array, "to_dask_array"):
        return _from_frame(array)
    if not isinstance(array, da.Array):
        return da.from_array(np.asarray(array), chunks=-1, name=False)
    if np.isnan(array.shape).any():
        return array.copy().compute_chunk_sizes()
    return array


def _from_frame(frame: Any) -> Any:
    # Dask's own conversion miscounts Parquet files that it joins, and makes objects of nullable integers.
    empty = np.asarray(frame._meta)
    parts = [dask.delayed(np.asarray)(part) for part in frame.to_delayed()]
    shapes = dask.compute(*(part.shape for part in parts))
    arrays = [da.from_delayed(part, shape, meta=empty) for part, shape in zip(parts, shapes, strict=True)]
    return da.concatenate(arrays)


def _delayed_blocks(name: str, array: Any, lengths: tuple[int, ...]) -> list[Any]:
    """Cut an array into blocks with these numbers of rows."""
    if array is None:
        return [None] * len(lengths)
    array = _with_known_lengths(array)
    if array.shape[:1] != (sum(lengths),):
        raise DataError(
            f"{name} has shape {array.shape}, but must have one row for each of X's {sum(lengths):,}"
        )
    return list(array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel())


def _make_partition(make_chunk: Callable[..., Any], *block: Any) -> Partition:
    return Partition([make_chunk(*block)])


def _compute_locally(make_chunk: Callable[..., C], blocks: list[tuple[Any, ...]]) -> Rows[C]:
    """Compute all blocks in one run of the graph, since they may share steps. They finish in any order."""
    backend = LocalBackend()
    lock = threading.Lock()
    order = []
    stage = CachedStage(backend.cache)

    def keep(index: int, *arrays: Any) -> None:
        chunk = make_chunk(index, *arrays)
        with lock:
            stage.add(chunk)
            order.append(index)

    dask.compute([dask.delayed(keep)(*block) for block in blocks], scheduler="threads")
    stage.sort(order)
    return LocalRows([stage], [CachedChunk.load], backend)
