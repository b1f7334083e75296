"""The choice of curves and pairs, step by step. A step is kept only if the rows set aside bear it out."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from polylogit.errors import listed
from polylogit.metrics.effective import mean_and_error
from polylogit.training.importance import effects
from polylogit.training.terms.candidates import Candidate, Proposer
from polylogit.training.terms.drafts import Draft
from polylogit.training.terms.screening import Screen
from polylogit.training.terms.trials import Trial, Trials
from polylogit.transforms.axes import Axis
from polylogit.transforms.numbers import Date, Numeric
from polylogit.transforms.quantities import Quantity

MAX_CURVES = 128
MAX_SCREENED = 64  # columns, of which every pair is scored
MAX_PAIRS = 128
FIRST_ROUND, LARGEST_ROUND = 8, 32  # of pairs
MAX_MISSES = 8  # pairs that prove unlikely on a close look, before a round looks no further down the ranking
MIN_DETAIL_KNOTS = 4
MIN_EVIDENCE = 2  # the gain at which a block is likely to be real
MIN_GAIN = 0.002  # as a share of the log loss on the rows set aside
MIN_ROUND_GAIN = 0.01  # likewise, for another round of pairs, which would cost more and gain less
# Those rows may be few. So a step that the evidence speaks for gets the benefit of half a standard error, and
# any other must gain that much more.
LIKELY, UNLIKELY = 0.5, -0.5
SCALING, MAX_SCALINGS = 3, 5


Report = Callable[[float, str], None]
"""Told roughly what share of a search is done, and its next step."""


class Found(NamedTuple):
    draft: Draft
    """With the penalties that the training rows' evidence gives. A later search can go on from it."""
    scaled: Draft
    """With all of them scaled as the rows set aside prefer. This is the one to fit."""


