"""Finds which column each cell of a logged row is in, whatever the row's shape and the model's version.

A row was sent as a record, a list or a bare value. The logged schema of its version names its cells. Where no
line holds that schema, as in a log that release 0.1.0 wrote, the `guess_` functions infer what they can.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polylogit.data.formats.log_scan import CellKey, LoggedRowStats, case_variants_among
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError, PolylogitWarning, listed
from polylogit.schema.indexed import IndexedField, is_index
from polylogit.schema.names import numbered
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded
from polylogit.values.dates import parse_date
from polylogit.values.numerals import PLAIN_NUMBER, is_plain_unit, parse_numeral

MAX_EXTRA_KEYS = 2_000  # the commonest are columns, so that no one request makes the table too wide


_UNNAMED = "unnamed_columns"
_TO_NAME_THEM = "To name them, serve that model again, send it one row, and add that log to the input."


@dataclass(frozen=True)
class VersionLayout:
    """How the rows of one model file become records. Without a key, rows of that shape are left out."""

    schema: Schema | None
    list_keys: Sequence[str] | None
    bare_key: str | None

    def record(self, row: Any) -> dict[str, Any] | None:
        if isinstance(row, dict):
            return row
        if isinstance(row, list):
            return None if self.list_keys is None else dict(zip(self.list_keys, row, strict=True))
        return None if self.bare_key is None else {self.bare_key: row}


class LogLayout:
    """The columns of one model's rows, over all its versions.

    `model` is the schema of the model that the rows are read for. In training there is none.
    """

    def __init__(self, stats: Mapping[str, LoggedRowStats], model: Schema | None) -> None:
        self.model = model
        self.served = next((each.schema for each in stats.values() if each.schema), None)
        """The newest schema."""
        self.warnings: list[PolylogitWarning] = []
        keys = Counter[str]()
        for each in stats.values():
            keys.update(each.keys)
        self.versions = self._versions(stats, keys)
        self.sparse = self._sparse_column(stats, keys)
        """The column that holds all the indices of a LIBSVM row."""
        self._names_by_key = self._names_of_keys(stats, keys)
        self.names = list(dict.fromkeys(filter(None, [self.sparse, *self._names_by_key.values()])))

    def _versions(self, stats: Mapping[str, LoggedRowStats], keys: Counter[str]) -> dict[str, VersionLayout]:
        in_lists = {digest: self._logged_list_keys(each) for digest, each in stats.items()}
        unnamed = {digest: each for digest, each in stats.items() if each.lists and not in_lists[digest]}
        if unnamed:
            known = set(keys).union(*filter(None, in_lists.values()))
            guessed, warnings = guess_list_keys(unnamed.values(), known, self.model)
            in_lists |= dict.fromkeys(unnamed, guessed)
            self.warnings += warnings
        versions = {}
        for digest, each in stats.items():
            bare_key = None
            if each.schema and each.schema.sole_field:
                bare_key = each.schema.sole_field.name
            elif each.bare_values:
                bare_key, warnings = guess_bare_key(each, self.model)
                self.warnings += warnings
            versions[digest] = VersionLayout(each.schema, in_lists[digest], bare_key)
        return versions

    def _logged_list_keys(self, stats: LoggedRowStats) -> Sequence[str] | None:
        """Return the keys of a version's lists, if the log says what they are."""
        if not stats.lists:
            return None
        if stats.schema:
            keys = list_keys(stats.schema)
        elif stats.first_index is not None:
            keys = indices(stats.first_index, max(stats.widths))
        elif stats.columns:
            keys = stats.columns
        else:
            return None
        if stats.widths != {len(keys)}:
            raise DataError(
                f"The prediction log has rows of {listed(sorted(stats.widths))} values "
                f"for a model of {len(keys):,} columns.",
                code="invalid_log",
            )
        if self.model and self.model.disregards(keys) and self.model.row_width == len(keys):
            return self.model.names
        return keys

    def _sparse_column(self, stats: Mapping[str, LoggedRowStats], keys: Counter[str]) -> str | None:
        if schema := self.model or self.served:
            return schema.names[0] if isinstance(schema.fields[0], IndexedField) else None
        return "features" if seems_sparse(stats.values(), keys) else None

    def _names_of_keys(self, stats: Mapping[str, LoggedRowStats], keys: Counter[str]) -> dict[str, str]:
        """Return each key's column. The models' own come first, and letter case makes no new column."""
        own = list(self.served.names) if self.served else []
        case_variants = set(case_variants_among(tuple(own)))
        for digest, version in self.versions.items():
            own += version.list_keys or ()
            if version.bare_key:
                own.append(version.bare_key)
            case_variants |= stats[digest].case_variants | case_variants_among(tuple(version.list_keys or ()))
        wanted = self.model.names if self.model else []
        commonest = [key for key, _ in keys.most_common() if not (self.sparse and is_index(key))]
        spellings: dict[str, str] = {}
        for key in [*wanted, *own, *commonest]:
            spellings.setdefault(folded(key), key)
        kept = set(map(folded, [*wanted, *own]))
        extra = [key for key in map(folded, commonest) if key not in kept]
        kept.update(extra[:MAX_EXTRA_KEYS] if self.served else extra)
        kept.discard("")  # a data frame's index
        names = {}
        for key in [*own, *keys]:
            if folded(key) in kept and not (self.sparse and is_index(key)):
                names[key] = key if key in case_variants else spellings[folded(key)]
        return names

    def names_of(self, digest: str, keys: Sequence[str]) -> list[str | None]:
        """Return the column of each of a record's keys, or None for a key that has none."""
        schema = self.versions[digest].schema
        located = schema.locate(keys) if schema and not self.sparse else {}
        names = {key: self._names_by_key.get(field.name) for key, field in located.items()}
        taken = set(names.values())
        for key in keys:
            if key not in names and self._names_by_key.get(key) not in taken:
                names[key] = self._names_by_key.get(key)
        return list(map(names.get, keys))

    def name_of(self, key: str) -> str | None:
        return self._names_by_key.get(key)

    def names_by_cell_key(self, digest: str) -> dict[CellKey, str]:
        names: dict[CellKey, str] = dict(self._names_by_key.items())
        for position, key in enumerate(self.versions[digest].list_keys or ()):
            if key in self._names_by_key:
                names[position] = self._names_by_key[key]
        return names

    def row_counts(self, digest: str, stats: LoggedRowStats) -> tuple[Counter[str | None], int]:
        """Return how many of a version's rows have each column, and how many are read in all."""
        version = self.versions[digest]
        counts: Counter[str | None] = Counter()
        rows = stats.records
        for key, count in stats.keys.items():
            counts[self.name_of(key)] += count
        if version.list_keys:
            rows += stats.lists
            counts.update(dict.fromkeys(map(self.name_of, version.list_keys), stats.lists))
        if version.bare_key:
            rows += stats.bare_values
            counts[self.name_of(version.bare_key)] += stats.bare_values
        counts[self.sparse] = rows
        return counts, rows


