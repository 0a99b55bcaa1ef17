"""Selection of the known defects that cause a discrepancy."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from rbridge import _session
from rbridge._calls import Call
from rbridge._packages.rules import REFERENCE_TIMEOUT, Defect, Discrepancy

_T = TypeVar("_T")


def try_rule(
    rule: Callable[[Discrepancy], _T], discrepancy: Discrepancy
) -> _T | Exception:
    """Return the rule's value, or its exception: the arguments may be invalid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return rule(discrepancy)
    except (_session.RError, TimeoutError, TypeError, ValueError) as error:
        return error


def select_triggered_defects(
    defects: Sequence[Defect], discrepancy: Discrepancy
) -> list[Defect]:
    """Return the defects whose trigger is present."""
    triggered = []
    for defect in defects:
        applies = try_rule(defect.applies, discrepancy)
        if not isinstance(applies, Exception) and applies:
            triggered.append(defect)
    return triggered


def select_causes_of_difference(
    defects: Sequence[Defect], discrepancy: Discrepancy
) -> list[Defect]:
    """Return the triggered defects that together affect every field that differs.

    The list is empty if some field is affected by none.
    """
    candidates = [
        defect
        for defect in defects
        if not defect.is_fallback and any(map(defect.affects_field, discrepancy.errors))
    ]
    causes = select_triggered_defects(candidates, discrepancy)
    other_errors = {
        name: error
        for name, error in discrepancy.errors.items()
        if not any(defect.affects_field(name) for defect in causes)
    }
    if not other_errors:
        return causes
    fallbacks = select_triggered_defects(
        [defect for defect in defects if defect.is_fallback],
        replace(discrepancy, errors=other_errors),
    )
    return causes + fallbacks if fallbacks else []


def select_causes_of_error(
    defects: Sequence[Defect], discrepancy: Discrepancy
) -> list[Defect]:
    """Return the defects that identify R's error, or whose removal ends it."""
    error = discrepancy.r_result
    candidates = select_triggered_defects(
        [
            defect
            for defect in defects
            if defect.remove_trigger or defect.matches_error(error)
        ],
        discrepancy,
    )
    # A call that timed out is not rerun, because it could hang again.
    if isinstance(error, TimeoutError) or any(
        defect.matches_error(error) for defect in candidates
    ):
        return candidates
    causes = [defect for defect in candidates if _ends_error([defect], discrepancy)]
    if not causes and len(candidates) > 1 and _ends_error(candidates, discrepancy):
        return candidates
    return causes


def remove_triggers(defects: Sequence[Defect], call: Call) -> Call:
    """Return `call` without the triggers that can be removed; itself if none can."""
    for remove_trigger in dict.fromkeys(defect.remove_trigger for defect in defects):
        if remove_trigger is not None:
            call = remove_trigger(call)
    return call


def is_same_error(first: object, second: object) -> bool:
    """Return whether both are R's errors, with the same message apart from numbers."""
    if not (isinstance(first, _session.RError) and isinstance(second, _session.RError)):
        return False
    return re.sub(r"[-+.\de]+", "", str(first)) == re.sub(r"[-+.\de]+", "", str(second))


def _ends_error(defects: Sequence[Defect], discrepancy: Discrepancy) -> bool:
    """Return whether R's error disappears, or cannot be tested, without `defects`."""
    call = remove_triggers(defects, discrepancy.call)
    if call is discrepancy.call:
        return True
    r_result, _ = call.run_in_r(REFERENCE_TIMEOUT)
    return not is_same_error(r_result, discrepancy.r_result)
