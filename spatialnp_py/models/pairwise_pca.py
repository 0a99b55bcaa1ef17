"""Principal components of the pairwise-difference covariances."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import suggest_keywords
from .._input.sample import Sample
from .._numerics.row_space import RowSpace
from .._types import Floats, NanPolicy
from ..estimates.eigenvalues import subtract_eigenvalue_noise
from ..estimates.pdc import (
    PdcKind,
    compute_lspdc_eigenpairs,
    compute_pdc_matrix,
    scale_pdc_rows,
)
from .base import count_distinct_rows, find_constant_columns
from .pca_base import (
    BasePCA,
    NoiseReduction,
    compute_descending_eigenpairs,
    compute_variance_ratios,
    resolve_component_count,
)


class PairwiseDifferencePCA(BasePCA):
    """Principal components of a pairwise-difference covariance.

    "pdc" and "maxpdc" give ordinary PCA's directions and variance ratios, "spdc" is
    PCA of the correlation matrix, and "rpdc" scales by ranges. None resists
    outliers: for that, use `SphericalPCA`.

    Parameters
    ----------
    n_components : int or float, optional
        How many components to keep, or the fraction of the variance, between 0
        and 1, that they must reach. By default n_features, or the number of distinct
        rows if that is smaller; for "lspdc", one fewer than those rows.
    kind : {"spdc", "pdc", "lspdc", "maxpdc", "rpdc"}, default="spdc"
        How differences are scaled; see `pdc_covariance`.
    noise_reduction : bool or "auto", default=False
        Whether the explained variance passes through `denoise_eigenvalues`.
        "auto" does so when there are more columns than rows.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError, or are left out of the fit.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal directions for the rescaled variables. The largest entry
        of each is positive.
    location_ : ndarray of shape (n_features,)
        The mean.
    scale_ : ndarray of shape (n_features,)
        What `transform` divides the centred variables by. "lspdc" has no
        single divisor, and takes that of "spdc".
    explained_variance_ : ndarray of shape (n_components,)
        Eigenvalues of `pdc_covariance`, after any noise reduction.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The same over that matrix's trace.
    raw_variance_ratio_ : ndarray of shape (n_components,)
        The ratios before noise reduction.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the columns have text names.

    References
    ----------
    .. [1] Weeraratne, Hunt and Kurz (2025), Principal Component Analysis When
       n < p: Challenges and Solutions. Preprint.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pca = PairwiseDifferencePCA(2).fit(load_wine().data)
    >>> pca.explained_variance_ratio_.round(3)
    array([0.362, 0.192])
    """

    @suggest_keywords
    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kind: PdcKind = "spdc",
        noise_reduction: NoiseReduction = False,
        nan_policy: NanPolicy = "raise",
    ) -> None:
        self.n_components = n_components
        self.kind = kind
        self.noise_reduction = noise_reduction
        self.nan_policy = nan_policy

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
        training_sample = self._read_training_data(X, sample_weight=sample_weight)
        sample = self._merge_duplicate_rows(training_sample)
        count_or_fraction = self._validate_n_components(sample)
        should_denoise = self._resolve_noise_reduction(sample)
        rows, location, divisors = scale_pdc_rows(sample, self.kind)
        n = sample.n

        row_space = None
        if n < sample.p and self.kind == "lspdc":
            # Later eigenvalues lie in a cluster near zero, and are slow to compute.
            rank = count_distinct_rows(sample) - 1
            if self.n_components is None:
                count_or_fraction = rank
            count = count_or_fraction if isinstance(count_or_fraction, int) else rank
            eigenvalues, axes, trace = compute_lspdc_eigenpairs(
                sample.replace_values(rows), count
            )
            raw_ratios = np.maximum(eigenvalues, 0) / trace
            full_spectrum = _pad_variance_ratios(raw_ratios, n)
        else:
            if n < sample.p:
                row_space = RowSpace(rows)
                rows = row_space.coordinates
            eigenvalues, axes = compute_descending_eigenpairs(
                compute_pdc_matrix(rows, self.kind, sample.weights)
            )
            trace = eigenvalues.sum()
            raw_ratios = compute_variance_ratios(eigenvalues)
            full_spectrum = raw_ratios

        if should_denoise:
            denoised = subtract_eigenvalue_noise(full_spectrum, sample.total_weight)
            ratios = denoised[: len(raw_ratios)]
        else:
            ratios = raw_ratios.copy()
        axes = axes[: resolve_component_count(count_or_fraction, ratios)]
        components = axes.copy() if row_space is None else row_space.expand(axes)
        compute_scales = None
        if self.kind != "pdc":
            compute_scales = partial(_compute_subset_divisors, self.kind, divisors)
        self.location_ = location
        self.scale_ = divisors
        self._store_components(
            training_sample, components, raw_ratios, ratios, trace, compute_scales
        )
        return self


def _pad_variance_ratios(leading_ratios: Floats, n: int) -> Floats:
    """Append n² equal ratios, so that all of them sum to 1.

    Noise reduction needs only the sum of the ratios that were not computed. Dividing
    it into many parts keeps each below the leading ratios.
    """
    remainder = max(1 - leading_ratios.sum(), 0)
    return np.concatenate([leading_ratios, np.full(n * n, remainder / (n * n))])


def _compute_subset_divisors(
    kind: str, fitted_divisors: Floats, rows: Floats
) -> Floats:
    """Return the (p,) divisors of `rows`, or `fitted_divisors` for constant columns."""
    divisors = scale_pdc_rows(Sample(rows), kind).divisors
    return np.where(find_constant_columns(rows), fitted_divisors, divisors)
