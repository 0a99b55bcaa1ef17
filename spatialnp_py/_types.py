"""Type aliases shared by the whole package."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Booleans: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]  # an ndarray of any dtype, including object
# Selects rows or columns: a boolean mask, integer indices or a slice.
Indexer: TypeAlias = Booleans | Integers | list[int] | slice

# Data arguments before validation. A data frame is an ArrayLike.
TableLike: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]
# One label per row, the name of a column, or a list of column names.
LabelsLike: TypeAlias = TableLike | Iterable[Hashable]
# The row labels or the column labels of a table.
AxisLabels: TypeAlias = "pd.Index[Any] | AnyArray"
# An ndarray, or a pandas object if the input had labels. The caller knows which, and a
# union would make its type checker demand a cast at each use of a result.
Labelled: TypeAlias = Any
# A report's title, and its entries by name: text, arrays or tables.
ReportSections: TypeAlias = tuple[str, dict[str, Any]]

Center: TypeAlias = Literal["estimate", "origin"] | ArrayLike
Shape: TypeAlias = Literal["estimate", "identity"] | ArrayLike
NanPolicy: TypeAlias = Literal["raise", "omit"]
MarginalNanPolicy: TypeAlias = Literal["raise", "omit", "marginalize"]
Normalize: TypeAlias = Literal["det", "trace", "first"]
Standardize: TypeAlias = Literal["auto", "inner", "diagonal", "outer"]
Seed: TypeAlias = int | np.random.Generator | None
Workers: TypeAlias = int | Executor | None
WeightFunction: TypeAlias = Callable[[Floats], ArrayLike]
