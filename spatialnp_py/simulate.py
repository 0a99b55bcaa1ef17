"""Simulation designs and error measures for comparing PCA methods.

The four distributions are those of Koch, Winderbaum and Naito (2022). Each
has mean zero and the diagonal covariance given by `design_variances`, so its
principal axes are the coordinate axes. The measures are theirs and those of
Weeraratne, Hunt and Kurz (2025).
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._input.options import validate_integer
from ._tolerances import VARIANCE_RATIO_ATOL
from ._types import Floats

__all__ = [
    "axis_angle",
    "bimodal",
    "cosine_error",
    "design_variances",
    "normal",
    "overdispersion",
    "skew_normal",
    "student_t",
    "uniform_factor_covariance",
]

_Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None


def design_variances(n_features: int = 20) -> Floats:
    """Return the variances 1, 1/2, 1/4, ... that all four designs share.

    Parameters
    ----------
    n_features : int, default=20
        Number of variables.

    Returns
    -------
    ndarray of shape (n_features,)

    Examples
    --------
    >>> design_variances(3)
    array([1.  , 0.5 , 0.25])
    """
    n_features = validate_integer("n_features", n_features, 1)
    return 0.5 ** np.arange(n_features, dtype=np.float64)


def normal(n_samples: int, n_features: int = 20, *, rng: _Seed = None) -> Floats:
    """Draw from the normal design.

    Parameters
    ----------
    n_samples : int
        Number of rows.
    n_features : int, default=20
        Number of columns.
    rng : int or numpy.random.Generator, optional
        Seed or source of randomness.

    Returns
    -------
    ndarray of shape (n_samples, n_features)

    Examples
    --------
    >>> normal(100_000, 3, rng=0).var(axis=0).round(1)[:2]
    array([1. , 0.5])
    """
    n_samples = validate_integer("n_samples", n_samples, 1)
    standard_deviations = np.sqrt(design_variances(n_features))
    noise = np.random.default_rng(rng).standard_normal((n_samples, n_features))
    return noise * standard_deviations


def student_t(
    n_samples: int, n_features: int = 20, *, df: float = 4, rng: _Seed = None
) -> Floats:
    """Draw from the multivariate t design: elliptical, with heavy tails.

    Parameters
    ----------
    n_samples, n_features, rng
        As in `normal`.
    df : float, default=4
        Degrees of freedom; above 2, so that the covariance exists.

    Returns
    -------
    ndarray of shape (n_samples, n_features)

    Examples
    --------
    >>> student_t(100, df=10, rng=0).shape
    (100, 20)
    """
    if not 2 < df < np.inf:
        raise ValueError(
            f"df must be finite and above 2 for the covariance to exist; got {df}."
        )
    generator = np.random.default_rng(rng)
    X = normal(n_samples, n_features, rng=generator)
    X *= np.sqrt((df - 2) / generator.chisquare(df, (len(X), 1)))
    return X


def bimodal(n_samples: int, n_features: int = 20, *, rng: _Seed = None) -> Floats:
    """Draw from a 65:35 mixture of two normals, separated along the first axis.

    Parameters
    ----------
    n_samples, n_features, rng
        As in `normal`.

    Returns
    -------
    ndarray of shape (n_samples, n_features)

    Examples
    --------
    >>> bimodal(100_000, 2, rng=0).var(axis=0).round(1)
    array([1. , 0.5])
    """
    n_samples = validate_integer("n_samples", n_samples, 1)
    generator = np.random.default_rng(rng)
    variances = design_variances(n_features)
    minor_variances = variances / 2
    major_variances = np.concatenate([[0.5, 1.0], variances[2:]])[:n_features]
    minor_weight = 7 / 20
    mean_separation = 20 / 7

    is_minor = generator.random(n_samples) < minor_weight
    X = generator.standard_normal((n_samples, n_features))
    X *= np.sqrt(np.where(is_minor[:, None], minor_variances, major_variances))
    X[:, 0] += mean_separation * (is_minor - minor_weight)

    # Rescale the mixture to the variances that all designs share.
    major_weight = 1 - minor_weight
    mixture_variances = minor_weight * minor_variances + major_weight * major_variances
    mixture_variances[0] += minor_weight * major_weight * mean_separation**2
    X *= np.sqrt(variances / mixture_variances)
    return X


def skew_normal(
    n_samples: int, n_features: int = 20, *, rho: float = 95, rng: _Seed = None
) -> Floats:
    """Draw from the skew-normal design, in which the first variable is skewed.

    Parameters
    ----------
    n_samples, n_features, rng
        As in `normal`.
    rho : float, default=95
        The skewing parameter as a *percentage* of its largest possible
        value, from -100 to 100. The paper uses 95 and 99.

    Returns
    -------
    ndarray of shape (n_samples, n_features)

    Examples
    --------
    >>> X = skew_normal(100_000, 2, rho=99, rng=0)
    >>> bool(np.mean(X[:, 0] ** 3) > 0.9)
    True
    """
    if not -100 <= rho <= 100:
        raise ValueError(f"rho must be a percentage from -100 to 100; got {rho}.")
    generator = np.random.default_rng(rng)
    X = normal(n_samples, n_features, rng=generator)
    # A standardized half-normal variable plus independent noise has unit variance.
    delta = rho / 100 * np.sqrt(np.pi / (np.pi - 2))
    centered_half_normal = np.abs(generator.standard_normal(len(X))) - np.sqrt(
        2 / np.pi
    )
    X[:, 0] = delta * centered_half_normal + np.sqrt(1 - (rho / 100) ** 2) * X[:, 0]
    return X


def uniform_factor_covariance(n_features: int = 20, *, rng: _Seed = None) -> Floats:
    """Draw the covariance AA' of Weeraratne et al., with A uniform on (0, 1).

    Its variances are nearly equal, and one component with nearly equal
    loadings holds about three quarters of their sum.

    Parameters
    ----------
    n_features, rng
        As in `normal`.

    Returns
    -------
    ndarray of shape (n_features, n_features)

    Examples
    --------
    >>> covariance = uniform_factor_covariance(rng=0)
    >>> bool(np.linalg.eigvalsh(covariance)[-1] > 0.7 * np.trace(covariance))
    True
    """
    n_features = validate_integer("n_features", n_features, 1)
    factor = np.random.default_rng(rng).random((n_features, n_features))
    return factor @ factor.T


def axis_angle(a: ArrayLike, b: ArrayLike) -> float | Floats:
    """Return the angle in degrees, 0 to 90, between two axes.

    Sign and length are ignored, as suits eigenvectors.

    Parameters
    ----------
    a, b : array-like of shape (..., n_features)
        Vectors along the last axis, such as two `components_` arrays.

    Returns
    -------
    float or ndarray
        One angle for each pair of vectors.

    Examples
    --------
    >>> round(axis_angle([1, 0], [-1, 1]), 6)
    45.0
    """
    u = _normalize_vectors(a, "a")
    v = _normalize_vectors(b, "b")
    if u.shape[-1] != v.shape[-1]:
        raise ValueError(
            f"a has {u.shape[-1]} coordinates but b has {v.shape[-1]}; "
            "vectors lie along the last axis."
        )
    # Unlike arccos, the half-angle form is accurate for small angles.
    chord_lengths = np.linalg.norm([u - v, u + v], axis=-1)
    half_angle = np.arctan2(chord_lengths.min(axis=0), chord_lengths.max(axis=0))
    return _unwrap_scalar(np.degrees(2 * half_angle))


def cosine_error(a: ArrayLike, b: ArrayLike) -> float | Floats:
    """Return one minus the absolute cosine between two axes.

    Parameters
    ----------
    a, b : array-like of shape (..., n_features)
        Vectors along the last axis.

    Returns
    -------
    float or ndarray
        From 0 for the same axis to 1 for perpendicular axes.

    Examples
    --------
    >>> round(cosine_error([1, 0], [3, 4]), 6)
    0.4
    """
    return _unwrap_scalar(2 * np.sin(np.radians(axis_angle(a, b)) / 2) ** 2)


def overdispersion(
    share: ArrayLike, true_share: ArrayLike, *, n_samples: int, n_features: int
) -> float | Floats:
    """Return a variance share's squared error, weighted by p / (n - 1).

    Parameters
    ----------
    share, true_share : array-like
        A component's estimated and true share of the variance, from 0 to 1.
    n_samples, n_features : int
        Size of the data behind the estimate.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> round(overdispersion(0.8, 0.7, n_samples=5, n_features=20), 6)
    0.05
    """
    n_samples = validate_integer("n_samples", n_samples, 2)
    n_features = validate_integer("n_features", n_features, 1)
    shares = np.array(np.broadcast_arrays(share, true_share), dtype=np.float64)
    if not np.all((shares >= 0) & (shares <= 1 + VARIANCE_RATIO_ATOL)):
        raise ValueError(
            "share and true_share must be fractions from 0 to 1; got values from "
            f"{shares.min():g} to {shares.max():g}. Divide percentages by 100."
        )
    return _unwrap_scalar((shares[0] - shares[1]) ** 2 * n_features / (n_samples - 1))


def _normalize_vectors(vectors: ArrayLike, name: str) -> Floats:
    values = np.atleast_1d(np.asarray(vectors, dtype=np.float64))
    norms = np.hypot.reduce(np.abs(values), axis=-1, keepdims=True)
    if not np.all(np.isfinite(norms) & (norms > 0)):
        raise ValueError(
            f"{name} contains a zero or non-finite vector, which defines no axis."
        )
    return np.asarray(values / norms)


def _unwrap_scalar(values: Floats) -> float | Floats:
    """Return a Python float for a 0-d result, and an array unchanged."""
    return float(values) if np.ndim(values) == 0 else values
