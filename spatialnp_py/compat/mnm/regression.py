"""Regression by scores, with its tests of nested models."""

import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from ..._errors import RankDeficientError
from ..._input.keywords import suggest_keywords, warn_at_caller
from ..._input.options import validate_bool, validate_choice, validate_float
from ..._input.sample import Sample
from ..._input.size_checks import check_memory_limit
from ..._input.tables import read_sample
from ..._numerics.linalg import (
    center_columns,
    compute_gram_factor,
    sum_squares,
    whiten_rows,
)
from ..._numerics.medians import compute_median_nonzero_norm
from ..._numerics.rows import compute_row_norms
from ..._tolerances import MNM_ZERO_RESIDUAL_RTOL, R_DEFAULT_EPS
from ..._types import Floats, Integers
from ...estimates.covariance import normalize_scatter
from ...inference.pvalues.values import compute_chi_squared_pvalues
from ...inference.regression_terms import (
    build_regression_hypothesis,
    check_nested_models,
)
from ...linear.hypothesis import Hypothesis
from ...linear.influence import HALL_SHEATHER_CONSTANT
from ...linear.regression import (
    RegressionFit,
    RegressionOptions,
    build_design_matrix,
    fit_regression,
)
from ...linear.standardization import Standardization, build_scored_sample
from ..arguments import (
    NaAction,
    RIndex,
    match_arg,
    resolve_r_indices,
    validate_na_action,
)
from ..printing import (
    Printout,
    format_matrix,
    format_number,
    format_numbers,
    format_pvalue,
)
from ..results import RArray
from .common import (
    build_regression_solver_options,
    format_cells,
    format_column_names,
    invert_mean_sign_jacobian,
    match_score_and_stand,
)
from .plots import pairs2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..._formula.model_matrix import FittedFormula

_INTERCEPT = "(Intercept)"
# Below this effective dimension, outer scores are nearly those of one response.
_MIN_EFFECTIVE_DIMENSION = 1.5
_MIN_WALD_ROWS_PER_COEFFICIENT = 100  # for sign scores


def _build_nested_hypothesis(
    restricted: RegressionFit, full: RegressionFit
) -> Hypothesis:
    design = build_design_matrix(full.basis.columns, full.options.intercept)
    return build_regression_hypothesis(restricted, full.x, design, None)


def _compute_score_statistic(restricted: RegressionFit, full: RegressionFit) -> float:
    """Return the score statistic of the terms that `full` adds to `restricted`."""
    if not restricted.residuals.any():
        return 0.0
    scores = restricted.solution.scores
    if restricted.options.intercept:
        scores = center_columns(scores)
    scored = build_scored_sample(
        full.options.score, scores, full.y, Standardization("outer")
    )
    return float(
        _build_nested_hypothesis(restricted, full).compute_statistic(scored).item()
    )


def _compute_wald_statistic(
    restricted: RegressionFit, full: RegressionFit, influence: Floats
) -> float:
    """Return ``trace(E C^-1 E')``, the Wald statistic of the terms that `full` adds.

    E (q, p) holds the fitted values in an orthonormal basis of the tested columns, and
    C is the cross-product of `influence` (n, p).
    """
    n = full.y.n
    min_row_count = _MIN_WALD_ROWS_PER_COEFFICIENT * (n - full.residual_df)
    if full.options.score == "sign" and n < min_row_count:
        warn_at_caller(
            f'With {n} rows the Wald test rejects too often. Prefer test="Score".'
        )
    tested = _build_nested_hypothesis(restricted, full).tested
    effects = tested.T @ (full.x.values @ full.slopes + full.intercept)
    return float(
        sum_squares(whiten_rows(effects, compute_gram_factor(influence, full.y)))
    )


