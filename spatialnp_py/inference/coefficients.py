"""Inference on a regression's coefficients: tables, contrasts and pairwise effects."""

import itertools
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._errors import InsufficientDataError
from .._input.keywords import warn_at_caller
from .._input.options import validate_choice
from .._input.tables import read_numeric_table
from .._numerics.linalg import sum_squares, whiten_rows
from .._numerics.rows import normalize_rows
from .._report import Report
from .._tolerances import ESTIMABLE_CONTRAST_ATOL, REDUNDANT_CONTRAST_TOL
from .._types import Booleans, Floats, ReportSections
from ..linear.sandwich import Sandwich
from ..linear.stratified_sandwich import StratifiedSandwich
from .multiple_comparisons import PVALUE_ADJUSTMENTS, adjust_pvalues
from .regions import validate_confidence_level

if TYPE_CHECKING:
    import pandas as pd

    from .._formula.model_matrix import FittedFormula

Contrasts: TypeAlias = str | Sequence[str] | Mapping[str, float] | ArrayLike

_MAX_COMPARISONS = 20_000


def _format_response_tables(table: "pd.DataFrame") -> dict[str, object]:
    return {
        f"Response {name}": part.droplevel(0).rename_axis(None).map("{:.4g}".format)
        for name, part in table.groupby(level=0, sort=False)
    }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RegressionSummary(Report):
    """What `SpatialRegression.summary` returns.

    Attributes
    ----------
    coefficients : DataFrame
        As from `SpatialRegression.coef_table`.
    terms : DataFrame
        As from `SpatialRegression.anova`.
    title : str
    method : str
        Where the standard errors come from.
    notes : tuple of str
        Such as that other coefficients fit equally well.
    n_samples, residual_df : int
    """

    coefficients: "pd.DataFrame"
    terms: "pd.DataFrame"
    title: str
    method: str
    notes: tuple[str, ...]
    n_samples: int
    residual_df: int

    def to_frame(self) -> "pd.DataFrame":
        """The table of coefficients."""
        return self.coefficients.copy()

    def _build_sections(self) -> ReportSections:
        entries = _format_response_tables(self.coefficients)
        if len(self.terms):
            terms = self.terms.rename_axis(None).copy()
            numeric = terms.select_dtypes("number").columns
            terms[numeric] = terms[numeric].map("{:.4g}".format)
            entries["Score tests, for all responses together"] = terms
        entries["Standard errors from"] = self.method
        if self.notes:
            entries["Note"] = " ".join(self.notes)
        size = f"n = {self.n_samples}, residual df = {self.residual_df}"
        return f"{self.title} ({size})", entries


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ContrastResult(Report):
    """What `SpatialRegression.contrast` returns.

    Attributes
    ----------
    table : DataFrame
        Indexed by response and contrast, with the columns of `coef_table`.
    statistic, pvalue : float
        Wald's T-squared, for all the contrasts and responses together. They are NaN
        if the rows or clusters are too few to estimate the joint covariance.
    df : int
        The number of independent quantities that are tested.
    method : str
    """

    table: "pd.DataFrame"
    statistic: float
    pvalue: float
    df: int
    method: str

    def to_frame(self) -> "pd.DataFrame":
        """The table of estimates."""
        return self.table.copy()

    def _build_sections(self) -> ReportSections:
        test = f"T2 = {self.statistic:.4g}, df = {self.df}, p = {self.pvalue:.3g}"
        if np.isnan(self.pvalue):
            test = "none, as the residuals are too few to show the covariances"
        entries = {"Joint test": test, "Standard errors from": self.method}
        return "Contrasts of the coefficients", _format_response_tables(
            self.table
        ) | entries


def _compute_half_widths(errors: Floats, df: Floats, level: float) -> Floats:
    """Return those of t intervals, which are unbounded without a standard error."""
    half_widths = errors * special.stdtrit(df, (1 + level) / 2)
    return np.where(np.isnan(errors), np.inf, half_widths)


def run_wald_test(
    sandwich: Sandwich | StratifiedSandwich, contrasts: Floats, deviations: Floats
) -> tuple[float, float]:
    """Return T-squared and its p-value for linearly independent `contrasts`.

    `deviations` (q, p) are their estimates minus their null values.
    The reference is Hotelling's distribution in q p dimensions or, for a pooled
    shape, Pillai and Samson's F approximation to the Hotelling-Lawley trace. Both
    values are NaN if the joint covariance cannot be estimated.
    """
    joint = sandwich.compute_joint_covariance(contrasts)
    if joint is None:
        return np.nan, np.nan
    q, p = deviations.shape
    statistic = sum_squares(whiten_rows(deviations.reshape(1, -1), joint.factor))
    if joint.has_pooled_shape:
        rank = min(q, p)
        denominator_df = rank * (joint.df - p - 1) + 2
    else:
        rank = 1
        denominator_df = joint.df - q * p + 1
    f_statistic = statistic / joint.df * denominator_df / (rank * q * p)
    pvalue = special.fdtrc(q * p, denominator_df, f_statistic)
    return float(statistic), float(pvalue)


