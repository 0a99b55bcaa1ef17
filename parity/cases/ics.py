"""`compat.ics` against ICS."""

from functools import partial
from typing import Any

import numpy as np

from parity.cases import CONVERGED, R_STOPS, Case, build_cases, build_interface_cases
from parity.cases._data import FEW, ONE_COLUMN, Inputs, simulate_inputs

# Labels that R deparses from the call, and its count of iterations, are left out.
R_HELPERS = """
newer <- function(fit) Filter(Negate(is.null), fit[c(
  "gen_kurtosis", "W", "scores", "gen_skewness", "algorithm", "center", "fix_signs"
)])
older <- function(fit) list(
  gKurt = fit@gKurt, UnMix = fit@UnMix, S1 = fit@S1, S2 = fit@S2,
  Scores = as.matrix(fit@Scores)
)
printed <- function(x) trimws(paste(capture.output(print(x)), collapse = "\\n"))
summarised <- function(x) trimws(paste(capture.output(summary(x)), collapse = "\\n"))
integrated <- function(test) with(as.list(test$parameter), {
  x <- unname(test$statistic)
  tail <- function(a) dchisq(a, df1) * pchisq((x - w1 * a) / w2, 1, lower.tail = FALSE)
  integrate(tail, 0, x / w1, rel.tol = 1e-12)$value +
    pchisq(x / w1, df1, lower.tail = FALSE)
})
"""
_NOT_NUMBERS = ("DataNames", "S1_args", "S2_args", "_columns")


def _select_fields(fit: object, *names: str) -> dict[str, object]:
    """Return the fields `names` of `fit`, by default all that R's helpers return."""
    selected = names or [name for name in vars(fit) if name not in _NOT_NUMBERS]
    return {name: getattr(fit, name) for name in selected}


HELPERS = {
    "fields": _select_fields,
    "tcrossprod": lambda matrix: matrix @ matrix.T,
    "printed": lambda result: str(result).strip(),
}


def _simulate_row_at_mean() -> Inputs:
    X = (100 * simulate_inputs(24, 2)["X"]).round()
    X[0] = 0
    X[1] -= X.sum(axis=0)
    return {"X": X}


def _simulate_supervised(n: int, p: int, is_incomplete: bool = False) -> Inputs:
    inputs = simulate_inputs(n, p, df=5)
    X = inputs["X"]
    y = (X[:, 0] ** 2 + inputs["Z"][:, 0]).round(1)  # with ties at some quantiles
    if is_incomplete:
        X[3, 1] = np.nan
    return {"X": X, "y": y, "w": np.arange(n) % 4 / 2, "mu": inputs["mu"]}


def _simulate_extreme_units() -> Inputs:
    return {"X": simulate_inputs(60, 4, df=5)["X"] * [1e-12, 1e-3, 1e3, 1e12]}


def _simulate_nearly_collinear() -> Inputs:
    X = simulate_inputs(60, 4, df=5)["X"]
    return {"X": X[:, :1] + X * [1, 1e-2, 1e-4, 1e-5]}


DATA = {
    "row_at_mean": _simulate_row_at_mean,
    "supervised_41x3": partial(_simulate_supervised, 41, 3),
    "supervised_60x5": partial(_simulate_supervised, 60, 5),
    "supervised_incomplete": partial(_simulate_supervised, 30, 3, True),
    "extreme_units_60x4": _simulate_extreme_units,
    "nearly_collinear_60x4": _simulate_nearly_collinear,
}
SUPERVISED = ["supervised_41x3", "supervised_60x5"]
SOME = [*FEW, "skewed_36x5"]
SMALL = ["heavy_tails_14x3", "judges"]
TIGHT = "eps = 1e-12, maxiter = 5000"
CASES: list[Case] = []


def _add_cases(data: list[str], r: str, python: str = "", **fields: Any) -> None:
    """Add an R call, with `compat`'s by rule unless it is given."""
    fields["packages"] = ("ICS", "ICSNP")
    if python:
        CASES.extend(build_cases(data, r, r=r, python=python, **fields))
    else:
        CASES.extend(build_interface_cases(data, r, r, **fields))


def _add_fit_cases(
    r: str, python: str, guide: bool = False, data: list[str] = SMALL, **fields: Any
) -> None:
    function = r[:3]
    python = f"compat.ics.{python}"
    _add_cases(
        data,
        f"{'newer' if function == 'ICS' else 'older'}({r})",
        f"fields({python})",
        function=function,
        guide=guide and (r, python),
        **fields,
    )


for call in ("cov4", "covAxis", "covOrigin", "covW", "mean3", "mvnorm.skew.test"):
    _add_cases(SOME, f"{call}(X)", guide=True)
    _add_cases(["incomplete_30x3"], f"{call}(X, na.action = na.omit)")
for call in ("ICS_cov", "ICS_cov4", "ICS_covW", "ICS_covAxis", "MeanCov", "Mean3Cov4"):
    _add_cases(FEW, f"{call}(X)", guide=True)
