import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.multivariate.manova import MANOVA

from parity.studies.coverage import Scenario, simulate_regression_pvalues
from spatialnp_py import SpatialRegression, location_estimate

fit_formula = SpatialRegression.from_formula


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_t(4, (120, 3)), columns=["a", "b", "x"])
    frame["a"] *= frame.x
    groups = {"g": rng.choice(list("uvw"), 120), "h": rng.choice([1, 2], 120)}
    return frame.assign(**groups, unit=np.arange(120) // 4)


def test_least_squares_with_unequal_scatter_is_hc2(data):
    model = fit_formula(
        "a + b ~ x + h", data, score_type="identity", equal_scatter=False
    )
    for name in "ab":
        expected = smf.ols(f"{name} ~ x + h", data).fit(cov_type="HC2").cov_params()
        assert_allclose(model.coef_covariance().loc[name, name], expected)


def test_least_squares_in_clusters_is_the_fixed_effects_fit_with_cr2(data):
    model = fit_formula("a ~ x + h", data, score_type="identity", clusters="unit")
    fixed_effects = smf.ols("a ~ x + h + C(unit)", data).fit()
    assert_allclose(model.coef_[0], fixed_effects.params[["x", "h"]])
    columns = data[["a", "x", "h"]]
    ols = smf.ols(
        "a ~ x + h - 1", columns - columns.groupby(data.unit).transform("mean")
    ).fit()
    X = ols.model.exog
    bread = np.asarray(ols.normalized_cov_params)
    cluster_terms = []
    for rows, residuals in zip(
        np.split(X, 30), ols.resid.to_numpy().reshape(30, 4), strict=True
    ):
        values, axes = np.linalg.eigh(np.eye(4) - rows @ bread @ rows.T)
        cluster_terms.append(bread @ rows.T @ (axes / values**0.5) @ axes.T @ residuals)
    assert_allclose(
        model.coef_covariance().iloc[1:, 1:], np.array(cluster_terms).T @ cluster_terms
    )

    # With equal leverages that is the usual cluster covariance.
    mean = smf.ols("a ~ 1", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.unit}
    )
    model = fit_formula("a ~ 1", data, score_type="identity", clusters=data.unit)
    assert_allclose(model.coef_covariance(), mean.cov_params())


def test_a_contrast_of_least_squares_is_the_classical_test(data):
    model = fit_formula("a ~ x + g", data, score_type="identity")
    ols = smf.ols("a ~ x + g", data).fit()
    equations = ["g[T.v] - g[T.w] = 0.2", "2 * x = 1"]
    actual = model.contrast(equations)
    assert actual.pvalue == pytest.approx(ols.f_test(equations).pvalue)
    assert_allclose(actual.table.pvalue, ols.t_test(equations).pvalue)
    assert_allclose(actual.table[["lower", "upper"]], ols.t_test(equations).conf_int())

    row = MANOVA.from_formula("a + b ~ x + g", data).mv_test()["x"]["stat"].iloc[2]
    joint = fit_formula("a + b ~ x + g", data, score_type="identity").contrast("x")
    assert joint.pvalue == pytest.approx(row["Pr > F"])


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_contrast_specifications_are_equivalent(data, score):
    model = fit_formula("a + b ~ x + g", data, score_type=score)
    expected = model.contrast("g[T.v] - g[T.w]")
    weights = np.array([0, 0, 1, -1])
    for specification in (weights, weights[1:], {"g[T.w]": -1, "g[T.v]": 1}):
        assert_allclose(model.contrast(specification).table, expected.table)
    repeated = model.contrast([weights, 2 * weights])
    assert (repeated.df, repeated.pvalue) == (2, pytest.approx(expected.pvalue))

    rows = np.kron(np.eye(2), weights)
    covariance = rows @ model.coef_covariance().to_numpy() @ rows.T
    differences = expected.table.estimate.to_numpy()
    assert expected.statistic == pytest.approx(
        differences @ np.linalg.solve(covariance, differences)
    )
    assert_allclose(expected.table.standard_error**2, covariance.diagonal())


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("height", "one linear expression"),
        ("x * x", "one linear expression"),
        ("x - x", "not all zero"),
        (["x = 1", "x = 2"], "contradict"),
        ([1, 2], "one weight each"),
        ({"z": 1}, "Each coefficient"),
    ],
)
def test_invalid_contrast_raises(data, specification, message):
    with pytest.raises(ValueError, match=message):
        fit_formula("a ~ x + g", data).contrast(specification)


