"""P-values from a permutation or sign-flip distribution, exact or approximated."""

import numpy as np
from scipy import special

from ..._numerics.rows import iterate_chunks
from ..._tolerances import LATTICE_TIE_ATOL, STATISTIC_TIE_RTOL
from ..._types import Floats, Integers, Workers
from .distributions import NullDistribution
from .moments import compute_beta_tail
from .options import PValueOptions
from .resampling import Resampler, Resamples, describe_resamples, resample_statistic
from .selection import (
    NOMINAL_LEVEL,
    classify_null_distribution,
    is_size_accepted,
    select_resample_count,
)
from .values import PValues, compute_chi_squared_pvalues

_BETA_METHOD = "beta approximation to the permutation distribution"
_MAX_GRAM_ELEMENTS_PER_BATCH = 2**20


def compute_resampling_pvalue(
    resampler: Resampler, observed: float, options: PValueOptions, workers: Workers
) -> PValues:
    """Return one sample's p-value, by enumeration or Monte Carlo."""
    requested_count = select_resample_count(options, resampler.cost)
    draws = resample_statistic(resampler, requested_count, options.seed, workers)
    method = describe_resamples(resampler.scheme, len(draws.statistics), draws.exact)
    values = np.array([draws.compute_pvalue(observed)])
    return PValues(values, [method], [draws], draws.is_floor(values))


def compute_null_pvalues(
    null: NullDistribution,
    statistic: Floats,
    df: int | None,
    options: PValueOptions,
    workers: Workers,
) -> PValues:
    """Refer each sample's `statistic` to `null`, by the method in `options`.

    `df` is None if the statistic has no chi-squared limit.
    """
    if options.method == "asymptotic" and df:
        return compute_chi_squared_pvalues(statistic * null.chi_squared_scale, df)
    if options.method == "resample":
        parts = [
            compute_resampling_pvalue(
                null.build_resampler(index), value, options, workers
            )
            for index, value in enumerate(statistic)
        ]
        pvalues = PValues.concatenate(parts)
    else:
        pvalues = _compute_auto_pvalues(null, statistic, df, options, workers)
    return pvalues.bound_below(null.compute_min_pvalue())


def _compute_auto_pvalues(
    null: NullDistribution,
    statistic: Floats,
    df: int | None,
    options: PValueOptions,
    workers: Workers,
) -> PValues:
    """Start from chi-squared p-values, and replace those that are unreliable."""
    mean, variance = null.compute_moments()
    # Without df the critical value is infinite, so every value is replaced.
    chi_squared = compute_chi_squared_pvalues(
        statistic * null.chi_squared_scale, df or 1
    )
    critical_value = special.chdtri(df, NOMINAL_LEVEL) if df else np.inf
    classification = classify_null_distribution(null, mean, variance, critical_value)
    if classification.keeps_chi_squared.all():
        return chi_squared

    values = chi_squared.values
    methods = list(chi_squared.methods)
    is_pending = ~classification.keeps_chi_squared
    if null.has_third_moment:
        indices = np.flatnonzero(classification.allows_beta)
        values[indices] = _compute_beta_pvalues(
            null, statistic * null.chi_squared_scale, mean, variance, indices
        )
        is_pending[indices] = np.isnan(values[indices])
        for index in indices.tolist():
            methods[index] = _BETA_METHOD

    critical_values = np.broadcast_to(
        critical_value / null.chi_squared_scale, values.shape
    )
    resamples: list[Resamples] = []
    is_bound = np.zeros(len(values), bool)
    for index in np.flatnonzero(is_pending).tolist():
        pvalue, has_accepted_size = _compute_discrete_pvalue(
            null, index, statistic[index], critical_values[index], options, workers
        )
        if has_accepted_size and classification.checks_chi_squared[index]:
            continue
        values[index] = pvalue.values[0]
        methods[index] = pvalue.methods[0]
        resamples += pvalue.resamples
        is_bound[index] = pvalue.get_bound_mask()[0]
    if len(resamples) < len(values):
        resamples = []
    return PValues(values, methods, resamples, is_bound)


def _compute_beta_pvalues(
    null: NullDistribution,
    statistic: Floats,
    mean: Floats,
    variance: Floats,
    indices: Integers,
) -> Floats:
    """Return the beta approximation of the samples in `indices`; NaN if undefined."""
    pvalues = np.empty(len(indices))
    for chunk in iterate_chunks(len(indices), null.n**2, _MAX_GRAM_ELEMENTS_PER_BATCH):
        batch = indices[chunk]
        third_moment, bound = null.compute_third_moment_and_bound(batch)
        pvalues[chunk] = compute_beta_tail(
            statistic[batch], mean[batch], variance[batch], third_moment, bound
        )
    return pvalues


def approximate_null_tail(
    null: NullDistribution, statistic: Floats, options: PValueOptions
) -> PValues:
    """Return p-values for the far tail, where chi-squared is too conservative.

    They come from the beta approximation or, if the statistic is too discrete for that,
    as for ``method="auto"``.
    """
    automatic_options = PValueOptions("auto", rng=options.rng)
    return compute_null_pvalues(null, statistic, None, automatic_options, 1)


def _compute_discrete_pvalue(
    null: NullDistribution,
    index: int,
    observed: float,
    critical_value: float,
    options: PValueOptions,
    workers: Workers,
) -> tuple[PValues, bool]:
    """Return sample `index`'s p-value from its exact distribution, or by resampling.

    Also return whether the chi-squared test, which rejects above `critical_value`, has
    an accepted size under that distribution.
    """
    exact = null.find_exact_distribution(index)
    if exact is None:
        resampler = null.build_resampler(index)
        pvalue = compute_resampling_pvalue(resampler, observed, options, workers)
        size = (pvalue.resamples[0].statistics > critical_value).mean()
        return pvalue, is_size_accepted(size, is_exact=False)
    threshold = observed * (1 - STATISTIC_TIE_RTOL) - LATTICE_TIE_ATOL
    tail = float(exact.probabilities @ (exact.statistics >= threshold))
    size = float(exact.probabilities @ (exact.statistics > critical_value))
    pvalue = PValues.from_values(min(tail, 1.0), exact.name)
    return pvalue, is_size_accepted(size, is_exact=True)
