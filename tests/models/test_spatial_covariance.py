import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import spatialnp_py as snp
from spatialnp_py import SpatialCovariance, regularized_tyler

COVARIANCE = np.array([[4.0, 2, 0], [2, 3, -1], [0, -1, 2]])
SHAPES = ["sign", "symmsign", "rank", "signrank"]
INNER = [*SHAPES, "huber", "symmhuber", "t", "symmt", "identity", "spdc", "lspdc"]
OUTER = [*SHAPES, "spearman"]
OPTIONS = [
    *({"score_type": name} for name in [*INNER, "regularized"]),
    *({"score_type": name, "standardize": "outer"} for name in OUTER),
    {"score_type": "symmsign", "n_lags": 10},
]


def draw_normal_rows(n):
    return np.random.default_rng(n).multivariate_normal([1, 2, 3], COVARIANCE, n)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_scatter_is_consistent_for_normal_data(options):
    X = draw_normal_rows(3000)
    fit = SpatialCovariance(**options).fit(X)
    assert_allclose(fit.location_, [1, 2, 3], atol=0.12)
    assert_allclose(fit.covariance_, COVARIANCE, atol=0.35)
    assert_allclose(fit.precision_ @ fit.covariance_, np.eye(3), atol=1e-12)
    assert_allclose(fit.mahalanobis(X), fit.dist_)
    assert stats.kstest(fit.dist_, stats.chi2(3).cdf).statistic < 0.025
    likelihood = stats.multivariate_normal(fit.location_, fit.covariance_).logpdf(X)
    assert fit.score(X) == pytest.approx(likelihood.mean())


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_distances_are_scale_invariant(options, unit):
    X = draw_normal_rows(40)
    model = SpatialCovariance(**options)
    assert_allclose(model.fit(X * unit).dist_, model.fit(X).dist_, rtol=1e-5)


@pytest.mark.parametrize("score_type", INNER[:9])
def test_inner_fits_are_affine_equivariant(score_type):
    X = draw_normal_rows(40)
    A = np.array([[1e4, 1, 0], [0, 1, 3e-4], [1, 0, 1e-4]])
    model = SpatialCovariance(score_type=score_type)
    assert_allclose(model.fit(X @ A + 7).dist_, model.fit(X).dist_, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"score_type": "rank"}, lambda X: snp.spatial_shape(X, score="rank")),
        ({"center": "origin"}, lambda X: snp.spatial_shape(X, center="origin")),
        ({"score_type": "t", "df": 3}, lambda X: snp.t_scatter(X, df=3)),
        (
            {"score_type": "symmhuber", "quantile": 0.7, "n_lags": 4},
            lambda X: snp.huber_scatter(X, quantile=0.7, symmetrized=True, n_lags=4),
        ),
    ],
)
def test_covariance_is_proportional_to_the_scatter_function(options, function):
    X = draw_normal_rows(50)
    covariance = SpatialCovariance(**options).fit(X).covariance_
    assert_allclose(snp.to_shape(covariance), snp.to_shape(function(X).scatter), 1e-6)


@pytest.mark.parametrize("size", [(20, 200), (50, 50), (100, 20)])
@pytest.mark.parametrize("center", ["estimate", "origin"])
def test_regularized_distances_of_new_rows_have_the_chi_squared_median(size, center):
    n, p = size
    rng = np.random.default_rng(0)
    model = SpatialCovariance(score_type="regularized", center=center)
    ratios = []
    for _ in range(20):
        X = rng.standard_normal((n + 200, p)) + 0.5 * rng.standard_normal((n + 200, 1))
        ratios.append(np.median(model.fit(X[:n]).mahalanobis(X[n:])))
    assert np.mean(ratios) == pytest.approx(stats.chi2.median(p), rel=0.06)


@pytest.mark.parametrize("size", [(60, 4), (20, 20), (8, 50)])
@pytest.mark.parametrize("shrinkage", ["auto", 0.01, 0.7, 1])
def test_regularized_tyler_solves_its_equation(size, shrinkage):
    n, p = size
    X = np.random.default_rng(0).standard_t(2, size) * np.linspace(1, 5, p)
    fit = regularized_tyler(X, shrinkage=shrinkage)
    rows = X - fit.location
    rho = fit.shrinkage
    distances = np.sum(rows * np.linalg.solve(fit.scatter, rows.T).T, axis=1)
    update = (1 - rho) * p / n * (rows.T / distances) @ rows + rho * np.eye(p)

    assert fit.converged
    assert_allclose(fit.scatter, update * p / update.trace(), atol=1e-6)
    assert np.linalg.eigvalsh(fit.scatter).min() > 0


