"""Properties that hold for any data, including those on which R fails."""

from functools import partial

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import spatialnp_py as sp
from tests import naive
from tests.naive import assert_close

fast_settings = settings(
    max_examples=20, derandomize=True, deadline=None, database=None
)
seeds = st.integers(0, 2**32 - 1)

SHAPES = {
    score: partial(sp.spatial_shape, score=score)
    for score in ("sign", "symmsign", "rank", "signrank")
}
SCATTERS = {
    "huber": sp.huber_scatter,
    "t": sp.t_scatter,
    "symmetrized huber": partial(sp.huber_scatter, symmetrized=True),
    "symmetrized t": partial(sp.t_scatter, symmetrized=True),
}
INNER = SHAPES | SCATTERS
SCORES = {
    "sign": sp.spatial_signs,
    "symmsign": sp.symmetrized_signs,
    "rank": sp.spatial_ranks,
    "signrank": sp.signed_ranks,
}


@st.composite
def draw_sample(draw):
    """Return heavy-tailed rows, some repeated, and their random generator."""
    rng = np.random.default_rng(draw(seeds))
    n = draw(st.integers(30, 90))
    p = draw(st.integers(2, 5))
    X = rng.standard_t(draw(st.sampled_from([1, 3, 30])), (n, p))
    duplicate_count = draw(st.integers(0, 3))
    X[:duplicate_count] = X[n - duplicate_count :]
    return X, rng


def draw_rotation(rng, p):
    return np.linalg.qr(rng.standard_normal((p, p)))[0]


def draw_mixing_matrix(rng, p):
    return draw_rotation(rng, p) * np.geomspace(0.01, 10, p) @ draw_rotation(rng, p)


def assert_equivariant(name, X, A, b, tolerance=1e-6):
    before = INNER[name](X)
    after = INNER[name](X @ A + b)
    inverse = np.linalg.inv(A)
    actual = inverse.T @ after.scatter @ inverse
    expected = before.scatter
    if name in SHAPES:
        actual = actual / actual.trace()
        expected = expected / expected.trace()
    assert_close(actual, expected, tolerance)
    if before.location is not None:
        transformed = (after.location - b) @ inverse
        np.testing.assert_allclose(transformed, before.location, atol=tolerance)


def assert_solves(name, X, fit, tolerance=1e-6):
    """Assert that the scatter is a fixed point of the reference update."""
    scatter = fit.scatter
    p = X.shape[1]
    rows = naive.list_differences(X) if fit.location is None else X - fit.location
    if name in SHAPES:
        # Rounding must not give a sign to an average that lies at the centre.
        centered = X if fit.location is None else np.round(rows * 2**36) / 2**36
        updated = naive.update_shape(centered, name, 0, scatter)
    elif name.endswith("huber"):
        updated = naive.update_huber_scatter(
            rows, scatter, spread=1 + (fit.location is None)
        )
    else:
        updated = naive.update_t_scatter(rows, scatter, 1)
    root = naive.compute_inverse_sqrt(scatter)
    assert_close(root @ updated @ root, np.eye(p), tolerance)


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(draw_sample())
def test_inner_estimates_are_affine_equivariant(name, sample):
    X, rng = sample
    p = X.shape[1]
    assert_equivariant(name, X, draw_mixing_matrix(rng, p), rng.normal(0, 100, p))


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(draw_sample(), st.integers(-100, 100), st.integers(0, 40))
def test_estimates_are_scale_equivariant(name, sample, exponent, spread):
    X, rng = sample
    exponents = np.clip(exponent + rng.uniform(-spread, spread, X.shape[1]), -100, 100)
    assert_equivariant(name, X, np.diag(10.0**exponents), 0)


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(draw_sample(), st.sampled_from([1e3, -1e6, 1e9]))
def test_estimates_are_translation_equivariant(name, sample, offset):
    X = sample[0] + offset - offset  # round to the precision at the offset
    assert_equivariant(name, X, np.eye(X.shape[1]), offset)


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(draw_sample())
def test_estimates_are_invariant_to_row_order(name, sample):
    X, rng = sample
    assert_close(INNER[name](rng.permutation(X)).scatter, INNER[name](X).scatter)


@pytest.mark.parametrize("score", SCORES)
@fast_settings
@given(draw_sample(), st.sampled_from([1e-100, 1, 1e100]))
def test_outer_scores_are_orthogonally_equivariant(score, sample, unit):
    X, rng = sample
    Q = draw_rotation(rng, X.shape[1])
    order = rng.permutation(len(X))
    transformed = (
        unit * (X[:, :, None] * Q).sum(axis=1) + 3 * unit
    )  # equal rows stay equal
    before = SCORES[score](X, shape="identity")
    after = SCORES[score](transformed, shape="identity")
    assert_close(after, before @ Q, 1e-5)
    if before.center is not None:
        np.testing.assert_allclose(
            after.center / unit - 3, before.center @ Q, atol=1e-6
        )
    matrix = sp.score_covariance(X, score=score)
    assert_close(sp.score_covariance(transformed[order], score=score), Q.T @ matrix @ Q)


@pytest.mark.parametrize("score", SCORES)
@fast_settings
@given(draw_sample())
def test_inner_scores_are_spherical_and_use_the_symmetric_root(score, sample):
    X = sample[0]
    p = sample[0].shape[1]
    scores = SCORES[score](X)
    covariance = naive.average_outer_products(np.asarray(scores))
    assert_close(covariance / covariance.trace() * p, np.eye(p))
    rows = X if scores.center is None else np.round((X - scores.center) * 2**40) / 2**40
    assert_close(scores, naive.compute_scores(rows, score, 0, scores.scatter), 1e-5)


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(draw_sample())
def test_scatters_solve_their_equations(name, sample):
    assert_solves(name, sample[0], INNER[name](sample[0]))


