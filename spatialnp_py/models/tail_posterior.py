"""A Bayesian model of a sample's distances, from which outlier cutoffs adapt.

A squared distance is a multiple of F(df, ν), as for multivariate t data, except in the
rows with the largest distances, which may be outliers with lognormal distances. The
population is normal, heavy-tailed or skewed, and each type has its own prior for ν.
The posterior is computed on a grid of ν, the multiple and the number of outliers.

The priors are heuristic. They were chosen by simulation, to flag just under 5% of t₃
samples of 20 to 50 rows, and have little effect on larger samples.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from .._tolerances import (
    MAX_SAFE_NORM,
    MIN_OUTLIER_CUTOFF,
    OUTLIER_EXCLUSION_PROBABILITY,
    SMALLEST_SUBNORMAL,
)
from .._types import Floats

_TAIL_DFS = np.array([np.inf, 250, 60, 15, 6, 3, 2, 1.4, 1])
# The prior weights of `_TAIL_DFS` in a normal, a heavy-tailed and a skewed population.
_TAIL_DF_PRIORS = np.array(
    [
        [1, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0.01, 0.01, 0.03, 0.15, 0.55, 0.15, 0.06, 0.04],
        [0, 0.02, 0.02, 0.06, 0.1, 0.2, 0.2, 0.2, 0.2],
    ]
)
_POPULATION_PRIORS = np.array([0.88, 0.08, 0.04])
# The prior probability that a sample has outliers, for each of `_TAIL_DFS`.
_CONTAMINATION_PRIORS = np.where(np.isinf(_TAIL_DFS), 0.7, 0.05)[:, None]
# The standard deviation of the outliers' log distances, with its prior.
_OUTLIER_DEVIATIONS = np.array([0.1, 0.25, 0.6, 1.5, 4])
_OUTLIER_DEVIATION_PRIORS = np.array([0.4, 0.4, 0.1, 0.05, 0.05])
_OUTLIER_QUANTILE = 0.975  # the outliers' mean lies beyond this quantile of the bulk
_SKEWED_L_SKEWNESSES = np.array([0.13, 0.22, 0.3])  # equally probable magnitudes
_SCALE_GRID = np.linspace(-1, 1, 21)
_MODEL_ROW_COUNT = 200  # the weight of the model against the empirical distribution
_MIN_MEDIAN_RATIO = 0.1  # smaller distances, such as ties at the center, are raised
_MAX_ROWS = 500  # a larger sample is represented by this many order statistics


class TailMixture(NamedTuple):
    """The nonnormal part of the posterior predictive distribution of one distance."""

    df: float
    tail_dfs: Floats  # (t, 1)
    log_scales: Floats  # (t, s): d / scale is the root of an F(df, tail_df) variable
    probabilities: Floats  # (t, s); they sum to the probability of nonnormality
    log_distances: Floats  # (n,), decreasing
    bulk_probabilities: Floats  # (n,): P(nonnormal, and the row is no outlier)

    def raise_cutoff(self, cutoff: float, tail_probability: float) -> float:
        """Return the smallest c ≥ `cutoff` with P(nonnormal, d > c) ≤ the argument.

        As under a Dirichlet process, the probability is a weighted mean of the model's
        and the empirical one, so that a large sample need not follow the model.
        """
        total_count = _MODEL_ROW_COUNT + len(self.log_distances)

        def compute_excess(log_cutoff: float) -> float:
            with np.errstate(over="ignore"):
                ratios = np.exp(2 * (log_cutoff - self.log_scales))
            tails = special.fdtrc(self.df, self.tail_dfs, ratios)
            count = _MODEL_ROW_COUNT * np.vdot(self.probabilities, tails)
            count += self.bulk_probabilities @ (self.log_distances > log_cutoff)
            return float(count / total_count - tail_probability)

        lower = np.log(max(cutoff, MIN_OUTLIER_CUTOFF))
        if compute_excess(lower) <= 0:
            return cutoff
        # At this bound, even the heaviest tail is below the requested probability.
        ratio = 1 / special.fdtri(self.tail_dfs.min(), self.df, tail_probability / 2)
        upper = max(self.log_scales.max() + np.log(ratio) / 2, self.log_distances[0])
        return float(np.exp(optimize.brentq(compute_excess, lower, upper)))


class _GridFit(NamedTuple):
    """The likelihood of one distance on the grid."""

    df: float
    tail_dfs: Floats  # (t, 1): `_TAIL_DFS`, reduced for the error of the fit
    log_scales: Floats  # (t, s)
    log_distances: Floats  # (n,), decreasing
    log_likelihoods: Floats  # (t, s), summed over the number of outliers
    count_probabilities: Floats  # (t, s, m): of 0, 1, ... outliers, given ν and scale

    def build_mixture(self, probabilities: Floats) -> TailMixture:
        """Return the mixture with the (t, s) posterior `probabilities`."""
        counts = np.tensordot(probabilities, self.count_probabilities)
        counts = np.pad(counts, (0, len(self.log_distances) - len(counts)))
        return TailMixture(
            self.df,
            self.tail_dfs,
            self.log_scales,
            probabilities,
            self.log_distances,
            counts.cumsum(),
        )


def fit_tail_mixtures(
    distances: Floats, dfs: Floats, normal_dfs: Floats, skewness_log_ratio: float
) -> list[TailMixture]:
    """Return a mixture for each column of the (n, c) `distances`.

    For normal data, the squares in column j are a multiple of F(`dfs[j]`,
    `normal_dfs[j]`). `skewness_log_ratio` is `compute_skewness_log_ratio`'s result.
    """
    fits = [
        _fit_grid(*arguments)
        for arguments in zip(distances.T, dfs, normal_dfs, strict=True)
    ]
    with np.errstate(divide="ignore"):
        log_priors = np.log(_TAIL_DF_PRIORS)[..., None]
    # For each column, (population, ν, scale).
    log_joints = np.array([log_priors + fit.log_likelihoods for fit in fits])
    log_evidences = _sum_exponentials(log_joints, (2, 3))
    log_weights = np.log(_POPULATION_PRIORS) + log_evidences.sum(axis=0)
    log_weights[-1] += skewness_log_ratio
    log_weights -= _sum_exponentials(log_weights, 0)
    posteriors = np.exp(log_joints + (log_weights - log_evidences)[..., None, None])
    return [
        fit.build_mixture(posterior[1:].sum(axis=0))
        for fit, posterior in zip(fits, posteriors, strict=True)
    ]


def _fit_grid(distances: Floats, df: float, normal_df: float) -> _GridFit:
    """Evaluate the likelihood of (n,) `distances`, with a flat prior on the scale."""
    n = min(len(distances), _MAX_ROWS)
    indices = ((np.arange(n) + 0.5) * len(distances) / n).astype(np.intp)
    descending = -np.sort(-distances)[indices]
    floor = max(_MIN_MEDIAN_RATIO * descending[n // 2], MIN_OUTLIER_CUTOFF)
    logarithms = np.log(descending.clip(floor, MAX_SAFE_NORM))

    tail_dfs = 1 / (1 / _TAIL_DFS[:, None] + 1 / normal_df)
    levels = [0.25, 0.5, 0.75, _OUTLIER_QUANTILE, 1 - OUTLIER_EXCLUSION_PROBABILITY]
    quantiles = np.log(special.fdtri(df, tail_dfs, levels)) / 2
    lower, median, upper, outlier_limit, separation_limit = quantiles.T[..., None]
    # The scale grid covers the sampling error, and the shift that outliers cause.
    half_widths = (upper - lower) * (0.4 + 2 / n**0.5)
    log_scales = logarithms[3 * n // 5] - median + half_widths * _SCALE_GRID

    # Entry m of the last axis is for the m largest distances being outliers.
    candidates = logarithms[: n // 2]
    outlier_terms = _compute_outlier_log_likelihoods(
        candidates, log_scales + outlier_limit, n
    )
    # A heavy tail has outliers only where it would rarely reach.
    is_reached = candidates < (log_scales + separation_limit)[..., None]
    outlier_terms[1:][is_reached[1:]] = -np.inf
    log_likelihoods = _compute_bulk_log_likelihoods(
        logarithms - log_scales[..., None], df, tail_dfs[..., None]
    )[..., : len(candidates) + 1]
    log_likelihoods[..., 0] += np.log1p(-_CONTAMINATION_PRIORS)
    log_likelihoods[..., 1:] += np.log(_CONTAMINATION_PRIORS)[..., None] + outlier_terms

    totals = _sum_exponentials(log_likelihoods, 2)
    count_probabilities = np.exp(log_likelihoods - totals[..., None])
    totals += np.log(half_widths)
    return _GridFit(df, tail_dfs, log_scales, logarithms, totals, count_probabilities)


def _compute_bulk_log_likelihoods(
    descending: Floats, df: float, tail_dfs: Floats
) -> Floats:
    """Return the log-likelihoods without the first 0, 1, ... of (t, s, n) values.

    A value is y = log(d / scale). With 2a = `df`, 2b = `tail_dfs` and
    ``z = 2 y + log(a / b)``, its density is ``2 exp(a z) / (1 + exp(z))^(a + b)`` over
    B(a, b). The smallest quarter is censored: it says little about the upper tail.
    """
    censored_count = descending.shape[-1] // 4
    a = df / 2
    b = tail_dfs / 2
    z = 2 * descending[..., ::-1][..., censored_count:] + np.log(a / b)
    log_densities = a * z - (a + b) * np.logaddexp(0, z)
    log_densities += np.log(2) - special.betaln(a, b)
    censored = special.betainc(a, b, special.expit(z[..., :1]))
    log_densities[..., :1] += censored_count * np.log(censored + SMALLEST_SUBNORMAL)
    return np.asarray(log_densities.cumsum(axis=-1)[..., ::-1])


def _compute_outlier_log_likelihoods(
    descending: Floats, log_limits: Floats, n: int
) -> Floats:
    """Return log P(the first m `descending` log distances are outliers), (t, s, max m).

    They are a normal sample, whose mean and deviation are integrated out. The mean
    exceeds the (t, s) `log_limits` by x > 0, with the prior density ``2 x / (1 + x)³``.
    The prior of m is uniform up to a quarter of the `n` rows, then a tenth as high.
    """
    counts = np.arange(1, len(descending) + 1)
    means = descending.cumsum() / counts
    square_sums = (descending**2).cumsum() - counts * means**2
    variances = _OUTLIER_DEVIATIONS[:, None] ** 2
    deviances = square_sums / variances + (counts - 1) * np.log(2 * np.pi * variances)
    log_likelihoods = _sum_exponentials(
        np.log(_OUTLIER_DEVIATION_PRIORS)[:, None] - deviances / 2, 0
    )
    log_likelihoods -= np.log(counts) / 2
    log_likelihoods += np.log(np.where(4 * counts <= n, 4, 0.4) / n)
    # Any m of the n rows are equally likely to be the outliers.
    log_likelihoods += np.log(n + 1) + special.betaln(counts + 1, n - counts + 1)
    excesses = np.maximum(means - log_limits[..., None], 0)
    with np.errstate(divide="ignore"):
        return np.asarray(log_likelihoods + np.log(2 * excesses / (1 + excesses) ** 3))


def compute_skewness_log_ratio(scores: Floats, axes: Floats) -> float:
    """Return the log Bayes factor for skewed columns, against normal ones.

    The (m, k) whitened `scores` are rotated back to the p columns by the (k, p) `axes`.
    A column's L-skewness is about normal, with variance ``0.1866 / m + 0.8 / m²``, and
    mean 0 or ± one of `_SKEWED_L_SKEWNESSES`. The columns' weights sum to k.
    """
    m = len(scores)
    if m < 3:
        return 0.0
    columns = np.sort(axes.T @ (scores - scores.mean(axis=0)).T)
    fractions = np.arange(m) / (m - 1)
    second_moments = columns @ (2 * fractions - 1)
    third_moments = columns @ (6 * fractions * ((np.arange(m) - 1) / (m - 2) - 1) + 1)
    skewnesses = third_moments / np.where(second_moments > 0, second_moments, np.inf)

    variance = 0.1866 / m + 0.8 / m**2
    means = _SKEWED_L_SKEWNESSES[:, None]
    products = means * skewnesses / variance
    log_ratios = np.logaddexp(products, -products) - np.log(2) - means**2 / variance / 2
    totals = log_ratios @ (axes**2).sum(axis=0)
    return float(_sum_exponentials(totals, 0) - np.log(len(totals)))


def _sum_exponentials(logarithms: Floats, axis: int | tuple[int, ...]) -> Floats:
    """Return ``log Σ exp`` along `axis`; SciPy's takes ten times as long here."""
    maxima = np.nan_to_num(logarithms.max(axis, keepdims=True))
    with np.errstate(divide="ignore"):
        sums = np.log(np.exp(logarithms - maxima).sum(axis, keepdims=True))
    return np.asarray(np.squeeze(sums + maxima, axis))