def _compute_residual_influence(fit: RegressionFit) -> Floats:
    """Return rows (n, p) whose cross-product is the sandwich ``A^-1 B A^-1``.

    B is the mean cross-product of the scores. A is the mean sign Jacobian of the
    residuals e, or for ranks of their differences, and has terms of order 1 / |e|.
    """
    n, p = fit.residuals.shape
    score = fit.options.score
    if score == "identity" or not fit.residuals.any():
        return np.asarray(fit.residuals / n**0.5)
    scores = fit.solution.scores
    residuals = fit.whiten(fit.residuals)
    scale = float(np.median(compute_row_norms(residuals)))
    if scale == 0:
        scale = compute_median_nonzero_norm(residuals)
    residuals = residuals / scale

    bandwidth = 0.0
    df = n
    if _needs_smoothing(residuals, scores, score):
        df = max(fit.residual_df, 1)
        mean_leverage = 1 - fit.residual_df / n
        if score == "sign":
            bandwidth = HALL_SHEATHER_CONSTANT * mean_leverage ** (1 / 3)
        else:
            bandwidth = mean_leverage**0.5
    influence = scores @ invert_mean_sign_jacobian(
        residuals, pairwise=score == "rank", bandwidth=bandwidth
    )
    unwhitening = np.linalg.inv(fit.whiten(np.eye(p)))
    return np.asarray(influence @ unwhitening * (scale / df**0.5))


def _needs_smoothing(residuals: Floats, scores: Floats, score: str) -> bool:
    """Return whether the smallest |e| would dominate the mean sign Jacobian.

    A heuristic for the cases in which R's standard errors collapse: some e is zero,
    or the `scores` (n, p) lie near a line. `residuals` (n, p) have median norm 1.
    """
    if score == "sign":
        min_norm = compute_row_norms(residuals).min()
    else:
        neighbor_distances, _ = KDTree(residuals).query(residuals, 2)
        min_norm = neighbor_distances[:, 1].min()
    effective_dimension = sum_squares(scores) ** 2 / sum_squares(scores.T @ scores)
    return bool(
        min_norm < MNM_ZERO_RESIDUAL_RTOL
        or effective_dimension < _MIN_EFFECTIVE_DIMENSION
    )


class CallableRArray(RArray):
    """An array that serves as both R's ``fit$vcov`` and, called, ``vcov(fit)``."""

    def __call__(self) -> Floats:
        return np.asarray(self)


class ResidualArray(CallableRArray):
    """R's ``fit$residuals`` and, called, ``residuals(fit)``, which can be padded."""

    def __call__(self) -> Floats:
        return _restore_excluded_rows(self, self.attributes["is_complete"])


def _restore_excluded_rows(
    rows: Floats, is_complete: NDArray[np.bool_] | None
) -> Floats:
    """Insert a row of NaN for each False in `is_complete`, as ``na.exclude`` does."""
    if is_complete is None:
        return np.asarray(rows)
    padded = np.full((len(is_complete), rows.shape[1]), np.nan)
    padded[is_complete] = rows
    return padded


