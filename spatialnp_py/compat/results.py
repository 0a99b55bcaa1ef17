"""R's result types."""

import textwrap
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from .._report import AnnotatedArray
from .._types import Floats, Seed
from ..inference.pvalues.resampling import Resampler, resample_statistic
from ..inference.pvalues.values import compute_chi_squared_pvalues
from ..inference.result import HypothesisOutcome
from .printing import format_number, format_numbers, format_pvalue


class RArray(AnnotatedArray):
    """An array whose `attributes` dict stands for R's ``attributes(x)``."""


def build_r_array(values: ArrayLike, **attributes: ArrayLike | None) -> RArray:
    """Return `values` with the `attributes` that are not None, all without labels."""
    arrays = {
        name: np.asarray(value)
        for name, value in attributes.items()
        if value is not None
    }
    return RArray.from_array(np.asarray(values), **arrays)


@dataclass(frozen=True, eq=False)
class LocationScatter:
    """R's list of a location and a scatter, as returned by ``mvhuberM``."""

    location: Floats
    scatter: Floats


_RELATIONS = {
    "two.sided": "not equal to",
    "less": "less than",
    "greater": "greater than",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HTest:
    """R's ``htest``. The fields that end in ``_name`` hold R's names of the values.

    Several parameters form a tuple, with a tuple of names. A field that is absent
    from R's list is None.
    """

    statistic: float
    p_value: float
    method: str
    data_name: str
    parameter: float | tuple[float, ...] | None = None
    null_value: str | float | None = None
    alternative: str | None = "two.sided"
    statistic_name: str = "Q.2"
    parameter_name: str | tuple[str, ...] = "df"
    null_name: str = "location"

    def __str__(self) -> str:
        values = [f"{self.statistic_name} = {format_number(self.statistic, 5)}"]
        if self.parameter is not None:
            names = np.atleast_1d(self.parameter_name)
            numbers = format_numbers(self.parameter, 5)
            values += map("{} = {}".format, names, numbers)
        values.append(f"p-value {format_pvalue(self.p_value)}")
        lines = [
            "",
            *(f"\t{line}" for line in _wrap_text(self.method)),
            "",
            f"data:  {self.data_name}",
            *_wrap_text(", ".join(values)),
        ]
        if self.alternative:
            alternative = self.alternative
            if self.null_value is not None:
                relation = _RELATIONS[self.alternative]
                alternative = f"true {self.null_name} is {relation} {self.null_value}"
            lines.append(f"alternative hypothesis: {alternative}")
        return "\n".join([*lines, ""])

    __repr__ = __str__


class HTestLabels(TypedDict, total=False):
    """The descriptive fields of an `HTest`."""

    method: str
    data_name: str
    null_value: str | float | None
    alternative: str | None
    statistic_name: str
    parameter_name: str | tuple[str, ...]
    null_name: str


def convert_to_htest(outcome: HypothesisOutcome, labels: HTestLabels) -> HTest:
    """Convert the outcome for one sample. Its parameter is the df or resample count."""
    parameter = outcome.df
    if outcome.pvalues.resamples:
        parameter = len(outcome.pvalues.resamples[0].statistics)
        labels = labels | {"parameter_name": "replications"}
    return HTest(
        statistic=float(outcome.statistic[0]),
        parameter=parameter,
        p_value=float(outcome.pvalues.values[0]),
        **labels,
    )


def build_chi_squared_htest(statistic: float, df: int, labels: HTestLabels) -> HTest:
    """Return the test that refers `statistic` to the chi-squared distribution."""
    p_value = float(compute_chi_squared_pvalues(statistic, df).values[0])
    return HTest(statistic=float(statistic), parameter=df, p_value=p_value, **labels)


def build_resampled_htest(
    statistic: float,
    resampler: Resampler,
    resample_count: int,
    rng: Seed,
    labels: HTestLabels,
) -> HTest:
    """Return a resampling test, whose parameter is the number of resamples used.

    The distribution is enumerated if it has at most `resample_count` points.
    """
    resamples = resample_statistic(resampler, resample_count, rng, None)
    labels = {"parameter_name": "replications", **labels}
    return HTest(
        statistic=float(statistic),
        parameter=len(resamples.statistics),
        p_value=float(resamples.compute_pvalue(statistic)),
        **labels,
    )


def _wrap_text(text: str) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), 71, break_on_hyphens=False)
