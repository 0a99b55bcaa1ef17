"""Identify the columns for which a shape has no solution. These are heuristics."""

import numpy as np

from .._errors import NoSolutionError
from .._input.sample import Sample
from .._numerics.rows import compute_row_norms, normalize_rows
from .._numerics.tyler import compute_sphericity_residual, compute_tyler_step
from .._tolerances import EM_COLLAPSED_PIVOT_RTOL, UNDERFLOW_GUARD
from .._types import Floats, Integers
from .columns import get_row_weights, scale_by_root_weights, standardize_columns

_MAX_STEP_COUNT = 60
_MIN_LOG_GROWTH = 0.05  # a precision that grows less over half of the steps converges
_RELAXATION = 0.99  # below 1, so that a step exists for exactly collinear columns
_MAX_LISTED_COLUMNS = 8


def add_diagnosis(
    error: NoSolutionError, sample: Sample, center: Floats | None = None
) -> NoSolutionError:
    """Return `error`, with a sentence that names the columns responsible."""
    if sample.values.ndim > 2:
        return error
    diagnosis = describe_concentration(sample, center)
    diagnosed = NoSolutionError(f"{error} {diagnosis}".rstrip())
    diagnosed.diagnosis = diagnosis
    return diagnosed


def describe_concentration(sample: Sample, center: Floats | None = None) -> str:
    """Return a sentence on the subspace that holds too many rows, or else ""."""
    complete = sample.take_rows(np.flatnonzero(~np.isnan(sample.values).any(axis=1)))
    if complete.n <= sample.p < sample.n:
        return (
            f"Only {complete.n} of the {sample.n} rows of {sample.name} are complete."
        )
    columns = standardize_columns(complete, center)
    indices = _find_collapsing_columns(columns.sample, center is None)
    if not len(indices):
        return describe_tied_columns(sample)
    if columns.compute_tied_fractions()[indices].min() > 0.5:
        return describe_tied_columns(complete, indices)
    return f"Most rows satisfy a linear relation in {format_columns(sample, indices)}."


def describe_tied_columns(sample: Sample, indices: Integers | None = None) -> str:
    """Return a sentence on the columns in which most, but not all, values are equal.

    It is "" if there is none. `indices` limits the columns that are considered.
    """
    fractions = standardize_columns(sample).compute_tied_fractions()
    tied_indices = np.flatnonzero((fractions > 0.5) & (fractions < 1))
    if indices is not None:
        tied_indices = np.intersect1d(tied_indices, indices)
    if not len(tied_indices):
        return ""
    percentage = int((100 * fractions[tied_indices].min()).round(6))
    columns = format_columns(sample, tied_indices)
    return f"At least {percentage}% of the values are equal in {columns}."


def format_columns(sample: Sample, indices: Integers) -> str:
    """Return text such as "columns 'a', 'b' of X", which lists at most eight."""
    if len(indices) == 1:
        return sample.describe_column(indices[0])
    labels = indices if sample.columns is None else sample.columns[indices]
    text = ", ".join(map(repr, labels.tolist()[:_MAX_LISTED_COLUMNS]))
    if len(indices) > _MAX_LISTED_COLUMNS:
        text += f" and {len(indices) - _MAX_LISTED_COLUMNS} more"
    return f"columns {text} of {sample.name}"


def _find_collapsing_columns(sample: Sample, fit_location: bool) -> Integers:
    """Take Tyler's steps on z-scores; return the columns whose precision keeps growing.

    As a shape collapses onto a subspace, the diagonal of its inverse diverges for the
    columns that occur in the equations of that subspace.
    """
    weights = get_row_weights(sample)
    rows = sample.values
    whitening = np.eye(sample.p)
    log_precisions = [np.zeros(sample.p)]
    for _ in range(_MAX_STEP_COUNT):
        signs = normalize_rows(rows)
        residual = compute_sphericity_residual(scale_by_root_weights(signs, weights))
        step = compute_tyler_step(residual, _RELAXATION)
        if step is None:  # only if the rows overflowed
            break
        if fit_location:
            norms = compute_row_norms(rows)
            is_off_center = norms > UNDERFLOW_GUARD
            inverse_norms = np.divide(
                1, norms, np.zeros(len(rows)), where=is_off_center
            )
            rows = rows - weights @ signs / (weights @ inverse_norms)
        inverse_step = np.linalg.inv(step.T)
        rows = rows @ inverse_step
        whitening = whitening @ inverse_step
        singular_values = np.linalg.svd(whitening, compute_uv=False)
        log_precisions.append(
            np.log(compute_row_norms(whitening) / singular_values[-1])
        )
        if singular_values[-1] < EM_COLLAPSED_PIVOT_RTOL * singular_values[0]:
            break
    growth = log_precisions[-1] - log_precisions[len(log_precisions) // 2]
    return np.flatnonzero(growth > max(growth.max() / 2, _MIN_LOG_GROWTH))
