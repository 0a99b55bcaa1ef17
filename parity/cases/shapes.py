"""SpatialNP's shape matrices."""

from parity.cases import CONVERGED, R_STOPS, Case, build_cases, build_interface_cases
from parity.cases._data import FEW, ONE_COLUMN, REGULAR

TIGHT = "eps = 1e-12, maxiter = 5000"
PYTHON_TIGHT = "tol=1e-12, max_iter=5000"
SCORES = {
    "sign": "signs.shape",
    "signrank": "signrank.shape",
    "symmsign": "symmsign.shape",
    "rank": "rank.shape",
}

CASES: list[Case] = []

for score, name in SCORES.items():
    main = f'spatial_shape(X, score="{score}"'
    CASES += [
        *build_interface_cases(
            FEW, score, f"{name}(X)", f"{main}).scatter", guide=True, **R_STOPS
        ),
        *build_interface_cases(
            REGULAR,
            f"{score}-converged",
            f"{name}(X, {TIGHT})",
            f"{main}, {PYTHON_TIGHT}).scatter",
            rtol=CONVERGED,
        ),
        *build_interface_cases(FEW, f"{score}-one-step", f"{name}(X, steps = 1)"),
        *build_interface_cases(
            REGULAR,
            f"{score}-steps",
            f"{name}(X, steps = 3)",
            f"{main}, steps=3).scatter",
        ),
        *build_interface_cases(FEW, f"{score}-init", f"{name}(X, init = V, steps = 2)"),
        *build_interface_cases(
            ["incomplete_30x3"],
            f"{score}-omit",
            f"{name}(X, steps = 2, na.action = na.omit)",
            f'{main}, steps=2, nan_policy="omit").scatter',
        ),
        *build_interface_cases(
            ["savings_frame"], f"{score}-frame", f"{name}(X, steps = 2)"
        ),
        *build_interface_cases(
            FEW,
            f"{score}-dispatch",
            f'spatial.shape(X, score = "{score}")',
            f"{main}).scatter",
            guide=score == "rank",
            **R_STOPS,
        ),
        *build_interface_cases(
            FEW,
            f"{score}-dispatch-steps",
            f'spatial.shape(X, "{score}", TRUE, location = mu, init = V, steps = 2)',
        ),
        *build_interface_cases(
            FEW,
            f"{score}-dispatch-converged",
            f'spatial.shape(X, score = "{score}", {TIGHT})',
            rtol=CONVERGED,
        ),
    ]

for score in ("sign", "signrank"):
    name = SCORES[score]
    CASES += [
        *build_interface_cases(
            REGULAR,
            f"{score}-fixed",
            f"{name}(X, fixed.loc = TRUE, location = mu, {TIGHT})",
            f'spatial_shape(X, score="{score}", center=mu, {PYTHON_TIGHT}).scatter',
            rtol=CONVERGED,
        ),
        *build_interface_cases(
            FEW, f"{score}-fixed-at-mean", f"{name}(X, fixed.loc = TRUE, steps = 4)"
        ),
        *build_interface_cases(
            FEW, f"{score}-start", f"{name}(X, location = mu, steps = 2)"
        ),
        *build_cases(
            FEW,
            f"{score}-functions",
            r=f"{name}(X, location = colMeans, init = cor, steps = 2)",
            python=f"compat.{name.replace('.', '_')}(X, location=lambda X: X.mean(0), "
            "init=lambda X: np.corrcoef(X.T), steps=2)",
        ),
    ]

CASES += [
    *build_interface_cases(ONE_COLUMN, "symmsign-one-column", "symmsign.shape(X)"),
    *build_interface_cases(ONE_COLUMN, "rank-one-column", "rank.shape(X)"),
    *build_interface_cases(
        FEW,
        "incomplete",
        "symmsign.shape.inc(X, m = 10, permute = FALSE)",
        'spatial_shape(X, score="symmsign", n_lags=10, shuffle=False).scatter',
        guide=True,
        **R_STOPS,
    ),
    *build_interface_cases(
        REGULAR,
        "incomplete-converged",
        f"symmsign.shape.inc(X, m = 5, permute = FALSE, {TIGHT})",
        f'spatial_shape(X, score="symmsign", n_lags=5, shuffle=False, '
        f"{PYTHON_TIGHT}).scatter",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        REGULAR,
        "incomplete-steps",
        "symmsign.shape.inc(X, init = V, steps = 2, permute = FALSE)",
    ),
    *build_interface_cases(
        FEW,
        "incomplete-one-lag",
        "symmsign.shape.inc(X, m = 1, steps = 3, permute = FALSE)",
    ),
    # With every lag the shuffle cannot matter.
    *build_interface_cases(
        ["normal_24x2"], "incomplete-shuffled", "symmsign.shape.inc(X, 23, steps = 3)"
    ),
]
