"""The minimum covariance determinant (MCD) scatters of R's package ICSClust.

FAST-MCD selects the subset of rows. Its size and the scale factors are
those of robustbase 0.99, so the estimates equal R's whenever the subsets do.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from ..._errors import InsufficientDataError, NoSolutionError, RankDeficientError
from ..._input.keywords import suggest_keywords
from ..._input.options import (
    validate_bool,
    validate_choice,
    validate_float,
    validate_integer,
)
from ..._input.sample import Sample
from ..._input.size_checks import check_min_rows
from ..._numerics.linalg import center_columns, compute_covariance_factor, whiten_rows
from ..._numerics.rows import compute_canonical_order
from ..._tolerances import MCD_TIED_DISTANCE_RTOL
from ..._types import Floats
from ...models.mcd import MCD_TRIAL_COUNT, find_mcd_subset
from ..arguments import read_multivariate_sample
from .scatters import ICSScatter

_REWEIGHTING_LEVEL = 0.975
_START_COUNTS = {"deterministic": 150, "best": 1500}
_MAX_START_COUNT = 100_000


class _BiasCurve(NamedTuple):
    """The relative bias of the MCD scatter at one `alpha`, as a function of n and p.

    Each field is the (a, b) of a power law ``exp(a) / x^b`` (Pison, Van Aelst and
    Willems, 2002). The values reproduce the factors that robustbase reports.
    """

    two_columns: tuple[float, float]  # x is n, for p = 2
    at_2p2_rows: tuple[float, float]  # x is p, for n = 2 p^2
    at_3p2_rows: tuple[float, float]  # x is p, for n = 3 p^2

    def compute_bias(self, n: int, p: int) -> float:
        """Return the bias, whose logarithm is linear in log n."""
        if p == 2:
            intercept, slope = self.two_columns
            return math.exp(intercept - slope * math.log(n))
        first, second = (
            intercept - slope * math.log(p)
            for intercept, slope in (self.at_2p2_rows, self.at_3p2_rows)
        )
        position = math.log(n / (2 * p**2)) / math.log(3 / 2)
        return math.exp(first + position * (second - first))


_BIAS_CURVE_ALPHAS = (0.5, 0.875)
_RAW_BIAS_CURVES = (
    _BiasCurve(
        (0.6732926235220, 0.6913658649619),
        (0.3560267357118, 1.2626333693215),
        (0.0595993055991, 1.2890799144039),
    ),
    _BiasCurve(
        (0.4465378156355, 1.0669078299592),
        (-0.7870635112682, 1.1119254127879),
        (-1.223355411552, 1.096493291498),
    ),
)
_REWEIGHTED_BIAS_CURVES = (
    _BiasCurve(
        (3.111017129090, 1.914010567219),
        (0.0280292128683, 1.6765988308193),
        (-1.316758095133, 1.359685628936),
    ),
    _BiasCurve(
        (0.7947355058106, 1.1008193035009),
        (-0.6079195803357, 1.2599448322229),
        (-1.067721154424, 1.251590042571),
    ),
)


def _compute_small_sample_factor(
    curves: tuple[_BiasCurve, _BiasCurve], sample: Sample, alpha: float
) -> float:
    """Return ``1 / (1 - bias)``. The bias is piecewise linear in `alpha`, 0 at 1."""
    biases = [curve.compute_bias(sample.n, sample.p) for curve in curves]
    bias = float(np.interp(alpha, [*_BIAS_CURVE_ALPHAS, 1], [*biases, 0]))
    if bias >= 1:
        raise InsufficientDataError(
            f"x has {sample.n} rows and {sample.p} columns, too few rows for the "
            f"small-sample correction of the MCD with alpha={alpha:g}. Use a larger "
            "alpha, or use_correction=False."
        )
    return 1 / (1 - bias)


def _compute_consistency_factor(fraction: float, p: int) -> float:
    """Return the factor that corrects the covariance of a central `fraction` of rows.

    For normal data it is ``fraction / P(chi2(p + 2) <= q)``, where q is the `fraction`
    quantile of chi2(p) (Croux and Haesbroeck, 1999).
    """
    return fraction / float(special.chdtr(p + 2, special.chdtri(p, 1 - fraction)))


def _count_runs(nsamp: int | str) -> int:
    """Return the number of runs of the search that make at least `nsamp` starts."""
    if isinstance(nsamp, str):
        choice = validate_choice("nsamp", nsamp, tuple(_START_COUNTS), "an integer")
        start_count = _START_COUNTS[choice]
    else:
        start_count = validate_integer("nsamp", nsamp, 1)
    if start_count > _MAX_START_COUNT:
        raise ValueError(f"nsamp must be at most {_MAX_START_COUNT:,}; got {nsamp:,}.")
    return math.ceil(start_count / MCD_TRIAL_COUNT)


def _find_subset(sample: Sample, size: int, run_count: int) -> NDArray[np.intp]:
    """Return the indices of `size` rows whose covariance has a small determinant.

    The search is seeded, and runs on whitened rows in an affine invariant order, so the
    result depends on neither the units nor the order of the rows.
    """
    if size == sample.n:
        return np.arange(size)
    rows = whiten_rows(center_columns(sample.values), compute_covariance_factor(sample))
    squared_distances = np.vecdot(rows, rows)
    order = compute_canonical_order(
        [squared_distances, rows @ (squared_distances @ rows)],
        rtol=MCD_TIED_DISTANCE_RTOL,
    )
    rows = rows[order]
    return np.sort(order[find_mcd_subset(rows, size, run_count)])


def _fit_subset(sample: Sample, subset: Sample, scale: float) -> tuple[Floats, Floats]:
    """Return the mean of `subset` and the factor of `scale` times its covariance."""
    try:
        factor = compute_covariance_factor(subset)
    except RankDeficientError as error:
        raise NoSolutionError(
            f"The MCD is singular: {subset.n} of the {sample.n} rows of x lie on a "
            "hyperplane, as with a column of mostly equal values. Use a larger alpha."
        ) from error
    return subset.values.mean(axis=0), factor * math.sqrt(scale)


def _fit_mcd(
    x: ArrayLike, nsamp: int | str, alpha: float, use_correction: bool, reweight: bool
) -> tuple[Floats, Floats]:
    """Return the MCD location (p,) and scatter (p, p)."""
    sample = read_multivariate_sample(x, "fail", "x")
    n, p = sample.values.shape
    check_min_rows(sample, p + 2, f"the MCD of {p} columns")
    alpha = validate_float("alpha", alpha, 0.5, 1, include_lower=True)
    use_correction = validate_bool("use_correction", use_correction)
    half = (n + p + 1) // 2
    size = math.floor(2 * half - n + 2 * (n - half) * alpha)

    scale = _compute_consistency_factor(size / n, p)
    if use_correction:
        scale *= _compute_small_sample_factor(_RAW_BIAS_CURVES, sample, alpha)
    indices = _find_subset(sample, size, _count_runs(nsamp))
    center, factor = _fit_subset(sample, sample.take_rows(indices), scale)
    if not reweight:
        return center, factor @ factor.T

    whitened = whiten_rows(sample.values - center, factor)
    cutoff = special.chdtri(p, 1 - _REWEIGHTING_LEVEL)
    inliers = sample.take_rows(np.flatnonzero(np.vecdot(whitened, whitened) < cutoff))
    scale = 1.0
    if inliers.n < n:
        scale = _compute_consistency_factor(_REWEIGHTING_LEVEL, p)
        if use_correction:
            scale *= _compute_small_sample_factor(
                _REWEIGHTED_BIAS_CURVES, sample, alpha
            )
    center, factor = _fit_subset(sample, inliers, scale)
    return center, factor @ factor.T


@suggest_keywords
def ICS_mcd_raw(
    x: ArrayLike,
    location: bool = False,
    nsamp: int | str = "deterministic",
    alpha: float = 0.5,
    use_correction: bool = True,
) -> ICSScatter:
    """The raw MCD estimate of R's package ICSClust, for `ICS`.

    It is the scaled covariance of the fraction `alpha` of rows, approximately, whose
    covariance has the smallest determinant. The search makes at least `nsamp` seeded
    random starts: 150 for "deterministic" and 1,500 for "best". R's starts differ, so
    either side can stop at another local minimum. `use_correction` applies the
    small-sample factor.
    """
    include_location = validate_bool("location", location)
    center, scatter = _fit_mcd(x, nsamp, alpha, use_correction, reweight=False)
    return ICSScatter(center if include_location else None, scatter, "MCD")


@suggest_keywords
def ICS_mcd_rwt(
    x: ArrayLike,
    location: bool = False,
    nsamp: int | str = "deterministic",
    alpha: float = 0.5,
    use_correction: bool = True,
) -> ICSScatter:
    """The reweighted MCD estimate of R's package ICSClust, for `ICS`.

    It is the scaled covariance of the rows inside the 97.5% normal ellipsoid of
    `ICS_mcd_raw`, which has the same arguments.
    """
    include_location = validate_bool("location", location)
    center, scatter = _fit_mcd(x, nsamp, alpha, use_correction, reweight=True)
    return ICSScatter(center if include_location else None, scatter, "RMCD")
