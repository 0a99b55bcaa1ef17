import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.multivariate.manova import MANOVA

from spatialnp_py import SpatialRegression, location_test

fit_formula = SpatialRegression.from_formula


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_t(4, (120, 4)), columns=["a", "b", "x", "z"])
    frame["a"] += frame.x
    return frame.assign(g=rng.choice(["u", "v", "w"], 120))


def test_least_squares_test_equals_pillai_trace(data):
    actual = fit_formula("a + b ~ x + g", data, score_type="identity").anova()
    expected = MANOVA.from_formula("a + b ~ x + g", data).mv_test()
    for term in ("x", "g"):
        row = expected[term]["stat"].loc["Pillai's trace"]
        assert actual.statistic[term] == pytest.approx(row["Value"])
        assert actual.pvalue[term] == pytest.approx(row["Pr > F"])


def test_a_main_effect_is_tested_without_its_interaction(data):
    actual = fit_formula("a ~ x * g", data, score_type="identity").anova()
    additive = smf.ols("a ~ x + g", data).fit()
    expected = additive.compare_f_test(smf.ols("a ~ x", data).fit())[1]
    assert actual.index.tolist() == ["x", "g", "x:g"]
    assert actual.pvalue["g"] == pytest.approx(expected)


@pytest.mark.parametrize("standardize", ["inner", "outer"])
@pytest.mark.parametrize("score", ["sign", "rank"])
def test_one_factor_gives_the_several_sample_test(data, score, standardize):
    options = {"standardize": standardize}
    actual = fit_formula("a + b ~ g", data, score_type=score, **options).score_test()
    expected = location_test(data[["a", "b"]], groups=data.g, score=score, **options)
    assert actual.df == expected.df == 4
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-5)
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=1e-4)


