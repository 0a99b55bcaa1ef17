"""The beta approximation of the independence test by symmetrized signs."""

import numpy as np
import pytest
from scipy import stats

from spatialnp_py import independence_test


def test_beta_approximation_agrees_with_permutations(rng):
    X, Y = rng.standard_t(3, (2, 40, 100, 12))
    result = independence_test(X, Y, score="symmsign")
    assert result.method.startswith("beta approximation")
    nearest = abs(result.pvalue - 0.1).argmin()
    samples = (X[nearest], Y[nearest])
    method = stats.PermutationMethod(2999)
    expected = independence_test(*samples, score="symmsign", method=method, rng=0)
    standard_error = np.sqrt(expected.pvalue * (1 - expected.pvalue) / 2999)
    assert abs(result.pvalue[nearest] - expected.pvalue) < 3 * standard_error
    single = independence_test(*samples, score="symmsign")
    assert single.pvalue == pytest.approx(result.pvalue[nearest], rel=1e-6)


def test_perfect_dependence_is_within_the_bound(rng):
    X = rng.standard_t(3, (100, 12))
    result = independence_test(X, X, score="symmsign")
    assert result.method.startswith("beta approximation")
    assert result.pvalue < 1e-20


@pytest.mark.parametrize(
    ("n", "p", "standardize"),
    [(48, 12, "inner"), (100, 26, "inner"), (100, 12, "outer")],
)
def test_other_designs_are_permuted(rng, n, p, standardize):
    X = rng.standard_normal((n, p))
    Y = rng.standard_normal((n, 10))
    result = independence_test(X, Y, score="symmsign", standardize=standardize)
    assert result.method == "999 random permutations"
