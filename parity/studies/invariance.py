"""Check on small tied samples that results are invariant to the data's representation.

Each sample is analysed twice: as drawn, and with its rows and columns shuffled, in
a DataFrame of single precision, and in other units if the method ignores them.
Both runs must give the same answer, or raise the same subclass of `DataError`.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import spatialnp_py as sp
from spatialnp_py._errors import DataError
from spatialnp_py._types import AnyArray, Floats, Integers

TOLERANCE = 1e-4  # of a result's largest entry
# Small tied samples often have no estimate, which a `DataError` reports.
MIN_ANSWER_FRACTION = 0.25
MIN_SAMPLES_PER_ENTRY = 8
SCORES = "sign", "rank", "identity"
SCATTER_SCORES = "sign", "symmsign", "rank"


class TiedSample(NamedTuple):
    """A sample, with other variables, groups and blocks for its rows."""

    X: Any  # an array or a DataFrame
    Z: AnyArray
    groups: Integers
    blocks: Integers


Results = dict[str, Any]  # "location" and "shape" by column, "rows" by row, or others
_Outcome = dict[str, Floats] | str  # the results, or the name of a `DataError`


def draw_tied_sample(rng: np.random.Generator) -> TiedSample:
    """Five-level, binary, mostly-zero or one-decimal data, of 12 to 30 rows."""
    n = rng.integers(12, 31)
    p = rng.integers(2, 4)
    latent = rng.standard_normal((n, p + 2)) + rng.standard_normal((n, 1)) / 2
    table = [
        np.clip(np.round(latent), -2, 2),
        1.0 * (latent > 0),
        np.round(3 * latent) * (rng.random(latent.shape) < 0.4),
        np.round(latent / 4 + 0.1, 1),
    ][rng.integers(4)]
    row_ranks = rng.permutation(n)
    return TiedSample(table[:, :p], table[:, p:], row_ranks % 3, row_ranks // 3)


def _get_test_results(result: Any) -> Results:
    """Read a test result, or the columns of a post-hoc table."""
    return {"statistic": result.statistic, "pvalue": result.pvalue}


def _run_estimator(function: Any, data: TiedSample, **options: Any) -> Results:
    result = function(data.X, **options)
    return {"location": result.location, "shape": result.scatter}


def _compute_score_norms(function: Any, data: TiedSample) -> Results:
    return {"rows": np.linalg.norm(function(data.X), axis=1)}


def _run_location_estimate(data: TiedSample, score: Any, pair: Any = None) -> Results:
    groups = None if pair is None else data.groups
    result = sp.location_estimate(data.X, groups=groups, pair=pair, score=score)
    return {"location": result.location, "shape": result.covariance}


def _run_posthoc_test(data: TiedSample, score: Any) -> Results:
    options: dict[str, Any] = {"adjust": "bonferroni", "rng": 0}  # Holm's is slow
    return _get_test_results(
        sp.posthoc_test(data.X, groups=data.groups, score=score, **options)
    )


def _run_location_test(
    data: TiedSample, labels: Sequence[str] = (), **options: Any
) -> Results:
    designs = {
        "groups": {"groups": data.groups},
        "blocks": {"blocks": data.blocks},
        "replicates": {"blocks": data.blocks // 2},
        "clusters": {"clusters": data.blocks},
        "nested": {"clusters": data.blocks // 2 * 3 + data.groups},
    }
    for name in labels:
        options |= designs[name]
    return _get_test_results(sp.location_test(data.X, **options, rng=0))


def _run_variable_tests(data: TiedSample, score: Any) -> Results:
    table = sp.location_test(data.X, groups=data.groups, score=score).variables(rng=0)
    names = ("statistic", "pvalue", "pvalue_adjusted")
    shifts = table.filter(like="shift").sort_index().T
    return {name: np.sort(table[name]) for name in names} | {"location": shifts}


def _run_regression(data: TiedSample, score: Any) -> Results:
    model = sp.SpatialRegression(score_type=score).fit(data.Z, data.X)
    table = model.coef_table()
    errors = np.reshape(table.standard_error.to_numpy(), (len(model.coef_), -1))
    return {"location": np.hstack([model.coef_, errors]).T} | _get_test_results(
        model.score_test()
    )


def _read_interval_table(table: pd.DataFrame, response_count: int) -> Results:
    """Read a table that is indexed by response first, with a column per response."""
    return {"location": table.to_numpy().reshape(response_count, -1).T}


def _run_prediction_intervals(data: TiedSample) -> Results:
    model = sp.SpatialRegression().fit(data.Z, data.X)
    return _read_interval_table(model.predict_interval(np.eye(2)), data.X.shape[1])


def _run_marginal_means(data: TiedSample) -> Results:
    responses = pd.DataFrame(data.X).add_prefix("y")
    formula = f"cbind({', '.join(responses.columns)}) ~ factor(g) + z"
    table = responses.assign(g=data.groups, z=data.Z[:, 0])
    means = sp.SpatialRegression.from_formula(formula, table).estimate_marginal_means(
        "g"
    )
    return _read_interval_table(means, data.X.shape[1])


def _run_weighted_estimator(function: Any, data: TiedSample) -> Results:
    return _run_estimator(function, data, weights=data.groups + 0.5)


def _remove_cells(data: TiedSample) -> TiedSample:
    """In the first block, replace by NaN each value above its column's minimum."""
    X = pd.DataFrame(data.X)
    return data._replace(X=X.mask(X.gt(X.min()) & (data.blocks == 0)[:, None]))


