"""Tests of shape and independence from lags, counts and sorting."""

import pytest
from scipy import stats

import spatialnp_py as sp
from spatialnp_py._numerics import pair_sums, pairing


@pytest.mark.parametrize("score", ["symmsign", "rank", "signrank"])
def test_sphericity_counts_repeated_rows(rng, monkeypatch, score):
    X = rng.standard_normal((1500, 2)).round()
    actual = sp.sphericity_test(X, score=score).statistic
    for module in (pairing, pair_sums):
        monkeypatch.setattr(module, "SHORTCUT_ROWS", 10**6)
    assert actual == pytest.approx(sp.sphericity_test(X, score=score).statistic)


@pytest.mark.parametrize("score", ["symmsign", "rank"])
def test_lagged_tests_report_n_lags_and_ignore_row_order(rng, score):
    X = rng.standard_normal((300, 4))
    for test in (
        lambda Z: sp.sphericity_test(Z, score=score, n_lags=20),
        lambda Z: sp.independence_test(Z[:, :1], Z[:, 1:], score=score, n_lags=20),
    ):
        original = test(X)
        permuted = test(rng.permutation(X))
        assert original.n_lags == 20
        assert original.pvalue == pytest.approx(permuted.pvalue, rel=1e-6)


def test_few_lags_widen_kendalls_null_distribution(rng):
    X, Y = rng.standard_normal((2, 300, 100, 2))
    options = {"standardize": "outer", "method": "asymptotic", "n_lags": 2}
    pvalues = sp.independence_test(X, Y, score="symmsign", **options).pvalue
    assert pvalues.mean() == pytest.approx(0.5, abs=0.05)


def test_two_long_columns_give_kendalls_test(rng):
    x, y = rng.standard_normal((2, 5000)).round(1)
    actual = sp.independence_test(x, y, score="symmsign").pvalue
    assert actual == pytest.approx(stats.kendalltau(x, y).pvalue, rel=1e-6)


def test_lagged_rank_regression_uses_fixed_pairs(rng):
    x = rng.standard_normal((3000, 2))
    y = rng.standard_t(3, (3000, 3))
    fit = sp.SpatialRegression(score_type="rank", n_lags=20).fit(x, y)
    assert fit.n_iter_ < 15  # about 40 if the pairs follow the residuals
