"""SpatialNP's spatial median and Hodges-Lehmann estimate."""

from parity.cases import CONVERGED, R_STOPS, Case, build_cases, build_interface_cases
from parity.cases._data import FEW, ONE_COLUMN, REGULAR, WIDE

TIGHT = "eps = 1e-12, maxiter = 5000"
PYTHON_TIGHT = "tol=1e-12, max_iter=5000"

UNDERFLOWS = ["heavy_tails_45x10", "normal_60x20"]

CASES: list[Case] = [
    *build_interface_cases(
        UNDERFLOWS,
        "sign-converged",
        f"ae.spatial.median(X, {TIGHT})",
        rtol=CONVERGED,
        differs="R lets the shape shrink at each step until it underflows.",
        reference=f"V <- signs.shape(X, {TIGHT}); "
        'structure(attr(V, "location"), shape = V)',
    ),
    *build_cases(
        UNDERFLOWS,
        "sign-converged-main",
        r=f"ae.spatial.median(X, {TIGHT})",
        python=f"spatial_location(X, {PYTHON_TIGHT}).location",
        rtol=CONVERGED,
    ),
]

for score, name in {"sign": "ae.spatial.median", "signrank": "ae.hl.estimate"}.items():
    main = f'spatial_location(X, score="{score}"'
    CASES += [
        *build_interface_cases(
            FEW, score, f"{name}(X)", f"{main}).location", guide=True, **R_STOPS
        ),
        *build_interface_cases(
            [data for data in REGULAR if score != "sign" or data not in UNDERFLOWS],
            f"{score}-converged",
            f"{name}(X, {TIGHT})",
            f"{main}, {PYTHON_TIGHT}).location",
            rtol=CONVERGED,
        ),
        *build_interface_cases(
            REGULAR + WIDE,
            f"{score}-identity",
            f"{name}(X, shape = FALSE)",
            f'{main}, shape="identity").location',
            guide=True,
            **R_STOPS,
        ),
        *build_interface_cases(
            REGULAR,
            f"{score}-given-shape",
            f"{name}(X, shape = V)",
            f"{main}, shape=V).location",
            **R_STOPS,
        ),
        # R's preliminary fits keep its default eps.
        *build_interface_cases(
            FEW, f"{score}-steps", f"{name}(X, steps = 2)", **R_STOPS
        ),
        *build_interface_cases(
            FEW, f"{score}-init", f"{name}(X, init = mu, steps = 2)", **R_STOPS
        ),
        *build_interface_cases(
            REGULAR, f"{score}-identity-steps", f"{name}(X, shape = FALSE, steps = 2)"
        ),
        *build_interface_cases(
            FEW, f"{score}-shape-steps", f"{name}(X, shape = V, steps = 3)"
        ),
        *build_cases(
            FEW,
            f"{score}-init-function",
            r=f"{name}(X, init = colMeans, {TIGHT})",
            python=f"compat.{name.replace('.', '_')}(X, init=lambda X: X.mean(0), "
            "eps=1e-12, maxiter=5000)",
            rtol=CONVERGED,
        ),
        *build_interface_cases(
            ["incomplete_30x3"],
            f"{score}-omit",
            f"{name}(X, {TIGHT}, na.action = na.omit)",
            f'{main}, {PYTHON_TIGHT}, nan_policy="omit").location',
            rtol=CONVERGED,
        ),
        *build_interface_cases(
            FEW,
            f"{score}-dispatch",
            f'spatial.location(X, score = "{score}")',
            f"{main}).location",
            guide=score == "sign",
            **R_STOPS,
        ),
        *build_interface_cases(
            FEW,
            f"{score}-dispatch-converged",
            f'spatial.location(X, "{score}", init = mu, {TIGHT})',
            rtol=CONVERGED,
        ),
        *build_interface_cases(
            FEW,
            f"{score}-dispatch-steps",
            f'spatial.location(X, "{score}", shape = V, steps = 1)',
        ),
    ]

CASES += [
    *build_interface_cases(
        REGULAR + WIDE,
        "signrank-identity-converged",
        f"ae.hl.estimate(X, shape = FALSE, {TIGHT})",
        f'spatial_location(X, score="signrank", shape="identity", {PYTHON_TIGHT})'
        ".location",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        ONE_COLUMN,
        "signrank-one-column",
        "ae.hl.estimate(X)",
        'spatial_location(X, score="signrank").location',
    ),
]
