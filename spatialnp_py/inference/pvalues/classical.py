"""The F distributions of the classical multivariate statistics, for normal data.

Each statistic is an array over the samples of a stack. There are `p` responses and
`q` tested columns.
"""

import numpy as np
from scipy import special

from ..._errors import InsufficientDataError
from ..._tolerances import UNDERFLOW_GUARD
from ..._types import Floats
from ...linear.hypothesis import Hypothesis
from .values import PValues


def check_residual_df(residual_df: int, p: int) -> None:
    """Raise InsufficientDataError if the residual covariance must be singular."""
    if residual_df < p:
        raise InsufficientDataError(
            f"The classical test of {p} columns needs more rows: only {residual_df} "
            'residual degrees of freedom are left. score="sign" takes wide data.'
        )


def _compute_f_pvalues(
    unexplained_fraction: Floats, df: int, error_df: float, label: str
) -> PValues:
    """Return the upper tail of F, from ``error_df / (error_df + df * F)``."""
    values = special.betainc(error_df / 2, df / 2, unexplained_fraction)
    return PValues.from_values(values, f"F({df}, {round(error_df, 2):.10g}) {label}")


def convert_pillai_to_hotelling(trace: Floats, residual_df: int) -> Floats:
    """Return Hotelling's ``T^2 = residual_df * V / (1 - V)`` from Pillai's trace V."""
    return np.asarray(residual_df * trace / np.maximum(1 - trace, UNDERFLOW_GUARD))


def compute_linear_f_pvalues(trace: Floats, p: int, hypothesis: Hypothesis) -> PValues:
    """Return the p-values of Pillai's trace V.

    With s = min(p, q), V / s is referred to the beta distribution of an F with pq and
    ``s (residual_df - p + s)`` degrees of freedom. For one or two samples this is
    Hotelling's exact test.
    """
    residual_df = hypothesis.residual_df
    if hypothesis.is_one_or_two_sample:
        unexplained = np.maximum(1 - trace, UNDERFLOW_GUARD)
        return _compute_f_pvalues(unexplained, p, residual_df - p + 1, "distribution")
    q = hypothesis.df
    rank = min(p, q)
    unexplained = np.maximum(1 - trace / rank, 0)
    error_df = rank * (residual_df - p + rank)
    return _compute_f_pvalues(unexplained, p * q, error_df, "approximation")


def compute_wilks_pvalues(minus_log_lambda: Floats, n: int, p: int, q: int) -> PValues:
    """Return the p-values of Wilks' lambda for `n` rows, by Rao's F approximation.

    ``lambda^(1/s)`` is referred to the beta distribution of an F with pq and
    ``s (n - 3/2 - (p + q)/2) - pq/2 + 1`` degrees of freedom, where
    ``s^2 = (p^2 q^2 - 4) / (p^2 + q^2 - 5)``, or s = 1 if pq <= 2.
    """
    s = 1.0
    if p * q > 2:
        s = ((p * p * q * q - 4) / (p * p + q * q - 5)) ** 0.5
    error_df = (n - 1.5 - (p + q) / 2) * s - p * q / 2 + 1
    unexplained = np.exp(-minus_log_lambda / s)
    return _compute_f_pvalues(unexplained, p * q, error_df, "approximation")
