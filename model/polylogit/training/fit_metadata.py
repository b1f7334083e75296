"""What a model file records of its fit, for `train` and the estimator alike."""

from importlib.metadata import version
from typing import Any

from polylogit.artifact.metadata import FORMAT_VERSION, Metadata
from polylogit.artifact.training_info import Provenance, TrainingMetrics, TrainingSettings, record_warnings
from polylogit.fit.fitting import Fit
from polylogit.fit.settings import FitSettings


def _settings(settings: FitSettings) -> TrainingSettings:
    return TrainingSettings(
        alpha=settings.alpha,
        l1_ratio=settings.l1_ratio,
        intercept=settings.intercept,
        standardize=settings.standardize,
        solver=settings.solver,
        class_weight=settings.class_weight,
        folds=settings.folds,
        seed=settings.seed,
        threshold=settings.threshold,
    )


def describe_fit(
    model: Metadata,
    settings: FitSettings,
    fit: Fit[Any],
    more: TrainingMetrics | None = None,
) -> Metadata:
    """Add the results of a fit to the model's metadata. `more` holds any further metrics of the caller's."""
    featurizer = model.featurizer()
    more = more or TrainingMetrics()
    metrics = TrainingMetrics(
        rows=fit.rows,
        alpha=fit.alpha,
        objective=fit.objective,
        log_likelihood=fit.log_likelihood,
        converged=fit.converged,
        iterations=fit.iterations,
    )
    metrics = more | metrics
    record_warnings(metrics, fit.warnings)
    known = {
        "format_version": FORMAT_VERSION,
        "means": fit.means[: featurizer.dense_width].tolist(),
        "sparse_means": {
            name: fit.means[indices].tolist() for name, indices in featurizer.centred_sparse.items()
        },
        "deviations": fit.deviations[: featurizer.dense_width].tolist(),
        "settings": _settings(settings) | model.settings,
        "metrics": metrics,
        "provenance": Provenance(polylogit=version("polylogit")) | model.provenance,
        "statistics": fit.statistics,
    }
    return Metadata.model_validate(dict(model) | known)
