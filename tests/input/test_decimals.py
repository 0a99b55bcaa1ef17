"""Subtraction and conversion to float64 preserve the ties of decimal data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import spatialnp_py as sp
from spatialnp_py._input.decimals import convert_to_float64, subtract_decimals
from spatialnp_py._input.group_labels import read_labels
from spatialnp_py._input.tables import read_numeric_table


@pytest.mark.parametrize("decimal_count", [0, 1, 2, 6, 15])
@pytest.mark.parametrize("size", [10, 10**4, 10**11])
def test_differences_of_decimals_are_the_nearest_floats(rng, decimal_count, size):
    first, second = rng.integers(-size, size, (2, 3, 5000, 2))
    scale = float(10**decimal_count)
    actual = subtract_decimals(first / scale, second / scale)
    np.testing.assert_array_equal(actual, (first - second) / scale)


@pytest.mark.parametrize("unit", [1e-290, 1e-20, 1, 1e14, 1e290])
def test_other_differences_change_by_at_most_the_rounding_error(rng, unit):
    first, second = unit * rng.standard_normal((2, 10_000))
    second[::2] = first[::2] * (1 + 1e-14)
    deviations = np.abs(subtract_decimals(first, second) - (first - second))
    assert (deviations <= 1.5 * 2.0**-52 * (np.abs(first) + np.abs(second))).all()


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize("null_value", [0, 3])
def test_paired_statistic_is_equal_for_decimal_and_integer_data(
    rng, p, score, null_value
):
    before = rng.integers(100, 2000, (40, p))
    change = rng.integers(-2, 7, (40, p))
    options = {"score": score, "rng": 0}
    expected = sp.location_test(change, null_value=null_value, **options)
    actual = sp.location_test(
        (before + change) / 10,
        before / 10,
        paired=True,
        null_value=null_value / 10,
        **options,
    )
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-6)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("score", ["sign", "rank"])
def test_subtracting_null_value_preserves_decimal_ties(rng, p, score):
    for first, second in rng.integers(1400, 1407, (5, 2, 25, p)):
        for X, Y, null_value in [(first, None, 1403), (first + 3, second, 3)]:
            expected = sp.location_test(X, Y, null_value=null_value, score=score)
            scaled_Y = None if Y is None else Y / 10
            actual = sp.location_test(
                X / 10, scaled_Y, null_value=null_value / 10, score=score
            )
            assert actual.statistic == pytest.approx(expected.statistic, rel=1e-6)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4"])
def test_low_precision_floats_convert_to_their_shortest_decimal(rng, dtype):
    bits = np.frombuffer(rng.bytes(40_000), dtype)
    decimals = (rng.integers(0, 10**5, 10_000) / 100).astype(dtype)
    for values in (bits[~np.isnan(bits)], decimals):
        expected = values.astype(values.dtype.type).astype(str).astype(float)
        np.testing.assert_array_equal(convert_to_float64(values), expected)


def test_float32_input_preserves_ties_with_null_value():
    values = np.array([5.1] * 4 + [5.3] * 9 + [4.9] * 3)
    actual = sp.location_test(values.astype("f4"), null_value=5.1)
    expected = sp.location_test(values, null_value=5.1)
    assert actual.pvalue == expected.pvalue < 0.2


@pytest.mark.parametrize("n", [2, 300])
@pytest.mark.parametrize(
    "other_dtype", ["float32", "float64", "Int64", "bool", "object"]
)
@pytest.mark.parametrize("single_dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_float32_column_converts_exactly_in_a_mixed_dtype_table(
    n, other_dtype, single_dtype
):
    frame = pd.DataFrame({"a": [5.0, 5.1] * n, "b": [0, 1] * n})
    mixed = frame.astype({"a": single_dtype, "b": other_dtype})
    for table in (mixed, dict(mixed), pl.from_pandas(mixed), pa.table(mixed)):
        np.testing.assert_array_equal(read_numeric_table(table, "X").values, frame)
        assert read_labels(table["a"], "groups").levels == [5.0, 5.1]
