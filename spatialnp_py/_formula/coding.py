"""The coding of terms as columns of a model matrix, and aliasing among the columns."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._errors import InsufficientDataError
from .._input.size_checks import check_memory_limit
from .._numerics.sparse_gram import try_factor_sparse_gram
from .._tolerances import ALIASING_ROUNDING_ATOL, ALIASING_RTOL
from .._types import Floats, Integers
from .evaluator import TransformState, format_column_names
from .parser import Node
from .r_functions import CONTRASTS, Value, Variable
from .terms import ExpandedTerms

_MEMORY_ADVICE = "Use factors with fewer levels, or fewer interactions."


class VariableCoding(NamedTuple):
    """How one variable is coded in one term."""

    node: Node
    column_names: list[str]
    # For a factor, one row per level and a last row of NaN for code -1; otherwise None.
    matrix: Floats | None = None


class ColumnAliasing(NamedTuple):
    """The linear dependencies among the q columns of a model matrix."""

    is_retained: NDArray[np.bool_]  # (q,); False for an aliased column
    origin: Floats  # (q,); the column means, or zero without an intercept
    null_space: Floats  # (q, number of aliased columns)

    def compute_residuals(self, rows: Floats) -> Floats:
        """Return ``(rows - origin) @ null_space``, which is zero for estimable rows."""
        return (rows - self.origin) @ self.null_space


def build_term_codings(
    expansion: ExpandedTerms,
    variables: dict[str, Variable],
    transform_state: TransformState,
) -> dict[str, list[VariableCoding]]:
    """Choose the coding of each variable in each term, by R's rule.

    A factor is coded by contrasts if the rest of its term is empty or is contained in
    an earlier term, and otherwise by one indicator per level. Without an intercept, the
    first factor is always coded by indicators.
    """
    codings = {}
    spans_constant = expansion.has_intercept
    earlier_terms: set[frozenset[int]] = {frozenset()}
    build_coding = functools.cache(
        lambda node, reduced_rank: _build_factor_coding(
            node, variables[node.label], transform_state, reduced_rank
        )
    )
    for term in expansion.terms:
        term_codings = []
        for variable_index in term:
            node = expansion.variables[variable_index]
            variable = variables[node.label]
            if isinstance(variable, pd.DataFrame):
                column_names = format_column_names(node.label, variable.columns)
                term_codings.append(VariableCoding(node, column_names))
                continue
            margin = frozenset(term) - {variable_index}
            has_margin = margin in earlier_terms or any(
                map(margin.issubset, earlier_terms)
            )
            term_codings.append(build_coding(node, has_margin and spans_constant))
            spans_constant = True
        term_name = ":".join(coding.node.label for coding in term_codings)
        codings[term_name] = term_codings
        earlier_terms.add(frozenset(term))
    return codings


def _build_factor_coding(
    node: Node,
    factor: Variable,
    transform_state: TransformState,
    reduced_rank: bool,
) -> VariableCoding:
    """Code k levels by k - 1 contrasts if `reduced_rank`, and else by k indicators."""
    levels = factor.cat.categories.tolist()
    if len(levels) < 2:
        raise InsufficientDataError(
            f"The factor {node.label!r} has only one level. Remove it from formula."
        )
    shape = (len(levels), len(levels))
    check_memory_limit(shape, f"The coding of {node.label}", _MEMORY_ADVICE)
    contrasts = transform_state.states.get(node.text, {}).get("contrasts")
    if not reduced_rank:
        contrasts = CONTRASTS.treatment()
    elif contrasts is None:
        contrasts = CONTRASTS.poly() if factor.cat.ordered else CONTRASTS.treatment()
    table = contrasts.get_coding_matrix(levels, reduced_rank=reduced_rank)
    template = contrasts.get_factor_format(levels, reduced_rank=reduced_rank)
    fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced_rank)
    column_names = [template.format(name=node.label, field=field) for field in fields]
    missing_row = np.full(len(column_names), np.nan)
    matrix = np.vstack([table.to_numpy(float), missing_row])
    return VariableCoding(node, column_names, matrix)


def count_columns(term: list[VariableCoding]) -> int:
    return math.prod(len(coding.column_names) for coding in term)


def build_column_names(codings: dict[str, list[VariableCoding]]) -> "pd.Index[Value]":
    """Return the names of all columns, in the order of `build_model_matrix`."""
    names = []
    for term in codings.values():
        # itertools.product varies its last argument fastest.
        reversed_names = [coding.column_names for coding in reversed(term)]
        for combination in itertools.product(*reversed_names):
            names.append(":".join(reversed(combination)))
    return pd.Index(names, dtype=object)


def build_model_matrix(
    codings: dict[str, list[VariableCoding]],
    variables: Mapping[str, Value],
    row_count: int,
) -> Floats:
    """Return the (row_count, q) model matrix, without an intercept column.

    A term's columns are the row-wise Kronecker product of its variables' columns, with
    the first variable varying fastest. A factor is given as a categorical Series with
    the fitted levels.
    """
    column_count = sum(map(count_columns, codings.values()))
    check_memory_limit((row_count, column_count), "The model matrix", _MEMORY_ADVICE)
    term_matrices = [np.empty((row_count, 0))]
    for term in codings.values():
        term_matrix = np.ones((row_count, 1))
        for coding in term:
            columns = _encode_variable(variables[coding.node.label], coding)
            products = columns[:, :, None] * term_matrix[:, None, :]
            term_matrix = products.reshape(row_count, -1)
        term_matrices.append(term_matrix)
    return np.hstack(term_matrices)


def _encode_variable(variable: Value, coding: VariableCoding) -> Floats:
    if coding.matrix is None:
        return np.asarray(variable)
    row_indices: Integers = np.asarray(variable.cat.codes)
    return coding.matrix[row_indices]


def find_aliased_columns(matrix: Floats, has_intercept: bool) -> ColumnAliasing:
    """Find the columns of `matrix` (n, q) that depend linearly on earlier columns.

    Gram-Schmidt runs on the R factor of the centered, scaled matrix, which has the
    same inner products and at most q rows. A column is aliased if its residual norm
    is at most ``ALIASING_RTOL * norm + ALIASING_ROUNDING_ATOL * sqrt(n)``. R's ``lm``
    does not center first, so it also drops a column with a large offset.
    """
    row_count, column_count = matrix.shape
    origin = matrix.mean(axis=0) if has_intercept else np.zeros(column_count)
    scales = np.abs(matrix).max(axis=0)
    scales[scales == 0] = 1
    sparse = try_factor_sparse_gram(matrix, has_intercept)
    min_pivots = 2 * ALIASING_ROUNDING_ATOL * scales
    if sparse is not None and (sparse.factor.diagonal() > min_pivots).all():
        null_space = np.empty((column_count, 0))
        return ColumnAliasing(np.ones(column_count, dtype=bool), origin, null_space)
    r_factor = np.asarray(np.linalg.qr((matrix - origin) / scales, mode="r"))
    rounding_error = ALIASING_ROUNDING_ATOL * math.sqrt(row_count)
    thresholds = ALIASING_RTOL * np.linalg.norm(r_factor, axis=0) + rounding_error

    is_retained = np.zeros(column_count, dtype=bool)
    basis = np.zeros((column_count, len(r_factor)))  # zero rows for aliased columns
    for index, residual in enumerate(r_factor.T):
        for _ in range(2):  # the second pass removes the rounding error of the first
            residual = residual - basis[:index] @ residual @ basis[:index]
        residual_norm = np.linalg.norm(residual)
        if residual_norm > thresholds[index]:
            is_retained[index] = True
            basis[index] = residual / residual_norm

    # Each null vector is an aliased column minus its regression on the retained ones.
    null_space = np.eye(column_count)[:, ~is_retained]
    if not is_retained.all():
        coordinates = basis[is_retained] @ r_factor
        null_space[is_retained] = -np.linalg.solve(
            coordinates[:, is_retained], coordinates[:, ~is_retained]
        )
    return ColumnAliasing(is_retained, origin, null_space / scales[:, None])
