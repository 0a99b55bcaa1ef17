"""The functions and operators of a formula, with R's semantics.

Parameter names are R's, because a formula can pass them by keyword. A stateful
function stores what it derives from the training data, such as knots or levels, in
`_state`, and reuses it for new data. formulaic's transforms use the same protocol.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.transforms.contrasts import Contrasts

from .._input.data_checks import raise_non_numeric_column_error
from .._input.decimals import round_float_label, subtract_decimals
from .._input.factors import factorize_column
from .._tolerances import SEQUENCE_STEP_COUNT_ATOL
from .._types import Floats
from .integers import is_integer_column, preserve_integers

# Formulas are dynamically typed: an expression can evaluate to any Python object.
Value: TypeAlias = Any
Vector: TypeAlias = tuple[Value, ...]
# Numbers, nullable booleans, strings, dates or categories, with one entry per row.
Column: TypeAlias = "pd.Series[Any]"
Variable: TypeAlias = "Column | pd.DataFrame"  # a DataFrame holds floats
State: TypeAlias = dict[str, Value]

CONTRASTS = transforms.ContrastsRegistry
MAX_LEVELS_IN_MESSAGE = 20
_MISSING_CODE = -1
_MAX_FLOAT_DIGITS = 17  # enough to distinguish any two float64 values


# Type conversion


def is_factor(x: object) -> bool:
    return isinstance(getattr(x, "dtype", None), pd.CategoricalDtype)


def is_numeric(x: Variable) -> bool:
    """Return True for a matrix, and for a column of floats or integers."""
    return isinstance(x, pd.DataFrame) or x.dtype.kind == "f" or is_integer_column(x)


def convert_to_float(x: Value) -> Value:
    """Convert a numeric or boolean Series to floats; return a non-Series unchanged."""
    if not isinstance(x, pd.Series):
        return x
    if is_integer_column(x):
        return pd.Series(x.astype(float).to_numpy(), name=x.name)
    if x.dtype.kind not in "bf" and x.notna().any():
        description = f"column {x.name!r} of data"
        if is_factor(x):
            raise TypeError(f"Expected numbers, but {description} is a factor.")
        if x.dtype.kind in "Mm":
            raise TypeError(
                f"Expected numbers, but {description} holds dates or durations. "
                f"For days, write as.numeric({x.name})."
            )
        values = x.dropna().astype(object).to_numpy()
        raise_non_numeric_column_error(description, values)
    return pd.Series(x.to_numpy(float, na_value=np.nan), name=x.name)


def normalize_level(level: Value) -> Value:
    """Round a float to R's 15 significant digits, and convert a whole one to int."""
    level = round_float_label(level)
    if isinstance(level, float) and level.is_integer():
        return int(level)
    return level


def _convert_to_text(x: Value) -> Value:
    """R's ``as.character``."""
    if isinstance(x, pd.Series):
        return x.astype(object).map(_convert_to_text, na_action="ignore").astype(object)
    if isinstance(x, bool | np.bool_):
        return str(x).upper()
    return str(normalize_level(x)).removesuffix(" 00:00:00")


def _convert_to_logical(x: Value) -> Value:
    """R's ``as.logical``."""
    return _compare_values(operator.ne, convert_to_float(x), 0)


def _convert_to_numeric(x: Value) -> Value:
    """Return 1-based codes of a factor, days of a date or duration, or numbers."""
    if is_integer_column(x):
        return x
    if is_factor(x):
        return (x.cat.codes + 1.0).mask(x.isna())
    if x.dtype.kind == "M":
        x = x - pd.Timestamp(0, tz=x.dt.tz)
    if x.dtype.kind == "m":
        return x / pd.Timedelta(days=1)
    return convert_to_float(pd.to_numeric(x))


def _convert_to_double(x: Column, *, _state: State) -> Value:
    """R's ``as.numeric``. A factor's codes are valid only for the fitted levels."""
    levels = x.cat.categories.tolist() if is_factor(x) else None
    fitted_levels = _state.setdefault("levels", levels)
    if levels != fitted_levels:
        raise ValueError(
            f"The model was fitted to {fitted_levels or 'numbers'}; "
            f"got {levels or 'numbers'}."
        )
    return _convert_to_numeric(x)


