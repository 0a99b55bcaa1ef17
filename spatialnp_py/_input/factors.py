"""Encoding of a column of labels as integer codes and their levels."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._types import Integers
from .containers import (
    Container,
    Label,
    get_arrow_dictionary,
    is_narwhals,
    list_entries,
)
from .decimals import round_float_label

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa  # type: ignore[import-untyped]


def _get_arrow_levels(array: "pa.DictionaryArray") -> list[Label]:
    """Return the levels of an Arrow dictionary, sorted unless it is ordered.

    An unordered dictionary usually lists its values by their first row.
    """
    levels = list(array.dictionary.drop_null().unique().to_pylist())
    return levels if array.type.ordered else sorted(levels)


def get_declared_levels(column: Container) -> list[Label] | None:
    """Return the categories of a column in order, or None if it is not categorical."""
    dictionary_array = get_arrow_dictionary(column)
    if dictionary_array is not None:
        return _get_arrow_levels(dictionary_array)
    dtype = getattr(column, "dtype", None)
    if is_narwhals(column) and str(dtype) == "Categorical":  # unordered in polars
        return sorted(column.drop_nulls().unique().to_list())
    categories = getattr(dtype, "categories", None)
    if categories is None:
        return None
    return list_entries(categories)


def is_ordered_categorical(column: Container) -> bool:
    """Return True for an ordered pandas categorical or Arrow dictionary."""
    dictionary_array = get_arrow_dictionary(column)
    if dictionary_array is not None:
        return bool(dictionary_array.type.ordered)
    return getattr(getattr(column, "dtype", None), "ordered", False)


def factorize_column(column: Container, name: str) -> tuple[Integers, list[Any]]:
    """Encode a column of labels as integer codes, with -1 for a missing label.

    Returns the codes, and the levels that occur: in their declared order if the
    column is categorical, and otherwise sorted.
    """
    if type(column) is np.ndarray and column.dtype.kind in "biuUS" and column.ndim == 1:
        # These dtypes have no missing values. Sorting is the fastest for numbers.
        if column.dtype.kind in "US":
            levels = np.unique(column)
            return np.searchsorted(levels, column), levels.tolist()
        levels, codes = np.unique(column, return_inverse=True)
        return codes, levels.tolist()
    dtype = getattr(column, "dtype", None)
    if hasattr(dtype, "categories") and not is_narwhals(column):
        return _factorize_categorical(
            cast("pd.Categorical", getattr(column, "array", column))
        )
    return _factorize_objects(column, name)


def _factorize_categorical(
    categorical: "pd.Categorical",
) -> tuple[Integers, list[Label]]:
    """Renumber the codes of a pandas categorical to exclude unused categories."""
    declared_codes = categorical.codes
    # The offset counts the missing code, -1, in bin 0. Its type prevents int8 overflow.
    counts = np.bincount(declared_codes + np.intp(1), minlength=1)[1:]
    used_codes = counts.nonzero()[0]
    codes = np.where(declared_codes < 0, -1, used_codes.searchsorted(declared_codes))
    categories = list_entries(categorical.categories)
    return codes, [categories[code] for code in used_codes.tolist()]


def _factorize_objects(column: Container, name: str) -> tuple[Integers, list[Label]]:
    """Encode labels of any hashable type. Floats equal to 15 digits are one level."""
    labels = list_entries(column)
    try:
        observed_labels = {label for label in set(labels) if not _is_missing(label)}
    except TypeError:  # an unhashable entry, such as a list
        raise ValueError(f"{name} must hold one label for each row.") from None
    code_by_level: dict[Label, int] = {}
    code_by_label = {}
    for label in _sort_levels(observed_labels, get_declared_levels(column)):
        level = round_float_label(label)
        code_by_label[label] = code_by_level.setdefault(level, len(code_by_level))
    codes = [code_by_label.get(label, -1) for label in labels]
    return np.array(codes, dtype=np.intp), list(code_by_level)


def _sort_levels(
    observed_labels: set[Any], declared_levels: list[Label] | None
) -> list[Label]:
    """Order labels as declared, or else ascending with strings after other types."""
    if declared_levels is not None:
        return [level for level in declared_levels if level in observed_labels]
    if len({isinstance(label, str) for label in observed_labels}) == 1:
        return sorted(observed_labels)
    return sorted(observed_labels, key=lambda label: (isinstance(label, str), label))


def _is_missing(label: object) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value
        return True
