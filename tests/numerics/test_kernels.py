"""The tiled kernels against the naive definitions, at sizes that straddle a tile."""

import numpy as np
import pytest
from scipy import stats

import spatialnp_py as sp
from spatialnp_py._numerics.accumulator import estimate_pass_seconds
from spatialnp_py._numerics.equations import apply_t_weights, build_score_equation
from spatialnp_py._numerics.kernels import definitions
from spatialnp_py._numerics.kernels.pairs import accumulate_sums
from spatialnp_py._numerics.kernels.workspace import (
    KernelData,
    Whitening,
    allocate_sums,
    to_padded_columns,
)
from spatialnp_py._numerics.parallel import SERIAL_SECONDS
from tests import naive
from tests.naive import assert_close

pytestmark = pytest.mark.usefixtures("either_mode")

SIZES = [4, 7, 8, 9, 15, 16, 17, 63, 64, 65, 71, 128, 129, 255, 256, 257, 265]
SCORES = ["sign", "symmsign", "rank", "signrank"]


def draw_continuous(rng, n, p):
    return rng.standard_t(3, (n, p)) * np.linspace(1, 3, p) + 0.5


def draw_five_levels(rng, n, p):
    """Ties, rows at the origin, and Walsh averages at the origin."""
    return rng.integers(-2, 3, (n, p)).astype(float)


