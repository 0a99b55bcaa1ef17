"""Results from either language as named fields, and the errors between them."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbridge._printed import compute_printed_error
from rbridge._values import RObject

FieldValue: TypeAlias = NDArray[np.float64] | str
Fields: TypeAlias = dict[str, FieldValue]

PRINTED_FIELD = "printed"  # the only field of a result that is compared as printed text
_COMPARED_ATTRIBUTES = ["center", "location", "shape"]
# The caller's expressions and R's metadata. The empty name is mv.l1lm's contrasts.
_METADATA_NAMES = {"", "data.name", "dname", "call", "class", "na.action", "xlevels"}
# Two correct Monte Carlo p-values differ by more with probability about 7e-6.
_MAX_STANDARD_ERRORS = 4.5
_MAX_CELL_WIDTH = 19


@dataclass(frozen=True)
class FieldCheck:
    """One field of a result, from both languages."""

    name: str
    r: FieldValue | None
    python: FieldValue | None
    error: float
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance


def flatten_result(result: object, name: str = "value") -> Fields:
    """Flatten a result into numeric arrays and strings, under R's names.

    Nested names are joined by dots. A result with no members is the field "value".
    """
    members = _get_members(result)
    if members is not None:
        prefix = "" if name == "value" else f"{name}."
        fields: Fields = {}
        for key, member in members.items():
            if member is not None and key not in _METADATA_NAMES:
                fields |= flatten_result(member, f"{prefix}{key}")
        return fields
    if _is_text(result):
        return {name: " ".join(np.asarray(result).ravel())}
    try:
        fields = {name: np.array(result, dtype=float).squeeze()}
    except (TypeError, ValueError):
        return {}  # a function, a formula or a table of mixed types
    if name == "value":
        fields |= _extract_attribute_fields(result)
    return fields


def _extract_attribute_fields(result: object) -> Fields:
    attributes = getattr(result, "attributes", {})
    fields: Fields = {}
    for name in _COMPARED_ATTRIBUTES:
        value = attributes.get(name)
        # For one column, R's shape attribute is a message instead of a matrix.
        if value is not None and not isinstance(value, str):
            fields[name] = np.array(value, dtype=float).squeeze()
    return fields


def _is_text(result: object) -> bool:
    """Return whether `result` is a string, or a non-empty sequence of strings."""
    if isinstance(result, np.ndarray):
        if result.dtype.kind not in "UO":
            return False
        result = list(result.ravel())
    if isinstance(result, list | tuple):
        return len(result) > 0 and all(isinstance(item, str) for item in result)
    return isinstance(result, str)


def _get_members(result: Any) -> Mapping[Any, object] | None:
    """Return the members of a list, S4 object or dataclass; None for a single value."""
    if isinstance(result, RObject):
        return result.attributes
    if isinstance(result, Mapping):
        return _replace_captions_with_indices(result.items())
    if hasattr(result, "pvalue"):
        return {
            "statistic": result.statistic,
            "parameter": result.df,
            "p.value": result.pvalue,
        }
    if isinstance(result, list | tuple):
        names = getattr(result, "attributes", {}).get("names")
        if names is not None:
            items = zip(np.ravel(names), result, strict=True)
            return _replace_captions_with_indices(items)
        if not result or any(_get_members(item) is not None for item in result):
            return dict(enumerate(result))
        return None
    if dataclasses.is_dataclass(result) and not hasattr(result, "__array__"):
        return {
            field.name.replace("_", "."): getattr(result, field.name)
            for field in dataclasses.fields(result)
            if not field.name.startswith("_")
        }
    return None


def _replace_captions_with_indices(
    items: Iterable[tuple[object, object]],
) -> dict[object, object]:
    """Key nested results by index if their name is a caption, such as "Component 1"."""
    members: dict[object, object] = {}
    for index, (key, value) in enumerate(items):
        if " " in str(key) and _get_members(value) is not None:
            members[index] = value
        else:
            members[key] = value
    return members


def check_fields(
    r: Fields,
    python: Fields,
    *,
    rtol: float,
    replications: int | None = None,
    min_scales: Mapping[str, float] | None = None,
) -> list[FieldCheck]:
    """Check each of R's fields. Errors are relative to R's largest absolute entry.

    P-values are compared absolutely, and within Monte Carlo error if they come from
    `replications` random draws. `min_scales` are lower bounds on the denominator, for
    fields that may be zero up to rounding error.
    """
    min_scales = min_scales or {}
    checks = []
    for name, expected in r.items():
        actual = get_field(python, name)
        tolerance = rtol
        if name == PRINTED_FIELD:
            error = compute_printed_error(str(expected), str(actual))
        elif name.endswith("p.value"):
            error = _compute_relative_error(expected, actual, min_scale=1)
            if replications and actual is not None and math.isfinite(error):
                mean_pvalue = (float(expected) + float(actual)) / 2
                tolerance = _compute_monte_carlo_tolerance(mean_pvalue, replications)
        else:
            error = _compute_relative_error(expected, actual, min_scales.get(name, 0))
        checks.append(FieldCheck(name, expected, actual, error, tolerance))
    return checks


def get_field(fields: Fields, r_name: str) -> FieldValue | None:
    """Return a field of compat's result, whose names have dots for underscores."""
    return fields.get(r_name, fields.get(r_name.replace("_", ".")))