def _run_outlier_diagnostics(model: Any, data: TiedSample) -> Results:
    diagnostics = model.fit(data.X).outlier_diagnostics(data.X)
    return {
        "rows": np.column_stack([diagnostics.score_distance, diagnostics.is_outlier])
    }


def _run_discriminant_analysis(data: TiedSample, equal_scatter: bool) -> Results:
    model = sp.SpatialDiscriminantAnalysis(equal_scatter=equal_scatter)
    return {"rows": model.fit(data.X, data.groups).predict_proba(data.X)}


def _build_entries_by_score(
    name: str, scores: Sequence[str], call: Callable[..., Results]
) -> dict[str, Callable[[TiedSample], Results]]:
    return {f"{name}-{score}": partial(call, score=score) for score in scores}


SCALE_EQUIVARIANT_ENTRIES: dict[str, Callable[[TiedSample], Results]] = {
    **_build_entries_by_score("one sample", SCORES, _run_location_test),
    **_build_entries_by_score(
        "groups", SCORES, partial(_run_location_test, labels=["groups"])
    ),
    **_build_entries_by_score(
        "clusters", SCORES[:2], partial(_run_location_test, labels=["clusters"])
    ),
    **{
        f"{name}-{score}": partial(
            _run_location_test, labels=["groups", name], score=score
        )
        for name in ("blocks", "replicates", "nested")
        for score in SCORES[:2]
    },
    **_build_entries_by_score(
        "max", SCORES[:2], partial(_run_location_test, statistic="max")
    ),
    **_build_entries_by_score("variables", SCORES[:2], _run_variable_tests),
    "scatter": lambda data: _get_test_results(
        sp.scatter_test(data.X, groups=data.groups)
    ),
    **_build_entries_by_score("posthoc", SCORES[:2], _run_posthoc_test),
    **_build_entries_by_score(
        "independence",
        SCATTER_SCORES,
        lambda data, **options: _get_test_results(
            sp.independence_test(data.X, data.Z, **options, rng=0)
        ),
    ),
    **_build_entries_by_score("region", SCORES, _run_location_estimate),
    **_build_entries_by_score(
        "shift", SCORES[:2], partial(_run_location_estimate, pair=(0, 1))
    ),
    **_build_entries_by_score(
        "location", ["sign", "signrank"], partial(_run_estimator, sp.spatial_location)
    ),
    **_build_entries_by_score(
        "shape",
        [*SCATTER_SCORES, "signrank"],
        partial(_run_estimator, sp.spatial_shape),
    ),
    **_build_entries_by_score("regression", SCORES, _run_regression),
    **{
        function.__name__ + suffix: partial(
            _run_estimator, function, symmetrized=symmetrized
        )
        for function in (sp.huber_scatter, sp.t_scatter)
        for suffix, symmetrized in [("", False), ("-symmetrized", True)]
    },
    **{
        function.__name__: partial(_compute_score_norms, function)
        for function in (sp.spatial_signs, sp.spatial_ranks, sp.signed_ranks)
    },
    **{
        f"{function.__name__}-weighted": partial(_run_weighted_estimator, function)
        for function in (sp.spatial_location, sp.spatial_shape, sp.t_scatter)
    },
    "t_scatter-incomplete": lambda data: _run_estimator(
        sp.t_scatter, _remove_cells(data), nan_policy="marginalize"
    ),
    "predict_interval": _run_prediction_intervals,
    "marginal means": _run_marginal_means,
    "correlation": lambda data: {
        "value": np.linalg.eigvalsh(sp.SpatialCovariance().fit(data.X).correlation_)
    },
    "normality": lambda data: _get_test_results(sp.normality_test(data.X)),
    "outliers": partial(_run_outlier_diagnostics, sp.SpatialCovariance()),
    "outlier detector": lambda data: {
        "rows": sp.SpatialOutlierDetector().fit(data.X).decision_function(data.X)
    },
    "linear discriminant": partial(_run_discriminant_analysis, equal_scatter=True),
    "quadratic discriminant": partial(_run_discriminant_analysis, equal_scatter=False),
    "ICS dimension": lambda data: _get_test_results(
        sp.ICS().fit(data.X).dimension_test(0)
    ),
    "ICS": lambda data: {"kurtosis": sp.ICS().fit(data.X).kurtosis_},
    "SpatialCCA": lambda data: {
        "value": sp.SpatialCCA().fit(data.X, data.Z).correlations_
    },
    "SpatialCovariance": lambda data: {
        "shape": sp.SpatialCovariance().fit(data.X).covariance_
    },
}
SCALE_DEPENDENT_ENTRIES: dict[str, Callable[[TiedSample], Results]] = {
    **_build_entries_by_score(
        "sphericity",
        [*SCATTER_SCORES, "auto"],
        lambda data, **options: _get_test_results(
            sp.sphericity_test(data.X, **options, rng=0)
        ),
    ),
    **_build_entries_by_score(
        "score_covariance",
        [*SCATTER_SCORES, "signrank"],
        lambda data, **options: {"shape": sp.score_covariance(data.X, **options)},
    ),
    "sphericity-groups": lambda data: _get_test_results(
        sp.sphericity_test(data.X, groups=data.groups, rng=0)
    ),
    "sphericity-contrasts": lambda data: _get_test_results(
        sp.sphericity_test(
            pd.DataFrame(data.X).assign(z=data.Z[:, 0]), repeated_measures=True, rng=0
        )
    ),
    "PCA-weighted": lambda data: {
        "variance": sp.SphericalPCA()
        .fit(data.X, sample_weight=data.groups + 0.5)
        .explained_variance_
    },
    "PCA-incomplete": lambda data: {
        "variance": sp.SphericalPCA(nan_policy="marginalize")
        .fit(_remove_cells(data).X)
        .explained_variance_
    },
    "PCA dimension": lambda data: _get_test_results(
        sp.SphericalPCA().fit(data.X).dimension_test(0)
    ),
    "PCA outliers": partial(_run_outlier_diagnostics, sp.SphericalPCA(1)),
    "pdc_covariance": lambda data: {"shape": sp.pdc_covariance(data.X)},
    "regularized_tyler": partial(_run_estimator, sp.regularized_tyler),
    **{
        model.__name__: partial(
            lambda model, data: {"variance": model().fit(data.X).explained_variance_},
            model,
        )
        for model in (sp.SphericalPCA, sp.PairwiseDifferencePCA)
    },
}
ENTRIES = SCALE_EQUIVARIANT_ENTRIES | SCALE_DEPENDENT_ENTRIES


