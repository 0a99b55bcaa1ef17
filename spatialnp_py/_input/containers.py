"""Extraction of arrays and labels from data frames and other containers.

`read_table` is the only function here that takes a user's argument. The others take
its result, or a column of its result.

pandas objects are read directly, because only they have row labels. Every other data
frame is read through narwhals. Neither library is imported to read an array.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias, cast

import numpy as np

from .._types import AnyArray, AxisLabels
from .alignment import find_label_order
from .decimals import convert_to_float64

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pandas as pd
    import pyarrow as pa  # type: ignore[import-untyped]
    from typing_extensions import TypeIs

Label: TypeAlias = Hashable  # a column name or a group label

NUMERIC_KINDS = "biuf"  # dtype.kind of booleans, integers and floats
# For a shorter DataFrame, converting it is faster than inspecting its dtypes first.
_MIN_ROWS_TO_INSPECT_DTYPES = 500
# A failed lookup on a class is slow, because it builds an AttributeError.
_has_attribute: Callable[[type, str], bool] = cache(hasattr)


class Container(Protocol):
    """A result of `read_table`, or one of its columns.

    It is a pandas object, a dict of columns, a narwhals Series or an array-like. These
    are told apart by their attributes, so as not to import libraries.
    """

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __contains__(self, key: Any, /) -> bool: ...
    def __getitem__(self, key: Any, /) -> Any: ...


class LabelledArray(NamedTuple):
    """The values of a container, with numeric or object dtype, and its labels."""

    values: AnyArray
    column_labels: "AxisLabels | None" = None
    row_labels: "AxisLabels | None" = None


class IndexedColumns(dict[Label, Container]):
    """The data variables of a table that also stores columns which label its rows.

    Those `coordinates` are not analysed, but labels and formulas can name them.
    """

    coordinates: dict[Label, Container]

    @classmethod
    def split_columns(
        cls, columns: Mapping[Label, Container], coordinate_names: Collection[Label]
    ) -> Self:
        """Return `columns`, with those in `coordinate_names` as coordinates."""
        table = cls(columns)
        table.coordinates = {
            name: table.pop(name) for name in coordinate_names if name in table
        }
        return table


def get_coordinates(table: Container) -> dict[Label, Container]:
    """Return the columns of a table that label its rows, and are not variables."""
    return table.coordinates if isinstance(table, IndexedColumns) else {}


def is_pandas(data: object) -> "TypeIs[pd.DataFrame | pd.Series]":
    """Return True if `data` is a pandas DataFrame or Series."""
    return _has_attribute(type(data), "iloc")


def is_series(data: object) -> "TypeIs[pd.Series]":
    """Return True if `data` is a pandas Series."""
    return is_pandas(data) and data.ndim == 1


def is_frame(data: object) -> "TypeIs[pd.DataFrame]":
    """Return True if `data` is a pandas DataFrame."""
    return is_pandas(data) and data.ndim == 2


def is_narwhals(data: object) -> "TypeIs[nw.Series[Any]]":
    """Return True if `data` is a narwhals Series, from polars or Arrow."""
    return _has_attribute(type(data), "to_native")


def read_table(data: Any, name: str) -> Container:
    """Convert the argument `name`, a table or a vector, to a `Container`.

    Arrays, sequences and pandas objects are returned unchanged. Structured arrays,
    lists of records, mappings and other data frames become a dict of columns.
    """
    if isinstance(data, np.ndarray):
        if data.dtype.names:
            return {field: data[field] for field in data.dtype.names}
        return data
    if _has_attribute(type(data), "divisions"):  # Dask, which imitates pandas
        raise TypeError(f"{name} is a lazy frame. Pass {name}.compute().")
    if is_pandas(data) or isinstance(data, IndexedColumns):
        return data
    if isinstance(data, list) and data and isinstance(data[0], dict):
        keys = ChainMap(*data[::-1])  # iterates in order of first appearance
        return {key: [record.get(key) for record in data] for key in keys}
    if isinstance(data, list | tuple | range):
        return data
    if _has_attribute(type(data), "factorize"):  # pandas.Index and pandas.Categorical
        return cast(Container, data)
    if hasattr(data, "nnz"):
        raise TypeError(f"{name} is sparse. Convert it with {name}.toarray().")
    if hasattr(data, "data_vars"):
        return _read_xarray_dataset(data, name)
    if hasattr(data, "coords"):  # xarray.DataArray
        return cast(Container, data.to_pandas() if len(data.dims) <= 2 else data)
    if isinstance(data, Mapping):
        return dict(data)
    return _read_with_narwhals(data, name)


def _read_xarray_dataset(dataset: Any, name: str) -> Container:
    """Convert a one-dimensional `xarray.Dataset` to its data variables."""
    variables = dataset[list(dataset.data_vars)]  # drops unrelated coordinates
    if len(variables.dims) != 1:
        raise ValueError(
            f"The data variables of {name} must share one dimension, that of the "
            f"observations; got {list(variables.dims)}. Select or stack dimensions."
        )
    frame: pd.DataFrame = variables.to_pandas()
    if len(frame.columns) == len(variables.data_vars):
        return frame
    return IndexedColumns.split_columns(dict(frame.items()), list(variables.coords))


def _apply_pandas_metadata(
    columns: dict[Label, Container], metadata: Mapping[str, Any]
) -> Container:
    """Restore the index and the categories of an Arrow table that came from pandas."""
    for description in metadata["columns"]:
        name = description["field_name"]
        if description["pandas_type"] == "categorical" and name in columns:
            dictionary_array = get_arrow_dictionary(columns[name])
            if dictionary_array is not None:
                columns[name] = dictionary_array.to_pandas().array
    # A RangeIndex is described by a dict, and has no column.
    index_names = [name for name in metadata["index_columns"] if isinstance(name, str)]
    return IndexedColumns.split_columns(columns, index_names)


def _read_with_narwhals(data: object, name: str) -> Container:
    """Convert a polars or Arrow object. An unknown type is returned unchanged."""
    import narwhals.stable.v2 as nw

    table: Container = nw.from_native(data, pass_through=True, allow_series=True)
    if hasattr(table, "to_pylist"):  # narwhals accepts only chunked Arrow types
        import pyarrow as pa

        if isinstance(table, pa.RecordBatch):
            chunked = pa.table(table)
        else:
            chunked = pa.chunked_array([table])
        table = nw.from_native(chunked, allow_series=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(
            f"{name} is a lazy frame. Load it first, as with {name}.collect()."
        )
    if not isinstance(table, nw.DataFrame):
        return table
    columns: dict[Label, Container] = dict(table.to_dict().items())
    if table.implementation.is_pyarrow():
        metadata = table.to_native().schema.pandas_metadata
        if metadata:
            return _apply_pandas_metadata(columns, metadata)
    return columns


def is_integer_typed(column: Container) -> bool:
    """Return True if the dtype of an unmasked column is an integer type."""
    if is_narwhals(column):
        return bool(column.dtype.is_integer())
    is_masked = isinstance(column, np.ma.MaskedArray)
    return _get_dtype_kind(column) in ("i", "u") and not is_masked


def get_column_names(table: Container) -> list[Label] | None:
    """Return the column names of a dict or a DataFrame, and otherwise None."""
    if isinstance(table, dict):
        return list(table)
    if is_frame(table):
        return list_labels(table.columns)
    return None


def list_labels(labels: AxisLabels) -> list[Label]:
    """Return ``labels.tolist()``, five times faster for a few strings held in Arrow."""
    if getattr(labels.dtype, "storage", None) == "pyarrow" and labels.dtype.type is str:
        strings = _get_arrow_array(labels)
        if not strings.null_count:
            return list(strings.to_pylist())
    return list(labels.tolist())


def _get_arrow_array(column: Any) -> "pa.ChunkedArray":
    """Return the array that stores a pandas Series or Index of an Arrow dtype."""
    return column.array.__arrow_array__()


def _get_dtype_kind(column: Container) -> str:
    """Return NumPy's character for the kind of dtype; "" if there is none."""
    return getattr(getattr(column, "dtype", None), "kind", "")


