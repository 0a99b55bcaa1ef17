"""Operations on the rows of an array: chunks, norms, duplicates and ordering."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._tolerances import MAX_SAFE_NORM, MIN_SAFE_NORM, SMALLEST_SUBNORMAL
from .._types import AnyArray, Floats, Integers

CACHE_CHUNK_ELEMENTS = 2**14  # temporary arrays of this size stay in the cache
MIN_CHUNK_ROWS = 256  # with fewer, the overhead of NumPy calls dominates
_ALL_ROWS = (slice(None),)
_SPLITMIX64_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def iterate_chunks(
    count: int,
    elements_per_item: int,
    max_elements: int = CACHE_CHUNK_ELEMENTS,
    *,
    min_items: int = 1,
) -> Iterator[slice]:
    """Yield consecutive slices that cover ``range(count)``.

    Each has as many items as fit in `max_elements`, but at least `min_items`. The
    last may be shorter.
    """
    chunk_size = max(max_elements // max(elements_per_item, 1), min_items)
    for start in range(0, count, chunk_size):
        yield slice(start, min(start + chunk_size, count))


def split_row_chunks(values: Floats) -> Sequence[slice]:
    """Return slices of the n rows of (..., n, p) `values` that fit in the cache."""
    if values.size <= CACHE_CHUNK_ELEMENTS:
        return _ALL_ROWS
    n = values.shape[-2]
    return list(iterate_chunks(n, values.size // n, min_items=MIN_CHUNK_ROWS))


def compute_row_norms(rows: Floats) -> Floats:
    """Return Euclidean norms along the last axis, without overflow or underflow."""
    norms: Floats = np.sqrt(np.einsum("...i,...i->...", rows, rows))
    if norms.size and not MIN_SAFE_NORM < norms.min() <= norms.max() < MAX_SAFE_NORM:
        is_extreme = (norms <= MIN_SAFE_NORM) | (norms >= MAX_SAFE_NORM)
        norms[is_extreme] = np.hypot.reduce(np.abs(rows[is_extreme]), axis=-1)
    return norms


def normalize_rows(rows: Floats) -> Floats:
    """Return the spatial signs: each row over its norm. A zero row stays zero."""
    return rows / np.maximum(compute_row_norms(rows), SMALLEST_SUBNORMAL)[..., None]


def clip_row_norms(
    rows: Floats, max_norm: float | Floats, norms: Floats | None = None
) -> Floats:
    """Return ``rows / max(norms / max_norm, 1)``, for `rows` of shape (..., n, p).

    `max_norm` is positive and broadcasts to (..., n). `norms` defaults to the Euclidean
    norms; pass it to reuse them, or to clip in another metric. Rows within the limit
    are unchanged, bit for bit.
    """
    if norms is None:
        norms = compute_row_norms(rows)
    return rows / np.maximum(norms / max_norm, 1)[..., None]


class UniqueRows(NamedTuple):
    """The distinct rows, with ``rows[first_indices][inverse_indices] == rows``."""

    first_indices: Integers  # the first occurrence of each distinct row
    inverse_indices: Integers  # for each row, the index of its distinct row
    counts: Integers  # the number of copies of each distinct row


def find_unique_rows(rows: Floats) -> UniqueRows:
    """Find the distinct rows of an (n, p) array without NaN. -0.0 equals 0.0.

    Their order is arbitrary, but does not depend on the order of `rows`.
    """
    n, p = rows.shape
    if p <= n:
        return find_unique_rows_by_hash(rows)
    # `hash_rows` loops over the columns, which is slow for wide data.
    copies: dict[bytes, list[int]] = {}
    for index, row in enumerate(rows):
        copies.setdefault((row + 0.0).tobytes(), []).append(index)
    groups = [copies[key] for key in sorted(copies)]
    inverse_indices = [0] * n
    for unique_index, group in enumerate(groups):
        for index in group:
            inverse_indices[index] = unique_index
    return UniqueRows(
        np.array([group[0] for group in groups], np.intp),
        np.array(inverse_indices, np.intp),
        np.array([len(group) for group in groups], np.intp),
    )


def find_unique_rows_by_hash(rows: Floats) -> UniqueRows:
    """Like `find_unique_rows`, in the order of `hash_rows` and in little memory.

    The indices have 32 bits where that suffices. Two distinct rows are merged only if
    their hashes collide, which has probability about n² / 2^65.
    """
    index_type: DTypeLike = np.int32 if len(rows) < 2**31 else np.intp
    hashes = hash_rows(rows)
    order = hashes.argsort().astype(index_type)
    hashes.sort()
    is_new = np.append(True, hashes[1:] != hashes[:-1])
    del hashes
    inverse_indices = np.empty_like(order)
    inverse_indices[order] = is_new.cumsum(dtype=index_type) - 1
    first_indices = order
    if not is_new.all():
        first_indices = np.minimum.reduceat(order, np.flatnonzero(is_new))
    counts = np.bincount(inverse_indices).astype(index_type)
    return UniqueRows(first_indices, inverse_indices, counts)


def hash_rows(rows: Floats) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row, with the multipliers of SplitMix64."""
    hashes = np.zeros(len(rows), np.uint64)
    for chunk in split_row_chunks(rows):
        chunk_hashes = hashes[chunk]
        values = rows[chunk] + 0.0  # -0.0 becomes 0.0
        for column_bits in values.view(np.uint64).T:
            chunk_hashes ^= column_bits
            for multiplier in _SPLITMIX64_MULTIPLIERS:
                chunk_hashes ^= chunk_hashes >> 31
                chunk_hashes *= multiplier
    return hashes


def compute_dense_ranks(
    values: Floats, *, rtol: float = 0.0, atol: float = 0.0
) -> Integers:
    """Return ranks 0, 1, ... of a vector, equal for values that differ by rounding.

    A value ties with the next smaller one if it is within ``atol + rtol * |value|``.
    """
    ordered = np.sort(values)
    starts_rank = np.diff(ordered) > atol + rtol * np.abs(ordered[1:])
    return ordered[1:][starts_rank].searchsorted(values, "right")


def compute_canonical_order(
    keys: Sequence[AnyArray], *, rtol: float = 0.0, atol: float = 0.0
) -> Integers:
    """Return the indices that sort n rows by `keys`, most significant key first.

    Each key has shape (n,). If the keys are functions of the rows that are invariant
    under a transformation, so is the order, and a seed then gives the same resamples.
    Values within the tolerances of `compute_dense_ranks` are tied, so that the next key
    decides instead of rounding error. The last key is compared exactly.
    """
    *leading_keys, last_key = keys
    if rtol or atol:
        leading_keys = [
            compute_dense_ranks(key, rtol=rtol, atol=atol) for key in leading_keys
        ]
    order: Integers = np.lexsort([last_key, *reversed(leading_keys)])
    return order
