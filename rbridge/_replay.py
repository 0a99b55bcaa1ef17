"""Replaying a call in Python, and finding why its result differs from R's."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rbridge import _causes, _session
from rbridge._calls import Call
from rbridge._checks import check_result, extract_compared_fields, select_default_rtol
from rbridge._comparison import Comparison
from rbridge._fields import (
    FieldCheck,
    Fields,
    are_all_within_tolerance,
    flatten_result,
    get_field,
)
from rbridge._ignored_arguments import find_ignored_arguments, infer_intended_call
from rbridge._packages import RULES_BY_PACKAGE
from rbridge._packages.perturbations import drop_unused_levels
from rbridge._packages.rules import ANY_ERROR, REFERENCE_TIMEOUT, Defect, Discrepancy
from rbridge._values import RTuple
from rbridge._verdicts import Verdict


def replay_call(
    call: Call, r_result: object, r_warnings: list[str], *, rtol: float | None = None
) -> Comparison:
    """Run `call` in Python, and compare it with R's result or exception."""
    comparison = _compare_and_explain(call, r_result, r_warnings, rtol)
    if comparison.verdict != Verdict.UNEXPLAINED or isinstance(r_result, Exception):
        return comparison
    r_fields = extract_compared_fields(call, r_result)
    ignored_names = find_ignored_arguments(call, r_fields, comparison.rtol)
    if not ignored_names:
        return comparison
    effective_call = call.replace_arguments(**dict.fromkeys(ignored_names))
    return replace(
        _compare_and_explain(effective_call, r_result, r_warnings, rtol),
        ignored_arguments=ignored_names,
        intended_call=infer_intended_call(
            call, ignored_names, r_fields, comparison.rtol
        ),
    )


def compare_results(call: Call, r_result: object, rtol: float | None) -> Comparison:
    """Run `call` in Python and check its fields, without explaining differences."""
    try:
        python_result = call.run_in_python()
    except Exception as error:  # reported in the comparison, like R's errors
        python_result = error
    if rtol is None:
        rtol = select_default_rtol(call)
    checks = []
    if not isinstance(python_result, Exception):
        r_fields = extract_compared_fields(call, r_result)
        checks = check_result(call, r_fields, python_result, rtol)
    r_computed_arguments = call.r_callback_arguments
    for parent in _list_parent_comparisons(call).values():
        r_computed_arguments += parent.r_computed_arguments
    return Comparison(
        call=call,
        r=r_result,
        python=python_result,
        fields=checks,
        rtol=rtol,
        r_computed_arguments=list(dict.fromkeys(r_computed_arguments)),
    )


def _compare_and_explain(
    call: Call, r_result: object, r_warnings: list[str], rtol: float | None
) -> Comparison:
    comparison = compare_results(call, r_result, rtol)
    if comparison.verdict == Verdict.UNEXPLAINED:
        comparison = _recompute_in_python_basis(comparison, r_warnings)
    if isinstance(comparison.python, Exception):
        return _explain_python_error(comparison, r_warnings)
    if isinstance(r_result, Exception):
        return _explain_r_error(comparison, r_warnings)
    explained = _explain_difference(comparison, r_warnings)
    if explained.verified and _differs_without_triggers(explained):
        return comparison
    return explained


def _build_discrepancy(comparison: Comparison, r_warnings: list[str]) -> Discrepancy:
    call = comparison.call
    errors = {
        check.name: check.error for check in comparison.fields if not check.agrees
    }
    r_fields = extract_compared_fields(call, comparison.r)
    return Discrepancy(call, comparison.r, r_fields, r_warnings, errors)


def _list_defects(call: Call, *, requires_error: bool = False) -> list[Defect]:
    defects = (*RULES_BY_PACKAGE[call.package].defects, _INHERITED_DEFECT)
    return [defect for defect in defects if defect.requires_error == requires_error]


def _explain_python_error(comparison: Comparison, r_warnings: list[str]) -> Comparison:
    """Add the defects by which R accepts invalid input."""
    if comparison.verdict != Verdict.UNEXPLAINED:
        return comparison
    if not isinstance(comparison.python, ValueError):
        return comparison  # no defect of R explains another type of exception
    defects = _causes.select_triggered_defects(
        _list_defects(comparison.call, requires_error=True),
        _build_discrepancy(comparison, r_warnings),
    )
    return replace(comparison, defects=defects)


def _explain_r_error(comparison: Comparison, r_warnings: list[str]) -> Comparison:
    """Verify Python's value, if R's error comes from the input's form or a defect."""
    call = comparison.call
    discrepancy = _build_discrepancy(comparison, r_warnings)
    defects = _list_defects(call)
    identifying_defects = _causes.select_triggered_defects(
        [defect for defect in defects if defect.matches_error(comparison.r)],
        discrepancy,
    )
    if isinstance(comparison.r, _session.RError) and not identifying_defects:
        # run_in_r also converts tables to matrices, and labels to factors.
        standard_call = drop_unused_levels(call)
        r_result, standard_warnings = standard_call.run_in_r(REFERENCE_TIMEOUT)
        if not _causes.is_same_error(r_result, comparison.r):
            standard = compare_results(standard_call, r_result, comparison.rtol)
            expected = _add_defects(standard, standard_warnings).expected_fields
            checks = check_result(call, expected, comparison.python, comparison.rtol)
            return replace(comparison, verification=checks)
    return _add_defects(comparison, r_warnings)


