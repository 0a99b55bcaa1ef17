"""Properties of `compat.ics` that parity cases do not cover."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from spatialnp_py._errors import InsufficientDataError, NoSolutionError
from spatialnp_py.compat import ics, icsnp, mnm

X = np.random.default_rng(0).standard_t(5, (40, 3))
MIXING = np.array([[2.0, 1, 0], [0, 1, 3], [1, 0, 1]]) * [1e-8, 1, 1e8]
RED = "#DF536B"
GREEN = "#61D04F"


@pytest.mark.parametrize("shape", [(700, 3), (60, 30)])
def test_tcov_equals_its_definition_with_duplicate_rows(shape):
    rows = np.random.default_rng(1).standard_normal(shape)
    rows[1] = rows[0]
    first, second = np.triu_indices(len(rows), 1)
    differences = rows[first] - rows[second]
    weights = np.exp(-(pdist(rows, "mahalanobis") ** 2))
    expected = (differences.T * weights) @ differences / weights.sum()

    actual = ics.ICS_tcov(rows).scatter

    assert np.abs(actual - expected).max() < 1e-11 * np.abs(expected).max()


def test_mcd_is_equivariant_and_independent_of_row_order():
    expected = ics.ICS_mcd_rwt(X, location=True, nsamp=1)
    actual = ics.ICS_mcd_rwt(X[::-1] @ MIXING, location=True, nsamp=1)
    np.testing.assert_allclose(actual.location, expected.location @ MIXING)
    np.testing.assert_allclose(actual.scatter, MIXING.T @ expected.scatter @ MIXING)


def test_raw_mcd_of_all_rows_is_the_covariance():
    np.testing.assert_allclose(ics.ICS_mcd_raw(X, alpha=1).scatter, np.cov(X.T))


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: ics.scovq(X, X[:, 0], 0.6, 0.5), ValueError, "q1 must be less"),
        (lambda: ics.scovq(X, X[:, 0], 0, 1), InsufficientDataError, "select 0 row"),
        (lambda: ics.scovq(X, X[:, 0], type=10), ValueError, "from 1 to 9; got 10"),
        (lambda: ics.scovq(X, X[:, :2]), ValueError, "y must hold one number"),
        (lambda: ics.cov4_wt(X, X[:, 0]), ValueError, "no negative entry"),
        (lambda: ics.ICS_tcov(X, beta=1e9), NoSolutionError, "smaller beta"),
        (lambda: ics.ICS_mcd_raw(X, alpha=0.4), ValueError, "alpha must be at least"),
        (lambda: ics.ICS_mcd_raw(X, nsamp=10**9), ValueError, "nsamp must be at most"),
        (lambda: ics.ICS_mcd_raw(X[:4]), InsufficientDataError, "at least 5"),
        (
            lambda: ics.ICS_mcd_raw(np.c_[X, np.arange(40) < 4], nsamp=1),
            NoSolutionError,
            "lie on a hyperplane",
        ),
        (lambda: ics.coef(X), TypeError, "coef takes a result of ICS"),
    ],
)
def test_invalid_input_raises(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()


def test_singular_second_scatter_gives_nan_only_for_scaled_kurtoses():
    singular = X[:2].T @ X[:2]
    unscaled = ics.ics(X, S2=singular, stdKurt=False)
    with pytest.warns(UserWarning, match="1 of the 3 kurtoses are zero"):
        scaled = ics.ics(X, S2=singular)
    assert np.isnan(scaled.gKurt).all()
    np.testing.assert_array_equal(scaled.UnMix, unscaled.UnMix)
    np.testing.assert_allclose(
        unscaled.UnMix @ singular @ unscaled.UnMix.T,
        np.diag(unscaled.gKurt),
        atol=1e-13,
    )


@pytest.mark.parametrize("function", [ics.ics, ics.ics2])
def test_older_interfaces_are_accurate_for_nearly_collinear_columns(function):
    nearly_collinear = X[:, :1] + X * [1, 1e-3, 1e-6]
    np.testing.assert_allclose(
        function(nearly_collinear).gKurt, function(X).gKurt, 1e-8
    )


def test_dataframe_methods_serve_as_function_arguments():
    np.testing.assert_allclose(ics.ics(X, S1=pd.DataFrame.cov).UnMix, ics.ics(X).UnMix)
    np.testing.assert_allclose(
        icsnp.tyler_shape(X, init=pd.DataFrame.corr, steps=1),
        icsnp.tyler_shape(X, init=np.corrcoef(X.T), steps=1),
    )
    np.testing.assert_allclose(
        ics.cov4(X, pd.DataFrame.median), ics.cov4(X, np.median(X, axis=0))
    )


def test_generics_call_the_methods(capsys):
    fit = ics.ICS(X)
    np.testing.assert_array_equal(ics.components(fit, index=2), fit.scores[:, [1]])
    np.testing.assert_array_equal(ics.coef(fit, index=-1), fit.W[1:])
    assert ics.summary(fit) == fit.summary()
    ics.show(fit)
    assert capsys.readouterr().out == f"{fit}\n"
    ax = ics.screeplot(fit, names_arg=["a", "b", "c"])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "c"]


def get_points_by_color(ax):
    lines = [line for line in ax.lines if line.get_linestyle() == "None"]
    return {line.get_color(): np.asarray(line.get_xdata()) for line in lines}


@pytest.mark.parametrize(
    "col",
    [
        np.resize([1, 2, 3], 40),
        pd.Series(np.resize([1.0, 2.0, 3.0], 40)),
        pd.Categorical(np.resize(["a", "b", "c"], 40)),
        [1, 2, 3],
        ["k", RED, GREEN],
    ],
)
def test_plot_gives_each_row_its_palette_color(col):
    fit = ics.ics(X)
    points = get_points_by_color(ics.plot(fit, index=[1], col=col).axes[0])
    assert list(points) == ["k", RED, GREEN]
    np.testing.assert_array_equal(points[RED], fit.Scores["IC.1"][1::3])


def test_colors_follow_their_rows_when_incomplete_rows_are_dropped():
    incomplete = X[:, :2].copy()
    incomplete[0] = np.nan
    estimate = {"location": [0, 0], "scatter": np.eye(2)}
    for figure in (
        mnm.pairs2(incomplete[:, 0], incomplete[:, 1], col=[2, 3]),
        mnm.plotShape(estimate, X=incomplete, color_points=[2, 3], color_ell=4),
    ):
        points = next(filter(None, map(get_points_by_color, figure.axes)))
        assert any(np.array_equal(points[RED], column[2::2]) for column in X.T)


@pytest.mark.parametrize(
    "call",
    [
        lambda: icsnp.pair_diff(np.ones((13_000, 10))),
        lambda: icsnp.pair_sum(np.ones((13_000, 10))),
        lambda: icsnp.pair_prod(np.ones((13_000, 10))),
        lambda: ics.cov(np.ones((3, 30_000))),
        lambda: ics.covOrigin(np.ones((3, 30_000))),
        lambda: ics.scovq(np.ones((6, 30_000)), np.arange(6)),
        lambda: mnm.runifsphere(10**10, 3),
        lambda: mnm.rmvpowerexp(10**10, [0, 0]),
        lambda: mnm.mv_l1lm("Y ~ Z", data=dict.fromkeys("YZ", np.eye(400, 160))),
    ],
)
def test_result_above_the_memory_limit_raises(call):
    with pytest.raises(ValueError, match="above the memory limit of 4 GiB"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda count: ics.mvnorm_kur_test(X, "simulation", count),
        lambda count: icsnp.HP_loc_test(X, method="permutation", n_perm=count),
        lambda count: icsnp.ind_ictest(X, [1], method="simulation", n_simu=count),
        lambda count: mnm.mv_1sample_test(X, 0, "sign", "outer", "signchange", count),
    ],
)
def test_resample_count_above_the_limit_raises(call):
    with pytest.raises(ValueError, match="at most"):
        call(10**10)
