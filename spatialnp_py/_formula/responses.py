"""The left-hand side of a formula: evaluated on the data, or given separately."""

import numpy as np
import pandas as pd

from .._errors import InsufficientDataError
from .._input.sample import Sample
from .._types import Floats
from .evaluator import FormulaEvaluator
from .parser import Node, list_names, split_responses
from .r_functions import convert_to_float, is_numeric


def evaluate_responses(left_side: Node, evaluator: FormulaEvaluator) -> Sample:
    """Return the responses in all rows of the data, incomplete rows included."""
    # In R, a + b on the left-hand side is one response.
    nodes = [left_side] if evaluator.by_position else split_responses(left_side)
    table = evaluator.bind_columns(nodes)
    if len(table) == 0:
        raise InsufficientDataError("data has no rows.")
    values = table.to_numpy()
    return Sample(values, "y", table.columns, evaluator.index, evaluator.by_position)


def list_response_columns(left_side: Node, evaluator: FormulaEvaluator) -> list[str]:
    """Return the columns of the data that the left-hand side mentions."""
    column_names = set(evaluator.column_names)
    # In y.abs(), the column is the part before the method.
    names = [
        name if name in column_names else str(name).partition(".")[0]
        for name in list_names(left_side)
    ]
    return [name for name in names if name in column_names]


def read_given_responses(
    y: Sample, left_side: Node, evaluator: FormulaEvaluator
) -> Sample:
    """Return `y`, which stands for the left-hand side, after checking it against it.

    scikit-learn permutes `y` and scores predictions against it, so it is used as
    given. If it holds a column that the left-hand side transforms, the transformation
    would be lost, so that raises `ValueError`.
    """
    row_count = evaluator.count_rows()
    if y.n != row_count:
        raise ValueError(f"X has {row_count} rows, but y has {y.n}.")
    for name in list_response_columns(left_side, evaluator):
        column = evaluator.evaluate_variable(Node("name", f"`{name}`", value=name))
        if column.ndim > 1 or not is_numeric(column):
            continue
        values = convert_to_float(column).to_numpy()
        if not _has_column(y, values):
            continue
        if not _has_column(evaluate_responses(left_side, evaluator), values):
            raise ValueError(
                f"y holds the column {name!r}, but the formula's response is "
                f"{left_side.text}. Pass its values as y, or omit y."
            )
    if y.columns is not None:
        return y
    names = _list_response_names(left_side)
    if len(names) != y.p:
        names = [f"y{column}" for column in range(y.p)]
    return y._replace(columns=pd.Index(names))


def _has_column(table: Sample, values: Floats) -> bool:
    columns = table.values.T
    return any(np.array_equal(column, values, equal_nan=True) for column in columns)


def _list_response_names(left_side: Node) -> list[str]:
    """Return the names of the responses, provided that none of them is a matrix."""
    nodes = split_responses(left_side)
    if left_side.function_name == "cbind":
        nodes = list(left_side.operands[1:])
    return [node.value if node.kind == "=" else node.label for node in nodes]
