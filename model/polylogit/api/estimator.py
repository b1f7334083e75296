"""`SoftmaxRegression`: the linear model alone, as a scikit-learn estimator."""

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, Literal, Self, TypedDict

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from polylogit.artifact.training_info import Statistics
from polylogit.errors import DataError, PolylogitWarning, quoted
from polylogit.fit.chunk import Array, Chunk, sample_rows
from polylogit.fit.estimator_input import array_rows
from polylogit.fit.fitting import Fit, fit_rows
from polylogit.fit.functions import log_softmax, softmax
from polylogit.fit.objective import reweigh
from polylogit.fit.settings import FitSettings
from polylogit.schema.labels import plain_classes
from polylogit.system.files import MODEL_FILE, replacing
from polylogit.training.duplicates import with_copies_grouped

# The rows that `fit` samples, and that `to_onnx` makes up to check its graph on: fewer as they get wider.
MIN_SAMPLE_ROWS = 50
MAX_SAMPLE_ROWS = 1_000
SAMPLE_CELLS = 2**18


class _FitRecord(TypedDict):
    """What exporting needs beyond the public attributes. It is pickled: plain data, and no rows."""

    settings: dict[str, Any]
    rows: int
    log_likelihood: float
    warnings: list[tuple[str, str]]  # each one's message and code
    statistics: Statistics | None
    means: Array  # [D]
    deviations: Array  # [D]
    fits_float32: Array  # [D]: whether float32 holds the column's values exactly
    density: float  # the share of cells that are not 0


