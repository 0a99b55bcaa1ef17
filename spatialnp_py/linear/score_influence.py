"""The influence of each independent unit on the scores of all units.

A unit, which is a row or a cluster, has its own score. It also moves the center of the
others' signs, or takes part in their ranks. To first order, then, the scores s_i of N
units are linear combinations of independent terms,

    s_i = sum_l Psi[l, i] e_l,

where e_l is the direction of unit l's score. For contrasts T of shape (N, q), the term
of unit l in T'S is c_l e_l', with the *loadings* c = Psi T. These terms give the
covariance of T'S without assuming that the units have one distribution.

Psi keeps only the component of each influence along e_l. That is exact for one column
and in the limit of many; otherwise the remainder is of second order in the difference
between the groups' shapes. Arrays have a leading axis over the samples of a stack.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.grouping import average_by_code
from .._numerics.linalg import get_diagonal, whiten_preserving_ties, whiten_rows
from .._numerics.medians import compute_medians
from .._numerics.pair_sums import compute_ranks_by_group, compute_weighted_ranks
from .._numerics.rows import (
    clip_row_norms,
    compute_row_norms,
    normalize_rows,
    split_row_chunks,
)
from .._numerics.univariate import compute_univariate_ranks
from .._tolerances import (
    CENTER_TIE_RTOL,
    GRAM_DISTANCE_RTOL,
    MAX_GRAM_NORM_RATIO,
    MIN_LEVERAGE,
    UNDERFLOW_GUARD,
)
from .._types import Floats, Integers
from ..estimates.score_fit import fit_center_and_shape
from .cluster_scores import compute_unit_weights
from .hypothesis import Hypothesis
from .standardization import ScoredSample

# A sign's derivative, (I - ss') / r, is nearly I / r with more columns than this.
_MAX_COLUMNS_FOR_RADIAL_TERM = 10
# The bandwidth for 1/r, in median distances, is this times n^(-1/3) / p^2. The rate is
# that of a density estimate for a median's standard error (Hall and Sheather 1988).
# With more columns, 1/r has a finite variance and needs little smoothing.
_BANDWIDTH_FACTOR = 1.5
_WHITENING_STEP_COUNT = 2
_MIN_RESIDUAL_FRACTION = 0.02  # 1 - leverage, which ties can make zero


class _Block(NamedTuple):
    """Units that were scored together: a block, or else the whole sample."""

    units: slice
    scored: ScoredSample


def _iterate_blocks(scored: ScoredSample, blocks: Integers | None) -> Iterator[_Block]:
    if blocks is None:
        yield _Block(slice(None), scored)
        return
    ends = np.bincount(blocks).cumsum().tolist()
    for start, stop in zip([0, *ends], ends, strict=False):
        units = slice(start, stop)
        values = scored.values[:, units]
        yield _Block(units, scored._replace(values=values, rows=scored.rows[:, units]))


def _center_and_whiten(scored: ScoredSample, options: SolverOptions) -> Floats:
    """Return the centered, whitened rows, (stack, n, p).

    For signs the origin is their spatial median. For ranks it is a central row.
    """
    rows = scored.rows
    if scored.score == "sign" and scored.center is not None:
        return whiten_rows(rows - scored.center[:, None], scored.factor)
    central_rows = compute_row_norms(scored.values).argmin(axis=1)
    if scored.row_units is not None:
        central_rows = np.unique(scored.row_units, return_index=True)[1][central_rows]
    rows = rows - rows[np.arange(len(rows)), central_rows, None]
    rows = whiten_preserving_ties(rows, scored.factor)
    if scored.score == "rank":
        return rows
    fit = fit_center_and_shape(Sample(rows), "sign", None, IDENTITY_FACTOR, options)
    return np.asarray(rows - fit.location[:, None])


def compute_positions(scored: ScoredSample, options: SolverOptions) -> Floats:
    """Return the whitened rows, (stack, n, p), about a center and in median distances.

    For signs the center is their median. One column is replaced by its ranks, so that
    its p-value depends on the order of the rows alone.
    """
    rows = _center_and_whiten(scored, options)
    if rows.shape[-1] == 1:
        ranks = compute_univariate_ranks(rows[..., 0])[..., None]
        if scored.score == "sign":
            return np.asarray(ranks + np.sign(rows).mean(axis=1, keepdims=True))
        return ranks
    norms = compute_row_norms(rows)
    median = compute_medians(norms)
    scale = np.where(median > 0, median, norms.mean(axis=1) + UNDERFLOW_GUARD)
    return np.asarray(rows / scale[:, None, None])


def _expand_to_rows(columns: Floats, row_units: Integers | None) -> Floats:
    """Return, for (N, q) `columns` of units, each row's column times its weight."""
    if row_units is None:
        return columns
    return columns[row_units] * compute_unit_weights(row_units)[:, None]


