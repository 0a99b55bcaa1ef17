"""nan_policy="marginalize", compared with definitions that loop over the rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import spatialnp_py as snp
from spatialnp_py.estimates.conditional import (
    condition_on_observed,
    equate_squared_distances,
)

COVARIANCE = np.array([[4, 2, 0, 1], [2, 3, -1, 0], [0, -1, 2, 0.5], [1, 0, 0.5, 1]])
MARGINALIZE = {"nan_policy": "marginalize"}


def draw_incomplete_rows(n, fraction=0.15):
    rng = np.random.default_rng(n)
    X = rng.multivariate_normal([1, 2, 3, 4], COVARIANCE, n)
    X[rng.random(X.shape) < fraction] = np.nan
    return X[~np.isnan(X).all(axis=1)]


def compute_row_moments(row, scatter):
    """Return a centered row's completion, squared distance and conditional scatter."""
    observed = ~np.isnan(row)
    block = scatter[np.ix_(observed, observed)]
    regression = scatter[:, observed] @ np.linalg.inv(block)
    squared_distance = row[observed] @ np.linalg.solve(block, row[observed])
    conditional_scatter = scatter - regression @ scatter[observed]
    return regression @ row[observed], squared_distance, conditional_scatter


@pytest.mark.parametrize("df", [0, 1, 5])
def test_estimate_solves_the_em_equations(df):
    X = draw_incomplete_rows(60)
    if df == 0:
        fit = snp.spatial_shape(X, **MARGINALIZE)
    else:
        fit = snp.t_scatter(X, df=df, **MARGINALIZE)
    rows, distances, conditional = map(
        np.array,
        zip(
            *(compute_row_moments(row - fit.location, fit.scatter) for row in X),
            strict=True,
        ),
    )
    weights = (df + np.isfinite(X).sum(axis=1)) / (df + distances)

    assert fit.converged
    assert fit.n_samples == len(X)
    update = (rows.T * weights) @ rows / len(X) + conditional.mean(axis=0)
    assert_allclose(update, fit.scatter, atol=1e-6)
    assert_allclose((weights if df else weights**0.5) @ rows, 0, atol=1e-5)


def test_normal_estimate_of_a_monotone_pattern_has_its_closed_form():
    x, y = draw_incomplete_rows(50, 0)[:, :2].T
    slope, intercept = np.polyfit(x[:35], y[:35], 1)
    X = np.column_stack([x, np.where(np.arange(50) < 35, y, np.nan)])
    fit = snp.SpatialCovariance(score_type="identity", **MARGINALIZE).fit(X)
    assert_allclose(fit.location_, [x.mean(), intercept + slope * x.mean()], 1e-7)
    assert_allclose(fit.covariance_[0], np.var(x, ddof=1) * np.array([1, slope]), 1e-6)


@pytest.mark.parametrize(
    "score_type",
    ["sign", "t", "huber", "identity", "symmsign", "symmhuber", "regularized"],
)
def test_covariance_is_consistent_and_distances_are_marginal(score_type):
    X = draw_incomplete_rows(4000)
    n_lags = 2 if score_type.startswith("symm") else "auto"
    fit = snp.SpatialCovariance(
        score_type=score_type, n_lags=n_lags, **MARGINALIZE
    ).fit(X)
    assert_allclose(fit.location_, [1, 2, 3, 4], atol=0.1)
    assert_allclose(fit.covariance_, COVARIANCE, atol=0.3)

    rows = X[:40] - fit.location_
    expected = [compute_row_moments(row, fit.covariance_)[1] for row in rows]
    assert_allclose(fit.mahalanobis(X[:40]), expected)
    assert_allclose(fit.dist_[:40], expected)
    log_densities = [
        stats.multivariate_normal(cov=fit.covariance_[np.ix_(o, o)]).logpdf(row[o])
        for row, o in zip(rows, ~np.isnan(rows), strict=True)
    ]
    assert fit.score(X[:40]) == pytest.approx(np.mean(log_densities))


