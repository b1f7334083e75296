"""An input read as a model's columns, by the reader that read its training data."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from polylogit.artifact.metadata import Metadata
from polylogit.data.columns import CellType, table_reader
from polylogit.data.formats import numbered
from polylogit.data.options import ReadOptions
from polylogit.data.source import Chunk, Source, open_source
from polylogit.errors import DataError, PolylogitWarning, RowError, quoted
from polylogit.features.batch import match_names
from polylogit.features.columns import Date, Indexed, Numeric
from polylogit.features.names import alternatives, find_column, listed
from polylogit.rows import Rows, Site
from polylogit.rows.local import LocalSite
from polylogit.table import Strings, Table

_READ_AS: dict[str, CellType] = {
    "numeric": "number",
    "date": "date",
    "vector": "vector",
    "categorical": "string",
    "text": "string",
}
_EXTRA = "\0"  # starts the key of a column read as written, which the model may also read as a number

Piece = tuple[Table, dict[str, Strings]]  # the model's columns, and further ones as they were written


class Input:
    def __init__(
        self,
        metadata: Metadata,
        data: Any,
        options: ReadOptions | None = None,
        labels: Any = None,
        site: Site | None = None,
    ) -> None:
        self._metadata, self._site = metadata, site or LocalSite()
        hint = metadata.layout or [column.name for column in metadata.columns]
        self.source = open_source(data, options or ReadOptions(), labels, hint)
        self.names = _names(metadata, self.source)
        """The input's columns, under the names that they had in training where it gives them none."""
        self._wanted = self._match()

    def column(self, given: str | int, option: str) -> str:
        return find_column(given, self.names, option)

    def pieces(self, extra: Sequence[str] = ()) -> Rows[Piece]:
        """The rows in chunks, read afresh on each pass, with the `extra` columns as text."""
        return self._raw().map(self._reader(extra))

    def paired(self, other: Metadata, extra: Sequence[str] = ()) -> Rows[tuple[Piece, Table]]:
        """Each of `pieces`, with the same rows as another model's columns."""
        theirs = copy(self)
        theirs._metadata, theirs.names = other, _names(other, self.source)
        theirs._wanted = theirs._match()
        return self._raw().map(partial(_pair, self._reader(extra), theirs._reader(())))

    def _raw(self) -> Rows[Chunk]:
        return self.source.rows(self._site)

    def _reader(self, extra: Sequence[str]) -> Callable[[Chunk], Piece]:
        wanted = self._wanted | {_EXTRA + name: (name, "verbatim") for name in extra}
        own = dict(zip(self.names, self.source.names, strict=True))
        rename = partial(_renamed, {key: own[name] for key, (name, _) in wanted.items()})
        formats = {c.name: c.format for c in self._metadata.columns if isinstance(c, Date | Numeric)}
        kinds: dict[str, Any] = {key: kind for key, (_, kind) in wanted.items()}
        return partial(_piece, rename, table_reader(self._raw().map(rename), self.source, kinds, formats))

    def _match(self) -> dict[str, tuple[str, CellType | None]]:
        """For each column that the model uses, the input's column and how to read it."""
        columns = [column for column in self._metadata.columns if not column.ignored]
        if isinstance(columns[0], Indexed) and (indices := list(filter(str.isdecimal, self.names))):
            return {name: (name, "number") for name in indices}
        try:
            found = match_names([column.name for column in columns], (), dict.fromkeys(self.names))
        except RowError as error:
            raise DataError(self._absent(error.column or "")) from None
        return {c.name: (name, _READ_AS.get(c.kind)) for c, name in zip(columns, found, strict=True)}

    def _absent(self, name: str) -> str:
        own = [column.name for column in self._metadata.columns]
        if isinstance(self._metadata.columns[0], Indexed):
            return (
                "The model was trained on LIBSVM rows. It takes lines of index:value pairs, or columns that "
                f"are named by index, and the input has {listed(self.names)}."
            )
        if self.source.named:
            known = {*own, self._metadata.label}
            hint = alternatives(name, [each for each in self.names if each not in known] or self.names)
            return f"The model needs a column {quoted(name)}, and the input has none. {hint}"
        width = len(self.names) - (self.source.label is not None)
        return (
            f"The input has {width:,} column{'s' * (width != 1)} and no header. "
            f"The model takes {len(own):,}: {listed(own)}. Give those in order, or under their names."
        )


def _names(metadata: Metadata, source: Source) -> list[str]:
    """Columns are matched by position where either the input or the training data had no names."""
    own = [column.name for column in metadata.columns]
    given = [name for name in source.names if name != source.label]
    if isinstance(metadata.columns[0], Indexed):
        return source.names
    if source.named:
        unnamed = set(own) <= set(numbered(max(len(own), len(metadata.layout))))
        if not unnamed or set(own) & {name.casefold() for name in given}:
            return source.names
    elif "features" in given:  # LIBSVM
        return source.names
    unlabelled = [name for name in metadata.layout if name != metadata.label]
    for layout in (own, unlabelled, metadata.layout):
        if len(layout) == len(given) and source.label not in layout:
            if layout is unlabelled and len(given) == len(own) + 1:  # as wide as the model's plus a label
                message = (
                    f"With no header, the columns are read as training's without the label: "
                    f"{listed(layout)}. If one is the label, remove it."
                )
                warnings.warn(message, PolylogitWarning, stacklevel=2)
            return layout + source.names[len(given) :]
    return source.names


def _renamed(names: Mapping[str, str], chunk: Chunk) -> Chunk:
    return replace(chunk, columns={key: chunk.columns[name] for key, name in names.items()})


def _pair(
    ours: Callable[[Chunk], Piece], theirs: Callable[[Chunk], Piece], chunk: Chunk
) -> tuple[Piece, Table]:
    return ours(chunk), theirs(chunk)[0]


def _piece(rename: Callable[[Chunk], Chunk], read: Callable[[Chunk], Table], chunk: Chunk) -> Piece:
    table = read(rename(chunk))
    extra: dict[str, Any] = {key[1:]: v for key, v in table.columns.items() if key.startswith(_EXTRA)}
    own = {key: values for key, values in table.columns.items() if not key.startswith(_EXTRA)}
    return replace(table, columns=own), extra
