"""Whether groups differ in spread or in shape, from differences of rows within them.

Differences need no centre. The jackknife pseudo-values of `scatter_kernel` are the
rows' scores, as in O'Brien's test of variances, and a test of location compares them.

A *subsample* is a group, or with `n_lags` a random part of one; only rows of the same
subsample are paired.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._errors import InsufficientDataError, RankDeficientError
from .._input.containers import Label
from .._input.design import read_design
from .._input.keywords import document_shared_keywords
from .._input.options import (
    LagCount,
    SolverOptions,
    validate_choice,
    validate_solver_options,
    validate_standardize,
)
from .._input.sample import Groups, Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.linalg import (
    center_columns,
    compute_gram_factor,
    sum_squares,
    whiten_rows,
)
from .._numerics.medians import (
    compute_median_nonzero_abs,
    compute_median_nonzero_norm,
)
from .._numerics.pairing import resolve_lag_count
from .._numerics.parallel import ProgressBar
from .._numerics.rows import (
    clip_row_norms,
    compute_row_norms,
    iterate_chunks,
    normalize_rows,
)
from .._tolerances import (
    KERNEL_SCATTER_RIDGE,
    PSEUDO_VALUE_SUM_SQUARES_FLOOR,
    PSEUDO_VALUE_VARIANCE_FLOOR,
)
from .._types import Floats, Integers, NanPolicy, ReportSections, Standardize
from ..estimates.fallback import estimate_diagonal_scales
from ..estimates.registry import fit_spatial_median
from ..linear.blocks import subtract_block_medians
from ..linear.hypothesis import GroupHypothesis
from ..linear.standardization import (
    ScoredSample,
    select_standardization,
)
from .linear_hypothesis import run_linear_test
from .pvalues.options import PValueOptions
from .pvalues.resampling import compute_rotation_invariant_order
from .pvalues.values import PValues
from .result import HypothesisOutcome, HypothesisResult
from .scatter_kernel import (
    MAX_CORRELATED_COLUMNS,
    Jackknife,
    compute_jackknife,
    compute_mean_kernel,
    count_shape_entries,
)
from .sphericity_kendall import reduce_wide_rows
from .sphericity_null import SIGN_FLIP_METHOD, BetweenGroupForm, NormRatio

_MIN_GROUP_SIZE = 4  # for an unbiased variance of a mean over pairs
_MAX_ALL_PAIRS_ROWS = 512  # in a group; larger groups are split by default
_DEFAULT_LAG_COUNT = 128  # which adds about 1% to the variance
_MIN_UNITS_PER_GROUP = 128  # the shape test averages rows, down to this many units
_MAX_BIAS_FRACTION = 0.5  # the jackknife at most doubles a variance
_MAX_STACK_ELEMENTS = 2**19
_SHAPE_STEP_COUNT = 6
_MAX_PRINTED_GROUPS = 12
_MAX_RELATIVE_NORM = 1e5  # a longer row is clipped, and acts through its direction
_ASPECT_DEFINITIONS = {
    "spread": "spread (typical standardized distance between two rows, which depends "
    "on correlations too)",
    "shape": "shape (division of the spread among directions)",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScatterTestResult(HypothesisResult):
    """Outcome of `scatter_test`: a `HypothesisResult` with one more field.

    Attributes
    ----------
    spreads : dict
        For each group, the median distance of its standardised rows from their spatial
        median, relative to that of all rows. The values are arrays for a stack.
    """

    spreads: dict[Label, Any]

    def _build_sections(self) -> ReportSections:
        title, entries = super()._build_sections()
        if not np.ndim(self.pvalue):
            parts = [f"{label}: {value:.3g}" for label, value in self.spreads.items()]
            if len(parts) > _MAX_PRINTED_GROUPS:
                parts[_MAX_PRINTED_GROUPS:] = ["..."]
            entries["Relative spreads"] = ", ".join(parts)
        return title, entries


class _Groups(NamedTuple):
    """The standardized rows of each group, and the progress bar of passes over them."""

    # (s, m, p), for s samples; in pseudorandom order, if a group is split or averaged.
    rows: list[Floats]
    lag_count: int | None
    progress: ProgressBar
    is_whitened: bool = False  # so the axes are arbitrary

    def iterate_subsamples(self) -> Iterator[tuple[int, Floats]]:
        """Yield each subsample's group, and its clipped rows."""
        self.progress.start_pass(sum(rows.shape[1] for rows in self.rows))
        for code, rows in enumerate(self.rows):
            count = _count_subsamples(rows.shape[1], self.lag_count)
            for part in np.array_split(rows, count, axis=1):
                yield code, clip_row_norms(part, _MAX_RELATIVE_NORM)
                self.progress.advance(part.shape[1])

    def divide_by_median_norm(self, parts: list[Floats]) -> "_Groups":
        """Give the rows the unit in which those of `parts` have a median norm of 1."""
        scales = _compute_median_norms(parts)[:, None, None]
        return self._replace(rows=[rows / scales for rows in self.rows])


