"""Coverage of regions, and size of regression's tests, on designs drawn at random.

``python -m parity study coverage`` fills the tables of docs/evidence/coverage.md, in
about 20 minutes of one core. The numbers of designs and samples are fixed.
"""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import stats

from parity.studies._populations import draw_population_samples
from parity.studies._report import StudyReport, require, run_study_parts
from spatialnp_py import SpatialRegression, location_estimate
from spatialnp_py._errors import DataError
from spatialnp_py._input.design import read_design
from spatialnp_py._input.options import SolverOptions
from spatialnp_py._types import Booleans, Floats, Integers
from spatialnp_py.inference.regions import compute_shift_intervals

Score: TypeAlias = Literal["sign", "rank", "identity"]
Errors: TypeAlias = Literal["equal", "group", "crossed", "covariate"]

_PAGE = "evidence/coverage.md"
_SEED = 731_906
_REGION_DESIGN_COUNT = 32
_REGRESSION_DESIGN_COUNT = 11
# A rate of 5% exceeds 6.4% in 3% of runs, and a rate of 8% does in 95%.
_SAMPLE_COUNT = 800
_GROWTH_SAMPLE_COUNT = 300
_MAX_SIZE = 0.07
_MAX_MISS_RATE = 0.08
# Costlier designs are redrawn. The cost is rows times responses times coefficients.
_MAX_COST = 5000
_MAX_CLUSTERED_COST = 2000
_WORST_DESIGN_COUNT = 3
_TARGET_ROW_COUNT = 20_000  # in the sample that gives a skewed population's target
_ZERO_ATOL = 1e-9  # a limit this close to the target covers it
_SKEWED = ("skewed", "zero-inflated")
_POPULATIONS = ("normal", "t3", "rounded", *_SKEWED)


class Scenario(NamedTuple):
    """A design and a population without effects."""

    sizes: tuple[int, ...]  # the units in each group
    p: int
    score: Score
    population: str = "normal"
    errors: Errors = "equal"  # what the spread depends on
    ratio: float = 1.0  # the first group's SD over the others'
    covariates: int = 0
    log_sd: float = 0.0  # of lognormal covariates; normal ones if zero
    max_cluster_size: int = 1  # sizes are log-uniform from 1, and the ICC is 1/2
    correlation: float = 0.5  # between the latent responses

    @property
    def residual_df(self) -> int:
        return sum(self.sizes) - len(self.sizes) - self.covariates

    def is_affordable(self) -> bool:
        """Return True if the expected cost of a sample is within the study's limit."""
        cost = sum(self.sizes) * self.p * (len(self.sizes) + self.covariates)
        if self.max_cluster_size == 1:
            return cost <= _MAX_COST
        mean_size = (self.max_cluster_size - 1) / np.log(self.max_cluster_size)
        return bool(cost * mean_size <= _MAX_CLUSTERED_COST)

    def _draw_errors(self, rng: np.random.Generator, n: int) -> Floats:
        """Draw (n, p) errors; "zero-inflated" ones are lognormal, with 30% zeros."""
        is_inflated = self.population == "zero-inflated"
        population = "skewed" if is_inflated else self.population
        shape = (1, n, self.p)
        errors = draw_population_samples(population, rng, shape, self.correlation)
        if is_inflated:
            errors[0] *= rng.random((n, self.p)) > 0.3
        return np.asarray(errors[0])

    def format_label(self) -> str:
        parts = [" + ".join(map(str, self.sizes)), f"p = {self.p}"]
        parts += [f"{self.score}s", self.population]
        if self.p > 1:
            parts.append(f"r = {self.correlation:g}")
        if self.errors == "covariate":
            parts.append("SD ∝ x")
        elif self.errors != "equal":
            parts.append(f"{self.errors} SD × {self.ratio:.2g}")
        if self.covariates:
            parts.append(f"{self.covariates} × {'skewed ' if self.log_sd else ''}x")
        if self.max_cluster_size > 1:
            parts.append(f"clusters to {self.max_cluster_size}")
        return ", ".join(parts)

    def draw_sample(
        self, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Integers, Integers | None]:
        """Return the covariates, the responses, the groups and the clusters."""
        unit_count = sum(self.sizes)
        log_sizes = rng.uniform(0, np.log(self.max_cluster_size), unit_count)
        units = np.arange(unit_count).repeat(np.exp(log_sizes).round().astype(int))
        groups = np.arange(len(self.sizes)).repeat(self.sizes)[units]
        n = len(units)
        x = rng.standard_normal((n, self.covariates))
        if self.log_sd:
            x = np.exp(self.log_sd * x)
        y = self._draw_errors(rng, n)
        if self.max_cluster_size > 1:
            y += self._draw_errors(rng, unit_count)[units]
        in_first = groups[:, None] == 0
        spreads: dict[Errors, Floats | float] = {
            "equal": 1,
            "group": np.where(in_first, self.ratio, 1),
            "crossed": np.where(
                in_first == (np.arange(self.p) % 2 == 0), self.ratio, 1
            ),
            "covariate": np.abs(x[:, :1]),
        }
        clusters = units if self.max_cluster_size > 1 else None
        return x, y * spreads[self.errors], groups, clusters


