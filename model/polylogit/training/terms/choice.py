"""Which curves and pairs a model gets, and how well a model that is chosen so does on new rows.

Each fold runs the whole search on its training rows alone, and sets a fifth of those aside to check its steps
on. So the rows that it holds out have no part in any choice, and its metrics are unbiased. Only when they
have been taken does the search go on, with the last fold's held-out rows to check on, for the final model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.errors import DataError, Option, quoted
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit, fit_rows
from polylogit.fit.folds import DEFAULT_FOLDS, Folds, plan_folds
from polylogit.fit.settings import FitSettings
from polylogit.metrics.scores import Scores, effective_rows, norm
from polylogit.rows import Rows, progress_bar
from polylogit.rows.local import LocalRows, one_blas_thread
from polylogit.system.machine import cpu_count
from polylogit.training.chunker import Chunker, LabelledBatch, split_for_cores, text_terms
from polylogit.training.column_stats import TableStats
from polylogit.training.held_out import HeldOutStats
from polylogit.training.terms.candidate_blocks import BlockProposer, Residuals
from polylogit.training.terms.candidate_fit import score_candidate
from polylogit.training.terms.candidate_model import CandidateModel, linear_candidate, term_scales
from polylogit.training.terms.knots import choose_axes, recurs
from polylogit.training.terms.main_effects import with_constrained_curves
from polylogit.training.terms.search import (
    MAX_CURVES,
    MIN_GAIN,
    SearchProgress,
    SearchResult,
    TermSearch,
    limit_notes,
)
from polylogit.training.terms.search_sample import LocatedRows, SearchSample, draw_sample
from polylogit.training.terms.trials import TrialRunner
from polylogit.transforms.numeric import Date, Numeric
from polylogit.values.merging import merge
from polylogit.values.table import Array, Table

# From this many rows one fifth is held out, and not each in turn, since every fold costs a search.
ONE_FOLD_ROWS = 2_500
# Over the linear model's log loss, summed over a small table's rows. Chance often gives less.
MIN_TOTAL_GAIN = 4
MAX_CLASSES = 1_000  # with the most curves and pairs, that is near the limit on weights
NO_CURVE = (
    "The model is linear, since no column can have a curve. That takes a number or a date of over two "
    "values, and not a vector or a LIBSVM row."
)


MAX_HINT_COLUMNS = 64  # of more, an even selection is looked at
MIN_HINT_EVIDENCE = 8  # which noise does not reach in any of that many columns
MIN_HINT_SHARE = 0.02  # of the log loss


class ChosenTerms(NamedTuple):
    candidate: CandidateModel  # with at least one curve or pair
    held_out: HeldOutStats | None
    validated_on: str


@dataclass(frozen=True)
class TermChooser:
    tables: Rows[Table]
    metadata: Metadata  # of the linear model
    chunker: Chunker
    stats: TableStats
    settings: FitSettings
    progress: Callable[[str], None]

    @property
    def classes(self) -> int:
        return len(self.metadata.classes)

    @cached_property
    def _scales(self) -> Array:
        return term_scales(
            self.chunker.featurizer, self.tables.map(self.chunker.chunk), self.classes, self.settings
        )

    def choose(self) -> tuple[ChosenTerms | None, list[str]]:
        """Return the terms, or None if the model stays linear, and notes for the summary that say why."""
        if self.classes > MAX_CLASSES:
            raise DataError(
                Option("terms", self.settings.terms),
                f" takes up to {MAX_CLASSES:,} classes, and there are "
                f"{self.classes:,}. Leave it out, or merge classes.",
                code="too_many_classes",
            )
        if len(self.chunker.featurizer.schema.used) > max(self.stats.rows, MAX_CURVES):
            return None, ["The model is linear, since the table has more columns than rows."]
        self._report(0, 1, 0, "drawing rows")
        outlines = self.tables.map(self.chunker.bare_chunk)
        folds = plan_folds(outlines, self.classes, self.settings, ONE_FOLD_ROWS)
        drawn = draw_sample(self.tables, self.chunker, folds, self.classes, self.settings.seed)
        featurizer = self.chunker.featurizer
        columns = self.metadata.columns
        quantity_axes = choose_axes(columns, self.stats.columns, featurizer.schema, drawn.inputs)
        by_name = {column.name: column for column in columns}
        for quantity in list(quantity_axes):
            if not recurs(quantity, by_name[quantity.column], featurizer.schema, drawn.inputs, drawn.linear):
                del quantity_axes[quantity]
        proposer = BlockProposer(by_name, featurizer, quantity_axes)
        notes = limit_notes(proposer, self.settings.terms == "auto")
        can_have_pairs = self.settings.terms != "curves" and len(quantity_axes) >= 2
        if not proposer.curves() and not can_have_pairs:
            if quantity_axes or not featurizer.schema.texts:
                notes.append(NO_CURVE)
            return None, notes
        sample = SearchSample(
            LocatedRows.of(proposer.columns, featurizer.schema, drawn.inputs), drawn.linear, drawn.folds
        )
        with one_blas_thread():
            chosen = self._validate_and_choose(proposer, sample, folds)
        if chosen is None:
            return None, ["The model is linear, since there are too few rows to check a curve or a pair on."]
        if not chosen.candidate.splines or self._linear_is_better(chosen, sample):
            return None, [*notes, "The model is linear, since no further term did better on held-out rows."]
        return chosen._replace(
            candidate=with_constrained_curves(chosen.candidate, self.metadata, quantity_axes)
        ), notes

    def _linear_is_better(self, chosen: ChosenTerms, sample: SearchSample) -> bool:
        """Compare the whole with the linear model, since a small table checks each step on few rows."""
        if chosen.held_out is None or _distinct_groups(sample) >= ONE_FOLD_ROWS:
            return False
        rows = LocalRows.of([sample.linear])
        featurizer = self.chunker.featurizer
        texts = text_terms(featurizer)
        linear: Fit[None] = fit_rows(
            rows, self.classes, featurizer.scaled, self.settings, texts=texts, signs=featurizer.signs
        )
        if linear.validation is None:
            return False
        gain = linear.validation.log_loss - chosen.held_out.quality.scores.log_loss
        size = len(sample) / chosen.candidate.design_effect
        return gain < max(MIN_GAIN * linear.validation.log_loss, MIN_TOTAL_GAIN / size)

    def _validate_and_choose(
        self, proposer: BlockProposer, sample: SearchSample, folds: Folds
    ) -> ChosenTerms | None:
        """Search and score within each fold, and then for the final model. None means too few rows."""
        result = None
        scores = []
        searches = len(folds.used) + 1
        for done, fold in enumerate(folds.used):
            report = partial(self._report, done, searches)
            result = self._search_within(proposer, sample[sample.folds != fold], report)
            if result is None:
                return None
            report(0.95, "validating")
            scores.append(self._score(folds, fold, result.scaled))

        report = partial(self._report, searches - 1, searches)
        if result is None:  # there is no validation
            result = self._search_within(proposer, sample, report)
        else:
            is_held_out = sample.folds == folds.used[-1]
            if is_held_out.any():
                result = self._search(
                    proposer, sample[~is_held_out], sample[is_held_out], result.candidate, report
                )
        report(1, "done")
        if result is None:
            return None
        return ChosenTerms(result.scaled, reduce(merge, scores, None), folds.description)

    def _score(self, folds: Folds, fold: int, candidate: CandidateModel) -> HeldOutStats:
        """Fit and score a candidate on all the rows of the fold, not only on the sample's."""
        metadata = self.metadata.model_copy(update={"grids": list(candidate.splines)})
        chunker = replace(self.chunker, featurizer=metadata.featurizer())
        cut = partial(split_for_cores, cpu_count(), self.stats.rows, self.classes)
        training = self.tables.map(partial(_fold_chunk, chunker, folds, fold, False))
        held_out = self.tables.map(partial(_fold_chunk, chunker, folds, fold, True))
        training = training.persist(cut=cut, keep_sources=True)
        return score_candidate(training, held_out, candidate, self.settings, metadata)

    def _search_within(
        self, proposer: BlockProposer, rows: SearchSample, report: SearchProgress
    ) -> SearchResult | None:
        """Search with some of the rows set aside as a fold is: by class, by group or by time."""
        settings = replace(self.settings, folds=DEFAULT_FOLDS)
        inner = plan_folds(LocalRows.of([rows.linear]), self.classes, settings)
        if not inner.used:  # as where the rows are all of one group or time
            ungrouped = replace(rows.linear, group=None, time=None, copies=False)
            inner = plan_folds(LocalRows.of([ungrouped]), self.classes, settings)
        if not inner.used:
            return None
        aside = inner.held_out(inner.used[0], rows.linear)
        start = linear_candidate(
            self.chunker.featurizer, self._scales, rows.linear, self.classes, self.settings
        )
        return self._search(proposer, rows[~aside], rows[aside], start, report)

    def _search(
        self,
        proposer: BlockProposer,
        training: SearchSample,
        validation: SearchSample,
        start: CandidateModel,
        report: SearchProgress,
    ) -> SearchResult:
        trials = TrialRunner(training, validation, self.classes, self.settings)
        return TermSearch(proposer, trials, self.settings.terms == "auto", report).run(start)

    def _report(self, done: int, searches: int, share: float, step: str) -> None:
        self.progress(f"choosing terms {progress_bar((done + share) / searches)}, {step}")


