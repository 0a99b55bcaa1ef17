"""Rows that are nested in tanks, or repeated on subjects."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spatialnp_py import location_test, posthoc_test
from tests.inference.test_unequal_spreads import assert_size

parametrize_scores = pytest.mark.parametrize("score", ["sign", "rank"])


def simulate_clustered_samples(rng, sample_count, n_clusters, sizes, p):
    clusters = np.repeat(np.arange(n_clusters), np.resize(sizes, n_clusters))
    X = 2 * rng.standard_normal((sample_count, n_clusters, p))[:, clusters]
    return X + rng.standard_normal(X.shape), clusters


@parametrize_scores
@pytest.mark.parametrize("design", ["one sample", "nested", "crossed"])
def test_clustered_test_has_nominal_size(rng, score, design):
    X, clusters = simulate_clustered_samples(rng, 600, 25, [2, 3, 10, 6], 3)
    groups = {"nested": clusters < 10, "crossed": np.arange(len(clusters)) % 3}.get(
        design
    )
    if groups is not None:
        X *= 1 + 3 * (groups == 1)[:, None]
    assert_size(location_test(X, groups=groups, clusters=clusters, score=score))


def test_ignoring_clusters_inflates_the_size(rng):
    X, clusters = simulate_clustered_samples(rng, 200, 10, [6], 3)
    assert (location_test(X, groups=clusters < 5).pvalue < 0.05).mean() > 0.4
    result = location_test(X, groups=clusters < 5, clusters=clusters)
    assert result.method.startswith("all 252 permutations of the studentized statistic")
    assert "each cluster weighted equally" in result.null_hypothesis
    assert_size(result)


def test_equal_clusters_of_means_give_welchs_test_of_their_means(rng):
    (x,), clusters = simulate_clustered_samples(rng, 1, 24, [4], 1)
    means = x.reshape(24, 4).mean(axis=1)
    result = location_test(x, groups=clusters < 9, clusters=clusters, score="identity")
    expected = stats.ttest_ind(means[:9], means[9:], equal_var=False).pvalue
    assert result.pvalue == pytest.approx(expected, rel=0.02)


def test_all_input_forms_of_clusters_agree(rng):
    (X,), tank = simulate_clustered_samples(rng, 1, 20, [3, 4], 2)
    frame = pd.DataFrame(X).assign(tank=[f"t{k}" for k in tank], feed=tank // 10)
    first, second = (part.drop(columns="feed") for _, part in frame.groupby("feed"))
    expected = location_test(X, groups=tank // 10, clusters=tank)
    assert expected.title.endswith("20 clusters")
    for result in (
        location_test(
            frame.sample(frac=1, random_state=0), groups="feed", clusters="tank"
        ),
        location_test(first, second, clusters="tank"),
        location_test(X[tank < 10], X[tank >= 10], clusters=tank),
    ):
        assert result.pvalue == pytest.approx(expected.pvalue)
    table = posthoc_test(frame, groups="feed", clusters="tank")
    assert table.pvalue[0] == pytest.approx(expected.pvalue)
    paired = location_test(X + 1, X[::-1], paired=True, clusters=tank)
    assert paired.pvalue == pytest.approx(
        location_test(X + 1 - X[::-1], clusters=tank).pvalue
    )


def test_singleton_clusters_equal_independent_rows(rng):
    X, Y = rng.standard_normal((2, 20, 2))
    assert location_test(X, Y, clusters=range(40)).pvalue == location_test(X, Y).pvalue


def test_invalid_clusters_raise(rng):
    X = rng.standard_normal((24, 2))
    rows = np.arange(24)
    with pytest.raises(ValueError, match="24 rows of X and then the 24 of Y"):
        location_test(X, X + 1, clusters=rows // 2)
    with pytest.raises(ValueError, match="clusters has only one level"):
        location_test(X, clusters=["a"] * 24)
    with pytest.raises(ValueError, match="within one cluster"):
        location_test(X, groups=rows % 2, blocks=rows // 2, clusters=rows // 3)


@parametrize_scores
def test_one_large_cluster_costs_no_power(rng, score):
    X, clusters = simulate_clustered_samples(rng, 20, 40, [60] + [3] * 39, 5)
    groups = clusters < 20
    result = location_test(
        X + 4 * groups[:, None], groups=groups, clusters=clusters, score=score
    )
    assert (result.pvalue < 0.001).all()


@parametrize_scores
def test_size_with_unequal_clusters_and_many_columns(rng, score):
    X, clusters = simulate_clustered_samples(rng, 300, 20, [10] * 5 + [5] * 15, 20)
    assert_size(
        location_test(X, groups=clusters < 5, clusters=clusters, score=score), 0.02
    )


@parametrize_scores
def test_repeating_the_rows_of_a_cluster_changes_nothing(rng, score):
    (X,), clusters = simulate_clustered_samples(rng, 1, 20, [2, 3], 2)
    rows = np.append(np.arange(len(X)), [0, 1] * 10)
    expected = location_test(X, groups=clusters % 2, clusters=clusters, score=score)
    actual = location_test(
        X[rows], groups=clusters[rows] % 2, clusters=clusters[rows], score=score
    )
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-4)


@parametrize_scores
def test_effects_within_clusters_ignore_the_clusters_levels(rng, score):
    (X,), clusters = simulate_clustered_samples(rng, 1, 16, [4, 6], 2)
    groups = np.arange(len(X)) % 2
    X += 1.2 * groups[:, None]
    levels = 100 * rng.standard_normal((16, 2))[clusters]
    expected = location_test(X, groups=groups, clusters=clusters, score=score)
    actual = location_test(X + levels, groups=groups, clusters=clusters, score=score)
    assert "within clusters" in actual.null_hypothesis
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=1e-3)
    assert actual.pvalue < 0.01


@pytest.mark.parametrize("is_disconnected", [False, True])
def test_size_when_groups_cannot_all_be_compared_within_clusters(rng, is_disconnected):
    X, clusters = simulate_clustered_samples(rng, 300, 40, [4], 2)
    rows = np.arange(len(clusters))
    groups = np.where(clusters < 6, rows % 2, clusters % 2)
    if is_disconnected:
        groups = 2 * (clusters % 2) + rows % 2
    result = location_test(X, groups=groups, clusters=clusters)
    assert "within clusters" not in result.null_hypothesis
    assert_size(result, min_size=0.02)
