"""The closed forms behind method="auto", against brute force."""

import itertools

import numpy as np
import pytest
from scipy import stats

from spatialnp_py.inference.pvalues import distributions, moments
from spatialnp_py.linear.hypothesis import GroupHypothesis, build_block_hypothesis


def draw_centered_rows(rng, *shape):
    rows = rng.exponential(size=shape)
    return rows - rows.mean(axis=-2, keepdims=True)


def assert_moments_match(null, statistics):
    (mean, variance) = null.compute_moments()
    (third, bound) = null.compute_third_moment_and_bound([0])
    assert mean == pytest.approx(statistics.mean())
    assert variance == pytest.approx(statistics.var())
    assert third == pytest.approx(stats.moment(statistics, 3))
    assert bound >= statistics.max()


@pytest.mark.parametrize(("n", "p", "q"), [(6, 1, 1), (7, 2, 3), (7, 7, 1)])
def test_moments_of_permuted_pairings(n, p, q):
    rng = np.random.default_rng(0)
    left = draw_centered_rows(rng, n, p)
    right = draw_centered_rows(rng, n, q)
    orders = np.array([*itertools.permutations(range(n))])
    null = distributions.PairingNull(left[None], right[None])
    assert_moments_match(null, n * ((left.T @ right[orders]) ** 2).sum(axis=(1, 2)))


def test_moments_of_permuted_labels():
    scores = draw_centered_rows(np.random.default_rng(1), 7, 3)
    codes = np.array([0, 1, 1, 2, 2, 2, 2])
    sizes = np.array([1, 2, 4])
    orders = np.array([*itertools.permutations(range(7))])
    sums = np.eye(3)[codes].T @ scores[orders]
    statistics = 7 * (sums**2).sum(axis=2) @ (1 / sizes)
    assert_moments_match(
        distributions.GroupPermutationNull(scores[None], GroupHypothesis(codes)),
        statistics,
    )


def test_moments_of_sign_flips():
    scores = np.random.default_rng(2).exponential(size=(9, 3))
    flips = np.array([*itertools.product((1, -1), repeat=9)])
    statistics = ((flips @ scores) ** 2).sum(axis=1)
    assert_moments_match(distributions.SignFlipNull(scores[None]), statistics)


@pytest.mark.parametrize(("n_blocks", "size"), [(6, 2), (4, 3), (3, 4)])
def test_moments_within_blocks(n_blocks, size):
    scores = draw_centered_rows(np.random.default_rng(3), n_blocks, size, 2)
    orders = itertools.product(itertools.permutations(range(size)), repeat=n_blocks)
    sums = scores[np.arange(n_blocks)[:, None], np.array([*orders])].sum(axis=1)
    blocks, groups = np.divmod(np.arange(n_blocks * size), size)
    hypothesis = build_block_hypothesis(groups, blocks)
    null = distributions.BlockPermutationNull(scores.reshape(1, -1, 2), hypothesis)
    assert_moments_match(null, (size - 1) * (sums**2).sum(axis=(1, 2)))


@pytest.mark.parametrize(("a", "b"), [(2, 30), (9, 1.5), (0.5, 0.5)])
def test_beta_tail_recovers_a_beta_distribution(a, b):
    reference = stats.beta(a, b, loc=3, scale=10)
    mean, variance, skewness = reference.stats("mvs")
    actual = moments.compute_beta_tail(
        reference.isf(0.001), mean, variance, skewness * variance**1.5, 13
    )
    assert actual == pytest.approx(0.001)
