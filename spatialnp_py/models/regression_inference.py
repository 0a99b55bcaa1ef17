"""Standard errors, contrasts and tests for a fitted regression."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from .._errors import DataError, InsufficientDataError
from .._input.keywords import suggest_keywords, warn_at_caller
from .._input.options import validate_choice, validate_solver_options
from .._input.sample import Sample
from .._numerics.linalg import center_columns
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.parallel import ProgressBar
from .._types import Floats, Integers, Seed, Workers
from ..inference.cluster_terms import run_clustered_test
from ..inference.coefficients import (
    CoefficientEstimates,
    ContrastResult,
    Contrasts,
    RegressionSummary,
)
from ..inference.pvalues.options import Method, parse_pvalue_options
from ..inference.regions import resolve_equal_scatter, validate_confidence_level
from ..inference.regression_terms import (
    ScoreTestOptions,
    check_nested_models,
    format_score_description,
    run_regression_score_test,
)
from ..inference.result import HypothesisResult
from ..linear.clusters import StratifiedFit, fit_strata
from ..linear.regression import (
    RegressionFit,
    RegressionOptions,
    build_design_matrix,
    fit_regression,
    orthogonalize_predictors,
    resolve_standardization,
)
from ..linear.sandwich import Sandwich, estimate_sandwich
from ..linear.stratified_sandwich import StratifiedSandwich
from ..linear.ties import has_unique_solution
from .base import BaseModel

if TYPE_CHECKING:
    import pandas as pd

    from .._formula.model_matrix import FittedFormula

_MAX_REPEATED_ROW_COUNT = 10_000_000


class RegressionInference(BaseModel):
    """The methods of `SpatialRegression` that need a fitted model."""

    standardize: str
    equal_scatter: bool | None
    workers: Workers
    standardize_: str
    n_iter_: int
    n_lags_: int | None
    residuals_: Floats
    target_names_: list[str]
    _fit: RegressionFit
    _formula: "FittedFormula | None"
    _requested_standardization: str  # before any fallback
    _pooling_requested: bool
    _cluster_codes: Integers | None
    _strata: StratifiedFit | None  # with clusters; `_fit` then combines them
    _cached_estimates: CoefficientEstimates | None
    _unmet_requirement: str | None  # of standard errors and tests

    def _fit_coefficients(
        self,
        x: Sample,
        y: Sample,
        options: RegressionOptions,
        cluster_codes: Integers | None,
    ) -> RegressionFit:
        """Fit validated data, and store what inference needs.

        The result has a residual for each row of `x`, whatever its weight.
        """
        is_least_squares = options.score == "identity"
        pooled = resolve_equal_scatter(self.equal_scatter, is_least_squares)
        repeat_counts = _get_repeat_counts(x)
        unmet_requirement = None
        weights = None
        if repeat_counts is None:
            unmet_requirement = (
                "sample_weight to hold whole numbers with a sum of at most "
                f"{_MAX_REPEATED_ROW_COUNT:,}"
            )
            if cluster_codes is not None:
                raise ValueError(f"A fit with clusters needs {unmet_requirement}.")
            assert x.weights is not None
            # A Hodges-Lehmann intercept needs a total of at least two observations.
            weights = x.weights / min(x.weights.mean(), 1)
            repeat_counts = np.ones(x.n, np.intp)
        # Indexing copies the data, which the caller may modify before a later test.
        row_indices = np.arange(x.n).repeat(repeat_counts)
        x = x.take_rows(row_indices)._replace(weights=None)
        y = y.take_rows(row_indices)._replace(weights=weights)
        if cluster_codes is not None:
            cluster_codes = cluster_codes[row_indices]
        _check_sample_size(x, options.intercept, cluster_codes)
        self._strata = None
        if cluster_codes is None:
            df = x.n - x.p - options.intercept
            options = resolve_standardization(options, y.p, max(df, 0))
            if df < 0:
                unmet_requirement = (
                    f"more rows than the {x.n - df} coefficients; got {x.n} rows"
                )
                fit = _fit_minimum_norm(x, y, options)
            else:
                fit = fit_regression(x, y, options)
        else:
            self._strata = fit_strata(x, y, options, cluster_codes)
            fit = self._strata.combine(x, y)

        # An executor cannot be pickled with the model.
        solver_options = options.solver_options._replace(
            workers=None, require_convergence=True
        )
        stored_options = fit.options._replace(solver_options=solver_options)
        self._fit = fit._replace(options=stored_options)
        if self._strata is not None:
            self._strata = self._strata.replace_solver_options(solver_options)
        self._requested_standardization = options.standardization
        self._pooling_requested = pooled
        self._cluster_codes = cluster_codes
        self._cached_estimates = None
        self._unmet_requirement = unmet_requirement
        self.standardize_ = fit.options.standardization
        self.n_lags_ = resolve_score_lag_count(
            fit.residuals, solver_options, options.score
        )
        self.n_iter_ = fit.solution.n_iter
        is_first_copy = np.diff(row_indices, prepend=-1) > 0
        return fit._replace(residuals=fit.residuals[is_first_copy])

    def _check_inference_requirements(self) -> None:
        """Raise unless the model is fitted, and has standard errors and tests."""
        self._check_fitted()
        if self._unmet_requirement is not None:
            raise DataError(
                f"Standard errors and tests need {self._unmet_requirement}."
            )

    def _infer_linear_combinations(
        self, rows: Floats, confidence_level: float, intercept_weight: float = 1.0
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the estimate, standard error and limits of combinations, each (m, p).

        They are ``rows @ slopes + intercept_weight * intercept``, for `rows` (m, k).
        """
        contrasts = np.column_stack([rows, np.full(len(rows), intercept_weight)])
        level = validate_confidence_level(confidence_level)
        return self._get_estimates().compute_intervals(contrasts, level)

    def _build_requested_options(self) -> RegressionOptions:
        """Return the fit's options before any fallback, with the current `workers`."""
        options = self._fit.options
        workers = validate_solver_options(workers=self.workers).workers
        return options._replace(
            standardization=self._requested_standardization,
            solver_options=options.solver_options._replace(workers=workers),
        )

    def _get_estimates(self) -> CoefficientEstimates:
        """Return the coefficients with their covariance, computed on first use."""
        self._check_inference_requirements()
        if self._cached_estimates is None:
            solver_options = self._build_requested_options().solver_options
            options = self._fit.options._replace(solver_options=solver_options)
            fit = self._fit._replace(options=options)
            sandwich: Sandwich | StratifiedSandwich
            if self._strata is None:
                sandwich = estimate_sandwich(fit, pooled=self._pooling_requested)
            else:
                sandwich = StratifiedSandwich(
                    self._strata.replace_solver_options(solver_options)
                )
            self._cached_estimates = CoefficientEstimates(
                np.vstack([fit.slopes, fit.intercept]),
                sandwich,
                options.intercept,
                list_column_names(fit.x, "x"),
                self.target_names_,
            )
        return self._cached_estimates

    def standard_errors(self) -> tuple[Floats, Floats]:
        """The standard errors of the coefficients.

        Returns
        -------
        coef_errors, intercept_errors : ndarray
            Shaped like `coef_` and `intercept_`.
        """
        estimates = self._get_estimates()
        contrasts = np.eye(len(estimates.values))
        errors, _ = estimates.sandwich.compute_errors_and_df(contrasts)
        return errors[:-1].T, errors[-1]

    def coef_covariance(self) -> "pd.DataFrame":
        """The covariance matrix of the coefficients.

        Returns
        -------
        DataFrame
            Its rows and columns are the rows of `coef_table`.
        """
        import pandas as pd

        estimates = self._get_estimates()
        names, contrasts = estimates.list_coefficients()
        index = pd.MultiIndex.from_product(
            [estimates.responses, names], names=["response", "predictor"]
        )
        covariance = estimates.sandwich.compute_contrast_covariance(contrasts)
        covariance = covariance.transpose(1, 0, 3, 2)
        return pd.DataFrame(covariance.reshape(len(index), -1), index, index)

    def coef_table(self, confidence_level: float = 0.95) -> "pd.DataFrame":
        """Each coefficient with its standard error, t test and interval.

        Parameters
        ----------
        confidence_level : float, default=0.95
            Of each interval on its own.

        Returns
        -------
        DataFrame
            Indexed by response and predictor, with the columns ``estimate``,
            ``standard_error``, ``t``, ``pvalue``, ``lower`` and ``upper``.
        """
        estimates = self._get_estimates()
        names, contrasts = estimates.list_coefficients()
        return estimates.tabulate_contrasts(names, contrasts, confidence_level)

    def contrast(
        self, contrasts: Contrasts, confidence_level: float = 0.95
    ) -> ContrastResult:
        """Estimate linear combinations of the coefficients, and test them together.

        Parameters
        ----------
        contrasts : str, list of str, dict, DataFrame or array-like
            Expressions or equations in the names of `coef_table`, as in ``"x0 - x1"``
            or ``["x0 = 1", "x1"]``; weights by name; or rows of weights in the order
            of `coef_table`, with or without the intercept's. Each applies to every
            response.
        confidence_level : float, default=0.95
            Of each interval on its own.

        Returns
        -------
        ContrastResult
        """
        return self._get_estimates().evaluate_contrasts(contrasts, confidence_level)

    @suggest_keywords
    def posthoc(
        self,
        term: str,
        *,
        by: str | Sequence[str] | None = None,
        control: Hashable | None = None,
        adjust: str = "holm",
        confidence_level: float = 0.95,
    ) -> "pd.DataFrame":
        """Compare the levels of a factor in pairs, for a model from a formula.

        The other factors are averaged with equal weights, nested factors over their
        observed levels, and each covariate is held at the mean of its column. The
        shifts are differences of `estimate_marginal_means`.

        Parameters
        ----------
        term : str
            A factor, or several joined by ":" to compare their combinations.
        by : str or list of str, optional
            Compare within each level of these factors: simple effects.
        control : label, optional
            Compare only each other level with this one.
        adjust : str, default="holm"
            As in `posthoc_test`, but for "max". The whole table is one family. Unless
            it is "none", all the intervals hold at once, by Bonferroni's rule.
        confidence_level : float, default=0.95

        Returns
        -------
        DataFrame
            A row for each pair, with Wald's test for all responses together, and each
            response's shift (group1 minus group2) and limits. A pair that empty cells
            leave undetermined has missing values.
        """
        estimates = self._get_estimates()
        if self._formula is None:
            raise ValueError(
                "posthoc needs the factors of a model from from_formula. To compare "
                "columns of X, use contrast."
            )
        return estimates.compare_factor_levels(
            self._formula, term, by, control, adjust, confidence_level
        )

    @suggest_keywords
    def score_test(
        self,
        terms: Hashable | Iterable[Hashable] = None,
        *,
        method: Method = "auto",
        rng: Seed = None,
    ) -> HypothesisResult:
        """Test that some terms affect no response, given all the other terms.

        Parameters
        ----------
        terms : name or list of names, optional
            Terms of the formula, or columns of `X`; unnamed ones are "x0", "x1"
            and so on. All but the intercept if omitted.
        method, rng
            How the p-value is computed, as in `location_test`.

        Returns
        -------
        HypothesisResult
        """
        self._check_inference_requirements()
        term_columns = self._get_term_columns()
        requested: list[Hashable]
        if terms is None:
            requested = list(term_columns)
        elif isinstance(terms, Iterable) and not isinstance(terms, str):
            requested = list(terms)
        else:
            requested = [terms]
        if self._formula is None:
            names = [
                validate_choice("Each term", str(term), tuple(term_columns))
                for term in requested
            ]
        else:
            names = [self._formula.resolve_term_name(str(term)) for term in requested]
        if not names:
            raise ValueError(
                f"There are no terms to test: got terms={terms!r}, and the model has "
                f"{list(term_columns)}."
            )
        columns = [column for name in names for column in term_columns[name][0]]
        return self._run_column_test(columns, [], names, method, rng)

    @suggest_keywords
    def anova(self, *, method: Method = "auto", rng: Seed = None) -> "pd.DataFrame":
        """A score test of each term, given the terms that do not contain it.

        Parameters
        ----------
        method, rng
            How the p-values are computed, as in `location_test`.

        Returns
        -------
        DataFrame
            Indexed by term, with the columns ``statistic``, ``df``, ``pvalue`` and
            ``statistic_name``. For Q2, ``df`` is the number of tested coefficients,
            over all responses. For Pillai's trace it is the number for one response. A
            term that cannot be tested has missing values, with a warning.
        """
        import pandas as pd

        self._check_inference_requirements()
        terms = self._get_term_columns()
        rows = []
        with ProgressBar("terms", len(terms)) as progress:
            for name, (columns, interactions) in progress.track(terms.items()):
                test = self._run_column_test(columns, interactions, [name], method, rng)
                df = len(columns)
                if test.statistic_name != "Pillai's trace":
                    df *= self._fit.y.p
                rows.append((test.statistic, df, test.pvalue, test.statistic_name))
        return pd.DataFrame(
            rows,
            index=pd.Index(terms, name="term"),
            columns=["statistic", "df", "pvalue", "statistic_name"],
        )

    @suggest_keywords
    def compare(
        self,
        restricted: Self,
        *,
        method: Method = "auto",
        rng: Seed = None,
    ) -> HypothesisResult:
        """Test whether a smaller model, nested in this one, is enough.

        Parameters
        ----------
        restricted : SpatialRegression
            Fitted to the same responses with the same scores. Its predictors
            must be linear combinations of this model's.
        method, rng
            How the p-value is computed, as in `location_test`.

        Returns
        -------
        HypothesisResult
        """
        if not isinstance(restricted, RegressionInference):
            raise TypeError(
                f"restricted must be a SpatialRegression, not {restricted!r}. To test "
                "terms by name, use score_test."
            )
        self._check_inference_requirements()
        restricted._check_inference_requirements()
        restricted_options = restricted._build_requested_options()
        if restricted.standardize == self.standardize:
            # "auto" may have resolved differently for the two models.
            restricted_options = restricted_options._replace(
                standardization=self._requested_standardization
            )
        check_nested_models(
            restricted._fit._replace(options=restricted_options),
            self._fit._replace(options=self._build_requested_options()),
        )
        return self._run_nested_test(
            restricted._fit.x,
            restricted_options.intercept,
            self._fit.x,
            "the smaller model holds",
            method,
            rng,
        )

    def summary(self, confidence_level: float = 0.95) -> RegressionSummary:
        """The tables of `coef_table` and `anova`, ready to print.

        Parameters
        ----------
        confidence_level : float, default=0.95

        Returns
        -------
        RegressionSummary
        """
        estimates = self._get_estimates()
        fit = self._fit
        terms = self.anova()
        notes = []
        if len(terms):
            notes.append(
                "Where a t test and a score test disagree, trust the score test: it "
                "needs no standard error."
            )
        if self._strata is not None and self._strata.within is not None:
            notes.append("Effects that vary within clusters come from that variation.")
        fits = [fit] if self._strata is None else self._strata.list_fits()
        if not all(map(has_unique_solution, fits)):
            notes.append("Other coefficients fit equally well; these lie amid them.")
        if self._formula is not None and self._formula.aliased_columns:
            aliased = ", ".join(self._formula.aliased_columns)
            notes.append(f"Aliased, and left out: {aliased}.")
        if self.n_lags_:
            notes.append(f"Each row was paired with {2 * self.n_lags_} others.")
        return RegressionSummary(
            coefficients=self.coef_table(confidence_level),
            terms=terms,
            title=f"Regression by {format_score_description(fit)}",
            method=estimates.format_method(),
            notes=tuple(notes),
            n_samples=fit.x.n,
            residual_df=fit.residual_df,
        )

    def _get_term_columns(self) -> Mapping[str, tuple[list[int], list[int]]]:
        """Return each term's columns, and those of the interactions that contain it."""
        if self._formula is not None:
            return self._formula.get_term_columns()
        terms: dict[str, tuple[list[int], list[int]]] = {}
        for column, name in enumerate(list_column_names(self._fit.x, "x")):
            columns, _ = terms.setdefault(name, ([], []))
            columns.append(column)
        return terms

    def _run_column_test(
        self,
        tested: list[int],
        excluded: list[int],
        term_names: Sequence[str],
        method: Method,
        rng: Seed,
    ) -> HypothesisResult:
        """Test the `tested` columns in the model without the `excluded` columns."""
        x = self._fit.x
        all_columns = np.arange(x.p)
        full_x = x.select_columns(np.delete(all_columns, excluded))
        restricted_x = x.select_columns(np.delete(all_columns, [*excluded, *tested]))
        names = ", ".join(term_names)
        try:
            return self._run_nested_test(
                restricted_x,
                self._fit.options.intercept,
                full_x,
                f"no response depends on {names}",
                method,
                rng,
            )
        except DataError as error:
            nonzero_residual_count = self.residuals_.any(axis=1).sum()
            if 2 * nonzero_residual_count > x.n:
                raise
            raise DataError(
                "The model fits most rows exactly, which leaves too few nonzero "
                f"residuals to test {names}. coef_table gives the coefficients."
            ) from error

    def _run_nested_test(
        self,
        restricted_x: Sample,
        restricted_intercept: bool,
        full_x: Sample,
        null_hypothesis: str,
        method: Method,
        rng: Seed,
    ) -> HypothesisResult:
        """Fit the responses to `restricted_x`, and run a score test of `full_x`."""
        fit = self._fit
        options = self._build_requested_options()
        pvalue_options = parse_pvalue_options(method, rng)
        if self._cluster_codes is None:
            basis = fit.basis
            if full_x.p != fit.x.p:
                basis = orthogonalize_predictors(full_x, options.intercept)
            restricted_fit = fit_regression(
                restricted_x,
                fit.y,
                options._replace(intercept=restricted_intercept),
                slopes_only=True,
                full_fit=fit,
            )
            fit = restricted_fit
            outcome = run_regression_score_test(
                restricted_fit,
                full_x,
                build_design_matrix(basis.columns, options.intercept),
                ScoreTestOptions(self.equal_scatter, pvalue_options),
            )
        else:
            outcome = run_clustered_test(
                restricted_x,
                restricted_intercept,
                full_x,
                fit.y,
                options,
                self._cluster_codes,
                pvalue_options,
            )
        if np.isnan(outcome.statistic).any():
            reason = outcome.pvalues.methods[0].removeprefix("none: ")
            warn_at_caller(
                f'The hypothesis "{null_hypothesis}" is not testable: {reason}.'
            )
        if outcome.is_pooled:
            null_hypothesis += ", and all rows have one error distribution"
        return HypothesisResult.from_outcomes(
            [outcome],
            False,
            n_samples=fit.y.n,
            title=f"Score test in regression by {format_score_description(fit)}",
            null_hypothesis=null_hypothesis,
        )


