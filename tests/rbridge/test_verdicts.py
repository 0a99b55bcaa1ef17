"""One audit of verdicts.R with the real packages: its verdicts, and its Python code."""

import contextlib
import io
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rbridge
from rbridge.__main__ import main
from rbridge._calls import Call
from rbridge._replay import replay_call

pytestmark = [pytest.mark.requires_r("MNM"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    port_path = tmp_path_factory.mktemp("verdicts") / "port.py"
    script_path = Path(__file__).with_name("verdicts.R")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(["audit", "--emit-python", str(port_path), str(script_path)])
    report = output.getvalue()
    assert "The script failed" not in report
    return SimpleNamespace(
        status=status,
        report=report,
        source=port_path.read_text(),
        namespace=runpy.run_path(port_path),
    )


def get_entry(audit, r_code):
    (entry,) = [
        entry
        for entry in audit.report.split("\n\n")
        if entry.startswith(f"R:       {r_code}")
    ]
    return entry


@pytest.mark.parametrize(
    ("r_code", "verdict", "finding"),
    [
        ('HotellingsT2(a, b, NULL, "f", na.fail, )', "agrees", ""),
        ("HotellingsT2(a, b, unused", "R ignored an argument", "R ignored `unused`"),
        (
            "HotellingsT2(a, b, paired",
            "R ignored an argument",
            "meant: HotellingsT2(a - b)",
        ),
        ("sr.loc.test(X, mu", "R ignored an argument", "(X, nullvalue = m)"),
        ("rank.ctest(a, g", "R ignored an argument", "meant: rank.ctest(a ~ g)"),
        ("HotellingsT2(a ~ g", "R ignored an argument", "R ignored `data`"),
        ("HotellingsT2(cbind(mpg", "only R refuses", "value is verified"),
        ("mv.Csample.test(tied", "only R refuses", "value is verified"),
        ("sr.loc.test(tied", "only R refuses", "value is verified"),
        ("ICS(a, S2 = function", "not checked", "R computed S2"),
        ("ICS(a, S2 = ICS_scovq", "agrees", "S2=compat.ics.ICS_scovq"),
        ("ICS(iris[1:4], S2 = between)", "agrees", ""),
        ("coef(singular)", "agrees", ""),
        ("ics(iris", "agrees", ""),
        ("ICS(iris[1:4] * rep", "known R defect", "ill-conditioned scatter"),
        ("mv.l1lm(cbind(mpg, hp)", "agrees", ""),
        ("residuals(excluded)", "agrees", ""),
    ],
)
def test_call_gets_its_verdict(audit, r_code, verdict, finding):
    entry = get_entry(audit, r_code)
    assert f"Result:  {verdict}" in entry
    assert finding in entry


def test_ignored_argument_that_matters_fails_the_audit(audit):
    assert audit.status == 1
    assert "UNEXPLAINED" not in audit.report
    assert "unverified" not in audit.report
    a, b = audit.namespace["a"], audit.namespace["b"]
    paired = rbridge.call("ICSNP::HotellingsT2", a - b).p_value
    entry = get_entry(audit, "HotellingsT2(a, b, paired")
    assert f"That gives p = {np.asarray(paired).item():.3g} in place of" in entry


def test_every_python_line_of_the_report_runs(audit):
    lines = re.findall(r"^Python:  (.*)", audit.report, re.MULTILINE)
    assert len(lines) == audit.report.count("\nResult:")
    namespace = dict(audit.namespace)
    assert eval(lines[0], namespace).p_value == pytest.approx(0.0427, abs=5e-5)
    for line in lines:
        exec(line, namespace)


def test_suggested_calls_of_the_main_interface_run(audit):
    suggestions = re.findall(r"^# print\((.*)\)$", audit.source, re.MULTILINE)
    functions = {suggestion.partition("(")[0] for suggestion in suggestions}
    assert len(functions) == 3
    for suggestion in set(suggestions):
        assert 0 <= eval(suggestion, audit.namespace).pvalue <= 1


def test_port_passes_on_the_corrected_value_of_a_defective_result(audit):
    assert "compat.mnm.affine_trans(a, A=center.vcov)" in audit.source
    assert "1 equal to R's on Python's earlier results" in audit.report


def test_ill_conditioned_coordinates_equal_those_of_qr(X):
    X = X @ [[1, 1, 0], [0, 1e-6, 0], [0, 0, 1e6]]
    comparison = rbridge.compare("ICS", X)
    assert comparison.verdict == "known R defect"
    expected = rbridge.call("ICS::ICS", X, algorithm="QR")["gen_kurtosis"]
    np.testing.assert_allclose(comparison.python.gen_kurtosis, expected, rtol=1e-7)


def test_scatter_that_only_r_has_does_not_agree(X):
    comparison = rbridge.compare("ICS", X, S1=rbridge.RFunction("stats::var"))
    assert comparison.verdict == "not checked"
    assert not comparison.agrees


@pytest.mark.parametrize(
    ("r_result", "verdict"),
    [(np.eye(3), "UNEXPLAINED"), (rbridge.RError("unrelated"), "only R refuses")],
)
def test_defect_does_not_excuse_what_persists_without_its_trigger(
    r_result, verdict, X, monkeypatch
):
    monkeypatch.setattr(Call, "run_in_r", lambda call, timeout: (r_result, []))
    call = Call.bind("SSCov", (X[[0, *range(20)]],), {})
    comparison = replay_call(call, r_result, [])
    assert comparison.verdict == verdict
    assert not comparison.defects


def test_defect_does_not_excuse_a_field_that_it_cannot_affect(X):
    comparison = rbridge.compare("mv.1sample.est", X + 3, "rank")
    assert comparison.verdict == "known R defect"
    shifted = comparison.r | {"location": comparison.r["location"] + 1}
    assert replay_call(comparison.call, shifted, []).verdict == "UNEXPLAINED"


def test_nan_in_both_languages_does_not_hide_a_defect(X, monkeypatch):
    monkeypatch.setattr("spatialnp_py.compat.SSCov", lambda X: np.full((3, 3), np.nan))
    assert rbridge.compare("SSCov", X[[0, *range(20)]]).verdict == "unverified"


def test_timeout_in_the_audit_counts_as_no_convergence(X):
    call = Call.bind("mv.1sample.est", (X, "sign"), {})
    comparison = replay_call(call, TimeoutError("the call did not return"), [])
    assert [defect.name for defect in comparison.defects] == ["stopped short"]
