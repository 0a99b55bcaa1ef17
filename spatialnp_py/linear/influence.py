"""Each row's influence on the coefficients: the inverse Jacobian times its score.

The Jacobian (jacobian.py) weights each residual e, or for ranks each difference of two,
by ``1 / |e|``. The fit makes some of these zero, where that weight is unbounded. The
calibrated form therefore uses ``1 / sqrt(|e|^2 + b^2)``, with a bandwidth b that is
proportional to the local spread of the residuals.

Shapes: n rows, k coefficients for each of p responses. Residuals, and what is
computed from them, may have a leading axis over a stack of samples with one design.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from .._input.options import SolverOptions
from .._numerics.grouping import compute_row_kronecker
from .._numerics.linalg import sum_squares
from .._numerics.pair_sums import compute_weighted_ranks, sum_pairwise_sign_jacobians
from .._numerics.rows import (
    compute_row_norms,
    find_unique_rows,
    iterate_chunks,
    normalize_rows,
)
from .._tolerances import (
    MIN_DIRECTED_RESIDUAL_NORM,
    MIN_LOCAL_SPREAD,
    SANDWICH_LEVERAGE_ATOL,
    TIED_DIFFERENCE_ATOL,
)
from .._types import Booleans, Floats, Integers
from .jacobian import (
    CHUNK_ELEMENT_COUNT,
    SignTerms,
    compute_kronecker_product,
    compute_sign_jacobian,
    invert_sign_jacobian,
)
from .leverage import WeightedDesign
from .shape_effect import ShapeTerms, add_shape_effect, has_shape_effect

# Hall and Sheather's (1988) window for the median at 95% is 0.97 / n^(1/3) of the
# distribution. At this bandwidth the smoothing kernel has that window's variance.
HALL_SHEATHER_CONSTANT = 1.15
_MAX_SAMPLED_PAIRS = 100_000  # enough to estimate a mean over pairs to 1%
MAX_STACKED_ROWS = 100  # larger samples are processed one at a time
_MAX_ROWS_FOR_ALL_PAIRS = 5000  # below this, the compiled sum is faster than sampling


class WhitenedResiduals(NamedTuple):
    """Whitened residuals with a median norm of about 1, and their design."""

    values: Floats  # (n, p)
    design: Floats  # (n, k), orthonormal columns; the intercept's is last
    leverage: Floats  # (n,), including the effect of the other rows of a cluster
    pooled: bool  # all rows are assumed to have one error distribution
    calibrated: bool  # the small-sample corrections apply

    @property
    def uses_jackknife(self) -> bool:
        return self.calibrated and not self.pooled


class CoefficientInfluence(NamedTuple):
    """Terms whose sum over the rows approximates the error of the coefficients."""

    terms: Floats  # (n, k, p); if pooled (n, 1, p), to be multiplied by the design
    weighted_design: WeightedDesign | None = None  # for the jackknife
    zero_residual_covariance: Floats | float = 0.0  # added to that of the terms


class _LocalSmoothing(NamedTuple):
    spreads: Floats  # (n,), about the inverse of the mean derivative of a sign
    bandwidths: Floats  # (n,)
    norms: Floats  # (n,), of the residuals
    effective_dimension: Floats  # (1,)


def compute_local_means(design: Floats, values: Floats) -> Floats:
    """Smooth nonnegative `values` (..., n) over rows with similar predictors.

    Row i gets ``sum_j H_ij^2 values_j / H_ii``, where H is the hat matrix of the
    orthonormal `design` (n, k). In a one-way design these are the group means.
    """
    n, k = design.shape
    leverage = np.vecdot(design, design)
    # The same sum, in whichever order needs less memory.
    if values.size > n * k:
        products = compute_row_kronecker(design, design)
        sums = values @ products @ products.T
    else:
        grams = (design.T * values[..., None, :]) @ design
        sums = np.vecdot(design @ grams, design)
    # A zero row of the design gets the overall mean.
    sums += SANDWICH_LEVERAGE_ATOL * (values @ leverage / k)[..., None]
    return np.asarray((sums / (leverage + SANDWICH_LEVERAGE_ATOL)).clip(0))


def _estimate_local_smoothing(residuals: WhitenedResiduals) -> _LocalSmoothing:
    """Estimate each row's local spread and bandwidth.

    The spread is a winsorized local mean of the residual norms (a heuristic). With
    leverage h and effective dimension p, the bandwidth is the spread times
    ``max(1.15 h^(1/3) / sqrt(p), sqrt(h))``: Hall and Sheather's rate, but at least the
    width of the confidence region. The norms approximate those from a fit without the
    row.
    """
    values, design, leverage, pooled, _ = residuals
    n = len(design)
    leverage = np.maximum(leverage, SANDWICH_LEVERAGE_ATOL)
    norms = compute_row_norms(values)
    signs = _compute_signs(values)
    # trace(C)^2 / trace(C^2), for the sign covariance C, is less than the number of
    # responses if their scales differ.
    p = np.asarray(sum_squares(signs) ** 2 / sum_squares(signs.mT @ signs))[..., None]
    if pooled:
        design = np.full((n, 1), n**-0.5)
        leverage = np.full(n, leverage.mean())
    squared_sign_norms = np.vecdot(signs, signs)  # 1, or about 0 for a zero residual
    nonzero_fractions = compute_local_means(design, squared_sign_norms)
    nonzero_fractions = (nonzero_fractions + leverage).clip(0.5, 1)
    # The ratio of the spread to the mean norm, for normal errors.
    normal_ratio = p / 2 / special.poch(p / 2, 0.5) ** 2
    spreads = normal_ratio
    for _ in range(4):  # repeated winsorizing lets a large local spread emerge
        # The score of a zero residual is about uniform in the unit ball, so its mean
        # norm is p / (p + 1).
        restored_part = leverage * spreads * (p + squared_sign_norms) / (p + 1)
        adjusted_norms = (1 - leverage) * norms + restored_part
        winsorized = np.minimum(adjusted_norms, 2.5 * spreads / normal_ratio)
        mean_norms = compute_local_means(design, winsorized)
        spreads = np.maximum(
            normal_ratio * mean_norms / nonzero_fractions, MIN_LOCAL_SPREAD
        )
    relative_bandwidths = np.maximum(
        HALL_SHEATHER_CONSTANT * leverage ** (1 / 3) / p**0.5, leverage**0.5
    )
    return _LocalSmoothing(spreads, relative_bandwidths * spreads, adjusted_norms, p)


def _limit_tied_derivatives(
    residuals: WhitenedResiduals, smoothing: _LocalSmoothing, derivatives: Floats
) -> Floats:
    """Shrink the `derivatives` (n,) of repeated residuals near zero to 0.5 / spread.

    Heuristic: many equal rows can hold the fit at their value although the true value
    is elsewhere, so their large derivatives would overstate the precision.
    """
    values = residuals.values
    rows = values.reshape(-1, values.shape[-1])
    sample_indices = np.arange(len(rows)) // values.shape[-2]
    _, tie_codes, tie_counts = find_unique_rows(np.column_stack([rows, sample_indices]))
    tie_codes = tie_codes.reshape(values.shape[:-1])
    tie_strength = 2 * (tie_counts[tie_codes] - 1) * residuals.leverage**0.5
    proximity = (2 - compute_row_norms(values) / smoothing.bandwidths).clip(0, 1)
    excess = (derivatives - 0.5 / smoothing.spreads).clip(0)
    return np.asarray(derivatives - tie_strength.clip(max=1) * proximity * excess)


def _compute_signs(values: Floats) -> Floats:
    """Return spatial signs (n, p), which shrink to zero within the solver's error."""
    norms = np.maximum(compute_row_norms(values), MIN_DIRECTED_RESIDUAL_NORM)
    return values / norms[..., None]


