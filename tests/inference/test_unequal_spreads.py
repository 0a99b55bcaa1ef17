"""Group tests have their nominal size when spreads or shapes differ."""

import itertools

import numpy as np
import pytest
from scipy import stats

from spatialnp_py import location_test
from spatialnp_py.linear import standardization

parametrize_scores = pytest.mark.parametrize("score", ["sign", "rank"])


def simulate_groups(rng, sample_count, sizes, spreads, p):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    if spreads == "crossed":
        scales = np.where((np.arange(p) < p / 2) == (groups[:, None] == 0), 4, 1)
    else:
        scales = np.array(spreads)[groups, None]
    return rng.standard_normal((sample_count, len(groups), p)) * scales, groups


def assert_size(result, min_size=0.03):
    rejected = int((result.pvalue <= 0.05).sum())
    sample_count = len(result.pvalue)
    assert stats.binom.sf(rejected - 1, sample_count, 0.07) > 0.01
    assert stats.binom.cdf(rejected, sample_count, min_size) > 0.01


@parametrize_scores
@pytest.mark.parametrize(
    ("sizes", "spreads", "p"),
    [
        ((20, 60), (4, 1), 1),
        ((20, 60), (4, 1), 10),
        ((8, 32), (1, 4), 10),
        ((20, 60), "crossed", 3),
        ((15, 30, 60), (3, 2, 1), 5),
        ((20, 20), (4, 1), 200),
        ((15, 15), "crossed", 100),
        ((10,) * 10, (1, 4) * 5, 3),
        ((5, 10), (2, 1), 100),
        ((5, 20), (3, 1), 3),
        ((5, 20), (1, 4), 3),
        ((3, 30), (3, 1), 3),
        ((50, 110), (4, 1), 30),
    ],
)
def test_unpooled_test_has_nominal_size(rng, score, sizes, spreads, p):
    X, groups = simulate_groups(
        rng, 300 if p > 10 or len(sizes) > 2 else 500, sizes, spreads, p
    )
    assert_size(location_test(X, groups=groups, score=score))


def test_pooling_inflates_the_size(rng):
    X, groups = simulate_groups(rng, 300, (20, 60), (4, 1), 10)
    result = location_test(X, groups=groups, score="rank", equal_scatter=True)
    assert (result.pvalue < 0.05).mean() > 0.2
    assert "the same distribution" in result.null_hypothesis


@parametrize_scores
@pytest.mark.parametrize(("p", "shift"), [(3, 0.55), (10, 0.37), (60, 0.22)])
def test_little_power_is_lost_with_equal_spreads(rng, score, p, shift):
    X, Y = rng.standard_normal((2, 400, 20, p))
    unpooled, pooled = (
        (
            location_test(X + shift, Y, score=score, equal_scatter=equal_scatter).pvalue
            < 0.05
        ).mean()
        for equal_scatter in (None, True)
    )
    assert 0.3 < pooled < unpooled + 0.05


def test_one_column_gives_welch_and_brunner_munzel(rng):
    x = 3 * rng.standard_normal(54) + 1
    y = rng.standard_normal(87)
    means = location_test(x[:14], y, score="identity", equal_scatter=False)
    expected = stats.ttest_ind(x[:14], y, equal_var=False)
    assert means.pvalue == pytest.approx(expected.pvalue)
    ranks = location_test(x, y, score="rank")
    assert ranks.pvalue == pytest.approx(stats.brunnermunzel(x, y).pvalue, rel=1e-3)


def test_equal_scatters_give_about_hotellings_pvalue(rng):
    X = rng.standard_normal((60, 8))
    options = {"score": "identity", "method": "asymptotic"}
    actual = location_test(X + 0.3, X, equal_scatter=False, **options)
    expected = location_test(X + 0.3, X, **options)
    assert np.log(actual.pvalue) == pytest.approx(np.log(expected.pvalue), rel=0.03)


@parametrize_scores
def test_unpooled_statistic_equals_the_pooled_one(rng, score):
    X, Y = rng.standard_t(3, (2, 30, 3))
    unpooled, pooled = (
        location_test(3 * X, Y, score=score, method=m) for m in ("auto", "asymptotic")
    )
    assert unpooled.statistic == pooled.statistic
    assert pooled.pvalue == pytest.approx(stats.chi2.sf(unpooled.statistic, 3))


