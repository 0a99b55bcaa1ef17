"""The covariance of a clustered regression, from the sandwiches of its two strata.

A contrast is the sum of a within part and a between part (clusters.py). Both are
estimated from the same clusters, so their covariance is that of the clusters' terms.
"""

from typing import NamedTuple

import numpy as np

from .._numerics.linalg import try_cholesky
from .._numerics.rows import compute_row_norms, iterate_chunks
from .._tolerances import SANDWICH_DENOMINATOR_FLOOR, STRATUM_CONTRAST_RTOL
from .._types import Floats, Integers
from .clusters import StratifiedFit
from .sandwich import JointCovariance, Sandwich, estimate_sandwich


class _Stratum(NamedTuple):
    sandwich: Sandwich | None  # None without coefficients, or without residuals
    contrast_map: Floats  # from the model's contrasts to the stratum's
    loadings: Floats  # from the model's contrasts to the stratum's design contrasts
    units: Integers  # the cluster of each of the sandwich's units


class StratifiedSandwich:
    """Has the methods of `Sandwich` that take contrasts, for a `StratifiedFit`."""

    def __init__(self, fit: StratifiedFit) -> None:
        self.cluster_count = fit.between.y.n
        self.p = fit.between.y.p
        predictors = fit.predictors
        self.strata = []
        for part, contrast_map, codes, units in [
            (
                fit.within,
                predictors.within_loadings,
                predictors.within_codes,
                predictors.within_clusters,
            ),
            (
                fit.between,
                predictors.between_loadings,
                None,
                np.arange(self.cluster_count),
            ),
        ]:
            if part is None:
                continue
            loadings = contrast_map @ part.basis.compute_loadings(
                part.options.intercept
            )
            sandwich = None
            if loadings.size and part.residual_df:
                sandwich = estimate_sandwich(part, cluster_codes=codes)
            self.strata.append(_Stratum(sandwich, contrast_map, loadings, units))
        self.loadings = np.hstack([stratum.loadings for stratum in self.strata])

    def _split_contrasts(self, contrasts: Floats) -> list[tuple[_Stratum, Floats]]:
        """Return each stratum that `contrasts` involve, with its part of them."""
        atol = STRATUM_CONTRAST_RTOL * compute_row_norms(contrasts @ self.loadings)
        parts = []
        for stratum in self.strata:
            is_involved = np.linalg.norm(contrasts @ stratum.loadings, axis=1) > atol
            if is_involved.any():
                parts.append(
                    (stratum, contrasts @ stratum.contrast_map * is_involved[:, None])
                )
        return parts

    def _compute_cluster_errors(self, stratum: _Stratum, contrasts: Floats) -> Floats:
        """Return every cluster's influence (cluster_count, q, p) in one stratum."""
        errors = np.zeros((self.cluster_count, len(contrasts), self.p))
        if stratum.sandwich is not None:
            errors[stratum.units] = stratum.sandwich.compute_unit_errors(contrasts)
        return errors

    def _compute_stratum_errors(
        self, stratum: _Stratum, contrasts: Floats
    ) -> tuple[Floats, Floats]:
        """Return one stratum's standard errors and degrees of freedom, each (q, p)."""
        if stratum.sandwich is not None:
            return stratum.sandwich.compute_errors_and_df(contrasts)
        df = np.ones((len(contrasts), self.p))
        return np.where(contrasts.any(axis=1, keepdims=True), np.nan, 0 * df), df

    def compute_errors_and_df(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the standard errors and their degrees of freedom, each (q, p).

        The strata's variance estimates may be perfectly correlated, so the degrees of
        freedom are the harmonic mean of theirs, weighted by the variances.
        """
        errors = np.zeros((len(contrasts), self.p))
        df = np.full(errors.shape, np.inf)
        for chunk in iterate_chunks(len(contrasts), self.cluster_count * self.p, 2**20):
            parts = self._split_contrasts(contrasts[chunk])
            estimates = np.array(
                [self._compute_stratum_errors(*part) for part in parts]
            )
            if len(parts) == 1:
                errors[chunk], df[chunk] = estimates[0]
            elif parts:
                scales = np.hypot(*estimates[:, 0]) + SANDWICH_DENOMINATOR_FLOOR
                within, between = (
                    self._compute_cluster_errors(*part) / scales for part in parts
                )
                errors[chunk] = (
                    scales * (1 + 2 * (within * between).sum(axis=0)).clip(0) ** 0.5
                )
                fractions = (estimates[:, 0] / scales) ** 2
                inverse_df = (fractions / estimates[:, 1]).sum(axis=0)
                df[chunk] = 1 / (inverse_df + SANDWICH_DENOMINATOR_FLOOR)
        return errors, df

    def compute_contrast_covariance(self, contrasts: Floats) -> Floats:
        """Return the covariance (q, p, q, p) of `contrasts`, in the original units."""
        covariance = np.zeros((len(contrasts), self.p) * 2)
        parts = self._split_contrasts(contrasts)
        for stratum, part in parts:
            if stratum.sandwich is None:
                is_involved = part.any(axis=1)
                covariance[is_involved] = np.nan
                covariance[:, :, is_involved] = np.nan
            else:
                covariance += stratum.sandwich.compute_contrast_covariance(part)
        if len(parts) == 2:
            within, between = (self._compute_cluster_errors(*part) for part in parts)
            cross_covariance = np.tensordot(within, between, (0, 0))
            covariance += cross_covariance + cross_covariance.transpose(2, 3, 0, 1)
        return covariance

    def compute_joint_covariance(self, contrasts: Floats) -> JointCovariance | None:
        """Return the covariance for a joint test, or None if it is inestimable.

        Contrasts that involve both strata take the smallest of their marginal degrees
        of freedom.
        """
        parts = self._split_contrasts(contrasts)
        if len(parts) == 1:
            stratum, part = parts[0]
            if stratum.sandwich is None:
                return None
            return stratum.sandwich.compute_joint_covariance(part)
        errors, df = self.compute_errors_and_df(contrasts)
        if np.isnan(errors).any() or df.min() < errors.size - 0.5:
            return None
        covariance = self.compute_contrast_covariance(contrasts)
        factor = try_cholesky(covariance.reshape(errors.size, -1))
        return (
            None if factor is None else JointCovariance(factor, float(df.min()), False)
        )
