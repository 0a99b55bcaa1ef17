"""Each row of the manual's decision tables for the p-value of a score test."""

import numpy as np
import pytest

from spatialnp_py.inference.pvalues.options import PValueOptions
from spatialnp_py.inference.pvalues.selection import (
    find_samples_for_location_check,
    find_unconfirmed_samples,
    is_size_accepted,
    select_inference_plan,
    select_resample_count,
    select_studentized_count,
)
from spatialnp_py.linear.hypothesis import (
    GroupHypothesis,
    Hypothesis,
    build_block_hypothesis,
)
from spatialnp_py.linear.standardization import ScoredSample


def build_one_sample(n):
    intercept = np.full((n, 1), n**-0.5)
    return Hypothesis(intercept, np.zeros((n, 0)), is_one_or_two_sample=True)


def build_groups(*sizes, clusters=None):
    return GroupHypothesis(np.repeat(range(len(sizes)), sizes), clusters)


def build_blocks(block_count, group_count=3, replicates=1):
    cells = np.arange(block_count * group_count).repeat(replicates)
    blocks, groups = np.divmod(cells, group_count)
    return build_block_hypothesis(groups, blocks)


def build_regression(*predictors):
    """Build the hypothesis that the last predictor has no effect."""
    basis = np.linalg.qr(np.column_stack([np.ones(40), *predictors])).Q
    return Hypothesis(basis[:, -1:], basis[:, :-1], has_intercept=True)


def build_scores(n, score="sign", p=2, whitened=True, row_units=None):
    values = np.random.default_rng(0).standard_normal((1, n, p))
    return ScoredSample(
        score, values, np.ones((1, 1, 1)), whitened, row_units=row_units
    )


