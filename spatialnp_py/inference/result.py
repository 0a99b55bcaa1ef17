"""The result of a test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from .._numerics.pairing import describe_lags
from .._report import Report, format_vector
from .._tolerances import UNDERFLOW_GUARD
from .._types import Booleans, Floats, Labelled, ReportSections
from .pvalues.selection import InferencePlan, VarianceModel
from .pvalues.values import PValues

if TYPE_CHECKING:
    import pandas as pd


_CONVENTIONAL_LEVEL = 0.05


def format_pvalue(pvalue: float, is_upper_bound: bool = False) -> str:
    """Return text such as "p = 0.0123". A bound or an underflow is an inequality."""
    if pvalue < UNDERFLOW_GUARD:
        return f"p < {UNDERFLOW_GUARD:g}"
    if is_upper_bound:
        return f"p <= {pvalue:.3g}"
    return f"p = {pvalue:.3g}"


class HypothesisOutcome(NamedTuple):
    """A statistic for each sample of a stack, with its p-value."""

    statistic: Floats
    df: int | None
    pvalues: PValues
    statistic_name: str = "Q2"
    plan: InferencePlan | None = None  # if the test is of a linear hypothesis

    @property
    def is_pooled(self) -> bool:
        """Whether the p-value assumes that all rows have one error distribution."""
        return (
            self.plan is not None and self.plan.variance_model is VarianceModel.POOLED
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HypothesisResult(Report):
    """Outcome of a test.

    Attributes
    ----------
    statistic, pvalue : float
        Arrays, if the input was a stack of samples.
    df : int or None
        Degrees of freedom; None if the statistic has no chi-squared limit, or if
        resampling was asked for.
    n_samples : int
        Rows used, after dropping incomplete ones.
    title, null_hypothesis, statistic_name : str
    method : str
        How the p-value was computed.
    center : ndarray, Series or None
        The centre of the scores, where they need one.
    null_distribution : ndarray or None
        The resampled statistics, if every p-value came from resampling.
    standardize : str or None
        The standardisation that was used, where a test has a choice.
    n_lags : int or None
        If only a subset of the pairs of rows was used, each row is in 2 * n_lags pairs.
    min_pvalue : float
        The smallest p-value that any data of this design could give; 0 if the method
        has no such limit.
    is_upper_bound : bool
        True if no resample was as extreme as the data, so that `pvalue` is only an
        upper bound. An array for a stack.
    """

    statistic: Any
    pvalue: Any
    df: int | None
    n_samples: int
    title: str
    null_hypothesis: str
    method: str
    statistic_name: str = "Q2"
    center: Labelled = None
    null_distribution: Floats | None = None
    standardize: str | None = None
    n_lags: int | None = None
    min_pvalue: float = 0.0
    is_upper_bound: bool | Booleans = False

    @classmethod
    def from_outcomes(
        cls, outcomes: Sequence[HypothesisOutcome], stacked: bool, **description: Any
    ) -> Self:
        """Combine the outcomes of consecutive parts of a stack, or wrap one outcome.

        Unless `stacked`, the stack axis is dropped. `description` sets other fields.
        """
        statistics = outcomes[0].statistic
        if stacked:
            statistics = np.concatenate([outcome.statistic for outcome in outcomes])
        pvalues = PValues.concatenate([outcome.pvalues for outcome in outcomes])
        methods = sorted(set(pvalues.methods))
        dfs = {outcome.df for outcome in outcomes}
        is_bound = pvalues.get_bound_mask()
        null_distribution = None
        if pvalues.resamples and len(methods) == 1:
            resampled = np.array([draws.statistics for draws in pvalues.resamples])
            null_distribution = resampled if stacked else resampled[0]
        return cls(
            statistic=statistics if stacked else float(statistics[0]),
            pvalue=pvalues.values if stacked else float(pvalues.values[0]),
            df=dfs.pop() if len(dfs) == 1 else None,
            method=", or ".join(methods),
            statistic_name=outcomes[0].statistic_name,
            null_distribution=null_distribution,
            min_pvalue=float(pvalues.get_minima().min()),
            is_upper_bound=is_bound if stacked else bool(is_bound[0]),
            **description,
        )

    def to_dict(self) -> dict[str, Any]:
        """The numbers and descriptions, without the centre and the resamples."""
        names = (
            "title",
            "null_hypothesis",
            "statistic",
            "df",
            "pvalue",
            "method",
            "n_samples",
        )
        return {name: getattr(self, name) for name in names}

    def to_frame(self) -> "pd.DataFrame":
        """One row for each sample tested, ready for `pandas.concat`."""
        import pandas as pd

        return pd.DataFrame(self.to_dict(), index=range(np.size(self.pvalue)))

    def _build_sections(self) -> ReportSections:
        entries = {"H0": self.null_hypothesis}
        if np.ndim(self.pvalue):
            statistic = format_vector(self.statistic)
            pvalue = f"p = {format_vector(self.pvalue)}"
        else:
            statistic = f"{self.statistic:.4g}"
            pvalue = format_pvalue(self.pvalue, bool(self.is_upper_bound))
            if self.center is not None:
                entries["Center"] = format_vector(self.center)
        df = "" if self.df is None else f", df = {self.df}"
        entries["Result"] = f"{self.statistic_name} = {statistic}{df}, {pvalue}"
        entries["P-value from"] = self.method
        if self.min_pvalue > _CONVENTIONAL_LEVEL:
            entries["Note"] = (
                "too few independent units: the test cannot reject below the level "
                f"{self.min_pvalue:.3g}"
            )
        pairs = describe_lags(self.n_lags)
        if pairs:
            entries["Pairs"] = pairs
        return f"{self.title} (n = {self.n_samples})", entries
