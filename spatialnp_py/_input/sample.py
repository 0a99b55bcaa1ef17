"""Validated data, with the labels that results and error messages use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._types import AxisLabels, Floats, Indexer, Integers, Labelled
from .alignment import find_label_order
from .containers import Label


class Sample(NamedTuple):
    """Finite float64 observations in rows; with "marginalize", NaN for missing cells.

    `values` may share memory with the caller's array, and must not be modified.
    """

    values: Floats  # (n, p), or (n_stacked, n, p) for a stack of samples
    name: str = "X"  # the argument's name, for error messages
    columns: "AxisLabels | None" = None  # None if the input had no column labels
    # None if the input had no row labels. The field hides `tuple.index`.
    index: "AxisLabels | None" = None  # type: ignore[assignment]
    by_position: bool = False  # as in R: labels are displayed, but never aligned
    weights: Floats | None = None  # (n,) frequency weights, positive once validated

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.values.shape[-2])

    @property
    def p(self) -> int:
        """The number of columns."""
        return int(self.values.shape[-1])

    @property
    def total_weight(self) -> float:
        """The number of observations: the sum of `weights`, or n without them."""
        if self.weights is None:
            return float(self.n)
        return float(self.weights.sum())

    def replace_values(self, values: Floats) -> "Sample":
        """Return a sample with the same labels and weights, and new values."""
        return Sample(values, *self[1:])

    def take_rows(self, rows: Indexer) -> "Sample":
        """Return a subset of the rows."""
        index = None if self.index is None else self.index[rows]
        weights = None if self.weights is None else self.weights[rows]
        values = self.values[..., rows, :]
        return self._replace(values=values, index=index, weights=weights)

    def select_columns(self, positions: Indexer, name: str | None = None) -> "Sample":
        """Return a subset of the columns, optionally under a new `name`."""
        columns = None if self.columns is None else self.columns[positions]
        values = self.values[..., positions]
        return self._replace(values=values, name=name or self.name, columns=columns)

    def find_column_order(
        self, labels: "AxisLabels | None", name: str
    ) -> Integers | None:
        """Return the indices that put the `labels` of `name` in this column order.

        None means that the columns are matched by position.
        """
        if self.by_position:
            return None
        return find_label_order(labels, self.columns, "column", name, self.name)

    def describe_column(self, column: int, stack_index: int = 0) -> str:
        """Return text such as "column 'age' of X", for an error message."""
        label = int(column) if self.columns is None else self.columns.tolist()[column]
        return f"column {label!r} of {self.format_name(stack_index)}"

    def format_name(self, stack_index: int = 0) -> str:
        """Return the name, followed by ``[stack_index]`` if the sample is a stack."""
        if self.values.ndim == 2:
            return self.name
        return f"{self.name}[{stack_index}]"

    def convert_columns_to_index(self) -> "Sample":
        """Return the sample with a `pandas.Index` as its column labels, if it has any.

        Otherwise pandas converts an array of labels for each axis of each result.
        """
        if not isinstance(self.columns, np.ndarray):
            return self
        import pandas as pd

        return self._replace(columns=pd.Index(self.columns))

    def label_vector(self, vector: Floats) -> Labelled:
        """Convert a (p,) array to a Series, if the sample has column labels."""
        if self.columns is None:
            return vector
        import pandas as pd

        return pd.Series(vector, index=self.columns, copy=False)

    def label_matrix(self, matrix: Floats) -> Labelled:
        """Convert a (p, p) array to a DataFrame, if the sample has column labels."""
        sample = self.convert_columns_to_index()
        return sample.label_rows(matrix, sample.columns)

    def label_rows(self, rows: Floats, index: "AxisLabels | None") -> Labelled:
        """Convert an (m, p) array to a DataFrame, if the sample has column labels."""
        if self.columns is None:
            return rows
        import pandas as pd

        return pd.DataFrame(rows, index=index, columns=self.columns, copy=False)


class Groups(NamedTuple):
    """One label per row, encoded as indices into the levels that occur."""

    codes: Integers  # (n,); -1 for a missing label
    levels: Sequence[Label]
    name: str = "groups"  # the argument's name, for error messages
    # None if the input had no row labels. The field hides `tuple.index`.
    index: "AxisLabels | None" = None  # type: ignore[assignment]
    factor_levels: tuple[Sequence[Label], ...] = ()  # per column, if there are several

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.codes)

    def take_rows(self, rows: Indexer) -> "Groups":
        """Return a subset of the rows, without the levels that no longer occur."""
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        if len(used_codes) and used_codes[0] < 0:  # missing labels keep the code -1
            used_codes = used_codes[1:]
            codes = codes - 1
        index = None if self.index is None else self.index[rows]
        levels = [self.levels[code] for code in used_codes.tolist()]
        return self._replace(codes=codes, levels=levels, index=index)


def describe_row(index: "AxisLabels | None", row: int) -> str:
    """Return text such as "row 7", with the row's label if `index` is not None."""
    if index is None:
        return f"row {int(row)}"
    label = index[row : row + 1].tolist()[0]  # tolist unwraps a NumPy scalar
    return f"row {label!r}"
