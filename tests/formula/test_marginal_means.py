"""Marginal means, intervals for fitted locations, weights and cross-validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_score,
    permutation_test_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from spatialnp_py import SpatialRegression

# Recorded from emmeans 1.8.4 on R 4.2.2, for lm: df, the means and their errors.
EMMEANS = [
    ("y ~ g + x", "g", {}, 32,
     [8.65563953, 9.40046849, 9.1936268],
     [1.81872689, 0.879460026, 1.59199647]),
    ("y ~ g * arm + log(x)", "g", {"by": "arm"}, 29,
     [4.12006799, 6.99273662, 6.94710569, 11.2802747, 11.3122263, 11.0980336],
     [2.53787593, 1.23923165, 2.0280689, 1.75988627, 0.946835401, 1.76694363]),
    ("y ~ arm * poly(x, 2)", "arm", {}, 30,
     [8.6615622, 10.2342223],
     [1.30180457, 0.9886192]),
    ("y ~ arm * x * z", "arm", {}, 28,
     [7.6487762, 11.0562953],
     [0.984318237, 0.657628414]),
    ("y ~ arm * male", "arm", {}, 32,
     [6.71944444, 10.5583333],
     [0.856111719, 0.702569629]),
    ("y ~ arm * factor(dose)", "arm", {}, 30,
     [6.18055556, 11.0972222],
     [0.950606261, 0.751520236]),
    ("y ~ arm * x", "arm", {"by": "x", "at": {"x": [2, 5]}}, 32,
     [5.95523873, 10.3133626, 6.48043767, 11.5037641],
     [1.22397243, 1.08787247, 1.06446567, 0.815766567]),
    ("y ~ arm * x + g", "arm", {"at": {"x": [2, 5], "g": ["u", "w"]}}, 30,
     [5.90409659, 10.6316602],
     [1.28394278, 1.12870353]),
    ("y ~ arm / factor(plot)", "arm", {}, 31,
     [6.14166667, 11],
     [0.934936459, 0.721319138]),
    ("y ~ arm + factor(site) + g", "g", {}, 29,
     [8.08256876, 8.74421245, 8.35158567],
     [1.48305539, 0.740098495, 1.32670577]),
    ("y ~ g - 1 + x", "g", {}, 32,
     [8.65563953, 9.40046849, 9.1936268],
     [1.81872689, 0.879460026, 1.59199647]),
]  # fmt: skip


@pytest.fixture
def data():
    i = np.arange(36)
    site = np.repeat([1, 2, 3, 4, 5], [5, 9, 6, 8, 8])
    return pd.DataFrame(
        {
            "y": (i * 7 % 11) + i / 4,
            "x": 1 + (i * 5 % 13) / 2,
            "z": i * i % 7,
            "g": np.array(list("uvw"))[i * i % 5 % 3 + (i % 4 == 0)],
            "male": (i % 3 == 0).astype(int),
            "dose": np.array([1, 2, 10])[i // 2 % 3],
            "arm": np.where(site < 3, "a", "b"),
            "site": site,
            "plot": np.where(site < 3, site, site - 2),
        }
    )


def fit_least_squares(formula, data, **options):
    return SpatialRegression.from_formula(
        formula, data, score_type="identity", **options
    )


@pytest.mark.parametrize(
    ("formula", "term", "options", "df", "means", "errors"), EMMEANS
)
def test_least_squares_means_equal_emmeans(
    data, formula, term, options, df, means, errors
):
    table = fit_least_squares(formula, data).estimate_marginal_means(term, **options)
    half_widths = special.stdtrit(df, 0.975) * np.array(errors)
    expected = [means, errors, means - half_widths, means + half_widths]
    assert_allclose(table.T, expected, rtol=1e-7)


def test_least_squares_intervals_equal_predict_lm(data):
    model = fit_least_squares("y ~ g + log(x)", data, nan_policy="omit")
    rows = pd.DataFrame({"g": ["u", None, "w"], "x": [2, 3, 9]}, index=[7, 5, 6])
    table = model.predict_interval(rows, confidence_level=0.9).loc["y"]
    assert table.index.tolist() == [7, 5, 6]
    expected = [
        [7.732836859, 4.153669172, 11.31200455],
        [np.nan] * 3,
        [10.697246178, 7.205167705, 14.18932465],
    ]
    assert_allclose(table[["estimate", "lower", "upper"]], expected, rtol=1e-9)
    assert model.predict_interval(rows[1:2]).isna().all(axis=None)


def test_intervals_of_an_array_model_match_its_predictions_and_contrasts(data):
    model = SpatialRegression().fit(data[["x", "dose"]].to_numpy(), data[["y", "z"]])
    table = model.predict_interval([[2, 1], [3, 10]])
    assert_allclose(table.estimate, model.predict([[2, 1], [3, 10]]).T.ravel())
    expected = model.contrast([[1, 2, 1], [1, 3, 10]]).table
    assert_allclose(table, expected[table.columns])
    with pytest.raises(ValueError, match="from_formula"):
        model.estimate_marginal_means("x0")


def test_differences_of_means_are_the_posthoc_shifts(data):
    model = SpatialRegression.from_formula("y + z ~ C(arm) * poly(x, 2) + g", data)
    means = model.estimate_marginal_means("arm").estimate.unstack()
    assert means.columns.name == "arm"
    shifts = model.posthoc("arm")[["shift_y", "shift_z"]]
    assert_allclose(means["a"] - means["b"], shifts.iloc[0])


def test_a_grouped_covariate_is_averaged_like_a_column_of_its_levels(data):
    data["is_large"] = data.x > 3
    actual = fit_least_squares("y ~ arm * (x > 3)", data)
    expected = fit_least_squares("y ~ arm * is_large", data)
    assert_allclose(
        actual.estimate_marginal_means("arm"), expected.estimate_marginal_means("arm")
    )
    assert_allclose(
        actual.estimate_marginal_means("arm", at={"x": 4}),
        expected.estimate_marginal_means("arm", at={"is_large": True}),
    )


@pytest.mark.parametrize("right_side", ["arm * factor(plot)", "interaction(arm, plot)"])
def test_a_mean_over_an_empty_cell_is_nan(data, right_side):
    model = fit_least_squares(f"y ~ {right_side}", data)
    with pytest.warns(UserWarning, match="1 of the 2 means are not estimable"):
        assert_allclose(model.estimate_marginal_means("arm").estimate, [np.nan, 11])


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("x", {}, "x is a covariate"),
        ("height", {}, "Each factor must be one of 'g'"),
        ("g", {"by": "g"}, "different factors"),
        ("g", {"at": {"height": 1}}, "Each key of at"),
        ("g", {"at": {"g": "t"}}, "among the levels 'u', 'v', 'w'"),
        ("g", {"at": {"x": "many"}}, "finite numbers"),
        ("g", {"at": {"x": []}}, "not missing"),
        ("g", {"at": {"x": -1}}, "No mean of 'g' is estimable"),
        ("g", {"at": 2}, "must be a dict"),
        ("g", {"confidence_level": 95}, "confidence_level"),
    ],
)
def test_invalid_arguments_raise(data, term, options, message):
    model = fit_least_squares("y ~ g + log(x)", data)
    with pytest.raises((ValueError, TypeError), match=message):
        model.estimate_marginal_means(term, **options)


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_frequency_weights_equal_repeated_rows(data, score):
    data = data[["y", "z", "x", "arm"]].assign(count=np.arange(36) % 3)
    repeated = data.loc[data.index.repeat(data["count"])].drop(columns="count")
    options = {"score_type": score}
    expected = SpatialRegression.from_formula("y + z ~ .", repeated, **options)
    actual = SpatialRegression.from_formula(
        "y + z ~ .", data, sample_weight="count", **options
    )
    for model in (actual, clone(actual).fit(data)):
        pd.testing.assert_frame_equal(
            model.estimate_marginal_means("arm"),
            expected.estimate_marginal_means("arm"),
        )
    X = np.column_stack([data.x, data.arm == "b"])
    model = SpatialRegression(**options).fit(X, data[["y", "z"]], None, data["count"])
    assert_allclose(model.coef_, expected.coef_)
    assert list(model.row_labels_) == data.index[data["count"] > 0].tolist()


@pytest.fixture
def noise():
    values = np.random.default_rng(1).standard_normal((60, 3))
    return pd.DataFrame(values, columns=["u", "v", "x"], index=np.arange(60)[::-1])


def test_cross_validation_keeps_the_formula(noise):
    model = fit_least_squares("cbind(u, v) ~ x", noise)
    responses = noise[["u", "v"]]
    plain = SpatialRegression(score_type="identity")
    expected = cross_val_score(plain, noise[["x"]].to_numpy(), responses.to_numpy())
    assert expected.max() < 0.1
    assert_allclose(cross_val_score(model, noise, responses), expected)
    assert_allclose(cross_val_score(model, noise), expected)
    assert_allclose(
        cross_val_score(model, noise[["x"]], responses.to_numpy()), expected
    )
    pipeline = make_pipeline(FunctionTransformer(), model)
    assert_allclose(cross_val_score(pipeline, noise, responses), expected)


def test_grid_search_keeps_and_selects_formulas(noise):
    noise["u"] += noise.x**3
    model = fit_least_squares("u ~ poly(x, 3)", noise)
    search = GridSearchCV(model, {"tol": [1e-8]}, cv=2).fit(noise, noise.u)
    assert_allclose(search.predict(noise), model.predict(noise))
    search = GridSearchCV(model, {"formula": ["u ~ v", "u ~ I(x^3)"]}, cv=2)
    assert search.fit(noise).best_params_ == {"formula": "u ~ I(x^3)"}


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("groups", [None, np.arange(60) % 2])
@pytest.mark.parametrize("formula", [None, "u ~ x"])
def test_permutation_test_permutes_pandas_responses(noise, formula, groups):
    noise["u"] += 5 * noise.x
    model = SpatialRegression(score_type="identity", formula=formula)
    X = noise[["x"]] if formula is None else noise
    options = {"groups": groups, "n_permutations": 19, "cv": 2}
    assert permutation_test_score(model, X, noise.u, **options)[2] == 0.05


def test_clone_keeps_the_context_and_the_cluster_column(noise):
    noise["unit"] = np.arange(60) // 3
    context = {"special": special, "unused": lambda: None}
    formula = "u ~ . + special.expit(x)"
    model = fit_least_squares(formula, noise, clusters="unit", context=context)
    refitted = clone(pickle.loads(pickle.dumps(model))).fit(noise, noise.u)
    pd.testing.assert_frame_equal(refitted.coef_table(), model.coef_table())
    assert clone(SpatialRegression(context=context)).context is context


def test_untransformed_responses_raise(noise):
    model = fit_least_squares("exp(u) ~ x", noise)
    assert_allclose(clone(model).fit(noise, np.exp(noise.u)).coef_, model.coef_)
    with pytest.raises(ValueError, match=r"holds the column 'u'.*exp\(u\)"):
        clone(model).fit(noise, noise.u)


def test_an_expression_that_is_undefined_at_the_mean_is_averaged(data):
    scores = {1: 0.5, 2: 0.2, 10: 0.9}
    actual = fit_least_squares("y ~ arm * dose.map(f)", data, context={"f": scores})
    expected = fit_least_squares("y ~ arm * s", data.assign(s=data.dose.map(scores)))
    assert_allclose(
        actual.estimate_marginal_means("arm"), expected.estimate_marginal_means("arm")
    )
