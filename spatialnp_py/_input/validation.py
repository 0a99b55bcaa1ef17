"""Validation of vector and matrix arguments against the columns of a sample."""

import numpy as np

from .._tolerances import SYMMETRY_RTOL
from .._types import Floats
from .alignment import find_label_order
from .options import validate_choice
from .sample import Sample
from .tables import read_numeric_table

# Represents the Cholesky factor of the identity matrix in any dimension.
IDENTITY_FACTOR = np.ones((1, 1))


def _read_finite_table(value: object, name: str) -> Sample:
    table = read_numeric_table(value, name)
    if not np.isfinite(table.values).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    return table


def validate_vector(
    value: object, sample: Sample, name: str, *, allow_scalar: bool = False
) -> Floats:
    """Return `value` as a new (p,) array, in the column order of `sample`.

    A scalar is broadcast if `allow_scalar` is True or if p is 1.
    """
    if allow_scalar and type(value) in (int, float) and value == 0:  # the usual default
        return np.zeros(sample.p)
    if isinstance(value, dict):
        import pandas as pd

        value = pd.Series(value)
    if isinstance(value, int | float | np.number) or getattr(value, "ndim", 1) == 0:
        if isinstance(value, bool | np.bool_) or not (allow_scalar or sample.p == 1):
            raise ValueError(
                f"{name} must be a vector of length {sample.p}, not {value!r}."
            )
        scalar = _read_finite_table(np.asanyarray(value).reshape(1), name).values[0, 0]
        return np.full(sample.p, scalar)
    table = _read_finite_table(value, name)
    if table.values.size != sample.p or 1 not in table.values.shape:
        raise ValueError(
            f"{name} has length {table.values.size}, but {sample.name} has "
            f"{sample.p} columns."
        )
    labels = table.index if table.p == 1 else table.columns
    order = sample.find_column_order(labels, name)
    vector = table.values.flatten()
    if order is None:
        return vector
    return vector[order]


def validate_center(
    center: object, sample: Sample, name: str = "center"
) -> Floats | None:
    """Return a fixed centre of shape (p,), or None if it is to be estimated."""
    if isinstance(center, str) or center is None:
        choice = validate_choice(name, center, ("estimate", "origin"), "a vector")
        return None if choice == "estimate" else np.zeros(sample.p)
    if isinstance(center, bool | np.bool_):
        raise _build_r_boolean_error(name, bool(center), "origin")
    return validate_vector(center, sample, name)


def _build_r_boolean_error(name: str, value: bool, false_choice: str) -> ValueError:
    """Return the error for R's True or False, which are string options here."""
    choice = "estimate" if value else false_choice
    return ValueError(f"{name}={value} is R's spelling. Here it is {name}={choice!r}.")


def _align_rows_with_columns(table: Sample) -> Floats:
    """Return the rows in the order of the columns, if both have the same labels."""
    index = table.index
    columns = table.columns
    if index is None or columns is None or set(index) != set(columns):
        return table.values
    order = find_label_order(index, columns, "row", table.name, "its transpose")
    return table.values if order is None else table.values[order]


def validate_symmetric_matrix(matrix: object, sample: Sample, name: str) -> Floats:
    """Return `matrix` as a symmetric (p, p) array, in the column order of `sample`."""
    if np.isscalar(matrix):
        matrix = np.atleast_1d(matrix)
    table = _read_finite_table(matrix, name)
    values = table.values
    if values.shape != (sample.p, sample.p):
        raise ValueError(
            f"{name} has shape {values.shape}, but {sample.name} has {sample.p} "
            f"columns, so it must be {sample.p} x {sample.p}."
        )
    if not sample.by_position:
        values = _align_rows_with_columns(table)
    scales = np.sqrt(np.abs(values.diagonal()))
    if (np.abs(values - values.T) > SYMMETRY_RTOL * scales * scales[:, None]).any():
        raise ValueError(f"{name} must be symmetric.")
    order = sample.find_column_order(table.columns, name)
    if order is None:
        return values
    return values[np.ix_(order, order)]


def read_cholesky_factor(matrix: object, sample: Sample, name: str) -> Floats:
    """Validate a positive-definite `matrix`, and return its lower Cholesky factor."""
    values = validate_symmetric_matrix(matrix, sample, name)
    try:
        return np.asarray(np.linalg.cholesky(values))
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite.") from None


def read_shape_factor(
    shape: object, sample: Sample, name: str = "shape"
) -> Floats | None:
    """Return the Cholesky factor of a fixed shape, or None if it is to be estimated."""
    if isinstance(shape, str) or shape is None:
        choice = validate_choice(name, shape, ("estimate", "identity"), "a matrix")
        return None if choice == "estimate" else IDENTITY_FACTOR
    if isinstance(shape, bool | np.bool_):
        raise _build_r_boolean_error(name, bool(shape), "identity")
    return read_cholesky_factor(shape, sample, name)
