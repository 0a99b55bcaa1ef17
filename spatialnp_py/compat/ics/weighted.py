"""Scatters with a weight for each row, or for each pair of rows."""

import math
import sys

import numpy as np
from numpy.typing import ArrayLike

from ..._errors import InsufficientDataError, NoSolutionError
from ..._input.keywords import suggest_keywords
from ..._input.options import validate_bool, validate_float, validate_integer
from ..._input.sample import Sample
from ..._input.size_checks import (
    check_more_rows_than_columns,
    check_square_matrix_memory,
)
from ..._input.tables import align_complete_rows, read_numeric_table
from ..._input.validation import validate_vector
from ..._numerics.linalg import (
    center_columns,
    compute_covariance_factor,
    compute_gram_factor,
    whiten_preserving_ties,
    whiten_rows,
)
from ..._numerics.parallel import ProgressBar
from ..._numerics.rows import iterate_chunks
from ..._types import Floats
from ..arguments import (
    NaAction,
    match_arg,
    read_r_sample,
    validate_na_action,
)
from .scatters import ICSScatter

# NumPy's names for the types 1 to 9 of R's ``quantile``.
_QUANTILE_METHODS = (
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
)
_MIN_PAIR_CHUNK_ROWS = 16  # keeps the matrix products efficient for large n


def _read_rows_and_vector(
    x: ArrayLike, vector: ArrayLike, name: str, na_action: NaAction
) -> tuple[Sample, Floats]:
    """Read `x` and the argument `name`, which has one number for each row."""
    tables = [read_numeric_table(x, "x"), read_numeric_table(vector, name)]
    sample, vector_table = align_complete_rows(tables, validate_na_action(na_action))
    if vector_table.p != 1:
        raise ValueError(
            f"{name} must hold one number for each row of x; "
            f"got {vector_table.p} columns."
        )
    return sample, vector_table.values[:, 0]


@suggest_keywords
def scovq(
    x: ArrayLike,
    y: ArrayLike,
    q1: float = 0,
    q2: float = 0.5,
    pos: bool = True,
    type: int = 7,
    method: str = "unbiased",
    na_action: NaAction = "fail",
    check: bool = True,
) -> Floats:
    """The covariance of the rows of `x` that two quantiles of `y` select.

    With `pos`, those are the rows whose `y` is outside the closed interval between the
    `q1` and `q2` quantiles, and otherwise the rows inside it. R does the same, although
    its help page states the reverse. `type` is that of R's ``quantile``, and `method`
    is "unbiased" or "ML". The input is validated whatever the value of `check`.
    """
    sample, response = _read_rows_and_vector(x, y, "y", na_action)
    check_square_matrix_memory(sample.p)
    levels = [
        validate_float("q1", q1, 0, 1, include_lower=True),
        validate_float("q2", q2, 0, 1),
    ]
    if q1 >= q2:
        raise ValueError(f"q1 must be less than q2; got q1={q1} and q2={q2}.")
    if validate_integer("type", type, 1) > len(_QUANTILE_METHODS):
        raise ValueError(f"type must be an integer from 1 to 9; got {type}.")
    is_unbiased = match_arg(method, ("unbiased", "ML"), "method") == "unbiased"
    lower, upper = np.quantile(response, levels, method=_QUANTILE_METHODS[type - 1])  # type: ignore[call-overload]
    is_outside = (response < lower) | (response > upper)
    rows = sample.values[is_outside == validate_bool("pos", pos)]
    if len(rows) < 2:
        raise InsufficientDataError(
            f"q1={q1}, q2={q2} and pos={pos} select {len(rows)} row(s) of x, but a "
            "covariance needs at least 2."
        )
    centered = center_columns(rows)
    scatter: Floats = centered.T @ centered / (len(rows) - is_unbiased)
    return scatter


def ICS_scovq(x: ArrayLike, y: ArrayLike, **options: object) -> ICSScatter:
    """`scovq`, for `ICS`."""
    return ICSScatter(None, scovq(x, y, **options), "SCOVQ")  # type: ignore[arg-type]