def _sum_radial_terms(
    scores: Floats, positions: Floats, weights: Floats, columns: Floats
) -> Floats:
    """Return ``sum_i columns[i] w_i^3 (e_l'z_i)^2``, (stack, N, q), for each unit l.

    The directions e_l are those of `scores`, z_i are the `positions` and w_i their
    (stack, n, 1) `weights`. Chunks are transposed, because NumPy is slow on short rows.
    """
    stack_size, unit_count, p = scores.shape
    scatters = np.zeros((stack_size, columns.shape[1] * p, p))
    for chunk in split_row_chunks(positions):
        signs = np.multiply(positions[:, chunk].mT, weights[:, chunk].mT, order="C")
        factors = np.multiply(columns[chunk].T, weights[:, chunk].mT, order="C")
        products = factors[:, :, None] * signs[:, None]
        scatters += products.reshape(stack_size, -1, signs.shape[-1]) @ signs.mT
    terms = np.empty((stack_size, columns.shape[1], unit_count))
    for chunk in split_row_chunks(scores):
        rows = np.ascontiguousarray(scores[:, chunk].mT)
        images = (scatters @ rows).reshape(stack_size, -1, *rows.shape[1:])
        squared_norms = np.einsum("spn,spn->sn", rows, rows) + UNDERFLOW_GUARD
        forms = np.einsum("sqpn,spn->sqn", images, rows)
        terms[..., chunk] = forms / squared_norms[:, None]
    return terms.mT


def _compute_center_shifts(
    scored: ScoredSample, columns: Floats, options: SolverOptions
) -> Floats:
    """Return how far each unit's sign, by moving the center, changes ``columns' S``.

    The result has shape (stack, N, q), and is relative to that unit's sign. It is the
    mean of the (N, q) `columns`, weighted by the derivative of each row's smoothed sign
    ``y = z / sqrt(r^2 + b^2)`` along e_l: ``(1 - (e_l'y)^2) / sqrt(r^2 + b^2)``.
    """
    positions = compute_positions(scored, options)
    _, n, p = positions.shape
    distances = compute_row_norms(positions)[..., None]
    bandwidth = _BANDWIDTH_FACTOR * n ** (-1 / 3) / scored.p**2
    if p == 1:  # ranks have the median distance 1/2
        bandwidth /= 2
    weights = 1 / np.hypot(distances, bandwidth)
    with_total = np.column_stack([columns, np.ones(len(columns))])
    with_total = _expand_to_rows(with_total, scored.row_units)
    slopes = weights.mT @ with_total
    if scored.p <= _MAX_COLUMNS_FOR_RADIAL_TERM:
        slopes = slopes - _sum_radial_terms(
            scored.values, positions, weights, with_total
        )
    shifts = slopes[..., :-1] / slopes[..., -1:]
    # Many rows at the median hold it in place against noise of order sqrt(n). The signs
    # are then centered by their mean. This weight between the two cases is a heuristic.
    tie_counts = np.count_nonzero(distances < CENTER_TIE_RTOL, axis=1, keepdims=True)
    squared_ties = np.maximum(tie_counts - 1, 0) ** 2
    fixed_fraction = squared_ties / (squared_ties + n)
    return np.asarray(shifts + fixed_fraction * (columns.mean(axis=0) - shifts))


def _compute_rank_shifts(
    scored: ScoredSample, groups: Integers, contrasts: Floats, options: SolverOptions
) -> Floats:
    """Return ``e_l' mean_i T_i U(z_l - z_i)``, (stack, N, q): l's effect on ranks."""
    rows = scored.rows
    units = scored.row_units
    if units is None and contrasts.shape[1] > 1:
        # Unlike that of weighted ranks, this time does not grow with the groups.
        ranks = compute_ranks_by_group(rows, groups, options, scored.factor)
        mixing = contrasts[: ranks.shape[-2]]
    else:
        weights = _expand_to_rows(contrasts[groups], units)
        ranks = compute_weighted_ranks(rows, weights, options, scored.factor)
        mixing = np.eye(contrasts.shape[1])
    directions = normalize_rows(scored.values)
    if units is not None:
        directions = directions[:, units]
    shifts = np.einsum("snqp,snp->snq", ranks, directions) @ mixing
    return average_by_code(shifts, units)


def _compute_score_norms(scored: ScoredSample) -> tuple[Floats, Floats]:
    """Return the scores' norms, (stack, N, 1), before and after whitening."""
    raw_norms = compute_row_norms(scored.values)[..., None]
    if scored.root.shape[-1] == 1:
        return raw_norms, raw_norms / np.abs(scored.root)
    whitened = whiten_rows(scored.values, scored.root)
    return raw_norms, compute_row_norms(whitened)[..., None]