def are_all_within_tolerance(checks: list[FieldCheck]) -> bool:
    """Return whether there is at least one check, and every check passed."""
    return bool(checks) and all(check.agrees for check in checks)


def _compute_monte_carlo_tolerance(pvalue: float, replications: int) -> float:
    """Return the allowed difference of two independent Monte Carlo p-values.

    With B replications the difference has variance 2 p (1 - p) / B. The term 2 / B
    allows for p-values being multiples of 1 / B.
    """
    standard_error = math.sqrt(2 * abs(pvalue * (1 - pvalue)) / replications)
    return _MAX_STANDARD_ERRORS * standard_error + 2 / replications


def _compute_relative_error(
    expected: FieldValue, actual: FieldValue | None, min_scale: float
) -> float:
    """Return max|actual - expected| / max(max|expected|, min_scale).

    The error is infinite for different strings, shapes or non-finite entries.
    """
    if isinstance(actual, str):
        return 0.0 if str(expected) == actual else math.inf
    if isinstance(expected, str) or not isinstance(actual, np.ndarray):
        return math.inf
    if expected.shape != actual.shape:
        return math.inf
    # Both may be NaN, as for the fitted value of an incomplete row, or infinite.
    is_same_infinity = np.isinf(expected) & (expected == actual)
    is_compared = ~(np.isnan(expected) & np.isnan(actual) | is_same_infinity)
    expected = expected[is_compared]
    actual = actual[is_compared]
    if not np.isfinite([expected, actual]).all():
        return math.inf
    scale = np.abs(expected).max(initial=min_scale) or 1.0
    return float(np.abs(actual - expected).max(initial=0) / scale)


def format_field_checks(checks: list[FieldCheck], expected_label: str = "R") -> str:
    """Format the checks as a table. An array is shown by its least accurate entry."""
    rows = [["field", expected_label, "Python", "error", "tolerance", ""]]
    for check in checks:
        rows.append(
            [
                check.name,
                *_format_compared_values(check.r, check.python),
                f"{check.error:.1e}",
                f"{check.tolerance:.1e}",
                "ok" if check.agrees else "DIFFERS",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _format_compared_values(
    expected: FieldValue | None, actual: FieldValue | None
) -> list[str]:
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return [_format_text_cell(expected), _format_text_cell(actual)]
    if expected.shape != actual.shape or expected.size == 0:
        return [f"shape {expected.shape}", f"shape {actual.shape}"]
    index = np.abs(expected - actual).argmax()
    return [f"{expected.flat[index]:.10g}", f"{actual.flat[index]:.10g}"]


def _format_text_cell(value: FieldValue | None) -> str:
    if value is None:
        return "(absent)"
    text = " ".join(str(value).split())
    if len(text) <= _MAX_CELL_WIDTH:
        return text
    suffix_length = _MAX_CELL_WIDTH - len("...")
    return f"...{text[-suffix_length:]}"
