"""Python wrappers for R values. Each keeps R's attributes in `.attributes`."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from spatialnp_py._report import AnnotatedArray

Attributes: TypeAlias = dict[str, Any]


class RArray(AnnotatedArray):
    """An R vector, matrix or array. Arrays derived from it have no attributes."""

    def __array_finalize__(self, source: object) -> None:
        self.attributes = {}  # the source's dimnames would not match a slice


class RFloat(float):
    """A number with attributes, such as a test's named statistic."""


class RInt(int):
    """An integer with attributes."""


class RStr(str):
    """A string with attributes."""


class RTuple(tuple[object, ...]):
    """An R list whose elements have no unique names."""


class RList(dict[str, Any]):
    """A named R list. ``result.p_value`` is ``result["p.value"]``."""

    attributes: Attributes

    def __getattr__(self, name: str) -> Any:
        for key in (name, name.replace("_", ".")):
            if key in self:
                return self[key]
        raise AttributeError(
            f"The R list has no element {name!r}; its names are {list(self)}."
        )


@dataclass(frozen=True)
class RObject:
    """A serialized function, formula, environment or S4 object, to pass back to R.

    An S4 object's slots are its `attributes`.
    """

    serialized: bytes = field(repr=False)
    attributes: Attributes


@dataclass(frozen=True)
class RFunction:
    """An R function as an argument, by name: ``RFunction("stats::na.omit")``."""

    name: str


@dataclass(frozen=True)
class RFormula:
    """An R formula, with the variables of its environment."""

    text: str
    variables: dict[str, object]


_WRAPPER_TYPES: dict[type, type] = {
    float: RFloat,
    int: RInt,
    str: RStr,
    tuple: RTuple,
    dict: RList,
}


def attach_attributes(value: object, attributes: Attributes) -> object:
    """Return `value` in its wrapper type, with R's `attributes`."""
    if isinstance(value, np.ndarray):
        wrapper = value.view(RArray)
    else:
        wrapper = _WRAPPER_TYPES[type(value)](value)
    wrapper.attributes = attributes
    return wrapper


def get_attributes(value: object) -> Attributes:
    """Return the R attributes of `value`, which are empty unless it is a wrapper."""
    # Not getattr(value, "attributes"): a DataFrame may have a column of that name.
    attributes: Attributes = getattr(value, "__dict__", {}).get("attributes", {})
    return attributes
