"""Principal components of spatial signs and ranks."""

from functools import partial
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import suggest_keywords
from .._input.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    LagCount,
    SolverOptions,
    check_lags_applicable,
    is_inner_standardization,
    validate_bool,
    validate_choice,
    validate_score,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.size_checks import check_memory_limit, check_more_rows_than_columns
from .._input.validation import IDENTITY_FACTOR, validate_vector
from .._numerics.linalg import build_variance_range_error
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.row_space import RowSpace
from .._tolerances import GRAM_EIGENVALUE_RTOL, MAX_TOTAL_VARIANCE, MIN_TOTAL_VARIANCE
from .._types import Floats, MarginalNanPolicy, Standardize, Workers
from ..estimates.columns import (
    compute_column_medians,
    has_missing_cells,
    subtract_column_means,
)
from ..estimates.eigenvalues import estimate_total_variance, subtract_eigenvalue_noise
from ..estimates.imputation import impute_missing_cells
from ..estimates.incomplete_pairs import limit_incomplete_lags
from ..estimates.registry import fit_spatial_median
from ..estimates.score_fit import CENTERED_SCORES
from ..inference.result import HypothesisResult
from .dimensions import (
    build_equal_variance_test,
    estimate_dimension,
    run_dimension_test,
    run_tyler_eigenvalue_test,
)
from .factored_scatter import FactoredScatter, build_spiked_scatter
from .pca_base import (
    BasePCA,
    NoiseReduction,
    PrincipalAxes,
    decompose_inner_shape,
    decompose_score_covariance,
    resolve_component_count,
)

ScoreType: TypeAlias = Literal[
    "symmsign", "sign", "rank", "signrank", "spearman", "identity"
]
_SCORE_TYPES = ("symmsign", "sign", "rank", "signrank", "spearman", "identity")
_CENTER_NAMES = ("spatial_median", "mean", "median", "origin", "estimate")