@suggest_keywords
def cov4_wt(
    x: ArrayLike,
    wt: ArrayLike | None = None,
    location: ArrayLike = True,
    method: str = "ML",
    na_action: NaAction = "fail",
) -> Floats:
    """Weighted scatter of fourth moments: ``sum(w d^2 x x') / (p + 2)``.

    The weights w are `wt`, by default equal, scaled to sum to 1. The rows x are centred
    at `location`: True for the weighted mean, False for the origin, or a vector. d is
    the Mahalanobis distance in the metric of R's ``cov.wt`` with this `method`, "ML" or
    "unbiased".
    """
    if wt is None:
        sample = read_r_sample(x, na_action, "x")
        weights = np.ones(sample.n)
    else:
        sample, weights = _read_rows_and_vector(x, wt, "wt", na_action)
    is_unbiased = match_arg(method, ("ML", "unbiased"), "method") == "unbiased"
    positive_count = np.count_nonzero(weights > 0)
    if weights.min() < 0 or positive_count <= sample.p:
        raise ValueError(
            f"wt must have no negative entry and more than {sample.p} positive ones; "
            f"got a minimum of {weights.min():g} and {positive_count} positive entries."
        )
    weights = weights / weights.max()
    weights /= weights.sum()
    if not isinstance(location, bool | np.bool_):
        centered = sample.values - validate_vector(location, sample, "location")
    elif location:
        # Subtracting a row first makes a constant column exactly zero.
        centered = sample.values - sample.values[weights.argmax()]
        centered -= weights @ centered
    else:
        centered = sample.values
    weighted = centered * np.sqrt(weights)[:, None]
    whitened = whiten_rows(centered, compute_gram_factor(weighted, sample))
    squared_distances = np.vecdot(whitened, whitened)
    if is_unbiased:
        squared_distances *= 1 - weights @ weights
    weighted *= np.sqrt(squared_distances)[:, None]
    scatter: Floats = weighted.T @ weighted / (sample.p + 2)
    return scatter


def _sum_weighted_pairs(rows: Floats, beta: float) -> tuple[Floats, float]:
    """Return ``sum(w d d')`` (p, p) and ``sum(w)`` over the pairs of `rows` (n, p).

    d is the pair's difference and ``w = exp(-beta |d|^2 / 2)``. With W the matrix of
    weights, the first sum is ``rows' (diag(W 1) - W) rows``, which costs O(n^2 p).
    """
    from scipy.spatial.distance import cdist

    n, p = rows.shape
    total_weight = 0.0
    row_weights = np.zeros(n)
    cross_products = np.zeros((p, p))
    chunks = list(iterate_chunks(n, n, min_items=_MIN_PAIR_CHUNK_ROWS))
    with ProgressBar("Pairwise scatter", len(chunks)) as progress:
        for chunk in progress.track(chunks):
            later_rows = rows[chunk.start :]
            squared_distances = cdist(rows[chunk], later_rows, "sqeuclidean")
            weights = np.exp(-beta / 2 * squared_distances)
            weights[np.tril_indices(len(weights))] = 0  # count each pair once
            total_weight += weights.sum()
            # Equal rows add nothing, and their weight of 1 would cause cancellation.
            weights[squared_distances == 0] = 0
            row_weights[chunk] += weights.sum(axis=1)
            row_weights[chunk.start :] += weights.sum(axis=0)
            cross_products += rows[chunk].T @ (weights @ later_rows)
    squares = (rows.T * row_weights) @ rows
    return squares - cross_products - cross_products.T, total_weight


@suggest_keywords
def ICS_tcov(x: ArrayLike, beta: float = 2) -> ICSScatter:
    """The pairwise one-step M-estimate of R's package ICSClust, for `ICS`.

    It is the weighted mean of ``d d'`` over the differences d of rows, with weights
    ``exp(-beta r^2 / 2)``, where r is the Mahalanobis length of d (Caussinus and
    Ruiz-Gazen, 1993). Time grows with the square of the number of rows.
    """
    sample = read_r_sample(x, "fail", "x")
    beta = validate_float("beta", beta, 0, sys.float_info.max)
    check_more_rows_than_columns(sample, "a Mahalanobis distance")
    factor = compute_covariance_factor(sample)
    rows = whiten_preserving_ties(center_columns(sample.values), factor)
    products, total_weight = _sum_weighted_pairs(rows, beta)
    if not np.trace(products) > math.sqrt(sys.float_info.min):
        raise NoSolutionError(
            f"With beta={beta:g}, the weight of every pair of distinct rows of x "
            "underflows. Use a smaller beta."
        )
    scatter = factor @ (products / total_weight) @ factor.T
    return ICSScatter(None, (scatter + scatter.T) / 2, "TCOV")
