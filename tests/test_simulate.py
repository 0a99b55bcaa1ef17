from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from spatialnp_py import simulate

DESIGNS = [
    simulate.normal,
    partial(simulate.student_t, df=10),
    simulate.bimodal,
    partial(simulate.skew_normal, rho=99),
]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("p", [1, 4])
def test_designs_share_their_mean_and_covariance(design, p):
    X = design(200_000, p, rng=0) / np.sqrt(simulate.design_variances(p))
    assert_allclose(X.mean(axis=0), 0, atol=0.01)
    assert_allclose(X.T @ X / len(X), np.eye(p), atol=0.015)
    assert_array_equal(design(5, p, rng=1), design(5, p, rng=1))


def test_skew_normal_matches_scipy_skewnorm():
    mean = 0.95 * np.sqrt(2 / (np.pi - 2))
    omega = 1 + mean**2
    delta = mean * np.sqrt(np.pi / 2)
    expected_distribution = stats.skewnorm(
        delta / np.sqrt(omega - delta**2), -mean, np.sqrt(omega)
    )
    sample = simulate.skew_normal(5000, 1, rng=0)[:, 0]
    assert stats.kstest(sample, expected_distribution.cdf).pvalue > 0.05


def test_angle_measures_ignore_sign_and_norm_and_resolve_small_angles():
    assert_allclose(simulate.axis_angle([[-1e200, 0], [0, 1e-200]], [1, 0]), [0, 90])
    assert_allclose(simulate.axis_angle([1, 1e-12], [1, 0]), np.degrees(1e-12))
    assert_allclose(simulate.cosine_error([1, 0], [-3, 4]), 0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate.student_t(5, df=2), "above 2"),
        (lambda: simulate.skew_normal(5, rho=101), "percentage"),
        (lambda: simulate.normal(0), "n_samples"),
        (lambda: simulate.axis_angle([0, 0], [1, 0]), "no axis"),
        (lambda: simulate.axis_angle([1], [1, 0]), "coordinates"),
        (
            lambda: simulate.overdispersion(80, 76, n_samples=5, n_features=9),
            "fractions",
        ),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
