"""Where Python does not give SpatialNP's answer, and what it gives instead.

The reference results come from the definitions, in base R in `rbridge._packages`.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from parity.cases import CONVERGED, R_STOPS, Case, build_cases, build_interface_cases
from parity.cases._data import ONE_COLUMN, Inputs, simulate_inputs
from rbridge._packages.rules import read_reference_source

R_HELPERS = f"{read_reference_source()}\nCONVERGENCE_RTOL <- 1e-13"


def _build_reference(function: str, arguments: str = "") -> str:
    """Return R code for the correct result of a SpatialNP `function` of X."""
    argument_list = ", ".join(filter(None, ["X = X", arguments]))
    return f'compute_spatialnp_reference("{function}", list({argument_list}))'


def _simulate_rescaled(factor: float) -> Inputs:
    return {"X": simulate_inputs(24, 2)["X"] * factor}


def _simulate_likert() -> Inputs:
    rng = np.random.default_rng(0)
    groups = pd.Categorical(np.resize(["a", "b"], 60))
    return {"X": rng.integers(1, 6, (60, 1)).astype(float), "g": groups}


def _simulate_center_on_row() -> Inputs:
    inputs = simulate_inputs(24, 2)
    return {**inputs, "mu": inputs["X"][3]}


DATA = {
    "tiny_units": partial(_simulate_rescaled, 1e-8),
    "huge_units": partial(_simulate_rescaled, 1e8),
    "independent": lambda: {
        "X": simulate_inputs(24, 2)["X"],
        "Z": simulate_inputs(24, 3)["Z"],
    },
    "likert_60x1": _simulate_likert,
    "centre_on_a_row": _simulate_center_on_row,
}

TIGHT = "eps = 1e-12, maxiter = 5000"
PYTHON_TIGHT = "tol=1e-12, max_iter=5000"
TIED = ["duplicate_rows_30x3", "iris"]
PLAIN = ["normal_24x2", "heavy_tails_14x3"]

NAN: dict[str, Any] = {
    "differs": "R divides by the zero difference of duplicate rows; its sign is zero."
}
NEGATED: dict[str, Any] = {"differs": "R negates the ranks of duplicate rows."}
UNCENTRED: dict[str, Any] = {"differs": "R reports a centre but never subtracts it."}
ON_A_ROW: dict[str, Any] = {
    "differs": "R divides by zero when a row equals the centre; its sign is zero."
}
UNITS: dict[str, Any] = {
    "differs": "R's eps is in the data's units, so it stops too early or never."
}
UNIVARIATE: dict[str, Any] = {
    "differs": "For one column R fails or computes a different estimator."
}

CASES: list[Case] = [
    *build_interface_cases(
        TIED,
        "sscov",
        "SSCov(X)",
        'score_covariance(X, score="symmsign")',
        reference=_build_reference("SSCov"),
        **NAN,
    ),
    *build_interface_cases(
        TIED,
        "rcov",
        "RCov(X)",
        'score_covariance(X, score="rank")',
        reference=_build_reference("RCov"),
        **NAN,
    ),
    *build_interface_cases(
        TIED[:1],
        "symmsign-shape",
        f"symmsign.shape(X, {TIGHT})",
        f'spatial_shape(X, score="symmsign", {PYTHON_TIGHT}).scatter',
        reference=_build_reference("symmsign.shape"),
        rtol=CONVERGED,
        **NAN,
    ),
    *build_interface_cases(
        TIED,
        "ranks",
        "spatial.rank(X, shape = FALSE)",
        'spatial_ranks(X, shape="identity")',
        reference='compute_scores(X, "rank")',
        **NEGATED,
    ),
    *build_interface_cases(
        TIED[:1],
        "signed-ranks",
        "spatial.signrank(X, center = FALSE, shape = FALSE)",
        'signed_ranks(X, center="origin", shape="identity")',
        reference='compute_scores(X, "signrank")',
        **NEGATED,
    ),
    *build_interface_cases(
        TIED[:1],
        "rank-test",
        'sr.loc.test(X, g = g, score = "rank")',
        'location_test(X, groups=g, score="rank", method="asymptotic")',
        reference=_build_reference("sr.loc.test", 'g = g, score = "rank"'),
        rtol=1e-6,
        reason="Python stops at its default tolerance.",
        **NEGATED,
    ),
    *build_interface_cases(
        ["judges"],
        "two-sample-rank-test",
        'sr.loc.test(X, Y, score = "rank")',
        'location_test(X, Y, score="rank", method="asymptotic")',
        reference=_build_reference("sr.loc.test", 'Y = Y, score = "rank"'),
        rtol=1e-6,
        reason="Python stops at its default tolerance.",
        **NEGATED,
    ),
    *build_interface_cases(
        ["one_column_30"],
        "independence-median-on-a-row",
        "sr.indep.test(X, Z)",
        'independence_test(X, Z, method="asymptotic")',
        differs="When the median is a row, R leaves that row an arbitrary unit sign.",
        reference=_build_reference("sr.indep.test", "Y = Z"),
        rtol=1e-6,
        reason="Python stops at its default tolerance.",
    ),
    *build_interface_cases(
        PLAIN,
        "signed-ranks-given-centre",
        "spatial.signrank(X, center = mu, shape = V)",
        "signed_ranks(X, center=mu, shape=V)",
        reference='compute_scores(X, "signrank", mu, V)',
        **UNCENTRED,
    ),
    *build_interface_cases(
        PLAIN,
        "signed-ranks-estimated",
        "spatial.signrank(X)",
        "signed_ranks(X)",
        reference=f"mu <- ae.hl.estimate(X, {TIGHT}); "
        'compute_scores(X, "signrank", c(mu), attr(mu, "shape"))',
        guide=True,
        **R_STOPS,
        **UNCENTRED,
    ),
    *build_interface_cases(
        PLAIN,
        "signed-ranks-shape-only",
        f"spatial.signrank(X, center = mu, {TIGHT})",
        f"signed_ranks(X, center=mu, {PYTHON_TIGHT})",
        reference='compute_standardized_scores(X, "signrank", mu)[, ]',
        rtol=CONVERGED,
        **UNCENTRED,
    ),
    *build_interface_cases(
        ["centre_on_a_row"],
        "scov",
        "SCov(X, location = mu)",
        "score_covariance(X, center=mu)",
        reference=_build_reference("SCov", "location = mu"),
        **ON_A_ROW,
    ),
    *build_interface_cases(
        ["centre_on_a_row"],
        "tyler",
        f"signs.shape(X, fixed.loc = TRUE, location = mu, {TIGHT})",
        f"spatial_shape(X, center=mu, {PYTHON_TIGHT}).scatter",
        reference='fit_shape(X, "sign", TRUE, mu)$V',
        rtol=CONVERGED,
        **ON_A_ROW,
    ),
    *build_interface_cases(
        ["independent"],
        "pairs-permuted",
        'sr.indep.test(X, Z, score = "symmsign", cond = TRUE)',
        differs="R permutes pairwise differences; Python permutes observations.",
        reference=_build_reference(
            "sr.indep.test", 'Y = Z, score = "symmsign", cond = TRUE'
        ),
        replications=1000,
        **R_STOPS,
    ),
    *build_cases(
        PLAIN,
        "one-sample-rank-main",
        r='sr.loc.test(X, score = "rank")',
        python='location_test(X, score="rank", method="asymptotic")',
        differs="The main interface standardises at the null, so that its "
        "one-sample rank test is affine invariant.",
        reference='S <- compute_standardized_scores(X, "signrank", FALSE); '
        "build_chisq_result(compute_one_sample_statistic(S), ncol(S))",
        guide=True,
        **R_STOPS,
    ),
    *build_cases(
        PLAIN,
        "sphericity-main",
        r="sr.sphere.test(X)$statistic",
        python='sphericity_test(X, score="sign").statistic',
        differs="R takes signs about the origin; the main interface, about the "
        "spatial median.",
        reference="center <- ae.spatial.median(X, shape = FALSE); "
        "sr.sphere.test(subtract_point(X, center))$statistic",
        guide=True,
        **R_STOPS,
    ),
    *build_cases(
        PLAIN,
        "symmetrised-sphericity-main",
        r='sr.sphere.test(X, score = "symmsign")',
        python='sphericity_test(X, score="symmsign", method="asymptotic")',
        differs="R's Wald form over-rejects; the main interface pools the variance.",
        reference="""
        n <- nrow(X); p <- ncol(X); df <- (p + 2) * (p - 1) / 2
        triples <- sum(sapply(1:n, function(i) {
          sum(tcrossprod(compute_signs(subtract_point(X[-i, ], X[i, ])))^2) - (n - 1)
        })) / (n * (n - 1) * (n - 2))
        v <- (4 * (n - 2) * (triples - 1 / p) + 2 * (1 - 1 / p)) / (n * (n - 1))
        build_chisq_result(df * sum((SSCov(X) - diag(p) / p)^2) / v, df)
        """,
        guide=True,
    ),
    *build_interface_cases(
        ["heavy_tails_45x10"],
        "wald-too-few-rows",
        'sr.sphere.test(X, score = "symmsign")',
        differs="With no more rows than degrees of freedom, R inverts rounding "
        "noise. `compat` raises an error.",
        raises="rows",
    ),
    *build_interface_cases(
        PLAIN,
        "huber-fixed",
        "mvhuberM(X, fixed.loc = TRUE, location = mu, eps = 1e-12, maxiter = 5000)",
        differs="R re-centres the residuals although the location is fixed.",
        reference=_build_reference("mvhuberM", "fixed.loc = TRUE, location = mu"),
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        ["tiny_units"],
        "hodges-lehmann",
        "ae.hl.estimate(X, shape = FALSE)",
        'spatial_location(X, score="signrank", shape="identity").location',
        reference=f"c(ae.hl.estimate(X * 1e8, shape = FALSE, {TIGHT})) / 1e8",
        rtol=1e-5,
        reason="Python stops at its default tolerance.",
        **UNITS,
    ),
    # In these units R stops only if rounding happens to repeat an iterate exactly.
    Case(
        id="huber-scatter-compat-huge_units",
        data="huge_units",
        r=f"symmhuber(X / 1e8, {TIGHT}) * 1e16",
        python="compat.symmhuber(X, eps=1e-9)",
        rtol=CONVERGED,
    ),
    *build_interface_cases(
        ["tiny_units"],
        "t-scatter",
        "symm.mvtmle(X)",
        "t_scatter(X, symmetrized=True).scatter",
        reference=f"symm.mvtmle(X * 1e8, {TIGHT}) / 1e16",
        rtol=1e-5,
        reason="Python stops at its default tolerance.",
        **UNITS,
    ),
    *build_interface_cases(
        PLAIN[:1],
        "fractional-steps",
        "mvhuberM(X, steps = 2.5)",
        differs="R loops for ever on fractional steps; Python raises an error.",
        raises="steps",
        timeout=1,
    ),
    *build_cases(
        PLAIN,
        "maxiter-compat",
        r="error <- max(abs(rank.shape(X, maxiter = 2) - rank.shape(X))); "
        'if (error < 1e-4) "converged" else "stopped"',
        python='"stopped" if 1e-4 < abs(compat.rank_shape(X, maxiter=2) - '
        'compat.rank_shape(X)).max() < 0.2 else "converged or diverged"',
        function="rank.shape",
        differs="At maxiter R warns and continues; Python warns and stops.",
        reference='"stopped"',
    ),
    *build_interface_cases(
        ["likert_60x1"],
        "tied-signs",
        "sr.loc.test(X, g = g)",
        'location_test(X, groups=g, method="asymptotic")',
        differs="R does not correct one-column tests for ties.",
        reference=_build_reference("sr.loc.test", "g = g"),
    ),
    *build_interface_cases(
        ONE_COLUMN,
        "median",
        "ae.spatial.median(X)",
        "spatial_location(X).location",
        reference="median(X)",
        **UNIVARIATE,
    ),
    *build_interface_cases(
        ONE_COLUMN,
        "t-scatter",
        f"symm.mvtmle(X, {TIGHT})",
        f"t_scatter(X, symmetrized=True, {PYTHON_TIGHT}).scatter",
        reference=_build_reference("symm.mvtmle"),
        rtol=CONVERGED,
        **UNIVARIATE,
    ),
    *build_interface_cases(
        ONE_COLUMN,
        "huber-scatter",
        f"symmhuber(X, {TIGHT})",
        f"huber_scatter(X, symmetrized=True, {PYTHON_TIGHT}).scatter",
        reference=_build_reference("symmhuber"),
        rtol=CONVERGED,
        **UNIVARIATE,
    ),
    *build_interface_cases(
        ONE_COLUMN,
        "rank-test",
        'sr.loc.test(X, g = g, score = "rank")',
        'location_test(X, groups=g, score="rank", method="asymptotic")',
        reference=_build_reference("sr.loc.test", 'g = g, score = "rank"'),
        **UNIVARIATE,
    ),
    *build_interface_cases(
        PLAIN,
        "zero-steps",
        "signs.shape(X, steps = 0)",
        differs="With steps = 0 R fails; Python returns the starting value.",
        reference="structure(normalize_determinant(cov(X)), location = colMeans(X))",
    ),
    *build_interface_cases(
        PLAIN,
        "start-ignored",
        "ae.spatial.median(X, init = mu, shape = FALSE, steps = 1)",
        differs="With a fixed shape R's spatial median ignores init.",
        reference="apply_weiszfeld_step(X, mu, diag(ncol(X)))",
    ),
    *build_interface_cases(
        ["savings_frame"],
        "frame",
        "SSCov(X)",
        'score_covariance(X, score="symmsign")',
        differs="R's covariances reject data frames.",
        reference="SSCov(as.matrix(X))",
    ),
    *build_interface_cases(
        PLAIN,
        "negative-df",
        "symm.mvtmle(X, nu = -1)",
        differs="R returns a number for an invalid argument; Python raises an error.",
        raises="nu|df",
    ),
]
