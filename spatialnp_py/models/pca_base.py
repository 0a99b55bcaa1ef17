"""The base class of both PCA estimators, and eigendecompositions of scatters."""

import numbers
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._errors import InsufficientDataError, RankDeficientError
from .._input.options import (
    SolverOptions,
    validate_bool,
    validate_choice,
    validate_integer,
)
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.kernels.spectrum import convert_from_sign_eigenvalues
from .._types import Floats, TableLike
from ..estimates.columns import (
    has_missing_cells,
    merge_duplicate_rows,
    scale_by_root_weights,
    subtract_column_means,
)
from ..estimates.covariance import compute_score_covariance
from ..estimates.registry import ScatterOptions, estimate_shape_scale
from ..estimates.score_fit import fit_center_and_shape
from .base import (
    ProjectionModel,
    compute_component_signs,
    count_distinct_rows,
    find_constant_columns,
)
from .distances import ScaleFunction, SubspaceOptions
from .outliers import OutlierModel
from .span import fit_scatter_in_span, reduce_to_span_about

NoiseReduction: TypeAlias = bool | Literal["auto"]

_CONSTANT_DATA_MESSAGE = "All rows of X are equal, so it has no principal components."


class BasePCA(ProjectionModel, OutlierModel):
    """Projection, reconstruction and outlier diagnostics."""

    n_components: int | float | Literal["test"] | None
    noise_reduction: NoiseReduction
    location_: Floats
    scale_: Floats

    def transform(self, X: ArrayLike) -> Floats:
        """Project rows on the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Named columns may come in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            With ``nan_policy="omit"``, NaN for incomplete rows. With "marginalize",
            their missing cells take their conditional means.
        """
        rows = self._center_rows(self._read_new_data(X).values)
        return rows @ self._get_projection().T

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Map scores back to rows in the original units.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Scores, as `transform` returns them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        rows = self._read_scores(X) @ self._get_reconstruction()
        rows *= self.scale_
        rows += self.location_
        return rows

    def _center_rows(self, values: Floats) -> Floats:
        rows = values - self.location_
        rows /= self.scale_
        return rows

    def _get_projection(self) -> Floats:
        """Return the (k, p) matrix whose rows give the scores."""
        return self.components_

    def _get_reconstruction(self) -> Floats:
        """Return the (k, p) matrix that maps scores back to centered rows."""
        return self.components_

    def _read_training_data(
        self, X: TableLike, min_samples: int = 2, sample_weight: object = None
    ) -> Sample:
        sample = super()._read_training_data(X, min_samples, sample_weight)
        if find_constant_columns(sample.values).all():
            raise RankDeficientError(_CONSTANT_DATA_MESSAGE)
        return sample

    def _merge_duplicate_rows(self, sample: Sample) -> Sample:
        """Replace copies of a row by its weight, if at most p rows are distinct.

        Components beyond the span of such rows are arbitrary. Without the copies, the
        default has the same components for repeated rows as for weighted ones.
        """
        if has_missing_cells(sample.values):
            return sample
        distinct_count = count_distinct_rows(sample)
        is_unchanged = distinct_count == sample.n and sample.weights is None
        requested = self.n_components
        needs_more = (
            isinstance(requested, numbers.Integral) and requested > distinct_count
        )
        if distinct_count > sample.p or is_unchanged or needs_more:
            return sample
        return merge_duplicate_rows(sample)

    def _validate_n_components(self, sample: Sample) -> int | float:
        """Return `n_components` as a count (int) or a variance fraction (float)."""
        requested = self.n_components
        max_count = min(sample.n, sample.p)
        if requested is None:
            return max_count
        if isinstance(requested, numbers.Real) and not isinstance(
            requested, numbers.Integral
        ):
            if 0 < float(requested) < 1:
                return float(requested)
            raise ValueError(
                "n_components must be an integer, a fraction of the variance strictly "
                f"between 0 and 1, or None for every component; got {requested}."
            )
        count = validate_integer("n_components", requested, 1)
        if count > max_count:
            raise ValueError(
                f"n_components={count}, but X has {sample.n} rows and {sample.p} "
                f"feature(s), which give at most {max_count} components."
            )
        return count

    def _resolve_noise_reduction(self, sample: Sample) -> bool:
        """Validate `noise_reduction`, and return whether it applies to `sample`."""
        if isinstance(self.noise_reduction, str):
            validate_choice("noise_reduction", self.noise_reduction, ("auto",))
            return 3 <= sample.total_weight < sample.p
        if (
            validate_bool("noise_reduction", self.noise_reduction)
            and sample.total_weight < 3
        ):
            raise InsufficientDataError(
                "noise_reduction=True needs at least 3 rows; X has "
                f"{sample.total_weight:g}."
            )
        return bool(self.noise_reduction)

    def _store_components(
        self,
        sample: Sample,
        components: Floats,
        raw_ratios: Floats,
        ratios: Floats,
        total_variance: float,
        compute_scales: ScaleFunction | None = None,
    ) -> None:
        """Set the fitted attributes. The signs of `components` are changed in place."""
        count = len(components)
        components *= compute_component_signs(components)
        self.components_ = components
        self.n_components_ = count
        self._n_features_out = count
        self.raw_variance_ratio_ = raw_ratios[:count]
        self.explained_variance_ratio_ = ratios[:count]
        self.explained_variance_ = total_variance * ratios[:count]
        self.n_samples_ = sample.n
        self._store_training_data(
            sample, SubspaceOptions(count, compute_scales=compute_scales)
        )


