import numpy as np
import pytest

from spatialnp_py._input.sample import Sample
from spatialnp_py.inference.normality import (
    compute_chi_squared_components,
    compute_standardized_moments,
    normality_test,
)


@pytest.mark.parametrize(("n", "p"), [(5, 1), (7, 3), (30, 8)])
def test_components_have_their_chi_squared_means(n, p):
    stack = np.random.default_rng(n).standard_normal((10_000, n, p))
    for values, df in compute_chi_squared_components(
        *compute_standardized_moments(Sample(stack)), n
    ):
        assert abs(values.mean() - df) < 4 * values.std() / 100


@pytest.mark.parametrize(("n", "p"), [(9, 2), (430, 2)])
def test_size_is_near_the_nominal_level(n, p):
    stack = np.random.default_rng(5).standard_normal((1500, n, p))
    assert 0.033 < np.mean([normality_test(X).pvalue <= 0.05 for X in stack]) < 0.067


def test_statistic_is_invariant_to_affine_maps_and_row_order():
    X = np.random.default_rng(0).standard_t(9, (40, 3))
    transformed = X[::-1] @ [[2e-8, 1, 0], [0, 1, 3e8], [1e-8, 0, 1e8]] + [0, 9, 0]
    expected = normality_test(X)
    actual = normality_test(transformed)
    assert actual.statistic == pytest.approx(expected.statistic)
    assert actual.pvalue == expected.pvalue


@pytest.mark.parametrize("distribution", ["exponential", "laplace", "uniform"])
def test_rejects_skewness_and_heavy_or_light_tails(distribution):
    X = getattr(np.random.default_rng(0), distribution)(size=(430, 2))
    assert normality_test(X).pvalue < 0.01


@pytest.mark.parametrize(
    ("shape", "message"), [((5, 3), "at least 6"), ((200, 101), "at most 100")]
)
def test_too_few_rows_or_too_many_columns_raise(shape, message):
    with pytest.raises(ValueError, match=message):
        normality_test(np.random.default_rng(0).standard_normal(shape))