def build_smoothed_sign_terms(
    residuals: WhitenedResiduals, design: Floats
) -> SignTerms:
    """Return the terms of the calibrated Jacobian of signs, for `design` (n, k).

    With ``r = sqrt(|e|^2 + b^2)``, the derivative of a smoothed sign, averaged over
    directions, is ``(1 - |e|^2 / (p r^2)) / r``. These derivatives are adjusted by
    heuristics, and the terms are weighted to have the adjusted values.
    """
    signs = _compute_signs(residuals.values)
    smoothing = _estimate_local_smoothing(residuals)
    spreads, bandwidths, norms, p = smoothing
    norms = np.minimum(norms, 100 * spreads)
    smoothed_norms = np.hypot(norms, bandwidths)
    # For normal errors, smoothing reduces the mean derivative by about this factor.
    bias_factors = np.hypot(1, bandwidths / spreads)
    derivatives = (
        bias_factors * (1 - (norms / smoothed_norms) ** 2 / p) / smoothed_norms
    )
    if signs.shape[-1] > 1:
        derivatives = _limit_tied_derivatives(residuals, smoothing, derivatives)
    # With few rows per coefficient single derivatives are too noisy to invert, so they
    # are shrunk to their local mean: entirely from a leverage of 1/2.
    reliability = (1 - 4 * np.vecdot(design, design) ** 2).clip(0)
    local_derivatives = compute_local_means(design, derivatives)
    derivatives = reliability * derivatives + (1 - reliability) * local_derivatives
    # A zero residual keeps its derivative, but has no direction.
    directed_parts = signs * (norms * np.sqrt(reliability))[..., None]
    squared_norms = np.vecdot(directed_parts, directed_parts)
    weights = derivatives * smoothed_norms / (1 - squared_norms / smoothed_norms**2 / p)
    term_bandwidths = np.sqrt(smoothed_norms**2 - squared_norms)
    return SignTerms(design, directed_parts, term_bandwidths, weights)


