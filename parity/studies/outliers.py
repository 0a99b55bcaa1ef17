"""False positives, detection and time: the tables of docs/evidence/outliers.md.

The peers need R with robustbase, rrcov and ICSOutlier.
"""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats
from sklearn.covariance import MinCovDet

from parity.studies._peers import evaluate_samples_in_r, load_r_dataset
from parity.studies._populations import draw_population_samples
from parity.studies._report import StudyReport, run_study_parts
from spatialnp_py import (
    ICS,
    PairwiseDifferencePCA,
    SpatialCovariance,
    SpatialOutlierDetector,
    SphericalPCA,
)
from spatialnp_py._input.sample import Sample
from spatialnp_py._numerics.rows import normalize_rows
from spatialnp_py._types import AnyArray, Booleans, Floats
from spatialnp_py.models.outliers import Cutoff, OutlierModel
from spatialnp_py.models.span import reduce_to_span

OutlierMethod = Callable[[Floats], tuple[AnyArray, float]]  # flags, seconds per sample

PAGE = "evidence/outliers.md"
SEED = 4
_NEW_ROWS = 100
# Random designs in each cell. Rates vary most between samples of under 50 rows.
_DESIGN_COUNT = 60
_SMALL_DESIGN_COUNT = 400
# The rows that customers returned, counted from zero.
_PRODUCTION_DEFECTS = {"HTP": [580, 618], "HTP2": [27], "HTP3": [31]}
# Each model with its rows, its columns, and how many of them have a large variance.
_UNCONTAMINATED_DESIGNS = [
    (SpatialCovariance(), 100, 30, 0),
    (ICS(2), 100, 10, 0),
    (SphericalPCA(2), 50, 10, 2),
    (SphericalPCA(2), 30, 200, 0),
    (PairwiseDifferencePCA(2), 30, 200, 2),
]
_R_PEERS = {
    "rrcov's `CovMcd`": ("rrcov", "!getFlag(CovMcd(X))"),
    "rrcov's `PcaHubert`, k = 2": ("rrcov", "!PcaHubert(X, k = 2)@flag"),
    # Its default of 10,000 simulated samples takes 50 times as long.
    "ICSOutlier": ("ICSOutlier", "ICS_outlier(X, n_dist = 200)$outliers"),
}


def draw_contaminated_rows(
    rng: np.random.Generator,
    n: int,
    p: int,
    outlier_fraction: float,
    distance: float,
    spread: float,
) -> Floats:
    """Return standard normal rows, of which the first form a shifted cluster."""
    rows = rng.standard_normal((n, p))
    count = round(outlier_fraction * n)
    direction = rng.standard_normal(p)
    rows[:count] = spread * rows[:count] + distance * direction / np.linalg.norm(
        direction
    )
    return rows


def draw_clean_rows(
    rng: np.random.Generator, population: str, n: int, p: int
) -> Floats:
    """Draw (n, p) rows whose latent columns have a random common correlation.

    Counts are Poisson or, half of the time, overdispersed, with means from 0.3 to 10.
    """
    correlation = rng.uniform(0, 0.6)
    name = {"t₃": "t3", "Lognormal": "skewed"}.get(population, "normal")
    (rows,) = draw_population_samples(name, rng, (1, n, p), correlation)
    if population != "Counts":
        return np.asarray(rows)
    means = np.exp(rng.uniform(np.log(0.3), np.log(10), p))
    counts = rng.poisson(means * np.exp(rng.choice([0, 0.6]) * rows))
    return np.asarray(counts, dtype=float)


def _flag_with_model(model: OutlierModel, cutoff: Cutoff, X: Floats) -> Booleans:
    return np.asarray(model.fit(X).outlier_diagnostics(X, cutoff=cutoff).is_outlier)


def _flag_with_mcd(X: Floats) -> Booleans:
    squared_distances = MinCovDet(random_state=0).fit(X).dist_
    return np.asarray(squared_distances > stats.chi2.ppf(0.975, X.shape[1]))


def _time_python_method(
    method: Callable[[Floats], Booleans], samples: Floats
) -> tuple[Booleans, float]:
    method(samples[0])  # warm-up: imports and compilation are not timed
    start = time.process_time()
    flags = np.array([method(X) for X in samples])
    return flags, (time.process_time() - start) / len(samples)


def _build_model_methods(
    *models: OutlierModel, cutoff: Cutoff = "adaptive"
) -> dict[str, OutlierMethod]:
    return {
        f"`{m!r}`": partial(_time_python_method, partial(_flag_with_model, m, cutoff))
        for m in models
    }


def _build_all_methods(cutoff: Cutoff = "adaptive") -> dict[str, OutlierMethod]:
    return {
        **_build_model_methods(SpatialCovariance(), SphericalPCA(2), cutoff=cutoff),
        "`MinCovDet`": partial(_time_python_method, _flag_with_mcd),
        **{
            name: partial(evaluate_samples_in_r, *call)
            for name, call in _R_PEERS.items()
        },
    }


