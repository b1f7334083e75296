"""The bodies of a load test, whose rows are drawn from a model's typical values or taken from tables."""

import random
from collections.abc import Iterable, Iterator
from itertools import accumulate, cycle, islice
from typing import Any

import numpy as np
import orjson

from polylogit.errors import DataError
from polylogit.schema.schema import Schema
from polylogit.values.table import Table
from polylogit_service.client.bodies import as_plain

MAX_BYTES = 32 << 20  # of all the bodies, which are prepared beforehand and sent in turn
SYNTHETIC_VALUES = 200_000  # in all the synthetic rows together
ROWS_AT_A_TIME = 1000  # as Python objects, a whole table would take far more memory


def synthetic_rows(features: list[dict[str, Any]], typical: dict[str, list[Any]]) -> Iterator[Any]:
    """Return rows in which each column is drawn independently. They are the same on every run."""
    draw = random.Random(0)
    width = sum(_width(feature["kind"], typical[feature["name"]]) for feature in features)
    count = min(2000, max(10, SYNTHETIC_VALUES // width))
    columns = [_draw_column(draw, feature["kind"], typical[feature["name"]], count) for feature in features]
    if features[0]["kind"] == "indexed":  # its cells are whole rows
        return iter(columns[0])
    return zip(*columns, strict=True)


def _width(kind: str, values: list[Any]) -> int:
    """Return the number of values in a cell. A vector's typical value is its mean."""
    if kind == "vector" and values[0]:
        return len(values[0])
    return 1


def _draw_column(draw: random.Random, kind: str, values: list[Any], count: int) -> list[Any]:
    if not values or values[0] is None:
        return [None] * count
    zipf = list(accumulate(1 / rank for rank in range(1, len(values) + 1)))  # the commonest come first

    def text() -> str:
        return " ".join(draw.choices(values, cum_weights=zipf, k=draw.randint(5, 25)))

    def vector() -> list[float]:
        return [round(draw.gauss(mean, 0.1), 4) for mean in values[0]]

    def sparse_row() -> dict[str, float]:
        return {str(index): round(draw.random(), 4) for index in draw.choices(values, k=30)}

    if kind == "categorical":
        return draw.choices(values, cum_weights=zipf, k=count)
    if kind == "text":
        return [text() for _ in range(count)]
    if kind == "vector":
        return [vector() for _ in range(count)]
    if kind == "indexed":
        return [sparse_row() for _ in range(count)]
    return draw.choices(values, k=count)


def from_tables(schema: Schema, tables: Iterable[Table]) -> Iterator[Any]:
    """Yield the rows of tables that have been read as the schema's fields."""
    for table in tables:
        indices = np.arange(len(table))
        for start in range(0, len(table), ROWS_AT_A_TIME):
            piece = table.where((start <= indices) & (indices < start + ROWS_AT_A_TIME))
            yield from schema.instances(piece.columns)


def bodies(rows: Iterator[Any], batch: int) -> list[bytes]:
    """Return the first rows as JSON bodies of `batch` rows each.

    The last body is filled up from the first rows.
    """
    texts = []
    size = 0
    for row in rows:
        text = orjson.dumps(row, as_plain)
        texts.append(text)
        size += len(text) + 200 // batch  # with the row's share of its request's headers
        if size > MAX_BYTES:
            break
    if not texts:
        raise DataError("--data holds no rows", code="no_rows")
    endless = cycle(texts)
    return [b'{"instances":[%b]}' % b",".join(islice(endless, batch)) for _ in range(0, len(texts), batch)]
