import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from spatialnp_py import PairwiseDifferencePCA, denoise_eigenvalues, pdc_covariance
from spatialnp_py.simulate import axis_angle

EXPECTED = {
    "pdc": (4.375, 0.75, 10.5),
    "spdc": (0.6875, 0.0760764586, 0.6875),
    "lspdc": (1.0175567659, 0.1060555402, 0.9782931203),
    "maxpdc": (0.1215277778, 0.0208333333, 0.2916666667),
    "rpdc": (0.068359375, 0.0078125, 0.0729166667),
}
parametrize_kinds = pytest.mark.parametrize("kind", EXPECTED)


def draw_rows(n, p):
    rng = np.random.default_rng([n, p])
    return rng.standard_t(4, (n, p)) * rng.uniform(1, 5, p) + rng.normal(size=(n, 1))


def compute_pdc_by_definition(X, kind):
    n = len(X)
    differences = X[:, None] - X
    off_diagonal = differences[~np.eye(n, dtype=bool)]
    leave_one_out_variances = np.array(
        [np.delete(X, i, 0).var(axis=0, ddof=1) for i in range(n)]
    )
    a = differences / {
        "pdc": 1,
        "spdc": off_diagonal.std(axis=0, ddof=1),
        "lspdc": np.sqrt(leave_one_out_variances[:, None] + leave_one_out_variances),
        "maxpdc": off_diagonal.max(),
        "rpdc": np.ptp(off_diagonal, axis=0),
    }[kind]  # fmt: skip
    products = sum(
        np.outer(a[i, j], a[i, k]) + np.outer(a[i, k], a[i, j])
        for i in range(n)
        for j in range(n)
        for k in range(j, n)
    )
    return products / (n * n * (n - 1))


@parametrize_kinds
def test_matrices_match_reference_values(kind):
    matrix = pdc_covariance([[0, 0], [1, 3], [4, 1], [2, 6]], kind=kind)
    assert_allclose(matrix[np.triu_indices(2)], EXPECTED[kind], atol=1e-9, rtol=0)


@parametrize_kinds
@pytest.mark.parametrize("size", [(3, 1), (9, 3), (5, 12)])
def test_closed_forms_equal_the_definition(kind, size):
    X = draw_rows(*size)
    assert_allclose(
        pdc_covariance(X, kind=kind), compute_pdc_by_definition(X, kind), rtol=1e-10
    )


@parametrize_kinds
def test_a_constant_column_contributes_zero(kind):
    X = pd.DataFrame(draw_rows(7, 2), columns=["a", "b"])
    matrix = pdc_covariance(X.assign(c=0.1), kind=kind)
    assert (matrix["c"] == 0).all()
    assert_allclose(matrix.iloc[:2, :2], pdc_covariance(X, kind=kind))


@pytest.mark.parametrize("kind", ["spdc", "lspdc", "maxpdc", "rpdc"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_scaled_kinds_are_scale_invariant(kind, unit):
    X = draw_rows(8, 3)
    assert_allclose(pdc_covariance(X * unit, kind=kind), pdc_covariance(X, kind=kind))


@parametrize_kinds
@pytest.mark.parametrize("size", [(300, 4), (12, 13), (6, 40), (25, 400)])
def test_pca_decomposes_the_matrix(kind, size):
    X = draw_rows(*size)
    matrix = pdc_covariance(X, kind=kind)
    pca = PairwiseDifferencePCA(kind=kind).fit(X)
    values = np.linalg.eigvalsh(matrix)[::-1][: pca.n_components_]
    V = pca.components_
    tolerance = 1e-9 * values[0]

    assert_allclose(pca.explained_variance_, values, atol=tolerance)
    assert_allclose(pca.explained_variance_ratio_, values / matrix.trace(), atol=1e-9)
    assert_allclose(V @ matrix, values[:, None] * V, atol=tolerance)
    assert_allclose(V @ V.T, np.eye(len(V)), atol=1e-10)


@pytest.mark.parametrize("rank", [1, 3])
def test_lspdc_decomposes_wide_data_of_low_rank(rank):
    X = draw_rows(12, rank) @ draw_rows(rank, 90)
    matrix = pdc_covariance(X, kind="lspdc")
    pca = PairwiseDifferencePCA(12, kind="lspdc").fit(X)
    values = np.linalg.eigvalsh(matrix)[::-1][:12]
    assert_allclose(pca.explained_variance_, values, atol=1e-9 * values[0])
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(12), atol=1e-9)


@pytest.mark.parametrize("kind", ["spdc", "lspdc"])
def test_noise_reduction_uses_the_whole_spectrum(kind):
    X = draw_rows(10, 50)
    values = np.linalg.eigvalsh(pdc_covariance(X, kind=kind))[::-1]
    pca = PairwiseDifferencePCA(2, kind=kind, noise_reduction=True).fit(X)
    assert_allclose(pca.explained_variance_, denoise_eigenvalues(values, 10)[:2])


@pytest.mark.parametrize("kind", ["pdc", "maxpdc", "spdc"])
@pytest.mark.parametrize("size", [(40, 5), (8, 30)])
def test_three_kinds_are_ordinary_pca(kind, size):
    X = draw_rows(*size)
    actual = PairwiseDifferencePCA(3, kind=kind).fit(X)
    expected = PCA(3).fit(scale(X) if kind == "spdc" else X)
    assert axis_angle(actual.components_, expected.components_).max() < 1e-7
    assert_allclose(
        actual.explained_variance_ratio_, expected.explained_variance_ratio_
    )


@parametrize_kinds
def test_scores_are_on_the_scale_of_the_eigenvalues(kind):
    X = draw_rows(200, 4)
    pca = PairwiseDifferencePCA(kind=kind)
    scores = pca.fit_transform(X)
    assert_allclose(
        scores.var(axis=0, ddof=1) * 202 / 200,
        pca.explained_variance_,
        rtol=0.02 if kind == "lspdc" else 1e-10,  # it has no single divisor
    )
    assert_allclose(pca.inverse_transform(scores), X, atol=1e-10)


def test_invalid_input_raises_value_error():
    with pytest.raises(ValueError, match="Did you mean 'spdc'"):
        pdc_covariance(draw_rows(5, 2), kind="SPDC")
    with pytest.raises(ValueError, match="at least 3"):
        pdc_covariance(draw_rows(2, 2), kind="lspdc")
    with pytest.raises(ValueError, match="memory limit"):
        pdc_covariance(np.zeros((3, 100_000)))
    with pytest.raises(ValueError, match="units"):
        pdc_covariance(draw_rows(5, 2) * 1e200)
