"""What a model file holds, as plain data: its columns, how it was made, and its weights."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import ModelTests
from polylogit.artifact.weights import read_weights
from polylogit.errors import Option
from polylogit.runtime.coefficients import coefficient_table
from polylogit.runtime.effects import is_listed, read_effects
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.term_sizes import term_sizes
from polylogit.schema.labels import ClassFinder, class_column
from polylogit.values.table import Array, Strings, Table, Values

TEST_FIGURES = (
    "std_error",
    "z",
    "p_value",
    "ci_low",
    "ci_high",
    "odds_ratio",
    "marginal_effect",
    "marginal_effect_std_error",
)


class Inspection:
    """Weights are shown for every class, or against `reference`.

    That defaults to the one named in training or, where there are standard errors, the first class.
    """

    def __init__(self, predictor: Predictor, reference: object = None) -> None:
        self._predictor = predictor
        metadata = predictor.metadata
        if reference is None:
            reference = metadata.settings.get("reference")
        if reference is None and metadata.statistics is not None:
            reference = metadata.classes[0]
        place = (
            None
            if reference is None
            else ClassFinder(metadata.classes).require(reference, Option("reference"))
        )
        self.reference = None if place is None else metadata.classes[place]
        self.effects = read_effects(predictor, place)
        self.coefficients = Table({})
        self._terms: list[int | None] = []  # of each of its rows; None for an intercept
        self.statistics: ModelTests | None = None
        if (weights := read_weights(predictor.content)) is not None:
            self._tabulate(weights.matrix, weights.intercept, place)

    def _tabulate(self, matrix: Array, intercept: Array | None, reference: int | None) -> None:
        """One row for each class and term, with the terms in the order of their columns."""
        classes = self._predictor.classes
        encoder = self._predictor.encoder
        table = coefficient_table(matrix, intercept, self._predictor.metadata.statistics, reference)
        first = int(intercept is not None)
        names = ["intercept"] * first + [term.name for term in encoder.terms]
        used = [at for field in encoder.schema.used for at in encoder.places[field.name]]
        rows = [0] * first + [first + at for at in used]
        self._terms = [*[None] * first, *used] * len(table.classes)
        owners = np.repeat(table.classes, len(rows))
        columns: dict[str, Values] = {
            "class": class_column(classes, owners),
            "term": Strings(names, np.tile(rows, len(table.classes))),
            "estimate": table.estimate[rows].T.ravel(),
        }
        if table.tests is not None:
            columns |= {name: getattr(table.tests, name)[rows].T.ravel() for name in TEST_FIGURES}
            notes = table.tests.note[rows].T.ravel().tolist()
            kinds = sorted(set(notes) - {None})
            columns["note"] = Strings(kinds, np.array([kinds.index(n) if n else -1 for n in notes]))
            self.statistics = table.tests.model
        self.coefficients = Table(columns)

    def records(self) -> list[dict[str, Any]]:
        """The coefficients, with None for a figure that does not exist."""
        values: Mapping[str, Any] = self.coefficients.columns
        columns = {name: list(map(_finite, values[name].tolist())) for name in values}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def linear_records(self) -> list[dict[str, Any]]:
        """Those that tell a reader something. A term's also has `effect` and `rows`."""
        linear = is_listed(self._predictor)
        sizes = term_sizes(self._predictor)
        records = []
        for record, term in zip(self.records(), self._terms, strict=True):
            if term is None:
                records.append(record)
            elif linear[term]:
                effect = (record["estimate"] or 0) * float(sizes.deviations[term])
                records.append(record | {"effect": effect, "rows": _finite(float(sizes.rows[term]))})
        return records

    def document(self) -> dict[str, Any]:
        metadata = self._predictor.metadata
        used = [column for column in metadata.columns if not column.ignored]
        features = [{"name": name, "kind": each.shown_kind} for each in used for name in each.shown_names]
        return {
            "format_version": metadata.format_version,
            "digest": self._predictor.digest,
            "classes": metadata.classes,
            "label": metadata.label,
            "threshold": metadata.threshold,
            "costs": metadata.costs_by_class,
            "features": features,
            "ignored": [{"name": c.name, "reason": c.ignored} for c in metadata.columns if c.ignored],
            "encoder": metadata.pretrained and metadata.pretrained.model_dump(),
            "settings": metadata.settings,
            "provenance": metadata.provenance,
            "metrics": metadata.metrics,
            "statistics": self.statistics,
            "reference": self.reference,
            "coefficients": self.records(),
            "importance": importance_records(metadata),
            "curves": [each.document() for each in self.effects if not each.grid.is_pair],
            "pairs": [each.document() for each in self.effects if each.grid.is_pair],
        }


def importance_records(metadata: Metadata) -> list[dict[str, Any]]:
    return [{"feature": each.feature, "importance": each.importance} for each in metadata.importance or ()]


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
