"""Accuracy and invariance of estimates from lagged pairs or deduplicated rows."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spatialnp_py as sp
from spatialnp_py._numerics import pairing

SCATTERS = {
    "symmsign": partial(sp.spatial_shape, score="symmsign"),
    "rank": partial(sp.spatial_shape, score="rank"),
    "signrank": partial(sp.spatial_shape, score="signrank"),
    "location": partial(sp.spatial_location, score="rank"),
    "huber": partial(sp.huber_scatter, symmetrized=True),
    "t": partial(sp.t_scatter, symmetrized=True),
    "weight": partial(sp.symmetrized_scatter, weight=lambda t: 5 / (2 + t)),
}


def draw_skewed_rows(rng, n):
    return rng.gamma(2, size=(n, 3)) @ [[2, 1, 0], [0, 1, 0.5], [0, 0, 1]]


@pytest.mark.parametrize("name", SCATTERS)
def test_deduplicating_rows_preserves_the_estimate(rng, monkeypatch, name):
    X = rng.integers(5, size=(1600, 3)).cumsum(axis=1).astype(float)
    deduplicated = SCATTERS[name](X)
    monkeypatch.setattr(pairing, "SHORTCUT_ROWS", 10**6)
    direct = SCATTERS[name](X)
    assert_allclose(deduplicated.scatter, direct.scatter, rtol=1e-6)
    if direct.location is not None:
        assert_allclose(deduplicated.location, direct.location, rtol=1e-6)


@pytest.mark.parametrize("decimals", [0, 15])
@pytest.mark.parametrize("name", SCATTERS)
def test_lagged_estimates_are_equivariant_and_ignore_row_order(rng, name, decimals):
    X = (3 * draw_skewed_rows(rng, 301)).round(decimals)
    A = np.array([[0, 1e3, 0], [0, 0, -1], [1e-3, 0, 0]])
    actual, expected = (
        SCATTERS[name](Z, n_lags=12) for Z in (X, rng.permutation(X) @ A)
    )
    assert actual.n_lags == 12
    assert "24 others" in str(actual)
    assert_allclose(A.T @ actual.scatter @ A, expected.scatter, rtol=1e-6)
    exact = SCATTERS[name](X)
    assert exact.n_lags is None
    assert_allclose(actual.scatter.diagonal(), exact.scatter.diagonal(), rtol=0.05)


@pytest.mark.parametrize("scores", [sp.spatial_ranks, sp.signed_ranks])
def test_lagged_scores_are_permutation_equivariant(rng, scores):
    X = (3 * draw_skewed_rows(rng, 400)).round()
    order = rng.permutation(400)
    lagged = scores(X, n_lags=50)
    assert lagged.n_lags == 50
    assert_allclose(scores(X[order], n_lags=50), lagged[order], atol=1e-6)
    assert np.std(lagged - scores(X)) < 0.05
    assert_allclose(lagged.sum(axis=0), scores(X).sum(axis=0), atol=0.01)


@pytest.mark.parametrize("score", ["symmsign", "rank", "signrank", "spearman"])
def test_lagged_covariances_are_unbiased(rng, score):
    X = draw_skewed_rows(rng, 3000)
    lagged, exact = (sp.score_covariance(X, score=score, n_lags=m) for m in (8, None))
    assert lagged.attributes["n_lags"] == 8
    assert lagged.trace() == pytest.approx(exact.trace(), rel=0.01)  # uncorrected: 3-9%


def test_automatic_lags_start_above_the_distinct_row_limit(rng, monkeypatch):
    monkeypatch.setattr(pairing, "EXACT_ROWS", 2000)
    X = draw_skewed_rows(rng, 2001)
    assert sp.spatial_ranks(X, shape="identity").n_lags == 512
    assert sp.spatial_ranks(X, shape="identity", n_lags=None).n_lags is None
    for exact in (X[1:], X[:, 0], X.round()):
        assert sp.spatial_ranks(exact, shape="identity").n_lags is None


@pytest.mark.parametrize("score", ["sign", "rank", "signrank", "identity", "cov"])
def test_the_centre_of_identical_rows_is_that_row(score):
    assert sp.spatial_location([[1.5, -2]] * 5, score=score).location.tolist() == [
        1.5,
        -2,
    ]


def test_score_and_center_aliases_give_equal_results(X):
    for actual, expected in [
        (
            sp.spatial_location(X, score="rank"),
            sp.spatial_location(X, score="signrank"),
        ),
        (sp.spatial_shape(X, score="cov"), sp.spatial_shape(X, score="identity")),
        (sp.spatial_shape(X, center="spatial_median"), sp.spatial_shape(X)),
    ]:
        assert str(actual) == str(expected)


def test_lagged_pairs_ignore_row_order_with_an_extreme_outlier(rng):
    X = np.vstack([draw_skewed_rows(rng, 2000), [1e13] * 3])
    actual, expected = (
        SCATTERS["symmsign"](Z, n_lags=5).scatter for Z in (X, X[::-1, ::-1])
    )
    assert_allclose(actual, expected[::-1, ::-1], rtol=1e-6)


def test_lagged_ranks_of_wide_data_ignore_row_order(rng):
    X = rng.standard_normal((40, 20_000))
    actual, expected = (
        sp.spatial_ranks(Z, shape="identity", n_lags=4) for Z in (X, X[::-1])
    )
    assert_allclose(actual, expected[::-1], atol=1e-12)


def test_covariance_model_accepts_spatial_median_center(X):
    model = sp.SpatialCovariance(score_type="sign", center="spatial_median").fit(X)
    assert_allclose(model.location_, sp.spatial_location(X).location, atol=1e-7)
