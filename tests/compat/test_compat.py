"""R's names, arguments, attributes and printed tests."""

import inspect
import pickle
from math import inf

import numpy as np
import pandas as pd
import pytest

import spatialnp_py as sp
from spatialnp_py import compat
from spatialnp_py.compat.printing import format_number
from tests.naive import assert_close

# R's formals(), without the leading data argument and the trailing na.action.
STOP = {"eps": 1e-6, "maxiter": 100}
SHAPE = {"init": None, "steps": inf, **STOP}
CENTERED = {"fixed_loc": False, "location": None, **SHAPE}
LAGGED = {"m": 10, "init": None, "steps": inf, "permute": True, **STOP}
LOCATION = {"init": None, "shape": True, "steps": inf, "maxiter": 500, "eps": 1e-6}
TEST = {"Y": None, "g": None, "score": "sign"}
COND = {"cond": False, "cond_n": 1000}
FORMALS = {
    "ae_hl_estimate": LOCATION,
    "ae_spatial_median": LOCATION,
    "mvhuberM": {"qg": 0.9, **CENTERED},
    "rank_shape": SHAPE,
    "RCov": {},
    "SCov": {"location": None},
    "signrank_shape": CENTERED,
    "signs_shape": CENTERED,
    "spatial_location": {"score": "sign", **LOCATION},
    "spatial_rank": {"shape": True},
    "spatial_shape": {"score": "sign", **CENTERED},
    "spatial_signrank": {"center": True, "shape": True},
    "spatial_signs": {"center": True, "shape": True},
    "spatial_symmsign": {"shape": True},
    "sr_indep_test": {**TEST, "regexp": False, **COND},
    "sr_loc_test": {**TEST, "nullvalue": None, **COND},
    "sr_sphere_test": {"score": "sign", "shape": None},
    "SRCov": {"location": None},
    "SSCov": {},
    "symm_mvtmle": {"nu": 1, **SHAPE},
    "symm_mvtmle_inc": {"nu": 1, **LAGGED},
    "symmhuber": {"qg": 0.9, **SHAPE},
    "symmhuber_inc": {"qg": 0.9, **LAGGED},
    "symmsign_shape": SHAPE,
    "symmsign_shape_inc": LAGGED,
    "to_shape": {"determ": None, "trace": None, "first": None},
}


def test_all_26_functions_are_exported():
    assert sorted(compat.__all__) == sorted(FORMALS)
    assert len(FORMALS) == 26


@pytest.mark.parametrize("name", FORMALS)
def test_parameters_match_r_names_order_and_defaults(name):
    data, *rest = (
        parameter
        for parameter in inspect.signature(getattr(compat, name)).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    )
    expected = FORMALS[name] | ({} if name == "to_shape" else {"na_action": "fail"})
    assert data.name == ("M" if name == "to_shape" else "X")
    assert [(parameter.name, parameter.default) for parameter in rest] == list(
        expected.items()
    )


@pytest.fixture
def blocks(iris):
    """Untied data, for which R's printed results were recorded."""
    rows = iris.iloc[np.r_[:12, 50:62], :4].to_numpy()
    angles = np.outer(np.arange(1, 25), [1, 2])
    return rows[:, :2] + np.sin(angles) / 10, rows[:, 2:] + np.cos(angles) / 10


