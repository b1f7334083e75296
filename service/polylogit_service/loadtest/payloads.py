"""The rows of a load test: made up from a model's typical values, or taken from tables."""

import random
from collections.abc import Iterable, Iterator
from itertools import accumulate, cycle, islice
from typing import Any

import numpy as np
import orjson

from polylogit.errors import DataError
from polylogit.schema.schema import Schema
from polylogit.values.table import Table
from polylogit_service.client.rows import as_plain

MAX_BYTES = 32 << 20  # of all the bodies, which are prepared beforehand and sent in turn
SYNTHETIC_VALUES = 200_000


def synthetic_rows(features: list[dict[str, Any]], typical: dict[str, list[Any]]) -> Iterator[Any]:
    """Some rows, with each column drawn by itself. They are the same on every run."""
    draw = random.Random(0)
    width = sum(len(typical[f["name"]][0] or [0]) if f["kind"] == "vector" else 1 for f in features)
    count = min(2000, max(10, SYNTHETIC_VALUES // width))
    columns = [_drawn(draw, each["kind"], typical[each["name"]], count) for each in features]
    return iter(columns[0]) if features[0]["kind"] == "indexed" else zip(*columns, strict=True)


def _drawn(draw: random.Random, kind: str, values: list[Any], count: int) -> list[Any]:
    if not values or values[0] is None:
        return [None] * count
    zipf = list(accumulate(1 / rank for rank in range(1, len(values) + 1)))  # the commonest come first
    if kind == "categorical":
        return draw.choices(values, cum_weights=zipf, k=count)
    if kind == "text":
        return [" ".join(draw.choices(values, cum_weights=zipf, k=draw.randint(5, 25))) for _ in range(count)]
    if kind == "vector":
        return [[round(draw.gauss(mean, 0.1), 4) for mean in values[0]] for _ in range(count)]
    if kind == "indexed":
        return [
            {str(index): round(draw.random(), 4) for index in draw.choices(values, k=30)}
            for _ in range(count)
        ]
    return draw.choices(values, k=count)


def from_tables(schema: Schema, tables: Iterable[Table]) -> Iterator[Any]:
    """The rows of tables that have been read as the schema's fields."""
    for table in tables:
        for start in range(0, len(table), 1000):  # as objects, a whole table would take far more memory
            indices = np.arange(len(table))
            yield from schema.instances(table.where((start <= indices) & (indices < start + 1000)).columns)


def bodies(rows: Iterator[Any], batch: int) -> list[bytes]:
    """The first rows, `batch` to a body. The last body is filled up from the first."""
    texts, size = [], 0
    for row in rows:
        texts.append(orjson.dumps(row, as_plain))
        if (size := size + len(texts[-1]) + 200 // batch) > MAX_BYTES:
            break
    if not texts:
        raise DataError("--data holds no rows", code="no_rows")
    again = cycle(texts)
    return [b'{"instances":[%b]}' % b",".join(islice(again, batch)) for _ in range(0, len(texts), batch)]
