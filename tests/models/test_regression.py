import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, minimize

from spatialnp_py import (
    ConvergenceWarning,
    NoSolutionError,
    SpatialRegression,
    spatial_location,
    spatial_ranks,
    spatial_signs,
)

SCORES = ["sign", "rank"]
SLOPES = np.array([[1.0, -2, 0.5], [0, 3, 1]])
MIXING = np.array([[2.0, 1, 0], [0, 1, 3], [1, 0, 1]])


def draw_regression_data(n=80, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 2))
    return X, 1 + X @ SLOPES + rng.standard_t(3, (n, 3)) @ MIXING


def draw_tied_data(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (n, 2)).astype(float)
    return X, np.round(rng.standard_normal((n, p)) + 0.4 * X[:, :1])


def build_objective_terms(X, y, score):
    """Return the design and responses whose residual norms the outer fit sums."""
    if score == "sign":
        return sm.add_constant(X), y
    i, j = np.triu_indices(len(X), 1)
    return X[i] - X[j], y[i] - y[j]


def stack_coefficients(model):
    slopes = model.coef_.T
    return (
        slopes if model.score_type == "rank" else np.vstack([model.intercept_, slopes])
    )


@pytest.mark.parametrize("standardize", ["inner", "outer"])
@pytest.mark.parametrize("score", SCORES)
def test_scores_of_residuals_are_orthogonal_to_predictors(score, standardize):
    X, y = draw_regression_data()
    model = SpatialRegression(score_type=score, standardize=standardize).fit(X, y)
    shape = "estimate" if standardize == "inner" else "identity"
    if score == "sign":
        scores = spatial_signs(model.residuals_, center="origin", shape=shape)
    else:
        scores = spatial_ranks(model.residuals_, shape=shape)

    assert_allclose(sm.add_constant(X).T @ np.asarray(scores), 0, atol=1e-4)
    assert_allclose(model.predict(X) + model.residuals_, y, atol=1e-12)


def test_rank_intercept_is_the_hodges_lehmann_estimate():
    model = SpatialRegression(score_type="rank", standardize="outer").fit(
        *draw_regression_data()
    )
    center = spatial_location(model.residuals_, score="signrank", shape="identity")
    assert_allclose(center.location, 0, atol=1e-6)


def test_least_squares_agrees_with_statsmodels():
    X, y = draw_regression_data()
    table = SpatialRegression(score_type="identity").fit(X, y).coef_table(0.9)
    for k in range(3):
        ols = sm.OLS(y[:, k], sm.add_constant(X)).fit()
        columns = [ols.params, ols.bse, ols.tvalues, ols.pvalues, ols.conf_int(0.1)]
        assert_allclose(table.loc[f"y{k}"], np.column_stack(columns), rtol=1e-8)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(
    "make_data", [draw_tied_data, lambda n, p, seed: draw_regression_data(n, seed)]
)
def test_one_response_attains_the_linear_program_minimum(score, make_data):
    for seed in range(8):
        X, y = make_data(25, 1, seed)
        model = SpatialRegression(score_type=score).fit(X, y[:, 0])
        A, b = build_objective_terms(X, y[:, 0], score)
        dual = linprog(-b, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=(-1, 1))
        objective = np.abs(b - A @ stack_coefficients(model)[:, 0]).sum()
        assert objective == pytest.approx(-dual.fun, rel=1e-10)


@pytest.mark.parametrize("score", SCORES)
def test_tied_responses_attain_the_minimum(score):
    for seed in range(4):
        X, y = draw_tied_data(15, 2, seed)
        model = SpatialRegression(score_type=score, standardize="outer").fit(X, y)
        A, b = build_objective_terms(X, y, score)

        def compute_objective(parameters, A=A, b=b):
            return np.linalg.norm(b - A @ parameters.reshape(-1, 2), axis=1).sum()

        estimate = stack_coefficients(model).ravel()
        for start in (estimate, 0 * estimate + 0.1):
            assert (
                compute_objective(estimate)
                <= minimize(compute_objective, start).fun + 1e-10
            )


