"""The arrays and records that kernels read and write."""

import ctypes
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..equations import ROWS, EstimatingEquation

# Structured scalars and arrays give kernels mutable, named fields: record["name"].
Record: TypeAlias = np.void
Records: TypeAlias = NDArray[np.void]
Singles: TypeAlias = NDArray[np.float32]
Reals: TypeAlias = NDArray[np.floating[Any]]  # in single or double precision
Real = TypeVar("Real", np.float32, np.float64)

HISTORY_DEPTH = 6  # secants that Anderson acceleration stores
TILE_ANCHORS = 128  # `tiles` defines these terms
TILE_PARTNERS = 256  # in double precision; twice as many in single
STRIP_STRIDE = 2 * TILE_PARTNERS + 16  # not a power of two, as for padded lengths
VECTOR_MULTIPLE = 8  # loops over partners have a multiple of this length
CHUNK_ROWS = 256  # rows that a loop takes at a time, to stay in the cache
_MIN_CHUNK_ROWS = 32
_MAX_CHUNK_ELEMENTS = 2**14
_TRANSPOSE_CHUNK_ROWS = 2048
_CACHE_LINE_BYTES = 64
_NO_SINGLES = np.zeros((0, 0), np.float32)
NO_ROW_WEIGHTS = np.zeros((1, 0))  # `KernelData.row_weights` if each row counts once
# The rounding error of an estimated centre, in units of epsilon times the scale.
CENTER_ROUNDING_FACTOR = 4096

# Values of `pair_sign`, which selects the point that rows i and j form.
DIFFERENCE = 1.0  # x[i] - x[j]
AVERAGE = -1.0  # (x[i] + x[j]) / 2 - center; with i == j, the centred row

# The point nearest to the centre, which is the average of two rows.
NEAREST_POINT_DTYPE = np.dtype(
    [
        ("distance", float),  # whitened
        ("multiplicity", float),  # the total row weight of its copies; 0 if none is set
        ("first_row", np.intp),
        ("second_row", np.intp),
    ],
    align=True,
)

ANDERSON_STATE_DTYPE = np.dtype(
    [
        ("stored_count", np.intp),  # steps since the history was last cleared
        ("failure_count", np.intp),  # accelerated steps that increased the objective
        ("pause_count", np.intp),  # unaccelerated steps still to take
        ("previous_norm", float),  # of the last residual; 0 if it was not accelerated
        ("trust_radius", float),  # 0 until the first failure or truncated step
    ],
    align=True,
)


class KernelData(NamedTuple):
    """A sample in the layout that kernels read."""

    columns: Floats  # (p, padded n)
    row_weights: Floats  # (1, padded n) copies of each row, or (1, 0) for one of each
    n: int


class Whitening(NamedTuple):
    """Whitened coordinates: ``z = inverse(factor) @ (x - center[0] - center[1])``."""

    # (2, p): a high-order and a low-order part. Their sum resolves a centre that is
    # very close to a row, or far from the origin.
    center: Floats
    factor: Floats  # (p, p) lower triangular, or (1, 1) for a multiple of the identity


class SumBuffers(NamedTuple):
    """The sums of one pass over the whitened points z, and scratch space."""

    scatter: Floats  # lower triangle of the weighted sum of [z, 1] [z, 1]', or (0, 0)
    location: Floats  # (p + 1,) sum of [z, 1], with the location weights
    nearest: Records  # (1,) of NEAREST_POINT_DTYPE
    scores: Floats  # (p, padded n) sum for each row; may be (p, 0) for ROWS
    # Scratch: (p + 2, padded n), or for ROWS only as long as a chunk of rows.
    whitened: Floats
    scratch: Floats  # two strips of `tiles`, or for ROWS three chunks of rows
    excluded: NDArray[np.int32]  # scratch: one entry for each pair of a tile
    point: Floats  # scratch: (p + 1,)
    singles: Singles = _NO_SINGLES  # scratch; if not empty, pairs are approximated


class AndersonHistory(NamedTuple):
    """The stored steps and the counters of Anderson acceleration."""

    vectors: Floats  # `accelerate.py` names its rows
    state: Records  # (1,) of ANDERSON_STATE_DTYPE


def compute_padded_length(n: int) -> int:
    """Return a row stride that lets a loop overrun `n` entries by `VECTOR_MULTIPLE`.

    The 8 extra entries also avoid a power-of-two stride, which causes cache conflicts.
    """
    return (n + 15) // 16 * 16 + 8


def to_padded_columns(values: Floats) -> Floats:
    """Transpose (..., n, p) to (..., p, padded n), with zeros as padding."""
    *stack_shape, n, p = values.shape
    columns = np.zeros((*stack_shape, p, compute_padded_length(n)))
    for start in range(0, n, _TRANSPOSE_CHUNK_ROWS):  # chunks stay in the cache
        rows = values[..., start : start + _TRANSPOSE_CHUNK_ROWS, :]
        columns[..., start : start + rows.shape[-2]] = rows.swapaxes(-1, -2)
    return columns


def allocate_aligned(size: int, dtype: type[Real]) -> NDArray[Real]:
    """Allocate `size` zeros that start at a cache line, so that loads span only one."""
    buffer = np.zeros(size + _CACHE_LINE_BYTES, dtype)
    # `buffer.ctypes.data` is several times slower.
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    start = -address % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size]


def allocate_sums(
    equation: EstimatingEquation,
    n: int,
    p: int,
    *,
    with_scatter: bool,
    with_scores: bool,
) -> SumBuffers:
    """Allocate zeroed buffers for a pass over `n` rows with `p` columns."""
    scatter_size = p + 1 if with_scatter else 0
    whitened_length = score_length = compute_padded_length(n)
    scratch_size = 8 * STRIP_STRIDE
    tile_size = min(n, TILE_ANCHORS) * min(n, TILE_PARTNERS)
    if equation.source == ROWS:
        chunk_length = compute_padded_length(
            max(_MAX_CHUNK_ELEMENTS // p, _MIN_CHUNK_ROWS)
        )
        whitened_length = min(whitened_length, chunk_length, CHUNK_ROWS + 8)
        score_length *= with_scores
        scratch_size = 3 * CHUNK_ROWS
        tile_size = 0
    whitened_start = p * score_length
    scratch_start = whitened_start + (p + 2) * whitened_length
    buffer = allocate_aligned(scratch_start + scratch_size, np.float64)
    return SumBuffers(
        np.zeros((scatter_size, scatter_size)),
        np.zeros(p + 1),
        np.zeros(1, NEAREST_POINT_DTYPE),
        buffer[:whitened_start].reshape(p, score_length),
        buffer[whitened_start:scratch_start].reshape(p + 2, whitened_length),
        buffer[scratch_start:],
        np.empty(tile_size, np.int32),
        np.zeros(p + 1),
    )


def allocate_singles(n: int, p: int) -> Singles:
    """Allocate `SumBuffers.singles`, whose rows `pairs` defines."""
    length = compute_padded_length(n) + 8  # a whole number of cache lines
    return allocate_aligned((2 * p + 2) * length, np.float32).reshape(-1, length)


def allocate_history(step_length: int) -> AndersonHistory:
    """Allocate an empty history for steps with `step_length` entries."""
    vectors = np.zeros((4 * HISTORY_DEPTH + 3, step_length))
    return AndersonHistory(vectors, np.zeros(1, ANDERSON_STATE_DTYPE))
