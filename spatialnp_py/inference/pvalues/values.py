"""The container of a stack's p-values, and the chi-squared p-value."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._types import Booleans, Floats, Integers
from .resampling import Resamples

CHI_SQUARED_METHOD = "chi-squared approximation"


class PValues(NamedTuple):
    """A p-value for each sample of a stack, with a description of its method."""

    values: Floats
    methods: Sequence[str]
    resamples: Sequence[Resamples] = ()  # empty unless every sample was resampled
    is_bound: Booleans | bool = False  # no resample reached the observed statistic
    minima: Floats | float = 0.0  # no data of this design could give smaller p-values

    @classmethod
    def from_values(cls, values: Floats | float, method: str) -> "PValues":
        """Wrap p-values that all come from one `method`."""
        array = np.atleast_1d(values)
        return cls(array, [method] * len(array))

    @classmethod
    def concatenate(cls, parts: Sequence["PValues"]) -> "PValues":
        """Join the p-values of consecutive parts of a stack."""
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        methods = [method for part in parts for method in part.methods]
        resamples = []
        if all(part.resamples for part in parts):
            resamples = [draws for part in parts for draws in part.resamples]
        is_bound = np.concatenate([part.get_bound_mask() for part in parts])
        minima = np.concatenate([part.get_minima() for part in parts])
        return cls(values, methods, resamples, is_bound, minima)

    def get_bound_mask(self) -> Booleans:
        """Return `is_bound` with one entry for each sample."""
        return np.full(len(self.values), self.is_bound)

    def get_minima(self) -> Floats:
        """Return `minima` with one entry for each sample."""
        return np.full(len(self.values), self.minima)

    def bound_below(self, minima: Floats | float) -> "PValues":
        """Raise the p-values to the smallest ones that an exact test could give."""
        return self._replace(
            values=np.maximum(self.values, minima),
            is_bound=self.is_bound & (self.values > minima),
            minima=minima,
        )

    def replace_where(
        self,
        should_replace: Callable[[Floats, Floats], Booleans],
        other: "PValues",
        indices: Integers,
    ) -> "PValues":
        """Take the p-values of `other` for some of the samples in `indices`.

        Those are the samples for which ``should_replace(other value, own value)``.
        """
        chosen = np.flatnonzero(should_replace(other.values, self.values[indices]))
        if not len(chosen):
            return self
        values = self.values.copy()
        values[indices[chosen]] = other.values[chosen]
        is_bound = self.get_bound_mask()
        is_bound[indices[chosen]] = other.get_bound_mask()[chosen]
        methods = list(self.methods)
        for index, position in zip(indices[chosen], chosen.tolist(), strict=True):
            methods[index] = other.methods[position]
        return PValues(values, methods, (), is_bound, self.minima)


def compute_chi_squared_pvalues(statistic: Floats | float, df: int) -> PValues:
    """Return the upper tail of chi-squared, which stays accurate when it is tiny."""
    return PValues.from_values(special.chdtrc(df, statistic), CHI_SQUARED_METHOD)
