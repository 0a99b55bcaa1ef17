"""The sums of an estimating equation, split into tasks and added in a fixed order."""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._tolerances import SINGLE_PRECISION_STEP_ERROR
from .._types import Floats, Integers, WeightFunction
from .equations import DIFFERENCES, ROWS, SIGNED_RANKS, EstimatingEquation
from .kernels import definitions
from .kernels.pairs import accumulate_sums
from .kernels.row_sums import run_row_pass, update_nearest_point
from .kernels.workspace import (
    KernelData,
    Records,
    SumBuffers,
    Whitening,
    allocate_singles,
    allocate_sums,
    compute_padded_length,
    to_padded_columns,
)
from .pairing import PairSelection, resolve_lag_count, select_pairs
from .parallel import ProgressBar, TaskArguments, run_tasks, split_into_tasks

_LAGGED_TASK_ROWS = 2**13  # short tasks bound the memory of those that are queued
_WEIGHT_FUNCTION_SLOWDOWN = 10  # of weights from Python, relative to compiled ones


class _TaskSums(NamedTuple):
    """The fields of `SumBuffers` that one task returns."""

    scatter: Floats
    location: Floats
    nearest: Records
    scores: Floats


def estimate_pass_seconds(equation: EstimatingEquation, n: int, p: int) -> float:
    """Estimate the time of one compiled pass, by a heuristic that sets the tasks.

    It depends only on sizes, so that the order of summation is reproducible.
    """
    seconds = n * (40 + p * p) * 3e-11
    if equation.source != ROWS:
        pair_count = min(n * (equation.lags + 24), n * n / 2)
        seconds_per_element = 9e-11 if equation.source == SIGNED_RANKS else 4.5e-11
        seconds += pair_count * (8 + p) * seconds_per_element
    return seconds


def apply_unshuffled_lags(
    equation: EstimatingEquation, values: Floats, options: SolverOptions
) -> EstimatingEquation:
    """Restrict `equation` to a band of pairs, if lags apply to rows in their own order.

    Such a band is not cyclic, and the kernels sum over it directly.
    """
    if options.seed is not None or equation.source != DIFFERENCES:
        return equation
    lags = resolve_lag_count(values, options)
    if not lags:
        return equation
    n = values.shape[-2]
    return equation._replace(lags=lags, n_points=lags * (n - (lags + 1) / 2))


