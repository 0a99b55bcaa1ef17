"""Checks that a sample is large enough, and that a result fits in memory."""

import math

from .._errors import InsufficientDataError
from .sample import Sample

MAX_RESULT_BYTES = 4 * 2**30
_FLOAT64_BYTES = 8


def check_same_stack_size(first: Sample, second: Sample) -> None:
    """Raise `ValueError` unless both are single samples, or stacks of equal size."""
    if first.values.shape[:-2] != second.values.shape[:-2]:
        raise ValueError(
            f"{first.name} has shape {first.values.shape} and {second.name} has "
            f"shape {second.values.shape}. Stacks must hold equally many samples."
        )


def check_min_rows(sample: Sample, minimum: int, purpose: str) -> None:
    """Raise `InsufficientDataError` if the sample has fewer than `minimum` rows.

    Rows count as often as their weights repeat them.
    """
    if sample.n < minimum and sample.total_weight < minimum:
        raise InsufficientDataError(
            f"{sample.name} has {sample.n} row(s), but {purpose} needs at "
            f"least {minimum}."
        )


def check_more_rows_than_columns(
    sample: Sample, purpose: str = "estimating a shape"
) -> None:
    """Raise `InsufficientDataError` unless n > p."""
    if sample.n <= sample.p:
        raise InsufficientDataError(
            f"{sample.name} has {sample.n} rows and {sample.p} columns, but {purpose} "
            "needs more rows than columns. For wide data use score_covariance(X) or "
            "SphericalPCA."
        )


def check_memory_limit(shape: tuple[int, ...], description: str, advice: str) -> None:
    """Raise `ValueError` if a float64 array of `shape` exceeds `MAX_RESULT_BYTES`."""
    byte_count = _FLOAT64_BYTES * math.prod(shape)
    if byte_count > MAX_RESULT_BYTES:
        dimensions = " x ".join(f"{length:,}" for length in shape)
        raise ValueError(
            f"{description} would be a {dimensions} array of "
            f"{byte_count / 2**30:,.1f} GiB, above the memory limit of "
            f"{MAX_RESULT_BYTES // 2**30} GiB. {advice}"
        )


def check_square_matrix_memory(p: int) -> None:
    """Raise `ValueError` if a (p, p) result exceeds `MAX_RESULT_BYTES`."""
    check_memory_limit(
        (p, p), "The matrix", "SphericalPCA finds its leading eigenvectors."
    )
