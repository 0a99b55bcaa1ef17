"""The rows of a model matrix that give marginal means (Searle et al. 1980).

The grid is built from the columns of the data, so a column varies in every term that
uses it. Each column is an axis of the grid:

- A factor has its observed levels. So has a numeric column with two distinct values,
  and one that the formula converts to a factor, as in ``factor(dose)``.
- Any other column is a covariate, and has one level: its mean.

An expression is an axis itself if it cannot be computed from those levels: a factor
that groups a covariate, as ``cut(x, 3)`` does, or a value that is undefined at the
means or depends on other rows.

Levels have equal weights. A nested factor has only the levels that occur within each
level of its parents.
"""

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._input.data_checks import format_labels
from .._input.factors import factorize_column
from .._input.options import validate_choice
from .._types import Floats, Integers
from .coding import VariableCoding, build_model_matrix
from .evaluator import FormulaEvaluator, Predictor, TransformState, convert_to_variable
from .r_functions import (
    MAX_LEVELS_IN_MESSAGE,
    Value,
    Variable,
    build_factor,
    convert_to_float,
    is_factor,
    is_numeric,
    normalize_level,
)

MAX_GRID_ROWS = 1_000_000
_WEIGHT = -1  # the label of the weights in a table whose other columns are axis indices


class TrainingData(NamedTuple):
    """The rows that a formula was fitted to."""

    predictors: dict[str, Predictor]  # by label
    columns: dict[str, Variable]  # those that the predictors are computed from
    weights: Floats | None
    transform_state: TransformState


class _Axis(NamedTuple):
    name: str  # of a column, or the label of a predictor
    values: Variable  # one row for each level
    codes: Integers | None = None  # the level of each training row, for a factor
    selected_codes: list[int] | None = None  # the levels that `at` selects


