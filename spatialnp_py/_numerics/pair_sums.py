"""For each row, sums over its pairs, which the variances of rank methods need.

u is the spatial sign, and ``u_ij = u(rows[i] - rows[j])``. Sums within one sample
honour ``options.n_lags``, and merge duplicate rows. The time estimates are heuristics
that set the size of the tasks.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._input.options import SolverOptions
from .._input.validation import IDENTITY_FACTOR
from .._tolerances import TIED_DIFFERENCE_ATOL
from .._types import Floats, Integers, Workers
from .accumulator import estimate_pass_seconds
from .equations import build_score_equation
from .kernels import pair_moments
from .kernels.pairs import accumulate_sums
from .kernels.workspace import (
    CHUNK_ROWS,
    NO_ROW_WEIGHTS,
    STRIP_STRIDE,
    KernelData,
    Whitening,
    allocate_aligned,
    allocate_sums,
    compute_padded_length,
    to_padded_columns,
)
from .linalg import symmetrize_lower, whiten_preserving_ties
from .medians import compute_upper_median
from .pairing import (
    EXACT_ROWS,
    SHORTCUT_ROWS,
    PairSelection,
    resolve_lag_count,
    select_pairs,
)
from .parallel import TaskArguments, run_tasks, split_into_tasks
from .rows import find_unique_rows
from .univariate import sum_weighted_univariate_signs

_RowIndex: TypeAlias = Integers | slice
_GroupCodes: TypeAlias = NDArray[np.signedinteger]

_MAX_TASK_ELEMENTS = 2**20
_MAX_UNSPLIT_ROWS = 128  # a sample this small is never split into tasks
# The minimum mean row count of a cell (rows with equal group codes and weights).
# Below it, the overhead of one task per pair of cells exceeds the time saved.
_MIN_MEAN_CELL_SIZE = 350


def _run_row_tasks(
    task: Callable[..., Floats],
    build_arguments: Callable[[_RowIndex], TaskArguments],
    row_count: int,
    pairs: PairSelection | None,
    seconds_per_pair: float,
    workers: Workers,
    output_count: int | None = None,
    max_task_rows: int | None = None,
) -> Iterator[tuple[slice, Floats]]:
    """Yield ranges of rows with ``task(*build_arguments(rows), start, stop, lags)``.

    The ranges index ``pairs.order`` if there are `pairs`. Otherwise they index the
    first `output_count` rows of the sample, by default all.
    """
    lags = None
    if pairs:
        lags = pairs.lags
        row_count = output_count = len(pairs.order)
    elif output_count is None:
        output_count = row_count
    padded_partner_count = 2 * lags + 64 if lags else row_count + 32
    seconds = output_count * padded_partner_count * seconds_per_pair
    ranges = split_into_tasks(
        output_count,
        seconds,
        multiple=64 if row_count > 512 else 1,
        max_length=max_task_rows,
    )
    shared_arguments: TaskArguments = ()
    task_arguments: Iterable[TaskArguments]
    if pairs and lags:  # each task gets its rows, with `lags` more on either side
        task_arguments = (
            (
                *build_arguments(pairs.get_rows(start - lags, stop + lags)),
                lags,
                lags + stop - start,
                lags,
            )
            for start, stop in ranges
        )
    else:
        shared_arguments = build_arguments(pairs.order if pairs else slice(None))
        task_arguments = [(start, stop, row_count) for start, stop in ranges]
    results = run_tasks(
        task,
        task_arguments,
        workers,
        shared_arguments=shared_arguments,
        estimated_seconds=seconds,
        task_count=len(ranges),
        title="pairs",
    )
    return zip((slice(start, stop) for start, stop in ranges), results, strict=True)


def _uses_all_pairs(rows: Floats, options: SolverOptions) -> bool:
    """Return True if `select_pairs` would select all pairs, whatever the values."""
    return rows.shape[-2] < SHORTCUT_ROWS and not resolve_lag_count(rows, options)


def _map_over_stack(function: Callable[..., Floats], *stacks: Floats) -> Floats:
    """Apply `function` to matrices, or to each sample of three-dimensional stacks."""
    if stacks[0].ndim == 2:
        return function(*stacks)
    results = [function(*matrices) for matrices in zip(*stacks, strict=True)]
    if len(results) == 1:
        return results[0][None]  # avoids a copy
    return np.array(results)


def compute_weighted_ranks(
    rows: Floats,
    weights: Floats,
    options: SolverOptions,
    factor: Floats = IDENTITY_FACTOR,
) -> Floats:
    """Return ``mean_j weights[j, k] u_ij``, of shape (..., n, q, p).

    `rows` has shape (..., n, p) and `weights` (n, q). Differences are whitened by
    `factor`, which may have one matrix for each sample of a stack.
    """
    codes = np.zeros(len(weights), np.int8)
    return _compute_grouped_ranks(rows, factor, codes, weights, options)


def compute_ranks_by_group(
    rows: Floats,
    codes: Integers,
    options: SolverOptions,
    factor: Floats = IDENTITY_FACTOR,
) -> Floats:
    """Return `compute_weighted_ranks` for the indicators of the groups 0, 1, ...

    The time does not grow with the number of groups.
    """
    weights = np.ones((len(codes), 1))
    return _compute_grouped_ranks(rows, factor, codes, weights, options)


def _find_large_cells(codes: _GroupCodes, weights: Floats) -> list[Integers] | None:
    """Return the sets of rows with equal groups and weights; None if they are small."""
    if len(codes) < 2 * _MIN_MEAN_CELL_SIZE:
        return None
    cells = find_unique_rows(np.column_stack([codes, weights]))
    if len(codes) < _MIN_MEAN_CELL_SIZE * len(cells.counts):
        return None
    order = np.argsort(cells.inverse_indices, kind="stable")
    return np.split(order, cells.counts.cumsum()[:-1])


def _compute_cell_ranks(
    rows: Floats,
    factor: Floats,
    codes: _GroupCodes,
    weights: Floats,
    cells: list[Integers],
    workers: Workers,
) -> Floats:
    """Compute the grouped ranks of (n, p) `rows`, with one visit to each pair.

    Each of `cells` holds the indices of rows with equal `codes` and `weights`.
    A task pairs some rows of one cell with all the rows of that or a later cell.
    """
    n, p = rows.shape
    seconds = estimate_pass_seconds(build_score_equation("rank", n), n, p)
    tasks = []
    for anchors, partners in combinations_with_replacement(cells, 2):
        is_within = anchors is partners
        pair_fraction = len(anchors) * len(partners) / n**2 * (1 if is_within else 2)
        for start, stop in split_into_tasks(
            len(anchors), seconds * pair_fraction, triangular=is_within
        ):
            task_partners = anchors[stop:] if is_within else partners
            tasks.append((anchors[start:stop], task_partners, is_within))
    results = run_tasks(
        _run_cell_task,
        tasks,
        workers,
        shared_arguments=(rows, _center_and_scale(rows, factor)),
        estimated_seconds=seconds,
        title="pairs",
    )
    ranks = np.zeros((n, int(codes.max()) + 1, weights.shape[1], p))
    for (anchors, partners, is_within), sums in zip(tasks, results, strict=True):
        anchor = anchors[0]
        partner = anchor if is_within else partners[0]
        anchor_sums, partner_sums = np.split(sums[:, None], [len(anchors)])
        ranks[anchors, codes[partner]] += weights[partner, :, None] * anchor_sums
        ranks[partners, codes[anchor]] += weights[anchor, :, None] * partner_sums
    return ranks


def _run_cell_task(
    rows: Floats,
    whitening: Whitening,
    anchors: Integers,
    partners: Integers,
    is_within: bool,
) -> Floats:
    """Return ``sum_j u_ij`` for each row i of `anchors`, then of `partners`.

    Both are indices into `rows`, each from one cell: a set of rows with equal group
    codes and weights. j runs over the rows paired with i. Anchors are paired with
    partners and, if `is_within` (both are from the same cell), with each other. The
    result has shape (len(anchors) + len(partners), p), and is neither weighted nor
    divided by n.
    """
    selected = rows[np.concatenate([anchors, partners])]
    n, p = selected.shape
    equation = build_score_equation("rank", n)
    if not is_within:
        equation = equation._replace(first_partner=len(anchors))
    data = KernelData(to_padded_columns(selected), NO_ROW_WEIGHTS, n)
    sums = allocate_sums(equation, n, p, with_scatter=False, with_scores=True)
    accumulate_sums(data, equation, whitening, sums, 0, len(anchors))
    return sums.scores[:, :n].T


def _center_and_scale(rows: Floats, factor: Floats) -> Whitening:
    """Return a whitening that gives norms of about 1, as vector code needs."""
    subsample = rows[:: 1 + len(rows) // 32]
    center = np.zeros((2, rows.shape[1]))
    center[0] = compute_upper_median(subsample)
    scale = np.median(np.abs(subsample - center[0]) / factor.diagonal()) or 1.0
    return Whitening(center, np.ascontiguousarray(factor * scale))


def _to_whitened_columns(stack: Floats, factor: Floats) -> Floats:
    """Whiten a (stack, n, p) array up to a shift and a scale, as padded columns."""
    if factor.shape[-1] > 1:
        # Centring on a subsample's median preserves the precision of differences.
        origin = compute_upper_median(stack[:, :: 1 + stack.shape[1] // 16])[:, None]
        stack = whiten_preserving_ties(stack - origin, factor)
    return to_padded_columns(stack)


def _compute_grouped_ranks(
    rows: Floats,
    factor: Floats,
    codes: _GroupCodes,
    weights: Floats,
    options: SolverOptions,
) -> Floats:
    """Return the sum of ``weights[j, k] u_ij / n`` over the rows j of each group.

    The result has shape (..., n, groups * q, p), for `weights` of shape (n, q).
    """
    *stack_shape, n, p = rows.shape
    group_count = int(codes.max()) + 1
    weights = weights / n
    factor = np.broadcast_to(factor, (*stack_shape, *factor.shape[-2:]))
    cells = _find_large_cells(codes, weights) if p > 1 and n <= EXACT_ROWS else None
    if p == 1:
        group_weights = np.zeros((n, group_count, weights.shape[1]))
        group_weights[np.arange(n), codes] = weights
        ranks = sum_weighted_univariate_signs(
            rows[..., 0], group_weights.reshape(n, -1)
        )
    elif (
        not cells
        and _uses_all_pairs(rows, options)
        and (stack_shape or n <= _MAX_UNSPLIT_ROWS)
    ):
        partners = _sort_by_group(codes, weights, group_count)
        ranks = _compute_stack_ranks(rows, factor, *partners, options.workers)
    else:
        ranks = _map_over_stack(
            lambda sample, sample_factor: _compute_sample_ranks(
                sample, sample_factor, codes, weights, cells, options
            ),
            rows,
            factor,
        )
    return ranks.reshape(*stack_shape, n, group_count * weights.shape[1], p)


def _compute_stack_ranks(
    rows: Floats,
    factor: Floats,
    members: Integers,
    group_ends: Integers,
    weights: Floats,
    workers: Workers,
) -> Floats:
    """Compute grouped ranks over all pairs, with whole samples as tasks."""
    n, p = rows.shape[-2:]
    samples = rows.reshape(-1, n, p)
    factors = factor.reshape(-1, *factor.shape[-2:])
    seconds = len(samples) * n * (n + 32) * _estimate_sign_seconds(p, weights.shape[1])
    ranges = split_into_tasks(len(samples), seconds)
    common_arguments = (members, group_ends, weights, 0, n, n)
    task_arguments = (
        (
            _to_whitened_columns(samples[start:stop], factors[start:stop]),
            *common_arguments,
        )
        for start, stop in ranges
    )
    results = run_tasks(
        _run_weighted_signs_task,
        task_arguments,
        workers,
        estimated_seconds=seconds,
        task_count=len(ranges),
        title="samples",
    )
    return np.concatenate(list(results)).mT


def _compute_sample_ranks(
    rows: Floats,
    factor: Floats,
    codes: _GroupCodes,
    weights: Floats,
    cells: list[Integers] | None,
    options: SolverOptions,
) -> Floats:
    """Compute the grouped ranks of one sample, with ranges of rows as tasks."""
    n, p = rows.shape
    group_count = int(codes.max()) + 1
    weight_count = weights.shape[1]
    # Equal rows are ordered by group and by a generic projection of their weights.
    weight_key = weights @ np.cos(np.arange(weight_count))
    pairs = select_pairs(rows, options, (codes, weight_key))
    if cells and not pairs:
        return _compute_cell_ranks(rows, factor, codes, weights, cells, options.workers)

    def build_arguments(index: _RowIndex) -> TaskArguments:
        columns = _to_whitened_columns(rows[None, index], factor)
        if not pairs or pairs.lags:
            return columns, *_sort_by_group(codes[index], weights[index], group_count)
        # The copies of a row within a group become one partner, with summed weights.
        row_group_codes, row_group_indices = np.unique(
            pairs.inverse_indices * np.intp(group_count) + codes, return_inverse=True
        )
        row_group_weights = np.column_stack(
            [np.bincount(row_group_indices, column) for column in weights.T]
        )
        order, group_ends, sorted_weights = _sort_by_group(
            row_group_codes % group_count,
            np.asarray(row_group_weights, float),
            group_count,
        )
        members = row_group_codes[order] // group_count
        return columns, members, group_ends, sorted_weights

    # The kernel scans all of a task's rows for partners, so lagged tasks must be short.
    max_task_rows = 8 * pairs.lags + 512 if pairs and pairs.lags else None
    ranks = np.empty((group_count * weight_count * p, n))
    for task_rows, sums in _run_row_tasks(
        _run_weighted_signs_task,
        build_arguments,
        n,
        pairs,
        _estimate_sign_seconds(p, weight_count),
        options.workers,
        max_task_rows=max_task_rows,
    ):
        ranks[:, task_rows] = sums[0]
    if pairs:
        pairs.expand_sums(ranks)
    return ranks.T


def _estimate_sign_seconds(p: int, weight_count: int) -> float:
    """Estimate the time that `sum_weighted_signs` takes for one pair."""
    return (8 + p + p * weight_count) * 4e-11


def _sort_by_group(
    codes: _GroupCodes, weights: Floats, group_count: int
) -> tuple[Integers, Integers, Floats]:
    """Return the row indices sorted by group, each group's end, and sorted weights."""
    order = np.argsort(codes, kind="stable")
    group_ends = np.bincount(codes, minlength=group_count).cumsum()
    return order, group_ends, weights[order]


