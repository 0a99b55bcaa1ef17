"""`compat.icsnp` against ICSNP. The right answers are the definitions, in base R."""

from typing import Any

import numpy as np
import pandas as pd

from parity.cases import (
    CONVERGED,
    R_STOPS,
    Case,
    build_cases,
    build_interface_cases,
    translate_to_compat,
)
from parity.cases._data import FEW, ONE_COLUMN, WIDE, Inputs, simulate_inputs

R_HELPERS = """
chisq <- function(Q, df) {
  list(statistic = Q, p.value = pchisq(Q, df, lower.tail = FALSE))
}
median_test <- function(X, g) {
  E <- scale(t(t(X) > apply(X, 2, median)), scale = FALSE)
  sums <- rowsum(E, g)
  Q <- sum(mahalanobis(sums, FALSE, crossprod(E) / nrow(E)) / c(table(g)))
  chisq(Q, ncol(X) * (nlevels(g) - 1))
}
wilks <- function(E, a) {
  V <- cov(E)
  ratio <- det(V) / det(V[a, a, drop = FALSE]) / det(V[-a, -a, drop = FALSE])
  chisq(-nrow(E) * log(ratio), length(a) * (ncol(E) - length(a)))
}
normal_scores <- function(x) {
  sign(x) * qnorm((1 + rank(signif(abs(x), 10)) / (length(x) + 1)) / 2)
}
interpolated_root <- function(x) {
  w <- unique(sort(outer(x, x, "+") / 2))
  approx(sapply(w, function(m) sum(normal_scores(x - m))), w, 0)$y
}
component_scores <- function(X, scores) apply(ics(X)@Scores, 2, scores)
normal_independence <- function(X) {
  scores <- function(x) normal_scores(x - interpolated_root(x))
  A <- component_scores(X[, 1:2], scores); B <- component_scores(X[, -1:-2], scores)
  C <- crossprod(A, B)
  chisq(sum(C^2) / nrow(X), length(C))
}
counted <- function(Q, draw) {
  list(statistic = Q, p.value = mean(replicate(4000, draw()) >= Q * (1 - 1e-10)))
}
permuted_ranks <- function(X) {
  n <- nrow(X)
  scores <- function(x) {
    d <- x - hl.loc(x)
    sqrt(3) * sign(d) * rank(signif(abs(d), 10)) / (n + 1)
  }
  A <- component_scores(X[, 1:2], scores); B <- component_scores(X[, -1:-2], scores)
  Q <- function(i) sum(crossprod(A, B[i, ])^2) / n
  counted(Q(1:n), function() Q(sample(n)))
}
flipped_signs <- function(X) {
  Q <- function(s) sum(colSums(s * sign(X))^2) / nrow(X)
  counted(Q(1), function() Q(sample(c(-1, 1), nrow(X), TRUE)))
}
"""


def _simulate_weighted() -> Inputs:
    inputs = simulate_inputs(30, 3, df=5)
    weights = np.random.default_rng(0).uniform(size=30).round(2)
    return {**inputs, "w": np.where(weights < 0.1, 0, weights)}


def _simulate_rounded() -> Inputs:
    inputs = simulate_inputs(41, 3, df=5)
    X, Y = ((2 * inputs[name]).round() for name in "XY")
    X[0] = 0
    return {**inputs, "X": X, "Y": Y, "mu": np.zeros(3), "x": X[:, 0] + 2}


def _simulate_mixed_frame() -> Inputs:
    inputs = simulate_inputs(30, 3, df=5)
    table = pd.DataFrame(inputs["X"], columns=["a", "b", "c"])
    return {"X": table.assign(g=inputs["g"], g2=inputs["g2"])}


