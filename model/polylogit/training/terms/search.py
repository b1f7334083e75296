"""Chooses curves and pairs by forward selection. A step is kept only if the validation rows bear it out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from polylogit.errors import listed
from polylogit.fit.block_objective import gains
from polylogit.metrics.scores import mean_and_error
from polylogit.training.importance import mean_contributions
from polylogit.training.terms.candidate_blocks import BlockProposer, CandidateBlock, Residuals
from polylogit.training.terms.candidate_model import CandidateModel
from polylogit.training.terms.knots import can_pair
from polylogit.training.terms.search_sample import LocatedRows
from polylogit.training.terms.trials import Trial, TrialRunner
from polylogit.transforms.axes import Axis, Quantity
from polylogit.transforms.numeric import Date, Numeric
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

MAX_CURVES = 128
MAX_SCREENED = 64  # columns, of which every pair is scored
MAX_PAIRS = 128
# How many pairs one round adds.
FIRST_ROUND = 8
LARGEST_ROUND = 32
MAX_MISSES = 8  # pairs that prove unlikely on a close look, before a round looks no further down the ranking
MIN_DETAIL_KNOTS = 4
MIN_EVIDENCE = 2  # the gain at which a block is likely to be real
MIN_GAIN = 0.002  # as a share of the log loss on the rows set aside
MIN_ROUND_GAIN = 0.01  # likewise, for another round of pairs, which would cost more and gain less
# Those rows may be few. So a step that the evidence speaks for gets the benefit of half a standard error, and
# any other must gain that much more.
LIKELY = 0.5
UNLIKELY = -0.5
SCALING = 3
MAX_SCALINGS = 5


SearchProgress = Callable[[float, str], None]
"""Told roughly what share of a search is done, and its next step."""


FUNCTIONS = 4  # of a number. A category has one for each level


class SearchResult(NamedTuple):
    candidate: CandidateModel
    """It has the penalties that the training rows' evidence gives. A later search can go on from it."""
    scaled: CandidateModel
    """It has those penalties scaled as the validation rows prefer. This is the one to fit."""


class PairScreen:
    """A quick score for every pair of columns, from two matrix products for each class.

    Each column is summarised by a few smooth functions of it that are uncorrelated. The products of two
    columns' functions are then nearly uncorrelated too, so that each product can be judged alone.
    """

    def __init__(
        self, proposer: BlockProposer, axes: Sequence[Axis], rows: LocatedRows, errors: Residuals
    ) -> None:
        self._proposer = proposer
        spread = errors.variances.mean(axis=1)
        functions = {}
        for axis in axes:
            spline = Spline(axes=(axis,))
            cells = rows.matrix([spline]).toarray()
            t = proposer.directions("pair", spline, _products(cells, spread))
            if t.size:
                functions[axis] = cells @ t[:, : FUNCTIONS if axis.knots else None].astype(np.float32)
        self._axes = list(functions)
        self._starts = np.cumsum([0, *(each.shape[1] for each in functions.values())])[:-1]
        self._functions = np.hstack([np.empty((len(spread), 0), np.float32), *functions.values()])

    def ranked(self, errors: Residuals) -> Iterator[Spline]:
        """Yield every pair, the most promising first."""
        if len(self._axes) < 2:
            return
        squares = np.square(self._functions)
        by_product = sum(
            gains(_products(self._functions, residuals)[..., None], _products(squares, variances)[..., None])
            for residuals, variances in zip(errors.residuals.T, errors.variances.T, strict=True)
        )
        by_pair = np.add.reduceat(np.add.reduceat(by_product, self._starts, 1), self._starts, 2).max(axis=0)
        firsts, seconds = np.triu_indices(len(by_pair), 1)
        order = np.argsort(-by_pair[firsts, seconds], kind="stable")
        for at in order:
            first = self._axes[firsts[at]]
            second = self._axes[seconds[at]]
            if can_pair(first.quantity, second.quantity, self._proposer.columns):
                yield Spline(axes=(first, second))


