"""Invariant coordinates and independent components from two scatters."""

from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .._errors import NoSolutionError
from .._input.keywords import suggest_keywords, warn_at_caller
from .._input.options import (
    LagCount,
    SolverOptions,
    check_lags_applicable,
    validate_choice,
    validate_solver_options,
)
from .._input.sample import Sample
from .._numerics.linalg import whiten_rows
from .._numerics.medians import compute_medians
from .._numerics.pairing import resolve_score_lag_count
from .._tolerances import KURTOSIS_WARNING_TOL, ZERO_SKEWNESS_ATOL
from .._types import Floats, NanPolicy, Workers
from ..estimates.registry import (
    PAIRWISE_SCATTERS,
    SHAPE_SCATTERS,
    Scatter,
    ValidatedScatter,
    check_rows_for_model,
    compute_cov4_factor,
    fit_scaled_scatter,
    fit_scatter,
    validate_scatter,
)
from ..inference.result import HypothesisResult
from . import dimensions
from .base import ProjectionModel, compute_component_signs, validate_component_count
from .distances import SubspaceOptions
from .outliers import OutlierModel
from .span import reduce_to_span

_FOBI_SCATTERS = ("identity", "cov4")  # fourth-order blind identification
_MAX_LISTED_RUNS = 5  # in a warning

# Jackknife sizes. The warning is checked in every fit, so its jackknife is cheaper.
_TEST_GROUP_COUNT = 32
_TEST_MAX_ROWS = 2000
_WARNING_GROUP_COUNT = 12
_WARNING_MAX_ROWS = 300
_MIN_JACKKNIFE_ROWS_PER_COLUMN = 20


class CloseKurtosesWarning(UserWarning):
    """Some invariant coordinates have indistinguishable kurtoses, and may be mixed."""


class _InvariantCoordinates(NamedTuple):
    """All p invariant coordinates of the training rows, whether kept or not."""

    rows: Floats  # (n, p)
    kurtoses: Floats  # (p,), decreasing
    scatters: tuple[ValidatedScatter, ValidatedScatter]

    def get_moment_rows(self) -> Floats | None:
        """Return the rows if a scatter is a moment, which extreme rows dominate."""
        is_moment = any(scatter in _FOBI_SCATTERS for scatter in self.scatters)
        return self.rows if is_moment else None

    def compute_jackknife_errors(
        self,
        options: SolverOptions,
        group_count: int = _TEST_GROUP_COUNT,
        max_rows: int = _TEST_MAX_ROWS,
    ) -> Floats:
        """Return `dimensions.compute_jackknife_errors` for a large enough subsample."""
        n, p = self.rows.shape
        if any(scatter in _FOBI_SCATTERS for scatter in self.scatters):
            # A few extreme rows dominate the error of a moment, so use every row.
            max_rows = n
        max_rows = max(max_rows, _MIN_JACKKNIFE_ROWS_PER_COLUMN * p)
        return dimensions.compute_jackknife_errors(
            self.rows, self.scatters, self.kurtoses, options, group_count, max_rows
        )

    def find_close_kurtoses(self, options: SolverOptions) -> list[int]:
        """Return each j for which kurtoses j and j + 1 do not differ significantly."""
        if self.scatters == _FOBI_SCATTERS:
            spacing_errors = dimensions.compute_fobi_spacing_errors(
                self.rows, self.kurtoses
            )
        else:
            coarse_options = options._replace(tol=KURTOSIS_WARNING_TOL)
            try:
                errors = self.compute_jackknife_errors(
                    coarse_options, _WARNING_GROUP_COUNT, _WARNING_MAX_ROWS
                )
            except NoSolutionError:
                return list(range(len(self.kurtoses) - 1))
            spacing_errors = dimensions.compute_spacing_errors(errors)
        pvalues = dimensions.compute_spacing_pvalues(self.kurtoses, spacing_errors)
        return np.flatnonzero(pvalues > dimensions.SIGNIFICANCE_LEVEL).tolist()


