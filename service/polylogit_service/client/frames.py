"""A data frame's rows, under the names of a served model's columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from polylogit.data import cells
from polylogit.data.formats import numbered
from polylogit.data.options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError, RowError, quoted
from polylogit.features.batch import match_names
from polylogit.features.names import alternatives
from polylogit.table import NO_NUMBER
from polylogit_service.client.rows import Rows


def frame_rows(frame: Any, features: list[dict[str, Any]], *, as_array: bool) -> Rows:
    """Records of the columns that the model uses or, with `as_array` and only numbers, their matrix."""
    source = open_source(frame, ReadOptions())
    chunks = [chunk.columns for part in source.parts for chunk in part()]
    if not chunks:
        return []
    columns = {
        name: _as_kind(pa.concat_arrays([chunk[own] for chunk in chunks]), own, kind)
        for name, (own, kind) in _match(source.names, features).items()
    }
    is_matrix = all(feature["kind"] == "numeric" for feature in features)
    if as_array and is_matrix and all(cells.is_number(column.type) for column in columns.values()):
        arrays = {name: np.asarray(column) for name, column in columns.items()}
        unused = np.zeros(len(next(iter(arrays.values()))), np.uint8)
        return np.column_stack([arrays.get(feature["name"], unused) for feature in features])
    values = [_values(column) for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _match(given: list[str], features: list[dict[str, Any]]) -> dict[str, tuple[str, str]]:
    """For each column that the model uses, the frame's column and the kind of its values."""
    if features[0]["kind"] == "indexed":
        return {name: (name, "numeric") for name in given if name.isdecimal()}
    names = [feature["name"] for feature in features]
    # A model whose training data had no header takes the columns in order.
    unnamed = set(names) <= set(numbered(2 * len(names) + 1)) and set(names).isdisjoint(
        map(str.casefold, given)
    )
    own = dict(zip(names if unnamed and len(given) == len(names) else given, given, strict=True))
    used = [feature for feature in features if not feature["ignored"]]
    try:
        found = match_names([feature["name"] for feature in used], (), own)
    except RowError as error:
        hint = alternatives(error.column or "", [name for name in given if name not in names] or given)
        raise DataError(
            f"The model needs a column {quoted(error.column)}, and the frame has none. {hint}"
        ) from None
    return {each["name"]: (own[key], each["kind"]) for each, key in zip(used, found, strict=True)}


def _as_kind(column: pa.Array, name: str, kind: str) -> pa.Array:
    if kind in ("categorical", "text"):
        return cells.as_text(column)
    if kind == "numeric" and not cells.is_number(column.type):
        text = cells.without(cells.as_text(column), NO_NUMBER)
        numbers = cells.numbers(text, ".")
        if (stray := np.asarray(text.is_valid()) & np.isnan(numbers)).any():
            row = int(stray.argmax())
            raise RowError(row, name, f"expected a number, got {quoted(text[row].as_py())}")
        return pa.array(numbers)
    return column


def _values(column: pa.Array) -> Any:
    return cells.typed_dates(column).tolist() if cells.is_date(column.type) else column.to_pylist()
