"""A Newton-type correction to the step of a pairwise shape, at the cost of a row pass.

Over-relaxation is Newton's method with the Jacobian of a spherical distribution. A
sample's Jacobian differs from that by O(1/sqrt(n)), or by O(1) for skewed data, which
sets the rate of convergence. The difference is nearly a sum over single rows, its
Hoeffding projection. For large p, and with c the median of |z|², the pairs of row z
contribute like the vector

    y = g z,  g = 1 / sqrt(|z|² + c),

through ``y y'`` to the shape and through y to the location. A step with the shift d and
the shape update I + A changes y by a linear term and by ``q y``, where
``q = y'A y + g y'd``. The sums of ``q y y'`` and ``q y``, less their spherical means,
therefore predict the residual that the step leaves.

This is a heuristic, which affects only the number of passes.
"""

import numpy as np

from .._types import Floats
from .equations import DIFFERENCES, EstimatingEquation
from .kernels.workspace import KernelData, SumBuffers, Whitening
from .linalg import symmetrize_lower
from .medians import compute_upper_median
from .rows import MIN_CHUNK_ROWS, iterate_chunks
from .tyler import compute_scatter_residual

_MIN_PARTNERS_PER_COLUMN = 25
_MEDIAN_SUBSAMPLE_SIZE = 128
_MAX_CHUNK_ELEMENTS = 2**15
_MAX_RESIDUAL_NORM = 1.0  # for larger residuals, a linear prediction is unreliable


def should_correct_steps(
    equation: EstimatingEquation, p: int, partner_count: int
) -> bool:
    """Return True if the correction applies, and costs much less than a pass."""
    has_huber_weights = equation.floor > 0  # they are mostly constant
    return (
        equation.fit_shape
        and not has_huber_weights
        and partner_count >= _MIN_PARTNERS_PER_COLUMN * p
    )


def _predict_residuals(
    data: KernelData, whitening: Whitening, offset: float, shift: Floats, update: Floats
) -> tuple[Floats, Floats]:
    """Return the residuals of the location, (p,), and the shape, (p, p), after a step.

    The step has the (p,) `shift` d and the traceless (p, p) `update` A. `offset` is
    that of t weights, and adds to c.
    """
    p = len(shift)
    columns = data.columns[:, : data.n]
    center = whitening.center[0, :, None]
    inverse_factor = np.linalg.inv(whitening.factor.T).T
    subsample = columns[:, :: 1 + data.n // _MEDIAN_SUBSAMPLE_SIZE]
    z = inverse_factor @ (subsample - center)
    offset += float(compute_upper_median(np.einsum("ki,ki->i", z, z)))

    shape_sum = np.zeros((p, p))
    location_sum = np.zeros(p)
    weighted_sum = np.zeros(p)  # of g y
    moments = np.zeros(4)  # sums of g, g |y|², |y|² and |y|⁴
    for chunk in iterate_chunks(
        data.n, p, _MAX_CHUNK_ELEMENTS, min_items=MIN_CHUNK_ROWS
    ):
        y = inverse_factor @ (columns[:, chunk] - center)
        g = 1 / np.sqrt(np.einsum("ki,ki->i", y, y) + offset)
        y *= g
        q = np.einsum("ki,ki->i", update @ y, y) + g * (shift @ y)
        weights = np.ones(len(g))
        if data.row_weights.size:
            weights = data.row_weights[0, chunk]
        q *= weights
        shape_sum += (y * q) @ y.T
        weighted_sum += y @ (g * weights)
        location_sum += y @ q
        squared = 1 - offset * g * g
        moments += np.array([g, g * squared, squared, squared * squared]) @ weights

    g_sum, g_squared_sum, squared_sum, fourth_power_sum = moments
    location_sum -= g_squared_sum / p * shift
    product = np.outer(weighted_sum, shift)
    shape_sum -= (product + product.T) / 2
    shape_sum -= shape_sum.trace() / p * np.eye(p)
    shape_sum -= 2 * fourth_power_sum / (p * (p + 2)) * update
    # In few dimensions, the signs of a row's pairs are less like its own sign.
    attenuation = p / (p + 4)
    return (
        attenuation / g_sum * location_sum,
        attenuation * 2 * p / squared_sum * shape_sum,
    )


@np.errstate(all="ignore")
def add_predicted_residuals(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
) -> None:
    """Modify `sums` so that their step also removes its own predicted residual."""
    if not whitening.factor.diagonal().all():  # the driver reports a collapsed shape
        return
    p = len(data.columns)
    scores = sums.scores[:, : data.n]
    if equation.source == DIFFERENCES:
        scatter = symmetrize_lower(sums.scatter[:p, :p])
    elif data.row_weights.size:
        scatter = (scores * data.row_weights[:, : data.n]) @ scores.T
    else:
        scatter = scores @ scores.T
    residual = compute_scatter_residual(scatter)
    shift = np.zeros(p)
    if equation.fit_location:
        shift = (1 + 1 / p) * sums.location[:p] / sums.location[p]
    location_residual, shape_residual = _predict_residuals(
        data, whitening, equation.offset, shift, (1 + 2 / p) * residual / 2
    )
    if not np.linalg.norm(shape_residual) < _MAX_RESIDUAL_NORM:
        return
    # Even for spherical data, the relaxation 1 + 1/p leaves 1/p² of a location's error.
    location_residual += shift / (p * (p + 1))
    sums.location[:p] += sums.location[p] * location_residual
    root = np.eye(p) + shape_residual / 2
    if equation.source == DIFFERENCES:
        sums.scatter[:p, :p] = np.tril(root @ scatter @ root)
    else:
        scores[:] = root @ scores
