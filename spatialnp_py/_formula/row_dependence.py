"""Detection of expressions whose value in one row depends on the other rows.

Such an expression, like ``x.rank()``, can be fitted but has no prediction. Built-in
functions are row-wise by construction. For Python code, the detection is a heuristic:
it evaluates the expression on subsets of the rows, and compares the results.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from .._tolerances import ROW_DEPENDENCE_RTOL
from .._types import Integers
from .evaluator import FormulaEvaluator, Predictor
from .r_functions import Variable, convert_to_float, is_numeric

_SPACED_ROW_COUNT = 8  # rows that are evaluated singly, besides the extreme ones


def depends_on_other_rows(predictor: Predictor, source: FormulaEvaluator) -> bool:
    """Return True if `predictor` changes on a subset of the rows of `source`."""
    if predictor.is_rowwise:
        return False
    inputs = {name: source.columns[name] for name in predictor.column_names}
    if not inputs:
        return True
    for rows in _iterate_subsets(list(inputs.values()), len(predictor.values)):
        subset = {name: column.iloc[rows] for name, column in inputs.items()}
        evaluator = FormulaEvaluator.from_columns(subset, source.transform_state)
        try:
            with warnings.catch_warnings(action="ignore"):  # such as the sd of one row
                values = evaluator.evaluate_variable(predictor.node)
        except (TypeError, ValueError):
            continue  # a prediction for these rows would raise too
        if not _are_values_equal(values, predictor.values, rows):
            return True
    return False


def _iterate_subsets(inputs: list[Variable], row_count: int) -> Iterator[Integers]:
    """Yield the rows reversed and in halves, then extreme and missing ones singly."""
    rows = np.arange(row_count)
    yield rows[::-1]
    yield from np.array_split(rows, min(2, row_count))
    single_rows = set(np.linspace(0, row_count - 1, _SPACED_ROW_COUNT, dtype=int))
    for column in inputs:
        if isinstance(column, pd.DataFrame):
            continue
        single_rows.update(rows[column.isna()][:_SPACED_ROW_COUNT])
        if is_numeric(column) and column.notna().any():
            numbers = convert_to_float(column)
            single_rows.update([numbers.argmin(), numbers.argmax()])
    for row in sorted(single_rows):
        yield rows[row : row + 1]


def _are_values_equal(actual: Variable, reference: Variable, rows: Integers) -> bool:
    """Return True if `actual` equals those `rows` of `reference`, up to rounding."""
    expected = reference.iloc[rows]
    if actual.shape != expected.shape:
        return False
    is_missing = np.asarray(expected.isna())
    if not np.array_equal(actual.isna(), is_missing):
        return False
    if not (is_numeric(actual) and is_numeric(expected)):
        actual_labels = actual.to_numpy(object)[~is_missing]
        return np.array_equal(actual_labels, expected.to_numpy(object)[~is_missing])
    numbers = np.asarray(convert_to_float(reference))
    finite_numbers = numbers[np.isfinite(numbers)]
    spread = np.ptp(finite_numbers) if finite_numbers.size else 0
    return np.allclose(
        convert_to_float(actual),
        numbers[rows],
        rtol=0,
        atol=ROW_DEPENDENCE_RTOL * spread,
        equal_nan=True,
    )
