"""Evaluate the expressions of a formula on a table."""

import inspect
import re
from collections.abc import Hashable, Iterable, Mapping, Sized
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .._input.alignment import find_label_order
from .._input.containers import (
    convert_column,
    extract_array,
    get_column_names,
    get_coordinates,
    is_integer_typed,
    is_pandas,
    list_entries,
    read_table,
)
from .._input.data_checks import raise_missing_column_error
from .._input.factors import (
    factorize_column,
    get_declared_levels,
    is_ordered_categorical,
)
from .._input.group_labels import find_column
from .._input.tables import read_numeric_table
from .integers import build_integer_column, call_without_overflow
from .parser import Node, split_summands
from .r_functions import (
    FORMULA_NAMESPACE,
    Column,
    State,
    Value,
    Variable,
    build_factor,
    convert_to_float,
    is_factor,
    normalize_level,
)

_FLOAT_INFERRED_TYPES = ("floating", "mixed-integer-float", "decimal", "empty")
# Unlike a method or a groupby object, these cannot give access to the training rows.
_CONSTANT_COLLECTIONS = (set, dict, np.ndarray, pd.Series, pd.Index)


class TransformState(NamedTuple):
    """What evaluation on the training data stores for evaluation on new data.

    The keys are the source text of expressions.
    """

    constants: dict[str, Value]  # such as mean(x), or a function from the context
    states: dict[str, State]  # of stateful calls, and of columns (in backticks)

    def copy(self) -> "TransformState":
        """Return a state to which an evaluation can add without changing this one."""
        return TransformState(dict(self.constants), dict(self.states))


class Predictor(NamedTuple):
    """An expression on the right-hand side, evaluated on the rows of one table."""

    node: Node
    values: Variable
    column_names: list[str]  # of the data columns that its rows are computed from
    is_rowwise: bool  # known to compute each row from the same row of those columns


