"""All of `train` as a scikit-learn estimator of data frames."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from polylogit.api.trainer import train
from polylogit.artifact.session import Device
from polylogit.data.formats import LABEL, column_names
from polylogit.data.formats.arrays import arrow_columns
from polylogit.data.formats.arrow import arrow_table
from polylogit.errors import DataError, Option, PolylogitError, quoted
from polylogit.fit.estimator_input import class_indices, row_weights
from polylogit.schema.labels import Classes, ClassFinder, Label, plain_classes
from polylogit.schema.names import find_column, header_name, numbered, renamed_repeats
from polylogit.schema.spelling import visible
from polylogit.training.roles import SINGLE_COLUMN_OPTIONS, Col, Cols, copies_of_labels, find_columns
from polylogit.values.table import Array

REPEATABLE_OPTIONS = ("features", "drop", "numeric", "categorical", "text", "increasing", "decreasing")
_RENUMBERED = (
    " Some of scikit-learn's tools, such as cross_val_predict for probabilities, number the sorted classes "
    "from 0 before they fit. Name a class by that number there."
)


class TableClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What `polylogit.train` makes of a table of numbers, strings, dates and missing cells.

    Parameters
    ----------
    Each is the keyword of `train` of the same name. A column is its name in X, or else its position from 1.
    `class_weight` may also be a factor for each label, as elsewhere in scikit-learn.

    Attributes
    ----------
    model_ : the fitted `Model`, to save, serve or explain.
    classes_ : y's sorted classes, which is the order of `predict_proba`'s columns, also with `positive`.
    n_features_in_, feature_names_in_ : all of X's columns, whether the model uses them or not.
    """

    def __init__(
        self,
        *,
        features: Cols = None,
        drop: Cols = None,
        numeric: Cols = None,
        categorical: Cols = None,
        text: Cols = None,
        increasing: Cols = None,
        decreasing: Cols = None,
        terms: Literal["linear", "curves", "auto"] | None = None,
        encoder: str | os.PathLike[str] | None = None,
        device: Device = "cpu",
        alpha: float | Literal["auto"] = "auto",
        l1_ratio: float = 0.0,
        intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        weight: Col | None = None,
        class_weight: str | dict[Any, float] | None = None,
        threshold: float | None = None,
        positive: Label | None = None,
        cost: Mapping[Any, float] | None = None,
        reference: Label | None = None,
        base: Mapping[str, object] | None = None,
        folds: int | None = None,
        group: Col | None = None,
        time: Col | None = None,
        seed: int = 0,
        missing: Sequence[str] | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        date_format: str | None = None,
        memory_limit: int | str | None = None,
        scheduler: str | None = None,
    ) -> None:
        self.features = features
        self.drop = drop
        self.numeric = numeric
        self.categorical = categorical
        self.text = text
        self.increasing = increasing
        self.decreasing = decreasing
        self.terms = terms
        self.encoder = encoder
        self.device = device
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.intercept = intercept
        self.standardize = standardize
        self.solver = solver
        self.weight = weight
        self.class_weight = class_weight
        self.threshold = threshold
        self.positive = positive
        self.cost = cost
        self.reference = reference
        self.base = base
        self.folds = folds
        self.group = group
        self.time = time
        self.seed = seed
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order
        self.date_format = date_format
        self.memory_limit = memory_limit
        self.scheduler = scheduler

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a data frame or an array X (N, D) to labels (N,). Rows match by position, not by index."""
        table = self._table(X, y, reset=True)
        classes, indices = class_indices(_complete_labels(y))
        check_consistent_length(table, indices)
        labels = plain_classes(classes)
        _refuse_unwritable(labels)
        columns = table.column_names
        options = self._options(columns)
        options["drop"] = [*options.get("drop", ()), *copies_of_labels(X, y)]
        if not _is_frame(X):
            options.setdefault("terms", "linear")  # as `train` has it for an array

        weights = row_weights(sample_weight, table)
        if isinstance(self.class_weight, dict):
            factors = compute_class_weight(options.pop("class_weight"), classes=classes, y=classes)
            weights = factors[indices] if weights is None else factors[indices] * weights
        if weights is not None:
            self._check_weights(weights)
            table, options["weight"] = _with_column(table, "sample_weight", pa.array(weights))
        table, label = _with_column(table, _label_name(y), pa.array(labels).take(indices))
        # To scikit-learn, `spam` and `Spam` are two classes.
        options["categorical"] = [*options.get("categorical", ()), label]

        try:
            self.model_ = train(table, label, **options)
        except PolylogitError as error:
            if error.code == "unknown_class" and labels == list(range(len(labels))):
                raise PolylogitError(*error.parts, _RENUMBERED, code=error.code) from None
            raise
        self.classes_ = classes
        self._columns = columns
        # `positive` reorders the model's classes, and one whose rows all have the weight 0 is not among them.
        finder = ClassFinder(labels)
        self._class_indices = np.array([finder.place(str(each)) for each in self.model_.classes])
        return self

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (N, K), in the order of `classes_`."""
        rows = self._rows(X)
        probabilities = np.zeros((len(rows), len(self.classes_)), np.float32)
        probabilities[:, self._class_indices] = self.model_.predict_proba(rows)
        return probabilities

    def predict(self, X: Any) -> Array:
        """Each row's label: the likeliest, unless `threshold` or `cost` decides."""
        rows = self._rows(X)
        predicted = self.model_.predict(rows)
        order = np.argsort(self.model_.classes)
        places = order[np.searchsorted(self.model_.classes, predicted, sorter=order)]
        return np.asarray(self.classes_[self._class_indices[places]])

    def _options(self, header: list[str]) -> dict[str, Any]:
        """The keywords for `train`. Columns are found now, so that -1 is X's last and never the label."""
        options = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        names = _names(header)
        for option, given in options.items():
            if option in SINGLE_COLUMN_OPTIONS:
                options[option] = find_column(given, names, Option(option))
            elif option in REPEATABLE_OPTIONS:
                options[option] = find_columns(option, given, names)
            elif option == "base":
                options[option] = {find_column(name, names, Option(option)): given[name] for name in given}
        return options

    def _check_weights(self, weights: Array) -> None:
        if self.weight is not None:
            raise PolylogitError(
                Option("weight"),
                " cannot combine with sample_weight, or with a factor for each class. Leave one of them out.",
                code="conflicting_options",
            )
        if not weights.any():
            raise DataError("Every row's weight is zero, so there is no row to train on.", code="no_rows")

    def _table(self, X: Any, y: Any = "no_validation", *, reset: bool) -> pa.Table:
        if _is_frame(X):
            table = arrow_table(X)
        else:
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
            table = pa.table(arrow_columns(X), names=numbered(X.shape[1]))
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        return table

    def _rows(self, X: Any) -> pa.Table:
        """X under the names that it had in `fit`. Without them, columns match by position."""
        check_is_fitted(self, "model_")
        table = self._table(X, reset=False)
        if set(table.column_names) == set(self._columns):
            return table
        return table.rename_columns(self._columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _names(header: list[str]) -> list[str]:
    """The columns' names as training reads them."""
    return [name for name in column_names(header, "X") if name is not None]


def _label_name(y: Any) -> str:
    """A series lends its name, so that the saved model finds the labels in a file."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and _names([name]) == [name] else LABEL


def _with_column(table: pa.Table, wanted: str, cells: pa.Array) -> tuple[pa.Table, str]:
    """The table with one more column, and that column's name, which is numbered if `wanted` is taken."""
    name = renamed_repeats([*map(header_name, table.column_names), wanted])[-1]
    return table.append_column(name, cells), name


def _complete_labels(y: Any) -> Array:
    """scikit-learn's scorers have no place for a row with no label."""
    labels = np.asarray(y)
    # `from_pandas` takes None, NaN and pandas' NA for nulls.
    distinct = set(labels.flat) if labels.dtype == object else set()
    if not all(pa.scalar(label, from_pandas=True).is_valid for label in distinct):
        raise DataError("Some rows have no label in y. Leave them out of X and y.", code="invalid_label")
    assert_all_finite(labels, input_name="y")
    return labels


def _refuse_unwritable(labels: Classes) -> None:
    """A model would read these as no label, or as another class."""
    seen = {""}
    for label in labels:
        text = visible(str(label))
        if text in seen:
            raise DataError(
                f"The label {quoted(label)} is blank, or differs from another only in spaces or invisible "
                "characters. Rename it in y, or leave its rows out.",
                code="invalid_label",
            )
        seen.add(text)
