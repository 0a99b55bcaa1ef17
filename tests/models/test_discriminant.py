import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils.estimator_checks import check_estimator

from parity.studies.classification import draw_problem, evaluate_model
from spatialnp_py import SpatialDiscriminantAnalysis

X, Y = load_iris(return_X_y=True)
INCOMPLETE = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
WIDE = np.random.default_rng(1).standard_normal((150, 200)) + 0.3 * Y[:, None]
parametrize_scatter = pytest.mark.parametrize("equal_scatter", [True, False])
WIDE_INCOMPLETE = np.where(
    np.random.default_rng(2).random(WIDE.shape) < 0.1, np.nan, WIDE
)
parametrize_data = pytest.mark.parametrize(
    "step_and_rows",
    [(1, X), (1, INCOMPLETE), (5, WIDE), (5, WIDE_INCOMPLETE)],
    ids=["tall", "NaN", "wide", "wide NaN"],
)


def fit_model(rows, labels, sample_weight=None, **options):
    model = SpatialDiscriminantAnalysis(nan_policy="marginalize", **options)
    return model.fit(rows, labels, sample_weight)


@pytest.mark.parametrize(
    "options", [{}, {"equal_scatter": False, "nan_policy": "marginalize"}], ids=str
)
def test_classifier_passes_scikit_learn_checks(options):
    results = check_estimator(SpatialDiscriminantAnalysis(**options), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_unshrunk_fit_is_classical_lda_of_the_inliers():
    model = fit_model(X, Y, shrinkage=0)
    inliers = X[model.support_]
    labels = Y[model.support_]
    means = np.array([inliers[labels == label].mean(axis=0) for label in range(3)])
    covariance = np.cov((inliers - means[labels]).T, ddof=3)
    assert model.support_.mean() > 0.95
    assert_allclose(model.locations_, means)
    assert_allclose(model.covariance_, covariance, rtol=1e-6)
    assert_allclose(
        model.components_ @ covariance @ model.components_.T, np.eye(2), atol=1e-6
    )
    between = np.cov(model.transform(means).T)
    assert between[0, 1] == pytest.approx(0, abs=1e-9)
    assert between[0, 0] > between[1, 1]


@parametrize_scatter
@parametrize_data
def test_probabilities_follow_the_marginal_normal_densities(
    equal_scatter, step_and_rows
):
    step, rows = step_and_rows
    priors = [0.2, 0.3, 0.5]
    model = fit_model(
        rows[::step], Y[::step], equal_scatter=equal_scatter, priors=priors
    )
    covariances = np.broadcast_to(model.covariance_, (3, *model.covariance_.shape[-2:]))
    for row in rows[51:150:14]:
        observed = np.flatnonzero(~np.isnan(row))
        log_densities = [
            stats.multivariate_normal.logpdf(
                row[observed], center[observed], covariance[np.ix_(observed, observed)]
            )
            for center, covariance in zip(model.locations_, covariances, strict=True)
        ]
        expected = special.log_softmax(log_densities + np.log(priors))
        assert_allclose(model.predict_log_proba([row])[0], expected, atol=1e-7)


@pytest.mark.parametrize("start", [0, 50])
def test_coefficients_give_the_decision_function(start):
    model = fit_model(X[start:], Y[start:])
    expected = np.squeeze(X @ model.coef_.T + model.intercept_)
    assert_allclose(model.decision_function(X), expected, atol=1e-9)
    assert not hasattr(fit_model(X, Y, equal_scatter=False), "coef_")


@parametrize_scatter
@parametrize_data
def test_results_are_invariant_to_units_and_order(equal_scatter, step_and_rows):
    step, rows = step_and_rows
    units = np.resize([1e-9, -3, 1e9, 0.1], rows.shape[1])
    converted = ((rows + 100) * units)[:, ::-1]
    before = fit_model(rows[::step], Y[::step], equal_scatter=equal_scatter)
    after = fit_model(
        converted[::step][::-1], Y[::step][::-1], equal_scatter=equal_scatter
    )
    assert_allclose(
        after.predict_proba(converted), before.predict_proba(rows), atol=1e-7
    )
    assert_allclose(after.transform(converted), before.transform(rows), atol=1e-7)


@parametrize_scatter
@parametrize_data
def test_weights_equal_repeated_rows(equal_scatter, step_and_rows):
    step, rows = step_and_rows
    labels = Y[::step]
    weights = np.random.default_rng(0).integers(0, 4, len(labels))
    weighted = fit_model(rows[::step], labels, weights, equal_scatter=equal_scatter)
    repeated = fit_model(
        rows[::step].repeat(weights, axis=0),
        labels.repeat(weights),
        equal_scatter=equal_scatter,
    )
    assert_allclose(
        weighted.predict_proba(rows), repeated.predict_proba(rows), atol=1e-6
    )


def test_normalized_equal_weights_change_nothing():
    actual = fit_model(X, Y, np.full(150, 1 / 150)).predict_proba(X)
    assert_allclose(actual, fit_model(X, Y).predict_proba(X), atol=1e-9)


@parametrize_scatter
def test_tables_give_the_same_results_as_arrays(equal_scatter):
    names = np.array(["c", "a", "b"])[Y]
    expected = fit_model(INCOMPLETE, names, equal_scatter=equal_scatter)
    frame = pd.DataFrame(INCOMPLETE, range(150, 0, -1), list("wxyz")).astype("Float64")
    categorical = pd.Series(pd.Categorical(names, ["c", "b", "unused", "a"]))
    for table, labels in (
        (frame, categorical),
        (pl.from_pandas(frame), pl.Series(names)),
    ):
        model = fit_model(table, labels, equal_scatter=equal_scatter)
        assert model.classes_.tolist() == ["a", "b", "c"]
        assert_allclose(
            model.predict_proba(frame[list("zyxw")]), expected.predict_proba(INCOMPLETE)
        )


@pytest.mark.parametrize("kind", ["normal", "cells", "cluster", "tight cluster"])
def test_accuracy_is_near_that_of_lda_on_clean_rows(kind):
    rng = np.random.default_rng(0)
    problems = [draw_problem(rng, kind) for _ in range(10)]
    clean = [item._replace(X=item.test_X, y=item.test_y) for item in problems]
    actual = evaluate_model(SpatialDiscriminantAnalysis(), problems)[:, 0]
    expected = evaluate_model(LinearDiscriminantAnalysis(), clean)[:, 0]
    assert actual.mean() > expected.mean() - 0.03


@parametrize_scatter
@pytest.mark.parametrize("value", [99, 1e8, -1e299])
def test_gross_values_do_not_affect_the_fit(equal_scatter, value):
    rows = np.column_stack([X, np.arange(150) % 10 == 0])
    corrupted = rows.copy()
    corrupted[[3, 60, 61, 140], [0, 2, 2, 4]] = value
    model = fit_model(corrupted, Y, equal_scatter=equal_scatter)
    assert not model.support_[[3, 60, 61, 140]].any()
    assert model.support_[::10].mean() > 0.8
    assert model.score(rows, Y) > 0.95
    assert_allclose(model.predict_proba(corrupted).sum(axis=1), 1)


@parametrize_scatter
def test_constant_collinear_and_separating_columns_are_accepted(equal_scatter):
    rows = np.column_stack([X[:, :2], np.full(150, 0.1), X[:, :2].sum(axis=1), Y == 2])
    model = fit_model(rows, Y, equal_scatter=equal_scatter)
    assert model.score(rows, Y) > 0.98
    assert_array_equal(model.components_[:, 2], 0)


@parametrize_scatter
def test_classes_of_one_and_two_rows_are_predicted(equal_scatter):
    indices = [0, 52, 53, *range(100, 150)]
    model = fit_model(
        X[indices], Y[indices], equal_scatter=equal_scatter, priors=[1 / 3] * 3
    )
    assert model.score(X, Y) > 0.85


def test_quadratic_rule_separates_classes_with_one_center(rng):
    labels = np.arange(400) % 2
    rows = rng.standard_normal((400, 3)) * np.array([1, 30])[labels, None]
    model = fit_model(rows[:200], labels[:200], equal_scatter=False)
    assert model.score(rows[200:], labels[200:]) > 0.98


def test_marginalizing_needs_no_complete_row():
    rows = X.copy()
    rows[np.arange(150), np.arange(150) % 4] = np.nan
    model = fit_model(rows, Y)
    assert_allclose(model.covariance_, fit_model(X, Y).covariance_, atol=0.04)
    assert_allclose(model.predict_proba([[np.nan] * 4]), [model.priors_])


def test_omit_drops_rows_with_a_missing_cell_or_label():
    labels = np.where(np.arange(150) == 7, np.nan, Y)
    is_complete = ~np.isnan(INCOMPLETE.sum(axis=1) + labels)
    model = SpatialDiscriminantAnalysis(nan_policy="omit").fit(INCOMPLETE, labels)
    expected = fit_model(X[is_complete], Y[is_complete])
    assert_allclose(model.predict_proba(INCOMPLETE), expected.predict_proba(INCOMPLETE))
    assert_array_equal(model.support_[is_complete], expected.support_)
    assert not model.support_[~is_complete].any()


def test_wide_incomplete_rows_give_nearly_the_complete_fit():
    actual = fit_model(WIDE_INCOMPLETE[::3], Y[::3])
    expected = fit_model(WIDE[::3], Y[::3])
    assert (
        actual.score(WIDE[1::3], Y[1::3]) > expected.score(WIDE[1::3], Y[1::3]) - 0.05
    )
    assert actual.covariance_.trace() == pytest.approx(
        expected.covariance_.trace(), rel=0.05
    )


@pytest.mark.parametrize(
    ("rows", "labels", "options", "message"),
    [
        (X, Y, {"priors": [0.5, 0.5]}, "3 positive probabilities"),
        (X, Y, {"priors": [1, 1, 1]}, "sum to 1"),
        (X, Y, {"shrinkage": 2}, "shrinkage must be"),
        (X, Y[:-1], {}, "149"),
        (X, Y * 0, {}, "1 class"),
        (X[::50], Y[::50], {}, "more rows than classes"),
        (X * 0, Y, {}, "All rows of X are equal"),
        (X * [1, np.nan, 1, 1], Y, {}, "column 1"),
    ],
)
def test_invalid_input_raises_value_error(rows, labels, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(rows, labels, **options)