@pytest.mark.parametrize("standardize", ["inner", "outer"])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("n_outliers", [0, 1, 6])
def test_exact_fit_to_most_rows_is_recovered(score, standardize, n_outliers):
    X, noise = draw_regression_data(40)
    y = 1 + X @ SLOPES
    y[:n_outliers] += 50 * noise[:n_outliers]
    model = SpatialRegression(score_type=score, standardize=standardize).fit(X, y)

    assert_allclose(model.coef_, SLOPES.T, atol=1e-11)
    assert_allclose(model.intercept_, 1, atol=1e-11)
    assert_array_equal(model.residuals_[n_outliers:], 0)
    assert np.isfinite(model.coef_table().standard_error).all()


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("p", [1, 2])
def test_discrete_noise_gives_slopes_of_exactly_zero(score, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    y = 3 + np.round(rng.standard_normal((300, p)) / 2)
    model = SpatialRegression(score_type=score).fit(X, y)
    assert_array_equal(model.coef_, 0)
    assert_allclose(model.intercept_, 3)
    assert (model.standard_errors()[0] > 0.01).all()


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(
    "data",
    [draw_regression_data(), draw_regression_data(14, 3), draw_tied_data(30, 3, 1)],
)
def test_inner_fit_is_affine_equivariant(score, data):
    X, y = data
    predictor_map = np.array([[1.0, 2], [-1, 1]])
    original = SpatialRegression(score_type=score).fit(X, y)
    transformed = SpatialRegression(score_type=score).fit(
        (X @ predictor_map + 5)[::-1], ((y + X @ SLOPES) @ MIXING - 7)[::-1]
    )
    assert_allclose(
        transformed.residuals_[::-1], original.residuals_ @ MIXING, atol=1e-5
    )


@pytest.mark.parametrize("score", [*SCORES, "identity"])
@pytest.mark.parametrize("standardize", ["inner", "outer"])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("data", [draw_regression_data(), draw_tied_data(30, 3, 1)])
def test_fit_is_equivariant_under_extreme_scaling(score, standardize, unit, data):
    X, y = data
    x_units = np.array([unit, 1 / unit])
    y_units = np.array([unit, 1, 1 / unit] if standardize == "inner" else [unit] * 3)
    options = {"score_type": score, "standardize": standardize}
    original = SpatialRegression(**options).fit(X, y)
    transformed = SpatialRegression(**options).fit(X * x_units, y * y_units)
    ratio = y_units[:, None] / x_units

    assert_allclose(transformed.coef_ / ratio, original.coef_, atol=1e-6)
    assert_allclose(transformed.intercept_ / y_units, original.intercept_, atol=1e-6)
    assert_allclose(
        transformed.standard_errors()[0] / ratio, original.standard_errors()[0], 1e-5
    )
    pd.testing.assert_frame_equal(transformed.anova(), original.anova(), rtol=1e-4)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("size", [1e3, 1e12, 1e100])
def test_fit_is_robust_to_outlying_responses(score, size):
    X, y = draw_regression_data(400)
    y[:40] = size * np.random.default_rng(1).standard_normal((40, 3))
    robust = SpatialRegression(score_type=score).fit(X, y)
    classical = SpatialRegression(score_type="identity").fit(X, y)
    clean = SpatialRegression(score_type=score).fit(X[40:], y[40:])

    assert (np.abs(robust.coef_ - clean.coef_) < 2 * clean.standard_errors()[0]).all()
    assert np.abs(classical.coef_ - SLOPES.T).max() > 5
    assert robust.standard_errors()[0].max() < 0.5


@pytest.mark.parametrize("score", SCORES)
def test_residuals_are_invariant_to_large_slopes(score):
    X, y = draw_regression_data()
    y[0] += 1e9
    weak = SpatialRegression(score_type=score).fit(X, y)
    strong = SpatialRegression(score_type=score).fit(X, y + 1e7 * X @ SLOPES)
    assert_allclose(strong.residuals_, weak.residuals_, atol=1e-5)


@pytest.mark.parametrize("score", [*SCORES, "identity"])
def test_column_of_ones_without_intercept_estimates_the_location(score):
    y = draw_regression_data()[1]
    model = SpatialRegression(score_type=score, fit_intercept=False)
    model.fit(np.ones((len(y), 1)), y)
    center = spatial_location(y, score=score).location
    assert_allclose(model.coef_[:, 0], center, atol=1e-5)
    assert_array_equal(model.intercept_, 0)
    assert model.score_test().df == 3


def test_rank_fit_uses_linear_memory_and_is_invariant_to_workers():
    X, y = draw_regression_data(3000)
    SpatialRegression(score_type="rank").fit(X[:2000], y[:2000])  # load the kernels
    tracemalloc.start()
    serial = SpatialRegression(score_type="rank", workers=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with ThreadPoolExecutor(2) as pool:
        threaded = SpatialRegression(score_type="rank", workers=pool).fit(X, y)

    assert peak < 3000**2 / 2  # a byte for each pair
    assert_array_equal(threaded.coef_, serial.coef_)


def test_model_copies_its_training_data():
    X, y = draw_regression_data()
    model = SpatialRegression().fit(X, y)
    expected = model.anova()
    X[:] = 0
    y[:] = 0
    assert pickle.loads(pickle.dumps(model)).anova().equals(expected)


def test_nonconvergence_warns_in_fit_and_raises_in_score_test():
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        model = SpatialRegression(max_iter=2).fit(*draw_regression_data())
    with pytest.raises(NoSolutionError, match="max_iter"):
        model.score_test("x0")


def test_residuals_in_a_subspace_fall_back_to_diagonal_standardization():
    X, y = draw_regression_data()
    y[:70, 2] = 0
    with pytest.warns(UserWarning, match="No solution exists"):
        model = SpatialRegression().fit(X, y)
    assert model.standardize_ == "diagonal"
    expected = SpatialRegression(standardize="diagonal").fit(X, y * [1, 1e6, 1e-6])
    assert_allclose(model.coef_, expected.coef_ / [[1], [1e6], [1e-6]], atol=1e-7)


@pytest.mark.filterwarnings("error")
def test_fit_converges_with_a_nearly_zero_residual():
    rng = np.random.default_rng([30, 2, 0])
    for _ in range(330):
        X = rng.standard_normal((30, 6))
        y = rng.standard_normal((30, 2))
    X += X[:, :1] / 2
    norms = np.linalg.norm(SpatialRegression().fit(X, y).residuals_, axis=1)
    assert np.count_nonzero(norms < 1e-3) == 2


@pytest.mark.parametrize("score", SCORES)
def test_outer_standard_errors_scale_with_each_response(score):
    X, y = np.random.default_rng(0).standard_normal((2, 60, 2))
    units = np.array([1e-50, 1e50])
    model = SpatialRegression(score_type=score, standardize="outer").fit(X, y * units)
    errors = model.standard_errors()[0] / units[:, None]
    # The small response does not affect the weights, so its fit is imprecise.
    assert 0.05 < errors.min() < errors.max() < 100


def test_rank_intercept_respects_workers(monkeypatch):
    monkeypatch.setattr(
        "spatialnp_py._numerics.parallel.get_default_thread_count", pytest.fail
    )
    model = SpatialRegression(score_type="rank", workers=1).fit(
        *draw_regression_data(2000)
    )
    assert_allclose(model.intercept_, 1, atol=0.3)


def fit_slopes_and_errors(X, y, score):
    model = SpatialRegression(score_type=score).fit(X, y)
    return np.array([model.coef_, model.standard_errors()[0]])


@pytest.mark.filterwarnings("ignore:No solution exists")
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("discretize", [np.sign, np.round, np.trunc])
def test_tied_fits_are_equivariant_under_permutation_and_scaling(score, p, discretize):
    for seed in range(2):
        rng = np.random.default_rng([seed, p])
        X = rng.integers(0, 2, (24, 2)) * 1.0
        y = discretize(rng.normal(0.3, 1, (24, p)))
        units = rng.lognormal(0, 3, p)
        transformed = fit_slopes_and_errors(
            X[::-1, ::-1], (y * units)[::-1, ::-1], score
        )[:, ::-1, ::-1]
        assert_allclose(
            transformed / units[:, None], fit_slopes_and_errors(X, y, score), atol=1e-5
        )


def test_nonunique_minimum_gives_midpoint_medians_and_a_note():
    X = np.repeat([[0.0], [1]], 4, axis=0)
    y = np.array([1.0, 2, 4, 9, 0, 5, 7, 30])
    model = SpatialRegression().fit(X, y)
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], [3, 3])
    assert "equally well" in str(model.summary())
    (note,) = SpatialRegression().fit(X[1:-1], y[1:-1]).summary().notes
    assert "trust the score test" in note


