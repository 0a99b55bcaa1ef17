"""Exact integers in formulas: columns, arithmetic, and calls of Python functions.

A float64 holds integers exactly only up to 2**53, so converting identifiers would
merge them. Fixed-width integers overflow silently instead. This module avoids both.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._types import AnyArray

_MAX_EXACT_FLOAT = 2.0**53
_MAX_INTEGER_RESULT = 2.0**64  # larger results of arithmetic are floats


def is_integer_column(x: object) -> bool:
    """Return True for a Series of integers, including Python's unbounded ones."""
    if not isinstance(x, pd.Series):
        return False
    if x.dtype == object:
        return pd.api.types.infer_dtype(x) == "integer"
    return x.dtype.kind in "iu"


def build_integer_column(values: AnyArray, name: str) -> "pd.Series[Any]":
    """Convert integers, or objects that are integers or missing, to a Series.

    Its dtype is int64, or Int64 with missing values, or object beyond their range.
    """
    is_missing = pd.isna(values)
    present = values[~is_missing]
    limits = np.iinfo(np.int64)
    if present.min(initial=0) < limits.min or present.max(initial=0) > limits.max:
        objects = np.where(is_missing, np.nan, values.astype(object))
        return pd.Series(objects, dtype=object, name=name)
    integers = np.where(is_missing, 0, values).astype(np.int64)
    if is_missing.any():
        return pd.Series(pd.arrays.IntegerArray(integers, is_missing), name=name)
    return pd.Series(integers, name=name)


def preserve_integers(
    float_function: Callable[..., Any], exact_function: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap an elementwise function so that integer operands give exact integers.

    `exact_function` is its counterpart for Python's integers.
    """

    def apply_function(*operands: Any, **options: Any) -> Any:
        result = float_function(*operands, **options)
        if options or not all(map(_is_integer_operand, operands)):
            return result
        is_missing = functools.reduce(np.logical_or, map(_find_missing, operands))
        is_integer = (result % 1 == 0) & (np.abs(result) < _MAX_INTEGER_RESULT)
        if not (is_integer | is_missing).all():
            return result
        if np.ndim(result) == 0:
            return exact_function(*map(int, operands))
        if any(map(_exceeds_float_precision, [result, *operands])):
            exact = exact_function(*map(_convert_to_objects, operands))
        else:
            exact = np.nan_to_num(result).astype(np.int64)
        if is_missing.any():
            return np.where(is_missing, None, exact)
        return exact

    return apply_function


def call_without_overflow(
    function: Callable[..., Any], positional: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Call Python code on integer columns, without NumPy's silent overflow.

    The columns are passed as floats, unless that rounds them, the code rejects floats
    (as an index does), or the result is not numeric (as that of ``astype(str)``).
    """
    owner = getattr(function, "__self__", None)
    columns = list(filter(is_integer_column, [owner, *positional, *keywords.values()]))
    if not columns or any(map(_exceeds_float_precision, columns)):
        return function(*positional, **keywords)
    float_function = function
    if is_integer_column(owner):
        float_function = getattr(_convert_integer_column(owner), function.__name__)
    try:
        result = float_function(
            *map(_convert_integer_column, positional),
            **{key: _convert_integer_column(x) for key, x in keywords.items()},
        )
    except (TypeError, LookupError):
        return function(*positional, **keywords)
    if getattr(getattr(result, "dtype", None), "kind", "") in ("O", "U"):
        return function(*positional, **keywords)
    return result


def _is_integer_operand(x: object) -> bool:
    return isinstance(x, int | np.integer) or is_integer_column(x)


def _find_missing(x: Any) -> AnyArray:
    return np.asarray(pd.isna(x))


def _convert_integer_column(x: Any) -> Any:
    """Convert an integer column to floats, and return any other value unchanged."""
    return x.astype(float) if is_integer_column(x) else x


def _exceeds_float_precision(x: Any) -> bool:
    magnitudes = np.abs(np.asarray(_convert_integer_column(x), dtype=float))
    return bool((magnitudes >= _MAX_EXACT_FLOAT).any())


def _convert_to_objects(x: Any) -> Any:
    """Convert to Python's integers. A missing value becomes 1, a valid divisor."""
    if isinstance(x, pd.Series):
        return x.to_numpy(object, na_value=1)
    return int(x)