class ICS(ProjectionModel, OutlierModel):
    """Invariant coordinate selection, and independent component analysis.

    Finds the coordinates in which one scatter is the identity and another is
    diagonal. They are the same for any affine transformation of the data.
    Outliers and clusters show in the first and the last ones.

    They are the independent sources of a linear mixture if the sources'
    kurtoses differ, and either both scatters have the independence property
    ("cov", "cov4", "symmsign", "symmhuber", "symmt") or at most one source is
    skewed.

    Parameters
    ----------
    n_components : int or "test", optional
        Keep this many coordinates, those of highest kurtosis. By default, one for
        each dimension: constant and collinear columns add none. "test" drops the
        most that `dimension_test` takes for noise at 5%, and keeps at least one.
    scatter1, scatter2 : str or callable, default="cov" and "cov4"
        The shapes "sign", "symmsign", "rank" and "signrank" of `spatial_shape`;
        "huber", "symmhuber", "t" and "symmt", which are `huber_scatter` and
        `t_scatter`, plain and symmetrised; the covariance "cov"; or the scatter
        of fourth moments "cov4". A callable maps an array to a matrix, an
        `Estimate` or a fitted covariance estimator. `scatter2` is applied to
        the data whitened by `scatter1`. With the more robust one first, heavy
        tails come first.
    n_lags : "auto", int or None, default="auto"
        For scatters over pairs of rows, as in `spatial_shape`.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.
    workers : int or concurrent.futures.Executor, optional
        Threads to use, or an executor. The result is the same for any choice.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The unmixing matrix. Each coordinate has its mean above its median.
    mixing_ : ndarray of shape (n_features, n_components)
    kurtosis_ : ndarray of shape (n_components,)
        The second scatter of each coordinate, in decreasing order. If that is a
        shape, the product of all of them, kept or not, is 1.
    location_ : ndarray of shape (n_features,)
        The centre of the first scatter, or the spatial median in its metric.
    n_lags_ : int or None
        The lags that were used; None if every pair was.
    n_components_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of `X` had names.

    Warns
    -----
    CloseKurtosesWarning
        If two kept coordinates have kurtoses within sampling error of each other.

    Notes
    -----
    In R: ``ICS::ICS``. The default pair is FOBI, which is not robust; for robust
    ICA use ``scatter1="symmsign", scatter2="symmhuber"``.

    `outlier_diagnostics` measures distances on the kept coordinates only. To screen
    for a few outliers among many columns, use ``n_components="test"``.

    References
    ----------
    .. [1] Sirkiä (2007), Spatial sign and rank based scatter matrices with
       applications, section 4.2.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sources = np.column_stack([rng.laplace(size=2000), rng.uniform(size=2000)])
    >>> estimated = ICS().fit_transform(sources @ [[1, 2], [3, 1]])
    >>> abs(np.corrcoef(estimated.T, sources.T)[:2, 2:]).round(1).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    @suggest_keywords
    def __init__(
        self,
        n_components: int | Literal["test"] | None = None,
        *,
        scatter1: Scatter = "cov",
        scatter2: Scatter = "cov4",
        n_lags: LagCount = "auto",
        nan_policy: NanPolicy = "raise",
        workers: Workers = None,
    ) -> None:
        self.n_components = n_components
        self.scatter1 = scatter1
        self.scatter2 = scatter2
        self.n_lags = n_lags
        self.nan_policy = nan_policy
        self.workers = workers

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the coordinates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            More rows than columns.
        y : ignored

        Returns
        -------
        self
        """
        scatter1 = validate_scatter(self.scatter1, "scatter1")
        scatter2 = validate_scatter(self.scatter2, "scatter2")
        if scatter1 == scatter2:
            raise ValueError(
                "scatter1 and scatter2 must differ to define coordinates; got "
                f"{self.scatter1!r} and {self.scatter2!r}."
            )
        scatters = (scatter1, scatter2)
        options = validate_solver_options(workers=self.workers, n_lags=self.n_lags)
        is_pairwise = scatter1 in PAIRWISE_SCATTERS or scatter2 in PAIRWISE_SCATTERS
        check_lags_applicable(is_pairwise, options, 'scatter1="symmsign"')
        training_sample = self._read_training_data(X)
        check_rows_for_model(training_sample, "ICS")
        span = reduce_to_span(training_sample)
        sample = span.sample

        # Whiten by the first scatter, then rotate to the eigenvectors of the second.
        factor, location = fit_scaled_scatter(sample, scatter1, options)
        whitening = whiten_rows(np.eye(sample.p), factor)
        rows = (sample.values - location) @ whitening
        second_factor = _fit_second_factor(sample, rows, whitening, scatters, options)
        rotation, singular_values, _ = np.linalg.svd(second_factor)
        if scatters == _FOBI_SCATTERS:
            rows = rows @ rotation
        else:
            # The jackknife's refits need exact ties, which einsum preserves.
            rows = np.einsum("ij,jk", sample.values - location, whitening @ rotation)
        coordinates = _InvariantCoordinates(rows, singular_values**2, scatters)

        kept_indices = self._select_coordinates(coordinates, options)
        components = (span.projection @ whitening @ rotation).T[kept_indices]
        signs = _compute_skewness_signs(rows.T[kept_indices], components)
        self.components_ = signs * components
        self.mixing_ = (
            span.reconstruction.T @ factor @ rotation[:, kept_indices] * signs.T
        )
        self.kurtosis_ = coordinates.kurtoses[kept_indices]
        self.location_ = span.restore_point(location)
        self.n_components_ = len(kept_indices)
        self._n_features_out = len(kept_indices)
        self.n_lags_ = None
        if is_pairwise:
            self.n_lags_ = resolve_score_lag_count(sample.values, options)
        self._coordinates = coordinates
        subspace_options = SubspaceOptions(self.n_components_, is_affine=True)
        if self.n_components_ == sample.p:
            self._store_training_data(training_sample, subspace_options)
        else:
            # Coordinates that the covariance standardises keep their scale, as in
            # Archimbaud, Nordhausen and Ruiz-Gazen (2018).
            self._store_training_data(
                training_sample,
                subspace_options,
                self.components_.T,
                excludes_outliers=scatter1 != "identity",
            )
        if self.n_components_ > 1:
            close_indices = coordinates.find_close_kurtoses(options)
            _warn_if_kurtoses_close(
                close_indices,
                kept_indices,
                self.get_feature_names_out().tolist(),
                sample.n,
            )
        return self

    def _select_coordinates(
        self, coordinates: _InvariantCoordinates, options: SolverOptions
    ) -> list[int]:
        """Return the indices of the coordinates that `n_components` keeps."""
        kurtoses = coordinates.kurtoses
        p = len(kurtoses)
        if not isinstance(self.n_components, str):
            count = validate_component_count(self.n_components, p, "dimensions of X")
            return list(range(count))

        validate_choice("n_components", self.n_components, ("test",), "a number")
        errors = coordinates.compute_jackknife_errors(options)
        moment_rows = coordinates.get_moment_rows()
        test = partial(
            dimensions.run_equal_kurtosis_test,
            kurtoses,
            errors,
            moment_rows=moment_rows,
        )
        max_k = p - 2  # equal kurtoses need at least two noise coordinates
        k = dimensions.estimate_dimension(test, max_k)
        kept_indices = list(range(p))
        if k <= max_k:
            noise_slice, _ = dimensions.find_noise_coordinates(
                kurtoses, errors, k, moment_rows=moment_rows
            )
            del kept_indices[noise_slice]
        return kept_indices or [0]

    def dimension_test(
        self, k: int, *, method: Literal["auto", "asymptotic"] = "auto"
    ) -> HypothesisResult:
        """Test that all but `k` coordinates are spherical noise, normal or not.

        Noise has one kurtosis in every direction. It is taken to be the neighbouring
        coordinates whose kurtoses differ least, so the `k` may lie at either end.

        Parameters
        ----------
        k : int
            From 0 to two fewer than the dimensions, however many were kept.
        method : {"auto", "asymptotic"}, default="auto"
            "auto" measures the sampling error by refitting without groups of rows.
            "asymptotic", for the default scatters, is the test of Nordhausen, Oja
            and Tyler (2022), ICtest's ``FOBIasymp``, which needs normal noise.

        Returns
        -------
        HypothesisResult
            A small `pvalue` says that more than `k` coordinates carry structure.
        """
        self._check_fitted()
        coordinates = self._coordinates
        n, p = coordinates.rows.shape
        if validate_choice("method", method, ("auto", "asymptotic")) == "auto":
            options = validate_solver_options(workers=self.workers, n_lags=self.n_lags)
            errors = coordinates.compute_jackknife_errors(options)
            test = partial(
                dimensions.run_equal_kurtosis_test,
                coordinates.kurtoses,
                errors,
                moment_rows=coordinates.get_moment_rows(),
            )
        elif coordinates.scatters == _FOBI_SCATTERS:
            test = partial(dimensions.run_fobi_eigenvalue_test, coordinates.kurtoses, n)
        else:
            raise ValueError(
                'method="asymptotic" is for the scatters "cov" and "cov4"; got '
                f'{self.scatter1!r} and {self.scatter2!r}. Use method="auto".'
            )
        return dimensions.run_dimension_test(test, k, p - 2, n, p, "kurtoses")

    def transform(self, X: ArrayLike) -> Floats:
        """Return the invariant coordinates of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Named columns may come in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            With ``nan_policy="omit"``, NaN for incomplete rows.
        """
        rows = self._read_new_data(X).values - self.location_
        coordinates: Floats = rows @ self.components_.T
        return coordinates

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Mix coordinates back into rows in the original units.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Coordinates, as `transform` returns them. Set a column to zero to
            remove that source.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        rows: Floats = self._read_scores(X) @ self.mixing_.T + self.location_
        return rows


