"""Reading of `groups`, `blocks` and `clusters`, given as labels or as column names."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._types import AxisLabels
from .containers import (
    Container,
    Label,
    get_column_names,
    get_coordinates,
    is_frame,
    is_pandas,
    is_series,
    list_labels,
    read_aligned_columns,
    read_table,
)
from .data_checks import raise_missing_column_error
from .factors import factorize_column
from .sample import Groups


def read_labels(labels: object, name: str) -> Groups:
    """Encode labels of any type. Several columns define one group per combination."""
    columns, index = _list_label_columns(read_table(labels, name), name)
    if not columns or not all(map(_is_vector, columns)):
        raise ValueError(f"{name} must hold one label for each row.")
    factors = []
    for column in columns:
        codes, levels = factorize_column(column, name)
        factors.append(Groups(codes, levels, name, index))
    if len(factors) == 1:
        return factors[0]
    return _combine_factors(factors)


def _is_vector(column: object) -> bool:
    if hasattr(column, "ndim"):  # creating an iterator would convert a pandas column
        return bool(column.ndim > 0)
    return np.iterable(column) and not isinstance(column, str)


def _list_label_columns(
    table: Container, name: str
) -> tuple[list[Container], "AxisLabels | None"]:
    """Return the columns of a table or a vector, and its row labels if it has any."""
    if is_series(table):
        return [table], table.index
    if is_frame(table):
        return [column for _, column in table.items()], table.index
    if isinstance(table, list) and table:
        if is_pandas(table[0]):  # one Series per factor
            table = dict(enumerate(table))
        elif set(map(type, table)) == {list}:  # one list per row
            table = np.array(table, dtype=object)
    if isinstance(table, dict):
        columns, index = read_aligned_columns(table, name)
        return list(columns.values()), index
    if getattr(table, "ndim", 1) == 2 and hasattr(table, "T"):
        return list(table.T), None
    return [table], None


def _combine_factors(factors: Sequence[Groups]) -> Groups:
    """Encode the combinations of levels that occur, the last factor varying fastest."""
    first = factors[0]
    lengths = [factor.n for factor in factors]
    if len(set(lengths)) > 1:
        raise ValueError(
            f"The columns of {first.name} must be equally long; got lengths {lengths}."
        )
    factor_codes = np.column_stack([factor.codes for factor in factors])
    is_complete = (factor_codes >= 0).all(axis=1)
    cells, cell_codes = np.unique(
        factor_codes[is_complete], axis=0, return_inverse=True
    )
    codes = np.full(first.n, -1)
    codes[is_complete] = cell_codes
    factor_levels = tuple(factor.levels for factor in factors)
    cell_labels = []
    for cell in cells.tolist():
        pairs = zip(factor_levels, cell, strict=True)
        cell_labels.append(":".join(str(levels[code]) for levels, code in pairs))
    return first._replace(codes=codes, levels=cell_labels, factor_levels=factor_levels)


def split_label_columns(
    X: object, **labels: object
) -> tuple[Container, list[Groups | None]]:
    """Read the argument `X`, and apply `extract_label_columns` to the keywords."""
    return extract_label_columns(read_table(X, "X"), "X", labels)


def extract_label_columns(
    table: Container, table_name: str, arguments: Mapping[str, object]
) -> tuple[Container, list[Groups | None]]:
    """Encode label arguments, and remove the columns of `table` that they name.

    Each value of `arguments` is None, `Groups`, one label per row, a column name or a
    list of column names. Returns the remaining table, and `Groups` or None for each.
    """
    encoded_labels: list[Groups | None] = []
    label_column_names = []
    for argument_name, labels in arguments.items():
        if labels is None or isinstance(labels, Groups):
            encoded_labels.append(labels)
            continue
        names = parse_column_names(labels, table)
        if names:
            label_column_names += names
            columns = {name: find_column(table, name, table_name) for name in names}
            labels = columns[names[0]] if len(names) == 1 else columns
        encoded_labels.append(read_labels(labels, argument_name))
    if label_column_names:
        table = _drop_columns(table, label_column_names)
    return table, encoded_labels


def _drop_columns(table: Container, names: list[str]) -> Container:
    if not is_pandas(table):
        return {key: table[key] for key in table if key not in names}
    kept_indices = [
        index
        for index, label in enumerate(list_labels(table.columns))
        if _strip_padding(label) not in names
    ]
    return table.take(kept_indices, axis=1)


def parse_column_names(labels: object, table: Container) -> list[str]:
    """Return the column names in `labels`, or [] if it holds one label per row.

    A list holds names if it consists of unique strings and its length differs from
    the number of rows of `table`.
    """
    if isinstance(labels, str):
        return [labels]
    if not isinstance(labels, list | tuple):
        return []
    column_names = get_column_names(table)
    if not column_names:
        return []
    row_count = len(table[column_names[0]])
    if len(labels) == row_count or set(map(type, labels)) != {str}:
        return []
    if len(set(labels)) < len(labels):
        return []
    return list(labels)


def _strip_padding(label: Label) -> Label:
    """Convert ``("arm", "")``, which `reset_index` creates after a pivot, to "arm"."""
    if isinstance(label, tuple) and set(label[1:]) == {""}:
        name: Label = label[0]
        return name
    return label


def find_column(table: Container, label: str, name: str) -> Container:
    """Return the column, coordinate or index level of `table` that is named `label`."""
    padded_names = get_column_names(table)
    if padded_names is None:
        raise ValueError(
            f"{name} has no column named {label!r}: its columns have no names."
        )
    column_names = [_strip_padding(padded_name) for padded_name in padded_names]
    if column_names.count(label) > 1:
        raise ValueError(f"{name} has more than one column named {label!r}.")
    if label in column_names:
        column: Container = table[label]
        return column
    if label in get_coordinates(table):
        return get_coordinates(table)[label]
    if not (is_pandas(table) and label in table.index.names):
        raise_missing_column_error(label, column_names, name)
    return table.index.get_level_values(label).to_series(index=table.index)
