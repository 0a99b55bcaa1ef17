"""Differences and averages of pairs of rows with missing (NaN) cells.

A pair has the cells that both of its rows have. If cells are missing completely at
random, so are those of the pairs, and an estimator for incomplete rows applies to them.
"""

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.size_checks import check_memory_limit
from .._numerics.pairing import resolve_lag_count, select_pairs
from .._types import Floats, Integers
from .columns import get_row_weights, has_missing_cells, standardize_columns

# The pairs are stored, and each has its own E-step, so "auto" takes fewer of them than
# for complete rows. The minimum adds about a third of a standard error.
_MAX_AUTO_PAIR_COUNT = 20_000
_MIN_AUTO_LAG_COUNT = 16


def limit_incomplete_lags(sample: Sample, options: SolverOptions) -> SolverOptions:
    """Return `options` with ``n_lags="auto"`` resolved, if cells are missing."""
    if options.n_lags != "auto" or not has_missing_cells(sample.values):
        return options
    lag_count = max(_MAX_AUTO_PAIR_COUNT // sample.n, _MIN_AUTO_LAG_COUNT)
    return options._replace(n_lags=lag_count)


def build_differences(sample: Sample, options: SolverOptions) -> Sample:
    """Return the weighted differences of the pairs of distinct observations."""
    first, second, weights = _select_pair_indices(sample, options, -1)
    return _build_pair_sample(
        sample, sample.values[first] - sample.values[second], weights
    )


def build_walsh_averages(sample: Sample, options: SolverOptions) -> Sample:
    """Return the weighted averages of all pairs, an observation's own included."""
    first, second, weights = _select_pair_indices(sample, options, 1)
    halves = sample.values / 2
    return _build_pair_sample(sample, halves[first] + halves[second], weights)


def _select_pair_indices(
    sample: Sample, options: SolverOptions, self_pair_offset: int
) -> tuple[Integers, Integers, Floats]:
    """Return the (m,) row indices of the pairs, and their weights.

    A row of weight w forms ``w (w + self_pair_offset) / 2`` pairs with itself.
    """
    n = sample.n
    lag_count = resolve_lag_count(sample.values, options)
    check_memory_limit(
        (n * (lag_count or n // 2), sample.p),
        "The pairs of incomplete rows",
        "Use a smaller n_lags.",
    )
    pair_scale = 1.0
    if lag_count is None:
        first, second = np.triu_indices(n, 1)
    else:
        first = np.arange(n).repeat(lag_count)
        second = first + np.tile(np.arange(1, lag_count + 1), n)
        if options.seed is None:  # the band follows the rows' order, and is not cyclic
            first = first[second < n]
            second = second[second < n]
        else:
            filled = np.nan_to_num(standardize_columns(sample).sample.values)
            selection = select_pairs(filled, options._replace(n_lags=lag_count))
            assert selection is not None
            first = selection.order[first]
            second = selection.order[second % n]
        pair_scale = n * (n - 1) / 2 / len(first)
    weights = get_row_weights(sample)
    return (
        np.append(first, np.arange(n)),
        np.append(second, np.arange(n)),
        np.append(
            pair_scale * weights[first] * weights[second],
            weights * (weights + self_pair_offset) / 2,
        ),
    )


def _build_pair_sample(sample: Sample, values: Floats, weights: Floats) -> Sample:
    """Return the (m, p) `values` that have a positive weight and an observed cell."""
    is_used = (weights > 0) & ~np.isnan(values).all(axis=1)
    return sample._replace(values=values[is_used], index=None, weights=weights[is_used])
