"""Frequency weights give the solution of the sample with repeated rows."""

import numpy as np
import pytest

from spatialnp_py._errors import DataError
from spatialnp_py._input.options import SolverOptions
from spatialnp_py._input.sample import Sample
from spatialnp_py._numerics.equations import (
    apply_huber_weights,
    apply_t_weights,
    build_score_equation,
)
from spatialnp_py._numerics.solve import solve_equation
from tests.naive import assert_close

pytestmark = pytest.mark.usefixtures("either_mode")

ESTIMATORS = [
    "sign",
    "sign huber",
    "sign t",
    "symmsign",
    "symmsign huber",
    "symmsign t",
    "symmsign function",
    "rank",
    "signrank",
    "walsh",
]


def fit_estimator(estimator, X, weights=None, **options):
    """Return the estimates that `estimator` defines, by name."""
    score, _, weighting = estimator.partition(" ")
    n, p = X.shape
    equation = build_score_equation(
        score,
        n,
        fit_location=score in ("sign", "signrank", "walsh"),
        fit_shape=score != "walsh",
    )
    if weighting == "huber":
        equation = apply_huber_weights(equation, p, 0.8)
    elif weighting:
        equation = apply_t_weights(equation, p, 3)
    has_scores = estimator in ("sign", "rank", "signrank")
    solution = solve_equation(
        Sample(X),
        equation._replace(offset=0.0) if weighting == "function" else equation,
        SolverOptions(tol=1e-11, **options),
        weights=weights,
        weight_function=(lambda t: 6 / (3 + t)) if weighting == "function" else None,
        return_scores=has_scores,
    )
    scatter = solution.factor @ solution.factor.T
    estimates = {"scatter": scatter if weighting else scatter / scatter.trace()}
    if equation.fit_location:
        estimates["location"] = solution.location
    if has_scores:
        estimates["scores"] = solution.scores
    return estimates


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_integer_weights_equal_repeated_rows(rng, estimator):
    X = rng.standard_t(3, (50, 3)) + 1
    counts = rng.integers(1, 4, 50)
    actual = fit_estimator(estimator, X, counts.astype(float))
    expected = fit_estimator(estimator, X.repeat(counts, 0))
    if "scores" in actual:
        actual["scores"] = actual["scores"].repeat(counts, 0)
    for name, value in expected.items():
        assert_close(actual[name], value, 1e-9)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("n", "copy_count"), [(50, 2), (100, 16)])
def test_fractional_copies_equal_one_row(rng, estimator, n, copy_count):
    """With 1,600 rows, the solver merges the copies."""
    X = rng.standard_t(3, (n, 2)) + 1
    fractions = rng.dirichlet(np.ones(copy_count), n).ravel()
    actual = fit_estimator(estimator, X.repeat(copy_count, 0), fractions)
    expected = fit_estimator(estimator, X)
    if "scores" in actual:
        actual["scores"] = actual["scores"][::copy_count]
    for name, value in expected.items():
        assert_close(actual[name], value, 1e-9)


@pytest.mark.parametrize("estimator", ["symmsign t", "rank", "signrank"])
def test_lagged_pairs_are_weighted(rng, estimator):
    X = rng.standard_normal((400, 2)) + 1
    weights = np.where(np.abs(X[:, 0] - 1) > 1, 4.0, 1.0)
    expected = fit_estimator(estimator, X, weights)["scatter"]
    unweighted = fit_estimator(estimator, X)["scatter"]
    actual = fit_estimator(estimator, X, weights, n_lags=100)["scatter"]
    assert np.abs(actual - expected).max() < np.abs(unweighted - expected).max() / 10


def test_pair_weights_that_sum_to_one_raise_data_error(X):
    with pytest.raises(DataError, match="sum must exceed 1"):
        fit_estimator("rank", X, np.full(len(X), 0.5 / len(X)))
