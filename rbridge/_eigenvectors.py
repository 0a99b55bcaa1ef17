"""Alignment of the parts of an eigendecomposition that the data do not determine.

Those are the basis of an eigenspace whose eigenvalues tie, and the sign of an
eigenvector that no convention fixes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes

from rbridge._fields import Fields
from spatialnp_py._types import Floats, Integers

# An eigenvector's error is that of the matrix divided by the distance to the next
# eigenvalue. Below this distance, relative to the largest eigenvalue, a rounding error
# of 1e-13 exceeds the eigenvectors' tolerance of 1e-7.
_TIED_EIGENVALUE_RTOL = 1e-6
# A skewness below this many standard deviations has the sign of its rounding error.
_ZERO_SKEWNESS_RTOL = 1e-9


@dataclass(frozen=True, kw_only=True)
class EigenFields:
    """The names of the fields that hold a function's eigendecomposition."""

    values: str  # shape (p,), in decreasing order
    vectors: str  # shape (p, p)
    scores: str  # shape (n, p)
    skewness: str = ""  # shape (p,)
    #: Whether `vectors` is an unmixing matrix: one vector in each row, with its sign
    #: fixed by the skewness of its scores. Otherwise they are columns of any sign.
    is_unmixing: bool = True


def align_eigenvectors(
    names: EigenFields, expected: Fields, actual: Fields, rtol: float
) -> Fields:
    """Return `actual` in the basis of `expected`, wherever that is undetermined.

    The fields are unchanged if some are missing, or their shapes differ.
    """
    keys = (names.values, names.vectors, names.scores)
    if not all(_have_same_shape(expected, actual, key) for key in keys):
        return actual
    expected_scores = np.asarray(expected[names.scores], float)
    actual_scores = np.asarray(actual[names.scores], float)
    eigenvalues = _get_eigenvalues(names, expected)
    checked_arrays = (expected_scores, actual_scores, eigenvalues)
    if expected_scores.ndim != 2 or not all(map(_is_finite, checked_arrays)):
        return actual

    vectors = np.asarray(actual[names.vectors], float)
    if names.is_unmixing:
        vectors = vectors.T
    # Rows of norm 1 are not orthonormal in the metric of the first scatter.
    is_orthonormal = not (names.is_unmixing and _has_unit_columns(vectors))
    tie_distance = max(rtol, _TIED_EIGENVALUE_RTOL) * np.abs(eigenvalues).max()
    is_determined = _find_determined_signs(names, expected_scores)
    transform = np.eye(len(eigenvalues))
    for indices in _group_tied_eigenvalues(eigenvalues, tie_distance):
        if len(indices) > 1 or not is_determined[indices[0]]:
            is_determined[indices] = False
            transform[np.ix_(indices, indices)] = _fit_change_of_basis(
                actual_scores[:, indices], expected_scores[:, indices], is_orthonormal
            )

    aligned = dict(actual)
    aligned[names.scores] = actual_scores @ transform
    vectors = vectors @ transform
    aligned[names.vectors] = vectors.T if names.is_unmixing else vectors
    if _have_same_shape(expected, actual, names.skewness):
        aligned[names.skewness] = np.where(
            is_determined, actual[names.skewness], expected[names.skewness]
        )
    is_singular = eigenvalues[-1] <= _TIED_EIGENVALUE_RTOL**2 * eigenvalues[0]
    if is_singular and expected.get("StandardizegKurt"):
        # The kurtoses were divided by their geometric mean, which is rounding error.
        # The scatters and the unmixing matrix, which are compared, determine them.
        aligned[names.values] = expected[names.values]
    return aligned


def _have_same_shape(expected: Fields, actual: Fields, key: str) -> bool:
    if key not in expected or key not in actual:
        return False
    return np.shape(expected[key]) == np.shape(actual[key])


def _is_finite(array: Floats) -> bool:
    return bool(np.isfinite(array).all())


def _has_unit_columns(vectors: Floats) -> bool:
    return np.allclose(np.linalg.norm(vectors, axis=0), 1)


def _get_eigenvalues(names: EigenFields, fields: Fields) -> Floats:
    """Return w' S2 w / w' S1 w for each row w, if R stored the scatters S1 and S2."""
    if "S1" not in fields or "S2" not in fields:
        return np.asarray(fields[names.values], float)
    unmixing = np.asarray(fields[names.vectors], float)
    first = np.diag(unmixing @ fields["S1"] @ unmixing.T)
    second = np.diag(unmixing @ fields["S2"] @ unmixing.T)
    eigenvalues: Floats = second / first
    return eigenvalues


def _group_tied_eigenvalues(eigenvalues: Floats, distance: float) -> list[Integers]:
    """Split the indices wherever adjacent eigenvalues differ by over `distance`."""
    starts = np.flatnonzero(np.abs(np.diff(eigenvalues)) > distance) + 1
    return np.split(np.arange(len(eigenvalues)), starts)


def _find_determined_signs(names: EigenFields, scores: Floats) -> NDArray[np.bool_]:
    """Return the mask of the columns of `scores` (n, p) whose sign is determined."""
    if not names.is_unmixing:
        return np.zeros(scores.shape[1], dtype=bool)
    skewness = scores.mean(axis=0) - np.median(scores, axis=0)
    return np.asarray(np.abs(skewness) > _ZERO_SKEWNESS_RTOL * scores.std(axis=0))


def _fit_change_of_basis(
    actual: Floats, expected: Floats, is_orthonormal: bool
) -> Floats:
    """Return the A (k, k) that minimizes |actual A - expected|, for scores (n, k)."""
    if is_orthonormal:
        return np.asarray(orthogonal_procrustes(actual, expected)[0])
    return np.asarray(np.linalg.lstsq(actual, expected)[0], float)
