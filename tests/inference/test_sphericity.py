"""The default test of sphericity, with groups and for repeated measures."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from spatialnp_py import sphericity_test
from spatialnp_py.inference import sphericity_kendall
from spatialnp_py.inference.sphericity_null import NormRatio

POPULATIONS = {
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "rounded": lambda rng, size: rng.normal([0.15, 0.3], size=size).round(),
    "counts": lambda rng, size: rng.poisson(0.5, size),
    "sparse": lambda rng, size: rng.lognormal(size=size) * (rng.random(size) < 0.2),
    "Cauchy": lambda rng, size: rng.normal(size=size) / rng.normal(size=(*size[:2], 1)),
}


def assert_size_is_valid(pvalues):
    assert 0.005 < (pvalues <= 0.05).mean() < 0.08
    assert (pvalues <= 0.001).sum() <= 2


@pytest.mark.parametrize(
    ("population", "n", "p"),
    [
        ("lognormal", 40, 100),
        ("sparse", 30, 10),
        ("counts", 25, 4),
        ("Cauchy", 20, 300),
        ("rounded", 2500, 2),
        ("lognormal", 700, 25),
    ],
)
def test_default_has_valid_size(rng, population, n, p):
    X = POPULATIONS[population](rng, (400 if n < 100 else 150, n, p))
    assert_size_is_valid(sphericity_test(X).pvalue)


@pytest.mark.parametrize("center", ["estimate", "origin"])
def test_default_is_not_too_conservative_for_small_wide_samples(rng, center):
    X = rng.standard_t(3, (1000, 12, 40))
    assert 0.025 < (sphericity_test(X, center=center).pvalue <= 0.05).mean() < 0.07


def test_default_with_a_center_has_valid_size_for_sparse_columns(rng):
    X = rng.standard_t(3, (400, 40, 20)) * (rng.random((400, 40, 20)) < 0.2)
    default = sphericity_test(X, center="origin")
    signs = sphericity_test(X, score="sign", center="origin")
    assert_allclose(default.statistic, signs.statistic)
    assert_size_is_valid(default.pvalue)
    assert (signs.pvalue <= 0.05).mean() > 0.1


def test_pair_products_equal_their_definition(rng):
    n, p = 7, 3
    rows = rng.standard_cauchy((n, p))
    weights = np.triu(rng.random((n, n)), 1)
    weights += weights.T
    differences = rows[:, None] - rows
    A = np.einsum("ij,ija,ijb->ijab", weights, differences, differences)
    A -= np.einsum("ijaa,bc->ijbc", A, np.eye(p) / p)
    products = np.einsum("ijab,klab->ijkl", A, A)
    disjoint = np.zeros((n, n))
    for index in itertools.permutations(range(n), 4):
        disjoint[index[0], index[2]] += products[index]
    actual = sphericity_kendall._sum_pair_products(rows @ rows.T, weights, p)
    assert_allclose(actual.all_pairs, products.sum(axis=(1, 3)), rtol=1e-8)
    assert_allclose(actual.disjoint_pairs, disjoint, rtol=1e-6)


def test_moments_equal_those_of_all_sign_flips(rng):
    terms = rng.exponential(size=(8, 3))
    flips = np.array(list(itertools.product([1, -1], repeat=8)))
    ratios = np.sum((flips @ terms) ** 2, axis=1) / np.sum(terms**2)
    actual = NormRatio.from_gram(terms @ terms.T)
    assert_allclose(actual[:3], [ratios[0], ratios.var(), stats.skew(ratios)])


@pytest.mark.parametrize(("group_count", "p"), [(1, 3), (5, 3), (2, 12)])
def test_gram_and_kernel_statistics_agree(rng, monkeypatch, group_count, p):
    X = rng.standard_cauchy((70, p)).round(1)
    groups = rng.integers(group_count, size=70) if group_count > 1 else None
    expected = sphericity_test(X, groups=groups).statistic
    for max_gram_rows in (70, 0):
        monkeypatch.setattr(sphericity_kendall, "_MAX_GRAM_ROWS", max_gram_rows)
        actual = sphericity_test(X, groups=groups, method="asymptotic").statistic
        assert actual == pytest.approx(expected)


def test_large_sample_uses_lags_and_is_invariant(rng, monkeypatch):
    X = rng.standard_t(3, (10_001, 4))
    rotation = stats.ortho_group.rvs(4, random_state=rng)
    expected = sphericity_test(X)
    assert expected.n_lags == 6
    assert sphericity_test(X * [1, 1, 1, 1.1]).pvalue < 1e-4
    actual = sphericity_test(1e100 * (rng.permutation(X) @ rotation + 5))
    assert actual.pvalue == pytest.approx(expected.pvalue)
    # With this limit the matrices are formed one row at a time.
    monkeypatch.setattr(sphericity_kendall, "_MAX_BATCH_COUNT", 32)
    whole = sphericity_test(X).pvalue
    monkeypatch.setattr(sphericity_kendall, "_MAX_SCATTER_ELEMENTS", 1)
    assert sphericity_test(X).pvalue == pytest.approx(whole)


@pytest.mark.parametrize("n", [60, 3000])
def test_pvalue_is_invariant_to_the_norm_of_an_outlier(rng, n):
    X = rng.standard_normal((n, 3)) * [1, 1, 1.05]
    large, extreme = (sphericity_test(np.r_[[[size] * 3], X]) for size in (1e20, 1e200))
    assert extreme.pvalue == pytest.approx(large.pvalue, rel=1e-4)


@pytest.mark.parametrize(
    ("group_count", "size", "repeated_measures"),
    [(4, 8, True), (12, 2, False), (300, 3, False)],
)
def test_groups_may_differ_in_center_and_spread(
    rng, group_count, size, repeated_measures
):
    groups = np.tile(np.arange(group_count), size)
    n = len(groups)
    X = POPULATIONS["Cauchy"](rng, (300 if n < 100 else 100, n, 4))
    X = X * (1 + groups[:, None] % 3) + 9 * rng.normal(size=(group_count, 4))[groups]
    if repeated_measures:
        X += 5 * rng.exponential(size=(len(X), n, 1))
    options = {"groups": groups, "repeated_measures": repeated_measures}
    assert_size_is_valid(sphericity_test(X, **options).pvalue)
    stretched = sphericity_test(X[:20] * [1, 1, 1, 8], **options)
    assert (stretched.pvalue < 0.05).mean() > 0.6


@pytest.mark.parametrize("score", ["auto", "sign", "rank", "identity"])
def test_repeated_measures_equal_the_test_of_contrasts(rng, score):
    X = rng.standard_t(3, (30, 4))
    A = rng.standard_normal((4, 4))
    contrasts = linalg.helmert(4)
    expected = sphericity_test(X @ contrasts.T, score=score)
    actual = sphericity_test(X, score=score, repeated_measures=True)
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=1e-5)
    null_shape = contrasts @ A @ A.T @ contrasts.T
    expected = sphericity_test(X @ contrasts.T, score=score, null_shape=null_shape)
    actual = sphericity_test(X, score=score, repeated_measures=True, null_shape=A @ A.T)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-5)


def test_epsilon_estimates_that_of_the_shape(rng):
    scales = np.array([1, 1, 2, 4])
    contrasts = linalg.helmert(4)

    def compute_epsilon(scatter):
        V = contrasts @ scatter @ contrasts.T
        return np.trace(V) ** 2 / (3 * np.sum(V**2))

    X = POPULATIONS["Cauchy"](rng, (1, 6000, 4))[0] * scales
    result = sphericity_test(X, repeated_measures=True)
    expected = compute_epsilon(np.diag(scales**2))
    assert result.epsilon == pytest.approx(expected, abs=0.02)
    assert f"Greenhouse-Geisser epsilon: {result.epsilon:.4g}" in str(result)
    assert result.to_frame().epsilon[0] == result.epsilon

    frame = pd.DataFrame(rng.standard_normal((30, 4)) * scales, columns=list("abcd"))
    frame["arm"] = ["x", "y", "z"] * 10
    residuals = frame[list("abcd")] - frame.groupby("arm").transform("mean")
    classical = sphericity_test(
        frame, groups="arm", repeated_measures=True, score="identity"
    )
    assert classical.epsilon == pytest.approx(compute_epsilon(residuals.cov().values))
    assert sphericity_test(X[:50]).epsilon is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"center": "origin"}, "each has its own centre"),
        ({"score": "sign"}, 'score must be "auto", "symmsign" or "identity"'),
        ({"method": "rotation"}, 'method must be "auto" or "asymptotic"'),
        ({"repeated_measures": True}, "needs at least three"),
        ({}, "constant data"),
    ],
)
def test_invalid_grouped_input_raises(options, message):
    groups = np.arange(12) % 2
    with pytest.raises(ValueError, match=message):
        sphericity_test(groups[:, None] * [1.5, 2], groups=groups, **options)
