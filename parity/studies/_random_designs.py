"""Spherical populations, designs drawn at random, and tables of rejection rates."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats

from parity.studies._populations import ELLIPTICAL, draw_population_samples
from parity.studies._report import StudyReport, require
from spatialnp_py._types import Floats

Size = tuple[int, int, int]  # samples, rows and columns

_INDEPENDENT_COLUMNS: dict[str, Callable[[np.random.Generator, Size], Floats]] = {
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "rounded": lambda rng, size: rng.normal(rng.random(size[2]), size=size).round(),
    "Poisson": lambda rng, size: rng.poisson(0.5, size).astype(float),
    "zero-inflated": lambda rng, size: (
        rng.lognormal(size=size) * (rng.random(size) < 0.5)
    ),
}
POPULATIONS = (*ELLIPTICAL, *_INDEPENDENT_COLUMNS)


class Trial(NamedTuple):
    """The p-values of one design's samples, drawn under the null hypothesis."""

    description: str
    pvalues: Floats


def draw_spherical_samples(
    population: str, rng: np.random.Generator, size: Size
) -> Floats:
    """Draw spherical rows, or independent columns of one distribution."""
    if population in ELLIPTICAL:
        return draw_population_samples(population, rng, size, 0)
    return _INDEPENDENT_COLUMNS[population](rng, size)


def draw_log_uniform(rng: np.random.Generator, lower: int, upper: int) -> int:
    """Draw an integer from `lower` to `upper`, uniformly on a logarithmic scale."""
    return int(math.exp(rng.uniform(math.log(lower), math.log(upper + 1))))


def format_rejection_rate(pvalues: Floats, level: float) -> str:
    """Return the percentage of `pvalues` up to `level`, with an exact 95% interval."""
    test = stats.binomtest(int((pvalues <= level).sum()), len(pvalues))
    digits = 1 if level >= 0.01 else 2
    rate, lower, upper = 100 * np.array([test.statistic, *test.proportion_ci()])
    return f"{rate:.{digits}f} ({lower:.{digits}f}–{upper:.{digits}f})"


def write_size_table(
    report: StudyReport, page: str, name: str, families: Mapping[str, list[Trial]]
) -> None:
    """Write each family's sizes and worst design.

    The study fails if a design exceeds 7% at 5%, or twice the level at 0.1%, by more
    than Monte Carlo error after Bonferroni's correction.
    """
    rows = []
    for family, trials in families.items():
        for level, limit in [(0.05, 0.07), (0.001, 0.002)]:
            for description, pvalues in trials:
                count = (pvalues <= level).sum()
                excess_pvalue = stats.binom.sf(count - 1, len(pvalues), limit)
                require(
                    excess_pvalue > 0.01 / len(trials),
                    f"{family}, {description}: {count} of {len(pvalues)} at {level}",
                )
        pooled = np.concatenate([trial.pvalues for trial in trials])
        sizes = [(trial.pvalues <= 0.05).mean() for trial in trials]
        worst = trials[np.argmax(sizes)]
        for trial, size in zip(trials, sizes, strict=True):
            print(f"{family}, {trial.description}: {size:.3f}")
        rows.append(
            [
                family,
                f"{len(trials)} × {len(worst.pvalues):,}",
                format_rejection_rate(pooled, 0.05),
                format_rejection_rate(pooled, 0.001),
                f"{worst.description}: {format_rejection_rate(worst.pvalues, 0.05)}",
                f"{100 * min(sizes):.1f}",
            ]
        )
    header = [
        "Test",
        "Designs × samples",
        "At 5%",
        "At 0.1%",
        "Worst design at 5%",
        "Lowest",
    ]
    report.write_table(page, name, header, rows)