def _allocate_strip() -> Floats:
    return allocate_aligned(4 * STRIP_STRIDE, np.float64)


def _run_weighted_signs_task(
    columns: Floats,
    members: Integers,
    group_ends: Integers,
    weights: Floats,
    start: int,
    stop: int,
    lags: int,
) -> Floats:
    """Return the weighted sums of signs by group, for the rows `start` to `stop`.

    The shape is (stack, groups * weight columns * p, stop - start).
    """
    stack_size, p, _ = columns.shape
    row_count = stop - start
    shape = (
        stack_size,
        len(group_ends) * weights.shape[1] * p,
        compute_padded_length(row_count),
    )
    out = allocate_aligned(math.prod(shape), np.float64).reshape(shape)
    pair_moments.sum_weighted_signs(
        columns, members, group_ends, weights, start, stop, lags, _allocate_strip(), out
    )
    return out[..., :row_count]


def iterate_row_sign_scatters(
    rows: Floats, factor: Floats, options: SolverOptions
) -> Iterator[tuple[Floats, Floats]]:
    """Yield ``sum_j u_ij u_ij'`` over the partners j of each row i of (n, p) `rows`.

    Each item has shapes (m, p, p) and (m,): the sums for m rows, and the number of
    copies that each represents. Rows come in any order. Signs are whitened by `factor`.
    """
    n, p = rows.shape
    pairs = select_pairs(rows, options)
    if pairs and not pairs.lags:
        counts = pairs.counts.astype(float)
        row_weights = to_padded_columns(counts[:, None])
    else:
        counts = np.ones(n)
        row_weights = NO_ROW_WEIGHTS
    scaled_factor = _center_and_scale(rows, factor).factor

    def build_arguments(index: _RowIndex) -> TaskArguments:
        selected = rows[index]
        data = KernelData(to_padded_columns(selected), row_weights, len(selected))
        return data, scaled_factor

    seconds_per_pair = (40 + p * p) * 3e-11
    for task_rows, scatters in _run_row_tasks(
        _run_sign_scatters_task,
        build_arguments,
        n,
        pairs,
        seconds_per_pair,
        options.workers,
        max_task_rows=max(_MAX_TASK_ELEMENTS // p**2, 1),
    ):
        yield scatters, counts[task_rows]


def _run_sign_scatters_task(
    data: KernelData, factor: Floats, start: int, stop: int, lags: int
) -> Floats:
    """Return ``sum_j u_ij u_ij'`` for the rows `start` to `stop`: (rows, p, p)."""
    p = len(data.columns)
    equation = build_score_equation("sign", data.n)
    sums = allocate_sums(equation, data.n, p, with_scatter=True, with_scores=False)
    whitening = Whitening(np.zeros((2, p)), factor)
    out = np.zeros((stop - start, p, p))
    pair_moments.sum_row_sign_scatters(
        data, equation, whitening, sums, start, lags, out
    )
    return out


def compute_rank_scatter_influence(
    rows: Floats,
    ranks: Floats,
    output_count: int,
    dimension: int,
    options: SolverOptions,
) -> Floats:
    """Return, for the first `output_count` rows i, the sum over all rows j of

        (u_ij . r_i)(r_j . r_i) - (u_ij . r_j) |r_i|² / dimension.

    This is the inner product of ``sum_j u_ij r_j'`` with the traceless part of
    ``r_i r_i'``. `rows` and their `ranks` r have shape (..., n, p), and the result
    (..., output_count). `dimension` exceeds p if the rows are coordinates of wide data.
    """
    n, p = rows.shape[-2:]

    def sum_stack(
        stack: Floats, stack_ranks: Floats, pairs: PairSelection | None
    ) -> Floats:
        def build_arguments(index: _RowIndex) -> TaskArguments:
            selected = stack[:, index]
            rank_columns = to_padded_columns(stack_ranks[:, index])
            partner_ranks = rank_columns
            if pairs and not pairs.lags:
                counts = to_padded_columns(pairs.counts[:, None].astype(float))
                partner_ranks = rank_columns * counts
            columns = to_padded_columns(selected)
            return columns, rank_columns, partner_ranks, selected.shape[1], dimension

        sums = np.empty((len(stack), n))
        seconds_per_pair = len(stack) * (8 + p) * 9e-11
        for task_rows, task_sums in _run_row_tasks(
            _run_rank_influence_task,
            build_arguments,
            n,
            pairs,
            seconds_per_pair,
            options.workers,
            output_count,
        ):
            sums[:, task_rows] = task_sums
        if pairs:
            pairs.expand_sums(sums)
        return sums[:, :output_count]

    def sum_sample(sample: Floats, sample_ranks: Floats) -> Floats:
        pairs = select_pairs(sample, options)
        return sum_stack(sample[None], sample_ranks[None], pairs)[0, :]

    if _uses_all_pairs(rows, options):
        sums = sum_stack(rows.reshape(-1, n, p), ranks.reshape(-1, n, p), None)
        return sums.reshape(*rows.shape[:-2], output_count)
    return _map_over_stack(sum_sample, rows, ranks)


def _run_rank_influence_task(
    columns: Floats,
    ranks: Floats,
    partner_ranks: Floats,
    n: int,
    dimension: int,
    start: int,
    stop: int,
    lags: int,
) -> Floats:
    """Return the rank scatter influence of rows `start` to `stop`: (stack, rows)."""
    out = np.empty((len(columns), stop - start))
    pair_moments.sum_rank_influence(
        columns, ranks, partner_ranks, n, dimension, start, lags, _allocate_strip(), out
    )
    return out


def sum_pairwise_sign_jacobians(
    first: Floats,
    second: Floats,
    workers: Workers,
    *,
    above_diagonal: bool = False,
    bandwidth: float = 0.0,
) -> Floats:
    """Return the (p, p) sum of the Jacobians of the signs of ``first[i] - second[j]``.

    For a difference d, the Jacobian is ``w I - w³ d d'``, with
    ``w = 1 / hypot(|d|, bandwidth)``. Ties are omitted. `first` has shape (m, p) and
    `second` (n, p). With `above_diagonal`, only pairs with i < j are summed.
    """
    m, p = first.shape
    n = len(second)
    seconds = m * (n + 64) * (20 + 3 * p + p * p / 2) * 4e-11
    if above_diagonal:
        seconds /= 2
    task_arguments = [
        (first[start:stop].copy(), start + 1 if above_diagonal else -m)
        for start, stop in split_into_tasks(m, seconds, triangular=above_diagonal)
    ]
    results = run_tasks(
        _run_sign_jacobians_task,
        task_arguments,
        workers,
        shared_arguments=(to_padded_columns(second), n, bandwidth**2),
        estimated_seconds=seconds,
        title="pairs",
    )
    return symmetrize_lower(sum(results, np.zeros((p, p))))


def _run_sign_jacobians_task(
    columns: Floats, n: int, squared_bandwidth: float, anchors: Floats, offset: int
) -> Floats:
    """Return the lower triangle, (p, p), of the sum of the signs' Jacobians.

    Row i of `anchors` is paired with the rows j >= i + `offset` of `columns`.
    """
    p = len(columns)
    out = np.zeros((p, p))
    scratch = allocate_aligned((p + 1) * compute_padded_length(CHUNK_ROWS), np.float64)
    pair_moments.sum_sign_jacobians(
        anchors,
        columns,
        n,
        offset,
        squared_bandwidth,
        TIED_DIFFERENCE_ATOL**2,
        out,
        scratch.reshape(p + 1, -1),
    )
    return out