def _compute_zero_residual_meat(
    residuals: WhitenedResiduals,
    design: Floats,
    signs: Floats,
    weighted: WeightedDesign | None,
) -> Floats:
    """Return the score covariance (k p, k p) that zero residuals fail to contribute.

    Heuristic: about the true coefficients, a row that is fitted exactly has a sign like
    any other, so it is given the mean outer product of the nonzero signs.
    """
    p = signs.shape[-1]
    leverage = residuals.leverage
    if residuals.calibrated:
        deficits = (1 - np.vecdot(signs, signs)).clip(0)
    else:
        deficits = np.zeros(signs.shape[:-1])
    # The fit itself can make k residuals zero. Their scores are about uniform in the
    # unit ball, with a mean squared norm of 1 - 2 / (p + 2).
    total_deficit = deficits.sum(axis=-1, keepdims=True) + TIED_DIFFERENCE_ATOL
    forced_fraction = np.minimum(leverage.sum() / total_deficit, 1)
    deficits *= 1 - 2 / (p + 2) * forced_fraction
    if weighted is not None:
        deficits *= weighted.compute_row_factors() ** 2
    sign_scatter = signs.mT @ signs / np.asarray(sum_squares(signs))[..., None, None]
    gram = (design.T * deficits[..., None, :]) @ design
    return compute_kronecker_product(gram, sign_scatter)


def _should_add_shape_effect(
    residuals: WhitenedResiduals, k: int, fits_shape: bool
) -> bool:
    return (
        fits_shape
        and residuals.uses_jackknife
        and has_shape_effect(k, residuals.values.shape[-1])
    )


