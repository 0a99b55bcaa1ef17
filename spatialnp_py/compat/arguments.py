"""Translation of R's arguments. Error messages use R's parameter names."""

import math
import re
import string
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input.group_labels import read_labels
from .._input.options import (
    SolverOptions,
    validate_bool,
    validate_choice,
    validate_float,
    validate_integer,
)
from .._input.sample import Sample
from .._input.tables import InputPolicy, read_sample
from .._input.validation import read_cholesky_factor, validate_vector
from .._tolerances import R_DEFAULT_EPS
from .._types import Floats, Integers, Seed

NaAction: TypeAlias = Literal["fail", "omit", "exclude"]
# A vector or matrix, a function of the data that returns one, or None for R's NULL.
ValueOrFunction: TypeAlias = ArrayLike | Callable[[Floats], ArrayLike] | None
# Names, a mask, 1-based indices (negative to exclude), or None for all.
RIndex: TypeAlias = ArrayLike | None

_UNLIMITED_ITERATIONS = 2**62  # maxiter=Inf, as an integer that the kernels accept

_POSIX_CLASSES: dict[str, Callable[[str], bool]] = {
    "alnum": str.isalnum,
    "alpha": str.isalpha,
    "blank": " \t".__contains__,
    "cntrl": lambda character: not character.isprintable(),
    "digit": str.isdecimal,
    "graph": lambda character: character.isprintable() and character != " ",
    "lower": str.islower,
    "print": str.isprintable,
    "punct": string.punctuation.__contains__,
    "space": str.isspace,
    "upper": str.isupper,
    "xdigit": string.hexdigits.__contains__,
}


def validate_na_action(na_action: object) -> InputPolicy:
    """Convert `na_action` to an `InputPolicy`. "omit" and "exclude" both drop rows."""
    action = validate_choice("na_action", na_action, ("fail", "omit", "exclude"))
    return InputPolicy(
        omit=action != "fail",
        advice='Pass na_action="omit" to drop incomplete rows.',
        by_position=True,
    )


def read_r_sample(X: object, na_action: NaAction, name: str = "X") -> Sample:
    """Read a table by R's rules: rows and columns are matched by position."""
    return read_sample(X, name=name, nan_policy=validate_na_action(na_action))


def read_multivariate_sample(
    X: ArrayLike, na_action: NaAction, name: str = "X"
) -> Sample:
    """Read a table that must have at least two columns."""
    sample = read_r_sample(X, na_action, name)
    if sample.p < 2:
        raise ValueError(f"{name} has one column, but this method needs at least two.")
    return sample


def match_arg(value: object, choices: tuple[str, ...], name: str = "score") -> str:
    """Return the choice of which `value` is a unique prefix, as R's ``match.arg``."""
    if isinstance(value, str):
        matches = [choice for choice in choices if choice.startswith(value)]
        if len(matches) == 1:
            return matches[0]
    return validate_choice(name, value, choices)


def build_solver_options(
    steps: float = math.inf, eps: float = R_DEFAULT_EPS, maxiter: float = 100
) -> SolverOptions:
    """Validate R's iteration arguments. `steps` and `maxiter` may be infinite."""
    tol = validate_float("eps", eps, 0)
    if maxiter == math.inf:
        max_iter = _UNLIMITED_ITERATIONS
    else:
        max_iter = validate_integer("maxiter", maxiter, 1)
    step_count = None if steps == math.inf else validate_integer("steps", steps, 0)
    return SolverOptions(tol, max_iter, step_count)


def apply_to_sample(
    function: Callable[..., object], sample: Sample, /, **keywords: object
) -> object:
    """Call a function that the user passed, on a copy of the rows of `sample`.

    It receives an array, as in R. A method such as ``pd.DataFrame.cov`` receives a
    DataFrame.
    """
    rows = sample.values.copy()
    if str(getattr(function, "__module__", "")).partition(".")[0] != "pandas":
        return function(rows, **keywords)
    import pandas as pd

    return np.asarray(function(pd.DataFrame(rows), **keywords))


def evaluate_vector_argument(
    value: ValueOrFunction, sample: Sample, name: str
) -> Floats | None:
    """Return the argument `name` as a vector of shape (p,), or None for NULL."""
    if value is None:
        return None
    vector = apply_to_sample(value, sample) if callable(value) else value
    return validate_vector(vector, sample, name)


def read_start_factor(
    init: ValueOrFunction, sample: Sample, name: str = "init"
) -> Floats | None:
    """Return the Cholesky factor of the initial matrix `init`, or None for NULL."""
    if init is None:
        return None
    matrix = apply_to_sample(init, sample) if callable(init) else init
    return read_cholesky_factor(matrix, sample, name)


def resolve_center_and_start(
    fixed_loc: bool, location: ValueOrFunction, sample: Sample
) -> tuple[Floats | None, Floats | None]:
    """Return ``(fixed centre, initial centre)``, of which at most one is not None.

    With `fixed_loc`, `location` is the fixed centre and defaults to the mean.
    """
    center = evaluate_vector_argument(location, sample, "location")
    if not validate_bool("fixed_loc", fixed_loc):
        return None, center
    if center is None:
        center = sample.values.mean(axis=0)
    return center, None


