"""The columns that `--by` names: where they are, and how they are read. The model's own are left alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from polylogit.data.chunk import Part, RawChunk
from polylogit.data.column_formats import choose_formats
from polylogit.data.columns import read_table
from polylogit.data.formats import Expected
from polylogit.data.joining import Join, read_labels
from polylogit.data.options import ReadOptions
from polylogit.data.source import Source, open_source
from polylogit.errors import DataError, Option, PolylogitError, quoted
from polylogit.rows import Rows
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import Field, TextField, VectorField
from polylogit.schema.indexed import IndexedField
from polylogit.schema.names import find_column, find_name, is_collection
from polylogit.schema.number_field import NumberField
from polylogit.scoring.segmenting import Cells
from polylogit.table import Strings, Values

By: TypeAlias = str | int | Sequence[str | int] | None
MAX_COLUMNS = 100


def named_columns(by: Any) -> list[str]:
    if by is None:
        return []
    names = list(map(str, by if is_collection(by) else [by]))
    if len(names) > MAX_COLUMNS:
        raise PolylogitError(
            Option("by"),
            f" names up to {MAX_COLUMNS} columns. If these are the rows' values, add them to the data.",
        )
    return names


def locate_columns(
    by: Sequence[str], source: Source, names: Sequence[str], labels: Any, optional: Sequence[str] = ()
) -> tuple[Source, dict[str, str]]:
    """By each column's name, its name in the chunks of the source that is returned.

    `names` are the source's columns as the user knows them. Any other column is taken from `labels` that are
    joined by a key. The chunks then hold it, but the source does not list it, so no model learns from it.
    """
    own = dict(zip(names, source.names, strict=True))
    beside = None
    if source.key is not None and any(find_name(each, names) is None for each in by):
        beside = open_source(labels, ReadOptions(encoding=source.options.encoding), Expected([source.key]))
    joinable = [name for name in beside.names if name not in own] if beside and beside.named else []
    columns = {}
    for each in by:
        name = find_name(each, names) or find_name(each, joinable)
        if name is None and each in optional:
            continue
        name = name or find_column(each, names, Option("by"))
        columns[name] = own.get(name, name)
    for name in columns:
        if beside and name in joinable:
            source = _with_column(source, beside, name)
    source.refuse_uncomputed(columns.values())
    return source, columns


def _with_column(source: Source, labels: Source, name: str) -> Source:
    assert source.key is not None
    key = find_column(source.key, labels.names, Option("on"))
    by_key, _ = read_labels(chain.from_iterable(part() for part in labels.parts), key, name)
    join = Join(by_key, source.key, name, compared=(), by_request=False)
    return replace(source, parts=[partial(_joined, join, part) for part in source.parts])


def _joined(join: Join, part: Part) -> Iterator[RawChunk]:
    return map(join.labelled, part())


@dataclass(frozen=True)
class SegmentReader:
    """Gives a chunk's cells in the `--by` columns."""

    columns: Mapping[str, str]  # as `locate_columns` gives them
    fields: Mapping[str, Field]  # by the chunks' names

    @classmethod
    def of(
        cls, columns: Mapping[str, str], source: Source, raw: Rows[RawChunk], known: Mapping[str, Field]
    ) -> "SegmentReader":
        """A column that has a `known` field is read as the model reads it. The cells decide for any other."""
        undecided = [name for name in columns.values() if name not in known]
        formats = choose_formats(raw, source, dict.fromkeys(undecided))
        fields: dict[str, Field] = {}
        for shown, name in columns.items():
            field = known[name] if name in known else formats[name].field
            if isinstance(field, VectorField | IndexedField):
                problem = (
                    f": column {quoted(shown)} holds vectors. Choose one of categories, numbers or dates."
                )
                raise DataError(Option("by"), problem, code="invalid_option", column=shown)
            is_ordered = isinstance(field, NumberField | DateField)
            fields[name] = field if is_ordered else TextField(name=shown, missing=field.missing)
        return cls(columns, fields)

    def __call__(self, chunk: RawChunk) -> Cells:
        parsed = read_table(self.fields, (), chunk).columns
        return {shown: _plain(self.fields[name], parsed[name]) for shown, name in self.columns.items()}


def _plain(field: Field, values: Values) -> Values:
    if isinstance(values, Strings):
        return values
    assert isinstance(values, np.ndarray)
    if isinstance(field, DateField):  # the day as it was written, and not as in UTC
        return np.asarray(values + np.timedelta64(field.utc_offset or 0, "m"), "datetime64[D]")
    if values.dtype == object:  # percentages that have kept their sign
        return np.array(list(map(field.read, values)), np.float64)
    return values.astype(np.float64)
