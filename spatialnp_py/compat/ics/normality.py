"""Kankainen, Taskinen and Oja's (2007) tests. `rng` stands for R's ``set.seed``."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..._input.keywords import suggest_keywords
from ..._input.options import validate_integer
from ..._input.sample import Sample
from ..._input.size_checks import check_min_rows
from ..._numerics.linalg import sum_squares
from ..._tolerances import KURTOSIS_TAIL_QUADRATURE_RTOL
from ..._types import Floats, Seed
from ...inference.normality import NormalSamplingScheme, compute_standardized_moments
from ...inference.pvalues.resampling import Resampler
from ..arguments import (
    NaAction,
    match_arg,
    read_multivariate_sample,
)
from ..results import HTest, HTestLabels, build_chi_squared_htest, build_resampled_htest


def _read_normality_sample(X: ArrayLike, na_action: NaAction) -> Sample:
    sample = read_multivariate_sample(X, na_action)
    check_min_rows(sample, sample.p + 2, "a test of normality")
    return sample


def _describe_normality_test(moment: str, statistic_name: str) -> HTestLabels:
    return {
        "method": f"Multivariate Normality Test Based on {moment}",
        "statistic_name": statistic_name,
        "data_name": "X",
        "alternative": None,
    }


@suggest_keywords
def mvnorm_skew_test(X: ArrayLike, na_action: NaAction = "fail") -> HTest:
    """Test normality by the distance between the mean and `mean3`."""
    sample = _read_normality_sample(X, na_action)
    third_moments, _ = compute_standardized_moments(sample)
    statistic = (sample.n - 1) * (third_moments @ third_moments) / (2 * (sample.p + 2))
    labels = _describe_normality_test("Skewness", "U")
    return build_chi_squared_htest(float(statistic), sample.p, labels)


@suggest_keywords
def mvnorm_kur_test(
    X: ArrayLike,
    method: str = "integration",
    n_simu: int = 1000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> HTest:
    """Test normality by the distance between the covariance and `cov4`.

    The p-value is from "simulation", or from the limiting distribution by
    "integration" or "satterthwaite". `spatialnp_py.normality_test` is calibrated at
    any size.
    """
    method = match_arg(method, ("integration", "satterthwaite", "simulation"), "method")
    sample = _read_normality_sample(X, na_action)
    n, p = sample.values.shape
    labels = _describe_normality_test("Kurtosis", "W")
    statistic = float(_compute_kurtosis_statistic(sample.values, sample))
    if method == "simulation":
        scheme = NormalSamplingScheme(n, p)
        resampler = Resampler(scheme, _compute_kurtosis_statistic, (), n * p)
        resample_count = validate_integer("n_simu", n_simu, 1)
        return build_resampled_htest(statistic, resampler, resample_count, rng, labels)

    # The limiting null distribution is w1 chi2(df1) + w2 chi2(1).
    w1 = 4 * (p + 4) / (p + 2) ** 2
    df1 = (p + 2) * (p - 1) // 2
    w2 = 8 / (p + 2)
    if method == "integration":
        p_value = _integrate_mixture_tail(statistic, w1, df1, w2)
    else:
        p_value = _approximate_mixture_tail(statistic, w1, df1, w2)
    labels["parameter_name"] = ("w1", "df1", "w2", "df2")
    return HTest(
        statistic=statistic, parameter=(w1, df1, w2, 1), p_value=p_value, **labels
    )


def _compute_kurtosis_statistic(values: Floats, source: Sample | None = None) -> Floats:
    """Return ``n |COV^-1/2 COV4 COV^-1/2 - I|^2`` for `values` of shape (..., n, p).

    The norm is Frobenius. `source` supplies column names for error messages.
    """
    n, p = values.shape[-2:]
    columns = None if source is None else source.columns
    _, fourth_moments = compute_standardized_moments(Sample(values, columns=columns))
    relative_cov4 = fourth_moments * (1 - 1 / n) ** 2 / (p + 2)
    return np.asarray(n * sum_squares(relative_cov4 - np.eye(p)))


def _integrate_mixture_tail(x: float, w1: float, df: int, w2: float) -> float:
    """Return P(w1 chi2(df) + w2 Z^2 > x), by conditioning on the normal variable Z."""
    from scipy.integrate import quad

    def evaluate_integrand(z: float) -> float:
        return float(math.exp(-z * z / 2) * special.chdtrc(df, (x - w2 * z * z) / w1))

    upper_limit = min(math.sqrt(x / w2), 40)  # the normal density underflows beyond 40
    integral, _ = quad(
        evaluate_integrand,
        0,
        upper_limit,
        epsabs=0,
        epsrel=KURTOSIS_TAIL_QUADRATURE_RTOL,
    )
    normal_tail = special.chdtrc(1, x / w2)  # P(w2 Z^2 > x)
    return min(float(math.sqrt(2 / math.pi) * integral + normal_tail), 1)


def _approximate_mixture_tail(x: float, w1: float, df: int, w2: float) -> float:
    """Return Satterthwaite's approximation to P(w1 chi2(df) + w2 chi2(1) > x).

    The mixture is replaced by the scaled chi-squared with its mean and variance.
    """
    mean = w1 * df + w2
    scale = (w1**2 * df + w2**2) / mean
    return float(special.chdtrc(mean / scale, x / scale))
