"""Formulas with known answers: nesting, integers, missing values and limits."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from spatialnp_py import SpatialRegression
from spatialnp_py._formula.model_matrix import evaluate_formula

SITES = (10**18 + np.repeat([1, 2, 1001, 1002], 3)).tolist()
SITE_MEANS = np.repeat([13, 22, 26, 51], 3) / 3


@pytest.fixture
def data():
    return pd.DataFrame(
        {
            "y": [3, 4, 6, 5, 8, 9, 6, 9, 11, 15, 16, 20],
            "x": np.tile(np.arange(11, 17), 2),
            "arm": np.repeat(["a", "b"], 6),
            "site": SITES,
        }
    )


def fit_least_squares(formula, data, **options):
    return SpatialRegression.from_formula(
        formula, data, score_type="identity", **options
    )


def build_matrix(right_side, data, **options):
    return evaluate_formula(f"y ~ {right_side}", data, "omit", **options).x


@pytest.mark.parametrize(
    "right_side",
    [
        "arm * x",
        "arm + C(arm):x",
        "arm + x + I(x * (arm == 'b'))",
        "arm + x + ifelse(arm == 'a', x, 0)",
        "arm / factor(site)",
        "arm + factor(site)",
        "arm / factor(site %% 2)",
        "interaction(arm, site)",
    ],
)
def test_posthoc_varies_the_column_in_every_term(data, right_side):
    table = fit_least_squares(f"y ~ {right_side}", data).posthoc("arm")
    assert table["shift"].tolist() == pytest.approx([-7])


def test_a_summary_of_dates_is_that_of_the_training_rows(data):
    data["day"] = pd.date_range("2024-03-01", periods=12)
    model = fit_least_squares("y ~ I(day > day.median())", data)
    assert_allclose(model.predict(data[-2:]), [77 / 6, 77 / 6])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({"site": "uint64"}),
        lambda frame: frame.assign(site=[site * 1000 + 1 for site in SITES]),
        lambda frame: frame.to_dict("list"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_large_integers_are_distinct_levels(data, convert):
    model = fit_least_squares("y ~ factor(site)", convert(data))
    assert_allclose(model.predict(convert(data)), SITE_MEANS)


@pytest.mark.parametrize(
    "right_side",
    [
        "factor(site + 1)",
        "factor(-site)",
        "factor(site %% 10000)",
        "factor(site - min(site))",
        "factor(site - 10^18)",
        "as.character(site)",
        "factor(as.integer(site))",
        "factor(ifelse(x > 0, site, 0))",
        "site.astype(str)",
        "factor(pmax(round(site), 0))",
        "arm * I(site %in% c(10^18 + 1, 10^18 + 1001))",
        "arm * I(site == 10^18 + 2 | site > 10^18 + 1001)",
    ],
)
@pytest.mark.parametrize("has_missing_site", [False, True])
def test_operations_on_large_integers_are_exact(data, right_side, has_missing_site):
    table = data
    if has_missing_site:
        table = pd.concat([data, data[:1].assign(y=np.nan)]).astype({"site": "Int64"})
        table.iloc[-1, -1] = pd.NA
    model = fit_least_squares(f"y ~ {right_side}", table, nan_policy="omit")
    assert_allclose(model.fitted_values_[:, 0], SITE_MEANS)


@pytest.mark.parametrize(
    "right_side", ["I(x^30)", "I(x^15 * x^15)", "np.power(x, 30)", "x.pow(30)", "f(x)"]
)
def test_integer_columns_do_not_overflow(data, right_side):
    x = build_matrix(right_side, data, context={"f": lambda x: x**30})
    assert_allclose(x.values[:, 0], data.x.astype(float) ** 30)


def test_python_code_that_needs_integers_receives_them(data):
    context = {"look_up": lambda codes: np.sqrt(np.arange(20))[codes]}
    x = build_matrix("look_up(x) + I(x.astype(str) == '11')", data, context=context)
    assert_allclose(x.values, np.column_stack([np.sqrt(data.x), data.x == 11]))


def test_integer_arguments_stay_integers(data):
    model = fit_least_squares("y.shift(-1) ~ x", data, nan_policy="omit")
    assert model.coef_[0, 0] == pytest.approx(0.96774, abs=1e-5)
    for actual, expected in [
        ("bs(x, df=2*2)", "bs(x, df=4)"),
        ("poly(x, 3 - 1)", "poly(x, 2)"),
        ("ns(x, df=2^2 - 1)", "ns(x, 3)"),
    ]:
        assert_allclose(
            build_matrix(actual, data).values, build_matrix(expected, data).values
        )


@pytest.mark.parametrize(
    "template",
    ["bs(x, knots=c({}))", "bs(x, 4, Boundary.knots=c({}))", "ns(x, knots=c({}))"],
)
def test_the_order_of_knots_is_irrelevant(template):
    data = {"y": np.arange(10.0) ** 2, "x": np.arange(1, 11)}
    assert_allclose(
        build_matrix(template.format("6, 3"), data).values,
        build_matrix(template.format("3, 6"), data).values,
    )


def test_standardize_ignores_missing_values(data):
    data["x"] = data.x.mask(data.index == 2)
    model = fit_least_squares("y ~ standardize(x)", data, nan_policy="omit")
    assert_allclose(model.predict({"x": [11, 16]}), [4.785, 14.314], atol=1e-3)


@pytest.mark.parametrize(
    "variable",
    ["center(x)", "poly(x, 2)", "bs(x, 4)", "ns(x, 2)", "cr(x, 3)", "cc(x, 3)"],
)
def test_transforms_pass_over_missing_values(data, variable):
    data["x"] = data.x.mask(data.index == 2)
    model = fit_least_squares(f"y ~ {variable} - 1", data, nan_policy="omit")
    expected = fit_least_squares(f"y ~ {variable} - 1", data.dropna())
    assert_allclose(model.coef_, expected.coef_)
    predicted = model.predict(data)
    assert_allclose(predicted, np.insert(expected.fitted_values_, 2, np.nan))
    assert np.isnan(model.predict(data[2:3])).all()


def test_na_rm_false_is_respected(data):
    data["x"] = data.x.mask(data.index == 2)
    with pytest.raises(ValueError, match="Every value is missing"):
        build_matrix("I(x - mean(x, na.rm = FALSE))", data)
    with pytest.raises(ValueError, match=r"na\.rm is FALSE"):
        build_matrix("I(x > quantile(x, 0.5, na.rm = FALSE))", data)


def test_cut_distinguishes_close_breaks(data):
    data["day"] = 20240301 + np.arange(12)
    breaks = "c(20240300, 20240304, 20240308, 20240312)"
    model = fit_least_squares(f"y ~ cut(day, {breaks})", data)
    assert_allclose(model.coef_, [[3.5, 11]])


@pytest.mark.parametrize(
    ("arguments", "expected"),  # as R 4.2 prints them
    [
        ("3", ["(11,12.7]", "(12.7,14.3]", "(14.3,16]"]),
        ("3, dig.lab = 5", ["(10.995,12.667]", "(12.667,14.333]", "(14.333,16.005]"]),
        ("c(11, 13, Inf), include.lowest = TRUE", ["[11,13]", "(13,Inf]"]),
        ("c(11, 13, 16), right = F, include.lowest = T", ["[11,13)", "[13,16]"]),
        ("3, labels = c('A', 'B', 'A')", ["A", "B"]),
    ],
)
def test_cut_has_the_labels_of_r(data, arguments, expected):
    fitted = evaluate_formula(f"y ~ cut(x, {arguments})", data, "raise").formula
    assert fitted.create_grid().get_levels(*fitted.codings) == expected


def test_a_power_has_the_terms_of_the_product():
    names = list("abcdefgh")
    values = np.random.default_rng(0).standard_normal((300, 9))
    data = pd.DataFrame(values, columns=["y", *names])
    power = build_matrix(f"({' + '.join(names)})^8", data)
    product = build_matrix(" * ".join(names), data)
    assert power.p == 255
    assert set(power.columns) == set(product.columns)


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("(" + " + ".join(f"x{i}" for i in range(40)) + ")^40", "5,000 terms"),
        (" * ".join(f"x{i}" for i in range(40)), "5,000 terms"),
        ("(" * 5000 + "x" + ")" * 5000, "depth of 100"),
        ("log(" * 5000 + "x" + ")" * 5000, "depth of 100"),
        ("-" * 5000 + "x", "depth of 100"),
        (":".join(["x"] * 2000), "depth of 100"),
        ("(x)" + ".abs()" * 2000, "depth of 100"),
    ],
    ids=range(7),
)
def test_a_formula_past_the_limits_raises(data, right_side, message):
    with pytest.raises(ValueError, match=message):
        build_matrix(right_side, data)


def test_long_sums_and_deep_calls_are_within_the_limits(data):
    long_sum = "I(" + " + ".join(["x"] * 150) + ")"
    assert_allclose(build_matrix(long_sum, data).values[:, 0], 150 * data.x)
    nested = "abs(" * 99 + "x" + ")" * 99
    assert_allclose(build_matrix(nested, data).values[:, 0], data.x)
