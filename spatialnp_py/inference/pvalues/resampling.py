"""Sign flips, permutations and rotations: sampling, enumeration and p-values."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._numerics.kernels import permutations as permutation_kernels
from ..._numerics.parallel import run_tasks
from ..._numerics.rows import iterate_chunks, normalize_rows
from ..._tolerances import (
    ENUMERATION_LOG_MARGIN,
    STATISTIC_TIE_RTOL,
    UNDERFLOW_GUARD,
    ZERO_STATISTIC_ATOL,
)
from ..._types import Booleans, Floats, Integers, Seed, Workers

Permutations: TypeAlias = NDArray[np.integer]  # (draw_count, index_count) row indices

MAX_RESAMPLES = 10**8
_MAX_CACHED_ENUMERATION = 10_000
_ELEMENTS_PER_BATCH = 2**18
_SECONDS_PER_BATCH = 1e-3  # an estimate, which decides whether to use threads
_MAX_ROWS_FOR_KERNEL_KEY = 1000
_MAX_TIE_BREAKING_PASSES = 8


class Scheme(Protocol):
    """Transformations of the data that are equally likely under the null hypothesis."""

    @property
    def name(self) -> str: ...

    def __hash__(self) -> int:
        """Return the hash by which draws are cached."""

    def compute_log_count(self) -> float:
        """Return the logarithm of the number of distinct transformations."""

    def draw(self, rng: np.random.Generator, size: int) -> Floats | Permutations:
        """Return `size` random transformations, along the first axis."""

    def enumerate(self) -> Iterator[ArrayLike]:
        """Yield each distinct transformation once."""


def _draw_without_replacement(
    rng: np.random.Generator, draw_count: int, index_count: int, n: int
) -> Permutations:
    """Return `draw_count` rows, each of `index_count` distinct indices below `n`."""
    total = draw_count * index_count
    random_words = rng.bit_generator.random_raw(total // 2 + 1).view(np.uint32)
    indices: Permutations = random_words[:total].reshape(draw_count, index_count)
    # The kernel overwrites the random words with the indices that they select.
    permutation_kernels.draw_partial_permutations(
        indices, np.arange(n, dtype=np.uint32)
    )
    return indices


def _enumerate_assignments(n: int, sizes: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield each choice of disjoint groups of these sizes from ``range(n)``."""
    for first_group in itertools.combinations(range(n), sizes[0]):
        if len(sizes) == 1:
            yield first_group
            continue
        remaining = sorted(set(range(n)).difference(first_group))
        for positions in _enumerate_assignments(len(remaining), sizes[1:]):
            yield first_group + tuple(remaining[position] for position in positions)


def compute_log_multinomial(sizes: list[int]) -> float:
    """Return the log of the number of assignments of rows to groups of these sizes."""
    return math.lgamma(sum(sizes) + 1) - sum(math.lgamma(size + 1) for size in sizes)


class SignFlips(NamedTuple):
    """A factor of 1 or -1 for each of `n` rows."""

    n: int
    name: str = "sign flips"

    def compute_log_count(self) -> float:
        return self.n * math.log(2)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        byte_count = (self.n + 7) // 8
        random_bytes = rng.integers(256, size=(size, byte_count), dtype=np.uint8)
        bits = np.unpackbits(random_bytes, axis=1, count=self.n).view(np.int8)
        return (1 - 2 * bits).astype(float)

    def enumerate(self) -> Iterator[tuple[float, ...]]:
        return itertools.product((1.0, -1.0), repeat=self.n)


class GroupPermutations(NamedTuple):
    """The row indices of groups with these `sizes`, concatenated.

    If the sizes sum to less than `n`, the other rows form an implicit last group.
    """

    n: int
    sizes: tuple[int, ...]
    name: str = "permutations"

    def compute_log_count(self) -> float:
        return compute_log_multinomial([*self.sizes, self.n - sum(self.sizes)])

    def draw(self, rng: np.random.Generator, size: int) -> Permutations:
        return _draw_without_replacement(rng, size, sum(self.sizes), self.n)

    def enumerate(self) -> Iterator[tuple[int, ...]]:
        return _enumerate_assignments(self.n, self.sizes)


class BlockPermutations(NamedTuple):
    """Row indices, permuted within consecutive blocks of ascending `sizes`.

    `symmetric` says that relabeling the treatments does not change the statistic.
    Enumeration then keeps the first block fixed.
    """

    sizes: tuple[int, ...]
    symmetric: bool
    name: str = "permutations within blocks"

    def compute_log_count(self) -> float:
        permuted_sizes = self.sizes[1:] if self.symmetric else self.sizes
        return sum(math.lgamma(size + 1) for size in permuted_sizes)

    def draw(self, rng: np.random.Generator, size: int) -> Permutations:
        offsets = []
        for block_size, block_count in Counter(self.sizes).items():
            draws = _draw_without_replacement(
                rng, size * block_count, block_size, block_size
            )
            offsets.append(draws.reshape(size, -1))
        starts = np.cumsum(self.sizes) - self.sizes
        return np.asarray(np.hstack(offsets) + starts.repeat(self.sizes))

    def enumerate(self) -> Iterator[tuple[int, ...]]:
        bounds = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        block_orders = [
            list(itertools.permutations(range(start, stop))) for start, stop in bounds
        ]
        if self.symmetric:
            del block_orders[0][1:]
        return (sum(orders, ()) for orders in itertools.product(*block_orders))


