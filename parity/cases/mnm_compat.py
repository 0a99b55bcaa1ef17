"""`compat.mnm` against MNM: every export, with its methods and printed forms."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from parity.cases import CONVERGED, R_STOPS, Case, build_cases, translate_to_compat
from parity.cases._data import FEW, Inputs, simulate_inputs
from parity.cases.blocks import DATA as BLOCKS
from rbridge._counterparts import list_r_function_names


def _simulate_trial() -> Inputs:
    inputs = simulate_inputs(45, 3, df=5)
    columns = dict(zip(("y1", "y2", "y3"), inputs["X"].T, strict=True))
    columns |= {"x": inputs["Z"][:, 0], "z": inputs["Z"][:, 1], "g": inputs["g"]}
    frame = pd.DataFrame(columns)
    return {
        "data": frame,
        "X": frame[["y1", "y2", "y3"]],
        "g": inputs["g2"],
        "block": pd.Categorical(np.arange(45) // 3),
        "treatment": pd.Categorical(np.resize(["a", "b", "c"], 45)),
    }


def _get_unsigned_fields(pca: Any) -> dict[str, Any]:
    parts = {name: abs(getattr(pca, name)) for name in ("EigenV", "loadings", "scores")}
    return {**parts, "method": pca.method}


def _measure_half_widths(figure: Any) -> Any:
    """Return half the width and height of the first ellipse."""
    line = next(a for a in figure.axes[1].lines if a.get_linestyle() != "None")
    return np.ptp(line.get_xydata(), axis=0) / 2


def _close_figure(figure: Any) -> Any:
    import matplotlib.pyplot as plt

    plt.close(figure)
    return figure


DATA = {
    **BLOCKS,
    "normal_12x3": partial(simulate_inputs, 12, 3),
    "trial": _simulate_trial,
}
HELPERS = {
    "function_names": list_r_function_names,
    "differences": lambda fit: np.array([pair.location for pair in fit.values()]),
    "unsigned": _get_unsigned_fields,
    "reach": lambda figure: _measure_half_widths(_close_figure(figure)),
    "points": lambda figure: [
        a.lines[0].get_xydata().sum(0) for a in _close_figure(figure).axes
    ],
    "deciles": lambda x: np.quantile(x, np.arange(1, 10) / 10, axis=0),
}
R_HELPERS = """
printed <- function(x) paste(capture.output(x), collapse = "\\n")
at_null <- function(X, mu) {
  Y <- sweep(X, 2, mu)
  V <- signrank.shape(Y, TRUE, 0 * mu, eps = 1e-12, maxiter = 1e4)
  mv.1sample.test(Y %*% solve(chol(V)), score = "rank")
}
recentred <- function(X, ...) {
  fit <- mv.1sample.est(X, ...)
  fit$vcov <- mv.1sample.est(sweep(X, 2, fit$location), ...)$vcov
  fit
}
differences <- function(fit) unname(t(sapply(fit, `[[`, "location")))
without_effects <- function(X, block, treatment) {
  fit <- mv.2way.est(X, block, treatment, "rank")
  X <- X - rbind(0, differences(fit))[treatment, ]
  mv.2way.est(X, block, treatment, "rank")
}
unsigned <- function(pca) {
  c(lapply(pca[c("EigenV", "loadings", "scores")], abs), method = pca$method)
}
deciles <- function(x) apply(x, 2, quantile, 1:9 / 10)
# The coordinates of everything of one type that a plot draws.
drawn <- function(plot, wanted) {
  found <- list()
  keep <- function(xy, type) {
    if (type == wanted) found <<- c(found, list(cbind(xy$x, xy$y)))
  }
  pdf(NULL)
  tracer <- bquote(.(keep)(xy, type))
  suppressMessages(trace(graphics::plot.xy, tracer, print = FALSE))
  on.exit({ suppressMessages(untrace(graphics::plot.xy)); dev.off() })
  force(plot)
  found
}
reach <- function(plot) apply(drawn(plot, "l")[[1]], 2, function(x) diff(range(x)) / 2)
"""

ONE = ["heavy_tails_60x3"]
METHODS = [("identity", "outer"), *product(("sign", "rank"), ("outer", "inner"))]
TIGHT = "maxiter = 5000, eps = 1e-11"
WEIGHTED: dict[str, Any] = {
    "rtol": 1e-5,
    "reason": "The covariance weights points by 1/r, which magnifies where each side "
    "stops iterating.",
}
CASES: list[Case] = []


def add_cases(
    data: list[str], id: str, r: str, python: str = "", **fields: Any
) -> None:
    """Without `python`, the call is translated by compat's rules."""
    python = python or translate_mnm_call(r)
    CASES.extend(build_cases(data, id, r=r, python=python, packages=("MNM",), **fields))