# Chosen for their skewness, unequal spreads and leverage points.
_HARD_REGIONS = (
    Scenario((18,), 8, "rank", "skewed"),
    Scenario((20,), 3, "rank", "skewed", correlation=0),
    Scenario((20,), 3, "sign", "skewed", correlation=0),
    Scenario((3,), 2, "rank", "skewed", correlation=0),
    Scenario((5,), 2, "sign", "skewed", correlation=0),
    Scenario((20,), 100, "sign", "skewed", correlation=0),
)
_HARD_REGRESSIONS = (
    Scenario((10, 4, 4, 4), 1, "rank", "rounded", "covariate", 1, 2, 1.5, 20),
    Scenario((5, 20), 1, "rank", "t3", "group", 4, covariates=1),
    Scenario((60,), 1, "rank", errors="covariate", covariates=1, log_sd=1.5),
)


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_scenario(rng: np.random.Generator, group_count: int, index: int) -> Scenario:
    """Draw the settings that regions and regression share.

    Scores alternate with `index`, and a quarter of its values have clusters.
    """
    error_types: list[Errors] = ["equal", "group", "group", "crossed"]
    max_size = _draw_log_uniform(rng, 20, 200)
    return Scenario(
        sizes=tuple(
            round(_draw_log_uniform(rng, 3, max_size)) for _ in range(group_count)
        ),
        p=round(500 ** (rng.random() ** 2)),
        score="rank" if index % 2 else "sign",
        population=str(rng.choice(_POPULATIONS)),
        errors=error_types[rng.integers(4)] if group_count > 1 else "equal",
        ratio=_draw_log_uniform(rng, 1 / 4, 4),
        max_cluster_size=int(rng.choice([5, 20, 60])) if index % 8 >= 6 else 1,
        correlation=float(rng.choice([0, 0.5, 0.8])),
    )


def draw_region_scenario(rng: np.random.Generator, index: int) -> Scenario:
    """Draw one or two groups."""
    while True:
        scenario = _draw_scenario(rng, int(rng.integers(1, 3)), index)
        if scenario.is_affordable():
            return scenario


def draw_regression_scenario(rng: np.random.Generator, index: int) -> Scenario:
    """Draw up to 12 groups and three covariates.

    Skewed errors have equal spreads, as otherwise their centers would differ.
    """
    while True:
        group_count = int(_draw_log_uniform(rng, 1, 13))
        scenario = _draw_scenario(rng, group_count, index)._replace(
            covariates=int(rng.integers(group_count == 1, 4)),
            log_sd=float(rng.choice([0, 1, 1.5])),
        )
        if scenario.covariates and rng.random() < 1 / 2:
            scenario = scenario._replace(errors="covariate")
        if scenario.population in _SKEWED:
            scenario = scenario._replace(errors="equal")
        if scenario.residual_df >= 2 and scenario.is_affordable():
            return scenario


def _has_region(scenario: Scenario) -> bool:
    return scenario.residual_df >= scenario.p


def _compute_target(scenario: Scenario, rng: np.random.Generator) -> Floats:
    """Return the estimand: zero by symmetry, or else the estimate of a large sample."""
    is_symmetric = scenario.population not in _SKEWED
    if is_symmetric or (len(scenario.sizes) == 2 and scenario.errors == "equal"):
        return np.zeros(scenario.p)
    copies = _TARGET_ROW_COUNT // (
        sum(scenario.sizes) * min(scenario.max_cluster_size, 4)
    )
    large = scenario._replace(sizes=tuple(size * copies for size in scenario.sizes))
    _, y, groups, clusters = large.draw_sample(rng)
    design = read_design(
        y,
        groups=groups if groups.any() else None,
        clusters=clusters,
        nan_policy="raise",
    )
    standardization = "inner" if _has_region(scenario) else "diagonal"
    options = SolverOptions(tol=1e-4, n_lags=10, workers=1)
    return compute_shift_intervals(
        design, scenario.score, standardization, options, 0.95, None
    )[0]


