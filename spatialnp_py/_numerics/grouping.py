"""Sums and products of the rows of (..., n, p) arrays, by group code or row by row."""

import numpy as np

from .._types import Floats, Integers
from .rows import split_row_chunks

# Up to this many codes, a product with indicators is faster than sorting.
_MAX_CODES_FOR_INDICATORS = 16


def sum_by_code(values: Floats, codes: Integers | None) -> Floats:
    """Sum the (..., n, p) rows that have each code 0, ..., k - 1, giving (..., k, p).

    If `codes` is None, each row is its own unit and `values` is returned.
    """
    if codes is None:
        return values
    sizes = np.bincount(codes)
    if len(sizes) <= _MAX_CODES_FOR_INDICATORS:
        indicators = np.eye(len(sizes))
        sums = np.zeros(())
        for chunk in split_row_chunks(values):
            sums = sums + indicators.take(codes[chunk], 1) @ values[..., chunk, :]
        return sums
    if (codes[:-1] > codes[1:]).any():
        values = values.take(codes.argsort(kind="stable"), axis=-2)
    return np.add.reduceat(values, sizes.cumsum() - sizes, axis=-2)


def average_by_code(values: Floats, codes: Integers | None) -> Floats:
    """Like `sum_by_code`, but return the means."""
    if codes is None:
        return values
    return sum_by_code(values, codes) / np.bincount(codes)[:, None]


def compute_row_kronecker(columns: Floats, scores: Floats) -> Floats:
    """Return the Kronecker products of (..., n, q) and (..., n, p) rows: (..., n, qp).

    For T and S, these rows sum to T'S, flattened.
    """
    if columns.shape[-1] == 1:
        return columns * scores
    products = columns[..., None] * scores[..., None, :]
    return products.reshape(*products.shape[:-2], -1)


def compute_smaller_gram(rows: Floats) -> Floats:
    """Return X'X or XX', whichever is smaller. Their nonzero eigenvalues are equal."""
    if rows.shape[-2] > rows.shape[-1]:
        return rows.mT @ rows
    return rows @ rows.mT