def _draw_size(
    rng: np.random.Generator, min_rows: int, max_rows: int
) -> tuple[int, int]:
    """Draw n, and p from 1 to ``min(n / 4, 20)``, both uniformly in the logarithm."""
    n = round(stats.loguniform.rvs(min_rows, max_rows, random_state=rng))
    return n, round(stats.loguniform.rvs(1, min(n / 4, 20), random_state=rng))


def _count_designs(max_rows: int) -> int:
    return _SMALL_DESIGN_COUNT if max_rows <= 50 else _DESIGN_COUNT


def tabulate_clean_rates(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 0])
    detector = SpatialOutlierDetector(nan_policy="marginalize")
    settings = {
        "20 to 50": (20, 50, 0),
        "50 to 150": (50, 150, 0),
        "150 to 1,000": (150, 1000, 0),
        "100 to 300, 10% missing": (100, 300, 0.1),
    }
    rows = []
    for population in ("Normal", "t₃", "Lognormal", "Counts"):
        cells = []
        for min_rows, max_rows, missing_fraction in settings.values():
            rates = []
            for _ in range(_count_designs(max_rows)):
                n, p = _draw_size(rng, min_rows, max_rows)
                X = draw_clean_rows(rng, population, n + 5 * _NEW_ROWS, p)
                X[rng.random(X.shape) < missing_fraction] = np.nan
                flags = detector.fit(X[:n]).predict(X) < 0
                rates.append([flags[:n].mean(), flags[n:].mean()])
            cells.append("{:.1f} / {:.1f}".format(*100 * np.mean(rates, axis=0)))
        rows.append([population, *cells])
    report.write_table(PAGE, "adaptive", ["Rows", *settings], rows)


def tabulate_detection(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 1])
    rows = []
    for label, max_fraction, is_scattered, row_range in (
        ("Up to 5%, scattered", 0.05, True, (50, 500)),
        ("Up to 20%, scattered", 0.2, True, (50, 500)),
        ("Up to 20%, one cluster", 0.2, False, (50, 500)),
        ("Up to 20%, scattered, 20 to 50 rows", 0.2, True, (20, 50)),
        ("Up to 20%, one cluster, 20 to 50 rows", 0.2, False, (20, 50)),
    ):
        rates = []
        for _ in range(_count_designs(row_range[1])):
            n, p = _draw_size(rng, *row_range)
            X = rng.standard_normal((n, p))
            count = math.ceil(rng.uniform(0, max_fraction) * n)
            shifts = rng.standard_normal((count if is_scattered else 1, p))
            X[:count] += rng.uniform(5, 12) * normalize_rows(shifts)
            detector = SpatialOutlierDetector().fit(X)
            for cutoff in ("adaptive", "normal"):
                flags = detector.outlier_diagnostics(X, cutoff=cutoff).is_outlier
                rates.append([flags[:count].mean(), flags[count:].mean()])
        means = 100 * np.reshape(rates, (-1, 2, 2)).mean(axis=0)
        rows.append([label, *("{:.0f} / {:.1f}".format(*pair) for pair in means)])
    report.write_table(PAGE, "detection", ["Outliers", "Adaptive", "Normal"], rows)


def _flag_with_ics_outlier(X: Floats) -> Booleans:
    """Run ICSOutlier, which needs full rank, on the rows in their span."""
    rows = reduce_to_span(Sample(X)).sample.values
    expression = 'ICS_outlier(X, ICS_algorithm = "QR", n_dist = 50)$outliers'
    (flags,), _ = evaluate_samples_in_r("ICSOutlier", expression, rows[None])
    return np.asarray(flags == 1)


def tabulate_production_data(report: StudyReport) -> None:
    tables = [load_r_dataset("ICSOutlier", name) for name in _PRODUCTION_DEFECTS]
    detectors = {
        '`ICS("test")`': SpatialOutlierDetector(ICS("test")),
        "`ICS(2)`": SpatialOutlierDetector(ICS(2)),
        "Mahalanobis": SpatialOutlierDetector(),
        "Mahalanobis, normal cut-off": SpatialOutlierDetector(cutoff="normal"),
    }
    flags_by_method = {
        name: [detector.fit_predict(X) < 0 for X in tables]
        for name, detector in detectors.items()
    }
    flags_by_method["ICSOutlier"] = [_flag_with_ics_outlier(X) for X in tables]
    rows = []
    for name, flag_arrays in flags_by_method.items():
        pairs = zip(flag_arrays, _PRODUCTION_DEFECTS.values(), strict=True)
        cells = [f"{flags[defects].sum()} / {flags.sum()}" for flags, defects in pairs]
        rows.append([name, *cells])
    report.write_table(PAGE, "production", ["Method", *_PRODUCTION_DEFECTS], rows)


