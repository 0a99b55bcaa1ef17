"""The package's scatter matrices, with scikit-learn's covariance interface."""

from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.covariance import EmpiricalCovariance

from .._errors import InsufficientDataError, RankDeficientError
from .._input.keywords import suggest_keywords, warn_at_caller
from .._input.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    LagCount,
    SolverOptions,
    check_lags_applicable,
    is_inner_standardization,
    validate_choice,
    validate_score,
    validate_solver_options,
)
from .._input.sample import Sample
from .._numerics.linalg import (
    build_variance_range_error,
    compute_gram_factor,
    whiten_rows,
)
from .._numerics.pairing import resolve_score_lag_count
from .._tolerances import (
    MAX_COVARIANCE_ROOT,
)
from .._types import (
    Booleans,
    Center,
    Floats,
    Integers,
    MarginalNanPolicy,
    Standardize,
    Workers,
)
from ..estimates.columns import (
    compute_column_medians,
    has_missing_cells,
    standardize_columns,
)
from ..estimates.conditional import compute_gram_log_determinant
from ..estimates.diagnosis import format_columns
from ..estimates.fallback import estimate_diagonal_scales
from ..estimates.incomplete import MARGINALIZING_SCATTERS
from ..estimates.incomplete_pairs import limit_incomplete_lags
from ..estimates.pdc import PDC_KINDS
from ..estimates.registry import (
    PAIRWISE_SCATTERS,
    SCATTER_NAMES,
    SHAPE_SCATTERS,
    estimate_consistency_scale,
    validate_scatter_options,
)
from ..estimates.regularized import fit_regularized_shape
from ..estimates.result import LocatedScatter
from ..estimates.score_fit import validate_score_center
from .base import count_distinct_rows
from .distances import SubspaceOptions
from .factored_scatter import FactoredScatter, build_spiked_scatter
from .outliers import OutlierModel
from .pca_base import decompose_score_covariance
from .span import ColumnSpan, fit_scatter_in_span, reduce_to_span_about

_SCORE_TYPES = (*SCATTER_NAMES, "spearman", "regularized")
# These estimate the covariance of normal data without rescaling.
_CONSISTENT_SCORE_TYPES = ("identity", "huber", "symmhuber")
_MOMENT_SCORE_TYPES = ("identity", "cov4", *PDC_KINDS)
# Their estimated centre is a spatial median, so center="spatial_median" is accepted.
_SPATIAL_MEDIAN_SCORE_TYPES = (
    "sign", "regularized", "spearman", "symmsign", "rank", "symmhuber", "symmt",
)  # fmt: skip


class _UnscaledFit(NamedTuple):
    """A scatter before it is scaled to estimate the covariance."""

    scatter: FactoredScatter
    location: Floats
    n_iter: int
    is_consistent: bool = False  # it estimates the covariance of normal data as it is
    shrinkage: float = 0.0
    # The ratio of a new row's distance to that of a training row.
    distance_inflation: float = 1.0


