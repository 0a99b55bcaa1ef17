import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import PCA

import spatialnp_py as snp
from spatialnp_py import SphericalPCA, simulate
from spatialnp_py.simulate import axis_angle

SCORES = ["symmsign", "sign", "rank", "signrank", "spearman"]
parametrize_scores = pytest.mark.parametrize("score", SCORES)


def draw_rows(n, p):
    rng = np.random.default_rng([n, p])
    return rng.standard_t(3, (n, p)) + 3 * rng.normal(size=(n, 1)) + 5


@parametrize_scores
@pytest.mark.parametrize("center", ["spatial_median", "mean", "median", "vector"])
@pytest.mark.parametrize("size", [(30, 4), (9, 25)])
def test_outer_pca_decomposes_the_score_covariance(score, center, size):
    X = draw_rows(*size)
    X[3] = X[7]
    location = {
        "spatial_median": snp.spatial_location(X, shape="identity").location,
        "mean": X.mean(axis=0),
        "median": np.median(X, axis=0),
        "vector": X[3],
    }[center]
    center_argument = {"center": location} if score in ("sign", "signrank") else {}
    matrix = snp.score_covariance(X, score=score, **center_argument)
    values, vectors = np.linalg.eigh(matrix)

    center = location if center == "vector" else center
    pca = SphericalPCA(3, score_type=score, center=center).fit(X)

    assert_allclose(pca.location_, location, atol=1e-6)
    assert axis_angle(pca.components_, vectors.T[:-4:-1]).max() < 1e-4
    assert_allclose(pca.raw_variance_ratio_, values[:-4:-1] / values.sum(), rtol=1e-6)


@pytest.mark.parametrize("score", SCORES[:4])
def test_inner_decomposes_the_shape(score):
    X = draw_rows(50, 3)
    values, vectors = np.linalg.eigh(snp.spatial_shape(X, score=score).scatter)
    pca = SphericalPCA(score_type=score, standardize="inner").fit(X)
    assert axis_angle(pca.components_, vectors.T[::-1]).max() < 1e-5
    assert_allclose(pca.explained_variance_ratio_, values[::-1] / values.sum(), 1e-6)


@pytest.mark.parametrize("size", [(40, 4), (8, 20)])
def test_the_identity_score_is_scikit_learns_pca(size):
    X = draw_rows(*size)
    actual = SphericalPCA(
        3, score_type="identity", center="mean", noise_reduction=False
    )
    expected = PCA(3)
    assert_allclose(actual.fit_transform(X), expected.fit_transform(X), atol=1e-9)
    assert_allclose(actual.explained_variance_, expected.explained_variance_)


@parametrize_scores
def test_explained_variance_estimates_the_covariances(score):
    variances = np.array([16, 2, 1, 0.5, 0.5])
    X = np.random.default_rng(0).standard_normal((4000, 5)) * np.sqrt(variances)
    pca = SphericalPCA(score_type=score).fit(X)
    assert_allclose(pca.explained_variance_ratio_, variances / 20, atol=0.015)
    assert_allclose(pca.explained_variance_, variances, rtol=0.12)
    assert pca.raw_variance_ratio_[0] < 0.62


@pytest.mark.parametrize("score", ["symmsign", "rank", "spearman", "identity"])
@pytest.mark.parametrize("size", [(30, 3), (8, 20)])
def test_variances_from_differences_ignore_the_centre(score, size):
    X = draw_rows(*size) + 100
    default, off_center = (
        SphericalPCA(2, score_type=score, center=center).fit(X).explained_variance_
        for center in ("spatial_median", "origin")
    )
    assert_allclose(off_center, default, rtol=1e-6)


def test_noise_reduction_removes_the_bias_of_wide_data():
    rng = np.random.default_rng(0)
    deviations = np.sqrt(np.r_[50, np.ones(450)])
    samples = rng.standard_normal((60, 20, 451)) * deviations
    default, uncorrected = (
        np.mean([pca.fit(X).explained_variance_ratio_[0] for X in samples])
        for pca in (SphericalPCA(1), SphericalPCA(1, noise_reduction=False))
    )
    assert default == pytest.approx(0.1, abs=0.012)
    assert uncorrected > 0.13