@pytest.mark.parametrize(
    ("call", "method", "data", "numbers", "alternative"),
    [
        (
            lambda X, Y: compat.sr_loc_test(X, nullvalue=[5.5, 3]),
            "One sample location test using spatial signs",
            "X",
            "Q.2 = 0.96492, df = 2, p-value = 0.6173",
            "location is not equal to c(5.5,3)",
        ),
        (
            lambda X, Y: compat.sr_loc_test(X, score="r", nullvalue=[1e5, 1e-5]),
            "One sample location test using spatial signed ranks",
            "X",
            "Q.2 = 29.992, df = 2, p-value = 3.072e-07",
            "location is not equal to c(1e+05,1e-05)",
        ),
        (
            lambda X, Y: compat.sr_loc_test(X, Y, score="rank"),
            "Several samples location test using spatial ranks",
            "X and Y",
            "Q.2 = 41.277, df = 2, p-value = 1.089e-09",
            "difference between group locations is not equal to c(0,0)",
        ),
        (
            lambda X, Y: compat.sr_loc_test(X, g=np.repeat([1, 2, 3], 8)),
            "Several samples location test using spatial signs",
            "X by g",
            "Q.2 = 14.886, df = 4, p-value = 0.004944",
            "difference between some group locations is not equal to c(0,0)",
        ),
        (
            lambda X, Y: compat.sr_indep_test(X, Y, score="symm"),
            "Multivariate independence test using spatial symmetrized signs",
            "X and Y",
            "Q.2 = 26.901, df = 4, p-value = 2.081e-05",
            "measure of dependence is not equal to 0",
        ),
        (
            lambda X, Y: compat.sr_indep_test(np.c_[X, Y], g=[1, 2]),
            "Multivariate independence test using spatial signs",
            "X columns c(1,2) vs. the rest",
            "Q.2 = 18.729, df = 4, p-value = 0.0008886",
            "measure of dependence is not equal to 0",
        ),
        (
            lambda X, Y: compat.sr_sphere_test(X),
            "Test of sphericity using spatial signs",
            "X",
            "Q.2 = 46.619, df = 2, p-value = 7.531e-11",
            "shape is not equal to diag(2)",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:R's test")
def test_printed_result_matches_r(blocks, call, method, data, numbers, alternative):
    assert str(call(*blocks)) == (
        f"\n\t{method}\n\ndata:  {data}\n{numbers}\n"
        f"alternative hypothesis: true {alternative}\n"
    )


def test_tiny_and_resampled_pvalues_are_printed_as_in_r(iris, X):
    assert "p-value < 2.2e-16" in str(compat.sr_loc_test(iris.iloc[:, :4]))
    assert "replications = 1000, p" in str(compat.sr_loc_test(X, cond=True))


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (1e-4, "1e-04"), (0.001, "0.001"), (123456.7, "123457"), (-10, "-10")],
)
def test_numbers_are_formatted_as_in_r(value, text):
    assert format_number(value, 5) == text


@pytest.mark.parametrize(
    "options",
    [
        {"g": [1, 3]},
        {"g": [-2, -4]},
        {"g": [True, False, True, False]},
        {"g": ["sepal length (cm)", "petal length (cm)"]},
        {"g": "length", "regexp": True},
        {"g": ["long", "wide", "long", "wide"]},
        {"g": pd.Categorical([1, 2, 1, 2])},
    ],
)
def test_all_forms_of_g_select_the_same_blocks(iris, options):
    X = iris.iloc[:, :4]
    expected = compat.sr_indep_test(X.iloc[:, [0, 2]], X.iloc[:, [1, 3]]).statistic
    assert compat.sr_indep_test(X, **options).statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"g": [0, 1]}, "1-based"),
        ({"g": [1, 5]}, "from 1 to 4"),
        ({"g": [1, 2, 3, 4]}, "two blocks"),
        ({"g": ["sepal length (cm)", "stem"]}, "g holds 'stem', which is not a column"),
        ({"g": "(", "regexp": True}, "regular expression"),
    ],
)
def test_invalid_g_raises_value_error(iris, options, match):
    with pytest.raises(ValueError, match=match):
        compat.sr_indep_test(iris.iloc[:, :4], **options)


def test_location_and_init_may_be_functions_of_the_data(X):
    functions = {"location": lambda X: X.mean(axis=0), "init": lambda X: np.cov(X.T)}
    assert_close(
        compat.signs_shape(X, steps=2, **functions), compat.signs_shape(X, steps=2)
    )


def test_attributes_are_kept_by_pickle_and_dropped_by_arithmetic(X):
    signs = compat.spatial_signs(X)
    restored = pickle.loads(pickle.dumps(signs))
    assert_close(restored.attributes["shape"], compat.signs_shape(X), 1e-5)
    assert sorted(restored.attributes) == ["center", "shape"]
    assert type(signs + 1) is np.ndarray
    assert type(signs.sum()) is np.float64


def test_compat_estimates_match_main_interface(X):
    assert_close(compat.rank_shape(X), sp.spatial_shape(X, score="rank").scatter, 1e-5)
    assert_close(compat.mvhuberM(X).location, sp.huber_scatter(X).location, 1e-5)
