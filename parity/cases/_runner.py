"""Evaluation of each case's Python expression, and comparison with R's result."""

import copy
import math
import re
import time
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import spatialnp_py
from parity.cases import Case, Family
from parity.cases._data import Inputs
from parity.cases._oracle import (
    TIMEOUT_MESSAGE,
    ParityError,
    Recording,
    RResult,
    evaluate_in_r,
)
from rbridge._fields import (
    FieldCheck,
    Fields,
    are_all_within_tolerance,
    check_fields,
    flatten_result,
    format_field_checks,
)
from spatialnp_py import compat

_CORRUPTION_FACTOR = 1.05
_RESAMPLED_CORRUPTION_FACTOR = 2.0  # beyond Monte Carlo error
# `check_fields` compares p-values absolutely, which accepts any error in the far tail.
_TAIL_PVALUE_RTOL = 0.01
_TAIL_PVALUE_ATOL = 1e-14  # R often subtracts a probability from 1


@dataclass(frozen=True, kw_only=True)
class CaseOutcome:
    family: str
    case: Case
    live: bool
    versions: dict[str, str]  # of R and the packages that answered
    error: float  # the largest error, excluding resampled p-values
    failure: str | None
    seconds: float


@cache
def build_public_namespace() -> dict[str, Any]:
    public = {name: getattr(spatialnp_py, name) for name in dir(spatialnp_py)}
    return {"np": np, "pd": pd, "stats": stats, "compat": compat, **public}


def evaluate_in_python(family: Family, case: Case, inputs: Inputs) -> Any:
    """Evaluate the case's Python expression."""
    return eval(case.python, {**build_public_namespace(), **family.helpers, **inputs})


def check_family(
    family: Family,
    *,
    live: dict[str, str] | None = None,
    recording: Recording | None = None,
) -> Iterator[CaseOutcome]:
    """Yield the outcome of each case of `family`.

    `live` holds the versions of R and of the packages to evaluate in R. A case that
    needs any other package is compared with the recording.
    """
    recording = recording or Recording.read(family.name)
    live_results: dict[tuple[str, str], RResult] = {}

    def get_r_result(case: Case, expression: str) -> RResult:
        if expression not in recording.answers.get(case.data, {}):
            raise ParityError(
                f"{case.id} is not recorded. "
                f"Run: python -m parity record --only {family.name}"
            )
        if not _is_live(case, live):
            return recording.answers[case.data][expression]
        key = (case.data, expression)
        if key not in live_results:
            inputs = recording.inputs[case.data]
            live_results[key] = evaluate_in_r(family, case, expression, inputs)
        return live_results[key]

    for case in family.cases:
        start_time = time.perf_counter()
        r_result = get_r_result(case, case.r)
        reference = get_r_result(case, case.reference) if case.reference else None
        inputs = copy.deepcopy(recording.inputs[case.data])
        python_result = _capture_python_result(family, case, inputs)
        error, failure = _compare_results(case, r_result, reference, python_result)
        is_live = _is_live(case, live)
        yield CaseOutcome(
            family=family.name,
            case=case,
            live=is_live,
            versions=live if live and is_live else recording.versions,
            error=error,
            failure=failure,
            seconds=time.perf_counter() - start_time,
        )


def _is_live(case: Case, live: Collection[str] | None) -> bool:
    return live is not None and set(case.packages) <= set(live)


def _capture_python_result(
    family: Family, case: Case, inputs: Inputs
) -> Fields | Exception:
    try:
        # Advice to users, such as that a test is liberal, is not under test.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return flatten_result(evaluate_in_python(family, case, inputs))
    except Exception as error:
        return error


def _check_expected_error(
    pattern: str, r_result: RResult, python_result: Fields | Exception
) -> str | None:
    """Return a failure message unless only Python raises, matching `pattern`."""
    is_value_error = isinstance(python_result, ValueError)
    if not (is_value_error and re.search(pattern, str(python_result))):
        return f"Expected a ValueError matching {pattern!r}; got {python_result!r}"
    if isinstance(r_result, str) and r_result != TIMEOUT_MESSAGE:
        return f"R raises an error too: {r_result}"
    return None


def _compare_results(
    case: Case,
    r_result: RResult,
    reference: RResult | None,
    python_result: Fields | Exception,
) -> tuple[float, str | None]:
    """Return the largest error, and a failure message or None."""
    if case.raises:
        return 0, _check_expected_error(case.raises, r_result, python_result)
    if isinstance(python_result, Exception):
        return math.inf, f"Python raised {python_result!r}"
    if not all(
        isinstance(v, str) or np.isfinite(v).all() for v in python_result.values()
    ):
        return math.inf, "Python's result is not finite."

    if (
        case.differs
        and not isinstance(r_result, str)
        and _is_match(case, r_result, python_result)
    ):
        return 0, f"R agrees, although: {case.differs}"
    expected = r_result if reference is None else reference
    if isinstance(expected, str):
        return math.inf, f"R failed: {expected}"
    checks = _compare_fields(case, expected, python_result)
    deterministic_errors = [
        check.error for check in checks if check.tolerance == case.rtol
    ]
    max_error = max(deterministic_errors, default=0)
    if not are_all_within_tolerance(checks):
        return max_error, format_field_checks(checks)
    if not _detects_corruption(case, expected, python_result):
        return max_error, "The comparison also accepts a corrupted result."
    return max_error, None


def _is_match(case: Case, r_result: Fields, python_result: Fields) -> bool:
    return are_all_within_tolerance(_compare_fields(case, r_result, python_result))


def _detects_corruption(case: Case, expected: Fields, python_result: Fields) -> bool:
    """Return whether the comparison fails for results that are wrong throughout.

    This exposes a case whose values are zero, or smaller than its tolerance.
    """
    factor = _RESAMPLED_CORRUPTION_FACTOR if case.replications else _CORRUPTION_FACTOR
    return not any(
        _is_match(case, expected, _corrupt_fields(python_result, multiplier))
        for multiplier in (factor, 0)
    )


def _corrupt_fields(fields: Fields, multiplier: float) -> Fields:
    """Multiply each number by `multiplier`, and delete each text."""
    return {
        name: "" if isinstance(value, str) else np.asarray(value * multiplier)
        for name, value in fields.items()
    }


def _compare_fields(
    case: Case, r_result: Fields, python_result: Fields
) -> list[FieldCheck]:
    if not case.uses_compat and python_result.keys() <= r_result.keys():
        r_result = {name: r_result[name] for name in python_result}
    if case.r.endswith("$p.value") and r_result.keys() == python_result.keys() == {
        "value"
    }:
        r_result = {"p.value": r_result["value"]}
        python_result = {"p.value": python_result["value"]}
    checks = check_fields(
        r_result, python_result, rtol=case.rtol, replications=case.replications
    )
    if case.replications or case.rtol >= _TAIL_PVALUE_RTOL:
        return checks
    return checks + [
        _check_relative_pvalue_error(check)
        for check in checks
        if check.name.endswith("p.value") and check.agrees
    ]


def _check_relative_pvalue_error(check: FieldCheck) -> FieldCheck:
    expected = np.asarray(check.r)
    errors = np.abs(np.asarray(check.python) - expected) - _TAIL_PVALUE_ATOL
    error = float(np.max(errors / np.maximum(expected, _TAIL_PVALUE_ATOL), initial=0))
    name = f"{check.name} (relative)"
    return FieldCheck(name, check.r, check.python, error, _TAIL_PVALUE_RTOL)
