"""Conversion of tables to `Sample`, row alignment, and handling of missing values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from .._errors import InsufficientDataError
from .._types import Booleans, Floats
from .alignment import find_label_order
from .containers import NUMERIC_KINDS, Container, extract_array, read_table
from .data_checks import (
    check_csv_separator,
    check_label_spellings,
    is_real_number_type,
    raise_non_numeric_column_error,
    warn_if_distance_matrix,
    warn_if_header_is_observation,
    warn_if_identifier_column,
    warn_if_totals_row,
)
from .decimals import convert_to_float64
from .options import validate_choice
from .sample import Groups, Sample, describe_row

RowData = TypeVar("RowData", bound=Sample | Groups)

_MAX_MAGNITUDE = 1e300  # sums and differences of larger values could overflow
# Below this size, call overhead outweighs the copy that np.vdot may make.
_MAX_SIZE_FOR_VDOT = 2000


class InputPolicy(NamedTuple):
    """A validated `nan_policy`, with the conventions of the calling interface."""

    omit: bool  # drop incomplete rows instead of raising ValueError
    advice: str = 'Pass nan_policy="omit" to drop incomplete rows.'
    by_position: bool = False  # as in R: no label alignment and no data checks
    rows_by_position: bool = False  # as in scikit-learn: row labels are not aligned
    marginalize: bool = False  # with `omit`: drop only rows without an observed cell


_POLICIES = {
    "raise": InputPolicy(omit=False),
    "omit": InputPolicy(omit=True),
    "marginalize": InputPolicy(omit=True, marginalize=True),
}


def validate_nan_policy(
    nan_policy: str | InputPolicy, allow_marginalize: bool = False
) -> InputPolicy:
    """Convert the `nan_policy` argument to an `InputPolicy`.

    An `InputPolicy` is already validated, and is returned unchanged.
    """
    if isinstance(nan_policy, InputPolicy):
        return nan_policy
    if allow_marginalize:
        return _POLICIES[validate_choice("nan_policy", nan_policy, tuple(_POLICIES))]
    if isinstance(nan_policy, str) and nan_policy == "marginalize":
        raise ValueError(
            'nan_policy="marginalize" is not supported by this method, which needs '
            'complete rows. Pass nan_policy="omit" to drop incomplete rows.'
        )
    return _POLICIES[validate_choice("nan_policy", nan_policy, ("raise", "omit"))]


def read_sample(
    data: object,
    *,
    name: str = "X",
    nan_policy: str | InputPolicy = "raise",
    allow_stack: bool = False,
    weights: object = None,
    allow_marginalize: bool = False,
) -> Sample:
    """Read one table and its weights, apply `nan_policy` and run the data checks."""
    policy = validate_nan_policy(nan_policy, allow_marginalize)
    table = read_numeric_table(data, name, allow_stack=allow_stack)
    table = attach_weights(table, weights, policy)
    sample: Sample = align_complete_rows([table], policy)[0]
    return sample


def attach_weights(
    sample: Sample, weights: object, policy: InputPolicy, name: str = "weights"
) -> Sample:
    """Validate the frequency weights `name`, and return `sample` with them.

    Call it before `align_complete_rows`, which drops the rows whose weight is zero
    or, if `policy` omits incomplete rows, NaN. For None, `sample` is unchanged.
    """
    if weights is None:
        return sample
    if np.isscalar(weights):
        raise TypeError(f"{name} must hold one number for each row, not {weights!r}.")
    table = read_numeric_table(weights, name)
    if table.p != 1:
        raise ValueError(
            f"{name} must hold one number for each row, but has {table.p} columns."
        )
    table = align_rows(table, sample, policy)
    _find_incomplete_rows(table, policy, require_complete_row=False)
    values = table.values[:, 0]
    is_negative = values < 0
    if is_negative.any():
        row = int(is_negative.argmax())
        raise ValueError(
            f"{name} must not be negative, but is {values[row]:g} in "
            f"{describe_row(table.index, row)}."
        )
    if not (values > 0).any():
        raise ValueError(
            f"{name} must have a positive entry, but every weight is zero or missing."
        )
    return sample._replace(weights=values.copy())


def read_numeric_table(data: object, name: str, *, allow_stack: bool = False) -> Sample:
    """Read the argument `name` as float64, which may still include NaN and infinity."""
    return convert_to_sample(read_table(data, name), name, allow_stack=allow_stack)


def convert_to_sample(
    table: Container, name: str, *, allow_stack: bool = False
) -> Sample:
    """Convert a result of `read_table` to float64, without checking for NaN.

    A vector becomes one column. With `allow_stack`, a 3-D array is a stack of samples.
    """
    if type(table) is np.ndarray:
        values = table
        columns = None
        index = None
    else:
        values, columns, index = extract_array(table, name)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 and not (allow_stack and values.ndim == 3):
        raise ValueError(
            f"{name} has shape {values.shape}, but it must be a table with one "
            "observation in each row."
        )
    sample = Sample(values, name, columns, index)
    if values.dtype.kind not in NUMERIC_KINDS:
        sample = sample.replace_values(_convert_objects_to_float64(sample))
    elif values.dtype != np.float64:
        sample = sample.replace_values(convert_to_float64(values))
    check_csv_separator(sample)
    return sample


def _convert_objects_to_float64(sample: Sample) -> Floats:
    """Convert values of a non-numeric dtype. Every missing value becomes NaN."""
    import pandas as pd

    result = np.full(sample.values.shape, np.nan)
    is_present = ~pd.isna(sample.values)
    for column in range(sample.p):
        present_rows = is_present[..., column]
        entries = sample.values[..., column][present_rows]
        entry_types = set(map(type, entries))
        if not all(map(is_real_number_type, entry_types)):
            raise_non_numeric_column_error(sample.describe_column(column), entries)
        if entry_types == {np.float32}:
            entries = convert_to_float64(entries.astype(np.float32))
        result[..., column][present_rows] = entries
    return result


def align_complete_rows(
    arguments: Sequence[Sample | Groups], nan_policy: str | InputPolicy
) -> list[Any]:
    """Align the rows of several arguments, apply `nan_policy` and run the data checks.

    A row that is incomplete in one argument, or has no positive weight, is dropped
    from all of them. Each item of the result has the type of its argument.
    """
    policy = validate_nan_policy(nan_policy)
    reference = arguments[0]
    aligned = [reference]
    for argument in arguments[1:]:
        aligned.append(align_rows(argument, reference, policy))
        if reference.index is None and argument.index is not None:
            reference = argument  # the first argument with row labels sets the order
    is_complete = find_complete_rows(aligned, policy)
    if is_complete is not None:
        aligned = [argument.take_rows(is_complete) for argument in aligned]
    if policy.by_position:
        return [_disable_label_alignment(argument) for argument in aligned]
    for argument in aligned:
        if isinstance(argument, Groups):
            check_label_spellings(argument)
        else:
            warn_if_identifier_column(argument)
            warn_if_header_is_observation(argument)
            warn_if_distance_matrix(argument)
            warn_if_totals_row(argument)
    return aligned


def _disable_label_alignment(argument: Sample | Groups) -> Sample | Groups:
    if isinstance(argument, Sample):
        return argument._replace(by_position=True)
    return argument


def find_complete_rows(
    arguments: Sequence[Sample | Groups],
    policy: InputPolicy,
    *,
    require_complete_row: bool = True,
) -> Booleans | None:
    """Return a mask of the rows that are complete in every argument; None if all are.

    An analysis requires at least one complete row. New data for a fitted model do
    not, and are read with ``require_complete_row=False``.
    """
    missing_masks = []
    for argument in arguments:
        if isinstance(argument, Groups):
            mask = _find_missing_labels(argument, policy)
        else:
            mask = _find_incomplete_rows(argument, policy, require_complete_row)
            if argument.weights is not None and not (argument.weights > 0).all():
                missing_masks.append(~(argument.weights > 0))  # zero or NaN
        if mask is not None:
            missing_masks.append(mask)
    if not missing_masks:
        return None
    is_complete: Booleans = ~np.logical_or.reduce(missing_masks)
    if require_complete_row and not is_complete.any():
        raise InsufficientDataError(f"No row of {arguments[0].name} is complete.")
    return is_complete


def _find_missing_labels(groups: Groups, policy: InputPolicy) -> Booleans | None:
    """Return a mask of the rows to drop, or None if no label is missing."""
    if groups.codes.min(initial=0) >= 0:
        return None
    is_missing = groups.codes < 0
    if is_missing.all():
        raise InsufficientDataError(f"Every label of {groups.name} is missing.")
    if not policy.omit:
        raise ValueError(
            f"{groups.name} has {is_missing.sum()} missing label(s), first in "
            f"{describe_row(groups.index, int(is_missing.argmax()))}. {policy.advice}"
        )
    return is_missing


def _find_incomplete_rows(
    sample: Sample, policy: InputPolicy, require_complete_row: bool
) -> Booleans | None:
    """Return a mask of the rows to drop, or None if every value is finite."""
    values = sample.values
    if values.size == 0:
        raise InsufficientDataError(
            f"{sample.name} is empty: it has shape {values.shape}."
        )
    # NaN propagates through each reduction, and fails the comparison.
    if values.size < _MAX_SIZE_FOR_VDOT and np.vdot(values, values) < _MAX_MAGNITUDE:
        return None
    if values.min() > -_MAX_MAGNITUDE and values.max() < _MAX_MAGNITUDE:
        return None
    _check_magnitudes(sample)
    is_missing = np.isnan(values)
    is_stack = values.ndim > 2
    if not is_stack:
        if require_complete_row and sample.n > 1:
            _check_no_empty_columns(sample, is_missing)
        if policy.marginalize:
            return np.asarray(is_missing.all(axis=1))
        if policy.omit:
            return np.asarray(is_missing.any(axis=1))
    *stack_index, row, column = np.argwhere(is_missing)[0]
    advice = "Samples in a stack must be complete." if is_stack else policy.advice
    raise ValueError(
        f"A value is missing (NaN) in {sample.describe_column(column, *stack_index)}, "
        f"first in {describe_row(sample.index, row)}. {advice}"
    )


def _check_magnitudes(sample: Sample) -> None:
    """Raise `ValueError` for a value that is infinite or reaches `_MAX_MAGNITUDE`."""
    is_too_large = np.abs(sample.values) >= _MAX_MAGNITUDE
    if is_too_large.any():
        *stack_index, row, column = np.argwhere(is_too_large)[0]
        raise ValueError(
            "Values must be finite and below 1e300, but "
            f"{sample.describe_column(column, *stack_index)} holds "
            f"{sample.values[is_too_large][0]} in {describe_row(sample.index, row)}."
        )


def _check_no_empty_columns(sample: Sample, is_missing: Booleans) -> None:
    """Raise `ValueError` if a column is all NaN, and name up to five such columns."""
    empty_columns = np.flatnonzero(is_missing.all(axis=0))[:5].tolist()
    if empty_columns:
        descriptions = ", ".join(map(sample.describe_column, empty_columns))
        raise ValueError(
            f"Every value is missing (NaN) in {descriptions}. Drop empty columns, for "
            'example with .dropna(axis=1, how="all"). They come from a separator at '
            "the end of each line (read the file with index_col=False), or from "
            "subtracting tables with different labels."
        )


def align_rows(
    argument: RowData, reference: Sample | Groups, policy: InputPolicy
) -> RowData:
    """Return `argument` with its rows in the order of the rows of `reference`."""
    if argument.n != reference.n:
        raise ValueError(
            f"{reference.name} has {reference.n} rows but {argument.name} has "
            f"{argument.n}. They describe the same observations, so their lengths "
            "must agree."
        )
    if policy.by_position or policy.rows_by_position:
        return argument
    order = find_label_order(
        argument.index, reference.index, "row", argument.name, reference.name
    )
    if order is None:
        return argument
    return cast(RowData, argument.take_rows(order))


def align_columns(sample: Sample, reference: Sample) -> Sample:
    """Return `sample` with its columns in the order of the columns of `reference`."""
    if sample.p != reference.p:
        raise ValueError(
            f"{reference.name} has {reference.p} columns but {sample.name} has "
            f"{sample.p}. They must hold the same variables."
        )
    order = reference.find_column_order(sample.columns, sample.name)
    if order is None:
        return sample
    return sample.select_columns(order)
