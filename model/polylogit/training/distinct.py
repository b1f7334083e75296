"""The rows that say what each column is, and which of its levels and words a model keeps.

A row that was copied is one row for that. Otherwise its ID would pass for a measurement, and its name would
be stored, and would mark the class that was oversampled.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from polylogit.fit.chunk import Key
from polylogit.rows import Rows
from polylogit.table import Array, Table
from polylogit.training.copies import first_copies
from polylogit.training.encoding import Encoding
from polylogit.training.roles import Roles
from polylogit.training.survey import Survey, survey
from polylogit.training.vocabulary import Terms, count_terms


@dataclass(frozen=True)
class Distinct:
    roles: Roles
    survey: Survey
    tables: Rows[Table]  # with every copy
    firsts: Mapping[Key, Array] | None = None  # as `first_copies` gives them, if rows were copied

    @classmethod
    def without_copies(cls, tables: Rows[Table], encoding: Encoding, found: Survey) -> "Distinct":
        firsts = first_copies(tables.map(encoding.outline).persist(keep_sources=True), found.rows)
        roles = encoding.roles
        distinct = tables.map(partial(_first_copies, roles, firsts))
        return cls(roles, distinct.reduce(partial(survey, roles)), tables, firsts)

    def count_terms(
        self, subwords: bool, split: Callable[[str], list[str]], names: list[str]
    ) -> Mapping[str, Terms]:
        """A further pass over the rows, given how to split a text and which columns to count."""
        count = partial(count_terms, self.roles, subwords, split, names)
        terms = self.tables.reduce(count)
        if self.firsts is None:
            return terms
        distinct = self.tables.map(partial(_first_copies, self.roles, self.firsts)).reduce(count)
        return {name: terms[name].with_rows_of(distinct[name]) for name in names}


def _first_copies(roles: Roles, firsts: Mapping[Key, Array], table: Table) -> Table:
    table = roles.counted(table)
    return table.where(np.unpackbits(firsts[table.origin.key], count=len(table)).astype(bool))