def translate_mnm_call(r: str) -> str:
    return translate_to_compat(r, "MNM").replace("mv.1", "mv_1").replace("mv.2", "mv_2")


def add_resampled_cases(id: str, r: str, data: list[str] = ONE, **fields: Any) -> None:
    python = f"{translate_mnm_call(r)[:-1]}, rng=1)"
    add_cases(data, id, r, python, replications=1000, **R_STOPS, **fields)


def add_wrapped_cases(
    data: list[str], id: str, helper: str, r: str, python: str = "", **fields: Any
) -> None:
    """Compare `helper` applied to each result. The guide shows the inner calls."""
    python = python or translate_mnm_call(r)
    fields["guide"] = fields.get("guide", False) and (r, python)
    function = r.partition("(")[0]
    add_cases(
        data, id, f"{helper}({r})", f"{helper}({python})", function=function, **fields
    )


def add_printed_case(id: str, r: str, python: str, function: str) -> None:
    add_cases(
        ["trial"], f"printed-{id}", f"printed({r})", f"str({python})", function=function
    )


add_cases(
    ONE,
    "names",
    'paste(sort(getNamespaceExports("MNM"), method = "radix"), collapse = " ")',
    '" ".join(sorted(function_names("MNM")))',
    function="getNamespaceExports",
)

# Locations -------------------------------------------------------------------

for score, stand in METHODS:
    id = f"{score}-{stand}"
    options = f'score = "{score}", stand = "{stand}"'
    accuracy = {} if id in ("identity-outer", "rank-outer") else R_STOPS
    in_guide = id == "sign-inner"
    # MNM's signs do not balance in a block whose median is one of its rows.
    blocks = ["pairs_20x2x3", "blocks_10x5x6"] if score == "sign" else [*BLOCKS]

    if id != "rank-inner":
        call = f"mv.1sample.test(X, mu, {options}"
        add_cases(
            [*FEW, "normal_12x3"], f"one-{id}", f"{call})", guide=in_guide, **accuracy
        )
        add_resampled_cases(f"one-{id}-flips", f'{call}, method = "signchange")')
    call = f"mv.Csample.test(X, g, {options}"
    add_cases(FEW, f"groups-{id}", f"{call})", guide=stand == "inner", **accuracy)
    add_resampled_cases(f"groups-{id}-permuted", f'{call}, method = "permutation")')
    call = f"mv.2way.test(X, block, treatment, {options})"
    add_cases(blocks, f"blocks-{id}", call, guide=stand == "inner", **accuracy)

    accuracy = {} if score == "identity" else WEIGHTED
    call = f"mv.1sample.est(X, {options}, {TIGHT})"
    unsound: dict[str, Any] = {}
    if score == "rank":
        unsound["differs"] = "MNM's covariance changes when the data are translated."
        unsound["reference"] = call.replace("mv.1sample.est", "recentred")
    add_cases(FEW, f"location-{id}", call, guide=in_guide, **accuracy, **unsound)
    call = f"mv.2sample.est(X, g2, {options}, {TIGHT})"
    add_cases(FEW, f"shift-{id}", call, guide=in_guide, **accuracy)
    call = f"mv.2way.est(X, block, treatment, {options})"
    close = {} if score == "identity" else R_STOPS
    add_wrapped_cases(
        blocks, f"effects-{id}", "differences", call, guide=in_guide, **close
    )