def compute_sign_influence(
    residuals: WhitenedResiduals, fits_shape: bool
) -> CoefficientInfluence:
    """Return ``A^-1 (d_i (x) u_i)`` for design rows d, signs u and their Jacobian A."""
    values, design, _, pooled, calibrated = residuals
    n, p = values.shape[-2:]
    if pooled:
        design = np.full((n, 1), n**-0.5)
    k = design.shape[1]
    norms = compute_row_norms(values)
    if calibrated:
        signs = _compute_signs(values)
        terms = build_smoothed_sign_terms(residuals, design)
    else:
        signs = values / np.maximum(norms, TIED_DIFFERENCE_ATOL)[:, None]
        terms = SignTerms(design, values, np.zeros(n), np.ones(n))
    jacobian = compute_sign_jacobian(terms.iterate_chunks())
    score_design = design * n**0.5 if pooled else design
    scores = compute_row_kronecker(score_design, signs)
    if _should_add_shape_effect(residuals, k, fits_shape):
        chunks = (
            ShapeTerms(
                chunk, np.ones(len(chunk.design)), normalize_rows(chunk.residuals)
            )
            for chunk in terms.iterate_chunks()
        )
        scores, jacobian = add_shape_effect(scores, jacobian, signs, chunks)
    bread = invert_sign_jacobian(jacobian)
    influence = (scores @ bread.mT).reshape(*signs.shape[:-1], k, p)
    weighted = None
    if residuals.uses_jackknife:
        weighted = WeightedDesign.from_derivatives(design, terms.compute_derivatives())
    meat = _compute_zero_residual_meat(residuals, score_design, signs, weighted)
    return CoefficientInfluence(influence, weighted, bread @ meat @ bread.mT)


