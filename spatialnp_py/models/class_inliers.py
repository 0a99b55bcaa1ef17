"""Find the rows that are not outliers within their class.

The method is a heuristic, modelled on the deterministic minimum covariance determinant.
It starts from the covariance of winsorised spatial signs, concentrates on the nearer
half of each class, and then admits rows until the rest are beyond a cutoff.
"""

import numpy as np

from .._numerics.parallel import ProgressBar
from .._numerics.rows import clip_row_norms, compute_row_norms
from .._tolerances import OUTLIER_SEARCH_TIE_RTOL
from .._types import Booleans, Floats
from ..estimates.columns import find_median_bounds, has_missing_cells
from ..estimates.conditional import equate_squared_distances
from .class_scatter import (
    SHRINKAGE_GRID,
    ClassRows,
    MissingCells,
    fit_pooled_scatter,
    subtract_class_means,
)

_CONCENTRATION_STEP_COUNT = 3
_MAX_ADMISSION_STEP_COUNT = 6
# The cube root of a squared distance is nearly normal (Wilson and Hilferty), and its
# cutoff is this many median absolute deviations, or 3 standard deviations, high.
_CUTOFF_DEVIATIONS = 4.45
_NORMAL_DEVIATION = 0.318  # over √p, the relative deviation for χ²(p): 0.6745 √(2 / 9)
# A class whose median root is further above the pooled one may be mostly outliers.
_MAX_CLASS_ROOT_RATIO = 3.0
_MAX_TIED_COLUMN_SCORE = 10.0


def find_class_inliers(
    rows: ClassRows, medians: Floats, progress: ProgressBar
) -> Booleans:
    """Return an (n,) mask, for z-scores whose classes have the (g, p) `medians`.

    A column in which half of the residuals are zero, such as an indicator, would make
    all other rows outliers. Only its extreme values count.
    """
    residuals = rows.values - medians[rows.codes]
    is_observed = ~np.isnan(residuals)
    is_tied = 2 * rows.weights @ (residuals == 0) >= rows.weights @ is_observed
    is_extreme = np.abs(residuals[:, is_tied]) > _MAX_TIED_COLUMN_SCORE
    is_inlier: Booleans = np.asarray(~is_extreme.any(axis=1))
    if is_tied.all():
        return is_inlier
    untied = rows._replace(values=residuals[:, ~is_tied])
    return is_inlier & _search_untied_columns(untied, progress)


def _search_untied_columns(rows: ClassRows, progress: ProgressBar) -> Booleans:
    """Return the (n,) inliers among residuals from the class medians."""
    p = rows.values.shape[1]
    observed_counts = np.count_nonzero(~np.isnan(rows.values), axis=1)
    missing_cells = MissingCells(rows) if has_missing_cells(rows.values) else None
    origins = np.zeros((len(rows.slices), p))

    completed = np.nan_to_num(rows.values)
    norms = compute_row_norms(completed)
    max_norm = _compute_upper_median(norms, rows.weights) or norms.max()
    residuals = subtract_class_means(
        rows, clip_row_norms(completed, max_norm, norms), origins
    )
    scatter = fit_pooled_scatter(residuals, SHRINKAGE_GRID).scatter
    roots = compute_row_norms(scatter.whiten_rows(completed)) ** (2 / 3)
    is_inlier = _select_nearer_half(rows, roots)

    conditional_sums: list[Floats] = []
    for step in range(_CONCENTRATION_STEP_COUNT + _MAX_ADMISSION_STEP_COUNT):
        progress.advance()
        subset = rows._replace(weights=rows.weights * is_inlier)
        if missing_cells is not None:
            completed, conditional_sums = missing_cells.impute_cells(
                subset, residuals.centers, [scatter]
            )
        residuals = subtract_class_means(subset, completed, origins, conditional_sums)
        scatter, squared_distances, _ = fit_pooled_scatter(residuals, SHRINKAGE_GRID)
        if missing_cells is not None:
            squared_distances = equate_squared_distances(
                squared_distances, np.maximum(observed_counts, 1), p
            )
        roots = np.cbrt(squared_distances)
        if step < _CONCENTRATION_STEP_COUNT - 1:
            is_inlier = _select_nearer_half(rows, roots)
            continue
        previous = is_inlier
        is_inlier = _select_within_cutoff(rows, roots)
        if np.array_equal(is_inlier, previous):
            break
    return is_inlier


def _compute_upper_median(values: Floats, weights: Floats) -> float:
    """Return the upper median of (n,) `values`."""
    return float(find_median_bounds(values[:, None], weights)[1][0])


def _compute_class_medians(rows: ClassRows, roots: Floats, weights: Floats) -> Floats:
    """Return for each row, (n,), its class's median root, limited by the pooled one."""
    medians = [
        _compute_upper_median(roots[part], weights[part]) for part in rows.slices
    ]
    pooled = _compute_upper_median(roots, weights) or roots.max() or 1.0
    return np.clip(medians, pooled, _MAX_CLASS_ROOT_RATIO * pooled)[rows.codes]


def _select_nearer_half(rows: ClassRows, roots: Floats) -> Booleans:
    """Return an (n,) mask of the rows up to the median of their class."""
    limits = _compute_class_medians(rows, roots, rows.weights)
    return roots <= limits * (1 + OUTLIER_SEARCH_TIE_RTOL)


def _select_within_cutoff(rows: ClassRows, roots: Floats) -> Booleans:
    """Return an (n,) mask of the rows whose root, over its class's median, is typical.

    Outliers inflate the medians, so they are estimated again without the first found.
    """
    min_deviation = _NORMAL_DEVIATION / rows.values.shape[1] ** 0.5
    is_inlier = np.ones(len(roots), dtype=bool)
    for _ in range(2):
        weights = rows.weights * is_inlier
        excesses = roots / _compute_class_medians(rows, roots, weights) - 1
        deviation = max(_compute_upper_median(np.abs(excesses), weights), min_deviation)
        is_inlier = excesses <= _CUTOFF_DEVIATIONS * deviation
    return is_inlier