def _convert_to_integer(x: Column, *, _state: State) -> Value:
    """R's ``as.integer``."""
    numbers = _convert_to_double(x, _state=_state)
    return numbers if is_integer_column(numbers) else np.trunc(numbers)


def _combine_values(*items: Value) -> Vector:
    """R's ``c``: concatenate scalars and vectors."""
    values: list[Value] = []
    for item in items:
        if np.ndim(item) == 1:
            values.extend(item)
        else:
            values.append(item)
    return tuple(values)


def _get_dtype_kinds(operands: Iterable[Value]) -> set[str]:
    return set(map(_get_dtype_kind, operands))


def _get_dtype_kind(x: Value) -> str:
    if type(x) is int or is_integer_column(x):
        return "i"  # beyond 64 bits, the dtype is object
    array = x if isinstance(x, pd.Series) else np.array(x)
    return array.dtype.kind


def _needs_text_coercion(*operands: Value) -> bool:
    """Return True if R would coerce all operands to text, and not text to dates."""
    dtype_kinds = _get_dtype_kinds(operands)
    return bool(dtype_kinds & {"O", "U"}) and "M" not in dtype_kinds


# Comparisons and conditions


def _compare_values(
    comparison: Callable[[Value, Value], Value], left: Value, right: Value
) -> Value:
    """Compare elementwise. The result is missing where either operand is."""
    is_equality_test = comparison in (operator.eq, operator.ne)
    if is_equality_test and _needs_text_coercion(left, right):
        result = comparison(_convert_to_text(left), _convert_to_text(right))
    else:
        result = comparison(left, right)
    if not isinstance(result, pd.Series):
        return result
    is_missing: Value = pd.isna(left) | pd.isna(right)
    return result.astype("boolean").mask(is_missing)


def _is_member(x: Column, values: Value) -> Value:
    """R's ``%in%``. The result is never missing, because NA matches NA."""
    values = _combine_values(values)
    non_missing = [value for value in values if not pd.isna(value)]
    if _needs_text_coercion(x, *non_missing) or x.dtype.kind == "M":
        matches = _convert_to_text(x).isin(list(map(_convert_to_text, non_missing)))
    elif is_integer_column(x):
        integers = {int(value) for value in non_missing if value % 1 == 0}
        matches = x.astype(object).isin(integers)
    else:
        matches = convert_to_float(x).isin(list(map(float, non_missing)))
    includes_missing = len(non_missing) < len(values)
    return matches | (x.isna() & includes_missing)


def _select_by_condition(test: Value, yes: Value, no: Value) -> Value:
    """R's ``ifelse``."""
    condition = _convert_to_logical(test)
    branches = [yes, no]
    for branch in branches:
        if is_factor(branch):  # R would silently use the codes
            raise TypeError(
                f"yes and no cannot be factors. Write as.character({branch.name}), "
                "or as.numeric for codes."
            )
    if _needs_text_coercion(*branches):
        branches = [x if x is np.nan else _convert_to_text(x) for x in branches]
    elif _get_dtype_kinds(x for x in branches if x is not np.nan) & {"i", "f"}:
        # Multiplication converts a scalar TRUE to 1.
        branches = [
            x if is_integer_column(x) else convert_to_float(x) * 1 for x in branches
        ]
    if_true, if_false = (np.asarray(x, dtype=object) for x in branches)
    selected = np.where(condition.fillna(False), if_true, if_false)
    return pd.Series(selected).mask(condition.isna())


# Factors


