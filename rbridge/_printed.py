"""The error between two printed summaries, by the sign and position of each number."""

import math
import re
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

_NUMBER_PATTERN = re.compile(r"(?<!\S)(-?\d+\.?\d*(?:e[-+]?\d+)?),?(?!\S)")
_ECHOED_CALL_PATTERN = re.compile(r"(?s)Call:.*?\n\n")
_UNNAMED_VECTOR_PATTERN = re.compile(r"\s*\[\d+\]")
# The table under this heading holds eigenvectors, whose signs are arbitrary.
_EIGENVECTOR_HEADING = "Loadings:"


class _PrintedNumber(NamedTuple):
    table_index: int
    end_offset: int  # in its line; the numbers of a column are right-aligned
    row_index: int
    value: float
    rounding_error: float  # one unit in the last digit; 0 for an integer


def compute_printed_error(expected_text: str, actual_text: str) -> float:
    """Return the largest relative error of the printed numbers, beyond their rounding.

    An integer's error is relative to itself, any other to the largest non-integer.
    """
    expected_numbers = _parse_summary(expected_text)
    actual_numbers = _parse_summary(actual_text)
    if len(expected_numbers) != len(actual_numbers):
        return math.inf
    non_integers = [
        abs(number.value) for number in expected_numbers if number.rounding_error
    ]
    non_integer_scale = max(non_integers, default=0.0) or 1.0
    max_error = 0.0
    for expected, actual in zip(expected_numbers, actual_numbers, strict=True):
        if expected.row_index != actual.row_index:
            return math.inf
        difference = abs(expected.value - actual.value)
        rounding_error = max(expected.rounding_error, actual.rounding_error)
        if expected.rounding_error:
            scale = non_integer_scale
        else:
            scale = max(abs(expected.value), 1)
        max_error = max(max_error, (difference - rounding_error) / scale)
    return max_error


def _parse_summary(text: str) -> list[_PrintedNumber]:
    """Return the numbers, with the first entry of each eigenvector made positive."""
    text = _ECHOED_CALL_PATTERN.sub("", text)
    other_text, _, eigenvector_text = text.partition(_EIGENVECTOR_HEADING)
    numbers = _parse_tables(other_text)
    for _, group in groupby(
        _parse_tables(eigenvector_text),
        key=lambda number: (number.table_index, number.end_offset),
    ):
        column = list(group)
        first_nonzero = next((number.value for number in column if number.value), 1)
        sign = math.copysign(1, first_nonzero)
        numbers += [number._replace(value=sign * number.value) for number in column]
    return numbers


def _parse_tables(text: str) -> list[_PrintedNumber]:
    """Return the numbers by table and column, an order that line wrapping preserves.

    A table is a run of lines that hold numbers.
    """
    numbers = []
    table_index = 0
    row_index = 0
    for line in text.splitlines():
        matches = list(_NUMBER_PATTERN.finditer(line))
        if not matches or _UNNAMED_VECTOR_PATTERN.match(line):
            table_index += 1
            row_index = 0
        for match in matches:
            rounding_error = _compute_rounding_error(match[1])
            numbers.append(
                _PrintedNumber(
                    table_index,
                    match.end(1),
                    row_index,
                    float(match[1]),
                    rounding_error,
                )
            )
        if matches:
            row_index += 1
    return sorted(numbers)


def _compute_rounding_error(token: str) -> float:
    if token.removeprefix("-").isdigit():
        return 0.0
    exponent = int(Decimal(token).as_tuple().exponent)
    return 1.001 * 10.0**exponent  # 0.1% margin for binary rounding
