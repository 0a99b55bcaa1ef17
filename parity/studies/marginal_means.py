"""The coverage of `estimate_marginal_means` and `predict_interval`."""

import numpy as np
import pandas as pd

from parity.studies._report import StudyReport, require, run_study_parts
from spatialnp_py import SpatialRegression
from spatialnp_py._types import Floats

_PAGE = "evidence/marginal-means.md"
_SEED = 2
_DESIGNS_PER_ERROR_TYPE = 25
_MIN_COVERAGE = 0.92
_SCORES = ("sign", "rank")
_ERRORS = ("Normal", "t3", "t3, unequal spreads", "t3, 20 to 40 clusters")
_RESPONSES = ["u", "v"]
_FORMULA = "u + v ~ factor(g) * x + factor(h)"


def _draw_design(rng: np.random.Generator, is_clustered: bool) -> pd.DataFrame:
    """Draw 2 to 4 groups of 10 to 40 rows, or two groups of clusters of 3 rows."""
    if is_clustered:
        g = np.repeat([0, 1], 3 * rng.integers(10, 21, 2))
    else:
        group_count = rng.integers(2, 5)
        g = np.repeat(np.arange(group_count), rng.integers(10, 41, group_count))
    n = len(g)
    return pd.DataFrame(
        {
            "g": g,
            "h": rng.permutation(np.arange(n) % 3 == 0).astype(int),
            "x": rng.standard_normal(n) + g / 3,
            "unit": np.arange(n) // 3,
        }
    )


def _compute_locations(g: Floats, h: Floats | float, x: Floats | float) -> Floats:
    """Return the (m, 2) true locations at m rows."""
    return np.column_stack([g * (1 + x) + h, 2 * h - x - g])


def _draw_errors(rng: np.random.Generator, errors: str, data: pd.DataFrame) -> Floats:
    """Draw (n, 2) correlated errors that are symmetric about zero."""
    n = len(data)
    rows = rng.standard_normal((n, 2))
    if errors.startswith("t3"):
        rows /= np.sqrt(rng.chisquare(3, (n, 1)) / 3)
    if "unequal" in errors:
        rows *= rng.uniform(1, 4, 4)[data.g, None]
    if "clusters" in errors:
        rows += rng.standard_normal((n, 2))[data.unit]
    mixed: Floats = rows @ [[1, 0.6], [0, 0.8]]
    return mixed


def _compute_covered_fraction(table: pd.DataFrame, locations: Floats) -> float:
    truth = locations.T.ravel()
    return float(((table.lower <= truth) & (truth <= table.upper)).mean())


def _simulate_coverage(
    rng: np.random.Generator, errors: str, score: str
) -> list[float]:
    """Return the fractions of one sample's means and fitted locations covered."""
    is_clustered = "clusters" in errors
    data = _draw_design(rng, is_clustered)
    g, h, x = data[["g", "h", "x"]].to_numpy().T
    locations = _compute_locations(g, h, x)
    data[_RESPONSES] = locations + _draw_errors(rng, errors, data)
    model = SpatialRegression.from_formula(
        _FORMULA, data, score_type=score, clusters="unit" if is_clustered else None
    )
    means = _compute_locations(np.unique(g), 0.5, x.mean())
    return [
        _compute_covered_fraction(model.estimate_marginal_means("g"), means),
        _compute_covered_fraction(model.predict_interval(data), locations),
    ]


def tabulate_coverage(report: StudyReport) -> None:
    rng = np.random.default_rng(_SEED)
    designs = _ERRORS * _DESIGNS_PER_ERROR_TYPE
    coverage = np.array(
        [
            [_simulate_coverage(rng, errors, score) for errors in designs]
            for score in _SCORES
        ]
    )
    rates = coverage.mean(axis=1)
    require(rates.min() >= _MIN_COVERAGE, f"coverage is at least {_MIN_COVERAGE:.0%}")
    standard_errors = coverage.std(axis=1, ddof=1) / np.sqrt(len(designs))
    cells = np.vectorize("{:.1%} ± {:.1%}".format)(rates, standard_errors).tolist()
    report.write_table(
        _PAGE,
        "coverage",
        ["Score", "Designs", "`estimate_marginal_means`", "`predict_interval`"],
        [
            [score, str(len(designs)), *row]
            for score, row in zip(_SCORES, cells, strict=True)
        ],
    )


def main(argv: list[str]) -> None:
    run_study_parts("marginal_means", {"coverage": tabulate_coverage}, argv)