class SoftmaxRegression(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Multinomial logistic regression on a matrix of numbers, as a scikit-learn classifier.

    It minimises the weighted mean cross-entropy plus
    `alpha * (l1_ratio * ‖W‖₁ + (1 − l1_ratio) / 2 * ‖W‖²)`. For a table with strings, dates or missing
    cells, use `TableClassifier`.

    Parameters
    ----------
    alpha : float or "auto", default=1e-4
        The strength of the penalty. 0 is maximum likelihood, and "auto" chooses it by held-out log loss.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, from 0 (ridge) to 1 (lasso).
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.
    standardize : bool, default=True
        Whether the penalty applies to standardised columns. A sparse X is never rescaled.
    class_weight : "balanced", dict or None, default=None
        "balanced" gives every class the same total weight. A dict gives each label a factor.
    solver : "auto" or "gradient", default="auto"
        "gradient" is plain gradient ascent, a slow reference.

    Attributes
    ----------
    coef_ : array of shape (K, D)
        The weights, in X's own units. There is a row for each class, even for two classes.
    intercept_ : array of shape (K,)
        Each class's intercept.
    classes_ : array of shape (K,)
        The sorted classes.
    alpha_ : float
        The strength of the penalty, as given or as chosen.
    objective_ : float
        The value of the objective where the fit ended.
    converged_ : bool
        Whether the solver reached the optimum.
    n_iter_ : int
        The number of iterations that it took.
    """

    def __init__(
        self,
        alpha: float | Literal["auto"] = 1e-4,
        *,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        standardize: bool = True,
        class_weight: str | dict[Any, float] | None = None,
        solver: str = "auto",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.class_weight = class_weight
        self.solver = solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a dense or sparse X (N, D) to labels y (N,), and return the estimator.

        y may also be distributions (N, K) over the classes 0 to K − 1. `sample_weight` gives each row a
        weight. Dask arrays and frames stay on the cluster of the current Dask client, if there is one.

        A fit that reaches no optimum, as on separable classes with no penalty, issues scikit-learn's
        `ConvergenceWarning`.
        """
        settings = FitSettings(
            alpha=None if self.alpha == "auto" else self.alpha,
            l1_ratio=self.l1_ratio,
            intercept=self.fit_intercept,
            standardize=self.standardize,
            class_weight=None if isinstance(self.class_weight, dict) else self.class_weight,
            solver=self.solver,
            folds=None if self.alpha in ("auto", None) else 0,
        )
        rows, self.classes_, dense_terms = array_rows(self, X, y, sample_weight)
        if settings.alpha is None:
            rows = with_copies_grouped(rows)
        if isinstance(self.class_weight, dict):
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
            rows = rows.map(partial(reweigh, factors))
        names = [str(name) for name in getattr(self, "feature_names_in_", [])]
        fit: Fit[None] = fit_rows(rows, len(self.classes_), np.ones(dense_terms), settings, names=names)
        for warning in fit.warnings:
            if fit.converged:
                warnings.warn(warning, stacklevel=2)
            else:
                warnings.warn(ConvergenceWarning(str(warning)), stacklevel=2)
        self.coef_ = fit.weights.T
        self.intercept_ = fit.intercept
        self.alpha_ = fit.alpha
        self.objective_ = fit.objective
        self.converged_ = fit.converged
        self.n_iter_ = fit.iterations
        self._record = _record_of(settings, fit, sample_rows(rows, self._sample_size()))
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if saved := state.pop("_saved", None):  # an `old_pickles.SavedFit`
            state["_record"] = _record_of(*saved)
        super().__setstate__(state)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write a model file to serve. It takes X's columns as dense rows, even after a sparse fit."""
        # Imported late, so that fitting alone does not load onnx and onnxruntime.
        from polylogit.artifact.metadata import Metadata
        from polylogit.artifact.model_file import Weights
        from polylogit.artifact.serialization import serialize_model, synthetic_rows
        from polylogit.schema.names import numbered
        from polylogit.schema.numbers import FLOAT32_MAX
        from polylogit.training.fit_metadata import describe_fit
        from polylogit.transforms.numeric import Numeric

        check_is_fitted(self, "coef_")
        record = self._record
        settings = FitSettings(**record["settings"])
        fit = self._restored_fit()
        names = getattr(self, "feature_names_in_", numbered(self.n_features_in_))
        too_large = np.abs(fit.means) > FLOAT32_MAX
        if too_large.any():
            name = str(names[int(too_large.argmax())])
            raise DataError(
                f"Column {quoted(name)} has numbers beyond float32, which a model file cannot take. "
                "Rescale it, and fit again.",
                column=name,
            )
        model = Metadata(
            classes=plain_classes(self.classes_),
            columns=[Numeric(name=name, fill=mean) for name, mean in zip(names, fit.means, strict=True)],
        )
        weights = Weights(self.coef_.T, self.intercept_ if settings.intercept else None)
        rows = synthetic_rows(self._sample_size(), fit.means, fit.deviations, record["density"], weights)
        # A graph in float32 rounds its input, which costs nothing where the real values need no rounding.
        exact = record["fits_float32"]
        rows[:, exact] = rows[:, exact].clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
        content = serialize_model(describe_fit(model, settings, fit), weights, rows)
        with replacing(path, MODEL_FILE) as temporary:
            temporary.write_bytes(content)

    # skl2onnx looks for these names. `alias` lets it take the options of its own linear classifiers.
    alias = "SklearnLinearClassifier"

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """Return the function by which skl2onnx finds the shapes of the outputs."""
        from polylogit.exporting import skl2onnx_converter

        return partial(skl2onnx_converter.shapes, plain_classes(self.classes_))

    def onnx_converter(self) -> Callable[..., None]:
        """Return the function by which skl2onnx converts this estimator, alone or in a pipeline."""
        from polylogit.exporting import skl2onnx_converter

        return partial(skl2onnx_converter.convert, plain_classes(self.classes_), self._record["means"])

    def decision_function(self, X: Any) -> Array:
        """Return the logits (N, K) or, for two classes, the log-odds of the second (N,)."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        best = self._logits(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, (N, K), in the order of `classes_`."""
        return softmax(self._logits(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the natural logarithm of the probability of each class, (N, K)."""
        return log_softmax(self._logits(X))

    def _logits(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return np.asarray(X @ self.coef_.T + self.intercept_)

    def _sample_size(self) -> int:
        return int(np.clip(SAMPLE_CELLS // self.n_features_in_, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))

    def _restored_fit(self) -> Fit[None]:
        """Rebuild the fit, with all that a model file records of it."""
        record = self._record
        return Fit(
            weights=self.coef_.T,
            intercept=self.intercept_,
            means=record["means"],
            deviations=record["deviations"],
            rows=record["rows"],
            alpha=self.alpha_,
            objective=self.objective_,
            log_likelihood=record["log_likelihood"],
            converged=self.converged_,
            iterations=self.n_iter_,
            history=(),
            warnings=tuple(PolylogitWarning(message, code=code) for message, code in record["warnings"]),
            statistics=record["statistics"],
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _record_of(settings: FitSettings, fit: Fit[None], sample: Chunk) -> _FitRecord:
    if sample.sparse is None:
        rows, columns = sample.dense.nonzero()
        values = sample.dense[rows, columns]
    else:
        columns = sample.sparse.indices
        values = sample.sparse.data
    with np.errstate(over="ignore"):
        is_rounded = values.astype(np.float32) != values
    fits_float32 = np.ones(len(fit.means), bool)
    fits_float32[columns[is_rounded]] = False
    return _FitRecord(
        settings=asdict(settings),
        rows=fit.rows,
        log_likelihood=fit.log_likelihood,
        warnings=[(warning.with_flags(), warning.code) for warning in map(_as_warning, fit.warnings)],
        statistics=fit.statistics,
        means=fit.means,
        deviations=fit.deviations,
        fits_float32=fits_float32,
        density=len(values) / (len(sample) * len(fit.means)),
    )


def _as_warning(warning: str | PolylogitWarning) -> PolylogitWarning:
    """A pickle of release 0.1.0 holds a fit's warnings as strings."""
    return PolylogitWarning(warning) if isinstance(warning, str) else warning
