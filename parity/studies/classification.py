"""Accuracy and time of discriminant analysis: docs/evidence/classification.md.

The peers need R with rrcov.
"""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn import datasets
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline

from parity.studies._peers import evaluate_samples_in_r, load_r_dataset
from parity.studies._report import StudyReport, run_study_parts
from spatialnp_py import SpatialDiscriminantAnalysis
from spatialnp_py._types import Floats, Integers

PAGE = "evidence/classification.md"
SEED = 2
PROBLEM_COUNT = 30
CLEAN_KINDS = ("normal", "t₃", "lognormal")
CONTAMINATED_KINDS = ("cells", "scattered", "cluster", "tight cluster", "labels")
_TEST_ROWS_PER_CLASS = 200
_LINEAR_MODELS = {
    "Linear": SpatialDiscriminantAnalysis(),
    "LDA": LinearDiscriminantAnalysis(),
}
# The first two columns are the class and a training flag; NaN pads the rest.
_R_EXPRESSION = """{{
  X <- X[!is.na(X[, 1]), !is.na(X[1, ])]; train <- X[, 2] == 1; y <- factor(X[, 1])
  start <- proc.time()[[1]]
  fit <- suppressWarnings({function}(X[train, -(1:2)], y[train]))
  seconds <- proc.time()[[1]] - start
  c(mean(predict(fit, X[!train, -(1:2)])@classification == y[!train]), seconds)
}}"""


class Problem(NamedTuple):
    """Training rows, which may be contaminated, and clean test rows."""

    X: Floats
    y: Integers
    test_X: Floats
    test_y: Integers


def draw_problem(
    rng: np.random.Generator,
    kind: str,
    *,
    equal_scatter: bool = True,
    column_range: tuple[int, int] = (2, 12),
    class_size_range: tuple[int, int] = (30, 100),
) -> Problem:
    """Draw 2 to 4 classes, with correlated columns in any units."""
    class_count = rng.integers(2, 5)
    p = rng.integers(*column_range, endpoint=True)
    class_sizes = rng.integers(*class_size_range, class_count, endpoint=True)
    y = np.arange(class_count).repeat(class_sizes)
    test_y = rng.choice(y, _TEST_ROWS_PER_CLASS * class_count)
    labels = np.append(y, test_y)

    rows = rng.standard_normal((len(labels), p))
    if kind == "t₃":
        rows /= np.sqrt(rng.chisquare(3, (len(labels), 1)) / 3)
    elif kind == "lognormal":
        rows = np.exp(0.7 * rows) - 1
    if not equal_scatter:
        rows *= np.exp(rng.uniform(-0.7, 0.7, (class_count, p)))[labels]
    centers = rng.standard_normal((class_count, p))
    centers *= rng.uniform(2, 4) / (2 * p) ** 0.5 * max(p / 12, 1) ** 0.25
    rows += centers[labels]
    if kind in CONTAMINATED_KINDS:
        _insert_outliers(rng, kind, rows[: len(y)], y, centers)

    deviations = np.exp(rng.uniform(0, np.log(rng.uniform(1, 30)), p))
    mixing = deviations[:, None] * stats.ortho_group.rvs(p, random_state=rng)
    rows = rows @ mixing * 10 ** rng.uniform(-1, 1, p)
    X = rows[: len(y)]
    if kind == "cells":
        count = max(round(rng.uniform(0.02, 0.15) * len(y)), 1)
        cells = rng.choice(len(y), count, replace=False), rng.integers(p, size=count)
        X[cells] += rng.uniform(5, 100, count) * X.std(axis=0)[cells[1]]
    return Problem(X, y, rows[len(y) :], test_y)


