"""Each independent unit's term of a regression's score statistic T'S.

The nuisance coefficients are estimated mostly from the rows with small residuals. A
row's *effective score* removes that effect (Hemerik, Goeman and Finos 2020): it is the
row's score for the tested columns, minus ``A_TZ A_ZZ^-1`` times its score for the
nuisance columns Z, where A is the Jacobian of the summed scores. The terms sum to T'S.
Reflecting a residual changes only the sign of its own term, so sign flips give their
null distribution whatever the rows' spreads.

Shapes: n rows, q tested columns, k nuisance columns, p responses.
"""

import numpy as np

from .._numerics.grouping import compute_row_kronecker, sum_by_code
from .._numerics.linalg import whiten_rows
from .._numerics.medians import compute_median_nonzero_norm
from .._numerics.pair_sums import compute_weighted_ranks
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.rows import compute_row_norms
from .._tolerances import SANDWICH_DENOMINATOR_FLOOR, SANDWICH_LEVERAGE_ATOL
from .._types import Floats, Integers
from .influence import WhitenedResiduals, build_smoothed_sign_terms, compute_local_means
from .jacobian import SignTerms, compute_sign_jacobian, invert_sign_jacobian
from .regression import RegressionFit
from .standardization import ScoredSample
from .ties import center_robustly, merge_tied_residuals

# With more unknowns, each row's Jacobian is taken as a multiple of the identity.
_MAX_JACOBIAN_UNKNOWNS = 400
# Large but finite, since the tied rows need not span the nuisance columns.
_TIED_DERIVATIVE_RATIO = 1e3


def compute_effective_scores(
    restricted: RegressionFit,
    scored: ScoredSample,
    tested: Floats,
    nuisance: Floats,
    clusters: Integers | None,
) -> Floats:
    """Return the units' terms of T'S, flattened, with shape (unit_count, q p).

    `tested` (n, q) and `nuisance` (n, k) together have orthonormal columns. Each term
    is divided by ``sqrt(1 - leverage)``, which restores the variance that fitting the
    nuisance columns removes (as in HC2).
    """
    n, q = tested.shape
    scores = scored.values[0]
    residuals = restricted.whiten(merge_tied_residuals(restricted))
    if residuals.shape[1] > n:  # use coordinates in the row space
        row_basis = np.linalg.qr(residuals.T).Q
        residuals = np.vecdot(residuals[:, None], row_basis.T)
        scores = scores @ row_basis
    is_rank = restricted.options.score == "rank" and restricted.options.intercept
    if is_rank:
        residuals = center_robustly(residuals)
    residuals = residuals / (compute_median_nonzero_norm(residuals) or 1)

    design = np.hstack([nuisance, tested])
    derivatives = np.ones(n)
    if restricted.options.score == "identity" or not nuisance.size:
        terms = compute_row_kronecker(tested, scores)
    elif restricted.options.score == "sign":
        leverage = np.vecdot(design, design).clip(SANDWICH_DENOMINATOR_FLOOR, 1)
        whitened = WhitenedResiduals(residuals, design, leverage, False, True)
        sign_terms = build_smoothed_sign_terms(whitened, design)
        derivatives = sign_terms.compute_derivatives()
        is_tied = ~residuals.any(axis=1)
        if scores.shape[1] > 1 and is_tied.sum() ** 2 > nuisance.size:
            # Heuristic: more than sqrt(n k) zero residuals can balance the other signs,
            # so reflections do not move the fit, as if their derivatives were infinite.
            derivatives = np.where(is_tied, _TIED_DERIVATIVE_RATIO, 1) * derivatives
            columns = _remove_weighted_fit(tested, nuisance, derivatives)
            terms = compute_row_kronecker(columns, scores)
        else:
            terms = _compute_sign_terms(sign_terms, scores, tested, nuisance)
    else:
        if restricted.x.p:  # ranks do not depend on the intercept
            # This approximates the mean derivative of a row's signs over its pairs.
            inverse_norms = 1 / np.hypot(compute_row_norms(residuals), 1)
            derivatives = compute_local_means(design, inverse_norms)
        columns = _remove_weighted_fit(tested, nuisance, derivatives)
        terms = _compute_rank_terms(restricted, residuals, columns)
    terms = whiten_rows(terms.reshape(n * q, -1), scored.root[0]).reshape(n, -1)
    leverage = _compute_nuisance_leverage(tested, nuisance, derivatives, clusters)
    fractions = np.maximum(1 - leverage, SANDWICH_LEVERAGE_ATOL)
    return np.asarray(sum_by_code(terms, clusters) / np.sqrt(fractions)[:, None])


