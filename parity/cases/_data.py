"""The data sets. Only `record` builds them; `check` reads the recorded copies.

A data set is a function returning named inputs: numbers, text, arrays,
Categoricals or DataFrames. Those made by `split_table` hold

- ``X``: the sample, n by p;
- ``Y``: a second sample of the same p variables;
- ``Z``: two other variables, for the rows of X;
- ``g``, ``g2``: three and two groups, for the rows of X;
- ``mu``, ``V``: a plausible location and scatter matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import rbridge

Inputs = dict[str, Any]


def split_table(table: ArrayLike, n: int) -> Inputs:
    """Split a table into the standard inputs; its last two columns become Z."""
    table = np.asarray(table, dtype=float)
    X = table[:n, :-2]
    spread = X.std(axis=0)
    lags = np.abs(np.subtract.outer(*[np.arange(X.shape[1])] * 2))
    return {
        "X": X,
        "Y": table[n:, :-2],
        "Z": table[:n, -2:],
        "g": pd.Categorical(np.resize(["a", "b", "c", "b"], n)),
        "g2": pd.Categorical(np.resize(["u", "v", "v"], n)),
        "mu": (np.median(X, axis=0) + spread / 7).round(4),
        "V": (np.outer(spread, spread) * 0.3**lags).round(4),
    }


def simulate_inputs(
    n: int, p: int, *, df: float | None = None, skew: bool = False
) -> Inputs:
    """Correlated normal data, or multivariate t with `df` degrees of freedom."""
    rng = np.random.default_rng([n, p])
    size = (n + 2 * n // 3, p + 2)
    table = rng.exponential(size=size) - 0.7 if skew else rng.standard_normal(size)
    mixing = np.eye(p + 2) + rng.uniform(-1, 1, (p + 2, p + 2)) / (p + 2) ** 0.5 / 2
    table = table @ mixing
    if df:
        table /= np.sqrt(rng.chisquare(df, (len(table), 1)) / df)
    return split_table((table + 0.1).round(6), n)


def load_r_inputs(expression: str, n: int) -> Inputs:
    return split_table(rbridge.evaluate(expression), n)


def _load_wine_inputs() -> Inputs:
    from sklearn.datasets import load_wine

    return split_table(load_wine().data[::3][:, [0, 1, 2, 5, 6, 9, 11]], 40)


def _simulate_duplicate_rows() -> Inputs:
    inputs = simulate_inputs(30, 3, df=3)
    for name in ("X", "Z"):
        inputs[name][[5, 9]] = inputs[name][[0, 1]]
    return inputs


def _load_savings_frame() -> Inputs:
    table = rbridge.evaluate("LifeCycleSavings")
    return {"X": table, "blocks": pd.Categorical(["a", "b", "b", "a", "a"])}


def _simulate_incomplete() -> Inputs:
    inputs = simulate_inputs(30, 3, df=5)
    inputs["X"][[2, 11], [0, 2]] = np.nan
    return inputs


DATA: dict[str, Callable[[], Inputs]] = {
    "normal_24x2": partial(simulate_inputs, 24, 2),
    "heavy_tails_60x3": partial(simulate_inputs, 60, 3, df=3),
    "cauchy_30x4": partial(simulate_inputs, 30, 4, df=1),
    "skewed_36x5": partial(simulate_inputs, 36, 5, skew=True),
    "heavy_tails_45x10": partial(simulate_inputs, 45, 10, df=3),
    "normal_60x20": partial(simulate_inputs, 60, 20),
    "heavy_tails_14x3": partial(simulate_inputs, 14, 3, df=3),
    "one_column_21": partial(simulate_inputs, 21, 1, df=3),
    "one_column_30": partial(simulate_inputs, 30, 1),
    "wide_8x20": partial(simulate_inputs, 8, 20, df=3),
    "duplicate_rows_30x3": _simulate_duplicate_rows,
    "incomplete_30x3": _simulate_incomplete,
    "swiss": partial(load_r_inputs, "swiss[c(1, 3, 4, 6, 2, 5)]", 32),
    "judges": partial(load_r_inputs, "USJudgeRatings[c(1, 2, 4, 11, 3, 5)]", 28),
    "wine": _load_wine_inputs,
    "savings_frame": _load_savings_frame,
    "iris": partial(load_r_inputs, "iris[1:4]", 150),
}

SIMULATED = [
    *("normal_24x2", "heavy_tails_60x3", "cauchy_30x4", "skewed_36x5"),
    *("heavy_tails_45x10", "normal_60x20"),
]
REAL = ["swiss", "judges", "wine"]
# Untied data with n > p >= 2, on which SpatialNP is correct.
REGULAR = SIMULATED + REAL
FEW = ["normal_24x2", "heavy_tails_60x3", "wine"]
ONE_COLUMN = ["one_column_21", "one_column_30"]
WIDE = ["wide_8x20"]