DATA = {
    "weighted_30x3": _simulate_weighted,
    "weighted_copies": lambda: {
        **_simulate_weighted(),
        "X": _simulate_weighted()["X"][np.arange(30) % 22],
    },
    "rounded_41x3": _simulate_rounded,
    "mixed_frame": _simulate_mixed_frame,
    "two_blocks_40x5": lambda: simulate_inputs(40, 5, df=5),
    "two_blocks_31x4": lambda: simulate_inputs(31, 4, df=5),
    "tied_vector": lambda: {"x": np.array([2.0, 2, 2, 3, 3, 4, 4, 7])},
    "tiny_signs": lambda: {"X": simulate_inputs(8, 2)["X"]},
    "vector_20": lambda: {"x": simulate_inputs(20, 1, df=3)["X"][:, 0]},
    "vector_201": lambda: {"x": simulate_inputs(201, 1, skew=True)["X"][:, 0]},
}
SOME = [*FEW, "cauchy_30x4"]
TIED = [*SOME, "rounded_41x3"]
BLOCKS = ["two_blocks_40x5", "two_blocks_31x4"]
ROUNDED_TIES: dict[str, Any] = {
    "rtol": 1e-2,
    "reason": "ICSNP lets rounding break the tie of two rows about their average.",
}
SMALL = ["heavy_tails_14x3"]
TIGHT = "eps = 1e-12, maxiter = 5000"
CASES: list[Case] = []


def _add_cases(data: list[str], r: str, python: str = "", **fields: Any) -> None:
    """Add an R call, with `compat`'s by rule unless it is given."""
    fields["packages"] = ("ICSNP",)
    if python:
        CASES.extend(
            build_cases(data, r, r=r, python=f"compat.icsnp.{python}", **fields)
        )
    else:
        CASES.extend(build_interface_cases(data, r, r, **fields))


def _add_converged_cases(data: list[str], call: str, guide: bool = False) -> None:
    _add_cases(data, f"{call}, {TIGHT})", rtol=CONVERGED, guide=guide)


_add_converged_cases(SOME + WIDE + ONE_COLUMN, "spatial.median(X", guide=True)
_add_converged_cases(FEW, "spatial.median(X, init = mu")
_add_converged_cases(TIED, "tyler.shape(X, location = mu", guide=True)
_add_converged_cases(FEW, "tyler.shape(X")
_add_converged_cases(FEW, "tyler.shape(X, location = 0")
_add_converged_cases(SOME, "duembgen.shape(X", guide=True)
_add_converged_cases(["weighted_30x3"], "duembgen.shape.wt(X, w", guide=True)
_add_converged_cases(FEW, "duembgen.shape.wt(X")
_add_converged_cases(
    ["weighted_30x3", "weighted_copies"], "symm.huber.wt(X, w", guide=True
)
_add_converged_cases(["weighted_30x3"], "symm.huber.wt(X, w, qg = 0.6, init = V")
_add_converged_cases(FEW[:2], "symm.huber(X", guide=True)
_add_converged_cases(FEW[:2], "symm.huber(X, qg = 0.7, init = V")
_add_cases(FEW, 'HP1.shape(X, location = "Origin")', **R_STOPS)  # R ignores eps here
_add_cases(FEW, "HP1.shape(X, location = mu)", **R_STOPS)
_add_converged_cases(SMALL, "spatial.sign(X, center = mu")
_add_converged_cases(SMALL, "spatial.sign(X, shape = FALSE")
_add_converged_cases(SMALL, "spatial.sign(X, shape = V")
_add_converged_cases(SMALL, "spatial.sign(X, center = FALSE")
_add_cases(
    SOME,
    "HR.Mest(X, maxiter = 5000, eps.scale = 1e-11, eps.center = 1e-11)",
    rtol=CONVERGED,
    guide=True,
)
for call in (
    "spatial.median",
    "tyler.shape",
    "duembgen.shape",
    "symm.huber",
    "HR.Mest",
):
    _add_cases(FEW, f"{call}(X)", **R_STOPS)
    _add_cases(["incomplete_30x3"], f"{call}(X, na.action = na.omit)", **R_STOPS)
