from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import PermutationMethod
from statsmodels.stats import multivariate as classical
from statsmodels.stats.multitest import multipletests

from spatialnp_py import location_estimate, location_test, posthoc_test


@pytest.fixture
def data():
    X = np.random.default_rng(1).standard_t(3, (60, 3))
    groups = np.resize(["c", "a", "b"], 60)
    return X + 2 * (groups == "c")[:, None], groups


@pytest.mark.parametrize(
    ("score", "n_rows"),
    # Pairs from 6 rows are too wide to standardise, and those from 15 are enumerated.
    [*product(["sign", "rank"], [6, 15, 60]), ("identity", 60)],
)
def test_rows_are_location_tests_of_each_pair(data, score, n_rows):
    X, groups = (part[:n_rows] for part in data)
    table = posthoc_test(X, groups=groups, score=score, adjust="none")

    assert [*zip(table.group1, table.group2, strict=True)] == [*combinations("abc", 2)]
    for row in table.itertuples():
        test = location_test(
            X[groups == row.group1], X[groups == row.group2], score=score
        )
        assert (row.statistic, row.pvalue) == pytest.approx(
            (test.statistic, test.pvalue)
        )
        assert row.n1 == row.n2 == n_rows // 3


def test_identity_score_is_hotelling_with_holms_adjustment(data):
    X, groups = data
    pairs = combinations([X[groups == level] for level in "abc"], 2)
    pvalues = [classical.test_mvmean_2indep(*pair).pvalue for pair in pairs]

    table = posthoc_test(X, groups=groups, score="identity")

    np.testing.assert_allclose(table.pvalue, pvalues)
    np.testing.assert_allclose(
        table.pvalue_adjusted, multipletests(pvalues, method="holm")[1]
    )


def test_holm_matches_statsmodels_from_tiny_pvalues_to_one():
    groups = np.arange(1200) % 12
    x = np.random.default_rng(0).standard_normal(1200) + (groups / 8) ** 4
    table = posthoc_test(x, groups=groups, score="identity")
    expected = multipletests(table.pvalue, method="holm")[1]
    assert expected.min() < 1e-50
    assert expected.max() == 1
    np.testing.assert_allclose(table.pvalue_adjusted, expected, rtol=1e-12)


@pytest.mark.parametrize("adjust", ["holm", "max", "fdr_bh"])
def test_shifted_group_is_detected_under_affine_transformation(data, adjust):
    X, groups = data
    A = np.array([[2.0, 1, 0], [0, 1, 3], [1, 0, 1]]) * [1e-6, 1, 1e6]
    before, after = (
        posthoc_test(rows, groups=groups, adjust=adjust, confidence_level=None, rng=0)
        for rows in (X, X @ A)
    )
    assert (before.pvalue_adjusted < 0.05).tolist() == [False, True, True]
    # Effect sizes have the diagonal scale, so they are invariant only to units.
    options = {"groups": groups, "confidence_level": None}
    after["effect_size"] = posthoc_test(X * [1e-6, 1, 1e6], **options).effect_size
    pd.testing.assert_frame_equal(before, after, rtol=1e-5)


def test_maximum_enumerates_small_designs_exactly():
    x = np.array([0.1, 0.9, 2.3, 1.7, 3.4, 5.0, 7.1])
    groups = np.array([0, 0, 1, 1, 2, 2, 2])
    options = {"score": "identity", "method": "asymptotic"}
    largest = np.array(
        [
            posthoc_test(x, groups=labels, adjust="none", **options).statistic.max()
            for labels in set(permutations(groups))
        ]
    )

    table = posthoc_test(x, groups=groups, adjust="max", **options)

    exact = [(largest >= statistic - 1e-9).mean() for statistic in table.statistic]
    np.testing.assert_allclose(table.pvalue_adjusted, np.maximum(exact, table.pvalue))


@pytest.mark.parametrize("shifted", [False, True])
def test_maximum_controls_the_familywise_error(shifted):
    options = {"adjust": "max", "method": PermutationMethod(n_resamples=39)}
    rng = np.random.default_rng(0)
    groups = np.repeat(range(4), 10)
    errors = []
    for X in rng.standard_normal((500, 40, 2)) / rng.chisquare(3, (500, 40, 1)) ** 0.5:
        X[groups == 3] += 5 * shifted
        table = posthoc_test(
            X, groups=groups, confidence_level=None, rng=rng, **options
        )
        true_nulls = table.pvalue_adjusted[(table.group2 != 3) | (not shifted)]
        errors.append((true_nulls <= 0.05).any())
    assert 0 < np.mean(errors) < 0.09