class SphericalPCA(BasePCA):
    """Principal components that resist outliers and heavy tails.

    They are the eigenvectors of a covariance of directions: of the rows from a
    centre, or between pairs of rows. For elliptical data these estimate the
    same axes as ordinary PCA. There may be far more columns than rows.

    Parameters
    ----------
    n_components : int, float or "test", optional
        How many components to keep, or the fraction of the variance, between 0
        and 1, that they must reach. By default n_features, or the number of distinct
        rows if that is smaller.
        "test" keeps the fewest that `dimension_test` accepts at 5%, at least one.
    score_type : {"symmsign", "sign", "rank", "signrank", "spearman", "identity"}
        The matrix, as in `score_covariance`. The default, "symmsign", is
        Kendall's. "identity" is the sample covariance.
    center : {"spatial_median", "mean", "median", "origin"} or array-like
        The origin of the scores; by default the spatial median ("estimate").
        "median" is taken in each column. Only "sign" and "signrank" also use the
        centre to find the components.
    standardize : {"outer", "inner"}, default="outer"
        "inner" decomposes the affine equivariant shape, `spatial_shape`, and
        needs more rows than columns. "spatial_median" then means the affine
        equivariant location that goes with the shape.
    whiten : bool, default=False
        Whether `transform` divides each score by its robust standard deviation: the
        root of its explained variance, before noise reduction. A component without
        variance then has the score 0.
    noise_reduction : bool or "auto", default="auto"
        Whether the explained variance passes through `denoise_eigenvalues`.
        "auto" does so when there are more columns than rows.
    n_lags : "auto", int or None, default="auto"
        For scores over pairs of rows, as in `spatial_shape`.
    nan_policy : {"raise", "omit", "marginalize"}, default="raise"
        Whether incomplete rows raise ValueError, are left out of the fit, or
        contribute their observed cells. "marginalize" needs cells that are missing
        completely at random. It completes wide rows by regularized EM. For other rows
        it decomposes the inner shape of signs, unless `score_type` is "identity", or
        "symmsign" with ``standardize="inner"``.
    tol : float, default=1e-8
        Tolerance of the spatial median or shape, free of units.
    max_iter : int, default=1000
        Maximum number of iterations for them.
    workers : int or concurrent.futures.Executor, optional
        Threads for large samples. By default, one for each CPU.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal directions. The largest entry of each is positive.
    location_ : ndarray of shape (n_features,)
        The centre.
    scale_ : ndarray of shape (n_features,)
        All ones: variables are not rescaled.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Estimates of the *covariance's* variance ratios, for elliptical data. After
        noise reduction they sum to less than one.
    explained_variance_ : ndarray of shape (n_components,)
        Those fractions of a robust total variance, consistent for normal data.
    raw_variance_ratio_ : ndarray of shape (n_components,)
        The decomposed matrix's own eigenvalues over its trace. Those of a
        spherical covariance understate the leading components.
    n_lags_ : int or None
        The lags that were used; None if every pair was.
    n_components_, n_samples_, n_features_in_, n_iter_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the columns have text names.

    Notes
    -----
    In R: MNM's ``mvPCA``; with ``score_type="sign"``, rrcov's ``PcaLocantore``.
    Time grows linearly with the rows for "sign", and otherwise quadratically.

    References
    ----------
    .. [1] Koch, Winderbaum and Naito (2022), doi:10.11648/j.ajtas.20221104.13.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((1000, 2)) * [3, 1]
    >>> X[0] = 0, 1e6
    >>> pca = SphericalPCA().fit(X)
    >>> pca.components_[0].round(1) + 0
    array([1., 0.])
    >>> pca.explained_variance_ratio_.round(1)
    array([0.9, 0.1])
    """

    _can_marginalize = True

    @suggest_keywords
    def __init__(
        self,
        n_components: int | float | Literal["test"] | None = None,
        *,
        score_type: ScoreType = "symmsign",
        center: str | ArrayLike = "spatial_median",
        standardize: Standardize = "outer",
        whiten: bool = False,
        noise_reduction: NoiseReduction = "auto",
        n_lags: LagCount = "auto",
        nan_policy: MarginalNanPolicy = "raise",
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        workers: Workers = None,
    ) -> None:
        self.n_components = n_components
        self.score_type = score_type
        self.center = center
        self.standardize = standardize
        self.whiten = whiten
        self.noise_reduction = noise_reduction
        self.n_lags = n_lags
        self.nan_policy = nan_policy
        self.tol = tol
        self.max_iter = max_iter
        self.workers = workers

    def fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights, equal to repeating rows. They are not survey weights.

        Returns
        -------
        self
        """
        score = validate_score(self.score_type, _SCORE_TYPES, "score_type")
        validate_bool("whiten", self.whiten)
        options = self._validate_solver_options()
        is_pairwise = score not in ("sign", "identity")
        check_lags_applicable(is_pairwise, options, 'score_type="symmsign"')
        training_sample = self._read_training_data(X, sample_weight=sample_weight)
        sample = self._merge_duplicate_rows(training_sample)
        lost_variance_ratio = 0.0
        if has_missing_cells(sample.values):
            sample, score, lost_variance_ratio = self._prepare_incomplete(sample, score)
            options = limit_incomplete_lags(sample, options)
        count_or_fraction: int | float
        if isinstance(self.n_components, str):
            validate_choice("n_components", self.n_components, ("test",), "a number")
            rows = _expand_test_rows(training_sample)
            test = build_equal_variance_test(rows, options)
            count_or_fraction = max(
                estimate_dimension(test, _get_max_testable_k(rows)), 1
            )
        else:
            count_or_fraction = self._validate_n_components(sample)
        should_denoise = self._resolve_noise_reduction(sample)

        decomposition, total_variance, row_space = self._decompose(
            sample, score, options
        )
        if not MIN_TOTAL_VARIANCE < total_variance < MAX_TOTAL_VARIANCE:
            raise build_variance_range_error(sample)
        ratios = decomposition.ratios
        deviations = np.sqrt(total_variance * ratios)
        deviations[ratios <= GRAM_EIGENVALUE_RTOL * ratios.max()] = 0
        if should_denoise:
            ratios = subtract_eigenvalue_noise(ratios, sample.total_weight)
        total_variance *= 1 + lost_variance_ratio
        ratios = ratios / (1 + lost_variance_ratio)
        count = resolve_component_count(count_or_fraction, ratios)
        axes = decomposition.axes[:count]
        components = axes.copy() if row_space is None else row_space.expand(axes)

        self._scatter = None
        if self.nan_policy == "marginalize":
            self._scatter = _build_scatter(decomposition.axes, deviations, row_space)
        self._score_deviations = deviations[:count] if self.whiten else None
        self.location_ = decomposition.location
        self.scale_ = np.ones(sample.p)
        self.n_iter_ = max(decomposition.n_iter, 1)
        self.n_lags_ = resolve_score_lag_count(sample.values, options, score)
        self._training_weights = training_sample.weights
        self._store_components(
            training_sample,
            components,
            decomposition.raw_ratios,
            ratios,
            total_variance,
        )
        return self

    def _prepare_incomplete(
        self, sample: Sample, score: str
    ) -> tuple[Sample, str, float]:
        """Return the rows and the score to decompose, for rows with missing cells.

        Wide rows are completed by their conditional means. The third result is the
        total variance that they then lack, relative to the variance that they have.
        """
        is_inner = is_inner_standardization(self.standardize)
        if sample.n > sample.p:
            is_kept = score == "identity" or (is_inner and score == "symmsign")
            return sample, score if is_kept else "sign", 0.0
        imputation = impute_missing_cells(sample)
        ratio = np.average(imputation.lost_variance_ratios, 0, imputation.variances)
        return sample.replace_values(imputation.rows), score, float(ratio)

    def _decompose(
        self, sample: Sample, score: str, options: SolverOptions
    ) -> tuple[PrincipalAxes, float, RowSpace | None]:
        """Return the axes, the total variance and, for wide data, the axes' basis."""
        center = _resolve_fixed_center(self.center, sample)
        is_inner = is_inner_standardization(self.standardize) and score != "identity"
        row_space = None
        if is_inner or has_missing_cells(sample.values):
            check_more_rows_than_columns(sample)
            # As for complete data, the covariance is about the mean for any `center`.
            shape_center = None if score == "identity" else center
            decomposition = decompose_inner_shape(sample, score, shape_center, options)
            if center is not None:
                decomposition = decomposition._replace(location=center)
            centered = sample.values - decomposition.location
        elif sample.n >= sample.p:
            decomposition = decompose_score_covariance(sample, score, center, options)
            centered = sample.values - decomposition.location
        else:
            # Scores of wide data lie in the span of the rows, so work in n coordinates.
            row_space, origin, reduced_center = self._reduce_to_row_space(
                sample, center
            )
            reduced = Sample(row_space.coordinates, weights=sample.weights)
            decomposition = decompose_score_covariance(
                reduced, score, reduced_center, options
            )
            centered = reduced.values - decomposition.location
            location = origin + row_space.expand(decomposition.location[None])[0]
            decomposition = decomposition._replace(location=location)
        if decomposition.total_variance is not None:
            return decomposition, decomposition.total_variance, row_space

        residuals = Sample(centered, weights=sample.weights)
        if center is not None and score not in CENTERED_SCORES:
            # These scores do not depend on `center`, so the variances must not either.
            median = fit_spatial_median(residuals, IDENTITY_FACTOR, options)
            residuals = residuals.replace_values(centered - median)
        trace = _estimate_covariance_trace(residuals, score, decomposition.ratios)
        return decomposition, trace, row_space

    def _center_rows(self, values: Floats) -> Floats:
        rows = super()._center_rows(values)
        if self._scatter is None or not has_missing_cells(rows):
            return rows
        moments = self._scatter.compute_moments(rows)
        moments.completed[np.isnan(rows).all(axis=1)] = np.nan
        return moments.completed

    def _get_projection(self) -> Floats:
        if self._score_deviations is None:
            return self.components_
        divisors = np.where(self._score_deviations > 0, self._score_deviations, np.inf)
        return self.components_ / divisors[:, None]

    def _get_reconstruction(self) -> Floats:
        if self._score_deviations is None:
            return self.components_
        return self.components_ * self._score_deviations[:, None]

    def dimension_test(
        self, k: int, *, method: Literal["auto", "asymptotic"] = "auto"
    ) -> HypothesisResult:
        """Test that all but the first `k` components have one and the same variance.

        It compares the eigenvalues of Kendall's matrix whatever the `score_type`, and
        holds for elliptical data with any tails, and for independent skewed or
        discrete columns.

        Parameters
        ----------
        k : int
            From 0 to n_features - 2, however many components were kept.
        method : {"auto", "asymptotic"}, default="auto"
            "auto" holds its level in small and wide samples. "asymptotic" is the
            test of Nordhausen, Oja and Tyler (2022) on Tyler's shape, which is
            ICtest's ``PCAasymp``, and needs about twenty rows for each column.

        Returns
        -------
        HypothesisResult
            A small `pvalue` says that more than `k` components carry structure.
        """
        self._check_fitted()
        rows = _expand_test_rows(
            Sample(self._training_rows, weights=self._training_weights)
        )
        options = self._validate_solver_options()
        if validate_choice("method", method, ("auto", "asymptotic")) == "auto":
            test = build_equal_variance_test(rows, options)
        else:
            test = partial(run_tyler_eigenvalue_test, Sample(rows), options)
        n, p = rows.shape
        return run_dimension_test(test, k, _get_max_testable_k(rows), n, p, "variances")

    def _validate_solver_options(self) -> SolverOptions:
        return validate_solver_options(
            self.tol, self.max_iter, workers=self.workers, n_lags=self.n_lags
        )

    def _reduce_to_row_space(
        self, sample: Sample, center: Floats | None
    ) -> tuple[RowSpace, Floats, Floats | None]:
        """Return the span of wide rows, its (p,) origin, and `center` in it, (n,)."""
        # An outlier moves the mean far from the other rows, and subtracting it would
        # lose their digits. The column medians are then the origin instead.
        is_mean = isinstance(self.center, str) and self.center == "mean"
        origin = center
        if origin is None or is_mean:
            origin = compute_column_medians(sample.values, sample.weights)
        row_space = RowSpace(np.subtract(sample.values, origin, order="C"))
        if center is None:
            return row_space, origin, None
        if is_mean:
            return (
                row_space,
                origin,
                np.average(row_space.coordinates, 0, sample.weights),
            )
        return row_space, origin, np.zeros(sample.n)


