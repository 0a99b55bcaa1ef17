"""Dimension tests and source separation: the tables of docs/evidence/dimensions.md."""

import warnings

import numpy as np
from sklearn.decomposition import FastICA

from parity.studies._populations import draw_population_samples
from parity.studies._random_designs import (
    POPULATIONS,
    Trial,
    draw_log_uniform,
    draw_spherical_samples,
    write_size_table,
)
from parity.studies._report import StudyReport, run_study_parts
from spatialnp_py import ICS, CloseKurtosesWarning
from spatialnp_py._input.options import SolverOptions
from spatialnp_py._types import Floats
from spatialnp_py.estimates.registry import ScatterName
from spatialnp_py.models.dimensions import build_equal_variance_test

PAGE = "evidence/dimensions.md"
SEED = 20270323
_SAMPLE_COUNT = 1000
SCATTER_PAIRS: list[tuple[ScatterName, ScatterName]] = [
    ("cov", "cov4"),
    ("symmsign", "symmhuber"),
    ("sign", "symmsign"),
    ("sign", "t"),
]


def draw_spiked_rows(
    population: str, rng: np.random.Generator, n: int, p: int
) -> Floats:
    """Return elliptical rows with two large variances, which grow for wide data."""
    rows = draw_population_samples(population, rng, (1, n, p), 0)[0]
    rows[:, :2] *= np.array([4, 3]) * max(1, p / n) ** 0.5
    return np.asarray(rows)


def draw_sources_with_noise(
    noise: str, rng: np.random.Generator, n: int, p: int
) -> Floats:
    """Return a Laplace source and a uniform one, followed by spherical noise."""
    rows = draw_population_samples(noise, rng, (1, n, p - 2), 0)[0]
    return np.column_stack([rng.laplace(size=n), rng.uniform(-2, 2, n), rows])


def draw_mixed_sources(
    n: int, outlier_fraction: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return mixed Laplace, normal and uniform sources, and the mixing matrix."""
    columns = [rng.laplace(size=n), rng.normal(size=n), rng.uniform(-2, 2, n)]
    rows = np.column_stack(columns)
    mixing = rng.standard_normal((3, 3))
    count = round(outlier_fraction * n)
    rows[:count] = 20 * rng.standard_normal((count, 3))
    return rows @ mixing.T, mixing


def compute_amari_error(unmixing: Floats, mixing: Floats) -> float:
    """Return 0 if the sources are recovered up to order and scale; at most 1."""
    product = np.abs(unmixing @ mixing)
    product /= product.max(axis=1, keepdims=True)
    excess = product.sum() + (product / product.max(axis=0)).sum() - 2 * len(product)
    return float(excess / (2 * len(product) * (len(product) - 1)))


def _run_pca_trial(rng: np.random.Generator, population: str) -> Trial:
    """Test k components of a random design with k standard deviations of 3 to 10."""
    n = draw_log_uniform(rng, 10, 80)
    p = draw_log_uniform(rng, 4, 200)
    k = int(rng.integers(min(p - 1, 4)))
    X = draw_spherical_samples(population, rng, (_SAMPLE_COUNT, n, p))
    X[..., :k] *= rng.uniform(3, 10, k) * max(1, p / n) ** 0.5
    options = SolverOptions()
    pvalues = [build_equal_variance_test(rows, options)(k).pvalue for rows in X]
    return Trial(f"{population}, {n} × {p}, k = {k}", np.array(pvalues))


def _run_ics_trial(rng: np.random.Generator, population: str) -> Trial:
    """Test k coordinates of a random design with k uniform sources."""
    n = draw_log_uniform(rng, 30, 1000)
    k = int(rng.integers(2))
    p = k + draw_log_uniform(rng, 2, 6)
    X = draw_spherical_samples(population, rng, (_SAMPLE_COUNT, n, p))
    X[..., :k] = rng.random((len(X), n, k))
    pvalues = [ICS().fit(rows).dimension_test(k).pvalue for rows in X]
    return Trial(f"{population}, {n} × {p}, k = {k}", np.array(pvalues))


def tabulate_size(report: StudyReport) -> None:
    rng = np.random.default_rng(SEED)
    families = {
        "`SphericalPCA`": [_run_pca_trial(rng, name) for name in POPULATIONS],
        "`ICS`": [_run_ics_trial(rng, name) for name in POPULATIONS * 2],
    }
    write_size_table(report, PAGE, "size", families)


def tabulate_warning_rates(report: StudyReport) -> None:
    rng = np.random.default_rng(0)
    size = (100, 1000, 2)
    designs = {
        "Two normal": rng.standard_normal(size),
        "Two Laplace": rng.laplace(size=size),
        "Two t₃": rng.standard_t(3, size),
        "Two exponential": rng.exponential(size=size),
        "Laplace and uniform": np.array(
            [draw_sources_with_noise("normal", rng, 1000, 2) for _ in range(100)]
        ),
    }
    rows = []
    for first, second in SCATTER_PAIRS[:2]:
        model = ICS(scatter1=first, scatter2=second)
        cells = []
        for samples in designs.values():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", CloseKurtosesWarning)
                for X in samples:
                    model.fit(X)
            cells.append(f"{len(caught)}%")
        rows.append([f'`"{first}"`, `"{second}"`', *cells])
    report.write_table(PAGE, "warning", ["Scatters", *designs], rows)


def tabulate_source_recovery(report: StudyReport) -> None:
    methods = {"scikit-learn's `FastICA`": FastICA(random_state=0)}
    for first, second in SCATTER_PAIRS:
        methods[f'`"{first}"`, `"{second}"`'] = ICS(scatter1=first, scatter2=second)
    rows = []
    for name, model in methods.items():
        cells = []
        for outlier_fraction in (0, 0.05):
            rng = np.random.default_rng(0)
            samples = (
                draw_mixed_sources(2000, outlier_fraction, rng) for _ in range(50)
            )
            errors = [
                compute_amari_error(model.fit(X).components_, A) for X, A in samples
            ]
            cells.append(f"{np.median(errors):.3f}")
        rows.append([name, *cells])
    report.write_table(PAGE, "recovery", ["Method", "Clean", "5% outliers"], rows)


def main(argv: list[str]) -> None:
    parts = {
        "size": tabulate_size,
        "warning": tabulate_warning_rates,
        "recovery": tabulate_source_recovery,
    }
    with warnings.catch_warnings(action="ignore"):
        run_study_parts("dimensions", parts, argv)
