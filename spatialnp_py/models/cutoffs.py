"""Outlier cutoffs that adapt to the tails of the data.

Each normal cutoff is raised until the posterior probability that the population is not
normal, and that a clean row exceeds the cutoff, is at most the requested rate. For
light tails, the score cutoff is instead lowered to an order statistic, and for sparse
discrete data both are raised to one.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from .._tolerances import EQUAL_NORMS_VARIANCE_ATOL
from .._types import Booleans, Floats
from ..estimates.columns import has_missing_cells
from .distances import SCORE_COLUMN, ReferenceFit, compute_cutoff_ratios
from .forward_search import (
    ADMISSION_PROBABILITY,
    MAX_EXCLUDED_FRACTION,
    InlierFit,
    compute_column_scales,
    drop_tied_columns,
)
from .tail_posterior import TailMixture, compute_skewness_log_ratio, fit_tail_mixtures

_HEAVY_TAIL_TEST_LEVEL = 0.1
_LIGHT_TAIL_TEST_LEVEL = 0.01
_SKEWNESS_TEST_LEVEL = 0.05
_MAX_COMMON_LEVEL = 4.5  # so counts up to 4 are common
_ORTHOGONAL_NORMAL_DF = 1000  # squared orthogonal distances of normal rows are near χ²


class HeavyTail(NamedTuple):
    """The posterior of each distance that is not mostly zero, by its column."""

    mixtures: dict[int, TailMixture]

    def adjust_cutoffs(self, cutoffs: Floats, tail_probability: float) -> Floats:
        """Raise the (2,) normal `cutoffs`, where a heavy tail is probable."""
        cutoffs = cutoffs.copy()
        for column, mixture in self.mixtures.items():
            cutoffs[column] = mixture.raise_cutoff(cutoffs[column], tail_probability)
        return cutoffs


class LightTail(NamedTuple):
    """The score distances of inliers whose tails are lighter than normal ones."""

    sorted_distances: Floats  # (m,)

    def adjust_cutoffs(self, cutoffs: Floats, tail_probability: float) -> Floats:
        """Lower the score cutoff to the distribution-free prediction limit, if any.

        A new row exceeds the r-th of m distances with probability 1 - r / (m + 1).
        """
        count = len(self.sorted_distances)
        rank = math.ceil((1 - tail_probability) * (count + 1))
        if rank > count:
            return cutoffs
        return np.minimum(cutoffs, [self.sorted_distances[rank - 1], np.inf])


class SparseTail(NamedTuple):
    """The distances of sparse discrete rows, which follow no continuous model."""

    distances: Floats  # (m, 2)

    def adjust_cutoffs(self, cutoffs: Floats, tail_probability: float) -> Floats:
        """Raise the (2,) normal `cutoffs` to the empirical quantiles."""
        limits = np.quantile(self.distances, 1 - tail_probability, 0, method="higher")
        return np.asarray(np.maximum(cutoffs, limits))


Tail: TypeAlias = HeavyTail | LightTail | SparseTail


def find_common_sparse_rows(rows: Floats) -> Booleans | None:
    """Return an (n,) mask of the rows at common levels; None unless they are sparse.

    The (n, p) rows are sparse if every column is mostly one value, as for rare counts.
    Any other level then appears distant. As a heuristic, a column is discrete if its
    median nonzero deviation recurs, and its levels are common up to `_MAX_COMMON_LEVEL`
    times that deviation.
    """
    if has_missing_cells(rows) or drop_tied_columns(rows).size:
        return None
    deviations = np.abs(rows - np.median(rows, axis=0)) / compute_column_scales(rows)
    is_discrete = np.count_nonzero(np.isclose(deviations, 1), axis=0) > 1
    return np.asarray((deviations <= is_discrete * _MAX_COMMON_LEVEL).all(axis=1))


def fit_tail(
    inliers: InlierFit, reference: ReferenceFit, distances: Floats
) -> Tail | None:
    """Return the fit to the (n, 2) `distances` from `reference`; None if most are 0."""
    is_light = _compute_kurtosis_pvalue(inliers.scores) > 1 - _LIGHT_TAIL_TEST_LEVEL
    if is_light and not reference.has_orthogonal_distance:
        return LightTail(np.sort(distances[inliers.is_inlier, SCORE_COLUMN]))
    columns = np.flatnonzero(np.median(distances, axis=0) > 0)
    if len(columns) == 0:
        return None

    # Outliers that the search admitted would make normal rows appear skewed.
    ratios = compute_cutoff_ratios(
        inliers.reference.held_out_distances,
        inliers.reference.compute_cutoffs(ADMISSION_PROBABILITY),
    )
    skewness_log_ratio = compute_skewness_log_ratio(
        inliers.scores[ratios <= 1], inliers.reference.subspace.axes
    )
    # Held-out score distances of normal rows follow Hotelling's F.
    residual_df = len(reference.held_out_distances) - reference.subspace.dimension
    normal_dfs = np.array([max(residual_df, 3), _ORTHOGONAL_NORMAL_DF])
    mixtures = fit_tail_mixtures(
        distances[:, columns],
        reference.estimate_degrees_of_freedom()[columns],
        normal_dfs[columns],
        skewness_log_ratio,
    )
    return HeavyTail(dict(zip(columns.tolist(), mixtures, strict=True)))


def has_subpopulations(scores: Floats, n: int) -> bool:
    """Return True if the rows that the search excluded are part of the population.

    They are if they exceed a quarter of the `n` rows, and the inliers, whose
    standardised `scores` are (m, k), are still skewed and heavy-tailed.
    """
    return (
        len(scores) < (1 - MAX_EXCLUDED_FRACTION) * n
        and _compute_skewness_pvalue(scores) < _SKEWNESS_TEST_LEVEL
        and _compute_kurtosis_pvalue(scores) < _HEAVY_TAIL_TEST_LEVEL
    )


def _compute_kurtosis_pvalue(scores: Floats) -> float:
    """Return the one-sided p-value of Mardia's kurtosis, ``mean(|z|⁴)``.

    The rows z of `scores`, (n, k), have zero mean and identity sample covariance. The
    normal approximation uses the exact mean and variance (Mardia 1974).
    """
    n, k = scores.shape
    if k == 0 or n <= max(k + 1, 3):
        return 0.5
    squared_norms = (scores**2).sum(axis=1)
    squared_norms *= k / squared_norms.mean()
    mean = k * (k + 2) * (n - 1) / (n + 1)
    variance = 8 * k * (k + 2) * (n - 3) * (n - k - 1) * (n - k + 1)
    deviation = (variance / ((n + 3) * (n + 5))) ** 0.5 / (n + 1)
    return float(special.ndtr((mean - np.mean(squared_norms**2)) / deviation))


def _compute_skewness_pvalue(scores: Floats) -> float:
    """Return the p-value of the skewness ``Σ |z|² z`` of Móri, Rohatgi and Székely.

    The rows z of `scores`, (n, k), have zero mean, so the sum equals ``Σ w z`` with
    ``w = |z|² - c``. For elliptical data ``k |Σ w z|² / Σ w² |z|²`` is about χ²(k),
    where c minimises the denominator.
    """
    k = scores.shape[1]
    if k == 0:
        return 1.0
    squared_norms = (scores**2).sum(axis=1)
    weights = squared_norms - np.average(squared_norms, weights=squared_norms)
    variance = weights**2 @ squared_norms
    if variance <= EQUAL_NORMS_VARIANCE_ATOL:
        return 1.0
    return float(special.chdtrc(k, k * np.sum((weights @ scores) ** 2) / variance))
