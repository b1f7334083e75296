"""Reads a file or a frame for a trained model. Training's formats hold, unless an option says otherwise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from polylogit.data import arrow_cells
from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.parsing import read_table
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import RawChunk, open_source
from polylogit.errors import DataError, MessagePart, Option, PolylogitError, listed, warn
from polylogit.rows import Backend, Rows
from polylogit.rows.local import LocalBackend
from polylogit.schema import layout
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import Field, StringField
from polylogit.schema.indexed import IndexedField
from polylogit.schema.names import find_column, numbered
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from polylogit.system.files import Location
from polylogit.values.missing import Missing
from polylogit.values.table import Strings, Table

_MIN_UNSEEN_INDICES = 10  # fewer may lie beside training's by chance
_EXTRA_PREFIX = "\0"  # starts the key of a column read as written, which the model may also read as a number

ParsedChunk = tuple[Table, dict[str, Strings]]  # the fields in use, and further columns as they were written
ChunkParser = Callable[[RawChunk], ParsedChunk]


class ModelInput:
    """An input whose columns are matched to a model's fields.

    With `in_order`, a row of empty cells keeps its position, so that the predictions line up with the rows.
    """

    def __init__(
        self,
        schema: Schema,
        data: Any,
        options: ReadOptions | None = None,
        labels: Any = None,
        backend: Backend | None = None,
        label: str | None = None,
        in_order: bool = True,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self._backend = backend or LocalBackend()
        self._progress = progress
        self._schema = schema
        self._options = options or ReadOptions()
        expected = Expected(schema.training.columns or schema.names, schema, in_order)
        with_saved = self._options.inheriting(schema.training.read_options)
        self.source = open_labelled(data, with_saved, labels, expected, label, backend)
        self.names = self._names(schema)
        """The input's columns, under the names that they had in training where it gives them none."""
        used = self._locate(schema)
        self.source.refuse_uncomputed(used)
        self._refuse_shifted_indices()
        for warning in [*self.source.warnings, *self.source.unsent_warnings(used)]:
            warn(warning, stacklevel=2)

    def refuse_replacing_data(self, out: Location) -> None:
        """Refuse to write over a file with the input's columns, as `--out *.csv` would ask."""
        if not out.is_file():
            return
        try:
            names = open_source(str(out), ReadOptions()).names
        except PolylogitError:
            return
        if names == self.source.names:
            raise PolylogitError(
                f"cannot write {out}: that would replace a file with the input's own columns. "
                "Give another name, or delete it first.",
                code="cannot_write",
            )

    def column(self, given: str | int, option: MessagePart) -> str:
        return find_column(given, self.names, option)

    def pieces(self, extra: Sequence[str] = ()) -> Rows[ParsedChunk]:
        """Return the rows as parsed chunks, read afresh on each pass, with the `extra` columns as text."""
        return self.chunks().map(self.reader(self._schema, [StringField(name=name) for name in extra]))

    def chunks(self) -> Rows[RawChunk]:
        source = self.source.with_progress(self._progress) if self._progress else self.source
        return source.rows(self._backend)

    def reader(self, schema: Schema, extra: Sequence[Field] = ()) -> ChunkParser:
        """Return the function that parses each of `chunks`, for this model or for another."""
        located = self._locate(schema)
        source_names = dict(zip(self.names, self.source.names, strict=True))
        columns = {field.name: name for name, field in located.items()}
        columns |= {_EXTRA_PREFIX + field.name: source_names[field.name] for field in extra}
        fields = {field.name: self._with_options(field) for field in located.values()}
        fields |= {_EXTRA_PREFIX + field.name: field for field in extra}
        return partial(_parse_chunk, columns, fields)

    def fields(self) -> dict[str, Field]:
        """Return the fields in use as they read this input, by the source's own name for their column."""
        return {name: self._with_options(field) for name, field in self._locate(self._schema).items()}

    def _with_options(self, field: Field) -> Field:
        """Return the field with this input's read options applied."""
        options = self._options
        if options.missing is not None:
            field = replace(field, missing=Missing.of(options.missing))
        if isinstance(field, DateField):
            return replace(field, stated_format=options.date_format, order=options.date_order)
        if isinstance(field, NumberField) and options.decimal:
            return replace(field, stated_decimal=options.decimal)
        if isinstance(field, NumberField) and self.source.delimiter == ";":
            return field.among_semicolons()
        return field

    def _locate(self, schema: Schema) -> dict[str, Field]:
        """Return the fields in use, by the source's own name for their column."""
        names = self.names if schema is self._schema else self._names(schema)
        source_names = dict(zip(names, self.source.names, strict=True))
        located = schema.locate(source_names)
        if field := schema.absent(located):
            raise DataError(schema.explain_absence(field, names), code="absent_column", column=field.name)
        in_header = self.source.header_names
        schema.refuse_repeats({name: in_header[name] for name in in_header if name in source_names}, located)
        return {source_names[name]: field for name, field in located.items() if not field.ignored}

    def _names(self, schema: Schema) -> list[str]:
        """Name the input's columns. They match by position if it or the training data had no names."""
        source = self.source
        given = [name for name in source.names if name != source.label]
        if source.named:
            by_position = schema.disregards(given)
        else:
            by_position = given == numbered(len(given))
        # A log's reader has named the rows that came as lists.
        if not by_position or source.logged or isinstance(schema.fields[0], IndexedField):
            return source.names
        names = layout.names_by_position(schema, len(given), lambda at: self._first_cells(given[at]))
        in_use = [schema.label, *(field.name for field in schema.used)]
        if source.key and names[given.index(source.key)] in in_use:
            raise DataError(
                "Where columns are matched by position, the key of ",
                Option("on"),
                " must stand where training had one. "
                f"Give the columns a header with the model's names: {listed(schema.names)}.",
            )
        if source.label in names:
            raise DataError("This input has its own labels, so leave out ", Option("labels"), ".")
        renamed = dict(zip(given, names, strict=True))
        return [renamed.get(name, name) for name in source.names]

    @cached_property
    def _first_chunk(self) -> RawChunk | None:
        return self.source.first_chunk()

    def _first_cells(self, name: str) -> list[str]:
        if self._first_chunk is None:
            return []
        column = self._first_chunk.columns[name][: layout.SAMPLE_ROWS]
        first_cells: list[str] = arrow_cells.as_text(column).fill_null("").to_pylist()
        return first_cells

    def _refuse_shifted_indices(self) -> None:
        """Refuse a LIBSVM file that counts from 0 where training's counted from 1, or the reverse.

        Only where a file's indices lie says which it does.
        """
        field = self._schema.fields[0]
        if not isinstance(field, IndexedField) or self._first_chunk is None:
            return
        column = self._first_chunk.columns.get(field.name)
        if column is None or not arrow_cells.is_sparse(column.type):
            return
        indices = np.asarray(column.keys)
        last = field.first + field.size - 1

        def outside(shift: int) -> int:
            return int(np.count_nonzero((indices + shift < field.first) | (indices + shift > last)))

        def unseen(shift: int) -> int:
            return int(np.count_nonzero(~np.isin(indices + shift, field.used)))

        is_past_an_end = outside(1 if field.first else -1) < outside(0)
        count = unseen(0)
        fits_better_shifted = count >= _MIN_UNSEEN_INDICES and count > 4 * min(unseen(1), unseen(-1))
        if is_past_an_end or fits_better_shifted:
            raise DataError(
                f"The input's indices run from {indices.min()} to {indices.max()}, and training's from "
                f"{field.first} to {last}. One file counts from 0 and the other from 1: save them alike, as "
                "scikit-learn's dump_svmlight_file does with its zero_based.",
                code="shifted_indices",
            )


def _parse_chunk(columns: Mapping[str, str], fields: Mapping[str, Field], chunk: RawChunk) -> ParsedChunk:
    selected = replace(chunk, columns={key: chunk.columns[name] for key, name in columns.items()})
    table = read_table(fields, (), selected)
    used = {}
    extra: dict[str, Any] = {}
    for key, values in table.columns.items():
        if key.startswith(_EXTRA_PREFIX):
            extra[key.removeprefix(_EXTRA_PREFIX)] = values
        else:
            used[key] = values
    return replace(table, columns=used), extra