def test_simple_effects_of_means_are_welchs_tests(data):
    model = fit_formula(
        "a ~ g * C(h)", data, score_type="identity", equal_scatter=False
    )
    table = model.posthoc("g", by="h", control="u", adjust="none")
    assert table.group1.tolist() == ["v", "w", "v", "w"]
    for _, row in table.iterrows():
        within = data[data.h == row["C(h)"]]
        first, second = (within.a[within.g == g] for g in (row.group1, "u"))
        welch = stats.ttest_ind(first, second, equal_var=False)
        assert row.pvalue == pytest.approx(welch.pvalue)
        assert_allclose([row.lower, row.upper], welch.confidence_interval())


def test_pairwise_effects_average_the_other_factor_equally(data):
    model = fit_formula("a + b ~ g * C(h) + x", data, score_type="rank")
    table = model.posthoc("g")
    grid = pd.DataFrame({"g": list("uuvv"), "h": [1, 2, 1, 2], "x": 0.0})
    expected = np.array([1, 1, -1, -1]) @ model.predict(grid) / 2
    assert_allclose(table.loc[0, ["shift_a", "shift_b"]].astype(float), expected)
    assert table.pvalue_adjusted.min() == pytest.approx(min(3 * table.pvalue.min(), 1))


def test_empty_cell_makes_only_its_contrasts_inestimable(data):
    model = fit_formula("a + b ~ g * C(h)", data[(data.g != "w") | (data.h == 1)])
    assert model.anova().df.tolist() == [4, 2, 2]
    assert model.posthoc("g").pvalue.isna().tolist() == [False, True, True]
    assert model.posthoc("g", by="h").pvalue.isna().sum() == 2
    assert "Aliased" in str(model.summary())


def test_a_shift_is_a_regression_on_a_dummy(data):
    shift = location_estimate(data[["a", "b"]], groups=data.h, pair=(2, 1))
    model = fit_formula("a + b ~ h", data)
    assert_allclose(model.coef_[:, 0], shift.location, atol=1e-6)
    assert_allclose(model.standard_errors()[0][:, 0], shift.standard_errors, rtol=1e-5)


def test_effects_of_single_clusters_have_no_standard_error(data):
    table = fit_formula(
        "a ~ x + C(unit)", data, score_type="rank", clusters="unit"
    ).coef_table()
    assert table.standard_error.notna().tolist() == [False, True, *[False] * 29]


def test_single_row_group_has_an_unbounded_interval(data):
    data.loc[0, "g"] = "z"
    table = fit_formula("a ~ g", data).coef_table()
    assert np.isinf(table.upper).tolist() == [False, False, False, True]


@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario((60,), 1, "sign", errors="covariate", covariates=1, log_sd=1.5),
        Scenario((15, 15), 1, "sign", "five-level"),
        Scenario((5, 20), 1, "sign", "t3", "group", 4, covariates=1),
    ],
    ids=Scenario.format_label,
)
def test_score_wald_and_t_tests_hold_their_level(score, scenario):
    rng = np.random.default_rng(0)
    pvalues = simulate_regression_pvalues(scenario._replace(score=score), 100, rng)
    rejection_count = (pvalues <= 0.05).sum(axis=0).max()
    assert stats.binom.sf(rejection_count - 1, len(pvalues), 0.07) > 0.01


def test_anova_names_its_statistic_and_summary_says_which_test_to_trust(data):
    classical = fit_formula("a + b ~ x + g", data, score_type="identity").anova()
    assert classical.loc["g", ["statistic_name", "df"]].tolist() == [
        "Pillai's trace",
        2,
    ]
    summary = fit_formula("a + b ~ x + g", data).summary()
    assert summary.terms.loc["g", ["statistic_name", "df"]].tolist() == ["Q2", 4]
    assert "trust the score test" in str(summary)