def _format_test_line(test: "AnovaMvL1lm | MvL1lm") -> str:
    statistic = format_number(round(test.statistic, 4))
    pvalue = format_pvalue(test.p_value)
    return f"Q.2 = {statistic} with {test.parameter} df, p.value {pvalue}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AnovaMvL1lm:
    """R's ``anovamvl1lm``. `models` holds the calls, the full model's first."""

    models: list[str]
    method: str
    statistic: float
    parameter: int
    p_value: float

    def __str__(self) -> str:
        labels = ["Full model:      ", "Restricted model:"]
        if len(self.models) == 1:
            labels = ["Model:"]
        models = "\n".join(map("{} {}".format, labels, self.models))
        return (
            f"\nComparisons between multivariate linear models\n\n{models}\n\n"
            f"{self.method}\n{_format_test_line(self)}\n"
        )

    __repr__ = __str__


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MvL1lm:
    """R's ``mvl1lm``. The test is that all coefficients are zero.

    `coefficients` has a row for each predictor and a column for each response, named
    in its attribute "dimnames". For ranks the intercept is stored in `intercept`.
    A field that is absent from R's list is None.
    """

    coefficients: RArray
    residuals: ResidualArray
    fitted_values: Floats
    vcov: CallableRArray
    statistic: float
    parameter: int
    p_value: float
    method: str
    scores: str
    stand: str
    S_mat: Floats | None
    IntC: bool | None
    intercept: Floats | None
    call: str
    x: Floats | None
    y: Floats | None
    _fit: RegressionFit
    _formula: "FittedFormula"
    _influence: Floats

    def coef(self) -> RArray:
        return self.coefficients

    def fitted(self) -> Floats:
        is_complete = self.residuals.attributes["is_complete"]
        return _restore_excluded_rows(self.fitted_values, is_complete)

    def predict(
        self,
        newdata: object = None,
        na_action: Literal["pass"] | NaAction = "pass",
    ) -> Floats:
        """Predict from a table of the formula's variables; NaN for incomplete rows."""
        if newdata is None:
            return self.fitted_values
        validate_choice("na_action", na_action, ("pass", "omit", "exclude", "fail"))
        policy = validate_na_action("omit" if na_action == "pass" else na_action)
        rows = self._formula.build_predictors(newdata, policy).values
        if na_action in ("omit", "exclude"):
            rows = rows[~np.isnan(rows).any(axis=1)]
        predicted: Floats = rows @ self._fit.slopes
        if self._formula.has_intercept:
            predicted += self._fit.intercept
        return predicted

    def anova(
        self, object2: "MvL1lm | None" = None, test: str = "Score"
    ) -> AnovaMvL1lm:
        """A "Score" or "Wald" test that the nested model `object2` is adequate.

        Without `object2` it is the score test that all coefficients are zero.
        """
        test = match_arg(test, ("Score", "Wald"), "test")
        models = [self.call]
        if object2 is None:
            statistic = self.statistic
            df = self.parameter
            method = "Score type test that all coefficients are 0:"
        else:
            if not isinstance(object2, MvL1lm):
                raise TypeError(
                    "object2 must be a smaller model from mv_l1lm; "
                    f"got {type(object2).__name__}."
                )
            fit = self._fit
            restricted = object2._fit
            check_nested_models(restricted, fit)
            models.append(object2.call)
            df = (restricted.residual_df - fit.residual_df) * fit.y.p
            if test == "Score":
                statistic = _compute_score_statistic(restricted, fit)
            else:
                statistic = _compute_wald_statistic(restricted, fit, self._influence)
            method = (
                f"{test} type test that coefficients not in the restricted model are 0:"
            )
        return AnovaMvL1lm(
            models=models,
            method=method,
            statistic=statistic,
            parameter=df,
            p_value=compute_chi_squared_pvalues(statistic, df).values.item(),
        )

    def format(self, digits: int = 3) -> Printout:
        """What R's ``print`` shows, with `digits` significant digits."""
        cells = format_numbers(self.coefficients, digits)
        terms, responses = self.coefficients.attributes["dimnames"]
        table = format_cells(cells, terms, responses, spacing=2)
        return Printout(f"\nCall:\n{self.call}\n\nCoefficients:\n{table}\n")

    def __str__(self) -> str:
        return self.format()

    __repr__ = __str__

    def summary(self, digits: int = 3) -> Printout:
        """The test, and each response's coefficients with their standard errors."""
        terms, responses = self.coefficients.attributes["dimnames"]
        parts = [f"\n{self.method}", f"Call:\n{self.call}"]
        if self.intercept is not None:
            parts.append(
                f"{self.stand.capitalize()} HL-estimator for the residuals "
                "(intercept):\n"
                + format_matrix(self.intercept, [_INTERCEPT], responses, digits)
            )
        test = _format_test_line(self)
        parts += [f"Testing that all coefficients = 0:\n{test}", "Results by response:"]
        standard_errors = np.sqrt(self.vcov.diagonal()).reshape(len(responses), -1)
        for name, *columns in zip(
            responses, self.coefficients.T, standard_errors, strict=True
        ):
            headers = ["Estimate", "Std. Error"]
            table = format_matrix(np.transpose(columns), terms, headers, digits)
            parts.append(f"Response {name} :\n{table}")
        return Printout("\n\n".join([*parts, "\n"]))

    def plot(
        self, captation: str = "Residuals vs fitted", **graphical: Any
    ) -> "Figure":
        """Plot each response's residuals against each one's fitted values."""
        from ...plot.drawing import escape_mathtext

        _, responses = self.coefficients.attributes["dimnames"]

        def label_columns(prefix: str, table: Floats) -> dict[str, Floats]:
            columns = zip(responses, table.T, strict=True)
            return {f"{prefix} {name}": column for name, column in columns}

        fitted = label_columns("fitted", self.fitted_values)
        residuals = label_columns("residual", self.residuals)
        figure = pairs2(fitted, residuals, **graphical)
        figure.suptitle(escape_mathtext(captation))
        return figure


