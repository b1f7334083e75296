"""Which column each cell of a logged row is in, whether the row is a record, a list or LIBSVM's indices."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any

from polylogit.data.formats.log_lines import Row
from polylogit.data.formats.log_survey import Asked, Place, twins_among
from polylogit.data.options import ReadOptions
from polylogit.dates import parse_date
from polylogit.errors import DataError, listed
from polylogit.schema.indexed import IndexedField, is_index
from polylogit.schema.names import numbered
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded

_TO_NAME_THEM = (
    "To name them, serve that model again, send it one row as a list, and add that log to the input."
)


@dataclass(frozen=True)
class LogLayout:
    """The columns of one model's rows, over all its versions."""

    names: list[str]
    of_keys: Mapping[str, str]  # the name of each key. The server takes a key in any letter case.
    of_lists: Mapping[str, Sequence[str]]  # by digest, the keys that a list's values stand for
    sparse: str | None  # the column that holds all the indices of a LIBSVM row
    warnings: list[str]

    @classmethod
    def of(cls, asked: Mapping[str, Asked], schema: Schema | None) -> "LogLayout":
        """`schema` is that of the model that the rows are read for. In training there is none."""
        keys = Counter[str]()
        for each in asked.values():
            keys.update(each.keys)
        sparse = _sparse_column(asked.values(), keys, schema)
        of_lists, warnings = _keys_of_lists(asked, keys, schema)
        in_lists = [key for each in reversed(of_lists.values()) for key in each]  # the latest model's first
        every = [key for key in dict.fromkeys([*in_lists, *keys]) if not (sparse and is_index(key))]

        # Of a key's spellings, a model's own is used, and otherwise the commonest.
        twins = {key for each in asked.values() for key in each.twins}
        twins.update(key for each in of_lists.values() for key in twins_among(tuple(each)))
        preferred = [*(schema.names if schema else ()), *in_lists, *(key for key, _ in keys.most_common())]
        spellings = {folded(key): key for key in reversed(preferred)}
        of_keys = {key: key if key in twins else spellings[folded(key)] for key in every}
        names = list(dict.fromkeys([sparse, *of_keys.values()] if sparse else of_keys.values()))
        return cls(names, of_keys, of_lists, sparse, warnings)

    def record(self, digest: str, row: Row) -> dict[str, Any] | None:
        """The row by the names of its columns. None for a list whose columns are unknown."""
        if isinstance(row, list):
            if digest not in self.of_lists:
                return None
            row = dict(zip(self.of_lists[digest], row, strict=True))
        if self.sparse is None:
            return dict(zip(map(self.of_keys.__getitem__, row), row.values(), strict=True))
        entries = sorted((int(key), value) for key, value in row.items() if value and is_index(key))
        others = {self.of_keys[key]: value for key, value in row.items() if key in self.of_keys}
        return others | {self.sparse: entries}

    def name_at(self, digest: str, place: Place) -> str | None:
        if isinstance(place, str):
            return self.of_keys.get(place)
        return self.of_keys.get(self.of_lists[digest][place]) if digest in self.of_lists else None


def _sparse_column(asked: Collection[Asked], keys: Counter[str], schema: Schema | None) -> str | None:
    """A table's model needs every column in every record, so indices that come and go are LIBSVM's."""
    if schema is not None:
        return schema.names[0] if isinstance(schema.fields[0], IndexedField) else None
    if any(each.first_index is not None for each in asked):
        return "features"
    are_mostly_indices = 2 * sum(map(is_index, keys)) > len(keys)
    come_and_go = any(
        is_index(key) and count < each.records for each in asked for key, count in each.keys.items()
    )
    return "features" if are_mostly_indices and come_and_go else None


def _keys_of_lists(
    asked: Mapping[str, Asked], keys: Collection[str], schema: Schema | None
) -> tuple[dict[str, Sequence[str]], list[str]]:
    """By digest, what a list's values are, and warnings about the lists of lines that do not say."""
    with_lists = {digest: each for digest, each in asked.items() if each.lists}
    found: dict[str, Sequence[str]] = {}
    for digest, each in with_lists.items():
        if each.first_index is not None:
            found[digest] = _indices(each.first_index, each.width)
        elif each.columns and schema and schema.disregards(each.columns) and schema.row_width == each.width:
            found[digest] = schema.names
        elif each.columns:
            found[digest] = each.columns
    unnamed = {digest: each for digest, each in with_lists.items() if digest not in found}
    if not unnamed:
        return found, []

    widths = sorted({each.width for each in unnamed.values()})
    count = sum(each.lists for each in unnamed.values())
    problem = f"The prediction log does not name the columns of the rows that were sent as lists ({count:,})"
    if schema is not None:
        if widths != [schema.row_width]:
            raise DataError(
                f"{problem}. They have {listed(widths)} values, and this model takes {schema.row_width:,}. "
                f"{_TO_NAME_THEM}"
            )
        field = schema.fields[0]
        assumed = _indices(field.first, field.size) if isinstance(field, IndexedField) else schema.names
        is_news = not isinstance(field, IndexedField) and assumed != numbered(len(assumed))
        warning = f"{problem}. They are read in this model's order: {listed(assumed)}."
        return found | dict.fromkeys(unnamed, assumed), [warning] if is_news else []

    known = {*keys, *(key for each in found.values() for key in each)}
    placeholders = numbered(widths[0])
    if len(widths) == 1 and (not known or known.issuperset(placeholders)):
        warning = f"{problem}. They are named {listed(placeholders, 3)}. {_TO_NAME_THEM}"
        return found | dict.fromkeys(unnamed, placeholders), [] if known else [warning]
    if not known:
        raise DataError(f"{problem}, and they differ in length: {listed(widths)}. {_TO_NAME_THEM}")
    return found, [f"{problem}, so they are left out. {_TO_NAME_THEM}"]


def _indices(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))


def codes(layout: LogLayout, asked: Mapping[str, Asked], options: ReadOptions) -> list[str]:
    """The columns with a string such as "007". The server takes no string for a number, so it is a code."""
    found = {
        layout.name_at(digest, place)
        for digest, each in asked.items()
        for place, cell in each.codes
        if cell not in (options.missing or ())
        and not (options.date_format and parse_date(cell, options.date_format))
    }
    return [name for name in layout.names if name in found]


def flags(layout: LogLayout, asked: Mapping[str, Asked]) -> list[str]:
    """The columns of both booleans and numbers, in which the server took true for 1."""
    types: dict[str | None, set[type]] = defaultdict(set)
    for digest, each in asked.items():
        for place, kind in each.types:
            types[layout.name_at(digest, place)].add(kind)
    present = {name: types[name] - {NoneType} for name in layout.names}
    return [name for name, kinds in present.items() if {bool} < kinds <= {bool, int, float}]


def always_sent(layout: LogLayout, digest: str, asked: Asked) -> set[str]:
    """The columns that every row for one model file had. So the model used no other."""
    counts: Counter[str | None] = Counter()
    for key, count in asked.keys.items():
        counts[layout.of_keys.get(key)] += count
    rows = asked.records
    if digest in layout.of_lists:
        rows += asked.lists
        for key in layout.of_lists[digest]:
            counts[layout.of_keys.get(key)] += asked.lists
    return {name for name in layout.names if name == layout.sparse or counts[name] >= rows}