@pytest.mark.parametrize("step", [None, 0.5])
def test_large_univariate_rank_fit_attains_the_exact_minimum(step):
    X, y = draw_regression_data(700)
    y = y[:, 0] if step is None else np.round(y[:, 0] / step)
    A, b = build_objective_terms(X, y, "rank")
    slopes = SpatialRegression(score_type="rank").fit(X, y).coef_[0]
    perturbations = 1e-7 * np.random.default_rng(0).standard_normal((2, 30))
    residuals = (b - A @ slopes)[:, None]
    assert (np.abs(residuals - A @ perturbations) - np.abs(residuals)).sum(
        axis=0
    ).min() > 0


def test_lagged_fit_approximates_all_pairs_and_reports_n_lags():
    X, y = draw_regression_data(400)
    exact = SpatialRegression(score_type="rank").fit(X, y)
    lagged = SpatialRegression(score_type="rank", n_lags=50).fit(X, y)
    assert (exact.n_lags_, lagged.n_lags_) == (None, 50)
    errors = exact.standard_errors()[0]
    assert 0 < np.abs((lagged.coef_ - exact.coef_) / errors).max() < 0.5
    assert_allclose(lagged.standard_errors()[0], errors, rtol=0.1)


def test_signs_converge_with_half_as_many_predictors_as_rows():
    rng = np.random.default_rng(0)
    for _ in range(5):
        X = rng.standard_normal((40, 20))
        y = rng.standard_normal((40, 4))
        assert SpatialRegression().fit(X, y).n_iter_ < 500


