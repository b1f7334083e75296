"""The objective of softmax regression, and its gradient. The other modules of `fit` use this notation.

    J = Σᵢ sᵢ H(Yᵢ, Pᵢ) / Σ s  +  alpha (l1_ratio ‖r ⊙ W‖₁ + (1 − l1_ratio)/2 ‖r ⊙ W‖²)
    P = softmax([1, X − c] θ)
    ∂(data term)/∂θ = [1, X − c]ᵀ (s ⊙ (P − Y)) / Σ s

    X     [n, D]       n rows of D terms
    Y, P  [n, K]       the targets and the probabilities of K classes. H is their cross-entropy
    s     [n]          the rows' weights
    c     [D]          the centre: a term's mean, or 0 for one that is not centred
    W     [D, K]       the weights, in the user's units
    θ     [1 + D, C]   the intercept, then a row per term. C is K, or 1 for two classes, where θ gives the
                       log-odds of the second
    r     [D]          a term's deviation where it is standardised, and otherwise 1

Standardising is thus part of the penalty, and the rows are never rescaled or copied. A word that has subwords
is penalised for its own part alone, as `text_terms` says. With two classes, J may be minimised under bounds:
some entries of θ must keep a sign.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polylogit.fit.chunk import Array, Chunk
from polylogit.fit.linear import LinearModel, exponentiate, weighted_sums
from polylogit.fit.moments import Moments
from polylogit.fit.settings import FitSettings
from polylogit.fit.text_terms import SubwordTie, TextTerms
from polylogit.rows import Rows

# Up to this many terms, sparse ones are centred and can have a full Hessian, like the dense.
MAX_CENTRED_TERMS = 1500
# A term whose mean is more than this many deviations from 0 is centred before it is multiplied.
FAR_DEVIATIONS = 30


@dataclass(frozen=True)
class Point:
    """The objective, evaluated at one θ."""

    theta: Array
    value: float
    """J"""
    loss: float
    """J's data term."""
    gradient: Array
    """The gradient of J without its L1 term."""


