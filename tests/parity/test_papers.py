"""Reproduce the results of Koch et al. (2022) and Weeraratne et al. (2025)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spatialnp_py as snp
from parity.studies._report import StudyReport
from parity.studies.papers import _stream, koch_data, koch_simulation, weeraratne
from parity.studies.papers._published import load_published_table
from spatialnp_py.simulate import axis_angle

# First and second eigenvectors of the wine data, then of the athletes data.
EXPECTED_DATA_ANGLES = {
    ("S", "sign"): (1.491, 3.537, 7.457, 8.625),
    ("S", "rank"): (0.389, 1.093, 4.128, 2.990),
    ("S", "tau"): (0.419, 1.424, 3.609, 2.345),
    ("S", "Spearman"): (0.389, 1.085, 4.134, 2.998),
    ("sign", "rank"): (1.128, 3.667, 3.349, 6.216),
    ("sign", "tau"): (1.114, 3.930, 3.857, 6.973),
    ("sign", "Spearman"): (1.128, 3.661, 3.343, 6.207),
    ("rank", "tau"): (0.041, 0.432, 0.548, 0.784),
    ("rank", "Spearman"): (0.001, 0.012, 0.006, 0.009),
    ("tau", "Spearman"): (0.042, 0.444, 0.554, 0.793),
    ("S", "sign-median"): (1.636, 7.065, 8.784, 8.549),
    ("S", "sign-spatial"): (1.635, 5.648, 10.188, 10.324),
}
# Mean angles at n = 100 from 4,000 replicates: first, then second eigenvector.
EXPECTED_SIMULATED_ANGLES = {
    ("truth", "S"): (
        (8.84, 10.18, 15.33, 7.88, 8.89, 8.97),
        (12.08, 14.04, 21.44, 12.16, 12.27, 12.51),
    ),
    ("truth", "sign"): (
        (11.13, 11.09, 11.13, 7.28, 11.15, 10.83),
        (15.21, 15.31, 15.19, 13.37, 15.24, 15.20),
    ),
    ("truth", "rank"): (
        (9.24, 9.60, 10.16, 7.53, 10.13, 10.38),
        (12.65, 13.22, 13.94, 12.30, 13.40, 13.86),
    ),
    ("S", "sign"): (
        (6.60, 8.36, 13.62, 4.17, 6.76, 6.44),
        (8.95, 11.42, 19.04, 7.55, 9.03, 8.92),
    ),
    ("S", "rank"): (
        (2.57, 4.37, 10.36, 1.67, 3.51, 3.65),
        (3.43, 5.94, 14.48, 3.31, 4.12, 4.38),
    ),
    ("rank", "sign"): (
        (4.60, 4.96, 5.26, 3.04, 4.42, 4.27),
        (6.25, 6.80, 7.39, 5.09, 6.13, 6.03),
    ),
    ("rank", "tau"): (
        (0.235, 0.193, 0.256, 0.450, 0.294, 0.338),
        (0.295, 0.266, 0.383, 0.547, 0.344, 0.403),
    ),
}


def test_wine_and_athletes_angles_match_reference():
    fits = [koch_data.fit_all_methods(name) for name in ("wine", "athletes")]
    for (a, b), expected in EXPECTED_DATA_ANGLES.items():
        actual = [axis_angle(f[a].components_[:2], f[b].components_[:2]) for f in fits]
        assert_allclose(np.ravel(actual), expected, atol=0.001, rtol=0, err_msg=(a, b))


def test_wine_score_correlations_match_reference():
    X, _ = koch_data.load_dataset("wine")
    fits = koch_data.fit_all_methods("wine").values()
    actual = [koch_data.compute_score_correlation(model, X) for model in fits]
    expected = [0, 0.526, 0.158, 0.168, 0.158, 0.548, 0.547]
    assert_allclose(actual, expected, atol=0.001, rtol=0)


@pytest.mark.parametrize("duplicates", [0, 2])
def test_rank_covariance_satisfies_koch_identity_24(duplicates):
    n = 12
    X = np.random.default_rng(0).standard_t(3, (n, 4))
    X[:duplicates] = X[-1]
    differences = X[:, None] - X
    norms = np.linalg.norm(differences, axis=2, keepdims=True)
    signs = differences / np.where(norms, norms, 1)
    spearman = np.einsum("ija,ikb,jk->ab", signs, signs, 1 - np.eye(n)) / (
        n * (n - 1) * (n - 2)
    )

    rank = snp.score_covariance(X, score="rank") * (n / (n - 1)) ** 2
    tau = snp.score_covariance(X, score="symmsign")

    assert_allclose(rank, ((n - 2) * spearman + tau) / (n - 1), atol=1e-14)
    assert_allclose(snp.score_covariance(X, score="spearman"), spearman, atol=1e-14)


@pytest.mark.parametrize("column", range(6), ids=koch_simulation.DESIGNS)
def test_simulated_angles_match_reference_within_monte_carlo_error(column):
    replicates = 400
    result = koch_simulation.run_simulation(
        list(koch_simulation.DESIGNS)[column], 100, replicates
    )
    for (a, b), expected in EXPECTED_SIMULATED_ANGLES.items():
        relative_sd = 0.75 if a == "truth" else 1  # of one angle, relative to its mean
        assert_allclose(
            result.compute_angles(a, b).mean(axis=0)[:2],
            np.array(expected)[:, column],
            rtol=4 * relative_sd * np.sqrt(1 / replicates + 1 / 4000),
        )
    assert result.compute_angles("rank", "Spearman").mean(axis=0)[:2].max() < 0.02


def test_random_stream_matches_weeraratne():
    values = np.linalg.eigvalsh(_stream.generate_population_covariance())
    assert values[-1] / values.sum() == pytest.approx(0.765055135645875, rel=1e-12)
    assert_allclose(
        _stream.generate_normal_stream()[:3], [-0.20989733, -1.69886408, 0.60760058]
    )


@pytest.mark.parametrize("n", [5, 10, 20])
def test_pdc_measures_match_published_tables(n):
    actual = weeraratne.compute_error_measures(n)
    published = (
        load_published_table("weeraratne").set_index(["measure", "n"]).xs(n, level="n")
    )
    assert_allclose(actual.loc["share"], published.loc["share"], atol=1e-5, rtol=0)
    assert_allclose(
        actual.loc["overdispersion"], published.loc["overdispersion"], atol=1e-6, rtol=0
    )
    expected_errors = published.loc["cosine error"]
    if n == 5:  # the paper's row counts flipped signs as errors
        expected_errors = [
            0.07136,
            0.07136,
            0.07136,
            0.04043,
            0.04293,
            0.07136,
            0.04350,
        ]
    assert_allclose(actual.loc["cosine error"], expected_errors, atol=1e-5, rtol=0)


def test_regenerating_replaces_only_the_tables(tmp_path):
    marked = "<!-- table: koch-{} -->\nstale\n<!-- end of table -->\nprose\n"
    page = tmp_path / "papers.md"
    page.write_text(marked.format("angles") + marked.format("correlations"))

    koch_data.write_report(StudyReport(tmp_path))

    text = page.read_text()
    assert "| S, rank | 4.13 / 2.99 | 4.13 / 2.99 | 0.39 / 1.09 | 0.39 / 1.09 |" in text
    assert text.count("stale") == 0
    assert text.count("prose") == 2
    assert len(list(tmp_path.glob("images/*.png"))) == 3
