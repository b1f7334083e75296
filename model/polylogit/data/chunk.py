"""Rows as a format gives them, before their columns are typed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from polylogit.data.stack import Stack, stacks
from polylogit.table import Origin


@dataclass(frozen=True)
class RawChunk:
    """Some rows, as typed Arrow columns or trimmed text."""

    columns: Mapping[str, pa.Array]
    origin: Origin

    def __len__(self) -> int:
        return len(self.origin.places)

    def without(self, rows: Sequence[int]) -> "RawChunk":
        kept = np.delete(np.arange(len(self)), rows)
        return RawChunk({name: column.take(kept) for name, column in self.columns.items()}, self.origin[kept])

    def __reduce__(self) -> tuple[Any, ...]:
        text = [stack.with_cells(_own(stack.cells)) for stack in stacks(self.columns)]
        typed = {name: _own(c) for name, c in self.columns.items() if not pa.types.is_string(c.type)}
        return _unpickled, (list(self.columns), text, typed, self.origin)


def _unpickled(names: list[str], text: list[Stack], typed: dict[str, pa.Array], origin: Origin) -> RawChunk:
    columns = dict(typed)
    for stack in text:
        columns.update(stack.columns())
    return RawChunk({name: columns[name] for name in names}, origin)


def _own(column: pa.Array) -> pa.Array:
    """Arrow would pickle the whole of the array that a column is a slice of."""
    return pa.concat_arrays([column]) if column.get_total_buffer_size() > 1.1 * column.nbytes else column


Part = Callable[[], Iterable[RawChunk]]
