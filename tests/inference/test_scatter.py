"""Whether groups differ in spread or in shape."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from spatialnp_py import scatter_test
from spatialnp_py.inference.sphericity_null import BetweenGroupForm
from tests.inference.test_unequal_spreads import assert_size


@pytest.mark.parametrize(
    ("sizes", "p", "transform"),
    [((8, 32), 1, np.exp), ((12, 12, 20), 3, np.round), ((9, 30), 80, np.sinh)],
)
def test_size_is_nominal_for_unequal_centers(rng, sizes, p, transform):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X = transform(rng.standard_normal((150, len(groups), p))) + 5 * groups[:, None]
    assert_size(scatter_test(X, groups=groups), 0.01)


def test_each_aspect_detects_only_its_alternative(rng):
    X, Y = rng.standard_t(3, (2, 150, 2))
    correlation = np.array([[1, 0.6], [0.6, 1]])
    for samples, differing_aspect in [
        ((X, 3 * Y), "spread"),
        ((X @ correlation, Y @ (correlation * [[1, -1], [-1, 1]])), "shape"),
    ]:
        pvalues = {
            aspect: scatter_test(*samples, aspect=aspect).pvalue
            for aspect in ("spread", "shape", "both")
        }
        assert max(pvalues.pop(differing_aspect), pvalues.pop("both")) < 1e-4
        assert pvalues.popitem()[1] > 0.05


@pytest.mark.parametrize(
    ("n", "p", "n_lags"), [(40, 3, None), (12, 70, None), (90, 2, 10)]
)
def test_pvalue_is_invariant_to_row_order_centers_and_units(rng, n, p, n_lags):
    X, Y = rng.standard_t(3, (2, n, p))
    A = rng.standard_normal((p, p)) if p < 5 else np.diag(rng.lognormal(0, 5, p))[::-1]
    expected = scatter_test(X, 1.3 * Y, n_lags=n_lags)
    actual = scatter_test(
        (X[::-1] + 9) @ A, 1.3 * rng.permutation(Y) @ A, n_lags=n_lags
    )
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=1e-5)
    assert expected.n_lags == n_lags


def test_outlier_does_not_mask_a_difference(rng):
    X, Y = rng.standard_normal((2, 60, 3))
    X[0] *= 1e4
    assert scatter_test(X, Y * [1, 1, 5]).pvalue < 0.001


def test_invalid_input_raises(rng):
    X = rng.standard_normal((20, 2))
    for call, message in [
        (lambda: scatter_test(X), "use sphericity_test"),
        (lambda: scatter_test(X[:3], X), "Group 'X' has 3 row"),
        (lambda: scatter_test(X[:, 0], X[:, 1], aspect="shape"), "one column"),
        (lambda: scatter_test(0 * X, 0 * X + 1), "constant within each group"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_pvalue_is_invariant_to_the_norm_of_an_outlier(rng):
    X, Y = rng.standard_normal((2, 40, 3))
    large, extreme = (scatter_test(np.r_[[[size] * 3], X], Y) for size in (1e6, 1e15))
    assert extreme.pvalue == pytest.approx(large.pvalue, rel=1e-3)


def test_spreads_estimate_the_ratio_of_scales(rng):
    X, Y = rng.standard_t(3, (2, 600, 3))
    result = scatter_test(X, 3 * Y + 7)
    assert result.n_lags == 128
    assert result.spreads["Y"] / result.spreads["X"] == pytest.approx(3, rel=0.1)
    assert f"Relative spreads: X: {result.spreads['X']:.3g}, Y: " in str(result)
    stacked = scatter_test(np.stack([X, X])[:, :20], np.stack([Y, 2 * Y])[:, :20])
    assert stacked.spreads["Y"][1] > stacked.spreads["Y"][0]


def test_large_groups_detect_a_shape_in_any_row_order(rng):
    X, Y = rng.standard_normal((2, 1100, 4))
    expected = scatter_test(X, Y, aspect="shape").pvalue
    assert expected > 0.01
    assert scatter_test(X[::-1], Y, aspect="shape").pvalue == pytest.approx(expected)
    assert scatter_test(X, Y * [1, 1, 1, 1.3], aspect="shape").pvalue < 0.001


def test_null_hypothesis_defines_the_spread(rng):
    result = scatter_test(*rng.standard_normal((2, 10, 2)), aspect="spread")
    assert "distance between two rows" in result.null_hypothesis


def test_shape_has_a_valid_tail_with_a_group_of_four(rng):
    X = rng.lognormal(size=(150, 28, 4))
    result = scatter_test(X, groups=np.arange(28) < 4, aspect="shape")
    assert result.pvalue.min() > 0.001


@pytest.mark.parametrize("entry_count", [2, 12])
def test_cumulants_equal_those_of_all_sign_flips(rng, entry_count):
    sizes = np.array([2, 4, 3])
    terms = rng.exponential(size=(9, entry_count))
    terms -= terms.mean(axis=0)
    flipped = np.array(list(itertools.product([1, -1], repeat=9)))[..., None] * terms
    flipped -= flipped.mean(axis=1, keepdims=True)
    group_sums = np.add.reduceat(flipped, [0, 2, 6], axis=1)
    values = (group_sums**2).sum(axis=2) @ (1 / sizes)
    expected = [values[0], values.mean(), values.var(), stats.moment(values, 3)]
    assert_allclose(np.ravel(BetweenGroupForm.from_terms(terms[None], sizes)), expected)


@pytest.mark.parametrize(("sizes", "p"), [((18, 4), 2), ((5, 5, 5), 2), ((5, 20), 10)])
def test_shape_has_a_valid_size_with_small_skewed_groups(rng, sizes, p):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.lognormal(size=(1000, len(groups), p))
    X = (X + X[..., :1]) * (1 + 3 * groups[:, None])
    pvalues = scatter_test(X, groups=groups, aspect="shape").pvalue
    assert (pvalues <= 0.05).mean() < 0.07
    assert pvalues.min() > 0.001


def test_shape_has_a_valid_size_for_many_count_columns(rng):
    X, Y = rng.poisson(0.5, (2, 300, 20, 300))
    assert (scatter_test(X, Y, aspect="shape").pvalue <= 0.05).mean() < 0.07


@pytest.mark.parametrize(("n", "p"), [(40, 2), (8, 60), (300, 2)])
def test_a_stack_equals_its_samples(rng, n, p):
    X, Y = rng.standard_t(3, (2, 2, n, p)) * [[[1]], [[100]]]
    stacked = scatter_test(X, 1.2 * Y)
    second = scatter_test(X[1], 1.2 * Y[1])
    assert stacked.pvalue[1] == pytest.approx(second.pvalue)
    assert stacked.spreads["Y"][1] == pytest.approx(second.spreads["Y"])