def _get_repeat_counts(x: Sample) -> Integers | None:
    """Return the weights of `x` as counts; None if they are fractional or too large."""
    if x.weights is None:
        return np.ones(x.n, np.intp)
    if (x.weights % 1).any() or x.total_weight > max(_MAX_REPEATED_ROW_COUNT, x.n):
        return None
    return x.weights.astype(np.intp)


def _fit_minimum_norm(
    x: Sample, y: Sample, options: RegressionOptions
) -> RegressionFit:
    """Return the slopes of minimum norm for more coefficients than rows, and warn."""
    from scipy.linalg import orth

    warn_at_caller(
        f"X has {x.n} rows, too few to determine the slopes of its {x.p} columns. "
        "coef_ is the solution of minimum norm, which depends on their units."
    )
    axes = orth((center_columns(x.values) if options.intercept else x.values).T)
    fit = fit_regression(
        Sample(np.vecdot(x.values[:, None], axes.T), x.name), y, options
    )
    return fit._replace(slopes=axes @ fit.slopes)


def _check_sample_size(
    x: Sample, intercept: bool, cluster_codes: Integers | None
) -> None:
    if cluster_codes is not None and not cluster_codes.any():
        raise InsufficientDataError(
            "clusters has one label in every row, but needs at least 2 distinct labels."
        )
    min_row_count = 2 if cluster_codes is None else max(x.p + intercept, 2)
    if x.n < min_row_count:
        raise InsufficientDataError(
            f"X has {x.n} sample(s), but a regression on {x.p} columns needs at "
            f"least {min_row_count} rows."
        )


def list_column_names(sample: Sample, prefix: str) -> list[str]:
    """Return the column names, or else `prefix` followed by each column index."""
    if sample.columns is None:
        return [f"{prefix}{column}" for column in range(sample.p)]
    return [str(name) for name in sample.columns]
