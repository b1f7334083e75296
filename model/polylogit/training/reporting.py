"""Which rows a newly trained model's report is drawn from."""

import os
import warnings
from functools import partial

import numpy as np

from polylogit.errors import PolylogitError, PolylogitWarning
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit
from polylogit.fit.model import Linear
from polylogit.metrics.quality import Quality, Scored
from polylogit.report.model import write_report
from polylogit.rows import Rows
from polylogit.runtime.predictor import Predictor
from polylogit.training.held_out import HeldOut


def report_training(
    path: str | os.PathLike[str],
    predictor: Predictor,
    fit: Fit[HeldOut],
    chunks: Rows[Chunk],
    test: Scored | None,
) -> None:
    """The test rows or else the held-out ones. Only where there are neither, the training rows."""
    scored, notes = [test] if test else [], list(predictor.metadata.metrics["warnings"])
    if fit.held_out:
        origin = f"validation rows ({fit.validated_on})"
        scored.append(Scored("Validation", origin, fit.held_out.quality))
    if not scored:
        model = Linear(np.vstack([fit.intercept, fit.weights]), np.zeros(0), subtract=False)
        quality = chunks.reduce(partial(_quality, model, predictor.metadata.threshold))
        scored.append(Scored("Training", "training rows", quality))
        notes.append(
            f"No rows were held out ({fit.validated_on}), so these figures are from rows that the model was "
            "fitted to, and flatter it. Give --test for fair ones."
        )
    try:
        write_report(path, predictor, scored, notes=notes)
    except PolylogitError as error:  # which must not cost the user the model
        warnings.warn(f"The model has no report: {error}", PolylogitWarning, stacklevel=3)


def _quality(model: Linear, threshold: float | None, chunk: Chunk) -> Quality:
    return Quality.of(model.probabilities(chunk).T, chunk.labels, chunk.weight, threshold)
