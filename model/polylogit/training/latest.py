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
from polylogit.metrics.classification import Quality
from polylogit.rows import Rows
from polylogit.schema.labels import Classes
from polylogit.training.chunker import text_terms
from polylogit.training.held_out import HeldOutStats
from polylogit.training.job import ModelSpec, TrainingJob
from polylogit.training.terms.candidate_fit import score_candidate
from polylogit.values.table import Array

SHARES_MOVE = "The classes' shares move over time"
MIN_ROWS = 100  # a fifth of fewer gives no metric worth showing
# A class's share has moved if it changed by this much of itself, and by this many standard errors.
MIN_CHANGE = 0.2
MIN_ERRORS = 4


@dataclass(frozen=True)
class LatestScores:
    column: str  # that orders the rows
    quality: Quality  # on the latest fifth
    earlier: Array  # each class's weight in the rows before

    @property
    def description(self) -> str:
        return f"the latest fifth of the rows, by {quoted(self.column)}"


def score_latest(
    job: TrainingJob, chunks: Rows[Chunk], spec: ModelSpec, fitted: Fit[HeldOutStats]
) -> LatestScores | None:
    """Score the chosen terms and penalties on the latest rows. With `--time`, validation has done so."""
    held_out = fitted.held_out
    if spec.time is None or held_out is None:
        return None
    if job.roles.time is None:
        if fitted.rows < MIN_ROWS:
            return None
        job.progress("validating on the latest rows")
        ungrouped = chunks.map(partial(replace, group=None, segments=None))
        held_out = _validate_by_time(job, ungrouped, spec, fitted.alpha)
    if held_out is None:
        return None
    totals = chunks.reduce(partial(Chunk.class_weights, classes=len(spec.metadata.classes)))
    return LatestScores(spec.time, held_out.quality, np.maximum(totals - held_out.quality.actual, 0))


def _validate_by_time(
    job: TrainingJob, chunks: Rows[Chunk], spec: ModelSpec, alpha: float
) -> HeldOutStats | None:
    metadata = spec.metadata
    folds = plan_folds(chunks, len(metadata.classes), job.settings)
    if not folds.used:
        return None
    if spec.chosen:
        [fold] = folds.used
        earlier = chunks.map(partial(folds.training, fold))
        later = chunks.map(partial(folds.held_out_rows, fold))
        return score_candidate(earlier, later, spec.chosen.candidate, job.settings, metadata)
    featurizer = spec.chunker.featurizer
    whole = build_objective(
        chunks,
        len(metadata.classes),
        featurizer.scaled,
        job.settings,
        text_terms(featurizer),
        featurizer.signs,
    )
    validation = CrossValidation(chunks, whole, folds, job.report)
    return validation.score(validation.trial(alpha), partial(HeldOutStats.of, metadata.rule))


def moved_share(classes: Classes, earlier: Array, later: Quality) -> str | None:
    """Describe the class whose share has most clearly changed from the `earlier` rows to the `later`."""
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
    if len(classes) == 2:
        index = int(before.argmin())
    else:
        index = int((errors * has_moved).argmax())
    return f"{quoted(classes[index])} goes from {before[index]:.1%} of the rows to {after[index]:.1%}"