def _collect_samples(
    simulate_sample: Callable[[int], list[float]], p: int, sample_count: int
) -> Floats:
    """Stack `sample_count` results, for each of the `p` responses in turn.

    A sample that the library rejects, as for a constant column, is redrawn.
    """
    rows = []
    for index in range(10 * sample_count):
        with contextlib.suppress(DataError):
            rows.append(simulate_sample(index % p))
        if len(rows) == sample_count:
            break
    require(len(rows) == sample_count, "most samples raise DataError")
    return np.array(rows, dtype=float)


def simulate_region_misses(
    scenario: Scenario, sample_count: int, rng: np.random.Generator
) -> Booleans:
    """Return, for each sample, whether the region and one interval miss the target.

    Without enough units for a region, the interval is that of the post-hoc tests.
    """
    target = _compute_target(scenario, rng)

    def simulate_sample(column: int) -> list[float]:
        _, y, codes, clusters = scenario.draw_sample(rng)
        groups = codes if codes.any() else None
        is_in_region = True
        if _has_region(scenario):
            estimate = location_estimate(
                y, groups=groups, clusters=clusters, score=scenario.score, workers=1
            )
            is_in_region = estimate.contains(target)
            _, _, lower, upper = estimate.intervals("none").to_numpy().T
        else:
            design = read_design(
                y, groups=groups, clusters=clusters, nan_policy="raise"
            )
            _, lower, upper = compute_shift_intervals(
                design, scenario.score, "inner", SolverOptions(workers=1), 0.95, None
            )
        is_covered = (lower - _ZERO_ATOL <= target) & (target <= upper + _ZERO_ATOL)
        return [is_in_region, is_covered[column]]

    return np.asarray(_collect_samples(simulate_sample, scenario.p, sample_count) == 0)


def simulate_regression_pvalues(
    scenario: Scenario, sample_count: int, rng: np.random.Generator
) -> Floats:
    """Return each sample's score, Wald and t p-values of a term, and its intercept's.

    The term is the first covariate if it sets the spread or there is one group, and
    otherwise the groups. A test without a p-value counts as 1.
    """
    dummy_count = len(scenario.sizes) - 1
    tests_groups = dummy_count and scenario.errors != "covariate"
    columns = range(dummy_count) if tests_groups else [dummy_count]

    def simulate_sample(response: int) -> list[float]:
        x, y, groups, clusters = scenario.draw_sample(rng)
        X = np.hstack([groups[:, None] == np.arange(dummy_count), x])
        model = SpatialRegression(score_type=scenario.score, workers=1)
        model.fit(X, y, clusters=clusters)
        score_test = model.score_test([f"x{column}" for column in columns])
        wald = model.contrast(np.eye(X.shape[1])[columns])
        table = model.coef_table().pvalue.to_numpy().reshape(scenario.p, -1)
        t_pvalues = table[response, [columns[0] + 1, 0]]
        return [score_test.pvalue, wald.pvalue, *t_pvalues]

    pvalues = _collect_samples(simulate_sample, scenario.p, sample_count)
    return np.asarray(np.nan_to_num(pvalues, nan=1))


def simulate_growth_power(
    score: Score, effect: float, sample_count: int, rng: np.random.Generator
) -> float:
    """Return the power for unequal growth rates, in the design of nlme's BodyWeight.

    The parameters are rounded from its mixed model with random intercepts and slopes.
    `effect` multiplies the differences between the diets' slopes.
    """
    days = np.tile([1, 8, 15, 22, 29, 36, 43, 44, 50, 57, 64], 16)
    rats = np.arange(16).repeat(11)
    diets = np.repeat([0, 1, 2], [88, 44, 44])
    dummies = diets[:, None] == [1, 2]
    X = np.column_stack([dummies * days[:, None], dummies, days])
    means = 251.7 + X @ [0.606 * effect, 0.298 * effect, 200.7, 252.1, 0.36]
    covariance = np.outer([36.94, 0.2484], [36.94, 0.2484]) * [[1, -0.149], [-0.149, 1]]
    rejection_count = 0
    for _ in range(sample_count):
        levels, slopes = rng.multivariate_normal([0, 0], covariance, 16)[rats].T
        y = means + levels + slopes * days + rng.normal(0, 4.444, len(days))
        model = SpatialRegression(score_type=score).fit(X, y, clusters=rats)
        rejection_count += model.score_test(["x0", "x1"]).pvalue <= 0.05
    return rejection_count / sample_count


