"""The noise and bias that `n_lags` adds to estimates, and its effect on test size."""

from collections.abc import Callable
from typing import Literal

import numpy as np

import spatialnp_py as snp
from parity.studies._populations import draw_population_samples
from parity.studies._report import StudyReport, require, run_study_parts
from spatialnp_py._types import Floats

_PAGE = "evidence/lags.md"
_ROW_COUNT = 6000
_LAG_COUNT = 512
_SMALL_LAG_COUNT = 8
_REPLICATE_COUNT = 24
# In standard errors. The noise is zero only if `n_lags` is ignored.
_MAX_NOISE = 0.1
_MAX_BIAS = 0.05
# At level 5%. Few lags make a test conservative; the standard error is 0.7%.
_MIN_REJECTION_RATE = 0.01
_MAX_REJECTION_RATE = 0.07
_POPULATIONS = (("normal", 2), ("Cauchy", 2), ("skewed", 3), ("t3", 10))


def _build_shape_statistic(score: Literal["symmsign", "rank"]) -> Callable[..., Floats]:
    return lambda X, **lags: snp.spatial_shape(X, score=score, tol=1e-6, **lags).scatter


def _build_rank_sum_statistic(
    group_fraction: float, scale: float
) -> Callable[..., Floats]:
    """Return a function that sums a group's ranks, as the rank test does."""

    def statistic(X: Floats, n_lags: int | None) -> Floats:
        in_group = np.arange(len(X)) < group_fraction * len(X)
        rows = np.where(in_group[:, None], scale * X, X)
        ranks = snp.spatial_ranks(rows, shape="identity", n_lags=n_lags)
        rank_sum: Floats = ranks[in_group].sum(axis=0)
        return rank_sum

    return statistic


_STATISTICS: dict[str, Callable[..., Floats]] = {
    "Dümbgen's shape": _build_shape_statistic("symmsign"),
    "Rank shape": _build_shape_statistic("rank"),
    "Hodges–Lehmann": lambda X, **lags: (
        snp.spatial_location(X, score="rank", shape="identity", **lags).location
    ),
    "Rank covariance": lambda X, **lags: snp.score_covariance(X, score="rank", **lags),
    "Rank sum, equal groups": _build_rank_sum_statistic(0.5, 1),
    "Rank sum, a quarter with 4 times the spread": _build_rank_sum_statistic(0.25, 4),
    "Rank sum, a tenth with 1/4 of the spread": _build_rank_sum_statistic(0.1, 0.25),
}


def _format_noise_and_bias(statistic: Callable[..., Floats], samples: Floats) -> str:
    exact, lagged, few_lagged = (
        np.array([np.ravel(statistic(X, n_lags=lags)) for X in samples])
        for lags in (None, _LAG_COUNT, _SMALL_LAG_COUNT)
    )
    standard_errors = exact.std(axis=0, ddof=1)
    # As rows grow, the fraction of pairs used falls to zero.
    noise = np.mean(((lagged - exact) / standard_errors) ** 2) / (
        1 - 2 * _LAG_COUNT / _ROW_COUNT
    )
    # A bias falls as 1 / lags, and errors as 1 / sqrt(n), where lags are sqrt(n) / 2.
    bias = (
        (few_lagged - exact).mean(axis=0)
        / standard_errors
        * _SMALL_LAG_COUNT
        / (_ROW_COUNT**0.5 / 2)
    )
    rms_noise = noise**0.5
    rms_bias = np.mean(bias**2) ** 0.5
    require(0 < rms_noise < _MAX_NOISE, f"the noise is {rms_noise:.3f} standard errors")
    require(rms_bias < _MAX_BIAS, f"the bias is {rms_bias:.3f} standard errors")
    return f"{rms_noise:.3f} / {rms_bias:.3f}"


def _format_rejection_rate(name: str, result: snp.HypothesisResult) -> str:
    rate = np.mean(result.pvalue < 0.05)
    require(
        _MIN_REJECTION_RATE < rate < _MAX_REJECTION_RATE,
        f"{name} rejects {rate:.1%} of true null hypotheses at level 5%",
    )
    return f"{rate:.1%}"


def tabulate_errors(report: StudyReport) -> None:
    rng = np.random.default_rng(1)
    stacks = [
        draw_population_samples(name, rng, (_REPLICATE_COUNT, _ROW_COUNT, p))
        for name, p in _POPULATIONS
    ]
    report.write_table(
        _PAGE,
        "errors",
        ["Noise / bias", *(f"{name}, p = {p}" for name, p in _POPULATIONS)],
        [
            [name, *(_format_noise_and_bias(statistic, stack) for stack in stacks)]
            for name, statistic in _STATISTICS.items()
        ],
    )


def tabulate_test_sizes(report: StudyReport) -> None:
    rng = np.random.default_rng(20270322)
    X, Y = (
        draw_population_samples("t3", rng, (1000, 400, 3), correlation=0)
        for _ in range(2)
    )
    tests: dict[str, Callable[..., snp.HypothesisResult]] = {
        f"Ranks, 100 + 300 rows, spreads {a}:{b}": lambda a=a, b=b, **lags: (
            snp.location_test(a * X[:, :100], b * X[:, 100:], score="rank", **lags)
        )
        for a, b in ((1, 1), (4, 1), (1, 4))
    } | {
        "Signed ranks": lambda **lags: snp.location_test(X, score="rank", **lags),
        "Kendall's independence": lambda **lags: snp.independence_test(
            X, Y, score="symmsign", **lags
        ),
        "Rank sphericity": lambda **lags: snp.sphericity_test(X, score="rank", **lags),
    }
    report.write_table(
        _PAGE,
        "levels",
        ["Test", "`n_lags=10`", "`n_lags=50`"],
        [
            [name, *(_format_rejection_rate(name, test(n_lags=m)) for m in (10, 50))]
            for name, test in tests.items()
        ],
    )


def main(argv: list[str]) -> None:
    run_study_parts(
        "lags", {"errors": tabulate_errors, "levels": tabulate_test_sizes}, argv
    )