def test_fraction_keeps_the_fewest_components_that_attain_it():
    X = simulate.normal(500, 8, rng=0)
    cumulative_ratios = SphericalPCA().fit(X).explained_variance_ratio_.cumsum()
    for fraction in (0.2, 0.8, 0.95):
        component_count = SphericalPCA(fraction).fit(X).n_components_
        assert component_count == np.sum(cumulative_ratios < fraction) + 1


def test_a_fraction_beyond_the_denoised_total_keeps_all_the_signal():
    pca = SphericalPCA(0.999).fit(draw_rows(10, 200))
    assert pca.n_components_ == 8
    assert pca.explained_variance_ratio_.min() > 0


@parametrize_scores
@pytest.mark.parametrize("size", [(40, 3), (12, 60)])
def test_fit_does_not_depend_on_the_distance_of_an_outlier(score, size):
    X = draw_rows(*size)
    near, far = (
        SphericalPCA(2, score_type=score).fit(np.vstack([X, factor * X[:1]]))
        for factor in (1e9, 1e200)
    )
    assert_allclose(far.components_, near.components_, atol=1e-6)
    assert_allclose(far.explained_variance_, near.explained_variance_, rtol=1e-6)


@parametrize_scores
@pytest.mark.parametrize("size", [(30, 3), (8, 20)])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_fit_is_equivariant_under_similarity_transformations(score, size, unit):
    X = draw_rows(*size)
    Q = stats.ortho_group.rvs(size[1], random_state=0)
    before = SphericalPCA(2, score_type=score).fit(X)
    after = SphericalPCA(2, score_type=score).fit(unit * (X[::-1] @ Q + 100))
    assert axis_angle(after.components_, before.components_ @ Q).max() < 1e-4
    assert_allclose(
        after.explained_variance_ / unit**2, before.explained_variance_, 1e-6
    )


@pytest.mark.parametrize(
    "model",
    [SphericalPCA(), SphericalPCA(score_type="rank"), snp.PairwiseDifferencePCA()],
    ids=repr,
)
def test_wide_fit_uses_under_four_times_the_input_memory(model):
    X = draw_rows(30, 20_000)
    model.fit(X[:, :50])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_components": 4}, draw_rows(9, 3), "at most 3 components"),
        ({"n_components": 1.0}, draw_rows(9, 3), "strictly between 0 and 1"),
        ({"score_type": "kendall"}, draw_rows(9, 3), "Did you mean 'symmsign'"),
        ({"center": [1, 2]}, draw_rows(9, 3), "center has length 2"),
        ({"standardize": "inner"}, draw_rows(3, 9), "more rows than columns"),
        (
            {"standardize": "inner", "score_type": "spearman"},
            draw_rows(9, 3),
            "no inner",
        ),
        ({"noise_reduction": "yes"}, draw_rows(9, 3), "noise_reduction"),
        ({}, np.full((5, 2), 0.1), "All rows of X are equal"),
        ({"score_type": "sign", "center": "mean"}, np.full((3, 2), 0.1), "are equal"),
        ({"standardize": "inner"}, np.ones((4, 1)), "are equal"),
        ({}, np.full((3, 8), 0.1), "All rows of X are equal"),
        ({}, draw_rows(9, 3) * 1e200, "units"),
    ],
)
def test_invalid_input_raises_value_error(options, X, message):
    with pytest.raises(ValueError, match=message):
        SphericalPCA(**options).fit(X)


@pytest.mark.parametrize("size", [(200, 4), (12, 50)])
def test_whitened_scores_have_unit_variance_and_can_be_inverted(size):
    X = np.random.default_rng(0).standard_normal(size) * np.linspace(5, 1, size[1])
    pca = SphericalPCA(score_type="identity", center="mean", whiten=True)
    scores = pca.fit_transform(X)
    rank = min(size[0] - 1, size[1])
    expected = np.diag(1.0 * (np.arange(min(size)) < rank))
    assert_allclose(np.cov(scores.T), expected, atol=1e-9)
    assert_allclose(pca.inverse_transform(scores), X, atol=1e-9)


def test_whitening_resists_outliers():
    X = np.random.default_rng(0).standard_normal((500, 3)) * [5, 2, 1]
    X[:5] = 1e6
    scores = SphericalPCA(whiten=True).fit_transform(X)
    assert_allclose(scores[5:].std(axis=0), 1, atol=0.12)
