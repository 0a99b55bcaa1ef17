"""Outlier diagnostics with the interface of a scikit-learn outlier detector."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin, clone

from .._input.keywords import suggest_keywords
from .._input.sample import Sample
from .._types import Floats, Integers, MarginalNanPolicy
from ..estimates.columns import has_missing_cells
from .base import BaseModel
from .distances import SubspaceOptions, compute_cutoff_ratios
from .forward_search import compute_column_scales
from .ics import CloseKurtosesWarning
from .outliers import MIN_TRAINING_ROWS, Cutoff, OutlierDiagnostics, OutlierModel
from .span import reduce_to_span

_MIN_ROWS_PER_COLUMN = 2  # with fewer, Mahalanobis distances have little power


class _DefaultScreen(OutlierModel):
    """The distances of `SpatialCovariance` or of a scaled PCA, with neither fit."""

    _can_marginalize = True

    def __init__(self, nan_policy: MarginalNanPolicy = "raise") -> None:
        self.nan_policy = nan_policy

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Select the distances for the shape of `X`."""
        sample = self._read_training_data(X)
        if sample.n < _MIN_ROWS_PER_COLUMN * sample.p:
            options = SubspaceOptions(sample.p, compute_scales=compute_column_scales)
        else:
            options = SubspaceOptions(_estimate_rank(sample), is_affine=True)
        self._store_training_data(sample, options)
        return self


def _estimate_rank(sample: Sample) -> int:
    """Return an upper bound on the number of dimensions in which the rows vary."""
    if has_missing_cells(sample.values):
        return sample.p
    return reduce_to_span(sample).sample.p


class SpatialOutlierDetector(OutlierMixin, BaseModel):  # type: ignore[misc]
    """A scikit-learn outlier detector, based on `outlier_diagnostics`.

    It screens the training rows and new rows by the same cut-offs, and needs no
    estimate of the fraction of outliers.

    Parameters
    ----------
    estimator : SpatialCovariance, SphericalPCA, PairwiseDifferencePCA or ICS, optional
        The model whose distances are used; a clone is fitted. By default, robust
        Mahalanobis distances, or with fewer than two rows for each column, distances
        within and from the principal subspace of the scaled columns.
    quantile : float, default=0.975
        The fraction of uncontaminated data that should go unflagged.
    cutoff : {"adaptive", "normal"}, default="adaptive"
        "normal" assumes a normal population. "adaptive" raises the cut-offs as far as
        the training distances make heavy tails or skewness probable.
    nan_policy : {"raise", "omit", "marginalize"}, default="raise"
        Whether incomplete rows raise ValueError, are not assessed, or are measured on
        their observed cells. It replaces the `nan_policy` of `estimator`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    offset_ : float
        -1, the value of `score_samples` for a row at its cut-off.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the columns have text names.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_t(3, (200, 4))
    >>> detector = SpatialOutlierDetector().fit(X)
    >>> detector.predict([[0, 1, 0, 2], [0, 40, 0, 2]]).tolist()
    [1, -1]
    """

    _can_marginalize = True

    @suggest_keywords
    def __init__(
        self,
        estimator: OutlierModel | None = None,
        *,
        quantile: float = 0.975,
        cutoff: Cutoff = "adaptive",
        nan_policy: MarginalNanPolicy = "raise",
    ) -> None:
        self.estimator = estimator
        self.quantile = quantile
        self.cutoff = cutoff
        self.nan_policy = nan_policy

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the distances and cut-offs to `X`, of shape (n_samples, n_features)."""
        estimator = _DefaultScreen() if self.estimator is None else self.estimator
        if not isinstance(estimator, OutlierModel):
            raise TypeError(
                "estimator must be a SpatialCovariance, SphericalPCA, "
                f"PairwiseDifferencePCA or ICS instance; got {estimator!r}."
            )
        if self.nan_policy == "marginalize" and not estimator._can_marginalize:
            raise ValueError(
                f"{type(estimator).__name__} needs complete rows. For nan_policy="
                '"marginalize", use the default estimator, SpatialCovariance or '
                'SphericalPCA; or pass nan_policy="omit".'
            )
        sample = self._read_training_data(X, MIN_TRAINING_ROWS)
        estimator = clone(estimator).set_params(nan_policy=self.nan_policy)
        # A distance does not depend on how the kept coordinates are rotated.
        with warnings.catch_warnings(action="ignore", category=CloseKurtosesWarning):
            estimator.fit(X)
        # The first call validates the options and runs the search for inliers.
        estimator.outlier_diagnostics(
            sample.values[:1], quantile=self.quantile, cutoff=self.cutoff
        )
        self.estimator_ = estimator
        self.offset_ = -1.0
        self._record_features(sample)
        return self

    def outlier_diagnostics(
        self,
        X: ArrayLike,
        *,
        quantile: float | None = None,
        cutoff: Cutoff | None = None,
    ) -> OutlierDiagnostics:
        """Return the distances, cut-offs and flags of the rows, labelled like `X`.

        `quantile` and `cutoff` default to those of the detector.
        """
        sample = self._read_new_data(X)
        estimator: OutlierModel = self.estimator_
        return estimator._diagnose_sample(
            sample,
            self.quantile if quantile is None else quantile,
            self.cutoff if cutoff is None else cutoff,
        )

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return minus each row's distance over its cut-off: lower is more abnormal.

        Of two distances, the larger ratio counts. A row that is not assessed gets NaN.
        """
        diagnostics = self.outlier_diagnostics(X)
        distances = [diagnostics.score_distance, diagnostics.orthogonal_distance]
        cutoffs = [diagnostics.score_cutoff, diagnostics.orthogonal_cutoff]
        return -compute_cutoff_ratios(np.column_stack(distances), np.array(cutoffs))

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return ``score_samples(X) - offset_``, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Integers:
        """Return -1 for outliers, 1 for inliers and 0 for rows not assessed."""
        decisions = self.decision_function(X)
        return np.select([decisions < 0, decisions >= 0], [-1, 1], 0)
