"""Simulated power against `location_test` itself: the tables of docs/planning.md."""

from typing import Literal

import numpy as np

from parity.studies._random_designs import draw_log_uniform
from parity.studies._report import StudyReport, require, run_study_parts
from spatialnp_py import location_power, location_sample_size, location_test
from spatialnp_py._types import Floats

PAGE = "planning.md"
SEED = 20270323
_DESIGN_COUNT = 12
_DIRECT_COUNT = 1000
_PILOT_COUNT = 100
_PILOT_SIMULATION_COUNT = 400
_PILOT_SHIFT = np.full(3, 0.5)
_CURVE_SIZES = np.array([16, 32, 50, 72, 110, 200])


def _compare_with_direct_simulation(rng: np.random.Generator) -> tuple[str, Floats]:
    """Return a random design, with both of its powers and their standard errors."""
    group_count = draw_log_uniform(rng, 2, 4)
    sizes = np.array([draw_log_uniform(rng, 4, 30) for _ in range(group_count)])
    p = draw_log_uniform(rng, 1, 30)
    spreads = 3 ** rng.random(group_count)
    score: Literal["sign", "rank"] = "rank" if rng.integers(2) else "sign"
    is_skewed = rng.random() < 0.5

    def draw_errors(*shape: int) -> Floats:
        normal = rng.standard_normal((*shape, p))
        if is_skewed:
            return np.exp(normal)
        return normal / np.sqrt(rng.chisquare(3, (*shape, 1)) / 3)

    if is_skewed:  # unequal spreads would move the groups' locations
        spreads[:] = 1
    standard_error = np.sqrt(np.sum(spreads[:2] ** 2 / sizes[:2]))
    centers = np.zeros((group_count, p))
    centers[0] = 3.5 * standard_error * p**-0.25
    estimate = location_power(
        centers,
        int(sizes[0]),
        allocation=sizes,
        spreads=spreads,
        population=draw_errors(20_000) if is_skewed else "t3",
        score=score,
        rng=rng,
    )
    groups = np.arange(group_count).repeat(sizes)
    X = draw_errors(_DIRECT_COUNT, len(groups)) * spreads[groups, None]
    result = location_test(X + centers[groups], groups=groups, score=score)
    direct = (result.pvalue <= 0.05).mean()
    error = np.sqrt(estimate.standard_error**2 + direct * (1 - direct) / _DIRECT_COUNT)
    population = "lognormal pilot" if is_skewed else "t₃"
    description = f"{score}s, {population}, {'+'.join(map(str, sizes))} × {p}"
    return description, 100 * np.array([estimate.power, direct, error])


def tabulate_agreement(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 0])
    trials = [_compare_with_direct_simulation(rng) for _ in range(_DESIGN_COUNT)]
    powers, direct, errors = np.transpose([values for _, values in trials])
    differences = powers - direct
    for (description, values), difference in zip(trials, differences, strict=True):
        print(description, values.round(1))
        require(abs(difference) < 3.5 * values[2], f"{description}: {values}")
    worst = np.abs(differences).argmax()
    header = ["Designs", "Mean difference", "RMS (expected)", "Largest"]
    row = [
        str(_DESIGN_COUNT),
        f"{differences.mean():.1f}",
        f"{np.mean(differences**2) ** 0.5:.1f} ({np.mean(errors**2) ** 0.5:.1f})",
        f"{differences[worst]:.1f}: {trials[worst][0]}",
    ]
    report.write_table(PAGE, "agreement", header, [row])


def _simulate_true_powers(rng: np.random.Generator) -> Floats:
    """Return the power of two lognormal groups of each of `_CURVE_SIZES`."""
    pairs = (rng.lognormal(size=(2, _DIRECT_COUNT, n, 3)) for n in _CURVE_SIZES)
    pvalues = [location_test(X + _PILOT_SHIFT, Y).pvalue for X, Y in pairs]
    return np.asarray(np.mean(np.less_equal(pvalues, 0.05), axis=1))


def tabulate_pilot_power(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 1])
    curve = _simulate_true_powers(rng)
    rows = []
    for pilot_size in (30, 200):
        plans = [
            location_sample_size(
                _PILOT_SHIFT,
                population=rng.lognormal(size=(pilot_size, 3)),
                n_simulations=_PILOT_SIMULATION_COUNT,
                rng=rng,
            )
            for _ in range(_PILOT_COUNT)
        ]
        root_sizes = np.sqrt([plan.n for plan in plans])
        powers = np.interp(root_sizes, np.sqrt(_CURVE_SIZES), curve)
        lower, upper = np.transpose([plan.power_interval for plan in plans])
        coverage = np.mean((lower <= powers) & (powers <= upper))
        require(coverage > 0.88, f"limits from {pilot_size} rows cover {coverage:.0%}")
        first, median, last = 100 * np.quantile(powers, [0.1, 0.5, 0.9])
        rows.append(
            [
                str(pilot_size),
                f"{median:.0f} ({first:.0f}–{last:.0f})",
                f"{100 * np.median(lower):.0f}–{100 * np.median(upper):.0f}",
                f"{100 * coverage:.0f}",
            ]
        )
    header = ["Pilot rows", "True power: median (deciles)", "Median limits", "Coverage"]
    report.write_table(PAGE, "pilot", header, rows)


def main(argv: list[str]) -> None:
    parts = {"agreement": tabulate_agreement, "pilot": tabulate_pilot_power}
    run_study_parts("planning", parts, argv)