def test_estimate_follows_units_and_ignores_row_order_and_outlier_size():
    X = draw_incomplete_rows(80)
    X[0] = [1e12, np.nan, -1e12, 1e12]
    units = np.array([1e-80, 1, 1e5, 1e80])
    expected = snp.SpatialCovariance(**MARGINALIZE).fit(X)
    X[0] *= 1e10
    actual = snp.SpatialCovariance(**MARGINALIZE).fit(X[::-1] * units)
    assert_allclose(actual.location_ / units, expected.location_, 1e-6)
    assert_allclose(actual.correlation_, expected.correlation_, atol=1e-6)
    assert_allclose(actual.dist_[-2::-1], expected.dist_[1:], 1e-5)


def test_complete_data_and_empty_rows_give_the_usual_estimate():
    X = draw_incomplete_rows(40, 0)
    with_empty_row = np.vstack([X, np.full(4, np.nan)])
    assert_array_equal(
        snp.spatial_shape(with_empty_row, **MARGINALIZE).scatter,
        snp.spatial_shape(X).scatter,
    )
    covariance = snp.SpatialCovariance(**MARGINALIZE).fit(X)
    assert np.isnan(covariance.mahalanobis(with_empty_row)).tolist() == [0] * 40 + [1]
    scores = snp.SphericalPCA(**MARGINALIZE).fit_transform(with_empty_row)
    assert_allclose(scores[:-1], snp.SphericalPCA().fit_transform(X))
    assert np.isnan(scores[-1]).all()


def test_location_is_labelled_and_a_fixed_center_is_kept():
    frame = pd.DataFrame(draw_incomplete_rows(60), columns=list("abcd"))
    pd.testing.assert_series_equal(
        snp.spatial_location(frame, **MARGINALIZE).location,
        snp.spatial_shape(frame, **MARGINALIZE).location,
    )
    fit = snp.t_scatter(frame, center=[1, 2, 3, 4], **MARGINALIZE)
    assert fit.location.tolist() == [1, 2, 3, 4]


def test_pca_decomposes_the_covariance_and_scores_conditional_means():
    X = draw_incomplete_rows(100)
    covariance = snp.SpatialCovariance(**MARGINALIZE).fit(X).covariance_
    pca = snp.SphericalPCA(2, **MARGINALIZE).fit(X)
    assert_allclose(
        pca.components_ @ covariance,
        pca.explained_variance_[:, None] * pca.components_,
        atol=1e-9,
    )
    completed = [compute_row_moments(row - pca.location_, covariance)[0] for row in X]
    assert_allclose(pca.transform(X), completed @ pca.components_.T, atol=1e-9)


PAIR_ESTIMATORS = [
    partial(snp.spatial_shape, score="symmsign"),
    partial(snp.t_scatter, symmetrized=True),
    partial(snp.huber_scatter, symmetrized=True),
]


def test_symmetrized_estimate_is_that_of_the_incomplete_differences():
    X = draw_incomplete_rows(30)
    first, second = np.triu_indices(len(X), 1)
    expected = snp.t_scatter(X[first] - X[second], center="origin", **MARGINALIZE)
    actual = snp.t_scatter(X, symmetrized=True, **MARGINALIZE)
    assert_allclose(actual.scatter, expected.scatter, atol=1e-6)
    assert actual.location is None
    assert actual.n_lags is None


@pytest.mark.parametrize("estimate", PAIR_ESTIMATORS)
def test_pair_estimate_with_one_missing_cell_is_near_the_complete_one(estimate):
    X = draw_incomplete_rows(60, 0)
    expected = estimate(X).scatter
    X[np.abs(X[:, 0] - 1).argmin(), 0] = np.nan
    assert_allclose(estimate(X, **MARGINALIZE).scatter, expected, atol=0.1)


