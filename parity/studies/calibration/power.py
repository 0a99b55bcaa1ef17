"""The power of the default test beside that of a reference test, on random designs."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import spatialnp_py as snp
from parity.studies.calibration.designs import RandomDesign, draw_design, draw_samples
from parity.studies.calibration.size import LEVEL, estimate_cost, get_test_options
from spatialnp_py._numerics.grouping import average_by_code
from spatialnp_py._types import Floats

SAMPLE_COUNT = 400
_MAX_COST = 3e5
_MIN_GROUP_SIZE = 5


class Comparison(NamedTuple):
    """A reference test, and the designs on which the default is compared with it."""

    name: str
    family: str
    design_count: int
    accepts: Callable[[RandomDesign], bool]
    compute_reference_power: Callable[[RandomDesign, Floats], float]


class PowerRecord(NamedTuple):
    comparison: str
    score: str
    design: str
    default_power: float
    reference_power: float


def _compute_power(samples: Floats, **options: Any) -> float:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return float(np.mean(snp.location_test(samples, **options).pvalue <= LEVEL))


def _compute_pooled_power(design: RandomDesign, samples: Floats) -> float:
    return _compute_power(samples, **get_test_options(design), equal_scatter=True)


def _compute_best_standardization_power(design: RandomDesign, samples: Floats) -> float:
    return max(
        _compute_power(samples, **get_test_options(design), standardize=method)
        for method in ("inner", "diagonal")
    )


def _compute_cluster_mean_power(design: RandomDesign, samples: Floats) -> float:
    groups = np.repeat(np.arange(len(design.sizes)), design.sizes)
    means = average_by_code(samples, design.units)
    return _compute_power(means, groups=groups, score=design.score)


def _has_few_rows_per_column(design: RandomDesign) -> bool:
    return design.p + len(design.sizes) < design.row_count < 4 * design.p


COMPARISONS = (
    Comparison("the pooled test", "groups", 16, lambda _: True, _compute_pooled_power),
    Comparison(
        "the better of inner and diagonal",
        "groups",
        12,
        _has_few_rows_per_column,
        _compute_best_standardization_power,
    ),
    Comparison(
        "the test of cluster means",
        "clusters",
        12,
        lambda _: True,
        _compute_cluster_mean_power,
    ),
)


def _draw_equal_scatter_design(
    comparison: Comparison, rng: np.random.Generator
) -> RandomDesign:
    while True:
        design = draw_design(rng, comparison.family)
        is_usable = (
            design.population in ("normal", "t3")
            and min(design.sizes) >= _MIN_GROUP_SIZE
            and estimate_cost(design) <= _MAX_COST
        )
        if is_usable and comparison.accepts(design):
            return replace(design, scales=(1.0,) * len(design.sizes))


def _draw_shift(design: RandomDesign, rng: np.random.Generator) -> Floats:
    """Return a shift of the first group in a random direction, for moderate power."""
    unit_count = sum(design.sizes)
    df = design.p * (len(design.sizes) - 1)
    noncentrality = 3 + 2.5 * (2 * df) ** 0.5
    if design.p < unit_count:
        noncentrality /= max(1 - design.p / unit_count, 0.25) ** 0.5
    precision = design.sizes[0] * (1 - design.sizes[0] / unit_count)
    direction = rng.standard_normal(design.p)
    covariance = (1 - design.correlation) * np.eye(design.p) + design.correlation
    squared_distance = direction @ np.linalg.solve(covariance, direction)
    return np.asarray(direction * (noncentrality / precision / squared_distance) ** 0.5)


def iterate_power_records(comparison: Comparison, seed: int) -> Iterator[PowerRecord]:
    """Measure both tests on the same samples of each design."""
    for index in range(comparison.design_count):
        rng = np.random.default_rng([seed, COMPARISONS.index(comparison), index])
        design = _draw_equal_scatter_design(comparison, rng)
        samples = draw_samples(design, np.zeros(len(design.sizes)), rng, SAMPLE_COUNT)
        samples[:, design.groups == 0] += _draw_shift(design, rng)
        yield PowerRecord(
            comparison.name,
            design.score,
            design.describe(),
            _compute_power(samples, **get_test_options(design)),
            comparison.compute_reference_power(design, samples),
        )
