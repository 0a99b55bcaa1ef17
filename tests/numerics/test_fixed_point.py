import numpy as np

from spatialnp_py._numerics.fixed_point import solve_fixed_point


def test_acceleration_solves_slow_contraction_within_40_iterations():
    rates = np.array([[0.001, 0.5], [0.1, 0.9]])
    target = np.array([[0.3, 1], [-1, 2]])
    actual = solve_fixed_point(
        np.zeros((2, 2)), lambda x: rates * (target - x), np.add, tol=1e-9, max_iter=40
    )
    assert actual.converged
    np.testing.assert_allclose(actual.state, target, atol=1e-8)


def test_constant_and_nan_steps_do_not_converge():
    for step_norm, n_iter in [(0.5, 20), (np.nan, 1)]:
        steps = np.full(1, step_norm)
        actual = solve_fixed_point(
            0.0, lambda _, s=steps: s, np.add, tol=1e-9, max_iter=20
        )
        assert (actual.n_iter, actual.converged) == (n_iter, False)
