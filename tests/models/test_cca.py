import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from statsmodels.multivariate.cancorr import CanCorr

from spatialnp_py import SpatialCCA, independence_test

ROBUST_SCATTERS = [
    "sign",
    "symmsign",
    "rank",
    "signrank",
    "huber",
    "symmhuber",
    "t",
    "symmt",
]


def draw_blocks(n=150):
    """Return X and y with canonical correlations of 0.8 and 0."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3))
    y = rng.standard_normal((n, 2))
    y[:, 0] = 0.8 * X[:, 0] + 0.6 * y[:, 0]
    return X, y


def test_classical_analysis_agrees_with_statsmodels():
    X, y = draw_blocks()
    model = SpatialCCA(scatter="cov").fit(X, y)
    expected = CanCorr(y, X)
    assert_allclose(model.correlations_, expected.cancorr)
    assert_allclose(abs(model.x_weights_), abs(expected.x_cancoef) * 149**0.5)
    wilks = expected.corr_test().stats_mv.loc["Wilks' lambda"]
    assert model.independence_test().statistic == pytest.approx(wilks["Value"])

    U, V = model.transform(X, y)
    diagonal = np.diag(model.correlations_)
    joint = np.block([[np.eye(2), diagonal], [diagonal, np.eye(2)]])
    assert_allclose(np.cov(U.T, V.T), joint, atol=1e-12)
    assert_allclose(np.corrcoef(X.T, U.T)[:3, 3:], model.x_loadings_)
    assert_allclose(np.corrcoef(y.T, V.T)[:2, 2:], model.y_loadings_)


@pytest.mark.parametrize("scatter", ["cov", "cov4", *ROBUST_SCATTERS])
@pytest.mark.parametrize("unit", [1, 1e100, 1e-100])
def test_variates_are_affine_invariant_within_each_block(scatter, unit):
    X, y = draw_blocks()
    new_X = (X @ [[2, 1, 0], [0, 1, 3], [1, 0, 1]] + 4) * [unit, 1, 1 / unit]
    new_y = (y @ [[1, 2], [-1, 1]]) * unit
    before = SpatialCCA(scatter=scatter).fit(X, y)
    after = SpatialCCA(scatter=scatter).fit(new_X, new_y)
    assert_allclose(after.correlations_, before.correlations_, rtol=1e-5)
    assert_allclose(
        np.abs(after.transform(new_X, new_y)), np.abs(before.transform(X, y)), atol=1e-5
    )


@pytest.mark.parametrize("scatter", ROBUST_SCATTERS)
def test_robust_scatters_resist_outlying_responses(scatter):
    X, y = draw_blocks(600)
    y[:30] = 1000 * np.random.default_rng(1).standard_normal((30, 2))
    assert SpatialCCA(scatter="cov").fit(X, y).correlations_[0] < 0.2
    assert SpatialCCA(scatter=scatter).fit(X, y).correlations_[0] > 0.65


@pytest.mark.parametrize("score", ["sign", "symmsign", "rank"])
def test_independence_test_uses_the_score_of_the_scatter(score):
    X, y = draw_blocks()
    result = SpatialCCA(1, scatter=score).fit(X, y).independence_test()
    assert result.statistic == pytest.approx(
        independence_test(X, y, score=score).statistic
    )


@pytest.mark.parametrize("scatter", ["cov", "sign", "symmhuber"])
def test_a_shared_column_has_a_correlation_of_one(scatter):
    X, y = draw_blocks()
    shared = np.column_stack([y, 2 * X[:, 1]])
    model = SpatialCCA(scatter=scatter).fit(X, shared)
    U, V = model.transform(X, shared)
    assert model.correlations_[0] == pytest.approx(1)
    assert_allclose(U[:, 0], V[:, 0], atol=1e-9)
    if scatter == "cov":
        angles = subspace_angles(X - X.mean(axis=0), shared - shared.mean(axis=0))
        assert_allclose(model.correlations_, np.cos(angles)[::-1])


@pytest.mark.parametrize("scatter", ["cov", "sign"])
@pytest.mark.parametrize("decimals", [16, 4])
def test_redundant_columns_do_not_change_the_fit(scatter, decimals):
    X, y = draw_blocks()
    redundant_X = np.column_stack([X, X.sum(axis=1)]).round(decimals)
    redundant_y = np.column_stack([y, np.ones(150)])
    model = SpatialCCA(scatter=scatter).fit(redundant_X, redundant_y)
    expected = SpatialCCA(scatter=scatter).fit(X, y)
    assert_allclose(model.correlations_, expected.correlations_, atol=1e-4)
    assert_allclose(
        np.abs(model.transform(redundant_X, redundant_y)),
        np.abs(expected.transform(X, y)),
        atol=5e-3,
    )
    assert_allclose(
        np.abs(model.x_loadings_[:3]), np.abs(expected.x_loadings_), atol=2e-3
    )
    assert model.independence_test().df == 6