def compute_loadings(
    scored: ScoredSample, hypothesis: Hypothesis, options: SolverOptions
) -> Floats:
    """Return c = Psi T, (stack, N, q), without forming the N x N matrix Psi."""
    parts = []
    for units, block in _iterate_blocks(scored, hypothesis.blocks):
        groups = hypothesis.groups[units]
        columns = hypothesis.contrasts[groups]
        raw_norms, norms = _compute_score_norms(block)
        if scored.score == "identity":
            shifts = columns.mean(axis=0)
        elif scored.score == "sign":
            shifts = _compute_center_shifts(block, columns, options)
        else:
            shifts = _compute_rank_shifts(block, groups, hypothesis.contrasts, options)
            shifts /= raw_norms + UNDERFLOW_GUARD
        parts.append(norms * (columns - shifts))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _compute_rank_influence(scored: ScoredSample, options: SolverOptions) -> Floats:
    """Return Psi for ranks, up to a factor in each row, from inner products.

    Off the diagonal it is ``-e_l' U(z_l - z_i)``, and each row sums to zero.
    """
    positions = clip_row_norms(compute_positions(scored, options), MAX_GRAM_NORM_RATIO)
    directions = normalize_rows(scored.values)
    units = scored.row_units
    if units is not None:
        directions = directions[:, units]
    squared_distances = positions @ positions.mT
    squared_norms = get_diagonal(squared_distances).copy()
    norm_sums = squared_norms[:, :, None] + squared_norms[:, None]
    squared_distances *= -2
    squared_distances += norm_sums
    squared_distances[squared_distances <= GRAM_DISTANCE_RTOL * norm_sums] = np.inf
    cosines = directions @ positions.mT
    cosines -= get_diagonal(cosines).copy()[:, :, None]
    cosines /= np.sqrt(squared_distances)
    influence = average_by_code(average_by_code(cosines, units).mT, units).mT
    np.einsum("sii->si", influence)[:] -= influence.sum(axis=2)
    return np.asarray(influence / influence.shape[1])


def compute_influence_matrix(
    scored: ScoredSample, blocks: Integers | None, options: SolverOptions
) -> Floats:
    """Return Psi, (stack, N, N), for the whitened scores.

    A score's length includes the other units' terms. So each row of Psi is rescaled, by
    one step towards the solution of ``diag(Psi'Psi) = |s_i|^2``. This is the unbiased
    variance estimate of Rao (1970), and matters when there are many columns.
    """
    stack_size, unit_count, _ = scored.values.shape
    influence = np.zeros((stack_size, unit_count, unit_count))
    for units, block in _iterate_blocks(scored, blocks):
        raw_norms, norms = _compute_score_norms(block)
        identity = np.eye(norms.shape[1])
        if scored.score == "identity":
            relative = identity - 1 / len(identity)
        elif scored.score == "sign":
            relative = identity - _compute_center_shifts(block, identity, options)
        else:
            relative = _compute_rank_influence(block, options)
            relative /= raw_norms + UNDERFLOW_GUARD
        matrix = norms * relative
        implied_norms = compute_row_norms(matrix.mT)[..., None]
        influence[:, units, units] = matrix * (
            norms / (implied_norms + UNDERFLOW_GUARD)
        )
    return influence


def _divide_by_root(gram: Floats, values: Floats) -> Floats:
    """Return ``(I + gram)^(-1/2) values``, with the symmetric root."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    rotated = eigenvectors.mT @ values / np.sqrt(1 + eigenvalues)[..., None]
    return np.asarray(eigenvectors @ rotated)


def _convert_to_odds(leverages: Floats) -> Floats:
    return leverages / np.maximum(1 - leverages, _MIN_RESIDUAL_FRACTION)


def allow_for_whitening(influence: Floats) -> Floats:
    """Convert the Psi of `compute_influence_matrix` to that of self-whitened scores.

    The Gram matrix of scores that are whitened by their own scatter is a projection.
    If the unwhitened Gram matrix has the mean H, that of the projection is about
    ``H (I + H)^-1`` for a suitable scale of H (Bai and Silverstein 2010). The rows of
    Psi are rescaled so that this has the observed diagonal, the leverages.
    """
    odds = _convert_to_odds(compute_row_norms(influence.mT) ** 2)
    identity = np.eye(influence.shape[1])
    implied_odds = compute_row_norms(influence.mT) ** 2
    for step in range(_WHITENING_STEP_COUNT):
        if step:
            residual_projection = np.asarray(
                np.linalg.inv(identity + influence.mT @ influence), dtype=np.float64
            )
            implied_odds = np.maximum(1 / get_diagonal(residual_projection) - 1, 0)
        factors = odds / (implied_odds + MIN_LEVERAGE)
        influence = influence * np.sqrt(factors)[..., None]
    return _divide_by_root(influence @ influence.mT, influence)


def allow_for_whitening_by_group(
    loadings: Floats, scored: ScoredSample, groups: Integers
) -> Floats:
    """Apply `allow_for_whitening` to (stack, N, q) `loadings`, in O(N q^2) time.

    This takes the leverage as constant within each of the `groups`.
    """
    leverages = average_by_code(_compute_score_norms(scored)[1] ** 2, groups)
    factors = 1 / np.maximum(1 - leverages, _MIN_RESIDUAL_FRACTION)
    loadings = loadings * np.sqrt(factors).take(groups, axis=1)
    return _divide_by_root(loadings.mT @ loadings, loadings.mT).mT
