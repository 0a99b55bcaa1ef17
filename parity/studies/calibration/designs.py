"""Random designs in which the printed null hypothesis of a location test is true."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from spatialnp_py._numerics.rows import normalize_rows
from spatialnp_py._types import Floats, Integers

Score: TypeAlias = Literal["sign", "rank"]

FAMILIES = ("groups", "clusters", "one sample", "blocks", "post-hoc", "variables")
POPULATIONS = ("normal", "t3", "lognormal", "rounded", "zero-inflated")
MAX_SD_RATIO = 4
_CENTERING_ELEMENTS = 10**5
_CENTERING_STEPS = 15


@dataclass(frozen=True)
class RandomDesign:
    """A study: its family, labels and error distribution."""

    family: str
    score: Score
    population: str
    sizes: tuple[int, ...]  # independent units in each group
    scales: tuple[float, ...]  # of each group's errors
    p: int
    correlation: float  # between any two columns
    groups: Integers  # of each row
    units: Integers | None = None  # each row's cluster or block
    unit_fraction: float = 0.0  # of the variance, shared by a unit's rows

    @property
    def row_count(self) -> int:
        return len(self.groups)

    @property
    def has_equal_scales(self) -> bool:
        return len(set(self.scales)) == 1

    @property
    def is_tied(self) -> bool:
        return self.population in ("rounded", "zero-inflated")

    def describe(self) -> str:
        sizes = "+".join(map(str, self.sizes))
        parts = [sizes, f"p = {self.p}", self.population]
        if self.family == "blocks":
            parts[0] = f"{self.sizes[0]} blocks of {len(self.sizes)} treatments"
        if not self.has_equal_scales:
            parts.append("SD " + ":".join(f"{scale:.2g}" for scale in self.scales))
        if self.correlation:
            parts.append(f"correlation {self.correlation:g}")
        if self.units is not None:
            parts.append(f"{self.row_count} rows")
        return ", ".join(parts)


def _draw_log_uniform(
    rng: np.random.Generator, low: int, high: int, size: int
) -> Integers:
    values = np.exp(rng.uniform(math.log(low), math.log(high + 1), size))
    return np.floor(values).astype(np.intp)


def _draw_scales(rng: np.random.Generator, group_count: int) -> tuple[float, ...]:
    """Return equal scales, or ones whose largest ratio is from 2 to 4."""
    if group_count == 1 or rng.random() < 1 / 3:
        return (1.0,) * group_count
    exponents = rng.random(group_count)
    exponents = (exponents - exponents.min()) / np.ptp(exponents)
    return tuple((rng.uniform(2, MAX_SD_RATIO) ** exponents).round(1).tolist())


def _draw_clusters(
    rng: np.random.Generator, sizes: Integers
) -> tuple[Integers, Integers]:
    """Return each row's group and cluster. Clusters have 1 to 60 rows."""
    cluster_groups = np.repeat(np.arange(len(sizes)), sizes)
    largest = _draw_log_uniform(rng, 2, 60, len(sizes))
    cluster_sizes = [
        _draw_log_uniform(rng, 1, largest[group], 1)[0] for group in cluster_groups
    ]
    clusters = np.repeat(np.arange(len(cluster_groups)), cluster_sizes)
    return cluster_groups[clusters], clusters


def _draw_blocks(
    rng: np.random.Generator, block_count: int, group_count: int
) -> tuple[Integers, Integers]:
    """Return each row's treatment and block, with or without replicates."""
    replicates = np.ones(block_count * group_count, np.intp)
    if rng.random() < 0.5:
        replicates = rng.integers(1, 5, len(replicates))
    blocks, groups = np.divmod(
        np.repeat(np.arange(len(replicates)), replicates), group_count
    )
    return groups, blocks


def draw_design(
    rng: np.random.Generator, family: str, max_size: int = 200
) -> RandomDesign:
    """Draw a design. Counts are log-uniform, so that small studies are well covered."""
    score: Score = "sign" if rng.random() < 0.5 else "rank"
    population = POPULATIONS[rng.integers(len(POPULATIONS))]
    min_group_count = 3 if family == "post-hoc" else 2
    group_count = int(_draw_log_uniform(rng, min_group_count, 12, 1)[0])
    if family == "one sample":
        group_count = 1
    sizes = _draw_log_uniform(rng, 3, max_size, group_count)
    if family == "blocks" or rng.random() < 0.25:
        sizes[:] = sizes[0]
    p = int(_draw_log_uniform(rng, 2 if family == "variables" else 1, 500, 1)[0])
    scales = _draw_scales(rng, group_count)
    correlation = float(rng.choice([0, 0, 0.5, 0.9])) if p > 1 else 0.0

    groups = np.repeat(np.arange(group_count), sizes)
    units = None
    unit_fraction = 0.0
    if family == "blocks":
        groups, units = _draw_blocks(rng, sizes[0], group_count)
    elif family == "clusters" or (family == "one sample" and rng.random() < 0.3):
        groups, units = _draw_clusters(rng, sizes)
        unit_fraction = float(rng.choice([0.1, 0.5, 0.9]))
    # Skewed groups are centered numerically, which needs exchangeable columns and no
    # blocks. The signed-rank test assumes symmetry.
    if population == "lognormal" and (group_count == 1 or len(set(scales)) > 1):
        correlation = 0.0
        if family == "blocks" or (group_count == 1 and score == "rank"):
            population = "t3"
        elif (
            family == "post-hoc" and score == "rank"
        ):  # equal mean ranks are not transitive
            scales = (1.0,) * group_count
    return RandomDesign(
        family,
        score,
        population,
        tuple(sizes.tolist()),
        scales,
        p,
        correlation,
        groups,
        units,
        unit_fraction,
    )


