"""Properties of `compat.mnm` that parity cases do not cover."""

import inspect
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rbridge
from rbridge._counterparts import convert_to_r_name
from spatialnp_py.compat import mnm

RNG = np.random.default_rng(0)
X, Z = RNG.standard_t(5, (2, 36, 3))
BLOCK, TREATMENT = np.divmod(np.arange(36), 3)
ORDER = RNG.permutation(36)
MIXING = np.array([[1e4, 0, 1e-3], [2e4, 1, 0], [0, 3, 1e-3]])
DATA = {"Y": X, "u": Z[:, 0], "g": TREATMENT.astype(str)}


@pytest.mark.requires_r("MNM")
@pytest.mark.parametrize("name", mnm.__all__)
def test_parameter_names_match_r(name):
    code = "setdiff(names(formals(getExportedValue('MNM', name))), '...')"
    r_names = rbridge.evaluate(code, {"name": convert_to_r_name(name)})
    python_parameters = inspect.signature(getattr(mnm, name)).parameters.values()
    assert [
        convert_to_r_name(p.name)
        for p in python_parameters
        if p.kind == p.POSITIONAL_OR_KEYWORD
    ] == [*r_names]


@pytest.mark.requires_r("MNM")
def test_default_calls_reproduce_published_pvalues():
    lungs, beans = (
        rbridge.evaluate(
            f"data({name}, envir = environment()); {name}", packages=["MNM"]
        )
        for name in ("pulmonary", "beans")
    )
    assert mnm.mv_1sample_test(lungs).p_value == pytest.approx(0.08124066)
    test = mnm.mv_2way_test(beans[["y1", "y2", "y3"]], beans.Block, beans.Treatment)
    assert test.p_value == pytest.approx(0.006234575)
    inner = rbridge.compare("mv.1sample.test", lungs, score="rank", stand="inner")
    assert inner.changes_conclusion


@pytest.mark.parametrize("score", ["identity", "sign", "rank"])
def test_inner_results_are_invariant_to_coordinates_order_and_labels(score):
    def compute_invariants(rows, order):
        table = pd.DataFrame(rows[order], index=ORDER)  # compat goes by position
        block, g = (pd.Series(a[order]) for a in (BLOCK, TREATMENT))
        data = {"Y": table, "u": Z[order, 0], "g": g.astype(str)}
        full, restricted = (
            mnm.mv_l1lm(f, score, "i", data=data) for f in ("Y ~ u + g", "Y ~ u")
        )
        tests = [
            mnm.mv_1sample_test(table, 0, score, "i"),
            mnm.mv_Csample_test(table, g, score, "i"),
            mnm.mv_2way_test(table, block, g, score, "i"),
            mnm.mv_ind_test(table, Z[order], score),
            full,
            full.anova(restricted),
        ]
        estimates = [
            mnm.mv_1sample_est(table, score, "i"),
            mnm.mv_2sample_est(table, g > 0, score, "i"),
            mnm.mv_2way_est(table, block, g, score, "i")[1],
        ]
        pairs = [(e.location, e.vcov) for e in estimates]
        pairs.append((full.coefficients.T.ravel(), full.vcov))
        distances = [b @ np.linalg.solve(V, b) for b, V in pairs]
        return [test.statistic for test in tests] + distances

    assert compute_invariants(X @ MIXING, ORDER) == pytest.approx(
        compute_invariants(X, slice(None)), rel=1e-4
    )


@pytest.mark.parametrize("score", ["identity", "sign", "rank"])
def test_effect_covariance_is_invariant_to_additive_effects(score):
    shifted = X + 5 * Z[BLOCK] + 9 * Z[TREATMENT]
    before, after = (mnm.mv_2way_est(A, BLOCK, TREATMENT, score) for A in (X, shifted))
    np.testing.assert_allclose(
        after[0].vcov, before["Component 1 (mu1-mu0)"].vcov, 1e-6
    )
    np.testing.assert_allclose(
        after[0].location - before[0].location, 9 * (Z[1] - Z[0])
    )


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_outer_standard_errors_are_accurate_with_unequal_scales(score):
    """The dominant response's slope has the variance of a univariate regression."""
    rng = np.random.default_rng(3)
    n = 400
    data = {"Y": rng.standard_normal((n, 2)) * [1000, 1], "u": rng.standard_normal(n)}
    fit = mnm.mv_l1lm("Y ~ u - 1", score, data=data)
    expected = 1000 * (np.pi / (2 if score == "sign" else 3) / n) ** 0.5
    assert fit.vcov()[0, 0] ** 0.5 == pytest.approx(expected, rel=0.25)


def test_wald_test_by_signs_warns_in_small_samples():
    full, restricted = (
        mnm.mv_l1lm(f, "sign", data=DATA) for f in ("Y ~ u + g", "Y ~ u")
    )
    with pytest.warns(UserWarning, match="rejects too often"):
        assert full.anova(restricted, "Wald").parameter == 6


def test_pickled_regression_predicts_with_missing_values():
    u = Z[:, 0].copy()
    u[4] = np.nan
    fit = pickle.loads(pickle.dumps(mnm.mv_l1lm("X ~ u", "rank", x=False)))
    assert (len(fit.residuals()), fit.x) == (35, None)
    predicted = fit.predict({"u": u})
    assert np.isnan(predicted[4]).all()
    np.testing.assert_allclose(np.delete(predicted, 4, axis=0), fit.fitted())
    np.testing.assert_allclose(fit.predict({"u": u}, "omit"), fit.predict())


