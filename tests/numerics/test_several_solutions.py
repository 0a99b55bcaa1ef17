"""In small samples the joint equations can have more than one solution."""

import re
import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spatialnp_py as sp
from spatialnp_py._errors import RankDeficientError
from tests import naive
from tests.naive import assert_close, normalize_determinant


def test_choice_among_solutions_is_affine_equivariant():
    rng = np.random.default_rng(0)
    on_row_count = 0
    for _ in range(600):  # about one in a hundred has two solutions
        X = rng.standard_t(3, size=(8, 2))
        A = rng.standard_normal((2, 2))
        location = sp.spatial_location(X).location
        transformed = sp.spatial_location(X @ A).location
        assert_allclose(transformed @ np.linalg.inv(A), location, atol=1e-5)
        on_row_count += (location == X).all(axis=1).any()
    assert on_row_count > 50


def try_fit(estimator, X):
    try:
        return estimator(X)
    except sp.NoSolutionError:
        return None


# Each of these once gave another answer, or none, with its rows or columns reordered.
TIED_SAMPLES = [
    "00 -20 0-1 0-1 00 -10 1-1 10 11 02 01 0-1 0-1 -1-1 -11",
    "01 10 00 00 01 11 01 10 10 00",
    "00 -10 06 00 -70 01",
    "0-1 01 21 10 00 00 10 11 11 00",
    "010 10-1 1-12 10-1 010 111 0-1-2 01-1",
    "00-2 030 044 10-1 000 0-22",
    "000-2 0202 2-100 -2-100 -10-20 -1000",
    "0011 0101 0000 1100 0111 0011 1111 1100 1111 0000 1000 1101 1110 1110 1110",
]
ESTIMATORS = [
    sp.spatial_shape,
    sp.t_scatter,
    partial(sp.spatial_shape, center="origin"),
    partial(sp.spatial_shape, score="symmsign"),
    partial(sp.spatial_shape, score="signrank"),
]


@pytest.mark.parametrize("digits", TIED_SAMPLES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_tied_fits_are_equivariant_to_order_and_scale(rng, digits, estimator):
    X = np.array([re.findall(r"-?\d", row) for row in digits.split()], float)
    p = X.shape[1]
    fit = try_fit(estimator, X)
    for _ in range(5):
        A = np.diag(np.exp(2 * rng.standard_normal(p)))[rng.permutation(p)]
        transformed = try_fit(estimator, rng.permutation(X) @ A)
        assert (transformed is None) == (fit is None)
        if fit is not None:
            inverse = np.linalg.inv(A)
            scatter = inverse.T @ transformed.scatter @ inverse
            assert np.linalg.cond(scatter) < 1e6
            assert_close(
                normalize_determinant(scatter), normalize_determinant(fit.scatter), 1e-5
            )
            if fit.location is not None:
                assert_allclose(transformed.location @ inverse, fit.location, atol=1e-5)


@pytest.mark.usefixtures("either_mode")
def test_pvalue_of_five_level_data_is_invariant_to_column_order():
    A = np.array([[5, 5, 4, 4, 5, 5, 3, 2, 5, 5], [5, 5, 5, 3, 5, 5, 4, 4, 5, 5]]).T
    B = np.array([[4, 3, 4, 5, 3, 4, 4, 5, 4, 4], [4, 4, 5, 4, 4, 3, 5, 4, 5, 3]]).T
    with warnings.catch_warnings(action="ignore"):
        tests = [sp.location_test(A[:, ::k], B[:, ::k], rng=0) for k in (1, -1)]
    assert tests[0].statistic == pytest.approx(tests[1].statistic, rel=1e-6)
    assert tests[0].pvalue == pytest.approx(tests[1].pvalue, rel=1e-6)


@pytest.mark.usefixtures("either_mode")
def test_zero_rows_have_signed_ranks_of_exactly_zero():
    D = np.array([[0, 0]] * 6 + [[4, 0], [1, 4], [0, 3], [0, 4], [0, 5], [2, 0]])
    assert not sp.signed_ranks(D, center="origin")[:6].any()
    forward, backward = (sp.location_test(D[::k], score="rank") for k in (1, -1))
    assert forward.pvalue == backward.pvalue == 2 / 64


def test_t_scatter_of_binary_columns_raises_no_solution_error(rng):
    for _ in range(20):
        X = 1.0 * (rng.standard_normal((60, 4)) + 2 * rng.standard_normal((60, 1)) > 0)
        with pytest.raises(sp.NoSolutionError):
            sp.t_scatter(X)


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("n", [2, 6, 40, 41, 200])
def test_spatial_median_of_collinear_rows_is_the_univariate_median(rng, n):
    X = rng.standard_normal((n, 1)) * [1, -2, 0] + [0, 1, 5]
    median = sp.spatial_location(X, shape="identity").location
    assert_allclose(median, np.median(X, axis=0), atol=1e-12)


def test_identical_rows_have_a_median_but_no_shape():
    X = np.tile([1.5, -2.0], (5, 1))
    assert (sp.spatial_location(X, shape="identity").location == X[0]).all()
    with pytest.raises(
        RankDeficientError, match=r'All rows of X are equal.*shape="identity"'
    ):
        sp.spatial_shape(X)


@pytest.mark.parametrize("outlier_scale", [1e4, 1e7])
def test_rank_shape_converges_with_an_outlier_among_few_tied_rows(rng, outlier_scale):
    X = (1.5 * rng.standard_normal((15, 10))).round()
    X[0] *= outlier_scale
    fit = sp.spatial_shape(X, score="rank")
    root = np.linalg.cholesky(fit.scatter)
    ranks = naive.compute_scores(np.linalg.solve(root, X.T).T, "rank")
    assert_close(
        normalize_determinant(naive.average_outer_products(ranks)), np.eye(10), 1e-2
    )