def _run_entry(
    name: str,
    data: TiedSample,
    column_order: Integers,
    scales: Floats,
    row_order: Integers,
) -> _Outcome:
    """Return the results in the original order and units, or the error's type name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ENTRIES[name](data)
    except DataError as error:
        return type(error).__name__
    arrays = {
        key: np.asarray(value, float)
        for key, value in results.items()
        if value is not None
    }
    inverse_order = np.argsort(column_order)
    if "location" in arrays:
        arrays["location"] = (arrays["location"] / scales)[..., inverse_order]
    if "shape" in arrays:
        shape = arrays["shape"] / np.outer(scales, scales)
        shape = shape[np.ix_(inverse_order, inverse_order)]
        arrays["shape"] = shape / (np.trace(shape) or 1)
    if "rows" in arrays:
        arrays["rows"] = arrays["rows"][np.argsort(row_order)]
    return arrays


class SampleOutcome(NamedTuple):
    answer: bytes | None  # the original sample's finite results, if it has any
    violation: str | None


def _describe_difference(expected: _Outcome, actual: _Outcome) -> str | None:
    if isinstance(expected, str) or isinstance(actual, str):
        before = expected if isinstance(expected, str) else "a result"
        after = actual if isinstance(actual, str) else "a result"
        return None if before == after else f"{before}, then {after}"
    for key, value in expected.items():
        magnitude = max(np.abs(value[np.isfinite(value)]).max(initial=0), 0.1)
        if not np.allclose(
            actual[key], value, 0, TOLERANCE * magnitude, equal_nan=True
        ):
            return f"{key} changes by {np.abs(actual[key] - value).max():.2g}"
    return None


def _serialize_answer(outcome: _Outcome) -> bytes | None:
    """Return the results as bytes, or None unless each has a finite entry."""
    if isinstance(outcome, str):
        return None
    if not all(np.isfinite(value).any() for value in outcome.values()):
        return None
    return b"".join(value.tobytes() for value in outcome.values())


def check_sample(name: str, seed: int) -> SampleOutcome:
    """Run entry `name` on both representations of the sample of `seed`."""
    rng = np.random.default_rng(seed)
    data = draw_tied_sample(rng)
    n, p = data.X.shape
    row_order = rng.permutation(n)
    column_order = rng.permutation(p)
    scales = 10.0 ** rng.integers(-3, 4, p)
    if name not in SCALE_EQUIVARIANT_ENTRIES:
        scales = np.ones(p)
    X = pd.DataFrame(data.X[row_order][:, column_order] * scales, dtype=np.float32)
    transformed = TiedSample(
        X, data.Z[row_order], data.groups[row_order], data.blocks[row_order]
    )
    try:
        expected = _run_entry(name, data, np.arange(p), np.ones(p), np.arange(n))
        actual = _run_entry(name, transformed, column_order, scales, row_order)
    except Exception as error:
        return SampleOutcome(None, f"raises {error!r}, which is not a DataError")
    return SampleOutcome(
        _serialize_answer(expected), _describe_difference(expected, actual)
    )


class EntrySummary(NamedTuple):
    answer_count: int
    failures: list[str]


def check_entry(name: str, seeds: range) -> EntrySummary:
    """Check entry `name` on one sample for each seed.

    An entry also fails if it answers too rarely or always gives the same answer, since
    such a function is trivially invariant.
    """
    outcomes = {seed: check_sample(name, seed) for seed in seeds}
    failures = [
        f"check_sample({name!r}, {seed}): {outcome.violation}"
        for seed, outcome in outcomes.items()
        if outcome.violation
    ]
    answers = [outcome.answer for outcome in outcomes.values() if outcome.answer]
    if len(answers) < MIN_ANSWER_FRACTION * len(seeds) or len(set(answers)) < 2:
        failures.append(
            f"{name}: only {len(answers)} of {len(seeds)} samples gave an answer, "
            f"with {len(set(answers))} distinct value(s)"
        )
    return EntrySummary(len(answers), failures)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000, help="in total")
    parser.add_argument("--only", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    options = parser.parse_args(argv)
    min_samples = MIN_SAMPLES_PER_ENTRY * len(options.only)
    if options.samples < min_samples:
        parser.error(f"--samples must be at least {min_samples}; got {options.samples}")
    answer_count = 0
    failure_count = 0
    for index, name in enumerate(options.only):
        seeds = range(index, options.samples, len(options.only))
        summary = check_entry(name, seeds)
        print(f"{name}: {summary.answer_count} answers in {len(seeds)} samples")
        for failure in summary.failures:
            print(f"  FAILED {failure}", flush=True)
        answer_count += summary.answer_count
        failure_count += len(summary.failures)
    print(
        f"{answer_count:,} of {options.samples:,} samples gave an answer; "
        f"{failure_count} failures."
    )
    return int(failure_count > 0)
