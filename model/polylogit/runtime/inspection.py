"""What a model file holds, as plain data: its columns, how it was made, and its weights."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import read_weights
from polylogit.artifact.training_info import ModelTests
from polylogit.errors import Option
from polylogit.runtime.coefficients import coefficient_table, term_sizes
from polylogit.runtime.effects import is_listed, read_effects
from polylogit.runtime.predictor import Predictor
from polylogit.schema.labels import ClassFinder, Label, class_column
from polylogit.values.table import Array, Strings, Table, Values

TEST_COLUMNS = (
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
    """What `polylogit inspect` shows. Weights are given for every class, or against `reference`.

    That defaults to the class named in training or, where there are standard errors, to the first class.
    """

    def __init__(self, predictor: Predictor, reference: object = None) -> None:
        self._predictor = predictor
        metadata = predictor.metadata
        if reference is None:
            reference = metadata.settings.get("reference")
        if reference is None and metadata.statistics is not None:
            reference = metadata.classes[0]
        index = None
        self.reference: Label | None = None
        if reference is not None:
            index = ClassFinder(metadata.classes).require(reference, Option("reference"))
            self.reference = metadata.classes[index]
        self.effects = read_effects(predictor, index)
        self.coefficients = Table({})
        self._terms: list[int | None] = []  # of each of its rows; None for an intercept
        self.statistics: ModelTests | None = None
        weights = read_weights(predictor.content)
        if weights is not None:
            self._tabulate(weights.matrix, weights.intercept, index)

    def _tabulate(self, matrix: Array, intercept: Array | None, reference: int | None) -> None:
        """Fill the table with a row for each class and term, in the order of the terms' columns."""
        classes = self._predictor.classes
        featurizer = self._predictor.featurizer
        table = coefficient_table(matrix, intercept, self._predictor.metadata.statistics, reference)
        names = [term.name for term in featurizer.terms]
        rows: list[int] = []
        for field in featurizer.schema.used:
            rows.extend(featurizer.term_indices[field.name])
        terms: list[int | None] = list(rows)
        if intercept is not None:  # which is the table's first row
            names.insert(0, "intercept")
            terms.insert(0, None)
            rows = [0] + [row + 1 for row in rows]
        self._terms = terms * len(table.classes)
        class_indices = np.repeat(table.classes, len(rows))
        columns: dict[str, Values] = {
            "class": class_column(classes, class_indices),
            "term": Strings(names, np.tile(rows, len(table.classes))),
            "estimate": table.estimate[rows].T.ravel(),
        }
        if table.tests is not None:
            columns |= {name: getattr(table.tests, name)[rows].T.ravel() for name in TEST_COLUMNS}
            notes = table.tests.note[rows].T.ravel().tolist()
            kinds = sorted(set(notes) - {None})
            codes = [kinds.index(note) if note else -1 for note in notes]
            columns["note"] = Strings(kinds, np.array(codes))
            self.statistics = table.tests.model
        self.coefficients = Table(columns)

    def records(self) -> list[dict[str, Any]]:
        """Return the coefficients as dicts, with None for an undefined value."""
        values: Mapping[str, Any] = self.coefficients.columns
        columns = {name: list(map(_finite, values[name].tolist())) for name in values}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def linear_records(self) -> list[dict[str, Any]]:
        """Return the records worth listing for a reader. A term's also has `effect` and `rows`."""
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
        """Return what `inspect --json` prints."""
        metadata = self._predictor.metadata
        features = []
        ignored = []
        for column in metadata.columns:
            if column.ignored:
                ignored.append({"name": column.name, "reason": column.ignored})
            else:
                features += [{"name": name, "kind": column.shown_kind} for name in column.shown_names]
        return {
            "format_version": metadata.format_version,
            "digest": self._predictor.digest,
            "classes": metadata.classes,
            "label": metadata.label,
            "threshold": metadata.threshold,
            "costs": metadata.costs_by_class,
            "features": features,
            "ignored": ignored,
            "encoder": metadata.pretrained.model_dump() if metadata.pretrained else None,
            "settings": metadata.settings,
            "provenance": metadata.provenance,
            "metrics": metadata.metrics,
            "statistics": self.statistics,
            "reference": self.reference,
            "coefficients": self.records(),
            "importance": importance_records(metadata),
            "curves": [item.document() for item in self.effects if not item.spline.is_pair],
            "pairs": [item.document() for item in self.effects if item.spline.is_pair],
        }


def importance_records(metadata: Metadata) -> list[dict[str, Any]]:
    return [{"feature": item.feature, "importance": item.importance} for item in metadata.importance or ()]


def _finite(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