def build_factor(
    x: Value,
    levels: Value = None,
    labels: Value = None,
    ordered: bool | None = None,
    *,
    _state: State,
) -> Column:
    """R's ``factor``. For new data, unseen levels follow the fitted ones."""
    codes, observed_levels = factorize_column(x, "A factor")
    observed_levels = list(map(normalize_level, observed_levels))
    if ordered is None:
        ordered = is_factor(x) and x.cat.ordered
    ordered = _state.setdefault("ordered", ordered)

    if levels is None:
        fitted_levels = _state.setdefault("levels", observed_levels)
        label_by_level = _map_levels_to_labels(fitted_levels, labels)
        for level in observed_levels:
            label_by_level.setdefault(level, level)
    else:
        # R matches levels as text, so that "1" selects the number 1.
        level_by_text = {_convert_to_text(level): level for level in observed_levels}
        requested_levels = [
            level_by_text.get(_convert_to_text(level), level)
            for level in _combine_values(levels)
        ]
        label_by_level = _map_levels_to_labels(requested_levels, labels)

    unique_labels = list(dict.fromkeys(label_by_level.values()))
    code_by_label = {label: code for code, label in enumerate(unique_labels)}
    # The last entry is selected by the code -1 of a missing value.
    recoding = [
        code_by_label.get(label_by_level.get(level), _MISSING_CODE)
        for level in [*observed_levels, None]
    ]
    categories = pd.Index(unique_labels, dtype=object)
    new_codes = np.array(recoding)[codes]
    categorical = pd.Categorical.from_codes(new_codes, categories, bool(ordered))
    return pd.Series(categorical, name=x.name)


def _map_levels_to_labels(levels: list[Value], labels: Value) -> dict[Value, Value]:
    if labels is None:
        return {level: level for level in levels}
    labels = _combine_values(labels)
    if len(labels) != len(levels):
        raise ValueError(
            "labels must have one entry for each of the levels "
            f"{levels[:MAX_LEVELS_IN_MESSAGE]}; got {len(labels)}."
        )
    return dict(zip(levels, labels, strict=True))


def _build_ordered_factor(
    x: Column, levels: Value = None, labels: Value = None, *, _state: State
) -> Column:
    """R's ``ordered``."""
    return build_factor(x, levels, labels, ordered=True, _state=_state)


def _convert_to_factor(x: Column, *, _state: State) -> Column:
    """R's ``as.factor``. Unlike ``factor``, it keeps unused levels."""
    return x if is_factor(x) else build_factor(x, _state=_state)


def _set_reference_level(x: Column, ref: str | int, *, _state: State) -> Column:
    """R's ``relevel``."""
    factor = _convert_to_factor(x, _state=_state).cat.as_unordered()
    levels = factor.cat.categories.tolist()
    if isinstance(ref, str):
        choices = list(map(_convert_to_text, levels))
    else:
        choices = list(range(1, len(levels) + 1))
    if ref not in choices:
        raise ValueError(
            f"ref must be a quoted level or its 1-based index; got {ref!r}, and the "
            f"levels are {levels}."
        )
    reference = levels.pop(choices.index(ref))
    return factor.cat.reorder_categories(pd.Index([reference, *levels], dtype=object))


def _attach_contrasts(
    x: Column, contrasts: Value = None, *, levels: Value = None, _state: State
) -> Column:
    """R's ``C``: return a factor, and store its contrasts in `_state`."""
    if isinstance(contrasts, str):
        contrasts = FORMULA_NAMESPACE.get(contrasts, contrasts)
    if contrasts is None:
        contrasts = CONTRASTS.treatment()
    elif isinstance(contrasts, type | partial):
        contrasts = contrasts()
    elif isinstance(contrasts, np.ndarray | dict | tuple):
        # R would complete a vector to a basis.
        if np.array(contrasts, dtype=object).ndim == 1:
            raise ValueError(
                "contrasts is a vector. Pass a matrix of contrasts, with a row for "
                "each level."
            )
        contrasts = CONTRASTS.custom(contrasts)
    if not isinstance(contrasts, Contrasts):
        raise TypeError(
            "contrasts must be a matrix or a full name, as in C(g, contr.sum); got a "
            f"{type(contrasts).__name__}."
        )
    _state["contrasts"] = contrasts
    return build_factor(x, levels, _state=_state)


def _build_contrasts(name: str, *arguments: Value, **options: Value) -> Contrasts:
    """R's ``contr.<name>``. A leading integer is R's level count, and is ignored."""
    if arguments and isinstance(arguments[0], int):
        if len(arguments) > 1 or options:
            raise ValueError(
                f"contr.{name} takes no argument after the number of levels. Choose "
                'the baseline with relevel(g, ref = "level").'
            )
        arguments = ()
    return getattr(CONTRASTS, name)(*arguments, **options)


