import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from parity.studies.coverage import simulate_growth_power
from spatialnp_py import SpatialRegression

fit_formula = SpatialRegression.from_formula
each_score = pytest.mark.parametrize("score", ["sign", "rank", "identity"])


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    subject, week = np.divmod(np.arange(120), 5)
    frame = pd.DataFrame(rng.standard_t(4, (120, 2)), columns=["a", "b"])
    frame += 3 * rng.standard_normal((24, 2))[subject]
    return frame.assign(subject=subject, week=week, arm=subject % 2)


@each_score
def test_within_effects_are_invariant_to_the_subjects_levels(visits, score):
    visits = visits.drop(index=[0, 1, 7, 13])
    shifted = visits.assign(a=visits.a + 1000 * np.cos(visits.subject))
    expected, actual = (
        fit_formula("a + b ~ arm * week", rows, clusters="subject", score_type=score)
        for rows in (visits, shifted)
    )
    assert_allclose(actual.coef_[:, 1:], expected.coef_[:, 1:], atol=1e-6)
    assert_allclose(
        actual.standard_errors()[0][:, 1:], expected.standard_errors()[0][:, 1:], 1e-4
    )
    assert actual.score_test("arm:week").pvalue == pytest.approx(
        expected.score_test("arm:week").pvalue, rel=1e-4
    )


@each_score
def test_clustered_fit_is_affine_and_regression_equivariant(visits, score):
    X = visits[["arm", "week"]].to_numpy()[3:]
    y = visits[["a", "b"]].to_numpy()[3:]
    clusters = visits.subject.to_numpy()[3:]
    mixing = np.array([[2.0, 1], [-1, 300]])
    slopes = np.array([[5.0, -2], [1, 7]])
    model = SpatialRegression(score_type=score)
    residuals = model.fit(X, y, clusters=clusters).residuals_
    model.fit(X[::-1] + 9, (y @ mixing + X @ slopes + 4)[::-1], clusters=clusters[::-1])
    assert_allclose(model.residuals_[::-1], residuals @ mixing, atol=1e-3)


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_an_outlier_in_every_cluster_does_not_hide_effects(visits, score):
    visits["a"] += 2 * visits.week + 10 * visits.arm
    rows = 5 * np.arange(24) + np.arange(24) % 5
    visits.loc[rows, "a"] += 1e9 * (-1) ** (np.arange(24) // 2)
    model = fit_formula("a ~ arm + week", visits, clusters="subject", score_type=score)
    assert_allclose(model.coef_[0], [10, 2], rtol=0.3)


def test_balanced_least_squares_has_the_cluster_covariance_of_each_cell_mean(visits):
    model = fit_formula(
        "a ~ C(week)", visits, clusters="subject", score_type="identity"
    )
    expected = smf.ols("a ~ C(week)", visits).fit(
        cov_type="cluster", cov_kwds={"groups": visits.subject, "use_correction": False}
    )
    assert_allclose(model.coef_covariance(), expected.cov_params() * 24 / 23)
    assert_allclose(model.coef_table().standard_error, expected.bse * (24 / 23) ** 0.5)


@each_score
def test_one_large_cluster_costs_no_power(score):
    rng = np.random.default_rng(0)
    clusters = np.append(np.arange(40).repeat(3), np.zeros(57, int))
    x = np.column_stack([clusters % 2, rng.standard_normal(177)])
    slopes = 2 + rng.standard_normal(40)
    slopes[0] = -2
    y = 10 * x[:, 0] + slopes[clusters] * x[:, 1] + rng.standard_normal(177)
    model = SpatialRegression(score_type=score).fit(x, y, clusters=clusters)
    assert model.anova().pvalue.max() < 0.001


def test_within_standard_error_matches_the_spread_for_random_slopes_of_a_skewed_x():
    rng = np.random.default_rng(0)
    clusters = np.arange(100).repeat(8)
    estimates = []
    for _ in range(16):
        x = rng.lognormal(0, 1.5, (800, 1))
        y = x[:, 0] * rng.standard_normal(100)[clusters] + rng.normal(0, 0.1, 800)
        model = SpatialRegression().fit(x, y, clusters=clusters)
        estimates.append([model.coef_[0, 0], model.standard_errors()[0][0, 0]])
    slopes, errors = np.transpose(estimates)
    assert 0.6 < np.sqrt(np.mean(slopes**2) / np.mean(errors**2)) < 1.4


def test_one_subject_who_changes_arm_does_not_determine_its_effect(visits):
    visits.loc[0, "arm"] = 1
    visits["a"] += 20 * visits.arm
    model = fit_formula("a ~ arm + week", visits, clusters="subject")
    assert model.coef_table().pvalue["a", "arm"] < 0.001


def test_confounded_strata_use_the_wald_test(visits):
    visits["age"] = 30 * visits.arm + visits.week
    model = fit_formula("a ~ arm + age", visits, clusters="subject", score_type="rank")
    result = model.score_test("arm")
    assert result.statistic_name == "Wald T2"
    assert result.pvalue == pytest.approx(model.contrast("arm").pvalue)


@each_score
@pytest.mark.parametrize("term", ["C(subject)", "week:C(subject)"])
def test_term_with_a_coefficient_for_each_cluster_is_not_testable(visits, score, term):
    model = fit_formula(
        f"a ~ week + {term}", visits, clusters="subject", score_type=score
    )
    with pytest.warns(UserWarning, match="not testable"):
        assert model.anova().pvalue.isna().tolist() == [False, True]


def test_clustered_model_with_an_executor_can_be_pickled(visits):
    with ThreadPoolExecutor(1) as pool:
        model = fit_formula(
            "a + b ~ arm + week", visits, clusters="subject", workers=pool
        )
    model.workers = None
    assert pickle.loads(pickle.dumps(model)).coef_table().equals(model.coef_table())


@pytest.mark.parametrize(("score", "minimum"), [("sign", 0.6), ("rank", 0.75)])
def test_unequal_growth_rates_are_detected(score, minimum):
    assert simulate_growth_power(score, 1, 30, np.random.default_rng(0)) >= minimum
