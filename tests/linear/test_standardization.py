"""The choice among inner, diagonal and outer standardisation."""

import numpy as np
import pytest

from spatialnp_py import independence_test, location_test


@pytest.mark.parametrize(
    ("p", "expected"), [(10, "inner"), (11, "diagonal"), (90, "diagonal")]
)
def test_auto_is_inner_from_four_rows_per_column(rng, p, expected):
    X, Y = rng.standard_normal((2, 40, p))
    for result in (
        location_test(X[:20], Y[:20]),
        location_test(X),
        independence_test(X, Y),
    ):
        assert result.standardize == expected
        assert f"{expected} standardization" in result.title


def test_asymptotic_method_selects_inner_whenever_possible(rng):
    X, Y = rng.standard_normal((2, 20, 30))
    assert location_test(X, Y, method="asymptotic").standardize == "inner"


def test_independence_selects_a_standardization_per_block(rng):
    X = rng.standard_normal((30, 23))
    assert independence_test(X[:, :3], X[:, 3:]).standardize == "inner and diagonal"


@pytest.mark.parametrize("p", [20, 36, 38, 39, 200])
def test_power_is_high_as_columns_exceed_rows_in_any_units(rng, p):
    X, Y = rng.standard_normal((2, 100, 20, p))
    units = rng.lognormal(0, 2, p)
    result = location_test((X + 0.85 / p**0.25) * units, Y * units)
    assert (result.pvalue < 0.05).mean() > 0.7


def test_a_constant_column_of_wide_data_changes_nothing(rng):
    X, Y = rng.standard_normal((2, 12, 50))
    padded = (np.pad(sample, [(0, 0), (0, 1)], constant_values=7) for sample in (X, Y))
    assert location_test(*padded).pvalue == pytest.approx(
        location_test(X, Y).pvalue, abs=0.01
    )


def test_one_outlier_does_not_inflate_its_diagonal_scale(rng):
    X, Y = rng.standard_normal((2, 20, 30))
    X[:, 0] += 8
    X[0, 0] = 1e12
    assert location_test(X, Y, score="rank").pvalue < 0.05