class ReferenceGrid:
    """Averages the terms of a formula over the grid. `at` sets the levels of axes."""

    def __init__(
        self,
        training: TrainingData,
        codings: dict[str, list[VariableCoding]],
        at: Mapping[str, object],
    ) -> None:
        self._training = training
        self._codings = codings
        self._axes: list[_Axis] = []
        self._axis_by_name: dict[str, int] = {}
        self._axes_by_predictor: dict[str, set[int]] = {}
        self._add_axes(at)
        for name, values in at.items():
            index = self._axis_by_name[self._resolve_at_name(name)]
            self._axes[index] = _set_levels(self._axes[index], values)
        self._ancestors = self._find_nesting()

    def resolve_factors(
        self, term: str, by: str | Sequence[str] | None
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return the factors in `term`, such as "a:b", and those in `by`.

        Each dict maps the name as written, such as "g", to the grid's, such as "C(g)".
        """
        if not self._list_factor_names():
            raise ValueError("The model has no factor to compare. Write C(g) for one.")
        # A colon within brackets, as in cut(x, 1:3), separates no factors.
        term_names = re.split(r":(?![^()]*\))", str(term))
        if term in self._list_factor_names():
            term_names = [term]
        by_names = [by] if isinstance(by, str) else by or []
        compared = {x: self._resolve_factor_name(x) for x in map(str.strip, term_names)}
        fixed = {name: self._resolve_factor_name(name) for name in by_names}
        if len({*compared.values(), *fixed.values()}) < len(term_names) + len(by_names):
            raise ValueError(
                f"term and by must name different factors; got term={term!r}, "
                f"by={by!r}."
            )
        return compared, fixed

    def get_levels(self, name: str) -> list[Value]:
        """Return the levels of a factor that `resolve_factors` has named."""
        if name not in self._axis_by_name:
            return list(self._training.predictors[name].values.cat.categories)
        axis = self._axes[self._axis_by_name[name]]
        levels = _list_levels(axis)
        return [levels[code] for code in _list_codes(axis)]

    def average_model_matrix(self, factors: Sequence[str]) -> Floats:
        """Return the (n_cells, q) mean row of each cell, the last factor fastest.

        A cell that includes a combination without a fitted level has NaN.
        """
        level_counts = [len(self.get_levels(name)) for name in factors]
        _check_grid_size(math.prod(level_counts))
        cell_codes = np.indices(level_counts).reshape(len(factors), -1)
        codes_by_factor = dict(zip(factors, cell_codes, strict=True))
        # Averaging term by term avoids the product of the levels of all factors.
        blocks = [np.empty((cell_codes.shape[1], 0))]
        for term in self._codings.values():
            blocks.append(self._average_term(term, codes_by_factor))
        return np.hstack(blocks)

    def _add_axes(self, at: Mapping[str, object]) -> None:
        predictors = self._training.predictors
        weights = self._training.weights
        rowwise = [x for x in predictors.values() if x.is_rowwise]
        for name, column in self._training.columns.items():
            users = [x for x in rowwise if name in x.column_names]
            if users:
                is_discrete = _is_discrete(column, users)
                self._add_axis(_build_axis(str(name), column, is_discrete, weights))
        for label, predictor in predictors.items():
            names = list(map(str, predictor.column_names))
            if not self._is_computable(predictor, at):
                is_discrete = is_factor(predictor.values)
                self._add_axis(
                    _build_axis(label, predictor.values, is_discrete, weights)
                )
                names = [label]
            self._axes_by_predictor[label] = {self._axis_by_name[x] for x in names}

    def _is_computable(self, predictor: Predictor, at: Mapping[str, object]) -> bool:
        """Return True if `predictor` is to be computed from the axes of its columns."""
        if not predictor.is_rowwise:
            return False
        indices = [self._axis_by_name[str(name)] for name in predictor.column_names]
        axes = [self._axes[index] for index in indices]
        if predictor.node.kind == "name" or any(axis.name in at for axis in axes):
            return True
        if is_factor(predictor.values):
            return any(axis.codes is not None for axis in axes)
        if all(axis.codes is not None for axis in axes):
            return True
        # A lookup such as k.map(scores) has no value at the mean of k.
        first_levels = pd.DataFrame(0, index=[0], columns=indices)
        try:
            values = self._evaluate(predictor.node.label, first_levels)
        except (TypeError, ValueError):  # from the user's expression, or its value
            return False
        return bool(np.isfinite(values.to_numpy()).all())

    def _add_axis(self, axis: _Axis) -> None:
        self._axis_by_name[axis.name] = len(self._axes)
        self._axes.append(axis)

    def _resolve_at_name(self, name: str) -> str:
        for label, predictor in self._training.predictors.items():
            if not predictor.is_rowwise and name in predictor.column_names:
                raise ValueError(
                    f"at cannot set {name}, because {label} depends on its other rows."
                )
        return validate_choice("Each key of at", str(name), tuple(self._axis_by_name))

    def _list_factor_names(self) -> list[str]:
        names = [
            axis.name
            for axis in self._axes
            if axis.codes is not None or axis.selected_codes is not None
        ]
        for label, predictor in self._training.predictors.items():
            if is_factor(predictor.values) and label not in names:
                names.append(label)
        return names

    def _resolve_factor_name(self, name: str) -> str:
        """Return the name of a factor. A column stands for its only recoding."""
        factor_names = self._list_factor_names()
        if name not in factor_names and name in self._axis_by_name:
            groupings = self._list_recodings(name)
            if len(groupings) == 1:
                return groupings[0]
            raise ValueError(
                f"{name} is a covariate. Write C({name}) in the formula, or give its "
                "values to estimate_marginal_means with at=."
            )
        validate_choice("Each factor", name, tuple(factor_names))
        if name in self._training.predictors:
            return name
        if self._axes[self._axis_by_name[name]].selected_codes is not None:
            return name
        # A recoding such as C(g, levels=...) sets the order and labels of the levels.
        level_count = len(self.get_levels(name))
        for label in self._list_recodings(name):
            if len(self.get_levels(label)) == level_count:
                return label
        return name

    def _list_recodings(self, column_name: str) -> list[str]:
        """Return the labels of the factors that are computed from one column alone."""
        return [
            label
            for label, predictor in self._training.predictors.items()
            if is_factor(predictor.values) and predictor.column_names == [column_name]
        ]

    def _find_nesting(self) -> list[set[int]]:
        """Return, for each axis, the axes that it is nested in, directly or not.

        B is nested in A if each level of B occurs with one level of A, or if the
        formula has B only together with A, as in ``A / B``.
        """
        ancestors: list[set[int]] = [set() for _ in self._axes]
        codes = {i: x.codes for i, x in enumerate(self._axes) if x.codes is not None}
        term_axes = [self._get_term_axes(term) for term in self._codings.values()]
        terms_using = {
            index: {t for t, axes in enumerate(term_axes) if index in axes}
            for index in codes
        }
        pairs = list(itertools.permutations(codes, 2))
        edges = [(a, b) for a, b in pairs if _is_nested_in(codes[b], codes[a])]
        edges += [(a, b) for a, b in pairs if set() < terms_using[b] < terms_using[a]]
        for parent, child in edges:
            if child in ancestors[parent]:
                continue  # the two are equivalent, or the data nest them in reverse
            for index, axes in enumerate(ancestors):
                if index == child or child in axes:
                    axes |= {parent, *ancestors[parent]}
        return ancestors

    def _get_term_axes(self, term: list[VariableCoding]) -> set[int]:
        return set().union(*(self._axes_by_predictor[x.node.label] for x in term))

    def _get_factor_axes(self, name: str) -> set[int]:
        if name in self._axis_by_name:
            return {self._axis_by_name[name]}
        return self._axes_by_predictor[name]

    def _average_term(
        self, term: list[VariableCoding], codes_by_factor: dict[str, Integers]
    ) -> Floats:
        """Return the mean of the term's columns in each cell of the given factors."""
        factor_axes = {name: self._get_factor_axes(name) for name in codes_by_factor}
        families = [{index, *axes} for index, axes in enumerate(self._ancestors)]
        axes = _find_connected_axes(
            self._get_term_axes(term), [*families, *factor_axes.values()]
        )
        table = self._build_table(axes)

        # Cells that differ only in factors outside `axes` have the same mean.
        cell_keys = np.zeros_like(next(iter(codes_by_factor.values())))
        row_keys = np.zeros(len(table), dtype=np.intp)
        weights = table[_WEIGHT].to_numpy(copy=True)
        for name, cell_codes in codes_by_factor.items():
            if factor_axes[name] <= axes:
                level_count = len(self.get_levels(name))
                row_codes = self._encode_factor(name, table)
                weights[row_codes < 0] = 0
                cell_keys = cell_keys * level_count + cell_codes
                row_keys = row_keys * level_count + row_codes
        rows = np.flatnonzero(weights)
        shape = (cell_keys.max() + 1, len(table))
        averaging = sparse.csr_array((weights[rows], (row_keys[rows], rows)), shape)

        variables = {x.node.label: self._evaluate(x.node.label, table) for x in term}
        matrix = build_model_matrix({"": term}, variables, len(table))
        with np.errstate(invalid="ignore"):  # 0 / 0 for a cell that does not occur
            means: Floats = averaging @ matrix / averaging.sum(axis=1)[:, None]
        return means[cell_keys]

    def _build_table(self, axes: set[int]) -> pd.DataFrame:
        """Return the combinations of the level codes of `axes`, with their weights."""
        table = pd.DataFrame({_WEIGHT: [1.0]})
        for index in sorted(axes, key=lambda index: len(self._ancestors[index])):
            parents = sorted(self._ancestors[index])
            codes = _list_codes(self._axes[index])
            if not parents:
                _check_grid_size(len(table) * len(codes))
                table = table.merge(pd.DataFrame({index: codes}), how="cross")
                continue
            observed = pd.DataFrame({i: self._axes[i].codes for i in [*parents, index]})
            observed = observed[observed[index].isin(codes)].drop_duplicates()
            sibling_counts = observed.groupby(parents)[index].transform("size")
            _check_grid_size(len(table) * int(sibling_counts.max()))
            table = table.merge(observed.assign(size=sibling_counts), on=parents)
            table[_WEIGHT] /= table.pop("size")
        return table

    def _encode_factor(self, name: str, table: pd.DataFrame) -> Integers:
        """Return each row's index in ``get_levels(name)``, or -1 if it has none."""
        if name not in self._axis_by_name:
            return np.asarray(self._evaluate(name, table).cat.codes, dtype=np.intp)
        index = self._axis_by_name[name]
        return pd.Index(_list_codes(self._axes[index])).get_indexer(
            pd.Index(table[index])
        )

    def _evaluate(self, label: str, table: pd.DataFrame) -> Variable:
        """Evaluate a predictor on the rows of `table`, with the fitted levels."""
        predictor = self._training.predictors[label]
        if label in self._axis_by_name:
            values = self._select_levels(label, table)
        else:
            columns = {
                name: self._select_levels(str(name), table)
                for name in predictor.column_names
            }
            state = self._training.transform_state
            evaluator = FormulaEvaluator.from_columns(columns, state)
            values = evaluator.evaluate_variable(predictor.node)
        if not is_factor(predictor.values):
            return pd.DataFrame(convert_to_float(values))
        return build_factor(values, list(predictor.values.cat.categories), _state={})

    def _select_levels(self, name: str, table: pd.DataFrame) -> Variable:
        index = self._axis_by_name[name]
        return self._axes[index].values.iloc[table[index].to_numpy()]


def _is_discrete(column: Variable, users: list[Predictor]) -> bool:
    """Return True if `column` is a factor. `users` are computed from it."""
    if isinstance(column, pd.DataFrame):
        return False
    if not is_numeric(column) and column.dtype.kind not in "mM":
        return True
    # The items of a sum score stay covariates, as their grid would be too large.
    is_used_alone = any(len(user.column_names) == 1 for user in users)
    if is_used_alone and column.nunique() == 2:
        return True
    factors = [user.values for user in users if is_factor(user.values)]
    if not factors:
        return False
    codes = _encode_rows(column)
    return any(_is_nested_in(_encode_rows(factor), codes) for factor in factors)


def _encode_rows(column: Variable) -> Integers:
    """Return the codes of the levels in order. Missing values are a last level."""
    codes, levels = factorize_column(column, "A factor")
    return np.where(codes < 0, len(levels), codes)


def _is_nested_in(codes: Integers, other_codes: Integers) -> bool:
    """Return True if rows with equal `codes` have equal `other_codes`."""
    other_by_code = np.empty(codes.max() + 1, dtype=np.intp)
    other_by_code[codes] = other_codes
    return bool((other_by_code[codes] == other_codes).all())


def _build_axis(
    name: str, column: Variable, is_discrete: bool, weights: Floats | None
) -> _Axis:
    """Return the axis of the levels of a factor, or of the mean of a covariate."""
    if is_discrete:
        codes = _encode_rows(column)
        _, first_rows = np.unique(codes, return_index=True)
        return _Axis(name, column.iloc[first_rows], codes)
    if isinstance(column, pd.DataFrame):
        means = np.average(column, axis=0, weights=weights)
        return _Axis(name, pd.DataFrame([means], columns=column.columns))
    is_present = column.notna().to_numpy()
    present = column[is_present]
    present_weights = None if weights is None else weights[is_present]
    if is_numeric(column):
        mean = np.average(convert_to_float(present), weights=present_weights)
    else:  # dates or durations
        second = pd.Timedelta(seconds=1)
        offsets = (present - present.min()) / second
        mean = present.min() + second * np.average(offsets, weights=present_weights)
    return _Axis(name, pd.Series([mean], name=name))


def _set_levels(axis: _Axis, requested: Value) -> _Axis:
    """Return `axis` with the levels that ``at[axis.name]`` requests."""
    name = f"at[{axis.name!r}]"
    if isinstance(axis.values, pd.DataFrame):
        raise ValueError(f"{name} cannot be set, because {axis.name} is a matrix.")
    entries = list(dict.fromkeys(requested if np.ndim(requested) else [requested]))
    if not entries or pd.isna(entries).any():
        raise ValueError(
            f"{name} needs values that are not missing; got {requested!r}."
        )
    is_time = axis.values.dtype.kind in "mM"
    if is_time:
        values: Variable = pd.Series(entries, name=axis.name).astype(axis.values.dtype)
    else:
        values = convert_to_variable(entries, axis.name)
    if axis.codes is not None:
        levels = _list_levels(axis)
        code_by_level: dict[Hashable, int] = {x: i for i, x in enumerate(levels)}
        codes = [code_by_level.get(normalize_level(x), -1) for x in values]
        if min(codes) >= 0:
            return axis._replace(selected_codes=codes)
        if not (is_time or is_numeric(axis.values)):
            raise ValueError(
                f"{name} must be among the levels "
                f"{format_labels(levels, MAX_LEVELS_IN_MESSAGE)}; got {requested!r}."
            )
    if not is_time and not (is_numeric(values) and np.isfinite(values).all()):
        raise ValueError(f"{name} must be finite numbers; got {requested!r}.")
    return _Axis(axis.name, values, selected_codes=list(range(len(values))))


def _list_levels(axis: _Axis) -> list[Value]:
    return list(map(normalize_level, axis.values))


def _list_codes(axis: _Axis) -> list[int]:
    return axis.selected_codes or list(range(len(axis.values)))


def _find_connected_axes(members: set[int], groups: Iterable[set[int]]) -> set[int]:
    """Extend `members` by each group that overlaps them, directly or indirectly."""
    members = set(members)
    remaining = list(groups)
    while overlapping := [group for group in remaining if group & members]:
        remaining = [group for group in remaining if not group & members]
        members.update(*overlapping)
    return members


def _check_grid_size(row_count: int) -> None:
    if row_count > MAX_GRID_ROWS:
        raise ValueError(
            f"The marginal means need {row_count:,} combinations of levels; the "
            f"maximum is {MAX_GRID_ROWS:,}. Use fewer factors, or select levels "
            "with at=."
        )
