"""Which curves and pairs a model gets, and how well a model that is chosen so does on new rows.

Each fold runs the whole search on its training rows alone, and sets a fifth of those aside to check its steps
on. So the rows that it holds out have no part in any choice, and its figures do not flatter. Only when they
have been taken does the search go on, with the last fold's held-out rows to check on, for the final model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

from polylogit.artifact.metadata import Metadata
from polylogit.errors import DataError, Option
from polylogit.fit.fitting import fit_rows
from polylogit.fit.folds import FOLDS, LARGE, Folds, plan_folds
from polylogit.fit.settings import FitSettings
from polylogit.merging import merge
from polylogit.rows import Rows
from polylogit.rows.local import LocalRows, one_blas_thread
from polylogit.table import Array, Table
from polylogit.training.encoding import Encoding, text_terms
from polylogit.training.held_out import HeldOut
from polylogit.training.survey import Summary
from polylogit.training.terms.candidates import Proposer
from polylogit.training.terms.drafts import Draft, linear_draft, term_scales
from polylogit.training.terms.fitting import score_fold
from polylogit.training.terms.knots import cut_columns
from polylogit.training.terms.sample import Sample, draw_sample
from polylogit.training.terms.search import LEAST_GAIN, Found, Search, limit_notes
from polylogit.training.terms.trials import Trials

# From this many rows one fifth is held out, and not each in turn, since every fold costs a search.
ONE_FOLD_ROWS = 2_500
MOST_CLASSES = 1_000  # with the most curves and pairs, that is near the limit on weights
NO_CURVE = (
    "The model is linear, since no column can have a curve. That takes a number or a date of over two "
    "values, and not a vector or a LIBSVM row."
)


class Chosen(NamedTuple):
    draft: Draft  # it has a curve or a pair
    held_out: HeldOut | None
    validated_on: str


@dataclass(frozen=True)
class TermChooser:
    tables: Rows[Table]
    metadata: Metadata  # of the linear model
    encoding: Encoding
    summaries: Mapping[str, Summary]
    settings: FitSettings
    progress: Callable[[str], None]

    @property
    def classes(self) -> int:
        return len(self.metadata.classes)

    @cached_property
    def _scales(self) -> Array:
        return term_scales(
            self.encoding.encoder, self.tables.map(self.encoding.chunk), self.classes, self.settings
        )

    def choose(self) -> tuple[Chosen | None, list[str]]:
        """None if the linear model is to stay. The notes, for the summary, say why."""
        if self.classes > MOST_CLASSES:
            raise DataError(
                Option("terms", self.settings.terms),
                f" takes up to {MOST_CLASSES:,} classes, and there are "
                f"{self.classes:,}. Leave it out, or merge classes.",
                code="too_many_classes",
            )
        self.progress("choosing terms")
        outlines = self.tables.map(self.encoding.outline)
        large = ONE_FOLD_ROWS if self.encoding.roles.group is None else LARGE  # groups may be far fewer
        folds = plan_folds(outlines, self.classes, self.settings, large)
        sample = draw_sample(self.tables, self.encoding, folds, self.classes, self.settings.seed)
        encoder = self.encoding.encoder
        columns = self.metadata.columns
        cuts = cut_columns(columns, self.summaries, encoder.schema, sample.inputs)
        proposer = Proposer({column.name: column for column in columns}, encoder, cuts)
        notes = limit_notes(proposer, self.settings.terms == "auto")
        if not proposer.curves() and (self.settings.terms == "curves" or len(cuts) < 2):
            return None, notes if encoder.schema.texts and not cuts else [*notes, NO_CURVE]
        with one_blas_thread():
            chosen = self._validate_and_choose(proposer, sample, folds)
        if chosen is None:
            return None, ["The model is linear, since there are too few rows to check a curve or a pair on."]
        if not chosen.draft.grids or self._linear_is_better(chosen, sample):
            return None, [*notes, "The model is linear, since no further term did better on held-out rows."]
        return chosen, notes

    def _linear_is_better(self, chosen: Chosen, sample: Sample) -> bool:
        """On a small table each step was checked on very few rows, so the whole is checked on them all."""
        if chosen.held_out is None or len(sample) >= ONE_FOLD_ROWS:
            return False
        rows = LocalRows.of([sample.linear])
        encoder = self.encoding.encoder
        linear = fit_rows(
            rows, self.classes, encoder.scaled, self.settings, texts=text_terms(encoder)
        ).validation
        return (
            linear is not None
            and linear.log_loss * (1 - LEAST_GAIN) < chosen.held_out.quality.scores.log_loss
        )

    def _validate_and_choose(self, proposer: Proposer, sample: Sample, folds: Folds) -> Chosen | None:
        """None if there are too few rows."""
        found = None
        scores = []
        for number, fold in enumerate(folds.used, 1):
            stage = f"fold {number} of {len(folds.used)}"
            if (found := self._search_within(proposer, sample[sample.folds != fold], stage)) is None:
                return None
            metadata = self.metadata.model_copy(update={"grids": list(found.scaled.grids)})
            encoding = replace(self.encoding, encoder=metadata.encoder())
            self.progress(f"validating, {stage}")
            scores.append(
                score_fold(self.tables, encoding, folds, fold, found.scaled, self.settings, metadata.rule)
            )
        if found is None:
            found = self._search_within(proposer, sample, "all rows")
        elif (is_held_out := sample.folds == folds.used[-1]).any():
            found = self._search(proposer, sample[~is_held_out], sample[is_held_out], found.draft, "all rows")
        return found and Chosen(found.scaled, reduce(merge, scores, None), folds.description)

    def _search_within(self, proposer: Proposer, rows: Sample, stage: str) -> Found | None:
        """With some of the rows set aside as a fold is: by class, by group or by time."""
        settings = replace(self.settings, folds=FOLDS)
        inner = plan_folds(LocalRows.of([rows.linear]), self.classes, settings)
        if not inner.used:  # as where the rows are all of one group or time
            inner = plan_folds(
                LocalRows.of([replace(rows.linear, group=None, time=None)]), self.classes, settings
            )
        if not inner.used:
            return None
        aside = inner.held_out(inner.used[0], rows.linear)
        start = linear_draft(self.encoding.encoder, self._scales, rows.linear, self.classes, self.settings)
        return self._search(proposer, rows[~aside], rows[aside], start, stage)

    def _search(
        self, proposer: Proposer, training: Sample, checking: Sample, start: Draft, stage: str
    ) -> Found:
        trials = Trials(proposer, training, checking, self.classes, self.settings)
        report = partial(self._report, stage)
        return Search(proposer, trials, self.settings.terms == "auto", report).run(start)

    def _report(self, stage: str, step: str) -> None:
        self.progress(f"choosing terms, {stage}: {step}")
