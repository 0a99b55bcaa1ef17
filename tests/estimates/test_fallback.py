"""Rare binary columns, rounded percentages and collinear columns get an answer."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import spatialnp_py as snp
from spatialnp_py.estimates.fallback import estimate_diagonal_scales

_rng = np.random.default_rng(0)
CONTINUOUS = pd.DataFrame(
    _rng.standard_normal((200, 2)) @ [[1, 0.8], [0, 0.6]], columns=["a", "b"]
)
_latent = CONTINUOUS["a"] + _rng.standard_normal(200)
BINARY = CONTINUOUS.assign(flag=1.0 * (_latent > _latent.quantile(0.9)))
PERCENTAGES = pd.DataFrame(
    100 * _rng.dirichlet([5, 5, 5], 200), columns=["sand", "silt", "clay"]
).round(1)
COLLINEAR = CONTINUOUS.assign(total=CONTINUOUS.sum(axis=1), c=_rng.standard_normal(200))
CONSTANT = CONTINUOUS.assign(dose=2.5)
TABLES = {
    "90% of the values are equal in column 'flag'": BINARY,
    "columns 'sand', 'silt', 'clay'": PERCENTAGES,
    "'total'": COLLINEAR,
    "column 'dose'": CONSTANT,
}
parametrize_tables = pytest.mark.parametrize("columns", TABLES)


@parametrize_tables
def test_signs_and_location_use_the_diagonal_scales_of_the_tests(columns):
    X = TABLES[columns]
    scales = estimate_diagonal_scales((X - X.median()).to_numpy())[0]
    expected = snp.spatial_signs(X / scales, shape="identity")
    with pytest.warns(UserWarning, match=columns) as caught:
        signs = snp.spatial_signs(X)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match=columns):
        location = snp.spatial_location(X).location
    assert_allclose(signs, expected, atol=1e-6)
    assert_allclose(location, expected.center * scales, atol=1e-6)


@pytest.mark.parametrize(
    "function", [snp.spatial_ranks, snp.signed_ranks, snp.symmetrized_signs]
)
def test_fallback_scores_do_not_depend_on_units(function):
    X = BINARY[:80].assign(flag=1.0 * (np.arange(80) < 4))
    with pytest.warns(UserWarning, match="column 'flag'"):
        expected = function(X)
    with pytest.warns(UserWarning, match="column 'flag'"):
        actual = function(X * [1e-3, 5, 1e4] + 7)
    assert_allclose(actual, expected, atol=1e-6)


@parametrize_tables
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_covariance_is_near_the_classical_one_in_any_units(columns, missing_fraction):
    complete = TABLES[columns]
    X = complete.mask(
        np.random.default_rng(1).random(complete.shape) < missing_fraction
    )
    units = np.array([1e-3, 10, 1e4, 1])[: X.shape[1]]
    model = snp.SpatialCovariance(nan_policy="marginalize")
    with pytest.warns(UserWarning, match=columns.split(" in ")[-1]):
        rescaled_distances = model.fit(X * units).dist_
    with pytest.warns(UserWarning, match=columns.split(" in ")[-1]):
        model.fit(X)

    assert_allclose(model.dist_, rescaled_distances, rtol=1e-4, atol=1e-6)
    assert_allclose(model.mahalanobis(X), model.dist_)
    # The two estimates of a correlation differ with a standard error of up to 0.06.
    assert_allclose(model.correlation_, complete.corr(), atol=0.18)
    assert_allclose(model.covariance_.diagonal(), complete.var(), rtol=0.35)


def test_fallback_covariance_resists_outliers():
    X = BINARY.copy()
    X.loc[:19, ["a", "b"]] = CONTINUOUS[:20] + np.array([50, -50])
    with pytest.warns(UserWarning, match="column 'flag'"):
        model = snp.SpatialCovariance().fit(X)
    assert_allclose(model.correlation_, BINARY[20:].corr(), atol=0.08)
    assert model.dist_[:20].min() > 10 * model.dist_[20:].max()


@pytest.mark.parametrize("center", ["estimate", [0.1, 0.2, 0.3, 0.0]])
@pytest.mark.filterwarnings("ignore:X spans only 3 of its 4 dimensions")
def test_collinear_columns_are_fitted_in_their_span(center):
    independent = ["a", "b", "c"]
    reduced_center = center if center == "estimate" else np.delete(center, 2)
    expected = snp.SpatialCovariance(center=reduced_center).fit(COLLINEAR[independent])
    actual = snp.SpatialCovariance(center=center).fit(COLLINEAR)

    assert_allclose(actual.dist_, expected.dist_, rtol=1e-6)
    covariance = actual.covariance_
    assert_allclose(covariance[:2, :2], expected.covariance_[:2, :2], rtol=1e-6)
    assert_allclose(covariance @ actual.precision_ @ covariance, covariance, atol=1e-9)
    normal = stats.multivariate_normal(actual.location_, covariance, True)
    assert actual.score(COLLINEAR) == pytest.approx(normal.logpdf(COLLINEAR).mean())


@pytest.mark.filterwarnings("ignore:X spans only 4 of its 5 dimensions")
def test_unbalanced_indicator_columns_are_both_collinear_and_tied():
    levels = np.repeat(["common", "rare", "rarest"], [160, 30, 10])
    X = CONTINUOUS.join(pd.get_dummies(levels, dtype=float))
    with pytest.warns(UserWarning, match="columns 'common', 'rare', 'rarest' of X"):
        model = snp.SpatialCovariance().fit(X)
    assert_allclose(model.covariance_, X.cov(), rtol=0.1, atol=0.02)
    with pytest.warns(UserWarning, match="columns 'common', 'rare', 'rarest' of X"):
        actual = snp.SpatialCCA().fit(X, _latent)
    expected = snp.SpatialCCA(scatter="cov").fit(X, _latent)
    assert_allclose(actual.correlations_, expected.correlations_, atol=0.03)


def test_cca_with_a_rare_binary_column_is_near_the_classical_one():
    X = BINARY[["a", "flag"]]
    expected = snp.SpatialCCA(scatter="cov").fit(X, BINARY["b"])
    with pytest.warns(UserWarning, match="column 'flag' of X"):
        actual = snp.SpatialCCA().fit(X, BINARY["b"])
    assert_allclose(actual.correlations_, expected.correlations_, atol=0.03)
    assert_allclose(actual.x_loadings_, expected.x_loadings_, atol=0.05)
    with pytest.warns(UserWarning, match="column 'flag' of y"):
        snp.SpatialCCA().fit(CONTINUOUS, BINARY["flag"])


def test_inner_pca_falls_back():
    with pytest.warns(UserWarning, match="column 'flag'"):
        model = snp.SphericalPCA(standardize="inner").fit(BINARY)
    expected = np.linalg.eigvalsh(BINARY.cov())[::-1]
    assert_allclose(model.explained_variance_, expected, rtol=0.2)


@pytest.mark.parametrize("columns", list(TABLES)[:2])
@pytest.mark.parametrize(
    "function", [snp.spatial_shape, partial(snp.t_scatter, df=0.1)]
)
def test_error_of_a_scatter_without_a_solution_names_the_columns(function, columns):
    with pytest.raises(snp.NoSolutionError, match=columns):
        function(TABLES[columns])


def test_harmless_tied_column_is_not_named():
    X = PERCENTAGES.assign(clay=100 - PERCENTAGES["sand"] - PERCENTAGES["silt"])
    X.loc[:9, "clay"] += 5
    X["sex"] = 1.0 * (np.arange(200) % 5 < 2)
    with pytest.raises(snp.NoSolutionError, match="columns 'sand', 'silt', 'clay' of"):
        snp.spatial_shape(X)


def test_wide_covariance_falls_back_to_the_regularized_one():
    X = np.random.default_rng(0).standard_normal((10, 30))
    with pytest.warns(UserWarning, match='Falling back to score_type="regularized"'):
        actual = snp.SpatialCovariance().fit(X)
    expected = snp.SpatialCovariance(score_type="regularized").fit(X)
    assert_allclose(actual.covariance_, expected.covariance_)
