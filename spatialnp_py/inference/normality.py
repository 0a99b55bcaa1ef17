"""The test of multivariate normality, from skewness and kurtosis."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._input.keywords import document_shared_keywords
from .._input.sample import Sample
from .._input.size_checks import check_min_rows
from .._input.tables import read_sample
from .._numerics.linalg import (
    center_columns,
    compute_gram_factor,
    sum_squares,
    whiten_rows,
)
from .._types import AxisLabels, Floats, NanPolicy
from .pvalues.resampling import Resampler, Resamples, resample_statistic
from .result import HypothesisResult

_MAX_COLUMNS = 100


def compute_standardized_moments(sample: Sample) -> tuple[Floats, Floats]:
    """Return the means of ``|z|^2 z`` (..., p) and of ``|z|^2 z z'`` (..., p, p).

    z are the rows, standardized to mean zero and identity covariance (divisor n).
    """
    rows = center_columns(sample.values)
    z = whiten_rows(rows, compute_gram_factor(rows, sample) / sample.n**0.5)
    weighted = z * (np.vecdot(z, z) / sample.n)[..., None]
    return np.ones(sample.n) @ weighted, weighted.mT @ z


class NormalSamplingScheme(NamedTuple):
    """A resampling scheme that draws whole samples of standard normal data."""

    n: int
    p: int
    name: str = "simulated normal samples"

    def compute_log_count(self) -> float:
        return math.inf

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return rng.standard_normal((size, self.n, self.p))

    def enumerate(self) -> Iterator[Floats]:
        raise ValueError(
            "Normal samples cannot be enumerated: n_resamples must be finite."
        )


def _compute_moment_shrinkage(n: int, p: int) -> float:
    """Return the null mean of the kurtosis anisotropy in n rows, over its limit."""
    return n * (n - p - 1) * (n - 3) / ((n + 1) * (n + 3) * (n + 5))


def compute_chi_squared_components(
    third: Floats, fourth: Floats, n: int
) -> list[tuple[Floats, int]]:
    """Return statistics of skewness, kurtosis and its anisotropy, each with its df.

    They are ``|third|^2``, the squared deviation of ``trace(fourth)`` from its mean,
    and the squared norm of the traceless part of `fourth` (omitted for p = 1). For
    normal data they tend to independent chi-squared variables. Each is scaled to have
    the mean df exactly, using the moments of the hat matrix, which is then a uniformly
    random projection.
    """
    p = third.shape[-1]
    trace = fourth.trace(axis1=-2, axis2=-1)
    shrinkage = _compute_moment_shrinkage(n, p)
    skewness = n * np.vecdot(third, third) / (2 * (p + 2) * shrinkage)
    skewness *= (n - 3) / (n + 5)
    trace_variance = 8 * p * (p + 2) * shrinkage * (n - p + 1) / (n * (n + 1))
    kurtosis = (trace - p * (p + 2) * (n - 1) / (n + 1)) ** 2 / trace_variance
    components = [(skewness, p), (kurtosis, 1)]
    if p > 1:
        traceless_norm = sum_squares(fourth) - trace**2 / p
        anisotropy = n * traceless_norm / (4 * (p + 4) * shrinkage)
        components.append((anisotropy.clip(0), (p + 2) * (p - 1) // 2))
    return components


def _compute_fisher_statistic(
    values: Floats, columns: "AxisLabels | None" = None
) -> Floats:
    """Return ``-2 sum(log(pvalue))`` over the components, for `values` (..., n, p)."""
    third, fourth = compute_standardized_moments(Sample(values, columns=columns))
    components = compute_chi_squared_components(third, fourth, values.shape[-2])
    pvalues = np.array([special.chdtrc(df, value) for value, df in components])
    statistic: Floats = -2 * np.log(pvalues.clip(np.finfo(float).tiny)).sum(axis=0)
    return statistic


@lru_cache(maxsize=32)
def _simulate_null_statistics(n: int, p: int) -> Floats:
    """Return sorted statistics of normal samples, drawn with a fixed seed."""
    sample_count = 9999 if n * p <= 2000 else 3999
    scheme = NormalSamplingScheme(n, p)
    resampler = Resampler(scheme, _compute_fisher_statistic, (), n * p)
    return np.sort(resample_statistic(resampler, sample_count, 0, None).statistics)


@cache
def _compute_chi_squared_quantiles(count: int, df: int) -> Floats:
    """Return the quantiles at ``i / (count + 1)``, in increasing order."""
    return np.asarray(special.chdtri(df, np.arange(count, 0, -1) / (count + 1)))


def _approximate_null_distribution(n: int, p: int) -> tuple[Floats, str]:
    """Return sorted null statistics, and the printed description of their source.

    Heuristic: for large n, the quantiles of a smaller simulation are interpolated
    towards their chi-squared limit, linearly in the moment shrinkage divided by n.
    """
    simulated_n = min(n, max(250, 5 * p))
    statistics = _simulate_null_statistics(simulated_n, p)
    description = f"{len(statistics):,} simulated normal samples"
    if simulated_n == n:
        return statistics, description
    simulated_rate = _compute_moment_shrinkage(simulated_n, p) / simulated_n
    weight = _compute_moment_shrinkage(n, p) / n / simulated_rate
    limit = _compute_chi_squared_quantiles(len(statistics), 4 if p == 1 else 6)
    description += f" of {simulated_n} rows, interpolated towards the chi-squared limit"
    return limit + (statistics - limit) * weight, description


@document_shared_keywords
def normality_test(
    X: ArrayLike, *, nan_policy: NanPolicy = "raise"
) -> HypothesisResult:
    """Test whether the rows come from a multivariate normal distribution.

    Finds skewness, tails that are too heavy or too light, and tails that differ
    between directions. Units and linear mixing of the columns have no effect.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        At most 100 columns, and at least three more rows than columns.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.

    Returns
    -------
    HypothesisResult
        The statistic is Fisher's combination of the three checks. Its p-value is
        simulated with a fixed seed, and is never below 1e-4.

    Notes
    -----
    In R: ``ICS::mvnorm.skew.test`` and ``ICS::mvnorm.kur.test``, which are also in
    `compat.ics`.

    References
    ----------
    .. [1] Kankainen, Taskinen and Oja (2007), doi:10.1007/s10260-007-0045-9.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((60, 3))
    >>> normality_test(X).pvalue > 0.05, normality_test(np.exp(X)).pvalue < 0.001
    (True, True)
    """
    sample = read_sample(X, nan_policy=nan_policy)
    n, p = sample.values.shape
    if p > _MAX_COLUMNS:
        raise ValueError(
            f"X has {p} columns, but normality_test takes at most {_MAX_COLUMNS}. "
            "Test some of them, such as normality_test(X[:, :20])."
        )
    check_min_rows(sample, p + 3, f"a test of normality in {p} column(s)")
    statistic = float(_compute_fisher_statistic(sample.values, sample.columns))
    null_statistics, method = _approximate_null_distribution(n, p)
    return HypothesisResult(
        statistic=statistic,
        pvalue=float(Resamples(null_statistics, exact=False).compute_pvalue(statistic)),
        df=None,
        n_samples=n,
        title="Normality test from skewness and kurtosis",
        null_hypothesis="the rows are normally distributed",
        method=method,
        statistic_name="X2",
    )