class FormulaEvaluator:
    """Evaluates expressions on all rows of one table, incomplete rows included.

    A name resolves to a column of `data`, a stored constant, an entry of `context`
    or an entry of `FORMULA_NAMESPACE`, in that order. Evaluation adds to
    `transform_state`. With `by_position`, rows are not aligned by their labels.
    """

    def __init__(
        self,
        data: object,
        context: Mapping[str, Value],
        transform_state: TransformState,
        by_position: bool,
    ) -> None:
        table = read_table({} if data is None else data, "data")
        column_names = get_column_names(table)
        if column_names is None:
            raise TypeError(
                f"A formula needs data with named columns; got {type(data).__name__}."
            )
        coordinates = get_coordinates(table)
        if isinstance(table, dict):
            table = _broadcast_scalars(table | coordinates)
        self.data = table
        self.variable_names = column_names  # those that "." stands for
        self.column_names = [*column_names, *coordinates]
        self.context = context
        self.transform_state = transform_state
        self.by_position = by_position
        self.used_columns: set[Hashable] = set()
        self.used_context: dict[str, Value] = {}  # modules give only their attributes
        self.columns: dict[str, Variable] = {}  # those read so far, from any source
        self._predictor_columns: list[str] = []
        self._is_rowwise = True
        # Unless `data` is a DataFrame, the first columns to be read set these two.
        self.index = self.data.index if is_pandas(self.data) else None
        self.row_count = None if self.index is None else len(self.index)

    @classmethod
    def from_columns(
        cls, columns: Mapping[str, Variable], transform_state: TransformState
    ) -> Self:
        """Return an evaluator for rows taken from another evaluator's `columns`."""
        table = {name: x.reset_index(drop=True) for name, x in columns.items()}
        evaluator = cls(table, {}, transform_state.copy(), by_position=True)
        evaluator.columns = table
        evaluator.row_count = max(map(len, table.values()), default=0)
        return evaluator

    def hide_unfitted_columns(self) -> None:
        """Keep new columns from replacing the constants of the fit, such as pi."""
        constants, states = self.transform_state
        self.column_names = [
            name
            for name in self.column_names
            if _format_column_key(name) in states
            or not (name in constants or name in FORMULA_NAMESPACE)
        ]

    def count_rows(self) -> int:
        """Return the number of rows, even if no column has been read."""
        if self.row_count is None:
            return len(self.data[self.variable_names[0]])
        return self.row_count

    def evaluate_predictor(self, node: Node) -> Predictor:
        """Apply `evaluate_variable`, and record what the result is computed from."""
        self._predictor_columns = []
        self._is_rowwise = True
        values = self.evaluate_variable(node)
        column_names = list(dict.fromkeys(self._predictor_columns))
        return Predictor(node, values, column_names, self._is_rowwise)

    def evaluate_variable(self, node: Node) -> Variable:
        """Evaluate an expression that must have one value or row for each data row."""
        try:
            with np.errstate(all="ignore"):  # the caller checks for non-finite values
                value = self._evaluate(node)
        # An expression can call any function, so these types cannot be narrowed.
        except (
            TypeError,
            ValueError,
            LookupError,
            AttributeError,
            ArithmeticError,
        ) as error:
            if node.kind == "name":
                raise
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            # Python's argument errors start with the private name of the function.
            reason = re.sub(r"^\S+\(\) ", "the function ", str(error))
            raise error_type(f"Cannot evaluate {node.text}: {reason}") from error
        if not isinstance(value, pd.Series | pd.DataFrame) or not self._has_rows(value):
            raise ValueError(f"{node.text} does not give a value for each row of data.")
        return value

    def bind_columns(self, nodes: Iterable[Node]) -> pd.DataFrame:
        """R's ``cbind``: evaluate `nodes` into one table of named float columns."""
        tables: list[pd.DataFrame] = []
        for node in nodes:
            if node.kind == "=":
                name = node.value
                variable = self.evaluate_variable(node.operands[0])
            else:
                name = node.label
                variable = self.evaluate_variable(node)
            table = convert_to_float(variable)
            if table.ndim == 1:
                table = table.to_frame(name)
            elif not all(isinstance(label, str) for label in table.columns):
                table = table.set_axis(format_column_names(name, table.columns), axis=1)
            tables.append(table)
        return pd.concat(tables, axis=1)

    def _evaluate(self, node: Node) -> Value:
        constants = self.transform_state.constants
        if node.kind == "constant":
            return node.value
        if self._is_column(node):
            return self._resolve_name(node.value)
        if node.text not in constants:
            column_count = len(self._predictor_columns)
            was_rowwise = self._is_rowwise
            value = self._evaluate_operation(node)
            if node.kind == "name" and "." not in node.value:
                return value
            value = self._convert_result(value, node.label)
            if not self._is_constant(value):
                return value
            constants[node.text] = value  # new data reuse, say, the training mean
            del self._predictor_columns[column_count:]
            self._is_rowwise = was_rowwise
        value = constants[node.text]
        if isinstance(value, tuple) and len(value) == self.row_count:
            self._is_rowwise = False  # as in x + 1:10, it may be matched by position
        return value

    def _is_constant(self, value: object) -> bool:
        """Return True if `value` can be stored, because it holds no rows of data."""
        if isinstance(value, list | tuple):  # such as [x, z]
            return not any(isinstance(x, pd.Series | pd.DataFrame) for x in value)
        if isinstance(value, _CONSTANT_COLLECTIONS):
            return not self._has_rows(value)
        return pd.api.types.is_scalar(value)

    def _evaluate_operation(self, node: Node) -> Value:
        if node.kind == "name":
            return self._resolve_name(node.value)
        if node.kind == "attribute":
            self._is_rowwise = False
            return getattr(self._evaluate(node.operands[0]), node.value)
        if node.function_name == "Q":  # formulaic's quoted name
            return self._resolve_name(self._evaluate(node.operands[1]))
        if node.function_name == "cbind":
            return self.bind_columns(node.operands[1:])
        if node.kind == "call":
            return self._evaluate_call(node)
        if node.kind == "sum":
            total = self._evaluate(node.operands[0])
            for sign, summand in split_summands(node)[1:]:
                total = FORMULA_NAMESPACE[sign](total, self._evaluate(summand))
                total = self._convert_result(total, node.label)
            return total
        return FORMULA_NAMESPACE[node.kind](*map(self._evaluate, node.operands))

    def _convert_result(self, value: Value, label: str) -> Value:
        """Convert rows to a `Variable`, and a NumPy number to a Python one."""
        if self._has_rows(value):
            return convert_to_variable(value, label)
        is_scalar = isinstance(value, np.ndarray | np.generic) and value.ndim == 0
        if is_scalar and value.dtype.kind not in "mM":
            return value.item()
        return value

    def _evaluate_call(self, node: Node) -> Value:
        callee, *arguments = node.operands
        if callee.kind == "name":
            function = self._resolve_name(callee.value, is_callee=True)
        else:
            function = self._evaluate(callee)
        positional = [
            self._evaluate(argument) for argument in arguments if argument.kind != "="
        ]
        keywords = {
            argument.value.replace(".", "_"): self._evaluate(argument.operands[0])
            for argument in arguments
            if argument.kind == "="
        }
        if _is_stateful(function):
            keywords["_state"] = self.transform_state.states.setdefault(node.text, {})
        is_builtin = function is FORMULA_NAMESPACE.get(callee.text.rpartition("::")[2])
        if is_builtin:
            return function(*positional, **keywords)
        is_elementwise = isinstance(function, np.ufunc) and not function.signature
        self._is_rowwise &= is_elementwise
        return call_without_overflow(function, positional, keywords)

    def _is_column(self, node: Node) -> bool:
        return node.kind == "name" and node.value in self.column_names

    def _resolve_name(self, name: str, is_callee: bool = False) -> Value:
        """Look up a name. As in R, a callee skips columns and other non-functions."""
        if name in self.column_names and not is_callee:
            self.used_columns.add(name)
            if name in self.columns:
                return self._get_used_column(name)
            return self._read_variable(find_column(self.data, name, "data"), name)
        constants = self.transform_state.constants
        if name in constants and (callable(constants[name]) or not is_callee):
            return constants[name]
        if name in self.context and (callable(self.context[name]) or not is_callee):
            return self._read_context_value(self.context[name], name)
        # If new data lack a fitted column named T or pi, the built-in must not apply.
        is_fitted_column = _format_column_key(name) in self.transform_state.states
        if name in FORMULA_NAMESPACE and (is_callee or not is_fitted_column):
            return FORMULA_NAMESPACE[name]
        if "$" in name:
            return self._resolve_table_column(name)
        attribute = self._resolve_dotted_name(name)
        if attribute is not None:
            return attribute
        if not is_callee:
            raise_missing_column_error(name, self.column_names, "data")
        raise ValueError(
            f"There is no function {name!r}. Pass one as context={{{name!r}: ...}}."
        )

    def _resolve_table_column(self, name: str) -> Variable:
        """Evaluate R's ``table$column``."""
        table_name, _, column_name = name.partition("$")
        namespace = self.data if table_name in self.column_names else self.context
        if table_name not in namespace:
            raise ValueError(
                f"{table_name} is not defined. Write {column_name} for {name}, or put "
                f"{table_name} in context=."
            )
        self.used_columns.add(column_name)
        table = read_table(namespace[table_name], table_name)
        column = find_column(table, column_name, table_name)
        if namespace is self.context:
            self.used_context[name] = column
        return self._read_variable(column, name)

    def _resolve_dotted_name(self, name: str) -> Value:
        """Evaluate a Python attribute path such as ``np.log``; None if undefined."""
        root, *attribute_names = name.split(".")
        is_column = root in self.column_names
        is_defined = is_column or root in self.context or root in ("np", "contr")
        if not attribute_names or not is_defined:
            return None
        value = self._resolve_name(root)
        for attribute_name in attribute_names:
            value = getattr(value, attribute_name, None)
        if is_column or value is None:
            self._is_rowwise = False
            return value
        return self._read_context_value(value, name)

    def _read_context_value(self, value: Value, name: str) -> Value:
        if inspect.ismodule(value):  # it would not pickle
            return value
        if not name.startswith(("np.", "contr.")):
            self.used_context[name] = value
        if self._has_rows(value):
            return self._read_variable(value, name)
        self.transform_state.constants[name] = value  # so prediction needs no context
        return value

    def _has_rows(self, value: object) -> bool:
        """Return True if `value` has one entry for each row of the data."""
        if isinstance(value, Mapping):  # formulaic's splines are dicts of columns
            return bool(value) and all(map(self._has_rows, value.values()))
        if isinstance(value, str | tuple | type) or not np.iterable(value):
            return False
        return isinstance(value, Sized) and self.row_count in (None, len(value))

    def _read_variable(self, column: Value, name: str) -> Variable:
        """Convert an input column, and align it with the rows of the data."""
        column = read_table(column, str(name))
        variable = convert_to_variable(column, name)
        if self.row_count not in (None, len(variable)):
            raise ValueError(
                f"{name} has {len(variable)} rows, but other variables have "
                f"{self.row_count}."
            )
        self.row_count = len(variable)
        if is_pandas(column) and self.index is None:
            self.index = column.index
        elif is_pandas(column) and not self.by_position:
            order = find_label_order(column.index, self.index, "row", str(name), "data")
            if order is not None:
                variable = variable.iloc[order].reset_index(drop=True)
        self.columns[name] = self._apply_fitted_levels(variable, name)
        return self._get_used_column(name)

    def _get_used_column(self, name: str) -> Variable:
        self._predictor_columns.append(name)
        return self.columns[name].copy()  # Python code could modify it

    def _apply_fitted_levels(self, variable: Variable, name: str) -> Variable:
        """Store a factor's levels, or restore them if new data supply it as text."""
        initial_state: State = {}
        if is_factor(variable):
            levels = variable.cat.categories
            initial_state["levels"] = list(map(normalize_level, levels))
        states = self.transform_state.states
        state = states.setdefault(_format_column_key(name), initial_state)
        return build_factor(variable, _state=state) if state else variable


