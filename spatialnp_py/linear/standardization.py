"""Outer, diagonal and inner standardization: selection and scores."""

from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.size_checks import check_more_rows_than_columns
from .._input.validation import IDENTITY_FACTOR
from .._numerics.linalg import (
    build_rank_deficient_error,
    center_columns,
    compute_gram_factor,
    sum_squares,
    whiten_rows,
)
from .._numerics.medians import compute_medians
from .._types import Floats, Integers
from ..estimates.fallback import StackIndex, estimate_diagonal_scales
from ..estimates.score_fit import fit_center_and_shape
from .column_scaling import scale_columns, shrink_dominant_directions

SCORE_NAMES = {
    "sign": "spatial sign",
    "symmsign": "symmetrized spatial sign",
    "rank": "spatial rank",
    "signrank": "spatial signed-rank",
}
# With fewer, estimating the shape reduces power unless the columns are correlated.
_MIN_ROWS_PER_COLUMN_FOR_INNER = 4
# With fewer, the second test of `select_second_standardization` whitens only partly.
_MIN_ROWS_PER_COLUMN_FOR_SECOND_INNER = 2
# With more columns, and twice as many as rows, scoring in the row space is faster.
_MAX_UNREDUCED_COLUMNS = 300


class Standardization(NamedTuple):
    """How the columns are weighted relative to each other."""

    method: str  # "inner", "diagonal", "outer" or, as a second test, "partial"
    is_wide: bool = False  # there are too few rows to estimate a shape

    @property
    def whitens(self) -> bool:
        """Whether the scores are whitened, so that the statistic is chi-squared."""
        return self.method not in ("diagonal", "partial") and not self.is_wide

    def __str__(self) -> str:
        if self.is_wide:
            return f"{self.method} standardization (wide data)"
        return f"{self.method} standardization"


def select_standardization(
    requested: str, p: int, n_rows: int, residual_df: int, chi_squared: bool = False
) -> Standardization:
    """Resolve the `standardize` argument for `n_rows` independent rows of `p` columns.

    With `chi_squared`, "auto" is inner wherever possible, because the chi-squared
    p-value needs whitened scores.
    """
    is_wide = residual_df < p and p > 1
    if requested == "outer":
        return Standardization("outer", is_wide)
    if p == 1:
        return Standardization("inner")
    if is_wide or requested == "diagonal":
        return Standardization("diagonal", is_wide)
    has_enough_rows = n_rows >= _MIN_ROWS_PER_COLUMN_FOR_INNER * p
    if requested == "inner" or chi_squared or has_enough_rows:
        return Standardization("inner")
    return Standardization("diagonal")


def select_second_standardization(
    p: int, n_rows: int, residual_df: int
) -> Standardization:
    """Return the standardization that "auto" combines with the diagonal one."""
    if n_rows >= _MIN_ROWS_PER_COLUMN_FOR_SECOND_INNER * p and residual_df >= p:
        return Standardization("inner")
    return Standardization("partial", is_wide=residual_df < p)


def select_from_stack(sample: Sample, index: StackIndex) -> Sample:
    """Return one sample of a stack, or the whole stack for the index ()."""
    if not index:
        return sample
    return Sample(sample.values[index], sample.format_name(*index))


class ScoredSample(NamedTuple):
    """Scores of standardized rows. Arrays have a stack axis, even for one sample."""

    score: str
    values: Floats  # (stack, n, p)
    root: Floats  # (stack, p, p): whitens `values`; (stack, 1, 1) if it only rescales
    whitened: bool
    # The scores are those of ``rows - center``, whitened by `factor`.
    rows: Floats = np.zeros(0)
    center: Floats | None = None  # (stack or 1, p): the null value, or else the fit
    factor: Floats = IDENTITY_FACTOR
    # If given, `values` holds the mean scores of the rows with each of these codes.
    row_units: Integers | None = None
    # If given, the arrays are in a basis of the row space of this many columns.
    column_count: int | None = None

    @property
    def p(self) -> int:
        """The number of columns of the data."""
        return self.column_count or int(self.values.shape[-1])

    @property
    def row_count(self) -> int:
        """The number of rows behind the scores."""
        if self.row_units is None:
            return int(self.values.shape[1])
        return len(self.row_units)

    @property
    def has_inner_shape(self) -> bool:
        """Whether the rows were whitened by a shape that was fitted to them."""
        return int(self.factor.shape[-1]) > 1

    @property
    def is_classical(self) -> bool:
        """Whether the statistic is that of Hotelling's test or of MANOVA."""
        return self.score == "identity" and self.whitened

    def take(self, samples: Integers | slice) -> "ScoredSample":
        """Return some samples of the stack."""
        if len(self.values) == 1:
            return self
        rows = self.rows if self.rows.ndim < 3 else self.rows[samples]
        factor = self.factor if self.factor.ndim < 3 else self.factor[samples]
        center = self.center
        if center is not None and len(center) > 1:
            center = center[samples]
        return self._replace(
            values=self.values[samples],
            root=self.root[samples],
            rows=rows,
            center=center,
            factor=factor,
        )

    def attach_source_rows(
        self, rows: Floats, center: Floats | None, factor: Floats
    ) -> "ScoredSample":
        """Return a copy that records the rows, center and factor behind the scores."""
        if center is not None:
            center = np.atleast_2d(center)
        rows = rows.reshape(self.values.shape)
        return self._replace(rows=rows, center=center, factor=factor)

    def compute_unit_scores(self) -> Floats:
        """Return scores S with S'S = I, or with tr S'S = p if they are not whitened.

        Every statistic is a sum of squares of these. The shape is
        (stack, n, min(n, p)): wide scores are expressed in a basis of their row space.
        """
        scores = whiten_rows(self.values, self.root)
        if scores.shape[-1] > scores.shape[-2]:
            return np.asarray(np.linalg.qr(scores.mT, mode="r")).mT
        return scores


