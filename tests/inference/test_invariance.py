"""Invariance of the tests under transformations and permutations of the data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from spatialnp_py import (
    independence_test,
    location_estimate,
    location_test,
    sphericity_test,
)

few_examples = settings(max_examples=12, deadline=None, derandomize=True, database=None)
random_cases = given(
    seed=st.integers(0, 2**32),
    n=st.sampled_from([12, 24, 48]),
    p=st.integers(2, 6),
    unit=st.sampled_from([1e-100, 1e-8, 1.0, 1e8, 1e100]),
)
each_standardization = pytest.mark.parametrize("standardize", ["inner", "outer"])


def draw_linear_map(rng, p, unit, affine):
    left, right = stats.ortho_group.rvs(p, size=2, random_state=rng)
    return unit * (left * rng.uniform(0.1, 10, p) @ right if affine else left)


def assert_results_equal(first, second):
    assert second.statistic == pytest.approx(first.statistic, rel=1e-5, abs=1e-7)
    assert second.pvalue == pytest.approx(first.pvalue, rel=1e-4)
    assert second.method == first.method


@each_standardization
@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
@pytest.mark.parametrize("design", ["one sample", "groups", "blocks"])
@few_examples
@random_cases
def test_location_test_is_invariant(design, score, standardize, seed, n, p, unit):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (n, p))
    order = rng.permutation(n)
    offset = rng.random(p)
    A = draw_linear_map(rng, p, unit, standardize == "inner")
    blocks, groups = np.divmod(np.arange(n), 4)
    labels = {"groups": groups, "blocks": blocks}
    labels = dict([*labels.items()][: ["one sample", "groups", "blocks"].index(design)])
    options = {"score": score, "standardize": standardize}

    expected = location_test(X, **labels, **options)
    actual = location_test(
        (X[order] + offset) @ A,
        null_value=0 if labels else offset @ A,
        **{name: values[order] for name, values in labels.items()},
        **options,
    )
    assert_results_equal(expected, actual)


@each_standardization
@pytest.mark.parametrize("score", ["sign", "symmsign", "rank", "identity"])
@few_examples
@random_cases
def test_independence_test_is_invariant(score, standardize, seed, n, p, unit):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (n, p))
    Y = rng.standard_t(3, (n, 2))
    A = draw_linear_map(rng, p, unit, standardize == "inner")
    B = draw_linear_map(rng, 2, 1 / unit, standardize == "inner")
    order = rng.permutation(n)
    options = {"score": score, "standardize": standardize}
    assert_results_equal(
        independence_test(X, Y, **options),
        independence_test((X[order] + 5) @ A, (Y[order] - 7) @ B, **options),
    )


@pytest.mark.parametrize("score", ["sign", "symmsign", "rank", "signrank", "identity"])
@few_examples
@random_cases
def test_sphericity_test_is_invariant(score, seed, n, p, unit):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (n, p))
    A = draw_linear_map(rng, p, unit, affine=True)
    translated = X[rng.permutation(n)] + 5
    expected = sphericity_test(X, score=score)
    rotated = translated @ draw_linear_map(rng, p, unit, affine=False)
    assert_results_equal(expected, sphericity_test(rotated, score=score))
    assert_results_equal(
        expected, sphericity_test(translated @ A, null_shape=A.T @ A, score=score)
    )


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize("standardize", ["auto", "outer"])
def test_wide_data_tests_are_invariant_to_scaling_or_rotation(standardize, score, unit):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (24, 40))
    A = draw_linear_map(rng, 40, unit, affine=False)
    blocks, groups = np.divmod(np.arange(24), 3)
    assert_results_equal(
        sphericity_test(X, score=score), sphericity_test(X @ A, score=score)
    )
    if standardize == "auto":
        A = unit * np.diag(rng.lognormal(0, 5, 40))[:, rng.permutation(40)]
    options = {"score": score, "standardize": standardize}
    for test in [
        lambda X: location_test(X, **options),
        lambda X: location_test(X, groups=groups, **options),
        lambda X: location_test(X, groups=groups, blocks=blocks, **options),
        lambda X: independence_test(X, groups, **options),
    ]:
        assert_results_equal(test(X), test(X @ A))


@pytest.mark.parametrize("method", ["auto", stats.PermutationMethod(99, rng=1)])
@pytest.mark.parametrize("shape", [(12, 1), (12, 7), (12, 20), (48, 3)])
@pytest.mark.parametrize("score", ["sign", "rank"])
def test_stacked_results_equal_separate_calls(score, shape, method):
    stack = np.random.default_rng(0).standard_t(2, (3, *shape))
    blocks, groups = np.divmod(np.arange(shape[0]), 3)
    options = {"score": score, "method": method}
    tests = [
        lambda X: location_test(X, **options),
        lambda X: location_test(X, groups=groups, **options),
        lambda X: location_test(X, groups=groups, blocks=blocks, **options),
        lambda X: independence_test(X, np.cos(9 * X), **options),
        lambda X: independence_test(X, np.cos(9 * X), score="symmsign", method=method),
    ]
    if shape[1] > 1:
        tests += [
            lambda X: sphericity_test(X, **options),
            lambda X: sphericity_test(X, score="signrank", method=method),
        ]
    for test in tests:
        stacked = test(stack)
        separate = [test(X) for X in stack]
        for field in ("statistic", "pvalue"):
            expected = [getattr(single, field) for single in separate]
            assert getattr(stacked, field) == pytest.approx(expected, rel=1e-5)


def test_covariance_with_unequal_clusters_is_invariant_to_row_order():
    X = np.random.default_rng(0).standard_normal((24, 2))
    clusters = np.repeat(np.arange(8), [1, 2, 6, 3, 1, 5, 2, 4])
    forward, reversed_order = (
        location_estimate(X[::step], clusters=clusters[::step], score="rank")
        for step in (1, -1)
    )
    assert reversed_order.covariance == pytest.approx(forward.covariance, rel=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_replicated_univariate_blocks_are_invariant_to_row_order(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(24, 1))
    groups = np.arange(24) % 2
    blocks = np.arange(24) // 8
    first, second = (
        location_test(X[rows], groups=groups[rows], blocks=blocks[rows]).pvalue
        for rows in (np.arange(24), rng.permutation(24))
    )
    assert first == second


@pytest.mark.filterwarnings("ignore:No solution exists")
def test_extreme_units_do_not_make_tied_columns_collinear():
    X = np.random.default_rng(93).integers(2, size=(8, 3))
    units = [1e-20, 1, 1e20]
    shift = location_estimate(X, score="rank").location
    scaled = location_estimate(X * units, score="rank").location
    assert scaled / units == pytest.approx(shift, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_lagged_signed_ranks_are_invariant_to_row_order(seed):
    X = np.random.default_rng(seed).standard_t(4, (48, 3))
    forward, reversed_order = (
        (
            sphericity_test(rows, score="signrank", n_lags=3).pvalue,
            *location_estimate(rows, score="rank", n_lags=3).covariance.flat,
        )
        for rows in (X, X[::-1])
    )
    assert reversed_order == pytest.approx(forward, rel=1e-6)


@pytest.mark.parametrize("shape", [(48, 25), (900, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_max_statistic_is_invariant_to_row_order(seed, shape):
    X = np.random.default_rng(seed).standard_normal(shape)
    g = np.arange(shape[0]) % 3
    forward, reversed_order = (
        location_test(X[::step], groups=g[::step], statistic="max").pvalue
        for step in (1, -1)
    )
    assert reversed_order == pytest.approx(forward, rel=1e-12)
