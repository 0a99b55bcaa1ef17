"""A cross-section of SpatialNP and MNM on two fixed samples, with unequal groups."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parity.cases import (
    CONVERGED,
    EXACT,
    R_STOPS,
    Case,
    build_cases,
    build_interface_cases,
)
from parity.cases._data import Inputs


def _load_inputs(name: str) -> Inputs:
    path = Path(__file__).with_name("reference_inputs.json")
    inputs = json.loads(path.read_text(encoding="utf-8"))[name]
    arrays = {key: np.array(value) for key, value in inputs.items()}
    return {**arrays, "g": pd.Categorical(inputs["g"])}


DATA = {name: partial(_load_inputs, name) for name in ("normal_30x2", "t3_40x4")}
TIGHT = "eps = 1e-11, maxiter = 5000"
TIGHTER = "eps = 1e-12, maxiter = 5000"
DEFAULT_TOL: dict[str, Any] = {
    "rtol": 1e-6,
    "reason": "Python stops at its default tolerance.",
}
MNM: dict[str, Any] = {"packages": ("MNM",), **R_STOPS}
CASES: list[Case] = []


def _add_compat_cases(*calls: str, **fields: Any) -> None:
    for r in calls:
        CASES.extend(build_interface_cases(DATA, r, r, **fields))


def _add_main_cases(r: str, python: str, **fields: Any) -> None:
    CASES.extend(build_cases(DATA, python, r=r, python=python, **fields))


_add_compat_cases(
    "to.shape(V)",
    "to.shape(V, trace = 3)",
    "to.shape(V, first = 2)",
    "to.shape(V, determ = 5)",
    "SCov(X, location = mu)",
    "SSCov(X)",
    "RCov(X)",
    "SRCov(X, location = mu)",
    "spatial.signs(X, center = mu, shape = V)",
    "spatial.signs(X, center = FALSE, shape = FALSE)",
    "spatial.rank(X, shape = FALSE)",
    "spatial.rank(X, shape = V)",
    "spatial.signrank(X, center = FALSE, shape = V)",
    "spatial.symmsign(X, shape = V)",
    "sr.sphere.test(X)",
    "sr.sphere.test(X, shape = V)",
)
_add_compat_cases(
    'sr.sphere.test(X, score = "symmsign")',
    'sr.sphere.test(X, score = "symmsign", shape = V)',
    f"ae.hl.estimate(X, {TIGHTER})",
    f'spatial.location(X, score = "signrank", {TIGHTER})',
    rtol=CONVERGED,
)
for stopping, rtol in [("steps = 3", EXACT), (TIGHT, CONVERGED)]:
    _add_compat_cases(
        f"signs.shape(X, {stopping})",
        f"signs.shape(X, fixed.loc = TRUE, location = mu, {stopping})",
        f"signrank.shape(X, {stopping})",
        f"signrank.shape(X, fixed.loc = TRUE, location = mu, {stopping})",
        f"symmsign.shape(X, {stopping})",
        f"rank.shape(X, init = V, {stopping})",
        f'spatial.shape(X, score = "rank", {stopping})',
        f"symmsign.shape.inc(X, m = 7, permute = FALSE, {stopping})",
        f"mvhuberM(X, qg = 0.8, {stopping})",
        f"symmhuber(X, {stopping})",
        f"symmhuber.inc(X, qg = 0.7, m = 5, permute = FALSE, {stopping})",
        f"symm.mvtmle(X, nu = 3, {stopping})",
        f"symm.mvtmle.inc(X, permute = FALSE, {stopping})",
        rtol=rtol,
    )
_add_compat_cases(
    "SCov(X)",
    "SRCov(X)",
    "ae.spatial.median(X)",
    "ae.spatial.median(X, shape = FALSE)",
    "ae.hl.estimate(X, shape = V)",
    "spatial.location(X)",
    "spatial.shape(X)",
    "spatial.signs(X)",
    "spatial.signs(X, shape = FALSE)",
    "spatial.rank(X)",
    "sr.loc.test(X, nullvalue = mu)",
    'sr.loc.test(X, score = "rank", nullvalue = mu)',
    "sr.loc.test(X, g = g)",
    'sr.loc.test(X, g = g, score = "rank")',
    "sr.indep.test(X, Y)",
    'sr.indep.test(X, Y, score = "symmsign")',
    'sr.indep.test(X, Y, score = "rank")',
    **R_STOPS,
)

_add_main_cases(
    "sr.sphere.test(X)", 'sphericity_test(X, score="sign", center="origin")'
)
_add_main_cases(
    "sr.sphere.test(sweep(X, 2, mu), shape = V)",
    'sphericity_test(X, score="sign", center=mu, null_shape=V)',
)
_add_main_cases(
    'mv.shape.test(X, score = "sign")$statistic',
    'sphericity_test(X, score="sign").statistic',
    **MNM,
)
_add_main_cases(
    "sr.loc.test(X, nullvalue = mu)",
    'location_test(X, null_value=mu, method="asymptotic")',
    **R_STOPS,
)
_add_main_cases(
    f"c(ae.hl.estimate(X, {TIGHTER}))",
    'spatial_location(X, score="signrank").location',
    function="ae.hl.estimate",
    **DEFAULT_TOL,
)
for score in ("sign", "symmsign", "rank", "signrank"):
    _add_main_cases(
        f'spatial.shape(X, score = "{score}", {TIGHT})',
        f'spatial_shape(X, score="{score}").scatter',
        **DEFAULT_TOL,
    )
for score in ("sign", "rank"):
    groups = f'location_test(X, groups=g, score="{score}", method="asymptotic"'
    _add_main_cases(
        f'sr.loc.test(X, g = g, score = "{score}")', f"{groups})", **R_STOPS
    )
    _add_main_cases(
        f'sr.indep.test(X, Y, score = "{score}")',
        f'independence_test(X, Y, score="{score}", method="asymptotic")',
        **R_STOPS,
    )
    _add_main_cases(
        f'mv.Csample.test(X, g, score = "{score}", stand = "outer")',
        f'{groups}, standardize="outer")',
        **MNM,
    )
    _add_main_cases(
        f'mv.1sample.test(X, mu = mu, score = "{score}", stand = "outer")',
        f'location_test(X, null_value=mu, score="{score}", standardize="outer", '
        'method="asymptotic")',
        **MNM,
    )