def tabulate_false_positives(report: StudyReport) -> None:
    rows = []
    for model, n, p, spike_count in _UNCONTAMINATED_DESIGNS:
        rng = np.random.default_rng([SEED, n, p, spike_count])
        cells = []
        for population, fitted_rows in (("normal", 1000), ("t3", 600)):
            samples = draw_population_samples(
                population, rng, (fitted_rows // n, n + _NEW_ROWS, p), 0
            )
            samples[..., :spike_count] *= [12, 8][:spike_count]
            flags = np.array(
                [model.fit(X[:n]).outlier_diagnostics(X).is_outlier for X in samples]
            )
            cells.append(
                f"{100 * flags[:, :n].mean():.1f} / {100 * flags[:, n:].mean():.1f}"
            )
        rows.append([f"`{model!r}`", f"{n} × {p}", str(spike_count), *cells])
    report.write_table(
        PAGE, "false-alarms", ["Model", "n × p", "Spikes", "Normal", "t₃"], rows
    )


def tabulate_peer_comparison(report: StudyReport) -> None:
    rng = np.random.default_rng(0)
    count = 20
    designs = {
        "Normal": (0, draw_population_samples("normal", rng, (count, 200, 10), 0)),
        "t₃": (0, draw_population_samples("t3", rng, (count, 200, 10), 0)),
    }
    for name, (n, p, outlier_fraction, distance, spread) in {
        "2% at 6": (200, 10, 0.02, 6, 1),
        "15% at 10": (200, 10, 0.15, 10, 1),
        "20% at 10, tight": (200, 10, 0.2, 10, 0.1),
        "20% at 15, 100 × 30": (100, 30, 0.2, 15, 1),
    }.items():
        drawn_samples = [
            draw_contaminated_rows(rng, n, p, outlier_fraction, distance, spread)
            for _ in range(count)
        ]
        designs[name] = round(outlier_fraction * n), np.array(drawn_samples)
    rows = []
    for name, method in _build_all_methods("normal").items():
        cells = []
        seconds = []
        for outlier_count, samples in designs.values():
            flags, cpu_seconds = method(samples)
            detected = (
                f"{100 * flags[:, :outlier_count].mean():.0f} / "
                if outlier_count
                else ""
            )
            cells.append(f"{detected}{100 * flags[:, outlier_count:].mean():.1f}")
            seconds.append(cpu_seconds)
        rows.append([name, *cells, f"{1000 * seconds[0]:.0f}"])
    report.write_table(PAGE, "peers", ["Method", *designs, "CPU ms"], rows)


def tabulate_wide_data(report: StudyReport) -> None:
    rng = np.random.default_rng(SEED)
    rows = []
    doubled = draw_population_samples("normal", rng, (10, 30, 200), 0)
    doubled[:, 0] *= 2
    clustered = np.array(
        [draw_contaminated_rows(rng, 30, 200, 0.2, 20, 1) for _ in range(10)]
    )
    models = SphericalPCA(2), SphericalPCA(), PairwiseDifferencePCA(2)
    methods = _build_model_methods(*models)
    name = "rrcov's `PcaHubert`, k = 2"
    for label, method in {**methods, name: _build_all_methods()[name]}.items():
        cells = []
        for outlier_count, samples in ((1, doubled), (6, clustered)):
            flags, seconds = method(samples)
            detection_rate = flags[:, :outlier_count].mean()
            false_positive_rate = flags[:, outlier_count:].mean()
            cells.append(
                f"{100 * detection_rate:.0f} / {100 * false_positive_rate:.1f}"
            )
        rows.append([label, *cells, f"{1000 * seconds:.0f}"])
    report.write_table(
        PAGE, "wide", ["Method", "One row doubled", "20% at 20", "CPU ms"], rows
    )


def tabulate_known_outliers(report: StudyReport) -> None:
    data = {
        "hbk (14)": (load_r_dataset("robustbase", "hbk")[:, :3], np.arange(14)),
        "wood (4)": (
            load_r_dataset("robustbase", "wood")[:, :5],
            np.array([3, 5, 7, 18]),
        ),
    }
    models = ICS(), SphericalPCA(), PairwiseDifferencePCA()
    methods = _build_model_methods(*models)
    rows = []
    for name, method in {**methods, **_build_all_methods()}.items():
        cells = []
        for X, outliers in data.values():
            (flags,), _ = method(X[None])
            detected = flags[outliers].sum()
            cells.append(f"{detected:.0f} / {flags.sum() - detected:.0f}")
        rows.append([name, *cells])
    report.write_table(PAGE, "known", ["Method", *data], rows)


def main(argv: list[str]) -> None:
    parts = {
        "adaptive": tabulate_clean_rates,
        "detection": tabulate_detection,
        "production": tabulate_production_data,
        "false-alarms": tabulate_false_positives,
        "peers": tabulate_peer_comparison,
        "wide": tabulate_wide_data,
        "known": tabulate_known_outliers,
    }
    with warnings.catch_warnings(action="ignore"):
        run_study_parts("outliers", parts, argv)
