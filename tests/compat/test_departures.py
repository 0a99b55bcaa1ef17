"""Correct results in the cases where SpatialNP 1.1-6 departs from its definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import spatialnp_py as sp
from spatialnp_py import compat
from tests import naive
from tests.naive import assert_close


def compute_rejection_rate(pvalues):
    return np.mean(np.asarray(pvalues) <= 0.05)


def test_duplicate_rows_keep_the_sign_of_their_ranks(X, iris):
    X[1] = X[0]
    X[2] = -X[0]
    X[3] = 0
    assert_close(compat.spatial_rank(X, shape=False), naive.compute_scores(X, "rank"))
    signed = compat.spatial_signrank(X, center=False, shape=False)
    assert_close(signed, naive.compute_scores(X, "signrank"))
    result = compat.sr_indep_test(iris.iloc[:, :2], iris.iloc[:, 2:4], score="rank")
    assert result.statistic == pytest.approx(130.3, abs=0.05)


def test_duplicate_rows_have_a_zero_symmetrised_sign(iris):
    X = iris.iloc[:, :4].to_numpy()
    assert_close(
        compat.SSCov(X),
        naive.average_outer_products(naive.compute_scores(X, "symmsign")),
    )
    assert_close(
        compat.RCov(X), naive.average_outer_products(naive.compute_scores(X, "rank"))
    )
    shape = compat.symmsign_shape(X)
    assert_close(naive.update_shape(X, "symmsign", 0, shape), shape)


def test_signed_ranks_subtract_their_centre(X):
    assert_close(compat.spatial_signrank(X + 10), compat.spatial_signrank(X), 1e-5)
    fixed = compat.spatial_signrank(X, center=[1, 2, 3], shape=4 * np.eye(3))
    assert_close(fixed, naive.compute_scores(X, "signrank", np.array([1, 2, 3])))
    assert fixed.attributes["center"].tolist() == [1, 2, 3]


def test_points_at_the_centre_have_sign_zero(rng, X):
    assert not compat.spatial_signs(X, center=X[4])[4].any()
    huber = compat.mvhuberM(X, location=X[4])
    assert_close(huber.scatter, compat.mvhuberM(X).scatter, 1e-5)
    for scores in rng.integers(1, 6, (50, 30, 2)).astype(float):
        center = compat.ae_hl_estimate(scores, shape=False)
        averages = naive.list_walsh_averages(scores)
        assert (
            naive.compute_subgradient_norm(averages, np.asarray(center), np.eye(2))
            < 1e-5
        )


def test_symmetrised_independence_permutes_observations(rng):
    pvalues = [
        compat.sr_indep_test(
            *blocks, score="symmsign", cond=True, cond_n=39, rng=rng
        ).p_value
        for blocks in rng.standard_normal((150, 2, 20, 2))
    ]
    assert 0.01 < compute_rejection_rate(pvalues) < 0.1  # R rejects 84%


def test_one_sample_rank_test_is_standardised_at_the_null(X):
    shape = sp.spatial_shape(X, score="signrank", center="origin").scatter
    ranks = naive.compute_scores(X, "signrank", shape=shape)
    expected = X.size * (ranks.mean(axis=0) ** 2).sum() / (ranks**2).sum(axis=1).mean()
    for units in (1, [1, 30, 0.01]):
        result = sp.location_test(X * units, score="rank")
        assert result.statistic == pytest.approx(expected, rel=1e-6)


def test_sign_sphericity_estimates_the_centre(rng):
    X = rng.standard_normal((50, 3))
    shifted = sp.sphericity_test(X + 5)
    assert shifted.statistic == pytest.approx(sp.sphericity_test(X).statistic)
    with pytest.warns(UserWarning, match="not centred"):
        compat_result = compat.sr_sphere_test(X + 5)
    about_origin = sp.sphericity_test(X + 5, center="origin")
    assert compat_result.statistic == pytest.approx(about_origin.statistic)


def test_symmetrised_sphericity_does_not_overflow_from_1291_rows(rng):
    n = 1291
    X = rng.standard_normal((n, 2))
    u, v = np.moveaxis(naive.compute_signs(X[:, None] - X), -1, 0)
    entries = np.c_[(u * u - v * v).sum(axis=1), (u * v).sum(axis=1)]
    mean = entries.mean(axis=0)
    covariance = np.cov(entries.T, bias=True)
    expected = n / 4 * mean @ np.linalg.solve(covariance, mean)
    assert compat.sr_sphere_test(X, "symmsign").statistic == pytest.approx(expected)


def test_symmetrised_sphericity_controls_type_i_error_in_small_samples(rng):
    stack = rng.standard_normal((300, 40, 5))
    result = sp.sphericity_test(stack, score="symmsign")
    assert 0.01 < compute_rejection_rate(result.pvalue) < 0.08  # R rejects 59%
    with pytest.raises(ValueError, match="more than 14"):
        compat.sr_sphere_test(stack[0, :10], "symmsign")
    with pytest.warns(UserWarning, match="rejects too often"):
        compat.sr_sphere_test(stack[0], "symmsign")


def test_huber_keeps_a_fixed_centre(X):
    fit = compat.mvhuberM(X, fixed_loc=True, location=[3, 3, 3])
    assert fit.location.tolist() == [3, 3, 3]
    assert_close(naive.update_huber_scatter(X - 3, fit.scatter), fit.scatter, 1e-5)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_stopping_does_not_depend_on_units(rng, X, unit):
    assert_close(compat.ae_hl_estimate(X * unit) / unit, compat.ae_hl_estimate(X))
    assert_close(compat.symm_mvtmle(X * unit) / unit**2, compat.symm_mvtmle(X))
    mixed = compat.sr_loc_test(X * [unit, 1, 1 / unit])
    assert mixed.statistic == pytest.approx(compat.sr_loc_test(X).statistic)
    wide = rng.standard_normal((90, 30))
    assert_close(compat.signs_shape(wide * unit), compat.signs_shape(wide))


def test_iteration_stops_at_max_iter(X):
    with pytest.warns(sp.ConvergenceWarning, match="2 iterations"):
        fit = sp.spatial_shape(X, max_iter=2)
    assert (fit.n_iter, fit.converged) == (2, False)
    with pytest.raises(ValueError, match="steps must be an integer"):
        compat.mvhuberM(X, steps=2.5)


def test_small_pvalues_are_not_zero(iris):
    X = iris.iloc[:, :4]
    result = compat.sr_loc_test(X, g=iris.species)
    expected = stats.chi2.sf(result.statistic, 8)
    assert 0 < expected < 1e-30
    assert result.p_value == pytest.approx(expected, rel=1e-9, abs=0)
    permuted = compat.sr_loc_test(X, g=iris.species, cond=True, cond_n=99, rng=0)
    assert permuted.p_value == 0.01


def test_equivariant_median_keeps_its_shape_normalised(rng):
    X = rng.standard_normal((200, 40))
    shape = compat.ae_spatial_median(X).attributes["shape"]
    assert np.linalg.det(shape) == pytest.approx(1)
    assert_close(shape, compat.signs_shape(X), 1e-5)


def test_tied_univariate_signs_are_corrected(rng):
    x, y = rng.integers(1, 6, (2, 60))
    groups = np.arange(60) % 2
    signs = np.sign(x - np.median(x))
    one_sample = compat.sr_loc_test(x, nullvalue=3).statistic
    assert one_sample == pytest.approx(np.sign(x - 3).sum() ** 2 / (x != 3).sum())
    two_sample = compat.sr_loc_test(x, g=groups).statistic
    assert two_sample == pytest.approx(60 * np.corrcoef(signs, groups)[0, 1] ** 2)
    correlation = np.corrcoef(signs, np.sign(y - np.median(y)))[0, 1]
    assert compat.sr_indep_test(x, y).statistic == pytest.approx(60 * correlation**2)


def test_one_column_follows_the_general_definitions():
    x = np.array([[1.0], [2], [3], [10], [100]])
    assert compat.ae_spatial_median(x).tolist() == [3]
    assert compat.ae_hl_estimate(x).tolist() == [6]
    assert compat.symm_mvtmle(x).item() == pytest.approx(126.1, abs=0.05)
    signed = naive.compute_scores(x, "signrank", 6)
    assert_close(compat.spatial_signrank(x), signed)
    assert_close(compat.SRCov(x), naive.average_outer_products(signed))
    huber = compat.symmhuber(x)
    assert_close(
        naive.update_huber_scatter(naive.list_differences(x), huber, spread=2),
        huber,
        1e-5,
    )
    ranks = compat.sr_loc_test(x, g=list("aabbb"), score="rank").statistic
    assert ranks == pytest.approx(stats.kruskal([1, 2], [3, 10, 100]).statistic * 5 / 4)


def test_zero_steps_return_the_initial_value(X):
    for estimator in (compat.signs_shape, compat.signrank_shape):
        shape = estimator(X, steps=0)
        assert_close(shape, naive.normalize_determinant(np.cov(X.T)))
        assert_close(shape.attributes["location"], X.mean(axis=0))
    for estimator in (compat.ae_spatial_median, compat.ae_hl_estimate):
        assert_close(estimator(X, steps=0), compat.ae_spatial_median(X, shape=False))


def test_more_lags_than_rows_give_the_complete_estimator(X):
    assert_close(compat.symmhuber_inc(X, m=500), compat.symmhuber(X))
    assert_close(compat.symm_mvtmle_inc(X, m=500), compat.symm_mvtmle(X))
    assert_close(compat.symmsign_shape_inc(X, m=500), compat.symmsign_shape(X))


@pytest.mark.parametrize("estimator", [compat.ae_spatial_median, compat.ae_hl_estimate])
def test_fixed_shape_locations_honour_their_arguments(X, estimator):
    start = estimator(X, init=[1, 1, 1], shape=4 * np.eye(3), steps=0)
    assert start.tolist() == [1, 1, 1]
    with pytest.warns(sp.ConvergenceWarning):
        estimator(X, shape=False, maxiter=1)
    rough, fine = (estimator(X, shape=False, eps=eps) for eps in (10, 1e-12))
    assert np.abs(rough - fine).max() > 1e-9


def test_hypothesis_test_arguments_take_effect_or_raise(X):
    first = X[:21]
    second = X[21:]
    shifted = compat.sr_loc_test(first + 2, second, nullvalue=[2, 2, 2]).statistic
    assert shifted == pytest.approx(compat.sr_loc_test(first, second).statistic)
    for Y in (None, second):
        result = compat.sr_loc_test(first, Y, score="rank", cond=True, cond_n=99)
        assert (result.parameter_name, result.parameter) == ("replications", 99)
    with pytest.raises(sp.NoSolutionError, match="did not converge"):
        compat.sr_loc_test(X, maxiter=1)
    with pytest.raises(ValueError, match="42 rows but g has 2"):
        compat.sr_loc_test(X, g=["a", "b"])
    with pytest.raises(ValueError, match="two levels"):
        compat.sr_indep_test(X, g=pd.Categorical(["a", "b", "c"]))


def test_data_frames_are_accepted_and_rows_are_dropped_jointly(X):
    for covariance in (compat.SCov, compat.SSCov, compat.RCov):
        assert_close(covariance(pd.DataFrame(X)), covariance(X))
    expected = compat.sr_indep_test(X[2:, :2], X[2:, 2]).statistic
    X[0, 0] = X[1, 2] = np.nan
    result = compat.sr_indep_test(X[:, :2], X[:, 2], na_action="omit")
    assert result.statistic == pytest.approx(expected)
    assert compat.sr_sphere_test(X, na_action="omit").data_name == "X"


def test_invalid_input_raises_and_quantile_one_gives_covariance(X):
    assert_close(compat.mvhuberM(X, qg=1).scatter, np.cov(X.T, bias=True))
    assert_close(compat.symmhuber(X, qg=1), np.cov(X.T))
    with pytest.raises(ValueError, match="nu must be at least 0"):
        compat.symm_mvtmle(X, nu=-1)
    with pytest.raises(ValueError, match="location has length 2"):
        compat.SCov(X, location=[0, 0])
    with pytest.raises(ValueError, match="column 2 of X is collinear"):
        compat.signs_shape(X[:, [0, 1, 0]])


def test_joint_sign_estimate_converges_when_center_equals_a_row(rng):
    coincidence_count = 0
    for X in rng.standard_normal((300, 10, 2)):
        fit = sp.spatial_shape(X)
        assert fit.converged
        updated = naive.update_shape(X, "sign", fit.location, fit.scatter)
        assert_close(updated, fit.scatter, 1e-5)
        coincidence_count += (fit.location == X).all(axis=1).any()
    assert coincidence_count > 10


def test_the_joint_sign_estimate_does_not_cycle_among_tied_points(rng):
    for X in rng.integers(1, 6, (400, 40, 2)).astype(float):
        fit = sp.spatial_shape(X)
        assert fit.converged
        updated = naive.update_shape(X, "sign", fit.location, fit.scatter)
        assert_close(updated, fit.scatter, 1e-5)
        assert naive.compute_subgradient_norm(X, fit.location, fit.scatter) < 0.05