def draw_near_duplicates(rng, n, p):
    X = draw_continuous(rng, n, p)
    differences = 10.0 ** rng.integers(-13, -2, (n // 2, 1)) * rng.normal(
        size=(n // 2, p)
    )
    X[: n // 2] = X[-(n // 2) :] + differences
    return X


def draw_far_outliers(rng, n, p):
    X = draw_continuous(rng, n, p)
    X[[0, n // 2, -1]] *= [[1e12], [1e6], [1e40]]
    return X


def draw_far_cluster(rng, n, p):
    X = draw_continuous(rng, n, p)
    X[: n // 4] += 1e7
    return X


def draw_symmetric(rng, n, p):
    X = draw_continuous(rng, n, p)
    X[: n // 2] = -X[-(n // 2) :]
    X[n // 2] = 0
    return X


GENERATORS = [
    draw_continuous,
    draw_five_levels,
    draw_near_duplicates,
    draw_far_outliers,
    draw_far_cluster,
    draw_symmetric,
]


def check_scores(X, shape=None):
    given = "identity" if shape is None else shape
    for score, actual in {
        "sign": sp.spatial_signs(X, center="origin", shape=given),
        "signrank": sp.signed_ranks(X, center="origin", shape=given),
        "rank": sp.spatial_ranks(X, shape=given),
        "symmsign": sp.symmetrized_signs(X, shape=given),
    }.items():
        expected = naive.compute_scores(X, score, shape=shape)
        assert_close(actual, expected, 1e-10)
        if shape is None:
            center = {"center": "origin"} if score in ("sign", "signrank") else {}
            matrix = sp.score_covariance(X, score=score, **center)
            assert_close(matrix, naive.average_outer_products(expected), 1e-10)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("p", [1, 2, 5])
def test_scores_match_definitions_at_tile_boundaries(rng, n, p):
    check_scores(draw_continuous(rng, n, p))


@pytest.mark.parametrize("draw_sample", GENERATORS)
@pytest.mark.parametrize(("n", "p"), [(9, 2), (65, 1), (66, 3), (259, 2), (12, 70)])
def test_scores_match_definitions_with_ties_and_outliers(rng, draw_sample, n, p):
    X = draw_sample(rng, n, p)
    check_scores(X)
    check_scores(X, np.eye(p) + 0.6)


@pytest.mark.parametrize("draw_sample", [draw_five_levels, draw_near_duplicates])
def test_signed_ranks_match_definition_when_split_into_tasks(rng, draw_sample):
    n = 523
    p = 30
    assert (
        estimate_pass_seconds(build_score_equation("signrank", n), n, p)
        > SERIAL_SECONDS
    )
    X = draw_sample(rng, n, p)
    assert_close(
        sp.signed_ranks(X, center="origin", shape="identity"),
        naive.compute_scores(X, "signrank"),
        1e-10,
    )


@pytest.mark.parametrize(
    "draw_sample", [draw_five_levels, draw_near_duplicates, draw_far_outliers]
)
def test_ranks_and_kendall_matrix_match_when_split_into_tasks(rng, draw_sample):
    n = 1351
    p = 2
    assert estimate_pass_seconds(build_score_equation("rank", n), n, p) > SERIAL_SECONDS
    X = draw_sample(rng, n, p)
    assert_close(
        sp.spatial_ranks(X, shape="identity"), naive.compute_scores(X, "rank"), 1e-10
    )
    kendall = naive.average_outer_products(naive.compute_scores(X, "symmsign"))
    assert_close(sp.score_covariance(X, score="symmsign"), kendall, 1e-10)


def test_row_and_lagged_sums_match_when_split_into_tasks(rng):
    n = 100_003
    p = 12
    assert estimate_pass_seconds(build_score_equation("sign", n), n, p) > SERIAL_SECONDS
    X = draw_continuous(rng, n, p)
    start = np.eye(p) + 0.5
    X[::1000] = 0
    signs = sp.spatial_signs(X, center="origin", shape=start)
    assert_close(signs, naive.compute_scores(X, "sign", shape=start), 1e-10)
    differences = np.concatenate([X[:-lag] - X[lag:] for lag in (1, 2, 3)])
    options = {"n_lags": 3, "shuffle": False, "init": start, "steps": 1}
    stepped = sp.t_scatter(X, symmetrized=True, **options).scatter
    assert_close(stepped, naive.update_t_scatter(differences, start, 1), 1e-10)


@pytest.mark.parametrize("draw_sample", GENERATORS)
@pytest.mark.parametrize("n", [15, 64, 257])
@pytest.mark.parametrize("score", SCORES)
def test_one_shape_step_matches_definition(rng, draw_sample, n, score):
    X = draw_sample(rng, n, 3)
    start = np.eye(3) + 0.5
    center = {"center": "origin"} if score in ("sign", "signrank") else {}
    stepped = sp.spatial_shape(X, score=score, init=start, steps=1, **center)
    assert_close(stepped.scatter, naive.update_shape(X, score, 0, start), 1e-10)


@pytest.mark.parametrize(
    "draw_sample", [draw_continuous, draw_five_levels, draw_symmetric]
)
@pytest.mark.parametrize("n", [9, 64, 257])
@pytest.mark.parametrize("score", ["sign", "signrank"])
def test_one_location_step_matches_definition(rng, draw_sample, n, score):
    X = draw_sample(rng, n, 2)
    shape = np.eye(2) + 0.5
    points = X if score == "sign" else naive.list_walsh_averages(X)
    for start in (np.zeros(2), X[3], np.array([0.5, 0.25])):
        stepped = sp.spatial_location(X, score=score, shape=shape, init=start, steps=1)
        expected = naive.update_location(points, start, shape)
        np.testing.assert_allclose(stepped.location, expected, atol=1e-10)


@pytest.mark.parametrize("lags", [1, 2, 7, 8, 9, 63, 64, 255, 256, 257, 5000])
@pytest.mark.parametrize(
    ("draw_sample", "n"), [(draw_five_levels, 65), (draw_near_duplicates, 300)]
)
def test_one_step_over_lagged_pairs_matches_definition(rng, lags, draw_sample, n):
    X = draw_sample(rng, n, 3)
    start = np.eye(3) + 0.5
    differences = naive.list_differences(X, lags)
    options = {"n_lags": lags, "shuffle": False, "init": start, "steps": 1}
    for fit, expected in [
        (
            sp.spatial_shape(X, score="symmsign", **options),
            naive.update_shape(X, "symmsign", 0, start, lags),
        ),
        (
            sp.huber_scatter(X, symmetrized=True, **options),
            naive.update_huber_scatter(differences, start, spread=2),
        ),
        (
            sp.t_scatter(X, df=2, symmetrized=True, **options),
            naive.update_t_scatter(differences, start, 2),
        ),
        (
            sp.symmetrized_scatter(X, lambda t: 5 / (2 + t), **options),
            naive.update_t_scatter(differences, start, 2),
        ),
    ]:
        assert_close(fit.scatter, expected, 1e-10)


@pytest.mark.parametrize("draw_sample", GENERATORS)
@pytest.mark.parametrize(("n", "p"), [(3, 2), (10, 2), (64, 3), (12, 70)])
def test_spatial_median_has_zero_subgradient(rng, draw_sample, n, p):
    if draw_sample is draw_far_outliers:
        n += 4
    X = draw_sample(rng, n, p)
    median = sp.spatial_location(X, shape="identity").location
    assert naive.compute_subgradient_norm(X, median, np.eye(p)) < 1e-5


@pytest.mark.parametrize("ratio", [1e3, 1e4, 1e5])
def test_median_of_elongated_quadrilateral_is_intersection_of_diagonals(rng, ratio):
    for _ in range(20):
        a, b, c, d = np.sort(rng.standard_normal(4)) * ratio
        up, down = rng.uniform(0.5, 2, 2)
        X = np.array([[a, 0], [b, up], [c, -down], [d, 0]])
        median = sp.spatial_location(X, shape="identity").location
        error = abs(median[0] - (b * down + c * up) / (up + down)) / ratio
        assert error < 1e-14 * ratio**2  # rounding, over the objective's curvature


def test_spatial_median_of_more_columns_than_a_chunk_holds(rng):
    X = rng.standard_normal((40, 20_000))
    median = sp.spatial_location(X, shape="identity").location
    assert np.linalg.norm(naive.compute_signs(X - median).mean(axis=0)) < 1e-8


def test_spatial_median_converges_when_objective_is_nearly_flat():
    X = np.random.default_rng(73).standard_normal((12, 2)) * [1, 1e4]
    fit = sp.spatial_location(X, shape="identity")
    assert fit.converged
    assert naive.compute_subgradient_norm(X, fit.location, np.eye(2)) < 1e-8


@pytest.mark.parametrize(
    "draw_sample", [draw_continuous, draw_five_levels, draw_far_outliers]
)
@pytest.mark.parametrize("n", [5, 8, 361, 362, 363, 700])
def test_one_column_matches_univariate_estimators(rng, draw_sample, n):
    x = draw_sample(rng, n, 1)
    assert sp.spatial_location(x).location == np.median(x)
    hodges_lehmann = sp.spatial_location(x, score="signrank").location
    assert hodges_lehmann == np.median(naive.list_walsh_averages(x))
    ranks = (2 * stats.rankdata(x, axis=0) - n - 1) / n
    assert_close(sp.spatial_ranks(x), ranks, 1e-14)


def compute_sums(X, equation, counts=None, stop=None, accumulate=accumulate_sums):
    n, p = X.shape
    row_weights = (
        np.zeros((1, 0)) if counts is None else to_padded_columns(counts[:, None])
    )
    sums = allocate_sums(equation, n, p, with_scatter=True, with_scores=True)
    whitening = Whitening(np.zeros((2, p)), np.tril(np.eye(p) + 0.3))
    accumulate(
        KernelData(to_padded_columns(X), row_weights, n),
        equation,
        whitening,
        sums,
        0,
        stop or n,
    )
    return sums


@pytest.mark.parametrize(
    "draw_sample", [draw_continuous, draw_five_levels, draw_symmetric]
)
@pytest.mark.parametrize("score", [*SCORES, "walsh"])
def test_row_weights_are_equivalent_to_repeated_rows(rng, draw_sample, score):
    X = draw_sample(rng, 70, 2)
    counts = rng.integers(1, 4, 70)
    equation = build_score_equation(score, counts.sum(), fit_location=True)
    if score == "symmsign":
        equation = apply_t_weights(equation, 2, 3)
    merged = compute_sums(X, equation, counts)
    repeated = compute_sums(X.repeat(counts, 0), equation)
    if score in ("sign", "symmsign"):
        for part in np.s_[:2, :2], np.s_[2, 2]:
            assert_close(merged.scatter[part], repeated.scatter[part], 1e-12)
    if score in ("sign", "signrank", "walsh"):
        assert_close(merged.location, repeated.location, 1e-12)
        assert merged.nearest["multiplicity"] == repeated.nearest["multiplicity"]
    if score in ("sign", "rank", "signrank"):
        scores = merged.scores[:, :70].repeat(counts, 1)
        assert_close(scores, repeated.scores[:, : counts.sum()], 1e-12)


@pytest.mark.parametrize("draw_sample", [draw_five_levels, draw_near_duplicates])
@pytest.mark.parametrize("score", ["symmsign", "signrank"])
def test_numpy_pass_gives_the_same_sums_with_either_tile(rng, draw_sample, score):
    """A long job with an empty cache runs compiled tiles within the NumPy pass."""
    X = draw_sample(rng, 270, 3)
    counts = rng.uniform(1, 3, 270)
    equation = build_score_equation(score, 270, fit_location=score == "signrank")
    expected = compute_sums(X, equation, counts)
    with np.errstate(all="ignore"):
        actual = compute_sums(
            X, equation, counts, accumulate=definitions.accumulate_sums
        )
    if score == "symmsign":
        assert_close(actual.scatter[:3, :3], expected.scatter[:3, :3], 1e-11)
    else:
        assert_close(actual.scores, expected.scores, 1e-11)
        assert_close(actual.location, expected.location, 1e-11)
        assert actual.nearest["multiplicity"] == pytest.approx(
            expected.nearest["multiplicity"]
        )


def test_appending_the_first_rows_gives_a_cyclic_band(rng):
    X = draw_continuous(rng, 21, 2)
    lags = 4
    equation = build_score_equation("signrank", 25, n_lags=lags)._replace(
        self_pair_weight=0.25
    )
    sums = compute_sums(np.vstack([X, X[:lags]]), equation, stop=21)
    sums.scores[:, :lags] += sums.scores[:, 21:25]
    Z = X @ np.linalg.inv(np.tril(np.eye(2) + 0.3)).T
    partners = [np.roll(Z, lag, 0) for lag in range(-lags, lags + 1) if lag]
    expected = sum(
        naive.compute_signs(Z - W) + naive.compute_signs(Z + W) for W in partners
    )
    assert_close(sums.scores[:, :21].T, expected + naive.compute_signs(Z) / 4, 1e-12)