def translate_estimate_flag(value: ArrayLike, when_false: str) -> ArrayLike:
    """Map True to "estimate" and False to `when_false`; keep any other value."""
    if isinstance(value, bool | np.bool_):
        return "estimate" if value else when_false
    return value


def select_first_block(
    sample: Sample, g: ArrayLike, regexp: bool
) -> tuple[NDArray[np.bool_], str]:
    """Return the mask of the columns that `g` selects, and R's ``data.name``."""
    names = [] if sample.columns is None else [str(name) for name in sample.columns]
    entries = np.atleast_1d(g)
    if regexp:
        mask = _match_column_names(names, str(g))
        description = f"matching {g!s}"
    elif str(getattr(g, "dtype", "")) == "category":
        mask = _mask_first_level(sample, g)
        description = "by g"
    elif entries.dtype.kind in "UO" and not np.isin(entries, names).any():
        mask = _mask_first_level(sample, entries)
        description = "by g"
    else:
        indices = resolve_r_indices(entries, sample.p, "g", names)
        mask = np.isin(range(sample.p), indices)
        description = f"c({','.join(map(str, entries.tolist()))})"
    if mask.all() or not mask.any():
        raise ValueError(
            f"g must split the {sample.p} columns of X into two blocks; "
            f"it selects {mask.sum()} of them."
        )
    return mask, f"X columns {description} vs. the rest"


def _match_column_names(names: list[str], pattern: str) -> NDArray[np.bool_]:
    """Return the mask of the `names` that match a regular expression in R's syntax."""
    if not names:
        raise ValueError("regexp=True needs a DataFrame, whose columns have names.")
    pattern = pattern.replace(r"\<", r"\b(?=\w)").replace(r"\>", r"\b(?<=\w)")
    alphabet = sorted(set(string.printable).union(*names))
    # Python's `re` has no POSIX character classes, so list their members.
    for class_name, is_member in _POSIX_CLASSES.items():
        members = re.escape("".join(filter(is_member, alphabet)))
        pattern = pattern.replace(f"[:{class_name}:]", members)
    try:
        return np.array([re.search(pattern, name) is not None for name in names])
    except re.error as error:
        raise ValueError(f"g is not a valid regular expression: {error}.") from error


def _mask_first_level(sample: Sample, labels: ArrayLike) -> NDArray[np.bool_]:
    """Return the mask of the columns at the first level of a two-level factor."""
    factor = read_labels(labels, "g")
    if factor.n != sample.p or len(factor.levels) != 2 or factor.codes.min() < 0:
        raise ValueError(
            f"g names no column of X, so it must be a factor with two levels and "
            f"{sample.p} entries; got {len(factor.levels)} levels and {factor.n} "
            "entries."
        )
    return np.asarray(factor.codes == 0)


def resolve_r_indices(
    selection: RIndex, length: int, name: str, labels: Sequence[object] = ()
) -> Integers:
    """Convert the R subscript `selection` to 0-based indices below `length`.

    Strings are looked up in `labels`. `name` is the parameter that errors name.
    """
    if selection is None:
        return np.arange(length)
    entries = np.ravel(selection)
    if entries.dtype.kind in "UO":
        for entry in entries.tolist():
            if entry not in labels:
                raise ValueError(f"{name} holds {entry!r}, which is not a column name.")
        return np.array([list(labels).index(entry) for entry in entries])
    is_mask = entries.dtype == bool
    if is_mask and len(entries) == length:
        return np.flatnonzero(entries)
    if not is_mask and (entries == 0).any():
        raise ValueError(
            f"{name} holds 0, but indices are 1-based, as in the R script."
        )
    is_exclusion = bool((entries < 0).all())
    indices = -entries - 1 if is_exclusion and not is_mask else entries - 1
    if is_mask or not len(entries) or not np.isin(indices, range(length)).all():
        raise ValueError(
            f"{name} must hold indices from 1 to {length}, or a mask of that "
            f"length; got {entries.tolist()}."
        )
    if is_exclusion:
        return np.setdiff1d(range(length), indices)
    return np.asarray(indices, dtype=np.intp)


def prepare_lagged_pairs(
    sample: Sample, solver_options: SolverOptions, m: int, permute: bool, rng: Seed
) -> tuple[Sample, SolverOptions]:
    """Return the sample and options of an incomplete (``*.inc``) estimator.

    Rows at most `m` apart are paired, after a random permutation if `permute`.
    """
    lag_count = validate_integer("m", m, 1)
    if validate_bool("permute", permute) and lag_count < sample.n - 1:
        order = np.random.default_rng(rng).permutation(sample.n)
        sample = Sample(sample.values.take(order, axis=0), sample.name, sample.columns)
    return sample, solver_options._replace(n_lags=lag_count, seed=None)