class SumAccumulator:
    """Computes the sums of an equation over all the rows or pairs of one sample.

    Whether it visits all pairs, merges duplicates or uses lags, the sums have the
    scale of all pairs, and the scores are in the order of the sample's rows.
    """

    def __init__(
        self,
        data: KernelData,
        equation: EstimatingEquation,
        options: SolverOptions,
        weight_function: WeightFunction | None = None,
    ) -> None:
        n = data.n
        is_pairwise = equation.source != ROWS
        pairs = None
        if is_pairwise and equation.lags >= n - 1:
            pairs = select_pairs(data.columns[:, :n].T, options)
        max_task_rows = None
        if pairs and pairs.lags:
            equation = equation._replace(
                lags=pairs.lags, self_pair_weight=1 / pairs.scale
            )
            max_task_rows = _LAGGED_TASK_ROWS + 16 * pairs.lags

        self._data = data
        self._equation = equation
        self._pairs = pairs
        self._weight_function = weight_function
        self._workers = 1 if weight_function else options.workers
        self._row_count = len(pairs.order) if pairs else n
        self._estimated_pass_seconds = estimate_pass_seconds(
            equation, self._row_count, len(data.columns)
        )
        slowdown = _WEIGHT_FUNCTION_SLOWDOWN if weight_function else 1
        self.task_ranges = split_into_tasks(
            self._row_count,
            self._estimated_pass_seconds * slowdown,
            triangular=is_pairwise and equation.lags > n / 2,
            multiple=8,
            max_length=max_task_rows,
        )
        self._shared_data, self._task_arguments = self._build_task_arguments()

    @property
    def partner_count(self) -> int:
        """The mean number of rows that each visited row is paired with."""
        return min(self._row_count - 1, 2 * self._equation.lags)

    @property
    def single_precision_error(self) -> float:
        """An estimate of the error in a step from single-precision sums."""
        p = len(self._data.columns)
        return SINGLE_PRECISION_STEP_ERROR * p / math.sqrt(self._row_count)

    def restrict_to_band(self, lags: int) -> "SumAccumulator | None":
        """Return an accumulator over a random band; None unless all pairs are used."""
        n = self._data.n
        if self._pairs or self._equation.lags < n - 1:
            return None
        order = np.random.default_rng(0).permutation(n)
        band = PairSelection(order, lags, np.arange(n), np.ones(n, np.intp))
        options = SolverOptions(workers=self._workers, fixed_pairs=band)
        return SumAccumulator(self._data, self._equation, options)

    def _build_task_arguments(self) -> tuple[TaskArguments, list[TaskArguments]]:
        """Split the (data, start, stop) of `_compute_task_sums` into shared and not."""
        data = self._data
        pairs = self._pairs
        if pairs and pairs.lags:  # each task needs only its rows and their partners
            row_sets = [
                pairs.get_rows(start, stop + pairs.lags)
                for start, stop in self.task_ranges
            ]
            subsets = _gather_rows(data, row_sets)
            return (), [(subset, 0, subset.n - pairs.lags) for subset in subsets]
        if pairs:
            weights = data.row_weights[0, : data.n] if data.row_weights.size else None
            counts = np.bincount(pairs.inverse_indices, weights).astype(float)
            data = _gather_rows(data, [pairs.order])[0]
            data = data._replace(row_weights=to_padded_columns(counts[:, None]))
        return (data,), list(self.task_ranges)

    def accumulate(
        self,
        whitening: Whitening,
        totals: SumBuffers,
        progress: ProgressBar,
        *,
        is_approximate: bool = False,
    ) -> None:
        """Overwrite `totals`. An empty scatter or score buffer is not computed.

        If `is_approximate`, pairs are summed in single precision.
        """
        equation = self._equation
        if len(self.task_ranges) == 1 and equation.source == ROWS:
            run_row_pass(self._data, equation, whitening, totals, 0, self._data.n)
            return
        totals.scatter.fill(0)
        totals.location.fill(0)
        totals.nearest[0] = (math.inf, 0.0, 0, 0)
        if equation.source != ROWS:
            totals.scores.fill(0)
        with_scatter = totals.scatter.size > 0
        with_scores = totals.scores.size > 0
        shared = (equation, whitening, self._weight_function, with_scatter, with_scores)
        task_ranges = self.task_ranges
        task_arguments = self._task_arguments
        if is_approximate and self._shared_data:
            task_ranges = _merge_ranges(task_ranges)
            task_arguments = list(task_ranges)
        results = run_tasks(
            _compute_task_sums,
            task_arguments,
            self._workers,
            shared_arguments=(*shared, is_approximate, *self._shared_data),
            estimated_seconds=self._estimated_pass_seconds,
        )
        progress.start_pass(len(task_ranges))
        scale = self._pairs.scale if self._pairs else 1.0
        for (start, _), sums in zip(task_ranges, progress.track(results), strict=True):
            totals.scatter[:] += scale * sums.scatter
            totals.location[:] += scale * sums.location
            self._merge_scores(totals.scores, sums.scores, start)
            self._merge_nearest_point(whitening, totals.nearest, sums.nearest, start)
        if self._pairs and with_scores:
            self._pairs.expand_sums(totals.scores)

    def _merge_scores(self, totals: Floats, task_scores: Floats, start: int) -> None:
        """Add the scores of the task whose first row is `start` to `totals`.

        With a `PairSelection`, `start` and the columns of `totals` index
        ``pairs.order``.
        """
        target = totals[:, start : min(start + task_scores.shape[1], self._row_count)]
        if self._equation.source == ROWS:  # no other task has these rows
            target[:] = task_scores
            return
        target += task_scores[:, : target.shape[1]]
        wrapped = task_scores[:, target.shape[1] :]  # the end of a cyclic band
        totals[:, : wrapped.shape[1]] += wrapped

    def _merge_nearest_point(
        self, whitening: Whitening, nearest: Records, task_nearest: Records, start: int
    ) -> None:
        """Merge a task's point nearest to the centre into `nearest`.

        The point is the average of rows i and j; a multiplicity of 0 means no point.
        With a `PairSelection`, i and j index ``pairs.order``: cyclically from `start`
        for lagged pairs, or from 0 for distinct rows. They are converted to row indices
        of the sample, and the multiplicity to the scale of all pairs.
        """
        distance, multiplicity, i, j = task_nearest.item()
        if not multiplicity:
            return
        pairs = self._pairs
        if pairs:
            offset = start if pairs.lags else 0
            i, j = pairs.order.take([i + offset, j + offset], mode="wrap").tolist()
            multiplicity *= pairs.scale
        update_nearest_point(
            self._data, whitening, nearest, distance, multiplicity, i, j
        )