_add_cases(FEW, f"ICS_tM(X, df = 2, {TIGHT})", guide=True, rtol=CONVERGED)
_add_cases(FEW, 'ICS_cov4(X, location = "mean3")')
_add_cases(FEW, 'cov4(X, location = "Origin")')
_add_cases(FEW, "cov4(X, location = mu)")
_add_cases(FEW, "covOrigin(X, location = mu)")
_add_cases(FEW, "covW(X, alpha = -0.5, cf = 2)")
_add_cases(
    ["row_at_mean"],
    "covAxis(X)",
    differs="ICS divides by zero for a row at the mean; that row adds nothing.",
    reference="crossprod(X[-1, ] / sqrt(mahalanobis(X[-1, ], FALSE, cov(X)))) / 12",
)
for r, python in [
    ("", ""),
    (', 3, "alg1"', ', 3, "alg1"'),
    (', 5, "alg2", mu.init = mu, V.init = V', ', 5, "alg2", mu_init=mu, V_init=V'),
]:
    _add_cases(
        FEW + ONE_COLUMN,
        f'tM(X{r}, {TIGHT})[c("mu", "V")]',
        f"fields(compat.ics.tM(X{python}, eps=1e-12))",
        guide=not r and ("tM(X)", "compat.ics.tM(X)"),
        rtol=CONVERGED,
    )

for call in ("scovq(X, y)", "ICS_scovq(X, y, q1 = 0.25)", "cov4.wt(X, w)"):
    _add_cases(SUPERVISED, call, guide=True)
for call in (
    "scovq(X, y, 0.25, 0.75, pos = FALSE)",
    'scovq(X, y, 0.4, 1, method = "ML", check = FALSE)',
    *(f"scovq(X, y, 0.15, 0.7, type = {number})" for number in range(1, 10)),
    "cov4.wt(X)",
    'cov4.wt(X, w, location = FALSE, method = "unbiased")',
    "cov4.wt(X, w, location = mu)",
):
    _add_cases(SUPERVISED, call)
for action in ("na.omit", "na.exclude"):
    _add_cases(["supervised_incomplete"], f"scovq(X, y, na.action = {action})")
    _add_cases(["supervised_incomplete"], f"cov4.wt(X, na.action = {action})")

_add_fit_cases("ICS(X)", "ICS(X)", guide=True)
_add_fit_cases(
    "ICS(X, na.action = na.exclude)",
    'ICS(X, na_action="exclude")',
    data=["incomplete_30x3"],
)
_add_fit_cases(
    "ICS(X, S2 = ICS_scovq, S2_args = list(y = y))",
    'ICS(X, S2=compat.ics.ICS_scovq, S2_args={"y": y})',
    data=SUPERVISED,
)
_add_fit_cases("ICS(X, cov)", "ICS(X, pd.DataFrame.cov)")
for algorithm in ("whiten", "standard", "QR"):
    CASES += build_cases(
        ["extreme_units_60x4", "nearly_collinear_60x4"],
        f"ill-conditioned-{algorithm}",
        r='ICS(X, algorithm = "QR")[c("gen_kurtosis", "scores")]',
        python=f'fields(compat.ics.ICS(X, algorithm="{algorithm}"), '
        '"gen_kurtosis", "scores")',
        packages=("ICS",),
        rtol=CONVERGED,
    )
# Where kurtoses tie, only the projection on the span of their components is determined.
_add_cases(
    ["skewed_36x5"],
    "tcrossprod(ICS(X, S2 = crossprod(X[1:2, ]))$scores[, 3:5])",
    "tcrossprod(compat.ics.ICS(X, S2=X[:2].T @ X[:2]).scores[:, 2:])",
    function="ICS",
)
_add_fit_cases('ICS(X, algorithm = "QR")', 'ICS(X, algorithm="QR")')
_add_fit_cases(
    'ICS(X, center = TRUE, fix_signs = "W")', 'ICS(X, center=True, fix_signs="W")'
)
_add_fit_cases("ICS(X, V, cov(X))", "ICS(X, V, np.cov(X.T))")
_add_fit_cases("ICS(X, cov, covAxis)", "ICS(X, np.cov, compat.ics.covAxis)")
_add_fit_cases(
    'ICS(X, S2_args = list(location = "mean3"))',
    'ICS(X, S2_args={"location": "mean3"})',
    guide=True,
)
_add_fit_cases(
    'ICS(X, S2 = cov4, S2_args = list(location = mu), algorithm = "standard")',
    'ICS(X, S2=compat.ics.cov4, S2_args={"location": mu}, algorithm="standard")',
)
_add_fit_cases(
    "ICS(X, S2 = cov4, S2_args = list(location = mu))",
    'ICS(X, S2=compat.ics.cov4, S2_args={"location": mu})',
)
_add_fit_cases(
    "ICS(X, ICS_tM, ICS_cov, center = TRUE)",
    "ICS(X, compat.ics.ICS_tM, compat.ics.ICS_cov, center=True)",
    **R_STOPS,
)
_add_fit_cases("ics(X)", "ics(X)", guide=True)
_add_fit_cases('ics(X, stdB = "B", stdKurt = FALSE)', 'ics(X, stdB="B", stdKurt=False)')
_add_fit_cases("ics(X, V, cov(X))", "ics(X, V, np.cov(X.T))")
_add_fit_cases(
    'ics(X, covOrigin, cov4, S2args = list(location = "Origin"))',
    'ics(X, compat.ics.covOrigin, compat.ics.cov4, S2args={"location": "Origin"})',
)
_add_fit_cases(
    "ics(X, S2args = list(location = mu))",
    'ics(X, S2args={"location": mu})',
)
_add_fit_cases(
    "ics(X, cov, tyler.shape, S2args = list(eps = 1e-12), stdKurt = FALSE)",
    'ics(X, np.cov, compat.icsnp.tyler_shape, S2args={"eps": 1e-12}, stdKurt=False)',
)
for function, suffix in [("ICS", "_args"), ("ics", "args")]:
    _add_fit_cases(
        f"{function}(X, tyler.shape, duembgen.shape, "
        f"S1{suffix} = list(location = mu, {TIGHT}), S2{suffix} = list({TIGHT}))",
        f"{function}(X, compat.icsnp.tyler_shape, compat.icsnp.duembgen_shape, "
        f"S1{suffix}=dict(location=mu, eps=1e-12), S2{suffix}=dict(eps=1e-12))",
        rtol=CONVERGED,
    )
