"""Conditional means of missing (NaN) cells under a regularized scatter, for wide data.

The rows z are robust z-scores, scaled to a unit root mean square, so that no row
dominates. Their scatter is ``Σ w z z' + λ I``, for the frequency weights w. As in EM,
the missing cells alternate with that scatter. Each cell is thus predicted by a ridge
regression on the other cells of its row. If the regressions leave the fraction σ² of
the variance unexplained, ``λ = p σ² / (1 - σ²)`` is the empirical Bayes ridge for
exchangeable coefficients. An iteration takes O(n p min(n, p)) time.
"""

from typing import NamedTuple

import numpy as np

from .._input.sample import Sample
from .._numerics.fixed_point import solve_fixed_point
from .._numerics.parallel import ProgressBar
from .._numerics.rows import compute_row_norms
from .._tolerances import IMPUTATION_TOL, MIN_IMPUTATION_VARIANCE_FRACTION
from .._types import Floats
from .columns import standardize_columns
from .conditional import find_unique_incomplete_rows

# The slowest components of the iteration are those that the data determine least.
_MAX_ITERATION_COUNT = 100


class Imputation(NamedTuple):
    """The completed rows of a sample, and the variance that their completion lacks."""

    rows: Floats  # (n, p)
    deviations: Floats  # (n, p): conditional standard deviations; 0 if observed
    # (p,): each column's robust variance in `rows`, up to a common factor, and the
    # fraction of it that the conditional variances would add.
    variances: Floats
    lost_variance_ratios: Floats


def impute_missing_cells(sample: Sample) -> Imputation:
    """Complete the (n, p) rows of `sample`. The result follows the columns' units."""
    standardized, centers, scales = standardize_columns(sample)
    # A copy of a row would predict it exactly, so copies are left out together.
    distinct, counts, inverse_indices = find_unique_incomplete_rows(standardized)
    is_missing = np.isnan(distinct)
    rows = np.nan_to_num(distinct)
    row_scales = compute_row_norms(rows) / np.sqrt((~is_missing).sum(axis=1).clip(1))
    rows /= np.where(row_scales > 0, row_scales, 1)[:, None]
    observed_weights = counts @ ~is_missing
    observed_sum = counts @ (rows**2).sum(axis=1)
    error_sums = np.zeros(sample.p)
    missing_count = int(is_missing.sum())
    root_count = max(missing_count, 1) ** 0.5

    def compute_step(state: Floats) -> Floats:
        """The state holds the missing cells over `root_count`, then log(λ / p)."""
        progress.advance()
        rows[is_missing] = state[:-1] * root_count
        residuals, errors = _compute_held_out_residuals(
            rows, counts, sample.p * np.exp(state[-1])
        )
        error_sums[:] = counts @ np.where(is_missing, 0, errors**2)
        unexplained = np.clip(
            error_sums.sum() / (observed_sum or 1),
            MIN_IMPUTATION_VARIANCE_FRACTION,
            1 - MIN_IMPUTATION_VARIANCE_FRACTION**0.5,
        )
        ridge_step = np.log(unexplained / (1 - unexplained)) - state[-1]
        return np.append(-residuals[is_missing] / root_count, ridge_step / 2)

    with ProgressBar("imputation") as progress:
        solve_fixed_point(
            np.zeros(missing_count + 1),
            compute_step,
            np.add,
            tol=IMPUTATION_TOL,
            max_iter=_MAX_ITERATION_COUNT,
        )

    conditional_variances = is_missing * (error_sums / observed_weights)
    square_sums = counts @ rows**2
    units = row_scales[inverse_indices, None] * scales
    completed = centers + units * rows[inverse_indices]
    return Imputation(
        np.where(np.isnan(sample.values), completed, sample.values),
        units * np.sqrt(conditional_variances)[inverse_indices],
        square_sums * (scales / scales.max()) ** 2,
        counts @ conditional_variances / np.where(square_sums > 0, square_sums, 1),
    )


def _compute_held_out_residuals(
    rows: Floats, counts: Floats, ridge: float
) -> tuple[Floats, Floats]:
    """Return two (n, p) arrays for the rows z, under the scatter V of the other rows.

    The first is ``ridge inv(V) z``, which is zero in a cell that has its conditional
    mean. The second is each cell minus its conditional mean given all the others. Both
    follow from the scatter of all rows, by the Sherman-Morrison formula.
    """
    n, p = rows.shape
    roots = np.sqrt(counts)[:, None]
    weighted = roots * rows
    if n <= p:
        inverse = np.linalg.inv(weighted @ weighted.T / ridge + np.eye(n))
        products = inverse @ weighted
        row_complements = inverse.diagonal()
        column_complements = 1 - np.einsum("ij,ij->j", weighted, products) / ridge
    else:
        inverse = np.linalg.inv(weighted.T @ weighted / ridge + np.eye(p))
        products = weighted @ inverse
        row_complements = 1 - np.vecdot(weighted, products) / ridge
        column_complements = inverse.diagonal()
    residuals = products / (roots * row_complements[:, None])
    return residuals, residuals / column_complements
