"""The `method` and `rng` arguments of a test."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from ..._input.options import validate_choice, validate_integer
from ..._types import Seed

if TYPE_CHECKING:
    from scipy.stats import MonteCarloMethod, PermutationMethod

_MethodName: TypeAlias = Literal["auto", "asymptotic", "permutation", "rotation"]
Method: TypeAlias = "_MethodName | PermutationMethod | MonteCarloMethod"

DEFAULT_RESAMPLE_COUNT = 9999


class PValueOptions(NamedTuple):
    """Validated `method` and `rng` arguments."""

    method: str  # "auto", "asymptotic" or "resample"
    n_resamples: float = DEFAULT_RESAMPLE_COUNT  # infinite for full enumeration
    rng: Seed = None
    # For simulations: only whether a p-value is at most this level matters.
    decision_level: float | None = None

    @property
    def seed(self) -> Seed:
        """`rng`, or 0 if the user requested neither a seed nor resampling."""
        if self.rng is None and self.method != "resample":
            return 0
        return self.rng


def parse_pvalue_options(
    method: object, rng: Seed, resampling: str = "permutation"
) -> PValueOptions:
    """Validate `method`. `resampling` is the test's name for its resampling method."""
    if isinstance(method, PValueOptions):
        return method
    if isinstance(method, str):
        name = validate_choice("method", method, ("auto", "asymptotic", resampling))
        if name == resampling:
            name = "resample"
        return PValueOptions(name, DEFAULT_RESAMPLE_COUNT, rng)
    from scipy.stats import MonteCarloMethod, PermutationMethod

    if not isinstance(method, PermutationMethod | MonteCarloMethod):
        raise TypeError(
            f'method must be "auto", "asymptotic", "{resampling}", or an instance of '
            f"scipy.stats.PermutationMethod or MonteCarloMethod, not {method!r}."
        )
    rvs = getattr(method, "rvs", None)
    if rvs is not None:
        raise ValueError(
            "MonteCarloMethod's rvs is not used, because the null hypothesis "
            f"determines the draws: rvs must be None; got {rvs!r}."
        )
    n_resamples = method.n_resamples
    if n_resamples != math.inf:
        n_resamples = validate_integer("n_resamples", n_resamples, 1)
    seed = method.rng
    if seed is None:
        seed = getattr(method, "random_state", None)
    if seed is None:
        seed = rng
    return PValueOptions("resample", n_resamples, seed)