def _build_interaction(
    *variables: Column, drop: bool = False, sep: str = ".", _state: State
) -> "Column | pd.Categorical[str]":
    """R's ``interaction``: all combinations of levels, the first varying fastest."""
    codes = np.zeros(len(variables[0]))
    cell_labels = [""]
    for index, variable in enumerate(variables):
        factor = _convert_to_factor(variable, _state=_state.setdefault(str(index), {}))
        codes = codes + len(cell_labels) * (_convert_to_numeric(factor) - 1)
        separator = sep if index > 0 else ""
        cell_labels = [
            prefix + separator + _convert_to_text(level)
            for level in factor.cat.categories
            for prefix in cell_labels
        ]
    integer_codes = np.nan_to_num(codes, nan=_MISSING_CODE).astype(int)
    cells = pd.Categorical.from_codes(integer_codes, pd.Index(cell_labels))
    if drop:
        return build_factor(pd.Series(cells), _state=_state)
    return cells


def _assign_intervals(
    x: Column,
    breaks: Value,
    labels: Value = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    *,
    _state: State,
) -> Value:
    """R's ``cut``. `breaks` is the interval edges, or the number of intervals."""
    x = convert_to_float(x)
    edges = np.array(sorted(_combine_values(breaks)), dtype=float)
    if len(edges) == 1:
        edges = np.linspace(x.min(), x.max(), int(breaks) + 1)
        margin = (x.max() - x.min()) / 1000  # as documented for R's cut
        edges[0] -= margin
        edges[-1] += margin
    edges = _state.setdefault("edges", edges)
    interval_count = len(edges) - 1
    if interval_count < 1 or (np.diff(edges) <= 0).any():
        raise ValueError(f"breaks must be distinct; got {edges.tolist()}.")

    codes = np.searchsorted(edges, x.to_numpy(), side="left" if right else "right") - 1
    if include_lowest and right:
        codes[x == edges[0]] = 0
    elif include_lowest:
        codes[x == edges[-1]] = interval_count - 1
    codes[codes == interval_count] = _MISSING_CODE
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    intervals = _format_intervals(edges, dig_lab, right, include_lowest)
    factor = pd.Series(pd.Categorical.from_codes(codes, pd.Index(intervals)))
    return build_factor(factor, intervals, labels or None, _state={})


def _format_intervals(
    edges: Floats, min_digits: int, right: bool, include_lowest: bool
) -> list[str]:
    """Return labels such as "(0,2.5]", with enough digits to tell `edges` apart."""
    for digits in range(min(min_digits, _MAX_FLOAT_DIGITS), _MAX_FLOAT_DIGITS + 1):
        texts = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    template = "({},{}]" if right else "[{},{})"
    labels = list(map(template.format, texts, texts[1:]))
    if include_lowest:
        index = 0 if right else -1
        labels[index] = f"[{labels[index][1:-1]}]"
    return labels


# Stateful numeric transforms


def _scale_variable(
    x: Value,
    center: Value = True,
    scale: Value = True,
    ddof: int = 1,
    *,
    _state: State,
) -> Value:
    """R's ``scale``. Unlike formulaic's, it ignores missing values."""
    x = convert_to_float(x)
    if center is True:
        center = _state.setdefault("center", x.mean())
    centered = x - center
    if scale is False:
        return centered
    if scale is True:
        variance = (centered**2).sum() / (centered.count() - ddof)
        scale = _state.setdefault("scale", np.sqrt(variance))
    return centered / scale


def _center_variable(x: Variable, *, _state: State) -> Value:
    return _scale_variable(x, scale=False, _state=_state)


def _standardize_variable(
    x: Variable,
    center: Value = True,
    rescale: Value = True,
    ddof: int = 0,
    *,
    _state: State,
) -> Value:
    """formulaic's ``standardize``, ignoring missing values."""
    return _scale_variable(x, center, rescale, ddof, _state=_state)


