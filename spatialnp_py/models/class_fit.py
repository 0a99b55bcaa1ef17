"""Robust centers and covariances of classes: a normal fit to each class's inliers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._errors import RankDeficientError
from .._input.sample import Sample
from .._numerics.parallel import ProgressBar
from .._tolerances import CLASS_EM_TOL, MAX_CLASS_Z_SCORE, SEPARATING_COLUMN_SCALE
from .._types import Booleans, Floats, Integers
from ..estimates.columns import (
    compute_column_medians,
    find_nonzero_medians,
    get_row_weights,
    has_missing_cells,
)
from ..estimates.imputation import impute_missing_cells
from .class_inliers import find_class_inliers
from .class_scatter import (
    ClassResiduals,
    ClassRows,
    MissingCells,
    ShrunkScatter,
    fit_class_scatters,
    fit_pooled_scatter,
    subtract_class_means,
)

_MAX_EM_STEP_COUNT = 30
_MIN_IMPUTED_COLUMNS = 500  # exact EM would decompose a (p, p) matrix in each step
# A class is searched in its own metric if it has this many rows, plus two per column.
_MIN_SEPARATE_SEARCH_ROWS = 10


class ColumnScaling(NamedTuple):
    """The map from the p columns to z-scores of the q that are not constant."""

    origin: Floats  # (p,)
    is_varying: Booleans  # (p,)
    scales: Floats  # (q,)

    def standardize_rows(self, rows: Floats) -> Floats:
        """Return the (n, q) z-scores of (n, p) rows, clipped to keep squares finite."""
        with np.errstate(over="ignore"):
            scores = (rows - self.origin)[:, self.is_varying] / self.scales
        return np.clip(scores, -MAX_CLASS_Z_SCORE, MAX_CLASS_Z_SCORE)

    def restore_columns(self, rows: Floats, power: int) -> Floats:
        """Return (n, q) rows times ``scales**power``, as (n, p) with zeros added."""
        restored = np.zeros((len(rows), len(self.origin)))
        restored[:, self.is_varying] = rows * self.scales**power
        return restored


class ClassFit(NamedTuple):
    """The centers and covariances of g classes, in the z-scores of `scaling`."""

    scaling: ColumnScaling
    centers: Floats  # (g, q)
    pooled: ShrunkScatter
    scatters: Sequence[ShrunkScatter]  # the pooled one, or one for each class
    is_inlier: Booleans  # (n,), in the order of the sample


def fit_classes(
    sample: Sample, codes: Integers, equal_scatter: bool, shrinkages: Floats
) -> ClassFit:
    """Fit the classes that the (n,) `codes` number, with the best of `shrinkages`."""
    order = np.argsort(codes, kind="stable")
    bounds = np.append(0, np.bincount(codes).cumsum()).tolist()
    rows = ClassRows(
        values=sample.values[order],
        weights=get_row_weights(sample)[order],
        codes=codes[order],
        slices=[slice(start, stop) for start, stop in pairwise(bounds)],
    )
    medians = np.array(
        [compute_column_medians(rows.values[s], rows.weights[s]) for s in rows.slices]
    )
    origin = compute_column_medians(medians)
    medians = np.where(np.isnan(medians), origin, medians)
    scaling = _fit_column_scaling(rows, medians, origin)
    if not scaling.is_varying.any():
        raise RankDeficientError(f"All rows of {sample.name} are equal.")
    rows = rows._replace(values=scaling.standardize_rows(rows.values))
    medians = scaling.standardize_rows(medians)
    is_wide = sample.p >= min(sample.total_weight, _MIN_IMPUTED_COLUMNS)
    if is_wide and has_missing_cells(rows.values):
        rows = _impute_wide_rows(rows, medians)

    with ProgressBar("discriminant analysis") as progress:
        is_inlier = find_class_inliers(rows, medians, progress)
        if not equal_scatter:
            _search_large_classes(rows, medians, is_inlier, progress)
        inliers = rows._replace(weights=rows.weights * is_inlier)
        centers, pooled, scatters = _fit_normal_model(
            inliers, medians, equal_scatter, shrinkages, progress
        )
    return ClassFit(scaling, centers, pooled, scatters, is_inlier[order.argsort()])


def _fit_column_scaling(
    rows: ClassRows, medians: Floats, origin: Floats
) -> ColumnScaling:
    """Scale by the median nonzero absolute residual from the (g, p) class `medians`.

    A column that varies only between classes gets a fraction of its range.
    """
    magnitudes = np.abs(rows.values - medians[rows.codes])
    scales = find_nonzero_medians(magnitudes, rows.weights)
    ranges = np.ptp(medians, axis=0)
    scales = np.where(scales > 0, scales, SEPARATING_COLUMN_SCALE * ranges)
    is_varying = scales > 0
    return ColumnScaling(origin, is_varying, scales[is_varying])


def _impute_wide_rows(rows: ClassRows, medians: Floats) -> ClassRows:
    """Impute the residuals from the (g, q) `medians`, and restore their variances."""
    centers = medians[rows.codes]
    imputation = impute_missing_cells(
        Sample(rows.values - centers, weights=rows.weights)
    )
    residuals = imputation.rows * np.sqrt(1 + imputation.lost_variance_ratios)
    return rows._replace(values=centers + residuals)


def _search_large_classes(
    rows: ClassRows, medians: Floats, is_inlier: Booleans, progress: ProgressBar
) -> None:
    """Overwrite `is_inlier` for each class large enough to have its own shape."""
    min_weight = _MIN_SEPARATE_SEARCH_ROWS + 2 * rows.values.shape[1]
    for part, median in zip(rows.slices, medians, strict=True):
        weights = rows.weights[part]
        if weights.sum() >= min_weight:
            codes = np.zeros(len(weights), np.intp)
            single = ClassRows(
                rows.values[part], weights, codes, [slice(0, len(codes))]
            )
            is_inlier[part] = find_class_inliers(single, median[None], progress)


def _fit_normal_model(
    rows: ClassRows,
    medians: Floats,
    equal_scatter: bool,
    shrinkages: Floats,
    progress: ProgressBar,
) -> tuple[Floats, ShrunkScatter, Sequence[ShrunkScatter]]:
    """Return the (g, q) means and the covariances; by EM if cells are missing."""

    def fit_scatters(
        residuals: ClassResiduals,
    ) -> tuple[ShrunkScatter, list[ShrunkScatter]]:
        progress.advance()
        pooled = fit_pooled_scatter(residuals, shrinkages).scatter
        if equal_scatter:
            return pooled, [pooled]
        scatters = fit_class_scatters(residuals, rows.slices, pooled)
        return pooled, list(progress.track(scatters))

    completed = np.where(np.isnan(rows.values), medians[rows.codes], rows.values)
    residuals = subtract_class_means(rows, completed, medians)
    pooled, scatters = fit_scatters(residuals)
    if not has_missing_cells(rows.values):
        return residuals.centers, pooled, scatters

    missing_cells = MissingCells(rows, equal_scatter)
    for _ in range(_MAX_EM_STEP_COUNT):
        previous = completed
        completed, conditional_sums = missing_cells.impute_cells(
            rows, residuals.centers, scatters
        )
        residuals = subtract_class_means(rows, completed, medians, conditional_sums)
        pooled, scatters = fit_scatters(residuals)
        changes = (completed - previous)[rows.weights > 0] / pooled.scales
        if np.abs(changes).max() < CLASS_EM_TOL:
            break
    return residuals.centers, pooled, scatters
