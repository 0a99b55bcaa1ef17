"""Comparison rules and known defects of SpatialNP 1.1-6."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from rbridge._calls import Call
from rbridge._packages.perturbations import append_column, break_ties, rescale_data
from rbridge._packages.rules import (
    ANY_ERROR,
    CLOSED_FORM_RTOL,
    ITERATIVE_RTOL,
    Defect,
    Discrepancy,
    PackageRules,
)
from spatialnp_py._types import Floats
from spatialnp_py.compat.arguments import read_r_sample, select_first_block

_R_DEFAULT_EPS = 1e-6
_R_DEFAULT_LAG_COUNT = 10

# The thresholds below are heuristics. They only select the defects to report: Python's
# result must still match the reference value.
_WALSH_AVERAGE_RTOL = 1e-6  # relative to the smallest standard deviation of a column
_DATA_POINT_RTOL = 1e-4  # relative to the median distance from the center
_SMALL_STANDARD_DEVIATION = 1e-2  # below this, R's absolute eps is too loose
_LARGE_STANDARD_DEVIATION = 1e3  # above this, R's absolute eps may be unattainable
_MAX_EARLY_STOP_ERROR = 0.05
_SINGULAR_VARIANCE_RATIO = 1e-10
_MAX_ROWS_WITHOUT_OVERFLOW = 1290  # 1291**3 > 2**31

_ESTIMATOR_BY_FUNCTION_AND_SCORE = {
    ("spatial.shape", "sign"): "signs.shape",
    ("spatial.shape", "symmsign"): "symmsign.shape",
    ("spatial.shape", "rank"): "rank.shape",
    ("spatial.shape", "signrank"): "signrank.shape",
    ("spatial.location", "sign"): "ae.spatial.median",
    ("spatial.location", "signrank"): "ae.hl.estimate",
}
_SIGNED_RANK_ESTIMATORS = {
    "SRCov",
    "signrank.shape",
    "spatial.signrank",
    "ae.hl.estimate",
}
_PAIRWISE_ESTIMATORS = _SIGNED_RANK_ESTIMATORS | {
    "SSCov",
    "RCov",
    "symmsign.shape",
    "symmsign.shape.inc",
    "rank.shape",
    "spatial.rank",
    "spatial.symmsign",
}
_LOCATION_ESTIMATORS = {"ae.spatial.median", "ae.hl.estimate"}
_TESTS = {"sr.loc.test", "sr.indep.test", "sr.sphere.test"}
_FUNCTIONS_WITH_CENTER = (
    {"SCov", "signs.shape", "spatial.signs", "mvhuberM"}
    | _LOCATION_ESTIMATORS
    | _SIGNED_RANK_ESTIMATORS
    | _TESTS
)
_WRONG_FOR_ONE_COLUMN = {
    "ae.spatial.median",
    "SRCov",
    "symm.mvtmle",
    "symm.mvtmle.inc",
    "symmhuber.inc",
}


def _get_score(call: Call) -> str:
    return call.match_choice("score", "sign", "symmsign", "rank", "signrank")


def _get_estimator(call: Call) -> str:
    """Return the function that the call dispatches to for its score."""
    key = (call.function, _get_score(call))
    return _ESTIMATOR_BY_FUNCTION_AND_SCORE.get(key, call.function)


def _is_iterative(call: Call) -> bool:
    if call.function in {"to.shape", "SSCov", "RCov", "sr.sphere.test"}:
        return False
    if call.function in {"SCov", "SRCov"}:
        return "location" not in call.arguments
    if call.function in {"spatial.signs", "spatial.signrank"}:
        return call.is_estimated("center") or call.is_estimated("shape")
    if call.function in {"spatial.rank", "spatial.symmsign"}:
        return call.is_estimated("shape")
    return True


def _is_one_sample_test(call: Call) -> bool:
    return call.function == "sr.loc.test" and not call.has_any_argument("Y", "g")


def _is_symmsign_sphericity_test(call: Call) -> bool:
    return call.function == "sr.sphere.test" and _get_score(call) == "symmsign"


def _get_rtol(call: Call) -> float:
    """Return 100 times the effective `eps` if R iterates until convergence."""
    if not _is_iterative(call):
        return CLOSED_FORM_RTOL
    # These functions run a preliminary fit at R's default eps, whatever is passed.
    if _get_estimator(call).startswith(("ae.", "sr.", "spatial.sign")):
        min_eps = _R_DEFAULT_EPS
    elif np.isfinite(call.get("steps", np.inf)):
        return CLOSED_FORM_RTOL
    else:
        min_eps = CLOSED_FORM_RTOL
    eps = max(call.get("eps", _R_DEFAULT_EPS), min_eps)
    return float(ITERATIVE_RTOL * eps / _R_DEFAULT_EPS)


def _get_fixed_center(call: Call) -> Floats:
    """Return the center that was passed, or a zero that broadcasts to the origin."""
    for name in ("location", "nullvalue", "center"):
        if call.has_fixed_value(name):
            return np.asarray(call.get(name), dtype=float).ravel()
    return np.zeros(1)


def _has_fixed_center(call: Call) -> bool:
    if _is_one_sample_test(call) or call.function == "sr.sphere.test":
        return True
    if not call.is_estimated("center"):
        return True
    fixes_location = call.function == "SCov" or bool(call.get("fixed_loc"))
    return fixes_location and "location" in call.arguments


def _compute_reference(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r("compute_spatialnp_reference(name, args)")


@lru_cache(maxsize=1)
def _get_matrices(discrepancy: Discrepancy) -> list[Floats]:
    """Return the complete rows: two matrices for a test of independence, else one."""
    call = discrepancy.call
    if call.function == "sr.indep.test" and "g" in call.arguments:
        sample = read_r_sample(call.get("X"), "omit")
        is_first, _ = select_first_block(sample, call.get("g"), call.get("regexp"))
        return [sample.values[:, is_first], sample.values[:, ~is_first]]
    tables = [
        np.asarray(call.get(name), float)
        for name in ("X", "Y")
        if name in call.arguments
    ]
    matrices = [table.reshape(len(table), -1) for table in tables]
    if call.function != "sr.indep.test":
        matrices = [np.vstack(matrices)]
    is_complete = ~np.isnan(np.hstack(matrices)).any(axis=1)
    if np.shape(call.get("g")) == is_complete.shape:
        is_complete &= np.asarray(pd.notna(call.get("g")))
    return [matrix[is_complete] for matrix in matrices]


def _get_first_matrix(discrepancy: Discrepancy) -> Floats:
    return _get_matrices(discrepancy)[0]


def _estimate_center(
    discrepancy: Discrepancy, X: Floats, score: str, shape: ArrayLike
) -> Floats:
    center = discrepancy.evaluate_in_r(
        "fit_location(X, score, shape = shape)$center",
        X=X,
        score=score,
        shape=np.asarray(shape),
    )
    return np.ravel(center)


def _has_repeated_row(X: Floats) -> bool:
    return len(np.unique(X, axis=0)) < len(X)


def _is_walsh_average(point: Floats, X: Floats) -> bool:
    """Return whether `point` is (x_i + x_j) / 2 for some i <= j."""
    distances, _ = KDTree(X - point).query(point - X)
    return bool(np.min(distances) <= _WALSH_AVERAGE_RTOL * X.std(axis=0).min())


def _has_numerical_failure(discrepancy: Discrepancy) -> bool:
    """Return whether R produced a non-finite number, or failed because of one."""
    if discrepancy.r_failed:
        return bool(re.search(r"missing value|NaN", str(discrepancy.r_result)))
    return any(
        not isinstance(value, str) and not np.isfinite(value).all()
        for value in discrepancy.r_fields.values()
    )


# One predicate for each defect, in the order of _DEFECTS.


def _has_duplicate_rows(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    estimator = _get_estimator(call)
    if estimator == "ae.hl.estimate" and not call.is_estimated("shape"):
        return False
    is_pairwise_test = call.function in _TESTS and _get_score(call) != "sign"
    if estimator not in _PAIRWISE_ESTIMATORS and not is_pairwise_test:
        return False
    return any(map(_has_repeated_row, _get_matrices(discrepancy)))


def _has_opposite_rows(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    is_signed_rank_test = _is_one_sample_test(call) and _get_score(call) == "rank"
    if _get_estimator(call) not in _SIGNED_RANK_ESTIMATORS and not is_signed_rank_test:
        return False
    X = _get_first_matrix(discrepancy)
    center = _get_fixed_center(call)
    if call.function == "SRCov" and "location" not in call.arguments:
        center = _estimate_center(discrepancy, X, "signrank", shape=False)
    return _is_walsh_average(center, X)


def _has_uncentered_signed_ranks(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return call.function == "spatial.signrank" and (
        call.is_estimated("center")
        or call.has_fixed_value("center")
        or call.is_estimated("shape")
    )


def _is_center_on_data_point(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    estimator = _get_estimator(call)
    if estimator not in _FUNCTIONS_WITH_CENTER:
        return False
    if _has_numerical_failure(discrepancy):
        return True
    if estimator in {"SRCov", "ae.hl.estimate"}:
        return _is_start_on_walsh_average(discrepancy)
    if estimator in _SIGNED_RANK_ESTIMATORS or estimator == "mvhuberM":
        return False
    if _get_score(call) != "sign":
        return False
    return any(_has_row_at_center(discrepancy, X) for X in _get_matrices(discrepancy))


def _is_start_on_walsh_average(discrepancy: Discrepancy) -> bool:
    """R starts at the marginal medians, and cannot leave a Walsh average."""
    X = _get_first_matrix(discrepancy)
    if X.shape[1] <= 1 or discrepancy.call.has_any_argument("location", "init"):
        return False
    return _is_walsh_average(np.median(X, axis=0), X)


def _has_row_at_center(discrepancy: Discrepancy, X: Floats) -> bool:
    call = discrepancy.call
    if _has_fixed_center(call):
        center = _get_fixed_center(call)
    else:
        shape = call.get("shape", call.function != "SCov")  # SCov never estimates one
        center = _estimate_center(discrepancy, X, "sign", shape)
    distances = np.linalg.norm(X - center, axis=1)
    return bool(distances.min() <= _DATA_POINT_RTOL * np.median(distances))


def _has_only_resampled_pvalue_error(discrepancy: Discrepancy) -> bool:
    is_resampled = bool(discrepancy.call.get("cond"))
    return is_resampled and discrepancy.has_errors_only_in("p.value")


def _has_permuted_pairs(discrepancy: Discrepancy) -> bool:
    return (
        discrepancy.call.function == "sr.indep.test"
        and _get_score(discrepancy.call) == "symmsign"
        and _has_only_resampled_pvalue_error(discrepancy)
    )


def _has_tied_resamples(discrepancy: Discrepancy) -> bool:
    """Many resamples share a statistic if rows repeat, or n or a group is small."""
    if not _has_only_resampled_pvalue_error(discrepancy):
        return False
    call = discrepancy.call
    if call.function == "sr.loc.test" and "Y" in call.arguments:
        group_sizes = [len(call.get("X")), len(call.get("Y"))]
    elif call.function == "sr.loc.test" and "g" in call.arguments:
        group_sizes = pd.Series(np.asarray(call.get("g"))).value_counts().tolist()
    else:
        group_sizes = [len(_get_first_matrix(discrepancy))]
    has_ties = any(map(_has_repeated_row, _get_matrices(discrepancy)))
    return has_ties or sum(group_sizes) <= 10 or min(group_sizes) <= 2


def _has_integer_overflow(discrepancy: Discrepancy) -> bool:
    return (
        _is_symmsign_sphericity_test(discrepancy.call)
        and len(_get_first_matrix(discrepancy)) > _MAX_ROWS_WITHOUT_OVERFLOW
        and bool(discrepancy.errors)
    )


def _has_singular_variance(discrepancy: Discrepancy) -> bool:
    if not _is_symmsign_sphericity_test(discrepancy.call):
        return False
    code = """
        variances <- compute_kendall_moments(X, args$shape)$variances
        min(variances) <= ratio * max(variances)
    """
    return bool(
        discrepancy.evaluate_in_r(
            code, X=_get_first_matrix(discrepancy), ratio=_SINGULAR_VARIANCE_RATIO
        )
    )


def _is_fixed_location_recentered(discrepancy: Discrepancy) -> bool:
    return (
        discrepancy.call.function == "mvhuberM"
        and bool(discrepancy.call.get("fixed_loc"))
        and "location" not in discrepancy.errors
    )


def _has_extreme_scale(discrepancy: Discrepancy) -> bool:
    deviations = np.concatenate([X.std(axis=0) for X in _get_matrices(discrepancy)])
    if not _is_iterative(discrepancy.call):
        return False
    if deviations.min() < _SMALL_STANDARD_DEVIATION:
        return True
    return discrepancy.r_failed and bool(deviations.max() > _LARGE_STANDARD_DEVIATION)


def _has_shape_underflow(discrepancy: Discrepancy) -> bool:
    return (
        _get_estimator(discrepancy.call) == "ae.spatial.median"
        and discrepancy.has_errors_only_in("shape")
        and _has_numerical_failure(discrepancy)
    )


def _has_reached_maxiter(discrepancy: Discrepancy) -> bool:
    r_warned = any("maxiter" in message for message in discrepancy.r_warnings)
    return r_warned and "maxiter" in discrepancy.call.arguments


def _is_univariate_test_with_ties(discrepancy: Discrepancy) -> bool:
    return discrepancy.call.function in _TESTS and any(
        X.shape[1] == 1 and _has_repeated_row(X) for X in _get_matrices(discrepancy)
    )


def _has_unsupported_single_column(discrepancy: Discrepancy) -> bool:
    if _get_first_matrix(discrepancy).shape[1] != 1:
        return False
    estimator = _get_estimator(discrepancy.call)
    return discrepancy.r_failed or estimator in _WRONG_FOR_ONE_COLUMN


def _has_zero_steps(discrepancy: Discrepancy) -> bool:
    return bool(discrepancy.call.get("steps") == 0)


def _has_more_lags_than_rows(discrepancy: Discrepancy) -> bool:
    if not discrepancy.call.function.endswith(".inc"):
        return False
    lag_count = discrepancy.call.get("m", _R_DEFAULT_LAG_COUNT)
    return bool(lag_count > len(_get_first_matrix(discrepancy)))


def _has_ignored_iteration_argument(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if _get_estimator(call) not in _LOCATION_ESTIMATORS or call.is_estimated("shape"):
        return False
    return "maxiter" in call.arguments or {"init", "steps"} <= call.arguments.keys()


def _has_ignored_test_argument(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function != "sr.loc.test":
        return False
    if call.has_any_argument("eps", "maxiter", "steps", "init"):
        return True
    is_resampled_rank_test = call.get("cond") and _get_score(call) == "rank"
    if is_resampled_rank_test and "statistic" not in discrepancy.errors:
        return True
    return not _is_one_sample_test(call) and bool(np.any(call.get("nullvalue", 0)))


def _has_unsupported_container(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if not discrepancy.r_failed:
        return False
    if call.function.endswith("Cov") and isinstance(call.get("X"), pd.DataFrame):
        return True
    return call.get("na_action") == "omit" and np.ndim(call.get("Y")) == 1


def _has_invalid_argument(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    X = _get_first_matrix(discrepancy)
    if call.get("nu", 1) < 0:
        return True
    if np.size(call.get("location", X[0])) not in {1, X.shape[1]}:
        return True
    g = call.get("g")
    if call.function == "sr.loc.test":
        return g is not None and len(g) < len(X)
    if call.function == "sr.indep.test":
        return isinstance(g, pd.Categorical) and len(g.categories) > 2
    return False


def _has_stopped_early(discrepancy: Discrepancy) -> bool:
    errors = discrepancy.errors.values()
    has_small_error = bool(errors) and max(errors) < _MAX_EARLY_STOP_ERROR
    return has_small_error and _is_iterative(discrepancy.call)


_DEFECTS = [
    Defect(
        "duplicate rows",
        "R negates the ranks of duplicated rows, or divides by their zero difference. "
        "In Python a zero difference has sign zero.",
        _has_duplicate_rows,
        _compute_reference,
        remove_trigger=break_ties,
    ),
    Defect(
        "opposite rows",
        "R mishandles rows that are zero or sum to zero about the centre. In Python a "
        "zero sum has sign zero.",
        _has_opposite_rows,
        _compute_reference,
        remove_trigger=break_ties,
    ),
    Defect(
        "signed ranks not centred",
        "R's spatial.signrank reports a centre but never subtracts it, and fits its "
        "shape about another. Python uses the reported centre for both.",
        _has_uncentered_signed_ranks,
        _compute_reference,
    ),
    Defect(
        "centre on a data point",
        "When a row or a Walsh average meets the centre, R divides by zero, stalls or "
        "gives that row an arbitrary unit sign. In Python its sign is zero.",
        _is_center_on_data_point,
        _compute_reference,
        remove_trigger=break_ties,
    ),
    Defect(
        "pairs permuted",
        "R permutes pairwise differences, which are dependent, so its p-value is far "
        "too small. Python permutes the observations.",
        _has_permuted_pairs,
        _compute_reference,
    ),
    Defect(
        "tied resamples",
        "R lets rounding decide whether a resampled statistic that equals the observed "
        "one is as large. In Python it is.",
        _has_tied_resamples,
        _compute_reference,
    ),
    Defect(
        "integer overflow",
        "From 1,291 rows, R's symmetrised sphericity test overflows 32 bits.",
        _has_integer_overflow,
        _compute_reference,
    ),
    Defect(
        "too few rows",
        "With no more distinct rows than degrees of freedom, or a negligible column, "
        "R's symmetrised sphericity test inverts rounding error. compat raises "
        "ValueError; sphericity_test is valid.",
        _has_singular_variance,
        compute_reference=None,
    ),
    Defect(
        "fixed location re-centred",
        "R's mvhuberM re-centres the residuals although the location is fixed.",
        _is_fixed_location_recentered,
        _compute_reference,
        affected_fields=("scatter",),
    ),
    Defect(
        "absolute tolerance",
        "R's eps is in the data's units, so it stops early on small values and may "
        "never stop on large ones. Python's is unit-free. Rescale to confirm.",
        _has_extreme_scale,
        _compute_reference,
        remove_trigger=rescale_data,
    ),
    Defect(
        "shape underflows",
        "R's ae.spatial.median lets the shape shrink at each step until it underflows.",
        _has_shape_underflow,
        _compute_reference,
    ),
    Defect(
        "maxiter ignored",
        "At maxiter R warns and continues, while Python warns and stops before "
        "convergence. Raise maxiter.",
        _has_reached_maxiter,
        _compute_reference,
    ),
    Defect(
        "no tie correction",
        "R does not correct one-column tests for tied values. Python does.",
        _is_univariate_test_with_ties,
        _compute_reference,
        remove_trigger=break_ties,
    ),
    Defect(
        "one column",
        "For one column R fails or returns a different estimator. Python applies the "
        "general definition.",
        _has_unsupported_single_column,
        _compute_reference,
        remove_trigger=append_column,
    ),
    Defect(
        "zero steps",
        "With steps = 0 R fails, or returns a variable named res from the workspace. "
        "Python returns the starting value.",
        _has_zero_steps,
        _compute_reference,
        remove_trigger=lambda call: call.replace_arguments(steps=1),
    ),
    Defect(
        "too many lags",
        "With m above the number of rows R reads past its data. Python caps m.",
        _has_more_lags_than_rows,
        _compute_reference,
        remove_trigger=lambda call: call.replace_arguments(m=1),
    ),
    Defect(
        "start ignored",
        "With a fixed shape, R's location estimators ignore or misread init and "
        "maxiter. Python honours them.",
        _has_ignored_iteration_argument,
        _compute_reference,
        remove_trigger=lambda call: call.replace_arguments(init=None, maxiter=None),
    ),
    Defect(
        "test argument ignored",
        "R's sr.loc.test ignores iteration settings, cond for ranks, and nullvalue for "
        "two samples. Python honours them.",
        _has_ignored_test_argument,
        _compute_reference,
    ),
    Defect(
        "container refused",
        "R's covariances reject data frames, and its tests cannot omit missing values "
        "from a vector Y. Python accepts both.",
        _has_unsupported_container,
        _compute_reference,
        error_pattern=ANY_ERROR,
    ),
    Defect(
        "invalid argument accepted",
        "R returns a number for an argument that is out of range, of the wrong length "
        "or meaningless here. Python raises ValueError.",
        _has_invalid_argument,
        compute_reference=None,
    ),
    Defect(
        "stopped early",
        "R mistook a small step for convergence. Python's answer is nearer the "
        "solution.",
        _has_stopped_early,
        _compute_reference,
        is_fallback=True,
    ),
]

# These decide from the arguments alone, without R or its result.
_ARGUMENT_PREDICATES = frozenset(
    {
        _has_duplicate_rows,
        _has_opposite_rows,
        _has_uncentered_signed_ranks,
        _has_permuted_pairs,
        _has_integer_overflow,
        _is_fixed_location_recentered,
        _has_extreme_scale,
        _is_univariate_test_with_ties,
        _has_unsupported_single_column,
        _has_ignored_iteration_argument,
        _has_ignored_test_argument,
    }
)


def predict_defects(call: Call) -> list[Defect]:
    """Return the defects that can silently change R's result, without running R."""
    predicates = _ARGUMENT_PREDICATES
    if call.function == "SRCov" and "location" not in call.arguments:
        predicates -= {_has_opposite_rows}  # it would estimate the center in R
    discrepancy = Discrepancy(call, None, {}, [], {"p.value": np.inf})
    return [
        defect
        for defect in _DEFECTS
        if defect.applies in predicates and defect.applies(discrepancy)
    ]


RULES = PackageRules(defects=_DEFECTS, get_rtol=_get_rtol)