def _build_scatter(
    axes: Floats, deviations: Floats, row_space: RowSpace | None
) -> FactoredScatter:
    """Return the covariance of all the `axes`, from which missing cells are predicted.

    Wide data determine no variance outside their span. There it is taken to be the
    smallest that they have within it, spread over the other dimensions.
    """
    is_varying = deviations > 0
    deviations = deviations[is_varying]
    axes = axes[is_varying]
    if row_space is None:
        log_determinant = 2 * np.log(deviations).sum()
        return FactoredScatter(
            axes.T * deviations, axes.T / deviations, log_determinant
        )
    axes = row_space.expand(axes)
    rank, p = axes.shape
    noise_deviation = deviations.min() * (rank / p) ** 0.5
    return build_spiked_scatter(axes.T, deviations, noise_deviation, np.ones(p))


def _expand_test_rows(sample: Sample) -> Floats:
    """Return the rows, repeated by their weights, for a test of dimension."""
    if has_missing_cells(sample.values):
        raise ValueError(
            "A test of dimension needs complete rows, but X has missing values. Pass "
            'nan_policy="omit", or a number as n_components.'
        )
    if sample.weights is None:
        return sample.values
    if (sample.weights % 1).any():
        raise ValueError("A test of dimension needs integers as sample_weight.")
    check_memory_limit(
        (int(sample.total_weight), sample.p), "The repeated rows", "Use smaller counts."
    )
    return sample.values.repeat(sample.weights.astype(int), axis=0)