def _format_r_term_names(sample: Sample) -> list[str]:
    """Convert column names such as ``g[T.b]:x`` to R's ``gb:x``."""
    names = (name.replace("[T.True]", "TRUE") for name in format_column_names(sample))
    return [re.sub(r"\[(?:T\.)?(.*?)\](?=:|$)", r"\1", name) for name in names]


def _check_model(
    x: Sample, y: Sample, model: "FittedFormula", uses_ranks: bool
) -> None:
    if y.p < 2:
        raise ValueError(
            'mv_l1lm needs two or more responses, as in "cbind(y1, y2) ~ x". '
            "spatialnp_py.SpatialRegression also takes one."
        )
    if model.aliased_columns:
        raise RankDeficientError(
            f"The predictor {model.aliased_columns[0]!r} is constant, or collinear "
            "with those before it. Drop it."
        )
    if not x.p and (uses_ranks or not model.has_intercept):
        raise ValueError(
            "The model has no coefficient: with rank scores the intercept does not "
            "count as one. For a location use mv_1sample_est."
        )


def _format_r_call(
    formula: str, scores: str, stand: str, data: object, subset: RIndex
) -> str:
    """Reconstruct R's ``call`` field from the arguments that are not defaults."""
    arguments = [f"formula = {formula.strip()}"]
    if scores != "identity":
        arguments.append(f'scores = "{scores}"')
    if stand != "outer":
        arguments.append(f'stand = "{stand}"')
    if data is not None:
        arguments.append("data = data")
    if subset is not None:
        arguments.append("subset = subset")
    return f"mv.l1lm({', '.join(arguments)})"


def _build_coefficient_table(fit: RegressionFit, include_intercept: bool) -> RArray:
    """Return the coefficients (terms, responses), with R's "dimnames"."""
    coefficients = np.vstack([fit.intercept, fit.slopes])
    terms = [_INTERCEPT, *_format_r_term_names(fit.x)]
    if not include_intercept:
        coefficients = coefficients[1:]
        terms = terms[1:]
    responses = format_column_names(fit.y)
    if all(name.endswith(f"[{j}]") for j, name in enumerate(responses, 1)):
        responses = [f"Y{j + 1}" for j in range(fit.y.p)]  # an unnamed matrix
    return RArray.from_array(coefficients, dimnames=(terms, responses))


def _compute_coefficient_covariance(influence: Floats, design: Floats) -> Floats:
    """Return ``kron(influence' influence, (design' design)^-1)``.

    `influence` is (n, p), `design` is (n, q), and the result is (p q, p q).
    """
    inverse_r = np.linalg.inv(np.linalg.qr(design, mode="r"))
    return np.asarray(np.kron(influence.T @ influence, inverse_r @ inverse_r.T))


def _compute_residual_shape(fit: RegressionFit) -> Floats | None:
    """Return R's ``S.mat``: the shape (p, p) of an inner fit, with trace p."""
    if fit.options.standardization != "inner" or fit.options.score == "identity":
        return None
    unwhitening = np.linalg.inv(fit.whiten(np.eye(fit.y.p)))
    scatter = read_sample(unwhitening.T @ unwhitening, name="S.mat")
    return normalize_scatter(scatter, "trace")