class SpatialCovariance(OutlierModel, EmpiricalCovariance):  # type: ignore[misc]
    """A robust covariance, with Mahalanobis distances.

    A shape has no size of its own. It is scaled so that, for normal data,
    squared distances follow χ² and `covariance_` estimates the covariance.

    Three kinds of data get an answer with a warning. Collinear columns are fitted in
    their span. Heavy ties that leave the scatter no solution give a reweighted
    covariance. With too few rows, a robust scatter falls back to "regularized".

    Parameters
    ----------
    score_type : str, default="sign"
        Which scatter:

        - "sign", "symmsign", "rank", "signrank": `spatial_shape`;
        - "huber", "t", and over pairs "symmhuber", "symmt": `huber_scatter`
          and `t_scatter`;
        - "regularized": `regularized_tyler` of the rescaled columns, which shrinks
          toward a diagonal matrix and accepts wide data. It is scaled for the
          distances of *new* rows, so on wide data the diagonal of `covariance_` can
          be far from the variances;
        - "identity": the sample covariance, and "cov4": that of fourth moments;
        - a `kind` of `pdc_covariance`, put back in the variables' units;
        - "spearman", with ``standardize="outer"`` only.
    standardize : {"inner", "outer"}, default="inner"
        For the signs and ranks. "outer" does not iterate: it takes the axes
        and variance ratios of `SphericalPCA`, and is not affine equivariant.
    center : {"estimate", "origin"} or array-like, default="estimate"
        The location. Scatters over pairs, which need none, are given the
        spatial median in their own metric.
    quantile : float, default=0.9
        For Huber's scatters, the fraction of normal data given full weight.
    df : float, default=1
        For the t scatters, the degrees of freedom.
    shrinkage : "auto" or float, default="auto"
        For "regularized", the weight of the diagonal target. "auto" maximizes the
        leave-one-out likelihood.
    n_lags : "auto", int or None, default="auto"
        For scatters over pairs of rows, as in `spatial_shape`.
    nan_policy : {"raise", "omit", "marginalize"}, default="raise"
        Whether incomplete rows raise ValueError, are left out of the fit, or
        contribute their observed cells. "marginalize" fits "sign", "t", "huber", their
        symmetrized forms, "identity" or "regularized", and assumes that cells are
        missing completely at random.
    tol, max_iter, workers
        As in `SphericalPCA`.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
    covariance_, precision_ : ndarray of shape (n_features, n_features)
        The scaled scatter and its inverse, each formed on first use. For collinear
        columns, the first is singular and the second is a generalized inverse.
    correlation_ : ndarray of shape (n_features, n_features)
        The correlation matrix of `covariance_`; NaN for a constant column.
    dist_ : ndarray of shape (n_samples,)
        Squared Mahalanobis distances of the rows that were fitted.
    shrinkage_ : float
        The shrinkage used; zero except for "regularized".
    n_lags_ : int or None
        The lags that were used; None if every pair was.
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the columns have text names.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((5000, 2)) * [2, 1]
    >>> X[0] = 1e6
    >>> fit = SpatialCovariance().fit(X)
    >>> fit.covariance_.diagonal().round()
    array([4., 1.])
    >>> int(fit.mahalanobis(X).argmax())
    0
    """

    store_precision = True
    _can_marginalize = True

    @suggest_keywords
    def __init__(
        self,
        *,
        score_type: str = "sign",
        standardize: Standardize = "inner",
        center: Center = "estimate",
        quantile: float = 0.9,
        df: float = 1,
        shrinkage: float | Literal["auto"] = "auto",
        n_lags: LagCount = "auto",
        nan_policy: MarginalNanPolicy = "raise",
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        workers: Workers = None,
    ) -> None:
        self.score_type = score_type
        self.standardize = standardize
        self.center = center
        self.quantile = quantile
        self.df = df
        self.shrinkage = shrinkage
        self.n_lags = n_lags
        self.nan_policy = nan_policy
        self.tol = tol
        self.max_iter = max_iter
        self.workers = workers

    def fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Estimate the covariance.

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
        score = self._validate_score_type()
        options = validate_solver_options(
            self.tol, self.max_iter, workers=self.workers, n_lags=self.n_lags
        )
        is_pairwise = score in (*PAIRWISE_SCATTERS, "spearman")
        check_lags_applicable(is_pairwise, options, 'score_type="symmsign"')
        sample = self._read_training_data(X, sample_weight=sample_weight)
        analogous_score = "sign" if score in _SPATIAL_MEDIAN_SCORE_TYPES else "identity"
        center = validate_score_center(analogous_score, self.center, sample)

        if score != "regularized" and count_distinct_rows(sample) <= sample.p:
            _report_too_few_rows(sample, score)
            score = "regularized"
        if score != "regularized" and has_missing_cells(sample.values):
            self._check_marginalizable(score)
            options = limit_incomplete_lags(sample, options)
        if score == "regularized":
            fit = self._fit_regularized(sample, center, options)
            subspace = SubspaceOptions(sample.p, compute_scales=_estimate_subset_scales)
        else:
            fit = self._fit_unregularized(sample, score, center, options)
            subspace = SubspaceOptions(fit.scatter.rank, is_affine=True)
        distances, dimensions = _compute_distances(
            fit.scatter, sample.values - fit.location
        )
        scale = fit.distance_inflation
        if not fit.is_consistent:
            scale *= estimate_consistency_scale(distances, dimensions, sample.weights)
        scatter = fit.scatter.rescale_factor(scale)
        largest_entry = max(
            scatter.compute_deviations().max(), np.abs(scatter.whitening).max()
        )
        if not largest_entry < MAX_COVARIANCE_ROOT:
            raise build_variance_range_error(sample)

        self._scatter = scatter
        self.location_ = fit.location
        self.dist_ = _compute_squares(distances / scale)
        self.shrinkage_ = fit.shrinkage
        self.n_iter_ = max(fit.n_iter, 1)
        self.n_lags_ = None
        if is_pairwise and score != "regularized":
            self.n_lags_ = resolve_score_lag_count(sample.values, options)
        for cached_name in ("covariance_", "precision_", "correlation_"):
            self.__dict__.pop(cached_name, None)
        self._store_training_data(sample, subspace)
        return self

    @cached_property
    def covariance_(self) -> Floats:
        """The scaled scatter."""
        self._check_fitted()
        return self._scatter.build_matrix(power=1)

    @cached_property
    def precision_(self) -> Floats:
        """The inverse of `covariance_`."""
        self._check_fitted()
        return self._scatter.build_matrix(power=-1)

    @cached_property
    def correlation_(self) -> Floats:
        """The correlation matrix of `covariance_`."""
        covariance = self.covariance_
        deviations = np.sqrt(covariance.diagonal())
        deviations[deviations == 0] = np.nan
        correlation: Floats = (covariance / np.outer(deviations, deviations)).clip(
            -1, 1
        )
        np.fill_diagonal(correlation, deviations / deviations)
        return correlation

    def mahalanobis(self, X: ArrayLike) -> Floats:
        """Return each row's *squared* Mahalanobis distance, as in scikit-learn.

        With ``nan_policy="marginalize"``, an incomplete row has the distance of its
        observed cells, with that many degrees of freedom. To flag rows, use
        `outlier_diagnostics`: χ² is too low a cut-off for these distances.
        """
        centered = self._read_new_data(X).values - self.location_
        if self.nan_policy != "marginalize":
            return _compute_squares(self._scatter.compute_distances(centered))
        moments = self._scatter.compute_moments(centered)
        return np.where(moments.observed_counts > 0, moments.squared_distances, np.nan)

    def score(self, X_test: ArrayLike, y: object = None) -> float:
        """Return the mean normal log-likelihood of the rows of `X_test`."""
        centered = self._read_new_data(X_test).values - self.location_
        is_missing = np.isnan(centered)
        if self.nan_policy == "marginalize":
            is_skipped = is_missing.all(axis=1)
        else:
            is_skipped = is_missing.any(axis=1)
        moments = self._scatter.compute_moments(centered[~is_skipped])
        deviances = moments.squared_distances + moments.log_determinants
        deviances += moments.observed_counts * np.log(2 * np.pi)
        return float(-deviances.mean() / 2)

    def _check_marginalizable(self, score: str) -> None:
        if score not in MARGINALIZING_SCATTERS or self.standardize == "outer":
            raise ValueError(
                'X has missing values, and nan_policy="marginalize" needs standardize='
                f'"inner" and a score_type in {MARGINALIZING_SCATTERS}, or '
                '"regularized"; got '
                f"standardize={self.standardize!r} and score_type={score!r}."
            )

    def _validate_score_type(self) -> str:
        """Return the canonical `score_type`, which must suit `standardize`."""
        score = validate_score(self.score_type, _SCORE_TYPES, "score_type")
        if not is_inner_standardization(self.standardize):
            validate_choice(
                'With standardize="outer", score_type',
                score,
                (*SHAPE_SCATTERS, "spearman"),
            )
        elif score == "spearman":
            raise ValueError(
                'score_type="spearman" needs standardize="outer"; got '
                f"standardize={self.standardize!r}."
            )
        return score

    def _fit_regularized(
        self, sample: Sample, center: Floats | None, options: SolverOptions
    ) -> _UnscaledFit:
        """Fit the regularized Tyler shape to the diagonally standardized columns.

        By the Sherman-Morrison formula, leaving out a row of leverage h multiplies its
        distance by ``c / sqrt(1 - c h)``. Here c is n / (n - 1) if the center is
        estimated, as it would be for a mean, and otherwise 1. To first order in 1 / n,
        leaving it out of the scales multiplies a squared normal z-score by 1 + 2 / n.
        """
        scales, is_tied = _estimate_target_scales(sample, center)
        shape = fit_regularized_shape(
            sample.replace_values(sample.values / scales),
            None if center is None else center / scales,
            self.shrinkage,
            options,
            # Ties would make the likelihood favor a singular shape.
            cross_validate=not is_tied.any(),
        )
        n = sample.total_weight
        centering_factor = 1.0
        # The second condition is that no row is at the center.
        if center is None and len(shape.weighted_signs) == sample.n:
            centering_factor = n / (n - 1)
        inflation = centering_factor / (1 - centering_factor * shape.leverage) ** 0.5
        inflation *= (1 + 2 / n) ** 0.5

        ridge_roots = np.sqrt(shape.ridge)
        axes, deviations, _ = np.linalg.svd(
            (shape.weighted_signs / ridge_roots).T, full_matrices=False
        )
        return _UnscaledFit(
            build_spiked_scatter(axes, deviations, 1.0, scales * ridge_roots),
            shape.location * scales if center is None else center,
            shape.n_iter,
            shrinkage=shape.shrinkage,
            distance_inflation=inflation,
        )

    def _fit_unregularized(
        self, sample: Sample, score: str, center: Floats | None, options: SolverOptions
    ) -> _UnscaledFit:
        """Fit a scatter in the span of the columns."""
        span, span_center = reduce_to_span_about(sample, center)
        rank = span.sample.p
        is_consistent = score in _CONSISTENT_SCORE_TYPES
        if self.standardize == "outer":
            fit = _fit_outer_scatter(sample, span, score, center, options)
        else:
            scatter_options = validate_scatter_options(
                span_center, self.quantile, self.df
            )
            fit, is_fallback = fit_scatter_in_span(
                sample, span, score, options, scatter_options
            )
            is_consistent = is_consistent or is_fallback
        whitening = whiten_rows(np.eye(rank), fit.factor)
        log_determinant = 2 * np.log(fit.factor.diagonal()).sum()
        if rank == sample.p:
            scatter = FactoredScatter(fit.factor, whitening, log_determinant)
            return _UnscaledFit(scatter, fit.location, fit.n_iter, is_consistent)

        warn_at_caller(
            f"X spans only {rank} of its {sample.p} dimensions: up to rounding, there "
            "is a constant or a linear relation in "
            f"{format_columns(sample, span.find_dependent_columns())}. covariance_ is "
            "singular, and distances are measured within the span."
        )
        log_determinant += compute_gram_log_determinant(span.reconstruction.T)
        scatter = FactoredScatter(
            span.reconstruction.T @ fit.factor,
            span.projection @ whitening,
            log_determinant,
        )
        location = span.restore_point(fit.location) if center is None else center
        return _UnscaledFit(scatter, location, fit.n_iter, is_consistent)


