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


def dask_rows(make: Callable[..., C], X: Any, **others: Any) -> Rows[C]:
    """`make(index, X's block, *the same rows of the others)` for each block of rows, computed once."""
    X = _sized(X)
    if X.ndim != 2:
        raise DataError(f"X must have rows and columns, and it has shape {X.shape}")
    lengths = X.chunks[0]
    columns = [_blocks(name, array, lengths) for name, array in {"X": X, **others}.items()]
    blocks = [(index, *block) for index, block in enumerate(zip(*columns, strict=True)) if lengths[index]]
    if not blocks:
        raise DataError("there is nothing to train on: X has no rows", code="no_rows")
    if (client := _current_client()) is None:
        return _here(make, blocks)
    shares = client.compute([dask.delayed(_share)(make, *block) for block in blocks])
    return PartitionedRows(DaskBackend(client), shares, kept=True)


def _current_client() -> Any:
    try:
        return get_client()
    except ValueError:
        return None


def _sized(array: Any) -> Any:
    """A Dask array whose blocks have known lengths."""
    if hasattr(array, "to_dask_array"):
        return _from_frame(array)
    if not isinstance(array, da.Array):
        return da.from_array(np.asarray(array), chunks=-1, name=False)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _from_frame(frame: Any) -> Any:
    """Dask's own conversion miscounts Parquet files that it joins, and makes objects of nullable integers."""
    empty = np.asarray(frame._meta)
    parts = [dask.delayed(np.asarray)(part) for part in frame.to_delayed()]
    shapes = dask.compute(*(part.shape for part in parts))
    return da.concatenate([da.from_delayed(*each, meta=empty) for each in zip(parts, shapes, strict=True)])


def _blocks(name: str, array: Any, lengths: tuple[int, ...]) -> list[Any]:
    if array is None:
        return [None] * len(lengths)
    array = _sized(array)
    if array.shape[:1] != (sum(lengths),):
        raise DataError(
            f"{name} has shape {array.shape}, but must have one row for each of X's {sum(lengths):,}"
        )
    return list(array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel())


def _share(make: Callable[..., Any], *block: Any) -> Partition:
    return Partition([make(*block)])


def _here(make: Callable[..., C], blocks: list[tuple[Any, ...]]) -> Rows[C]:
    """All blocks come from one run of the graph, since they may share steps, and so in any order."""
    backend = LocalBackend()
    lock = threading.Lock()
    order = []
    stage = CachedStage(backend.cache)

    def keep(index: int, *arrays: Any) -> None:
        chunk = make(index, *arrays)
        with lock:
            stage.add(chunk)
            order.append(index)

    dask.compute([dask.delayed(keep)(*block) for block in blocks], scheduler="threads")
    stage.sort(order)
    return LocalRows([stage], [CachedChunk.load], backend)
