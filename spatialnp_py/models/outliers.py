"""Outlier diagnostics, shared by every model of a single table."""

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import InsufficientDataError
from .._input.options import validate_choice, validate_float
from .._input.sample import Sample
from .._input.size_checks import check_memory_limit
from .._report import Report
from .._tolerances import MAX_OUTLIER_QUANTILE
from .._types import Floats, Labelled, ReportSections
from ..estimates.columns import has_missing_cells
from .base import BaseModel
from .cutoffs import (
    SparseTail,
    Tail,
    find_common_sparse_rows,
    fit_tail,
    has_subpopulations,
)
from .distances import (
    ORTHOGONAL_COLUMN,
    SCORE_COLUMN,
    ReferenceFit,
    SubspaceOptions,
    compute_cutoff_ratios,
    fit_reference,
)
from .forward_search import find_inliers, set_column_scales
from .marginal_distances import compute_marginal_distances, find_incomplete_inliers

if TYPE_CHECKING:
    import pandas as pd

MIN_TRAINING_ROWS = 5

Cutoff: TypeAlias = Literal["adaptive", "normal"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OutlierDiagnostics(Report):
    """Distances of rows within a model's subspace and from it, with outlier flags.

    Attributes
    ----------
    score_distance : ndarray or Series of shape (n_samples,)
        Norm of the scores, each in units of its standard deviation. Where the
        subspace has every dimension, this is the Mahalanobis distance.
    orthogonal_distance : ndarray or Series of shape (n_samples,)
        Norm of the residual from the subspace, corrected for leverage.
    score_cutoff, orthogonal_cutoff : float
        Upper prediction limits for inliers, estimated from the training data.
    is_outlier : ndarray or Series of shape (n_samples,)
        Whether either distance exceeds its cut-off. A row that `nan_policy` omits
        has no flag: it is `pandas.NA` in a Series, and masked in an array.
    """

    score_distance: Labelled
    orthogonal_distance: Labelled
    score_cutoff: float
    orthogonal_cutoff: float
    is_outlier: Labelled

    def to_frame(self) -> "pd.DataFrame":
        """Return both distances and the outlier flag of each row."""
        import pandas as pd

        names = ("score_distance", "orthogonal_distance", "is_outlier")
        table = pd.DataFrame({name: getattr(self, name) for name in names})
        if table.isna().any(axis=None):
            return table.astype({"is_outlier": "boolean"})
        return table

    def _build_sections(self) -> ReportSections:
        table = self.to_frame()
        flags = table.pop("is_outlier")
        sections: dict[str, object] = {"Score cut-off": f"{self.score_cutoff:.4g}"}
        if table["orthogonal_distance"].any():
            sections["Orthogonal cut-off"] = f"{self.orthogonal_cutoff:.4g}"
        else:
            del table["orthogonal_distance"]
        incomplete_count = flags.isna().sum()
        if incomplete_count:
            sections["Not assessed"] = f"{incomplete_count} incomplete row(s)"
        if flags.any():
            sections["Outliers"] = table[flags].map("{:.4g}".format)
        return f"{flags.sum()} of {flags.count()} rows are outliers", sections


class ScreeningOptions(NamedTuple):
    """How a model measures the distances of rows."""

    subspace: SubspaceOptions
    # (p, k): maps the rows to the coordinates in which they are measured.
    projection: Floats | None = None
    # If False, distances are from a fit to all training rows, outliers included.
    excludes_outliers: bool = True

    def project_rows(self, rows: Floats) -> Floats:
        """Return the coordinates of (n, p) rows."""
        if self.projection is None:
            return rows
        # Unlike a matrix product, einsum maps equal rows to exactly equal rows.
        coordinates: Floats = np.einsum("ij,jk", rows, self.projection)
        return coordinates


class _ScreeningFit(NamedTuple):
    """The fit to the training data, and a lookup table of the rows that it used."""

    reference: ReferenceFit
    tail: Tail | None  # None for the normal cutoffs
    sorted_keys: NDArray[np.void]  # (m,): one for each distinct fitted row
    held_out_distances: Floats  # (m, 2), in the order of the keys

    def compute_distances(self, rows: Floats, coordinates: Floats) -> Floats:
        """Return (n, 2) distances. A row that was fitted gets its held-out ones."""
        distances = compute_marginal_distances(self.reference.subspace, coordinates)
        keys = _encode_row_keys(rows)
        indices = self.sorted_keys.searchsorted(keys).clip(
            max=len(self.sorted_keys) - 1
        )
        is_fitted = self.sorted_keys[indices] == keys
        distances[is_fitted] = self.held_out_distances[indices[is_fitted]]
        return distances

    def compute_cutoffs(self, tail_probability: float) -> Floats:
        """Return the (2,) cutoffs of the score distance and the orthogonal distance."""
        cutoffs = self.reference.compute_cutoffs(tail_probability)
        if self.tail is None:
            return cutoffs
        single_tail = self.reference.split_tail_probability(tail_probability)
        return self.tail.adjust_cutoffs(cutoffs, single_tail)


class OutlierModel(BaseModel):
    """A model that stores its training rows, and finds their inliers on first use."""

    _screening_fits: dict[Cutoff, _ScreeningFit]

    def outlier_diagnostics(
        self, X: ArrayLike, *, quantile: float = 0.975, cutoff: Cutoff = "adaptive"
    ) -> OutlierDiagnostics:
        """Flag the rows that lie too far from the bulk of the training data.

        Distances are from a refit, by means and covariances, to the training rows
        that are not gross outliers. The first call finds those rows. A training row
        is measured as if it were new, so one pair of cut-offs serves for all, and
        no flag depends on the other rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, or others. With ``nan_policy="marginalize"``, a row
            is measured on its observed cells.
        quantile : float, default=0.975
            The fraction of uncontaminated data that should go unflagged.
        cutoff : {"adaptive", "normal"}, default="adaptive"
            "normal" assumes a normal population. "adaptive" raises the cut-offs as
            far as the training distances make heavy tails or skewness probable.

        Returns
        -------
        OutlierDiagnostics
            Indexed like `X`, if that is a pandas DataFrame.
        """
        return self._diagnose_sample(self._read_new_data(X), quantile, cutoff)

    def _diagnose_sample(
        self, sample: Sample, quantile: float, cutoff: Cutoff
    ) -> OutlierDiagnostics:
        """Return the diagnostics of a sample whose columns are in the fitted order."""
        tail_probability = 1 - validate_float(
            "quantile", quantile, 0.5, MAX_OUTLIER_QUANTILE, include_lower=True
        )
        validate_choice("cutoff", cutoff, ("adaptive", "normal"))
        options = self._screening_options
        if cutoff not in self._screening_fits:
            rows = _repeat_rows(self._training_rows, self._training_weights)
            self._screening_fits[cutoff] = _fit_screening(rows, options, cutoff)
        fit = self._screening_fits[cutoff]

        is_missing = np.isnan(sample.values)
        if self._get_nan_rule().marginalize:
            is_assessed = ~is_missing.all(axis=1)
        else:
            is_assessed = ~is_missing.any(axis=1)
        rows = sample.values[is_assessed]
        distances = np.full((sample.n, 2), np.nan)
        distances[is_assessed] = fit.compute_distances(rows, options.project_rows(rows))
        cutoffs = fit.compute_cutoffs(tail_probability)
        is_outlier = compute_cutoff_ratios(distances, cutoffs) > 1
        if not is_assessed.all():
            is_outlier = np.ma.array(is_outlier, mask=~is_assessed)
        diagnostics = OutlierDiagnostics(
            score_distance=distances[:, SCORE_COLUMN],
            orthogonal_distance=distances[:, ORTHOGONAL_COLUMN],
            score_cutoff=float(cutoffs[SCORE_COLUMN]),
            orthogonal_cutoff=float(cutoffs[ORTHOGONAL_COLUMN]),
            is_outlier=is_outlier,
        )
        if sample.index is None:
            return diagnostics
        table = diagnostics.to_frame().set_axis(sample.index)
        return replace(
            diagnostics,
            score_distance=table["score_distance"],
            orthogonal_distance=table["orthogonal_distance"],
            is_outlier=table["is_outlier"],
        )

    def _store_training_data(
        self,
        sample: Sample,
        subspace_options: SubspaceOptions,
        projection: Floats | None = None,
        *,
        excludes_outliers: bool = True,
    ) -> None:
        """Store what `outlier_diagnostics` needs, and mark the model as fitted."""
        self._training_rows = sample.values.copy()
        self._training_weights = copy.copy(sample.weights)
        self._screening_options = ScreeningOptions(
            subspace_options, projection, excludes_outliers
        )
        self._screening_fits = {}
        self._record_features(sample)


def _repeat_rows(rows: Floats, weights: Floats | None) -> Floats:
    """Return the (n, p) rows, each as often as its frequency weight says."""
    if weights is None:
        return rows
    fractions = weights[weights % 1 != 0]
    if len(fractions):
        raise ValueError(
            "outlier_diagnostics leaves out one observation at a time, so the model's "
            f"sample_weight must hold integers; got {fractions[0]:g}."
        )
    check_memory_limit(
        (int(weights.sum()), rows.shape[1]),
        "The rows repeated by sample_weight",
        "Fit the model with smaller weights.",
    )
    return rows.repeat(weights.astype(np.intp), axis=0)


def _fit_screening(
    rows: Floats, options: ScreeningOptions, cutoff: Cutoff
) -> _ScreeningFit:
    """Find the inliers among the (n, p) training rows, fit them and index them."""
    min_rows = MIN_TRAINING_ROWS
    if options.subspace.is_affine:
        min_rows = max(min_rows, options.subspace.max_components + 2)
    if len(rows) < min_rows:
        raise InsufficientDataError(
            f"The model was fitted to {len(rows)} rows, but cut-offs for its "
            f"distances need at least {min_rows}."
        )
    coordinates = options.project_rows(rows)
    search = find_incomplete_inliers if has_missing_cells(rows) else find_inliers
    inliers = search(coordinates, options.subspace)
    if cutoff == "adaptive" and has_subpopulations(inliers.scores, len(rows)):
        inliers = search(
            coordinates, options.subspace._replace(excludes_clusters=False)
        )

    is_fitted = inliers.is_inlier
    reference = inliers.reference
    if not options.excludes_outliers:
        is_fitted = np.ones(len(rows), dtype=bool)
        reference = fit_reference(coordinates, options.subspace)
    is_common = find_common_sparse_rows(rows) if cutoff == "adaptive" else None
    if is_common is not None:
        is_fitted = is_fitted | is_common
        subspace_options = options.subspace
        if subspace_options.is_affine:
            subspace_options = set_column_scales(coordinates, subspace_options)
        reference = fit_reference(coordinates[is_fitted], subspace_options)
    distances = compute_marginal_distances(reference.subspace, coordinates)
    distances[is_fitted] = reference.held_out_distances
    sorted_keys, first_indices = np.unique(
        _encode_row_keys(rows[is_fitted]), return_index=True
    )
    tail: Tail | None = None
    if is_common is not None:
        tail = SparseTail(reference.held_out_distances)
    elif cutoff == "adaptive":
        tail = fit_tail(inliers, reference, distances)
    return _ScreeningFit(
        reference,
        tail,
        sorted_keys,
        reference.held_out_distances[first_indices],
    )


def _encode_row_keys(rows: Floats) -> NDArray[np.void]:
    """Return each row's bytes as one value that can be sorted and compared."""
    rows = np.add(rows, 0.0, order="C")  # -0.0 becomes 0.0
    rows[np.isnan(rows)] = np.nan  # one bit pattern for every NaN
    return rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
