"""The JSON encoding of values in the format `rbridge-calls`, version 1.

docs/validation.md specifies it. Users have such files, so it must not change.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rbridge._calls import CallResults
from rbridge._counterparts import find_python_function
from rbridge._values import RFunction

# The keys are results of pandas' infer_dtype.
_SAVED_TYPE_BY_INFERRED_TYPE = {
    "floating": "double",
    "integer": "integer",
    "boolean": "logical",
    "string": "text",
}
_DTYPE_BY_SAVED_TYPE = {
    "double": float,
    "integer": int,
    "logical": bool,
    "text": object,
}


def encode_json_fields(
    fields: Mapping[str, object], call_indices: Mapping[CallResults, int]
) -> dict[str, object]:
    """Encode each value. `call_indices` locates the calls that are already saved.

    Raises TypeError if a value cannot be restored without R.
    """
    return {
        name: _encode_json_value(value, call_indices) for name, value in fields.items()
    }


def _encode_json_value(
    value: object, call_indices: Mapping[CallResults, int]
) -> object:
    match value:
        case None | bool() | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case float():
            return {"type": "number", "value": _encode_element(value)}
        case CallResults() if value in call_indices:
            return {"type": "result", "call": call_indices[value]}
        case RFunction() if find_python_function(value):
            return {"type": "function", "name": value.name}
        case dict():
            return {"type": "list", "items": encode_json_fields(value, call_indices)}
        case pd.DataFrame():
            columns = [
                _encode_json_value(column.array, call_indices)
                for _, column in value.items()
            ]
            names = value.columns.tolist()
            return {"type": "table", "names": names, "columns": columns}
        case pd.Categorical():
            return {
                "type": "factor",
                "levels": value.categories.tolist(),
                "codes": value.codes.tolist(),
                "ordered": bool(value.ordered),
            }
        case np.ndarray() | pd.api.extensions.ExtensionArray():
            array = np.asarray(value)
            inferred_type = pd.api.types.infer_dtype(array.ravel())
            if inferred_type in _SAVED_TYPE_BY_INFERRED_TYPE:
                saved_type = _SAVED_TYPE_BY_INFERRED_TYPE[inferred_type]
                return _encode_array(saved_type, array.shape, array.ravel().tolist())
    raise TypeError(
        f"an argument of type {type(value).__name__} cannot be restored without R"
    )


def _encode_array(
    saved_type: str, shape: tuple[int, ...], elements: list[float | str]
) -> dict[str, object]:
    values = [_encode_element(element) for element in elements]
    if None in values and saved_type != "text":
        saved_type = "double"  # NumPy's integers and booleans have no missing value
    return {"type": saved_type, "shape": list(shape), "values": values}


def _encode_element(element: float | str) -> float | str | None:
    """Replace missing and infinite values, which JSON cannot represent."""
    if pd.isna(element):
        return None
    if element == math.inf:
        return "Inf"
    if element == -math.inf:
        return "-Inf"
    return element


def decode_json_fields(
    fields: Mapping[str, object], earlier_calls: Sequence[object]
) -> dict[str, Any]:
    """Decode each value. One of type "result" becomes an item of `earlier_calls`."""
    return {
        name: _decode_json_value(value, earlier_calls) for name, value in fields.items()
    }


def _decode_json_value(value: object, earlier_calls: Sequence[object]) -> object:
    if not isinstance(value, dict):
        return value
    match value["type"]:
        case "number":
            return float(value["value"] or "nan")
        case "result":
            return earlier_calls[value["call"]]
        case "function":
            return RFunction(value["name"])
        case "list":
            return decode_json_fields(value["items"], earlier_calls)
        case "table":
            # Keyed by index, because column names may repeat.
            columns = {
                index: _decode_json_value(column, earlier_calls)
                for index, column in enumerate(value["columns"])
            }
            return pd.DataFrame(columns).set_axis(value["names"], axis=1)
        case "factor":
            return pd.Categorical.from_codes(
                value["codes"], value["levels"], value["ordered"]
            )
    dtype = _DTYPE_BY_SAVED_TYPE[value["type"]]
    return np.array(value["values"], dtype).reshape(value["shape"])