def _remove_weighted_fit(tested: Floats, nuisance: Floats, weights: Floats) -> Floats:
    """Return the residuals (n, q) of `tested` after a weighted fit of `nuisance`."""
    weighted = nuisance.T * weights
    return tested - nuisance @ np.linalg.solve(weighted @ nuisance, weighted @ tested)


def _compute_sign_terms(
    jacobian_terms: SignTerms, signs: Floats, tested: Floats, nuisance: Floats
) -> Floats:
    """Return the rows' effective scores (n, q p) for `signs` (n, p)."""
    p = signs.shape[1]
    if jacobian_terms.design.shape[1] * p > _MAX_JACOBIAN_UNKNOWNS:
        derivatives = jacobian_terms.compute_derivatives()
        columns = _remove_weighted_fit(tested, nuisance, derivatives)
        return compute_row_kronecker(columns, signs)
    size = nuisance.shape[1] * p
    jacobian = compute_sign_jacobian(jacobian_terms.iterate_chunks())
    slopes = invert_sign_jacobian(jacobian[:size, :size]) @ jacobian[:size, size:]
    nuisance_terms = compute_row_kronecker(nuisance, signs)
    return compute_row_kronecker(tested, signs) - nuisance_terms @ slopes


def _compute_rank_terms(
    restricted: RegressionFit, residuals: Floats, columns: Floats
) -> Floats:
    """Return the rows' terms (n, q p) of ``columns' R``, for ranks or signed ranks R.

    With spatial signs U, ``U(a - b) = A(a, b) - A(b, a)`` for
    ``A(a, b) = (U(a - b) + U(a + b)) / 2``, which is odd in a and even in b. The rank
    statistic is therefore exactly linear in the reflections of the residuals e, with
    the terms ``mean_j (t_i - t_j) (x) A(e_i, e_j)``. Signed ranks omit t_j.
    """
    if not restricted.options.intercept:
        return compute_row_kronecker(columns, restricted.solution.scores)
    n = len(residuals)
    options = restricted.options.solver_options
    options = options._replace(
        n_lags=resolve_score_lag_count(residuals, options, "rank")
    )
    weights = np.tile(np.hstack([np.ones((n, 1)), columns]), (2, 1))
    reflected = np.vstack([residuals, -residuals])
    ranks = compute_weighted_ranks(reflected, weights, options)[:n]
    return np.asarray(columns[:, :, None] * ranks[:, :1] - ranks[:, 1:]).reshape(n, -1)


def _compute_nuisance_leverage(
    tested: Floats, nuisance: Floats, weights: Floats, clusters: Integers | None
) -> Floats:
    """Return each unit's leverage in a fit of `nuisance` with `weights` (n,).

    With Z an orthonormal basis of the weighted columns, a cluster's leverage is
    ``|Z_c' T_c|^2 / |T_c|^2``: that of its hat matrix in the tested directions.
    """
    basis = np.linalg.qr(nuisance * np.sqrt(weights)[:, None]).Q
    if clusters is None:
        return np.asarray(np.vecdot(basis, basis))
    squared_norms = np.bincount(clusters, np.vecdot(tested, tested))
    projections = np.zeros(len(squared_norms))
    for column in basis.T:
        sums = sum_by_code(tested * column[:, None], clusters)
        projections += np.vecdot(sums, sums)
    return np.asarray(projections / (squared_norms + SANDWICH_DENOMINATOR_FLOOR))
