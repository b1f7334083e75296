"""Python's own values, from JSON, a sheet or a data frame, as a column that keeps their types."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

# A column in which some cells are numbers by their type, whatever decimal mark its text cells have.
# Every cell has its text, and those cells their number too.
MIXED = pa.struct({"as a number": pa.float64(), "as text": pa.string()})
# A column of pictures that are yet to be read. Only a folder gives one, so no string is taken for a path.
PICTURE_FILES = pa.struct({"picture file": pa.binary()})


def mixed(numbers: pa.Array, text: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([numbers, text], fields=list(MIXED))


def spelled(value: Any) -> str:
    """A Python value as a CSV file would hold it."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool() | np.bool_():
            return "true" if value else "false"
        case float():
            whole = value.is_integer() and abs(value) < 2**63
            return "" if math.isnan(value) else str(int(value) if whole else value)
        case bytes():
            return value.decode(errors="backslashreplace")
        case date():
            return value.isoformat().removesuffix("T00:00:00")
        case timedelta():  # as pandas shows it
            clock = (datetime.min + timedelta(0, value.seconds, value.microseconds)).time()
            return f"{value.days} days {'+' * (value.days < 0)}{clock}"
        case list() | tuple() | dict() | np.ndarray():
            return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, default=str)
    return str(value)


def from_python(values: Sequence[Any]) -> pa.Array:
    """Numbers, booleans, lists, moments or durations if they all are, and otherwise text or MIXED."""
    types = set(map(type, values)) - {type(None)}
    with suppress(pa.ArrowException, OverflowError):
        if types <= {int, float} or types <= {timedelta} or types <= {bool, np.bool_}:
            return pa.array(values)
        if types <= {list, tuple, np.ndarray}:
            first = next((cell[0] for cell in values if cell is not None and len(cell)), None)
            return pa.array(values, pa.list_(pa.string() if isinstance(first, str) else pa.float64()))
        if types <= {date, datetime} and not any(getattr(value, "tzinfo", None) for value in values):
            return pa.array(list(map(_moment, values)), pa.timestamp("us"))
    text = pa.array([spelled(value).encode(errors="replace") for value in values], pa.string())
    numeric = {kind for kind in types if issubclass(kind, Real | Decimal)} - {bool, np.timedelta64}
    if not numeric:
        return text
    return mixed(pa.array([_float(v) if type(v) in numeric else None for v in values], pa.float64()), text)


def _moment(value: date | None) -> date | None:
    return datetime.combine(value, time()) if type(value) is date else value


def _float(value: Any) -> float:
    try:
        return float(value)
    except (OverflowError, ValueError):  # it is refused with its place, as any infinite number is
        return math.inf