def test_estimating_equations_hold_with_a_nearly_zero_residual():
    rng = np.random.default_rng(4)
    y = (2 * (rng.standard_t(4, (24, 2)) @ (np.eye(2) + 0.3) + 0.3)).round()
    X = rng.normal(size=(24, 2))
    residuals = SpatialRegression().fit(X, y).residuals_
    signs = np.asarray(spatial_signs(residuals, center="origin"))
    assert_allclose(sm.add_constant(X).T @ signs, 0, atol=1e-5)


@pytest.mark.parametrize("score", SCORES)
def test_residuals_with_outliers_are_invariant_to_large_slopes(score):
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = rng.standard_normal((30, 4))
        errors = rng.standard_normal((30, 2))
        errors[:4, 0] += 1000 * rng.standard_normal(4)
        signal = X @ rng.standard_normal((4, 2)) * 300
        weak, strong = (
            SpatialRegression(score_type=score).fit(X, y).residuals_
            for y in (errors, errors + signal)
        )
        assert_allclose(strong, weak, atol=1e-3)


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_duplicate_response_raises_with_its_column_index(score):
    for seed in range(4):
        X, y = np.random.default_rng(seed).standard_normal((2, 24, 2))
        with pytest.raises(ValueError, match="column 1 of y is constant, or collinear"):
            SpatialRegression(score_type=score).fit(X, y[:, [0, 0]])