def test_maximum_handles_permutations_without_a_statistic():
    X = np.random.default_rng(0).standard_normal((18, 2))
    X[np.arange(18) % 6 > 0, 1] = 0
    options = {
        "standardize": "outer",
        "method": PermutationMethod(n_resamples=99, rng=0),
    }
    table = posthoc_test(X, groups=np.arange(18) // 6, adjust="max", **options)
    assert table.pvalue_adjusted.between(table.pvalue, 1).all()


@pytest.mark.parametrize("adjust", ["holm", "max"])
def test_blocks_compare_paired_differences(data, adjust):
    X, groups = data
    blocks = np.arange(60) // 3
    X = X + 100 * blocks[:, None]

    table = posthoc_test(X, groups=groups, blocks=blocks, adjust=adjust, rng=0)

    paired = location_test(X[groups == "a"], X[groups == "b"], paired=True)
    assert table.pvalue[0] == pytest.approx(paired.pvalue)
    assert (table.pvalue_adjusted < 0.05).tolist() == [False, True, True]


def test_result_posthoc_equals_posthoc_test(data):
    frame = pd.DataFrame(data[0]).assign(arm=pd.Categorical(data[1], list("cbda")))
    table = location_test(frame, groups="arm", score="rank").posthoc(adjust="sidak")
    expected = posthoc_test(frame, groups="arm", score="rank", adjust="sidak")
    pd.testing.assert_frame_equal(table, expected)
    assert table.group1.tolist() == ["c", "c", "b"]


def test_threads_do_not_change_the_permutations(data):
    one, two = (
        posthoc_test(data[0], groups=data[1], adjust="max", rng=5, workers=workers)
        for workers in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_invalid_arguments_raise(data):
    X, groups = data
    with pytest.raises(ValueError, match="Did you mean 'holm'"):
        posthoc_test(X, groups=groups, adjust="Holm")
    with pytest.raises(ValueError, match="need groups"):
        location_test(X).posthoc()
    with pytest.raises(ValueError, match="too many pairs"):
        posthoc_test(np.arange(1200.0), groups=np.arange(1200) // 2)
    X[groups != "c", 1] = 0
    with pytest.raises(ValueError, match=r"groups 'a' and 'b'\) is constant"):
        posthoc_test(X, groups=groups, standardize="inner")
    with pytest.raises(ValueError, match="control must be one of the labels 'a', 'b'"):
        posthoc_test(X, groups=groups, control="A")


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_a_control_gives_shifts_with_simultaneous_intervals(data, score):
    X, groups = data
    frame = pd.DataFrame(X, columns=[*"xyz"])
    table = posthoc_test(frame, groups=groups, control="a", score=score)
    assert (table.group1.tolist(), set(table.group2)) == (["b", "c"], {"a"})
    level = 1 - 0.05 / 2
    shift = location_estimate(
        frame, groups=groups, pair=("c", "a"), score=score, confidence_level=level
    ).intervals()
    actual = table.loc[1, ["shift_y", "lower_y", "upper_y"]].tolist()
    assert actual == pytest.approx(
        shift.loc["y", ["estimate", "lower", "upper"]].tolist()
    )
    assert table.effect_size[1] > 2 * table.effect_size[0]


def test_effect_sizes_of_one_column_are_cliffs_delta_and_cohens_d(rng):
    x = rng.standard_normal(50)
    groups = np.arange(50) < 20
    a = x[groups]
    b = x[~groups]
    delta = np.sign(a[:, None] - b).mean()
    assert posthoc_test(x, groups=groups, score="rank").effect_size[0] == pytest.approx(
        abs(delta)
    )
    d = (a.mean() - b.mean()) / np.sqrt((20 * a.var() + 30 * b.var()) / 48)
    table = posthoc_test(x, groups=groups, score="identity")
    assert table.effect_size[0] == pytest.approx(abs(d))


def test_design_too_small_to_reject_warns(rng):
    groups = np.repeat([0, 1, 2], [3, 3, 12])
    with pytest.warns(UserWarning, match="1 of the 3 comparisons have too few rows"):
        table = posthoc_test(rng.standard_normal((18, 2)), groups=groups)
    assert table.can_reject.tolist() == [False, True, True]


@pytest.mark.parametrize("adjust", ["holm", "max"])
def test_familywise_error_of_wide_groups_with_unequal_spreads(rng, adjust):
    groups = np.arange(45) // 15
    options = {"groups": groups, "adjust": adjust, "confidence_level": None}
    samples = rng.standard_normal((40, 45, 60)) * (groups[:, None] + 1)
    errors = [posthoc_test(X, **options).pvalue_adjusted.min() < 0.05 for X in samples]
    assert sum(errors) <= 6


def test_the_maximum_of_one_column_is_games_and_howells_rule(rng):
    groups = np.arange(1000) % 5
    x = rng.standard_normal(1000) + 0.07 * groups
    table = posthoc_test(x, groups=groups, score="rank", adjust="max")
    studentized_range = 2**0.5 * stats.norm.isf(table.pvalue / 2)
    expected = stats.studentized_range.sf(studentized_range, 5, np.inf)
    np.testing.assert_allclose(table.pvalue_adjusted, expected, atol=0.015)


def test_pairs_without_an_inner_fit_ignore_units_and_are_marked(rng):
    groups = np.arange(90) // 30
    X = rng.standard_normal((90, 3))
    X[:52, 1] = 0
    X[30:, 2] = 0
    with pytest.warns(UserWarning, match="No solution exists"):
        before, after = (
            posthoc_test(X * u, groups=groups) for u in (1, [1, 1000, 1e-3])
        )
    assert before.standardize.tolist() == ["diagonal", "inner", "diagonal"]
    np.testing.assert_allclose(after.pvalue, before.pvalue, rtol=1e-5)


def test_dropouts_use_the_complete_pairs(data):
    X, groups = data
    kept = np.arange(60) % 7 > 0
    blocks = np.arange(60) // 3
    table = posthoc_test(X[kept], groups=groups[kept], blocks=blocks[kept])
    both = kept[groups == "a"] & kept[groups == "b"]
    paired = location_test(X[groups == "a"][both], X[groups == "b"][both], paired=True)
    assert (table.n1[0], table.pvalue[0]) == pytest.approx((both.sum(), paired.pvalue))
    assert table.shift_0[0] == pytest.approx(paired.estimate().location[0])


@pytest.mark.parametrize("blocks", [None, np.arange(30) % 10])
@pytest.mark.parametrize("adjust", ["sidak", "max"])
def test_two_groups_of_equal_rows_do_not_differ(rng, blocks, adjust):
    X = np.r_[np.zeros(20), rng.standard_normal(10) + 3]
    options = {"adjust": adjust, "method": PermutationMethod(199), "rng": 0}
    table = posthoc_test(X, groups=np.arange(30) // 10, blocks=blocks, **options)
    assert table.loc[0, ["statistic", "pvalue_adjusted", "shift"]].tolist() == [0, 1, 0]
    assert (table.pvalue[1:] < 0.05).all()


@pytest.mark.parametrize("p", [1, 2])
def test_pair_that_shares_one_block_is_omitted(rng, p):
    X = rng.standard_normal((21, p))
    blocks = np.minimum(np.arange(21) // 2, 9)
    with pytest.warns(UserWarning, match="and 2 share too few blocks"):
        table = posthoc_test(X, groups=[0, 1] * 10 + [2], blocks=blocks)
    assert table[["group1", "group2", "n1"]].to_numpy().tolist() == [[0, 1, 10]]


def test_pair_too_small_for_hotellings_test_is_omitted(rng):
    X = rng.standard_normal((24, 3))
    groups = np.repeat([0, 1, 2], [20, 2, 2])
    with pytest.warns(UserWarning, match="1 and 2 is left out.*more rows"):
        table = posthoc_test(X, groups=groups, score="identity", adjust="none")
    assert table.group2.tolist() == [1, 2]


def test_the_maximum_does_not_refit_tied_replicates(rng):
    X = rng.integers(2, size=(45, 3))
    blocks = np.arange(45) // 9
    options = {"adjust": "max", "equal_scatter": True}
    table = posthoc_test(X, groups=np.arange(45) % 3, blocks=blocks, **options)
    assert table.equal_scatter.all()
    assert table.pvalue_adjusted.between(table.pvalue, 3 * table.pvalue).all()


@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize("p", [2, 6, 20])
def test_effect_size_of_distant_groups_is_one_for_any_column_count(rng, score, p):
    groups = np.arange(40) < 15
    X = rng.standard_normal((40, p)) + 1000 * groups[:, None]
    table = posthoc_test(X, groups=groups, score=score, confidence_level=None)
    assert table.effect_size[0] == pytest.approx(1, abs=1e-4)


def test_long_layout_has_a_row_for_each_pair_and_variable(rng):
    X = pd.DataFrame(rng.standard_normal((45, 2)), columns=["u", "v"])
    groups = np.arange(45) % 3
    wide = posthoc_test(X, groups=groups)
    long = posthoc_test(X, groups=groups, layout="long")
    assert long.variable.tolist() == ["u", "v"] * 3
    for column, expected in [("lower", wide.lower_v), ("pvalue", wide.pvalue)]:
        assert long.query("variable == 'v'")[column].tolist() == expected.tolist()
    with pytest.raises(ValueError, match="confidence_level must be a number"):
        posthoc_test(X, groups=groups, layout="long", confidence_level=None)


def test_can_reject_allows_for_the_maximum_adjustment(rng):
    groups = np.arange(16) // 4
    x = rng.standard_normal(16) + 100 * groups
    with pytest.warns(UserWarning, match="6 of the 6 comparisons"):
        table = posthoc_test(
            x, groups=groups, adjust="max", score="rank", confidence_level=None
        )
    assert not table.can_reject.any()
