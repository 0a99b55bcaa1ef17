"""The rate at which default tests reject a true null hypothesis, on random designs."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import spatialnp_py as snp
from parity.studies.calibration.designs import (
    FAMILIES,
    RandomDesign,
    draw_design,
    draw_samples,
    find_null_offsets,
)
from spatialnp_py._errors import DataError
from spatialnp_py._numerics.rows import iterate_chunks
from spatialnp_py._types import Floats

LEVEL = 0.05
TAIL_LEVEL = 0.001
_MAX_STACK_ELEMENTS = 2**20


class Part(NamedTuple):
    """A number of designs of one family, each with a fixed number of samples."""

    name: str
    family: str
    design_count: int
    sample_count: int
    max_cost: float  # designs with a larger `estimate_cost` are drawn again
    accepts: Callable[[RandomDesign], bool] = lambda _: True


def _is_large(design: RandomDesign) -> bool:
    return design.row_count > 300


def _is_skewed_with_inner_shape(design: RandomDesign) -> bool:
    is_inner = 1 < design.p <= design.row_count / 4
    return is_inner and design.population == "lognormal" and not design.has_equal_scales


# 1,000 samples put a true 8% more than three standard errors above 5%.
PARTS = (
    Part("groups", "groups", 50, 1000, 6e5),
    Part("large groups", "groups", 12, 1000, 2e7, _is_large),
    Part("skewed groups", "groups", 10, 1000, 5e5, _is_skewed_with_inner_shape),
    Part("clusters", "clusters", 20, 1000, 6e5),
    Part("one sample", "one sample", 24, 1000, 6e5),
    Part("blocks", "blocks", 10, 1000, 1e5),
    Part("post-hoc", "post-hoc", 6, 1000, 6e4),
    Part("variables", "variables", 8, 1000, 1e5),
    Part("far tail", "groups", 10, 10_000, 2e4),
)


class SizeRecord(NamedTuple):
    part: str
    score: str
    design: str
    smallest_size: int
    is_discrete: bool
    sample_count: int
    answer_count: int  # the other samples raised a DataError, as for a constant column
    rejection_count: int
    tail_rejection_count: int


def estimate_cost(design: RandomDesign) -> float:
    """Return a rough measure of one test's time, to limit the study's length."""
    n = design.row_count
    cost = n * n * (design.p + 2 * len(design.sizes)) + 200 * n * design.p
    if design.family == "blocks" and design.score == "sign":  # a median in every block
        # With ties, their common shape often has no solution, which is slow to show.
        return (1000.0 if design.is_tied and design.p > 1 else 5.0) * cost
    return float(cost)


def get_test_options(design: RandomDesign) -> dict[str, Any]:
    """Return the arguments that describe `design` to a test."""
    options: dict[str, Any] = {"score": design.score}
    if len(design.sizes) > 1:
        options["groups"] = design.groups
    if design.units is not None:
        options["blocks" if design.family == "blocks" else "clusters"] = design.units
    return options


def _compute_stack_pvalues(design: RandomDesign, samples: Floats) -> Floats:
    options = get_test_options(design)
    if design.family == "post-hoc":
        tables = [
            snp.posthoc_test(X, confidence_level=None, **options) for X in samples
        ]
        return np.array([table.pvalue_adjusted.min() for table in tables])
    if design.family == "variables":
        options["statistic"] = "max"
    return np.asarray(snp.location_test(samples, **options).pvalue)


def compute_default_pvalues(design: RandomDesign, samples: Floats) -> Floats:
    """Return each sample's p-value, or smallest adjusted one; NaN if it has none."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return _compute_stack_pvalues(design, samples)
    except DataError:
        if len(samples) == 1:
            return np.full(1, np.nan)
    halves = np.array_split(samples, 2)
    return np.concatenate([compute_default_pvalues(design, half) for half in halves])


def measure_size(
    part_name: str, design: RandomDesign, sample_count: int, rng: np.random.Generator
) -> SizeRecord:
    """Count the rejections in `sample_count` samples of `design`."""
    offsets = find_null_offsets(design, rng)
    pvalues = np.empty(sample_count)
    for chunk in iterate_chunks(
        sample_count, design.row_count * design.p, _MAX_STACK_ELEMENTS
    ):
        samples = draw_samples(design, offsets, rng, chunk.stop - chunk.start)
        pvalues[chunk] = compute_default_pvalues(design, samples)
    tests_single_columns = design.p == 1 or design.family == "variables"
    return SizeRecord(
        part=part_name,
        score=design.score,
        design=design.describe(),
        smallest_size=min(design.sizes),
        is_discrete=tests_single_columns and (design.is_tied or design.score == "sign"),
        sample_count=sample_count,
        answer_count=int(np.count_nonzero(~np.isnan(pvalues))),
        rejection_count=int(np.count_nonzero(pvalues <= LEVEL)),
        tail_rejection_count=int(np.count_nonzero(pvalues <= TAIL_LEVEL)),
    )


def draw_affordable_design(part: Part, rng: np.random.Generator) -> RandomDesign:
    """Draw a design that `part` accepts, within its cost."""
    while True:
        design = draw_design(rng, part.family)
        if part.accepts(design) and estimate_cost(design) <= part.max_cost:
            return design


def iterate_size_records(part: Part, seed: int) -> Iterator[SizeRecord]:
    """Measure each design of `part`."""
    for index in range(part.design_count):
        rng = np.random.default_rng(
            [seed, FAMILIES.index(part.family), int(part.max_cost), index]
        )
        design = draw_affordable_design(part, rng)
        yield measure_size(part.name, design, part.sample_count, rng)
