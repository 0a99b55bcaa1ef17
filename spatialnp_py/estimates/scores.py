"""Spatial signs, symmetrised signs, ranks and signed ranks."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import document_shared_keywords
from .._input.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    LagCount,
    SolverOptions,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.size_checks import check_memory_limit, check_min_rows
from .._input.tables import read_sample
from .._input.validation import read_shape_factor
from .._numerics.linalg import whiten_rows
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.rows import iterate_chunks, normalize_rows
from .._report import AnnotatedArray
from .._types import AxisLabels, Center, Floats, Labelled, NanPolicy, Shape, Workers
from .fallback import fit_with_shape_fallback
from .location import fit_spatial_location
from .result import get_reported_shape
from .score_fit import (
    CENTERED_SCORES,
    fit_center_and_shape,
    rotate_to_symmetric_root,
    validate_score_center,
)

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_ELEMENT_COUNT = 2**17  # bounds the temporary arrays of pairwise differences


class Scores(AnnotatedArray):
    """An array of scores, with the centre and the scatter that standardised them."""

    @property
    def center(self) -> Labelled:
        """The centre; None for ranks and symmetrised signs, which need none."""
        center = self.attributes["center"]
        return None if center is None else self._to_sample().label_vector(center)

    @property
    def scatter(self) -> Labelled:
        """The matrix whose symmetric inverse root whitened the data."""
        return self._to_sample().label_matrix(self.attributes["scatter"])

    @property
    def index(self) -> "AxisLabels | None":
        """The row labels of a DataFrame input; otherwise None."""
        labels: AxisLabels | None = self.attributes["index"]
        return labels

    @property
    def columns(self) -> "AxisLabels | None":
        """The column labels of a DataFrame input; otherwise None."""
        labels: AxisLabels | None = self.attributes["columns"]
        return labels

    @property
    def n_lags(self) -> int | None:
        """The partners of each row on either side; None if every pair was used."""
        lag_count: int | None = self.attributes["n_lags"]
        return lag_count

    def to_frame(self) -> "pd.DataFrame":
        """Return the scores with the input's row and column labels."""
        import pandas as pd

        return pd.DataFrame(np.asarray(self), index=self.index, columns=self.columns)

    def _to_sample(self) -> Sample:
        return Sample(self, columns=self.columns)

    def __getitem__(self, key: Any) -> Any:
        # A subset is a plain array, because the labels would no longer match it.
        return np.asarray(self)[key]