def _insert_outliers(
    rng: np.random.Generator, kind: str, rows: Floats, y: Integers, centers: Floats
) -> None:
    """Replace 5 to 25% of the whitened training `rows` of each class, in place."""
    fraction = rng.uniform(0.05, 0.25)
    p = rows.shape[1]
    for label, center in enumerate(centers):
        indices = np.flatnonzero(y == label)
        indices = indices[: round(fraction * len(indices))]
        noise = rng.standard_normal((len(indices), p))
        shift = rng.uniform(6, 30) * stats.uniform_direction.rvs(p, random_state=rng)
        if kind == "scattered":
            rows[indices] = center + rng.uniform(4, 20) * noise
        elif kind == "cluster":
            rows[indices] = center + shift + noise
        elif kind == "tight cluster":
            rows[indices] = center + shift + 0.1 * noise
        elif kind == "labels":
            rows[indices] = centers[label - 1] + noise


def evaluate_model(model: BaseEstimator, problems: Sequence[Problem]) -> Floats:
    """Return the accuracy and the CPU seconds of the fit, (problem_count, 2)."""
    results = []
    for problem in problems:
        start = time.process_time()
        fitted = clone(model).fit(problem.X, problem.y)
        seconds = time.process_time() - start
        results.append([fitted.score(problem.test_X, problem.test_y), seconds])
    return np.array(results)


def evaluate_rrcov(function: str, problems: Sequence[Problem]) -> Floats:
    """Like `evaluate_model`, for a function of rrcov."""
    tables = []
    for X, y, test_X, test_y in problems:
        is_training = np.arange(len(y) + len(test_y)) < len(y)
        columns = [np.append(y, test_y), is_training, np.vstack([X, test_X])]
        tables.append(np.column_stack(columns))
    shape = np.max([table.shape for table in tables], axis=0)
    padded = np.full((len(tables), *shape), np.nan)
    for target, table in zip(padded, tables, strict=True):
        target[: len(table), : table.shape[1]] = table
    expression = _R_EXPRESSION.format(function=function)
    return evaluate_samples_in_r("rrcov", expression, padded)[0]


def _write_comparison(
    report: StudyReport,
    name: str,
    problem_sets: Mapping[str, Sequence[Problem]],
    models: Mapping[str, BaseEstimator],
    rrcov_function: str | None = None,
) -> None:
    """Write each method's mean accuracy on each set of problems, and its mean time."""
    problems = [problem for group in problem_sets.values() for problem in group]
    results = {
        label: evaluate_model(model, problems) for label, model in models.items()
    }
    if rrcov_function is not None:
        results[f"`{rrcov_function}`"] = evaluate_rrcov(rrcov_function, problems)
    table = np.array(list(results.values()))  # (method_count, problem_count, 2)
    bounds = np.cumsum([len(group) for group in problem_sets.values()])[:-1]
    accuracies = np.split(100 * table[..., 0], bounds, axis=1)
    rows = [
        [label, *(f"{mean:.1f}" for mean in group.mean(axis=1))]
        for label, group in zip(problem_sets, accuracies, strict=True)
    ]
    rows.append(["CPU ms", *(f"{1000 * t:.1f}" for t in table[..., 1].mean(axis=1))])
    report.write_table(PAGE, name, ["Data", *results], rows)


def tabulate_linear(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 0])
    problem_sets = {
        kind: [draw_problem(rng, kind) for _ in range(PROBLEM_COUNT)]
        for kind in (*CLEAN_KINDS, *CONTAMINATED_KINDS)
    }
    _write_comparison(report, "linear", problem_sets, _LINEAR_MODELS, "Linda")


def tabulate_wrong_labels(report: StudyReport) -> None:
    """Compare with `Linda` in enough designs to resolve its smallest difference."""
    rng = np.random.default_rng([SEED, 5])
    problems = [draw_problem(rng, "labels") for _ in range(10 * PROBLEM_COUNT)]
    linear = 100 * evaluate_model(_LINEAR_MODELS["Linear"], problems)[:, 0]
    linda = 100 * evaluate_rrcov("Linda", problems)[:, 0]
    difference = f"{np.mean(linear - linda):.2f} ± {stats.sem(linear - linda):.2f}"
    row = ["labels", f"{linear.mean():.1f}", f"{linda.mean():.1f}", difference]
    report.write_table(
        PAGE, "labels", ["Data", "Linear", "`Linda`", "Difference"], [row]
    )


