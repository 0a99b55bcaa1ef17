"""Recognizing an argument as an earlier result, or as a field or attribute of one."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from rbridge._calls import CallResults
from rbridge._fields import flatten_result
from rbridge._port.syntax import format_literal


@dataclass(frozen=True, eq=False)
class ResultPart:
    """The whole of a call's result, or a numeric part of it."""

    comparison: CallResults
    suffix: str = ""  # the code that follows the result's variable
    extract: Callable[[Any], object] = lambda result: result


class ResultIndex:
    """Finds the part of an earlier result from R's value of it."""

    def __init__(self) -> None:
        self._part_by_digest: dict[bytes, ResultPart] = {}

    def add_result(self, comparison: CallResults) -> None:
        r_fields = {
            name.replace("_", "."): value
            for name, value in flatten_result(comparison.r).items()
        }
        for name, part in _iterate_parts(comparison):
            digest = _compute_digest(r_fields.get(name))
            if digest is not None:
                self._part_by_digest[digest] = part

    def find_part(self, value: object) -> ResultPart | None:
        """Return the latest part that equals `value` in R, and has its shape."""
        part = self._part_by_digest.get(_compute_digest(value) or b"")
        if part is None:
            return None
        python_value: Any = part.extract(part.comparison.python)
        return part if np.shape(python_value) == np.shape(np.asarray(value)) else None


def _iterate_parts(comparison: CallResults) -> Iterator[tuple[str, ResultPart]]:
    """Yield the parts of Python's result, under the names of `flatten_result`."""
    result = comparison.python
    if dataclasses.is_dataclass(result):
        for field in dataclasses.fields(result):
            part = ResultPart(comparison, f".{field.name}", attrgetter(field.name))
            yield field.name.replace("_", "."), part
        return
    for name in getattr(result, "attributes", {}):
        suffix = f".attributes[{format_literal(name)}]"
        yield name, ResultPart(comparison, suffix, _build_attribute_getter(name))
    yield "value", ResultPart(comparison)


def _build_attribute_getter(name: str) -> Callable[[Any], object]:
    return lambda result: result.attributes[name]


def _compute_digest(value: object) -> bytes | None:
    """Return None unless `value` is numeric, and unlikely to be equal by coincidence.

    Arrays of integers, such as the origin or the identity matrix, are excluded.
    """
    if not isinstance(value, np.ndarray | pd.DataFrame | float):
        return None
    array = np.asarray(value).squeeze()
    if array.dtype != np.float64:
        return None
    finite_values = array[np.isfinite(array)]
    if np.array_equal(finite_values, finite_values.round()):
        return None
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).digest()
