"""The standard error of each curve at each of its cells, from which its band is drawn.

The penalties are a normal prior, so the weights have a posterior (Wahba's, as mgcv uses it). Write them
as Ru, where u has the prior N(0, I), and let Z = XR. With the rows' weights s, scaled as the fit scales them:

    A = Zᵀ diag(s p (1 − p)) Z + I          V = A⁻¹

That takes each row for s independent ones. Where rows have weights or groups, they are not, and the larger
of V and the sandwich counts. δ is the design effect of the groups:

    A⁻¹ (δ Zᵀ diag(s² (y − p)²) Z + I) A⁻¹

u holds every curve and the linear terms that can move the log-odds most, so a band widens where another
column could stand in for its own. Pairs and the other terms are held as fitted. Of more than two classes,
each has its own A. So has each batch of curves, where they are too many for the sample of rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from polylogit.artifact.sections import CurveErrors
from polylogit.errors import PolylogitWarning, warn
from polylogit.fit.block_objective import BlockObjective
from polylogit.fit.chunk import Chunk, Key
from polylogit.fit.fitting import Fit
from polylogit.fit.moments import design_effect
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows
from polylogit.rows.local import one_blas_thread
from polylogit.training.job import ModelSpec
from polylogit.training.terms.candidate_model import CandidateModel
from polylogit.training.terms.main_effects import main_effects
from polylogit.transforms.numeric import ImputedColumn
from polylogit.transforms.splines import Spline
from polylogit.values.table import Array

MAX_LINEAR_TERMS = 256
# Of the curves in one A. From n rows, u's variances come out about n / (n − directions) times too large.
MAX_DIRECTIONS = 800
INTERCEPT_DEVIATION = 100.0  # a prior that is as good as flat
MIN_INFORMATION = 0.1  # against the prior's 1. Rows or a direction with less are left out of A, for speed
ROUNDING = 1e-12  # of its sums, which must not make A indefinite
MAX_BAND_ROWS = 6_000


def curve_errors(
    chunks: Rows[Chunk], spec: ModelSpec, fitted: Fit[Any], settings: FitSettings
) -> list[CurveErrors] | None:
    """Return each curve's standard errors, in order. It is None if there are no curves, or if this fails."""
    if spec.chosen is None or all(spline.is_pair for spline in spec.chosen.candidate.splines):
        return None
    candidate = spec.chosen.candidate
    try:
        with one_blas_thread(), np.errstate(over="raise", invalid="raise", divide="raise"):
            objective = candidate.build_objective(
                BlockObjective.of(chunks, len(spec.metadata.classes), settings)
            )
            return _errors(objective, spec, _curve_roots(spec, candidate, fitted), fitted)
    except Exception as error:  # whatever it is, the model is sound and worth more than its bands
        warn(PolylogitWarning(f"The curves have no bands, since working them out failed: {error!r}."))
        return None


class BandSample(NamedTuple):
    """A sample of the rows that does not depend on the chunks, weighted to stand for them all.

    The more informative a row is, the likelier it is to be drawn.
    """

    rows: Chunk
    probabilities: Array  # [K, n]
    weights: Array  # s, times the number of rows that each stands for
    squared_weights: Array | None  # δ s², likewise. None where the sandwich is not needed

    @classmethod
    def of(cls, objective: BlockObjective, fitted: Fit[Any], cells: list[slice]) -> "BandSample":
        """Draw the sample. `cells` holds the terms of each curve."""
        moments = objective.moments
        shares = moments.class_weights / moments.weight
        rows = objective.rows.map(partial(_scaled, objective.size / moments.weight))
        rarity = np.zeros(len(fitted.means))
        for curve in cells:
            rarity[curve] = np.maximum(fitted.means[curve], 1 / fitted.rows) ** -2
        sizes = partial(
            _sampling_sizes, replace(fitted, held_out=None), shares, rarity[moments.dense_terms :]
        )

        starts = {}
        total = 0.0
        for key, size in sorted(rows.reduce(partial(_total, sizes)).items()):
            starts[key] = total
            total += size
        picked = rows.reduce(partial(_pick, sizes, starts, total / MAX_BAND_ROWS))
        picked.sort(key=lambda each: each[0].key)
        sample = Chunk.join([chunk for chunk, _ in picked])
        weights = sample.weights * np.concatenate([counts for _, counts in picked])

        overcounts = sample.weights
        if sample.group is not None:
            # Not the term search's: that is of a sample, which thins the groups of a large table.
            overcounts = design_effect(rows, shares) * sample.weights
        squared_weights = None if np.allclose(overcounts, 1) else weights * overcounts
        return cls(sample, fitted.probabilities(sample).T, weights, squared_weights)