@fast_settings
@given(draw_sample())
def test_locations_solve_their_equations(sample):
    X = sample[0]
    p = sample[0].shape[1]
    for score, points in [("sign", X), ("signrank", naive.list_walsh_averages(X))]:
        fit = sp.spatial_location(X, score=score, shape=np.eye(p) + 1)
        assert naive.compute_subgradient_norm(points, fit.location, fit.scatter) < 1e-7
    fit = sp.t_scatter(X)
    weights = 1 / (1 + naive.compute_squared_distances(X - fit.location, fit.scatter))
    np.testing.assert_allclose(np.average(X, 0, weights), fit.location, atol=1e-6)
    fit = sp.huber_scatter(X)
    squared = naive.compute_squared_distances(X - fit.location, fit.scatter)
    weights = np.sqrt(naive.compute_huber_weights(squared, p, 0.9)[0])
    np.testing.assert_allclose(np.average(X, 0, weights), fit.location, atol=1e-6)


@pytest.mark.parametrize("score", ["sign", "signrank", "identity"])
@pytest.mark.parametrize("shape", ["estimate", "identity"])
@fast_settings
@given(draw_sample(), st.sampled_from([1, 5]), st.sampled_from([None, 0, 2]))
def test_weights_equal_repeated_rows(score, shape, sample, columns, steps):
    X = sample[0][:, :columns]
    rng = sample[1]
    counts = rng.integers(0, 4, len(X))
    estimate = partial(sp.spatial_location, score=score, shape=shape, steps=steps)
    weighted = estimate(X, weights=counts)
    repeated = estimate(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.location, repeated.location, atol=1e-6)
    assert_close(weighted.scatter, repeated.scatter)


@pytest.mark.parametrize(("score", "outlier_count"), [("sign", 48), ("signrank", 28)])
@fast_settings
@given(seeds, st.sampled_from([1e6, 1e12, 1e100]))
def test_locations_resist_outliers_up_to_their_breakdown(
    score, outlier_count, seed, distance
):
    X = np.random.default_rng(seed).standard_normal((100, 3))
    X[:outlier_count] += distance
    fit = sp.spatial_location(X, score=score, shape="identity")
    assert np.abs(fit.location).max() < 10


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(seeds, st.sampled_from([1e6, 1e12, 1e100]))
def test_scatters_stay_bounded_with_three_extreme_outliers(name, seed, distance):
    X = np.random.default_rng(seed).standard_normal((100, 3))
    X[:3] += distance
    eigenvalues = np.linalg.eigvalsh(INNER[name](X).scatter)
    assert 0.1 < eigenvalues.min() <= eigenvalues.max() < 20


small_tied_samples = arrays(
    float,
    st.tuples(st.integers(1, 12), st.integers(1, 3)),
    elements=st.integers(-2, 2).map(float),
    fill=st.nothing(),
)


@pytest.mark.parametrize("name", INNER)
@settings(fast_settings, max_examples=100)
@given(small_tied_samples)
@example(np.array([[0.0, 0], [1, 0], [0, 1]]))
@example(np.array([[0.0, 2], [-1, 0], [-1, 1], [1, 2], [-1, 2], [-1, 2]]))
def test_small_tied_samples_converge_or_raise_a_data_error(name, X):
    try:
        fit = INNER[name](X)
        message = ""
    except ValueError as error:
        fit = None
        message = str(error)
    if fit is None:
        causes = "more rows than columns", "constant", "collinear", "subspace"
        assert any(cause in message for cause in causes)
    elif X.shape[1] > 1 or name in SCATTERS:
        assert fit.converged
        assert_solves(name, X, fit, 1e-5)


@settings(fast_settings, max_examples=100)
@given(small_tied_samples)
def test_small_tied_samples_always_have_a_spatial_median(X):
    for score, points in [("sign", X), ("signrank", naive.list_walsh_averages(X))]:
        fit = sp.spatial_location(X, score=score, shape="identity")
        assert naive.compute_subgradient_norm(points, fit.location, fit.scatter) < 1e-6


@pytest.mark.parametrize("name", INNER)
@fast_settings
@given(draw_sample(), st.integers(2, 16))
def test_nearly_collinear_samples_are_equivariant_or_raise(name, sample, digits):
    X = sample[0][:, :2]
    A = np.array([[1, 1], [0, 10.0**-digits]])
    try:
        scatter = INNER[name](X @ A).scatter
        message = ""
    except ValueError as error:
        scatter = None
        message = str(error)
    if scatter is None:
        assert digits > 5
        assert "collinear" in message
    else:
        expected = A.T @ INNER[name](X).scatter @ A
        assert_close(scatter, expected * 10.0 ** (digits * (name in SHAPES)), 1e-4)


@pytest.mark.parametrize("name", INNER)
@pytest.mark.parametrize("units", [[1e-12] * 3, [1e12] * 3, [1e-6, 1, 1e6]])
def test_the_starting_matrix_does_not_change_the_solution(X, name, units):
    started = INNER[name](X * units, init=np.eye(3))
    default = INNER[name](X * units)
    scale = np.outer(units, units)
    assert_close(started.scatter / scale, default.scatter / scale)


@pytest.mark.parametrize("score", ["sign", "signrank"])
@pytest.mark.parametrize("shape", ["estimate", "identity"])
@pytest.mark.parametrize("distance", [1e3, 1e12, 1e30])
def test_the_starting_centre_does_not_change_the_solution(X, score, shape, distance):
    estimate = partial(sp.spatial_location, X, score=score, shape=shape)
    assert_close(estimate(init=[distance, 0, 0]).location, estimate().location)
