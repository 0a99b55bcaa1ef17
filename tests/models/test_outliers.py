import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.covariance import EmpiricalCovariance, MinCovDet

from parity.studies.outliers import draw_clean_rows, draw_contaminated_rows
from spatialnp_py import (
    ICS,
    PairwiseDifferencePCA,
    SpatialCovariance,
    SpatialOutlierDetector,
    SphericalPCA,
)
from spatialnp_py.models.mcd import find_mcd_subset

pytestmark = pytest.mark.filterwarnings("ignore::spatialnp_py.CloseKurtosesWarning")

WIDE_MODELS = [SphericalPCA(2), SphericalPCA(), PairwiseDifferencePCA(2)]
WIDE_MODELS += [SpatialCovariance(score_type="regularized")]
MODELS = [SphericalPCA(2), PairwiseDifferencePCA(2), SpatialCovariance(), ICS()]
parametrize_models = pytest.mark.parametrize("model", MODELS, ids=repr)


def draw_rows(n, p):
    rng = np.random.default_rng([n, p])
    return rng.standard_t(3, (n, p)) + 3 * rng.normal(size=(n, 1)) + 5


def diagnose_outliers(model, X):
    return clone(model).fit(X).outlier_diagnostics(X)


def test_each_cutoff_has_half_the_tail_probability():
    X = np.random.default_rng(0).standard_normal((6000, 8)) * [9, 5, 1, 1, 1, 1, 1, 1]
    diagnostics = diagnose_outliers(SphericalPCA(2, score_type="sign"), X)
    score_rate = np.mean(diagnostics.score_distance > diagnostics.score_cutoff)
    orthogonal_rate = np.mean(
        diagnostics.orthogonal_distance > diagnostics.orthogonal_cutoff
    )
    assert_allclose([score_rate, orthogonal_rate], 0.0125, atol=0.004)


@pytest.mark.parametrize(
    ("model", "n", "p"),
    [
        *((model, 20, 200) for model in WIDE_MODELS),
        (ICS(), 20, 5),
        (SphericalPCA(2), 30, 10),
    ],
    ids=repr,
)
def test_false_positive_rate_holds_for_training_and_new_rows(model, n, p):
    rng = np.random.default_rng(0)
    flagged = []
    for _ in range(40):
        X = rng.standard_normal((6 * n, p)) * np.r_[12, 8, np.ones(p - 2)]
        flags = model.fit(X[:n]).outlier_diagnostics(X).is_outlier
        flagged.append([flags[:n].mean(), flags[n:].mean()])
    assert np.mean(flagged, axis=0).max() < 1.5 * 0.025


def test_training_row_has_its_leave_one_out_distance():
    X = np.random.default_rng(0).standard_normal((30, 4))
    difference = X[0] - X[1:].mean(axis=0)
    expected = difference @ np.linalg.solve(np.cov(X[1:].T), difference)
    diagnostics = diagnose_outliers(SpatialCovariance(), X)
    assert diagnostics.score_distance[0] ** 2 == pytest.approx(expected)
    hotelling = 4 * 28 / 25 * stats.f.ppf(0.975, 4, 25)
    assert diagnostics.score_cutoff**2 == pytest.approx(30 / 29 * hotelling)


@parametrize_models
def test_flag_depends_only_on_the_row_and_the_fit(model):
    X = draw_rows(60, 6)
    training = X[:40].copy()
    fitted = clone(model).fit(training)
    training[:] = 0
    together = fitted.outlier_diagnostics(X)
    for row in (0, 7, 45):
        alone = pickle.loads(pickle.dumps(fitted)).outlier_diagnostics(X[[row]])
        assert_allclose(
            alone.to_frame().astype(float),
            together.to_frame()[row : row + 1].astype(float),
        )
        assert alone.score_cutoff == together.score_cutoff
        assert alone.orthogonal_cutoff == together.orthogonal_cutoff