def _get_max_testable_k(rows: Floats) -> int:
    """Return the largest k that leaves 2 dimensions and 3 degrees of freedom."""
    n, p = rows.shape
    return int(min(p - 2, n - 4))


def _resolve_fixed_center(center: str | ArrayLike, sample: Sample) -> Floats | None:
    """Return the (p,) point that `center` specifies; None for the spatial median."""
    if not isinstance(center, str):
        return validate_vector(center, sample, "center")
    match validate_choice("center", center, _CENTER_NAMES):
        case "mean":
            observed = np.ma.masked_invalid(sample.values, copy=False)
            return np.asarray(np.ma.average(observed, 0, sample.weights))
        case "median":
            return compute_column_medians(sample.values, sample.weights)
        case "origin":
            return np.zeros(sample.p)
    return None


def _estimate_covariance_trace(residuals: Sample, score: str, ratios: Floats) -> float:
    """Estimate the total variance of (n, p) centred rows, with the divisor n - 1.

    For "identity" it is the trace of the sample covariance. Otherwise it is a robust
    estimate, consistent for normal data whose eigenvalues are proportional to `ratios`.
    """
    n = residuals.total_weight
    rows = residuals.values
    if score == "identity":
        rows = subtract_column_means(rows, residuals.weights)
    squared_norms = np.einsum("ij,ij->i", rows, rows)
    if score == "identity":
        trace = np.average(squared_norms, weights=residuals.weights)
    else:
        trace = estimate_total_variance(squared_norms, ratios, residuals.weights)
    return float(trace * n / (n - 1))
