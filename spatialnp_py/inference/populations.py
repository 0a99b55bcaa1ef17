"""The distributions of errors from which studies are simulated."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._errors import RankDeficientError
from .._input.design import read_design
from .._input.options import SolverOptions, validate_choice
from .._input.sample import Sample
from .._input.size_checks import check_min_rows
from .._input.validation import IDENTITY_FACTOR, read_cholesky_factor, validate_vector
from .._numerics.grouping import average_by_code
from .._numerics.linalg import center_columns
from .._numerics.medians import compute_median_nonzero_norm, compute_medians
from .._numerics.rows import clip_row_norms, compute_row_norms
from .._types import Floats, Integers, LabelsLike, TableLike
from ..estimates.fallback import estimate_diagonal_scales
from ..estimates.registry import fit_spatial_median
from ..linear.hypothesis import build_location_hypothesis

_CENTERING_ELEMENTS = 20_000  # of the smoothed sample that locates a pilot's center


class EllipticalPopulation(NamedTuple):
    """A multivariate t distribution; normal for infinite `df`."""

    factor: Floats  # (p, p) Cholesky factor of the scatter, or (1, p) scales
    df: float

    def draw(self, rng: np.random.Generator, study_count: int, n: int) -> Floats:
        """Return errors of shape (study_count, n, p)."""
        rows = rng.standard_normal((study_count, n, self.factor.shape[1]))
        if self.df < math.inf:
            rows /= np.sqrt(rng.chisquare(self.df, (study_count, n, 1)) / self.df)
        return rows * self.factor if len(self.factor) == 1 else rows @ self.factor.T


class PilotPopulation(NamedTuple):
    """A smoothed bootstrap of pilot residuals, which keeps their skewness."""

    residuals: Floats  # (m, p)
    kernel_factor: Floats  # R, where R'R is the covariance of the smoothing noise
    scales: Floats  # (p,), a robust scale of each column

    @classmethod
    def from_residuals(cls, residuals: Floats) -> "PilotPopulation":
        """Smooth (m, p) `residuals`, and shrink them so that the variance is kept.

        The noise has the covariance of the clipped residuals, and half of Silverman's
        bandwidth for one column: enough to avoid ties, while it barely blurs a skewed
        density's mode. That for many columns would stay large for any pilot.
        """
        m = len(residuals)
        scales = estimate_diagonal_scales(residuals)
        scaled = residuals / scales
        clip_bound = 3 * compute_median_nonzero_norm(scaled)
        if not clip_bound:
            raise RankDeficientError("The pilot data in population are constant.")
        clipped = clip_row_norms(residuals, clip_bound, compute_row_norms(scaled))
        bandwidth = (4 / (3 * m)) ** (1 / 5) / 2
        kernel_factor = bandwidth * np.linalg.qr(clipped / m**0.5, mode="r")
        shrinkage = math.hypot(1, bandwidth)
        return cls(residuals / shrinkage, kernel_factor / shrinkage, scales)

    def draw(self, rng: np.random.Generator, study_count: int, n: int) -> Floats:
        """Return errors of shape (study_count, n, p)."""
        indices = rng.integers(len(self.residuals), size=(study_count, n))
        return self.smooth_rows(rng, indices)

    def smooth_rows(self, rng: np.random.Generator, indices: Integers) -> Floats:
        """Return the residuals with these `indices`, each plus its own noise."""
        noise = rng.standard_normal((*indices.shape, len(self.kernel_factor)))
        return np.asarray(self.residuals[indices] + noise @ self.kernel_factor)

    def center(self, score: str, rng: np.random.Generator) -> "PilotPopulation":
        """Move the location that `score` tests to zero; it varies with the skewness."""
        if score == "identity":
            return self._replace(residuals=center_columns(self.residuals))
        copy_count = max(_CENTERING_ELEMENTS // self.residuals.size, 1)
        rows = self.smooth_rows(rng, np.arange(len(self.residuals)).repeat(copy_count))
        if score == "rank":  # the Hodges-Lehmann estimate is the median of pair means
            rows = (rows + rng.permutation(rows)) / 2
        sample = Sample(rows / self.scales)
        median = fit_spatial_median(sample, IDENTITY_FACTOR, SolverOptions())
        return self._replace(residuals=self.residuals - median * self.scales)


def build_named_population(
    name: str, scatter: TableLike | None, variables: Sample
) -> EllipticalPopulation:
    t_match = re.fullmatch(r"t([1-9]\d*)", name)
    if t_match:
        df = float(t_match[1])
    else:
        validate_choice(
            "population", name, ("normal", "cauchy", "t3"), "another t, or pilot data"
        )
        df = math.inf if name == "normal" else 1.0
    if scatter is None:
        scatter = 1
    if count_dimensions(scatter) == 2:
        factor = read_cholesky_factor(scatter, variables, "scatter")
        return EllipticalPopulation(factor, df)
    variances = validate_vector(scatter, variables, "scatter", allow_scalar=True)
    if variances.min() <= 0:
        raise ValueError(f"scatter must be positive; got {variances.min():g}.")
    return EllipticalPopulation(np.sqrt(variances)[None], df)


def count_dimensions(values: TableLike) -> int:
    """Return `numpy.ndim` of `values`, which is 0 for a mapping."""
    return 0 if isinstance(values, Mapping) else np.ndim(values)


def _compute_trimmed_mean(rows: Floats) -> Floats:
    """Return column means without values over 4 median absolute deviations away.

    It is robust, and unlike the median it leaves no residual at exactly zero.
    """
    distances = np.abs(rows - compute_medians(rows.T))
    is_inlier = distances <= 4 * compute_medians(distances.T)
    return np.asarray((rows * is_inlier).sum(axis=0) / is_inlier.sum(axis=0))


def build_pilot_population(
    data: TableLike,
    groups: LabelsLike | None,
    blocks: LabelsLike | None,
    nan_policy: str,
) -> tuple[PilotPopulation, Sample]:
    """Return the residuals of `data` without group and block effects, and `data`."""
    design = read_design(data, groups=groups, blocks=blocks, nan_policy=nan_policy)
    sample = design.sample._replace(name="population")
    hypothesis = build_location_hypothesis(design)
    check_min_rows(sample, sample.n - design.residual_df + 3, "a pilot study")
    residuals = sample.values.copy()
    if hypothesis.blocks is not None:
        codes = hypothesis.blocks
        block_means = average_by_code(residuals, codes)
        residuals -= block_means[codes]
        residuals -= hypothesis.tested @ hypothesis.project(residuals)
    else:
        labels = np.zeros(sample.n) if design.groups is None else design.groups.codes
        for label in np.unique(labels):
            in_group = labels == label
            residuals[in_group] -= _compute_trimmed_mean(residuals[in_group])
    residuals *= (sample.n / design.residual_df) ** 0.5
    return PilotPopulation.from_residuals(residuals), sample
