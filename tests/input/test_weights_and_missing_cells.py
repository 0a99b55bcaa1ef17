"""Frequency weights, and the policy that keeps missing cells."""

import numpy as np
import pandas as pd
import pytest

from spatialnp_py import location_test
from spatialnp_py._input.tables import (
    attach_weights,
    read_sample,
    validate_nan_policy,
)

VALUES = np.array([[1.5, 2], [np.nan, 4], [np.nan, np.nan], [7, 8.5]])


def test_marginalize_drops_only_rows_without_an_observed_cell():
    sample = read_sample(VALUES, nan_policy="marginalize", allow_marginalize=True)
    np.testing.assert_array_equal(sample.values, VALUES[[0, 1, 3]])


def test_marginalize_raises_where_it_is_not_supported():
    with pytest.raises(ValueError, match=r"not supported.*nan_policy=\"omit\""):
        location_test(VALUES, nan_policy="marginalize")


def test_rows_with_zero_or_missing_weight_are_dropped():
    weights = [2, 0, np.nan, 0.5]
    sample = read_sample(np.nan_to_num(VALUES), weights=weights, nan_policy="omit")
    assert sample.weights.tolist() == [2, 0.5]
    assert sample.total_weight == 2.5
    np.testing.assert_array_equal(sample.values, VALUES[[0, 3]])


def test_weights_are_aligned_by_label_unless_rows_match_by_position():
    sample = read_sample(pd.DataFrame({"u": [0.5, 1.5]}, index=["a", "b"]))
    weights = pd.Series({"b": 2, "a": 1})
    policy = validate_nan_policy("raise")
    assert attach_weights(sample, weights, policy).weights.tolist() == [1, 2]
    policy = policy._replace(rows_by_position=True)
    assert attach_weights(sample, weights, policy).weights.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], "must not be negative, but is -2 in row 1"),
        ([0, 0], "every weight is zero"),
        ([1, np.inf], "must be finite"),
        ([1, np.nan], r"missing \(NaN\) in column 0 of weights"),
        ([1, 2, 3], "X has 2 rows but weights has 3"),
        ([[1, 2], [3, 4]], "has 2 columns"),
        (2, "one number for each row, not 2"),
    ],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_sample(VALUES[[0, 3]], weights=weights)
