"""Numbers, named vectors and matrices as R prints them, 80 characters wide."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_LINE_WIDTH = 80


class Printout(str):
    """Text as R prints it. A console shows it without quotes."""

    __repr__ = str.__str__


def format_numbers(values: ArrayLike, digits: int = 7) -> list[str]:
    """Format like R's ``format``: in fixed notation unless scientific is shorter.

    All numbers share one notation, which shows each to `digits` significant digits.
    """
    numbers = np.asarray(values, dtype=float).ravel() + 0.0  # no negative zero
    finite = numbers[np.isfinite(numbers)]
    fixed_decimals = 0
    scientific_decimals = 0
    for number in finite:
        mantissa, exponent = f"{number:.{digits - 1}e}".split("e")
        mantissa_decimals = len(mantissa.partition(".")[2].rstrip("0"))
        scientific_decimals = max(scientific_decimals, mantissa_decimals)
        fixed_decimals = max(fixed_decimals, mantissa_decimals - int(exponent))

    def measure_width(spec: str) -> int:
        return max((len(format(number, spec)) for number in finite), default=0)

    spec = min(f".{fixed_decimals}f", f".{scientific_decimals}e", key=measure_width)
    cells = [format(number, spec) for number in numbers]
    return [cell.replace("inf", "Inf").replace("nan", "NaN") for cell in cells]


def format_number(value: ArrayLike, digits: int = 7) -> str:
    return format_numbers(value, digits)[0]


def format_pvalue(pvalue: float) -> str:
    """Return the text that follows "p-value" in R, such as ``= 0.03``."""
    if pvalue < np.finfo(float).eps:
        return "< 2.2e-16"
    return f"= {format_number(pvalue, 4)}"


def format_row_labels(row_count: int) -> list[str]:
    """Return R's default row labels ``[1,]``, ``[2,]``, ..., right-aligned."""
    width = len(f"[{row_count},]")
    return [f"[{i + 1},]".rjust(width) for i in range(row_count)]


def format_c(values: ArrayLike) -> str:
    """Format a vector as ``c(1,2)``, the form of the null value in R's tests."""
    return f"c({','.join(format_number(x, 15) for x in np.ravel(values))})"


def format_vector(
    values: ArrayLike, names: Sequence[str] | None = None, digits: int = 7
) -> str:
    """Return R's ``print`` of a vector."""
    cells = format_numbers(values, digits)
    width = max(map(len, [*cells, *(names or ())]))
    indent = 0 if names else len(f"[{len(cells)}]")
    cells_per_line = max((_LINE_WIDTH - indent) // (width + 1), 1)

    def format_line(texts: Sequence[str]) -> str:
        return " ".join(text.rjust(width) for text in texts)

    lines = []
    for start in range(0, len(cells), cells_per_line):
        chunk = slice(start, start + cells_per_line)
        if names:
            lines.append(f"{format_line(names[chunk])} ")
            lines.append(f"{format_line(cells[chunk])} ")
        else:
            index = f"[{start + 1}]".rjust(indent)
            lines.append(f"{index} {format_line(cells[chunk])}")
    return "\n".join(lines)


def format_matrix(
    values: ArrayLike,
    rows: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    digits: int = 7,
) -> str:
    """Return R's ``print`` of a matrix."""
    matrix = np.atleast_2d(values)
    n, p = matrix.shape
    labels = ["", *(rows or format_row_labels(n))]
    headers = columns or [f"[,{j + 1}]" for j in range(p)]
    table = [[headers[j], *format_numbers(matrix[:, j], digits)] for j in range(p)]
    return format_table(labels, table)


def format_table(labels: list[str], columns: list[list[str]]) -> str:
    """Print `columns` beside the row `labels`, wrapping at the line width."""
    label_width = max(map(len, labels))
    margin = [label.ljust(label_width) for label in labels]
    finished_lines: list[str] = []
    lines = margin
    for column in columns:
        width = max(map(len, column)) + 1
        if lines is not margin and len(lines[0]) + width >= _LINE_WIDTH:
            finished_lines += lines
            lines = margin
        lines = [
            line + cell.rjust(width) for line, cell in zip(lines, column, strict=True)
        ]
    return "\n".join(finished_lines + lines)
