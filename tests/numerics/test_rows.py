"""Chunks, clipping, duplicates and ordering of rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spatialnp_py._numerics.medians import compute_median_nonzero_abs
from spatialnp_py._numerics.rows import (
    clip_row_norms,
    compute_canonical_order,
    compute_dense_ranks,
    find_unique_rows,
    iterate_chunks,
)


@pytest.mark.parametrize(
    ("count", "elements_per_item", "min_items", "expected"),
    [
        (7, 4, 1, [(0, 3), (3, 6), (6, 7)]),
        (2, 100, 1, [(0, 1), (1, 2)]),
        (7, 100, 5, [(0, 5), (5, 7)]),
        (3, 0, 1, [(0, 3)]),
        (0, 4, 1, []),
    ],
)
def test_chunks_cover_the_range_within_the_size_limits(
    count, elements_per_item, min_items, expected
):
    chunks = iterate_chunks(count, elements_per_item, 12, min_items=min_items)
    assert [(chunk.start, chunk.stop) for chunk in chunks] == expected


def test_clipping_shortens_only_rows_above_the_limit():
    rows = np.array([[0.0, 0.0], [0.1, 0.7], [3e200, 4e200]])
    actual = clip_row_norms(rows, 10.0)
    assert_array_equal(actual[:2], rows[:2])
    assert_allclose(actual[2], [6, 8])


def test_clipping_accepts_given_norms_and_a_limit_for_each_sample():
    norms = np.array([[1.0, 4.0], [1.0, 4.0]])
    actual = clip_row_norms(np.ones((2, 2, 3)), np.array([[2.0], [0.5]]), norms)
    assert_array_equal(actual[..., 0], [[1, 0.5], [0.5, 0.125]])


@pytest.mark.parametrize("p", [1, 3, 80], ids=["column", "tall", "wide"])
def test_unique_rows_match_numpy_and_ignore_row_order(rng, p):
    rows = rng.standard_normal((12, p)).round()[rng.integers(12, size=50)]
    _, expected_first, expected_counts = np.unique(
        rows + 0.0, axis=0, return_index=True, return_counts=True
    )
    actual = find_unique_rows(rows)
    assert sorted(zip(actual.first_indices, actual.counts, strict=True)) == sorted(
        zip(expected_first, expected_counts, strict=True)
    )
    distinct = rows[actual.first_indices]
    assert_array_equal(distinct[actual.inverse_indices], rows)
    shuffled = rng.permutation(rows)
    assert_array_equal(shuffled[find_unique_rows(shuffled).first_indices], distinct)


@pytest.mark.parametrize("p", [1, 5])
def test_negative_zero_equals_zero_in_unique_rows(p):
    rows = np.array([[0.0] * p, [-0.0] * p])
    assert find_unique_rows(rows).counts.tolist() == [2]


def test_dense_ranks_tie_values_within_the_tolerance():
    values = np.array([2.0, 0.1 + 0.2, -1.0, 0.3])
    assert compute_dense_ranks(values).tolist() == [3, 2, 0, 1]
    assert compute_dense_ranks(values, rtol=1e-12).tolist() == [2, 1, 0, 1]
    assert compute_dense_ranks(values, atol=1.5).tolist() == [1, 0, 0, 0]


def test_canonical_order_uses_the_next_key_for_rounding_ties():
    keys = [np.array([0.1 + 0.2, 0.3, 0.0]), np.array([1.0, 2.0, 3.0])]
    assert compute_canonical_order(keys).tolist() == [2, 1, 0]
    assert compute_canonical_order(keys, rtol=1e-12).tolist() == [2, 0, 1]


def test_scale_of_a_column_does_not_depend_on_the_other_columns():
    values = np.column_stack([[0, 0, *range(1, 11)], [0] * 11 + [3]]).astype(float)
    assert compute_median_nonzero_abs(values).tolist() == [5, 3]
    assert compute_median_nonzero_abs(values[:, :1]).tolist() == [5]
