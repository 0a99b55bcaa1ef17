import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.covariance import MinCovDet
from sklearn.decomposition import FastICA

from parity.studies.dimensions import compute_amari_error, draw_mixed_sources
from spatialnp_py import ICS, CloseKurtosesWarning, huber_scatter
from spatialnp_py._input.options import SolverOptions
from spatialnp_py.models import dimensions

pytestmark = pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")

SCATTER_NAMES = ["cov", "cov4", "sign", "symmsign", "rank", "signrank"]
SCATTER_NAMES += ["huber", "symmhuber", "t", "symmt"]
SCATTER_PAIRS = list(
    zip(SCATTER_NAMES, SCATTER_NAMES[1:] + SCATTER_NAMES[:1], strict=True)
)
X, MIXING = draw_mixed_sources(300, 0, np.random.default_rng(0))


@pytest.mark.parametrize(("first", "second"), SCATTER_PAIRS)
@pytest.mark.parametrize("units", [1, [1e-100, 1, 1e100], 1e100, 1e-100])
def test_coordinates_are_affine_invariant(first, second, units):
    before, after = (ICS(scatter1=first, scatter2=second) for _ in range(2))
    transformed = (X @ MIXING + 5)[::-1] * units
    assert_allclose(
        after.fit_transform(transformed)[::-1], before.fit_transform(X), atol=1e-4
    )
    assert_allclose(after.kurtosis_, before.kurtosis_, rtol=1e-6)
    assert_allclose(
        after.inverse_transform(after.transform(transformed)), transformed, rtol=1e-8
    )


def test_both_scatters_are_diagonal_even_with_ties():
    rounded = np.round(X)
    model = ICS(scatter1="symmhuber", scatter2="huber").fit(rounded)
    Z = model.transform(rounded)
    assert_allclose(huber_scatter(Z, symmetrized=True).scatter, np.eye(3), atol=1e-6)
    assert_allclose(huber_scatter(Z).scatter, np.diag(model.kurtosis_), atol=1e-6)
    assert (np.diff(model.kurtosis_) < 0).all()
    assert (Z.mean(axis=0) > np.median(Z, axis=0)).all()


def test_robust_ics_recovers_contaminated_sources_better_than_fastica():
    rng = np.random.default_rng(1)
    errors = []
    for _ in range(5):
        rows, mixing = draw_mixed_sources(2000, 0.05, rng)
        models = ICS(scatter1="symmsign", scatter2="symmhuber"), FastICA(random_state=0)
        errors.append(
            [compute_amari_error(m.fit(rows).components_, mixing) for m in models]
        )
    ics_errors, fastica_errors = np.transpose(errors)
    assert np.median(ics_errors) < 0.1
    assert np.median(fastica_errors) > 0.3
    assert (ics_errors < fastica_errors).all()


def test_callables_may_return_a_matrix_an_estimate_or_an_estimator():
    named = ICS(scatter1="huber", scatter2="cov").fit(X)
    custom = ICS(scatter1=huber_scatter, scatter2=lambda Z: np.cov(Z.T)).fit(X)
    assert_allclose(custom.transform(X), named.transform(X), atol=1e-6)

    mcd = MinCovDet(random_state=0)
    assert_allclose(ICS(scatter1=mcd.fit).fit(X).location_, mcd.location_)


def test_fewer_components_are_the_leading_ones():
    model = ICS(2).fit(X)
    assert_allclose(model.components_, ICS().fit(X).components_[:2])
    assert_allclose(model.components_ @ model.mixing_, np.eye(2), atol=1e-12)


@pytest.mark.parametrize("pair", [("cov", "cov4"), ("symmsign", "symmhuber")])
def test_only_close_kurtoses_warn(pair, recwarn):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.laplace(size=3000), rng.standard_normal((3000, 2))])
    ICS(2, scatter1=pair[0], scatter2=pair[1]).fit(rows)
    assert not recwarn
    with pytest.warns(CloseKurtosesWarning, match="coordinates ics1 and ics2 differ"):
        ICS(scatter1=pair[0], scatter2=pair[1]).fit(rows)


