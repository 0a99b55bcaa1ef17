"""Comparison rules and known defects of ICSNP 1.1-2."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rbridge._calls import Call
from rbridge._fields import flatten_result
from rbridge._packages.perturbations import break_ties
from rbridge._packages.rules import (
    CLOSED_FORM_RTOL,
    DEFAULT_REPLICATION_COUNT,
    ITERATIVE_RTOL,
    Defect,
    Discrepancy,
    PackageRules,
)
from rbridge._values import RArray

# Settings with which R converges, for a reference value.
_REFERENCE_EPS = 1e-9
_REFERENCE_MAXITER = 10_000

# The thresholds below are heuristics. They only select the defects to report: Python's
# result must still match the reference value.
_MAX_SLOW_CONVERGENCE_ERROR = 100 * ITERATIVE_RTOL
_SMALL_EPS_UNIT = 0.1  # below this, R's absolute eps is too loose
_MAX_TIE_BREAKING_ERROR = 0.2
_TIED_SUM_RTOL = 1e-10  # relative to the largest absolute value
_DATA_POINT_RTOL = 1e-6  # relative to the largest standard deviation of a column

_CLOSED_FORM_FUNCTIONS = {
    "HotellingsT2",
    "rank.ctest",
    "rank.ictest",
    "ind.ctest",
    "hl.loc",
    "vdw.loc",
    "pair.diff",
    "pair.sum",
    "pair.prod",
}


class _AbsoluteTolerance(NamedTuple):
    """A convergence tolerance whose unit is the data's unit to the power `exponent`."""

    parameter: str
    exponent: int


_ABSOLUTE_TOLERANCES = {
    "spatial.median": _AbsoluteTolerance("eps", 1),
    "HR.Mest": _AbsoluteTolerance("eps_center", 1),
    "spatial.sign": _AbsoluteTolerance("eps_center", 1),
    "symm.huber": _AbsoluteTolerance("eps", 2),
    "symm.huber.wt": _AbsoluteTolerance("eps", 2),
}


def _get_rtol(call: Call) -> float:
    estimates_nothing = call.function == "spatial.sign" and not (
        call.is_estimated("center") or call.is_estimated("shape")
    )
    has_fixed_steps = np.isfinite(call.get("steps", np.inf))
    if call.function in _CLOSED_FORM_FUNCTIONS or estimates_nothing or has_fixed_steps:
        return CLOSED_FORM_RTOL
    return ITERATIVE_RTOL


def _get_score(call: Call) -> str:
    return call.match_choice("scores", "rank", "sign", "normal")


def _get_method(call: Call) -> str:
    return call.match_choice("method", "approximation", "simulation", "permutation")


def _is_resampled(call: Call) -> bool:
    return _get_method(call) != "approximation"


def _get_complete_rows(call: Call) -> pd.DataFrame:
    return pd.DataFrame(call.get("X", call.get("x"))).dropna()


def _compute_data_scale(call: Call) -> float:
    """Return the largest standard deviation of a column."""
    return float(_get_complete_rows(call).astype(float).std().max())


# Each defect's predicate, followed by its reference, in the order of _DEFECTS.


def _is_median_test(discrepancy: Discrepancy) -> bool:
    return (
        discrepancy.call.function == "rank.ctest"
        and _get_score(discrepancy.call) == "sign"
        and "Median" in str(discrepancy.r_fields.get("method"))
    )


