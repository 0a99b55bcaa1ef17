"""`compare` and the audit on what MNM, ICSNP and ICS add: formulas, functions as
arguments, fitted objects and their methods."""

import numpy as np
import pandas as pd
import pytest

import rbridge
from spatialnp_py import compat

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
requires_icsnp = pytest.mark.requires_r("ICSNP", "ICS")
requires_mnm = pytest.mark.requires_r("MNM")


@requires_icsnp
def test_formula_with_a_data_frame_agrees(X):
    data = pd.DataFrame(X, columns=list("abc")).assign(g=pd.Categorical([1, 2] * 15))
    assert rbridge.compare("HotellingsT2", "cbind(a, b) ~ g", data=data).agrees


@requires_icsnp
def test_function_arguments_and_fitted_objects_agree(X):
    fit = rbridge.compare("ics", X, rbridge.RFunction("cov"), compat.ics.covAxis)
    assert fit.agrees
    assert {"gKurt", "UnMix", "Scores"} <= set(fit.table.index)
    for function in ("ics.components", "rank.ictest", "summary"):
        assert rbridge.compare(function, fit).agrees


@requires_icsnp
def test_corrupted_summary_is_unexplained(X, monkeypatch):
    fit = rbridge.compare("ICS", X)
    summary_text = str(fit.python.summary())
    kurtosis_text = f"{fit.python.gen_kurtosis[0]:.3f}"[:-1]
    corrupted_text = summary_text.replace(
        kurtosis_text, f"{float(kurtosis_text) + 0.02:.2f}"
    )
    monkeypatch.setattr(type(fit.python), "summary", lambda self: corrupted_text)
    assert rbridge.compare("summary", fit).verdict == "UNEXPLAINED"


@requires_icsnp
def test_audit_replays_and_saves_icsnp_and_ics_calls(run_audit, tmp_path):
    code = """
        library(ICSNP)
        g <- gl(2, 5)
        d <- data.frame(my.x, g)
        HotellingsT2(as.matrix(d[, 1:2]) ~ d$g)
        rank.ctest(my.x ~ g, score = "n")
        fit <- ics(my.x, covOrigin, cov4, S2args = list(location = "Origin"))
        summary(fit)
        rank.ictest(fit)
        plot(fit)
        ics(my.x, cov, function(X) 2 * covAxis(X))
        weight <- 2
        ics(my.x, cov, function(X) weight * covAxis(X))
        fit@gKurt <- rev(fit@gKurt)
        ics.components(fit)
    """
    status, report, _ = run_audit(code, options=["--write", "test_saved.py"])
    assert status == 0, report
    assert "ICSNP calls: 3 (agrees: 3)" in report
    assert "ICS calls: 6 (not checked: 3, not deterministic: 1, agrees: 2)" in report
    assert 'rank_ctest("my.x ~ g", scores="n", data={"my.x": my_x, "g": g})' in report
    assert "Python:  fit.summary()" in report
    assert "Left out of test_saved.py: ics(my.x, cov, function(X) 2" in report
    saved = rbridge.load_calls(tmp_path / "test_saved.json")
    assert len(saved) == 5
    for call in saved:
        call.check()


@requires_mnm
def test_regression_methods_agree(X):
    data = pd.DataFrame(X, columns=list("abx")).assign(z=np.arange(30.0))
    full, reduced = (
        rbridge.compare("mv.l1lm", f"cbind(a, b) ~ {terms}", "sign", data=data)
        for terms in ("x + z", "x")
    )
    assert full.agrees
    assert rbridge.compare("anova", full, reduced).agrees
    assert rbridge.compare("predict", full, data[:2]).agrees


@requires_icsnp
@pytest.mark.parametrize(
    ("function", "data"),
    [("spatial.sign", "quakes[1:60, 3:5]"), ("vdw.loc", "USArrests$Murder")],
)
def test_slow_convergence_and_decimal_ties_are_verified(function, data):
    assert rbridge.compare(function, rbridge.evaluate(data)).verified


@requires_mnm
def test_comparing_a_random_generator_raises_value_error():
    with pytest.raises(ValueError, match="draws"):
        rbridge.compare("runifsphere", 5, 2)


@requires_mnm
def test_audit_checks_every_call_of_a_mixed_script(run_audit):
    code = """
        library(MNM)
        X <- as.matrix(swiss[1:3]); g <- factor(swiss$Catholic > 50)
        sr.loc.test(X, g = g)
        mv.Csample.test(X, g, "rank", "inner")
        mv.1sample.test(X, c(70, 50, 16), "sign")
        mv.ind.test(X, swiss[5:6], "rank")
        HotellingsT2(X ~ g)
        rank.ctest(X ~ g)
    """
    status, report, _ = run_audit(code, options=["--strict"])
    assert status == 0
    assert report.splitlines()[-4:] == [
        "SpatialNP calls: 1 (agrees: 1)",
        "MNM calls: 3 (agrees: 3)",
        "ICSNP calls: 2 (agrees: 2)",
        "Deterministic calls not checked: 0",
    ]
    assert "Inside:" not in report
    assert "Inside:  mv.Csample.test" in run_audit(code, options=["--inner"])[1]


@requires_mnm
def test_audit_replays_formulas_with_factors_splines_and_dates(run_audit):
    code = """
        library(MNM)
        d <- transform(mtcars, cyl = factor(cyl), word = c("a", "B", "c", "D"))
        d$day <- as.Date("2020-01-01") + d$carb
        degree <- 2
        knots <- quantile(d$wt, c(0.3, 0.6))
        square <- function(x) x^2
        for (formula in c(
          cbind(mpg, hp) ~ cyl + word + ordered(gear > 3),
          cbind(mpg, hp) ~ splines::ns(wt, knots = knots) + day,
          as.matrix(d[, 3:4]) ~ square(wt) + rank(drat)
        )) predict(mv.l1lm(formula, data = d), d[1:9, ])
        mv.l1lm(cbind(mpg, hp) ~ poly(wt, degree, raw = T) + I(drat > 3.1), data = d)
        contrasts(d$cyl) <- contr.helmert(3)
        mv.l1lm(cbind(mpg, hp) ~ cyl, data = d)
    """
    status, report, _ = run_audit(code)
    assert status == 0, report
    assert "MNM calls: 8 " in report
    assert "calls not checked: 1" in report
    assert "contrasts of its own" in report
    assert "poly(wt, 2, raw = TRUE) + I(drat > 3.1)" in report


@requires_mnm
def test_signs_of_zero_residuals_are_verified():
    data = rbridge.evaluate("longley")
    full, reduced = (
        rbridge.compare("mv.l1lm", f"cbind(GNP, Employed) ~ {x}", "sign", data=data)
        for x in ("Year + Population", "Year")
    )
    assert rbridge.compare("anova", full, reduced).verified


@requires_mnm
def test_audit_preserves_the_model_call_and_subset(run_audit):
    code = """
        library(MNM)
        refit <- function(d, minimum) {
          mv.l1lm(cbind(Fertility, Agriculture) ~ .,
            data = d, subset = Education > minimum)
        }
        fit <- refit(swiss[1:4], 3)
        cat(nrow(residuals(fit)), deparse(fit$call$subset))
        summary(fit)
    """
    status, report, output = run_audit(code, options=["--strict"])
    assert status == 0, report
    assert "MNM calls: 3 (agrees: 3)" in report
    assert "39 Education > minimum" in output
