"""The size and power of `normality_test`, beside ICS's two tests."""

import argparse
from collections.abc import Callable, Sequence

import numpy as np

from parity.pages import format_markdown_table
from parity.studies._populations import Floats, draw_population_samples
from parity.studies._report import require
from spatialnp_py import normality_test
from spatialnp_py.compat import ics

NULL_SIZES = [
    (6, 3),
    (12, 1),
    (15, 2),
    (40, 4),
    (33, 18),
    (170, 7),
    (600, 2),
    (1500, 6),
    (700, 30),
]
POWER_SIZES = [(20, 3), (80, 3), (200, 10)]
# Rounded normal data have nearly normal moments, so no test is expected to detect them.
MIN_POWERS = {"t3": 0.5, "skewed": 0.8, "five-level": 0}
_MIN_NULL_DRAW_COUNT = 3999  # of the test's own simulated null distribution
_MAX_STANDARD_ERRORS = 4
TESTS: dict[str, Callable[[Floats], float]] = {
    "`normality_test`": lambda X: normality_test(X).pvalue,
    "`mvnorm.skew.test`": lambda X: ics.mvnorm_skew_test(X).p_value,
    "`mvnorm.kur.test`": lambda X: ics.mvnorm_kur_test(X, "satterthwaite").p_value,
}


def _simulate_pvalues(
    population: str, n: int, p: int, replicate_count: int
) -> list[Floats]:
    """Return the p-values of each test that accepts `p` columns, on common samples."""
    rng = np.random.default_rng([1, n, p])
    tests = list(TESTS.values())
    if p == 1:  # the ICS tests need two columns
        tests = tests[:1]
    samples = (
        draw_population_samples(population, rng, (1, n, p))[0]
        for _ in range(replicate_count)
    )
    return list(np.array([[test(X) for test in tests] for X in samples]).T)


def _format_rejection_rate(pvalues: Floats, level: float = 0.05) -> str:
    return f"{100 * np.mean(pvalues <= level):.1f}"


def _check_size(pvalues: Floats, level: float, n: int, p: int) -> None:
    """Require a rejection rate within Monte Carlo error of `level`."""
    rate = np.mean(pvalues <= level)
    variance = level * (1 - level) * (1 / len(pvalues) + 1 / _MIN_NULL_DRAW_COUNT)
    require(
        abs(rate - level) <= _MAX_STANDARD_ERRORS * variance**0.5,
        f"the size is {rate:.1%} at level {level:.0%} for {n} × {p}",
    )


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m parity study normality")
    parser.add_argument("--replicates", type=int, default=4000, help="for each size")
    replicate_count = parser.parse_args(argv).replicates

    rows = []
    for n, p in NULL_SIZES:
        pvalues, *ics_pvalues = _simulate_pvalues("normal", n, p, replicate_count)
        _check_size(pvalues, 0.01, n, p)
        _check_size(pvalues, 0.05, n, p)
        rates = [
            _format_rejection_rate(pvalues, 0.01),
            _format_rejection_rate(pvalues),
            *(map(_format_rejection_rate, ics_pvalues) if ics_pvalues else "––"),
        ]
        rows.append([f"{n} × {p}", *rates])
    print(
        format_markdown_table(["Data", "`normality_test` at 1%", *TESTS], rows),
        end="\n\n",
    )

    rows = []
    for population, min_power in MIN_POWERS.items():
        for n, p in POWER_SIZES:
            all_pvalues = _simulate_pvalues(population, n, p, replicate_count // 4)
            power = np.mean(all_pvalues[0] <= 0.05)
            require(
                power >= min_power,
                f"the power is {power:.1%} for {population} data of {n} × {p}",
            )
            rates = [_format_rejection_rate(pvalues) for pvalues in all_pvalues]
            rows.append([population, f"{n} × {p}", *rates])
    print(format_markdown_table(["Population", "Data", *TESTS], rows))