def test_the_printed_null_is_the_one_tested(rng):
    X, Y = rng.standard_normal((2, 30, 2))
    unpooled = "the 2 groups have the same {}; their spreads may differ"
    assert location_test(X, Y).null_hypothesis == unpooled.format("spatial median")
    for rows in (X, X[:4]):
        actual = location_test(rows, Y, score="rank").null_hypothesis
        assert actual == unpooled.format("mean spatial rank")
    for options in ({"method": "permutation"}, {"score": "identity"}):
        assert "same distribution" in location_test(X, Y, **options).null_hypothesis


def test_unpooled_resampling_is_studentized(rng):
    X, groups = simulate_groups(rng, 300, (20, 60), (4, 1), 10)
    method = stats.PermutationMethod(99, rng=0)
    result = location_test(
        X, groups=groups, score="rank", equal_scatter=False, method=method
    )
    assert result.method == "99 random permutations of the studentized statistic"
    exceeds = result.null_distribution >= result.statistic[:, None]
    assert (exceeds.sum(axis=1) + 1) / 100 == pytest.approx(result.pvalue, abs=0.011)
    assert_size(result, min_size=0.02)


@parametrize_scores
def test_pvalue_is_at_least_the_minimum_attainable(rng, score):
    groups = np.arange(10) // 2
    X = rng.standard_normal((10, 200)) + 50 * rng.standard_normal((5, 200))[groups]
    pooled = location_test(X, groups=groups, score=score, equal_scatter=True)
    assert pooled.pvalue == pytest.approx(1 / 945)
    unpooled = location_test(X, groups=groups, score=score)
    assert unpooled.min_pvalue == pytest.approx(1 / 945)
    assert unpooled.min_pvalue <= unpooled.pvalue < 0.01
    x = np.arange(20.0)
    separated = location_test(x[:10], x[10:] + 100, score=score)
    assert separated.pvalue == pytest.approx(2 / 184_756)


def test_constant_groups_have_valid_pvalues():
    x = np.repeat([1.0, 2.0], 40)
    groups = np.repeat([0, 1], 40)
    for score in ("sign", "rank"):
        assert 0 < location_test(x, groups=groups, score=score).pvalue < 1e-10
        assert location_test(x, groups=np.arange(80) % 2, score=score).pvalue > 0.99


def test_size_when_the_median_is_near_a_tied_point(rng):
    X, groups = simulate_groups(rng, 1000, (33, 132), (0.5, 2), 4)
    X = np.clip(np.round((X + X[..., :1]) / 2**0.5), -2, 2)
    assert_size(location_test(X, groups=groups), min_size=0.02)


def test_size_with_few_rows_of_correlated_columns(rng):
    X, groups = simulate_groups(rng, 3000, (8, 8), (4, 1), 35)
    assert_size(location_test(X + X[..., :1], groups=groups, score="rank"))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_welchs_test_of_one_column_ignores_its_unit(rng, unit):
    X, Y = rng.standard_normal((2, 20))
    options = {"score": "identity", "equal_scatter": False}
    actual = location_test(X * unit, Y * unit, **options)
    assert actual.pvalue == pytest.approx(location_test(X, Y, **options).pvalue)


def test_monte_carlo_pvalue_is_at_least_the_minimum_attainable(rng):
    groups = np.arange(10) // 2
    X = rng.standard_normal((10, 200)) + 30 * rng.standard_normal((5, 200))[groups]
    for seed in range(6):
        actual = location_test(X, groups=groups, method="permutation", rng=seed)
        assert (1 - 1e-9) / 945 <= actual.pvalue < 3 / 945


def test_far_tail_is_no_smaller_than_wilcoxons():
    x = [*range(1, 8), 11, 12, 13]
    y = [8, 9, 10, *range(14, 21)]
    exact = stats.mannwhitneyu(x, y, method="exact").pvalue
    assert exact <= location_test(x, y, score="rank").pvalue < 4 * exact


@parametrize_scores
@pytest.mark.parametrize(("sizes", "spreads"), [((10, 10), (1, 1)), ((5, 20), (3, 1))])
def test_size_of_one_column_in_the_far_tail(rng, score, sizes, spreads):
    X, groups = simulate_groups(rng, 20_000, sizes, spreads, 1)
    pvalues = location_test(X, groups=groups, score=score).pvalue
    assert stats.binom.sf((pvalues <= 0.001).sum() - 1, len(X), 0.002) > 0.01