def _report_too_few_rows(sample: Sample, score: str) -> None:
    """Warn of the fallback to "regularized", or raise for a classical scatter."""
    problem = (
        f"X has {count_distinct_rows(sample)} distinct rows and {sample.p} columns, "
        f"but score_type={score!r} needs more rows than columns."
    )
    if score in _MOMENT_SCORE_TYPES:
        raise InsufficientDataError(f'{problem} Use score_type="regularized".')
    if count_distinct_rows(sample) == 1:
        raise RankDeficientError("All rows of X are equal: every column is constant.")
    warn_at_caller(f'{problem} Falling back to score_type="regularized".')


def _fit_outer_scatter(
    sample: Sample,
    span: ColumnSpan,
    score: str,
    center: Floats | None,
    options: SolverOptions,
) -> LocatedScatter:
    """Return the scatter with the axes and ratios of `SphericalPCA`, within `span`."""
    decomposition = decompose_score_covariance(sample, score, center, options)
    scaled_axes = np.sqrt(decomposition.ratios)[:, None] * decomposition.axes
    factor = compute_gram_factor(scaled_axes @ span.projection, span.sample)
    location = (decomposition.location - span.origin) @ span.projection
    return LocatedScatter(factor, location, decomposition.n_iter)


def _estimate_target_scales(
    sample: Sample, center: Floats | None
) -> tuple[Floats, Booleans]:
    """Return the (p,) scales of the diagonal target, and which columns are mostly tied.

    The tests' scale of such a column tends to zero, so it takes its typical nonzero
    deviation from `center`, by default the median. So does every column if cells are
    missing.
    """
    if has_missing_cells(sample.values):
        columns = standardize_columns(sample, center)
        return columns.scales, columns.compute_tied_fractions() > 0.5
    if center is None:
        center = compute_column_medians(sample.values, sample.weights)
    deviations = sample.values - center
    scales = estimate_diagonal_scales(deviations, sample.weights)[0]
    is_tied = np.average(deviations == 0, 0, sample.weights) > 0.5
    if is_tied.any():
        tied_columns = sample.select_columns(is_tied)
        scales[is_tied] = standardize_columns(tied_columns, center[is_tied]).scales
    return scales, is_tied


def _estimate_subset_scales(rows: Floats) -> Floats:
    return _estimate_target_scales(Sample(rows), None)[0]


def _compute_distances(
    scatter: FactoredScatter, centered: Floats
) -> tuple[Floats, int | Integers]:
    """Return the (n,) distances of centered rows, and their degrees of freedom."""
    if not has_missing_cells(centered):
        return scatter.compute_distances(centered), scatter.rank
    moments = scatter.compute_moments(centered)
    return np.sqrt(moments.squared_distances), np.maximum(moments.observed_counts, 1)


def _compute_squares(distances: Floats) -> Floats:
    """Return the squares, which may overflow to infinity without a warning."""
    with np.errstate(over="ignore"):
        return distances**2