_add_cases(SOME, "HP1.shape(X)", guide=True, **R_STOPS)
_add_cases(SMALL + ONE_COLUMN, "spatial.sign(X)", guide=True, **R_STOPS)
_add_cases(SMALL, "spatial.sign(X, center = mu, shape = FALSE)", guide=True)
_add_cases(SMALL, "spatial.sign(X, center = mu, shape = V)")
for call in ("tyler.shape(X", "tyler.shape(X, mu", "duembgen.shape(X"):
    _add_cases(FEW, f"{call}, steps = 2)")
    _add_cases(FEW, f"{call}, init = V, steps = 2, in.R = TRUE)")
for call in ("pair.diff", "pair.sum", "pair.prod"):
    _add_cases(SMALL, f"{call}(X)", guide=True)
_add_cases(["vector_20", "vector_201", "rounded_41x3"], "hl.loc(x)", guide=True)
_add_cases(["vector_20", "vector_201"], "vdw.loc(x)", guide=True)

_add_cases(SOME + ONE_COLUMN, "HotellingsT2(X, mu = mu)", guide=True)
_add_cases(SOME + ONE_COLUMN, "HotellingsT2(X, Y)", guide=True)
_add_cases(FEW, 'HotellingsT2(X, test = "chi")')
_add_cases(FEW, 'HotellingsT2(X, Y, mu = mu, test = "chi")')
_add_cases(["incomplete_30x3"], "HotellingsT2(X, Y, na.action = na.omit)")
_add_cases(
    FEW,
    "HotellingsT2(X ~ g2, mu = mu)",
    'HotellingsT2("X ~ g2", mu=mu, data={"X": X, "g2": g2})',
    guide=True,
)
_add_cases(
    ["mixed_frame"],
    "with(X, HotellingsT2(cbind(a, b) ~ g2))",
    'HotellingsT2("cbind(a, b) ~ g2", data=X)',
    function="HotellingsT2",
)

for scores in ("sign", "rank", "normal"):
    option = f'scores = "{scores}"'
    in_guide = scores == "rank"
    keyword = f'scores="{scores}"'
    groups = ONE_COLUMN if scores == "sign" else TIED + ONE_COLUMN
    _add_cases(TIED + ONE_COLUMN, f"rank.ctest(X, mu = mu, {option})", guide=in_guide)
    _add_cases(groups, f"rank.ctest(X, Y, mu = mu, {option})", guide=in_guide)
    _add_cases(
        groups,
        f"rank.ctest(X ~ g, {option})",
        f'rank_ctest("X ~ g", {keyword}, data={{"X": X, "g": g}})',
        guide=in_guide,
    )
    _add_cases(
        FEW,
        f"rank.ctest(ics(X), g, index = 2, {option})",
        f"rank_ctest(compat.ics.ics(X), g, index=2, {keyword})",
        guide=in_guide,
    )
    _add_cases(TIED, f"rank.ictest(X, mu, {option})", guide=in_guide)
    _add_cases(
        FEW,
        f"rank.ictest(ics(X), index = 1:2, {option})",
        f"rank_ictest(compat.ics.ics(X), index=[1, 2], {keyword})",
    )
    _add_cases(
        TIED, f'HP.loc.test(X, mu, score = "{scores}")', guide=in_guide, **R_STOPS
    )
    untied = SOME[:2] if scores == "sign" else TIED
    _add_cases(untied + BLOCKS, f"ind.ctest(X, 1, {option})")
    _add_cases(BLOCKS, f"ind.ctest(X, c(1, 4), c(2, 3), {option})", guide=in_guide)
    _add_cases(["mixed_frame"], f"ind.ctest(X, c(1, 3), 2, {option})")
    if scores != "normal":
        _add_cases(BLOCKS, f"ind.ictest(X, c(1, 2), {option})", guide=in_guide)
        _add_cases(BLOCKS, f"ind.ictest(X, 1, c(3, 4), {option})")
