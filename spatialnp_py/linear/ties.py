"""The treatment of tied residuals in inference.

Rounding must not separate tied residuals. Ties can make the fit non-unique. With one
discrete response the estimate lies on a lattice, so an interval narrower than the
lattice spacing fails whenever the estimate is off by one lattice point.
"""

from typing import NamedTuple

import numpy as np

from .._numerics.medians import (
    compute_median_nonzero_abs,
    compute_median_nonzero_norm,
    compute_medians,
)
from .._numerics.row_space import RowSpace
from .._numerics.rows import compute_row_norms
from .._numerics.univariate import compute_univariate_ranks
from .._tolerances import (
    ITERATIVE_RESIDUAL_RTOL,
    LINEAR_PROGRAM_RESIDUAL_RTOL,
    RESIDUAL_MERGE_RATE,
    SANDWICH_DENOMINATOR_FLOOR,
    SMOOTHED_CENTER_TOL,
    TIED_DESIGN_RANK_ATOL,
)
from .._types import Floats
from .regression import RegressionFit, build_design_matrix
from .solver import find_flat_directions

_MAX_WHITENED_NORM = 1e60  # longer rows are clipped, so that products cannot overflow
_MAX_CENTERING_STEPS = 50
_NORMAL_QUANTILE = 1.959964  # for a two-sided 95% interval
# The factor sqrt(2) allows for either of two groups moving to the next lattice point.
_CRITICAL_SCORE = _NORMAL_QUANTILE * 2**0.5


def whiten_residuals(fit: RegressionFit) -> tuple[Floats, Floats]:
    """Return whitened residuals (n, r) and their unwhitening matrix (r, p).

    r is ``min(n, p)``, and the product of the two is the residuals with ties merged.
    For signs and ranks the whitened residuals have a median norm of about 1.
    """
    residuals = merge_tied_residuals(fit)
    factor = fit.solution.factor
    n, p = residuals.shape
    is_least_squares = fit.options.score == "identity"
    if is_least_squares:
        scales = np.abs(residuals).max(axis=0)
        whitened = residuals / np.where(scales, scales, 1)
    else:
        scales = fit.response_scales
        whitened = fit.whiten(residuals)

    if p > n:  # use coordinates in the row space
        space = RowSpace(whitened)
        whitened = space.coordinates
        unwhitening = space.expand(np.eye(n)) * (scales * factor[0])
    elif len(factor) > 1:
        unwhitening = factor.T * scales
    else:
        unwhitening = np.diag(scales * factor[0])
    if is_least_squares or not whitened.any():
        return whitened, unwhitening

    return rescale_to_median_norm(whitened, unwhitening, fit.residual_df)


def rescale_to_median_norm(
    whitened: Floats, unwhitening: Floats, residual_df: int
) -> tuple[Floats, Floats]:
    """Rescale `whitened` (..., n, r) to a median norm of 1, and `unwhitening` with it.

    The median omits one row per coefficient, since the fit can make those zero.
    """
    n = whitened.shape[-2]
    norms = compute_row_norms(whitened)[..., None]
    median_index = min(n - residual_df // 2, n - 1)
    median_norm = np.sort(norms, axis=-2)[..., median_index, None, :]
    if not median_norm.all():
        median_norm = np.full_like(median_norm, compute_median_nonzero_norm(whitened))
    whitened = whitened / np.maximum(norms / _MAX_WHITENED_NORM, median_norm)
    return whitened, unwhitening * median_norm


def center_robustly(rows: Floats) -> Floats:
    """Subtract a smoothed spatial median from whitened `rows` (..., n, p).

    It minimises ``sum sqrt(s^2 + |row - center|^2)``, where s is the median distance,
    so it is equivariant under rotations, and a few reweighted means reach it.
    """
    rows = rows - compute_medians(rows.mT)[..., None, :]
    for _ in range(_MAX_CENTERING_STEPS):
        norms = compute_row_norms(rows)
        scales = compute_medians(norms)[..., None]
        weights = 1 / (np.hypot(norms, scales) + SANDWICH_DENOMINATOR_FLOOR)
        step = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :] @ rows
        rows = rows - step
        if (compute_row_norms(step) <= SMOOTHED_CENTER_TOL * scales).all():
            break
    return rows