@pytest.mark.parametrize(
    "estimate",
    [
        *PAIR_ESTIMATORS,
        partial(snp.spatial_location, score="rank"),
        snp.regularized_tyler,
    ],
)
def test_weights_equal_repeated_incomplete_rows(estimate):
    X = draw_incomplete_rows(24)
    weights = 1 + np.arange(len(X)) % 3
    actual = estimate(X, weights=weights, **MARGINALIZE)
    expected = estimate(X.repeat(weights, axis=0)[::-1], **MARGINALIZE)
    assert_allclose(actual.scatter, expected.scatter, atol=1e-6)
    if expected.location is not None:
        assert_allclose(actual.location, expected.location, atol=1e-6)


def test_lagged_pairs_are_reported_and_ignore_the_row_order():
    X = draw_incomplete_rows(400)
    actual = snp.spatial_shape(X, score="symmsign", **MARGINALIZE)
    expected = snp.spatial_shape(X[::-1], score="symmsign", **MARGINALIZE)
    assert actual.n_lags == 50
    assert_allclose(actual.scatter, expected.scatter, atol=1e-6)


@pytest.mark.parametrize("shape", ["identity", COVARIANCE], ids=["identity", "matrix"])
@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_location_for_a_fixed_shape_solves_its_equation(score, shape):
    X = draw_incomplete_rows(20, 0.1)
    location = snp.spatial_location(X, score=score, shape=shape, **MARGINALIZE).location
    if score == "rank":
        first, second = np.triu_indices(len(X))
        X = (X[first] + X[second]) / 2
    scatter = np.eye(4) if isinstance(shape, str) else shape
    total = np.zeros(4)
    for row in X[~np.isnan(X).all(axis=1)]:
        completed, squared_distance, _ = compute_row_moments(row - location, scatter)
        weight = (np.isfinite(row).sum() / squared_distance) ** 0.5
        total += completed * (1 if score == "identity" else weight)
    assert_allclose(total / len(X), 0, atol=1e-6)


@pytest.mark.parametrize("score", ["sign", "symmsign", "identity"])
def test_shape_exists_with_few_rows_per_column(score):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((24, 20))
    complete = snp.spatial_shape(X, score=score).scatter
    X[rng.random(X.shape) < 0.1] = np.nan
    fit = snp.spatial_shape(X, score=score, **MARGINALIZE)
    assert fit.converged
    assert np.linalg.cond(fit.scatter) < 2 * np.linalg.cond(complete)


def draw_wide_rows(n, p=150):
    """Return complete rows with one strong factor, and a copy with 10% missing."""
    rng = np.random.default_rng(0)
    X = 2 * rng.standard_normal((n, 1)) * np.resize([1, -1], p)
    X += rng.standard_normal((n, p))
    return X, np.where(rng.random(X.shape) < 0.1, np.nan, X)


@pytest.mark.parametrize("score_type", ["symmsign", "sign", "rank", "identity"])
def test_wide_pca_is_near_that_of_the_complete_rows(score_type):
    X, incomplete = draw_wide_rows(30)
    expected = snp.SphericalPCA(1, score_type=score_type).fit(X)
    actual = clone(expected).set_params(**MARGINALIZE).fit(incomplete)
    assert abs(actual.components_[0] @ expected.components_[0]) > 0.995
    assert_allclose(actual.explained_variance_, expected.explained_variance_, 0.1)
    assert_allclose(
        actual.explained_variance_ratio_, expected.explained_variance_ratio_, 0.05
    )
    assert_allclose(
        np.abs(actual.transform(incomplete)), np.abs(expected.transform(X)), atol=2
    )


def test_wide_covariance_follows_units_and_calibrates_new_distances():
    X, incomplete = draw_wide_rows(130)
    with pytest.warns(UserWarning, match='Falling back to score_type="regularized"'):
        fit = snp.SpatialCovariance(**MARGINALIZE).fit(incomplete[:30])
    assert np.median(fit.mahalanobis(X[30:])) == pytest.approx(150, rel=0.15)
    units = np.resize([1e-9, -3, 1e9], 150)
    converted = (incomplete * units)[:, ::-1]
    model = snp.SpatialCovariance(score_type="regularized", **MARGINALIZE)
    actual = model.fit(converted[29::-1]).mahalanobis(converted)
    assert_allclose(actual, fit.mahalanobis(incomplete), 1e-6)


