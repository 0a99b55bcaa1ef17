import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats import multivariate as classical
from statsmodels.stats.weightstats import CompareMeans, DescrStatsW

from parity.studies.coverage import Scenario, simulate_region_misses
from spatialnp_py import (
    SpatialRegression,
    group_locations,
    location_estimate,
    location_test,
    spatial_location,
)
from spatialnp_py._input.design import read_design
from spatialnp_py._input.options import SolverOptions
from spatialnp_py.inference.regions import compute_shift_intervals

each_score = pytest.mark.parametrize("score", ["sign", "rank"])
each_standardization = pytest.mark.parametrize("standardize", ["inner", "outer"])
each_sample_count = pytest.mark.parametrize("n_tables", [1, 2])


@pytest.fixture
def tables():
    rng = np.random.default_rng(3)
    return [rng.standard_t(3, (n, 3)) + shift for n, shift in [(25, 1), (32, 0)]]


def assert_estimates_equal(first, second, rtol=1e-6):
    for name in ("location", "covariance", "critical_value"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), rtol)


@each_score
@each_standardization
@each_sample_count
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_estimate_and_region_are_equivariant(
    tables, score, standardize, n_tables, unit
):
    A = np.array([[2.0, 1, 0], [0, 1, 3], [1, 0, 1]])
    A = unit * (A * [1, 1e3, 1e-3] if standardize == "inner" else np.linalg.qr(A)[0])
    offset = 5 * A[0]
    tables = tables[:n_tables]
    options = {"score": score, "standardize": standardize}

    original = location_estimate(*tables, **options)
    transformed = location_estimate(*(X[::-1] @ A + offset for X in tables), **options)

    expected = original.location @ A
    if n_tables == 1:
        expected = expected + offset
    np.testing.assert_allclose(transformed.location, expected, rtol=1e-5)
    np.testing.assert_allclose(
        transformed.covariance, A.T @ original.covariance @ A, rtol=1e-4
    )
    assert transformed.critical_value == pytest.approx(
        original.critical_value, rel=1e-5
    )


@pytest.mark.parametrize(("score", "name"), [("sign", "sign"), ("rank", "signrank")])
def test_location_is_that_of_spatial_location(tables, score, name):
    actual = location_estimate(tables[0], score=score).location
    np.testing.assert_allclose(actual, spatial_location(tables[0], score=name).location)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("step", [None, 0.1])
def test_rank_shift_is_the_median_of_the_listed_differences(seed, step):
    X, Y = np.random.default_rng(seed).standard_normal((2, 9 + 7 * seed, 2))
    if step:
        X = np.round(X) * step
        Y = np.round(Y) * step
    differences = (X[:, None] - Y).reshape(-1, 2).round(12)

    actual = location_estimate(X, Y, score="rank", standardize="outer").location

    expected = spatial_location(differences, shape="identity", tol=1e-11).location
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@each_standardization
def test_rank_statistic_is_zero_at_the_estimate(tables, standardize):
    options = {"score": "rank", "standardize": standardize}
    shift = location_estimate(*tables, **options).location
    assert location_test(*tables, null_value=shift, **options).statistic < 1e-10


@each_score
@each_standardization
@each_sample_count
def test_estimate_is_robust_to_extreme_outliers(tables, score, standardize, n_tables):
    tables = tables[:n_tables]
    clean = location_estimate(*tables, score=score, standardize=standardize)
    tables[0][0] = [1e12, -1e12, 3]
    tables[-1][1] = [1e100, 1, 1e100]

    contaminated = location_estimate(*tables, score=score, standardize=standardize)

    assert clean.contains(contaminated.location)
    assert (contaminated.standard_errors < 1.6 * clean.standard_errors).all()


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario((15,), 3, "sign", "t3"),
        Scenario((9,), 6, "sign"),
        Scenario((20,), 10, "rank"),
        Scenario((10,), 2, "rank", "skewed"),
        Scenario((3, 30), 3, "sign", "normal", "group", 3),
        Scenario((3, 30), 1, "rank", "normal", "group", 3),
        Scenario((15, 45), 3, "rank", "t3", "group", 4),
        Scenario((20, 20), 2, "rank", "five-level"),
        Scenario((6, 12), 2, "rank", max_cluster_size=20),
    ],
    ids=Scenario.format_label,
)
def test_default_region_and_intervals_cover(scenario):
    misses = simulate_region_misses(scenario, 150, np.random.default_rng(0))
    assert misses[:, :2].mean(axis=0).max() <= 0.08


