"""JSON objects as rows. The columns are the keys of all the objects, in order of appearance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from polylogit.data import limits
from polylogit.data.arrow_cells import from_python
from polylogit.data.formats import ArrowBlock, log_scan
from polylogit.errors import DataError, listed

Records: TypeAlias = Mapping[int, dict[str, Any]]  # by the number of each one's line or place


def keys_of(batches: Iterable[Records], origin: str, hint: Sequence[str]) -> list[str]:
    union: dict[str, Any] = {}
    count = 0
    for records in batches:
        for record in records.values():
            union.update(record)
        count += len(records)
        limits.check_width(len(union), origin)
    if union.keys() >= log_scan.FIELDS:
        raise DataError(f"{origin} is a prediction log in another layout. Give it one object a line: jq -c.")
    if count == 1:
        _refuse_whole_table(union, origin, hint)
    return list(union)


def blocks(keys: list[str], records: Records) -> Iterator[ArrowBlock]:
    step = limits.chunk_rows(8 * len(keys))
    places = np.array(list(records))
    rows = list(records.values())
    for at in range(0, len(rows), step):
        some = rows[at : at + step]
        yield ArrowBlock(
            [from_python([row.get(key) for row in some]) for key in keys], places[at : at + step]
        )


def _refuse_whole_table(record: dict[str, Any], origin: str, hint: Sequence[str]) -> None:
    """A file's only object may hold all the rows, and not be one."""
    tables = [key for key, value in record.items() if _holds_cells(value)]
    if tables and not any(key in hint for key in record if key not in tables):
        raise DataError(
            f"{origin} is one JSON object with a whole table inside it, under {listed(tables, 3)}. Save it "
            "with an object for each row: in pandas, to_json(path, orient='records')."
        )


def _holds_cells(value: Any) -> bool:
    """Whether this is more than one cell. A list of numbers is one: a vector."""
    if isinstance(value, list):
        return not all(isinstance(item, int | float) for item in value)
    return isinstance(value, dict)
