"""Finds and reads the columns that `--by` names, without changing the columns that the model reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from polylogit.data.column_formats import WantedKind, choose_formats
from polylogit.data.formats import Expected
from polylogit.data.labelling import LabelJoin, read_labels
from polylogit.data.parsing import read_table
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import RawChunk, Source, open_source
from polylogit.errors import DataError, Option, PolylogitError, quoted
from polylogit.rows import Rows
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import Field, TextField, VectorField
from polylogit.schema.indexed import IndexedField
from polylogit.schema.names import as_list, find_column, find_name
from polylogit.schema.number_field import NumberField
from polylogit.schema.picture_field import PictureField
from polylogit.scoring.segmenting import SegmentValues
from polylogit.values.table import Strings, Values

By: TypeAlias = str | int | Sequence[str | int] | None
MAX_COLUMNS = 100


def named_columns(by: Any) -> list[str]:
    """Return the `by` option as a list of names."""
    names = list(map(str, as_list(by)))
    if len(names) > MAX_COLUMNS:
        raise PolylogitError(
            Option("by"),
            f" names up to {MAX_COLUMNS} columns. If these are the rows' values, add them to the data.",
        )
    return names


def locate_columns(
    by: Sequence[str], source: Source, names: Sequence[str], labels: Any, optional: Sequence[str] = ()
) -> tuple[Source, dict[str, str]]:
    """Return a source whose chunks hold the `by` columns, and each column's name in those chunks.

    `names` are the source's columns as the user knows them. Any other column is taken from `labels` that are
    joined by a key. The chunks then hold it, but the source does not list it, so no model learns from it.
    """
    chunk_names = dict(zip(names, source.names, strict=True))
    label_source = None
    if source.key is not None and any(find_name(wanted_name, names) is None for wanted_name in by):
        label_source = open_source(
            labels, ReadOptions(encoding=source.options.encoding), Expected([source.key])
        )
    joinable = []
    if label_source and label_source.named:
        joinable = [name for name in label_source.names if name not in chunk_names]
    columns = {}
    for wanted_name in by:
        name = find_name(wanted_name, names) or find_name(wanted_name, joinable)
        if name is None and wanted_name in optional:
            continue
        name = name or find_column(wanted_name, names, Option("by"))
        columns[name] = chunk_names.get(name, name)
    for name in columns:
        if label_source and name in joinable:
            source = _with_column(source, label_source, name)
    source.refuse_uncomputed(columns.values())
    return source, columns


def _with_column(source: Source, labels: Source, name: str) -> Source:
    assert source.key is not None
    key = find_column(source.key, labels.names, Option("on"))
    by_key, _ = read_labels(labels.chunks(), key, name)
    join = LabelJoin(by_key, source.key, name, compared=(), by_request=False)
    return replace(source, parts=[partial(join.labelled_part, part) for part in source.parts])


@dataclass(frozen=True)
class SegmentReader:
    """Reads a chunk's values in the `--by` columns."""

    columns: Mapping[str, str]  # as `locate_columns` gives them
    fields: Mapping[str, Field]  # by the chunks' names
    booleans: Collection[str]  # of those, the ones that the input's format holds as booleans

    @classmethod
    def of(
        cls, columns: Mapping[str, str], source: Source, raw: Rows[RawChunk], known: Mapping[str, Field]
    ) -> "SegmentReader":
        """A column with a `known` field is read as the model reads it, and any other as training would."""
        declared = {*source.first.categorical, *source.first.strings}
        wanted: dict[str, WantedKind | None] = {}
        for name in columns.values():
            if name not in known:
                wanted[name] = "string" if name in declared else None
        formats = choose_formats(raw, source, wanted)
        fields: dict[str, Field] = {}
        for shown, name in columns.items():
            field = known[name] if name in known else formats[name].field
            if isinstance(field, VectorField | IndexedField | PictureField):
                held = "pictures" if isinstance(field, PictureField) else "vectors"
                problem = (
                    f": column {quoted(shown)} holds {held}. Choose one of categories, numbers or dates."
                )
                raise DataError(Option("by"), problem, code="invalid_option", column=shown)
            is_ordered = isinstance(field, NumberField | DateField)
            fields[name] = field if is_ordered else TextField(name=shown, missing=field.missing)
        booleans = [name for name in fields if source.type_of(name) is bool]
        return cls(columns, fields, booleans)

    def __call__(self, chunk: RawChunk) -> SegmentValues:
        parsed = read_table(self.fields, (), chunk).columns
        return {shown: self._segment_values(name, parsed[name]) for shown, name in self.columns.items()}

    def _segment_values(self, name: str, values: Values) -> Values:
        field = self.fields[name]
        if isinstance(values, Strings):
            if name in self.booleans:  # True and False, as pandas spells them
                return Strings([level.capitalize() for level in values.levels], values.codes)
            return values
        assert isinstance(values, np.ndarray)
        if isinstance(field, DateField):  # the day as it was written, and not as in UTC
            return np.asarray(values + np.timedelta64(field.utc_offset or 0, "m"), "datetime64[D]")
        if values.dtype == object:  # percentages that have kept their sign
            return np.array(list(map(field.read, values)), np.float64)
        return values.astype(np.float64)
