"""A fast approximation of `location_test`, and a model of the test's decisions.

A power simulation runs the test only on a random subset of its studies, mostly those
whose decision is hard to predict. With predicted probability m, inclusion probability π
and decision y, a study contributes ``m + (y - m) / π`` if it is tested, and otherwise
m. The mean of these terms is unbiased for any predictions (Särndal, Swensson and
Wretman 1992), so the heuristics here affect only the time and the standard error.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from .._numerics.linalg import get_diagonal
from .._tolerances import SCREENING_RIDGE, UNDERFLOW_GUARD
from .._types import Floats, Integers

_STEP_COUNT = 4
_CENTERING_STEP_COUNT = 16
# c^2 in the scores z / sqrt(|z|^2 + c^2), relative to a typical |z|^2.
_SCORE_OFFSETS = {"sign": 0.003, "rank": 1.5, "identity": 1e6}
_MIN_INCLUSION_PROBABILITY = 0.02
_MIN_TESTED_COUNT = 8
_MIN_POSTERIOR_RATIO = 1e-3  # to the mode; other models are left out of predictions
_PRIOR_THRESHOLD_SCALE = 0.3


class ApproximateTest(NamedTuple):
    """The design and score of an approximate test."""

    sizes: Integers  # (k,): the rows of consecutive groups, before any dropout
    is_blocked: bool  # row i of each group is in block i
    score: str
    is_inner: bool

    def _fit_scores(
        self, X: Floats, observed: Floats, step_count: int, fits_center: bool
    ) -> tuple[Floats, Floats]:
        """Return the (s, p, n) scores, and the (s, n) weights that scaled the rows.

        The center and the shape take Weiszfeld's and Tyler's steps from the origin.
        """
        columns = X.mT.copy()
        columns /= np.abs(columns).mean(axis=2, keepdims=True) + UNDERFLOW_GUARD
        if self.is_blocked:
            columns = self._center(columns, observed)
        for step in range(step_count + 1):
            squares = np.einsum("spn,spn->sn", columns, columns)
            typical = np.sqrt(np.sqrt(squares)).mean(axis=1, keepdims=True) ** 4
            squares += _SCORE_OFFSETS[self.score] * typical + UNDERFLOW_GUARD
            weights = observed / np.sqrt(squares)
            scores = columns * weights[:, None]
            if step == step_count or self.score == "identity":
                break
            if fits_center:
                totals = weights.sum(axis=1)[:, None, None] + UNDERFLOW_GUARD
                columns -= scores.sum(axis=2, keepdims=True) / totals
            columns = self._whiten(columns, scores)
        return scores, weights

    def subtract_center(self, X: Floats) -> Floats:
        """Center (s, n, p) `X`, so that its one-sample statistics are zero."""
        observed = np.ones(X.shape[:2])
        _, weights = self._fit_scores(X, observed, _CENTERING_STEP_COUNT, True)
        return np.asarray(X - weights[:, None] @ X / weights.sum(axis=1)[:, None, None])

    def compute_statistics(self, X: Floats, observed: Floats) -> Floats:
        """Return the (s,) score statistics of (s, n, p) `X`; about χ² under the null.

        `observed`, (s, n), is 0 for missing rows and otherwise 1.
        """
        fits_center = len(self.sizes) > 1 and not self.is_blocked
        scores, _ = self._fit_scores(X, observed, _STEP_COUNT, fits_center)
        if len(self.sizes) > 1:
            scores = self._center(scores, observed)
        starts = self.sizes.cumsum() - self.sizes
        sums = self._whiten(np.add.reduceat(scores, starts, axis=2), scores)
        counts = np.maximum(np.add.reduceat(observed, starts, axis=1), 1)
        residual_fraction = 1 - self.is_blocked / len(self.sizes)
        row_counts = observed.sum(axis=1) * residual_fraction
        return np.asarray(row_counts * np.einsum("spk,sk->s", sums**2, 1 / counts))

    def _center(self, columns: Floats, observed: Floats) -> Floats:
        """Subtract the mean of each block, or of all rows, from (s, p, n) `columns`."""
        stack_size, p, n = columns.shape
        block_size = len(self.sizes) if self.is_blocked else n
        blocks = columns.reshape(stack_size, p, block_size, -1)
        weights = observed.reshape(stack_size, 1, block_size, -1)
        counts = np.maximum(weights.sum(axis=2, keepdims=True), 1)
        means = (blocks * weights).sum(axis=2, keepdims=True) / counts
        return np.asarray((blocks - means) * weights).reshape(columns.shape)

    def _whiten(self, columns: Floats, scores: Floats) -> Floats:
        """Whiten `columns` by the (s, p, n) `scores`' products, or by their squares."""
        if not self.is_inner:
            squares = np.vecdot(scores, scores)[..., None]
            return np.asarray(columns / np.sqrt(squares + UNDERFLOW_GUARD))
        scatter = scores @ scores.mT
        ridge = SCREENING_RIDGE * get_diagonal(scatter) + UNDERFLOW_GUARD
        scatter += ridge[..., None] * np.eye(scatter.shape[-1])
        return np.asarray(np.linalg.inv(np.linalg.cholesky(scatter)) @ columns)