def _draw_normal_rows(
    design: RandomDesign, rng: np.random.Generator, shape: tuple[int, int]
) -> Floats:
    rows = rng.standard_normal((*shape, design.p))
    if not design.correlation:
        return rows
    common = rng.standard_normal((*shape, 1))
    return np.asarray(
        (1 - design.correlation) ** 0.5 * rows + design.correlation**0.5 * common
    )


def _compute_mean_sign(differences: Floats, stretch: float) -> tuple[float, float]:
    """Return the mean component of the signs, and their variance along the diagonal.

    The rows are first stretched along the diagonal. That variance is 1 when the signs
    are spherical.
    """
    stretched = differences + (stretch - 1) * differences.mean(axis=1, keepdims=True)
    sums = normalize_rows(stretched).sum(axis=1)
    return sums.mean() / differences.shape[1] / stretch, np.mean(sums**2)


def _find_lognormal_offsets(design: RandomDesign, rng: np.random.Generator) -> Floats:
    """Return the offset of each lognormal group that makes the null hypothesis true.

    The columns are exchangeable, so one number serves them all, and an inner
    standardization only stretches the diagonal. A fixed-point iteration on a large
    sample sets each group's mean score to zero.
    """
    p = 1 if design.family == "variables" else design.p
    row_count = max(_CENTERING_ELEMENTS // p, 1000)
    scales = np.array(design.scales)
    rows = np.exp(rng.standard_normal((row_count, p)))
    if design.score == "sign":
        is_inner = sum(design.sizes) >= 4 * p
        center = 1.0
        stretch = 1.0
        for _ in range(_CENTERING_STEPS):
            mean_sign, variance = _compute_mean_sign(rows - center, stretch)
            center += p**0.5 * mean_sign
            if is_inner:
                stretch /= variance**0.5
        return np.asarray(-center * scales)
    partners = np.exp(rng.standard_normal((row_count, p)))
    fractions = np.divide(design.sizes, sum(design.sizes))
    partner_groups = rng.choice(len(scales), row_count, p=fractions)
    partners *= scales[partner_groups, None]
    offsets: Floats = -1.4 * scales
    for _ in range(_CENTERING_STEPS):
        for group, scale in enumerate(scales):
            shifts = offsets[group] - offsets[partner_groups, None]
            differences = scale * rows - partners + shifts
            step_length = np.median(np.linalg.norm(differences, axis=1))
            offsets[group] -= step_length * normalize_rows(differences).mean()
    return offsets


def find_null_offsets(design: RandomDesign, rng: np.random.Generator) -> Floats:
    """Return the offset to add to each group's scaled errors."""
    is_exchangeable = design.has_equal_scales and len(design.sizes) > 1
    if design.population != "lognormal" or is_exchangeable:
        return np.zeros(len(design.sizes))
    return _find_lognormal_offsets(design, rng)


def draw_samples(
    design: RandomDesign, offsets: Floats, rng: np.random.Generator, count: int
) -> Floats:
    """Return a stack of `count` samples, with `offsets` added to the groups."""
    shape = (count, design.row_count)
    rows = _draw_normal_rows(design, rng, shape)
    if design.unit_fraction:
        assert design.units is not None
        shared = _draw_normal_rows(design, rng, (count, design.units.max() + 1))
        rows *= (1 - design.unit_fraction) ** 0.5
        rows += design.unit_fraction**0.5 * shared[:, design.units]
    # Discrete data are symmetric unless the groups are exchangeable.
    is_exchangeable = design.has_equal_scales and len(design.sizes) > 1
    if design.population == "t3":
        rows /= np.sqrt(rng.chisquare(3, (*shape, 1)) / 3)
    elif design.population == "lognormal":
        rows = np.exp(rows)
    elif design.population == "zero-inflated":
        values = np.exp(rows) if is_exchangeable else rows
        rows = values * (rng.random(rows.shape) < 0.4)
    rows = rows * np.take(design.scales, design.groups)[:, None]
    if design.population == "rounded":
        rows = np.round(rows + 0.3 if is_exchangeable else rows)
    if design.family == "blocks":
        assert design.units is not None
        rows += rng.integers(-20, 20, (count, design.units.max() + 1, design.p))[
            :, design.units
        ]
    return np.asarray(rows + offsets[design.groups, None])