def test_automatic_shrinkage_matches_the_paper_and_reduces_error():
    n = 30
    p = 20
    true_shape = 0.5 ** np.abs(np.subtract.outer(range(p), range(p)))
    X = stats.multivariate_t(shape=true_shape, df=2, seed=0).rvs(n)
    signs = X / np.linalg.norm(X, axis=1, keepdims=True)
    t = np.sum((p / n * signs.T @ signs) ** 2)
    rho = (p**2 + (1 - 2 / p) * t) / (
        p**2 - n * p - 2 * n + (n + 1 + 2 * (n - 1) / p) * t
    )

    fit = regularized_tyler(X, center="origin")
    tyler = snp.to_shape(
        snp.spatial_shape(X, center="origin").scatter, normalize="trace"
    )

    assert fit.shrinkage == pytest.approx(rho)
    assert np.linalg.norm(fit.scatter - true_shape) < np.linalg.norm(tyler - true_shape)
    barely_shrunk = regularized_tyler(X, center="origin", shrinkage=1e-8)
    assert_allclose(barely_shrunk.scatter, tyler, atol=1e-5)


@pytest.mark.parametrize("n", [2, 3, 8])
def test_regularized_distances_exist_when_the_median_is_a_row(n):
    X = np.random.default_rng(0).standard_normal((n, 300))
    X = np.vstack([X, X.mean(axis=0)])
    fit = SpatialCovariance(score_type="regularized", shrinkage=0.01).fit(X)
    assert np.isfinite(fit.dist_).all()
    assert np.linalg.eigvalsh(fit.covariance_).min() > 0


def test_regularized_tyler_takes_labels_ties_and_constant_columns():
    X = pd.DataFrame(draw_normal_rows(12), columns=list("abc")).assign(d=1.0)
    X.iloc[:7] = X.iloc[0]
    fit = regularized_tyler(X)
    assert list(fit.scatter.index) == list("abcd")
    assert np.linalg.eigvalsh(fit.scatter).min() > 0
    assert "Shrinkage" in str(fit)
    with pytest.warns(snp.ConvergenceWarning):
        assert not regularized_tyler(X, max_iter=1).converged


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        (
            {"score_type": "identity"},
            draw_normal_rows(20).T,
            'score_type="regularized"',
        ),
        (
            {"score_type": "regularized", "shrinkage": 0},
            draw_normal_rows(9),
            "shrinkage",
        ),
        ({"score_type": "regularized"}, np.ones((5, 2)), "are equal"),
        ({"score_type": "spearman"}, draw_normal_rows(9), "outer"),
        ({"score_type": "huber", "standardize": "outer"}, draw_normal_rows(9), "outer"),
        ({"n_lags": 3}, draw_normal_rows(9), "n_lags"),
        ({}, np.ones((5, 1)), "constant"),
    ],
)
def test_invalid_input_raises_value_error(options, X, message):
    with pytest.raises(ValueError, match=message):
        SpatialCovariance(**options).fit(X)


def test_wide_covariance_is_built_lazily():
    X = np.random.default_rng(0).standard_normal((10, 25_000))
    fit = SpatialCovariance(score_type="regularized").fit(X)
    assert_allclose(fit.mahalanobis(X), fit.dist_)
    with pytest.raises(ValueError, match="memory limit"):
        fit.get_precision()

    fit.fit(X[:, :40]).get_precision()
    X = X[:, :30]
    fit.fit(X)
    assert_allclose(fit.precision_ @ fit.covariance_, np.eye(30), atol=1e-10)
    normal = stats.multivariate_normal(fit.location_, fit.covariance_)
    assert fit.score(X[::-1, ::-1]) == pytest.approx(
        normal.logpdf(X[::-1, ::-1]).mean()
    )


@pytest.mark.parametrize("size", [(56, 6), (10, 40)])
def test_regularized_covariance_follows_the_units_of_each_column(size):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((size[0], 1)) + 0.3 * rng.standard_normal(size)
    units = np.logspace(-3, 4, size[1])
    expected = SpatialCovariance(score_type="regularized").fit(X)
    actual = SpatialCovariance(score_type="regularized").fit(X * units)
    assert_allclose(actual.covariance_, expected.covariance_ * np.outer(units, units))
    assert_allclose(actual.correlation_, expected.correlation_)
    assert_allclose(
        actual.outlier_diagnostics(X * units).score_distance,
        expected.outlier_diagnostics(X).score_distance,
    )


def test_regularized_covariance_keeps_small_eigenvalues_of_tall_data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 1)) + 0.01 * rng.standard_normal((200, 5))
    fit = SpatialCovariance(score_type="regularized").fit(X)
    assert_allclose(
        np.linalg.eigvalsh(fit.covariance_), np.linalg.eigvalsh(np.cov(X.T)), rtol=0.3
    )


def test_regularized_covariance_of_wide_independent_columns_is_nearly_diagonal():
    X = np.random.default_rng(0).standard_normal((20, 200))
    fit = SpatialCovariance(score_type="regularized").fit(X)
    assert fit.shrinkage_ > 0.95
    assert fit.covariance_.diagonal().mean() == pytest.approx(1, abs=0.25)


def test_correlation_is_refreshed_by_each_fit():
    fit = SpatialCovariance(score_type="identity")
    for n in (20, 30):
        X = draw_normal_rows(n)
        assert_allclose(fit.fit(X).correlation_, np.corrcoef(X.T))