def _get_caller_namespace() -> Mapping[str, object]:
    frame = sys._getframe(3)  # skip this function, mv_l1lm and its wrapper
    return ChainMap(frame.f_locals, frame.f_globals)


@suggest_keywords
def mv_l1lm(
    formula: str,
    scores: str = "identity",
    stand: str = "outer",
    maxiter: int = 1000,
    eps: float = R_DEFAULT_EPS,
    eps_S: float = R_DEFAULT_EPS,
    x: bool = True,
    y: bool = True,
    data: object = None,
    subset: ArrayLike | None = None,
    na_action: NaAction = "omit",
) -> MvL1lm:
    """Regress several responses by "identity", "sign" or "rank" scores.

    `formula` is R's, as in ``"cbind(y1, y2) ~ x + g"``, and is evaluated as code. Its
    variables come from `data`, a table or a dict that may hold matrices, or else from
    the caller's. `subset` is a mask, or rows counted from 1. Zero residuals are solved
    exactly, so `eps_S` has no effect. With ``na_action="exclude"``, ``residuals()`` and
    ``fitted()`` have NaN for each incomplete row.
    """
    from ..._formula.model_matrix import evaluate_formula

    call = _format_r_call(str(formula), scores, stand, data, subset)
    score, stand = match_score_and_stand(scores, stand, "scores")
    validate_float("eps_S", eps_S, 0)

    def select_rows(row_count: int) -> Integers:
        return resolve_r_indices(subset, row_count, "subset")

    formula_data = evaluate_formula(
        formula,
        data,
        validate_na_action(na_action),
        _get_caller_namespace(),
        subset=None if subset is None else select_rows,
    )
    predictors = formula_data.x
    responses = formula_data.y
    model = formula_data.formula
    uses_ranks = score == "rank"
    has_intercept = model.has_intercept
    _check_model(predictors, responses, model, uses_ranks)
    coefficient_count = (predictors.p + has_intercept) * responses.p
    check_memory_limit(
        (coefficient_count, coefficient_count), "vcov", "Use fewer terms or responses."
    )
    # Ranks are shift invariant, so R's slopes are the same with or without intercept.
    solver_options = build_regression_solver_options(eps, maxiter)
    options = RegressionOptions(
        score, stand, has_intercept or uses_ranks, solver_options
    )
    fit = fit_regression(predictors, responses, options)
    null_fit = fit_regression(
        predictors.select_columns(slice(0)),
        responses,
        fit.options._replace(intercept=uses_ranks),
        slopes_only=True,
    )
    statistic = _compute_score_statistic(null_fit, fit)
    coefficients = _build_coefficient_table(fit, has_intercept and not uses_ranks)

    intercept_column = np.ones((predictors.n, int(has_intercept)))
    design = np.hstack([intercept_column, predictors.values])
    influence = _compute_residual_influence(fit)
    vcov = _compute_coefficient_covariance(
        influence, center_columns(predictors.values) if uses_ranks else design
    )
    residuals = fit.residuals.copy() if has_intercept else fit.residuals + fit.intercept
    stand = fit.options.standardization  # differs from the request after a fallback
    title = "identity scores"
    if score != "identity":
        title = f"spatial {score} scores and {stand} standardization"
    is_complete = formula_data.is_complete if na_action == "exclude" else None
    return MvL1lm(
        coefficients=coefficients,
        residuals=ResidualArray.from_array(residuals, is_complete=is_complete),
        fitted_values=responses.values - residuals,
        vcov=CallableRArray.from_array(vcov),
        statistic=statistic,
        parameter=coefficients.size,
        p_value=compute_chi_squared_pvalues(statistic, coefficients.size).values.item(),
        method=f"Multivariate regression using {title}",
        scores=score,
        stand=stand,
        S_mat=_compute_residual_shape(fit),
        IntC=has_intercept if uses_ranks else None,
        intercept=fit.intercept.copy() if uses_ranks and has_intercept else None,
        call=call,
        x=design if validate_bool("x", x) else None,
        y=responses.values.copy() if validate_bool("y", y) else None,
        _fit=fit,
        _formula=model,
        _influence=influence,
    )