def _errors(
    objective: BlockObjective, spec: ModelSpec, curves: dict[Spline, list[Array]], fitted: Fit[Any]
) -> list[CurveErrors]:
    whole = _Prior.of(objective, spec, curves, fitted)
    rows = BandSample.of(objective, fitted, whole.cells)
    batches = math.ceil(sum(root.shape[1] for root in whole.roots) / MAX_DIRECTIONS)
    size = math.ceil(len(curves) / max(1, batches))
    errors: list[CurveErrors] = []
    for start in range(0, len(curves), size):
        batch = dict(islice(curves.items(), start, start + size))
        prior = whole
        if size != len(curves):
            prior = _Prior.of(objective, spec, batch, fitted)
        standard_errors = np.sqrt(_variances(prior, rows))
        for curve in np.split(standard_errors, prior.ends[:-1], axis=1):
            errors.append(_rounded(curve))
    return errors


def _curve_roots(spec: ModelSpec, candidate: CandidateModel, fitted: Fit[Any]) -> dict[Spline, list[Array]]:
    """Return the parts of each curve's R, [cells, directions]: its blocks, and what it took from pairs."""
    roots = {spline: _block_roots(candidate, spline) for spline in candidate.splines if not spline.is_pair}
    for effect in main_effects(spec.metadata, candidate, fitted.means):
        taken = effect.on_curve @ np.hstack(_block_roots(candidate, effect.pair))
        _, triangle = np.linalg.qr(taken.T)  # the same prior, in fewer directions
        roots[effect.curve].append(triangle.T)
    return roots


def _block_roots(candidate: CandidateModel, spline: Spline) -> list[Array]:
    return [block.basis.toarray().T / np.sqrt(block.penalty) for block in candidate.splines[spline]]


def _rounded(errors: Array) -> CurveErrors:
    if not np.isfinite(errors).all():
        raise FloatingPointError("a standard error is not finite")
    return [[float(f"{error:.3g}") for error in own] for own in errors.tolist()]


