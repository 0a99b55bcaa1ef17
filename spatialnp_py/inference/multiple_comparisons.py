"""Adjustment of p-values for the number of tests."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from .._numerics.rows import normalize_rows
from .._tolerances import UNDERFLOW_GUARD
from .._types import Floats, Seed, Workers
from .pvalues.options import DEFAULT_RESAMPLE_COUNT, PValueOptions
from .pvalues.resampling import Resampler, Resamples, resample_statistic
from .pvalues.selection import select_resample_count

PVALUE_ADJUSTMENTS = (
    "holm",
    "none",
    "bonferroni",
    "sidak",
    "holm-sidak",
    "simes-hochberg",
    "hommel",
    "fdr_bh",
    "fdr_by",
)
# With more columns, the adjustment for the largest distance hardly changes.
_MAX_SIMULATED_DF = 50


def adjust_pvalues(values: Floats, adjust: str) -> Floats:
    """Adjust a vector of p-values by one of the `PVALUE_ADJUSTMENTS`."""
    if adjust == "none":
        return values
    if adjust == "holm":  # statsmodels runs the garbage collector, which can take 1 s
        order = values.argsort()
        multipliers = np.arange(len(values), 0, -1)
        adjusted = np.maximum.accumulate(values[order] * multipliers)
        return np.asarray(np.minimum(adjusted, 1)[order.argsort()])
    from statsmodels.stats.multitest import multipletests

    with np.errstate(divide="ignore"):  # Sidak's rule takes log(1 - p)
        return np.asarray(multipletests(values, method=adjust)[1])


def adjust_by_normal_range(
    pvalues: Floats, group_count: int, p: int, seed: Seed
) -> Floats:
    """Adjust the p-values of all pairs of groups by the range of normal means.

    Each p-value becomes a chi-squared quantile with `p` degrees of freedom. That is
    referred to simulated values of ``max_ij |z_i - z_j|^2 / 2``, for `group_count`
    standard normal vectors z. For one column this is Games and Howell's rule. It is
    conservative if the groups' means differ in precision.
    """
    rng = np.random.default_rng(seed)
    df = min(p, _MAX_SIMULATED_DF)
    batch_count = group_count**2 // 100 + 1  # about a million distances per batch
    maxima = []
    for batch in np.array_split(range(DEFAULT_RESAMPLE_COUNT), batch_count):
        means = rng.standard_normal((len(batch), group_count, df))
        half_squares = np.vecdot(means, means) / 2
        statistics = half_squares[:, None] + half_squares[..., None] - means @ means.mT
        maxima.append(statistics.max(axis=(1, 2), initial=0))
    draws = Resamples(np.concatenate(maxima), exact=False)
    quantiles = special.chdtri(df, np.maximum(pvalues, UNDERFLOW_GUARD))
    return draws.compute_pvalue(quantiles)


def _compute_rotated_maxima(draws: Floats, coordinates: Floats, q: int) -> Floats:
    """Return the largest fraction of each random direction that one column explains.

    A draw holds q vectors of normal coordinates, and then one value for the norm of the
    coordinates outside the columns' span.
    """
    vectors = draws[:, :-1].reshape(-1, len(coordinates))
    squares = np.square(vectors @ coordinates).reshape(len(draws), q, -1).sum(axis=1)
    return np.asarray(squares.max(axis=1) / np.vecdot(draws, draws))


class _NormalVectors(NamedTuple):
    """`value_count` standard normal values, and the norm of `hidden_count` more."""

    value_count: int
    hidden_count: int
    name: str = "rotations"

    def compute_log_count(self) -> float:
        return math.inf

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        draws = rng.standard_normal((size, self.value_count + 1))
        draws[:, -1] = np.sqrt(2 * rng.standard_gamma(self.hidden_count / 2, size))
        return draws

    def enumerate(self) -> Iterator[Floats]:
        raise ValueError("Rotations cannot be enumerated: n_resamples must be finite.")


def adjust_by_rotations(
    pvalues: Floats,
    scores: Floats,
    q: int,
    dimension: int,
    options: PValueOptions,
    workers: Workers,
) -> Floats:
    """Return the chance that the smallest of m null p-values is at most each `pvalues`.

    Only the dependence between the tests is simulated, by a rotation test (Langsrud
    2005). The (n, m) `scores` lie in a space of `dimension` dimensions, and each test
    has `q` degrees of freedom. The squared cosine between a column and q random vectors
    has a beta distribution, whose quantiles convert p-values to that scale.
    """
    _, singular_values, axes = np.linalg.svd(
        normalize_rows(scores.T).T, full_matrices=False
    )
    axes = axes[:dimension]
    # With a fixed sign for each axis, the order of the rows does not affect the draws.
    signs = np.copysign(1, (axes**3).sum(axis=1))
    coordinates = (signs * singular_values[:dimension])[:, None] * axes
    scheme = _NormalVectors(q * len(axes), q * (dimension - len(axes)))
    cost = q * max(coordinates.shape)
    resampler = Resampler(scheme, _compute_rotated_maxima, (coordinates, q), cost)
    count = select_resample_count(options, cost)
    draws = resample_statistic(resampler, count, options.seed, workers)
    quantiles = special.betainccinv(q / 2, q * max(dimension - 1, 1) / 2, pvalues)
    return draws.compute_pvalue(quantiles)
