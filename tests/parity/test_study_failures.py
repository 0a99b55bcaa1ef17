"""Each study fails, before it writes a table, if the code under it is corrupted."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import spatialnp_py as snp
from parity.studies import lags, normality
from parity.studies._report import StudyReport
from parity.studies.papers import comparison, koch_data, koch_simulation, weeraratne


@pytest.fixture
def report(tmp_path):
    """A report without pages, so that writing a table raises FileNotFoundError."""
    return StudyReport(tmp_path)


@pytest.fixture
def reversed_columns(monkeypatch):
    """Make SphericalPCA fit the columns in reverse order."""
    fit = snp.SphericalPCA.fit
    monkeypatch.setattr(
        snp.SphericalPCA, "fit", lambda self, X: fit(self, np.asarray(X)[:, ::-1])
    )


@pytest.mark.parametrize(
    ("draw_pvalue", "expected"),
    [
        (lambda rng: 1.0, "the size is 0.0%"),
        (lambda rng: rng.random() / 2, "the size is"),
        (lambda rng: rng.random(), "the power is"),
    ],
)
def test_normality_study_fails(draw_pvalue, expected, monkeypatch, rng):
    monkeypatch.setattr(normality, "TESTS", {"corrupted": lambda X: draw_pvalue(rng)})
    monkeypatch.setattr(normality, "NULL_SIZES", [(6, 3)])
    with pytest.raises(SystemExit, match=expected):
        normality.main(["--replicates", "1000"])


@pytest.mark.parametrize("used_lags", [None, 1], ids=["all pairs", "one lag"])
def test_lag_error_study_fails_if_n_lags_is_ignored(used_lags, monkeypatch, report):
    def compute_statistic(X, n_lags):
        return snp.score_covariance(
            X[:40], score="symmsign", n_lags=n_lags and used_lags
        )

    monkeypatch.setattr(lags, "_STATISTICS", {"corrupted": compute_statistic})
    with pytest.raises(SystemExit, match="the noise is"):
        lags.tabulate_errors(report)


@pytest.mark.parametrize("scale", [0.5, 100])
def test_lag_size_study_fails(scale, monkeypatch, report, rng):
    result = SimpleNamespace(pvalue=scale * rng.random(2000))
    monkeypatch.setattr(snp, "location_test", lambda *data, **options: result)
    with pytest.raises(SystemExit, match="of true null hypotheses"):
        lags.tabulate_test_sizes(report)


@pytest.mark.usefixtures("reversed_columns")
def test_pca_comparison_fails(monkeypatch, report):
    simulate_errors = partial(comparison.simulate_errors, replicates=3)
    monkeypatch.setattr(comparison, "simulate_errors", simulate_errors)
    with pytest.raises(SystemExit, match="the mean angle of Sign"):
        comparison.write_report(report)


def test_koch_data_study_fails(monkeypatch, report):
    fit = snp.SphericalPCA.fit
    monkeypatch.setattr(
        snp.SphericalPCA, "fit", lambda self, X: fit(self, np.asarray(X)[1:])
    )
    with pytest.raises(SystemExit, match="differ from the paper's"):
        koch_data.write_report(report)


def test_koch_simulation_fails(monkeypatch, report):
    # Every sample size gets the larger errors of 20 rows.
    result = koch_simulation.run_simulation("normal", 20, 100)
    monkeypatch.setattr(koch_simulation, "run_simulation", lambda design, n: result)
    with pytest.raises(SystemExit, match="standard errors from the paper's"):
        koch_simulation.write_report(report)


def test_weeraratne_study_fails(monkeypatch, report):
    measures = weeraratne.compute_error_measures(3)
    monkeypatch.setattr(weeraratne, "compute_error_measures", lambda n: measures)
    with pytest.raises(SystemExit, match="differs from the paper's"):
        weeraratne.write_report(report)