@parametrize_scores
def test_small_designs_are_exact_for_exchangeable_rows(rng, score):
    X = rng.lognormal(size=(9, 2))
    members = list(itertools.combinations(range(9), 4))
    orders = [[*chosen, *(set(range(9)) - set(chosen))] for chosen in members]
    pvalues = location_test(X[orders], groups=np.arange(9) < 4, score=score).pvalue
    for level in np.unique(pvalues):
        assert (pvalues <= level).mean() <= level + 1e-12


def test_a_single_row_cannot_reject(rng):
    result = location_test([[50.0, 50.0]], rng.standard_normal((30, 2)), score="rank")
    assert result.pvalue == 1
    assert "cannot reject" in str(result)


def test_a_monte_carlo_bound_prints_as_a_bound(rng):
    X, Y = rng.standard_normal((2, 30, 2))
    result = location_test(X + 5, Y, method=stats.PermutationMethod(999, rng=0))
    assert result.is_upper_bound
    assert "p <= 0.001" in str(result)
    assert location_test(X + 5, Y).pvalue < 1e-8


@pytest.mark.parametrize(
    ("n", "p", "center"), [(20, 20, 1.492), (20, 500, 1.637), (80, 20, 1.492)]
)
def test_size_for_one_skewed_sample(rng, n, p, center):
    """`center` is the spatial median of `p` independent lognormal columns."""
    X = rng.lognormal(size=(300, n, p))
    assert_size(location_test(X, null_value=center), min_size=0.02)


@pytest.mark.parametrize("sizes", [(20, 60), (60, 180)])
def test_size_of_inner_signs_for_skewed_groups_with_unequal_spreads(rng, sizes):
    """1.46 is the inner spatial median of 16 independent lognormal columns."""
    groups = np.repeat([0, 1], sizes)
    X = rng.lognormal(size=(500, len(groups), 16)) - 1.46
    assert_size(location_test(X * np.where(groups, 3.7, 1)[:, None], groups=groups))


def test_ranks_detect_a_shift_of_a_small_concentrated_group(rng):
    X, groups = simulate_groups(rng, 20, (15, 800), (1, 4), 1)
    X[:, groups == 0] += 1.5
    assert (location_test(X, groups=groups, score="rank").pvalue < 0.01).mean() > 0.8


@parametrize_scores
def test_wide_scores_do_not_depend_on_the_row_space_reduction(rng, monkeypatch, score):
    X, groups = simulate_groups(rng, 2, (12, 15), (1, 2), 400)
    X = X.round()
    X[:, 1] = X[:, 0]
    actual = location_test(X, groups=groups, score=score)
    monkeypatch.setattr(standardization, "_MAX_UNREDUCED_COLUMNS", np.inf)
    expected = location_test(X, groups=groups, score=score)
    assert actual.statistic == pytest.approx(expected.statistic, rel=1e-7)
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=1e-6)


def test_size_for_wide_skewed_groups_with_unequal_spreads(rng):
    groups = np.repeat([0, 1], 20)
    X = (rng.lognormal(size=(200, 40, 500)) - 1.637) * np.where(groups, 1, 3)[:, None]
    assert_size(location_test(X, groups=groups), min_size=0.02)


@pytest.mark.parametrize(("n", "p", "shift"), [(100, 51, 0.085), (20, 30, 0.2)])
def test_correlated_columns_keep_their_power_with_few_rows(rng, n, p, shift):
    rows = rng.standard_normal((2, 60, n, p + 1))
    X, Y = (rows[..., 1:] + rows[..., :1]) / 2**0.5
    X = X + shift * (-1) ** np.arange(p)
    default, inner, diagonal = (
        (location_test(X, Y, standardize=method).pvalue <= 0.05).mean()
        for method in ("auto", "inner", "diagonal")
    )
    assert default > max(inner - 0.15, diagonal + 0.2)


def test_requested_studentized_permutations_have_a_row_limit(rng):
    options = {"method": "permutation", "equal_scatter": False}
    with pytest.raises(ValueError, match="at most 4,000; got 4,002"):
        location_test(*rng.standard_normal((2, 2001, 2)), **options)