def _fit_second_factor(
    sample: Sample,
    whitened: Floats,
    whitening: Floats,
    scatters: tuple[ValidatedScatter, ValidatedScatter],
    options: SolverOptions,
) -> Floats:
    """Return a (p, p) factor of the second scatter of the (n, p) `whitened` rows.

    Those are the centred rows of `sample` times `whitening`. A shape is scaled to
    determinant 1.
    """
    if scatters == _FOBI_SCATTERS:
        return compute_cov4_factor(whitened, sample)
    scatter = scatters[1]
    if callable(scatter):
        return fit_scatter(Sample(whitened), scatter, options).factor
    # A named scatter is affine equivariant, so fit the raw rows, whose ties are exact.
    factor = whitening.T @ fit_scatter(sample, scatter, options).factor
    if scatter in SHAPE_SCATTERS:
        factor /= np.exp(np.log(factor.diagonal()).mean())
    return factor


def _compute_skewness_signs(coordinates: Floats, components: Floats) -> Floats:
    """Return the (k, 1) signs that put each coordinate's mean above its median.

    `coordinates` is (k, n). For a symmetric coordinate, the sign makes the largest
    entry in its row of `components`, (k, p), positive.
    """
    n = coordinates.shape[1]
    means = coordinates.mean(axis=1, keepdims=True)
    # Counting the values on each side of the mean avoids most computations of medians.
    skewness = n - 2.0 * np.count_nonzero(coordinates > means, axis=1)
    is_ambiguous = np.abs(skewness) <= 1
    if is_ambiguous.any():
        medians = compute_medians(coordinates[is_ambiguous])
        skewness[is_ambiguous] = means[is_ambiguous, 0] - medians
        skewness[np.abs(skewness) < ZERO_SKEWNESS_ATOL] = 0
    signs: Floats = np.sign(skewness)[:, None]
    if signs.all():
        return signs
    return np.where(signs == 0, compute_component_signs(components), signs)


def _warn_if_kurtoses_close(
    close_indices: list[int], kept_indices: list[int], names: list[str], n: int
) -> None:
    """Warn of each run of kept coordinates in which every pair (j, j + 1) is close."""
    name_by_index = dict(zip(kept_indices, names, strict=True))
    runs: list[list[str]] = []
    for j in close_indices:
        if j not in name_by_index or j + 1 not in name_by_index:
            continue
        if not runs or runs[-1][-1] != name_by_index[j]:
            runs.append([name_by_index[j]])
        runs[-1].append(name_by_index[j + 1])
    if not runs:
        return
    descriptions = [
        f"{run[0]} {'and' if len(run) == 2 else 'to'} {run[-1]}" for run in runs
    ]
    if len(descriptions) > _MAX_LISTED_RUNS:
        descriptions = [*descriptions[:_MAX_LISTED_RUNS], "..."]
    warn_at_caller(
        f"The kurtoses of coordinates {'; '.join(descriptions)} differ too little for "
        f"{n} rows to separate them, so each may be a mixture of sources. Other "
        "coordinates and outlier distances are not affected.",
        CloseKurtosesWarning,
    )
