"""Reference implementations of the definitions, which list every pair explicitly."""

import numpy as np
from scipy import stats


def compute_signs(points):
    norms = np.hypot.reduce(np.abs(points), axis=-1, keepdims=True)
    return np.divide(points, norms, out=np.zeros(points.shape), where=norms > 0)


def compute_inverse_sqrt(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(values) @ vectors.T


def normalize_determinant(matrix):
    return matrix / np.exp(np.linalg.slogdet(matrix)[1] / len(matrix))


def average_outer_products(rows, weights=1.0):
    return (rows.T * weights) @ rows / len(rows)


def list_differences(X, lags=None):
    i, j = np.triu_indices(len(X), 1)
    within_lags = j - i <= (lags or len(X))
    return X[i[within_lags]] - X[j[within_lags]]


def list_walsh_averages(X):
    i, j = np.triu_indices(len(X))
    return (X[i] + X[j]) / 2


def compute_scores(X, score, center=0.0, shape=None, lags=None):
    """Rows are subtracted before they are whitened, so ties stay exact."""
    root = np.eye(X.shape[1]) if shape is None else compute_inverse_sqrt(shape)
    if score == "sign":
        return compute_signs((X - center) @ root)
    if score == "symmsign":
        return compute_signs(list_differences(X, lags) @ root)
    ranks = compute_signs((X[:, None] - X) @ root).mean(axis=1)
    if score == "rank":
        return ranks
    reflected_ranks = compute_signs(((X - center)[:, None] + (X - center)) @ root).mean(
        axis=1
    )
    return (ranks + reflected_ranks) / 2


def update_shape(X, score, center, shape, lags=None):
    root = np.linalg.inv(compute_inverse_sqrt(shape))
    score_covariance = average_outer_products(
        compute_scores(X, score, center, shape, lags)
    )
    return normalize_determinant(root @ score_covariance @ root)


def update_location(points, center, shape):
    """Weiszfeld's step, with Vardi and Zhang's treatment of points at the centre."""
    whitened = (points - center) @ compute_inverse_sqrt(shape)
    norms = np.linalg.norm(whitened, axis=1)
    is_off_center = norms > 0
    resultant_norm = np.linalg.norm(compute_signs(whitened).sum(axis=0))
    if resultant_norm <= (~is_off_center).sum():
        return center
    step = np.average(
        points[is_off_center] - center, axis=0, weights=1 / norms[is_off_center]
    )
    return center + (1 - (~is_off_center).sum() / resultant_norm) * step


def compute_subgradient_norm(points, center, shape):
    """The smallest norm of a subgradient of the mean distance. Zero at a median."""
    whitened = (points - center) @ compute_inverse_sqrt(shape)
    norms = np.linalg.norm(whitened, axis=1)
    is_off_center = norms > 1e-10 * np.median(norms)
    resultant_norm = np.linalg.norm(compute_signs(whitened[is_off_center]).sum(axis=0))
    return max(resultant_norm - (~is_off_center).sum(), 0) / len(points)


def compute_squared_distances(rows, scatter):
    return ((rows @ compute_inverse_sqrt(scatter)) ** 2).sum(axis=1)


def compute_huber_weights(squared, p, quantile, spread=1):
    """Scatter weights and their divisor. Differences have a `spread` of 2."""
    cutoff = stats.chi2.ppf(quantile, p)
    divisor = stats.chi2.cdf(cutoff, p + 2) + cutoff * (1 - quantile) / p
    return spread * cutoff / np.maximum(squared, spread * cutoff), spread * divisor


def update_huber_scatter(rows, scatter, quantile=0.9, spread=1):
    squared = compute_squared_distances(rows, scatter)
    weights, divisor = compute_huber_weights(squared, len(scatter), quantile, spread)
    return average_outer_products(rows, weights) / divisor


def update_t_scatter(rows, scatter, df):
    weights = (df + len(scatter)) / (df + compute_squared_distances(rows, scatter))
    return average_outer_products(rows, weights)


def assert_close(actual, expected, tolerance=1e-6):
    """Assert equal shapes, and small errors relative to the largest expected entry."""
    actual = np.asarray(actual, float)
    expected = np.asarray(expected, float)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * (np.abs(expected).max() or 1)
