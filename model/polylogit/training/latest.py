"""How a model does on the latest rows when it is fitted to those before, and whether the classes move.

Rows that are held out at random share their days with training rows, and new rows will not.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polylogit.errors import quoted
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit
from polylogit.fit.folds import plan_folds
from polylogit.fit.objective import build_objective
from polylogit.fit.validation import CrossValidation
from polylogit.metrics.quality import Quality
from polylogit.rows import Rows
from polylogit.schema.labels import Classes
from polylogit.training.chunker import text_terms
from polylogit.training.held_out import HeldOutStats
from polylogit.training.job import ModelSpec, TrainingJob
from polylogit.training.terms.candidate_fit import score_candidate
from polylogit.values.table import Array

SHARES_MOVE = "The classes' shares move over time"
MIN_ROWS = 100  # a fifth of fewer gives no figure worth showing
# A class's share has moved if it changed by this much of itself, and by this many standard errors.
MIN_CHANGE, MIN_ERRORS = 0.2, 4


@dataclass(frozen=True)
class LatestScores:
    column: str  # that orders the rows
    quality: Quality  # on the latest fifth
    earlier: Array  # each class's weight in the rows before

    @property
    def description(self) -> str:
        return f"the latest fifth of the rows, by {quoted(self.column)}"


def score_latest(
    job: TrainingJob, chunks: Rows[Chunk], model: ModelSpec, fitted: Fit[HeldOutStats]
) -> LatestScores | None:
    """With the terms and penalties that were chosen. With `--time`, validation has done this."""
    held_out = fitted.held_out
    if model.time is None or held_out is None:
        return None
    if job.roles.time is None:
        if fitted.rows < MIN_ROWS:
            return None
        job.progress("validating on the latest rows")
        held_out = _validate_by_time(
            job, chunks.map(partial(replace, group=None, segments=None)), model, fitted.alpha
        )
    if held_out is None:
        return None
    totals = chunks.reduce(partial(Chunk.class_weights, classes=len(model.metadata.classes)))
    return LatestScores(model.time, held_out.quality, np.maximum(totals - held_out.quality.actual, 0))


def _validate_by_time(
    job: TrainingJob, chunks: Rows[Chunk], model: ModelSpec, alpha: float
) -> HeldOutStats | None:
    metadata = model.metadata
    folds = plan_folds(chunks, len(metadata.classes), job.settings)
    if not folds.used:
        return None
    if model.chosen:
        [fold] = folds.used
        earlier = chunks.map(partial(folds.training, fold))
        later = chunks.map(partial(folds.held_out_rows, fold))
        return score_candidate(earlier, later, model.chosen.candidate, job.settings, metadata)
    encoder = model.chunker.encoder
    whole = build_objective(
        chunks, len(metadata.classes), encoder.scaled, job.settings, text_terms(encoder), encoder.signs
    )
    validation = CrossValidation(chunks, whole, folds, job.report)
    return validation.score(validation.trial(alpha), partial(HeldOutStats.of, metadata.rule))


def moved_share(classes: Classes, earlier: Array, later: Quality) -> str | None:
    """In words, the class whose share of the `later` rows is most clearly not that of the `earlier` ones."""
    before = earlier / earlier.sum()
    after = later.actual / later.scores.weight
    mean = (before + after) / 2
    variance = mean * (1 - mean)
    change = np.abs(after - before)
    errors = change / np.sqrt(np.maximum(variance, 1e-12) / later.scores.rows)
    has_moved = (errors >= MIN_ERRORS) & (change >= MIN_CHANGE * np.minimum(before, 1 - before))
    if not has_moved.any():
        return None
    # Of two classes, which move alike, the rarer one is named.
    place = int(before.argmin() if len(classes) == 2 else (errors * has_moved).argmax())
    return f"{quoted(classes[place])} goes from {before[place]:.1%} of the rows to {after[place]:.1%}"