@dataclass(frozen=True)
class Objective:
    """J for some rows and settings."""

    rows: Rows[Chunk]
    moments: Moments
    scaled: Array
    """Which dense terms standardising applies to."""
    settings: FitSettings
    alpha: float
    left_out: tuple[int, ...] = ()
    """Rows of θ that stay 0, since their terms are combinations of others."""
    texts: Sequence[TextTerms] = ()
    signs: Array | None = None
    """For each dense term: 1 if its weight must not be negative, −1 if it must not be positive, or else 0."""

    @property
    def classes(self) -> int:
        return len(self.moments.class_weights)

    @property
    def shape(self) -> tuple[int, int]:
        """θ's shape, [1 + D, C]."""
        columns = 1 if self.classes == 2 else self.classes
        return 1 + len(self.moments.means), columns

    @cached_property
    def centre(self) -> Array:
        """c, for the leading terms: all of them if they are few, and otherwise the dense ones."""
        means = self.moments.means
        has_subwords = any(text.ngrams.nnz for text in self.texts)  # whose ties work on the diagonal
        if len(means) > MAX_CENTRED_TERMS or has_subwords:
            means = means[: self.moments.dense_terms]
        return means.copy() if self.settings.intercept else np.zeros_like(means)

    @cached_property
    def ties(self) -> list[SubwordTie]:
        first_sparse_row = 1 + self.moments.dense_terms
        return [text.tie(first_sparse_row + text.start) for text in self.texts if text.ngrams.nnz]

    @cached_property
    def spread(self) -> Array:
        """The root mean square of the column that each row of θ multiplies."""
        means = self.moments.means
        deviations = self.moments.deviations
        if self.settings.intercept:
            spread = np.append(1.0, deviations)
        else:
            spread = np.append(0.0, np.hypot(means, deviations))
        spread[list(self.left_out)] = 0
        return spread

    @cached_property
    def free(self) -> Array:
        """The rows of θ that may leave 0: those whose columns vary, or that are tied to others."""
        free = self.spread > 0
        for tie in self.ties:
            free[tie.words] = True
            free[tie.ngrams] = True
        return free

    @cached_property
    def has_far_means(self) -> bool:
        """Whether some term's mean is so far from 0 that it must be subtracted before multiplying."""
        deviations = self.moments.deviations
        is_far = np.abs(self.moments.means) > FAR_DEVIATIONS * deviations
        return bool(is_far[deviations > 0].any())

    @cached_property
    def units(self) -> Array:
        """r, for each row of θ. The intercept's is 0."""
        units = np.ones(self.shape[0])
        units[0] = 0.0
        if self.settings.standardize:
            deviations = self.moments.deviations[: len(self.scaled)]
            units[1 : 1 + len(self.scaled)] = np.where(self.scaled & (deviations > 0), deviations, 1.0)
        return units

    @cached_property
    def ridge(self) -> Array:
        """The L2 term is Σ ridge θ² / 2. Two classes have weights ∓θ/2, which halves it."""
        halved = 0.5 if self.classes == 2 else 1.0
        return np.asarray(self.alpha * (1 - self.settings.l1_ratio) * halved * self.units**2)

    @cached_property
    def lasso(self) -> Array | None:
        """The L1 term is Σ lasso |θ|."""
        strength = self.alpha * self.settings.l1_ratio
        return strength * self.units if strength else None

    @cached_property
    def bounds(self) -> Array | None:
        """The sign that each row of θ must keep, or 0. None if no row is bounded."""
        if self.signs is None or not self.signs.any():
            return None
        return np.pad(self.signs, (1, self.shape[0] - 1 - len(self.signs)))

    @property
    def zero_sum(self) -> bool:
        """Whether θ's rows sum to 0 at the optimum. Of all equivalent shifts, that has the least L2 term."""
        return self.classes > 2 and self.lasso is None

    def start(self) -> Array:
        """Return θ of the best model with no terms."""
        theta = np.zeros(self.shape)
        if self.settings.intercept:
            logits = np.log(np.maximum(self.moments.class_weights / self.moments.weight, 1e-20))
            theta[0] = logits[1] - logits[0] if self.classes == 2 else logits - logits.mean()
        return theta

    def model(self, theta: Array) -> LinearModel:
        return LinearModel(theta, self.centre, self.has_far_means)

    def l2_gradient(self, theta: Array) -> Array:
        """Return the L2 term's gradient, in θ's dtype. The term itself is θ · gradient / 2."""
        ridge = self.ridge.astype(theta.dtype)[:, None]
        gradient: Array = theta * ridge
        for tie in self.ties:
            on_words = (theta[tie.words] - tie.matrix @ theta[tie.ngrams]) * ridge[tie.words]
            gradient[tie.words] = on_words
            gradient[tie.ngrams] -= tie.transposed @ on_words
        return gradient

    def at(self, theta: Array) -> Point:
        """Evaluate J and its gradient, in θ's dtype. This takes one pass over the rows."""
        gradient = self.l2_gradient(theta)
        penalty = np.einsum("tc,tc->t", gradient, theta).sum(dtype=np.float64) / 2
        if self.lasso is not None:
            penalty += self.lasso @ np.abs(theta).sum(axis=1)
        loss = add_data_term(self.rows, self.model(theta), self.moments.weight, gradient)
        gradient[~self.free] = 0
        return Point(theta, float(loss + penalty), loss, gradient)

    def best_shift(self, theta: Array) -> Array:
        """Move θ, in place, to the least penalty for the same probabilities. With L1, steps do so slowly.

        For each term, the c that minimises the penalty of θ − c is a median: of θ's K entries, and of the
        K + 1 points where the penalty's slope would be 0 between them.
        """
        if self.lasso is None or self.classes == 2:
            return theta
        terms = np.flatnonzero(theta[1:].any(axis=1)) + 1
        k = self.classes
        moving = np.sort(theta[terms], axis=1)
        if self.settings.l1_ratio == 1:  # any median will do, so take one that is an entry
            low = moving[:, (k - 1) // 2]
            high = moving[:, k // 2]
            shift = np.where(np.abs(low) < np.abs(high), low, high)
        else:
            reach = (self.lasso[terms] / self.ridge[terms])[:, None] * np.linspace(-1, 1, k + 1)
            shift = np.median(np.hstack([moving, moving.mean(axis=1, keepdims=True) + reach]), axis=1)
        theta[terms] -= shift[:, None]
        return theta

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        """Return W [D, K] and b [K], for logits x W + b."""
        theta = theta.astype(np.float64)
        if self.classes == 2:
            theta = theta * [-0.5, 0.5] + 0.0  # adding 0 turns −0 into 0
        intercept = theta[0] - self.centre @ theta[1 : 1 + len(self.centre)]
        return theta[1:], intercept - intercept.mean()


def build_objective(
    rows: Rows[Chunk],
    classes: int,
    scaled: Array,
    settings: FitSettings,
    texts: Sequence[TextTerms] = (),
    signs: Array | None = None,
) -> Objective:
    """Build the objective at the settings' alpha or, where that is left to choose, at 1 / Σs."""
    rows = balance_classes(rows, classes, settings)
    moments = Moments.of(rows, classes)
    alpha = 1 / moments.weight if settings.alpha is None else float(settings.alpha)
    return Objective(rows, moments, scaled, settings, alpha, texts=texts, signs=signs)


def balance_classes(rows: Rows[Chunk], classes: int, settings: FitSettings) -> Rows[Chunk]:
    """Return the rows with the weights that the fit gives them."""
    class_weights = balancing_factors(rows, classes, settings)
    return rows if class_weights is None else rows.map(partial(reweigh, class_weights))


def balancing_factors(rows: Rows[Chunk], classes: int, settings: FitSettings) -> Array | None:
    """Return a factor for each class that gives all the same weight and keeps the total, if that is asked."""
    if settings.class_weight is None:
        return None
    totals = rows.reduce(partial(Chunk.class_weights, classes=classes))
    present = totals > 0
    return np.asarray(np.divide(totals.sum(), totals * present.sum(), out=np.zeros(classes), where=present))


def reweigh(class_weights: Array, chunk: Chunk) -> Chunk:
    """Multiply each row's weight by its class's factor."""
    factors = class_weights[chunk.y] if chunk.y.ndim == 1 else chunk.y @ class_weights
    return replace(chunk, weight=chunk.weights * factors)


def add_data_term(rows: Rows[Chunk], model: LinearModel, total_weight: float, gradient: Array) -> float:
    """Return the mean loss, and add its gradient to `gradient`."""
    loss, centred_gradient, sparse_gradient = rows.reduce(partial(_data_term, model, total_weight))
    gradient[: len(centred_gradient)] += centred_gradient
    if sparse_gradient is not None:
        gradient[-len(sparse_gradient) :] += sparse_gradient
    return float(loss)


@np.errstate(over="ignore", invalid="ignore")  # the line search turns back from a value that is not finite
def _data_term(model: LinearModel, total_weight: float, chunk: Chunk) -> tuple[float, Array, Array | None]:
    """Return a chunk's part of the loss, and of the gradient for the centred and for the sparse terms."""
    dtype = model.theta.dtype
    columns = model.theta.shape[1]
    width = chunk.dense.shape[1]
    row_fractions = chunk.weights / total_weight
    loss = 0.0
    centred_gradient = np.zeros((1 + len(model.centre), columns))
    residuals = np.empty((0 if chunk.sparse is None else len(chunk), columns), dtype)
    for block in model.logit_blocks(chunk):
        fraction = row_fractions[block.rows]
        losses, residual = _residuals(block.logits, chunk.y[block.rows], fraction.astype(dtype))
        residual = residual[-columns:]
        loss += float(fraction @ losses)
        centred_gradient[0] += residual.sum(axis=1)
        centred_gradient[1 : 1 + width] += weighted_sums(residual, block.tiles)
        if chunk.sparse is not None:
            residuals[block.rows] = residual.T
    centred_gradient[1:] -= np.outer(model.folded_centre(chunk), centred_gradient[0])
    if chunk.sparse is None:
        return loss, centred_gradient, None
    return loss, centred_gradient, model.sparse(chunk).T @ residuals


def _residuals(z: Array, y: Array, fraction: Array) -> tuple[Array, Array]:
    """Return each row's cross-entropy, and fraction ⊙ (P − Y). This overwrites the logits z."""
    z -= z.max(axis=0)
    if y.ndim == 2:
        expected = np.einsum("kn,nk->n", z, y)
        total = exponentiate(z).sum(axis=0)
        return np.log(total) - expected, (z / total - y.T.astype(z.dtype)) * fraction
    # The other classes are summed apart from the row's own. In 1 − p, a well-fitted row would round to 0.
    flat = z.reshape(-1)
    own = y.astype(np.intp) * len(y) + np.arange(len(y))
    own_logit = flat[own]
    exponentiate(z)
    own_odds = flat[own]
    flat[own] = 0
    others = z.sum(axis=0)
    flat[own] = -others
    z *= fraction / (others + own_odds)
    return np.log1p(others + (own_odds - 1)) - own_logit, z