class TermSearch:
    def __init__(
        self, proposer: BlockProposer, trials: TrialRunner, pairs: bool, progress: SearchProgress
    ) -> None:
        self._proposer = proposer
        self._trials = trials
        self._pairs = pairs
        self._progress = progress
        self._rows = trials.training.cells

    def run(self, start: CandidateModel) -> SearchResult:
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
        families = {block.family for block in trial.candidate.blocks}
        return SearchResult(trial.candidate, self._scale_penalties(trial, families).candidate)

    def _add_curves(self, trial: Trial) -> Trial:
        if any(not spline.is_pair for spline in trial.candidate.splines):
            return trial
        self._progress(0.1, "curves")
        found = self._proposer.candidates("curve", self._proposer.curves(), self._rows, trial.residuals)
        best = _best_first(found)[:MAX_CURVES]
        allowance = LIKELY if any(each.gain > MIN_EVIDENCE for each in best) else UNLIKELY
        return self._try(trial, best, allowance, updates=2)

    def _add_details(self, trial: Trial) -> Trial:
        """Let single values stand out in the curves that are only smooth so far."""
        plain = []
        for spline, blocks in trial.candidate.splines.items():
            if spline.is_pair or len(blocks) != 1 or spline.width < MIN_DETAIL_KNOTS:
                continue
            if self._proposer.quantity_axes[spline.axes[0].quantity].has_detail:
                plain.append(spline)
        found = self._proposer.candidates("detail", plain, self._rows, trial.residuals)
        return self._try(trial, [each for each in found if each.gain > MIN_EVIDENCE], LIKELY)

    def _add_pairs(self, trial: Trial) -> Trial:
        screen = PairScreen(self._proposer, self._axes_to_screen(trial), self._rows, trial.residuals)
        while True:
            better = self._add_round(trial, screen)
            if better is trial or better.loss > (1 - MIN_ROUND_GAIN) * trial.loss:
                return better
            trial = better

    def _add_round(self, trial: Trial, screen: PairScreen) -> Trial:
        known = {spline for spline in trial.candidate.splines if spline.is_pair}
        size = min(FIRST_ROUND + len(known), LARGEST_ROUND, MAX_PAIRS - len(known))
        self._progress(0.3 + 0.5 * len(known) / (len(known) + size), f"pairs, {len(known)} so far")
        ranked = (pair for pair in screen.ranked(trial.residuals) if pair not in known)
        shortlist = list(islice(ranked, size + size // 2))
        candidates = self._proposer.candidates("pair", shortlist, self._rows, trial.residuals)
        likely, missed = _sift(candidates)
        better = self._try(trial, _best_first(likely)[:size], LIKELY)
        if better is not trial or not known or len(likely) >= size / 2:
            return better
        # Where some pairs have helped, many weak ones may help together.
        return self._try(trial, _best_first([*likely, *missed, *candidates])[:size], UNLIKELY)

    def _axes_to_screen(self, trial: Trial) -> list[Axis]:
        """Return the axes that may be paired. Of too many, keep those of the most important columns."""
        axes = self._proposer.pair_axes()
        if len(axes) <= MAX_SCREENED:
            return axes
        indices = {name: list(own) for name, own in self._proposer.featurizer.term_indices.items()}
        for spline, start in trial.candidate.starts().items():
            if not spline.is_pair:
                indices[spline.columns[0]] += range(start, start + spline.width)
        sizes = mean_contributions(
            [indices[axis.column] for axis in axes], trial.training, trial.model.theta[1:]
        )
        return [axes[at] for at in np.sort(np.argsort(sizes, kind="stable")[-MAX_SCREENED:])]

    def _try(
        self, trial: Trial, candidates: Sequence[CandidateBlock], allowance: float, updates: int = 1
    ) -> Trial:
        """Return the trial with the candidates added if that is better, or else the same trial."""
        if not candidates:
            return trial
        other = self._trials.fit(trial.candidate.plus(candidates), updates)
        return other if _is_better(other, trial, allowance) else trial

    def _scale_penalties(self, trial: Trial, families: Collection[str]) -> Trial:
        """Walk towards weaker penalties or, if the first such step is no better, towards stronger ones."""
        if not any(block.family in families for block in trial.candidate.blocks):
            return trial
        weaker = self._walk(trial, families, 1 / SCALING)
        return self._walk(trial, families, SCALING) if weaker is trial else weaker

    def _walk(self, best: Trial, families: Collection[str], factor: float) -> Trial:
        for _ in range(MAX_SCALINGS):
            other = self._trials.fit(best.candidate.scaled(families, factor), updates=0, like=best)
            if not _is_better(other, best, UNLIKELY):
                break
            best = other
        return best


def limit_notes(proposer: BlockProposer, pairs: bool) -> list[str]:
    """Return notes for the summary on what a search leaves out."""
    notes = []
    uncut = []
    for column in proposer.columns.values():
        has_slope = isinstance(column, Numeric) or (isinstance(column, Date) and column.has_trend)
        if has_slope and not column.ignored and Quantity(column.name) not in proposer.quantity_axes:
            uncut.append(column.name)
    if uncut:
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


def _sift(candidates: Iterable[CandidateBlock]) -> tuple[list[CandidateBlock], list[CandidateBlock]]:
    """Split candidates into the likely ones and the others, and stop at the last miss that is allowed."""
    likely: list[CandidateBlock] = []
    missed: list[CandidateBlock] = []
    for each in candidates:
        if each.gain > MIN_EVIDENCE:
            likely.append(each)
        else:
            missed.append(each)
        if len(missed) == MAX_MISSES:
            break
    return likely, missed


def _best_first(candidates: Iterable[CandidateBlock]) -> list[CandidateBlock]:
    return sorted(candidates, key=lambda each: -each.gain)


def _is_better(new: Trial, old: Trial, allowance: float) -> bool:
    """Whether the new trial gains enough, once `allowance` standard errors are added to its gain."""
    gain, error = mean_and_error(old.losses - new.losses, new.shares)
    return bool(gain + allowance * error > MIN_GAIN * old.loss)


def _products(functions: Array, weights: Array) -> Array:
    return np.asarray(functions.T @ (functions * weights.astype(functions.dtype)[:, None]))
