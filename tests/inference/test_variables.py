"""The max-type test, and the table of variables that comes from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spatialnp_py import location_test
from tests.inference.test_unequal_spreads import assert_size, simulate_groups

SMALL_PERMUTATION_METHOD = stats.PermutationMethod(59, rng=0)


@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize(("sizes", "spreads"), [((8, 32), (4, 1)), ((20, 20), (4, 1))])
def test_familywise_error_with_unequal_spreads(rng, score, sizes, spreads):
    X, groups = simulate_groups(rng, 120, sizes, spreads, 100)
    options = {"score": score, "statistic": "max", "equal_scatter": False}
    assert_size(
        location_test(X, groups=groups, method=SMALL_PERMUTATION_METHOD, **options),
        min_size=0,
    )


def test_maximum_detects_a_shift_in_one_of_many_columns(rng):
    X, Y = rng.standard_normal((2, 30, 20, 200))
    X[..., 0] += 2
    largest, summed = (
        (location_test(X, Y, score="rank", statistic=statistic).pvalue < 0.05).mean()
        for statistic in ("max", "sum")
    )
    assert largest > 0.8 > 0.55 > summed


def test_the_pooled_maximum_matches_brute_force(rng):
    x, y = rng.standard_normal((2, 5, 6))
    x += 1.5

    def compute_max_statistic(a, b, axis):
        return np.abs(stats.ranksums(a, b, axis=-1).statistic).max(axis=-1)

    both = np.vstack([x, y])
    expected = stats.permutation_test(
        (np.arange(5), np.arange(5, 10)),
        lambda a, b: compute_max_statistic(both[a].T, both[b].T, -1),
        alternative="greater",
    )
    result = location_test(x, y, score="rank", statistic="max", equal_scatter=True)
    assert result.pvalue == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("design", ["one sample", "groups", "blocks", "clusters"])
def test_the_table_names_the_variables_that_differ(rng, design):
    rows = np.arange(120)
    frame = pd.DataFrame(rng.standard_t(3, (120, 4)), columns=[*"abcd"]).assign(e=0)
    groups = {"one sample": None, "blocks": rows % 3}.get(design, rows // 40)
    frame["c"] += 2 if groups is None else 2 * (groups == 1)
    labels = {"blocks": {"blocks": rows // 3}, "clusters": {"clusters": rows // 2}}
    options = {"groups": groups, "score": "rank", **labels.get(design, {})}
    table = location_test(frame, statistic="max", **options).variables()
    assert table.index[table.pvalue_adjusted < 0.05].tolist() == ["c"]
    assert (table.pvalue_adjusted >= table.pvalue).all()
    assert table.pvalue["a"] == pytest.approx(location_test(frame.a, **options).pvalue)
    assert table.pvalue["e"] == 1

    order = rng.permutation(120)
    permuted_options = {
        k: v[order] if isinstance(v, np.ndarray) else v for k, v in options.items()
    }
    transformed = (frame * [1e-6, 1, 1e6, 3, 1]).iloc[order, ::-1]
    transformed_table = location_test(
        transformed, statistic="max", **permuted_options
    ).variables()
    shifts = table.filter(like="shift")
    table[shifts.columns] = shifts.mul([1e-6, 1, 1e6, 3, 1], axis=0)
    pd.testing.assert_frame_equal(transformed_table.loc[table.index], table)


def test_each_variable_uses_its_observed_rows(rng):
    X = rng.standard_normal((60, 4))
    groups = np.arange(60) % 2
    X[groups == 0, 0] += 2
    X[:, :3][rng.random((60, 3)) < 0.2] = np.nan
    table = location_test(X, groups=groups, score="rank", nan_policy="omit").variables()
    assert table.n.tolist() == np.isfinite(X).sum(axis=0).tolist()
    for column, row in table.iterrows():
        alone = location_test(
            X[:, column], groups=groups, score="rank", nan_policy="omit"
        )
        assert row.pvalue == pytest.approx(alone.pvalue)
        first, second = (X[groups == group, column] for group in (0, 1))
        assert row["shift"] == pytest.approx(np.nanmedian(first[:, None] - second))


def test_the_maximum_test_needs_no_complete_row(rng):
    X = rng.standard_normal((30, 31)) + 3
    X[np.arange(30), np.arange(30)] = np.nan
    X[1:, 30] = np.nan
    groups = np.arange(30) % 2
    with pytest.raises(ValueError, match='statistic="max"'):
        location_test(X, groups=groups, nan_policy="omit")
    table = location_test(
        X, groups=groups, nan_policy="omit", statistic="max"
    ).variables()
    assert table.pvalue.isna().tolist() == [False] * 30 + [True]


def test_false_discovery_rate_over_many_variables(rng):
    X = rng.standard_normal((20, 20_000))
    X[:10, :10] += 8
    result = location_test(X[:10], X[10:], score="rank", statistic="max")
    table = result.variables(adjust="fdr_bh")
    expected = stats.false_discovery_control(table.pvalue)
    assert table.pvalue_adjusted.to_numpy() == pytest.approx(expected)
    discoveries = table.index[table.pvalue_adjusted < 0.05].tolist()
    assert discoveries[:10] == list(range(10))
    assert len(discoveries) <= 12


def test_familywise_error_with_a_small_widely_spread_group(rng):
    groups = np.repeat([0, 1], [5, 20])
    X = rng.standard_normal((150, 25, 100)) * np.where(groups, 1, 3)[:, None]
    pvalues = location_test(X, groups=groups, score="rank", statistic="max").pvalue
    assert stats.binom.sf((pvalues <= 0.05).sum() - 1, len(X), 0.07) > 0.01


def test_shifts_of_several_groups_are_from_the_first(rng):
    groups = np.repeat(["a", "b", "c"], 11)
    X = rng.standard_normal((33, 2))
    table = location_test(X, groups=groups).variables()
    expected = np.median(X[22:], axis=0) - np.median(X[:11], axis=0)
    assert table.shift_c.to_numpy() == pytest.approx(expected)


def test_shifts_keep_their_labels_when_columns_lack_different_groups(rng):
    groups = np.repeat(list("abc"), 10)
    X = rng.standard_normal((30, 2)) + np.repeat([0, 10, 100], 10)[:, None]
    X[groups == "c", 0] = np.nan
    X[groups == "b", 1] = np.nan
    result = location_test(X, groups=groups, nan_policy="omit", statistic="max")
    actual = result.variables()[["shift_b", "shift_c"]]
    np.testing.assert_allclose(actual, [[10, np.nan], [np.nan, 100]], atol=2)


def test_a_column_that_varies_only_within_clusters_has_the_pvalue_one(rng):
    rows = np.arange(24)
    X = np.column_stack([rng.standard_normal(24), rows % 2])
    options = {"groups": rows // 12, "clusters": rows // 2, "score": "rank"}
    with pytest.warns(UserWarning, match="Falling back"):
        result = location_test(X, **options)
    assert result.variables().pvalue[1] == 1


def test_one_sample_with_a_missing_cell(rng):
    X = rng.standard_normal((24, 2))
    X[0, 0] = np.nan
    result = location_test(X, null_value=0.1, nan_policy="omit", statistic="max")
    assert result.variables().n.tolist() == [23, 24]