def extract_array(table: Container, name: str) -> LabelledArray:
    """Return the values and the labels of a table or a vector."""
    if type(table) is np.ndarray and table.dtype.kind in NUMERIC_KINDS:
        return LabelledArray(table)
    if is_pandas(table):
        frame = table.to_frame() if is_series(table) else table
        return LabelledArray(_extract_frame_values(frame), frame.columns, frame.index)
    if isinstance(table, dict):
        return _stack_columns(table, name)
    if is_narwhals(table):
        return _stack_columns({table.name or 0: table}, name)
    if isinstance(table, list | tuple) and table and is_pandas(table[0]):
        return _stack_pandas_items(table, name)
    return LabelledArray(_convert_array_like(table, name))


def _convert_array_like(data: Container, name: str) -> AnyArray:
    """Convert an unlabelled array-like to an ndarray, with NaN for masked entries."""
    if isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data)):
        data = np.ma.array(data)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, data.data)
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length.") from error
    if values.ndim == 0 and values.dtype.kind in "OUS":
        if data is None or isinstance(data, str):
            received = repr(data)
        else:
            received = type(data).__name__
        raise TypeError(f"{name} must be a table of numbers, not {received}.")
    if values.dtype.kind in "US":
        # NumPy has converted any numbers among the strings to strings.
        return np.asarray(data, dtype=object)
    return values


def _extract_frame_values(frame: "pd.DataFrame") -> AnyArray:
    """Return the values of a DataFrame, without a copy where possible.

    A float32 column among other dtypes is converted separately, because
    `convert_to_float64` must see its original precision.
    """
    numeric_values: AnyArray | None = None
    if len(frame.index) < _MIN_ROWS_TO_INSPECT_DTYPES:
        values: AnyArray = frame.to_numpy()
        if values.dtype.kind in NUMERIC_KINDS:
            if not values.flags.writeable:
                return values  # a view, so every column has this dtype
            numeric_values = values
    dtypes = set(frame.dtypes.tolist())
    if dtypes == {np.dtype(np.float32)}:
        return frame.to_numpy()
    if not all(dtype.kind in "biu" or _get_float_size(dtype) == 8 for dtype in dtypes):
        columns = [convert_column(column, "") for _, column in frame.items()]
        return np.column_stack(columns)
    if numeric_values is None:
        return frame.to_numpy(dtype=float)
    return numeric_values