def _count_subsamples(row_count: int, lag_count: int | None) -> int:
    """Return how many parts of about ``2 * lag_count + 1`` rows a group has."""
    if not lag_count:
        return 1
    return max(row_count // max(2 * lag_count + 1, _MIN_GROUP_SIZE), 1)


def _compute_median_norms(parts: list[Floats]) -> Floats:
    """Return each sample's median nonzero norm of the rows of (s, m, any) `parts`."""
    norms = np.hstack([compute_row_norms(rows) for rows in parts])
    return np.array([compute_median_nonzero_norm(each[:, None]) for each in norms])


def _fit_spatial_medians(rows: Floats) -> Floats:
    """Return the (s, 1, p) spatial medians of (s, m, p) `rows`."""
    return fit_spatial_median(Sample(rows), IDENTITY_FACTOR, SolverOptions())[:, None]


def _compute_residuals(rows: Floats) -> Floats:
    """Center (s, m, p) `rows`. Wide ones are returned in m coordinates."""
    if rows.shape[2] > rows.shape[1]:
        rows = np.array([reduce_wide_rows(sample_rows) for sample_rows in rows])
    return rows - _fit_spatial_medians(rows)


def _compute_relative_spreads(residuals: list[Floats]) -> Floats:
    """Return the (s, k) median norms, corrected for the centers, relative to all."""
    corrected = [rows / (1 - 1 / rows.shape[1]) ** 0.5 for rows in residuals]
    norms = np.array([_compute_median_norms([rows]) for rows in corrected])
    return np.asarray(norms / _compute_median_norms(corrected)).T


def _compare_means(
    scores: Floats, codes: Integers, is_pooled: bool
) -> HypothesisOutcome:
    """Test that centered (s, n, 1) `scores` have one mean in the groups `codes`."""
    root = np.sqrt(sum_squares(scores) + PSEUDO_VALUE_SUM_SQUARES_FLOOR)[:, None, None]
    scored = ScoredSample("identity", scores, root, whitened=False)
    return run_linear_test(
        scored,
        GroupHypothesis(codes),
        is_pooled,
        PValueOptions("auto"),
        SolverOptions(),
    )


def _run_spread_test(groups: _Groups) -> HypothesisOutcome:
    """Compare the means of the pseudo-values of the kernel's trace.

    They are too skewed for Welch's test alone, and a permutation test alone fails if
    the groups differ in shape, so the result is the larger p-value. To be nearly
    exchangeable, each pseudo-value is divided by its null standard deviation, which is
    larger in a small subsample.
    """
    subsample_codes = []
    jackknives = []
    for code, rows in groups.iterate_subsamples():
        subsample_codes.append(code)
        jackknives.append(compute_jackknife(rows, "spread"))
    sizes = np.array([each.deviations.shape[1] for each in jackknives])
    biases = np.column_stack([each.variance_bias for each in jackknives])
    squares = np.column_stack([sum_squares(each.deviations) for each in jackknives])
    second_order = np.average(biases * (sizes - 2), 1, sizes)[:, None] / (sizes - 2)
    first_order = np.average(squares / (sizes - 1) - 2 * second_order, 1, sizes - 1)
    null_variances = np.maximum(first_order[:, None], 0) + 2 * second_order
    scales = np.sqrt(null_variances + PSEUDO_VALUE_VARIANCE_FLOOR).repeat(sizes, 1)
    pseudo_values = np.hstack([each.mean + each.deviations for each in jackknives])
    center = np.average(pseudo_values[..., 0], 1, 1 / scales)
    scores = (pseudo_values - center[:, None, None]) / scales[..., None]
    codes = np.repeat(subsample_codes, sizes)
    pooled = _compare_means(scores, codes, is_pooled=True)
    unpooled = _compare_means(scores, codes, is_pooled=False)
    indices = np.arange(len(scores))
    larger = pooled.pvalues.replace_where(np.greater, unpooled.pvalues, indices)
    return pooled._replace(pvalues=larger)


def _compute_shape_units(
    jackknife: Jackknife, rows_per_unit: int
) -> tuple[Floats, Floats]:
    """Return the (s, u, d) units of a subsample, and their bias.

    A unit is the mean of about `rows_per_unit` pseudo-values. They are shrunk towards
    their mean to remove the (s,) upward bias of their sum of squares.
    """
    mean, deviations, variance_bias = jackknife
    m = deviations.shape[1]
    variance = sum_squares(deviations) / (m - 1) + PSEUDO_VALUE_VARIANCE_FLOOR
    bias_fraction = np.minimum(variance_bias / variance, _MAX_BIAS_FRACTION)
    unit_count = max(m // rows_per_unit, 1)
    starts = np.arange(unit_count) * m // unit_count
    unit_sizes = np.diff(starts, append=m)[:, None]
    deviations = np.add.reduceat(deviations, starts, axis=1) / unit_sizes
    units = mean + deviations * np.sqrt(1 - bias_fraction)[:, None, None]
    return units, bias_fraction * sum_squares(deviations)


def _estimate_null_mean(scores: Floats, sizes: Integers) -> Floats:
    """Estimate the mean sum of squares between groups of centered (s, n, d) `scores`.

    A group of m has two unbiased estimates, from its mean and from its deviations. The
    first has the weight 1 / (m - 1), as if it had m - 1 independent units: that many
    differences determine its pseudo-values, which can therefore agree by chance.
    """
    null_mean = np.full(len(scores), PSEUDO_VALUE_SUM_SQUARES_FLOOR)
    for group in np.split(scores, sizes.cumsum()[:-1], axis=1):
        m = group.shape[1]
        mean = group.mean(axis=1, keepdims=True)
        between = m * sum_squares(mean)
        within = sum_squares(group - mean) / (m - 1) * (1 - m / sizes.sum())
        null_mean += within + (between - within) / (m - 1)
    return null_mean


def _run_shape_test(groups: _Groups) -> HypothesisOutcome:
    """Compare the means of the pseudo-values of the kernel's traceless part.

    The statistic is their sum of squares between groups, over its null mean. Its
    standard deviation under sign flips keeps the jackknife's upward bias (Efron and
    Stein 1981). In a large group the units are means, which bounds the memory.

    The columns' scales were fitted within the groups. To first order that raises the
    statistic by ``4 r^2 / n``, where r is the correlation of a column with its
    pseudo-values. It matters for many skewed columns.
    """
    stack_size, _, p = groups.rows[0].shape
    parts: list[list[Floats]] = [[] for _ in groups.rows]
    biases = np.zeros((stack_size, len(parts)))
    covariances = np.zeros(())
    column_squares = np.zeros((stack_size, p, 1))
    total_squares = np.full(stack_size, PSEUDO_VALUE_SUM_SQUARES_FLOOR)
    for code, rows in groups.iterate_subsamples():
        jackknife = compute_jackknife(rows, "shape")
        rows_per_unit = max(groups.rows[code].shape[1] // _MIN_UNITS_PER_GROUP, 1)
        units, bias = _compute_shape_units(jackknife, rows_per_unit)
        parts[code].append(units)
        biases[:, code] += bias
        signs = normalize_rows(center_columns(rows))
        if groups.is_whitened:  # only sums over all entries ignore a rotation
            products = signs.mT @ jackknife.deviations
            column_squares += sum_squares(signs)[:, None, None] / p
        else:
            products = np.vecdot(signs.mT, jackknife.deviations[..., :p].mT)[..., None]
            column_squares += np.vecdot(signs.mT, signs.mT)[..., None]
        covariances = covariances + products
        total_squares += sum_squares(jackknife.deviations)
    explained_squares = covariances**2 / (column_squares + PSEUDO_VALUE_VARIANCE_FLOOR)
    row_count = sum(rows.shape[1] for rows in groups.rows)
    scale_bias = 4 * explained_squares.sum(axis=(1, 2)) / total_squares / row_count

    group_units = [np.hstack(part) for part in parts]
    sizes = np.array([units.shape[1] for units in group_units])
    scores = center_columns(np.hstack(group_units))
    form = BetweenGroupForm.from_terms(scores, sizes)
    value = form.value / (_estimate_null_mean(scores, sizes) * (1 + scale_bias))
    null_mean = form.mean + PSEUDO_VALUE_SUM_SQUARES_FLOOR
    inflation = 1 + biases @ (1 / sizes - 1 / sizes.sum()) / null_mean
    ratio = NormRatio.from_cumulants(
        value,
        form.variance * (inflation / null_mean) ** 2,
        form.third_cumulant * (inflation / null_mean) ** 3,
    )
    pvalues = PValues.from_values(ratio.compute_pvalues(), SIGN_FLIP_METHOD)
    free_entry_count = (len(sizes) - 1) * (scores.shape[-1] - 1)
    return HypothesisOutcome(free_entry_count * value, None, pvalues)


_ASPECT_TESTS = {"spread": _run_spread_test, "shape": _run_shape_test}


def _whiten_by_pooled_covariance(groups: list[Floats], sample: Sample) -> list[Floats]:
    """Whiten `groups`, after clipping rows so long that rounding would lose others."""
    scales = np.array([compute_median_nonzero_abs(rows) for rows in np.hstack(groups)])
    scales[scales == 0] = 1
    clipped = [
        clip_row_norms(
            rows, _MAX_RELATIVE_NORM, compute_row_norms(rows / scales[:, None])
        )
        for rows in groups
    ]
    centered = np.hstack([center_columns(rows) for rows in clipped])
    factor = compute_gram_factor(
        centered.reshape(sample.values.shape),
        sample._replace(name=f"{sample.name} (within groups)"),
    )
    return [whiten_rows(rows, factor) for rows in clipped]


def _shuffle_large_group(rows: Floats, lag_count: int | None) -> Floats:
    """Return (s, m, p) `rows` in a reproducible pseudorandom order, if it matters."""
    m = rows.shape[1]
    if m < 2 * _MIN_UNITS_PER_GROUP and _count_subsamples(m, lag_count) == 1:
        return rows
    orders = np.array(
        [
            compute_rotation_invariant_order(centered, 0 * centered[:1])
            for centered in center_columns(rows)
        ]
    )
    permutation = np.random.default_rng(0).permutation(m)
    return np.take_along_axis(rows, orders[:, permutation, None], axis=1)


def _whiten_by_pooled_kernel(groups: _Groups) -> _Groups:
    """Make the kernel's pooled mean nearly spherical.

    A fixed number of steps has a result for any ties. It is affine equivariant if the
    rows start whitened by their covariance.
    """
    groups = groups._replace(
        rows=[rows - _fit_spatial_medians(rows) for rows in groups.rows]
    )
    p = groups.rows[0].shape[-1]
    for _ in range(_SHAPE_STEP_COUNT):
        groups = groups.divide_by_median_norm(groups.rows)
        scatter = np.zeros((len(groups.rows[0]), p, p))
        for _, rows in groups.iterate_subsamples():
            scatter += (rows.shape[1] - 1) * compute_mean_kernel(rows)
        traces = scatter.trace(axis1=1, axis2=2)[:, None, None]
        factor = np.linalg.cholesky(scatter + KERNEL_SCATTER_RIDGE * traces * np.eye(p))
        groups = groups._replace(
            rows=[whiten_rows(rows, factor) for rows in groups.rows]
        )
    return groups


def _standardize_groups(
    sample: Sample,
    codes: Integers,
    standardization: str,
    lag_count: int | None,
    progress: ProgressBar,
) -> _Groups:
    """Return the centered, standardized groups; `sample` is sorted by group `codes`."""
    values = sample.values.reshape(-1, sample.n, sample.p)
    deviations = subtract_block_medians(values, codes)
    if not deviations.any(axis=(1, 2)).all():
        raise RankDeficientError(f"{sample.name} is constant within each group.")
    if standardization == "diagonal":
        deviations /= estimate_diagonal_scales(deviations)
    group_rows = np.split(deviations, np.bincount(codes).cumsum()[:-1], axis=1)
    if standardization == "inner":
        group_rows = _whiten_by_pooled_covariance(group_rows, sample)
    shuffled = [_shuffle_large_group(rows, lag_count) for rows in group_rows]
    groups = _Groups(shuffled, lag_count, progress)
    if standardization == "inner" and sample.p > 1:
        groups = _whiten_by_pooled_kernel(groups)._replace(is_whitened=True)
    return groups


def _combine_outcomes(outcomes: list[HypothesisOutcome]) -> HypothesisOutcome:
    """Return the only outcome, or combine two by Simes's ``min(2 p_(1), p_(2))``."""
    if len(outcomes) == 1:
        return outcomes[0]
    spread, shape = outcomes
    smaller, larger = np.sort([spread.pvalues.values, shape.pvalues.values], axis=0)
    pvalues = PValues.from_values(
        np.minimum(2 * smaller, larger),
        "Simes's rule for the tests of spread and shape",
    )
    return HypothesisOutcome(spread.statistic + shape.statistic, None, pvalues)


def _split_stack(sample: Sample) -> list[Sample]:
    """Return parts of a stack, which bound the memory of the pseudo-values."""
    if sample.values.ndim == 2:
        return [sample]
    element_count = sample.n * max(count_shape_entries(sample.p), _MIN_UNITS_PER_GROUP)
    chunks = iterate_chunks(len(sample.values), element_count, _MAX_STACK_ELEMENTS)
    return [sample.replace_values(sample.values[chunk]) for chunk in chunks]


def _check_group_sizes(groups: Groups) -> None:
    sizes = np.bincount(groups.codes)
    if sizes.min() < _MIN_GROUP_SIZE:
        raise InsufficientDataError(
            f"Group {groups.levels[int(sizes.argmin())]!r} has {sizes.min()} row(s), "
            f"but a test of scatter needs at least {_MIN_GROUP_SIZE} in each."
        )


def _select_aspects(aspect: str, sample: Sample) -> list[str]:
    if aspect == "shape" and sample.p == 1:
        raise ValueError(
            f'{sample.name} has one column, but aspect="shape" needs at least two.'
        )
    if aspect != "both":
        return [aspect]
    return ["spread", "shape"] if sample.p > 1 else ["spread"]


@document_shared_keywords
def scatter_test(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    groups: ArrayLike | str | None = None,
    aspect: Literal["both", "spread", "shape"] = "both",
    standardize: Standardize = "auto",
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
) -> ScatterTestResult:
    """Test whether groups differ in spread or in shape, whatever their centres.

    Unlike Box's M it needs neither normal data nor more rows than columns.

    Parameters
    ----------
    %(samples)s
    Y : array-like, optional
        A second sample of the same variables.
    groups : array-like of shape (n_samples,), str or list of str, optional
        As in `location_test`. Each group needs four rows.
    aspect : {"both", "spread", "shape"}, default="both"
        "spread" is the mean of ``d^2 / (d^2 + c^2)`` over the standardised distances d
        between a group's rows, for a common c. Strong correlations shorten most
        distances, so they lower it. "shape" is the rest: the columns' shares of the
        spread and, for up to 50 columns, their correlations.
    standardize : {"auto", "inner", "diagonal", "outer"}, default="auto"
        As in `location_test`, but "auto" is inner only from ten rows for each column,
        and more than 50 columns are never whitened.
    n_lags : int, "auto" or None, default="auto"
        Rows are paired within random parts of their group, of about ``2 * n_lags + 1``
        rows. "auto" is 128 if a group has over 512 rows. None uses all pairs.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.

    Returns
    -------
    ScatterTestResult
        With each group's relative spread in `spreads`.

    Notes
    -----
    In R, vegan's ``betadisper`` tests the spread. `location_test` needs no such check
    first, since it lets the groups' scatters differ.

    Examples
    --------
    >>> X, Y = np.random.default_rng(0).standard_t(3, size=(2, 60, 3))
    >>> scatter_test(X, Y + 5).pvalue < 0.05
    False
    >>> scatter_test(X, Y * [1, 1, 4]).pvalue < 0.001
    True
    """
    validate_choice("aspect", aspect, ("both", "spread", "shape"))
    design = read_design(X, Y, groups=groups, nan_policy=nan_policy)
    if design.groups is None:
        raise ValueError(
            "scatter_test needs a second sample Y, or groups. For one sample, use "
            "sphericity_test."
        )
    _check_group_sizes(design.groups)
    order = design.groups.codes.argsort(kind="stable")
    sample = design.sample.take_rows(order)
    codes = design.groups.codes[order]
    aspects = _select_aspects(aspect, sample)
    requested = validate_standardize(standardize)
    if sample.p > MAX_CORRELATED_COLUMNS and requested != "outer":
        requested = "diagonal"  # the kernel's diagonal has no meaning after whitening
    # A fitted shape equalizes the row norms, so require 10 rows per column, not 4.
    effective_row_count = sample.n * 2 // 5
    standardization = select_standardization(
        requested, sample.p, effective_row_count, design.residual_df
    )
    options = validate_solver_options(n_lags=n_lags)
    if options.n_lags == "auto":
        is_large = np.bincount(codes).max() > _MAX_ALL_PAIRS_ROWS
        lag_count = _DEFAULT_LAG_COUNT if is_large else None
    else:
        lag_count = resolve_lag_count(sample.values, options)

    outcomes = []
    spreads = []
    with ProgressBar("scatter") as progress:
        for part in _split_stack(sample):
            standardized = _standardize_groups(
                part, codes, standardization.method, lag_count, progress
            )
            residuals = [_compute_residuals(rows) for rows in standardized.rows]
            spreads.append(_compute_relative_spreads(residuals))
            standardized = standardized.divide_by_median_norm(residuals)
            aspect_outcomes = [_ASPECT_TESTS[name](standardized) for name in aspects]
            outcomes.append(_combine_outcomes(aspect_outcomes))
    levels = design.groups.levels
    is_stack = sample.values.ndim > 2
    group_spreads = np.vstack(spreads).T if is_stack else spreads[0][0].tolist()
    definitions = " and ".join(_ASPECT_DEFINITIONS[name] for name in aspects)
    return ScatterTestResult.from_outcomes(
        outcomes,
        is_stack,
        title=f"{design.name} test of {' and '.join(aspects)}, {standardization}",
        null_hypothesis=f"the {len(levels)} groups have the same {definitions}",
        spreads=dict(zip(levels, group_spreads, strict=True)),
        n_samples=sample.n,
        standardize=standardization.method,
        n_lags=lag_count,
    )
