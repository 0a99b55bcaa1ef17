"""Base classes of results: text and HTML reports, and arrays with attributes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._types import AnyArray, Floats, Labelled, ReportSections

if TYPE_CHECKING:
    import pandas as pd

_MAX_TABLE_SIZE = 20  # rows or columns displayed
_MAX_VECTOR_LENGTH = 6  # entries displayed


class Report:
    """A result that prints as a report. Subclasses implement `_build_sections`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the public fields by name."""
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a DataFrame with one row, for `pandas.concat`."""
        import pandas as pd

        return pd.DataFrame([self.to_dict()])

    def _build_sections(self) -> ReportSections:
        """Return the title, and the entries by name: text, arrays or tables."""
        raise NotImplementedError

    def __str__(self) -> str:
        title, entries = self._build_sections()
        lines = [title]
        for name, entry in entries.items():
            text = _format_entry_as_text(entry)
            separator = "\n" if "\n" in text else " "
            lines.append(f"{name}:{separator}{text}")
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        import html

        title, entries = self._build_sections()
        rows = "".join(
            f'<tr><th style="text-align:left">{html.escape(name)}</th>'
            f'<td style="text-align:left">{_format_entry_as_html(entry)}</td></tr>'
            for name, entry in entries.items()
        )
        return f"<table><caption>{html.escape(title)}</caption>{rows}</table>"


def _format_entry_as_text(entry: Labelled) -> str:
    if not hasattr(entry, "to_string"):
        return str(entry)
    if entry.ndim == 1:
        return str(entry.to_string(max_rows=_MAX_TABLE_SIZE))
    return str(entry.to_string(max_rows=_MAX_TABLE_SIZE, max_cols=_MAX_TABLE_SIZE))


def _format_entry_as_html(entry: Labelled) -> str:
    import html

    if isinstance(entry, str):
        return html.escape(entry)
    import pandas as pd

    table = pd.DataFrame(entry, copy=False)
    if entry.ndim == 1:
        table = table.T
    return table.to_html(
        index=entry.ndim > 1,
        max_rows=_MAX_TABLE_SIZE,
        max_cols=_MAX_TABLE_SIZE,
        border=0,
    )


def format_vector(vector: ArrayLike) -> str:
    """Format a vector on one line, with an ellipsis after the sixth entry."""
    values = np.asarray(vector)
    entries = [f"{value:.4g}" for value in values[:_MAX_VECTOR_LENGTH].tolist()]
    if len(values) > _MAX_VECTOR_LENGTH:
        entries.append("...")
    return f"({', '.join(entries)})"


class AnnotatedArray(np.ndarray[Any, np.dtype[np.float64]]):
    """An array with a dict of `attributes`.

    Views, copies and pickles keep the attributes. Arithmetic returns plain arrays.
    """

    attributes: dict[str, Any]

    @classmethod
    def from_array(cls, values: Floats, **attributes: object) -> Self:
        """Return a view of `values` that has `attributes`."""
        array = values.view(cls)
        array.attributes = attributes
        return array

    def __array_finalize__(self, source: object) -> None:
        self.attributes = getattr(source, "attributes", {})

    def __array_wrap__(
        self, array: AnyArray, context: object = None, return_scalar: bool = False, /
    ) -> Any:
        if return_scalar:
            return array[()]
        return array.view(np.ndarray)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _restore_array, (type(self), np.asarray(self), self.attributes)


def _restore_array(
    array_type: type[AnnotatedArray], values: Floats, attributes: dict[str, object]
) -> AnnotatedArray:
    """Rebuild a pickled `AnnotatedArray`."""
    return array_type.from_array(values, **attributes)
