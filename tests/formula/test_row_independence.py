"""Properties of generated formulas: predictions and post-hoc tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from spatialnp_py import SpatialRegression

NUMERIC_VARIABLES = [
    "x", "n", "log(x)", "scale(x)", "standardize(z)", "center(n)", "poly(x, 2)",
    "bs(x, df=2*2)", "ns(z, 2)", "cr(z, df=3, constraints='center')",
    "I(x - mean(x))", "I(x / x.size)", "I(z / x.max())", "x.clip(upper=x.median())",
    "np.minimum(z, np.median(z))", "np.digitize(x, np.quantile(x, [0.2, 0.5, 0.7]))",
    "as.numeric(day - day.min())", "gappy.fillna(gappy.mean())", "I(n %% 3)",
    "g.map(x.groupby(g).mean()).astype(float)", "ifelse(is.na(gappy), 0, gappy)",
    "as.numeric(factor(h))", "np.power(n, 25).clip(upper=1e20)", "halve(n)",
    "np.column_stack([x, z])",
]  # fmt: skip
FACTOR_VARIABLES = [
    "g", "h", "factor(site)", "C(g, contr.sum)", "relevel(g, 2)", "cut(z, 2)",
    "I(day > day.median())", "I(g == g.min())", "C(day.dt.month)", "interaction(g, h)",
    "(x > quantile(x, 0.4))", "I(n == n.mode().max())", "g.str.upper()",
]  # fmt: skip
# Spellings that span the same columns. The last of each is the reference.
EQUIVALENT_MAIN_EFFECTS = {
    "g": ["C(g)", "factor(g)", "C(g, contr.helmert)", "as.character(g)", "g"],
    "h": ["relevel(h, 2)", "I(h == 'q')", "as.numeric(factor(h))", "ordered(h)", "h"],
    "x": ["scale(x)", "I(2 * x + 1)", "poly(x, 1)", "center(x)", "x"],
    "z": ["poly(z, 2)", "(scale(z) + I((z - 1)^2))", "(z + I(z^2))"],
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    n = 150
    frame = pd.DataFrame(rng.uniform(1, 5, (n, 4)), columns=["y", "v", "x", "z"])
    return frame.assign(
        n=rng.integers(1, 9, n),
        g=rng.choice(["u", "v", "w"], n),
        h=rng.choice(["p", "q"], n, p=[0.6, 0.4]),
        site=10**18 + rng.integers(0, 3, n),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 80, n), "D"),
        gappy=frame.z.mask(frame.index % 7 == 0) ** 2,
    )


def fit_least_squares(formula, data, **context):
    return SpatialRegression.from_formula(
        formula, data, score_type="identity", context=context
    )


@pytest.mark.filterwarnings("ignore:The term .* is left out")
@pytest.mark.parametrize("seed", range(len(NUMERIC_VARIABLES)))
def test_predictions_of_a_subset_equal_the_subset_of_predictions(data, seed):
    rng = np.random.default_rng(seed)
    factor = FACTOR_VARIABLES[seed % len(FACTOR_VARIABLES)]
    other = rng.choice(NUMERIC_VARIABLES + FACTOR_VARIABLES)
    operator = rng.choice(["+", "*", "/", ":"])
    formula = f"y + v ~ {factor} {operator} {NUMERIC_VARIABLES[seed]} + {other}"
    model = fit_least_squares(formula, data, halve=lambda n: n / 2)
    for size in (1, 3, len(data)):
        rows = rng.choice(len(data), size)
        assert_allclose(model.predict(data.iloc[rows]), model.fitted_values_[rows])


@pytest.mark.parametrize("seed", range(16))
def test_equivalent_formulas_give_equal_posthoc_tables(data, seed):
    rng = np.random.default_rng(seed)
    other_names = rng.permutation(["h", "x", "z"])
    # Every occurrence of a column is spelled independently.
    structure = [["g"], *([name] for name in other_names)]
    structure += [["g", name] for name in other_names[: rng.integers(1, 4)]]

    def format_term(term):
        spellings = [rng.choice(EQUIVALENT_MAIN_EFFECTS[name]) for name in term]
        return ":".join(rng.permutation(spellings))

    def format_reference(term):
        return ":".join(EQUIVALENT_MAIN_EFFECTS[name][-1] for name in term)

    tables = []
    for formatter in (format_reference, format_term):
        formula = "y + v ~ " + " + ".join(map(formatter, structure))
        tables.append(fit_least_squares(formula, data).posthoc("g"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-7)


@pytest.mark.parametrize(
    "variable",
    [
        "x.rank()",
        "x.cumsum()",
        "x.shift(1).fillna(0)",
        "x.rolling(3, min_periods=1).mean()",
        "x.groupby(g).transform('mean')",
        "np.sort(x)",
        "demean(x)",
        "winsorize(x)",
        "I(x + 1:150)",
        "I(x.index)",
        "g.astype('category').cat.codes",
        "gappy.bfill()",
    ],
)
def test_predict_raises_if_a_row_depends_on_other_rows(data, variable):
    model = fit_least_squares(
        f"y ~ h + {variable}",
        data,
        demean=lambda x: x - x.mean(),
        winsorize=lambda x: x.clip(upper=x.quantile(0.995)),
    )
    with pytest.raises(ValueError, match="depends on the other rows"):
        model.predict(data)
    assert model.posthoc("h")["shift"][0] == pytest.approx(-model.coef_[0, 0])


def test_predict_raises_if_only_the_new_rows_show_the_dependence(data):
    model = fit_least_squares("y ~ x.ffill()", data)
    assert_allclose(model.predict(data[:3]), model.fitted_values_[:3, 0])
    with pytest.raises(ValueError, match="depends on the other rows"):
        model.predict({"x": [1, np.nan, 2]})


def test_new_columns_do_not_replace_the_constants_of_the_fit(data):
    model = fit_least_squares("y ~ sin(pi * x / c) + I(n %in% c(1, 2))", data, c=3)
    assert_allclose(model.predict(data.assign(c=1, pi=1)), model.fitted_values_[:, 0])