def _explain_difference(comparison: Comparison, r_warnings: list[str]) -> Comparison:
    """Add the defects behind the fields that differ, or are NaN in both languages."""
    checks = [
        replace(check, error=np.inf) if _is_all_nan(check) else check
        for check in comparison.fields
    ]
    if all(check.agrees for check in checks):
        return comparison
    explained = _add_defects(replace(comparison, fields=checks), r_warnings)
    return explained if explained.defects else comparison


def _is_all_nan(check: FieldCheck) -> bool:
    if not isinstance(check.r, np.ndarray) or check.r.size == 0:
        return False
    return bool(np.isnan(check.r).all())


def _add_defects(comparison: Comparison, r_warnings: list[str]) -> Comparison:
    """Add the defects that cause R's result, and check Python by their references."""
    call = comparison.call
    discrepancy = _build_discrepancy(comparison, r_warnings)
    if discrepancy.r_failed:
        defects = _causes.select_causes_of_error(_list_defects(call), discrepancy)
    else:
        defects = _causes.select_causes_of_difference(_list_defects(call), discrepancy)
    # Defects often share a reference function, which then runs once.
    reference_functions = dict.fromkeys(
        defect.compute_reference for defect in defects if defect.compute_reference
    )
    references = [
        _causes.try_rule(function, discrepancy) for function in reference_functions
    ]
    reference_fields: Fields = {}
    for reference in references:  # earlier defects take precedence
        reference_fields = extract_compared_fields(call, reference) | reference_fields
    verification = []
    if reference_fields:
        expected = discrepancy.r_fields | reference_fields
        verification = check_result(call, expected, comparison.python, comparison.rtol)
    return replace(
        comparison, defects=defects, references=references, verification=verification
    )


def _differs_without_triggers(comparison: Comparison) -> bool:
    """Return whether the difference persists once the defects' triggers are removed."""
    defects: Sequence[Defect] = comparison.defects
    if any(defect.is_fallback or not defect.remove_trigger for defect in defects):
        return False
    call = _causes.remove_triggers(defects, comparison.call)
    if call is comparison.call:
        return False
    r_result, r_warnings = call.run_in_r(REFERENCE_TIMEOUT)
    with warnings.catch_warnings(action="ignore"):
        control = compare_results(call, r_result, comparison.rtol)
    if not control.fields:  # one of the languages rejects the changed call
        return False
    return _add_defects(control, r_warnings).verdict == Verdict.UNEXPLAINED


# Calls that take an earlier result.


def _list_parent_comparisons(call: Call) -> dict[str, Comparison]:
    return {
        name: parent
        for name, parent in call.parents.items()
        if isinstance(parent, Comparison)
    }


def _substitute_into_r_result(
    discrepancy: Discrepancy, parent: Comparison, references: Sequence[object]
) -> Comparison:
    """Return `parent` with the numbers of `references` in R's result."""
    r_result = discrepancy.evaluate_in_r(
        "Reduce(substitute_reference, rev(references), result)",
        result=parent.r,
        references=RTuple(references),
    )
    return replace(parent, r=r_result)


def _find_defective_parents(call: Call) -> dict[str, Comparison]:
    """Return the arguments that are earlier results with a verified defect of R."""
    parents = _list_parent_comparisons(call)
    return {name: parent for name, parent in parents.items() if parent.verified}


def _rerun_with_corrected_parents(discrepancy: Discrepancy) -> object:
    """Rerun the call in R, with reference values substituted into its arguments."""
    corrected_parents = {}
    for name, parent in _find_defective_parents(discrepancy.call).items():
        references = [
            reference
            for reference in parent.references
            if not isinstance(reference, Exception)
        ]
        corrected_parents[name] = _substitute_into_r_result(
            discrepancy, parent, [_extract_other_basis(parent), *references]
        )
    return discrepancy.rerun_in_r(**corrected_parents)


_INHERITED_DEFECT = Defect(
    "faulty argument",
    "R computed this from an earlier result that has a known defect.",
    lambda discrepancy: bool(_find_defective_parents(discrepancy.call)),
    _rerun_with_corrected_parents,
    error_pattern=ANY_ERROR,
)


def _extract_other_basis(parent: Comparison) -> Fields:
    """Return Python's eigendecomposition if it matches R's only in another basis."""
    names = RULES_BY_PACKAGE[parent.call.package].eigen_fields.get(parent.function)
    checks = parent.verification or parent.fields
    if names is None or not all(check.agrees for check in checks):
        return {}
    python_fields = flatten_result(parent.python)
    basis: Fields = {}
    is_other_basis = False
    for check in checks:
        value = get_field(python_fields, check.name)
        if value is not None and check.name in vars(names).values():
            basis[check.name] = value
            is_other_basis |= not np.array_equal(value, np.asarray(check.python))
    return basis if is_other_basis else {}


def _recompute_in_python_basis(
    comparison: Comparison, r_warnings: list[str]
) -> Comparison:
    """Recompute R's result from the eigenvectors that Python chose for an argument."""
    call = comparison.call
    bases = {
        name: (parent, basis)
        for name, parent in _list_parent_comparisons(call).items()
        if not parent.defects and (basis := _extract_other_basis(parent))
    }
    if not bases or not comparison.fields:
        return comparison
    discrepancy = _build_discrepancy(comparison, r_warnings)
    parents = {
        name: _substitute_into_r_result(discrepancy, parent, [basis])
        for name, (parent, basis) in bases.items()
    }
    r_result, _ = call.replace_arguments(**parents).run_in_r(REFERENCE_TIMEOUT)
    expected = extract_compared_fields(call, r_result)
    checks = check_result(call, expected, comparison.python, comparison.rtol)
    if not are_all_within_tolerance(checks):
        return comparison
    return replace(comparison, r=r_result, fields=checks)
