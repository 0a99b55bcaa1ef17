"""Conversion of Python values to and from the wire format of spatialnppy/R/wire.R.

A node is ``[type name, payload, attribute names, attribute nodes]``. Every leaf is a
byte string, and text is NUL-terminated UTF-8.
"""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_scalar

from rbridge._values import (
    Attributes,
    RFormula,
    RFunction,
    RObject,
    RTuple,
    attach_attributes,
    get_attributes,
)

Node: TypeAlias = list[Any]
_Array: TypeAlias = NDArray[Any]

_DTYPE_BY_R_TYPE = {
    "logical": np.int32,
    "integer": np.int32,
    "double": np.float64,
    "complex": np.complex128,
}
# The keys are results of pandas' infer_dtype.
_R_TYPE_BY_INFERRED_TYPE = {
    "boolean": "logical",
    "empty": "logical",  # only missing values
    "integer": "integer",
    "integer-na": "integer",
    "floating": "double",
    "mixed-integer-float": "double",
    "decimal": "double",
    "complex": "complex",
    "string": "character",
}
_NA_INTEGER = np.iinfo(np.int32).min
_NA_REAL = np.uint64(0x7FF80000000007A2).view(np.float64)
# These attributes are decoded as arrays even if their length is one.
_VECTOR_ATTRIBUTES = {"dim", "levels", "row.names"}


def encode_value(value: object) -> Node:
    """Encode a Python value for R."""
    attributes = get_attributes(value)
    match value:
        case None:
            return _build_node("NULL", [])
        case RFunction():
            return _build_node("function", _encode_strings([value.name]))
        case RFormula():
            payload = [_encode_strings([value.text]), encode_value(value.variables)]
            return _build_node("formula", payload)
        case RObject():
            return _build_node("opaque", value.serialized)
        case bytes():
            return _build_node("raw", value)
        case PathLike():
            return encode_value(fspath(value))
        case pd.DataFrame():
            return _encode_data_frame(value)
        case pd.Series() | pd.Index():
            return encode_value(value.array)
        case pd.Categorical():
            return _encode_factor(value.codes, value.categories, bool(value.ordered))
        case Mapping():
            names = np.array([str(key) for key in value], dtype=object)
            return _encode_list(value.values(), {"names": names, **attributes})
        case RTuple():
            return _encode_list(value, attributes)
        case list() | tuple() | range():
            return _encode_sequence(value)
        case np.ma.MaskedArray():
            elements = _replace_with_none(value.data, np.ma.getmaskarray(value))
            return _encode_array(elements, {})
        case pd.arrays.DatetimeArray():
            return _encode_datetimes(value)
        case pd.arrays.IntegerArray() | pd.arrays.BooleanArray():
            return _encode_array(np.asarray(value.astype(object)), {})
    if is_scalar(value) or hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), attributes)
    raise TypeError(
        f"Cannot pass a {type(value).__name__} to R. Pass numbers, strings, arrays, "
        'DataFrames, lists or dicts, or name an R function: RFunction("colMeans").'
    )


def _build_node(
    r_type: str, payload: object, attributes: Attributes | None = None
) -> Node:
    attributes = attributes or {}
    attribute_nodes = [encode_value(value) for value in attributes.values()]
    return [
        _encode_strings([r_type]),
        payload,
        _encode_strings(list(attributes)),
        attribute_nodes,
    ]


def _replace_with_none(elements: _Array, mask: NDArray[np.bool_]) -> _Array:
    return np.where(mask, np.array(None), elements)


def _encode_strings(strings: Sequence[str]) -> bytes:
    if any("\0" in string for string in strings):
        raise ValueError("A string passed to R must not contain the NUL character.")
    return "".join(f"{string}\0" for string in strings).encode()


def _encode_list(items: Iterable[object], attributes: Attributes) -> Node:
    return _build_node("list", [encode_value(item) for item in items], attributes)


def _encode_sequence(items: Sequence[object]) -> Node:
    """Encode as a vector or matrix if the elements have one type, else as a list."""
    if all(is_scalar(item) or isinstance(item, list | tuple) for item in items):
        elements = np.array(items, dtype=object)
        if infer_dtype(elements.ravel(), skipna=True) in _R_TYPE_BY_INFERRED_TYPE:
            return _encode_array(elements, {})
    return _encode_list(items, {})


