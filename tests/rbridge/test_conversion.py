import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import rbridge

pytestmark = pytest.mark.requires_r("base")


@pytest.mark.parametrize(
    ("value", "expected_r_code"),
    [
        (None, "NULL"),
        (True, "TRUE"),
        (3, "3L"),
        (2**40, "2^40"),
        (2**70, "2^70"),
        (np.float32(0.5), "0.5"),
        (-np.inf, "-Inf"),
        (1j, "1i"),
        ("é漢", '"\\u00e9\\u6f22"'),
        ("", '""'),
        (b"\0a", "as.raw(c(0, 97))"),
        (Path("a"), '"a"'),
        (np.nan, "NA_real_"),
        (pd.NA, "NA"),
        ([1, 2.5], "c(1, 2.5)"),
        ([1, None], "c(1L, NA)"),
        (["NA", None], 'c("NA", NA)'),
        ([[1, 2], [3, 4]], "rbind(1:2, 3:4)"),
        ([1, "a"], 'list(1L, "a")'),
        ([np.ones(2), np.ones(3)], "list(c(1, 1), c(1, 1, 1))"),
        (range(1, 4), "1:3"),
        ({"a": 1.0, "b": {"c": None}}, "list(a = 1, b = list(c = NULL))"),
        (np.arange(3.0), "c(0, 1, 2)"),  # no dim, which SpatialNP rejects
        (np.zeros(0), "numeric()"),
        (np.arange(6).reshape(2, 3), "rbind(0:2, 3:5)"),
        (np.arange(6).reshape(2, 3)[:, ::-2], "rbind(c(2L, 0L), c(5L, 3L))"),
        (np.arange(8).reshape((2, 2, 2), order="F"), "array(0:7, c(2, 2, 2))"),
        (np.array([1.0, 2], dtype=">f8"), "c(1, 2)"),
        (np.ma.array([1.0, 2], mask=[0, 1]), "c(1, NA)"),
        (np.array(["a", "b"]), 'c("a", "b")'),
        (pd.Series([1, None], dtype="Int64"), "c(1L, NA)"),
        (pd.Series([1.5, None], dtype="Float64"), "c(1.5, NA)"),
        (pd.Series([True, None], dtype="boolean"), "c(TRUE, NA)"),
        (pd.Categorical([10, 2, None]), "factor(c(10, 2, NA))"),
        (pd.Categorical(["b"], ["b", "a"], True), 'ordered("b", c("b", "a"))'),
        (pd.DataFrame({"a": [1.0]}), "data.frame(a = 1)"),
        (pd.DataFrame({"a": [1.0]}, ["r"]), 'data.frame(a = 1, row.names = "r")'),
    ],
    ids=repr,
)
def test_python_value_converts_to_expected_r_value(value, expected_r_code):
    assert rbridge.evaluate(f"identical(x, {expected_r_code})", {"x": value}) is True


@pytest.mark.parametrize(
    "expression",
    [
        "c(a = 1, b = NA)",
        "c(a = 1L)",
        "c(1L, NA)",
        "c(TRUE, NA)",
        'c("a", NA, "")',
        "character()",
        "list()",
        'list(1, "a")',
        "list(a = 1, a = 2)",
        'matrix(1, dimnames = list("r", "c"))',
        'structure(diag(2), center = c(1, 2), shape = structure(diag(2), a = "b"))',
        "table(iris$Species)",
        "iris",
        "mtcars",
        "airquality",
        "t.test(extra ~ group, sleep)",
        "quote(f(x))",
        "sum",
    ],
)
def test_r_value_is_identical_after_a_round_trip(expression):
    value = pickle.loads(pickle.dumps(rbridge.evaluate(expression)))
    assert rbridge.evaluate(f"identical(x, {expression})", {"x": value}) is True


def test_matrix_keeps_its_attributes(X):
    scaled = rbridge.call("scale", X)
    assert scaled.attributes["scaled:center"] == pytest.approx(X.mean(axis=0))
    assert scaled[:2].attributes == {}
    assert isinstance(scaled.sum(), float)


def test_missing_integers_are_not_large_negative_numbers():
    assert rbridge.evaluate("NA_integer_") is pd.NA
    assert rbridge.evaluate("c(1L, NA)").tolist() == [1, pd.NA]
    assert_array_equal(rbridge.evaluate("matrix(c(1L, NA))"), [[1], [np.nan]])


def test_data_frame_keeps_types_missing_values_and_duplicate_names():
    frame = pd.DataFrame(
        {
            "number": [1.5, np.nan, 3],
            "count": pd.array([1, None, 3]),
            "text": ["é", None, "NA"],
            "group": pd.Categorical(["b", "a", None], ["b", "a", "unused"]),
            "flag": [True, False, True],
        },
        index=["x", "y", "z"],
    ).rename(columns={"flag": "number"})
    assert_frame_equal(rbridge.call("identity", frame), frame)


def test_missing_level_is_a_missing_value():
    factor = rbridge.evaluate('addNA(factor(c("a", NA, "b")))')
    assert factor.codes.tolist() == [0, -1, 1]
    assert list(factor.categories) == ["a", "b"]


def test_dates_convert_in_both_directions():
    days = pd.Series(pd.to_datetime(["2020-02-29", None]))
    assert rbridge.call("format", days).tolist() == ["2020-02-29", None]
    assert rbridge.evaluate('as.Date("2020-02-29")')[0] == days[0]


def test_htest_fields_and_attributes_are_accessible(X):
    result = rbridge.call("stats::t.test", X[:, 0], conf_level=0.9)
    assert result.attributes["class"] == "htest"
    assert result.parameter == 29
    assert result.parameter.attributes["names"] == "df"
    assert result.p_value == result["p.value"]
    assert result.conf_int.attributes["conf.level"] == 0.9
    assert result.data_name == "x"  # by value, this would be all the numbers


def test_r_functions_can_be_passed_as_arguments():
    r_sum = rbridge.RFunction("base::sum")
    r_double = rbridge.evaluate("function(x) 2 * x")
    assert rbridge.call("apply", np.ones((2, 3)), 1, r_sum).tolist() == [3, 3]
    assert rbridge.call("sapply", [1, 2], r_double).tolist() == [2, 4]


@pytest.mark.parametrize("text", ['"); stop("ran', "`a` \\ ' \n $x", "1 + 1"])
def test_strings_are_never_parsed_as_r_code(text):
    assert rbridge.call("identity", text) == text
    assert rbridge.call("list", **{text: 1}) == {text: 1}
    with pytest.raises(rbridge.RError, match="was not found"):
        rbridge.call(text)


@pytest.mark.parametrize(
    ("value", "message"),
    [(len, "RFunction"), ({1}, "set"), (np.array([1, "a"], object), "mixed")],
)
def test_unconvertible_value_raises_type_error(value, message):
    with pytest.raises(TypeError, match=message):
        rbridge.call("identity", value)


def test_nul_in_a_string_raises_value_error():
    with pytest.raises(ValueError, match="NUL"):
        rbridge.call("identity", "a\0b")
