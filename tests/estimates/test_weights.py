"""Frequency weights equal repeating rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import spatialnp_py as snp

SCORES = ["sign", "symmsign", "rank", "signrank", "identity"]
PDC_KINDS = ["pdc", "spdc", "lspdc", "maxpdc", "rpdc"]
FUNCTIONS = [
    *(partial(snp.spatial_shape, score=score) for score in SCORES),
    *(partial(snp.spatial_location, score=score) for score in SCORES[::2]),
    *(partial(snp.score_covariance, score=score) for score in [*SCORES, "spearman"]),
    *(partial(snp.pdc_covariance, kind=kind) for kind in PDC_KINDS),
    partial(snp.spatial_shape, score="symmsign", steps=2),
    partial(snp.spatial_location, score="rank", shape="identity"),
    partial(snp.huber_scatter),
    partial(snp.huber_scatter, steps=2),
    partial(snp.huber_scatter, symmetrized=True),
    partial(snp.t_scatter, df=3),
    partial(snp.t_scatter, symmetrized=True),
    partial(snp.symmetrized_scatter, weight=lambda t: 6 / (3 + t)),
    partial(snp.regularized_tyler),
]
MODELS = [
    *(snp.SphericalPCA(score_type=score) for score in [*SCORES, "spearman"]),
    *(snp.PairwiseDifferencePCA(3, kind=kind) for kind in PDC_KINDS),
    snp.SphericalPCA(3, center="mean", whiten=True),
    snp.SphericalPCA(0.8, score_type="sign", center="median"),
    snp.SpatialCovariance(score_type="regularized"),
]
TALL_MODELS = [
    *(
        snp.SpatialCovariance(score_type=score)
        for score in [*SCORES, "huber", "symmt", "cov4", "lspdc"]
    ),
    snp.SpatialCovariance(standardize="outer"),
    snp.SphericalPCA(standardize="inner"),
    snp.SphericalPCA("test"),
]


def draw_weighted_rows(n, p):
    rng = np.random.default_rng([n, p])
    return rng.standard_t(4, (n, p)) * np.linspace(3, 1, p), rng.integers(0, 5, n)


def describe_function(function):
    return f"{function.func.__name__}-{'-'.join(map(str, function.keywords))}"


def assert_estimates_equal(actual, expected):
    if isinstance(expected, snp.Estimate):
        if expected.location is not None:
            assert_allclose(actual.location, expected.location, atol=1e-6)
        actual = actual.scatter
        expected = expected.scatter
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def assert_weights_equal_repetition(model, X, weights):
    actual = clone(model).fit(X, sample_weight=weights)
    expected = clone(model).fit(X.repeat(weights, axis=0))
    assert_allclose(actual.location_, expected.location_, atol=1e-6)
    if hasattr(model, "transform"):
        assert_allclose(actual.transform(X), expected.transform(X), atol=1e-5)
        assert_allclose(
            actual.explained_variance_, expected.explained_variance_, 1e-6, 1e-9
        )
    else:
        assert_allclose(actual.correlation_, expected.correlation_, atol=1e-5)
        assert_allclose(
            actual.covariance_.diagonal(), expected.covariance_.diagonal(), rtol=1e-5
        )


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("function", FUNCTIONS, ids=describe_function)
def test_function_weights_equal_repeated_rows(function, p):
    X, weights = draw_weighted_rows(30, p)
    assert_estimates_equal(
        function(X, weights=weights), function(X.repeat(weights, axis=0))
    )


@pytest.mark.parametrize("seed", range(10))
def test_weighted_hodges_lehmann_of_tied_values_equals_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 12, 7) / 10
    weights = rng.integers(1, 4, 7)
    for function in (snp.spatial_location, snp.score_covariance):
        assert_estimates_equal(
            function(x, score="signrank", weights=weights),
            function(x.repeat(weights), score="signrank"),
        )


@pytest.mark.parametrize("size", [(30, 3), (9, 40), (12, 15)], ids=str)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_model_weights_equal_repeated_rows(model, size):
    assert_weights_equal_repetition(model, *draw_weighted_rows(*size))


@pytest.mark.parametrize("model", TALL_MODELS, ids=repr)
def test_inner_model_weights_equal_repeated_rows(model):
    assert_weights_equal_repetition(model, *draw_weighted_rows(30, 3))


def test_wide_weighted_lspdc_decomposes_the_matrix_of_repeated_rows():
    X, weights = draw_weighted_rows(9, 40)
    matrix = snp.pdc_covariance(X.repeat(weights, axis=0), kind="lspdc")
    model = snp.PairwiseDifferencePCA(3, kind="lspdc").fit(X, sample_weight=weights)
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(matrix)[:-4:-1])


@pytest.mark.filterwarnings("ignore:No solution exists", "ignore:X spans")
@pytest.mark.parametrize("defect", ["missing", "binary", "collinear"])
def test_weights_equal_repeated_rows_for_irregular_data(defect):
    X, weights = draw_weighted_rows(60, 3)
    if defect == "missing":
        X[np.arange(15), np.arange(15) % 3] = np.nan
    else:
        X[:, 2] = np.arange(60) < 6 if defect == "binary" else X[:, 0] - X[:, 1]
    model = snp.SpatialCovariance(nan_policy="marginalize")
    assert_weights_equal_repetition(model, X, weights)
    function = partial(snp.spatial_location, nan_policy="marginalize")
    assert_estimates_equal(
        function(X, weights=weights), function(X.repeat(weights, axis=0))
    )


def test_huge_counts_need_no_repeated_rows():
    X, weights = draw_weighted_rows(30, 3)
    expected = snp.spatial_shape(X, score="symmsign", weights=weights)
    actual = snp.spatial_shape(X, score="symmsign", weights=weights * 10**12)
    assert_estimates_equal(actual, expected)
    location = snp.spatial_location(X, score="rank", weights=weights * 10**12).location
    assert np.isfinite(location).all()
    assert snp.SphericalPCA().fit(X, sample_weight=weights * 10**12).n_components_ == 3


def test_normalized_weights_are_accepted_only_where_their_scale_has_no_effect():
    X, weights = draw_weighted_rows(30, 3)
    fractions = weights / weights.sum()
    for function in (snp.spatial_location, snp.spatial_shape, snp.t_scatter):
        assert_estimates_equal(
            function(X, weights=fractions), function(X, weights=weights)
        )
    with pytest.raises(ValueError, match="weights sum to 1,"):
        snp.score_covariance(X, score="rank", weights=fractions)
    with pytest.raises(ValueError, match="weights sum to 1,"):
        snp.SphericalPCA().fit(X, sample_weight=fractions)


def test_sample_weight_is_matched_by_position():
    X, weights = draw_weighted_rows(30, 3)
    model = snp.SpatialCovariance()
    reversed_labels = pd.Series(weights, np.arange(30)[::-1])
    assert_allclose(
        clone(model).fit(pd.DataFrame(X), sample_weight=reversed_labels).covariance_,
        clone(model).fit(X, sample_weight=weights).covariance_,
    )