@each_score
def test_intervals_of_wide_skewed_data_extend_towards_the_longer_tail(score):
    X = np.random.default_rng(0).lognormal(size=(40, 100))
    table, reflected = (
        group_locations(rows, groups=np.arange(40) % 2, score=score) for rows in (X, -X)
    )
    ratios = (table.upper - table.estimate) / (table.estimate - table.lower)
    assert 1.1 < ratios.median() < 1.4
    np.testing.assert_allclose(reflected.lower, -table.upper, rtol=1e-5)


@each_score
def test_covariance_of_skewed_data_equals_the_jackknifes(score):
    X = np.exp(np.random.default_rng(0).standard_normal((400, 3)))
    name = "sign" if score == "sign" else "signrank"
    estimates = [
        spatial_location(
            np.delete(X, np.s_[row : row + 2], axis=0), score=name
        ).location
        for row in range(0, 400, 2)
    ]
    jackknife = 199 * np.cov(estimates, rowvar=False, bias=True)
    actual = location_estimate(X, score=score).covariance
    # The shape's effect is largest along the diagonal, where the skewness lies.
    assert actual.sum() == pytest.approx(jackknife.sum(), rel=0.2)


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
@pytest.mark.parametrize("standardize", ["inner", "diagonal", "outer"])
@pytest.mark.parametrize("p", [1, 3])
def test_a_location_is_a_regression_on_an_intercept(tables, score, standardize, p):
    data = pd.DataFrame(tables[0][:, :p]).add_prefix("y")
    actual = location_estimate(data, score=score, standardize=standardize)
    model = SpatialRegression.from_formula(
        " + ".join(data) + " ~ 1", data, score_type=score, standardize=standardize
    )
    np.testing.assert_allclose(model.intercept_, actual.location, atol=1e-6)
    np.testing.assert_allclose(model.standard_errors()[1], actual.standard_errors, 1e-6)


@each_score
def test_small_group_is_not_pooled(score):
    X = np.random.default_rng(0).standard_normal((33, 3))
    narrow, wide = (
        location_estimate(X[:3] * scale, X[3:], score=score) for scale in (3, 30)
    )
    assert (wide.standard_errors > 5 * narrow.standard_errors).all()


