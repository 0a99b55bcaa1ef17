"""What an estimated shape adds to the variance of the scores of skewed data.

A change D in the shape changes a sign s by ``(s (s'D s) - D s) / 2``. For symmetric
data that has the mean zero, and estimating the shape costs nothing. For skewed data it
does not. Here D is the empirical influence function of Tyler's equation, written in
the cosines between the units' scores. Ranks are treated as signs, weighted by their
squared norms. Arrays have a leading stack axis.
"""

import numpy as np
from numpy.typing import NDArray

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.grouping import average_by_code
from .._numerics.linalg import sum_squares, whiten_rows
from .._numerics.rows import compute_row_norms, iterate_chunks, normalize_rows
from .._tolerances import SCORE_TIE_RTOL, UNDERFLOW_GUARD
from .._types import Floats, Integers
from ..estimates.score_fit import fit_center_and_shape
from .score_influence import compute_influence_matrix
from .standardization import ScoredSample

# A variance ratio is a mean over pairs of units. This many estimate it well enough.
_MAX_UNIT_COUNT = 96
_MAX_KERNEL_ELEMENTS = 2**16
# Unlike the inverse that it approximates, a truncated Neumann series is bounded.
_NEUMANN_STEP_COUNT = 3
_MIN_VARIANCE_RATIO = 0.5  # sampling can overweight a small group


def compute_shape_kernel(
    scores: Floats,
    influence: Floats | None,
    sampling_fraction: float = 1.0,
    dtype: type[np.floating] = np.float64,
) -> NDArray[np.floating]:
    """Return K, (stack, N, N): the relative effect of unit l on the term of unit i.

    With the cosines C, the units' weights w and ``H[i, l] = w_l (p C[i, l]^2 - 1)``,
    the values ``Y[i, l] = s_i' D_l s_i`` solve ``Y = B + H Y``. The source B is H plus
    the effect of unit l on the other scores, which `influence` holds as Psi; pass None
    for a fixed center. Then ``K[l, i] = C[i, l] Y[i, l] / 2``.

    The units are this `sampling_fraction` of those that the shape was fitted to.
    """
    p = scores.shape[-1]
    norms = compute_row_norms(scores)[:, None]
    weights_per_norm = norms / (sum_squares(norms)[:, None, None] + UNDERFLOW_GUARD)
    # The direction of a score that is zero but for rounding would be arbitrary.
    is_nonzero = norms > SCORE_TIE_RTOL * norms.max(axis=-1, keepdims=True)
    directions = (normalize_rows(scores) * is_nonzero.mT).astype(dtype)
    cosines = directions @ directions.mT
    squared_cosines = cosines * cosines
    jacobian = (p * squared_cosines - 1) * (norms * weights_per_norm).astype(dtype)
    np.einsum("sii->si", jacobian)[:] *= sampling_fraction
    source = jacobian
    if influence is not None:
        shifts = (influence * (2 * p * weights_per_norm)).astype(dtype).mT
        source = source + cosines * (cosines @ shifts)
        source -= squared_cosines @ (cosines * shifts)
    kernel = source
    for _ in range(_NEUMANN_STEP_COUNT):
        kernel = source + jacobian @ kernel
    np.einsum("sii->si", cosines)[:] = 0
    kernel = kernel.mT * (cosines / 2)
    # Without its part that is linear in the cosine, a shift is not taken for skewness.
    squared_totals = np.maximum(np.vecdot(cosines, cosines), np.finfo(dtype).tiny)
    slopes = np.vecdot(kernel, cosines) / squared_totals
    return np.asarray(kernel - slopes[..., None] * cosines)


def _sample_systematically(keys: Floats) -> Integers:
    """Return the indices, (stack, m), of units evenly spaced in order of `keys`."""
    stack_size, unit_count = keys.shape
    if unit_count <= _MAX_UNIT_COUNT:
        return np.tile(np.arange(unit_count), (stack_size, 1))
    midpoints = (np.arange(_MAX_UNIT_COUNT) * 2 + 1) * unit_count
    return keys.argsort()[:, midpoints // (2 * _MAX_UNIT_COUNT)]


def _compute_added_variances(kernel: NDArray[np.floating], loadings: Floats) -> Floats:
    """Return the mean, over the units, of what the shape adds to a squared loading."""
    added = sum_squares(loadings + kernel @ loadings) - sum_squares(loadings)
    return np.asarray(added / loadings.shape[1])


def estimate_group_variance_ratios(
    scored: ScoredSample, loadings: Floats, options: SolverOptions
) -> Floats:
    """Return tr V with the shape's influence over tr V without it, for each sample.

    `loadings` has shape (stack, N, q). A cluster is located at the mean of its rows.
    """
    scores = scored.values
    # These keys depend on neither the order of the units nor the coordinates.
    units = _sample_systematically(compute_row_norms(scores @ (scores.mT @ loadings)))
    samples = np.arange(len(units))[:, None]
    subsample = scored._replace(
        values=scores[samples, units],
        rows=average_by_code(scored.rows, scored.row_units)[samples, units],
        row_units=None,
    )
    sampled_loadings = loadings[samples, units]
    stack_size, unit_count = units.shape
    added = np.empty(stack_size)
    for chunk in iterate_chunks(stack_size, unit_count**2, _MAX_KERNEL_ELEMENTS):
        part = subsample.take(chunk)
        kernel = compute_shape_kernel(
            whiten_rows(part.values, part.root),
            compute_influence_matrix(part, None, options),
            unit_count / scores.shape[1],
        )
        added[chunk] = _compute_added_variances(kernel, sampled_loadings[chunk])
    mean_variances = sum_squares(loadings) / scores.shape[1] + UNDERFLOW_GUARD
    return np.asarray(np.maximum(1 + added / mean_variances, _MIN_VARIANCE_RATIO))


def estimate_one_sample_variance_ratios(
    scored: ScoredSample, options: SolverOptions
) -> tuple[Floats, Floats]:
    """Return the inner sign test's variance ratios, and their errors under symmetry.

    `scored.center` is the null value, about which the shape was fitted. The signs are
    recomputed about the sample's own median, so that a shift is not taken for skewness.
    """
    assert scored.center is not None
    rows = whiten_rows(scored.rows - scored.center[:, None], scored.factor)
    signs = fit_center_and_shape(
        Sample(rows), "sign", None, IDENTITY_FACTOR, options, return_scores=True
    ).scores
    units = _sample_systematically(compute_row_norms(rows))
    signs = signs[np.arange(len(units))[:, None], units]
    stack_size, unit_count, _ = signs.shape
    ratios = np.empty(stack_size)
    standard_errors = np.empty(stack_size)
    for chunk in iterate_chunks(stack_size, unit_count**2, _MAX_KERNEL_ELEMENTS):
        kernel = compute_shape_kernel(signs[chunk], None, unit_count / rows.shape[1])
        ratios[chunk] = 1 + _compute_added_variances(
            kernel, np.ones((1, unit_count, 1))
        )
        variances = 2 * sum_squares(kernel + kernel.mT)
        standard_errors[chunk] = np.sqrt(variances) / unit_count
    return ratios, standard_errors