ROWS = np.arange(40)
ONE_SAMPLE = build_one_sample(40)
GROUPS = build_groups(20, 20)
CLUSTERED = {"row_units": np.arange(80) // 2}
UNPOOLED = {"equal_scatter": False}
ASYMPTOTIC = {"method": "asymptotic"}
CLASSICAL = {"score": "identity"}

# The variance model, the null scheme and the reference distribution.
STUDENTIZED = ("UNPOOLED", "GROUP_PERMUTATION", "STUDENTIZED_PERMUTATION")
SATTERTHWAITE = ("UNPOOLED", "GROUP_PERMUTATION", "SATTERTHWAITE")
INFLUENCE_FLIPS = ("UNPOOLED", "GROUP_PERMUTATION", "INFLUENCE_FLIPS")
STUDENTIZED_IN_BLOCKS = ("UNPOOLED", "BLOCK_PERMUTATION", "STUDENTIZED_PERMUTATION")
FLIPS = ("UNPOOLED", "SIGN_FLIP", "PERMUTATION")
LABELS = ("POOLED", "GROUP_PERMUTATION", "PERMUTATION")
WITHIN_BLOCKS = ("POOLED", "BLOCK_PERMUTATION", "PERMUTATION")
PAIRINGS = ("POOLED", "PAIRING", "PERMUTATION")


@pytest.mark.parametrize(
    ("hypothesis", "arguments", "expected"),
    [
        (ONE_SAMPLE, {}, FLIPS),
        (ONE_SAMPLE, {"equal_scatter": True}, FLIPS),
        (ONE_SAMPLE, ASYMPTOTIC, ("UNPOOLED", "SIGN_FLIP", "CHI_SQUARED")),
        (ONE_SAMPLE, ASYMPTOTIC | {"whitened": False}, FLIPS),
        (ONE_SAMPLE, ASYMPTOTIC | CLUSTERED, FLIPS),
        (ONE_SAMPLE, CLASSICAL, ("UNPOOLED", "SIGN_FLIP", "CLASSICAL_F")),
        (GROUPS, {}, STUDENTIZED),
        (GROUPS, {"equal_scatter": True}, LABELS),
        (GROUPS, CLASSICAL, ("POOLED", "GROUP_PERMUTATION", "CLASSICAL_F")),
        (GROUPS, CLASSICAL | UNPOOLED, STUDENTIZED),
        (GROUPS, CLASSICAL | UNPOOLED | {"p": 1}, SATTERTHWAITE),
        (GROUPS, ASYMPTOTIC, ("POOLED", "GROUP_PERMUTATION", "CHI_SQUARED")),
        (GROUPS, ASYMPTOTIC | UNPOOLED, SATTERTHWAITE),
        (GROUPS, {"method": "resample"}, LABELS),
        (GROUPS, {"method": "resample"} | UNPOOLED, STUDENTIZED),
        (GROUPS, {"p": 26}, STUDENTIZED),
        (GROUPS, {"p": 26, "whitened": False}, STUDENTIZED),
        (build_groups(2, 20), {}, STUDENTIZED),
        (build_groups(49, 267), {}, STUDENTIZED),
        (build_groups(49, 268), {}, SATTERTHWAITE),
        (build_groups(49, 658), {"p": 1}, STUDENTIZED),
        (build_groups(49, 659), {"p": 1}, SATTERTHWAITE),
        (build_groups(50, 50), {}, SATTERTHWAITE),
        (GROUPS, CLUSTERED, STUDENTIZED),
        (GROUPS, CLUSTERED | CLASSICAL, STUDENTIZED),
        (GROUPS, CLUSTERED | ASYMPTOTIC, LABELS),
        (GROUPS, {"row_units": np.arange(4001) % 40}, SATTERTHWAITE),
        (build_groups(20, 20, clusters=ROWS % 35), {}, INFLUENCE_FLIPS),
        (
            build_groups(20, 20, clusters=ROWS % 35),
            {"equal_scatter": True},
            INFLUENCE_FLIPS,
        ),
        (build_blocks(8), {}, FLIPS),
        (build_blocks(8), {"equal_scatter": True}, WITHIN_BLOCKS),
        (build_blocks(7), {}, STUDENTIZED_IN_BLOCKS),
        (build_blocks(7, replicates=6), {}, STUDENTIZED_IN_BLOCKS),
        (
            build_blocks(2, replicates=25),
            {},
            ("UNPOOLED", "BLOCK_PERMUTATION", "SATTERTHWAITE"),
        ),
        (build_blocks(4, group_count=2), {"equal_scatter": True}, FLIPS),
        (build_regression(ROWS), {"equal_scatter": True}, PAIRINGS),
        (build_regression(ROWS), ASYMPTOTIC, ("POOLED", "PAIRING", "CHI_SQUARED")),
        (build_regression(ROWS % 2, ROWS), ASYMPTOTIC, PAIRINGS),
    ],
)
def test_plan_matches_the_decision_table(hypothesis, arguments, expected):
    score_arguments = dict(arguments)
    equal_scatter = score_arguments.pop("equal_scatter", None)
    options = PValueOptions(score_arguments.pop("method", "auto"))
    scored = build_scores(hypothesis.n, **score_arguments)

    plan = select_inference_plan(hypothesis, scored, equal_scatter, options)

    actual = (plan.variance_model.name, plan.null_scheme.name, plan.reference.name)
    assert actual == expected


@pytest.mark.parametrize(
    ("size", "tied_count", "pvalue", "expected"),
    [
        (49, 0, 0.1, [0]),
        (49, 0, 0.3, []),
        (51, 0, 0.1, []),
        (120, 120, 0.1, []),
        (120, 150, 0.1, [0]),
    ],
)
def test_small_or_tied_groups_need_the_pooled_test(size, tied_count, pvalue, expected):
    hypothesis = build_groups(size, 120)
    scored = build_scores(hypothesis.n)
    scored.values[:, :tied_count] = 0
    actual = find_unconfirmed_samples(hypothesis, scored, np.array([pvalue]))
    assert actual.tolist() == expected


@pytest.mark.parametrize(("size", "expected"), [(19, [0]), (20, [])])
def test_small_groups_need_the_location_check(size, expected):
    hypothesis = build_groups(size, 50)
    scored = build_scores(hypothesis.n)
    actual = find_samples_for_location_check(hypothesis, scored, np.array([0.01]))
    assert actual.tolist() == expected


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ((10, 10), PValueOptions("auto"), 4999),
        ((40, 160), PValueOptions("auto"), 599),
        ((16,) * 12, PValueOptions("auto"), 399),
        ((10, 10), PValueOptions("auto", decision_level=0.05), 399),
        ((10, 10), PValueOptions("resample", 50), 50),
    ],
)
def test_number_of_studentized_permutations(sizes, options, expected):
    assert select_studentized_count(build_groups(*sizes), options) == expected


@pytest.mark.parametrize(
    ("size", "is_exact", "expected"),
    [
        (0.034, True, False),
        (0.035, True, True),
        (0.07, True, True),
        (0.071, True, False),
        (0.06, False, True),
        (0.061, False, False),
    ],
)
def test_accepted_sizes_of_the_chi_squared_test(size, is_exact, expected):
    assert is_size_accepted(size, is_exact) == expected


@pytest.mark.parametrize(
    ("method", "cost", "expected"),
    [("auto", 999, 9999), ("auto", 1000, 999), ("resample", 1000, 50)],
)
def test_only_unrequested_resampling_depends_on_cost(method, cost, expected):
    assert select_resample_count(PValueOptions(method, 50), cost) == expected