@pytest.mark.parametrize("score", ["sign", "rank"])
@pytest.mark.parametrize(
    "rows", [(np.s_[:5, 0],), (np.s_[:1], np.s_[1:]), (np.s_[:1, 0], np.s_[1:, 0])]
)
def test_too_few_rows_give_an_unbounded_region(tables, score, rows):
    actual = location_estimate(*(tables[0][part] for part in rows), score=score)
    assert actual.contains(1e9)
    for adjust in ("none", "scheffe"):
        assert np.isinf(actual.intervals(adjust)[["lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
def test_estimate_is_invariant_to_the_size_of_a_cluster(tables, score):
    X = np.vstack([tables[0], np.tile(tables[0][0], (59, 1))])
    clusters = np.append(np.arange(25), np.zeros(59))
    actual = location_estimate(X, clusters=clusters, score=score)
    assert_estimates_equal(actual, location_estimate(tables[0], score=score))
    assert actual.n_samples == 84


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
@pytest.mark.parametrize("standardize", ["inner", "diagonal", "outer"])
@pytest.mark.parametrize("equal_scatter", [False, True])
@pytest.mark.parametrize("p", [1, 3])
def test_stacked_shifts_equal_separate_ones(score, standardize, equal_scatter, p):
    stack = np.random.default_rng(0).standard_t(3, (5, 21, 3))
    stack[3] = stack[3].round()
    stack[4, 0] = 1e9 * np.array([1, 2, -1])
    stack = stack[..., :p]

    def compute_limits(values):
        design = read_design(values, groups=np.arange(21) % 2, nan_policy="raise")
        return compute_shift_intervals(
            design, score, standardize, SolverOptions(), 0.9, equal_scatter
        )

    expected = np.stack([compute_limits(values) for values in stack], axis=1)
    np.testing.assert_allclose(compute_limits(stack), expected, rtol=1e-3, atol=1e-6)


@each_score
@pytest.mark.parametrize("p", [1, 2])
def test_stack_of_clustered_samples_equals_separate_ones(score, p):
    stack = np.random.default_rng(0).standard_normal((3, 30, p))
    clusters = np.arange(30) % 11
    design = read_design(stack, clusters=clusters, nan_policy="raise")
    actual = compute_shift_intervals(
        design, score, "inner", SolverOptions(), 0.95, None
    )
    expected = [
        location_estimate(values, clusters=clusters, score=score).intervals("none")
        for values in stack
    ]
    np.testing.assert_allclose(
        actual, np.transpose(expected, (2, 0, 1))[[0, 2, 3]], atol=1e-5
    )


def test_group_locations_keep_multiindex_columns(tables):
    columns = pd.MultiIndex.from_tuples(
        [("a", 1), ("a", 2), ("b", 1)], names=["u", "v"]
    )
    groups = np.arange(25) % 2
    actual = group_locations(pd.DataFrame(tables[0], columns=columns), groups=groups)
    np.testing.assert_array_equal(actual, group_locations(tables[0], groups=groups))
    assert actual.index.names == ["group", "u", "v"]


def test_equal_clusters_give_hotellings_region_of_their_means(tables):
    X = tables[1]
    clusters = np.arange(32) % 8
    actual = location_estimate(X, clusters=clusters, score="identity")
    means = X.reshape(4, 8, 3).mean(axis=0)
    assert_estimates_equal(actual, location_estimate(means, score="identity"))
    with pytest.raises(ValueError, match="too few clusters"):
        location_estimate(X, clusters=clusters % 2)


def test_group_locations_equal_one_sample_estimates(frame):
    data = frame.drop(columns="subject")
    table = group_locations(data, groups="arm", score="rank")
    one_sample = location_estimate(data[data.arm == "b"].iloc[:, :3], score="rank")
    np.testing.assert_allclose(table.loc["b"].iloc[:, 1:], one_sample.intervals("none"))
    assert table.n.unique().tolist() == [19]


@each_score
def test_groups_of_wide_data_get_intervals(score):
    X = np.random.default_rng(0).standard_normal((21, 300)) * np.geomspace(1, 1e6, 300)
    with pytest.warns(UserWarning, match="2.* too few rows"):
        table = group_locations(X, groups=np.arange(21) // 10, score=score)
    assert 0.92 < ((table.lower < 0) & (table.upper > 0))[:600].mean() < 0.98
    np.testing.assert_array_equal(table.loc[2].estimate, X[20])
    assert np.isneginf(table.loc[2].lower).all()


@each_score
def test_calibration_vanishes_in_large_samples(score):
    X = np.random.default_rng(0).standard_normal((2000, 4))
    asymptotic = location_estimate(X, score=score, method="asymptotic")
    actual = location_estimate(X, score=score)
    np.testing.assert_allclose(
        actual.standard_errors, asymptotic.standard_errors, rtol=0.01
    )
    assert actual.critical_value == pytest.approx(stats.chi2.ppf(0.95, 4), rel=0.01)


def test_mean_has_hotellings_region_and_intervals(tables):
    X = tables[0]
    actual = location_estimate(X, score="identity", confidence_level=0.9)

    summary = X.mean(axis=0), np.cov(X.T), len(X)
    expected = {
        "scheffe": classical.confint_mvmean_fromstats(*summary, np.eye(3), 0.1, True)[
            :2
        ],
        "bonferroni": DescrStatsW(X).tconfint_mean(0.1 / 3),
        "none": DescrStatsW(X).tconfint_mean(0.1),
    }
    for adjust, limits in expected.items():
        np.testing.assert_allclose(
            actual.intervals(adjust)[["lower", "upper"]].T, limits
        )


def test_shift_of_means_inverts_hotellings_test(tables):
    X, Y = tables
    actual = location_estimate(X, Y, score="identity")
    boundary_offset = np.linalg.cholesky(actual.critical_value * actual.covariance) @ [
        0.6,
        0,
        0.8,
    ]

    boundary_test = classical.test_mvmean_2indep(
        X - actual.location - boundary_offset, Y
    )

    assert boundary_test.pvalue == pytest.approx(0.05)
    assert actual.contains(actual.location + 0.999 * boundary_offset)
    assert not actual.contains(actual.location + 1.001 * boundary_offset)


def test_unequal_scatter_in_one_column_is_welchs_interval(tables):
    x, y = (X[:, 0] for X in tables)
    actual = location_estimate(x, 3 * y, score="identity", equal_scatter=False)
    expected = CompareMeans.from_data(x, 3 * y).tconfint_diff(usevar="unequal")
    np.testing.assert_allclose(actual.intervals().loc[0, ["lower", "upper"]], expected)


def test_median_of_one_column_has_the_sign_tests_interval(tables):
    x = tables[0][:, 0]
    low, high = stats.quantile_test(x).confidence_interval()
    actual = location_estimate(x)
    assert actual.intervals().loc[0, ["lower", "upper"]].tolist() == [low, high]
    assert actual.contains(low)
    assert not actual.contains(low - 1e-9)


@pytest.mark.parametrize("n", [20, 500])
@each_sample_count
def test_rank_interval_of_one_column_inverts_wilcoxons_test(n, n_tables):
    x, *other = np.random.default_rng(n).standard_cauchy((n_tables, n))
    test = stats.mannwhitneyu if other else stats.wilcoxon
    options = {"method": "asymptotic"} | ({} if other else {"correction": True})

    actual = location_estimate(x, *other, score="rank", equal_scatter=True)

    pair_values = (
        x[:, None] - other[0] if other else (x + x[:, None])[np.tri(n) > 0] / 2
    )
    estimate, _, low, high = actual.intervals().loc[0]
    assert estimate == pytest.approx(np.median(pair_values))
    for limit, outward in [(low, -1e-11), (high, 1e-11)]:
        assert test(x - limit - outward, *other, **options).pvalue <= 0.05
        assert test(x - limit + outward, *other, **options).pvalue > 0.05


def test_tied_decimal_limits_belong_to_the_interval():
    x, y = np.repeat([[100.3, 100.4], [100.1, 100.2]], 400, axis=1)
    actual = location_estimate(x, y, score="rank")
    assert actual.contains(0.2)
    assert not actual.contains(0.21)


def test_heavy_ties_fall_back_to_diagonal_standardization():
    X = np.random.default_rng(0).standard_normal((40, 2))
    X[:30, 0] = 0
    with pytest.warns(UserWarning, match="No solution exists"):
        actual = location_estimate(X)
    assert "diagonal" in actual.title
    assert_estimates_equal(actual, location_estimate(X, standardize="diagonal"))


@each_score
def test_a_constant_group_adds_no_uncertainty(tables, score):
    options = {"score": score, "standardize": "outer"}
    shift = location_estimate(tables[0], np.ones((10, 3)), **options)
    one_sample = location_estimate(tables[0] - 1, standardize="outer")
    np.testing.assert_allclose(shift.location, one_sample.location, atol=1e-7)
    np.testing.assert_allclose(
        shift.standard_errors, one_sample.standard_errors, rtol=0.1
    )


@pytest.fixture
def frame(tables):
    frame = pd.DataFrame(np.vstack(tables), columns=["<b>", "y", "z"])
    return frame.assign(arm=np.resize(["c", "a", "b"], 57), subject=np.arange(57) // 3)


def test_groups_pairs_and_blocks_are_equivalent_to_two_samples(frame):
    c, a = (frame[frame.arm == arm].iloc[:, :3].to_numpy() for arm in "ca")
    selection = {"groups": "arm", "pair": ("c", "a")}

    grouped = location_estimate(frame.drop(columns="subject"), **selection)
    blocked = location_estimate(frame[::-1], blocks="subject", **selection)

    assert "c minus a" in grouped.title
    assert_estimates_equal(grouped, location_estimate(c, a))
    assert_estimates_equal(blocked, location_estimate(c, a, paired=True))
    assert_estimates_equal(blocked, location_estimate(c - a))


def test_result_estimate_equals_location_estimate(tables):
    options = {"score": "rank", "standardize": "outer"}
    test = location_test(*tables, null_value=3, **options)
    expected = location_estimate(*tables, confidence_level=0.8, **options)
    assert_estimates_equal(test.estimate(confidence_level=0.8), expected)


def test_labels_propagate_to_all_result_formats(frame):
    X = frame.iloc[:, :3].copy()
    X.iloc[4, 1] = np.nan
    actual = pickle.loads(pickle.dumps(location_estimate(X, nan_policy="omit")))

    assert actual.n_samples == actual.to_dict()["n_samples"] == 56
    for index in (
        actual.location.index,
        actual.covariance.columns,
        actual.to_frame().index,
    ):
        assert index.equals(X.columns)
    assert actual.contains(actual.location[::-1])
    assert "95% simultaneous intervals" in str(actual)
    assert "&lt;b&gt;" in actual._repr_html_()
    assert "<b>" not in actual._repr_html_()


def test_rank_shift_uses_linear_memory_and_is_invariant_to_workers():
    X, Y = np.random.default_rng(0).standard_normal((2, 2500, 2))
    threaded = location_estimate(X, Y, score="rank", workers=2)
    tracemalloc.start()
    serial = location_estimate(X, Y, score="rank", workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 50 * (X.nbytes + Y.nbytes)
    assert_estimates_equal(serial, threaded, rtol=0)


@pytest.mark.parametrize("score", ["sign", "rank", "identity"])
@each_standardization
@each_sample_count
@pytest.mark.parametrize("defect", ["constant", "collinear"])
def test_constant_or_collinear_column_raises_with_its_index(
    tables, score, standardize, n_tables, defect
):
    for X in tables:
        X[:, 2] = 0.3 if defect == "constant" else X[:, 0] - X[:, 1]
    with pytest.raises(ValueError, match=f"column 2 of .* is {defect}"):
        location_estimate(*tables[:n_tables], score=score, standardize=standardize)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.s_[:], {"confidence_level": 95}, "at most 1"),
        (np.s_[:], {"confidence_level": 1}, "below 1"),
        (np.s_[:], {"method": "bootstrap"}, "method must be one of"),
        (np.s_[:], {"pair": (0, 1)}, "no groups"),
        (np.s_[:], {"groups": np.arange(25) % 3}, r"pair=\(0, 1\)"),
        (np.s_[:], {"groups": np.arange(25) % 3, "pair": (0, 7)}, "not 7"),
        (np.s_[:], {"groups": np.arange(25) % 3, "pair": (1, 1)}, "two different"),
        (np.s_[:3], {}, "needs at least 4"),
        (np.s_[None], {}, "not a stack"),
    ],
)
def test_invalid_input_raises(tables, rows, options, message):
    with pytest.raises(ValueError, match=message):
        location_estimate(tables[0][rows], **options)


@each_score
def test_groups_of_two_rows_have_bounded_standard_errors(score):
    X = np.random.default_rng(0).standard_normal((8, 2))
    table = group_locations(X, groups=np.arange(8) // 2, score=score)
    assert table.standard_error.max() < 20


def test_constant_column_has_zero_standard_error_at_any_scale(rng):
    X = 1e-100 * rng.standard_normal((8, 5)) * [0, 1, 1, 1, 1]
    table = location_test(X, groups=np.arange(8) % 2, score="rank").locations()
    assert not table.xs(0, level="variable").drop(columns="n").any(axis=None)


@each_score
def test_shift_from_one_extreme_row_is_unbounded(score):
    stack = np.random.default_rng(0).standard_normal((2, 24, 3))
    stack[0, 0] *= 1e12
    design = read_design(stack, groups=np.arange(24) > 0, nan_policy="raise")
    shifts, lower, upper = compute_shift_intervals(
        design, score, "inner", SolverOptions(), 0.95, None
    )
    np.testing.assert_allclose(shifts, stack[:, 0], atol=1)
    assert np.isinf([lower, upper]).all()