@dataclass(frozen=True)
class _Prior:
    """The matrix R. It has a column for the intercept, one for each linear term, and then the curves'."""

    linear: Array  # the indices of those linear terms, ascending
    means: Array  # of those terms
    deviations: Array  # the prior standard deviations of their weights
    cells: list[slice]  # each curve's terms
    roots: list[Array]  # [cells, directions] for each curve, centred on the average row
    residual_variance: Array  # at every curve's cells, from directions that the rows say nothing about

    @classmethod
    def of(
        cls, objective: BlockObjective, spec: ModelSpec, curves: dict[Spline, list[Array]], fitted: Fit[Any]
    ) -> "_Prior":
        """`curves` holds the parts of each one's root."""
        featurizer = spec.chunker.featurizer
        deviations = np.zeros(objective.linear_terms)
        for block in objective.blocks[1:]:
            indices = block.places - 1
            if indices[0] < objective.linear_terms:
                deviations[indices] = np.sqrt(block.basis.power(2).sum(axis=0) / block.penalty)
        columns = {column.name: column for column in spec.metadata.columns}
        cells = [featurizer.spline_terms[spline] for spline in curves]
        shares = objective.moments.class_weights / objective.moments.weight
        information = objective.size * (shares * (1 - shares)).max()  # at most, of any class
        roots = []
        residual_variance = []
        for spline, own in zip(curves, cells, strict=True):
            parts = list(curves[spline])
            if spline.replaces_slope:
                slopes = [at for at in featurizer.term_indices[spline.name] if at < objective.linear_terms]
                parts.append(_as_cells(spline, columns[spline.name]) * deviations[slopes])
                deviations[slopes] = 0
            root, rest = _split_by_information(np.hstack(parts), fitted.means[own], information)
            roots.append(root)
            residual_variance.append(np.square(rest).sum(axis=1))
        reach = deviations * fitted.deviations[: len(deviations)]  # how far each term can move the log-odds
        count = min(MAX_LINEAR_TERMS, np.count_nonzero(reach))
        linear = np.sort(np.argsort(-reach, kind="stable")[:count])
        return cls(
            linear, fitted.means[linear], deviations[linear], cells, roots, np.concatenate(residual_variance)
        )

    @property
    def ends(self) -> list[int]:
        """Where each curve ends, among the cells of all the curves."""
        return list(accumulate(len(root) for root in self.roots))

    @property
    def directions(self) -> list[slice]:
        """Each curve's columns of R."""
        ends = accumulate((root.shape[1] for root in self.roots), initial=1 + len(self.linear))
        return [slice(start, start + root.shape[1]) for start, root in zip(ends, self.roots, strict=False)]

    def design(self, rows: Chunk) -> Array:
        """Return Z in float32. Multiply it in float64, or rounding would swamp a large table's prior."""
        width = rows.dense.shape[1]
        is_dense = self.linear < width
        by_term = sparse.csc_array(rows.sparse, dtype=np.float32)
        z = np.empty((len(rows), self.directions[-1].stop), np.float32)
        z[:, 0] = INTERCEPT_DEVIATION
        dense = rows.dense[:, self.linear[is_dense]] - self.means[is_dense]
        levels = by_term[:, self.linear[~is_dense] - width].toarray(order="C")
        z[:, 1 : 1 + dense.shape[1]] = dense * self.deviations[is_dense]
        z[:, 1 + dense.shape[1] : 1 + len(self.linear)] = levels * np.float32(self.deviations[~is_dense])
        for cells, root, directions in zip(self.cells, self.roots, self.directions, strict=True):
            z[:, directions] = by_term[:, cells.start - width : cells.stop - width] @ root.astype(np.float32)
        return z


def _split_by_information(root: Array, shares: Array, information: float) -> tuple[Array, Array]:
    """Centre and rotate a curve's root. Return the directions that the rows inform, and the rest."""
    root = root - shares @ root
    sizes, rotation = np.linalg.eigh((root.T * shares) @ root)
    is_informed = sizes * information > MIN_INFORMATION
    return root @ rotation[:, is_informed], root @ rotation[:, ~is_informed]


def _as_cells(spline: Spline, column: Any) -> Array:
    """Return the column's value and any missing-value indicator at each cell, as [cells, terms]."""
    assert isinstance(column, ImputedColumn)
    [axis] = spline.axes
    knots = len(axis.knots)
    values = np.zeros((spline.width, 1 + column.indicator))
    values[:knots, 0] = np.array(axis.knots) - column.fills[0]
    values[knots:, 1:] = 1
    return values


def _variances(prior: _Prior, sample: BandSample) -> Array:
    """Return [1, cells] for the log-odds of two classes, or else [K, cells] for each against the average."""
    z = prior.design(sample.rows)
    p = sample.probabilities
    classes = len(p)
    information = p * (1 - p) * sample.weights
    scatter = None
    if sample.squared_weights is not None:
        scatter = np.square(_residuals(sample.rows, p)) * sample.squared_weights
    factors = {1: 1.0} if classes == 2 else dict(enumerate(_coupling(p, sample.weights)))
    variances = []
    for index, factor in factors.items():
        covariance = _inverse(_precision(z, factor * information[index]))
        own = _at_cells(prior, [covariance[each, each] for each in prior.directions])
        if scatter is not None:
            half = covariance @ _precision(z, factor * scatter[index])
            sandwich = [half[each] @ covariance[:, each] for each in prior.directions]
            own = np.maximum(own, _at_cells(prior, sandwich))
        variances.append(own)
    return np.array(variances) if classes == 2 else _against_average(np.array(variances))


