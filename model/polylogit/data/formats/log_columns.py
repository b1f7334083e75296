"""Which column each cell of a logged row is in, whatever the row's shape and the model's version."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polylogit.data.formats import log_guesses
from polylogit.data.formats.log_statistics import LoggedRowStats, Place, twins_among
from polylogit.errors import DataError, PolylogitWarning, listed
from polylogit.schema.indexed import IndexedField, is_index
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded

MAX_EXTRA_KEYS = 2_000  # the commonest are columns, so that no one request makes the table too wide


@dataclass(frozen=True)
class Version:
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
        self._of_keys = self._names_of_keys(stats, keys)
        self.names = list(dict.fromkeys(filter(None, [self.sparse, *self._of_keys.values()])))

    def _versions(self, stats: Mapping[str, LoggedRowStats], keys: Counter[str]) -> dict[str, Version]:
        in_lists = {digest: self._stated_list_keys(each) for digest, each in stats.items()}
        if unnamed := {digest: each for digest, each in stats.items() if each.lists and not in_lists[digest]}:
            known = set(keys).union(*filter(None, in_lists.values()))
            guessed, warnings = log_guesses.guess_list_keys(unnamed.values(), known, self.model)
            in_lists |= dict.fromkeys(unnamed, guessed)
            self.warnings += warnings
        versions = {}
        for digest, each in stats.items():
            bare_key = None
            if each.schema and each.schema.sole_field:
                bare_key = each.schema.sole_field.name
            elif each.bare_values:
                bare_key, warnings = log_guesses.guess_bare_key(each, self.model)
                self.warnings += warnings
            versions[digest] = Version(each.schema, in_lists[digest], bare_key)
        return versions

    def _stated_list_keys(self, stats: LoggedRowStats) -> Sequence[str] | None:
        if not stats.lists:
            return None
        if stats.schema:
            keys = log_guesses.list_keys(stats.schema)
        elif stats.first_index is not None:
            keys = log_guesses.indices(stats.first_index, max(stats.widths))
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
        return "features" if log_guesses.seems_sparse(stats.values(), keys) else None

    def _names_of_keys(self, stats: Mapping[str, LoggedRowStats], keys: Counter[str]) -> dict[str, str]:
        """The models' own columns come first. A key in another letter case is the same column."""
        own = list(self.served.names) if self.served else []
        twins = set(twins_among(tuple(own)))
        for digest, version in self.versions.items():
            own += version.list_keys or ()
            own += [version.bare_key] if version.bare_key else []
            twins |= stats[digest].twins | twins_among(tuple(version.list_keys or ()))
        wanted = self.model.names if self.model else []
        commonest = [key for key, _ in keys.most_common() if not (self.sparse and is_index(key))]
        spellings = {folded(key): key for key in reversed([*wanted, *own, *commonest])}
        kept = set(map(folded, [*wanted, *own]))
        extra = [key for key in map(folded, commonest) if key not in kept]
        kept.update(extra[:MAX_EXTRA_KEYS] if self.served else extra)
        kept.discard("")  # a data frame's index
        names = {}
        for key in [*own, *keys]:
            if folded(key) in kept and not (self.sparse and is_index(key)):
                names[key] = key if key in twins else spellings[folded(key)]
        return names

    def names_of(self, digest: str, keys: Sequence[str]) -> list[str | None]:
        """The column of each of a record's keys, or None."""
        schema = self.versions[digest].schema
        located = schema.locate(keys) if schema and not self.sparse else {}
        names = {key: self._of_keys.get(field.name) for key, field in located.items()}
        taken = set(names.values())
        for key in keys:
            if key not in names and self._of_keys.get(key) not in taken:
                names[key] = self._of_keys.get(key)
        return list(map(names.get, keys))

    def name_of(self, key: str) -> str | None:
        return self._of_keys.get(key)

    def names_by_place(self, digest: str) -> dict[Place, str]:
        names: dict[Place, str] = dict(self._of_keys.items())
        for place, key in enumerate(self.versions[digest].list_keys or ()):
            if key in self._of_keys:
                names[place] = self._of_keys[key]
        return names

    def row_counts(self, digest: str, stats: LoggedRowStats) -> tuple[Counter[str | None], int]:
        """How many of a version's rows have each column, and how many are read in all."""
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
