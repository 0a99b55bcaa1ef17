"""Wide data (n <= p) in n coordinates, and the map back to the p variables."""

import numpy as np
from scipy.linalg import lapack

from .._types import Floats
from .rows import find_unique_rows

_QR_BLOCK_SIZE = 32


class RowSpace:
    """An orthonormal basis Q for (n, p) `rows`, from the QR factors of ``rows.T``.

    `coordinates` is ``rows @ Q``, of shape (n, n). Unlike an eigendecomposition of the
    Gram matrix, QR keeps each row's relative precision however large the others are.
    `rows` is overwritten with the Householder reflections that represent Q.
    """

    def __init__(self, rows: Floats) -> None:
        n = len(rows)
        rows += 0.0  # LAPACK chooses a reflection by sign, so make -0.0 equal 0.0
        unique = find_unique_rows(rows)
        self._reflections, self._block_factors, _ = lapack.dgeqrt(
            min(n, _QR_BLOCK_SIZE), rows.T, overwrite_a=True
        )
        # Equal rows must stay equal, or rounding would give their difference a sign.
        first_copies = unique.first_indices[unique.inverse_indices]
        self.coordinates: Floats = np.tril(self._reflections[:n].T)[first_copies]

    def expand(self, vectors: Floats) -> Floats:
        """Map (m, n) coordinates to the (m, p) variables: ``vectors @ Q.T``."""
        p, n = self._reflections.shape
        padded = np.zeros((len(vectors), p))
        padded[:, :n] = vectors
        expanded: Floats = lapack.dgemqrt(
            self._reflections, self._block_factors, padded.T, overwrite_c=True
        )[0].T
        return expanded


def compute_row_space_coordinates(rows: Floats) -> Floats:
    """Return (n, n) coordinates of wide rows that keep norms, distances and ties."""
    return RowSpace(rows.copy()).coordinates
