"""The bridge against SpatialNP itself."""

import doctest

import numpy as np
import pandas as pd
import pytest

import rbridge
from rbridge import _compare, _session
from rbridge.__main__ import main
from spatialnp_py import compat

pytestmark = [
    pytest.mark.requires_r,
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

rng = np.random.default_rng(1)
X, Y = rng.standard_t(5, size=(2, 30, 3))


def test_vector_reaches_spatialnp_without_a_dim():
    assert rbridge.call("SpatialNP::sr.indep.test", X, Y[:, 0]).parameter == 3


def test_matrix_is_passed_by_name():
    assert rbridge.call("SpatialNP::sr.loc.test", X).data_name == "X"


def test_infinite_loop_raises_timeout_error():
    with pytest.raises(TimeoutError):
        rbridge.call("SpatialNP::mvhuberM", X, steps=2.5, timeout=0.5)


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        ("sr.loc.test", (X,), {"score": "rank"}),
        ("sr.loc.test", (X,), {"g": list("abc") * 10, "cond": True, "cond.n": 200}),
        ("sr.indep.test", (pd.DataFrame(X, columns=list("abc")),), {"g": ["b"]}),
        ("SpatialNP::rank.shape", (X,), {"eps": 1e-11}),
        ("spatial_signs", (X,), {"steps": 2}),
        ("SCov", (pd.DataFrame(X),), {}),
        ("symmhuber.inc", (X,), {"m": 3}),
        ("mvhuberM", (X,), {}),
    ],
)
def test_compat_agrees_with_spatialnp(function, args, kwargs):
    assert rbridge.compare(function, *args, **kwargs).agrees


@pytest.mark.parametrize("args", [(X[:9],), (X[:6], Y[:6])])
def test_exact_pvalue_agrees_with_monte_carlo(args):
    assert rbridge.compare("sr.loc.test", *args, cond=True).agrees


def test_location_near_zero_agrees():
    assert rbridge.compare("ae.spatial.median", X - compat.ae_spatial_median(X)).agrees


def test_changed_conclusion_is_reported(run_audit):
    status, report, _ = run_audit("""
        SpatialNP::sr.loc.test(rep(1:3, c(10, 14, 2)), rep(1:3, c(2, 21, 3)))
        SpatialNP::sr.indep.test(iris[1:2], iris[3:4], score = "rank")
    """)
    assert status == 0
    assert "known R defect: 2" in report
    conclusion_lines = [
        line for line in report.splitlines() if "changes the conclusion" in line
    ]
    assert len(conclusion_lines) == 1
    assert "sr.loc.test" in conclusion_lines[0]


@pytest.mark.parametrize(
    "call",
    [
        "sr.loc.test(X, g = factor(rep(1, 30)))",
        "sr.loc.test(X, g = gl(3, 10), nullvalue = c(1, 0, 0))",
        "sr.loc.test(X, steps = Inf, init = diag(3), maxiter = Inf)",
        "spatial.signs(X, fixed.loc = TRUE)",
        'sr.indep.test(X, g = "[[:digit:]]", regexp = TRUE)',
    ],
)
def test_unusual_arguments_agree_with_r(run_audit, call):
    status, report, _ = run_audit(f"""
        X <- matrix(rnorm(90), 30, dimnames = list(NULL, c("a1", "b", "c")))
        SpatialNP::{call}
    """)
    assert status == 0, report
    assert "(agrees: 1)" in report, report


def test_audit_replays_every_exported_function(tmp_path, capfd):
    script = tmp_path / "analysis.R"
    script.write_text(
        """
        library(SpatialNP)
        set.seed(1)
        X <- as.matrix(LifeCycleSavings[-4])
        for (name in setdiff(getNamespaceExports("SpatialNP"), "to.shape")) {
          if (name != "sr.indep.test") eval(call(name, quote(X)))
        }
        to.shape(signs.shape(X, location = colMeans, steps = 1))
        result <- sr.indep.test(X, g = "^pop", regexp = TRUE, score = "r")
        try(SSCov(swiss), silent = TRUE)
        cat(sr.loc.test(X)$data.name, runif(1))
        """
    )
    assert main(["audit", str(script)]) == 0
    report, output = capfd.readouterr()
    assert "SpatialNP calls: 29 (known R defect: 2, agrees: 27)" in report
    assert "container refused" in report
    # The audit affects neither substitute() nor the random numbers.
    rbridge.call("source", script)
    assert output.endswith(capfd.readouterr().out)


@pytest.mark.parametrize("module", [_session, _compare])
def test_docstring_examples_pass(module):
    failed, attempted = doctest.testmod(
        module, extraglobs={"rbridge": rbridge, "np": np}
    )
    assert attempted
    assert not failed


def test_audit_explains_signed_ranks_about_the_origin(tmp_path, capfd):
    script = tmp_path / "script.R"
    script.write_text(
        "set.seed(1); X <- matrix(rnorm(90, mean = 2), 30)\n"
        "Q <- SpatialNP::spatial.signrank(X, center = F)"
    )
    assert main(["audit", str(script)]) == 0
    report = capfd.readouterr().out
    assert "signed ranks not centred" in report
    assert "compat.spatial_signrank(X, center=False)" in report