def _merge_ranges(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join adjacent ranges in twos, for passes that are twice as fast; keep two."""
    if len(ranges) <= 2:
        return ranges
    starts = [start for start, _ in ranges[::2]]
    return list(pairwise([*starts, ranges[-1][1]]))


def _gather_rows(data: KernelData, row_sets: list[Integers]) -> list[KernelData]:
    """Copy each set of rows, into one allocation so that it is released as a whole."""
    padded_length = compute_padded_length(max(map(len, row_sets)))
    p = len(data.columns)
    columns = list(data.columns)
    if data.row_weights.size:
        columns.append(data.row_weights[0])
    buffers = np.zeros((len(row_sets), len(columns), padded_length))
    for k, column in enumerate(columns):
        for buffer, rows in zip(buffers, row_sets, strict=True):
            column.take(rows, out=buffer[k, : len(rows)], mode="clip")
    return [
        KernelData(
            buffer[:p], buffer[p:] if len(buffer) > p else data.row_weights, len(rows)
        )
        for buffer, rows in zip(buffers, row_sets, strict=True)
    ]


def _compute_task_sums(
    equation: EstimatingEquation,
    whitening: Whitening,
    weight_function: WeightFunction | None,
    with_scatter: bool,
    with_scores: bool,
    is_approximate: bool,
    data: KernelData,
    start: int,
    stop: int,
) -> _TaskSums:
    """Return the sums of the terms whose first row is in `start` to `stop`."""
    partner_stop = stop if equation.source == ROWS else stop + equation.lags
    n = min(partner_stop, data.n) - start
    sums = allocate_sums(
        equation,
        n,
        len(data.columns),
        with_scatter=with_scatter,
        with_scores=with_scores,
    )
    if is_approximate:
        sums = sums._replace(singles=allocate_singles(n, len(data.columns)))
    arguments = (data, equation, whitening, sums, start, stop)
    if equation.source == ROWS:
        run_row_pass(*arguments)
    elif weight_function:  # a kernel cannot call a Python function
        with np.errstate(all="ignore"):
            validated = partial(_evaluate_weights, weight_function)
            definitions.accumulate_sums(*arguments, validated)
    else:
        accumulate_sums(*arguments)
    score_count = n if with_scores else 0
    return _TaskSums(
        sums.scatter, sums.location, sums.nearest, sums.scores[:, :score_count]
    )


def _evaluate_weights(weight_function: WeightFunction, squared_norms: Floats) -> Floats:
    """Call the user's weight function, and validate its result."""
    weights = np.asarray(weight_function(squared_norms), dtype=float)
    if weights.shape not in ((), squared_norms.shape):
        raise ValueError(
            "weight must return one number for each squared distance; got shape "
            f"{weights.shape} for an argument of shape {squared_norms.shape}."
        )
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < math.inf):
        invalid = weights[~(np.isfinite(weights) & (weights >= 0))][0]
        raise ValueError(
            f"weight must return finite numbers that are not negative; got {invalid}."
        )
    return np.broadcast_to(weights, squared_norms.shape)
