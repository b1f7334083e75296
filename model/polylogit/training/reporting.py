"""Chooses the rows that a newly trained model's report is drawn from, and writes it."""

import os
from collections.abc import Sequence
from functools import partial

from polylogit.artifact.training_info import Segment
from polylogit.errors import PolylogitError, PolylogitWarning, warn
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit
from polylogit.metrics.classification import Quality, ScoredRows
from polylogit.report.model_report import write_report
from polylogit.rows import Rows
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import Rule
from polylogit.training.held_out import HeldOutStats
from polylogit.training.latest import LatestScores


def report_training(
    path: str | os.PathLike[str],
    predictor: Predictor,
    fit: Fit[HeldOutStats],
    chunks: Rows[Chunk],
    test: ScoredRows | None,
    latest: LatestScores | None,
    segments: Sequence[Segment],
) -> None:
    """Write the report from the test rows and the held-out ones. If there are neither, use the training rows.

    `segments` are those of the held-out rows.
    """
    scored = [test] if test else []
    notes = list(predictor.metadata.metrics["warnings"])
    if fit.held_out:
        origin = f"validation rows ({predictor.metadata.metrics['validated_on']})"
        scored.append(ScoredRows("Validation", origin, fit.held_out.quality, segments))
    if latest and "latest" in predictor.metadata.metrics:
        scored.append(ScoredRows("Latest", f"rows ({latest.description})", latest.quality))
    if not scored:
        quality = chunks.reduce(partial(_quality, fit, predictor.metadata.rule))
        scored.append(ScoredRows("Training", "training rows", quality))
        notes.append(
            f"No rows were held out ({fit.validated_on}), so these metrics are from rows that the model was "
            "fitted to, and flatter it. Give --test for fair ones."
        )
    try:
        write_report(path, predictor, scored, notes=notes)
    except PolylogitError as error:  # which must not cost the user the model
        warn(PolylogitWarning("The model has no report: ", *error.parts, code="no_report"), stacklevel=4)


def _quality(fit: Fit[HeldOutStats], rule: Rule, chunk: Chunk) -> Quality:
    return Quality.of(fit.probabilities(chunk), chunk.labels, chunk.weight, rule)
