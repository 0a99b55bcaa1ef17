"""Generated benchmark data: correlated multivariate t with 5 degrees of freedom."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy import stats

from parity.cases._data import Inputs
from parity.cases._runner import build_public_namespace
from spatialnp_py import SpatialRegression
from spatialnp_py._types import Floats


class Setting(NamedTuple):
    name: str
    n: int
    p: int
    group_count: int = 4


_NOMINAL_SHAPES = {
    "small": (100, 3),
    "large": (2000, 10),
    "tied": (1000, 4),
    "ill-conditioned": (1000, 10),
    "many columns": (500, 100),
}


class RunOptions(NamedTuple):
    """The options of all sections. A `scale` below 1 shrinks the large inputs."""

    seed: int
    scale: float = 1.0
    call_filter: str = ""  # time only the calls that contain this text

    def scale_row_count(self, n: int, minimum: int = 100) -> int:
        return min(n, max(int(n * self.scale), minimum))

    def build_setting(self, name: str) -> Setting:
        """Vary the row count with the seed, so that code cannot be tuned to it."""
        n, p = _NOMINAL_SHAPES[name]
        jitter = np.random.default_rng([self.seed, n, p]).uniform(0.95, 1.05)
        row_count = self.scale_row_count(n, minimum=2 * p + 60) * jitter
        return Setting(name, 4 * round(row_count / 4), p)  # blocks have 4 rows

    def draw_inputs(self, setting: Setting) -> Inputs:
        return _draw_inputs(np.random.default_rng([self.seed, setting.n]), setting)


def build_namespace(inputs: Inputs) -> Inputs:
    """Return the globals of a timed expression."""
    method = stats.PermutationMethod(1000)
    return {
        **build_public_namespace(),
        "thousand_permutations": method,
        "fit_formula": _fit_formula,
        **inputs,
    }


def _fit_formula(X: Floats, groups: npt.ArrayLike) -> SpatialRegression:
    """Regress the first three columns of `X` on a factor."""
    data = pd.DataFrame(X[:, :3], columns=["a", "b", "c"]).assign(g=np.asarray(groups))
    return SpatialRegression.from_formula("a + b + c ~ factor(g)", data)


def draw_student_t(rng: np.random.Generator, n: int, p: int) -> Floats:
    """Draw (n, p) rows from the spherical t distribution with 5 degrees of freedom."""
    rows = rng.standard_normal((n, p))
    rows /= np.sqrt(rng.chisquare(5, (n, 1)) / 5)
    return rows


def remove_cells(rng: np.random.Generator, X: Floats) -> Floats:
    """Return a copy of `X` with a tenth of the cells NaN, none in the first column."""
    is_missing = rng.random(X.shape) < 0.1
    is_missing[:, 0] = False
    return np.where(is_missing, np.nan, X)


def _draw_inputs(rng: np.random.Generator, setting: Setting) -> Inputs:
    """Draw the parity cases' variables, under every null hypothesis but sphericity."""
    name, n, p, group_count = setting
    scales = np.geomspace(1, 1e4 if name == "ill-conditioned" else 3, p)
    mixing = scales[:, None] * np.linalg.qr(rng.standard_normal((p, p))).Q
    X = draw_student_t(rng, n, p) @ mixing
    Y = draw_student_t(rng, n // 2, p) @ mixing
    Z = draw_student_t(rng, n, p) @ mixing
    if name == "tied":
        X, Y, Z = (np.clip(np.round(table / 2), -2, 2) for table in (X, Y, Z))
    labels = list("abcd") + [f"e{index}" for index in range(4, group_count)]
    return {
        "X": X,
        "Xm": remove_cells(rng, X),
        "w": rng.integers(1, 5, n),  # frequency weights
        "Y": Y,
        "Z": Z,
        "D": rng.standard_normal((n, 2)),  # predictors
        "g": pd.Categorical(np.resize(labels, n)),
        "g2": pd.Categorical(np.resize(list("uv"), n)),
        "block": pd.Categorical(np.arange(n) // 4),
        "arm": pd.Categorical(np.arange(n) // 4 % 2),  # constant within a block
        "mu": np.zeros(p),
        "V": mixing.T @ mixing,
        "shares": scales[::-1] / scales.sum(),
    }


def convert_to_frames(inputs: Inputs) -> Inputs:
    frames = {
        name: pd.DataFrame(inputs[name]).add_prefix("z" if name == "Z" else "x")
        for name in "XYZDV"
    }
    return inputs | frames
