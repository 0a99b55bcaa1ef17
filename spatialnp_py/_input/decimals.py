"""Conversion and subtraction that preserve the ties of data recorded in decimals."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

from .._tolerances import LOG_MAGNITUDE_OFFSET
from .._types import AnyArray, Floats

LabelT = TypeVar("LabelT", bound=Hashable)

# An arbitrary float64 is seldom within rounding error of a decimal of this length.
_SIGNIFICANT_DIGITS = 13
_POWERS_OF_TEN = np.array([float(10**k) for k in range(23)])  # all that are exact
# Bound on the rounding error of a - b, including that of a and b, over |a| + |b|.
_SUBTRACTION_ERROR_BOUND = 1.5 * np.finfo(float).eps
# Extend six significant digits to nine, eight, seven and six. Nine identify a float32.
_EXTRA_DIGIT_FACTORS = (1000, 100, 10, 1)
_EXTRA_DIGIT_COLUMN = np.array(_EXTRA_DIGIT_FACTORS)[:, None]


def convert_to_float64(values: AnyArray) -> Floats:
    """Convert numbers to float64, so that ``float32(5.1)`` becomes exactly ``5.1``."""
    result: Floats = np.asarray(values, dtype=float)
    if values.dtype.kind == "f" and values.dtype.itemsize < 8 and values.size:
        chunks = np.nditer([result], ["external_loop", "buffered"], [["readwrite"]])
        with np.errstate(all="ignore"), chunks:
            for chunk in chunks:
                _round_to_shortest_decimal(np.asarray(chunk), values.dtype)
    return result


def _round_to_shortest_decimal(values: Floats, dtype: np.dtype[np.generic]) -> None:
    """Replace each value by the shortest decimal that rounds to it in `dtype`.

    `values` has shape (n,) and is modified in place. The result equals
    ``values.astype(dtype).astype(str).astype(float)``, which is 20 times slower and is
    used only for float16 and for magnitudes outside [1e-13, 1e6).
    """
    original = values.astype(dtype)
    exponents = np.floor(np.log10(np.abs(values)))
    uses_fast_path = (exponents > -14) & (exponents < 6) & (dtype.itemsize == 4)
    decimal_counts = np.where(uses_fast_path, 5 - exponents, 0)  # six digits in all
    scale = _POWERS_OF_TEN.take(decimal_counts.astype(np.intp))
    significands = np.rint(values * (scale * _EXTRA_DIGIT_COLUMN))  # (4, n)
    # Shorter candidates come later, and overwrite longer ones.
    for significand, factor in zip(significands, _EXTRA_DIGIT_FACTORS, strict=True):
        candidate = significand / (scale * factor)
        np.copyto(values, candidate, where=candidate.astype(dtype) == original)
    uses_strings = ~uses_fast_path & np.isfinite(exponents)
    if uses_strings.any():
        values[uses_strings] = original[uses_strings].astype(str).astype(float)


def round_float_label(label: LabelT) -> LabelT | float:
    """Round a float to 15 digits, so that 0.1 + 0.2 and 0.3 label the same group."""
    if isinstance(label, float) and not label.is_integer():
        return float(f"{label:.15g}")
    return label


def subtract_decimals(first: Floats, second: Floats) -> Floats:
    """Return ``first - second``, such that 140.3 - 140.0 equals 12.3 - 12.0 and 0.3.

    The arrays are broadcast. This is a heuristic to preserve ties: with
    ``m = |first| + |second|``, a difference is rounded to ``13 - log10(m)`` decimals
    if that changes it by at most ``1.5 * eps * m``, its possible rounding error.
    """
    result = first - second
    # Iterating in chunks keeps the temporary arrays small.
    with np.nditer(
        [first, second, result],
        ["external_loop", "buffered"],
        [["readonly"], ["readonly"], ["readwrite"]],
    ) as chunks:
        for minuends, subtrahends, differences in chunks:
            magnitudes = np.abs(minuends) + np.abs(subtrahends)
            # Unlike an addition, fmax gives a missing cell a finite exponent.
            exponents = np.log10(np.fmax(magnitudes, LOG_MAGNITUDE_OFFSET))
            decimal_counts = (_SIGNIFICANT_DIGITS - exponents).astype(np.intp)
            scale = _POWERS_OF_TEN.take(decimal_counts, mode="clip")
            rounded = np.rint(differences * scale) / scale
            error_bounds = _SUBTRACTION_ERROR_BOUND * magnitudes
            is_within_error = np.abs(rounded - differences) <= error_bounds
            np.copyto(differences, rounded, where=is_within_error)
    return result
