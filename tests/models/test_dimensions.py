import numpy as np
import pytest
from numpy.testing import assert_allclose

from parity.studies.dimensions import draw_sources_with_noise, draw_spiked_rows
from spatialnp_py import ICS, SpatialCCA, SpatialCovariance, SphericalPCA

pytestmark = pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")


@pytest.mark.parametrize("size", [(30, 10), (20, 200)])
def test_the_pca_test_holds_its_level_under_cauchy_tails(size):
    rng = np.random.default_rng(0)
    fits = [
        SphericalPCA(1).fit(draw_spiked_rows("Cauchy", rng, *size)) for _ in range(300)
    ]
    pvalues = np.array([[fit.dimension_test(k).pvalue for k in (1, 2)] for fit in fits])
    power, level = np.mean(pvalues <= 0.05, axis=0)
    assert power > 0.8
    assert 0.01 < level < 0.07


@pytest.mark.parametrize("noise", ["normal", "t3"])
def test_the_ics_test_holds_its_level_with_any_spherical_noise(noise):
    rng = np.random.default_rng(0)
    fits = [ICS().fit(draw_sources_with_noise(noise, rng, 500, 5)) for _ in range(100)]
    assert np.mean([fit.dimension_test(2).pvalue <= 0.05 for fit in fits]) < 0.07


def test_the_ics_test_holds_its_level_with_lognormal_noise():
    samples = np.random.default_rng(0).lognormal(size=(60, 1000, 2))
    pvalues = np.array([ICS().fit(X).dimension_test(0).pvalue for X in samples])
    assert (pvalues <= 0.05).mean() < 0.07
    assert pvalues.min() > 0.002


@pytest.mark.parametrize("size", [(200, 8), (40, 300)])
def test_pca_keeps_the_dimension_that_the_test_estimates(size):
    X = draw_spiked_rows("t3", np.random.default_rng(0), *size)
    pca = SphericalPCA("test").fit(X)
    assert pca.n_components_ == 2
    assert_allclose(pca.components_, SphericalPCA(2).fit(X).components_)


@pytest.mark.parametrize("pair", [("cov", "cov4"), ("sign", "t")])
def test_ics_keeps_sources_of_highest_and_lowest_kurtosis(pair):
    X = draw_sources_with_noise("normal", np.random.default_rng(0), 8000, 5)
    estimated = ICS("test", scatter1=pair[0], scatter2=pair[1]).fit_transform(X)
    assert_allclose(
        np.abs(np.corrcoef(estimated.T, X[:, :2].T)[:2, 2:]), np.eye(2), atol=0.2
    )


def test_rank_two_data_have_two_components():
    X = np.random.default_rng(0).standard_normal((50, 2)) @ [[1, 0, 1, 0], [0, 1, 2, 0]]
    assert SphericalPCA("test").fit(X).n_components_ == 2


@pytest.mark.parametrize(
    "model", [SphericalPCA(), ICS(), ICS(scatter2="symmt")], ids=repr
)
def test_the_pvalue_ignores_order_and_units_on_tied_data(model):
    X = np.random.default_rng(0).integers(0, 4, (60, 4)).astype(float)
    before = model.fit(X).dimension_test(1)
    after = model.fit(0.3 * X[::-1, ::-1] + 1).dimension_test(1)
    assert after.pvalue == pytest.approx(before.pvalue, rel=1e-4)
    assert after.df == 5
    with pytest.raises(ValueError, match="at most 2"):
        model.dimension_test(3)


@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        (SphericalPCA(), "explained_variance_ratio_"),
        (SphericalPCA(score_type="rank"), "explained_variance_ratio_"),
        (SpatialCovariance(score_type="rank"), "covariance_"),
        (ICS(scatter2="symmsign"), "kurtosis_"),
        (SpatialCCA(scatter="symmhuber"), "correlations_"),
    ],
    ids=repr,
)
def test_lags_are_used_and_reported(model, attribute):
    X, y = np.hsplit(np.random.default_rng(0).standard_normal((400, 5)), [3])
    exact = getattr(model.fit(X, y), attribute)
    assert model.n_lags_ is None
    lagged = getattr(model.set_params(n_lags=40).fit(X, y), attribute)
    assert model.n_lags_ == 40
    assert 1e-6 < np.abs(lagged - exact).max() < 0.05
