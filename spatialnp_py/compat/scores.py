"""Scores, with the attributes "center" and "shape".

Further keywords are passed to the estimator: `init`, `steps`, `eps`, `maxiter`,
and `location` and `fixed_loc` for signs.
"""

from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import build_unknown_keyword_error
from .._input.options import validate_bool
from .._input.sample import Sample
from .._numerics.linalg import compute_covariance_factor
from .._tolerances import R_DEFAULT_EPS
from .._types import Floats
from ..estimates.scores import compute_labelled_scores
from .arguments import (
    NaAction,
    ValueOrFunction,
    build_solver_options,
    evaluate_vector_argument,
    read_r_sample,
    read_start_factor,
    resolve_center_and_start,
    translate_estimate_flag,
)
from .results import RArray, build_r_array


def _compute_r_scores(
    sample: Sample,
    score: str,
    center: ArrayLike,
    shape: ArrayLike,
    *,
    init: ValueOrFunction = None,
    location: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 500,
    **unknown_keywords: object,
) -> RArray:
    """Return the scores, with the centre and shape used as attributes."""
    for keyword in unknown_keywords:
        known = (
            "center",
            "shape",
            "na_action",
            *(_compute_r_scores.__kwdefaults__ or ()),
        )
        raise build_unknown_keyword_error("The score function", keyword, known)
    # `init` initialises the estimator that R would call: a location or a shape.
    if center is True and (
        score == "signrank" or (score == "sign" and shape is not True)
    ):
        location = init
        init = None
    scores = compute_labelled_scores(
        sample,
        score,
        translate_estimate_flag(center, "origin"),
        translate_estimate_flag(shape, "identity"),
        build_solver_options(steps, eps, maxiter),
        start_center=evaluate_vector_argument(location, sample, "location"),
        start_factor=read_start_factor(init, sample),
    )
    fit = scores.attributes
    return build_r_array(scores, center=fit["center"], shape=fit["scatter"])


def spatial_signs(
    X: ArrayLike,
    center: ArrayLike = True,
    shape: ArrayLike = True,
    na_action: NaAction = "fail",
    **options: Any,
) -> RArray:
    """Spatial signs. `center` and `shape` are True, False, or the value to use."""
    sample = read_r_sample(X, na_action)
    fixed_loc = validate_bool("fixed_loc", options.pop("fixed_loc", False))
    if fixed_loc and center is True:
        location = options.pop("location", None)
        fixed_center, _ = resolve_center_and_start(True, location, sample)
        assert fixed_center is not None
        center = fixed_center
    return _compute_r_scores(sample, "sign", center, shape, **options)


def spatial_signrank(
    X: ArrayLike,
    center: ArrayLike = True,
    shape: ArrayLike = True,
    na_action: NaAction = "fail",
    **options: Any,
) -> RArray:
    """Spatial signed ranks about `center`."""
    return _compute_r_scores(
        read_r_sample(X, na_action), "signrank", center, shape, **options
    )


def spatial_rank(
    X: ArrayLike, shape: ArrayLike = True, na_action: NaAction = "fail", **options: Any
) -> RArray:
    """Spatial ranks; a plain vector for one column."""
    options.pop("center", None)  # scripts often pass one, and ranks do not depend on it
    ranks = _compute_r_scores(
        read_r_sample(X, na_action), "rank", True, shape, **options
    )
    if ranks.shape[1] == 1:
        return build_r_array(ranks[:, 0], **ranks.attributes)
    return ranks


def spatial_symmsign(
    X: ArrayLike, shape: ArrayLike = True, na_action: NaAction = "fail", **options: Any
) -> RArray:
    """Signs of the differences of all pairs of rows."""
    sample = read_r_sample(X, na_action)
    if shape is True and options.get("steps", inf) != inf and sample.n > sample.p + 1:
        # Raises for a collinear column, which would otherwise be reported for `init`.
        compute_covariance_factor(sample)
        options.setdefault("init", _compute_difference_covariance(sample.values))
    return _compute_r_scores(sample, "symmsign", True, shape, **options)


def _compute_difference_covariance(values: Floats) -> Floats:
    """Return R's initial shape (p, p): the covariance of the differences of rows.

    With d = x[i] - x[j] over the N = n (n - 1) / 2 pairs i < j, the result is
    ``sum(d d') - sum(d) sum(d)' / N``, which is that covariance up to a factor.
    """
    n = len(values)
    centered = values - values.mean(axis=0)
    difference_sum = (n - 1 - 2 * np.arange(n)) @ centered
    pair_count = n * (n - 1) / 2
    mean_term = np.outer(difference_sum, difference_sum) / pair_count
    covariance: Floats = n * centered.T @ centered - mean_term
    return covariance
