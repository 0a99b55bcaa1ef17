import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spatialnp_py import denoise_eigenvalues, from_sign_eigenvalues, to_sign_eigenvalues


def test_conversions_match_reference_values():
    assert_allclose(to_sign_eigenvalues([4, 1]), [2 / 3, 1 / 3], rtol=1e-13)
    assert_allclose(
        to_sign_eigenvalues([4, 2, 1]), [0.4740673385, 0.3200413390, 0.2058913225], 1e-9
    )
    assert_allclose(
        from_sign_eigenvalues([0.5, 0.3, 0.2]),
        [0.6168674965, 0.2500985166, 0.1330339869],
        1e-9,
    )


@pytest.mark.parametrize("ratio", [1, 1e-3, 1e-12, 1e-80])
def test_bivariate_sign_eigenvalues_are_square_roots(ratio):
    first, second = to_sign_eigenvalues([1, ratio])
    assert second / first == pytest.approx(ratio**0.5, rel=1e-12, abs=0)


@pytest.mark.parametrize("p", [1, 2, 3, 10, 3000])
@pytest.mark.parametrize("log_deviation", [0, 1, 12])
def test_conversions_are_inverse_at_any_scale(p, log_deviation):
    values = np.exp(log_deviation * np.random.default_rng(p).standard_normal(p))
    restored = from_sign_eigenvalues(1e-200 * to_sign_eigenvalues(1e200 * values))
    assert_allclose(restored, values / values.sum(), rtol=1e-10)


@pytest.mark.parametrize("function", [to_sign_eigenvalues, from_sign_eigenvalues])
def test_zeros_stay_zero(function):
    assert_array_equal(function([0, 3, -1e-17]), [0, 1, 0])
    assert_allclose(function([4, 0, 1])[[0, 2]], function([4, 1]))


@pytest.mark.parametrize(
    "invalid_eigenvalues", [[1, -1], [0, 0], [1, np.nan], [np.inf], [], np.eye(2)]
)
def test_invalid_eigenvalues_raise_value_error(invalid_eigenvalues):
    with pytest.raises(ValueError, match="eigenvalues must be"):
        from_sign_eigenvalues(invalid_eigenvalues)


def test_noise_reduction_follows_its_formula_in_any_order():
    assert_allclose(denoise_eigenvalues([1, 20, 2, 6], 5), [0, 17, 1, 4.5])
    assert_allclose(denoise_eigenvalues([5, 1], 12), [4.9, 1])
    with pytest.raises(ValueError, match="n_samples"):
        denoise_eigenvalues([5, 1], 2)
