"""The public functions that compare one call in both languages."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbridge import _session
from rbridge._calls import Call
from rbridge._comparison import Comparison
from rbridge._packages import RULES_BY_PACKAGE
from rbridge._replay import replay_call
from rbridge._verdicts import Verdict
from spatialnp_py._input.keywords import warn_at_caller

PLOT_FUNCTIONS = frozenset({"plot", "screeplot", "pairs2", "plotMvloc", "plotShape"})


def is_deterministic(package: str, function: str) -> bool:
    """Return False for a function that plots or generates random numbers."""
    return function not in RULES_BY_PACKAGE[package].random_generators | PLOT_FUNCTIONS


def fix_row_order(call: Call, row_order: NDArray[np.integer]) -> Call:
    """Replace an incomplete estimator's random shuffle with `row_order`."""
    complete_rows = pd.DataFrame(call.get("X")).dropna().to_numpy()
    return call.replace_arguments(X=complete_rows[row_order], permute=False)


def _shuffle_rows_in_advance(call: Call) -> Call:
    """Give an incomplete estimator the same shuffle in both languages."""
    if not (call.function.endswith(".inc") and call.get("permute", True)):
        return call
    complete_row_count = len(pd.DataFrame(call.get("X")).dropna())
    if call.get("na_action") != "omit" and complete_row_count != len(call.get("X")):
        return call  # both languages must see the missing values, and raise
    rng = np.random.default_rng(call.get("rng", 0))
    return fix_row_order(call, rng.permutation(complete_row_count))


def compare(
    function: str,
    /,
    *args: object,
    rtol: float | None = None,
    timeout: float | None = 60,
    **kwargs: object,
) -> Comparison:
    """Run a function of SpatialNP, MNM, ICSNP or ICS in R and in `compat`.

    Parameters
    ----------
    function : str
        R's name, such as ``"sr.loc.test"``, or a method's, such as ``"anova"``.
    *args, **kwargs
        The arguments, as `compat` takes them. An earlier `Comparison` stands for
        each language's own result, as the object of a method must.
    rtol : float, optional
        Largest error, relative to each field's largest entry. By default
        1e-10 without iteration, and otherwise 100 times R's ``eps``.
        Resampled p-values are allowed their Monte Carlo error.
    timeout : float or None, default=60
        Time limit for R, in seconds.

    Returns
    -------
    Comparison
        If both languages raise an error, Python's is raised instead.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((30, 3))
    >>> rbridge.compare("sr.loc.test", X, score="rank").agrees
    True
    >>> rbridge.compare("SSCov", X[[0, 0, 1, 2]]).defects[0].name
    'duplicate rows'
    """
    call = _shuffle_rows_in_advance(Call.bind(function, args, kwargs))
    if not is_deterministic(call.package, call.function):
        raise ValueError(
            f"function must be deterministic; got {function!r}, which draws random "
            "numbers or a plot."
        )
    if not _session.versions(call.package)[call.package]:
        raise _session.RUnavailableError(
            f"The R package {call.package} is not installed. "
            f"In R: install.packages({call.package!r})"
        )
    r_result, r_warnings = call.run_in_r(timeout)
    comparison = replay_call(call, r_result, r_warnings, rtol=rtol)
    if comparison.verdict == Verdict.BOTH_RAISE:
        raise comparison.python
    for message in dict.fromkeys(r_warnings):
        warn_at_caller(message, _session.RWarning)
    return comparison


def assert_matches_r(
    function: str, /, *args: object, allow_known_defects: bool = False, **kwargs: Any
) -> Comparison:
    """Raise AssertionError, with the table, unless R and `compat` agree.

    Parameters
    ----------
    function, *args, **kwargs
        As for `compare`.
    allow_known_defects : bool, default=False
        Whether to pass when a known defect of R explains the difference, and
        Python's value matches an independent reference.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((30, 3))
    >>> comparison = rbridge.assert_matches_r("rank.shape", X, eps=1e-10)
    """
    __tracebackhide__ = True
    comparison = compare(function, *args, **kwargs)
    is_known_defect = comparison.verdict == Verdict.KNOWN_R_DEFECT
    if not (comparison.agrees or (allow_known_defects and is_known_defect)):
        raise AssertionError(repr(comparison))
    return comparison
