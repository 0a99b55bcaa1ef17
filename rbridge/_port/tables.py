"""A value from R as a CSV file, and the pandas code that restores it exactly."""

import csv
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_numeric_dtype

from rbridge._port.syntax import format_call, format_literal

READER_SOURCE = '''\
def read_table(name, dtype=None, index=None, missing="NA"):
    """Read a value that R prepared. Columns that are not in `dtype` hold floats."""
    dtype = dtype or {}
    table = pd.read_csv(
        DATA_DIRECTORY / f"{name}.csv",
        dtype=defaultdict(lambda: object, dtype),
        keep_default_na=False,
        na_values=[missing],
    )
    # Some versions of read_csv round the last digit; astype is exact.
    table = table.astype({column: float for column in table if column not in dtype})
    return table.set_index(index).rename_axis(None) if index else table
'''
_DEFAULT_MISSING_TEXT = "NA"
_ROW_LABEL_HEADER = "row"
_VECTOR_HEADER = "value"
# The results of pandas' infer_dtype that a CSV file can represent.
_SUPPORTED_TYPES = frozenset(
    {"floating", "integer", "boolean", "string", "categorical", "datetime64", "empty"}
)


@dataclass(frozen=True, eq=False)
class Table:
    """A vector, factor, matrix or data frame, with the labels that R gave it."""

    frame: pd.DataFrame
    conversion_code: str  # follows the expression that reads `frame`

    @classmethod
    def from_value(cls, value: object, labels: list[str] | None = None) -> Self:
        """Raise TypeError if `value` has no CSV form. `labels` are for a vector."""
        if isinstance(value, pd.DataFrame):
            table = cls(value, "")
        elif isinstance(value, np.ndarray) and value.ndim == 2:
            header = [f"V{index + 1}" for index in range(value.shape[1])]
            table = cls(pd.DataFrame(value, columns=header), ".to_numpy()")
        elif isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray):
            if value.ndim != 1:
                raise TypeError(f"an array of {value.ndim} dimensions has no CSV form")
            if labels is not None and len(labels) != len(value):
                labels = None
            member = "to_numpy()" if isinstance(value, np.ndarray) else "array"
            frame = pd.DataFrame({_VECTOR_HEADER: value}, index=labels)
            table = cls(frame, f'["{_VECTOR_HEADER}"].{member}')
        else:
            raise TypeError(f"a value of type {type(value).__name__} has no CSV form")
        if not table._is_float:
            for _, column in table.frame.items():
                if infer_dtype(column) not in _SUPPORTED_TYPES:
                    raise TypeError("a nested or complex column has no CSV form")
        return table

    @cached_property
    def _is_float(self) -> bool:
        return bool((self.frame.dtypes == np.float64).all())

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest that is equal for tables with the same values, types and labels."""
        frame = self.frame
        if self._is_float:
            content = frame.to_numpy().tobytes()
        else:
            dtype_codes = [_format_dtype(column) for _, column in frame.items()]
            content = (frame.to_csv() + repr(dtype_codes)).encode()
        labels = (frame.index.tolist(), frame.columns.tolist(), self.conversion_code)
        return hashlib.sha256(content + repr(labels).encode()).digest()

    @cached_property
    def _header(self) -> list[str]:
        """The column labels if pandas would read them back, or else V1, V2, ..."""
        labels = self.frame.columns.tolist()
        is_text = all(isinstance(label, str) and label for label in labels)
        if is_text and self.frame.columns.is_unique:
            return labels
        return [f"V{index + 1}" for index in range(len(labels))]

    @cached_property
    def _row_label_header(self) -> str | None:
        if self.frame.index.equals(pd.RangeIndex(len(self.frame))):
            return None
        return _make_distinct(_ROW_LABEL_HEADER, self._header)

    @cached_property
    def _file_frame(self) -> pd.DataFrame:
        """The columns of the file: any row labels, and then the values."""
        frame = self.frame.set_axis(self._header, axis=1)
        if self._row_label_header is None:
            return frame
        return frame.reset_index(names=self._row_label_header)

    @cached_property
    def _missing_text(self) -> str:
        text_columns = self._file_frame.select_dtypes(exclude="number")
        return _make_distinct(_DEFAULT_MISSING_TEXT, set(text_columns.to_numpy().flat))

    def format_csv(self) -> str:
        return self._file_frame.to_csv(
            index=False,
            na_rep=self._missing_text,
            quoting=csv.QUOTE_NONNUMERIC,
            lineterminator="\n",
        )

    def format_assignment(self, variable: str, file_stem: str) -> str:
        """Return the statement that reads the file into `variable`."""
        dtype_items = []
        date_items = []
        for name, column in self._file_frame.items():
            key = format_literal(name)
            if column.dtype != np.float64:
                dtype_items.append(f"{key}: {_format_dtype(column)}")
            if is_datetime64_any_dtype(column):
                date_items.append(f"{key}: {format_literal(str(column.dtype))}")
        arguments = [format_literal(file_stem)]
        if dtype_items:
            arguments.append(f"dtype={{{', '.join(dtype_items)}}}")
        if self._row_label_header is not None:
            arguments.append(f"index={format_literal(self._row_label_header)}")
        if self._missing_text != _DEFAULT_MISSING_TEXT:
            arguments.append(f"missing={format_literal(self._missing_text)}")
        code = format_call(f"{variable} = read_table", arguments, wrap=True)
        if date_items:
            code += f".astype({{{', '.join(date_items)}}})"
        labels = self.frame.columns.tolist()
        if labels != self._header:
            code += f".set_axis({format_literal(labels)}, axis=1)"
        return code + self.conversion_code


def _format_dtype(column: pd.Series) -> str:
    """Return the code of the type with which pandas must read the column."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        arguments = [format_literal(dtype.categories.tolist())]
        if dtype.ordered:
            arguments.append("ordered=True")
        return format_call("pd.CategoricalDtype", arguments)
    return format_literal(str(dtype)) if is_numeric_dtype(dtype) else "str"


def _make_distinct(text: str, taken: Collection[object]) -> str:
    while text in taken:
        text += "_"
    return text
