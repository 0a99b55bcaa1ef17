"""Univariate scores computed by sorting match their pairwise definitions."""

import numpy as np
import pytest

from spatialnp_py._numerics import univariate


def compute_pair_signs(values, pair_sign=1):
    return np.sign(values[..., :, None] - pair_sign * values[..., None, :])


@pytest.mark.parametrize("shape", [(1,), (2,), (31,), (5, 12)])
def test_ranks_and_signed_ranks_of_tied_stacks_match_definitions(rng, shape):
    values = rng.integers(-3, 4, shape).astype(float)
    ranks = compute_pair_signs(values).mean(axis=-1)
    signed = (ranks + compute_pair_signs(values, -1).mean(axis=-1)) / 2
    np.testing.assert_allclose(
        univariate.compute_univariate_ranks(values), ranks, atol=1e-15
    )
    # Tenths about 5.3 are not symmetric in floating point, but must tie as if so.
    actual = univariate.compute_univariate_signed_ranks(
        (values + 53) / 10, np.array([5.3])
    )
    np.testing.assert_allclose(actual, signed, atol=1e-15)


def test_kendall_tau_a_matches_definition_with_ties(rng):
    x, y = rng.integers(4, size=(2, 50)).astype(float)
    expected = (compute_pair_signs(x) * compute_pair_signs(x + y)).sum() / (50 * 49)
    assert univariate.compute_kendall_tau_a(x, x + y) == pytest.approx(
        expected, rel=1e-13
    )
    assert univariate.compute_kendall_tau_a(x, 0 * y) == 0