@parametrize_models
@pytest.mark.parametrize("tied", [None, "five-level", "binary", "sparse"])
def test_diagnostics_are_invariant_to_order_and_units(model, tied):
    rng = np.random.default_rng(1)
    for _ in range(3):
        X = rng.standard_t(3, (40, 4))
        if tied == "five-level":
            X = X.round().clip(-2, 2)
        elif tied == "binary":
            X = (X > 0.3).astype(float)
        elif tied == "sparse":
            X = X * (np.abs(X) > 0.7)
        units = 0.3 if isinstance(model, SphericalPCA) else [1e-9, 0.3, 7, 1e9]
        before = diagnose_outliers(model, X)
        after = diagnose_outliers(model, (X * units)[::-1, ::-1])
        assert_array_equal(after.is_outlier[::-1], before.is_outlier)
        assert_allclose(after.score_distance[::-1], before.score_distance, 1e-5)
        assert before.is_outlier.mean() < 0.3


@parametrize_models
@pytest.mark.parametrize("spread", [0, 0.1, 1])
@pytest.mark.parametrize("size", [(200, 10), (30, 10), (100, 30)])
def test_distant_cluster_of_20_percent_is_flagged(model, spread, size):
    X = draw_contaminated_rows(np.random.default_rng(0), *size, 0.2, 15, spread)
    flags = diagnose_outliers(model, X).is_outlier
    assert flags[: len(X) // 5].all()
    assert flags[len(X) // 5 :].mean() < 0.1


@pytest.mark.parametrize("model", [*MODELS, SphericalPCA()], ids=repr)
@pytest.mark.parametrize("distance", [30, 1e6])
def test_opposite_clusters_in_one_column_do_not_mask_each_other(model, distance):
    X = np.random.default_rng(0).standard_normal((100, 5))
    X[:20, 0] += np.repeat([distance, -distance], 10)
    flags = diagnose_outliers(model, X).is_outlier
    assert flags[:20].all()
    assert flags[20:].mean() < 0.1


@pytest.mark.parametrize("model", WIDE_MODELS, ids=repr)
def test_wide_training_row_at_twice_the_distance_is_flagged(model):
    X = np.random.default_rng(0).standard_normal((30, 200))
    X[4] *= 2
    flags = diagnose_outliers(model, X).is_outlier
    assert flags[4]
    assert flags.sum() <= 3


@parametrize_models
def test_incomplete_rows_have_a_missing_flag(model):
    X = draw_rows(50, 3)
    X[[3, 8], 0] = np.nan
    X[5] = 1000
    model = clone(model).set_params(nan_policy="omit")
    diagnostics = diagnose_outliers(model, X)
    labelled = diagnose_outliers(model, pd.DataFrame(X, range(10, 60)))
    expected = diagnose_outliers(model, np.delete(X, [3, 8], axis=0)).is_outlier

    assert_array_equal(diagnostics.is_outlier.compressed(), expected)
    assert_array_equal(labelled.is_outlier.dropna(), expected)
    assert labelled.is_outlier.loc[13] is pd.NA
    for result in (diagnostics, labelled):
        assert str(result).startswith(f"{expected.sum()} of 48 rows")


def test_a_row_that_breaks_a_constraint_is_flagged():
    X = np.random.default_rng(0).dirichlet([9, 9, 9, 9], 200).round(4)
    model = ICS().fit(X[:100])
    assert not model.outlier_diagnostics(X).orthogonal_distance.any()
    assert model.outlier_diagnostics([[0.25, 0.25, 0.25, 0.26]]).is_outlier.all()


def test_too_few_rows_for_a_cutoff_raise_value_error():
    with pytest.raises(ValueError, match="at least 5"):
        diagnose_outliers(SphericalPCA(1), draw_rows(4, 3))


@pytest.mark.parametrize("p", [6, 300])
def test_score_and_orthogonal_distances_identify_different_outliers(p):
    X = np.random.default_rng(1).standard_normal((60, p))
    X[:, 0] *= 20
    X[0] = 0
    X[0, 0] = 200
    X[1, :2] = (0, 60)
    X = pd.DataFrame(X, index=[f"r{i}" for i in range(60)])
    diagnostics = SphericalPCA(1).fit(X).outlier_diagnostics(X)
    assert diagnostics.score_distance.idxmax() == "r0"
    assert diagnostics.orthogonal_distance.idxmax() == "r1"
    assert diagnostics.is_outlier[["r0", "r1"]].all()
    assert diagnostics.is_outlier.sum() < 8


@pytest.mark.parametrize("n_components", [2, None])
def test_rounding_error_gives_zero_orthogonal_distance(n_components):
    X = draw_rows(50, 2) @ [[1, 0, 1, 0], [0, 1, 2, 0]] + 1000
    pca = SphericalPCA(n_components).fit(X)
    diagnostics = pca.outlier_diagnostics(X)
    assert_array_equal(diagnostics.orthogonal_distance, 0)
    assert diagnostics.orthogonal_cutoff == 0
    assert pca.outlier_diagnostics(X[:1] + np.array([0, 0, 0, 0.01])).is_outlier.all()


def test_mostly_equal_rows_still_have_a_variance():
    X = np.vstack([np.zeros((30, 3)), draw_rows(5, 3)])
    pca = SphericalPCA(2).fit(X)
    assert (pca.explained_variance_ > 0).all()
    assert_array_equal(pca.outlier_diagnostics(X).is_outlier, np.arange(35) >= 30)


def test_smaller_univariate_cluster_has_the_largest_distance():
    for seed in range(10):
        X = np.random.default_rng(seed).standard_normal((10, 1))
        X[:4] += 100
        diagnostics = SphericalPCA(1).fit(X).outlier_diagnostics(X)
        assert diagnostics.score_distance.argmax() < 4


def test_tied_axes_give_distances_invariant_to_column_order(rng):
    X = np.vstack([np.eye(3), -np.eye(3), 2 * np.eye(3), -2 * np.eye(3)])
    new = rng.standard_normal((5, 3))
    first, second = (
        SphericalPCA(1).fit(X[:, order]).outlier_diagnostics(new[:, order]).to_frame()
        for order in ([0, 1, 2], [2, 0, 1])
    )
    assert np.allclose(first.astype(float), second.astype(float))


@pytest.mark.parametrize("model", [SphericalPCA, SpatialCovariance])
def test_single_incomplete_row_is_masked(rng, model):
    X = rng.standard_normal((80, 4))
    diagnostics = (
        model(nan_policy="omit").fit(X).outlier_diagnostics(X[:1] * [np.nan, 1, 1, 1])
    )
    assert diagnostics.is_outlier.mask.tolist() == [True]


@pytest.mark.parametrize("population", ["t₃", "Lognormal", "Counts"])
@pytest.mark.parametrize("p", [1, 3, 10])
def test_adaptive_cutoff_flags_at_most_5_percent_of_nonnormal_rows(population, p):
    rng = np.random.default_rng(p)
    rates = []
    for _ in range(5):
        X = draw_clean_rows(rng, population, 2000, p)
        detector = SpatialOutlierDetector().fit(X[:600])
        flags = detector.outlier_diagnostics(X).is_outlier
        rates.append([flags[:600].mean(), flags[600:].mean()])
    assert np.mean(rates, axis=0).max() <= 0.05


@pytest.mark.parametrize("p", [1, 5])
@pytest.mark.parametrize("mean", [0.05, 0.1, 0.3])
def test_rare_counts_are_not_outliers_but_large_ones_are(mean, p):
    X = np.random.default_rng(p).poisson(mean, (1000, p))
    X[:10, 0] = np.arange(20, 30)
    flags = SpatialOutlierDetector().fit(X[:400]).predict(X) < 0
    assert flags[:10].all()
    assert flags[10:].mean() <= 0.05


def test_adaptive_cutoff_increases_with_the_quantile_in_a_tiny_sample():
    X = np.random.default_rng(0).standard_cauchy((7, 3))
    detector = SpatialOutlierDetector().fit(X)
    cutoffs = [
        detector.outlier_diagnostics(X, quantile=quantile).score_cutoff
        for quantile in (0.5, 0.975, 1 - 1e-6, 1 - 1e-15)
    ]
    assert (np.diff(cutoffs) > 0).all()


def test_adaptive_cutoff_usually_equals_the_normal_one_for_normal_rows():
    equal_count = 0
    for X in np.random.default_rng(0).standard_normal((20, 80, 1)):
        model = SpatialCovariance().fit(X)
        adaptive = model.outlier_diagnostics(X).score_cutoff
        normal = model.outlier_diagnostics(X, cutoff="normal").score_cutoff
        equal_count += adaptive == normal
    assert equal_count >= 15


def test_adaptive_cutoff_has_the_nominal_rate_for_light_tails():
    X = np.random.default_rng(0).uniform(size=(4000, 2))
    model = SpatialCovariance().fit(X[:500])
    assert not model.outlier_diagnostics(X, cutoff="normal").is_outlier.any()
    rate = model.outlier_diagnostics(X).is_outlier.mean()
    assert rate == pytest.approx(0.025, abs=0.015)


@pytest.mark.parametrize("population", ["t₃", "Lognormal"])
def test_separated_cluster_does_not_raise_the_adaptive_cutoff(population):
    X = draw_clean_rows(np.random.default_rng(0), population, 300, 4)
    X[:60, 0] += 200
    actual = SpatialOutlierDetector().fit(X).outlier_diagnostics(X)
    expected = SpatialOutlierDetector().fit(X[60:]).outlier_diagnostics(X)
    assert actual.is_outlier[:60].all()
    assert actual.is_outlier[60:].mean() <= 0.06
    assert actual.score_cutoff <= expected.score_cutoff


@pytest.mark.parametrize("population", ["t₃", "Lognormal"])
def test_false_positive_rate_holds_beside_a_separated_cluster(population):
    rng = np.random.default_rng(0)
    rates = []
    for _ in range(8):
        X = draw_clean_rows(rng, population, 300, 4)
        X[:60, 0] += 200
        flags = diagnose_outliers(SpatialCovariance(), X).is_outlier
        assert flags[:60].all()
        rates.append(flags[60:].mean())
    assert np.mean(rates) <= 0.05


@pytest.mark.parametrize(
    ("model", "n", "p", "distance", "spread"),
    [
        (SpatialCovariance(), 20, 5, 15, 0.3),  # the shape of robustbase's wood
        (PairwiseDifferencePCA(2), 30, 200, 20, 1),
    ],
    ids=["20x5", "30x200"],
)
def test_cluster_in_a_small_sample_is_not_fitted_as_a_tail(
    model, n, p, distance, spread
):
    rng = np.random.default_rng(0)
    for _ in range(30):
        X = draw_contaminated_rows(rng, n, p, 0.2, distance, spread)
        assert diagnose_outliers(model, X).is_outlier[: n // 5].all()


def test_small_lognormal_samples_have_at_most_5_percent_of_flags():
    rng = np.random.default_rng(0)
    samples = [draw_clean_rows(rng, "Lognormal", 30, 4) for _ in range(30)]
    assert (
        np.mean([SpatialOutlierDetector().fit_predict(X) < 0 for X in samples]) < 0.05
    )


def test_scattered_outliers_are_not_fitted_as_a_tail():
    rng = np.random.default_rng(0)
    rates = []
    for X in rng.standard_normal((20, 80, 5)):
        X[:16] += 7 * stats.uniform_direction(5).rvs(16, random_state=rng)
        rates.append(diagnose_outliers(SpatialCovariance(), X).is_outlier[:16].mean())
    assert np.mean(rates) >= 0.95


@pytest.mark.parametrize("scatters", [("cov", "cov4"), ("t", "cov")])
def test_ics_measures_only_the_kept_coordinates(scatters):
    X = np.random.default_rng(0).standard_normal((400, 12))
    X[:6, 0] += 12
    model = ICS(1, scatter1=scatters[0], scatter2=scatters[1]).fit(X)
    diagnostics = model.outlier_diagnostics(X)
    assert diagnostics.is_outlier[:6].all()
    assert diagnostics.is_outlier[6:].mean() < 0.04
    dropped_direction = np.linalg.svd(model.components_)[2][-1]
    moved = model.outlier_diagnostics(X[:6] + 50 * dropped_direction).score_distance
    assert_allclose(moved, model.outlier_diagnostics(X[:6] + 1e-9).score_distance)


@pytest.mark.parametrize("model", [SpatialCovariance(), SphericalPCA(2)], ids=repr)
def test_weights_equal_repeated_rows(model):
    X = draw_rows(40, 4)
    weights = np.arange(40) % 4
    actual = clone(model).fit(X, sample_weight=weights).outlier_diagnostics(X)
    expected = clone(model).fit(X.repeat(weights, axis=0)).outlier_diagnostics(X)
    assert_allclose(actual.to_frame().astype(float), expected.to_frame().astype(float))
    with pytest.raises(ValueError, match=r"must hold integers; got 0\.5"):
        clone(model).fit(X, sample_weight=weights / 2).outlier_diagnostics(X)


@pytest.mark.parametrize("model", [SpatialCovariance(), SphericalPCA(2)], ids=repr)
@pytest.mark.parametrize("missing_fractions", [0.15, [0.6, 0, 0, 0, 0, 0]], ids=str)
def test_incomplete_rows_are_measured_on_their_observed_cells(model, missing_fractions):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 6)) + 2 * rng.standard_normal((4000, 1))
    X[:60] += [12, -12, 12, -12, 12, -12]
    X[rng.random(X.shape) < missing_fractions] = np.nan
    model = clone(model).set_params(nan_policy="marginalize").fit(X[:400])
    flags = model.outlier_diagnostics(X, cutoff="normal").is_outlier
    assert flags[:60].all()
    is_complete = ~np.isnan(X[60:]).any(axis=1)
    assert 0.005 < flags[60:][is_complete].mean() < 0.04
    assert 0.005 < flags[60:][~is_complete].mean() < 0.04


def test_incomplete_new_row_has_the_quantile_of_its_marginal_distance():
    X = np.random.default_rng(0).standard_normal((30, 3)) @ np.tri(3)
    model = SpatialCovariance(nan_policy="marginalize").fit(X)
    new_rows = X.mean(axis=0) + np.array([[np.nan, 2, np.nan]])
    probability = stats.chi2.cdf(4 / X[:, 1].var(ddof=1), 1)
    actual = model.outlier_diagnostics(new_rows).score_distance
    assert_allclose(actual**2, stats.chi2.ppf(probability, 3))


@pytest.mark.parametrize(
    ("population", "expected_rate"), [("Normal", 1), ("Lognormal", 0)]
)
def test_distant_third_is_a_subpopulation_only_of_skewed_data(
    population, expected_rate
):
    X = draw_clean_rows(np.random.default_rng(0), population, 900, 3)
    X[:300, 0] += 1e4
    flags = SpatialOutlierDetector().fit_predict(X) < 0
    assert flags[:300].mean() == pytest.approx(expected_rate, abs=0.07)


@pytest.mark.parametrize("size", [(20, 2), (41, 5), (60, 3), (100, 30), (300, 10)])
def test_mcd_subset_equals_that_of_scikit_learn(size):
    X = draw_rows(*size)
    expected = np.flatnonzero(MinCovDet(random_state=0).fit(X).raw_support_)
    assert_array_equal(find_mcd_subset(X, len(expected)), expected)


def test_mcd_subset_of_many_rows_is_a_fixed_point_without_the_cluster():
    X = draw_contaminated_rows(np.random.default_rng(0), 3000, 4, 0.2, 12, 1)
    subset = find_mcd_subset(X, 2000, run_count=2)
    distances = EmpiricalCovariance().fit(X[subset]).mahalanobis(X)
    assert_array_equal(subset, np.sort(distances.argsort()[:2000]))
    assert subset.min() >= 600


@pytest.mark.parametrize("spread", [0.1, 1])
def test_thinned_search_finds_a_cluster_and_keeps_the_false_positive_rate(spread):
    X = draw_contaminated_rows(np.random.default_rng(0), 12_000, 4, 0.2, 9, spread)
    scores = SpatialOutlierDetector().fit(X).score_samples(X)
    assert (scores[:2400] < -1).all()
    assert np.mean(scores[2400:] < -1) == pytest.approx(0.025, abs=0.006)
    assert_allclose(SpatialOutlierDetector().fit(X[::-1]).score_samples(X), scores)