def _make_cubic_spline(name: str) -> Callable[..., Value]:
    """Wrap formulaic's ``cr``, ``cs`` or ``cc`` to give NaN for missing values."""

    def build_spline_basis(
        x: Column, *arguments: Value, _state: State, **options: Value
    ) -> Value:
        x = convert_to_float(x)
        # For new data, any value stands in for the missing ones.
        present = x.fillna(0) if _state else x.dropna()
        transform = transforms.TRANSFORMS[name]
        basis = transform(present.to_numpy(), *arguments, **options, _state=_state)
        table = pd.DataFrame(dict(basis), index=present.index)
        return table[present.index.isin(x.dropna().index)].reindex(x.index)

    return build_spline_basis


def _build_polynomial_basis(
    x: Column, degree: int = 1, raw: bool = False, *, _state: State
) -> Floats:
    """R's ``poly``: an (n, degree) basis, orthonormal unless `raw`."""
    if np.ndim(degree) > 0 or np.ndim(x) > 1:
        raise ValueError("poly takes one variable. Write poly(x, 2) * poly(z, 2).")
    is_fitting = not _state
    if is_fitting and not raw and x.nunique() <= degree:
        raise ValueError(
            f"degree must be less than the number of distinct values, {x.nunique()}; "
            f"got {degree}."
        )
    return np.asarray(transforms.poly(convert_to_float(x), degree, raw, _state=_state))


def _build_b_spline_basis(
    x: Column,
    df: int | None = None,
    knots: Value = None,
    degree: int = 3,
    *,
    _state: State,
    **options: Value,
) -> Value:
    """R's ``bs``: formulaic's basis, with R's keywords too and R's extrapolation."""
    x = convert_to_float(x)
    lower, upper = sorted(options.pop("Boundary_knots", ())) or (None, None)
    include_intercept = options.pop("intercept", False)
    defaults = {
        "lower_bound": lower,
        "upper_bound": upper,
        "extrapolation": "extend",
        "include_intercept": include_intercept,
    }
    is_fitting = not _state
    if is_fitting and df and lower is not None and upper is not None:
        # formulaic's quantiles would include values outside the boundary knots.
        knot_count = df - degree - int(include_intercept)
        knots = _select_interior_knots(x, knots, knot_count, lower, upper)
        df = None
    if knots is not None:
        knots = sorted(_combine_values(knots))
    return transforms.basis_spline(
        x, df, knots, degree, **(defaults | options), _state=_state
    )


def _select_interior_knots(
    x: Column, knots: Value, knot_count: int, lower: float, upper: float
) -> Vector:
    """Return `knots`, or if None equally spaced quantiles of `x` within the bounds."""
    if knots is None:
        probabilities = np.arange(1, knot_count + 1) / (knot_count + 1)
        knots = x[x.between(lower, upper)].quantile(probabilities)
    return _combine_values(knots)


def _build_natural_spline_basis(
    x: Column,
    df: int = 1,
    knots: Value = None,
    Boundary_knots: tuple[float, float] | None = None,
    *,
    _state: State,
) -> Floats:
    """R's ``ns``: an (n, df) cubic spline basis, linear beyond the boundary knots.

    The basis is B(x) N, where B is the cubic B-splines without the first, and N is an
    orthonormal basis of the coefficients whose second derivative is zero at both
    boundary knots. Beyond a boundary knot t, B(x) is B(t) + (x - t) B'(t).
    """
    from scipy.interpolate import BSpline

    x = convert_to_float(x)
    if not _state:
        lower, upper = sorted(Boundary_knots or (x.min(), x.max()))
        interior_knots = _select_interior_knots(x, knots, df - 1, lower, upper)
        _state["knots"] = np.sort([*[lower, upper] * 4, *interior_knots])
    all_knots = _state["knots"]
    splines = BSpline(all_knots, np.eye(len(all_knots) - 4)[:, 1:], 3)
    boundary = all_knots[[0, -1]]
    null_space = np.linalg.qr(splines(boundary, nu=2).T, mode="complete").Q[:, 2:]
    clipped = np.clip(x.to_numpy(), *boundary)
    excess = (x.to_numpy() - clipped)[:, None]
    return np.asarray((splines(clipped) + excess * splines(clipped, nu=1)) @ null_space)


