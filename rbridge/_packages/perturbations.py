"""Changes to a call's data that remove the trigger of a defect.

Each function returns `call` itself if it has no measurements to change.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from rbridge._calls import Call
from spatialnp_py._types import Floats

# The noise that breaks ties, in standard deviations of each column.
_JITTER_SCALE = 0.1


def break_ties(call: Call) -> Call:
    """Add noise to the measurements, so that no rows or values coincide."""
    rng = np.random.default_rng(0)

    def add_noise(X: Floats) -> Floats:
        return X + _JITTER_SCALE * _compute_scales(X) * rng.standard_normal(X.shape)

    return _transform_measurements(call, add_noise)


def rescale_data(call: Call) -> Call:
    """Give each column of the measurements a standard deviation of one."""
    return _transform_measurements(call, lambda X: X / _compute_scales(X))


def whiten_data(call: Call) -> Call:
    """Replace the complete rows of X with uncorrelated columns of unit variance."""
    X = pd.DataFrame(call.get("X")).dropna().to_numpy(float)
    orthonormal_columns, _ = np.linalg.qr(X - X.mean(axis=0))
    return call.replace_arguments(X=orthonormal_columns * np.sqrt(len(X)))


def append_column(call: Call) -> Call:
    """Append a column of noise to each table of measurements."""
    rng = np.random.default_rng(0)
    return _transform_measurements(
        call, lambda X: np.column_stack([X, rng.standard_normal(len(X))])
    )


def drop_unused_levels(call: Call) -> Call:
    """Remove the levels that no row has from each factor, a formula's included."""

    def drop_levels(value: object) -> object:
        if isinstance(value, pd.Categorical):
            return value.remove_unused_categories()
        if isinstance(value, pd.Series) and value.dtype == "category":
            return value.cat.remove_unused_categories()
        if isinstance(value, dict):
            return {key: drop_levels(item) for key, item in value.items()}
        return value

    arguments = {name: drop_levels(value) for name, value in call.arguments.items()}
    return call.replace_arguments(**arguments)


def _compute_scales(X: Floats) -> Floats:
    """Return each column's standard deviation, or 1 if it is constant."""
    deviations = np.nanstd(X, axis=0)
    return np.where(deviations > 0, deviations, 1.0)


def _transform_measurements(call: Call, transform: Callable[[Floats], Floats]) -> Call:
    """Apply `transform` to X, Y and x, or to the response variables of a formula."""

    def transform_table(table: object) -> object:
        values = transform(np.asarray(table, float))
        if isinstance(table, pd.DataFrame) and values.shape == table.shape:
            return pd.DataFrame(values, table.index, table.columns)
        return values

    first_argument = next(iter(call.arguments.values()))
    if isinstance(first_argument, str):
        response_names = re.findall(r"[\w.]+", first_argument.partition("~")[0])
        variables = dict(call.get("data", {}))
        for name in variables.keys() & response_names:
            variables[name] = transform_table(variables[name])
        return call.replace_arguments(data=variables)
    tables = {
        name: transform_table(call.get(name))
        for name in ("X", "Y", "x")
        if np.ndim(call.get(name)) > 0
    }
    return call.replace_arguments(**tables) if tables else call