def test_exactly_fitted_response_raises_with_its_column_index():
    u = np.arange(1.0, 15)
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159]
    with pytest.raises(ValueError, match="column 0 of y is constant, or collinear"):
        SpatialRegression().fit(np.c_[u % 2, u], np.c_[u + 57, weight])


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_standard_errors_with_an_outlier_are_invariant_to_large_effects(rng, score):
    cells = np.repeat(np.arange(6), [6, 9, 12, 6, 7, 7])
    x = np.column_stack([cells % 2, cells // 2])
    noise = rng.standard_normal(47)
    noise[0] += 1e9
    model = SpatialRegression(score_type=score)
    baseline, large_effect = (
        model.fit(x, noise + size * x[:, 1]).standard_errors()[0] for size in (1, 1e6)
    )
    assert large_effect == pytest.approx(baseline, rel=1e-3)


def test_clustered_rank_tests_of_tied_data_are_invariant_to_row_order():
    chicks = pd.read_csv(Path(__file__).parents[2] / "docs/data/chickweight.csv")
    forward, reversed_order = (
        SpatialRegression.from_formula(
            "log(weight) ~ Time * factor(Diet)",
            rows,
            clusters="Chick",
            score_type="rank",
        ).anova()
        for rows in (chicks, chicks[::-1])
    )
    assert reversed_order.pvalue.tolist() == pytest.approx(
        forward.pvalue.tolist(), rel=1e-6
    )


def test_many_level_factor_gives_each_groups_spatial_median():
    groups = np.arange(200) // 5
    y = np.random.default_rng(0).standard_normal((200, 3))
    model = SpatialRegression(standardize="outer").fit(np.eye(40)[groups, 1:], y)
    expected = [
        spatial_location(rows, shape="identity").location for rows in np.split(y, 40)
    ]
    assert_allclose(model.fitted_values_[::5], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("score", "p", "intercept"),
    [("sign", 1, True), ("sign", 3, True), ("sign", 3, False), ("rank", 3, True)],
)
def test_indicators_of_many_levels_give_the_fit_of_a_dense_coding(score, p, intercept):
    rng = np.random.default_rng(0)
    indicators = np.eye(32)[np.arange(160) % 32, int(intercept) :]
    X = np.hstack([rng.standard_normal((160, 2)), indicators])
    y = rng.standard_normal((160, p))
    rotation = np.linalg.qr(rng.standard_normal((X.shape[1],) * 2)).Q
    model = SpatialRegression(score_type=score, fit_intercept=intercept)
    expected = model.fit(X @ rotation, y).residuals_
    assert_allclose(model.fit(X, y).residuals_, expected, atol=1e-5)


@pytest.mark.parametrize("score", [*SCORES, "identity"])
def test_more_coefficients_than_rows_give_the_minimum_norm_solution(score):
    X, y = np.random.default_rng(0).standard_normal((2, 6, 9))
    with pytest.warns(UserWarning, match="minimum norm"):
        model = SpatialRegression(score_type=score).fit(X, y)
    assert_allclose(model.coef_.T, np.linalg.lstsq(X - X.mean(axis=0), y)[0])
    assert_allclose(model.predict(X), y)
    with pytest.raises(ValueError, match="more rows than the 10 coefficients; got 6"):
        model.summary()


def test_sparse_predictors_give_the_least_squares_solution():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 420))
    data = {"g": np.arange(420) % 210, "x": x + 1e7, "y": y}
    model = SpatialRegression.from_formula(
        "y ~ factor(g) + x", data, score_type="identity"
    )
    design = np.column_stack([np.eye(210)[data["g"]], data["x"] - 1e7])
    expected = np.linalg.lstsq(design, y)[0]
    assert_allclose(model.coef_[0, :-1], expected[1:-1] - expected[0], atol=1e-8)
    assert_allclose(model.predict(data), design @ expected, atol=1e-6)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("p", [1, 3])
def test_slow_fit_shows_a_progress_bar(monkeypatch, capsys, score, p):
    monkeypatch.setattr("spatialnp_py._numerics.parallel._PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # enables it without a terminal
    X, y = draw_regression_data(20)
    SpatialRegression(score_type=score).fit(X, y[:, :p])
    assert "regression" in capsys.readouterr().err


def test_wide_univariate_rank_fit_attains_the_linear_program_minimum():
    rng = np.random.default_rng(0)
    X = np.eye(32)[np.arange(64) % 32, 1:]
    y = rng.standard_normal(64)
    A, b = build_objective_terms(X, y, "rank")
    dual = linprog(-b, A_eq=A.T, b_eq=np.zeros(31), bounds=(-1, 1))
    slopes = SpatialRegression(score_type="rank").fit(X, y).coef_[0]
    assert np.abs(b - A @ slopes).sum() == pytest.approx(-dual.fun, rel=1e-10)