_add_cases(
    SMALL,
    "ics2(X, tM)@gKurt",
    "compat.ics.ics2(X, compat.ics.tM).gKurt",
    guide=True,
    **R_STOPS,
)
_add_cases(
    SMALL,
    "ics2(X)@gSkew",
    "compat.ics.ics2(X).gSkew",
    differs="The skewness of ICS's ics2 changes with the units, and sets the signs.",
    reference="abs(mean3(ics2(X)@Scores))",
)
_add_cases(
    SMALL,
    "gen_kurtosis(ICS(X), scale = TRUE)",
    "compat.ics.gen_kurtosis(compat.ics.ICS(X), scale=True)",
    guide=True,
)
_add_cases(
    SMALL,
    "ics.components(ics(X))",
    "compat.ics.ics_components(compat.ics.ics(X))",
    guide=True,
)
for r, python in [
    ("coef(ICS(X), select = c(3, 1))", "ICS(X).coef(select=[3, 1])"),
    ('components(ICS(X), select = "IC.2")', 'ICS(X).components(select="IC.2")'),
    ("fitted(ICS(X), select = c(1, 3))", "ICS(X).fitted(select=[1, 3])"),
    ("coef(ics(X))", "ics(X).coef()"),
    ("fitted(ics(X), index = 2)", "ics(X).fitted(index=2)"),
]:
    _add_cases(SMALL, r, f"compat.ics.{python}", function=python[:3], guide=True)
for generic in ("coef", "components", "fitted"):
    _add_cases(
        SMALL,
        f"{generic}(ICS(X), 2:3)",
        f"compat.ics.{generic}(compat.ics.ICS(X), [2, 3])",
        function="ICS",
    )
for function in ("ICS", "ics"):
    datasets = [*SMALL, "savings_frame", "heavy_tails_45x10"]
    fit = f"{function}(X)"
    _add_cases(
        datasets, f"printed({fit})", f"printed(compat.ics.{fit})", function=function
    )
    _add_cases(
        datasets,
        f"summarised({fit})",
        f"printed(compat.ics.{fit}.summary())",
        function=function,
    )

_add_cases(SOME, 'mvnorm.kur.test(X, method = "satt")')
_add_cases(
    SOME,
    "mvnorm.kur.test(X)",
    guide=True,
    rtol=1e-2,
    reason="Without the package CompQuadForm, R approximates the integral.",
)
_add_cases(
    SOME,
    'integrated(mvnorm.kur.test(X, "satt"))',
    "compat.ics.mvnorm_kur_test(X).p_value",
    function="mvnorm.kur.test",
    rtol=CONVERGED,
)
_add_cases(
    FEW,
    'mvnorm.kur.test(X, "simu", 4000)',
    'compat.ics.mvnorm_kur_test(X, "simu", 4000, rng=1)',
    replications=4000,
)
for r, python in [
    ('mvnorm.kur.test(X, "satt")', 'ics.mvnorm_kur_test(X, "satt")'),
    ("mvnorm.skew.test(X)", "ics.mvnorm_skew_test(X)"),
    ("HotellingsT2(X, Y)", "icsnp.HotellingsT2(X, Y)"),
    ("rank.ictest(X, mu)", "icsnp.rank_ictest(X, mu)"),
]:
    _add_cases(
        FEW[:2], f"printed({r})", f"printed(compat.{python})", function=r.split("(")[0]
    )
