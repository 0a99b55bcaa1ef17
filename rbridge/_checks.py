"""Checking a result of `compat` against expected fields, by its package's rules."""

import numpy as np
import pandas as pd

from rbridge._calls import Call
from rbridge._eigenvectors import align_eigenvectors
from rbridge._fields import FieldCheck, Fields, check_fields, flatten_result, get_field
from rbridge._packages import RULES_BY_PACKAGE

# A statistic that is zero up to rounding error has its error divided by this.
_MIN_STATISTIC_SCALE = 1e-6
_LOCATION_FIELDS = frozenset({"value", "location", "center", "mu"})


def extract_compared_fields(call: Call, result: object) -> Fields:
    """Return the fields of `result` that are compared; none if it is an exception."""
    if isinstance(result, Exception):
        return {}
    if call.function == "to.shape":
        result = np.asarray(result)  # R only copies the input's attributes
    ignored_fields = RULES_BY_PACKAGE[call.package].ignored_fields
    return {
        name: value
        for name, value in flatten_result(result).items()
        if name not in ignored_fields and name.partition(".")[0] not in ignored_fields
    }


def check_result(
    call: Call, expected: Fields, python_result: object, rtol: float
) -> list[FieldCheck]:
    """Check compat's result of `call` against `expected`, by its package's rules."""
    rules = RULES_BY_PACKAGE[call.package]
    python_fields = flatten_result(python_result)
    actual = {
        name: value
        for name in expected
        if (value := get_field(python_fields, name)) is not None
    }
    if call.function in rules.eigen_fields:
        eigen_fields = rules.eigen_fields[call.function]
        actual = align_eigenvectors(eigen_fields, expected, actual, rtol)
    if call.function in rules.sign_ambiguous_methods.get(call.root_call.function, ()):
        actual = _align_column_signs(actual, expected)
    replications = rules.get_replication_count(call)
    if replications and _uses_exact_distribution(expected, actual, replications):
        expected = {key: value for key, value in expected.items() if key != "parameter"}
    return check_fields(
        expected,
        actual,
        rtol=rtol,
        replications=replications,
        min_scales=_compute_min_scales(call, expected),
    )


def _align_column_signs(actual: Fields, expected: Fields) -> Fields:
    """Negate each column of "value" that points away from the expected column."""
    actual_array = np.asarray(actual.get("value"))
    expected_array = np.asarray(expected.get("value"))
    if not actual_array.ndim or actual_array.shape != expected_array.shape:
        return actual
    inner_products = np.nansum(np.atleast_2d(actual_array * expected_array), axis=0)
    return actual | {"value": actual_array * np.where(inner_products < 0, -1, 1)}


def _uses_exact_distribution(
    expected: Fields, actual: Fields, replications: int
) -> bool:
    """Return whether compat enumerated all permutations where R drew `replications`.

    It does so if there are fewer permutations than draws. The field "parameter" holds
    the number of resamples, and then differs.
    """
    if not np.array_equal(expected.get("parameter", 0), replications):
        return False
    resample_count = np.asarray(actual.get("parameter", replications))
    return resample_count.ndim == 0 and bool(0 < resample_count < replications)


def _compute_min_scales(call: Call, expected: Fields) -> dict[str, float]:
    """Return lower bounds on the denominators of relative errors.

    A location may be near zero, so its bound is the smallest median absolute deviation
    of a column of X.
    """
    min_scales = {"statistic": _MIN_STATISTIC_SCALE}
    try:
        X = pd.DataFrame(call.get("X")).astype(float)
    except (TypeError, ValueError):  # from pandas: X is not a numeric table
        return min_scales
    min_deviation = float(np.nan_to_num((X - X.median()).abs().median().min()))
    for name in expected.keys() & _LOCATION_FIELDS:
        if np.ndim(expected[name]) == 1 and len(expected[name]) == X.shape[1]:
            min_scales[name] = min_deviation
    return min_scales


def select_default_rtol(call: Call) -> float:
    """Return the largest tolerance of `call` and the calls whose results it takes."""
    calls = [call, *(parent.call for parent in call.parents.values())]
    root_calls = [member.root_call for member in calls]
    return max(RULES_BY_PACKAGE[root.package].get_rtol(root) for root in root_calls)
