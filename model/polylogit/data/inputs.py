"""A file or a frame read as a schema's fields, by the reader that read the training data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells
from polylogit.data.chunk import RawChunk
from polylogit.data.columns import table_reader
from polylogit.data.objects import MIXED
from polylogit.data.options import ReadOptions
from polylogit.data.source import Source, open_source
from polylogit.errors import DataError, listed
from polylogit.keywords import warn
from polylogit.rows import Rows, Site
from polylogit.rows.local import LocalSite
from polylogit.schema.fields import Field
from polylogit.schema.indexed import IndexedField
from polylogit.schema.names import find_column, numbered
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import TRUTHS
from polylogit.table import CellType, Strings, Table

_EXTRA = "\0"  # starts the key of a column read as written, which the model may also read as a number

Piece = tuple[Table, dict[str, Strings]]  # the fields in use, and further columns as they were written
Reader = Callable[[RawChunk], Piece]


class Input:
    def __init__(
        self,
        schema: Schema,
        data: Any,
        options: ReadOptions | None = None,
        labels: Any = None,
        site: Site | None = None,
        label: str | None = None,
    ) -> None:
        self._site = site or LocalSite()
        self._schema = schema
        self._options = options or ReadOptions()
        hint = schema.layout or schema.names
        self.source = open_source(
            data, self._options.inheriting(schema.stated), labels, hint, label=label, schema=schema
        )
        self.names = _names(schema, self.source)
        """The input's columns, under the names that they had in training where it gives them none."""
        unsent = self.source.unsent_warnings(self._locate(schema))
        for message in [*self.source.warnings, *unsent, *_index_warnings(schema, self.source)]:
            warn(message, stacklevel=2)

    def column(self, given: str | int, option: str) -> str:
        return find_column(given, self.names, option)

    def pieces(self, extra: Sequence[str] = ()) -> Rows[Piece]:
        """The rows in chunks, read afresh on each pass, with the `extra` columns as text."""
        return self.chunks().map(self.reader(self._schema, dict.fromkeys(extra, "verbatim")))

    def chunks(self) -> Rows[RawChunk]:
        return self.source.rows(self._site)

    def _locate(self, schema: Schema) -> dict[str, Field]:
        """The fields in use, by the source's own name for their column."""
        names = self.names if schema is self._schema else _names(schema, self.source)
        own = dict(zip(names, self.source.names, strict=True))
        located = schema.locate(own)
        if field := schema.absent(located):
            given = names if self.source.named else [name for name in names if name != self.source.label]
            raise DataError(schema.explain_absence(field, given, self.source.named))
        return {own[name]: field for name, field in located.items() if not field.ignored}

    def reader(self, schema: Schema, extra: Mapping[str, CellType] | None = None) -> Reader:
        """What makes a piece of each of `chunks`, for this model or for another."""
        extra = extra or {}
        fields = self._locate(schema)
        own = dict(zip(self.names, self.source.names, strict=True))
        columns = {field.name: name for name, field in fields.items()}
        columns |= {_EXTRA + name: own[name] for name in extra}
        kinds: dict[str, CellType | None] = {field.name: field.cell_type for field in fields.values()}
        kinds |= {_EXTRA + name: kind for name, kind in extra.items()}
        by_name = {field.name: field for field in fields.values()}
        select = partial(_selected, columns, [field.name for field in fields.values() if field.flag])
        source = replace(self.source, options=self._options.inheriting(schema.stated))
        return partial(_piece, select, table_reader(self.chunks().map(select), source, kinds, by_name))


def _index_warnings(schema: Schema, source: Source) -> list[str]:
    """LIBSVM files count from 0 or from 1, and nothing in them says which."""
    field = schema.fields[0]
    if not isinstance(field, IndexedField):
        return []
    column = next((chunk.columns.get(field.name) for part in source.parts for chunk in part()), None)
    if column is None or not cells.is_sparse(column.type) or not len(column.keys):
        return []
    least, greatest = (end.as_py() for end in pc.min_max(column.keys).values())
    last = field.first + field.size - 1
    if not (least < field.first or (least > field.first == 0 and greatest == last + 1)):
        return []
    return [
        f"The input's indices run from {least} to {greatest}, and training's from {field.first} to {last}. "
        "If one counts from 0 and the other from 1, every value is in the wrong place: save them alike."
    ]


def _names(schema: Schema, source: Source) -> list[str]:
    """Columns are matched by position where either the input or the training data had no names."""
    if source.logged:  # whose reader has named the rows that came as lists
        return source.names
    given = [name for name in source.names if name != source.label]
    by_position = schema.disregards(given) if source.named else given == numbered(len(given))
    names = schema.names_in_order(len(given)) if by_position else None
    in_use = [schema.label, *(field.name for field in schema.used)]
    if names and source.key and names[given.index(source.key)] in in_use:
        raise DataError(
            "Where columns are matched by position, the key of --on must stand where training had one. "
            f"Give the columns a header with the model's names: {listed(schema.names)}."
        )
    if names is None or source.label in names:
        return source.names
    if schema.could_hold_label(names):
        message = (
            f"With no header, the columns are read as training's without the label: {listed(names)}. "
            "If one is the label, remove it."
        )
        warn(message, stacklevel=2)
    renamed = dict(zip(given, names, strict=True))
    return [renamed.get(name, name) for name in source.names]


def _selected(columns: Mapping[str, str], flags: Collection[str], chunk: RawChunk) -> RawChunk:
    selected = {key: chunk.columns[name] for key, name in columns.items()}
    for key in flags:
        selected[key] = _truths_as_digits(selected[key])
    return replace(chunk, columns=selected)


def _truths_as_digits(column: pa.Array) -> pa.Array:
    if column.type == MIXED:
        column = cells.as_text(column)
    if not pa.types.is_string(column.type):
        return column
    places = pc.index_in(pc.ascii_lower(column), value_set=_TRUTH_WORDS)
    return column if places.null_count == len(places) else pc.coalesce(_TRUTH_DIGITS.take(places), column)


_TRUTH_WORDS = pa.array(list(TRUTHS))
_TRUTH_DIGITS = pa.array(map(str, TRUTHS.values()), pa.string())


def _piece(
    select: Callable[[RawChunk], RawChunk], read: Callable[[RawChunk], Table], chunk: RawChunk
) -> Piece:
    table = read(select(chunk))
    extra: dict[str, Any] = {key[1:]: v for key, v in table.columns.items() if key.startswith(_EXTRA)}
    own = {key: values for key, values in table.columns.items() if not key.startswith(_EXTRA)}
    return replace(table, columns=own), extra
