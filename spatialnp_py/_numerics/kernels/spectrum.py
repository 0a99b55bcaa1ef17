"""Maps between the eigenvalues of a covariance and those of the sign covariance.

For an elliptical distribution whose shape has eigenvalues λ, eigenvalue j of the sign
covariance is proportional to the integral over ln x of

    λ_j x / (1 + λ_j x) · Π_k (1 + λ_k x)^(-1/2)

(Dürre, Tyler and Vogel, 2016, Statistics & Probability Letters 111). Both sets of
eigenvalues are vectors that sum to 1.
"""

import math

import numpy as np

from ..._tolerances import (
    MIN_SIGN_EIGENVALUE,
    SIGN_EIGENVALUE_INVERSE_RTOL,
    SIGN_EIGENVALUE_TAIL_ATOL,
)
from ..._types import Floats
from .jit import kernel, register_jitable, register_jitable_for
from .vectors import fill_vector

# The trapezoid rule in ln x converges geometrically: this spacing is exact to rounding.
_LOG_SPACING = 0.25
_NODE_BATCH_SIZE = 64
_FIRST_NODES = np.exp(_LOG_SPACING * np.arange(_NODE_BATCH_SIZE) - 18)
_NODE_BATCH_RATIO = math.exp(_LOG_SPACING * _NODE_BATCH_SIZE)
# Before the first node the integrand is proportional to x: a geometric series.
_LOWER_TAIL_SUM = float(_FIRST_NODES[0]) / math.expm1(_LOG_SPACING)
_MAX_INVERSION_STEPS = 100


def convert_to_sign_eigenvalues(eigenvalues: Floats) -> Floats:
    """Return the eigenvalues of the sign covariance, given those of the shape."""
    sign_eigenvalues = np.empty(len(eigenvalues))
    eigenvalues = np.where(eigenvalues > MIN_SIGN_EIGENVALUE**2, eigenvalues, 0.0)
    _integrate_sign_eigenvalues(
        eigenvalues, np.empty(_NODE_BATCH_SIZE), sign_eigenvalues
    )
    return sign_eigenvalues


def convert_from_sign_eigenvalues(sign_eigenvalues: Floats) -> Floats:
    """Invert `convert_to_sign_eigenvalues`."""
    target = np.where(sign_eigenvalues > MIN_SIGN_EIGENVALUE, sign_eigenvalues, 0.0)
    eigenvalues = target.copy()
    _invert_sign_eigenvalues(
        target, np.empty(_NODE_BATCH_SIZE), np.empty(len(target)), eigenvalues
    )
    return eigenvalues


@register_jitable
def _normalize_sum(values: Floats) -> None:
    total = 0.0
    for value in values:
        total += value
    for j in range(len(values)):
        values[j] /= total


def _add_node_batch_in_numpy(
    eigenvalues: Floats, node_scale: float, weights: Floats, out: Floats
) -> None:
    scaled = np.outer(node_scale * eigenvalues, _FIRST_NODES)
    shifted = scaled + 1
    weights[:] = 1 / np.sqrt(shifted.prod(axis=0))
    out += scaled / shifted @ weights


@register_jitable_for(_add_node_batch_in_numpy, reorder_sums=True)
def _add_node_batch(
    eigenvalues: Floats, node_scale: float, weights: Floats, out: Floats
) -> None:
    """Add the integrands at ``node_scale * _FIRST_NODES`` to `out`.

    `weights` receives the product over k at each node.
    """
    fill_vector(weights, 1.0)
    for eigenvalue in eigenvalues:  # overflow gives the correct weight, zero
        for m in range(len(weights)):
            weights[m] *= eigenvalue * node_scale * _FIRST_NODES[m] + 1
    for m in range(len(weights)):
        weights[m] = 1 / math.sqrt(weights[m])
    for j, eigenvalue in enumerate(eigenvalues):
        integral = 0.0
        for m in range(len(weights)):
            scaled = eigenvalue * node_scale * _FIRST_NODES[m]
            integral += weights[m] * scaled / (scaled + 1)
        out[j] += integral


@kernel
def _integrate_sign_eigenvalues(
    eigenvalues: Floats, weights: Floats, out: Floats
) -> None:
    """Evaluate the module's integrals by the trapezoid rule; `weights` is scratch."""
    min_positive = 1.0
    for j, eigenvalue in enumerate(eigenvalues):
        out[j] = eigenvalue * _LOWER_TAIL_SUM
        if eigenvalue > 0:
            min_positive = min(min_positive, eigenvalue)
    node_scale = 1.0
    tail_estimate = 1.0
    while tail_estimate > SIGN_EIGENVALUE_TAIL_ATOL:
        _add_node_batch(eigenvalues, node_scale, weights, out)
        node_scale *= _NODE_BATCH_RATIO
        next_node = node_scale * _FIRST_NODES[0]
        tail_estimate = weights[-1] * min(next_node + 1, 1 / min_positive)
    _normalize_sum(out)


@kernel
def _invert_sign_eigenvalues(
    target: Floats, weights: Floats, scratch: Floats, eigenvalues: Floats
) -> None:
    """Update `eigenvalues` in place until their sign eigenvalues equal `target`.

    On a log scale the map's slopes lie between 1/2 and 1, so a step with exponent 4/3
    leaves at most a third of the error.
    """
    for _ in range(_MAX_INVERSION_STEPS):
        _integrate_sign_eigenvalues(eigenvalues, weights, scratch)
        error = 0.0
        for j in range(len(eigenvalues)):
            if eigenvalues[j] > 0:
                ratio = target[j] / scratch[j]
                eigenvalues[j] *= ratio ** (4 / 3)
                error = max(error, abs(ratio - 1))
        _normalize_sum(eigenvalues)
        if error < SIGN_EIGENVALUE_INVERSE_RTOL:
            break