def list_keys(schema: Schema) -> list[str]:
    """Return what the values of a row that is a list stand for."""
    field = schema.fields[0]
    return indices(field.first, field.size) if isinstance(field, IndexedField) else schema.names


def indices(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))


def guess_list_keys(
    unnamed: Collection[LoggedRowStats], known: Collection[str], model: Schema | None
) -> tuple[list[str] | None, list[PolylogitWarning]]:
    """Guess the keys of lists that no line names, or None to leave them out. Other rows have `known`."""
    widths = sorted({width for each in unnamed for width in each.widths})
    count = sum(each.lists for each in unnamed)
    problem = f"The prediction log does not name the columns of the rows that were sent as lists ({count:,})"
    if model is not None:
        if widths != [model.row_width]:
            raise DataError(
                f"{problem}. They have {listed(widths)} values, and this model takes {model.row_width:,}. "
                f"{_TO_NAME_THEM}",
                code=_UNNAMED,
            )
        keys = list_keys(model)
        if isinstance(model.fields[0], IndexedField) or keys == numbered(len(keys)):
            return keys, []
        message = f"{problem}. They are read in this model's order: {listed(keys)}."
        return keys, [PolylogitWarning(message, code=_UNNAMED)]

    keys = numbered(widths[0])
    if len(widths) == 1 and set(keys).issubset(known):
        return keys, []
    if known:
        return None, [PolylogitWarning(f"{problem}, so they are left out. {_TO_NAME_THEM}", code=_UNNAMED)]
    if len(widths) > 1:
        message = f"{problem}, and they differ in length: {listed(widths)}. {_TO_NAME_THEM}"
        raise DataError(message, code=_UNNAMED)
    message = f"{problem}. They are named {listed(keys, 3)}. {_TO_NAME_THEM}"
    return keys, [PolylogitWarning(message, code=_UNNAMED)]


