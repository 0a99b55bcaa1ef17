"""The sphericity tests for elliptical data: estimated centers and many columns."""

import numpy as np
import pytest
from scipy.stats import MonteCarloMethod

from spatialnp_py import sphericity_test
from spatialnp_py.inference.sphericity_scores import _CosineRegression


def draw_with_rows_near_center(rng, count, n, p, near_count, scale):
    radii = np.where(np.arange(n) < near_count, scale, 1)
    return rng.standard_normal((count, n, p)) * radii[:, None]


@pytest.mark.parametrize(
    ("n", "p", "near_count", "scale"),
    [(25, 9, 5, 0.1), (25, 4, 5, 1e-3), (10, 7, 2, 1e-3), (90, 3, 8, 1e-3)],
)
def test_size_is_nominal_with_rows_near_the_center(rng, n, p, near_count, scale):
    X = draw_with_rows_near_center(rng, 1500, n, p, near_count, scale)
    assert (
        sphericity_test(X, score="sign", method="asymptotic").pvalue < 0.05
    ).mean() > 0.08
    assert 0.025 < (sphericity_test(X, score="sign").pvalue < 0.05).mean() < 0.07


def test_cosine_regression_equals_explicit_least_squares(rng):
    rows = rng.standard_t(2, (9, 4))
    values = rng.random(9)
    cosines = _CosineRegression.fit(rows)
    i, j = np.triu_indices(9, 1)
    design = np.eye(9)[i] * cosines.w[j, None] + np.eye(9)[j] * cosines.w[i, None]
    residual_projection = np.eye(len(i)) - design @ np.linalg.pinv(design)
    for center in (0, rng.standard_normal(4)):
        signs = (rows - center) / cosines.scales[:, None]
        residuals = residual_projection @ np.vecdot(signs[i], signs[j])
        assert cosines.residual_sum_squares == pytest.approx(2 * residuals @ residuals)
    expected = 2 * (values[i] * values[j]) @ residual_projection.diagonal()
    assert cosines.sum_pair_products(values) == pytest.approx(expected)


@pytest.mark.parametrize("df", [1, 100])
@pytest.mark.parametrize(
    ("score", "center"), [("rank", "estimate"), ("signrank", "origin")]
)
def test_wide_rank_statistics_have_the_chi_squared_mean(rng, score, center, df):
    X = rng.standard_normal((300, 16, 150)) / rng.chisquare(df, (300, 16, 1)) ** 0.5
    result = sphericity_test(X, score=score, center=center)
    # An error of one row in the effective sample size would move this by 4.7.
    assert abs(result.statistic.mean() - result.df) < 0.3 * (2 * result.df) ** 0.5
    assert result.method == "chi-squared approximation"


def test_wide_signed_ranks_correct_for_the_estimated_center(rng):
    X = rng.standard_normal((500, 12, 150)) * rng.lognormal(0, 1.5, (500, 12, 1))
    assert 0.01 < (sphericity_test(X, score="signrank").pvalue < 0.05).mean() < 0.07


@pytest.mark.parametrize("score", ["sign", "rank", "signrank"])
@pytest.mark.parametrize("nonzero_count", [1, 2, 3, 4])
def test_pvalue_is_valid_with_most_rows_at_the_center(score, nonzero_count):
    X = np.eye(12, 5) * (np.arange(12) < nonzero_count)[:, None]
    assert 0 < sphericity_test(X, score=score).pvalue <= 1


@pytest.mark.parametrize("score", ["sign", "rank", "signrank"])
def test_pvalue_matches_the_reported_null_distribution(rng, score):
    X = rng.standard_t(2, (15, 6))
    method = MonteCarloMethod(n_resamples=199, rng=rng)
    result = sphericity_test(X, score=score, method=method)
    assert result.statistic == sphericity_test(X, score=score).statistic
    assert (
        result.pvalue
        == (1 + (result.null_distribution >= result.statistic).sum()) / 200
    )