def tabulate_quadratic(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 1])
    problem_sets = {
        kind: [
            draw_problem(rng, kind, equal_scatter=False)
            for _ in range(PROBLEM_COUNT // 2)
        ]
        for kind in ("normal", "scattered", "cluster")
    }
    models = {
        "Quadratic": SpatialDiscriminantAnalysis(equal_scatter=False),
        "QDA": QuadraticDiscriminantAnalysis(tol=0),
    }
    _write_comparison(report, "quadratic", problem_sets, models, "QdaCov")


def tabulate_salmon(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 2])
    salmon = load_r_dataset("rrcov", "salmon")
    X = salmon[:, 1:3]
    y = salmon[:, 3].astype(int)
    corrupted_problems = []
    for _ in range(PROBLEM_COUNT):
        corrupted = X.copy()
        corrupted[rng.choice(len(y), 3, replace=False), rng.integers(2, size=3)] *= 10
        corrupted_problems.append(Problem(corrupted, y, X, y))
    problem_sets = {
        "Salmon": [Problem(X, y, X, y)],
        "Three values times 10": corrupted_problems,
    }
    _write_comparison(report, "salmon", problem_sets, _LINEAR_MODELS, "Linda")


def _split_folds(X: Floats, y: Integers) -> list[Problem]:
    folds = StratifiedKFold(5, shuffle=True, random_state=SEED).split(X, y)
    return [Problem(X[train], y[train], X[test], y[test]) for train, test in folds]


def tabulate_small_and_public(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 3])
    problem_sets = {
        name.replace("_", " ").capitalize(): _split_folds(
            *getattr(datasets, f"load_{name}")(return_X_y=True)
        )
        for name in ("iris", "wine", "breast_cancer", "digits")
    }
    fish = load_r_dataset("rrcov", "fish")
    fish = fish[~np.isnan(fish).any(axis=1)]
    problem_sets["Fish"] = _split_folds(fish[:, :6], fish[:, 6].astype(int))
    for label, kind, column_range, class_size_range in (
        ("Classes of 3 to 10", "normal", (2, 12), (3, 10)),
        ("Wide", "normal", (100, 300), (10, 25)),
        ("Wide, scattered", "scattered", (100, 300), (10, 25)),
    ):
        problem_sets[label] = [
            draw_problem(
                rng, kind, column_range=column_range, class_size_range=class_size_range
            )
            for _ in range(PROBLEM_COUNT // 2)
        ]
    models = {
        **_LINEAR_MODELS,
        "Quadratic": SpatialDiscriminantAnalysis(equal_scatter=False),
        "Shrunk LDA": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
    }
    _write_comparison(report, "public", problem_sets, models)


def tabulate_missing_cells(report: StudyReport) -> None:
    rng = np.random.default_rng([SEED, 4])
    problem_sets: dict[str, list[Problem]] = {}
    for kind in ("normal", "cluster"):
        complete = [draw_problem(rng, kind) for _ in range(PROBLEM_COUNT // 2)]
        problem_sets[f"{kind}, complete"] = complete
        problem_sets[f"{kind}, 10% missing"] = [
            problem._replace(
                X=np.where(rng.random(problem.X.shape) < 0.1, np.nan, problem.X)
            )
            for problem in complete
        ]
    models = {
        '`"marginalize"`': SpatialDiscriminantAnalysis(nan_policy="marginalize"),
        '`"omit"`': SpatialDiscriminantAnalysis(nan_policy="omit"),
        "Mean imputation, LDA": make_pipeline(
            SimpleImputer(), LinearDiscriminantAnalysis()
        ),
    }
    _write_comparison(report, "missing", problem_sets, models)


def main(argv: list[str]) -> None:
    parts = {
        "salmon": tabulate_salmon,
        "linear": tabulate_linear,
        "labels": tabulate_wrong_labels,
        "quadratic": tabulate_quadratic,
        "public": tabulate_small_and_public,
        "missing": tabulate_missing_cells,
    }
    with warnings.catch_warnings(action="ignore"):
        run_study_parts("classification", parts, argv)