def _get_float_size(dtype: Any) -> int | None:
    """Return the size in bytes of a NumPy or pandas float dtype, and otherwise None."""
    if dtype.kind != "f":
        return None
    return getattr(dtype, "itemsize", 8)


def convert_column(column: Container, name: str) -> AnyArray:
    """Convert a column to float64 if it is numeric, and otherwise to object dtype."""
    values: AnyArray
    if is_pandas(column):
        if column.dtype.kind not in NUMERIC_KINDS:
            return np.asarray(column.astype(object).to_numpy())
        float_size = _get_float_size(column.dtype) or 8
        values = column.to_numpy(f"f{float_size}", na_value=np.nan)
    elif not is_narwhals(column):
        values = extract_array(column, name).values
    elif column.dtype.is_numeric() or column.dtype.is_boolean():
        values = column.to_numpy()
    else:
        values = np.fromiter(column.to_list(), object)
    if values.dtype.kind in NUMERIC_KINDS:
        return convert_to_float64(values)
    if values.dtype.kind in "mM":  # timedelta and datetime
        return np.fromiter(values, object)
    return values


def read_aligned_columns(
    table: Mapping[Label, object], name: str
) -> tuple[dict[Label, Container], "pd.Index | None"]:
    """Read each column of a dict, and align every Series with the first Series.

    Returns the columns, and the index of the first Series if there is one.
    """
    columns = {}
    index = None
    reference_name = ""
    for key, entry in table.items():
        column_name = f"{name}[{key!r}]"
        if isinstance(entry, dict):  # the format of DataFrame.to_dict
            import pandas as pd

            entry = pd.Series(entry)
        column = read_table(entry, column_name)
        if is_pandas(column):
            if index is None:
                index = column.index
                reference_name = column_name
            elif len(column) == len(index):
                order = find_label_order(
                    column.index, index, "row", column_name, reference_name
                )
                if order is not None:
                    column = column.iloc[order]
        columns[key] = column
    return columns, index


def _stack_columns(table: Mapping[Label, object], name: str) -> LabelledArray:
    """Convert a dict of columns to a 2-D array."""
    columns, index = read_aligned_columns(table, name)
    if any(map(is_frame, columns.values())):
        raise ValueError(
            f"{name} holds tables, but must hold columns. Concatenate them, for "
            f"example with pandas.concat({name})."
        )
    vectors = [convert_column(column, name) for column in columns.values()]
    shapes = {vector.shape for vector in vectors}
    if len(shapes) != 1 or vectors[0].ndim != 1:
        raise ValueError(
            f"The columns of {name} must be equally long vectors; got shapes "
            f"{sorted(shapes)}."
        )
    return LabelledArray(np.column_stack(vectors), np.fromiter(columns, object), index)


def _stack_pandas_items(
    items: "Sequence[pd.DataFrame | pd.Series]", name: str
) -> LabelledArray:
    """Convert Series to the rows of a table, or DataFrames to a stack of tables."""
    labels = items[0].keys()
    # NumPy would stack by position and ignore the labels.
    if not all(is_pandas(item) and item.keys().equals(labels) for item in items):
        raise ValueError(
            f"The items of {name} must have the same labels, in the same order."
        )
    if is_series(items[0]):
        rows = [convert_column(item, name) for item in items]
        return LabelledArray(np.array(rows), labels)
    tables = [extract_array(item, name).values for item in items]
    return LabelledArray(_convert_array_like(tables, name))


def get_arrow_dictionary(column: Container) -> "pa.DictionaryArray | None":
    """Return the Arrow dictionary that stores a column, if there is one."""
    dtype = getattr(column, "dtype", None)
    arrow_type = getattr(dtype, "pyarrow_dtype", None)
    if hasattr(arrow_type, "ordered"):
        return _get_arrow_array(column).combine_chunks()
    if is_narwhals(column) and column.implementation.is_pyarrow():
        chunked_array = column.to_native()
        if hasattr(chunked_array.type, "ordered"):
            return chunked_array.combine_chunks()
    return None


def list_entries(column: Container) -> list[Label]:
    """Return the entries of a column as Python objects."""
    is_narwhals_float = is_narwhals(column) and column.dtype.is_float()
    if is_narwhals_float or _get_dtype_kind(column) == "f":
        column = convert_column(column, "")
    if is_narwhals(column):
        return list(column.to_list())
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = column.astype("M8[us]")  # tolist converts nanoseconds to integers
    if hasattr(column, "nlevels"):  # pandas.Index
        return list_labels(cast("pd.Index", column))
    if hasattr(column, "tolist"):
        return list(column.tolist())
    return list(column)
