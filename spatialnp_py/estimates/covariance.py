"""Covariance matrices of scores, and the normalisation of a scatter to a shape."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import document_shared_keywords, suggest_keywords
from .._input.options import (
    NORMALIZATIONS,
    SCORES,
    LagCount,
    SolverOptions,
    check_lags_applicable,
    validate_choice,
    validate_score,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.size_checks import check_min_rows, check_square_matrix_memory
from .._input.tables import read_sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.linalg import build_variance_range_error, symmetrize_lower
from .._numerics.pairing import resolve_score_lag_count
from .._report import AnnotatedArray
from .._tolerances import MAX_SQUARABLE_MAGNITUDE, MIN_SQUARABLE_MAGNITUDE
from .._types import Center, Floats, Labelled, NanPolicy, Normalize, Workers
from .columns import check_total_weight, scale_by_root_weights
from .score_fit import fit_center_and_shape, validate_score_center

_SIZE_NAMES = {"det": "determinant", "trace": "trace", "first": "first entry"}


def compute_score_covariance(
    sample: Sample, score: str, center: Floats | None, options: SolverOptions
) -> Floats:
    """Return the (p, p) mean outer product of the scores of the unwhitened rows.

    That is ``S'S / n`` for the (n, p) scores S. For "symmsign" the mean is over
    pairs of rows, which gives Kendall's matrix. A `center` of None is estimated;
    "identity" then divides by n - 1.
    """
    check_square_matrix_memory(sample.p)
    if score == "spearman":
        return _compute_spearman_matrix(sample, options)
    if score != "sign":
        check_min_rows(sample, 2, "a covariance")
        check_total_weight(sample, 2)
    if score == "symmsign":
        solution = fit_center_and_shape(
            sample, score, None, IDENTITY_FACTOR, options, return_score_scatter=True
        )
        return symmetrize_lower(solution.score_scatter)

    scores = fit_center_and_shape(
        sample, score, center, IDENTITY_FACTOR, options, return_scores=True
    ).scores
    divisor = sample.total_weight
    if score == "identity":
        magnitude = np.abs(scores).max()
        if (
            magnitude != 0
            and not MIN_SQUARABLE_MAGNITUDE < magnitude < MAX_SQUARABLE_MAGNITUDE
        ):
            raise build_variance_range_error(sample)
        if center is None:
            divisor -= 1
    scores = scale_by_root_weights(scores, sample.weights)
    covariance: Floats = scores.mT @ scores / divisor
    lag_count = resolve_score_lag_count(sample.values, options, score)
    if lag_count:
        return _correct_lag_bias(covariance, sample, score, lag_count, options)
    return covariance


def _compute_spearman_matrix(sample: Sample, options: SolverOptions) -> Floats:
    """Return the (p, p) mean of ``U(x_i - x_j) U(x_i - x_k)'`` over distinct i, j, k.

    U is the spatial sign. The rank covariance R also includes the terms with j = k,
    whose mean is Kendall's matrix K, so the result is
    ``(n² / (n - 1) R - K) / (n - 2)``.
    """
    check_min_rows(sample, 3, "Spearman's matrix")
    check_total_weight(sample, 3)
    n = sample.total_weight
    rank_covariance = compute_score_covariance(sample, "rank", None, options)
    kendall_matrix = compute_score_covariance(sample, "symmsign", None, options)
    return (n * n / (n - 1) * rank_covariance - kendall_matrix) / (n - 2)


def _correct_lag_bias(
    covariance: Floats,
    sample: Sample,
    score: str,
    lag_count: int,
    options: SolverOptions,
) -> Floats:
    """Remove from a (p, p) rank covariance the bias caused by using only some pairs.

    With m lags, a rank averages 2m of its n - 1 terms. As in sampling without
    replacement, the expectation of `covariance` is ``(1 - f) C + f T``, where C uses
    every pair, T is the mean outer product of a single term, and
    ``f = (n - 1 - 2m) / (2m (n - 2))``. This solves for C.
    """
    n = sample.n
    kendall_matrix = compute_score_covariance(sample, "symmsign", None, options)
    bias_fraction = (n - 1 - 2 * lag_count) / (2 * lag_count * (n - 2))
    term_covariance = kendall_matrix * (1 - 1 / n) ** 2
    if score == "signrank":
        # Assumes that sums of rows have the same sign covariance as differences.
        term_covariance /= 2
    correction = bias_fraction / (1 - bias_fraction) * (covariance - term_covariance)
    return covariance + correction


@document_shared_keywords
def score_covariance(
    X: ArrayLike,
    *,
    score: Literal[
        "sign", "symmsign", "rank", "signrank", "spearman", "identity"
    ] = "sign",
    center: Center = "estimate",
    weights: ArrayLike | None = None,
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> Labelled:
    """Covariance matrix of the scores of unwhitened data.

    For elliptical data it has the covariance's eigenvectors, but not its
    eigenvalues. It exists for any number of columns.

    Parameters
    ----------
    %(X)s
    score : str, default="sign"
        "sign", "symmsign" (Kendall's matrix), "rank", "signrank", "spearman", or
        "identity" (the sample covariance).
    %(center)s
    %(weights)s
    %(n_lags)s
    %(common)s

    Returns
    -------
    ndarray or DataFrame of shape (n_features, n_features)
        If pairs were left out, "n_lags" is in the array's `attributes`, or in the
        DataFrame's `attrs`.

    Notes
    -----
    In R: ``SCov``, ``SSCov``, ``RCov`` and ``SRCov``. Ranks are divided by n, as
    there. Koch, Winderbaum and Naito (2022) divide by n - 1, so their rank
    matrix is ``(n / (n - 1))**2`` times this one.

    Examples
    --------
    >>> score_covariance([[1, 0], [-1, 0], [0, 50], [0, -50]]).round(6).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    sample = read_sample(X, nan_policy=nan_policy, weights=weights)
    score_name = validate_score(score, (*SCORES, "spearman"))
    options = validate_solver_options(workers=workers, n_lags=n_lags)
    is_pairwise = score_name not in ("sign", "identity")
    check_lags_applicable(is_pairwise, options, 'a score such as "rank"')
    fixed_center = validate_score_center(score_name, center, sample)

    covariance = sample.label_matrix(
        compute_score_covariance(sample, score_name, fixed_center, options)
    )
    lag_count = resolve_score_lag_count(sample.values, options, score_name)
    if lag_count:
        if sample.columns is None:
            return AnnotatedArray.from_array(covariance, n_lags=lag_count)
        covariance.attrs["n_lags"] = lag_count
    return covariance


def normalize_scatter(
    matrix: Sample, normalize: str, target: float | None = None
) -> Floats:
    """Scale a (p, p) matrix so that its determinant, trace or first entry is `target`.

    By default `target` is p for the trace, and otherwise 1.
    """
    values = matrix.values
    p = len(values)
    if values.shape != (p, p):
        raise ValueError(f"M has shape {values.shape}, but it must be square.")
    if normalize == "det":
        sign, log_determinant = np.linalg.slogdet(values)
        divisor = sign * np.exp((log_determinant - np.log(target or 1)) / p)
    elif normalize == "trace":
        divisor = values.trace() / (target or p)
    else:
        divisor = values[0, 0] / (target or 1)
    if not divisor > 0:
        raise ValueError(
            f"M cannot be scaled by its {_SIZE_NAMES[normalize]}, which is not "
            "positive."
        )
    normalized: Floats = values / divisor
    return normalized


@suggest_keywords
def to_shape(M: ArrayLike, *, normalize: Normalize = "det") -> Labelled:
    """Remove the size from a scatter matrix.

    Parameters
    ----------
    M : array-like of shape (n_features, n_features)
    normalize : {"det", "trace", "first"}, default="det"
        Make the determinant 1, the trace n_features, or the first entry 1.

    Returns
    -------
    ndarray or DataFrame of shape (n_features, n_features)

    Examples
    --------
    >>> to_shape([[8, 0], [0, 2]], normalize="trace").tolist()
    [[1.6, 0.0], [0.0, 0.4]]
    """
    table = read_sample(M, name="M")
    normalization = validate_choice("normalize", normalize, NORMALIZATIONS)
    return table.label_rows(normalize_scatter(table, normalization), table.index)