class CoefficientEstimates(NamedTuple):
    """A regression's coefficients with their sandwich covariance.

    A matrix of q `contrasts` is (q, n_features + 1), and multiplies `values`.
    """

    values: Floats  # (n_features + 1, p): the slopes, then the intercept
    sandwich: Sandwich | StratifiedSandwich
    has_intercept: bool
    predictors: list[str]
    responses: list[str]

    def list_coefficients(self) -> tuple[list[str], Floats]:
        """Return the names in table order, and the contrasts that select them."""
        feature_count = len(self.predictors)
        contrasts = np.roll(np.eye(feature_count + 1), 1, axis=0)
        if self.has_intercept:
            return ["Intercept", *self.predictors], contrasts
        return list(self.predictors), contrasts[1:]

    def format_method(self) -> str:
        """Return the printed description of the covariance estimate."""
        if isinstance(self.sandwich, StratifiedSandwich):
            return f"sandwich covariance of {self.sandwich.cluster_count} clusters"
        if self.sandwich.pooled:
            return "sandwich covariance for equal scatter"
        return "sandwich covariance for unequal scatter"

    def compute_intervals(
        self, contrasts: Floats, level: float
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the estimates, standard errors and t limits, each of shape (q, p)."""
        estimates = contrasts @ self.values
        if not len(contrasts):
            return estimates, estimates, estimates, estimates
        errors, df = self.sandwich.compute_errors_and_df(contrasts)
        half_widths = _compute_half_widths(errors, df, level)
        return estimates, errors, estimates - half_widths, estimates + half_widths

    def tabulate_contrasts(
        self,
        names: Sequence[str],
        contrasts: Floats,
        confidence_level: float,
        null_values: Floats | float = 0.0,
        index_name: str = "predictor",
    ) -> "pd.DataFrame":
        """Return estimates, t tests and intervals, indexed by response and name."""
        import pandas as pd

        level = validate_confidence_level(confidence_level)
        estimates = contrasts @ self.values
        errors, df = self.sandwich.compute_errors_and_df(contrasts)
        with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit
            t = (estimates - null_values) / errors
            # 0 / 0 becomes 0, unless the standard error is NaN.
            t = np.where(estimates == null_values, 0 * errors, t)
        half_widths = _compute_half_widths(errors, df, level)
        columns = {
            "estimate": estimates,
            "standard_error": errors,
            "t": t,
            "pvalue": 2 * special.stdtr(df, -np.abs(t)),
            "lower": estimates - half_widths,
            "upper": estimates + half_widths,
        }
        index = pd.MultiIndex.from_product(
            [self.responses, names], names=["response", index_name]
        )
        return pd.DataFrame(
            {name: column.T.ravel() for name, column in columns.items()}, index=index
        )

    def _find_independent_contrasts(self, contrasts: Floats) -> list[int]:
        """Return the indices of the rows that are independent of the earlier rows."""
        directions = normalize_rows(contrasts @ self.sandwich.loadings)
        indices: list[int] = []
        for index in range(len(contrasts)):
            candidates = directions[[*indices, index]]
            if np.linalg.matrix_rank(candidates, REDUNDANT_CONTRAST_TOL) > len(indices):
                indices.append(index)
        return indices

    def evaluate_contrasts(
        self, specification: Contrasts, confidence_level: float
    ) -> ContrastResult:
        """Implement `SpatialRegression.contrast`."""
        coefficient_names, selectors = self.list_coefficients()
        names, weights, null_values = _read_contrasts(
            specification, coefficient_names, len(self.predictors)
        )
        contrasts = weights @ selectors
        independent = self._find_independent_contrasts(contrasts)
        combinations = np.linalg.lstsq(weights[independent].T, weights.T)[0].T
        implied_values = combinations @ null_values[independent]
        atol = REDUNDANT_CONTRAST_TOL * np.abs(null_values).max()
        if not np.allclose(implied_values, null_values, atol=atol):
            raise ValueError(f"The contrasts {names} contradict each other.")
        deviations = contrasts @ self.values - null_values
        statistic, pvalue = run_wald_test(
            self.sandwich, contrasts[independent], deviations[independent]
        )
        return ContrastResult(
            table=self.tabulate_contrasts(
                names, contrasts, confidence_level, null_values, "contrast"
            ),
            statistic=statistic,
            pvalue=pvalue,
            df=len(independent) * len(self.responses),
            method=self.format_method(),
        )

    def compare_factor_levels(
        self,
        formula: "FittedFormula",
        term: str,
        by: str | Sequence[str] | None,
        control: Hashable | None,
        adjust: str,
        confidence_level: float,
    ) -> "pd.DataFrame":
        """Implement `SpatialRegression.posthoc`."""
        import pandas as pd

        validate_choice("adjust", adjust, PVALUE_ADJUSTMENTS)
        level = validate_confidence_level(confidence_level)
        labels, contrasts, is_estimable = _build_pairwise_contrasts(
            formula, term, by, control
        )
        contrasts = contrasts[is_estimable]
        if adjust != "none":
            level = 1 - (1 - level) / (len(contrasts) * len(self.responses))
        columns = self._build_test_columns(contrasts, adjust)
        columns |= self._build_shift_columns(contrasts, level)
        # A factor may have the name of a result column, such as "shift".
        labels = labels.rename(columns={name: f"{name}_level" for name in columns})
        return labels.join(pd.DataFrame(columns, index=np.flatnonzero(is_estimable)))

    def _build_test_columns(self, contrasts: Floats, adjust: str) -> dict[str, Floats]:
        """Return each contrast's Wald test; warn if some have no p-value."""
        tests = [
            run_wald_test(self.sandwich, row, row @ self.values)
            for row in contrasts[:, None]
        ]
        statistics, pvalues = np.array(tests).T
        adjusted = pvalues.copy()
        is_tested = ~np.isnan(pvalues)
        if is_tested.any():
            adjusted[is_tested] = adjust_pvalues(pvalues[is_tested], adjust)
        if not is_tested.all():
            warn_at_caller(
                f"{np.count_nonzero(~is_tested)} of the {len(contrasts)} comparisons "
                "have no p-value: too few rows or clusters vary to estimate the "
                f"covariance of {len(self.responses)} response(s). Fit fewer "
                "responses, or use posthoc_test."
            )
        return {"statistic": statistics, "pvalue": pvalues, "pvalue_adjusted": adjusted}

    def _build_shift_columns(
        self, contrasts: Floats, level: float
    ) -> dict[str, Floats]:
        """Return each response's estimates of `contrasts`, with t intervals."""
        shifts, _, lower, upper = self.compute_intervals(contrasts, level)
        columns = {}
        for j, response in enumerate(self.responses):
            suffix = f"_{response}" if len(self.responses) > 1 else ""
            columns[f"shift{suffix}"] = shifts[:, j]
            columns[f"lower{suffix}"] = lower[:, j]
            columns[f"upper{suffix}"] = upper[:, j]
        return columns


def _read_contrasts(
    specification: Contrasts, coefficient_names: list[str], feature_count: int
) -> tuple[list[str], Floats, Floats]:
    """Return q names, the weights (q, n_coefficients) and the null values (q, 1)."""
    items = [specification] if isinstance(specification, str) else specification
    if isinstance(items, list | tuple) and {type(item) for item in items} == {str}:
        names = [str(item) for item in items]
        equations = [_parse_contrast(text, coefficient_names) for text in names]
        weights = np.array([row for row, _ in equations])
        null_values = np.array([value for _, value in equations])
    else:
        names, weights = _read_contrast_weights(
            specification, coefficient_names, feature_count
        )
        null_values = np.zeros(len(weights))
    if not (len(weights) and weights.any(axis=1).all() and np.isfinite(weights).all()):
        raise ValueError(
            "Each contrast needs finite weights that are not all zero; got "
            f"{weights.tolist()}."
        )
    return names, weights, null_values[:, None]


def _read_contrast_weights(
    specification: Contrasts, coefficient_names: list[str], feature_count: int
) -> tuple[list[str], Floats]:
    """Return the names and weights of contrasts given by name or by position."""
    import pandas as pd

    table: ArrayLike
    if isinstance(specification, Mapping | pd.Series):
        table = pd.DataFrame([dict(specification)], index=["c0"])
    else:
        table = specification
    names = None
    if isinstance(table, pd.DataFrame):
        names = [str(label) for label in table.index]
        columns = [
            validate_choice("Each coefficient", str(column), tuple(coefficient_names))
            for column in table
        ]
        renamed = table.set_axis(columns, axis=1)
        table = renamed.reindex(columns=coefficient_names).fillna(0)
    weights = read_numeric_table(np.atleast_2d(table), "contrasts").values
    contrast_count, weight_count = weights.shape
    if weight_count not in (len(coefficient_names), feature_count):
        raise ValueError(
            f"A contrast needs one weight each for {coefficient_names}; got "
            f"{weight_count} weights."
        )
    if names is None:
        names = [f"c{index}" for index in range(contrast_count)]
    # An omitted intercept gets a weight of zero.
    return names, np.pad(weights, [(0, 0), (len(coefficient_names) - weight_count, 0)])


def _parse_contrast(text: str, coefficient_names: list[str]) -> tuple[Floats, float]:
    """Return the weights and the right-hand side of a linear equation."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    # Names such as C(g)[T.b]:x contain operators, so replace them with placeholders.
    longest_first = sorted(coefficient_names, key=len, reverse=True)
    name_pattern = "|".join(map(re.escape, longest_first))
    expression = re.sub(
        rf"`?(?<![\w.])({name_pattern})(?![\w.])`?",
        lambda match: f" __{coefficient_names.index(match[1])} ",
        text,
    )
    placeholders = [f"__{index}" for index in range(len(coefficient_names))]
    message = (
        f"The contrast {text!r} must be one linear expression or equation in the "
        f'coefficients {coefficient_names}, such as "2 * {coefficient_names[-1]} = 1".'
    )
    try:
        constraints = LinearConstraints.from_spec(expression, placeholders)
    except (FormulaicError, KeyError, RuntimeError, ValueError, ZeroDivisionError):
        # The parser raises built-in exceptions for invalid text.
        raise ValueError(message) from None
    if len(constraints.constraint_matrix) != 1:
        raise ValueError(message)
    (weights,) = constraints.constraint_matrix
    (null_value,) = constraints.constraint_values
    if null_value and "=" not in expression:  # the estimate would omit the constant
        raise ValueError(f'Move the constant in {text!r} to the right of an "=".')
    return weights, float(null_value)


def _list_level_pairs(
    labels: list[Hashable], control: Hashable | None
) -> list[tuple[int, int]]:
    """Return the index pairs of all `labels`, or of each other label with `control`."""
    if control is None:
        return list(itertools.combinations(range(len(labels)), 2))
    if control not in labels:
        raise ValueError(f"control must be one of {labels}, not {control!r}.")
    control_index = labels.index(control)
    return [(i, control_index) for i in range(len(labels)) if i != control_index]


def _build_pairwise_contrasts(
    formula: "FittedFormula",
    term: str,
    by: str | Sequence[str] | None,
    control: Hashable | None,
) -> tuple["pd.DataFrame", Floats, Booleans]:
    """Return the comparisons' labels and contrasts, and a mask of estimable ones."""
    import pandas as pd

    grid = formula.create_grid()
    compared, fixed = (list(names.values()) for names in grid.resolve_factors(term, by))
    level_count = math.prod(len(grid.get_levels(name)) for name in compared)
    cell_count = level_count * math.prod(len(grid.get_levels(name)) for name in fixed)
    comparisons_per_cell = level_count / 2 if control is None else 1
    if cell_count * comparisons_per_cell > _MAX_COMPARISONS:
        raise ValueError(
            f"term={term!r} has too many pairs to compare; the maximum is "
            f"{_MAX_COMPARISONS:,}. Pass control= to compare with one level."
        )
    cells, rows, alias_residuals = formula.build_reference_grid(
        [*fixed, *compared], grid
    )
    compared_levels = [cell[len(fixed) :] for cell in cells[:level_count]]
    labels: list[Hashable] = [
        levels[0] if len(levels) == 1 else ":".join(map(str, levels))
        for levels in compared_levels
    ]
    pairs = np.array(_list_level_pairs(labels, control))
    offsets = np.arange(0, len(cells), level_count)[:, None, None]
    first, second = (offsets + pairs).reshape(-1, 2).T
    table = pd.DataFrame(
        [
            (*cells[i][: len(fixed)], labels[i % level_count], labels[j % level_count])
            for i, j in zip(first, second, strict=True)
        ],
        columns=[*fixed, "group1", "group2"],
    )
    contrasts = np.pad(rows[first] - rows[second], [(0, 0), (0, 1)])  # no intercept
    violations = np.abs(alias_residuals[first] - alias_residuals[second])
    is_estimable = (violations < ESTIMABLE_CONTRAST_ATOL).all(axis=1)
    is_estimable &= contrasts.any(axis=1)
    if not is_estimable.any():
        raise InsufficientDataError(
            f"Empty cells leave no effect of {term!r} to estimate. Compare its levels "
            "within those of another factor, with by=."
        )
    return table, contrasts, is_estimable
