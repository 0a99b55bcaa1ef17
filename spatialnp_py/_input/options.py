"""Validation of scalar and string options, and the options of the iterative solver."""

import difflib
import math
import numbers
from concurrent.futures import Executor
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._types import Seed, Workers

SCORES = ("sign", "symmsign", "rank", "signrank", "identity")
STANDARDIZATIONS = ("auto", "inner", "diagonal", "outer")
NORMALIZATIONS = ("det", "trace", "first")
DEFAULT_TOL = 1e-8
DEFAULT_MAX_ITER = 1000

LagCount: TypeAlias = int | Literal["auto"] | None

# Option values from R and from the literature, each with the value to suggest.
_SYNONYMS = {
    "fail": "raise",
    "na.fail": "raise",
    "na.omit": "omit",
    "determ": "det",
    "kendall": "symmsign",
    "tau": "symmsign",
    "duembgen": "symmsign",
    "tyler": "sign",
    "signrank": "rank",
    "approximation": "asymptotic",
    "signchange": "permutation",
    "exact": "permutation",
    "drop": "omit",
    "hl": "signrank",
    "wilcoxon": "rank",
    "spearman": "rank",
    "bh": "fdr_bh",
    "fdr": "fdr_bh",
    "by": "fdr_by",
    "hochberg": "simes-hochberg",
}
_MIN_SUGGESTION_SIMILARITY = 0.55  # as measured by difflib


def validate_choice(
    name: str, value: object, allowed: tuple[str, ...], other: str = ""
) -> str:
    """Return `value` if it is in `allowed`; otherwise raise `ValueError`.

    `other` describes any further values that the caller accepts, such as "a vector".
    """
    if isinstance(value, str) and value in allowed:
        return value
    accepted = ", ".join(map(repr, allowed))
    if other:
        accepted += f" or {other}"
    message = f"{name} must be one of {accepted}, not {value!r}."
    suggestion = _find_closest_choice(str(value).lower(), allowed)
    if suggestion is not None:
        message += f" Did you mean {suggestion!r}?"
    raise ValueError(message)


def _find_closest_choice(text: str, allowed: tuple[str, ...]) -> str | None:
    """Return the choice for which `text` is a synonym, a misspelling or a prefix."""
    if text not in allowed:
        text = _SYNONYMS.get(text, text)
    matches = difflib.get_close_matches(
        text, allowed, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY
    )
    matches += [choice for choice in allowed if choice.startswith(text)]
    return matches[0] if matches else None


def validate_score(
    score: object,
    allowed: tuple[str, ...] = SCORES,
    name: str = "score",
    other: str = "",
) -> str:
    """Validate the name of a score or a scatter. "cov" is an alias of "identity"."""
    if isinstance(score, str) and score == "cov":
        score = "identity"
    return validate_choice(name, score, allowed, other)


def validate_location_score(score: object, name: str = "score") -> str:
    """Validate the score of a location method. "signrank" is an alias of "rank"."""
    if isinstance(score, str) and score == "signrank":
        score = "rank"
    return validate_score(score, ("sign", "rank", "identity"), name)


def validate_standardize(
    standardize: object, allowed: tuple[str, ...] = STANDARDIZATIONS
) -> str:
    """Validate the `standardize` argument."""
    return validate_choice("standardize", standardize, allowed)


def is_inner_standardization(standardize: object) -> bool:
    """Return True for "inner" and False for "outer"; otherwise raise `ValueError`."""
    return validate_standardize(standardize, ("inner", "outer")) == "inner"


def validate_integer(name: str, value: object, minimum: int) -> int:
    """Return `value` as an int of at least `minimum`. Integral floats are accepted."""
    if type(value) is int and value >= minimum:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    number = float(value)
    if not (number.is_integer() and number >= minimum):
        raise ValueError(
            f"{name} must be an integer of at least {minimum}, not {value}."
        )
    return int(number)


def validate_float(
    name: str,
    value: object,
    lower: float,
    upper: float = math.inf,
    *,
    include_lower: bool = False,
) -> float:
    """Return `value` as a float in (lower, upper], or in [lower, upper]."""
    # The abstract class comes last, because it is slow to check.
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if lower < number <= upper or (include_lower and number == lower):
        return number
    bounds = f"at least {lower:g}" if include_lower else f"above {lower:g}"
    if upper < math.inf:
        bounds += f" and at most {upper:.15g}"
    raise ValueError(f"{name} must be {bounds}, not {number:.15g}.")


def validate_bool(name: str, value: object) -> bool:
    """Return `value` as a bool. Strings are rejected, because "no" is truthy."""
    if not isinstance(value, (int, np.bool_, np.integer)) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


class SolverOptions(NamedTuple):
    """The stopping rule of an iteration, its parallelism, and its pairs of rows."""

    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    steps: int | None = None  # take exactly this many unaccelerated steps
    workers: Workers = None
    require_convergence: bool = False  # raise instead of warning at `max_iter`
    n_lags: LagCount = None  # None for all pairs
    seed: int | None = 0  # shuffles the rows for `n_lags`; None keeps their order
    fixed_pairs: Any = None  # pairs selected in advance by `_numerics.pairing`


def validate_solver_options(
    tol: object = DEFAULT_TOL,
    max_iter: object = DEFAULT_MAX_ITER,
    steps: object = None,
    workers: object = None,
    *,
    require_convergence: bool = False,
    n_lags: object = None,
    shuffle: object = True,
    rng: Seed = 0,
) -> SolverOptions:
    """Validate the public keywords that configure the solver."""
    lag_count = _validate_lag_count(n_lags)
    seed: int | None
    if type(rng) is int:
        seed = rng
    else:
        seed = int(np.random.default_rng(rng).integers(2**63))
    # n_lags="auto" always shuffles: its error bound does not hold for sorted rows.
    if not validate_bool("shuffle", shuffle) and lag_count != "auto":
        seed = None
    return SolverOptions(
        validate_float("tol", tol, 0),
        validate_integer("max_iter", max_iter, 1),
        None if steps is None else validate_integer("steps", steps, 0),
        _validate_workers(workers),
        require_convergence,
        lag_count,
        seed,
    )


def _validate_lag_count(n_lags: object) -> LagCount:
    if n_lags is None:
        return None
    if isinstance(n_lags, str):
        validate_choice(
            "n_lags", n_lags, ("auto",), "an integer, or None for all pairs"
        )
        return "auto"
    return validate_integer("n_lags", n_lags, 1)


def _validate_workers(workers: object) -> Workers:
    if workers is None or isinstance(workers, Executor):
        return workers
    if workers == -1:  # the SciPy convention for all cores
        return None
    return validate_integer("workers", workers, 1)


def check_lags_applicable(
    is_pairwise: bool, options: SolverOptions, pairwise_arguments: str
) -> None:
    """Raise `ValueError` if `n_lags` is an integer but the method uses no pairs.

    The message recommends `pairwise_arguments`, such as ``'score="rank"'``.
    """
    if isinstance(options.n_lags, int) and not is_pairwise:
        raise ValueError(
            f"n_lags applies to pairs of rows, but this method uses none; got "
            f"n_lags={options.n_lags}. Omit it, or pass {pairwise_arguments}."
        )
