"""Blocks: complete, with dropouts, and with replicates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from spatialnp_py import location_test, spatial_location
from spatialnp_py._input.options import SolverOptions
from spatialnp_py._input.sample import Sample
from spatialnp_py.linear import blocks as block_scores
from tests import naive

DESIGN_COLUMNS = {"groups": "dose", "blocks": "subject"}


@pytest.fixture
def trial():
    frame = pd.DataFrame(
        np.random.default_rng(0).standard_t(3, (48, 2)), columns=[*"xy"]
    )
    frame["subject"] = np.repeat([*"abcdefghijklmnop"], 3)
    frame["dose"] = np.tile(["high", "low", "none"], 16)
    frame.loc[frame.dose == "high", "x"] += 2
    return frame


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_statistic_is_invariant_to_block_effects(trial, score):
    before = location_test(trial, **DESIGN_COLUMNS, score=score)
    trial[["x", "y"]] += 100 * (trial.index.to_numpy()[:, None] // 3)
    after = location_test(trial, **DESIGN_COLUMNS, score=score)
    assert after.statistic == pytest.approx(before.statistic)
    assert after.pvalue < 0.05


@pytest.mark.parametrize("score", ["sign", "identity"])
def test_two_treatments_are_the_paired_test(trial, score):
    trial = trial[trial.dose != "none"]
    X, Y = trial[["x", "y"]].to_numpy().reshape(16, 2, 2).swapaxes(0, 1)
    blocked = location_test(trial, **DESIGN_COLUMNS, score=score, null_value=[1, 0])
    paired = location_test(X, Y, paired=True, score=score, null_value=[1, 0])
    assert blocked.pvalue == pytest.approx(paired.pvalue)


def test_missing_value_omits_only_its_row(trial):
    trial.loc[4, "y"] = np.nan
    with pytest.raises(ValueError, match="missing"):
        location_test(trial, **DESIGN_COLUMNS)
    result = location_test(trial, **DESIGN_COLUMNS, nan_policy="omit")
    assert result.to_dict() == location_test(trial.drop(4), **DESIGN_COLUMNS).to_dict()
    assert result.n_samples == 47


def test_block_with_one_group_is_ignored(trial):
    with_singleton, without_block = (
        location_test(trial.drop(rows), **DESIGN_COLUMNS)
        for rows in ([3, 4], [3, 4, 5])
    )
    assert with_singleton.to_dict() == without_block.to_dict()


@pytest.mark.parametrize(
    "rows", [np.delete(np.arange(48), [4, 9]), np.r_[:48, 6, 7, 20]]
)
def test_dropouts_and_replicates_give_the_two_way_anova(trial, rows):
    data = trial.iloc[rows].reset_index(drop=True).drop(columns="y")
    data["x"] += np.cos(np.arange(len(data)))
    full, restricted = (
        smf.ols(f, data).fit() for f in ("x ~ subject + dose", "x ~ subject")
    )
    result = location_test(data, **DESIGN_COLUMNS, score="identity")
    assert result.pvalue == pytest.approx(full.compare_f_test(restricted)[1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.arange(3), "blocks has only one level"),
        (np.arange(0, 48, 4), "use clusters="),
    ],
)
def test_blocks_without_comparisons_raise(trial, rows, message):
    with pytest.raises(ValueError, match=message):
        location_test(trial.iloc[rows], **DESIGN_COLUMNS)


def test_blocks_need_groups(trial):
    with pytest.raises(ValueError, match="blocks needs groups"):
        location_test(trial[["x", "y"]], blocks=trial.subject)


def test_error_names_a_column_that_is_constant_within_blocks(trial):
    trial["age"] = trial.index // 3 + 20.5
    with pytest.raises(ValueError, match="column 'age' of X is constant"):
        location_test(trial, **DESIGN_COLUMNS)


@pytest.mark.parametrize("decimals", [0, 15])
def test_fermats_point_is_the_median_of_three_rows(rng, decimals):
    rows = rng.standard_t(2, (900, 3)).round(decimals)
    codes = np.arange(900) // 3
    closed_form = block_scores.score_within_blocks(rows, codes, "sign", SolverOptions())
    # Doubling every row leaves the median in place, and selects the iteration.
    doubled = rows.repeat(2, axis=0), codes.repeat(2)
    iterated = block_scores.score_within_blocks(*doubled, "sign", SolverOptions())
    np.testing.assert_allclose(closed_form, iterated[::2], atol=1e-9)


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_batches_of_mixed_sizes_equal_blocks_scored_separately(monkeypatch, rng, score):
    monkeypatch.setattr(block_scores, "_MAX_BATCH_ELEMENTS", 40)
    monkeypatch.setattr(block_scores, "MIN_CHUNK_ROWS", 1)
    codes = np.arange(24).repeat(rng.permutation([2, 3, 3, 3, 8, 9] * 4))
    stack = rng.standard_t(3, (2, len(codes), 3))
    factors, actual = block_scores.fit_inner_block_shape(
        Sample(stack), codes, score, SolverOptions()
    )
    for rows, factor, scores in zip(stack, factors, actual, strict=True):
        scatter = scores.T @ scores
        naive.assert_close(3 * scatter / scatter.trace(), np.eye(3), 1e-8)
        z = rows @ np.linalg.inv(factor.T)
        for block in range(24):
            points = z[codes == block]
            expected = naive.compute_scores(points, "rank")
            if score == "sign":
                median = spatial_location(points, shape="identity").location
                expected = naive.compute_signs(points - median)
                expected[~expected.any(axis=1)] = -expected.sum(axis=0)
            naive.assert_close(scores[codes == block], expected, 1e-7)


@pytest.mark.parametrize("block_count", [3, 4, 12])
def test_signs_with_many_solutions_are_affine_invariant(rng, block_count):
    """In the plane, triangles without a wide angle are spherical under many shapes."""
    blocks, groups = np.divmod(np.arange(3 * block_count), 3)
    options = {"standardize": "inner", "method": "asymptotic"}
    for X in rng.standard_normal((4, len(blocks), 2)):
        expected, actual = (
            location_test(rows, groups=groups, blocks=blocks, **options).statistic
            for rows in (X, X @ [[1, 3], [-2, 0.5]])
        )
        assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_shift_is_robust_to_an_outlier_in_a_large_block(rng, score):
    groups = np.arange(80) % 2
    blocks = np.arange(80) // 40
    X = rng.standard_normal((80, 2)) + (5 * blocks - groups)[:, None]
    X[0] = 9999
    shift = location_test(X, groups=groups, blocks=blocks, score=score).estimate()
    assert shift.location == pytest.approx([1, 1], abs=0.6)
    assert shift.standard_errors.max() < 0.4


def test_a_few_unbalanced_blocks_give_the_two_way_interval(rng):
    cells = np.repeat(np.arange(6), [6, 30, 30, 6, 10, 10])
    data = pd.DataFrame({"subject": cells // 2, "dose": cells % 2})
    data["x"] = rng.standard_normal(len(data)) + 5 * data.subject
    limits = -smf.ols("x ~ C(subject) + dose", data).fit().conf_int().loc["dose"]
    result = location_test(data, **DESIGN_COLUMNS, score="identity")
    for table in (result.estimate().intervals(), result.posthoc()):
        assert table[["upper", "lower"]].iloc[0].tolist() == pytest.approx([*limits])


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_unequal_replicates_of_skewed_rows_do_not_bias_the_shift(rng, score):
    blocks, position = np.divmod(np.arange(3000), 5)
    X = rng.lognormal(size=3000) + blocks + 2 * (position == 0)
    shift = location_test(X, groups=position > 0, blocks=blocks, score=score).estimate()
    assert shift.location == pytest.approx([2], abs=0.12)
    assert shift.contains(2)


@pytest.mark.parametrize("replicates", [1, 4])
def test_locations_count_a_subjects_replicates_once(trial, replicates):
    repeated = trial.loc[trial.index.repeat(replicates)]
    result = location_test(repeated, **DESIGN_COLUMNS, score="identity")
    table = result.locations(adjust="bonferroni").loc["low", "x"]
    low = trial.x[trial.dose == "low"]
    limits = stats.ttest_1samp(low, 0).confidence_interval(1 - 0.05 / 6)
    assert (table.lower, table.upper) == pytest.approx(limits)