def resolve_component_count(count_or_fraction: int | float, ratios: Floats) -> int:
    """Return an int as it is; for a float, the fewest `ratios` that sum to it."""
    if isinstance(count_or_fraction, int):
        return count_or_fraction
    cumulative_ratios = np.cumsum(ratios)
    # Denoised ratios may sum to less than the fraction. Then keep every positive one.
    fraction = min(count_or_fraction, cumulative_ratios[-1])
    return int(np.searchsorted(cumulative_ratios, fraction)) + 1


def compute_descending_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Return decreasing eigenvalues and row eigenvectors, from a lower triangle."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvalues[::-1], eigenvectors.T[::-1].copy()


def compute_variance_ratios(eigenvalues: Floats) -> Floats:
    """Return the eigenvalues, clipped at zero, divided by their sum."""
    ratios = np.maximum(eigenvalues, 0)
    total = ratios.sum()
    if total == 0:
        raise RankDeficientError(_CONSTANT_DATA_MESSAGE)
    ratios /= total
    return ratios


class PrincipalAxes(NamedTuple):
    """All p principal axes of a scatter, with their fractions of the variance."""

    location: Floats  # (p,)
    axes: Floats  # (p, p), one in each row
    raw_ratios: Floats  # (p,): the decomposed matrix's eigenvalues over its trace
    ratios: Floats  # (p,): estimates of the same for the covariance
    n_iter: int
    # The trace of the covariance, if the fit determines it.
    total_variance: float | None = None


def decompose_score_covariance(
    sample: Sample, score: str, center: Floats | None, options: SolverOptions
) -> PrincipalAxes:
    """Return the principal axes of the covariance of unwhitened scores.

    `center` defaults to the spatial median. For elliptical data, these axes are those
    of the covariance, and `from_sign_eigenvalues` gives its eigenvalues.
    """
    n_iter = 0
    if center is None or score == "sign":
        sign_fit = fit_center_and_shape(
            sample,
            "sign",
            center,
            IDENTITY_FACTOR,
            options,
            return_scores=score == "sign",
        )
        center = sign_fit.location
        n_iter = int(sign_fit.n_iter)

    # Only ratios of eigenvalues are used, so the matrix may have any scale.
    if score == "sign":
        signs = scale_by_root_weights(sign_fit.scores, sample.weights)
        matrix = signs.T @ signs
    elif score == "identity":
        centered = subtract_column_means(sample.values, sample.weights)
        centered /= np.abs(centered).max() or 1
        centered = scale_by_root_weights(centered, sample.weights)
        matrix = centered.T @ centered
    else:
        score_center = center if score == "signrank" else None
        matrix = compute_score_covariance(sample, score, score_center, options)
    eigenvalues, axes = compute_descending_eigenpairs(matrix)
    raw_ratios = compute_variance_ratios(eigenvalues)

    if score == "identity":
        ratios = raw_ratios.copy()
    elif score in ("sign", "symmsign"):
        ratios = convert_from_sign_eigenvalues(raw_ratios)
    else:
        # No conversion is known for ranks, so use Kendall's matrix along their axes.
        kendall_matrix = compute_score_covariance(sample, "symmsign", None, options)
        kendall_variances = np.einsum("ij,ij->i", axes @ kendall_matrix, axes)
        ratios = convert_from_sign_eigenvalues(
            compute_variance_ratios(kendall_variances)
        )
    return PrincipalAxes(center, axes, raw_ratios, ratios, n_iter)


def decompose_inner_shape(
    sample: Sample, score: str, center: Floats | None, options: SolverOptions
) -> PrincipalAxes:
    """Return the principal axes of the affine equivariant shape of `score`.

    The sample may have missing cells, collinear columns or heavy ties.
    """
    if score == "spearman":
        raise ValueError(
            'score_type="spearman" has no inner shape. With standardize="inner", use '
            'score_type="rank", which estimates the same matrix.'
        )
    span, span_center = reduce_to_span_about(sample, center)
    fit, is_fallback = fit_scatter_in_span(
        sample, span, score, options, ScatterOptions(span_center)
    )
    _, singular_values, axes = np.linalg.svd(fit.factor.T @ span.reconstruction)
    relative_variances = (singular_values / singular_values[0]) ** 2
    ratios = compute_variance_ratios(
        np.pad(relative_variances, (0, sample.p - span.sample.p))
    )
    total_variance = None
    if is_fallback or has_missing_cells(sample.values):
        if score != "identity" and not is_fallback:
            singular_values *= estimate_shape_scale(span.sample, fit)
        with np.errstate(over="ignore"):
            total_variance = float(singular_values @ singular_values)
    location = span.restore_point(fit.location) if center is None else center
    return PrincipalAxes(
        location, axes, ratios, ratios.copy(), fit.n_iter, total_variance
    )
