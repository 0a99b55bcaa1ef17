"""The audit against the stub of SpatialNP, which any R can install."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

pytestmark = [pytest.mark.requires_r("base"), pytest.mark.usefixtures("stub_spatialnp")]


def test_audit_records_direct_qualified_and_indirect_calls(run_audit, tmp_path):
    (tmp_path / ".Rprofile").write_text("from_profile <- 7")
    code = """
        a <- SpatialNP::SSCov(my.x)
        library(SpatialNP)
        b <- to.shape(SSCov(my.x, na.action = na.omit), tr = 2)
        for (i in 1:3) SSCov(my.x * i)
        d <- lapply(list(my.x), SSCov)
        e <- do.call(SSCov, list(my.x))
        try(to.shape("text"), silent = TRUE)
        cat("script says", commandArgs(TRUE), from_profile, sum(diag(b)))
    """
    status, report, output = run_audit(code, "--flag", "--", "--strict")
    assert status == 0
    assert "SpatialNP calls: 9 (both refuse: 1, agrees: 8)" in report
    assert 'SSCov_result = compat.SSCov(my_x, na_action="omit")' in report
    assert "Python:  compat.to_shape(SSCov_result, trace=2)" in report
    assert "script says --flag --strict 7 2" in output


def test_audit_fails_on_an_unexplained_difference(run_audit):
    status, report, _ = run_audit("SpatialNP::RCov(my.x)")
    assert status == 1
    assert "DIFFERS" in report


def test_audit_names_the_package_function_that_made_a_call(run_audit):
    code = """
        helper <- function(X) SpatialNP::SSCov(X)
        mv.fit <- function(X, helper) helper(X)
        environment(helper) <- environment(mv.fit) <- asNamespace("stats")
        fit <- mv.fit(my.x, helper)
    """
    status, report, _ = run_audit(code)
    assert status == 2
    assert "checked only with --inner: 1" in report
    status, report, _ = run_audit(code, options=["--inner"])
    assert status == 0
    assert "Inside:  mv.fit" in report
    assert "Python:" not in report


def test_audit_passes_a_known_defect(run_audit):
    status, report, _ = run_audit("SpatialNP::SSCov(my.x[c(1, 1:10), ])")
    assert status == 0
    assert "duplicate rows" in report


def test_audit_reports_the_call_that_timed_out(run_audit):
    status, report, _ = run_audit("SpatialNP::SCov(my.x)", options=["--timeout", "3"])
    assert status == 1
    assert "R failed: the call did not return" in report
    assert "stopped after 3 s" in report


@pytest.mark.parametrize(
    ("code", "message"),
    [("SpatialNP::SSCov(my.x); stop('no')", "partial"), ("1", "Nothing was checked")],
)
def test_incomplete_audit_exits_with_status_2(run_audit, code, message):
    status, report, _ = run_audit(code)
    assert status == 2
    assert message in report


def test_wrong_python_value_is_unverified_despite_a_known_defect(
    run_audit, monkeypatch
):
    monkeypatch.setattr("spatialnp_py.compat.SSCov", lambda X: 999 * np.eye(3))
    status, report, _ = run_audit("SpatialNP::SSCov(my.x[c(1, 1:10), ])")
    assert status == 1
    assert "SpatialNP calls: 1 (unverified: 1)" in report


def test_callback_passed_to_another_package_counts_as_a_script_call(run_audit):
    code = """
        map <- function(x, .f) .f(x)
        environment(map) <- asNamespace("stats")
        map(my.x, SpatialNP::SSCov)
    """
    status, report, _ = run_audit(code)
    assert status == 0
    assert "SpatialNP calls: 1 (agrees: 1)" in report


SCRIPT_WITH_UNCHECKED_CALLS = """
    library(SpatialNP)
    SSCov(my.x)
    tryCatch(SSCov(my.x[, 1:2]), warning = identity)
    not.ported(my.x)
"""


def test_unchecked_calls_are_listed_and_counted(run_audit):
    status, report, _ = run_audit(SCRIPT_WITH_UNCHECKED_CALLS)
    assert status == 0
    assert "It was interrupted" in report
    assert "no counterpart of 'SpatialNP::not.ported'" in report
    assert "Deterministic calls not checked: 2" in report
    assert run_audit(SCRIPT_WITH_UNCHECKED_CALLS, options=["--strict"])[0] == 1


def test_junit_report_counts_failures_errors_and_skips(run_audit, tmp_path):
    run_audit(
        SCRIPT_WITH_UNCHECKED_CALLS + "    RCov(my.x); stop()",
        options=["--junit", "out/audit.xml"],
    )
    suite = ElementTree.parse(tmp_path / "out" / "audit.xml").getroot()
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "1", "1", "2"]
    assert suite.find("testcase[failure]").get("name") == "RCov(my.x)"


def test_custom_na_action_is_applied(run_audit):
    status, report, _ = run_audit("""
        my.x[2, 1] <- NA
        SpatialNP::SSCov(my.x, na.action = function(X) replace(X, is.na(X), 0))
    """)
    assert status == 0
    assert "agrees: 1" in report


@pytest.mark.requires_r("knitr")
@pytest.mark.parametrize("suffix", [".Rmd", ".qmd"])
def test_audit_runs_only_enabled_r_chunks_of_a_document(run_audit, suffix, tmp_path):
    document = """\
        ---
        title: Spreads
        params:
          rows: 12
        ---
        ```{r setup, cache=TRUE}
        X <- as.matrix(swiss[seq_len(params$rows), 1:3])
        plot(SpatialNP::SSCov(X))
        ```
        The first entry is `r SpatialNP::to.shape(cov(X))[1]`.
        ```{r}
        #| eval: false
        SpatialNP::RCov(X)
        ```
        ```{python}
        1 / 0
        ```
    """
    status, report, _ = run_audit(document, suffix=suffix)
    assert status == 0
    assert "SpatialNP calls: 2 (agrees: 2)" in report
    assert [path.suffix for path in tmp_path.iterdir()] == [suffix]


def test_written_tests_run_without_r(run_audit, tmp_path):
    unsafe_name = "a'''\\\"\\\"\\\" + 1 / 0 #"
    code = f"""
        colnames(my.x) <- c("{unsafe_name}", "b", "c")
        SpatialNP::SSCov(my.x[, c("{unsafe_name}", "b", "c")])
        SpatialNP::SSCov(my.x[c(1, 1:10), ])
        SpatialNP::SSCov(rbind(my.x, NA), na.action = na.omit)
        try(SpatialNP::SSCov(rbind(my.x, NA)))
        SpatialNP::RCov(my.x)
    """
    run_audit(code, options=["--write", "test_saved.py"])
    assert "1 / 0" not in (tmp_path / "test_saved.py").read_text()
    saved = json.loads((tmp_path / "test_saved.json").read_text())
    assert saved["calls"][0]["arguments"]["X"]["names"][0] == unsafe_name.replace(
        "\\", ""
    )
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_saved.py"],
        env={**os.environ, "R_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "1 failed, 4 passed" in process.stdout
    assert "test_matches_r[SpatialNP::RCov(my.x)]" in process.stdout
