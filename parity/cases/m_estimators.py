"""SpatialNP's Huber and t scatter matrices."""

from parity.cases import CONVERGED, R_STOPS, Case, build_cases, build_interface_cases
from parity.cases._data import FEW, ONE_COLUMN, REGULAR

TIGHT = "eps = 1e-11, maxiter = 5000"
PYTHON_TIGHT = "tol=1e-12, max_iter=5000"

CASES: list[Case] = [
    *build_interface_cases(FEW, "huber", "mvhuberM(X)", **R_STOPS),
    *build_interface_cases(
        FEW,
        "huber-scatter",
        "mvhuberM(X)$scatter",
        "huber_scatter(X).scatter",
        guide=True,
        **R_STOPS,
    ),
    *build_interface_cases(
        REGULAR + ONE_COLUMN,
        "huber-converged",
        f"mvhuberM(X, {TIGHT})",
        f"estimate(huber_scatter(X, {PYTHON_TIGHT}))",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        FEW,
        "huber-quantile",
        f"mvhuberM(X, qg = 0.6, {TIGHT})",
        f"estimate(huber_scatter(X, quantile=0.6, {PYTHON_TIGHT}))",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        REGULAR,
        "huber-steps",
        "mvhuberM(X, steps = 3)",
        "estimate(huber_scatter(X, steps=3))",
    ),
    *build_interface_cases(
        FEW, "huber-start", "mvhuberM(X, location = mu, init = V, steps = 2)"
    ),
    *build_cases(
        FEW,
        "huber-functions",
        r="mvhuberM(X, location = colMeans, init = cor, steps = 2)",
        python="compat.mvhuberM(X, location=lambda X: X.mean(0), "
        "init=lambda X: np.corrcoef(X.T), steps=2)",
    ),
    *build_interface_cases(["savings_frame"], "huber-frame", "mvhuberM(X, steps = 2)"),
    *build_interface_cases(
        ["incomplete_30x3"], "huber-omit", "mvhuberM(X, steps = 2, na.action = na.omit)"
    ),
]

for name, function, r_option, option in [
    ("symmhuber", "huber_scatter", "qg = 0.7", "quantile=0.7"),
    ("symm.mvtmle", "t_scatter", "nu = 4", "df=4"),
]:
    for suffix, r_lags, lags in [
        ("", "", ""),
        (".inc", ", m = 10, permute = FALSE", ", n_lags=10, shuffle=False"),
    ]:
        id = f"{name}{suffix}".replace(".", "-")
        r = f"{name}{suffix}(X{r_lags}"
        main = f"{function}(X, symmetrized=True{lags}"
        CASES += [
            *build_interface_cases(
                FEW, id, f"{r})", f"{main}).scatter", guide=True, **R_STOPS
            ),
            *build_interface_cases(
                REGULAR,
                f"{id}-converged",
                f"{r}, {TIGHT})",
                f"{main}, {PYTHON_TIGHT}).scatter",
                rtol=CONVERGED,
            ),
            *build_interface_cases(
                FEW,
                f"{id}-tuned",
                f"{r}, {r_option}, {TIGHT})",
                f"{main}, {option}, {PYTHON_TIGHT}).scatter",
                rtol=CONVERGED,
            ),
            *build_interface_cases(
                FEW, f"{id}-steps", f"{r}, steps = 3)", f"{main}, steps=3).scatter"
            ),
            *build_interface_cases(REGULAR, f"{id}-init", f"{r}, init = V, steps = 1)"),
            *build_interface_cases(
                ["incomplete_30x3"],
                f"{id}-omit",
                f"{r}, steps = 2, na.action = na.omit)",
            ),
        ]
    CASES += [
        *build_interface_cases(
            FEW, f"{id}-two-lags", f"{name}.inc(X, m = 2, steps = 2, permute = FALSE)"
        ),
        # With every lag the shuffle cannot matter.
        *build_interface_cases(
            ["normal_24x2"], f"{id}-shuffled", f"{name}.inc(X, m = 23, steps = 2)"
        ),
    ]

HELPERS = {"estimate": lambda fit: {"location": fit.location, "scatter": fit.scatter}}
