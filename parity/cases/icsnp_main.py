"""ICSNP and ICS as second oracles of the main interface."""

from typing import Any

from parity.cases import CONVERGED, Case, build_cases
from parity.cases._data import REGULAR, WIDE

TIGHT = "eps = 1e-12, maxiter = 5000"
PYTHON_TIGHT = "tol=1e-12, max_iter=5000"
ICSNP: dict[str, Any] = {"packages": ("ICSNP",), "rtol": CONVERGED, "guide": True}
CLASSICAL: dict[str, Any] = {"packages": ("ICSNP",), "guide": True}

CASES: list[Case] = [
    *build_cases(
        REGULAR,
        "tyler",
        r=f"tyler.shape(X, location = mu, {TIGHT})",
        python=f"spatial_shape(X, center=mu, {PYTHON_TIGHT}).scatter",
        **ICSNP,
    ),
    *build_cases(
        REGULAR,
        "duembgen",
        r=f"duembgen.shape(X, {TIGHT})",
        python=f'spatial_shape(X, score="symmsign", {PYTHON_TIGHT}).scatter',
        **ICSNP,
    ),
    *build_cases(
        REGULAR,
        "hettmansperger-randles-centre",
        r="HR.Mest(X, maxiter = 5000, eps.scale = 1e-11, eps.center = 1e-11)$center",
        python=f"spatial_location(X, {PYTHON_TIGHT}).location",
        **ICSNP,
    ),
    *build_cases(
        REGULAR,
        "hettmansperger-randles-shape",
        r="HR.Mest(X, maxiter = 5000, eps.scale = 1e-11, eps.center = 1e-11)$scatter",
        python=f"spatial_shape(X, {PYTHON_TIGHT}).scatter",
        **ICSNP,
    ),
    *build_cases(
        REGULAR + WIDE,
        "spatial-median",
        r=f"spatial.median(X, {TIGHT})",
        python=f'spatial_location(X, shape="identity", {PYTHON_TIGHT}).location',
        **ICSNP,
    ),
    *build_cases(
        REGULAR,
        "symmetrised-huber",
        r="symm.huber(X, eps = 1e-11, maxiter = 5000)",
        python=f"huber_scatter(X, symmetrized=True, {PYTHON_TIGHT}).scatter",
        **ICSNP,
    ),
    *build_cases(
        REGULAR[:3],
        "signs",
        r="spatial.sign(X, center = mu, shape = FALSE)",
        python='spatial_signs(X, center=mu, shape="identity")',
        **CLASSICAL,
    ),
    *build_cases(
        REGULAR,
        "hotelling-one-sample",
        r="HotellingsT2(X, mu = mu)$p.value",
        python='location_test(X, null_value=mu, score="identity").pvalue',
        **CLASSICAL,
    ),
    *build_cases(
        REGULAR,
        "hotelling-two-samples",
        r="HotellingsT2(X, Y)$p.value",
        python='location_test(X, Y, score="identity").pvalue',
        **CLASSICAL,
    ),
    *build_cases(
        REGULAR,
        "t-scatter",
        r='tM(X, df = 3, alg = "alg1", eps = 1e-11, maxiter = 5000)$V',
        python=f"t_scatter(X, df=3, {PYTHON_TIGHT}).scatter",
        packages=("ICS",),
        rtol=CONVERGED,
        guide=True,
    ),
]