def _iterate_pair_chunks(
    design: Floats, values: Floats, all_pairs: bool
) -> Iterator[tuple[Integers, Integers, Floats]]:
    """Yield row indices i and j, and the number of pairs that each pair represents.

    Unless `all_pairs` is true, a large sample is reduced to its unique rows or, if
    those are too many, to a fixed pseudorandom subset of the pairs.
    """
    n = len(design)
    row_indices = np.arange(n)
    multiplicities = np.ones(n)
    lag_count = n // 2
    if n * lag_count > _MAX_SAMPLED_PAIRS and not all_pairs:
        first_indices, _, counts = find_unique_rows(np.hstack([design, values]))
        if len(first_indices) ** 2 <= 2 * _MAX_SAMPLED_PAIRS:
            row_indices = first_indices
            multiplicities = counts.astype(float)
            lag_count = len(first_indices) // 2
        else:  # sorting first makes the subset invariant to row order and rotation
            keys = compute_row_norms(values) + np.vecdot(design, design)
            row_indices = np.argsort(keys)
            np.random.default_rng(0).shuffle(row_indices)
            lag_count = max(_MAX_SAMPLED_PAIRS // n, 4)
    m = len(row_indices)
    pair_count = min(m * lag_count, m * (m - 1) // 2)
    pair_size = design.shape[1] * values.shape[-1]
    for chunk in iterate_chunks(
        pair_count, pair_size, CHUNK_ELEMENT_COUNT, min_items=256
    ):
        lags, i = np.divmod(np.arange(*chunk.indices(pair_count)), m)
        j = (i + lags + 1) % m
        sampling_weight = m * (m - 1) / 2 / pair_count
        weights = multiplicities[i] * multiplicities[j] * sampling_weight
        yield row_indices[i], row_indices[j], weights


class _PairTermBuilder(NamedTuple):
    """The rows whose pairwise differences are the terms of a rank Jacobian."""

    design: Floats
    values: Floats
    squared_scales: Floats  # each row's squared spread and bandwidth; a pair adds them
    pooled: bool  # a difference of design rows is replaced by its norm

    def build_terms(self, i: Integers, j: Integers, weights: Floats) -> SignTerms:
        """Return the terms of rows `i` minus rows `j`, corrected for smoothing bias."""
        design, values, squared_scales, pooled = self
        design_differences = design.take(i, axis=0) - design.take(j, axis=0)
        if pooled:
            design_differences = compute_row_norms(design_differences)[:, None]
        pair_scales = squared_scales.take(i, axis=-2) + squared_scales.take(j, axis=-2)
        squared_spreads, squared_bandwidths = np.moveaxis(pair_scales, -1, 0)
        bias_factors = np.sqrt(1 + squared_bandwidths / squared_spreads)
        return SignTerms(
            design_differences,
            values.take(i, axis=-2) - values.take(j, axis=-2),
            np.sqrt(squared_bandwidths),
            weights * bias_factors / len(design),
        )

    def iterate_shape_terms(self, ranks: Floats) -> Iterator[ShapeTerms]:
        """Yield the pairs' terms, with the differences of their `ranks`."""
        for i, j, counts in _iterate_pair_chunks(self.design, self.values, False):
            differences = ranks.take(i, axis=-2) - ranks.take(j, axis=-2)
            terms = self.build_terms(i, j, counts)
            yield ShapeTerms(terms, counts / len(self.design), differences)


def _compute_two_group_jacobian(
    builder: _PairTermBuilder, in_first: Booleans, signed: bool, options: SolverOptions
) -> Floats:
    """Return the rank Jacobian (p, p) of a location or a shift, by the compiled sum.

    All pairs between the two groups have the same design difference. For a location,
    the second group is the reflection of the first.
    """
    n = len(builder.values) // 2 if signed else len(builder.values)
    # Unequal clusters give unequal bandwidths, but the compiled sum takes only one.
    for mask in (in_first, ~in_first):
        builder.squared_scales[mask] = builder.squared_scales[mask].mean(axis=0)
    term = builder.build_terms(np.array([0]), np.array([in_first.argmin()]), np.ones(1))
    is_symmetric = bool(signed and in_first[:n].all())
    pair_sum = sum_pairwise_sign_jacobians(
        builder.values[in_first],
        builder.values[~in_first],
        options.workers,
        above_diagonal=is_symmetric,
        bandwidth=term.bandwidths[0],
    )
    jacobian = pair_sum * term.design[0] ** 2 * term.weights[0]
    if is_symmetric:  # n (n - 1) / 2 of the n^2 pairs were summed
        jacobian = jacobian * (2 * n / (n - 1))
    return np.asarray(jacobian)


def _create_pair_builder(
    residuals: WhitenedResiduals, design: Floats, signed: bool
) -> _PairTermBuilder:
    """Return the rows to pair; if `signed`, followed by their reflections."""
    values = residuals.values
    if residuals.calibrated:
        smoothing = _estimate_local_smoothing(residuals)
        squared_scales = np.stack([smoothing.spreads, smoothing.bandwidths], -1) ** 2
    else:
        squared_scales = np.tile([1.0, 0.0], (len(design), 1))
    if signed:
        design = np.vstack([design, -design])
        values = np.vstack([values, -values])
        squared_scales = np.vstack([squared_scales, squared_scales])
    return _PairTermBuilder(design, values, squared_scales, residuals.pooled)


def _shift_towards_longer_tail(
    builder: _PairTermBuilder, residuals: WhitenedResiduals
) -> _PairTermBuilder:
    """Move a signed-rank fit halfway to the boundary of its 95% confidence region.

    Inverting the score test uses the mean Jacobian between the estimate and a limit,
    which is about that at their midpoint. For skewed errors it is smallest towards the
    longer tail, which is opposite to the residuals' mean sign. A sum of signs shorter
    than one sign gives a shorter move, so symmetric residuals give none.
    """
    n, p = residuals.values.shape
    design = builder.design[:n]
    sign_sums = design.T @ _compute_signs(residuals.values)
    direction = -sign_sums / (sum_squares(sign_sums) + 1 / n) ** 0.5
    spreads = np.sqrt(builder.squared_scales[:n, :1])
    radius = (special.chdtri(p, 0.05) / p) ** 0.5
    moved = residuals.values - radius / 2 * spreads * (design @ direction)
    return builder._replace(values=np.vstack([moved, -moved]))


def _build_weighted_design(
    builder: _PairTermBuilder, residuals: WhitenedResiduals
) -> WeightedDesign:
    """Weight each row by about the mean derivative of the signs of its pairs.

    That is its sign's derivative, smoothed also over the median residual norm of 1.
    """
    n = len(residuals.design)
    bandwidths = np.sqrt(1 + builder.squared_scales[..., :n, 1])
    norms = compute_row_norms(residuals.values)
    clipped = residuals.values / np.maximum(norms / (100 * bandwidths), 1)[..., None]
    terms = SignTerms(residuals.design, clipped, bandwidths, np.ones(n))
    return WeightedDesign.from_derivatives(terms.design, terms.compute_derivatives())


def _compute_rank_jacobian(
    residuals: WhitenedResiduals, builder: _PairTermBuilder, options: SolverOptions
) -> Floats:
    """Return the sign Jacobian of all pairwise differences, over the number of rows.

    Its shape is (k p, k p), or (p, p) if pooled.
    """
    _, full_design, _, _, calibrated = residuals
    design, values, _, _ = builder
    n, p = residuals.values.shape[-2:]
    signed = len(design) > n
    in_first = design[:, 0] == design[0, 0]
    has_two_groups = (
        design.shape[1] == 1
        and full_design.shape[1] == (1 if signed else 2)
        and not np.ptp(design[~in_first])
    )
    has_suitable_size = MAX_STACKED_ROWS < n < _MAX_ROWS_FOR_ALL_PAIRS or not calibrated
    if has_two_groups and p > 1 and has_suitable_size:
        return _compute_two_group_jacobian(builder, in_first, signed, options)
    chunks = _iterate_pair_chunks(design, values, all_pairs=not calibrated)
    return compute_sign_jacobian(builder.build_terms(*chunk) for chunk in chunks)


def compute_rank_influence(
    residuals: WhitenedResiduals,
    design: Floats,
    signed: bool,
    options: SolverOptions,
    fits_shape: bool,
) -> CoefficientInfluence:
    """Return the rows' influence on the rank coefficients of the columns of `design`.

    Row i contributes ``A^-1 mean_j (d_i - d_j) (x) sign(e_i - e_j)``, its Hoeffding
    projection, where A is the Jacobian. If `signed`, j also runs over the reflected
    rows, and the term doubles because row i enters twice.
    """
    n, k = design.shape
    multiplicity = 2 if signed else 1
    builder = _create_pair_builder(residuals, design, signed)
    weighted = None
    if residuals.uses_jackknife:
        weighted = _build_weighted_design(builder, residuals)
    moved = builder
    if signed and residuals.calibrated:
        moved = _shift_towards_longer_tail(builder, residuals)
    jacobian = _compute_rank_jacobian(residuals, moved, options)
    weights = np.ones((len(builder.design), 1))
    if not residuals.pooled:
        weights = np.hstack([weights, builder.design])
    all_ranks = compute_weighted_ranks(builder.values, weights, options)
    ranks = all_ranks[..., :n, :, :]
    if residuals.pooled:
        bread = invert_sign_jacobian(jacobian)
        return CoefficientInfluence(ranks @ bread[..., None, :, :] * k * multiplicity)
    projections = design[:, :, None] * ranks[..., :1, :] - ranks[..., 1:, :]
    scores = projections.reshape(*projections.shape[:-2], -1) * multiplicity
    if _should_add_shape_effect(residuals, k, fits_shape):
        chunks = builder.iterate_shape_terms(all_ranks[..., 0, :])
        scores, jacobian = add_shape_effect(
            scores, jacobian, ranks[..., 0, :], chunks, multiplicity
        )
    terms = scores @ invert_sign_jacobian(jacobian).mT
    return CoefficientInfluence(terms.reshape(projections.shape), weighted)