def test_wide_incomplete_outlier_is_flagged():
    _, X = draw_wide_rows(130)
    X[[3, 40]] += 2.5
    flags = snp.SpatialOutlierDetector(**MARGINALIZE).fit(X[:30]).predict(X) < 0
    assert flags[[3, 40]].all()
    assert flags.sum() <= 8


def test_wide_pca_scores_new_incomplete_rows():
    rng = np.random.default_rng(0)
    X = 3 * rng.standard_normal((30, 1)) + rng.standard_normal((30, 200))
    pca = snp.SphericalPCA(1, **MARGINALIZE).fit(X[:20])
    incomplete = np.where(rng.random((10, 200)) < 0.3, np.nan, X[20:])
    assert_allclose(pca.transform(incomplete), pca.transform(X[20:]), atol=2)


@pytest.mark.parametrize("has_noise", [False, True])
def test_low_rank_conditioning_equals_the_dense_definition(has_noise):
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((6, 4))
    noise_scales = rng.uniform(0.5, 2, 6) if has_noise else None
    scatter = factor @ factor.T + (np.diag(noise_scales**2) if has_noise else 0)
    rows = rng.standard_normal((20, 6))
    np.put_along_axis(rows, rng.random((20, 6)).argsort()[:, :3], np.nan, axis=1)

    actual = condition_on_observed(rows, factor, noise_scales)

    for index, row in enumerate(rows):
        completed, squared_distance, _ = compute_row_moments(row, scatter)
        block = scatter[np.ix_(~np.isnan(row), ~np.isnan(row))]
        assert_allclose(actual.completed[index], completed)
        assert_allclose(actual.squared_distances[index], squared_distance)
        assert_allclose(actual.log_determinants[index], np.linalg.slogdet(block)[1])


def test_equated_distances_keep_their_quantiles_and_their_order():
    distances = np.append(stats.chi2(2).ppf([0.1, 0.99]), [1e3, 1e5, 1e9])
    actual = equate_squared_distances(distances, np.full(5, 2), 6)
    assert_allclose(actual[:2], stats.chi2(6).ppf([0.1, 0.99]))
    assert np.isfinite(actual).all()
    assert (np.diff(actual) > 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: snp.spatial_shape(X, score="rank", **MARGINALIZE), "supports only"),
        (lambda X: snp.t_scatter(X, steps=2, **MARGINALIZE), "complete rows"),
        (lambda X: snp.spatial_shape(X.T, **MARGINALIZE), "use regularized_tyler"),
        (lambda X: snp.SphericalPCA("test", **MARGINALIZE).fit(X), "complete rows"),
        (lambda X: snp.SpatialCCA(**MARGINALIZE).fit(X, X), "not supported"),
        (
            lambda X: snp.SpatialCovariance(standardize="outer", **MARGINALIZE).fit(X),
            "standardize='outer'",
        ),
    ],
)
def test_unsupported_options_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(draw_incomplete_rows(30))


def test_columns_that_are_never_observed_together_are_named():
    frame = pd.DataFrame(draw_incomplete_rows(40, 0), columns=list("abcd"))
    frame.loc[:19, "a"] = np.nan
    frame.loc[20:, "c"] = np.nan
    with pytest.raises(ValueError, match="both column 'a' of X and column 'c'"):
        snp.spatial_shape(frame, **MARGINALIZE)


def test_iteration_limit_warns():
    with pytest.warns(snp.ConvergenceWarning):
        fit = snp.t_scatter(draw_incomplete_rows(40), max_iter=2, **MARGINALIZE)
    assert not fit.converged
