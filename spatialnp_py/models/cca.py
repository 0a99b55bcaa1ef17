"""Canonical correlation analysis from a joint scatter."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from sklearn.utils import Tags

from .._input.keywords import suggest_keywords
from .._input.options import (
    LagCount,
    SolverOptions,
    check_lags_applicable,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.tables import align_complete_rows
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.rows import compute_row_norms, normalize_rows
from .._types import Floats, NanPolicy, Seed, Workers
from ..estimates.diagnosis import describe_concentration, describe_tied_columns
from ..estimates.registry import (
    PAIRWISE_SCATTERS,
    SHAPE_SCATTERS,
    Scatter,
    ScatterOptions,
    ValidatedScatter,
    check_rows_for_model,
    estimate_shape_scale,
    validate_scatter,
)
from ..inference.independence import independence_test
from ..inference.pvalues.options import Method
from ..inference.result import HypothesisResult
from .base import (
    ProjectionModel,
    align_target_columns,
    compute_component_signs,
    read_features_and_targets,
    read_targets,
    validate_component_count,
)
from .span import ColumnSpan, fit_scatter_in_span, reduce_to_span

_TestScore: TypeAlias = Literal["sign", "symmsign", "rank", "identity"]

# The independence test that corresponds to each scatter. All others use signs.
_TEST_SCORES: dict[str, _TestScore] = {
    "identity": "identity",
    "cov4": "identity",
    "rank": "rank",
    "signrank": "rank",
    "symmsign": "symmsign",
    "symmhuber": "symmsign",
    "symmt": "symmsign",
}


class _BlockVariates(NamedTuple):
    """The r uncorrelated variates of unit scatter that span a block of p columns."""

    basis: Floats  # (joint rank, r): their coordinates in the whitened joint space
    weights: Floats  # (p, r): from the centred columns to the variates
    loadings: Floats  # (p, r): correlations of the columns with the variates


class SpatialCCA(ProjectionModel):
    """Canonical correlations between two blocks of variables, resisting outliers.

    Canonical correlations do not depend on the size of the joint covariance, so
    a shape matrix can replace it. For elliptical data every choice estimates
    the same correlations, with or without moments.

    Parameters
    ----------
    n_components : int, optional
        Pairs of canonical variates to keep. As many as the narrower block has
        dimensions if omitted. Constant and collinear columns add none.
    scatter : str or callable, default="sign"
        Any scatter that `ICS` takes. "cov" gives the classical analysis. If heavy
        ties leave it no solution, a reweighted covariance replaces it, with a warning.
    n_lags : "auto", int or None, default="auto"
        For scatters over pairs of rows, as in `spatial_shape`.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.
    workers : int or concurrent.futures.Executor, optional
        Threads to use, or an executor. The result is the same for any choice.

    Attributes
    ----------
    correlations_ : ndarray of shape (n_components,)
        In decreasing order.
    x_weights_ : ndarray of shape (n_features, n_components)
    y_weights_ : ndarray of shape (n_targets, n_components)
        The canonical vectors. Each variate has a scatter of 1; a shape is first
        sized to match the covariance of normal data.
    x_loadings_, y_loadings_ : ndarray, shaped like the weights
        The correlation of each variable with its own block's variates. The
        largest in each column of `x_loadings_` is positive.
    x_location_, y_location_ : ndarray
    n_lags_ : int or None
        The lags that were used; None if every pair was.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of `X` had names.

    Notes
    -----
    In R: ``cancor`` for the classical analysis. The method is that of Taskinen
    and others (2006), as described by Sirkiä (2007, section 4.3). The fitted
    model keeps a copy of its data, for the test.

    Examples
    --------
    >>> X, noise = np.random.default_rng(0).standard_normal((2, 2000, 2))
    >>> y = X * [1, 0] + noise
    >>> y[:20] = 1000
    >>> model = SpatialCCA().fit(X, y)
    >>> model.correlations_.round(1).tolist()
    [0.7, 0.0]
    >>> model.independence_test().pvalue < 0.001
    True
    """

    @suggest_keywords
    def __init__(
        self,
        n_components: int | None = None,
        *,
        scatter: Scatter = "sign",
        n_lags: LagCount = "auto",
        nan_policy: NanPolicy = "raise",
        workers: Workers = None,
    ) -> None:
        self.n_components = n_components
        self.scatter = scatter
        self.n_lags = n_lags
        self.nan_policy = nan_policy
        self.workers = workers

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the canonical correlations and vectors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples, n_targets) or (n_samples,)
            The second block. Its rows are matched to those of `X` by position.

        Returns
        -------
        self
        """
        scatter = validate_scatter(self.scatter, "scatter")
        options = validate_solver_options(workers=self.workers, n_lags=self.n_lags)
        is_pairwise = scatter in PAIRWISE_SCATTERS
        check_lags_applicable(is_pairwise, options, 'scatter="symmsign"')
        x_sample, y_sample = read_features_and_targets(X, y, self)
        joint_sample = Sample(np.hstack([x_sample.values, y_sample.values]), "X with y")
        check_rows_for_model(joint_sample, "SpatialCCA")

        x_span = reduce_to_span(x_sample)
        y_span = reduce_to_span(y_sample)
        x_rank = x_span.sample.p
        component_count = validate_component_count(
            self.n_components,
            min(x_rank, y_span.sample.p),
            "dimensions of the narrower block",
        )
        joint_values = np.hstack([x_span.sample.values, y_span.sample.values])
        factor, location = _fit_joint_scatter(
            joint_sample,
            (x_span, y_span),
            scatter,
            options,
            partial(_describe_concentration, x_sample, y_sample),
        )

        self._fit_canonical_pairs(
            _orthonormalize_block(factor[:x_rank], x_span),
            _orthonormalize_block(factor[x_rank:], y_span),
            component_count,
        )
        self.x_location_ = x_span.restore_point(location[:x_rank])
        self.y_location_ = y_span.restore_point(location[x_rank:])
        self.n_lags_ = None
        if is_pairwise:
            self.n_lags_ = resolve_score_lag_count(joint_values, options)
        self._training_blocks = np.hsplit(joint_values, [x_rank])
        self._y_columns = y_sample.columns
        self._test_score = _select_test_score(scatter)
        self._n_features_out = component_count
        self._record_features(x_sample)
        return self

    def _fit_canonical_pairs(
        self, x_block: _BlockVariates, y_block: _BlockVariates, count: int
    ) -> None:
        """Set the correlations, weights and loadings of the `count` leading pairs.

        Canonical correlations are the cosines of the principal angles between the
        blocks, which are the singular values of the product of their bases.
        """
        left_vectors, cosines, right_vectors = np.linalg.svd(
            x_block.basis.T @ y_block.basis, full_matrices=False
        )
        signs = compute_component_signs(
            (x_block.loadings @ left_vectors[:, :count]).T
        ).T
        x_rotation = left_vectors[:, :count] * signs
        y_rotation = right_vectors[:count].T * signs
        self.correlations_ = np.minimum(cosines[:count], 1.0)
        self.x_loadings_ = x_block.loadings @ x_rotation
        self.y_loadings_ = y_block.loadings @ y_rotation
        self.x_weights_ = x_block.weights @ x_rotation
        self.y_weights_ = y_block.weights @ y_rotation

    def transform(
        self, X: ArrayLike, y: ArrayLike | None = None
    ) -> Floats | tuple[Floats, Floats]:
        """Return the canonical variates of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Named columns may come in any order.
        y : array-like of shape (n_samples, n_targets), optional

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The variates of `X`. With `y`, a pair that also holds those of `y`.
        """
        x_sample = self._read_new_data(X)
        x_variates: Floats = (x_sample.values - self.x_location_) @ self.x_weights_
        if y is None:
            return x_variates
        y_sample = align_target_columns(
            read_targets(y, self), self._y_columns, len(self.y_location_)
        )
        # Called only to validate: with "omit", incomplete rows stay in the result.
        align_complete_rows([x_sample, y_sample], self._get_nan_rule())
        return x_variates, (y_sample.values - self.y_location_) @ self.y_weights_

    def independence_test(
        self, *, method: Method = "auto", rng: Seed = None
    ) -> HypothesisResult:
        """Test that the fitted blocks are independent, with scores like the scatter's.

        Wilks' test goes with "cov" and "cov4", ranks with the rank shapes,
        symmetrised signs with the symmetrised scatters, and signs with the rest.

        Parameters
        ----------
        method, rng
            As in `spatialnp_py.independence_test`.

        Returns
        -------
        HypothesisResult
        """
        self._check_fitted()
        X, y = self._training_blocks
        return independence_test(
            X, y, score=self._test_score, method=method, rng=rng, workers=self.workers
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags


def _select_test_score(scatter: ValidatedScatter) -> _TestScore:
    if callable(scatter):
        return "sign"
    return _TEST_SCORES.get(scatter, "sign")


def _fit_joint_scatter(
    sample: Sample,
    blocks: tuple[ColumnSpan, ColumnSpan],
    scatter: ValidatedScatter,
    options: SolverOptions,
    describe_failure: Callable[[], str],
) -> tuple[Floats, Floats]:
    """Return a (r, rank) factor of the scatter of both blocks, and their (r,) center.

    `sample` has the original columns, and r is the sum of the ranks of the `blocks`.
    The rank is below r if a combination of X equals a combination of y.
    """
    values = np.hstack([block.sample.values for block in blocks])
    joint = reduce_to_span(Sample(values, sample.name))
    reconstruction = block_diag(*(block.reconstruction for block in blocks))
    origin = np.concatenate([block.origin for block in blocks])
    span = ColumnSpan(
        joint.sample,
        origin + joint.origin @ reconstruction,
        block_diag(*(block.projection for block in blocks)) @ joint.projection,
        joint.reconstruction @ reconstruction,
    )
    fit, is_fallback = fit_scatter_in_span(
        sample, span, scatter, options, ScatterOptions(), describe_failure
    )
    factor = joint.reconstruction.T @ fit.factor
    if scatter in SHAPE_SCATTERS and not is_fallback:
        factor *= estimate_shape_scale(span.sample, fit)
    return factor, joint.restore_point(fit.location)


def _describe_concentration(x_sample: Sample, y_sample: Sample) -> str:
    """Name the columns of either block that leave the joint scatter no solution."""
    blocks = (x_sample, y_sample)
    for describe in (describe_tied_columns, describe_concentration):
        sentences = " ".join(map(describe, blocks)).strip()
        if sentences:
            break
    return sentences


def _orthonormalize_block(factor: Floats, span: ColumnSpan) -> _BlockVariates:
    """Orthonormalise a block's rows of the joint factor, (r, joint rank), by QR.

    Each row represents one variable in the whitened joint space, where inner products
    are covariances.
    """
    deviations = compute_row_norms(factor)[:, None]
    basis, upper = np.linalg.qr((factor / deviations).T)
    weights = span.projection @ (np.linalg.inv(upper) / deviations)
    loadings = normalize_rows(span.reconstruction.T @ factor) @ basis
    return _BlockVariates(basis, weights, loadings)