def _fold_chunk(chunker: Chunker, folds: Folds, fold: int, held_out: bool, table: Table) -> Chunk:
    table = chunker.roles.training_rows(table)
    return chunker.chunk(table.where(folds.held_out(fold, chunker.bare_chunk(table)) == held_out))


def _distinct_groups(sample: SearchSample) -> int:
    groups = sample.linear.group
    return len(sample) if groups is None else len(np.unique(groups))


def curves_hint(
    metadata: Metadata, chunker: Chunker, stats: TableStats, rows: LabelledBatch, probabilities: Array
) -> list[str]:
    """Return a note for the summary if a linear model's residuals show that curves would help."""
    columns = [each for each in metadata.columns if isinstance(each, Numeric | Date) and not each.ignored]
    columns = [each for each in columns if not each.sign]  # a bend that would help may be a forbidden one
    step = max(1, math.ceil(len(columns) / MAX_HINT_COLUMNS))
    columns = columns[::step]
    quantity_axes = choose_axes(columns, stats.columns, chunker.featurizer.schema, rows.inputs)
    proposer = BlockProposer({column.name: column for column in columns}, chunker.featurizer, quantity_axes)
    size = effective_rows(rows.weights.sum(), norm(rows.weights))
    errors = Residuals.of(probabilities, rows.y, rows.weights, size)
    with one_blas_thread():
        cells = LocatedRows.of(proposer.columns, chunker.featurizer.schema, rows.inputs)
        found = proposer.candidates("curve", proposer.curves(), cells, errors)
        clear = {each.spline.title: each.gain for each in found if each.gain > MIN_HINT_EVIDENCE}
    loss = Scores.of(probabilities, rows.y, rows.weight).log_loss * size
    if not clear or sum(clear.values()) < MIN_HINT_SHARE * loss:
        return []
    best = max(clear, key=clear.__getitem__)
    return [f"Curves would likely help, above all for {quoted(best)}. Try --terms auto."]