_add_cases(BLOCKS, 'ind.ictest(X, 1, 2, scores = "normal")', **ROUNDED_TIES)

for r in [
    'rank.ictest(X, mu, method = "simu", n.simu = 4000',
    'rank.ictest(X, mu, scores = "normal", method = "perm", n.simu = 4000',
    'HP.loc.test(X, mu, method = "perm", n.perm = 4000',
]:
    python = translate_to_compat(f"{r}, rng = 1)").removeprefix("compat.")
    _add_cases(BLOCKS, f"{r})", python, replications=4000, **R_STOPS)
for method in ("simu", "perm"):
    _add_cases(
        BLOCKS,
        f'ind.ictest(X, 1:2, NULL, "normal", "{method}", 4000)$p.value',
        f'ind_ictest(X, [1, 2], None, "normal", "{method}", 4000, rng=1).p_value',
        replications=4000,
    )
_add_cases(
    BLOCKS,
    "ind.ictest(X, c(1, 2), S1 = tyler.shape, S2 = cov)",
    "ind_ictest(X, [1, 2], S1=compat.icsnp.tyler_shape, S2=compat.ics.cov)",
)

HELPERS = {
    "outcome": lambda test: {"statistic": test.statistic, "p.value": test.p_value}
}


def _add_difference_cases(
    data: list[str],
    r: str,
    python: str,
    reference: str,
    explanation: str,
    **fields: Any,
) -> None:
    CASES.extend(
        build_cases(
            data,
            r,
            r=f'{r}[c("statistic", "p.value")]',
            python=f"outcome(compat.icsnp.{python})",
            reference=reference,
            differs=explanation,
            packages=("ICSNP",),
            **fields,
        )
    )


_add_difference_cases(
    ["heavy_tails_60x3", "wine", "swiss"],
    'rank.ctest(X ~ g, scores = "sign")',
    'rank_ctest("X ~ g", scores="sign", data={"X": X, "g": g})',
    "median_test(X, g)",
    "ICSNP's median test of groups changes with the order of rows and columns.",
)
_add_difference_cases(
    ["rounded_41x3"],
    'ind.ctest(X, 1, scores = "sign")',
    'ind_ctest(X, 1, scores="sign")',
    "wilks(sign(sweep(X, 2, apply(X, 2, median))), 1)",
    "ICSNP does not centre signs that ties leave unbalanced, and so finds dependence.",
)
_add_difference_cases(
    BLOCKS,
    'ind.ictest(X, 1:2, method = "perm", n.simu = 4000)',
    'ind_ictest(X, [1, 2], method="perm", n_simu=4000, rng=1)',
    "permuted_ranks(X)",
    "ICSNP's resampled rank test of independence rejects about 40% of true nulls.",
    replications=4000,
)
_add_difference_cases(
    ["tiny_signs"],
    'rank.ictest(X, scores = "sign", method = "perm", n.simu = 4000)',
    'rank_ictest(X, scores="sign", method="perm", n_simu=4000, rng=1)',
    "flipped_signs(X)",
    "ICSNP leaves out the resamples that tie with the data.",
    replications=4000,
)
CASES += build_cases(
    BLOCKS,
    "normal-scores-with-exact-ties",
    r="normal_independence(X)",
    python='outcome(compat.icsnp.ind_ictest(X, [1, 2], scores="normal"))',
    function="ind.ictest",
    packages=("ICSNP",),
)
_add_cases(
    ["duplicate_rows_30x3"],
    f"duembgen.shape(X, {TIGHT})",
    reference=f"D <- pair.diff(X); tyler.shape(D[rowSums(D^2) > 0, ], 0, {TIGHT})",
    differs="R divides by the zero difference of duplicate rows; its sign is zero.",
    rtol=CONVERGED,
)
_add_cases(
    ["tied_vector"],
    "vdw.loc(x)",
    reference="interpolated_root(x)",
    differs="With tied values ICSNP's search ends at a point that depends on int.diff.",
)
