"""Comparison rules and known defects of ICS 1.4-2."""

import numpy as np
import pandas as pd

from rbridge._calls import Call
from rbridge._eigenvectors import EigenFields
from rbridge._packages.icsnp import STOPPING_RULE_DEFECT
from rbridge._packages.perturbations import break_ties, whiten_data
from rbridge._packages.rules import (
    CLOSED_FORM_RTOL,
    ITERATIVE_RTOL,
    Defect,
    Discrepancy,
    PackageRules,
)

# Eigenvectors magnify rounding error by the inverse differences of the kurtoses.
_EIGENVECTOR_RTOL = 1e-7
# The rounding error of R's symmetric matrix root, per unit of variance ratio.
_MATRIX_ROOT_RTOL = 1e-14
_COORDINATE_FUNCTIONS = {"ICS", "ics", "ics2"}
_AFFINE_EQUIVARIANT_FUNCTIONS = _COORDINATE_FUNCTIONS | {
    "cov4",
    "covAxis",
    "covW",
    "mean3",
    "mvnorm.kur.test",
    "mvnorm.skew.test",
}
# A heuristic for the centered data. The scatter's condition number is its square.
_MIN_ILL_CONDITION_NUMBER = 1e3
_S4_EIGEN_FIELDS = EigenFields(
    values="gKurt", vectors="UnMix", scores="Scores", skewness="gSkew"
)
_ITERATIVE_SCATTERS = ("tyler.shape", "duembgen.shape", "symm.huber", "tM")


def _get_rtol(call: Call) -> float:
    if call.function in {"tM", "ICS_tM", "mvnorm.kur.test"}:
        return ITERATIVE_RTOL
    if call.has_any_argument("S1", "S2"):  # these scatters may be iterative
        return ITERATIVE_RTOL
    if call.function in _COORDINATE_FUNCTIONS:
        return max(_EIGENVECTOR_RTOL, _estimate_matrix_root_error(call))
    return max(CLOSED_FORM_RTOL, _estimate_matrix_root_error(call))


def _estimate_matrix_root_error(call: Call) -> float:
    """Return a heuristic bound, proportional to the ratio of the columns' variances."""
    X = call.get("X", call.get("x"))
    if np.ndim(X) != 2:
        return 0.0
    variances = pd.DataFrame(X).var(numeric_only=True)
    error = _MATRIX_ROOT_RTOL * variances.max() / (variances.min() or 1)
    return float(min(ITERATIVE_RTOL, error))


def _uses_saddlepoint_approximation(discrepancy: Discrepancy) -> bool:
    return any("saddlepoint" in message for message in discrepancy.r_warnings)


def _integrate_pvalue(discrepancy: Discrepancy) -> object:
    code = "list(p.value = integrate_kurtosis_pvalue(r_result))"
    return discrepancy.evaluate_in_r(code)


def _has_row_at_mean(discrepancy: Discrepancy) -> bool:
    if discrepancy.call.function != "covAxis":
        return False
    return bool(np.isnan(discrepancy.r_result).any())


def _compute_axis_scatter(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r("compute_axis_scatter(get_complete_rows(args$X))")


def _has_skewness_field(discrepancy: Discrepancy) -> bool:
    return discrepancy.call.function == "ics2" and not discrepancy.r_failed


def _orient_by_skewness(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r("orient_by_skewness(r_result)")


def _find_iterative_scatters(call: Call) -> list[str]:
    """Return those of the arguments S1 and S2 that are iterative estimators."""
    return [
        parameter
        for parameter in ("S1", "S2")
        if getattr(call.get(parameter), "name", "").endswith(_ITERATIVE_SCATTERS)
    ]


def _has_iterative_scatter(discrepancy: Discrepancy) -> bool:
    return bool(_find_iterative_scatters(discrepancy.call))


def _fit_converged_coordinates(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r(
        "fit_converged_coordinates(name, args, iterative_scatters)",
        iterative_scatters=_find_iterative_scatters(discrepancy.call),
    )


def _is_ill_conditioned(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function not in _AFFINE_EQUIVARIANT_FUNCTIONS:
        return False
    X = pd.DataFrame(call.get("X")).dropna().to_numpy(float)
    return bool(np.linalg.cond(X - X.mean(axis=0)) > _MIN_ILL_CONDITION_NUMBER)


def _compute_from_whitened_data(discrepancy: Discrepancy) -> object:
    return discrepancy.evaluate_in_r("compute_from_whitened_data(name, args)")


_DEFECTS = [
    Defect(
        "ill-conditioned scatter",
        "R inverts the scatter matrix, and so fails or loses digits when the columns "
        "are nearly collinear or differ greatly in scale. Python whitens the data.",
        _is_ill_conditioned,
        _compute_from_whitened_data,
        remove_trigger=whiten_data,
    ),
    Defect(
        "saddlepoint approximation",
        "Without the package CompQuadForm, R approximates the integral that was "
        "requested.",
        _uses_saddlepoint_approximation,
        _integrate_pvalue,
        affected_fields=("p.value",),
    ),
    Defect(
        "row at the mean",
        "R divides by zero for a row at the mean; that row adds nothing.",
        _has_row_at_mean,
        _compute_axis_scatter,
        remove_trigger=break_ties,
    ),
    Defect(
        "skewness with units",
        "The skewness that R reports, and takes the components' signs from, changes "
        "with the units of the data.",
        _has_skewness_field,
        _orient_by_skewness,
        affected_fields=("gSkew", "UnMix", "Scores"),
    ),
    Defect(
        "scatter not converged",
        "R stops before a scatter converges, and nearly equal kurtoses magnify the "
        "error.",
        _has_iterative_scatter,
        _fit_converged_coordinates,
        error_pattern="maxiter reached",
    ),
    STOPPING_RULE_DEFECT,
]

RULES = PackageRules(
    defects=_DEFECTS,
    get_rtol=_get_rtol,
    eigen_fields={
        "ICS": EigenFields(
            values="gen_kurtosis", vectors="W", scores="scores", skewness="gen_skewness"
        ),
        "ics": _S4_EIGEN_FIELDS,
        "ics2": _S4_EIGEN_FIELDS,
    },
    ignored_fields=frozenset(
        {"iter", "gam", "DataNames", "S1name", "S2name"}
        | {"S1_label", "S2_label", "S1_args", "S2_args", "S1args", "S2args"}
    ),
)