add_cases(["normal_12x3"], "one-bare", "mv.1sample.test(X)", guide=True)
add_cases(
    ["triples_12x3x2"], "blocks-bare", "mv.2way.test(X, block, treatment)", guide=True
)
add_cases(ONE, "location-bare", "mv.1sample.est(X)", guide=True)
add_cases(
    [*FEW, "normal_12x3"],
    "one-rank-inner",
    'mv.1sample.test(X, mu, score = "rank", stand = "inner")$statistic',
    differs="MNM fits the shape about the estimated centre, and rejects too often.",
    reference="at_null(X, mu)$statistic",
    rtol=1e-7,
    reason="compat iterates to 1e-8, and has no argument for more.",
)
call = 'mv.2way.test(X, block, treatment, method = "permutation")'
add_resampled_cases("blocks-identity-permuted", call, ["triples_12x3x2"])
add_cases(
    ["pairs_20x2x3"],
    "blocks-rank-permuted",
    'mv.2way.test(X, block, treatment, "rank", method = "permutation")$p.value',
    translate_mnm_call(
        'mv.2way.test(X, block, treatment, "rank", method = "p", rng = 1)$p.value'
    ),
    replications=1000,
    differs="MNM's p-value is 0 for any data. In pairs, the test is the sign test.",
    reference="mv.1sample.test(X[treatment == 0, ] - X[treatment == 1, ], "
    'score = "sign", method = "signchange")$p.value',
)
add_cases(
    [*BLOCKS],
    "effects-identity-vcov",
    "mv.2way.est(X, block, treatment)[[1]]$vcov",
    "compat.mnm.mv_2way_est(X, block, treatment)[0].vcov",
    differs="MNM's covariance is made of the data's moments about the origin.",
    reference="2 * estVar(lm(X ~ block + treatment)) / nlevels(block)",
)
add_cases(
    [*BLOCKS],
    "effects-rank-vcov",
    'mv.2way.est(X, block, treatment, "rank")[[1]]$vcov',
    'compat.mnm.mv_2way_est(X, block, treatment, "rank")[0].vcov',
    differs="MNM's covariance grows with the effects. Here they are removed first.",
    reference="without_effects(X, block, treatment)[[1]]$vcov",
    **R_STOPS,
)

# Independence and shapes -----------------------------------------------------

add_cases(
    FEW,
    "independence-identity",
    "mv.ind.test(X, Z)$statistic",
    differs="MNM's statistic is not Pillai's trace: it changes with column order.",
    reference="nrow(X) * summary(manova(X ~ Z))$stats[1, 'Pillai']",
)
for score in ("sign", "symm", "rank"):
    call = f'mv.ind.test(X, Z, score = "{score}"'
    add_cases(FEW, f"independence-{score}", f"{call})", guide=True, **R_STOPS)
    if score != "symm":
        add_resampled_cases(f"independence-{score}-permuted", f'{call}, method = "p")')
    call = f'mv.ind.test(X, Z[, 1, drop = FALSE], "{score}")'
    python = f'compat.mnm.mv_ind_test(X, Z[:, 0], "{score}")'
    add_cases(ONE, f"independence-{score}-one-column", call, python, **R_STOPS)

for score, location in product(("identity", "sign", "symmsign"), ("est", "origin")):
    call = f'mv.shape.test(X, score = "{score}", location = "{location}")'
    iterated = (score, location) == ("sign", "est")
    accuracy = R_STOPS if iterated else {}
    add_cases(FEW, f"sphericity-{score}-{location}", call, guide=iterated, **accuracy)

for score, estimate in product(("identity", "sign", "symmsign", "rank"), ("o", "i")):
    id = f"{score}-{estimate}"
    options = f'score = "{score}", estimate = "{estimate}"'
    exact = score == "identity" or (estimate == "o" and score != "sign")
    accuracy = {} if exact else R_STOPS
    in_guide = id == "sign-i"
    add_cases(
        FEW, f"shape-{id}", f"mv.shape.est(X, {options})", guide=in_guide, **accuracy
    )
    if score in ("identity", "sign"):
        add_cases(
            ONE,
            f"shape-{id}-fixed",
            f"mv.shape.est(X, {options}, location = mu)",
            **accuracy,
        )
    add_wrapped_cases(
        FEW, f"pca-{id}", "unsigned", f"mvPCA(X, {options})", guide=in_guide, **accuracy
    )

add_cases(ONE, "shape-steps", 'mv.shape.est(X, "rank", "inner", steps = 2, init = V)')
add_cases(
    ONE,
    "pca-predict",
    "abs(predict(mvPCA(X), Y))",
    "abs(compat.mnm.mvPCA(X).predict(Y))",
    function="mvPCA",
)
for center, shape in product(("TRUE", "FALSE", "mu"), ("TRUE", "FALSE", "V")):
    accuracy = R_STOPS if "TRUE" in (center, shape) else {}
    call = f"spatial.sign2(X, center = {center}, shape = {shape})"
    add_cases(
        ONE,
        f"signs-{center}-{shape}",
        call,
        guide=center == shape == "TRUE",
        **accuracy,
    )
