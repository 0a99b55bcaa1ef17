"""Tests of sphericity and scatter: the tables of docs/evidence/sphericity.md.

The comparison with Mauchly's test needs R.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from parity.studies._peers import evaluate_samples_in_r
from parity.studies._random_designs import (
    POPULATIONS,
    Trial,
    draw_log_uniform,
    draw_spherical_samples,
    write_size_table,
)
from parity.studies._report import StudyReport, run_study_parts
from spatialnp_py import scatter_test, sphericity_test
from spatialnp_py._types import Floats, Integers
from spatialnp_py.inference.scatter_kernel import count_shape_entries

_Aspect: TypeAlias = Literal["both", "spread", "shape"]
_TrialRunner: TypeAlias = Callable[[np.random.Generator, str], Trial]

PAGE = "evidence/sphericity.md"
SEED = 20270322
_SAMPLE_COUNT = 1000
_SMALL_SAMPLE_COUNT = 3000
_MAX_GROUPED_ROWS = 150
_MAX_SCATTER_ROWS = 300
_MAX_SCATTER_ELEMENTS = 20_000  # of one sample's pseudo-values


def _draw_groups(rng: np.random.Generator, min_size: int, max_size: int) -> Integers:
    """Draw the labels of 2 to 12 groups."""
    group_count = draw_log_uniform(rng, 2, 12)
    sizes = [draw_log_uniform(rng, min_size, max_size) for _ in range(group_count)]
    return np.arange(group_count).repeat(sizes)


def _shift_and_scale_groups(
    rng: np.random.Generator, X: Floats, groups: Integers, max_spread: float = 4
) -> Floats:
    """Give each group a random center, and a spread from 1 to `max_spread`."""
    spreads = max_spread ** rng.random(groups.max() + 1)
    centers = 5 * rng.standard_normal((len(spreads), X.shape[-1]))
    return np.asarray(X * spreads[groups, None] + centers[groups])


def _run_one_sample_trial(
    rng: np.random.Generator,
    population: str,
    *,
    row_range: tuple[int, int] = (5, 200),
    column_range: tuple[int, int] = (2, 500),
    sample_count: int = _SAMPLE_COUNT,
    has_center: bool = False,
) -> Trial:
    n = draw_log_uniform(rng, *row_range)
    p = draw_log_uniform(rng, *column_range)
    X = draw_spherical_samples(population, rng, (sample_count * (1 + has_center), n, p))
    if has_center:  # differences of two samples are symmetric about the origin
        X = X[::2] - X[1::2]
    X = X[np.ptp(X, axis=1).any(axis=1)]  # constant samples raise an error
    result = sphericity_test(X, center="origin" if has_center else "estimate")
    return Trial(f"{population}, {n} × {p}", result.pvalue)


def _run_grouped_trial(
    rng: np.random.Generator, population: str, repeated_measures: bool
) -> Trial:
    groups = _draw_groups(rng, 3, 200)
    while len(groups) > _MAX_GROUPED_ROWS:
        groups = _draw_groups(rng, 3, 200)
    p = draw_log_uniform(rng, 3, 12 if repeated_measures else 500)
    X = draw_spherical_samples(population, rng, (_SAMPLE_COUNT, len(groups), p))
    X = _shift_and_scale_groups(rng, X, groups)
    if repeated_measures:
        X += rng.integers(100, size=(*X.shape[:2], 1))  # the subjects' levels
    result = sphericity_test(X, groups=groups, repeated_measures=repeated_measures)
    return Trial(f"{population}, {_format_sizes(groups)} × {p}", result.pvalue)


def _format_sizes(groups: Integers) -> str:
    return "+".join(map(str, np.bincount(groups)))


def _run_scatter_trial(
    rng: np.random.Generator, population: str, aspect: _Aspect
) -> Trial:
    """Test groups with different centers, and for "shape" different spreads."""
    is_affordable = False
    while not is_affordable:
        groups = _draw_groups(rng, 4, 200)
        p = draw_log_uniform(rng, 2 if aspect == "shape" else 1, 500)
        element_count = len(groups) * count_shape_entries(p)
        is_affordable = (
            len(groups) <= _MAX_SCATTER_ROWS and element_count <= _MAX_SCATTER_ELEMENTS
        )
    X = draw_spherical_samples(population, rng, (_SAMPLE_COUNT, len(groups), p))
    description = f"{population}, {_format_sizes(groups)} × {p}"
    if p > 1 and rng.random() < 0.5:
        X += X[..., :1]
        description += ", correlated"
    X = _shift_and_scale_groups(rng, X, groups, 4 if aspect == "shape" else 1)
    return Trial(description, scatter_test(X, groups=groups, aspect=aspect).pvalue)


def _run_trials(run_trial: _TrialRunner, count: int, stream: int) -> list[Trial]:
    """Run `count` random designs for each population."""
    rng = np.random.default_rng([SEED, stream])
    return [run_trial(rng, population) for population in POPULATIONS * count]


def tabulate_sphericity_size(report: StudyReport) -> None:
    large = partial(_run_one_sample_trial, row_range=(501, 2000), column_range=(2, 8))
    wide = partial(
        _run_one_sample_trial,
        row_range=(10, 25),
        column_range=(25, 500),
        sample_count=_SMALL_SAMPLE_COUNT,
    )
    families: dict[str, tuple[_TrialRunner, int]] = {
        "Default": (_run_one_sample_trial, 3),
        "Small and wide": (wide, 2),
        "Over 500 rows": (large, 1),
        "`center`": (partial(_run_one_sample_trial, has_center=True), 1),
        "`groups`": (partial(_run_grouped_trial, repeated_measures=False), 1),
        "`groups`, `repeated_measures`": (
            partial(_run_grouped_trial, repeated_measures=True),
            1,
        ),
    }
    trials = {
        name: _run_trials(run_trial, count, stream)
        for stream, (name, (run_trial, count)) in enumerate(families.items(), 40)
    }
    write_size_table(report, PAGE, "size", trials)


def tabulate_scatter_size(report: StudyReport) -> None:
    design_counts: dict[_Aspect, int] = {"both": 1, "spread": 1, "shape": 2}
    families = {
        f'`"{aspect}"`': _run_trials(
            partial(_run_scatter_trial, aspect=aspect), count, stream
        )
        for stream, (aspect, count) in enumerate(design_counts.items(), 3)
    }
    write_size_table(report, PAGE, "scatter", families)


def _format_size_and_power(pvalues: Floats) -> str:
    """Format `pvalues` of null samples followed by those of as many alternatives."""
    size, power = 100 * (pvalues.reshape(2, -1) <= 0.05).mean(axis=1)
    return f"{size:.1f} / {power:.0f}"


def _draw_nulls_and_alternatives(
    population: str, rng: np.random.Generator, n: int, p: int, stretch: float
) -> Floats:
    X = draw_spherical_samples(population, rng, (_SAMPLE_COUNT, n, p))
    X[_SAMPLE_COUNT // 2 :, :, 0] *= stretch
    return X


def tabulate_scores(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 20])
    rows = []
    for population, n, p, stretch in [
        ("normal", 10, 2, 3),
        ("normal", 48, 3, 1.5),
        ("Cauchy", 48, 3, 1.5),
        ("t3", 30, 100, 2.5),
        ("lognormal", 40, 100, 4),
    ]:
        X = _draw_nulls_and_alternatives(population, rng, n, p, stretch)
        default = sphericity_test(X).pvalue
        signs = sphericity_test(X, score="sign").pvalue
        cells = map(_format_size_and_power, (default, signs))
        rows.append([f"{population}, {n} × {p}", f"{stretch:g}", *cells])
    report.write_table(PAGE, "scores", ["Data", "Factor", "Default", '`"sign"`'], rows)


def tabulate_mauchly(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 30])
    groups = np.arange(30) % 2
    call = "mauchly.test(lm(X ~ gl(2, 1, 30)), X = ~1)$p.value"
    rows = []
    for population in ("normal", "t3", "Cauchy", "lognormal"):
        X = _draw_nulls_and_alternatives(population, rng, len(groups), 4, 2)
        X += rng.standard_normal((*X.shape[:2], 1)) + np.outer(groups, range(4))
        robust = sphericity_test(X, groups=groups, repeated_measures=True).pvalue
        classical, _ = evaluate_samples_in_r("stats", call, X)
        rows.append([population, *map(_format_size_and_power, (robust, classical))])
    header = ["Errors", "`sphericity_test`", "`mauchly.test`"]
    report.write_table(PAGE, "mauchly", header, rows)


def main(argv: list[str]) -> None:
    parts = {
        "size": tabulate_sphericity_size,
        "scores": tabulate_scores,
        "mauchly": tabulate_mauchly,
        "scatter": tabulate_scatter_size,
    }
    run_study_parts("sphericity", parts, argv)