def test_a_two_by_two_table_of_signs_gets_its_exact_p_value():
    # Here the chi-squared test would reject 9% of true nulls.
    group = np.repeat([0.0, 1], 18)
    y = np.arange(36.0)[np.r_[0:12, 18:24, 12:18, 24:36]]
    result = SpatialRegression(equal_scatter=True).fit(group[:, None], y).score_test()
    assert result.pvalue == pytest.approx(stats.fisher_exact([[12, 6], [6, 12]]).pvalue)


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_compare_equals_score_test_of_the_dropped_terms(data, score):
    full = fit_formula("a + b ~ x + z + g", data, score_type=score)
    compared = full.compare(fit_formula("a + b ~ I(2 * x)", data, score_type=score))
    assert compared.df == 6
    assert compared.pvalue == pytest.approx(full.score_test(["z", "g"]).pvalue)
    intercept_only = fit_formula("a + b ~ 1", data, score_type=score)
    assert full.compare(intercept_only).statistic == pytest.approx(
        full.score_test().statistic
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a + b ~ z", {}, "not nested"),
        ("a + z ~ x", {}, "same responses"),
        ("a + b ~ x", {"score_type": "rank"}, "same way"),
        ("a + b ~ x + z + g", {}, "fewer coefficients"),
    ],
)
def test_incomparable_models_raise(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit_formula("a + b ~ x + g", data).compare(
            fit_formula(formula, data, **options)
        )


def test_unknown_term_raises_with_the_valid_names(data):
    with pytest.raises(ValueError, match=r"'x', 'C\(g\)', not 'g'"):
        fit_formula("a + b ~ x + C(g)", data).score_test("g")


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_residuals_of_rounding_error_are_not_tested(data, score):
    data["b"] = 0.1 * data.x + 0.3
    options = {"score_type": score, "standardize": "outer"}
    assert fit_formula("b ~ x + z", data, **options).score_test("z").pvalue == 1
    with pytest.raises(ValueError, match="column 'b' of y"):
        fit_formula("a + b ~ x + z", data, **options).score_test("z")


def test_summary_prints_both_tables_and_escapes_names(data):
    summary = fit_formula(
        "a + `<b>` ~ x + g", data.rename(columns={"b": "<b>"})
    ).summary()
    text = str(summary)
    assert "n = 120, residual df = 116" in text
    assert "Response <b>" in text
    assert "g[T.w]" in text
    assert "<b>" not in summary._repr_html_()
    assert summary.terms.df.tolist() == [2, 4]
    assert summary.to_frame().loc[("a", "x"), "pvalue"] < 1e-6


@pytest.mark.parametrize(
    ("score", "efficiency"), [("sign", np.pi / 4), ("rank", 0.967)]
)
def test_standard_errors_approach_the_known_efficiency(score, efficiency):
    X, y = np.random.default_rng(0).standard_normal((2, 4000, 2))
    robust, classical = (
        SpatialRegression(score_type=name).fit(X, y).standard_errors()[0]
        for name in (score, "identity")
    )
    assert_allclose(robust / classical, efficiency**-0.5, rtol=0.08)


def test_exact_fit_raises_in_score_test(data):
    exact = data.assign(a=data.x + data.z, b=data.x - data.z)
    with pytest.raises(ValueError, match="fits most rows exactly"):
        fit_formula("a + b ~ x + z", exact).score_test("z")


def test_univariate_sign_test_corrects_for_a_binary_predictor():
    # The group's signs add up to 5, which by chance they reach 11% of the time.
    rng = np.random.default_rng(0)
    group = np.arange(30) < 9
    pvalues = []
    for x, y in rng.standard_normal((150, 2, 30)):
        signs = np.sign(SpatialRegression().fit(x[:, None], y).residuals_[:9, 0])
        if abs(signs.sum()) == 5 and signs.all():
            model = SpatialRegression().fit(np.column_stack([x, group]), y)
            pvalues.append(model.score_test("x1").pvalue)
    assert len(pvalues) >= 3
    assert min(pvalues) > 0.05


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_wide_responses_are_tested_on_diagonal_scales(rng, score):
    X = rng.standard_normal((30, 2))
    y = rng.standard_normal((30, 80))
    y = (y + 0.5 * X[:, :1]) * rng.lognormal(0, 3, 80)
    model = SpatialRegression(score_type=score, standardize="diagonal").fit(X, y)
    assert (model.anova().pvalue < 0.01).tolist() == [True, False]
    assert "Score tests" in str(model.summary())


def test_sign_test_has_nominal_size_with_tied_residuals(rng):
    group = np.arange(155) < 31
    rejection_count = 0
    for x, *errors in rng.standard_normal((100, 4, 155)):
        errors = np.transpose(errors) * np.where(group, 2, 0.5)[:, None]
        y = np.clip(np.round(errors), -2, 2) + np.round(x)[:, None]
        model = SpatialRegression().fit(np.column_stack([group, np.round(x)]), y)
        rejection_count += model.score_test("x0").pvalue < 0.05
    assert rejection_count <= 7


@pytest.mark.parametrize(("n", "p"), [(30, 20), (93, 22), (24, 150)])
def test_many_responses_have_nominal_size_under_heteroscedasticity(rng, n, p):
    pvalues = []
    for _ in range(150):
        x = rng.standard_normal((n, 2))
        y = rng.standard_normal((n, p)) * np.abs(x[:, :1])
        model = SpatialRegression(score_type="rank").fit(x, y)
        pvalues.append(model.score_test("x0").pvalue)
    assert stats.binom.sf(np.less(pvalues, 0.05).sum() - 1, 150, 0.07) > 0.01
    assert 0.4 < np.mean(pvalues) < 0.6


def test_compare_accepts_different_auto_standardizations(rng):
    x = rng.standard_normal((22, 4))
    y = rng.standard_normal((22, 5))
    small, large = (SpatialRegression().fit(x[:, :k], y) for k in (1, 4))
    assert (small.standardize_, large.standardize_) == ("inner", "diagonal")
    expected = large.score_test(["x1", "x2", "x3"]).pvalue
    assert large.compare(small).pvalue == pytest.approx(expected)


def test_wald_test_of_many_responses_has_nominal_size_under_heteroscedasticity(rng):
    rejection_count = 0
    for _ in range(60):
        x = rng.standard_normal((93, 2))
        y = rng.standard_normal((93, 22)) * np.abs(x[:, :1])
        rejection_count += SpatialRegression().fit(x, y).contrast("x0").pvalue < 0.05
    assert stats.binom.sf(rejection_count - 1, 60, 0.07) > 0.01