# Arithmetic and summaries


def _make_elementwise(function: Callable[..., Value]) -> Callable[..., Value]:
    """Wrap a NumPy function to recycle vectors over the columns of matrices."""

    def apply_elementwise(*operands: Value, **options: Value) -> Value:
        if function is _apply_minus and all(map(_is_time, operands)):
            return _subtract_exactly(*operands)  # a duration
        arrays = [np.asarray(convert_to_float(x), dtype=float) for x in operands]
        matrices = [x for x in operands if isinstance(x, pd.DataFrame)]
        if not matrices:
            return function(*arrays, **options)
        arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
        return pd.DataFrame(function(*arrays, **options), columns=matrices[0].columns)

    return apply_elementwise


def _is_time(x: Value) -> bool:
    if isinstance(x, pd.Series):
        return x.dtype.kind in "mM"
    return isinstance(x, pd.Timestamp | pd.Timedelta)


def _apply_plus(*operands: Value) -> Value:
    if len(operands) == 1:
        return operands[0]
    return operands[0] + operands[1]


def _subtract_exactly(*operands: Value) -> Value:
    if len(operands) == 1:
        return -operands[0]
    return operands[0] - operands[1]


def _apply_minus(*operands: Floats) -> Floats:
    """Negate or subtract. Columns are subtracted as decimals, to preserve ties."""
    if len(operands) == 1:
        return -operands[0]
    left, right = operands
    if left.ndim == 0 and right.ndim == 0:
        return left - right
    return subtract_decimals(left, right)


def _round_to_digits(x: Floats, digits: float = 0) -> Floats:
    """R's ``round``: the nearer of the two candidates, and the even one on a tie.

    `np.round` differs: it treats 1.15, stored as slightly less, as a tie.
    """
    scale = 10.0**digits
    below = np.floor(x * scale) / scale
    above = np.ceil(x * scale) / scale
    distance_difference = (above - x) - (x - below)
    nearer = np.where(distance_difference > 0, below, above)
    return np.where(distance_difference == 0, np.round(x, int(digits)), nearer)


def _build_sequence(first: Value, last: Value, by: float | None = None) -> Vector:
    """R's ``seq`` and ``:``."""
    if is_factor(first) and is_factor(last):
        raise TypeError(
            f"To cross two factors, write interaction({first.name}, {last.name})."
        )
    if not by:
        by = 1 if last >= first else -1
    step_count = math.floor((last - first) / by + SEQUENCE_STEP_COUNT_ATOL)
    return tuple(normalize_level(first + step * by) for step in range(step_count + 1))


def _compute_quantiles(
    x: Column, probs: Value = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True
) -> Value:
    """R's ``quantile``, which here ignores missing values by default."""
    if not na_rm and x.hasnans:
        raise ValueError("x has missing values, but na.rm is FALSE.")
    quantiles = tuple(convert_to_float(x).quantile(_combine_values(probs)))
    return quantiles[0] if np.ndim(probs) == 0 else quantiles


def _make_summary(method_name: str) -> Callable[..., Value]:
    """Return a function that calls a pandas reduction, by default without NaN."""

    def summarize_variable(x: Variable, *, na_rm: bool = True) -> Value:
        is_exact = is_integer_column(x) and method_name in ("min", "max")
        numbers = x if is_exact else convert_to_float(x)
        summary = getattr(numbers, method_name)(skipna=na_rm)
        return np.nan if summary is pd.NA else summary

    return summarize_variable