def merge_tied_residuals(fit: RegressionFit) -> Floats:
    """Return the residuals (n, p), with absolute values equated within solver error.

    In each column, a run of nearly equal absolute values takes its smallest value. A
    leading zero makes the residuals near zero exactly zero.
    """
    score = fit.options.score
    is_wide = fit.y.p > fit.y.n  # then only whole rows can tie, and those are exact
    if score == "identity" or (score == "sign" and not fit.x.p) or is_wide:
        return fit.residuals
    n = fit.x.n
    magnitudes = np.vstack([np.zeros(fit.y.p), np.abs(fit.residuals)])
    order = magnitudes.argsort(axis=0, kind="stable")
    sorted_magnitudes = np.take_along_axis(magnitudes, order, axis=0)

    # A column whose residuals are mostly zero takes the scale of its response.
    residual_scales = sorted_magnitudes[n - fit.residual_df // 2]
    response_scales = compute_median_nonzero_abs(
        fit.y.values - compute_medians(fit.y.values.T)
    )
    rtol = ITERATIVE_RESIDUAL_RTOL if fit.y.p > 1 else LINEAR_PROGRAM_RESIDUAL_RTOL
    zero_atol = rtol * np.minimum(response_scales, sorted_magnitudes[-1])
    scales = np.where(residual_scales > zero_atol, residual_scales, response_scales)

    merge_atol = scales * min(ITERATIVE_RESIDUAL_RTOL, RESIDUAL_MERGE_RATE / n)
    starts_run = np.diff(sorted_magnitudes, axis=0, prepend=-np.inf) > merge_atol
    run_starts = np.maximum.accumulate(starts_run * np.arange(n + 1)[:, None])
    merged = np.take_along_axis(sorted_magnitudes, run_starts, axis=0)
    np.put_along_axis(magnitudes, order, merged, axis=0)
    # Adding 0.0 converts -0.0 to 0.0.
    return np.asarray(np.copysign(magnitudes[1:], fit.residuals) + 0.0)


def has_unique_solution(fit: RegressionFit) -> bool:
    """Return True if no other coefficients attain the same objective value."""
    score = fit.options.score
    intercept = fit.options.intercept
    design = build_design_matrix(fit.basis.columns, intercept)
    if score == "identity" or (score == "rank" and fit.y.p > 1) or not design.size:
        return True
    residuals, _ = whiten_residuals(fit)
    if score == "sign":
        return not find_flat_directions(design, residuals).size
    if not (intercept and fit.x.p):  # signed ranks
        residuals = np.vstack([residuals, -residuals])
        design = np.vstack([design, -design])
    # The solution is a vertex if the pairs of tied residuals determine every slope.
    _, first_indices, tie_codes = np.unique(
        residuals[:, 0].round(9), return_index=True, return_inverse=True
    )
    differences = design - design[first_indices[tie_codes]]
    rank = np.linalg.matrix_rank(differences, TIED_DESIGN_RANK_ATOL)
    return bool(rank >= max(fit.x.p, 1))


class _LatticeSpacing(NamedTuple):
    response: float
    residual: float


def _estimate_spacing(response: Floats, residuals: Floats) -> _LatticeSpacing:
    """Estimate the lattice spacing of two vectors (n,); zero without ties.

    The response's spacing h is the median difference between adjacent distinct values.
    A continuous predictor with a nonzero slope moves the residuals off that lattice.
    Heuristic: their spacing is h times twice the larger of their first two Fourier
    amplitudes at period h, and at most h.
    """
    unique_values = np.unique(response)
    if not 1 < len(unique_values) < len(response):
        return _LatticeSpacing(0.0, 0.0)
    spacing = float(np.median(np.diff(unique_values)))
    phases = np.exp(2j * np.pi * residuals / spacing)
    amplitude = max(abs(phases.mean()), abs((phases**2).mean()))
    return _LatticeSpacing(spacing, spacing * min(1, 2 * amplitude))


class ResponseLattice(NamedTuple):
    """The spacing of one discrete response, and the order of its residuals."""

    response: Floats  # (n,)
    residuals: Floats  # (n,)
    spacing: _LatticeSpacing
    signed_levels: Floats  # (n,), dense rank of |residual| from 0, times its sign
    uses_ranks: bool

    def compute_min_standard_errors(
        self, weights: Floats, score_deviations: Floats
    ) -> Floats:
        """Return lower bounds (m,) for the standard errors of m contrasts.

        Heuristic: if a score test does not reject a small move of the contrast in one
        direction or the other, the 95% interval must extend to the next lattice point.
        Otherwise the bound is zero.

        The least-squares estimates of the contrasts are ``weights @ response``, for
        `weights` (m, n). `score_deviations` (m,) are the standard deviations of
        ``weights @ scores`` for scores of unit variance.
        """
        max_weights = np.abs(weights).max(axis=1, keepdims=True)
        # Moves of at most a quarter of a level break ties and change no other order.
        moves = weights / (4 * max_weights + SANDWICH_DENOMINATOR_FLOOR)
        moved_levels = self.signed_levels + np.array([moves, -moves])
        weight_ranges = weights.max(axis=1).clip(0) - weights.min(axis=1).clip(max=0)
        if self.uses_ranks:
            reflected = np.concatenate([moved_levels, -moved_levels], axis=-1)
            scores = (
                3**0.5 * compute_univariate_ranks(reflected)[..., : weights.shape[1]]
            )
            # An average of two values lies on a lattice with half the spacing.
            weight_ranges = np.maximum(weight_ranges, 2 * np.abs(weights.mean(axis=1)))
        else:
            scores = np.sign(moved_levels)
        statistics = np.abs(np.vecdot(scores, weights)).min(axis=0)
        is_plausible = statistics < _CRITICAL_SCORE * score_deviations
        spacings = np.array([self._estimate_contrast_spacing(row) for row in weights])
        # The change of a contrast that moves the fitted values by one spacing.
        distances = spacings * np.vecdot(weights, weights)
        distances = distances / (weight_ranges + SANDWICH_DENOMINATOR_FLOOR)
        return np.asarray(is_plausible * distances / _NORMAL_QUANTILE)

    def _estimate_contrast_spacing(self, weights: Floats) -> float:
        """Return the residual spacing for the contrast with these `weights` (n,).

        If the rows with large positive or large negative weights have a coarser lattice
        than the whole response, the spacings of those two subsets are added.
        """
        totals = (weights.clip(0).sum(), -weights.clip(max=0).sum())
        masks = (weights > weights.max() / 4, weights < weights.min() / 4)
        spacings = [
            _estimate_spacing(self.response[mask], self.residuals[mask])
            for mask, total in zip(masks, totals, strict=True)
            if total >= max(totals) / 2
        ]
        if max(spacing.response for spacing in spacings) > 1.5 * self.spacing.response:
            return sum(spacing.residual for spacing in spacings)
        return self.spacing.residual


def detect_response_lattice(fit: RegressionFit) -> ResponseLattice | None:
    """Return the lattice of a sign or rank fit to one tied response, or else None."""
    if fit.y.p > 1 or fit.options.score == "identity" or not fit.residuals.any():
        return None
    response = fit.y.values[:, 0]
    residuals = fit.residuals[:, 0]
    spacing = _estimate_spacing(response, residuals)
    if not spacing.response:
        return None
    magnitudes = np.append(0, np.abs(residuals / spacing.response).round(5))
    _, levels = np.unique(magnitudes, return_inverse=True)
    signed_levels = (levels[1:] * np.sign(residuals)).astype(float)
    uses_ranks = fit.options.score == "rank"
    return ResponseLattice(response, residuals, spacing, signed_levels, uses_ranks)