class Search:
    def __init__(self, proposer: Proposer, trials: Trials, pairs: bool, progress: Report) -> None:
        self._proposer = proposer
        self._trials = trials
        self._pairs = pairs
        self._progress = progress
        self._rows = trials.training.cells

    def run(self, start: Draft) -> Found:
        self._progress(0, "linear terms")
        trial = self._trials.fit(start, updates=1)
        # Words overlap too much for the evidence to be told from each one's own curvature.
        trial = self._scale_penalties(trial, {"words"})
        trial = self._add_details(self._add_curves(trial))
        if self._pairs:
            trial = self._add_pairs(trial)
        # The evidence asks for too much penalty where classes are nearly separable, and for too little where
        # rows come in groups.
        self._progress(0.85, "penalties")
        families = {block.family for block in trial.draft.blocks}
        return Found(trial.draft, self._scale_penalties(trial, families).draft)

    def _add_curves(self, trial: Trial) -> Trial:
        if any(not grid.is_pair for grid in trial.draft.grids):
            return trial
        self._progress(0.1, "curves")
        found = self._proposer.candidates("curve", self._proposer.curves(), self._rows, trial.errors)
        best = _best_first(found)[:MAX_CURVES]
        allowance = LIKELY if any(each.gain > MIN_EVIDENCE for each in best) else UNLIKELY
        return self._try(trial, best, allowance, updates=2)

    def _add_details(self, trial: Trial) -> Trial:
        plain = [
            grid
            for grid, blocks in trial.draft.grids.items()
            if not grid.is_pair and len(blocks) == 1 and grid.width >= MIN_DETAIL_KNOTS
        ]
        plain = [grid for grid in plain if self._proposer.cuts[grid.axes[0].quantity].has_detail]
        found = self._proposer.candidates("detail", plain, self._rows, trial.errors)
        return self._try(trial, [each for each in found if each.gain > MIN_EVIDENCE], LIKELY)

    def _add_pairs(self, trial: Trial) -> Trial:
        screen = Screen(self._proposer, self._axes_to_screen(trial), self._rows, trial.errors)
        while True:
            better = self._add_round(trial, screen)
            if better is trial or better.loss > (1 - MIN_ROUND_GAIN) * trial.loss:
                return better
            trial = better

    def _add_round(self, trial: Trial, screen: Screen) -> Trial:
        known = {grid for grid in trial.draft.grids if grid.is_pair}
        size = min(FIRST_ROUND + len(known), LARGEST_ROUND, MAX_PAIRS - len(known))
        self._progress(0.3 + 0.5 * len(known) / (len(known) + size), f"pairs, {len(known)} so far")
        ranked = (pair for pair in screen.ranked(trial.errors) if pair not in known)
        shortlist = list(islice(ranked, size + size // 2))
        candidates = self._proposer.candidates("pair", shortlist, self._rows, trial.errors)
        likely, missed = _sift(candidates)
        better = self._try(trial, _best_first(likely)[:size], LIKELY)
        if better is not trial or not known or len(likely) >= size / 2:
            return better
        # Where some pairs have helped, many weak ones may help together.
        return self._try(trial, _best_first([*likely, *missed, *candidates])[:size], UNLIKELY)

    def _axes_to_screen(self, trial: Trial) -> list[Axis]:
        """Of too many, those of the columns that move the answers most."""
        axes = self._proposer.pair_axes()
        if len(axes) <= MAX_SCREENED:
            return axes
        places = {name: list(own) for name, own in self._proposer.encoder.places.items()}
        for grid, start in trial.draft.starts().items():
            if not grid.is_pair:
                places[grid.columns[0]] += range(start, start + grid.width)
        sizes = effects([places[axis.column] for axis in axes], trial.training, trial.model.theta[1:])
        return [axes[at] for at in np.sort(np.argsort(sizes, kind="stable")[-MAX_SCREENED:])]

    def _try(
        self, trial: Trial, candidates: Sequence[Candidate], allowance: float, updates: int = 1
    ) -> Trial:
        if not candidates:
            return trial
        other = self._trials.fit(trial.draft.plus(candidates), updates)
        return other if _is_better(other, trial, allowance) else trial

    def _scale_penalties(self, trial: Trial, families: Collection[str]) -> Trial:
        """Walk towards weaker ones or, if the first such step is no better, stronger."""
        if not any(block.family in families for block in trial.draft.blocks):
            return trial
        weaker = self._walk(trial, families, 1 / SCALING)
        return self._walk(trial, families, SCALING) if weaker is trial else weaker

    def _walk(self, best: Trial, families: Collection[str], factor: float) -> Trial:
        for _ in range(MAX_SCALINGS):
            other = self._trials.fit(best.draft.scaled(families, factor), updates=0, like=best)
            if not _is_better(other, best, UNLIKELY):
                break
            best = other
        return best


def limit_notes(proposer: Proposer, pairs: bool) -> list[str]:
    """What a search leaves out, for the summary."""
    notes = []
    numbers = [
        each
        for each in proposer.columns.values()
        if not each.ignored and (isinstance(each, Numeric) or (isinstance(each, Date) and each.has_trend))
    ]
    if uncut := [each.name for each in numbers if Quantity(each.name) not in proposer.cuts]:
        notes.append(
            f"These stay linear, since float32 can hardly tell their values apart: {listed(uncut)}. "
            "If they vary, subtract a value from within their range."
        )
    if (count := len(proposer.curves())) > MAX_CURVES:
        notes.append(f"Curves were capped at the {MAX_CURVES} most promising of {count:,} columns.")
    if pairs and (count := len(proposer.pair_axes())) > MAX_SCREENED:
        notes.append(
            f"Screening for pairs was capped at the {MAX_SCREENED} most important of {count:,} columns."
        )
    return notes


def _sift(candidates: Iterable[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
    """The likely ones and the others, up to the last miss that is allowed."""
    likely: list[Candidate] = []
    missed: list[Candidate] = []
    for each in candidates:
        (likely if each.gain > MIN_EVIDENCE else missed).append(each)
        if len(missed) == MAX_MISSES:
            break
    return likely, missed


def _best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: -each.gain)


def _is_better(new: Trial, old: Trial, allowance: float) -> bool:
    """`allowance` is the number of standard errors that are added to the new trial's gain."""
    gain, error = mean_and_error(old.losses - new.losses, new.shares)
    return bool(gain + allowance * error > MIN_GAIN * old.loss)