class Rotations(NamedTuple):
    """A direction for each of `n` rows, uniform on the sphere in `p` dimensions.

    If p > n, the directions are expressed in a basis of their span, so a draw has
    shape (n, min(n, p)).
    """

    n: int
    p: int
    name: str = "rotations"

    def compute_log_count(self) -> float:
        return math.inf

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        n = self.n
        if self.p <= n:
            return normalize_rows(rng.standard_normal((size, n, self.p)))
        # Bartlett's decomposition: the Cholesky factor of normal rows' Gram matrix.
        factors = np.zeros((size, n, n))
        indices = np.arange(n)
        is_below_diagonal = indices[:, None] > indices
        factors[:, is_below_diagonal] = rng.standard_normal((size, n * (n - 1) // 2))
        squared_diagonal = rng.chisquare(self.p - indices, (size, n))
        factors[:, indices, indices] = np.sqrt(squared_diagonal)
        return normalize_rows(factors)

    def enumerate(self) -> Iterator[Floats]:
        raise ValueError("Rotations cannot be enumerated: n_resamples must be finite.")


class Resampler(NamedTuple):
    """``statistic(transformations, *operands)`` gives one value per transformation.

    `statistic` must be a module-level function, so that an executor can pickle it.
    """

    scheme: Scheme
    statistic: Callable[..., Floats]
    operands: tuple[Any, ...]
    cost: int  # array elements per transformation, which sets the batch size


class Resamples(NamedTuple):
    """The statistics of all transformations if `exact`, or else of random ones."""

    statistics: Floats
    exact: bool

    def compute_pvalue(self, observed: Floats | float) -> Floats:
        """Return the fraction of the statistics that are at least `observed`.

        Near-ties count. For B random draws of which b qualify, the result is
        (b + 1) / (B + 1): the observed data count as one more draw.
        """
        ordered = np.sort(self.statistics)
        median = ordered[len(ordered) // 2]
        tolerance = STATISTIC_TIE_RTOL * np.maximum(np.abs(observed), median)
        threshold = observed - tolerance - ZERO_STATISTIC_ATOL
        extreme_count = len(ordered) - ordered.searchsorted(threshold)
        if self.exact:
            return np.asarray(np.maximum(extreme_count, 1) / len(ordered))
        return np.asarray((extreme_count + 1) / (len(ordered) + 1))

    def is_floor(self, pvalue: Floats | float) -> Booleans:
        """Return whether `pvalue` is only an upper bound, since no draw reached it."""
        is_smallest: Booleans = np.asarray(pvalue * (len(self.statistics) + 1) < 1.5)
        return is_smallest & (not self.exact)


def _compute_invariant_keys(rows: Floats, directions: Floats) -> Floats:
    """Return a sort key for each of the (..., n, p) rows, from inner products only.

    The terms are arbitrary. They only need to make accidental ties unlikely.
    """
    projections = np.square(rows @ directions.T).sum(axis=-1, keepdims=True)
    squared_norms = np.vecdot(rows, rows)[..., None]
    total = squared_norms.sum(axis=-2, keepdims=True) + UNDERFLOW_GUARD
    keys = projections / (
        projections.mean(axis=-2, keepdims=True) + ZERO_STATISTIC_ATOL
    )
    keys = keys + squared_norms * (rows.shape[-2] / total)
    keys = keys + rows @ (rows.mT @ keys) / total
    if rows.shape[-2] <= _MAX_ROWS_FOR_KERNEL_KEY:
        # A nonlinear term separates rows whose low-order moments happen to tie.
        largest = squared_norms.max(axis=-2, keepdims=True) + UNDERFLOW_GUARD
        keys += np.exp(rows @ rows.mT / largest).mean(axis=-1, keepdims=True)
    return np.asarray(keys[..., 0])


def compute_stacked_invariant_orders(stack: Floats) -> Integers:
    """Apply `compute_rotation_invariant_order` to each sample of a (m, n, p) stack."""
    stack_size, n, p = stack.shape
    no_directions = np.zeros((1, p))
    keys = np.concatenate(
        [
            _compute_invariant_keys(stack[chunk], no_directions)
            for chunk in iterate_chunks(stack_size, n * n, _ELEMENTS_PER_BATCH)
        ]
    )
    orders = keys.argsort()
    has_tied_keys = (np.diff(np.sort(keys)) <= STATISTIC_TIE_RTOL).any(axis=1)
    for index in np.flatnonzero(has_tied_keys):
        orders[index] = compute_rotation_invariant_order(stack[index], no_directions)
    return orders


def compute_rotation_invariant_order(
    rows: Floats, directions: Floats, labelled: bool = False
) -> Integers:
    """Return an order of (n, p) rows that is invariant to permuting or rotating them.

    With it, a seed gives the same p-value for equivalent inputs. The (k, p)
    `directions` must rotate with the rows. If `labelled`, the input order is that of
    the rows' labels, and breaks ties.

    This is a heuristic. It sorts by invariant keys, and separates distinct rows with
    tied keys by their inner products with one of them.
    """
    rows = rows / (np.abs(rows).max() or 1)
    keys = _compute_invariant_keys(rows, directions)
    tie_classes = np.zeros(len(rows), np.intp)
    for _ in range(min(rows.shape[1], _MAX_TIE_BREAKING_PASSES) + 1):
        order = np.lexsort((keys, tie_classes))
        starts_class = np.diff(keys[order]) > STATISTIC_TIE_RTOL
        starts_class |= np.diff(tie_classes[order]) > 0
        tie_classes[order] = np.append(0, starts_class.cumsum())
        if labelled:
            order = tie_classes.argsort(kind="stable")
        differences = np.abs(np.diff(rows[order], axis=0)).max(axis=1)
        is_unresolved = ~starts_class & (differences > STATISTIC_TIE_RTOL)
        if not is_unresolved.any():
            break
        # Such rows are related by a symmetry, so either is an equivalent reference.
        keys = rows @ rows[order[is_unresolved.argmax()]]
    return order


def _evaluate_random_batch(resampler: Resampler, seed: int, size: int) -> Floats:
    transformations = resampler.scheme.draw(np.random.default_rng(seed), size)
    return _evaluate_batch(resampler, transformations)


def _evaluate_batch(resampler: Resampler, transformations: ArrayLike) -> Floats:
    return resampler.statistic(np.asarray(transformations), *resampler.operands)


@lru_cache(maxsize=8, typed=True)
def _get_cached_enumeration(scheme: Scheme) -> Floats | Permutations:
    """Return a short enumeration, which costs more to list than to evaluate."""
    return np.array(list(scheme.enumerate()))


def iterate_enumeration(
    scheme: Scheme, count: int, batch_size: int
) -> Iterator[ArrayLike]:
    """Yield all `count` transformations of `scheme`, in batches."""
    starts = range(0, count, batch_size)
    if count <= _MAX_CACHED_ENUMERATION:
        enumeration = _get_cached_enumeration(cast(Hashable, scheme))
        return (enumeration[start : start + batch_size] for start in starts)
    transformations = scheme.enumerate()
    return (
        np.array(list(itertools.islice(transformations, batch_size))) for _ in starts
    )


def count_resamples(scheme: Scheme, n_resamples: float) -> tuple[int, bool]:
    """Return the number of transformations to use, and whether that is all of them."""
    log_count = scheme.compute_log_count()
    is_exact = log_count <= math.log(n_resamples) + ENUMERATION_LOG_MARGIN
    # The cap on log_count prevents overflow.
    count = round(math.exp(min(log_count, 100))) if is_exact else int(n_resamples)
    if count > MAX_RESAMPLES:
        raise ValueError(
            f"n_resamples must be at most {MAX_RESAMPLES:,} when there are more "
            f"{scheme.name} than that; got {n_resamples:,}."
        )
    return count, is_exact


def describe_resamples(scheme: Scheme, count: int, is_exact: bool) -> str:
    """Return text such as "9,999 random permutations"."""
    if is_exact:
        return f"all {count:,} {scheme.name}"
    return f"{count:,} random {scheme.name}"


def resample_statistic(
    resampler: Resampler, n_resamples: float, rng: Seed, workers: Workers
) -> Resamples:
    """Evaluate `n_resamples` random transformations, or all if there are no more.

    Each batch has its own seed, so the result does not depend on `workers`.
    """
    scheme = resampler.scheme
    count, is_exact = count_resamples(scheme, n_resamples)
    batch_size = max(_ELEMENTS_PER_BATCH // resampler.cost, 1)
    starts = range(0, count, batch_size)
    tasks: Iterator[tuple[object, ...]]
    if is_exact:
        tasks = zip(iterate_enumeration(scheme, count, batch_size))
    else:
        seeds = np.random.default_rng(rng).integers(2**63, size=len(starts)).tolist()
        sizes = (min(batch_size, count - start) for start in starts)
        tasks = zip(seeds, sizes, strict=True)
    batches = run_tasks(
        _evaluate_batch if is_exact else _evaluate_random_batch,
        tasks,
        workers,
        shared_arguments=(resampler,),
        estimated_seconds=_SECONDS_PER_BATCH
        * count
        / _ELEMENTS_PER_BATCH
        * resampler.cost,
        task_count=len(starts),
        title=scheme.name,
    )
    return Resamples(np.concatenate(list(batches)), is_exact)
