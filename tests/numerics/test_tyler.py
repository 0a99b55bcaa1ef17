"""Tyler's step in NumPy."""

import numpy as np

import spatialnp_py as sp
from spatialnp_py._numerics.linalg import whiten_rows
from spatialnp_py._numerics.tyler import compute_sphericity_residual, compute_tyler_step
from tests.naive import assert_close, compute_signs, normalize_determinant


def test_repeated_steps_converge_to_tylers_shape_for_each_sample(rng):
    stack = rng.standard_t(3, (2, 60, 3)) * [1, 2, 5]
    factors = np.tile(np.eye(3), (2, 1, 1))
    for _ in range(100):
        signs = compute_signs(whiten_rows(stack, factors))
        factors = factors @ compute_tyler_step(compute_sphericity_residual(signs))
    for X, factor in zip(stack, factors, strict=True):
        expected = sp.spatial_shape(X, center="origin").scatter
        assert_close(normalize_determinant(factor @ factor.T), expected)


def test_relaxation_applies_to_each_sample(rng):
    residuals = compute_sphericity_residual(rng.standard_normal((2, 50, 3)))
    steps = compute_tyler_step(residuals, np.array([0.0, 1.5]))
    assert_close(steps @ steps.mT, [np.eye(3), np.eye(3) + 1.5 * residuals[1]], 1e-14)


def test_singular_scores_have_no_step():
    for scores in (np.zeros((4, 2)), np.array([[1.0, 0.0], [-1.0, 0.0]])):
        assert compute_tyler_step(compute_sphericity_residual(scores)) is None
