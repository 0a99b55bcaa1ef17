"""The error of nan_policy="marginalize", relative to that of the complete data."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import spatialnp_py as snp
from parity.studies._populations import Floats
from parity.studies._report import StudyReport, require, run_study_parts
from spatialnp_py.simulate import axis_angle

SEED = 1
SAMPLE_COUNT = 150
MISSING_FRACTION = 0.1
MAX_ERROR_RATIO = 1.3
# Rows, columns, degrees of freedom, and whether missingness depends on column 0.
DESIGNS = [
    (100, 2, 1, False),
    (100, 5, 3, False),
    (400, 10, np.inf, False),
    (400, 30, 3, False),
    (400, 5, 3, True),
]
Estimator = Callable[..., snp.Estimate]
ESTIMATORS: list[Estimator] = [snp.spatial_shape, partial(snp.t_scatter, df=3)]
# Each estimator with its rows and columns.
OTHER_DESIGNS: dict[str, tuple[Estimator, int, int]] = {
    "Dümbgen's shape": (partial(snp.spatial_shape, score="symmsign"), 60, 5),
    "Hodges-Lehmann": (partial(snp.spatial_location, score="rank"), 60, 5),
    "`spatial_shape`": (snp.spatial_shape, 30, 20),
    "`regularized_tyler`": (snp.regularized_tyler, 40, 60),
}


def draw_factor(rng: np.random.Generator, p: int) -> Floats:
    """Return the root of a scatter with random axes and deviations from 1 to 1/10."""
    axes = np.linalg.qr(rng.standard_normal((p, p)))[0]
    deviations = np.append(1, rng.uniform(0.1, 0.6, p - 1))
    return np.asarray(axes * deviations)


def delete_cells(rng: np.random.Generator, X: Floats, is_dependent: bool) -> Floats:
    """Delete cells at random or, if `is_dependent`, where column 0 is positive."""
    n, p = X.shape
    probabilities = np.full((n, p), MISSING_FRACTION)
    if is_dependent:
        probabilities *= 2 * p / (p - 1) * (X[:, :1] > 0)
        probabilities[:, 0] = 0
    return np.where(rng.random((n, p)) < probabilities, np.nan, X)


def compute_squared_errors(fit: snp.Estimate, factor: Floats) -> list[float]:
    """Return the squared errors of the location, the shape and the first axis."""
    whitening = np.linalg.inv(factor)
    location = np.full(len(factor), np.nan) if fit.location is None else fit.location
    log_eigenvalues = np.log(np.linalg.eigvalsh(whitening @ fit.scatter @ whitening.T))
    first_axis = np.linalg.eigh(fit.scatter)[1][:, -1]
    return [
        float(np.sum((whitening @ location) ** 2)),
        float(log_eigenvalues.var()),
        float(axis_angle(first_axis, factor[:, 0])) ** 2,
    ]


def measure_error_ratios(
    estimators: Sequence[Estimator], n: int, p: int, df: float, is_dependent: bool
) -> Floats:
    """Return the ratios of root mean squared errors, (estimators, 3)."""
    rng = np.random.default_rng([SEED, n, p])
    errors = np.zeros((2, len(estimators), 3))
    for _ in range(SAMPLE_COUNT):
        factor = draw_factor(rng, p)
        X = rng.standard_normal((n, p)) @ factor.T
        if df < np.inf:
            X /= np.sqrt(rng.chisquare(df, (n, 1)) / df)
        for index, rows in enumerate([X, delete_cells(rng, X, is_dependent)]):
            fits = [estimate(rows, nan_policy="marginalize") for estimate in estimators]
            errors[index] += [compute_squared_errors(fit, factor) for fit in fits]
    return np.asarray(np.sqrt(errors[1] / errors[0]))


def write_error_table(report: StudyReport) -> None:
    rows = []
    for n, p, df, is_dependent in DESIGNS:
        ratios = measure_error_ratios(ESTIMATORS, n, p, df, is_dependent)
        population = "Normal" if df == np.inf else f"t({df})"
        if is_dependent:
            population += ", dependent"
        else:
            require(ratios.max() <= MAX_ERROR_RATIO, f"{n} × {p} has ratios {ratios}.")
        cells = [f"{sign:.2f}/{t:.2f}" for sign, t in ratios.T]
        rows.append([population, f"{n}×{p}", *cells])
    header = ["Population", "Size", "Location", "Shape", "Axis"]
    report.write_table("evidence/missing.md", "missing", header, rows)


def write_other_error_table(report: StudyReport) -> None:
    rows = []
    for name, (estimator, n, p) in OTHER_DESIGNS.items():
        (ratios,) = measure_error_ratios([estimator], n, p, 3, False)
        require(np.nanmax(ratios) <= MAX_ERROR_RATIO, f"{name} has ratios {ratios}.")
        cells = ["" if np.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios]
        rows.append([name, f"{n}×{p}", *cells])
    header = ["Estimator", "Size", "Location", "Shape", "Axis"]
    report.write_table("evidence/missing.md", "other", header, rows)


def main(argv: list[str]) -> None:
    parts = {"errors": write_error_table, "other": write_other_error_table}
    run_study_parts("missing", parts, argv)
