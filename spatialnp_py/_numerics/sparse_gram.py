"""The Cholesky factor of mostly zero predictors, as of a many-level factor.

It avoids the O(n k^2) products of n rows and k columns that dense methods need.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._tolerances import GRAM_PIVOT_ATOL, GRAM_PIVOT_RTOL
from .._types import Floats
from .linalg import try_cholesky

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MIN_COLUMN_COUNT = 200  # with fewer, dense products are faster
_MAX_DENSITY = 0.05


class SparseGram(NamedTuple):
    """Predictors ``rows + shift``, and the Cholesky factor of their covariance."""

    rows: "csr_array"  # (n, k)
    shift: Floats  # (k,)
    means: Floats  # (k,), of `rows`; zero without an intercept
    factor: Floats  # (k, k)

    def whiten(self) -> Floats:
        """Return orthogonal columns (n, k) with a mean square of 1."""
        from scipy.linalg import lapack

        inverse = np.ascontiguousarray(lapack.dtrtri(self.factor.T)[0])
        columns: Floats = self.rows @ inverse
        columns -= self.means @ inverse
        return columns


def try_factor_sparse_gram(x: Floats, intercept: bool) -> SparseGram | None:
    """Factor `x` (n, k); return None unless it is wide, sparse and well conditioned."""
    n, k = x.shape
    if k < _MIN_COLUMN_COUNT:
        return None
    nonzero_counts = np.count_nonzero(x, axis=0)
    if nonzero_counts.mean() > _MAX_DENSITY * n:
        return None
    from scipy.sparse import csr_array

    # Centering the dense columns first keeps their offsets from cancelling below.
    shift = x.mean(axis=0) * (nonzero_counts > n / 2) * intercept
    rows = csr_array(x - shift)
    means = rows.mean(axis=0) * intercept
    with np.errstate(over="ignore", invalid="ignore"):
        covariance = (rows.T @ rows / n).toarray() - np.outer(means, means)
    factor = try_cholesky(covariance)
    min_squared_pivots = GRAM_PIVOT_RTOL * covariance.diagonal() + GRAM_PIVOT_ATOL
    if factor is None or not (factor.diagonal() ** 2 > min_squared_pivots).all():
        return None
    return SparseGram(rows, shift, means, factor)