def test_power_exponential_tends_to_the_uniform_ball():
    radii = np.linalg.norm(mnm.rmvpowerexp(2000, [0, 0], Beta=1e6, rng=0), axis=1)
    assert stats.kstest(radii**2, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mnm.mv_1sample_test(X, stand="x"), "stand must be one of"),
        (lambda: mnm.mv_1sample_test(X, [0, 1]), "mu has length 2"),
        (lambda: mnm.mv_1sample_test(X[:3]), "too few"),
        (lambda: mnm.mv_Csample_test(X, np.ones(36)), "two levels"),
        (lambda: mnm.mv_Csample_test(X, BLOCK, epsilon=1), "epsilon"),
        (lambda: mnm.mv_2way_test(X[1:], BLOCK[1:], TREATMENT[1:]), "exactly once"),
        (lambda: mnm.mv_2sample_est(X, TREATMENT), "two levels, not 3"),
        (lambda: mnm.mv_1sample_est(X[:, 0], "sign"), "one column"),
        (lambda: mnm.mv_ind_test(X, Z, "s"), "score must be one of"),
        (lambda: mnm.mv_shape_test(X[:, [0, 0]]), "collinear"),
        (lambda: mnm.mv_l1lm("u ~ g", data=DATA), "two or more responses"),
        (lambda: mnm.mv_l1lm("Y ~ 1", "rank", data=DATA), "no coefficient"),
        (lambda: mnm.mv_l1lm("Y ~ u + I(2 * u)", data=DATA), "collinear"),
        (lambda: mnm.mvPCA(X).predict(X[:, :2]), "2 columns"),
        (lambda: mnm.mvPCA(0 * X), "constant"),
        (lambda: mnm.affine_trans(X, -np.eye(3), A_sqrt=True), "no square root"),
        (lambda: mnm.rmvpowerexp(5), "Location or Scatter"),
        (
            lambda: mnm.plotShape(mnm.mv_1sample_est(X)),
            "needs a location and a scatter",
        ),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_plots_take_r_graphical_parameters():
    frame = pd.DataFrame(X, columns=["a", "$b^$", "c"])
    mean, median = (mnm.mv_1sample_est(frame, score) for score in ("identity", "sign"))
    figure = mean.plot(median, X=frame, alim="e", lty_ell=[1, 2], color_ell="red")
    figure.canvas.draw()
    names = [text.get_text() for text in figure.legends[0].texts]
    assert names == ["sample mean vector", "spatial median"]
    panel = figure.axes[1]
    assert [line.get_linestyle() for line in panel.lines[1::2]] == ["-", "--"]
    assert np.ptp(panel.get_xlim()) < np.ptp(X[:, 1]) / 2

    fit = mnm.mv_l1lm("Y ~ u", data=DATA)
    drawn = fit.plot(col=2, pch=16).axes[1].lines[0].get_xydata()
    np.testing.assert_array_equal(drawn.T, [fit.fitted()[:, 1], fit.residuals()[:, 0]])
    pca = mnm.mvPCA(X, "sign")
    heights = [bar.get_height() for bar in pca.screeplot(2).patches]
    assert heights == pytest.approx(pca.EigenV[:2] / 3)
    assert pca.plot(type="lines").lines[0].get_ydata().sum() == pytest.approx(1)
    plt.close("all")


def test_long_variable_names_fit_their_panels():
    labels = ["sepal length (cm)", "od280_of_diluted_wines", "proanthocyanins_total"]
    figure = mnm.mv_1sample_est(X).plot(labels=labels, cex_labels=4, gap=2)
    figure.draw_without_rendering()
    for panel in figure.axes[::4]:
        assert panel.texts[0].get_window_extent().width < panel.bbox.width
        assert panel.bbox.width > figure.bbox.width / 5
    assert figure.get_layout_engine().get()["wspace"] == pytest.approx(0.04)
    plt.close(figure)


def test_estimate_after_diagonal_fallback_is_not_labelled_equivariant(rng):
    X = rng.standard_normal((30, 2))
    options = {"score": "sign", "stand": "inner"}
    assert mnm.mv_1sample_est(X, **options).est_name == "equivariant spatial median"
    X[4:, 1] = 0
    with pytest.warns(UserWarning, match="Falling back to"):
        assert mnm.mv_1sample_est(X, **options).est_name == "spatial median"


def test_na_exclude_pads_only_the_residuals_and_fitted_methods():
    rows = np.random.default_rng(0).standard_normal((20, 3))
    rows[[2, 7], [0, 2]] = np.nan
    data = {"Y": rows[:, :2], "x": rows[:, 2]}
    omitted = mnm.mv_l1lm("Y ~ x", data=data)
    excluded = mnm.mv_l1lm("Y ~ x", data=data, na_action="exclude")
    np.testing.assert_array_equal(excluded.residuals, omitted.residuals())
    for actual, expected in [
        (excluded.residuals(), omitted.residuals),
        (excluded.fitted(), omitted.fitted()),
    ]:
        assert np.isnan(actual[[2, 7]]).all()
        np.testing.assert_array_equal(np.delete(actual, [2, 7], axis=0), expected)