def _encode_array(array: _Array, attributes: Attributes) -> Node:
    if array.ndim > 1:  # SpatialNP rejects a vector that has a dim attribute
        attributes = {"dim": array.shape, **attributes}
    elements = array.ravel(order="F")
    is_missing = pd.isna(elements)
    inferred_type = infer_dtype(elements[~is_missing])
    if inferred_type not in _R_TYPE_BY_INFERRED_TYPE:
        raise TypeError(
            f"Cannot pass {inferred_type} values to R as one vector. The elements "
            "must be all booleans, all numbers or all strings."
        )
    r_type = _R_TYPE_BY_INFERRED_TYPE[inferred_type]
    if r_type == "character":
        strings = _encode_strings(np.where(is_missing, "", elements).tolist())
        return _build_node(r_type, [strings, is_missing.tobytes()], attributes)

    elements = np.where(is_missing, 0, elements)
    if r_type == "integer" and np.any(np.abs(elements.astype(float)) >= 2**31):
        r_type = "double"  # R's integers have 32 bits
    elements = elements.astype(_DTYPE_BY_R_TYPE[r_type])
    elements[is_missing] = _NA_INTEGER if elements.dtype == np.int32 else _NA_REAL
    return _build_node(r_type, elements.tobytes(), attributes)


def _encode_datetimes(datetimes: pd.arrays.DatetimeArray) -> Node:
    utc_times = pd.to_datetime(pd.Series(datetimes), utc=True)
    epoch_seconds = (utc_times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    attributes = {"class": ["POSIXct", "POSIXt"], "tzone": "UTC"}
    return _encode_array(epoch_seconds.to_numpy(), attributes)


def _encode_factor(codes: _Array, levels: Iterable[object], is_ordered: bool) -> Node:
    """`codes` start at 0, with -1 for missing; R's start at 1."""
    r_codes = np.where(codes < 0, _NA_INTEGER, codes.astype(np.int32) + 1)
    attributes = {
        "levels": np.array([str(level) for level in levels], dtype=str),
        "class": ["ordered", "factor"] if is_ordered else "factor",
    }
    return _build_node("integer", r_codes.astype(np.int32).tobytes(), attributes)


def _encode_data_frame(frame: pd.DataFrame) -> Node:
    row_names: list[str] | _Array
    if frame.index.equals(pd.RangeIndex(len(frame))) or not frame.index.is_unique:
        row_names = np.array([None, -len(frame)])  # R's code for automatic row names
    else:
        row_names = [str(label) for label in frame.index]
    attributes = {
        "names": np.array([str(label) for label in frame.columns], dtype=str),
        "row.names": row_names,
        "class": "data.frame",
    }
    return _encode_list((column for _, column in frame.items()), attributes)


def decode_value(node: Node, *, unwrap_scalar: bool = True) -> Any:
    """Decode an R value. With `unwrap_scalar`, a vector of length one is a scalar."""
    encoded_type, payload, encoded_names, attribute_nodes = node
    (r_type,) = _decode_strings(encoded_type)
    attribute_names = _decode_strings(encoded_names)
    attributes = {
        name: decode_value(child, unwrap_scalar=name not in _VECTOR_ATTRIBUTES)
        for name, child in zip(attribute_names, attribute_nodes, strict=True)
    }
    classes = np.ravel(attributes.get("class", [])).tolist()
    match r_type:
        case "NULL":
            return None
        case "opaque":
            return RObject(bytes(payload), attributes)
        case "raw":
            return bytes(payload)
        case "list" if "data.frame" in classes:
            return _decode_data_frame(payload, attributes)
        case "list":
            return _decode_list(payload, attributes)
        case "character":
            elements, is_missing = _decode_character_elements(*payload)
        case _:
            elements, is_missing = _decode_numeric_elements(r_type, payload)

    if "factor" in classes:
        levels = attributes["levels"].tolist()  # addNA() makes one level None
        return pd.Categorical(
            np.array([None, *levels], dtype=object)[np.where(is_missing, 0, elements)],
            categories=pd.Index([level for level in levels if level is not None]),
            ordered="ordered" in classes,
        )
    if "Date" in classes:
        return pd.to_datetime(np.where(is_missing, np.nan, elements), unit="D").array
    if "POSIXct" in classes:
        return pd.to_datetime(np.where(is_missing, np.nan, elements), unit="s").array
    if "dim" in attributes:
        return _build_array(r_type, elements, is_missing, attributes)
    if unwrap_scalar and len(elements) == 1:
        return _build_scalar(r_type, elements, bool(is_missing[0]), attributes)
    return _build_vector(r_type, elements, is_missing, attributes)


def _decode_strings(encoded: bytes) -> list[str]:
    return encoded.decode(errors="replace").split("\0")[:-1]


def _decode_character_elements(
    encoded_strings: bytes, encoded_mask: bytes
) -> tuple[_Array, NDArray[np.bool_]]:
    """Return a character vector's elements and its mask of missing values."""
    is_missing = np.frombuffer(encoded_mask, dtype=bool)
    dtype = object if len(is_missing) else str  # an empty vector must keep its type
    elements = np.array(_decode_strings(encoded_strings), dtype=dtype)
    elements[is_missing] = None
    return elements, is_missing


def _decode_numeric_elements(
    r_type: str, payload: bytes
) -> tuple[_Array, NDArray[np.bool_]]:
    """Return a logical or numeric vector's elements and its mask of missing values."""
    elements: _Array = np.frombuffer(payload, dtype=_DTYPE_BY_R_TYPE[r_type]).copy()
    if r_type == "logical":
        return elements.astype(bool), elements == _NA_INTEGER
    if r_type == "integer":
        return elements.astype(int), elements == _NA_INTEGER
    is_missing = np.isnan(elements)
    elements[is_missing] = np.nan  # R's NA is a signalling NaN, which makes NumPy warn
    return elements, is_missing


def _build_array(
    r_type: str, elements: _Array, is_missing: NDArray[np.bool_], attributes: Attributes
) -> object:
    if is_missing.any() and r_type in {"integer", "logical"}:
        elements = np.where(is_missing, np.nan, elements)
    elements = elements.reshape(attributes["dim"], order="F")
    if elements.ndim > 1:  # a 1-D table needs its dim attribute for a round trip
        del attributes["dim"]
    return attach_attributes(elements, attributes)


def _build_scalar(
    r_type: str, elements: _Array, is_missing: bool, attributes: Attributes
) -> object:
    if is_missing and r_type != "double":
        return pd.NA
    if not attributes:
        return elements.item()
    if r_type in {"double", "integer", "character"}:
        return attach_attributes(elements.item(), attributes)
    return attach_attributes(elements, attributes)  # no wrapper for bool or complex


def _build_vector(
    r_type: str, elements: _Array, is_missing: NDArray[np.bool_], attributes: Attributes
) -> object:
    if r_type == "integer" and is_missing.any():
        return pd.array(_replace_with_none(elements, is_missing), dtype="Int64")
    if r_type == "logical" and is_missing.any():
        return pd.array(_replace_with_none(elements, is_missing), dtype="boolean")
    return attach_attributes(elements, attributes)


def _decode_list(children: list[Node], attributes: Attributes) -> object:
    """Return an `RList` if every element has a unique name, else an `RTuple`."""
    items = tuple(decode_value(child) for child in children)
    names = np.ravel(attributes.get("names", [])).tolist()
    if items and all(names) and len(set(names)) == len(items):
        del attributes["names"]
        return attach_attributes(dict(zip(names, items, strict=True)), attributes)
    return attach_attributes(items, attributes)


def _decode_data_frame(children: list[Node], attributes: Attributes) -> pd.DataFrame:
    # Keyed by index, because column names may repeat.
    columns = {index: _decode_column(child) for index, child in enumerate(children)}
    row_names = attributes["row.names"].tolist()
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(row_names)))
    frame.columns = pd.Index(np.ravel(attributes.get("names", [])).tolist())
    if row_names != list(range(1, len(row_names) + 1)):
        frame.index = pd.Index(row_names)
    return frame


def _decode_column(node: Node) -> object:
    """Decode a column. A nested matrix or data frame becomes a list of rows."""
    column = decode_value(node, unwrap_scalar=False)
    if isinstance(column, pd.DataFrame):
        return column.to_dict("records")
    if not isinstance(column, np.ndarray):
        return column
    if column.ndim == 1:
        return np.asarray(column)
    return column.tolist()
