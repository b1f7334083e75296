"""All of `train` as a scikit-learn estimator of data frames."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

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
from polylogit.data.declared_options import FIT, Help, declared_options, with_parameters
from polylogit.data.formats import LABEL, column_names
from polylogit.data.formats.arrays import arrow_columns
from polylogit.data.formats.arrow import arrow_table
from polylogit.errors import DataError, Option, PolylogitError, quoted
from polylogit.fit.estimator_input import class_indices, row_weights
from polylogit.schema.labels import Classes, ClassFinder, plain_classes
from polylogit.schema.names import find_column, header_name, numbered, renamed_repeats
from polylogit.schema.spelling import visible
from polylogit.training.roles import copies_of_labels, find_columns
from polylogit.training.train_options import ModelOptions
from polylogit.values.table import Array

_DECLARED = declared_options(ModelOptions)
_COLUMN_OPTIONS = {name for name, option in _DECLARED.items() if option.help.metavar == "COL"}
_MULTI_COLUMN_OPTIONS = {name for name in _COLUMN_OPTIONS if _DECLARED[name].help.repeatable}
_SINGLE_COLUMN_OPTIONS = _COLUMN_OPTIONS - _MULTI_COLUMN_OPTIONS
_RENUMBERED = (
    " Some of scikit-learn's tools, such as cross_val_predict for probabilities, number the sorted classes "
    "from 0 before they fit. Name a class by that number there."
)


@dataclass(kw_only=True, eq=False, repr=False)
class TableClassifier(ClassifierMixin, BaseEstimator, ModelOptions):  # type: ignore[misc]
    """All of `polylogit.train` as a scikit-learn classifier.

    It takes a table of numbers, strings, dates and missing cells as it is, with no preprocessing. A column is
    given by its name in X, or by its position from 1.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    model_ : Model
        The fitted model, which you can save, serve or explain.
    classes_ : array of shape (K,)
        The sorted classes of y. This is the order of `predict_proba`'s columns, even with `positive`.
    n_features_in_ : int
        The number of X's columns, whether the model uses them or not.
    feature_names_in_ : array of str
        The names of those columns, if X has names.
    """

    # scikit-learn also allows a dict here.
    class_weight: Annotated[
        Literal["balanced"] | dict[Any, float] | None,
        Help(
            FIT,
            "",
            "With balanced, every class gets the same total weight. A dict gives each label a factor.",
        ),
    ] = None  # type: ignore[assignment]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on a data frame or an array X (N, D) and its labels y (N,), and return the estimator.

        Rows match their labels by position, not by a frame's index. A `sample_weight` of 3 counts as three
        rows.
        """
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
        self._class_indices = np.array([finder.index(str(each)) for each in self.model_.classes])
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, (N, K), in the order of `classes_`."""
        rows = self._rows(X)
        probabilities = np.zeros((len(rows), len(self.classes_)), np.float32)
        probabilities[:, self._class_indices] = self.model_.predict_proba(rows)
        return probabilities

    def predict(self, X: Any) -> Array:
        """Return each row's label: the likeliest class, unless `threshold` or `cost` decides."""
        rows = self._rows(X)
        predicted = self.model_.predict(rows)
        order = np.argsort(self.model_.classes)
        indices = order[np.searchsorted(self.model_.classes, predicted, sorter=order)]
        return np.asarray(self.classes_[self._class_indices[indices]])

    def _options(self, header: list[str]) -> dict[str, Any]:
        """Return the keywords for `train`. Columns are found now, so that -1 is X's last, not the label."""
        names = _names(header)
        options: dict[str, Any] = {}
        for name, value in self.get_params(deep=False).items():
            if value is None:
                continue
            if name in _SINGLE_COLUMN_OPTIONS:
                options[name] = find_column(value, names, Option(name))
            elif name in _MULTI_COLUMN_OPTIONS:
                options[name] = find_columns(name, value, names)
            elif name == "base":
                options[name] = {find_column(column, names, Option(name)): value[column] for column in value}
            else:
                options[name] = value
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
        """Return X with the column names that it had in `fit`. If its names differ, columns match by
        position.
        """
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


TableClassifier.__doc__ = with_parameters(TableClassifier.__doc__, TableClassifier)
# Without the help text in its annotations, the signature is short enough to read.
_SELF = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
_PARAMETERS = [option.parameter for option in declared_options(TableClassifier).values()]
TableClassifier.__init__.__signature__ = inspect.Signature([_SELF, *_PARAMETERS])  # type: ignore[attr-defined]


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _names(header: list[str]) -> list[str]:
    """Return the columns' names as training reads them."""
    return [name for name in column_names(header, "X") if name is not None]


def _label_name(y: Any) -> str:
    """Name the label column after a series, so that the saved model finds the labels in a file."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and _names([name]) == [name] else LABEL


def _with_column(table: pa.Table, wanted: str, cells: pa.Array) -> tuple[pa.Table, str]:
    """Return the table with one more column, and its name, which is numbered if `wanted` is taken."""
    name = renamed_repeats([*map(header_name, table.column_names), wanted])[-1]
    return table.append_column(name, cells), name


def _complete_labels(y: Any) -> Array:
    """Return y as an array. Missing labels are refused, since scikit-learn's scorers cannot skip them."""
    labels = np.asarray(y)
    # `from_pandas` takes None, NaN and pandas' NA for nulls.
    distinct = set(labels.flat) if labels.dtype == object else set()
    if not all(pa.scalar(label, from_pandas=True).is_valid for label in distinct):
        raise DataError("Some rows have no label in y. Leave them out of X and y.", code="invalid_label")
    assert_all_finite(labels, input_name="y")
    return labels


def _refuse_unwritable(labels: Classes) -> None:
    """Refuse labels that a model would read as no label, or as another class."""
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