_FORMULAIC_NAMES = (
    "np", "contr", "Treatment", "Poly", "Sum", "Helmert", "Diff",
)  # fmt: skip
_NUMPY_NAMES = (
    "abs", "sign", "sqrt", "exp", "exp2", "expm1", "log2", "log10", "log1p",
    "floor", "trunc", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
)  # fmt: skip
_ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": _apply_plus,
    "-": _apply_minus,
    "*": np.multiply,
    "/": np.divide,
    **dict.fromkeys(["^", "**"], np.power),
    **dict.fromkeys(["%%", "%"], np.mod),
    **dict.fromkeys(["%/%", "//"], np.floor_divide),
    "log": lambda x, base=math.e: np.log(x) / np.log(base),
    "exp10": lambda x: 10**x,
    "round": _round_to_digits,
    "ceiling": np.ceil,
    "pmin": lambda *x, na_rm=False: reduce(np.fmin if na_rm else np.minimum, x),
    "pmax": lambda *x, na_rm=False: reduce(np.fmax if na_rm else np.maximum, x),
    "qlogis": lambda x: np.log(x / (1 - x)),
    **{name: getattr(np, name) for name in _NUMPY_NAMES},
}
# The counterparts of elementwise functions for Python's integers.
_INTEGER_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": _apply_plus,
    "-": _subtract_exactly,
    "*": operator.mul,
    **dict.fromkeys(["^", "**"], operator.pow),
    **dict.fromkeys(["%%", "%"], operator.mod),
    **dict.fromkeys(["%/%", "//"], operator.floordiv),
    "abs": abs,
    **dict.fromkeys(["floor", "ceiling", "trunc"], operator.pos),
    "round": np.vectorize(round, otypes=[object]),
    "pmin": np.vectorize(lambda *x: min(x), otypes=[object]),
    "pmax": np.vectorize(lambda *x: max(x), otypes=[object]),
}
_COMPARISONS = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_SUMMARY_METHODS = {
    "sd": "std",
    **{name: name for name in ("mean", "median", "var", "min", "max", "sum")},
}

# The built-in functions, operators and constants of a formula.
FORMULA_NAMESPACE: dict[str, Value] = {
    **{name: transforms.TRANSFORMS[name] for name in _FORMULAIC_NAMES},
    **{
        name: _make_elementwise(function)
        for name, function in _ELEMENTWISE_FUNCTIONS.items()
    },
    **{
        name: preserve_integers(_make_elementwise(_ELEMENTWISE_FUNCTIONS[name]), exact)
        for name, exact in _INTEGER_FUNCTIONS.items()
    },
    **{name: _make_cubic_spline(name) for name in ("cr", "cs", "cc")},
    **{
        symbol: partial(_compare_values, comparison)
        for symbol, comparison in _COMPARISONS.items()
    },
    **{name: _make_summary(method) for name, method in _SUMMARY_METHODS.items()},
    **{
        f"contr.{name}": partial(_build_contrasts, name)
        for name in ("treatment", "sum", "helmert", "poly", "SAS")
    },
    **dict.fromkeys(
        ["&", "&&"], lambda a, b: _convert_to_logical(a) & _convert_to_logical(b)
    ),
    **dict.fromkeys(
        ["|", "||"], lambda a, b: _convert_to_logical(a) | _convert_to_logical(b)
    ),
    **dict.fromkeys(["(", "{", "I", "as.matrix"], lambda x: x),
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **dict.fromkeys(["factor", "droplevels"], build_factor),
    **dict.fromkeys(["as.numeric", "as.double"], _convert_to_double),
    **dict.fromkeys([":", "seq"], _build_sequence),
    **dict.fromkeys(["ordered", "as.ordered"], _build_ordered_factor),
    "int": int,
    "float": float,
    "str": str,
    "NA": np.nan,
    "Inf": np.inf,
    "pi": np.pi,
    "!": lambda x: ~_convert_to_logical(x),
    "%in%": _is_member,
    "c": _combine_values,
    "[": lambda *items: items,
    "C": _attach_contrasts,
    "as.factor": _convert_to_factor,
    "relevel": _set_reference_level,
    "interaction": _build_interaction,
    "cut": _assign_intervals,
    "ifelse": _select_by_condition,
    "is.na": pd.isna,
    "as.integer": _convert_to_integer,
    "as.character": _convert_to_text,
    "as.logical": _convert_to_logical,
    "quantile": _compute_quantiles,
    "length": len,
    "standardize": _standardize_variable,
    "scale": _scale_variable,
    "center": _center_variable,
    "poly": _build_polynomial_basis,
    "bs": _build_b_spline_basis,
    "ns": _build_natural_spline_basis,
}
