"""Comparison rules and known defects of MNM 1.0-4."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from rbridge._calls import Call
from rbridge._eigenvectors import EigenFields
from rbridge._fields import PRINTED_FIELD
from rbridge._packages.perturbations import break_ties, rescale_data
from rbridge._packages.rules import (
    ANY_ERROR,
    CLOSED_FORM_RTOL,
    ITERATIVE_RTOL,
    Defect,
    Discrepancy,
    PackageRules,
)

# Fields that mnm.R returns for the predicates here, and that are not compared.
_DIAGNOSTIC_FIELDS = ("sign_inputs", "effective_dimension")
# These do not iterate for ranks or symmetrised signs under outer standardization.
_CLOSED_FORM_FOR_OUTER_RANKS = {
    "mv.1sample.test",
    "mv.Csample.test",
    "mv.2way.test",
    "mv.shape.est",
    "mvPCA",
}
_LOCATION_ESTIMATORS = {"mv.1sample.est", "mv.2sample.est", "mv.2way.est"}

# The thresholds below are heuristics. They only select the defects to report: Python's
# result must still match the reference value.
_ZERO_RESIDUAL_RTOL = 1e-3  # relative to the median norm of the residuals
_MIN_EFFECTIVE_DIMENSION = 1.5  # below this, the residuals lie near a line
_SMALL_STANDARD_DEVIATION = 1e-2  # below this, R's absolute eps is too loose
_MAX_EARLY_STOP_ERROR = 0.05
_MAX_ROWS_WITH_TIED_RESAMPLES = 12


def _get_score(call: Call) -> str:
    root = call.root_call
    parameter = "scores" if root.function == "mv.l1lm" else "score"
    default = "sign" if root.function == "spatial.sign2" else "identity"
    return root.match_choice(parameter, default, "identity", "sign", "rank", "symmsign")


def _uses_inner_standardization(call: Call) -> bool:
    return any(
        call.match_choice(parameter, "outer", "inner") == "inner"
        for parameter in ("stand", "estimate")
    )


def _is_resampled(call: Call) -> bool:
    return call.match_choice("method", "approximation") != "approximation"


def _uses_signs_or_ranks(call: Call) -> bool:
    """Of the methods, only the anova of two models computes scores itself."""
    computes_scores = not call.is_method or "object2" in call.arguments
    return computes_scores and _get_score(call) != "identity"


def _get_rtol(call: Call) -> float:
    score = _get_score(call)
    if score == "identity":
        return CLOSED_FORM_RTOL
    if score == "sign" or _uses_inner_standardization(call):
        return ITERATIVE_RTOL
    if call.function in _CLOSED_FORM_FOR_OUTER_RANKS:
        return CLOSED_FORM_RTOL
    return ITERATIVE_RTOL


@lru_cache(maxsize=1)
def _compute_reference_with_diagnostics(discrepancy: Discrepancy) -> Any:
    return discrepancy.evaluate_in_r("compute_mnm_reference(name, args)")


def _compute_reference(discrepancy: Discrepancy) -> object:
    reference = _compute_reference_with_diagnostics(discrepancy)
    if not isinstance(reference, dict):
        return reference
    return {
        name: value
        for name, value in reference.items()
        if name not in _DIAGNOSTIC_FIELDS
    }


def _summarize_with_reference_covariance(discrepancy: Discrepancy) -> object:
    code = f"""
        reference <- compute_mnm_reference("mv.2way.est", fit_arguments)
        for (k in seq_along(reference)) args$object[[k]]$vcov <- reference[[k]]$vcov
        lines <- utils::capture.output(do.call(summary, args))
        list({PRINTED_FIELD} = paste(lines, collapse = "\\n"))
    """
    fit_arguments = discrepancy.call.root_call.build_r_arguments()
    return discrepancy.evaluate_in_r(code, fit_arguments=fit_arguments)


def _get_response_tables(discrepancy: Discrepancy) -> list[pd.DataFrame]:
    """Return the complete rows of each table of measurements."""
    call = discrepancy.call
    if call.root_call.function == "mv.l1lm":
        model_code = "args$object" if call.is_method else "do.call(build_model, args)"
        responses = discrepancy.evaluate_in_r(f"{model_code}$y")
        return [pd.DataFrame(np.asarray(responses))]
    return [
        pd.DataFrame(call.get(name)).dropna()
        for name in ("X", "Y", "x")
        if name in call.arguments
    ]


# One predicate for each defect, in the order of _DEFECTS.


def _is_inner_signed_rank_test(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return (
        call.function == "mv.1sample.test"
        and _get_score(call) == "rank"
        and _uses_inner_standardization(call)
    )


def _is_classical_independence_test(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return call.function == "mv.ind.test" and _get_score(call) == "identity"


def _is_block_permutation_test(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return (
        call.function == "mv.2way.test"
        and _uses_signs_or_ranks(call)
        and _is_resampled(call)
    )


def _has_uncentered_covariance(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function == "mv.1sample.est":
        return _get_score(call) == "rank"
    return call.function == "mv.2way.est"


def _is_summary_without_covariance(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return (
        call.function == "summary"
        and call.root_call.function == "mv.2way.est"
        and _get_score(call) == "sign"
    )


def _has_residual_near_zero(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if not _uses_signs_or_ranks(call) or call.function == "mv.2way.est":
        return False
    residuals = _compute_reference_with_diagnostics(discrepancy).get("sign_inputs")
    if residuals is None:
        return False
    norms = np.linalg.norm(np.asarray(residuals), axis=1)
    return bool(norms.min() <= _ZERO_RESIDUAL_RTOL * np.median(norms))


def _has_nearly_collinear_residuals(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function != "mv.l1lm" or not _uses_signs_or_ranks(call):
        return False
    reference = _compute_reference_with_diagnostics(discrepancy)
    return bool(reference["effective_dimension"] < _MIN_EFFECTIVE_DIMENSION)


def _is_anova_without_intercept(discrepancy: Discrepancy) -> bool:
    return (
        discrepancy.call.function == "anova"
        and _uses_signs_or_ranks(discrepancy.call)
        and bool(discrepancy.evaluate_in_r("isFALSE(args$object$IntC)"))
    )


def _is_prediction_with_contrasts(discrepancy: Discrepancy) -> bool:
    if discrepancy.call.function != "predict":
        return False
    code = '!is.null(attr(args$object[["x"]], "contrasts"))'
    return bool(discrepancy.evaluate_in_r(code))


def _has_least_squares_rounding_error(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    return (
        _get_score(call) == "identity"
        and call.root_call.function == "mv.l1lm"
        and (not call.is_method or call.has_any_argument("object2", "newdata"))
        and not discrepancy.r_failed
        and max(discrepancy.errors.values()) < ITERATIVE_RTOL
    )


def _has_duplicate_rows(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if not _uses_signs_or_ranks(call) or _get_score(call) == "sign":
        return False
    return any(table.duplicated().any() for table in _get_response_tables(discrepancy))


def _has_tied_resamples(discrepancy: Discrepancy) -> bool:
    return (
        _is_resampled(discrepancy.call)
        and discrepancy.has_errors_only_in("p.value")
        and any(
            len(table) <= _MAX_ROWS_WITH_TIED_RESAMPLES or table.duplicated().any()
            for table in _get_response_tables(discrepancy)
        )
    )


def _is_unsupported_independence_test(discrepancy: Discrepancy) -> bool:
    return discrepancy.call.function == "mv.ind.test" and discrepancy.r_failed


def _has_not_converged(discrepancy: Discrepancy) -> bool:
    if not _uses_signs_or_ranks(discrepancy.call):
        return False
    if discrepancy.r_failed:
        return True
    has_small_scale = any(
        table.std().min() < _SMALL_STANDARD_DEVIATION
        for table in _get_response_tables(discrepancy)
    )
    has_small_error = max(discrepancy.errors.values()) < _MAX_EARLY_STOP_ERROR
    return has_small_scale or has_small_error


def _has_singular_covariance(discrepancy: Discrepancy) -> bool:
    call = discrepancy.call
    if call.function == "mv.shape.test" and _get_score(call) == "symmsign":
        n, p = _get_response_tables(discrepancy)[0].shape
        degrees_of_freedom = (p + 2) * (p - 1) / 2
        return n <= degrees_of_freedom
    return (
        call.function in _LOCATION_ESTIMATORS
        and _uses_signs_or_ranks(call)
        and _get_response_tables(discrepancy)[0].shape[1] == 1
    )


_DEFECTS = [
    Defect(
        "shape about the estimate",
        "R's inner signed-rank test fits its shape about the estimated centre, and "
        "rejects too often in small samples. Python fits it about the null value.",
        _is_inner_signed_rank_test,
        _compute_reference,
    ),
    Defect(
        "not Pillai's trace",
        "R's classical statistic of independence changes with the order of the "
        "columns, and rejects too often when they are correlated.",
        _is_classical_independence_test,
        _compute_reference,
    ),
    Defect(
        "block permutations",
        "With signs or ranks, R's permutation p-value in blocks is 0 for any data.",
        _is_block_permutation_test,
        _compute_reference,
        affected_fields=("p.value",),
    ),
    Defect(
        "covariance not centred",
        "R computes this covariance from uncentred data, so it changes with the "
        "location or the effects. Python uses the residuals.",
        _has_uncentered_covariance,
        _compute_reference,
        affected_fields=("vcov",),
    ),
    Defect(
        "covariance missing",
        "With signs, R's treatment effects have no covariance to print.",
        _is_summary_without_covariance,
        _summarize_with_reference_covariance,
        error_pattern=ANY_ERROR,
    ),
    Defect(
        "residual near zero",
        "When the fit is at or near a row, R stalls, gives the row an arbitrary sign, "
        "or lets its tiny residual dominate the covariance.",
        _has_residual_near_zero,
        _compute_reference,
        remove_trigger=break_ties,
    ),
    Defect(
        "responses in unequal units",
        "When outer residuals lie near a line, R's standard errors collapse and its "
        "Wald test rejects most true nulls. Python smooths the covariance.",
        _has_nearly_collinear_residuals,
        _compute_reference,
    ),
    Defect(
        "predictors not centred",
        "Without an intercept, R's score test by ranks changes with the origin of the "
        "predictors, although its fit does not.",
        _is_anova_without_intercept,
        _compute_reference,
    ),
    Defect(
        "other contrasts",
        "R predicts with the default contrasts, which for an ordered factor, or one in "
        "C(), are not those that it fitted.",
        _is_prediction_with_contrasts,
        _compute_reference,
    ),
    Defect(
        "digits lost",
        "R's least squares lose digits on nearly collinear predictors, such as an "
        "intercept and a year.",
        _has_least_squares_rounding_error,
        _compute_reference,
    ),
    Defect(
        "equal rows",
        "R negates the ranks of duplicated rows, or divides by their zero difference. "
        "In Python a zero difference has sign zero.",
        _has_duplicate_rows,
        _compute_reference,
        remove_trigger=break_ties,
    ),
    Defect(
        "ties not counted",
        "R counts only resampled statistics above the observed one, which matters with "
        "few rows or ties. Python also counts those that equal it.",
        _has_tied_resamples,
        _compute_reference,
    ),
    Defect(
        "test not offered",
        "R's test of independence cannot permute symmetrised signs, nor take a vector.",
        _is_unsupported_independence_test,
        _compute_reference,
        error_pattern="not implemented|length zero",
    ),
    Defect(
        "stopped short",
        "R's tolerances are in the data's units: it stops early on small values or "
        "slow steps, or never. Python's are unit-free.",
        _has_not_converged,
        _compute_reference,
        remove_trigger=rescale_data,
        error_pattern="maxiter|converge|^TimeoutError",
        is_fallback=True,
    ),
    Defect(
        "singular covariance",
        "R inverts rounding error: in the symmetrised sphericity test with too few "
        "rows, and in estimates by signs or ranks of one column. compat raises "
        "ValueError.",
        _has_singular_covariance,
        compute_reference=None,
    ),
]

RULES = PackageRules(
    defects=_DEFECTS,
    get_rtol=_get_rtol,
    # The scale of S.mat is arbitrary, and models holds calls.
    ignored_fields=frozenset({"model", "models", "S.mat"}),
    eigen_fields={
        "mvPCA": EigenFields(
            values="EigenV", vectors="loadings", scores="scores", is_unmixing=False
        )
    },
    sign_ambiguous_methods={"mvPCA": ("predict",)},
    random_generators=frozenset({"rmvpowerexp", "runifsphere"}),
)
