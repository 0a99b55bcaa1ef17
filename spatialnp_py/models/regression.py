"""Linear regression by spatial signs or ranks."""

import copy
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._input.containers import read_table
from .._input.group_labels import parse_column_names, read_labels
from .._input.keywords import suggest_keywords
from .._input.options import (
    DEFAULT_TOL,
    LagCount,
    validate_bool,
    validate_location_score,
    validate_solver_options,
    validate_standardize,
)
from .._input.sample import Groups, Sample
from .._input.tables import InputPolicy, align_complete_rows, attach_weights
from .._types import Floats, LabelsLike, NanPolicy, Standardize, TableLike, Workers
from ..linear.regression import REGRESSION_MAX_ITER, RegressionOptions
from .base import align_target_columns, read_features, read_targets
from .marginal_means import FittedLocationInference
from .regression_inference import list_column_names


class SpatialRegression(MultiOutputMixin, RegressorMixin, FittedLocationInference):  # type: ignore[misc]
    """Linear regression of several responses that resists outliers in them.

    The coefficients make the spatial signs or ranks of the residuals orthogonal
    to the predictors. With one response these are least absolute deviations and
    Wilcoxon regression. Outliers in the predictors are not resisted.

    Parameters
    ----------
    score_type : {"sign", "rank", "identity"}, default="sign"
        Signs resist more outliers; ranks are more efficient for nearly normal
        errors, and take time quadratic in the number of rows. "identity" is
        least squares.
    standardize : {"auto", "inner", "diagonal", "outer"}, default="auto"
        "inner" fits the shape of the residuals too, which makes the fit affine
        equivariant. "diagonal" follows the responses' units only, and is used
        if no shape exists. "outer" suits only responses in the same unit. "auto" is
        inner with about four residual degrees of freedom for each response, and
        diagonal with fewer.
    fit_intercept : bool, default=True
        For ranks the intercept is the Hodges-Lehmann estimate of the residuals.
        Without one, signed ranks take their place.
    equal_scatter : bool, optional
        Whether tests and standard errors assume that the errors have one
        distribution in all rows. By default only those of least squares do.
    n_lags : "auto", int or None, default="auto"
        For ranks of several responses, pair each row with twice this many others.
        "auto" visits every pair up to 50,000 rows, and None always.
    tol : float, default=1e-8
        Stop when the scores' mean product with the standardised predictors is
        below this.
    max_iter : int, default=10000
        Stop here with a `ConvergenceWarning`. About 10 steps are usual, and
        about 100 when residuals are zero at the solution.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.
    workers : int or concurrent.futures.Executor, optional
        Threads to use, or an executor. The result is the same for any choice.
    formula : str, optional
        Build the predictors, and the intercept, from the named columns of `X`.
        `from_formula` sets this parameter and the next three, so that `clone` and
        cross-validation refit the same model.
    context : dict, optional
        Further names that `formula` uses.
    cluster_column, weight_column : str, optional
        With `formula`, the columns of `X` that hold the `clusters` and the
        `sample_weight` of `fit`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
    intercept_ : ndarray of shape (n_targets,)
    residuals_, fitted_values_ : ndarray of shape (n_samples, n_targets)
        For the complete rows, in the order of `X`.
    row_labels_ : sequence
        The index of those rows, or their positions in `X`.
    target_names_ : list of str
    standardize_ : str
        The standardisation that was used.
    n_lags_ : int or None
        None if every pair was visited.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of `X` had names.

    Notes
    -----
    In R: MNM's ``mv.l1lm``. The fitted model keeps a copy of its data, for tests.

    References
    ----------
    .. [1] Oja (2010), doi:10.1007/978-1-4419-0468-3.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((500, 2))
    >>> y = X @ [[1, 2], [3, 4]] + rng.standard_cauchy((500, 2))
    >>> model = SpatialRegression().fit(X, y)
    >>> model.coef_.round().tolist()
    [[1.0, 3.0], [2.0, 4.0]]
    >>> model.score_test("x1").pvalue < 0.001
    True
    """

    @suggest_keywords
    def __init__(
        self,
        *,
        score_type: Literal["sign", "rank", "identity"] = "sign",
        standardize: Standardize = "auto",
        fit_intercept: bool = True,
        equal_scatter: bool | None = None,
        n_lags: LagCount = "auto",
        tol: float = DEFAULT_TOL,
        max_iter: int = REGRESSION_MAX_ITER,
        nan_policy: NanPolicy = "raise",
        workers: Workers = None,
        formula: str | None = None,
        context: Mapping[str, object] | None = None,
        cluster_column: str | list[str] | None = None,
        weight_column: str | None = None,
    ) -> None:
        self.score_type = score_type
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.equal_scatter = equal_scatter
        self.n_lags = n_lags
        self.tol = tol
        self.max_iter = max_iter
        self.nan_policy = nan_policy
        self.workers = workers
        self.formula = formula
        self.context = context
        self.cluster_column = cluster_column
        self.weight_column = weight_column

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy. It shares `context`, which may hold modules."""
        original = copy.copy(self)
        original.workers = self.workers  # copying drops an executor, as pickling does
        original.context = None
        cloned = super(SpatialRegression, original).__sklearn_clone__()
        cloned.context = self.context
        return cloned

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: TableLike,
        *,
        clusters: LabelsLike | None = None,
        sample_weight: TableLike | None = None,
        context: Mapping[str, object] | None = None,
        **parameters: Any,
    ) -> Self:
        """Fit a model written as a formula.

        Parameters
        ----------
        formula : str
            As in R, such as ``"cbind(a, b) ~ x + factor(g)"``; the responses may also
            be joined by ``+``. It is evaluated as code, so it must come from a
            trusted source.
        data : DataFrame or dict of columns
            Text and categorical columns are factors.
        clusters : str or array-like of shape (n_samples,), optional
            The column that labels the independent units, or those labels.
        sample_weight : str or array-like of shape (n_samples,), optional
            The column of frequency weights, or those weights; see `fit`.
        context : dict, optional
            Further names that the formula uses. It knows ``np`` already.
        **parameters
            Those of the class, but for `fit_intercept`: write ``- 1`` instead.

        Returns
        -------
        SpatialRegression
            Fitted. Its `predict` takes data with the formula's variables.

        Examples
        --------
        >>> from sklearn.datasets import load_linnerud
        >>> data = load_linnerud(as_frame=True).frame
        >>> model = SpatialRegression.from_formula("Weight + Waist ~ Situps", data)
        >>> model.predict({"Situps": [100, 200]}).shape
        (2, 2)
        """
        if "fit_intercept" in parameters:
            raise ValueError(
                "from_formula takes no fit_intercept. The formula sets the intercept: "
                'add "- 1" to drop it.'
            )
        model = cls(formula=formula, context=context, **parameters)
        table = read_table(data, "data")
        cluster_names = parse_column_names(clusters, table)
        if cluster_names:
            model.cluster_column = (
                clusters if isinstance(clusters, str) else cluster_names
            )
            clusters = None
        if isinstance(sample_weight, str):
            model.weight_column = sample_weight
            sample_weight = None
        # Unlike `fit`, this is not bound to scikit-learn's matching by position.
        policy = model._get_nan_rule()._replace(rows_by_position=False)
        model._fit_formula(data, None, clusters, sample_weight, policy)
        # The unused entries, such as those of locals(), might not pickle.
        assert model._formula is not None
        model.context = model._formula.used_context or None
        return model

    def fit(
        self,
        X: TableLike,
        y: TableLike | None = None,
        clusters: LabelsLike | None = None,
        sample_weight: TableLike | None = None,
    ) -> Self:
        """Estimate the coefficients.

        The rows of all arguments are matched by position, as scikit-learn requires.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The predictors, without a column of ones. With `formula`, a table with
            its variables. With fewer rows than coefficients, the slopes are those of
            minimum norm, with a warning.
        y : array-like of shape (n_samples, n_targets) or (n_samples,)
            The responses. With `formula`, they are the values of its left-hand side,
            which is evaluated on `X` if `y` is omitted.
        clusters : array-like of shape (n_samples,), optional
            A label for each row. Rows with one label may depend on each other, which
            the coefficients, standard errors and tests all allow for.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative frequency weights; whole numbers equal repeating the rows. They
            are not survey weights. Standard errors, tests and `clusters` need whole
            numbers, with a sum of at most 10 million.

        Returns
        -------
        self
        """
        policy = self._get_nan_rule()
        if self.formula is not None:
            self._fit_formula(X, y, clusters, sample_weight, policy)
            return self
        if self.cluster_column is not None or self.weight_column is not None:
            raise ValueError(
                "cluster_column and weight_column need a formula. Without one, pass "
                "clusters and sample_weight to fit."
            )
        features = read_features(X)
        targets = read_targets(y, self)
        if features.index is None:  # label the rows before any are dropped
            has_labels = targets.index is not None and targets.n == features.n
            row_labels = targets.index if has_labels else np.arange(features.n)
            features = features._replace(index=row_labels)
        features = attach_weights(features, sample_weight, policy, "sample_weight")
        tables: list[Sample | Groups] = [features, targets]
        if clusters is not None:
            tables.append(read_labels(clusters, "clusters"))
        features, targets, *cluster_labels = align_complete_rows(tables, policy)
        has_intercept = validate_bool("fit_intercept", self.fit_intercept)
        self._fit_samples(features, targets, has_intercept, *cluster_labels)
        self._formula = None
        self._has_vector_target = targets.p == 1 and np.asarray(y).ndim == 1
        return self

    def _fit_formula(
        self,
        data: TableLike,
        y: TableLike | None,
        clusters: object,
        sample_weight: object,
        policy: InputPolicy,
    ) -> None:
        from .._formula.model_matrix import evaluate_formula

        formula_data = evaluate_formula(
            self.formula,
            data,
            policy,
            self.context,
            _select_argument(clusters, self.cluster_column, "clusters"),
            sample_weight=_select_argument(
                sample_weight, self.weight_column, "sample_weight"
            ),
            responses=None if y is None else read_targets(y, self),
        )
        has_intercept = formula_data.formula.has_intercept
        if has_intercept and not validate_bool("fit_intercept", self.fit_intercept):
            raise ValueError(
                'fit_intercept is False, but formula has an intercept. Add "- 1" to it.'
            )
        self._fit_samples(
            formula_data.x, formula_data.y, has_intercept, formula_data.clusters
        )
        self._formula = formula_data.formula
        is_matrix = y is not None and np.asarray(y).ndim > 1
        self._has_vector_target = formula_data.y.p == 1 and not is_matrix

    def _fit_samples(
        self, x: Sample, y: Sample, has_intercept: bool, clusters: Groups | None = None
    ) -> None:
        """Fit validated data, and set the fitted attributes."""
        options = RegressionOptions(
            validate_location_score(self.score_type, "score_type"),
            validate_standardize(self.standardize),
            has_intercept,
            validate_solver_options(
                self.tol, self.max_iter, None, self.workers, n_lags=self.n_lags
            ),
        )
        cluster_codes = None if clusters is None else clusters.codes
        fit = self._fit_coefficients(x, y, options, cluster_codes)
        self.coef_ = fit.slopes.T
        self.intercept_ = fit.intercept
        self.residuals_ = fit.residuals
        self.fitted_values_ = y.values - fit.residuals
        self.row_labels_ = x.index
        self.target_names_ = list_column_names(y, "y")
        self._record_features(x)

    def predict(self, X: TableLike) -> Floats:
        """Predict the responses.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Named columns may come in any order. For a model from a formula, a
            table with its variables.

        Returns
        -------
        ndarray of shape (n_samples, n_targets)
            A vector if `y` was one. With ``nan_policy="omit"``, NaN for
            incomplete rows.
        """
        predicted = self._predict_sample(X).values
        return predicted[:, 0] if self._has_vector_target else predicted

    def _predict_sample(self, X: TableLike) -> Sample:
        x = self._read_predictors(X)
        return Sample(x.values @ self.coef_.T + self.intercept_, "X", None, x.index)

    def score(
        self,
        X: TableLike,
        y: TableLike | None = None,
        sample_weight: TableLike | None = None,
    ) -> float:
        """The mean R² of the responses, as in scikit-learn. It is not robust.

        Rows are matched by position, and named responses by name. With `formula`, `y`
        defaults to its left-hand side.
        """
        from sklearn.metrics import r2_score

        predicted = self._predict_sample(X)
        policy = self._get_nan_rule()
        if y is None and self._formula is not None:
            observed = self._formula.build_responses(X, policy)
        else:
            observed = read_targets(y, self)
        observed = align_target_columns(observed, self._fit.y.columns, self._fit.y.p)
        observed = attach_weights(observed, sample_weight, policy, "sample_weight")
        predicted, observed = align_complete_rows([predicted, observed], policy)
        return float(
            r2_score(observed.values, predicted.values, sample_weight=observed.weights)
        )


def _select_argument(values: object, column: object, name: str) -> object:
    """Return the `values` of the argument `name`, or else their `column`."""
    if values is None:
        return column
    if column is not None:
        raise ValueError(
            f"{name} was given twice: as an argument, and as the column {column!r}."
        )
    return values
