import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special

from parity.cases._oracle import Recording
from spatialnp_py import SpatialRegression
from spatialnp_py._formula.model_matrix import evaluate_formula
from spatialnp_py.compat.arguments import validate_na_action

fit_formula = SpatialRegression.from_formula
FORMULA = "a + b ~ x + g"


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 2, (60, 3)), columns=["a", "b", "x"])
    return frame.assign(g=rng.choice(["u", "v", "w"], 60), note="unused")


def test_formula_fit_matches_explicit_model_matrix(data):
    X = np.column_stack([np.log(data.x), data.g == "v", data.g == "w"])
    expected = SpatialRegression().fit(X, data[["a", "b"]])
    model = pickle.loads(pickle.dumps(fit_formula("a + b ~ np.log(x) + C(g)", data)))
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(data[["g", "x"]][:2]), expected.predict(X[:2]))
    assert model.score(data, data[["b", "a"]]) == pytest.approx(
        expected.score(X, data[["a", "b"]])
    )


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"g": pd.CategoricalDtype(list("tuvw"))}),
        lambda frame: frame.set_axis([7] * len(frame)),
        lambda frame: frame.to_dict("list"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_predictions_are_equal_for_all_table_types(data, convert):
    model = fit_formula(FORMULA, convert(data))
    assert_allclose(
        model.predict(convert(data)), fit_formula(FORMULA, data).fitted_values_
    )


@pytest.mark.parametrize(
    ("formula", "n_columns"),
    [
        ("a + b ~ 1", 0),
        ("a + b ~ g - 1", 3),
        ("a + b ~ .", 4),
        ("a + b ~ center(x) + `my x`", 2),
        ("a + b ~ np.log(`my x`)", 1),
        ("a + b ~ poly(x, 2) * g", 8),
        ("np.log(a) + b ~ bs(x, df=4)", 4),
        ("a + b ~ x.abs() + twice(`my x`)", 2),
        ("a + b ~ {x**2} + Q('my x') + (x > 1.5).astype(int)", 3),
        ("a + b ~ C(g, Treatment(reference='v')) + standardize(x)", 3),
        ("a + b ~ C(g, contr.treatment(base='w'), levels=['w', 'v', 'u'])", 2),
        ("a + b ~ C(g, contr.sum) * cr(x, df=3, constraints='center')", 11),
        ("a + b ~ I((x - mean(x))^2) + I(x > quantile(x, 0.3)) + cut(x, 3)", 4),
        ("a + b ~ as.numeric(factor(g)) + ns(x, 2)", 3),
        ("a + b ~ relevel(g, 'w')", 2),
    ],
)
def test_predictions_reuse_the_fitted_terms(data, formula, n_columns):
    data = data.drop(columns="note").assign(**{"my x": np.arange(1.0, 61)})
    model = fit_formula(
        formula, data, score_type="rank", context={"twice": lambda v: 2 * v}
    )
    assert model.coef_.shape == (2, n_columns)
    assert_allclose(model.predict(data[:5]), model.fitted_values_[:5])
    assert_allclose(model.predict(data[7:8]), model.fitted_values_[7:8])
    assert "Response b" in str(model.summary())


def test_missing_values_follow_nan_policy(data):
    incomplete = data.convert_dtypes()
    incomplete.loc[3, "g"] = incomplete.loc[5, "a"] = incomplete.loc[6, "note"] = pd.NA
    with pytest.raises(ValueError, match="column 'g' of data, first in row 3"):
        fit_formula(FORMULA, incomplete)
    model = fit_formula(FORMULA, incomplete, nan_policy="omit")
    assert_allclose(model.coef_, fit_formula(FORMULA, data.drop([3, 5])).coef_)
    assert np.isnan(model.predict(incomplete)).any(axis=1).nonzero()[0].tolist() == [3]


def test_numbers_read_as_text_do_not_become_a_factor(data):
    text = data.assign(x=data.x.map(lambda value: f"{value:.1f}".replace(".", ",")))
    with pytest.raises(TypeError, match=r"column 'x'.*decimal=','.*C\(x\)"):
        fit_formula(FORMULA, text)
    with pytest.raises(TypeError, match="column 'x'"):
        fit_formula(FORMULA, data).predict(text)
    assert fit_formula("a ~ C(x)", text).coef_.shape == (1, 10)


def test_a_categorical_of_digits_is_a_factor(data):
    data["g"] = pd.Categorical(data.g.map({"u": "1", "v": "2", "w": "3"}))
    assert fit_formula(FORMULA, data).coef_.shape == (2, 3)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a + b", "must look like"),
        ("a + b ~ height", "height"),
        ("a + g ~ x", "column 'g'"),
        ("a + C(g) ~ x", r"C\(g\)"),
        ("~ x", "must look like"),
        ("a ~ x + (1 | g)", 'clusters="g"'),
        ("a ~ x + Error(g / x)", 'clusters="g"'),
        ("a ~ x + offset(b)", r"I\(y - b\)"),
        ("a - b + x ~ g", r"I\(a - b \+ x\).*cbind"),
        ("a + b / 2 ~ g", "one response or several"),
        ("a ~ 2 * x", r"2 \* x is not a term.*I\(\.\.\.\)"),
        ("a ~ x > 1", "not a term"),
        ("a ~ x^0.5", "not a term"),
        ("a ~ my x", "backticks"),
        ("a ~ (x", "Unexpected end"),
        ("a ~ x ~ b", "Unexpected '~'"),
        ("as.matrix(data[, 1:2]) ~ x", r"cbind\(a, b\)"),
        ("a ~ data$x", "Write x"),
        ("a ~ s(x)", "no function 's'.*context"),
        ("a ~ mean(x)", "each row"),
        ("a ~ log(g)", r"log\(g\).*column 'g'"),
        ("a ~ log(x - x)", "finite"),
        ("a ~ poly(x, b, degree = 2)", r"poly\(x, b"),
        ("a ~ C(g, sum)", r"contr\.sum"),
        ("a ~ C(g, contr.treatment(3, base = 2))", "relevel"),
        ("a ~ C(g, c(-1, 0, 1))", "matrix of contrasts"),
        ("a ~ ifelse(x > 1.5, factor(g), 0)", r"as\.character"),
        ("a ~ I(factor(g):factor(note))", r"interaction\("),
        ("a ~ relevel(g, 'none')", "levels are"),
        ("a ~ factor(x)", "different level in every row"),
        ("a ~ x + note", "'note'"),
    ],
)
def test_invalid_formula_raises_specific_error(data, formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_formula(formula, data)


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates.tz_localize("UTC"),
        lambda dates: dates.to_period("D"),
        lambda dates: dates - dates[0],
    ],
)
def test_time_column_raises_unless_converted_to_days(data, convert):
    data["t"] = convert(pd.date_range("2020-01-01", periods=30).repeat(2))
    with pytest.raises(TypeError, match=r"as\.numeric\(t\).*C\(t\)"):
        fit_formula("a ~ t", data)
    x = evaluate_formula("a ~ as.numeric(t)", data, "raise").x.values[:, 0]
    assert_allclose(x - x[0], np.arange(60) // 2)


def test_unused_levels_keep_their_codes(data):
    data["g"] = pd.Categorical(data.g, list("tuvw"))
    x = evaluate_formula("a ~ relevel(g, 3)", data, "raise").x
    assert list(x.columns) == ["relevel(g, 3)[T.u]", "relevel(g, 3)[T.w]"]
    assert (
        evaluate_formula("a ~ as.numeric(as.factor(g))", data, "raise").x.values.min()
        == 2
    )


def test_predict_accepts_scalars_and_only_incomplete_rows(data):
    model = fit_formula(FORMULA, data, nan_policy="omit")
    expected = model.predict({"x": [1, 2], "g": ["v", "v"]})
    assert_allclose(model.predict({"x": [1, 2], "g": "v"}), expected)
    assert_allclose(model.predict({"x": 1, "g": "v"}), expected[:1])
    assert np.isnan(model.predict({"x": [1, 2], "g": [None, None]})).all()
    with pytest.raises(ValueError, match="empty"):
        model.predict(data[:0])


def test_as_numeric_raises_for_unseen_level(data):
    model = fit_formula("a ~ as.numeric(factor(g))", data)
    assert_allclose(model.predict(data[:1]), model.fitted_values_[0])
    with pytest.raises(ValueError, match="fitted to"):
        model.predict({"g": "other"})


def test_predict_raises_for_unseen_level_or_missing_column(data):
    model = fit_formula(FORMULA, data)
    with pytest.raises(ValueError, match="unseen"):
        model.predict({"x": [1.0], "g": ["unseen"]})
    with pytest.raises(ValueError, match="no column named 'g'"):
        model.predict({"x": [1.0]})


def get_column_names(formula, data, nan_policy="raise", **options):
    return evaluate_formula(formula, data, nan_policy, **options).x.columns.tolist()


def test_powers_and_differences_have_r_semantics():
    inputs = Recording.read("formulas").inputs
    model = fit_formula("Ozone + Wind ~ Temp + I(Temp^2)", inputs["airquality"]["d"])
    square = model.coef_table().loc["Ozone", "I(Temp^2)"]
    assert square.estimate == pytest.approx(0.1125, abs=1e-4)
    assert square.pvalue < 1e-3
    model = fit_formula(
        "Postwt - Prewt ~ Treat", inputs["anorexia"]["d"], score_type="identity"
    )
    assert model.intercept_ == pytest.approx([3.007], abs=1e-3)


def test_column_and_term_names_are_normalized(data):
    data = data.assign(k=np.arange(60.0) % 2, flag=data.b > 1.5)
    x, y, _, fitted, _ = evaluate_formula(
        "cbind(log(a), d=a-b) ~ C(k)*x+flag+poly(b,2)", data, "raise"
    )
    assert y.columns.tolist() == ["log(a)", "d"]
    assert x.columns.tolist() == [
        *("C(k)[T.1]", "x", "flag[T.True]"),
        *("poly(b, 2)[1]", "poly(b, 2)[2]", "C(k)[T.1]:x"),
    ]
    assert fitted.get_term_columns()["x"] == ([1], [5])
    assert fitted.resolve_term_name("x : C(k)") == "C(k):x"
    assert fitted.resolve_term_name("poly(b,2)") == "poly(b, 2)"
    assert get_column_names("a ~ flag - 1", data) == ["flag[False]", "flag[True]"]


def test_a_model_pickles_with_modules_in_its_context(data):
    context = {"np": np, "special": special, "k": 2, "unused": lambda: None}
    formula = "a ~ np.log(x) + special.expit(k * x) + C(g, contr.treatment)"
    model = pickle.loads(pickle.dumps(fit_formula(formula, data, context=context)))
    assert_allclose(model.predict(data), model.fitted_values_[:, 0])


def test_declared_categories_are_factors_in_their_order(data):
    dose = pd.Categorical(np.tile([10, 1, 5], 20), [10, 5, 1])
    table = pa.Table.from_pandas(data.assign(dose=dose))
    assert get_column_names("a ~ dose", table) == ["dose[T.5]", "dose[T.1]"]
    table = table.to_pandas(types_mapper=pd.ArrowDtype)  # an unordered dictionary
    assert get_column_names("a ~ dose", table) == ["dose[T.5]", "dose[T.10]"]
    table = pl.from_pandas(data).cast({"g": pl.Enum(list("wvu"))})
    assert get_column_names("a ~ g", table) == ["g[T.v]", "g[T.u]"]
    table = data.assign(dose=dose.as_ordered())
    for ordered in (table, pa.Table.from_pandas(table)):
        assert get_column_names("a ~ dose", ordered) == ["dose[.L]", "dose[.Q]"]


def test_float32_columns_keep_their_decimal_values(data):
    data = data.assign(x=data.x.round(1))
    float32_data = data.astype({"x": "float32"})
    for formula in ("a ~ I(x > 1.1)", "a ~ factor(x)"):
        expected = evaluate_formula(formula, data, "raise").x
        actual = evaluate_formula(formula, float32_data, "raise").x
        assert_allclose(actual.values, expected.values, rtol=0)
        assert actual.columns.tolist() == expected.columns.tolist()


@pytest.fixture
def empty_cell_data(data):
    """A 3 by 2 design that lacks the cell (w, q)."""
    return data.assign(h=np.where((data.index % 2 == 0) | (data.g == "w"), "p", "q"))


def test_empty_cell_removes_one_degree_of_freedom(empty_cell_data):
    model = fit_formula("a + b ~ g * h", empty_cell_data)
    assert model.anova().df.to_dict() == {"g": 4, "h": 2, "g:h": 2}
    with pytest.warns(UserWarning, match="empty cell"):
        model.predict({"g": ["w"], "h": ["q"]})


def test_reference_grid_averages_levels_with_equal_weights(empty_cell_data):
    fitted = evaluate_formula("a ~ g * h + x * h", empty_cell_data, "raise").formula
    assert fitted.aliased_columns == ["g[T.w]:h[T.q]"]
    cells, rows, aliasing_residuals = fitted.build_reference_grid(["g", "h"])
    assert cells[:2] == [("u", "p"), ("u", "q")]
    assert (np.abs(aliasing_residuals[:, 0]) > 1e-8).tolist() == [False] * 5 + [True]
    grid = pd.DataFrame(cells[:5], columns=["g", "h"]).assign(
        x=empty_cell_data.x.mean()
    )
    assert_allclose(rows[:5], fitted.build_predictors(grid, "raise").values)
    _, averaged, _ = fitted.build_reference_grid(["g"])
    assert_allclose(averaged, rows.reshape(3, 2, -1).mean(axis=1))


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_aliasing_ignores_units_and_offsets(data, unit):
    data = data.assign(x=(data.x + 1e9) * unit, same=0.1 * unit)
    with pytest.warns(UserWarning, match=r"'I\(2 \* x\)' is left out.*collinear"):
        assert get_column_names("a ~ x + I(2 * x) + same + b", data) == ["x", "b"]


def test_clusters_align_with_complete_rows_and_are_excluded_from_dot(data):
    data = data[["a", "x"]].assign(subject=np.arange(60) // 3)
    data.loc[:2, "x"] = np.nan
    x, _, clusters, *_ = evaluate_formula("a ~ .", data, "omit", clusters="subject")
    assert x.columns.tolist() == ["x"]
    assert x.n == 57
    actual_labels = [clusters.levels[code] for code in clusters.codes]
    assert actual_labels == data.subject[3:].tolist()
    with pytest.warns(UserWarning, match="'subject' of data seems to identify"):
        evaluate_formula("a ~ .", data, "omit")


def test_matrix_and_context_variables_align_with_data(data):
    data.index += 100
    expected = evaluate_formula("a + b ~ x + g", data, "raise")
    for formula, table, context in [
        ("Y ~ x + g", {"Y": data[["a", "b"]].to_numpy(), **data}, None),
        ("Y ~ d$x + d$g", None, {"Y": data[["a", "b"]], "d": data[::-1]}),
        ("a + b ~ w + g", data, {"w": data.x[::-1]}),
    ]:
        x, y, *_ = evaluate_formula(formula, table, "raise", context)
        assert_allclose(x.values, expected.x.values)
        assert_allclose(y.values, expected.y.values)


def test_sum_is_one_response_under_r_policy(data):
    y = evaluate_formula("a + b ~ x", data, validate_na_action("fail")).y
    assert_allclose(y.values[:, 0], data.a + data.b)


def test_misspelled_levels_and_date_columns_raise(data):
    with pytest.raises(ValueError, match="'g' has both 'u' and 'u '"):
        fit_formula(FORMULA, data.assign(g=["u ", *data.g[1:]]))
    dated = data.assign(day=pd.date_range("2020-01-01", periods=60))
    with pytest.raises(TypeError, match=r"as.numeric\(day\)"):
        fit_formula("a ~ day", dated)
    assert (
        np.ptp(evaluate_formula("a ~ as.numeric(day)", dated, "raise").x.values) == 59
    )
    assert get_column_names("a ~ C(day.dt.month)", dated) == ["C(day.dt.month)[T.2]"]


def test_column_differences_preserve_ties():
    data = {"post": [140.3, 12.3, 0.3], "pre": [140.0, 12.0, 0.0]}
    assert np.ptp(evaluate_formula("post - pre ~ 1", data, "raise").y.values) == 0


def test_a_subset_is_taken_after_evaluation_and_before_levels_are_counted(data):
    rows = np.flatnonzero(data.g != "u")[[0, 0, 1, 2, 3, 4, 5, 6]]
    data.loc[data.g == "u", "a"] = np.nan
    x = evaluate_formula("a ~ scale(x) + g", data, "raise", subset=lambda n: rows).x
    assert x.columns.tolist() == ["scale(x)", "g[T.w]"]
    assert_allclose(x.values[:, 0], ((data.x - data.x.mean()) / data.x.std())[rows])
