"""pandas' periods and intervals as it shows them, and not as it stores them. It need not be there."""

import json
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa

from polylogit.errors import DataError, quoted

_EPOCH = datetime(1970, 1, 1)
_WEEKDAYS = ["FRI", "SAT", "SUN", "MON", "TUE", "WED", "THU"]
_WITHIN_A_DAY = {"h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}  # in seconds

Show = Callable[[Any], str]


def shown(field: pa.Field, column: pa.Array) -> pa.Array:
    """A column of periods or intervals as text. Any other is returned as it is."""
    if pa.types.is_dictionary(column.type) and isinstance(column.type.value_type, pa.BaseExtensionType):
        return shown(field.with_type(column.type.value_type), column.dictionary).take(column.indices)
    if isinstance(column.type, pa.ExtensionType):  # which it is only where pandas has been imported
        name = column.type.extension_name.encode()
        details = column.type.__arrow_ext_serialize__()
    else:
        name = (field.metadata or {}).get(b"ARROW:extension:name", b"")
        details = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    if name == b"pandas.period":
        show = _period(field.name, json.loads(details)["freq"])
    elif name == b"pandas.interval":
        show = _interval(json.loads(details)["closed"])
    else:
        return column
    stored = getattr(column, "storage", column).to_pylist()
    return pa.array([None if cell is None else show(cell) for cell in stored], pa.string())


def _period(column: str, frequency: str) -> Show:
    """A period is stored as the count of such periods since 1970."""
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


def _interval(closed: str) -> Show:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    return lambda ends: "" if ends["left"] is None else f"{opening}{ends['left']}, {ends['right']}{closing}"