def _format_rate(events: Booleans, digits: int = 1) -> str:
    """Return a percentage with its Clopper-Pearson 95% interval."""
    test = stats.binomtest(int(events.sum()), events.size)
    rate, low, high = 100 * np.array([test.statistic, *test.proportion_ci()])
    return f"{rate:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def _write_rate_tables(
    report: StudyReport,
    name: str,
    families: Mapping[str, Sequence[tuple[Scenario, Booleans]]],
    max_rate: float,
) -> None:
    """Write each family's rates of events, and its worst designs.

    The study fails if a design exceeds `max_rate` by more than Monte Carlo error, after
    Bonferroni's correction.
    """
    rows = []
    worst_rows = []
    for family, results in families.items():
        events = np.array([design_events for _, design_events in results])
        rates = events.mean(axis=1)
        worst_indices = np.argsort(-rates, kind="stable")[:_WORST_DESIGN_COUNT]
        max_count = stats.binom.isf(0.01 / len(rates), events.shape[1], max_rate)
        require(
            events.sum(axis=1).max() <= max_count,
            f"{family}, {results[worst_indices[0]][0].format_label()}: {rates.max()}",
        )
        quantiles = [f"{100 * rate:.1f}" for rate in np.quantile(rates, [0, 0.5, 1])]
        rows.append([family, str(len(rates)), _format_rate(events), *quantiles])
        worst_rows += [
            [family, _format_rate(events[index]), results[index][0].format_label()]
            for index in worst_indices
        ]
    header = ["", "Designs", "All samples", "Lowest", "Median", "Highest"]
    report.write_table(_PAGE, name, header, rows)
    report.write_table(_PAGE, f"{name}-worst", ["", "Rate", "Design"], worst_rows)


def _list_designs(
    part: int,
    chosen: Sequence[Scenario],
    draw_scenario: Callable[[np.random.Generator, int], Scenario],
    count: int,
) -> list[tuple[Scenario, np.random.Generator]]:
    """Return the `chosen` designs and `count` random ones, each with its generator."""
    rng = np.random.default_rng([_SEED, part])
    designs = [(scenario, [0, index + 1]) for index, scenario in enumerate(chosen)]
    designs += [(draw_scenario(rng, index), [index + 1]) for index in range(count)]
    return [(s, np.random.default_rng([_SEED, part, *key])) for s, key in designs]


def _run_regions(report: StudyReport) -> None:
    designs = _list_designs(
        0, _HARD_REGIONS, draw_region_scenario, _REGION_DESIGN_COUNT
    )
    results = []
    for scenario, rng in designs:
        results.append((scenario, simulate_region_misses(scenario, _SAMPLE_COUNT, rng)))
    families = {
        "Region": [(s, misses[:, 0]) for s, misses in results if _has_region(s)],
        "Interval": [(s, misses[:, 1]) for s, misses in results],
    }
    _write_rate_tables(report, "regions", families, _MAX_MISS_RATE)


def _run_regression(report: StudyReport) -> None:
    families: dict[str, list[tuple[Scenario, Floats]]] = {
        name: [] for name in ("Score", "Wald", "t", "t of the intercept")
    }
    designs = _list_designs(
        1, _HARD_REGRESSIONS, draw_regression_scenario, _REGRESSION_DESIGN_COUNT
    )
    for scenario, rng in designs:
        pvalues = simulate_regression_pvalues(scenario, _SAMPLE_COUNT, rng)
        if scenario.population in _SKEWED:  # the intercept is not zero
            pvalues = pvalues[:, :-1]
        for results, column in zip(families.values(), pvalues.T, strict=False):
            results.append((scenario, column))
    rejections = {
        name: [(scenario, pvalues <= 0.05) for scenario, pvalues in results]
        for name, results in families.items()
    }
    _write_rate_tables(report, "regression", rejections, _MAX_SIZE)
    tail_rates = [
        _format_rate(np.array([pvalues <= 0.001 for _, pvalues in results]), 2)
        for results in families.values()
    ]
    report.write_table(_PAGE, "tail", ["", *families], [["At 0.1%", *tail_rates]])


def _run_growth(report: StudyReport) -> None:
    rng = np.random.default_rng([_SEED, 2])
    scores: list[Score] = ["sign", "rank"]
    rows = []
    for score in scores:
        rates = [
            simulate_growth_power(score, effect, _GROWTH_SAMPLE_COUNT, rng)
            for effect in (0, 1)
        ]
        rows.append([f"{score.title()}s", *(f"{100 * rate:.1f}" for rate in rates)])
    report.write_table(_PAGE, "growth", ["", "Size", "Power"], rows)


def main(argv: list[str]) -> None:
    parts: dict[str, Callable[[StudyReport], None]] = {
        "regions": _run_regions,
        "regression": _run_regression,
        "growth": _run_growth,
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No solution exists|.* is not testable")
        run_study_parts("coverage", parts, argv)