def format_column_names(name: str, columns: "pd.Index[Value]") -> list[str]:
    """Return the coefficient names of the columns of the matrix variable `name`."""
    if len(columns) == 1:
        return [name]
    return [f"{name}[{label}]" for label in columns]


def _format_column_key(name: Hashable) -> str:
    return f"`{name}`"


def _is_stateful(function: object) -> bool:
    if not inspect.isfunction(function):
        return False
    return "_state" in inspect.signature(function).parameters


def _broadcast_scalars(columns: dict[Hashable, Value]) -> dict[Hashable, Value]:
    """Repeat each scalar entry to the length of the longest column."""
    lengths = [
        len(column)
        for column in columns.values()
        if isinstance(column, Sized) and not np.isscalar(column)
    ]
    row_count = max(lengths, default=1)
    return {
        name: [column] * row_count if np.isscalar(column) else column
        for name, column in columns.items()
    }


def convert_to_variable(values: Value, name: str) -> Variable:
    """Convert any vector or matrix to a Series or DataFrame with a default index."""
    text_name = str(name)  # `name` can be an integer column label
    values = getattr(values, "__wrapped__", values)  # formulaic returns proxies
    values = read_table(values, text_name)
    if isinstance(values, list | tuple | range):
        values = extract_array(values, text_name).values
    if isinstance(values, dict) or getattr(values, "ndim", 1) == 2:
        table = read_numeric_table(values, text_name)
        labels = range(1, table.p + 1) if table.columns is None else table.columns
        return pd.DataFrame(table.values, columns=labels)
    declared_levels = get_declared_levels(values)
    if declared_levels is not None:
        codes, levels = factorize_column(values, text_name)
        is_ordered = is_ordered_categorical(values)
        categorical = pd.Categorical.from_codes(codes, pd.Index(levels), is_ordered)
        return pd.Series(categorical.set_categories(declared_levels), name=name)
    return _convert_to_series(values, name)


def _convert_to_series(column: Value, name: str) -> Column:
    """Convert a non-categorical vector to booleans, numbers, times or objects."""
    if is_integer_typed(column):
        if isinstance(column.dtype, np.dtype):
            return build_integer_column(np.asarray(column), name)
        return build_integer_column(np.array(list_entries(column), object), name)
    values = convert_column(column, str(name))
    series = pd.Series(values, dtype=values.dtype, name=name)
    inferred_type = pd.api.types.infer_dtype(series.dropna())
    if inferred_type == "boolean" or str(column.dtype).lower().startswith("bool"):
        return series.astype("boolean")
    if inferred_type == "integer":
        return build_integer_column(values, name)
    if inferred_type in _FLOAT_INFERRED_TYPES:
        return series.where(series.notna(), np.nan).astype(float)
    if inferred_type == "period":
        return pd.Series(pd.PeriodIndex(series).to_timestamp(), name=name)
    if inferred_type.startswith("timedelta"):
        return pd.to_timedelta(series)
    if inferred_type.startswith("date"):
        return pd.to_datetime(series)
    return series