def compute_labelled_scores(
    sample: Sample,
    score: str,
    center: Center,
    shape: Shape,
    options: SolverOptions,
    *,
    start_center: Floats | None = None,
    start_factor: Floats | None = None,
) -> Scores:
    """Standardise `sample`, and return the scores of ``V^(-1/2) (x_i - center)``.

    V is the shape, and its root is symmetric. The result is (n, p) or, for "symmsign",
    (n (n - 1) / 2, p).
    """
    has_row_per_pair = score == "symmsign"
    if has_row_per_pair:
        check_min_rows(sample, 2, "taking differences")
        check_memory_limit(
            (sample.n * (sample.n - 1) // 2, sample.p),
            "The signs of all pairs",
            'score_covariance(X, score="symmsign") and spatial_ranks(X) sum them '
            "without storing them.",
        )
    fixed_center = validate_score_center(score, center, sample)
    factor = read_shape_factor(shape, sample)

    # R takes these k-step centres from its location estimators, with their starts.
    uses_location_starts = score == "signrank" or (
        score == "sign" and factor is not None
    )
    if options.steps is not None and fixed_center is None and uses_location_starts:
        location_fit = fit_spatial_location(
            sample, score, factor, options, start=start_center
        )
        fixed_center = location_fit.location
        factor = location_fit.factor
    solution = fit_center_and_shape(
        sample,
        score,
        fixed_center,
        factor,
        options,
        return_scores=not has_row_per_pair,
        start_center=start_center,
        start_factor=start_factor,
    )

    if has_row_per_pair:
        scores = _compute_pairwise_signs(sample.values, solution.factor)
        row_labels = None
    else:
        scores = rotate_to_symmetric_root(solution.scores, solution.factor)
        row_labels = sample.index
    return Scores.from_array(
        scores,
        center=solution.location if score in CENTERED_SCORES else None,
        scatter=get_reported_shape(shape, sample, solution.factor),
        index=row_labels,
        columns=sample.columns,
        n_lags=resolve_score_lag_count(sample.values, options, score),
    )


def _compute_scores_with_fallback(
    sample: Sample, score: str, center: Center, shape: Shape, options: SolverOptions
) -> Scores:
    """Return `compute_labelled_scores`, with a diagonal shape if no other exists."""
    return fit_with_shape_fallback(
        partial(compute_labelled_scores, sample, score, center, options=options),
        sample,
        shape,
        validate_score_center(score, center, sample),
    )


def _compute_pairwise_signs(rows: Floats, factor: Floats) -> Floats:
    """Return the spatial signs of ``V^(-1/2) (x_i - x_j)`` for i < j, one in each row.

    V is ``factor @ factor.T``, and `rows` is (n, p). Subtracting before whitening
    keeps the difference of equal rows exactly zero.
    """
    n, p = rows.shape
    inverse_root = None
    if len(factor) > 1:
        inverse_root = rotate_to_symmetric_root(whiten_rows(np.eye(p), factor), factor)
    columns = rows.T.copy()  # NumPy is slow if the innermost axis is short
    signs = np.empty((n * (n - 1) // 2, p))
    offset = 0
    for chunk in iterate_chunks(n - 1, rows.size, _CHUNK_ELEMENT_COUNT):
        indices = np.arange(chunk.start, n)
        is_pair = indices[: chunk.stop - chunk.start, None] < indices
        differences = columns[:, chunk, None] - columns[:, None, chunk.start :]
        differences = differences.reshape(p, -1).compress(is_pair.ravel(), axis=1)
        if inverse_root is not None:
            differences = inverse_root.T @ differences
        pair_count = differences.shape[1]
        signs[offset : offset + pair_count] = normalize_rows(differences.T)
        offset += pair_count
    return signs


@document_shared_keywords
def spatial_signs(
    X: ArrayLike,
    *,
    center: Center = "estimate",
    shape: Shape = "estimate",
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> Scores:
    """Direction of each row from the centre, as a unit vector.

    A row at the centre has the sign zero. In R: ``spatial.signs``.

    Parameters
    ----------
    %(X)s
    %(center)s
    %(shape)s
    %(iteration)s
    %(common)s

    Returns
    -------
    Scores of shape (n_samples, n_features)

    Examples
    --------
    >>> spatial_signs([[3, 4], [0, -2]], center="origin", shape="identity").tolist()
    [[0.6..., 0.8], [0.0, -1.0]]
    """
    options = validate_solver_options(tol, max_iter, steps, workers)
    sample = read_sample(X, nan_policy=nan_policy)
    return _compute_scores_with_fallback(sample, "sign", center, shape, options)


@document_shared_keywords
def signed_ranks(
    X: ArrayLike,
    *,
    center: Center = "estimate",
    shape: Shape = "estimate",
    n_lags: LagCount = "auto",
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> Scores:
    """Rank of each row among the rows and their mirror images in the centre.

    The estimated centre is the Hodges-Lehmann estimate. In R: ``spatial.signrank``.

    Parameters
    ----------
    %(X)s
    %(center)s
    %(shape)s
    %(n_lags)s
    %(iteration)s
    %(common)s

    Returns
    -------
    Scores of shape (n_samples, n_features)

    Examples
    --------
    >>> signed_ranks([1, -2, 3, 4], center="origin").ravel().round(3).tolist()
    [0.125, -0.375, 0.625, 0.875]
    """
    options = validate_solver_options(tol, max_iter, steps, workers, n_lags=n_lags)
    sample = read_sample(X, nan_policy=nan_policy)
    return _compute_scores_with_fallback(sample, "signrank", center, shape, options)


@document_shared_keywords
def spatial_ranks(
    X: ArrayLike,
    *,
    shape: Shape = "estimate",
    n_lags: LagCount = "auto",
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> Scores:
    """Mean direction to each row from all n rows.

    Central rows have short ranks, and outlying ones have lengths near 1.
    In R: ``spatial.rank``.

    Parameters
    ----------
    %(X)s
    %(shape)s
    %(n_lags)s
    %(iteration)s
    %(common)s

    Returns
    -------
    Scores of shape (n_samples, n_features)

    Examples
    --------
    >>> spatial_ranks([10, 30, 20, 1000]).ravel().tolist()
    [-0.75, 0.25, -0.25, 0.75]
    """
    options = validate_solver_options(tol, max_iter, steps, workers, n_lags=n_lags)
    sample = read_sample(X, nan_policy=nan_policy)
    return _compute_scores_with_fallback(sample, "rank", "estimate", shape, options)


@document_shared_keywords
def symmetrized_signs(
    X: ArrayLike,
    *,
    shape: Shape = "estimate",
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> Scores:
    """Direction of the difference of each pair of rows.

    Pairs come in the order (0, 1), (0, 2), ..., (1, 2), ..., as in SciPy's
    ``pdist``. A result above 4 GiB raises ValueError. In R: ``spatial.symmsign``.

    Parameters
    ----------
    %(X)s
    %(shape)s
    %(iteration)s
    %(common)s

    Returns
    -------
    Scores of shape (n_samples * (n_samples - 1) / 2, n_features)

    Examples
    --------
    >>> symmetrized_signs([1, 3, 3]).ravel().tolist()
    [-1.0, -1.0, 0.0]
    """
    options = validate_solver_options(tol, max_iter, steps, workers)
    sample = read_sample(X, nan_policy=nan_policy)
    return _compute_scores_with_fallback(sample, "symmsign", "estimate", shape, options)
