"""The fallback from inner to diagonal standardization, for tests and estimators."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from .._errors import NoSolutionError, RankDeficientError
from .._input.keywords import warn_at_caller
from .._input.sample import Sample
from .._numerics.linalg import compute_shape_matrix
from .._numerics.rows import normalize_rows, split_row_chunks
from .._types import Floats, Shape
from .columns import compute_column_medians, find_nonzero_medians

Fitted = TypeVar("Fitted")
StackIndex: TypeAlias = tuple[int, ...]  # () selects the whole stack

_DIAGONAL_STEP_COUNT = 3
_DEVIATION_CLIP_RATIO = 10
_DIAGONAL_DESCRIPTION = 'standardize="diagonal"'


def estimate_diagonal_scales(
    deviations: Floats, weights: Floats | None = None
) -> Floats:
    """Return column scales under which the columns' mean squared signs are about equal.

    `deviations` has shape (..., n, p) and the result (..., 1, p). From the mean
    absolute deviations v, take three of Tyler's (1987) steps on a diagonal shape:
    ``v_k^2 <- v_k^2 * p * mean_i U_k(d_i / v)^2``, where U is the spatial sign. A
    fixed number of steps is defined for any data. A column of zeros has scale 1.
    Frequency `weights`, (n,), apply to a single sample.
    """
    n, p = deviations.shape[-2:]
    magnitudes = np.abs(deviations)
    if weights is None:
        nonzero_counts = np.count_nonzero(magnitudes, axis=-2, keepdims=True)
        nonzero_medians = np.take_along_axis(
            np.sort(magnitudes, axis=-2), n - 1 - nonzero_counts // 2, axis=-2
        )
    else:
        nonzero_medians = find_nonzero_medians(magnitudes, weights)
    # Without clipping, one outlier would inflate its column's scale without bound.
    np.minimum(magnitudes, _DEVIATION_CLIP_RATIO * nonzero_medians, out=magnitudes)
    fractions = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    scales = fractions[None] @ magnitudes
    scales[scales == 0] = 1
    for _ in range(_DIAGONAL_STEP_COUNT):
        variances = np.zeros(scales.shape)
        for chunk in split_row_chunks(magnitudes):
            signs = normalize_rows(magnitudes[..., chunk, :] / scales)
            variances += fractions[None, chunk] @ signs**2
        scales *= np.sqrt(
            p * variances, where=variances > 0, out=np.ones(variances.shape)
        )
    return np.asarray(scales)


def fit_with_fallback(
    fit: Callable[[str], Fitted],
    method: str,
    name: str,
    *,
    errors: tuple[type[Exception], ...] = (NoSolutionError,),
    warn: bool = True,
    description: str = _DIAGONAL_DESCRIPTION,
) -> tuple[Fitted, str]:
    """Return ``fit(method)`` and the standardization method that was used.

    If `method` is "inner" and the fit raises one of `errors`, fall back to
    ``fit("diagonal")``. If `warn` is true, a warning gives the `name` of the data, the
    columns that the error identifies and the `description` of the fallback.

    Whether the inner fit exists does not depend on labels, signs or pairing, so the
    fallback does not change the level of a test.
    """
    try:
        return fit(method), method
    except errors as error:
        if method != "inner":
            raise
        diagnosis = getattr(error, "diagnosis", "")
        if isinstance(error, RankDeficientError) and not diagnosis:
            diagnosis = str(error)
    result = fit("diagonal")
    if warn:
        _warn_of_fallback(name, diagnosis, description)
    return result, "diagonal"


def fit_with_shape_fallback(
    fit: Callable[[Shape], Fitted], sample: Sample, shape: Shape, center: Floats | None
) -> Fitted:
    """Return ``fit(shape)``; if no estimated shape exists, use a diagonal matrix.

    Its scales are the tests', about `center` or the column medians.
    """

    def fit_standardized(method: str) -> Fitted:
        if method == "inner":
            return fit(shape)
        origin = center
        if origin is None:
            origin = compute_column_medians(sample.values, sample.weights)
        scales = estimate_diagonal_scales(sample.values - origin, sample.weights)
        return fit(compute_shape_matrix(np.diag(scales[0])))

    if not (isinstance(shape, str) and shape == "estimate"):
        return fit(shape)
    return fit_with_fallback(
        fit_standardized,
        "inner",
        sample.name,
        errors=(NoSolutionError, RankDeficientError),
        description="a diagonal shape",
    )[0]


def fit_stack_with_fallback(
    fit: Callable[[StackIndex, str], Fitted],
    stack_shape: tuple[int, ...],
    method: str,
    name: str,
) -> tuple[list[Fitted], str]:
    """Apply `fit_with_fallback` to a stack, with at most one warning.

    The list holds ``fit((), method)`` if the whole stack can be fitted at once, and
    otherwise ``fit(index, ...)`` for each sample.
    """
    if not stack_shape:
        result, used_method = fit_with_fallback(partial(fit, ()), method, name)
        return [result], used_method
    try:
        return [fit((), method)], method
    except NoSolutionError:
        if method != "inner":
            raise
    results = []
    fallback_count = 0
    for index in np.ndindex(stack_shape):
        result, used_method = fit_with_fallback(
            partial(fit, index), method, name, warn=False
        )
        results.append(result)
        if used_method != method:
            fallback_count += 1
    _warn_of_fallback(f"{fallback_count} of the {len(results)} samples")
    if fallback_count == len(results):
        return results, "diagonal"
    return results, "inner or diagonal"


def _warn_of_fallback(
    name: str, diagnosis: str = "", description: str = _DIAGONAL_DESCRIPTION
) -> None:
    sentences = [
        f"No solution exists for the inner standardization of {name}: too many points "
        "lie in or near a subspace, as happens with heavy ties or few rows.",
        diagnosis,
        f"Falling back to {description}, which is invariant to the columns' units but "
        "is not affine invariant.",
    ]
    warn_at_caller(" ".join(filter(None, sentences)))
