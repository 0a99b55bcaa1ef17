"""Permutation, sign-flip and rotation p-values."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from spatialnp_py import independence_test, location_test, sphericity_test
from spatialnp_py.inference.pvalues import resampling as resampling

parametrize_standardizations = pytest.mark.parametrize(
    "standardize", ["inner", "outer"]
)
parametrize_scores = pytest.mark.parametrize("score", ["sign", "rank", "identity"])


def compute_enumerated_pvalue(statistics):
    return np.mean(statistics >= statistics[0] * (1 - 1e-6))


def assert_exact(result, expected):
    assert result.method.startswith("all ")
    assert result.pvalue == pytest.approx(expected)


@parametrize_standardizations
@parametrize_scores
def test_sign_flips_match_refitting_each(score, standardize):
    X = np.random.default_rng(0).standard_t(3, (8, 2)) + 0.5
    flips = np.array([*itertools.product((1, -1), repeat=8)])
    options = {"score": score, "standardize": standardize}
    enumerated = location_test(flips[..., None] * X, method="asymptotic", **options)
    result = location_test(X, method="permutation", **options)
    assert_exact(result, compute_enumerated_pvalue(enumerated.statistic))


@parametrize_standardizations
@parametrize_scores
@pytest.mark.parametrize("blocks", [None, [0, 0, 0, 1, 1, 1, 2, 2, 2]])
def test_label_permutations_match_refitting_each(score, standardize, blocks):
    if blocks:
        groups = [0, 1, 2] * 3
        block_orders = [*itertools.permutations(range(3))]
        orders = np.array([*itertools.product(block_orders, repeat=3)]).reshape(-1, 9)
        orders += 3 * np.array(blocks)
    else:
        groups = [1, 0, 0, 2, 0, 2]
        orders = [*itertools.permutations(range(6))]
    X = np.random.default_rng(4).standard_normal((len(groups), 2))
    options = {"groups": groups, "blocks": blocks, "score": score}
    options["standardize"] = standardize
    enumerated = location_test(X[np.array(orders)], method="asymptotic", **options)
    result = location_test(X, method="permutation", **options)
    assert_exact(result, compute_enumerated_pvalue(enumerated.statistic))


@parametrize_standardizations
@pytest.mark.parametrize("score", ["sign", "symmsign", "rank", "identity"])
def test_pairings_match_refitting_each(score, standardize):
    X, Y = np.random.default_rng(4).standard_normal((2, 6, 2))
    orders = np.array([*itertools.permutations(range(6))])
    options = {"score": score, "standardize": standardize}
    enumerated = independence_test(
        np.tile(X, (720, 1, 1)), Y[orders], method="asymptotic", **options
    ).statistic
    extreme = 1 / enumerated if score == "identity" else enumerated
    result = independence_test(X, Y, method="permutation", **options)
    assert_exact(result, compute_enumerated_pvalue(extreme))


@pytest.mark.parametrize(
    "scheme",
    [
        resampling.SignFlips(4),
        resampling.GroupPermutations(5, (1, 2)),
        resampling.GroupPermutations(4, (1, 2, 1)),
        resampling.BlockPermutations((3, 3), True),
        resampling.BlockPermutations((2, 2, 3), False),
    ],
)
def test_draws_are_uniform_over_the_enumeration(scheme):
    def count_distinct_transformations(rows):
        rows = np.array(rows, dtype=int)
        if isinstance(scheme, resampling.GroupPermutations):
            rows[:, 1:3].sort()
        if isinstance(scheme, resampling.BlockPermutations) and scheme.symmetric:
            rows = np.take_along_axis(rows[:, 3:], rows[:, :3].argsort(), axis=1)
        return np.unique(rows, axis=0, return_counts=True)

    drawn, counts = count_distinct_transformations(
        scheme.draw(np.random.default_rng(0), 30_000)
    )
    assert np.array_equal(
        drawn, count_distinct_transformations([*scheme.enumerate()])[0]
    )
    assert len(drawn) == round(np.exp(scheme.compute_log_count()))
    assert stats.chisquare(counts).pvalue > 0.001


def test_wide_rotations_have_the_cosines_of_their_dimension():
    scheme = resampling.Rotations(4, 50)
    directions = scheme.draw(np.random.default_rng(0), 4000)
    for i, j in [(0, 1), (2, 3)]:
        squared = np.vecdot(directions[:, i], directions[:, j]) ** 2
        assert stats.kstest(squared, stats.beta(0.5, 24.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("score", ["sign", "symmsign", "rank", "signrank", "identity"])
def test_rotations_have_nominal_size_and_detect_a_scaled_column(score):
    rng = np.random.default_rng(0)
    X = stats.multivariate_t([5, 5, 5], df=2).rvs((300, 15), random_state=rng)
    method = stats.MonteCarloMethod(n_resamples=9, rng=rng)
    pvalues = sphericity_test(X, score=score, method=method).pvalue
    assert stats.binomtest(int((pvalues <= 0.2).sum()), 300, 0.2).pvalue > 0.001

    X = rng.standard_normal((60, 3))
    method = stats.MonteCarloMethod(n_resamples=199)
    result = sphericity_test(X * [1, 1, 4], score=score, method=method, rng=0)
    assert (result.pvalue, result.method) == (1 / 200, "199 random rotations")


def test_workers_do_not_change_the_draws():
    X = np.random.default_rng(0).standard_normal((200, 3))
    groups = np.arange(200) % 4
    with ThreadPoolExecutor(3) as pool:
        first, *others = (
            location_test(
                X, groups=groups, method="permutation", rng=5, workers=workers
            )
            for workers in (1, 2, pool)
        )
    for other in others:
        assert np.array_equal(other.null_distribution, first.null_distribution)
    assert first.pvalue == pytest.approx(
        location_test(X, groups=groups).pvalue, abs=0.02
    )


@pytest.mark.parametrize("test", [location_test, sphericity_test])
def test_enumeration_beyond_the_resample_limit_raises(test):
    X = np.random.default_rng(0).standard_normal((60, 2))
    with pytest.raises(ValueError, match="n_resamples must be at most"):
        test(X, method=stats.PermutationMethod(np.inf))