def test_warning_names_a_run_of_kept_coordinates():
    rows = np.random.default_rng(0).standard_normal((200, 8))
    with pytest.warns(CloseKurtosesWarning, match="coordinates ics0 to ics3 differ"):
        ICS(4).fit(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scatter2": "cov"}, "must differ"),
        ({"scatter1": "tyler"}, "Did you mean 'sign'"),
        ({"scatter1": np.cov}, "rowvar=False"),
        ({"scatter1": lambda Z: -np.eye(3)}, "positive definite"),
        ({"n_components": 4}, "more than the 3 dimensions"),
    ],
)
def test_invalid_options_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        ICS(**options).fit(X)


@pytest.mark.parametrize("source", ["normal", "laplace", "exponential", "lognormal"])
def test_identically_distributed_sources_warn(source):
    rng = np.random.default_rng(0)
    with pytest.warns(CloseKurtosesWarning) as caught:
        list(map(ICS().fit, getattr(rng, source)(size=(200, 1000, 2))))
    assert len(caught) > 180


def test_fobi_influence_approximates_the_jackknife():
    model = ICS().fit(np.random.default_rng(0).gamma([3, 3], size=(800, 2)))
    rows, kurtosis, scatters = model._coordinates
    refits = dimensions.compute_jackknife_errors(
        rows, scatters, kurtosis, SolverOptions(), 800, 800
    )
    refits = dimensions.compute_spacing_errors(refits)
    errors = dimensions.compute_fobi_spacing_errors(rows, kurtosis)
    assert_allclose((errors**2).sum(axis=1), (refits**2).sum(axis=1), rtol=0.2)


@pytest.mark.parametrize("first", ["cov", "sign"])
@pytest.mark.parametrize("decimals", [16, 7, 4, 2])
@pytest.mark.parametrize("units", [1, [2.54, 1e-9, 1, 1e9, 1 / 3, 7]])
def test_columns_that_sum_to_zero_have_one_source_fewer(first, decimals, units):
    rows = np.random.default_rng(0).gamma(np.arange(1, 7), size=(300, 6))
    rows -= rows.mean(axis=1, keepdims=True)
    rounded = rows.round(decimals) * units
    model = ICS(scatter1=first).fit(rounded)
    expected = ICS(scatter1=first).fit(rows[:, :5])

    assert model.n_components_ == 5
    assert np.abs(model.components_ * units).max() < 2
    tolerance = max(10.0**-decimals, 1e-6)
    assert_allclose(model.kurtosis_, expected.kurtosis_, rtol=tolerance)
    assert_allclose(
        model.transform(rounded), expected.transform(rows[:, :5]), atol=30 * tolerance
    )
    restored = model.inverse_transform(model.transform(rounded))
    assert_allclose(restored / units, rows, atol=3 * tolerance)


def test_a_constant_column_has_no_weight():
    model = ICS().fit(np.column_stack([X, np.full(300, 0.1)]))
    assert_allclose(
        model.components_, np.pad(ICS().fit(X).components_, [(0, 0), (0, 1)])
    )
    assert model.location_[3] == 0.1


def test_low_variance_directions_above_rounding_error_are_kept():
    rng = np.random.default_rng(1)
    nearly_collinear = np.column_stack([X, X[:, 0] + 1e-3 * rng.laplace(size=300)])
    with_indicator = np.column_stack(
        [nearly_collinear.round(5), rng.random(300) < 0.05]
    )
    with_outlier = np.vstack([X, 1e12 * X[:1]])
    assert ICS().fit(nearly_collinear).n_components_ == 4
    assert ICS().fit(with_indicator).n_components_ == 5
    assert (
        ICS(scatter1="sign", scatter2="symmsign").fit(with_outlier).n_components_ == 3
    )