def guess_bare_key(stats: LoggedRowStats, model: Schema | None) -> tuple[str | None, list[PolylogitWarning]]:
    """Guess the column whose bare value was sent for a row, or None to leave such rows out."""
    candidates = stats.columns or list(stats.keys)
    if stats.records:
        candidates = [key for key in candidates if stats.keys[key] == stats.records]
    if len(candidates) == 1:
        return candidates[0], []
    if model and model.sole_field:
        return model.sole_field.name, []
    message = (
        f"The prediction log does not name the column of the bare values ({stats.bare_values:,}), "
        f"so they are left out. {_TO_NAME_THEM}"
    )
    return None, [PolylogitWarning(message, code=_UNNAMED)]


def seems_sparse(versions: Collection[LoggedRowStats], keys: Counter[str]) -> bool:
    """Return whether the rows are LIBSVM's, whose indices come and go. A table's records have all keys."""
    if any(each.first_index is not None for each in versions):
        return True
    are_mostly_indices = 2 * sum(map(is_index, keys)) > len(keys)
    if not are_mostly_indices:
        return False
    for stats in versions:
        if any(is_index(key) and count < stats.records for key, count in stats.keys.items()):
            return True
    return False


@dataclass(frozen=True)
class GuessedKinds:
    """Columns whose kind follows from what the server takes."""

    codes: list[str]  # with a string such as "007", which it takes for no number
    flags: list[str]  # with booleans among numbers, which it takes for 1 and 0
    quantities: list[str]  # with strings such as "17.5%" among numbers


def guess_kinds(
    versions: Sequence[tuple[LoggedRowStats, Mapping[CellKey, str]]], options: ReadOptions
) -> GuessedKinds:
    """Guess the columns' kinds. Each version comes with the column of each of its cell keys."""
    types: dict[str, set[type]] = defaultdict(set)
    strings: dict[str, set[str]] = defaultdict(set)
    for stats, names in versions:
        for cell_key, kind in stats.types:
            if cell_key in names:
                types[names[cell_key]].add(kind)
                strings[names[cell_key]].update(stats.strings.get(cell_key, ()))
    found = GuessedKinds([], [], [])
    for name, kinds in types.items():
        texts = strings[name].difference(options.missing or ())
        has_numbers = int in kinds or float in kinds
        if any(_is_code(text, options.date_format) for text in texts):
            found.codes.append(name)
        elif has_numbers and bool in kinds and not texts:
            found.flags.append(name)
        elif has_numbers and texts and all(_is_quantity(text, float in kinds) for text in texts):
            found.quantities.append(name)
    return found


def _is_code(text: str, date_format: str | None) -> bool:
    return bool(re.fullmatch(PLAIN_NUMBER, text)) and not (date_format and parse_date(text, date_format))


def _is_quantity(text: str, is_beside_floats: bool) -> bool:
    """Return whether the text is a number with a unit. Beside whole numbers, 12 A may be a category."""
    found = parse_numeral(text)
    return found is not None and (is_beside_floats or is_plain_unit(found.unit))