@pytest.mark.parametrize("clusters", [None, "unit"])
def test_frequency_weights_equal_repeated_rows(data, clusters):
    data["count"] = np.arange(120) % 3
    weighted = fit_formula(
        "a + b ~ x + g", data, clusters=clusters, sample_weight="count"
    )
    repeated = fit_formula(
        "a + b ~ x + g", data.loc[data.index.repeat(data["count"])], clusters=clusters
    )
    assert_allclose(weighted.coef_table(), repeated.coef_table())
    assert_allclose(weighted.anova().pvalue, repeated.anova().pvalue)
    assert len(weighted.residuals_) == 80


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
@pytest.mark.parametrize(
    ("responses", "standardize"),
    [("a", "auto"), ("a + b", "inner"), ("a + b", "diagonal")],
)
def test_fractional_weights_give_the_slopes_of_proportional_counts(
    data, score, responses, standardize
):
    counts = 1 + np.arange(120) % 4
    expected, actual = (
        fit_formula(
            f"{responses} ~ x + unit",
            data,
            sample_weight=weights,
            score_type=score,
            standardize=standardize,
        )
        for weights in (counts, counts / 1000)
    )
    assert_allclose(actual.coef_, expected.coef_, atol=1e-5)
    # The Hodges-Lehmann estimate pairs each row with its own copies.
    atol = 0.02 if score == "rank" else 1e-5
    assert_allclose(actual.intercept_, expected.intercept_, atol=atol)


@pytest.mark.parametrize("weight", [1.5, 1e9])
def test_inference_and_clusters_need_weights_that_are_counts(data, weight):
    weights = np.full(120, weight)
    model = SpatialRegression().fit(data[["x"]], data.a, sample_weight=weights)
    assert_allclose(model.coef_, SpatialRegression().fit(data[["x"]], data.a).coef_)
    for method in (model.coef_table, model.anova, model.score_test, model.summary):
        with pytest.raises(ValueError, match="tests need sample_weight to hold whole"):
            method()
    with pytest.raises(ValueError, match="clusters needs sample_weight to hold whole"):
        model.fit(data[["x"]], data.a, clusters=data.unit, sample_weight=weights)


def test_summary_reports_a_small_cluster_count(data):
    model = fit_formula("a ~ x + h", data, clusters=data.unit // 4)
    assert model.anova(method="permutation", rng=0).df.tolist() == [1, 1]
    assert "8 clusters" in str(model.summary())


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_rounding_a_response_with_nonzero_slope_preserves_standard_errors(score):
    x, errors = np.random.default_rng(0).standard_normal((2, 5000, 1))
    exact, rounded = (
        SpatialRegression(score_type=score).fit(x, y).standard_errors()[0]
        for y in (x + errors, np.round(x + errors))
    )
    assert_allclose(rounded, exact, rtol=0.2)


def test_comparison_without_pvalue_warns(rng):
    data = {"Y": rng.standard_normal((18, 3)), "g": list("ab") * 9}
    model = SpatialRegression.from_formula("Y ~ g", data, clusters=np.arange(18) // 6)
    with pytest.warns(UserWarning, match="no p-value: too few rows or clusters"):
        assert model.posthoc("g").pvalue.isna().all()


def test_constant_in_contrast_expression_raises(data):
    model = fit_formula("a ~ x", data)
    with pytest.raises(ValueError, match="Move the constant"):
        model.contrast("x - 2")
    assert model.contrast("x = 2").pvalue < 0.01


def test_factor_named_like_a_result_column_gets_a_suffix(data):
    table = fit_formula("a ~ g * shift", data.assign(shift=data.h > 1)).posthoc(
        "g", by="shift"
    )
    expected = fit_formula("a ~ g * C(h)", data).posthoc("g", by="h")
    assert_allclose(table["shift"], expected["shift"])
    assert table.shift_level.tolist() == [False] * 3 + [True] * 3


def test_covariate_passed_as_factor_raises(data):
    with pytest.raises(ValueError, match="x is a covariate"):
        fit_formula("a ~ g * x", data).posthoc("g", by="x")


def test_effects_are_taken_at_the_mean_of_a_transformed_covariate(data):
    ols = smf.ols("a ~ g * (x + I(x**2))", data).fit()
    first, second = ols.predict(pd.DataFrame({"g": ["u", "v"], "x": data.x.mean()}))
    table = fit_formula("a ~ g * poly(x, 2)", data, score_type="identity").posthoc("g")
    assert table["shift"][0] == pytest.approx(first - second)
