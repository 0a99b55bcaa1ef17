"""Regression against MNM, invariant coordinates against ICS, and CCA."""

from typing import Any

from parity.cases import CONVERGED, Case, build_cases
from parity.cases._data import FEW, REGULAR

R_HELPERS = """
z1 <- Z[, 1]; z2 <- Z[, 2]
regress <- function(formula, ...)
  mv.l1lm(formula, ..., eps = 1e-9, eps.S = 1e-7, maxiter = 1000)
shape_cancor <- function(V, p) {
  a <- seq_len(p)
  svd(solve(t(chol(V[a, a])), V[a, -a]) %*% solve(chol(V[-a, -a])))$d
}
"""

MNM: dict[str, Any] = {"packages": ("MNM",), "function": "mv.l1lm"}
ITERATED: dict[str, Any] = {
    "rtol": 1e-6,
    "reason": "R fails or hangs with an eps of 1e-12, so it stops at 1e-9.",
}
ZERO_RESIDUAL: dict[str, Any] = {
    "rtol": 1e-4,
    "reason": "One residual is zero, and R's answer then moves by up to 4e-3 with "
    "its eps and eps.S.",
}
ICS: dict[str, Any] = {"packages": ("ICS", "ICSNP"), "function": "ICS"}
SOME = ["normal_24x2", "heavy_tails_60x3", "skewed_36x5", "judges"]

CASES: list[Case] = [
    *build_cases(
        FEW,
        "least-squares",
        r="unname(t(coef(mv.l1lm(X ~ Z))[-1, ]))",
        python='SpatialRegression(score_type="identity").fit(Z, X).coef_',
        guide=True,
        **MNM,
    ),
    *build_cases(
        REGULAR,
        "ics-kurtosis",
        r="unname(ICS(X)$gen_kurtosis)",
        python="ICS().fit(X).kurtosis_",
        guide=True,
        **ICS,
    ),
    *build_cases(
        REGULAR,
        "ics-unmixing",
        r="unname(ICS(X)$W)",
        python="ICS().fit(X).components_",
        guide=True,
        **ICS,
    ),
    *build_cases(
        FEW,
        "ics-coordinates",
        r="unname(ICS(X, center = TRUE)$scores)",
        python="ICS().fit_transform(X)",
        guide=True,
        **ICS,
    ),
    *build_cases(
        FEW,
        "ics-t",
        r="unname(ICS(X, S1 = ICS_tM, S2 = ICS_cov, "
        "S1_args = list(eps = 1e-12, maxiter = 1e4))$W)",
        python='ICS(scatter1="t", scatter2="cov").fit(X).components_',
        **ICS,
        **ITERATED,
    ),
    *build_cases(
        FEW,
        "ics-duembgen",
        r="unname(ICS(X, S2 = duembgen.shape, "
        "S2_args = list(eps = 1e-12, maxiter = 1e4))$gen_kurtosis)",
        python='ICS(scatter2="symmsign").fit(X).kurtosis_',
        rtol=CONVERGED,
        **ICS,
    ),
    *build_cases(
        REGULAR,
        "cca-classical",
        r="cancor(X, Z)$cor",
        python='SpatialCCA(scatter="cov").fit(X, Z).correlations_',
        packages=("stats",),
        guide=True,
    ),
    *build_cases(
        SOME,
        "cca-sign",
        r="shape_cancor(HR.Mest(cbind(X, Z), maxiter = 1e4, eps.scale = 1e-12, "
        "eps.center = 1e-12)$scatter, ncol(X))",
        python="SpatialCCA().fit(X, Z).correlations_",
        packages=("ICSNP",),
        function="HR.Mest",
        **ITERATED,
    ),
]

for score in ("sign", "rank"):
    for stand in ("outer", "inner"):
        options = f'scores = "{score}", stand = "{stand}"'
        full, small = (f"regress(X ~ {z}, {options})" for z in ("z1 + z2", "z1"))
        model = f'SpatialRegression(score_type="{score}", standardize="{stand}")'
        slopes, intercept = (
            ("[-1, ]", f"coef({full})[1, ]")
            if score == "sign"
            else ("", f"{full}$intercept")
        )
        for name, r, python in [
            ("slopes", f"t(coef({full}){slopes})", "coef_"),
            ("intercept", intercept, "intercept_"),
            ("test", f"anova({full}, {small})$statistic", 'score_test("x1").statistic'),
        ]:
            for data in SOME:
                cusp = (score, stand, data) == ("sign", "inner", "heavy_tails_60x3")
                CASES += build_cases(
                    [data],
                    f"regression-{score}-{stand}-{name}",
                    r=f"unname({r})",
                    python=f"{model}.fit(Z, X).{python}",
                    timeout=10,
                    guide=stand == "inner"
                    and name != "intercept"
                    and (
                        r.replace("regress", "mv.l1lm"),
                        f"{model}.fit(Z, X).{python}",
                    ),
                    **MNM,
                    **(ZERO_RESIDUAL if cusp and name != "test" else ITERATED),
                )