def _run_median_test(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r("do.call(run_median_test, get_grouped_data(args))")


def _is_sign_independence_test(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return call.function == "ind.ctest" and _get_score(call) == "sign"


def _run_sign_independence_test(discrepancy: Discrepancy) -> object:
    code = "run_sign_independence_test(split_columns_by_index(args))"
    return discrepancy.evaluate_in_r(code)


def _is_resampled_rank_independence_test(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return (
        call.function == "ind.ictest"
        and _get_score(call) == "rank"
        and _is_resampled(call)
    )


def _has_tie_broken_by_rounding(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function != "ind.ictest":
        return False
    score = _get_score(call)
    if score == "normal":
        return True
    if score == "sign" and not _is_resampled(call):
        return False
    return max(discrepancy.errors.values(), default=1) < _MAX_TIE_BREAKING_ERROR


def _run_component_independence_test(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r(
        "run_component_independence_test(args, score, method)",
        score=_get_score(discrepancy.call),
        method=_get_method(discrepancy.call),
    )


def _is_resampled_sign_test(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return (
        call.function == "rank.ictest"
        and _get_score(call) == "sign"
        and _is_resampled(call)
    )


def _run_sign_flip_test(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r(
        "run_sign_flip_test(get_grouped_data(args)$X, flip_rows, replication_count)",
        flip_rows=_get_method(discrepancy.call) == "permutation",
        replication_count=discrepancy.call.get("n_simu", DEFAULT_REPLICATION_COUNT),
    )


def _has_tied_walsh_averages(discrepancy: Discrepancy) -> bool:
    if discrepancy.call.function != "vdw.loc":
        return False
    x = _get_complete_rows(discrepancy.call).to_numpy(float).ravel()
    pair_sums = np.sort(np.add.outer(x, x)[np.triu_indices(len(x))])
    return bool(np.diff(pair_sums).min() <= _TIED_SUM_RTOL * np.abs(x).max())


def _estimate_normal_score_center(discrepancy: Discrepancy) -> object:
    code = 'estimate_marginal_center(c(na.omit(args$x)), "normal")'
    return discrepancy.evaluate_in_r(code)


def _has_infinite_estimate(discrepancy: Discrepancy) -> bool:
    if discrepancy.call.function != "vdw.loc":
        return False
    return bool(np.isinf(discrepancy.r_result))


def _estimate_unrounded_normal_score_center(discrepancy: Discrepancy) -> object:
    code = 'estimate_marginal_center(c(na.omit(args$x)), "normal", digits = 22)'
    return discrepancy.evaluate_in_r(code)


def _has_duplicate_rows(discrepancy: Discrepancy) -> bool:
    if discrepancy.call.function != "duembgen.shape":
        return False
    return bool(_get_complete_rows(discrepancy.call).duplicated().any())


def _fit_duembgen_shape(discrepancy: Discrepancy) -> object:
    code = """
        args$X <- get_complete_rows(args$X)
        do.call(fit_shape, c(args, score = "symmsign"))$V
    """
    return discrepancy.evaluate_in_r(code)


def _is_center_on_data_point(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function not in {"HR.Mest", "spatial.sign"}:
        return False
    if not (call.is_estimated("center") and call.is_estimated("shape")):
        return False
    X = _get_complete_rows(call).to_numpy(float)
    center = flatten_result(_fit_center_and_shape(discrepancy))["center"]
    min_distance = np.abs(X - center).max(axis=1).min()
    return bool(min_distance < _DATA_POINT_RTOL * _compute_data_scale(call))


def _fit_center_and_shape(discrepancy: Discrepancy) -> object:
    signs: RArray = discrepancy.evaluate_in_r(
        'compute_standardized_scores(get_complete_rows(args$X), "sign")'
    )
    if discrepancy.call.function == "spatial.sign":
        return signs
    return {"center": signs.attributes["center"], "scatter": signs.attributes["shape"]}


def _has_not_converged(discrepancy: Discrepancy) -> bool:
    if discrepancy.r_failed:
        return True
    tolerance = _ABSOLUTE_TOLERANCES.get(discrepancy.call.function)
    if tolerance is None:
        return False
    if max(discrepancy.errors.values()) < _MAX_SLOW_CONVERGENCE_ERROR:
        return True
    return _compute_data_scale(discrepancy.call) ** tolerance.exponent < _SMALL_EPS_UNIT


def _rerun_until_converged(discrepancy: Discrepancy) -> object:
    call = discrepancy.call
    if call.function == "duembgen.shape":  # R's steps may never become small enough
        return _fit_duembgen_shape(discrepancy)
    settings: dict[str, float] = {"maxiter": _REFERENCE_MAXITER}
    tolerance = _ABSOLUTE_TOLERANCES.get(call.function)
    if tolerance is not None:
        eps_unit = _compute_data_scale(call) ** tolerance.exponent
        settings[tolerance.parameter] = _REFERENCE_EPS * eps_unit
    if "eps_center" in settings:
        settings["eps_scale"] = _REFERENCE_EPS
    return discrepancy.rerun_in_r(**settings)


STOPPING_RULE_DEFECT = Defect(
    "stopping rule",
    "R fails after maxiter unaccelerated steps, and measures some steps in the data's "
    "units, so that it stops too early or never.",
    _has_not_converged,
    _rerun_until_converged,
    error_pattern="maxiter reached",
)
_DEFECTS = [
    Defect(
        "median test of groups",
        "With several columns, R's statistic changes with the order of the rows and of "
        "the columns.",
        _is_median_test,
        _run_median_test,
    ),
    Defect(
        "unbalanced signs",
        "R does not centre signs that ties at the median leave unbalanced, and so "
        "finds dependence where there is none.",
        _is_sign_independence_test,
        _run_sign_independence_test,
        remove_trigger=break_ties,
    ),
    Defect(
        "resampled ranks",
        "R's resampled rank test of independence rejects about 40% of true nulls.",
        _is_resampled_rank_independence_test,
        _run_component_independence_test,
    ),
    Defect(
        "tie broken by rounding",
        "Two rows lie equally far from their average, and R lets rounding rank them, "
        "which can make the centre for normal scores infinite. With signs it leaves "
        "out the resamples that tie with the data.",
        _has_tie_broken_by_rounding,
        _run_component_independence_test,
        remove_trigger=lambda call: call.replace_arguments(scores="rank", method=None),
    ),
    Defect(
        "tied resamples",
        "R leaves out the resamples that tie with the data, so its p-value is too "
        "small.",
        _is_resampled_sign_test,
        _run_sign_flip_test,
    ),
    Defect(
        "tied values",
        "Where averages of two values repeat, R's search ends at a point that depends "
        "on int.diff and on the sign of the data.",
        _has_tied_walsh_averages,
        _estimate_normal_score_center,
        remove_trigger=break_ties,
    ),
    Defect(
        "infinite estimate",
        "R returns infinity when rounding gives two candidates the same sum.",
        _has_infinite_estimate,
        _estimate_unrounded_normal_score_center,
    ),
    Defect(
        "duplicate rows",
        "R divides by the zero difference of duplicate rows; its sign is zero.",
        _has_duplicate_rows,
        _fit_duembgen_shape,
        remove_trigger=break_ties,
    ),
    Defect(
        "centre on a data point",
        "When a row meets the centre, R gives it an arbitrary unit sign, which biases "
        "the shape. In Python its sign is zero.",
        _is_center_on_data_point,
        _fit_center_and_shape,
        remove_trigger=break_ties,
    ),
    STOPPING_RULE_DEFECT,
]

RULES = PackageRules(defects=_DEFECTS, get_rtol=_get_rtol)
