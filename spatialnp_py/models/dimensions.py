"""Tests that all but k components are spherical (Nordhausen, Oja and Tyler 2022).

Throughout, q = p - k is the dimension of the noise under the null hypothesis.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from .._errors import DataError, InsufficientDataError, NoSolutionError
from .._input.options import SolverOptions, validate_integer
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.linalg import center_columns, sum_squares, whiten_rows
from .._numerics.medians import compute_medians
from .._numerics.parallel import ProgressBar
from .._numerics.row_space import compute_row_space_coordinates
from .._numerics.rows import compute_canonical_order, compute_row_norms
from .._tolerances import (
    KERNEL_SCATTER_RIDGE,
    MACHINE_EPSILON,
    MIN_KURTOSIS_VARIANCE,
    MIN_LEVERAGE_COMPLEMENT,
    OUTLIER_SEARCH_TIE_RTOL,
    SCORE_TIE_RTOL,
    SUBSPACE_ROUNDING_RTOL,
)
from .._types import Floats, Integers
from ..estimates.registry import ValidatedScatter, fit_scatter, fit_spatial_median
from ..inference.result import HypothesisResult
from ..inference.sphericity_kendall import PairedRows
from ..inference.sphericity_null import (
    SIGN_FLIP_METHOD,
    NormRatio,
    count_shape_parameters,
)

# Used by n_components="test" and by CloseKurtosesWarning.
SIGNIFICANCE_LEVEL = 0.05
_REWEIGHTING_STEP_COUNT = 4  # further steps barely change the statistic
_MIN_NORM_FRACTION = 0.03  # of the median residual norm; bounds a row's weight
# In median squared distances. As it grows, the weighted covariance tends to FOBI.
_WEIGHT_BANDWIDTH = 8
_TERM_COUNT = 64  # groups of rows whose signs are flipped
_RESIDUAL_SIGN_METHOD = "chi-squared for the signs of the residuals"


class DimensionStatistic(NamedTuple):
    """The test of one value of k."""

    statistic: float
    pvalue: float
    method: str  # printed; never branched on


DimensionTest: TypeAlias = Callable[[int], DimensionStatistic]


def run_dimension_test(
    test: DimensionTest, k: int, max_k: int, n: int, p: int, quantity: str
) -> HypothesisResult:
    """Validate `k`, and test that the other p - k components have equal `quantity`."""
    k = validate_integer("k", k, 0)
    if max_k < 0:
        raise InsufficientDataError(
            f"k={k} leaves too few dimensions to compare: {n} rows in {p} dimension(s) "
            "allow no value of k."
        )
    if k > max_k:
        raise ValueError(
            f"k={k} leaves too few dimensions to compare: k can be at most {max_k}."
        )
    result = test(k)
    return HypothesisResult(
        statistic=float(result.statistic),
        pvalue=float(result.pvalue),
        df=count_shape_parameters(p - k),
        n_samples=n,
        title="Test of the number of components",
        null_hypothesis=f"all but {k} of the {p} components have equal {quantity}",
        method=result.method,
    )


def estimate_dimension(test: DimensionTest, max_k: int) -> int:
    """Return the smallest k that `test` does not reject, or else ``max_k + 1``."""
    for k in range(max_k + 1):
        if test(k).pvalue > SIGNIFICANCE_LEVEL:
            return k
    return max(max_k + 1, 0)


def build_equal_variance_test(values: Floats, options: SolverOptions) -> DimensionTest:
    """Return the default test of PCA for (n, p) `values`, as a function of k."""
    sample = PairedRows.from_values(values, None).reduce_columns()
    centered = _center_at_spatial_median(values, options)
    return partial(_run_equal_variance_test, sample, centered, values.shape[1])


def _run_equal_variance_test(
    sample: PairedRows, centered: Floats, p: int, k: int
) -> DimensionStatistic:
    """Test that the q smallest eigenvalues of Kendall's matrix are equal.

    For k = 0 this is the default test of sphericity. Otherwise the fitted components
    cost k of the n - 1 degrees of freedom. That is too few for wide rows of unequal
    norms, where the test of residual signs is valid. The larger of the two p-values is
    valid wherever either is.
    """
    n = len(centered)
    sign_pvalue = 0.0
    if k:
        singular_values = _compute_residual_sign_spectrum(centered, k)
        if singular_values is None:
            return DimensionStatistic(0, 1, "the data, which have no further dimension")
        sign_pvalue = _compute_residual_sign_pvalue(singular_values, n, k, p - k)
        sample = _standardize_leading_components(sample, min(p, n - 1), k)
    residual_df = n - 1 - k
    if p < n:
        ratio = sample.compute_ratio(p - k, nuisance_count=k)
        ratio = ratio._replace(value=ratio.value * residual_df / (n - 1))
    else:
        # The fit correlates wide residuals, so the standardized components stay. With m
        # degrees of freedom in q dimensions, the squared relative deviations of a
        # Wishart matrix's eigenvalues sum to m (m + 1) / q. This dimension matches it.
        df_ratio = n * (n - 1) / (residual_df * (residual_df + 1))
        ratio = sample.compute_ratio((p - k) * df_ratio)
    if k:  # the null mean is then too approximate for a higher-order correction
        ratio = ratio._replace(product_skewness=0.0)
    statistic = count_shape_parameters(p - k) * float(ratio.value)
    pvalue = float(ratio.compute_pvalues())
    if sign_pvalue > pvalue:
        return DimensionStatistic(statistic, sign_pvalue, _RESIDUAL_SIGN_METHOD)
    return DimensionStatistic(statistic, pvalue, SIGN_FLIP_METHOD)


def _standardize_leading_components(
    sample: PairedRows, rank: int, k: int
) -> PairedRows:
    """Rotate to the principal axes, and shrink the first k to the spread of the others.

    These are steps towards Dümbgen's (1998) shape under the null hypothesis. The k
    components stay in the norms of the differences: without them, rows that are tied in
    the noise would get the direction of the error in the fitted axes.
    """
    rows = sample.rows
    scales = np.ones(rows.shape[1])
    for _ in range(_REWEIGHTING_STEP_COUNT):
        scatter = sample.compute_kendall_matrix() * np.outer(scales, scales)
        eigenvalues, axes = np.linalg.eigh(scatter)
        eigenvalues = eigenvalues[::-1]
        noise = max(eigenvalues[k:rank].mean(), MACHINE_EPSILON * eigenvalues[0])
        scales[:k] = np.sqrt(np.maximum(eigenvalues[:k] / noise, 1))
        rows = rows @ axes[:, ::-1]
        sample = sample._replace(rows=rows / scales)
    return sample


def _center_at_spatial_median(values: Floats, options: SolverOptions) -> Floats:
    """Return (n, p) rows minus their spatial median, in min(n, p) coordinates."""
    n, p = values.shape
    rows = values - compute_medians(values.T)
    if n <= p:
        rows = compute_row_space_coordinates(rows)
    return rows - fit_spatial_median(Sample(rows), IDENTITY_FACTOR, options)


def _compute_residual_sign_pvalue(
    singular_values: Floats, n: int, k: int, q: int
) -> float:
    """Apply the sign test of sphericity to the residuals from k principal components.

    With λ the squares of `_compute_residual_sign_spectrum`, scaled to sum to 1, and
    m = n - 1 - k, the statistic is ``m q (q + 2) / 2 (Σ λ² - 1 / q)``. The use of m
    and the reference distribution are heuristics for small and wide samples.
    """
    residual_df = n - 1 - k
    eigenvalues = (singular_values / singular_values[0]) ** 2
    dispersion = eigenvalues @ eigenvalues / eigenvalues.sum() ** 2 - 1 / q
    # For m uniform directions, the ratio to the null mean has this variance. For wide
    # data its skewness is set by the number of pairs of rows.
    df = count_shape_parameters(q)
    ratio = NormRatio(
        value=residual_df * q * (q + 2) / 2 * dispersion / df,
        variance=np.asarray(2 / df * (1 - 1 / residual_df)),
        skewness=np.sqrt(8 / min(df, residual_df * (residual_df - 1) / 2)),
    )
    return float(ratio.compute_pvalues())


def _compute_residual_sign_spectrum(rows: Floats, k: int) -> Floats | None:
    """Return the singular values after the first k of the reweighted, centred rows.

    Each row's weight is ``sqrt(1 - h) / |r|``, where r is its residual from the k
    leading components and h is its leverage. The weighted residuals then behave like
    n - 1 - k spatial signs. Return None if the rank of `rows` is at most k.
    """
    norms = compute_row_norms(rows)
    for _ in range(_REWEIGHTING_STEP_COUNT):
        min_norm = _MIN_NORM_FRACTION * compute_medians(norms[norms > 0])
        weights = 1 / np.maximum(norms, min_norm)
        weights /= weights.max()
        mean_weights = weights**2 / (weights @ weights)
        weighted = weights[:, None] * (rows - mean_weights @ rows)
        left_vectors, singular_values, _ = np.linalg.svd(weighted, full_matrices=False)
        if singular_values[k] <= SUBSPACE_ROUNDING_RTOL * singular_values[0]:
            return None
        leverages = mean_weights + np.sum(left_vectors[:, :k] ** 2, axis=1)
        norms = compute_row_norms(left_vectors[:, k:] * singular_values[k:]) / weights
        norms /= np.sqrt(np.maximum(1 - leverages, MIN_LEVERAGE_COMPLEMENT))
    trailing_values: Floats = singular_values[k:]
    return trailing_values


def run_tyler_eigenvalue_test(
    sample: Sample, options: SolverOptions, k: int
) -> DimensionStatistic:
    """Apply the paper's test to λ, the q smallest eigenvalues of Tyler's shape.

    The statistic ``n q p / (2 (p + 2)) var(λ) / mean(λ)²`` is asymptotically χ².
    """
    n = sample.n
    p = sample.p
    factor = fit_scatter(sample, "sign", options).factor
    singular_values = np.linalg.svd(factor, compute_uv=False)
    eigenvalues = (singular_values[k:] / singular_values[k]) ** 2
    statistic = (
        n * (p - k) * p / (p + 2) / 2 * eigenvalues.var() / eigenvalues.mean() ** 2
    )
    pvalue = special.chdtrc(count_shape_parameters(p - k), statistic)
    return DimensionStatistic(statistic, pvalue, "chi-squared")


def run_fobi_eigenvalue_test(kurtoses: Floats, n: int, k: int) -> DimensionStatistic:
    """Apply the paper's test for normal noise to the (p,) kurtoses of FOBI.

    Let λ be the q eigenvalues of ``mean(|z|² z z')`` nearest to the normal value p + 2.
    The statistic ``n q var(λ) / (2 σ)``, where ``σ = mean(|z|⁴) - p² + 8``, is
    asymptotically χ².
    """
    p = len(kurtoses)
    # The paper whitens with the divisor n, not n - 1.
    eigenvalues = (p + 2) * kurtoses * (n / (n - 1)) ** 2
    variance = eigenvalues.sum() - p**2 + 8
    noise_indices = np.argsort(np.abs(eigenvalues - p - 2))[: p - k]
    statistic = n * (p - k) * eigenvalues[noise_indices].var() / (2 * variance)
    pvalue = special.chdtrc(count_shape_parameters(p - k), statistic)
    return DimensionStatistic(statistic, pvalue, "chi-squared")


def _flatten_traceless_parts(matrices: Floats) -> Floats:
    """Return the (g, q * q) entries of the traceless parts of (g, q, q) `matrices`."""
    count, q, _ = matrices.shape
    means = matrices.trace(axis1=1, axis2=2)[:, None, None] / q
    return np.asarray(matrices - means * np.eye(q)).reshape(count, -1)


def _compute_flip_pvalue(gram: Floats) -> float:
    """Return the p-value of terms with this `gram` matrix, under sign flips alone.

    The terms are too heavy-tailed for an expansion in their products' skewness.
    """
    ratio = NormRatio.from_gram(gram)._replace(product_skewness=0.0)
    return float(ratio.compute_pvalues())


def _compare_kurtoses(kurtoses: Floats, errors: Floats) -> DimensionStatistic:
    """Test that the (q,) `kurtoses`, with (g, q, q) jackknife `errors`, are equal.

    The statistic is ``q var(kurtoses) / v``, where v is the mean variance of the free
    parameters of the traceless relative scatter. Those variances are unequal unless
    the noise is spherical, so the p-value comes from the g jackknife pseudo-values.
    """
    group_count, q, _ = errors.shape
    deviations = _flatten_traceless_parts(errors)
    variance = sum_squares(deviations) / count_shape_parameters(q)
    statistic = q * kurtoses.var() / max(variance, MIN_KURTOSIS_VARIANCE)
    # The pseudo-values over g. They sum to the estimate.
    estimate = np.diag(kurtoses - kurtoses.mean()).ravel()
    terms = estimate / group_count - deviations * (1 - 1 / group_count) ** 0.5
    gram = terms @ terms.T + MIN_KURTOSIS_VARIANCE * np.eye(group_count)
    return DimensionStatistic(statistic, _compute_flip_pvalue(gram), SIGN_FLIP_METHOD)


def _compare_covariance_with_weighted(rows: Floats) -> float:
    """Return a p-value for the proportionality of two covariances of (n, q) `rows`.

    The second has the weights ``w = exp(-r)``, where r is a multiple of the squared
    distance. They factorize over independent columns, so both matrices are spherical
    for skewed noise too. After whitening by the weighted one, a row's term is
    ``(x - mean)(x - mean)' - c w x x'``, where c cancels the error of that whitening.
    The terms are linear in the extreme rows, so their signs can be flipped.
    """
    n, q = rows.shape
    for step in range(_REWEIGHTING_STEP_COUNT + 1):
        norms = compute_row_norms(rows)
        # A row at the center counts as zero whether or not rounding has moved it.
        is_off_center = norms > SCORE_TIE_RTOL * norms.max()
        bandwidth = _WEIGHT_BANDWIDTH * np.median(norms[is_off_center]) ** 2
        exponents = norms**2 / bandwidth
        weights = np.exp(-exponents)
        rows = rows - weights @ rows / weights.sum()
        weighted = weights[:, None] * rows
        if step < _REWEIGHTING_STEP_COUNT:
            scatter = weighted.T @ rows / n
            ridge = KERNEL_SCATTER_RIDGE * (scatter.trace() + bandwidth) * np.eye(q)
            rows = whiten_rows(rows, np.linalg.cholesky(scatter + ridge))
    slope = weights @ (exponents * (1 - 2 * exponents / (q + 2)))
    weighted *= exponents.sum() / slope
    centered = center_columns(rows)
    groups = [slice(start, n, _TERM_COUNT) for start in range(min(_TERM_COUNT, n))]
    terms = np.array(
        [centered[g].T @ centered[g] - weighted[g].T @ rows[g] for g in groups]
    )
    entries = _flatten_traceless_parts(terms)
    return _compute_flip_pvalue(entries @ entries.T)


def find_noise_coordinates(
    kurtoses: Floats, errors: Floats, k: int, *, moment_rows: Floats | None = None
) -> tuple[slice, DimensionStatistic]:
    """Return the q consecutive coordinates with the largest p-value, and their test.

    `errors`, (g, p, p), come from `compute_jackknife_errors`. If a scatter is a moment,
    `moment_rows` are the (n, p) coordinates. A few extreme rows then mask each other in
    the jackknife, so each p-value is raised to that of a test that is linear in them.
    """
    if moment_rows is not None:
        moment_rows = moment_rows[_draw_reproducible_permutation(moment_rows)]
    tests = []
    for start in range(k + 1):
        window = slice(start, start + len(kurtoses) - k)
        test = _compare_kurtoses(kurtoses[window], errors[:, window, window])
        if moment_rows is not None:
            pvalue = _compare_covariance_with_weighted(moment_rows[:, window])
            test = test._replace(pvalue=max(test.pvalue, pvalue))
        tests.append((window, test))
    return max(tests, key=lambda pair: pair[1].pvalue)


def run_equal_kurtosis_test(
    kurtoses: Floats, errors: Floats, k: int, *, moment_rows: Floats | None = None
) -> DimensionStatistic:
    """Test that some q consecutive coordinates have equal kurtoses."""
    _, test = find_noise_coordinates(kurtoses, errors, k, moment_rows=moment_rows)
    return test


def compute_jackknife_errors(
    coordinates: Floats,
    scatters: tuple[ValidatedScatter, ValidatedScatter],
    kurtoses: Floats,
    options: SolverOptions,
    group_count: int,
    max_rows: int,
) -> Floats:
    """Return (g, p, p) jackknife errors of the second scatter relative to the first.

    At most `max_rows` of the (n, p) invariant `coordinates`, m rows, are split into g
    groups. With M_i the relative scatter without group i, scaled to the trace of
    `kurtoses`, error i is ``(M_i - mean(M)) sqrt((g - 1) / g * m / n)``. The squares
    of the errors sum to the variance of each entry for n rows.
    """
    n = len(coordinates)
    rows = coordinates[_draw_reproducible_permutation(coordinates)[:max_rows]]
    group_count = min(group_count, len(rows))
    groups = np.arange(len(rows)) % group_count
    # A scatter may be an estimator's bound method, and refits must not modify that.
    scatters = copy.deepcopy(scatters)
    trace = kurtoses.sum()
    with ProgressBar("jackknife", group_count) as progress:
        relative_scatters = [
            _refit_relative_scatter(Sample(rows[groups != g]), scatters, trace, options)
            for g in progress.track(range(group_count))
        ]
    errors: Floats = relative_scatters - np.mean(relative_scatters, axis=0)
    errors *= ((group_count - 1) / group_count * len(rows) / n) ** 0.5
    return errors


def _draw_reproducible_permutation(rows: Floats) -> Integers:
    """Return indices that shuffle `rows` in the same way whatever their order."""
    column_weights = np.linspace(1, 2, rows.shape[1])
    keys = [rows**2 @ column_weights, rows @ column_weights]
    sort_indices = compute_canonical_order(keys, rtol=OUTLIER_SEARCH_TIE_RTOL)
    return np.random.default_rng(0).permutation(sort_indices)


def _refit_relative_scatter(
    sample: Sample,
    scatters: tuple[ValidatedScatter, ValidatedScatter],
    trace: float,
    options: SolverOptions,
) -> Floats:
    """Return ``V1^(-1/2) V2 V1^(-1/2)``, with symmetric roots, scaled to `trace`."""
    # A user's function cannot be expected to raise the library's error types.
    failure_type = ValueError if any(map(callable, scatters)) else DataError
    try:
        first_factor = fit_scatter(sample, scatters[0], options).factor
        second_factor = fit_scatter(sample, scatters[1], options).factor
    except failure_type as error:
        raise NoSolutionError(
            "The sampling error of the kurtoses cannot be estimated: the scatters have "
            f"no fit to a jackknife subsample of {sample.n} rows. Use more rows, or "
            "drop the columns that are nearly constant."
        ) from error
    eigenvectors, root_eigenvalues, _ = np.linalg.svd(first_factor)
    relative_factor = eigenvectors / root_eigenvalues @ eigenvectors.T @ second_factor
    scale = trace / np.sum(relative_factor**2)
    relative_scatter: Floats = relative_factor @ relative_factor.T * scale
    return relative_scatter


def compute_spacing_errors(jackknife_errors: Floats) -> Floats:
    """Return (p - 1, g) errors of the spacings of kurtoses, from (g, p, p) errors.

    Spacing j is kurtosis j minus kurtosis j + 1.
    """
    kurtosis_errors = jackknife_errors.diagonal(axis1=1, axis2=2)
    spacing_errors: Floats = -np.diff(kurtosis_errors).T
    return spacing_errors


def compute_fobi_spacing_errors(coordinates: Floats, kurtoses: Floats) -> Floats:
    """Approximate FOBI's leave-one-out `compute_spacing_errors`, (p - 1, n), directly.

    For (n, p) `coordinates` z, spacing j is
    ``mean(|z|² (z_j² - z_{j+1}²)) / (p + 2)``.
    A row's influence is its term of that mean, minus its effects through the means and
    variances that whitened the data. The factors in the leverage are a heuristic that
    brings the influence of an extreme row closer to the effect of deleting it.
    """
    n, p = coordinates.shape
    columns = np.ascontiguousarray(coordinates.T)
    squares = columns**2
    squared_norms = squares.sum(axis=0)
    fourth_moments = (p + 2) * kurtoses
    third_moments = columns @ squared_norms / n
    contrasts = squares[:-1] - squares[1:]
    leverages = np.minimum((squares[:-1] + squares[1:]) / n, 0.99)

    # Minus the derivatives, (p - 1, p), with respect to each mean and each variance.
    difference_matrix = np.eye(p - 1, p) - np.eye(p - 1, p, 1)
    mean_slopes = 2 * (contrasts @ columns.T / n + difference_matrix * third_moments)
    variance_slopes = contrasts @ squares.T / n + difference_matrix * fourth_moments

    errors: Floats = contrasts * squared_norms - mean_slopes @ columns
    errors -= variance_slopes @ squares * (1 - leverages / 2)
    errors -= errors.mean(axis=1, keepdims=True)
    errors /= (1 - leverages) ** 2 * (n * (p + 2))
    return errors


def compute_spacing_pvalues(kurtoses: Floats, spacing_errors: Floats) -> Floats:
    """Return (p - 1,) p-values for the equality of consecutive kurtoses.

    `spacing_errors` is (p - 1, g), and T² is a squared spacing over its variance. The
    rotation of the two coordinates maximised the spacing, so T² is treated as
    Hotelling's statistic in two dimensions: ``(1 + T² / (g - 1))^(1 - g / 2)``.
    """
    group_count = spacing_errors.shape[1]
    variances = np.maximum(
        compute_row_norms(spacing_errors) ** 2, MIN_KURTOSIS_VARIANCE
    )
    statistics = np.diff(kurtoses) ** 2 / variances
    pvalues: Floats = (1 + statistics / (group_count - 1)) ** (1 - group_count / 2)
    return pvalues