def build_scored_sample(
    score: str, scores: Floats, sample: Sample, standardization: Standardization
) -> ScoredSample:
    """Combine the (..., n, p) `scores` of `sample` with the factor that whitens them.

    Raises RankDeficientError, which names the column, if that factor is singular.
    """
    whitened = standardization.whitens or score == "identity"
    if score == "identity" or (whitened and standardization.method == "outer"):
        root = compute_gram_factor(scores, sample)
    else:  # inner scores are already spherical, and the others are only rescaled
        traces = sum_squares(scores)
        if not traces.all():
            stack_index = int(traces.argmin())
            raise build_rank_deficient_error(sample, 0, stack_index, is_constant=True)
        root = np.sqrt(traces / sample.p)[..., None, None]
    if scores.ndim == 2:
        scores = scores[None]
        root = root[None]
    return ScoredSample(score, scores, root, whitened)


def standardize_diagonally(sample: Sample, center: Floats | None) -> Sample:
    """Subtract `center`, or the column medians, and divide by the diagonal scales."""
    if center is None:
        center = compute_medians(sample.values.mT)[..., None, :]
    rows = sample.values - center
    rows /= estimate_diagonal_scales(rows)
    return sample.replace_values(rows)


def standardize_without_shape(
    rows: Floats,
    standardization: Standardization,
    center: Floats | None,
    units: Integers | None = None,
) -> Floats:
    """Apply a test's diagonal or partial standardization to (..., n, p) `rows`.

    If `center` is given, it must already have been subtracted. `units` holds the code
    of each row's cluster or block.
    """
    if center is None:
        rows = rows - compute_medians(rows.mT)[..., None, :]
    rows = scale_columns(rows, units, recenter=center is None)
    if standardization.method == "partial":
        return shrink_dominant_directions(rows)
    return rows


def reduce_to_row_space(sample: Sample, center: Floats | None) -> Sample:
    """Express wide rows in n coordinates, about `center` or else the column medians."""
    from .._numerics.row_space import compute_row_space_coordinates

    if center is None:
        center = compute_medians(sample.values.mT)[..., None, :]
    stack = (sample.values - center).reshape(-1, sample.n, sample.p)
    coordinates = [compute_row_space_coordinates(rows) for rows in stack]
    shape = (*sample.values.shape[:-1], sample.n)
    return Sample(np.reshape(coordinates, shape), sample.name)


def compute_standardized_scores(
    sample: Sample,
    score: str,
    standardization: Standardization,
    center: Floats | None,
    solver_options: SolverOptions,
) -> ScoredSample:
    """Standardize and score the rows about `center`; if it is None, to mean zero."""
    if standardization.whitens:
        check_more_rows_than_columns(sample, "this test")
    if score == "identity":
        if center is None:
            scores = center_columns(sample.values)
        else:
            scores = sample.values - center
        return build_scored_sample(score, scores, sample, standardization)
    if standardization.method in ("diagonal", "partial"):
        rows = sample.values if center is None else sample.values - center
        rows = standardize_without_shape(rows, standardization, center)
        sample = sample.replace_values(rows)
        if center is not None:
            center = 0 * center  # it has been subtracted
    fixed_factor = None if standardization.method == "inner" else IDENTITY_FACTOR
    fitted = sample
    if sample.p > max(2 * sample.n, _MAX_UNREDUCED_COLUMNS) and sample.n > 1:
        fitted = reduce_to_row_space(sample, center)
        center = None if center is None else np.zeros(sample.n)
    fit = fit_center_and_shape(
        fitted, score, center, fixed_factor, solver_options, return_scores=True
    )
    scores = fit.scores
    is_about_median = center is None and score == "sign"
    if is_about_median:  # if rows coincide with it, the signs do not sum to zero
        scores -= (np.full(sample.n, 1 / sample.n) @ scores)[..., None, :]
    scored = build_scored_sample(score, scores, sample, standardization)
    if is_about_median and sample.p == 1 and sample.n % 2:
        # As in R, the median's own row counts in the variance, although its sign is 0.
        scored.root[:] /= np.sqrt(1 - 1 / sample.n)
    scored = scored._replace(column_count=sample.p)
    return scored.attach_source_rows(fitted.values, fit.location, fit.factor)
