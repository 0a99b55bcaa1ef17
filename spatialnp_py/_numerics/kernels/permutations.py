"""Random permutations of rows, and the between-group sums of squares they give."""

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats, Integers
from .jit import kernel_for


def _draw_permutations_in_numpy(
    words: NDArray[np.integer], pool: NDArray[np.integer]
) -> None:
    permutation_count, draw_count = words.shape
    remaining_counts = len(pool) - np.arange(draw_count, dtype=np.uint64)
    offsets = (words * remaining_counts >> 32).astype(np.intp)
    swap_indices = np.arange(draw_count) + offsets
    pools = np.tile(pool, (permutation_count, 1))
    permutations = np.arange(permutation_count)
    for i, j in enumerate(swap_indices.T):
        words[:, i] = pools[permutations, j]
        pools[permutations, j] = pools[:, i]


@kernel_for(_draw_permutations_in_numpy)
def draw_partial_permutations(
    words: NDArray[np.integer], pool: NDArray[np.integer]
) -> None:
    """Replace each row of random 32-bit `words` with distinct draws from range(n).

    This is the Fisher-Yates shuffle, stopped after ``words.shape[1]`` draws. `pool`
    must be ``arange(n)``, and is overwritten.
    """
    n = np.uint64(pool.shape[0])
    for permutation in range(words.shape[0]):
        row = words[permutation]
        for k in range(pool.shape[0]):
            pool[k] = k
        for position in range(row.shape[0]):
            i = np.uint64(position)
            j = i + (np.uint64(row[i]) * (n - i) >> np.uint64(32))
            drawn = pool[j]
            pool[j] = pool[i]
            pool[i] = drawn
            row[i] = drawn


def _add_between_group_squares_in_numpy(
    permutations: NDArray[np.integer], group_sizes: Integers, rows: Floats, out: Floats
) -> None:
    listed_sizes = group_sizes[:-1]
    starts = np.cumsum(listed_sizes) - listed_sizes
    members = permutations[:, : listed_sizes.sum()]
    for column in rows.T:
        sums = np.add.reduceat(column[members], starts, axis=1)
        out += sums**2 @ (1 / listed_sizes) + sums.sum(axis=1) ** 2 / group_sizes[-1]


@kernel_for(_add_between_group_squares_in_numpy)
def add_between_group_squares(
    permutations: NDArray[np.integer], group_sizes: Integers, rows: Floats, out: Floats
) -> None:
    """Add ``sum over groups of |sum of the group's rows|² / size`` to each ``out[r]``.

    ``permutations[r]`` lists the members of each group but the last. `rows` must sum
    to zero, so the last group's sum is minus that of the others. Its column count
    must be a multiple of 4, because the loop is unrolled over four columns.
    """
    for r in range(permutations.shape[0]):
        for k in range(0, rows.shape[1], 4):
            start = 0
            total0 = total1 = total2 = total3 = 0.0
            for size in group_sizes[:-1]:
                sum0 = sum1 = sum2 = sum3 = 0.0
                for i in permutations[r, start : start + size]:
                    entries = rows[i, np.uint64(k) :]
                    sum0 += entries[0]
                    sum1 += entries[1]
                    sum2 += entries[2]
                    sum3 += entries[3]
                out[r] += (sum0 * sum0 + sum1 * sum1 + sum2 * sum2 + sum3 * sum3) / size
                total0 += sum0
                total1 += sum1
                total2 += sum2
                total3 += sum3
                start += size
            out[r] += (total0**2 + total1**2 + total2**2 + total3**2) / group_sizes[-1]
