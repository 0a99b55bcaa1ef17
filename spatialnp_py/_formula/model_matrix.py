"""Build the response and model matrices of a formula, as R's ``lm`` does."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._errors import InsufficientDataError
from .._input.data_checks import (
    check_label_spellings,
    warn_if_identifier_column,
    warn_if_totals_row,
)
from .._input.factors import factorize_column
from .._input.group_labels import find_column, parse_column_names, read_labels
from .._input.keywords import warn_at_caller
from .._input.options import validate_choice
from .._input.sample import Groups, Sample
from .._input.tables import (
    InputPolicy,
    align_rows,
    attach_weights,
    find_complete_rows,
    validate_nan_policy,
)
from .._tolerances import PREDICTION_ESTIMABILITY_ATOL
from .._types import AxisLabels, Booleans, Floats, Integers
from .coding import (
    ColumnAliasing,
    VariableCoding,
    build_column_names,
    build_model_matrix,
    build_term_codings,
    count_columns,
    find_aliased_columns,
)
from .evaluator import FormulaEvaluator, Predictor, TransformState
from .parser import Node, parse_formula
from .r_functions import (
    MAX_LEVELS_IN_MESSAGE,
    Value,
    Variable,
    build_factor,
    convert_to_float,
    is_factor,
    is_numeric,
)
from .reference_grid import ReferenceGrid, TrainingData
from .responses import evaluate_responses, list_response_columns, read_given_responses
from .row_dependence import depends_on_other_rows
from .terms import ExpandedTerms, expand_terms

_NUMBER_PATTERN = re.compile(r"\s*[-+]?[\d.,]*\d\s*")


class TermColumns(NamedTuple):
    """Indices into the model matrix, which has no intercept or aliased column."""

    columns: list[int]  # of the term
    containing: list[int]  # of the higher-order interactions that contain the term


class FittedFormula(NamedTuple):
    """A formula, fitted to training data."""

    left_side: Node
    has_intercept: bool
    codings: dict[str, list[VariableCoding]]  # by term, without the intercept
    training: TrainingData
    aliasing: ColumnAliasing
    used_context: dict[str, Value]  # the entries that evaluate the formula again

    @property
    def aliased_columns(self) -> list[str]:
        """The columns dropped as linear combinations of earlier columns."""
        return list(build_column_names(self.codings)[~self.aliasing.is_retained])

    def get_term_variables(self, term: str) -> list[str]:
        """Return the labels of the factors and covariates in `term`."""
        return [coding.node.label for coding in self.codings[term]]

    def get_term_columns(self) -> dict[str, TermColumns]:
        """Return the column indices of each term that has a non-aliased column."""
        column_counts = list(map(count_columns, self.codings.values()))
        term_of_column = np.repeat(np.arange(len(column_counts)), column_counts)
        term_of_column = term_of_column[self.aliasing.is_retained]
        variable_sets = [set(self.get_term_variables(term)) for term in self.codings]
        columns_by_term = {}
        for term_index, term in enumerate(self.codings):
            columns = np.flatnonzero(term_of_column == term_index).tolist()
            if not columns:
                continue
            containing = [
                column
                for column, other_index in enumerate(term_of_column)
                if variable_sets[term_index] < variable_sets[other_index]
            ]
            columns_by_term[term] = TermColumns(columns, containing)
        return columns_by_term

    def resolve_term_name(self, text: object) -> str:
        """Return the term that `text` names, ignoring spaces and variable order."""
        terms = tuple(self.get_term_columns())
        requested = _normalize_term_name(text)
        matches = [term for term in terms if _normalize_term_name(term) == requested]
        if len(matches) == 1:
            return matches[0]
        return validate_choice("Each term", text, terms)

    def build_predictors(self, data: object, nan_policy: str | InputPolicy) -> Sample:
        """Return the model matrix of new data. Incomplete rows, if allowed, are NaN."""
        policy = validate_nan_policy(nan_policy)
        evaluator = self._build_evaluator(data, policy)
        variables = {
            label: _evaluate_on_new_data(predictor, evaluator)
            for label, predictor in self.training.predictors.items()
        }
        model_frame = _build_model_frame(variables.items(), evaluator.index)
        is_complete = find_complete_rows(
            model_frame, policy, require_complete_row=False
        )
        matrix = build_model_matrix(self.codings, variables, evaluator.count_rows())
        if is_complete is not None:
            matrix[~is_complete] = np.nan
        if not policy.by_position:
            self._warn_if_not_estimable(matrix)
        is_retained = self.aliasing.is_retained
        column_names = build_column_names(self.codings)[is_retained]
        return Sample(matrix[:, is_retained], "X", column_names, evaluator.index)

    def build_responses(self, data: object, policy: InputPolicy) -> Sample:
        """Evaluate the left-hand side on new data, without dropping rows."""
        return evaluate_responses(self.left_side, self._build_evaluator(data, policy))

    def _build_evaluator(self, data: object, policy: InputPolicy) -> FormulaEvaluator:
        transform_state = self.training.transform_state.copy()
        evaluator = FormulaEvaluator(data, {}, transform_state, policy.by_position)
        evaluator.hide_unfitted_columns()
        return evaluator

    def create_grid(self, at: Mapping[str, object] | None = None) -> ReferenceGrid:
        """Return the reference grid, with the values of the columns named in `at`."""
        return ReferenceGrid(self.training, self.codings, at or {})

    def build_reference_grid(
        self, factors: Sequence[str], grid: ReferenceGrid | None = None
    ) -> tuple[list[tuple[Value, ...]], Floats, Floats]:
        """Return the cells of `factors` and the rows that give their marginal means.

        Returns
        -------
        cells : list of tuple
            The combinations of levels; the last factor varies fastest.
        rows : ndarray of shape (n_cells, n_retained_columns)
        aliasing_residuals : ndarray of shape (n_cells, n_aliased_columns + 1)
            A contrast of the cells is estimable if that contrast of these is zero.
            The last column is NaN for a cell that has no row, and otherwise zero.
        """
        grid = grid or self.create_grid()
        matrix = grid.average_model_matrix(factors)
        cells = list(itertools.product(*map(grid.get_levels, factors)))
        is_defined = np.isfinite(matrix).all(axis=1)
        matrix[~is_defined] = 0
        residuals = np.column_stack(
            [self.aliasing.compute_residuals(matrix), np.where(is_defined, 0, np.nan)]
        )
        return cells, matrix[:, self.aliasing.is_retained], residuals

    def _warn_if_not_estimable(self, matrix: Floats) -> None:
        residuals = self.aliasing.compute_residuals(matrix)
        if (np.abs(residuals) > PREDICTION_ESTIMABILITY_ATOL).any():
            warn_at_caller(
                "Some predictions are not estimable from the fitted data, such as "
                "those in an empty cell. They assume that the coefficient of "
                f"{self.aliased_columns[0]} is zero."
            )


class FormulaData(NamedTuple):
    """The complete rows of a regression. `x` has no intercept or aliased column."""

    x: Sample
    y: Sample
    clusters: Groups | None
    formula: FittedFormula
    is_complete: Booleans  # for each row that `subset` selects, whether it was kept


def evaluate_formula(
    formula: object,
    data: object,
    nan_policy: str | InputPolicy,
    context: Mapping[str, Value] | None = None,
    clusters: object = None,
    subset: Callable[[int], Integers] | None = None,
    *,
    sample_weight: object = None,
    responses: Sample | None = None,
) -> FormulaData:
    """Evaluate `formula` on all rows of `data`, select rows, and code the terms.

    As in R, transforms such as ``scale(x)`` see every row, and factors keep only the
    levels of the selected rows. `subset` maps the row count to the indices of the rows
    to select; incomplete ones among them are handled by `nan_policy`. `clusters` and
    `sample_weight` may name columns. `responses`, if given, are the values of the
    left-hand side, by position.
    """
    if not isinstance(formula, str) or not re.match(r"\s*[^~\s].*~", formula, re.S):
        raise ValueError(
            f'formula must look like "cbind(y1, y2) ~ x + factor(g)"; got {formula!r}.'
        )
    policy = validate_nan_policy(nan_policy)
    transform_state = TransformState(constants={}, states={})
    evaluator = FormulaEvaluator(
        data, context or {}, transform_state, policy.by_position
    )
    clusters, cluster_columns = _select_named_columns(clusters, evaluator)
    sample_weight, weight_columns = _select_named_columns(sample_weight, evaluator)

    left_side, right_side = parse_formula(formula)
    if responses is None:
        y = evaluate_responses(left_side, evaluator)
    else:
        y = read_given_responses(responses, left_side, evaluator)
    excluded_columns = {
        *evaluator.used_columns,
        *list_response_columns(left_side, evaluator),
        *cluster_columns,
        *weight_columns,
    }
    dot_columns = [
        name for name in evaluator.variable_names if name not in excluded_columns
    ]
    expansion = expand_terms(right_side, dot_columns)
    predictors = _evaluate_predictors(expansion, evaluator)

    y = y._replace(index=evaluator.index)
    y = attach_weights(y, sample_weight, policy, "sample_weight")
    cluster_labels = None
    if clusters is not None:
        cluster_labels = align_rows(read_labels(clusters, "clusters"), y, policy)
    if y.index is None:  # keep the original row numbers when rows are dropped
        y = y._replace(index=pd.RangeIndex(y.n))

    rows = np.arange(y.n) if subset is None else subset(y.n)
    is_complete = _find_usable_rows(rows, y, predictors, cluster_labels, policy)
    rows = rows[is_complete]
    y = y.take_rows(rows)
    if cluster_labels is not None:
        cluster_labels = cluster_labels.take_rows(rows)
    variables = {
        label: _select_variable_rows(predictor.values, rows)
        for label, predictor in predictors.items()
    }

    if not policy.by_position:
        _check_factors(variables, y.total_weight)
        if expansion.has_dot:
            _check_dot_columns(variables, dot_columns)
        warn_if_totals_row(y._replace(name="data"))
        if cluster_labels is not None:
            check_label_spellings(cluster_labels)
    codings = build_term_codings(expansion, variables, transform_state)
    codings.pop(left_side.label, None)  # R drops a response repeated on the right
    matrix = build_model_matrix(codings, variables, y.n)
    used_predictors = {
        label: predictors[label]._replace(values=variables[label])
        for label in _list_variable_labels(codings)
    }
    training_columns = {
        name: evaluator.columns[name].iloc[rows]
        for predictor in used_predictors.values()
        for name in predictor.column_names
    }
    fitted = FittedFormula(
        left_side,
        expansion.has_intercept,
        codings,
        TrainingData(used_predictors, training_columns, y.weights, transform_state),
        find_aliased_columns(matrix, expansion.has_intercept),
        evaluator.used_context,
    )
    if not policy.by_position:
        _warn_if_term_is_aliased(fitted)
    x = y._replace(values=matrix, name="X", columns=build_column_names(fitted.codings))
    x = x.select_columns(fitted.aliasing.is_retained)
    return FormulaData(x, y, cluster_labels, fitted, is_complete)


# Variables and rows


def _select_named_columns(
    argument: object, evaluator: FormulaEvaluator
) -> tuple[object, list[str]]:
    """Return the columns that `argument` names, or else itself, and those names."""
    names = parse_column_names(argument, evaluator.data)
    if not names:
        return argument, names
    return {name: find_column(evaluator.data, name, "data") for name in names}, names


def _evaluate_predictors(
    expansion: ExpandedTerms, evaluator: FormulaEvaluator
) -> dict[str, Predictor]:
    """Evaluate each variable to a categorical Series or a float DataFrame."""
    if evaluator.by_position:
        # R also drops the rows that lack a variable which the formula subtracts.
        nodes = expansion.variables
        ordered = False  # MNM ignores the order of levels
    else:
        used_indices = sorted(set(itertools.chain(*expansion.terms)))
        nodes = [expansion.variables[index] for index in used_indices]
        ordered = None
    predictors: dict[str, Predictor] = {}
    for node in nodes:
        predictor = evaluator.evaluate_predictor(node)
        is_rowwise = not depends_on_other_rows(predictor, evaluator)
        values = predictor.values
        if isinstance(values, pd.DataFrame) or is_numeric(values):
            values = pd.DataFrame(convert_to_float(values))
        else:
            if values.dtype.kind in "OMm" and not is_factor(values):
                _check_implicit_factor(values, node, evaluator.by_position)
            values = build_factor(values, ordered=ordered, _state={})
        predictors[node.label] = predictor._replace(
            values=values, is_rowwise=is_rowwise
        )
    return predictors


def _evaluate_on_new_data(fitted: Predictor, evaluator: FormulaEvaluator) -> Variable:
    """Evaluate a fitted predictor, with its fitted levels or number of columns."""
    label = fitted.node.label
    predictor = evaluator.evaluate_predictor(fitted.node) if fitted.is_rowwise else None
    if predictor is None or depends_on_other_rows(predictor, evaluator):
        raise ValueError(
            f"Cannot predict: the value of {label} in one row depends on the other "
            "rows. Compute it as a column of data, and fit that column."
        )
    if not is_factor(fitted.values):
        table = pd.DataFrame(convert_to_float(predictor.values))
        expected_count = fitted.values.shape[1]
        if table.shape[1] != expected_count:
            raise ValueError(
                f"{label} must have {expected_count} column(s); got {table.shape[1]}."
            )
        return table
    fitted_levels = fitted.values.cat.categories.tolist()
    factor = build_factor(predictor.values, _state={"levels": fitted_levels})
    unseen_levels = factor.cat.categories[len(fitted_levels) :].tolist()
    if unseen_levels:
        raise ValueError(
            f"{label} has the level {unseen_levels[0]!r} in data, but the fitted "
            f"levels are {fitted_levels[:MAX_LEVELS_IN_MESSAGE]}."
        )
    return factor


def _check_implicit_factor(
    column: "pd.Series[Value]", node: Node, by_position: bool
) -> None:
    """Raise TypeError for times, or for text whose labels are mostly numbers.

    Each distinct value would otherwise become a level of a factor.
    """
    is_text = column.dtype.kind == "O"
    if is_text:
        if by_position or node.kind != "name":
            return
        labels = column.dropna().unique()
        number_count = sum(bool(_NUMBER_PATTERN.fullmatch(str(x))) for x in labels)
        if 2 * number_count <= len(labels):
            return
    try:
        convert_to_float(column)  # its error message says how to convert the column
    except TypeError as error:
        raise TypeError(f"{error} For a factor, write C({node.text}).") from None


def _build_model_frame(
    variables: Iterable[tuple[Hashable, Variable]], index: "AxisLabels | None"
) -> list[Sample]:
    """Join (name, variable) pairs into one Sample, for checks of the data.

    A factor is 0 where observed and NaN where missing. The list holds that Sample, or
    is empty if there are no variables.
    """
    names = []
    matrices = []
    for name, variable in variables:
        if is_factor(variable):
            values = np.where(variable.isna(), np.nan, 0)
        else:
            values = np.asarray(variable)
        matrix = np.column_stack([values])
        matrices.append(matrix)
        names += [name] * matrix.shape[1]
    if not names:
        return []
    return [Sample(np.hstack(matrices), "data", pd.Index(names), index)]


def _find_usable_rows(
    rows: Integers,
    y: Sample,
    predictors: dict[str, Predictor],
    cluster_labels: Groups | None,
    policy: InputPolicy,
) -> Booleans:
    """Return which of `rows` are complete and have weight, or raise by `policy`."""
    assert y.columns is not None
    variables = list(zip(y.columns, y.values.T, strict=True))
    variables += [(label, predictor.values) for label, predictor in predictors.items()]
    (model_frame,) = _build_model_frame(variables, y.index)
    tables: list[Sample | Groups] = [
        model_frame._replace(weights=y.weights).take_rows(rows)
    ]
    if cluster_labels is not None:
        tables.append(cluster_labels.take_rows(rows))
    is_complete = find_complete_rows(tables, policy)
    return np.ones(len(rows), dtype=bool) if is_complete is None else is_complete


def _select_variable_rows(variable: Variable, rows: Integers) -> Variable:
    selected = variable.iloc[rows]
    if is_factor(selected):
        return selected.cat.remove_unused_categories()
    return selected


def _check_factors(variables: dict[str, Variable], row_count: float) -> None:
    """Raise ValueError for misspelled levels, or for a factor that identifies rows."""
    for label, variable in variables.items():
        if not is_factor(variable):
            continue
        codes, levels = factorize_column(variable, label)
        groups = Groups(codes, levels, f"The factor {label!r}")
        check_label_spellings(groups)
        if row_count > 2 and len(levels) == row_count:
            raise InsufficientDataError(
                f"{groups.name} has a different level in every row. Remove it, "
                f'as in "~ . - {label}".'
            )


def _check_dot_columns(
    variables: dict[str, Variable], dot_columns: Sequence[Hashable]
) -> None:
    """Warn if ``.`` includes a numeric column that appears to be an identifier."""
    numeric_variables = [
        (name, variables[name])
        for name in map(str, dot_columns)
        if name in variables and not is_factor(variables[name])
    ]
    for table in _build_model_frame(numeric_variables, index=None):
        warn_if_identifier_column(table)


# Terms and their columns


def _list_variable_labels(codings: dict[str, list[VariableCoding]]) -> list[str]:
    labels = (coding.node.label for coding in itertools.chain(*codings.values()))
    return list(dict.fromkeys(labels))


def _warn_if_term_is_aliased(fitted: FittedFormula) -> None:
    if fitted.aliasing.is_retained.all():
        return
    retained_terms = fitted.get_term_columns()
    aliased_terms = [term for term in fitted.codings if term not in retained_terms]
    if aliased_terms:
        warn_at_caller(
            f"The term {aliased_terms[0]!r} is left out: it is constant, or collinear "
            "with the terms before it."
        )


def _normalize_term_name(name: object) -> list[str]:
    """Return a term's sorted variables, without whitespace or quoting differences."""
    text = re.sub(r"[\s`]", "", str(name)).replace("'", '"')
    return sorted(text.split(":"))