def compute_margins(statistics: Floats, df: int, alpha: float) -> Floats:
    """Return the inverse sinh of the normal deviates by which `statistics` reject.

    The deviates are Wilson and Hilferty's, for χ² with `df` degrees of freedom.
    """
    excess = np.cbrt(statistics / df) - np.cbrt(special.chdtri(df, alpha) / df)
    return np.asarray(np.arcsinh(excess * (4.5 * df) ** 0.5))


class RejectionModel:
    """A Bayesian logistic regression of the decision on the margin, over a grid."""

    def __init__(self) -> None:
        grid = np.meshgrid(np.linspace(-2, 4, 241), 2.0 ** np.arange(7))
        self._thresholds, self._slopes = np.reshape(grid, (2, -1))
        self._log_prior = -np.log1p((self._thresholds / _PRIOR_THRESHOLD_SCALE) ** 2)
        self._log_likelihood = np.zeros(len(self._log_prior))

    def predict_rejections(self, margins: Floats) -> Floats:
        """Return the posterior mean of each study's probability of rejection."""
        log_posterior = self._log_prior + self._log_likelihood
        weights = np.exp(log_posterior - log_posterior.max())
        used = np.flatnonzero(weights > _MIN_POSTERIOR_RATIO)
        logits = (margins[:, None] - self._thresholds[used]) * self._slopes[used]
        return np.asarray(special.expit(logits) @ weights[used] / weights[used].sum())

    def add_decisions(self, margins: Floats, decisions: Floats) -> None:
        """Update the posterior with tested studies; a decision is 1 for a rejection."""
        logits = (margins[:, None] - self._thresholds) * self._slopes
        logits *= 1 - 2 * decisions[:, None]
        self._log_likelihood -= np.log1p(np.exp(logits.clip(-30, 30))).sum(axis=0)

    def discount_decisions(self) -> None:
        """Reduce the weight of the decisions so far, before another sample size."""
        self._log_likelihood /= 4


def select_studies(
    predictions: Floats, earlier_count: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Return the indices of the studies to test, and their inclusion probabilities.

    The probabilities are Neyman's: the decisions' standard deviations. The sample is
    systematic in the order of the `predictions`. Their lower bound decreases with the
    `earlier_count` of studies of this size, so that a wrong model is corrected early.
    """
    deviations = np.sqrt(np.abs(predictions * (1 - predictions)))
    minimum = max(
        _MIN_TESTED_COUNT / (earlier_count + len(predictions)),
        _MIN_INCLUSION_PROBABILITY,
    )
    probabilities = np.maximum(deviations, min(minimum, 1))
    order = predictions.argsort()
    counts = np.floor(probabilities[order].cumsum() + rng.random())
    indices = order[np.diff(counts, prepend=0) > 0]
    return indices, probabilities[indices]