def _precision(z: Array, weights: Array) -> Array:
    """Return Zᵀ diag(weights) Z + I."""
    used = np.flatnonzero(weights > MIN_INFORMATION / len(weights))
    scaled = z[used] * np.sqrt(weights[used])[:, None]
    matrix: Array = scaled.T @ scaled
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + ROUNDING) + 1)
    return matrix


def _inverse(matrix: Array) -> Array:
    lower, _ = linalg.lapack.dpotri(linalg.cholesky(matrix, lower=True), lower=True)
    return np.asarray(lower + np.tril(lower, -1).T)


def _at_cells(prior: _Prior, covariances: list[Array]) -> Array:
    parts = zip(prior.roots, covariances, strict=True)
    informed = [((root @ covariance) * root).sum(axis=1) for root, covariance in parts]
    return np.asarray(np.concatenate(informed) + prior.residual_variance)


def _against_average(variances: Array) -> Array:
    """Given the variances of independent values, one for each class, return that of each less their mean."""
    classes = len(variances)
    return np.asarray(variances * (1 - 2 / classes) + variances.sum(axis=0) / classes**2)


def _coupling(p: Array, weights: Array) -> Array:
    """Return a factor for each class's information, which makes up for taking the classes one at a time.

    With it, the variances of the intercepts alone would be exact. It is small for a class that is only ever
    confused with a few others, since the rows then say little of it against the rest.
    """
    classes = len(p)
    weighted = p * weights
    precision = np.diag(weighted.sum(axis=1) + 1) - weighted @ p.T
    centring = np.eye(classes) - 1 / classes
    exact = np.diag(centring @ np.linalg.solve(precision, centring))
    return np.asarray(_against_average(1 / precision.diagonal()) / exact)


def _scaled(factor: float, chunk: Chunk) -> Chunk:
    return replace(chunk, weight=chunk.weights.astype(np.float64) * factor)


def _residuals(chunk: Chunk, probabilities: Array) -> Array:
    """Return y − p, as [K, n]."""
    return np.asarray((chunk.y == np.arange(len(probabilities))[:, None]) - probabilities)


def _sampling_sizes(fitted: Fit[Any], shares: Array, rarity: Array, chunk: Chunk) -> Array:
    """Return how informative each row is. A row of a rare class, or near a rare knot, counts for more.

    The square root keeps some uninformative rows, since they are all that there is at the far end of a curve.
    """
    p = fitted.probabilities(chunk).T
    weights = chunk.weights
    information = weights * p * (1 - p) + np.square(weights * _residuals(chunk, p))
    by_class = np.divide(1, shares, out=np.zeros(len(shares)), where=shares > 0) @ information
    return np.asarray(np.sqrt(by_class * (chunk.sparse @ rarity)))


def _total(sizes: partial[Array], chunk: Chunk) -> dict[Key, float]:
    return {chunk.key: float(sizes(chunk).sum())}


def _pick(
    sizes: partial[Array], starts: Mapping[Key, float], step: float, chunk: Chunk
) -> list[tuple[Chunk, Array]]:
    """Sample systematically: take the row at each `step` along the running sum of the sizes."""
    own = sizes(chunk)
    steps = np.floor((starts[chunk.key] + np.append(0, own.cumsum())) / step + 0.5)
    indices = np.flatnonzero(np.diff(steps))
    return [(chunk[indices], np.maximum(step / own[indices], 1))]