add_cases(FEW, "signs-shrunk", "spatial.sign2(X, mu, V, eps.S = 1.5)")
add_cases(["one_column_21"], "signs", "spatial.sign2(X)")
add_cases(FEW, "affine", "affine.trans(X, V, mu, A.sqrt = TRUE)", guide=True)
add_cases(ONE, "affine-default", "affine.trans(X)")
add_cases(
    ONE,
    "affine-rows",
    "affine.trans(X, Y[1:3, ])",
    translate_mnm_call("affine.trans(X, Y[:3])"),
)

# Random samples and plots ----------------------------------------------------

DRAWN: dict[str, Any] = {
    "rtol": 0.02,
    "reason": "The languages draw different samples, whose deciles are compared.",
}
add_wrapped_cases(
    ONE,
    "sphere",
    "deciles",
    "runifsphere(200000, 3)",
    "compat.mnm.runifsphere(200000, 3, rng=1)",
    guide=True,
    **DRAWN,
)
for beta in (0.5, 1, 10):
    call = f"rmvpowerexp(200000, mu, V, Beta = {beta})"
    python = f"{translate_mnm_call(call)[:-1]}, rng=1)"
    add_wrapped_cases(
        ONE, f"power-{beta}", "deciles", call, python, guide=beta == 0.5, **DRAWN
    )

OUTLINED: dict[str, Any] = {
    "rtol": 1e-3,
    "reason": "Each language puts its 100 points elsewhere on the ellipse.",
}
python = "compat.mnm.plotMvloc(compat.mnm.mv_1sample_est(X), X=X)"
add_wrapped_cases(
    ONE,
    "plot-location",
    "reach",
    "plotMvloc(mv.1sample.est(X), X = X)",
    python,
    guide=True,
    **OUTLINED,
)
for id, data in [("plot-shape", ", X = X"), ("plot-shape-alone", "")]:
    call = f'plotShape(list(location = mu, scatter = V, est.name = "V"){data})'
    python = translate_mnm_call(call).replace("list(", "dict(")
    add_wrapped_cases(ONE, id, "reach", call, python, guide=bool(data), **OUTLINED)
add_cases(
    ONE,
    "plot-pairs",
    't(sapply(drawn(pairs2(X, Z), "p"), colSums))[c(1, 3, 5, 2, 4, 6), ]',
    "points(compat.mnm.pairs2(X, Z))",
    function="pairs2",
    guide=("pairs2(X, Z)", "compat.mnm.pairs2(X, Z)"),
)

# Regression ------------------------------------------------------------------

FULL = "cbind(y1, y2, y3) ~ x + g"
SMALL = "cbind(y1, y2, y3) ~ x"


def build_model_calls(formula: str, options: str = "") -> tuple[str, str]:
    """Return the ``mv.l1lm`` call in R and in Python."""
    rest = f"{options}, data = data)"
    python = translate_mnm_call(f"mv.l1lm(FORMULA{rest}").replace(
        "FORMULA", f'"{formula}"'
    )
    return f"mv.l1lm({formula}{rest}", python


def add_regression_case(id: str, r: str, python: str, **fields: Any) -> None:
    add_cases(["trial"], f"regression-{id}", r, python, function="mv.l1lm", **fields)


FIELDS = "coefficients residuals fitted.values vcov statistic parameter p.value method "
FIELDS += "scores stand IntC intercept x y"
R_HELPERS += f"""
fields <- function(fit) fit[intersect(names(fit), strsplit("{FIELDS}", " ")[[1]])]
"""

for score, stand in METHODS:
    id = f"{score}-{stand}"
    options = f', scores = "{score}", stand = "{stand}", eps = 1e-9'
    r, python = build_model_calls(FULL, options)
    r_small, small = build_model_calls(SMALL, options)
    accuracy = {"rtol": CONVERGED} if score == "identity" else WEIGHTED
    plain = build_model_calls(FULL, options.removesuffix(", eps = 1e-9"))
    add_regression_case(
        id, f"fields({r})", python, guide=id == "sign-inner" and plain, **accuracy
    )
    r_origin, origin = build_model_calls(f"{SMALL} + z - 1", options)
    add_regression_case(f"{id}-origin", f"fields({r_origin})", origin, **accuracy)
    for test in ("Score", "Wald"):
        add_regression_case(
            f"{id}-{test}",
            f'anova({r}, {r_small}, test = "{test}")[-1]',
            f'{python}.anova({small}, test="{test}")',
            **accuracy,
        )
    add_regression_case(
        f"{id}-predict",
        f"predict({r}, data[1:5, ])",
        f"{python}.predict(data[:5])",
        **accuracy,
    )
    if stand == "inner":
        add_regression_case(
            f"{id}-shape",
            f"to.shape({r}$S.mat)",
            f"to_shape({python}.S_mat)",
            **accuracy,
        )

r, python = build_model_calls("cbind(y1, y2) ~ ordered(g) + (x > 0)")
add_regression_case("ordered", f"fields({r})", python)
r, python = build_model_calls(FULL)
for method in ("coef", "vcov", "fitted", "residuals"):
    add_regression_case(method, f"{method}({r})", f"{python}.{method}()")
for id, r_rows, rows in [
    ("mask", "x > 0", "data.x > 0"),
    ("rows", "c(1:30, 1:5)", "[*range(1, 31), *range(1, 6)]"),
]:
    r_subset, subset = f"{r[:-1]}, subset = {r_rows})", f"{python[:-1]}, subset={rows})"
    add_regression_case(f"subset-{id}", f"fields({r_subset})", subset)
add_cases(
    ["incomplete_30x3"],
    "regression-matrices",
    "fields(mv.l1lm(X ~ Z))",
    'compat.mnm.mv_l1lm("X ~ Z")',
    function="mv.l1lm",
)

# Printed forms ---------------------------------------------------------------

for id, call in {
    "one": 'mv.1sample.test(X, c(0, 0.5, 1), "sign")',
    "groups": "mv.Csample.test(X, g)",
    "sphericity": "mv.shape.test(X)",
    "mean": "mv.1sample.est(X)",
    "shift": "mv.2sample.est(X, g)",
    "pca": 'mvPCA(X, "rank")',
}.items():
    add_printed_case(id, call, translate_mnm_call(call), call.partition("(")[0])
for id, call in {
    "mean": "mv.1sample.est(X)",
    "median": 'mv.1sample.est(X, "sign", "inner")',
    "shift-outer": 'mv.2sample.est(X, g, "rank")',
    "shift-inner": 'mv.2sample.est(X, g, "rank", "inner")',
    "pca": "mvPCA(X)",
}.items():
    name = call.partition("(")[0]
    add_printed_case(
        f"{id}-summary",
        f"summary({call})",
        f"{translate_mnm_call(call)}.summary()",
        name,
    )
add_printed_case(
    "loadings",
    "summary(mvPCA(X), TRUE, 0.3)",
    "compat.mnm.mvPCA(X).summary(True, 0.3)",
    "mvPCA",
)
add_printed_case(
    "blocks",
    "(function(x) mv.2way.test(x, block, treatment))(X)",
    "compat.mnm.mv_2way_test(X, block, treatment)",
    "mv.2way.test",
)
# R prints its own result, but with the right covariance.
R_HELPERS += """
effects <- function(X, block, treatment) {
  fit <- mv.2way.est(X, block, treatment)
  right <- 2 * estVar(lm(as.matrix(X) ~ block + treatment)) / nlevels(block)
  for (k in seq_along(fit)) fit[[k]]$vcov <- right
  fit
}
"""
r, python = (
    "effects(X, block, treatment)",
    "compat.mnm.mv_2way_est(X, block, treatment)",
)
add_printed_case("effects", r, python, "mv.2way.est")
add_printed_case(
    "effects-summary", f"summary({r})", f"{python}.summary()", "mv.2way.est"
)

for id, options in [("identity", ""), ("rank", ', scores = "r"')]:
    r, python = build_model_calls("cbind(y1, y2) ~ x * g", options)
    r_small, small = build_model_calls("cbind(y1, y2) ~ x", options)
    for form, r_form, python_form in [
        ("print", r, python),
        ("summary", f"summary({r})", f"{python}.summary()"),
        ("anova", f"anova({r})", f"{python}.anova()"),
        ("nested", f"anova({r}, {r_small})", f"{python}.anova({small})"),
    ]:
        add_printed_case(f"regression-{id}-{form}", r_form, python_form, "mv.l1lm")
